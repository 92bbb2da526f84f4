"""One GPU's memory and streams, copies between it and the host, and steps that are replayed as CUDA graphs."""

import ctypes
import gc
import math
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from itertools import groupby
from typing import Any, NamedTuple

import cupy
import numpy as np
from cupy.cuda import runtime

from nbgraph.errors import DeviceError
from nbgraph.system.blocks import row_blocks
from nbgraph.system.machine import size_text

_USABLE_SHARE = 0.9  # of the free memory; cuBLAS and the loaded kernels take some of the rest
_WORK_SHARE, _MOST_WORK = 1 / 4, 4e9  # of the memory, and in bytes: reserved for the trainers' scratch arrays
_OUTBOX_BYTES = 4 << 20  # of pinned memory, through which small uploads go


class Recording(NamedTuple):
    """The calls of a step, collected instead of made, for a `Replay` to make many times."""

    calls: list[tuple[Callable[[], None], bool]]  # each with whether it is a call of cuBLAS
    arrays: list[Any]  # that were allocated during the recording, and must live as long as it does


class Context:
    """Allocates, copies and launches on one GPU, within a limit on its memory.

    All kernels run on `stream`, which also owns every array, since CuPy reuses a freed block only on the same stream.
    Code that uses an array on another stream must keep a reference to it until that use is done.

    Each array keeps its context alive. Once the context is gone, all of its memory goes back to CUDA.
    """

    def __init__(self, number: int, memory: float | None) -> None:
        self.number, self.properties = number, runtime.getDeviceProperties(number)
        with _on_gpu(number):
            streams = [cupy.cuda.Stream(non_blocking=True) for _ in range(4)]
            # Batches are uploaded on their own stream, or each would wait behind a partition that is being prefetched.
            self.stream, self.uploads, self.downloads, self.batch_uploads = streams
            cupy.get_default_memory_pool().free_all_blocks()
            self.memory = min(_USABLE_SHARE * runtime.memGetInfo()[0], memory or math.inf)
        self.work_bytes = min(_WORK_SHARE * self.memory, _MOST_WORK)
        self.recording: Recording | None = None
        self._sizes: dict[int, int] = {}  # the bytes of each live array, by its id()
        # Not CuPy's default pool, which could be emptied only under a lock that the collector may have interrupted.
        self._pool = cupy.cuda.memory.MemoryPool()
        weakref.finalize(self, _release, number, self._pool.free_all_blocks).atexit = False
        self._outbox_used, self._outbox_lock = 0, threading.Lock()

    @cached_property
    def blas(self) -> int:
        """A cuBLAS handle. CuPy's own would be made again for each thread."""
        with self.current():
            handle = cupy.cuda.cublas.create()
        weakref.finalize(self, _release, self.number, cupy.cuda.cublas.destroy, handle).atexit = False
        return handle

    @contextmanager
    def current(self) -> Iterator[None]:
        """Make this GPU and its stream the calling thread's current ones, and turn CUDA's errors into ours.

        Every call to CUDA is made inside this context.
        """
        try:
            with _on_gpu(self.number), self.stream:
                yield
        except RuntimeError as error:
            if not hasattr(error, "status"):  # the errors of CUDA, its driver and cuBLAS have no other trait in common
                raise
            if isinstance(error.__context__, DeviceError):  # this error came from cleaning up after that one
                raise error.__context__ from error.__context__.__cause__
            raise DeviceError(
                f"GPU {self.number} failed ({error}). Any checkpoint is kept, and --resume goes on from it, also with "
                "--device cpu. Check nvidia-smi, and whether another program is using the GPU."
            ) from error

    def submit(self, call: Callable[[], None], is_blas: bool = False) -> None:
        """Make a call that queues work on the stream; or, during a recording, add the call to that."""
        if self.recording:
            self.recording.calls.append((call, is_blas))
            return
        with self.current():
            call()

    @property
    def free_bytes(self) -> float:
        return self.memory - sum(self._sizes.copy().values())

    def can_allocate(self, size: float) -> bool:
        if size > self.free_bytes:
            gc.collect()
        return size <= self.free_bytes

    def can_keep(self, size: float) -> bool:
        """Say whether `size` more bytes would still leave `work_bytes` free. Call it before allocating any scratch."""
        return not size or self.can_allocate(size + self.work_bytes)

    def empty(self, *shape: int, dtype: Any = np.float32) -> Any:
        size = math.prod(shape) * np.dtype(dtype).itemsize
        try:
            if not self.can_allocate(size):
                raise MemoryError(f"{size_text(self.free_bytes)} is left of the {size_text(self.memory)} it may use")
            with self.current():
                pointer = self._pool.malloc(size)
                array = cupy.ndarray(shape, dtype, pointer)
        except MemoryError as error:
            raise DeviceError(
                f"GPU {self.number} has no room for another {size_text(size)}: {error}. Free some of its memory, "
                "change --device-memory, lower --dim, --batch-size or --negatives, or use --device cpu."
            ) from error
        if size:
            self._sizes[id(array)] = size
            weakref.finalize(array, self._free, id(array), pointer.mem).atexit = False
        if self.recording:
            self.recording.arrays.append(array)
        return array

    def _free(self, identity: int, memory: Any) -> None:
        del self._sizes[identity]
        memory.free()  # the array would do so only after this call, which may be the last thing that holds the context

    def zeros(self, *shape: int, dtype: Any = np.float32) -> Any:
        array = self.empty(*shape, dtype=dtype)
        self.clear(array)
        return array

    def clear(self, array: Any) -> None:
        if array.size:
            self.submit(partial(runtime.memsetAsync, array.data.ptr, 0, array.nbytes, self.stream.ptr))

    def host_zeros(self, *shape: int, dtype: Any = np.float32) -> np.ndarray:
        """Allocate pinned memory, outside CuPy's pool, which would round the size up to a power of two."""
        size = math.prod(shape) * np.dtype(dtype).itemsize
        if not size:
            return np.zeros(shape, dtype)
        try:
            with _on_gpu(self.number):
                address = runtime.hostAlloc(size, runtime.hostAllocPortable | runtime.hostAllocMapped)
        except runtime.CUDARuntimeError as error:
            raise DeviceError(f"Cannot pin {size_text(size)} of memory ({error}). Lower --memory.") from error
        block = _Pinned(address, size, self.number)
        ctypes.memset(address, 0, size)
        return np.asarray(block).view(dtype).reshape(shape)

    def kept_zeros(self, *shape: int, dtype: Any = np.float32) -> Any:
        """Allocate long-lived zeros on the GPU if `can_keep` allows, else in pinned memory that kernels can read."""
        fits = self.can_keep(math.prod(shape) * np.dtype(dtype).itemsize)
        return (self.zeros if fits else self.host_zeros)(*shape, dtype=dtype)

    def put(self, value: Any) -> Any:
        """Copy a host array, or a named tuple of them, to the GPU, or to pinned memory if the GPU has no room."""
        if isinstance(value, tuple):
            return type(value)(*map(self.put, value))
        if not isinstance(value, np.ndarray):
            return value
        array = self.kept_zeros(*value.shape, dtype=value.dtype)
        self.copy(array, value)
        return array

    def upload(self, values: np.ndarray, into: Any = None) -> Any:
        """Copy a host array to the GPU without waiting for earlier kernels to finish.

        `values` must not be pinned. It is read before this returns, so the caller may change it at once. CUDA may wait
        for the stream before it reads pageable memory, so all but large arrays go through a pinned outbox.
        """
        into = self.empty(*values.shape, dtype=values.dtype) if into is None else into
        if not 0 < values.nbytes <= _OUTBOX_BYTES:
            self.start_copy(into, np.ascontiguousarray(values), self.stream)
            return into
        with self._outbox_lock:
            if self._outbox_used + values.nbytes > _OUTBOX_BYTES:
                self.wait_for(self.mark(self.stream))
                self._outbox_used = 0
            pinned = np.ndarray(values.shape, values.dtype, self._outbox, self._outbox_used)
            pinned[...] = values
            self._outbox_used += 64 * -(-values.nbytes // 64)
            self.start_copy(into, pinned, self.stream)
        return into

    @cached_property
    def _outbox(self) -> np.ndarray:
        return self.host_zeros(_OUTBOX_BYTES, dtype=np.uint8)

    def get(self, array: Any) -> np.ndarray:
        copy = np.empty(array.shape, array.dtype)
        self.copy(copy, array)
        return copy

    def take(self, totals: Any) -> list[float]:
        """Return the totals that kernels have added up in an array, and reset them to zero."""
        figures = self.get(totals).tolist()
        self.clear(totals)
        return figures

    def copy(self, into: Any, source: Any) -> None:
        """Copy between the host and the GPU after all earlier kernels, and wait until the copy is done."""
        host = into if isinstance(into, np.ndarray) else source
        if isinstance(into, np.ndarray) and isinstance(source, np.ndarray):
            into[:] = source
            return
        # A block at a time, so that a mapped file's pages can be released, and a strided array needs no whole copy.
        for block in row_blocks(host, 1 << 22):
            rows = np.ascontiguousarray(host[block])
            target, origin = (rows, source[block]) if host is into else (into[block], rows)
            self.start_copy(target, origin, self.stream)
            with self.current():
                self.stream.synchronize()
            if host is into and not host.flags.c_contiguous:
                host[block] = rows

    def start_copy(self, into: Any, source: Any, stream: Any) -> None:
        """Queue a copy between contiguous arrays on a stream, and return without waiting."""
        if (into.shape, into.dtype) != (source.shape, source.dtype):
            raise TypeError(f"Cannot copy {source.dtype} {source.shape} into {into.dtype} {into.shape}.")
        assert not self.recording, "a copy would be made now, before the work that it follows"
        if into.size:
            addresses = address_of(into), address_of(source)
            with self.current():
                runtime.memcpyAsync(*addresses, into.nbytes, runtime.memcpyDefault, stream.ptr)

    def wait_for(self, event: Any) -> None:
        with self.current():
            event.synchronize()

    def mark(self, stream: Any, timed: bool = False) -> Any:
        """Return an event that fires when all that is now on the stream is done."""
        with self.current():
            return stream.record(cupy.cuda.Event(disable_timing=not timed))

    def time(self, work: Callable[[], None]) -> Callable[[], float]:
        """Queue some work, and return a function that waits for it and gives the seconds that it took on the GPU."""
        start = self.mark(self.stream, timed=True)
        work()
        stop = self.mark(self.stream, timed=True)

        def seconds() -> float:
            self.wait_for(stop)
            with self.current():
                return cupy.cuda.get_elapsed_time(start, stop) / 1e3

        return seconds


class Scratch:
    """Named GPU arrays that are reused from call to call, and reallocated only to grow. They are not cleared."""

    def __init__(self, context: Context) -> None:
        self._context, self._arrays = context, dict[str, Any]()

    def __call__(self, name: str, *shape: int, dtype: Any = np.float32) -> Any:
        size = math.prod(shape)
        if name not in self._arrays or len(self._arrays[name]) < size:
            self._arrays.pop(name, None)
            self._arrays[name] = self._context.empty(size, dtype=dtype)
        return self._arrays[name][:size].reshape(*shape)

    def upload(self, name: str, values: np.ndarray) -> Any:
        return self._context.upload(values, self(name, *values.shape, dtype=values.dtype))


@contextmanager
def _on_gpu(number: int) -> Iterator[None]:
    """Make a GPU current. CuPy's `Device` would switch to GPU 0 on leaving, which opens a needless context there."""
    former = runtime.getDevice() if cupy.cuda.driver.ctxGetCurrent() else None
    if former != number:
        runtime.setDevice(number)
    try:
        yield
    finally:
        if former not in (None, number):
            runtime.setDevice(former)


class _Pinned:
    """A block of pinned host memory that NumPy can view. It is freed with its last view."""

    def __init__(self, address: int, size: int, gpu: int) -> None:
        self.__array_interface__ = {"shape": (size,), "typestr": "|u1", "data": (address, False), "version": 3}
        # Freeing waits for the device. At exit the runtime may be gone.
        weakref.finalize(self, _release, gpu, runtime.freeHost, address).atexit = False


def _release(gpu: int, free: Callable[..., None], *handle: int) -> None:
    with suppress(RuntimeError), _on_gpu(gpu):  # a GPU that has failed has already said so
        free(*handle)


def is_pinned(array: Any) -> bool:
    return is_pinned(array.base) if isinstance(array, np.ndarray) else isinstance(array, _Pinned)


def address_of(array: Any) -> int:
    if not array.flags.c_contiguous:
        raise TypeError(f"An array of shape {array.shape} and strides {array.strides} is not contiguous.")
    return array.ctypes.data if isinstance(array, np.ndarray) else array.data.ptr


class Replay:
    """Records the launches of `step(numbers)` once, and replays them at each call with new numbers.

    The step sees each number as a GPU array of one element, which it can only pass to a kernel as a `Varying`. It
    cannot wait for results, so it works on arrays of the largest possible size. The launches between two matrix
    products become one CUDA graph, since CuPy cannot capture calls of cuBLAS.
    """

    def __init__(self, context: Context, step: Callable[[Sequence[Any]], None], count: int) -> None:
        self._context, self._step = context, step  # keeping the step keeps its arrays alive
        self._numbers = context.zeros(count, dtype=np.int64)
        self._recording = context.recording = Recording([], [])
        try:
            step([self._numbers[at : at + 1] for at in range(count)])
        finally:
            context.recording = None
        gc.collect()  # or it might free pinned memory during a capture, which waits for the GPU and spoils the capture
        self._calls: list[Callable[[], None]] = []
        for is_blas, run in groupby(self._recording.calls, lambda each: each[1]):
            calls = [call for call, _ in run]
            self._calls += calls if is_blas else [self._captured(calls)]

    def __call__(self, numbers: Sequence[int]) -> None:
        self._context.upload(np.array(numbers, np.int64), self._numbers)
        with self._context.current():
            for call in self._calls:
                call()

    def _captured(self, calls: list[Callable[[], None]]) -> Callable[[], None]:
        stream = self._context.stream
        with self._context.current():
            stream.begin_capture()
            try:
                for call in calls:
                    call()
            finally:
                graph = stream.end_capture()
        return partial(graph.launch, stream)
