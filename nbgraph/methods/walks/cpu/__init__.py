"""The CPU kernels of walk models."""
