# As in CuPy, `cublas` and `driver` are attributes: `import cupy.cuda.cublas` fails.
from cupy.cuda import _cublas as cublas
from cupy.cuda import _driver as driver
from cupy.cuda import compiler, memory, runtime
from cupy.cuda.device import Device
from cupy.cuda.stream import Event, Graph, Stream, get_elapsed_time

__all__ = [
    "Device",
    "Event",
    "Graph",
    "Stream",
    "compiler",
    "cublas",
    "driver",
    "get_elapsed_time",
    "memory",
    "runtime",
]
