# As in CuPy, `cublas` and `driver` are attributes: `import cupy.cuda.cublas` fails.
from cupy.cuda import _cublas as cublas
from cupy.cuda import _driver as driver
from cupy.cuda import compiler, memory, runtime
from cupy.cuda.device import Device
from cupy.cuda.stream import Event, Stream

__all__ = ["Device", "Event", "Stream", "compiler", "cublas", "driver", "memory", "runtime"]
