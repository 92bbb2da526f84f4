from cupy._engine import machine
from cupy._engine.errors import OutOfMemoryError

__all__ = ["MemoryPool", "OutOfMemoryError"]


class MemoryPool:
    """As in CuPy, each method acts on the current device alone."""

    def free_all_blocks(self):
        with machine.entered() as now:
            now.pool.free_all_blocks()

    def free_bytes(self):
        with machine.entered() as now:
            return now.pool.free_bytes()
