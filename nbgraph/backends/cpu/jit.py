"""The decorators that compile this project's functions with numba, and the disk cache of compiled kernels.

Some of numba's private hooks are used, for speed and to go on when the disk is full. If a hook is gone, compiling goes
on without it.
"""

import hashlib
import logging
import os
import pickle
import re
import tempfile
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple, Self, TypeVar, cast

import numba
import numpy as np
from numba.core import cpu, event

Function = TypeVar("Function", bound=Callable[..., Any])

# All of fastmath but nnan and ninf, which would compile the checks for NaN away.
FAST_MATH = {"nsz", "arcp", "contract", "afn", "reassoc"}

# Casts for use in kernels, where `int` would leave an int32 as it is. To mypy they give Python's numbers.
int64: Callable[[Any], int] = cast(Any, np.int64)
float32: Callable[[Any], float] = cast(Any, np.float32)
# Arrays that kernels take, of any width.
Floats = np.ndarray
Ints = np.ndarray

_PACKAGE = Path(__file__).parents[2]

# A context manager that calls back with the seconds spent compiling or loading kernels, if there were any.
timing_compilation = partial(event.install_timer, "numba:compiler_lock")


def _is_option(name: str) -> bool:
    return hasattr(getattr(cpu, "CPUTargetOptions", None), name)


# _nrt=False drops reference counting, an atomic operation each time an array is passed on. In return a kernel cannot
# allocate or return an array: its launcher passes in all the memory that it needs.
_PRIVATE_OPTIONS = {name: on for name, on in [("_nrt", False), ("no_cfunc_wrapper", True)] if _is_option(name)}
_FOR_HELPERS: dict[str, Any] = {}
with suppress(ImportError):
    from nbgraph.backends.cpu.helper_compiler import HelperCompiler

    _FOR_HELPERS["pipeline_class"] = HelperCompiler


class CacheLocator(NamedTuple):
    """Tells numba where a kernel is cached. Unlike numba's own locators, it accepts a folder that is read-only."""

    folder: Path
    line: int

    @property
    def _py_file(self) -> str:
        return str(self.folder)  # numba's warning of a kernel that it cannot cache reads this

    @classmethod
    def from_function(cls, function: Callable[..., Any], source: str) -> Self:
        return cls(Path(_cache_folder(Path(source)) or "", Path(source).parent.name), function.__code__.co_firstlineno)

    def ensure_cache_path(self) -> None:
        self.folder.mkdir(exist_ok=True)

    def get_cache_path(self) -> str:
        return str(self.folder)

    def get_source_stamp(self) -> int:
        return 0  # the folder's name already depends on the source, and an image may not keep the files' times

    def get_disambiguator(self) -> str:
        return str(self.line)


def kernel(function: Function) -> Function:
    """Compile an entry point, which Python calls. It is cached on disk, and runs without the GIL."""
    if not _cache_folder(Path(function.__code__.co_filename)):
        return _compile(function)
    # numba reads its setting as it decorates; other users of numba keep their own.
    theirs, numba.config.CACHE_LOCATOR_CLASSES = numba.config.CACHE_LOCATOR_CLASSES, f"{__name__}.CacheLocator"
    try:
        compiled: Any = _compile(function, cache=True)
    finally:
        numba.config.CACHE_LOCATOR_CLASSES = theirs
    if "_nrt" in _PRIVATE_OPTIONS:
        _load_quickly(compiled)
    _ignore_cache_failures(compiled)
    return compiled


def _ignore_cache_failures(compiled: Any) -> None:
    """Make a kernel run uncached if its cache cannot be read or written, as when the disk is full."""

    def attempt(action: Callable[..., Any], index: Path, *arguments: Any) -> Any:
        try:
            return action(*arguments)
        except (OSError, EOFError, pickle.UnpicklingError):
            with suppress(OSError):
                index.unlink()  # it is written first, and so may name a file that holds another signature's code
            return None

    with suppress(AttributeError):
        cache = compiled._cache
        for name in "load_overload", "save_overload":
            setattr(cache, name, partial(attempt, getattr(cache, name), Path(cache._cache_file._index_path)))


