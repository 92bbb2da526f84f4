"""Launching CUDA kernels. CuPy checks no argument, so each is checked here against its declaration in the .cu file."""

import math
import struct
from functools import cache, partial
from numbers import Integral, Real
from typing import Any

import cupy
import numpy as np

from nbgraph.backends.cuda.context import Context, address_of, is_pinned
from nbgraph.backends.cuda.source import OPTIONS, fields_of, kernels_of, text_of
from nbgraph.tables import DTYPES

LANES = 32
_BLOCK, _BLOCKS_A_PROCESSOR = 128, 16
_SCALARS = {"bool": "?", "uint8": "B", "int": "i", "unsigned": "I", "int64": "q", "uint64": "Q"}
_SCALARS |= {"float": "f", "double": "d"}
_KINDS: dict[str, Any] = {"?": (bool, np.bool_), "f": Real, "d": Real}


class Kernel:
    """The kernel `name` in the file `module`.cu, compiled at its first use.

    Pass a struct as a named tuple; an `Array` or a `Table` as an array on the GPU or in pinned memory; and a `Varying`
    as an int or as such an array of one int64.
    """

    def __init__(self, context: Context, module: str, name: str) -> None:
        self.context, self._module, self.name = context, module, name
        self._parameters, self._most_shared = kernels_of(module)[name], context.properties["sharedMemPerBlock"]
        self._packed: dict[str, tuple[Any, np.ndarray]] = {}  # the last launch's arguments, since most do not change
        with context.current():
            self._function = _compiled(module).get_function(name)

    def by_thread(self, tasks: int, *arguments: Any) -> None:
        """Launch with a thread for each task, up to what fills the GPU. The kernel loops over any other tasks."""
        most = _BLOCKS_A_PROCESSOR * self.context.properties["multiProcessorCount"]
        self.by_block(min(-(-tasks // _BLOCK), most), _BLOCK, 0, *arguments)

    def by_warp(self, tasks: int, *arguments: Any) -> None:
        """Launch with a warp for each task, up to what fills the GPU."""
        self.by_thread(LANES * tasks, *arguments)

    def by_block(self, blocks: int, threads: int, shared_bytes: int, *arguments: Any) -> None:
        packed = tuple(self._pack(*each, value) for each, value in zip(self._parameters, arguments, strict=True))
        if blocks:
            self._allow_shared(shared_bytes)
            self.context.submit(partial(self._function, (blocks,), (threads,), packed, shared_mem=shared_bytes))

    def resident_blocks(self, threads: int, shared_bytes: int) -> int:
        """Return the occupancy: how many blocks of this size and shared memory fit on one multiprocessor at once."""
        if shared_bytes > self.context.properties["sharedMemPerBlockOptin"]:
            return 0
        self._allow_shared(shared_bytes)
        with self.context.current():
            count = cupy.cuda.driver.occupancyMaxActiveBlocksPerMultiprocessor
            return count(self._function.kernel.ptr, threads, shared_bytes)

    def _allow_shared(self, shared_bytes: int) -> None:
        if shared_bytes > self._most_shared:
            self._most_shared = self.context.properties["sharedMemPerBlockOptin"]
            with self.context.current():
                self._function.max_dynamic_shared_size_bytes = self._most_shared

    def _pack(self, kind: str, name: str, value: Any) -> np.ndarray:
        if name not in self._packed or self._packed[name][0] is not value:
            data = self._bytes(kind, name, value)
            self._packed[name] = value, np.frombuffer(data, f"V{len(data)}")
        return self._packed[name][1]

    def _bytes(self, kind: str, name: str, value: Any) -> bytes:
        if kind in _SCALARS:
            if not isinstance(value, _KINDS.get(_SCALARS[kind], Integral)):
                raise self._mismatch(name, kind, repr(value))
            return struct.pack(_SCALARS[kind], value)
        if kind.startswith("Array<"):
            return self._array_bytes(kind, name, value, _SCALARS[kind[len("Array<") : -1]])
        if kind == "Varying":
            if isinstance(value, Integral):
                return struct.pack("Pq", 0, value)
            return self._array_bytes(kind, name, value, np.int64)[:8] + bytes(8)
        if kind == "Table":
            return self._array_bytes(kind, name, value, *DTYPES.values()) + struct.pack("q", value.dtype.itemsize)
        data = b""
        for field_kind, field in fields_of(self._module, kind):
            data += bytes(-len(data) % _alignment(self._module, field_kind))
            data += self._bytes(field_kind, f"{name}.{field}", getattr(value, field))
        return data + bytes(-len(data) % _alignment(self._module, kind))

    def _array_bytes(self, kind: str, name: str, array: Any, *dtypes: Any) -> bytes:
        on_device = isinstance(array, cupy.ndarray) and array.device.id == self.context.number
        if not (on_device or is_pinned(array) or (isinstance(array, np.ndarray) and not array.size)):
            raise self._mismatch(name, kind, f"a {type(array).__name__} that is neither on this GPU nor pinned")
        if array.dtype not in dtypes:
            raise self._mismatch(name, kind, f"an array of {array.dtype}")
        return struct.pack("Pqq", address_of(array), len(array), math.prod(array.shape[1:]))

    def _mismatch(self, name: str, kind: str, given: str) -> TypeError:
        return TypeError(f"{self.name} takes {name} as {kind}, and was given {given}.")


@cache
def _compiled(module: str) -> Any:
    return cupy.RawModule(code=text_of(module), options=OPTIONS)


@cache
def _alignment(module: str, kind: str) -> int:
    if kind in _SCALARS or kind.startswith("Array<") or kind in ("Table", "Varying"):
        return struct.calcsize(_SCALARS.get(kind, "P"))
    return max(_alignment(module, field_kind) for field_kind, _ in fields_of(module, kind))
