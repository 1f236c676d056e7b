"""Keras models, and the local copy of one that a worker acts and learns with."""
