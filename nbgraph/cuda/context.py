"""One GPU's memory and streams, and copies between it and the host."""

import ctypes
import gc
import math
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Any

import cupy
import numpy as np
from cupy.cuda import runtime

from nbgraph.errors import DeviceError
from nbgraph.system.blocks import paced
from nbgraph.system.machine import size_text

_USABLE_SHARE = 0.9  # of the free memory; cuBLAS and the loaded kernels take some of the rest
_WORK_SHARE, _MOST_WORK = 1 / 4, 4e9  # kept for the trainers' own arrays


class Context:
    """All work goes on one stream, which also owns every array: CuPy hands a freed block only to the same stream.
    Whoever uses an array on another stream must keep it until that is done.
    """

    def __init__(self, number: int, memory: float | None) -> None:
        self._device = cupy.cuda.Device(number)
        self.number, self.properties = number, runtime.getDeviceProperties(number)
        with self._device:
            streams = [cupy.cuda.Stream(non_blocking=True) for _ in range(4)]
            # Edges have a stream of their own, or each launch would wait behind a partition that is fetched ahead.
            self.stream, self.uploads, self.downloads, self.deliveries = streams
            cupy.get_default_memory_pool().free_all_blocks()
            self.memory = min(_USABLE_SHARE * runtime.memGetInfo()[0], memory or math.inf)
        self.work_bytes = min(_WORK_SHARE * self.memory, _MOST_WORK)
        self._sizes: dict[int, int] = {}  # of the live arrays, by address

    @cached_property
    def blas(self) -> int:
        """A cuBLAS handle. CuPy's own would be made again for each thread."""
        with self.current():
            handle = cupy.cuda.cublas.create()
        weakref.finalize(self, cupy.cuda.cublas.destroy, handle).atexit = False
        return handle

    @contextmanager
    def current(self) -> Iterator[None]:
        """Make this GPU and its stream current. CuPy keeps both by thread."""
        with self._device, self.stream:
            yield

    @property
    def free_bytes(self) -> float:
        return self.memory - sum(self._sizes.copy().values())

    def can_allocate(self, size: float) -> bool:
        if size > self.free_bytes:
            gc.collect()
        return size <= self.free_bytes

    def zeros(self, *shape: int, dtype: Any = np.float32) -> Any:
        size = math.prod(shape) * np.dtype(dtype).itemsize
        try:
            if not self.can_allocate(size):
                raise MemoryError(f"{size_text(self.free_bytes)} is left of the {size_text(self.memory)} it may use")
            with self.current():
                array = cupy.empty(shape, dtype)
        except MemoryError as error:
            raise DeviceError(
                f"GPU {self.number} has no room for another {size_text(size)}: {error}. Free some of its memory, "
                "change --device-memory, lower --dim, --batch-size or --negatives, or use --device cpu."
            ) from error
        self._sizes[id(array)] = size
        weakref.finalize(array, self._sizes.pop, id(array))
        self.clear(array)
        return array

    def clear(self, array: Any) -> None:
        if array.size:
            with self.current():
                runtime.memsetAsync(array.data.ptr, 0, array.nbytes, self.stream.ptr)

    def host_zeros(self, *shape: int, dtype: Any = np.float32) -> np.ndarray:
        """Allocate pinned memory, outside CuPy's pool, which would round the size up to a power of two."""
        size = math.prod(shape) * np.dtype(dtype).itemsize
        if not size:
            return np.zeros(shape, dtype)
        try:
            with self.current():
                address = runtime.hostAlloc(size, runtime.hostAllocPortable | runtime.hostAllocMapped)
        except runtime.CUDARuntimeError as error:
            raise DeviceError(f"Cannot pin {size_text(size)} of memory ({error}). Lower --memory.") from error
        block = _Pinned(address, size, self._device)
        ctypes.memset(address, 0, size)
        return np.asarray(block).view(dtype).reshape(shape)

    def put(self, value: Any) -> Any:
        """Return an array, or a named tuple of them, as kernels can read it. What would leave too little of the GPU's
        memory for work is pinned on the host instead, and read there.
        """
        if isinstance(value, tuple):
            return type(value)(*map(self.put, value))
        if not isinstance(value, np.ndarray):
            return value
        new = self.zeros if self.can_allocate(value.nbytes + self.work_bytes) or not value.size else self.host_zeros
        array = new(*value.shape, dtype=value.dtype)
        self.copy(array, value)
        return array

    def get(self, array: Any) -> np.ndarray:
        copy = np.empty(array.shape, array.dtype)
        self.copy(copy, array)
        return copy

    def take(self, totals: Any) -> list[float]:
        """Return figures that kernels have added up, which then start again from zero."""
        figures = self.get(totals).tolist()
        self.clear(totals)
        return figures

    def copy(self, into: Any, source: Any) -> None:
        """Copy in order with the kernels. It is done on return."""
        host = into if isinstance(into, np.ndarray) else source
        if isinstance(into, np.ndarray) and isinstance(source, np.ndarray):
            into[:] = source
            return
        # A file's pages are handed back as they pile up, and a strided array is copied a block at a time.
        for block in paced(host, 1 << 22):
            rows = np.ascontiguousarray(host[block])
            target, origin = (rows, source[block]) if host is into else (into[block], rows)
            self.start_copy(target, origin, self.stream)
            self.stream.synchronize()
            if host is into and not host.flags.c_contiguous:
                host[block] = rows

    def start_copy(self, into: Any, source: Any, stream: Any) -> None:
        if (into.shape, into.dtype) != (source.shape, source.dtype):
            raise TypeError(f"Cannot copy {source.dtype} {source.shape} into {into.dtype} {into.shape}.")
        if into.size:
            addresses = address_of(into), address_of(source)
            with self.current():
                runtime.memcpyAsync(*addresses, into.nbytes, runtime.memcpyDefault, stream.ptr)

    def mark(self, stream: Any) -> Any:
        """Return an event that fires when all that is now on the stream is done."""
        with self.current():
            return stream.record(cupy.cuda.Event(disable_timing=True))


class _Pinned:
    def __init__(self, address: int, size: int, device: Any) -> None:
        self.__array_interface__ = {"shape": (size,), "typestr": "|u1", "data": (address, False), "version": 3}
        weakref.finalize(self, _free, address, device).atexit = False  # by then the runtime may be gone


def _free(address: int, device: Any) -> None:
    with suppress(runtime.CUDARuntimeError), device:  # a GPU that has failed has already said so
        runtime.freeHost(address)  # which waits for the device


def is_pinned(array: Any) -> bool:
    return is_pinned(array.base) if isinstance(array, np.ndarray) else isinstance(array, _Pinned)


def address_of(array: Any) -> int:
    if not array.flags.c_contiguous:
        raise TypeError(f"An array of shape {array.shape} and strides {array.strides} is not contiguous.")
    return array.ctypes.data if isinstance(array, np.ndarray) else array.data.ptr
