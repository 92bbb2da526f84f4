from types import SimpleNamespace

from cupy import emulator
from cupy._engine import machine
from cupy._engine.errors import OutOfMemoryError

__all__ = ["MemoryPool", "OutOfMemoryError", "PooledMemory"]


class PooledMemory:
    def __init__(self, pool, chunk):
        self._pool, self._chunk = pool, chunk

    def free(self):
        if self._chunk:
            self._pool.drop(self._chunk)
        self._chunk = None

    __del__ = free


class MemoryPool:
    """As in CuPy, each method acts on the current device alone, and a pool that is dropped keeps its blocks."""

    def malloc(self, size):
        with machine.entered() as now:
            emulator.calls["allocation"] += 1
            device = now.device
            if not size:
                return SimpleNamespace(ptr=0, mem=None, device_id=device)
            chunk = now.pool.allocate(size, (self, now.queue.ptr))
            return SimpleNamespace(ptr=chunk.start, mem=PooledMemory(now.pool, chunk), device_id=device)

    def free_all_blocks(self):
        with machine.entered() as now:
            pool = now.pool
        machine.when_undisturbed(lambda _: pool.free_all_blocks(self))

    def free_bytes(self):
        with machine.entered() as now:
            return sum(chunk.room for chunk in now.pool.free_chunks(self))


default_pool = MemoryPool()
