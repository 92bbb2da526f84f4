"""CUDA kernels and their launchers, under the names that cpu/ uses. All but `source` import CuPy."""
