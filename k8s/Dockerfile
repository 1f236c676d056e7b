# From the repository's root:
#   docker build -f k8s/Dockerfile --target cpu -t IMAGE .
#   docker build -f k8s/Dockerfile --target gpu -t IMAGE .
ARG BASE=python:3.11-slim
FROM $BASE AS base
ENV PIP_NO_CACHE_DIR=1 PYTHONUNBUFFERED=1
# For SPIRAL's --brush.
RUN apt-get update \
    && apt-get install -y --no-install-recommends libmypaint-1.5-1 mypaint-brushes \
    && rm -rf /var/lib/apt/lists/*
RUN useradd --uid 10001 --create-home a3c
COPY setup.py pyproject.toml README.md /src/
COPY a3c_ps /src/a3c_ps
WORKDIR /home/a3c
ENTRYPOINT ["a3c-ps"]

# CUDA and cuDNN come as wheels; the node supplies the driver.
FROM base AS gpu
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
# GKE mounts the driver here, and does not tell the linker.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64 PATH=$PATH:/usr/local/nvidia/bin
RUN pip install "/src[gpu]"
USER 10001

FROM base AS cpu
RUN pip install /src
USER 10001