def _load_quickly(compiled: Any) -> None:
    """Make a kernel load from the cache without numba's usual preparation.

    That preparation imports SciPy and registers all that numba can compile, which takes half of a short run's time. A
    cached kernel needs none of it, since it allocates nothing.
    """
    with suppress(AttributeError):
        cache = compiled._cache
        guard, load = cache._guard_against_spurious_io_errors, cache._load_overload
        cache.load_overload = guard()(load)


def helper(function: Function) -> Function:
    """Compile a function that is inlined into kernels. Python cannot call it, which halves the time to compile it."""
    return _compile(function, no_cpython_wrapper=True, forceinline=True)


def routine(function: Function) -> Function:
    """Compile a helper that is too large to inline at each of its uses."""
    return _compile(function, no_cpython_wrapper=True)


def pasted(function: Function) -> Function:
    """Compile a long function that one kernel calls, by inlining it in numba's own IR.

    If it were a `helper`, all that it calls would be optimised twice.
    """
    return _compile(function, inline="always")


def _compile(function: Function, **flags: bool | str) -> Function:
    options = {name: value for name, value in flags.items() if name in ("cache", "inline") or _is_option(name)}
    if "no_cpython_wrapper" in options:
        options |= _FOR_HELPERS
    compiled = numba.njit(nogil=True, fastmath=FAST_MATH, error_model="numpy", **_PRIVATE_OPTIONS, **options)(function)
    with suppress(AttributeError):  # without this, numba compiles a copy for each constant that a caller passes
        template = compiled.get_call_template
        compiled.get_call_template = lambda kinds, named: template(tuple(map(numba.types.unliteral, kinds)), named)
    return compiled


def awaits_compiling(source: Path) -> bool:
    """Say whether none of a file's kernels is cached yet, though the cache is writable."""
    folder = _cache_folder(source)
    return folder is not None and is_cache_writable() and not any(Path(folder).glob("*/*.nbi"))


def sources_of(source: Path) -> set[Path]:
    """Return a file and all the files of nbgraph that it imports, directly or not: all that its kernels can read."""
    found, waiting = set[Path](), [source]
    while waiting:
        found.add(path := waiting.pop())
        waiting += _scan(path)[1] - found
    return found


@cache
def _scan(source: Path) -> tuple[bytes, set[Path]]:
    """Return a file's hash, and the files that it imports from. A regular expression is much quicker than parsing."""
    text, imported = source.read_bytes(), set[Path]()
    for module, names in re.findall(r"from nbgraph\.([\w.]+) import (\([^)]*|.*)", text.decode()):
        path = _PACKAGE.joinpath(*module.split("."))
        choices = [path / name for name in re.findall(r"\w+", names)] if path.is_dir() else [path]
        imported |= {file for each in choices if (file := each.with_suffix(".py")).exists()}
    return hashlib.sha256(text).digest(), imported


@cache
def _cache_folder(source: Path) -> str | None:
    """Return the folder that caches a file's kernels, or None if there is none and none can be made.

    Its name is a hash of the file and its imports, since numba itself notices edits only to a kernel's own file.
    """
    digest = hashlib.sha256(f"{numba.__version__} {numba.config.BOUNDSCHECK} {_PRIVATE_OPTIONS}".encode())
    try:
        digest.update(b"".join(sorted(_scan(path)[0] for path in sources_of(source))))
        (folder := cache_root() / digest.hexdigest()[:16]).mkdir(parents=True, exist_ok=True)
    except (OSError, RuntimeError):  # the latter if there is no home folder
        return None
    return str(folder)


def cache_root() -> Path:
    """Return the folder that holds all of nbgraph's cached kernels."""
    return Path(numba.config.CACHE_DIR or os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "nbgraph")


def is_cache_writable() -> bool:
    with suppress(OSError, RuntimeError):
        cache_root().mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=cache_root()).close()
        return True
    return False


class _SayCompiling(event.Listener):
    """Logs one message when the first kernel starts to compile, to explain the wait."""

    said = False

    def on_start(self, happening: Any) -> None:
        if not self.said and happening.data["dispatcher"].py_func.__module__.startswith("nbgraph."):
            self.said, writable = True, is_cache_writable()
            kept = "later runs reuse them" if writable else "set NUMBA_CACHE_DIR to a writable folder to keep them"
            logging.getLogger("nbgraph").info("Compiling kernels for this CPU; %s.", kept)

    def on_end(self, happening: Any) -> None:
        pass


event.register("numba:compile", _SayCompiling())
