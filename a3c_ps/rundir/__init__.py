"""The run folder: checkpoints, rows, logs and status."""
