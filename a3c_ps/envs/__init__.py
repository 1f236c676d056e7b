"""Batches of environments behind one interface. Nothing here imports TensorFlow."""
