from cupy._engine.errors import CUDADriverError

__all__ = ["CUDADriverError"]
