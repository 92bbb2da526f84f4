"""The memory budget, which --memory sets, and the memory mapping that keeps to it.

An array too large for the budget is mapped from a file. Mapped pages count as resident memory once touched, so they are
released (`release_pages`) whenever too many have gathered. Code that goes through an array a block at a time then runs
in bounded memory, wherever the array is.
"""

import ctypes
import errno
import math
import mmap
import os
import re
import sys
import tempfile
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import IO, Any

import numpy as np

from nbgraph.errors import OptionError, OutputError
from nbgraph.system.files import reserve
from nbgraph.system.machine import size_text, usable_memory

MAPPED_BYTES = 24 << 20  # of mapped pages that may stay resident before all are released
_PROGRAM_BYTES = 300e6  # Python, NumPy and the compiler, which --memory does not cover
_LOOK_SECONDS = 0.004  # between checks of the mapped pages

DONT_NEED: int = getattr(mmap, "MADV_DONTNEED", 0)  # the advice that releases pages; 0 where there is none
_FIXED = 0x10  # MAP_FIXED on Linux, macOS and the BSDs, which Python does not name
# Without MAP_NORESERVE, Linux refuses a private mapping larger than the memory. Python names it only from 3.13 on.
_NO_RESERVE = 0x4000 if sys.platform == "linux" else 0
_STATUS = "/proc/self/statm"


