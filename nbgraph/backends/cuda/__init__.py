"""What all CUDA kernels share: a GPU's memory and streams, launching, optimizers and matrix products."""
