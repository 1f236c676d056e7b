"""Asynchronous proximal policy optimisation."""