@dataclass
class _Budget:
    size: float
    folder: Path | None
    mapped_bytes: float
    floor: int  # mapped bytes that cannot be released, such as shared libraries
    mappings: weakref.WeakSet[mmap.mmap] = field(default_factory=weakref.WeakSet)
    lock: threading.Lock = field(default_factory=threading.Lock)

    def release_pages(self) -> None:
        """Release all mapped pages if there are too many. They stay in the page cache, so reuse is cheap."""
        if self.mappings and mapped_now() > self.floor + self.mapped_bytes:
            with self.lock:
                for pages in self.mappings:
                    drop(pages)
                self.floor = min(mapped_now(), self.floor + MAPPED_BYTES // 8)  # libraries load as the run goes


_current: ContextVar[_Budget | None] = ContextVar("budget", default=None)
_machine_bytes = cache(usable_memory)


def parse_size(text: str, flag: str = "--memory") -> int:
    """Parse a size. 4G and 4GB are powers of 1000, 4Gi and 4GiB of 1024."""
    match = re.fullmatch(r"(\d{1,20}(?:\.\d*)?|\.\d+) *(?:([kmgt])(i?))?b?", text.strip().lower())
    if not match or not float(match[1]):
        raise OptionError(f"{flag} must be a size such as 400M or 4G, not {text!r}.")
    return int(float(match[1]) * (1024 if match[3] else 1000) ** (" kmgt".index(match[2] or " ")))


@contextmanager
def memory_budget(memory: str | None, folder: Path | None = None, mapped_share: float = 0) -> Iterator[None]:
    """Set the memory budget inside a `with` block to `memory`, or if that is None to most of the machine's.

    Scratch files go in `folder`. Mapped pages are released once they exceed both MAPPED_BYTES and `mapped_share` of the
    budget, which loses any change to a private mapping made inside the block. Other threads see the budget only if they
    run in a copy of this thread's context.
    """
    usable = max(0.8 * (usable_memory() - _PROGRAM_BYTES), usable_memory() / 4)
    size = usable if memory is None else min(parse_size(memory), usable_memory())
    budget = _Budget(size, folder, max(MAPPED_BYTES, mapped_share * size), mapped_now())
    token, done = _current.set(budget), threading.Event()
    thread = threading.Thread(target=_watch, args=(budget, done), daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
        _current.reset(token)


def allowed() -> float:
    """Return the budget in bytes, or infinity outside `memory_budget`."""
    budget = _current.get()
    return budget.size if budget else math.inf


def affordable() -> float:
    """Return the budget in bytes, or the machine's memory outside `memory_budget`. Caches are sized by it."""
    budget = _current.get()
    return budget.size if budget else _machine_bytes()


def check_resident(parts: dict[str, int], cure: str = "Raise --memory") -> None:
    """Raise OptionError if the byte counts in `parts` total more than the budget. Its message ends with `cure`."""
    if sum(parts.values()) > allowed():
        largest = sorted(parts.items(), key=lambda part: -part[1])
        raise OptionError(
            f"This needs {size_text(sum(parts.values()))} of memory and may use {size_text(allowed())}: "
            f"{', '.join(f'{name} {size_text(size)}' for name, size in largest if size)}. {cure}."
        )


def big_array(shape: tuple[int, ...], dtype: Any, share: float = 1 / 32) -> np.ndarray:
    """Allocate zeros: in memory if they take no more than this share of the budget, else in a file with no name."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    if not size or size <= share * allowed():
        return np.zeros(shape, dtype)
    with scratch_failures(), scratch_file() as file:
        reserve(file, size)  # now, since a full disk would kill the process when it touched a page
        return map_file(file, dtype, shape, shared=True)


def scratch_file() -> IO[bytes]:
    return tempfile.TemporaryFile(dir=_scratch_folder())


@contextmanager
def scratch_failures() -> Iterator[None]:
    """Turn an OSError into one that names the scratch folder, since a scratch file has no name."""
    try:
        yield
    except OSError as error:
        cause = f"Cannot keep what exceeds --memory in a scratch file in {_scratch_folder()}: {error.strerror}."
        raise OutputError(f"{cause} Make room there, or raise --memory.") from error


def _scratch_folder() -> Path:
    budget = _current.get()
    return budget.folder if budget and budget.folder else Path(tempfile.gettempdir())


def map_file(file: IO[bytes], dtype: Any, shape: tuple[int, ...], offset: int = 0, shared: bool = False) -> np.ndarray:
    """Map part of a file as an array, which outlives the file. Unless `shared`, it must not be written to."""
    lead, count = offset % mmap.ALLOCATIONGRANULARITY, math.prod(shape)
    pages = map_bytes(file, lead + count * np.dtype(dtype).itemsize, offset - lead, shared)
    if budget := _current.get():
        with budget.lock:
            budget.mappings.add(pages)
    return np.ndarray(shape, dtype, pages, lead)


def in_memory(*arrays: np.ndarray | None) -> int:
    """Count the bytes of those arrays that are not mapped from files."""
    return sum(array.nbytes for array in arrays if array is not None and not _is_mapped(array))


def _is_mapped(array: Any) -> bool:
    return _is_mapped(array.base) if isinstance(array, np.ndarray) else isinstance(array, mmap.mmap)


def is_large_mapping(array: np.ndarray) -> bool:
    """Say whether an array is mapped from a file, and larger than the pages that may stay resident."""
    budget = _current.get()
    return budget is not None and array.nbytes > budget.mapped_bytes and _is_mapped(array)


def release_pages() -> None:
    """Release mapped pages if there are too many. A background thread does so too, but a fast loop outruns it."""
    if budget := _current.get():
        budget.release_pages()


def _watch(budget: _Budget, done: threading.Event) -> None:
    while not done.wait(_LOOK_SECONDS if budget.mappings else 5 * _LOOK_SECONDS):
        budget.release_pages()


def map_bytes(file: IO[bytes], size: int, offset: int, shared: bool) -> mmap.mmap:
    """Map part of a file, from a multiple of the allocation granularity. Unless `shared`, it must not be written to.

    On Windows it is then read-only, since a copy-on-write mapping is charged whole against the page file. Elsewhere it
    is copy-on-write, since numba would compile each kernel a second time for read-only arrays.

    Python keeps a descriptor open for each mapping of a file, and macOS allows 256. So the file is mapped over an
    anonymous mapping, which needs none.
    """
    if offset + size > os.fstat(file.fileno()).st_size:
        raise OSError(errno.EIO, "The file is shorter than it should be")
    if not hasattr(mmap, "MAP_PRIVATE"):  # Windows, which has no such limit
        return mmap.mmap(file.fileno(), size, access=mmap.ACCESS_WRITE if shared else mmap.ACCESS_READ, offset=offset)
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
    """Release a mapping's pages, which loses any changes to a private mapping."""
    if DONT_NEED:
        pages.madvise(DONT_NEED)


def mapped_now() -> int:
    """Return the resident bytes of mapped files on Linux, and 0 elsewhere."""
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
