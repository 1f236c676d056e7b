"""Asynchronous deep reinforcement learning on a TensorFlow parameter-server cluster.

The public interface is the `a3c-ps` command, its flags and the run folder. Of the Python names,
only those in `__all__` here are public; every submodule is internal.
"""

__version__ = "0.1.0"
__all__ = ["__version__"]
