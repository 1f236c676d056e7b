"""Makes a colour dataset for SPIRAL: each grey image gets a red, green or blue ink.

python benchmarks/tint.py mnist_5k.csv.gz tinted.npz
"""

import sys

import numpy as np

from a3c_ps.agents.spiral.canvas_config import CanvasSettings
from a3c_ps.agents.spiral.datasets import load_dataset

if __name__ == "__main__":
    source, output = sys.argv[1:]
    dataset = load_dataset(CanvasSettings(dataset=source))
    grey = np.concatenate([dataset.training, dataset.held_out])
    inks = 255 * np.eye(3, dtype=np.uint8)[np.random.default_rng(0).integers(3, size=len(grey))]
    np.savez(output, images=np.maximum(grey, inks[:, None, None]))
