"""Mapping files into memory, and handing their pages back."""

import ctypes
import errno
import mmap
import os
import sys
from contextlib import suppress
from functools import cache
from typing import IO, Any

DONT_NEED: int = getattr(mmap, "MADV_DONTNEED", 0)  # the advice that hands pages back; 0 where there is none
_FIXED = 0x10  # on Linux, macOS and the BSDs
# Without it Linux refuses a private mapping larger than the memory. Python names it only from 3.13 on.
_NO_RESERVE = 0x4000 if sys.platform == "linux" else 0
_STATUS = "/proc/self/statm"


def map_bytes(file: IO[bytes], size: int, offset: int, shared: bool) -> mmap.mmap:
    """Map part of a file, from a multiple of the allocation granularity. Unless `shared`, writes go to a private copy.

    Python keeps a descriptor open for each mapping of a file, and macOS allows 256. So the file is mapped over an
    anonymous mapping, which needs none.
    """
    if offset + size > os.fstat(file.fileno()).st_size:
        raise OSError(errno.EIO, "The file is shorter than it should be")
    if not hasattr(mmap, "MAP_PRIVATE"):  # Windows, which has no such limit
        return mmap.mmap(file.fileno(), size, access=mmap.ACCESS_WRITE if shared else mmap.ACCESS_COPY, offset=offset)
    pages = mmap.mmap(-1, size, private := mmap.MAP_PRIVATE | _NO_RESERVE)
    address, flags = ctypes.addressof(ctypes.c_char.from_buffer(pages)), mmap.MAP_SHARED if shared else private
    if _mmap()(address, size, mmap.PROT_READ | mmap.PROT_WRITE, flags | _FIXED, file.fileno(), offset) != address:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return pages


@cache
def _mmap() -> Any:
    kinds = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_int64
    return ctypes.CFUNCTYPE(ctypes.c_void_p, *kinds, use_errno=True)(("mmap", ctypes.CDLL(None)))


def drop(pages: mmap.mmap) -> None:
    """Hand a file's pages back, and so lose any changes to a private copy."""
    if DONT_NEED:
        pages.madvise(DONT_NEED)


def mapped_now() -> int:
    """Return the resident bytes of mapped files. Only Linux says."""
    try:
        with open(_STATUS, "rb", 0) as status:  # noqa: PTH123
            return int(status.read(200).split()[2]) * mmap.PAGESIZE
    except OSError:
        return 0


def huge_pages(size: int) -> mmap.mmap | None:
    """Allocate zeros on huge pages, if the system has them."""
    if not hasattr(mmap, "MADV_HUGEPAGE"):
        return None
    pages = mmap.mmap(-1, size, access=mmap.ACCESS_COPY)
    with suppress(OSError):  # a kernel built without them
        pages.madvise(mmap.MADV_HUGEPAGE)
    return pages
