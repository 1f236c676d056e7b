"""Kubernetes manifests for a run, as plain data."""
