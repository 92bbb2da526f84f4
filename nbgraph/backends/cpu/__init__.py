"""What all CPU kernels share: compiling with numba, SIMD, random numbers, optimizers and matrix products."""
