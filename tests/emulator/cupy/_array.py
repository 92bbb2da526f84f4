"""Device arrays: a layout and a pointer, with no way for the host to read an element."""

import math
import operator
from types import SimpleNamespace

import numpy as np

from cupy import emulator
from cupy._engine import pages
from cupy.cuda.device import Device
from cupy.cuda.memory import default_pool


def _of_layout(name):
    return property(lambda array: getattr(array._layout, name))


class ndarray:
    __slots__ = ("__weakref__", "_base", "_layout", "_pointer")

    shape, strides, dtype = _of_layout("shape"), _of_layout("strides"), _of_layout("dtype")
    ndim, size = _of_layout("ndim"), _of_layout("size")
    nbytes, itemsize = _of_layout("nbytes"), _of_layout("itemsize")

    def __init__(self, shape, dtype=float, memptr=None):
        shape = tuple(map(operator.index, shape if np.iterable(shape) else (shape,)))
        dtype = np.dtype(dtype)
        if dtype.kind not in "biufc":
            raise ValueError(f"Unsupported dtype {dtype}")
        if min(shape, default=0) < 0:
            raise ValueError("Negative dimensions are not allowed")
        size = math.prod(shape) * dtype.itemsize
        self._pointer, self._base = memptr or default_pool.malloc(size), None
        self._layout = pages.view(self._pointer.ptr, shape, dtype) if size else np.empty(shape, dtype)

    def _view(self, layout):
        """As in CuPy, a view keeps alive the array that it was first taken from."""
        view = object.__new__(ndarray)
        view._layout, view._pointer, view._base = layout, self._pointer, self if self._base is None else self._base
        return view

    @property
    def flags(self):
        return SimpleNamespace(c_contiguous=self._layout.flags.c_contiguous)

    @property
    def data(self):
        return SimpleNamespace(ptr=self._layout.ctypes.data if self._pointer.ptr else 0)

    @property
    def device(self):
        return Device(self._pointer.device_id)

    def __len__(self):
        return len(self._layout)

    def __getitem__(self, key):
        parts = key if isinstance(key, tuple) else (key,)
        if not all(part is None or part is ... or type(part) in (slice, int) or _is_integer(part) for part in parts):
            raise TypeError(f"only basic indexing is emulated, not {key!r}")
        return self._view(self._layout[parts if ... in parts else (*parts, ...)])

    def reshape(self, *shape):
        if not self._layout.flags.c_contiguous:
            raise emulator.fault("reshaping an array that is not contiguous, which CuPy may copy")
        return self._view(self._layout.reshape(*shape))

    def __array__(self, dtype=None, copy=None):
        raise TypeError("Implicit conversion to a NumPy array is not allowed.")

    def __bool__(self):
        raise TypeError("the truth of a device array would need its elements")

    def __reduce__(self):
        raise TypeError("pickling or copying a device array would need its elements")


def _is_integer(value):
    return isinstance(value, np.integer)


def empty(shape, dtype=float):
    return ndarray(shape, dtype)
