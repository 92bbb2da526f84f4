from cupy._engine import machine
from cupy._engine.errors import CUDADriverError
from cupy._engine.properties import resident_blocks

__all__ = ["CUDADriverError", "ctxGetCurrent", "occupancyMaxActiveBlocksPerMultiprocessor"]


def ctxGetCurrent():
    with machine.entered() as now:
        return now.thread.has_context * (0xC000 + now.thread.device)


def occupancyMaxActiveBlocksPerMultiprocessor(func, blockSize, dynamicSMemSize):
    from cupy._raw import FUNCTIONS

    if dynamicSMemSize > FUNCTIONS[func].max_dynamic_shared_size_bytes:
        return 0
    with machine.entered() as now:
        return resident_blocks(now.settings, blockSize, dynamicSMemSize)
