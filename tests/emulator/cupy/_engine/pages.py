"""Address space for device and pinned memory, amid terabytes of nothing so that a wild index traps."""

import ctypes
import mmap
from bisect import bisect_right, insort
from types import SimpleNamespace

import numpy as np

GARBAGE = 0x7FFBADAD  # NaN as a float or a double, and far out of range as an index.
LARGEST_FILLED = 64 << 20  # Larger allocations stay untouched, and so cost nothing.
_GAP = 1 << 16
_NO_ACCESS, _READ_WRITE = 0, mmap.PROT_READ | mmap.PROT_WRITE
_FIXED, _NO_RESERVE = 0x10, 0x4000

_mmap = ctypes.CDLL(None, use_errno=True).mmap
_mmap.restype = ctypes.c_ssize_t
_mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_long]


def _map(address, size, protection):
    flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _NO_RESERVE | (_FIXED if address else 0)
    mapped = _mmap(address, size, protection, flags, -1, 0)
    if mapped == -1:
        raise MemoryError(f"the emulator could not map {size} bytes (errno {ctypes.get_errno()})")
    return mapped


def _reserve(size=1 << 43):
    try:
        start = _map(None, size, _NO_ACCESS)
    except MemoryError:
        return _reserve(size // 2)
    return range(start, start + size)


reserved = _reserve()
_unused = reserved.start + len(reserved) // 8


def take(size):
    """Zeroed pages at an address that was never used before."""
    global _unused
    address = _unused
    _unused += (size // _GAP + 2) * _GAP
    if _unused > reserved.stop:
        raise MemoryError("the emulator has run out of addresses")
    return _map(address, size, _READ_WRITE)


def release(address, size, *, readable=False):
    _map(address, size, _READ_WRITE if readable else _NO_ACCESS)


def untouched(count, dtype):
    """An array of zeros that costs only the pages that get used."""
    room = mmap.mmap(-1, count * np.dtype(dtype).itemsize, flags=mmap.MAP_PRIVATE | _NO_RESERVE)
    return np.frombuffer(room, dtype)


def view(address, shape, dtype=np.uint8, strides=None):
    interface = {"version": 3, "data": (address, False), "shape": shape, "strides": strides}
    return np.asarray(SimpleNamespace(__array_interface__={**interface, "typestr": np.dtype(dtype).str}))


def spoil(address, size):
    if size <= LARGEST_FILLED:
        view(address, (-(-size // 4),), np.uint32).fill(GARBAGE)


class Allocations:
    """Things with a `start` and a `size`, found by any address within them."""

    def __init__(self):
        self._starts = []
        self._by_start = {}
        self._bounds = None

    def __iter__(self):
        return iter(list(self._by_start.values()))

    def add(self, allocation):
        insort(self._starts, allocation.start)
        self._by_start[allocation.start] = allocation
        self._bounds = None

    def remove(self, allocation):
        self._starts.remove(allocation.start)
        del self._by_start[allocation.start]
        self._bounds = None

    def find(self, address):
        place = bisect_right(self._starts, address)
        below = self._by_start[self._starts[place - 1]] if place else None
        return below if below and address < below.start + below.size else None

    def bounds(self):
        """Each one's (start, end), unaffected by later changes."""
        if self._bounds is None:
            self._bounds = tuple((start, start + self._by_start[start].size) for start in self._starts)
        return self._bounds
