"""The run folder and the files in it. Nothing here imports TensorFlow."""
