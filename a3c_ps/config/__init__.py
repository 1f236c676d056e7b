"""Frozen, validated settings and presets. Nothing here imports TensorFlow."""
