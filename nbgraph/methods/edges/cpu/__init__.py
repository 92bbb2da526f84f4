"""The CPU kernels of edge models."""
