import numpy as np
import pytest


@pytest.fixture(scope="session")
def bars(tmp_path_factory):
    """A dataset of horizontal bars."""
    path = tmp_path_factory.mktemp("data") / "bars.npz"
    images = np.zeros((40, 24, 24), np.uint8)
    for i, image in enumerate(images):
        image[4 + i % 16 : 7 + i % 16, 4:20] = 255
    np.savez(path, images=images)
    return str(path)
