"""A stand-in for the part of CuPy that nbgraph uses. See ../README.md; `cupy.emulator` holds its controls."""

from cupy import cuda, emulator
from cupy._array import empty, ndarray
from cupy._raw import RawKernel, RawModule

__all__ = ["RawKernel", "RawModule", "cuda", "empty", "emulator", "get_default_memory_pool", "ndarray"]
__version__ = "14.2.0"


def get_default_memory_pool():
    return cuda.memory.default_pool
