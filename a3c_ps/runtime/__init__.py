"""Opens a run, to train it or to use it."""
