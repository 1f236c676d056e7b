"""Fetches MNIST into the user's cache, once. It imports only the standard library."""

import hashlib
import http.client
import logging
import os
import shutil
import tempfile
import urllib.request
import zipfile
from pathlib import Path

from a3c_ps.errors import UsageError, describe

log = logging.getLogger(__name__)

_KNOWN_DIGESTS = {
    "https://storage.googleapis.com/tensorflow/tf-keras-datasets/mnist.npz": (
        "731c5ac602752760c8e48fbffcf8c3b850d9dc2a2aedcf2cc48468fc17b673d1"
    )
}
_PATIENCE = 15.0  # Seconds of silence.


_failures: dict[str, UsageError] = {}


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")) / "a3c_ps"


def prefetch_mnist(url: str) -> None:
    """For a process that is about to lose the network. A failure counts only if MNIST is needed."""
    try:
        fetch_mnist(url)
    except UsageError as error:
        _failures[url] = error


def fetch_mnist(url: str) -> Path:
    """Each address has a file of its own, which appears only when it is whole."""
    cache = cache_folder()
    path = cache / f"mnist-{hashlib.sha256(url.encode()).hexdigest()[:8]}.npz"
    if path.exists():
        return path
    if url in _failures:
        raise _failures[url]
    log.info("Fetching %s into %s.", url, cache)
    try:
        cache.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=cache) as scratch:
            partial = Path(scratch, path.name)
            with (
                urllib.request.urlopen(url, timeout=_PATIENCE) as source,
                partial.open("wb") as file,
            ):
                shutil.copyfileobj(source, file)
            digest = hashlib.sha256(partial.read_bytes()).hexdigest()
            if not zipfile.is_zipfile(partial) or digest != _KNOWN_DIGESTS.get(url, digest):
                raise ValueError("what came is not the whole file")
            partial.replace(path)
    except (OSError, ValueError, http.client.HTTPException) as error:
        raise UsageError(
            f"MNIST could not be fetched from {url} ({describe(error)}). Give a copy as "
            "--dataset=FILE, or another --mnist_url."
        ) from None
    return path
