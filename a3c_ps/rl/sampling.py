"""Draws actions from a policy's outputs."""

import numpy as np


def sample_categorical(logits: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """One index per row of [B, A] logits, by the Gumbel-max trick, so always in range."""
    return np.argmax(logits + random.gumbel(size=logits.shape), axis=1).astype(np.int32)
