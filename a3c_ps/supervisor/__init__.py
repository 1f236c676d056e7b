"""Starts the processes of tasks and keeps them alive. Nothing here imports TensorFlow."""
