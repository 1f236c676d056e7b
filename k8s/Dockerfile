# From the repository's root:
#   docker build -f k8s/Dockerfile --target cpu -t IMAGE .
#   docker build -f k8s/Dockerfile --target gpu -t IMAGE .
FROM python:3.11-slim AS base
ENV PIP_NO_CACHE_DIR=1 PYTHONUNBUFFERED=1
RUN useradd --uid 10001 --create-home a3c
COPY setup.py pyproject.toml README.md /src/
COPY a3c_ps /src/a3c_ps
WORKDIR /home/a3c
ENTRYPOINT ["a3c-ps"]

# CUDA and cuDNN come as wheels; the node supplies the driver.
FROM base AS gpu
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
RUN pip install "/src[gpu]"
USER 10001

FROM base AS cpu
RUN pip install /src
USER 10001
