"""The one way that this project compiles a function."""

import hashlib
import logging
import os
import tempfile
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.core import caching, event

Function = TypeVar("Function", bound=Callable[..., Any])

# All of fastmath but nnan and ninf, which would compile the checks for NaN away.
FAST_MATH = {"nsz", "arcp", "contract", "afn", "reassoc"}

# Casts for use in kernels, where `int` would leave an int32 as it is. To mypy they give Python's numbers.
int64: Callable[[Any], int] = cast(Any, np.int64)
float32: Callable[[Any], float] = cast(Any, np.float32)


def kernel(function: Function) -> Function:
    """An entry point, called from Python: cached on disk, and run without the GIL."""
    folder = _cache_folder()
    # numba reads its setting as it decorates; other users of numba keep their own.
    theirs, numba.config.CACHE_DIR = numba.config.CACHE_DIR, folder or ""
    try:
        compiled: Any = _compile(function)
        if folder:
            compiled._cache = _QuickCache(function)
        return compiled
    finally:
        numba.config.CACHE_DIR = theirs


class _QuickCache(caching.FunctionCache):
    """numba would first import and register all that it can compile, and SciPy: half of a short run's time. A cached
    kernel needs none of that, since it allocates nothing and calls no library.
    """

    def load_overload(self, signature: Any, context: Any) -> Any:
        with self._guard_against_spurious_io_errors():
            return self._load_overload(signature, context)


def helper(function: Function) -> Function:
    """A part of kernels, inlined into them. Python cannot call it, which halves the time to compile it."""
    return _compile(function, no_cpython_wrapper=True, forceinline=True)


def routine(function: Function) -> Function:
    """A helper that is too large to inline at each of its uses."""
    return _compile(function, no_cpython_wrapper=True)


def stage(function: Function) -> Function:
    """A long part of one kernel, pasted into it. As a helper, all that it calls would be optimised once more."""
    return _compile(function, inline="always")


def _compile(function: Function, **flags: bool | str) -> Function:
    # _nrt=False drops reference counting, an atomic operation each time an array is passed on. In return a kernel
    # cannot allocate or return an array: its launcher passes in all the memory that it needs.
    options = {"nogil": True, "fastmath": FAST_MATH, "error_model": "numpy", "no_cfunc_wrapper": True, "_nrt": False}
    compiled = numba.njit(**options, **flags)(function)
    # Or numba would compile a copy for each constant that a caller passes.
    template = compiled.get_call_template
    compiled.get_call_template = lambda kinds, named: template(tuple(map(numba.types.unliteral, kinds)), named)
    return compiled


@cache
def _cache_folder() -> str | None:
    """Named by a hash of all the kernels, since numba misses edits to a helper in another file. None if unwritable."""
    digest = hashlib.sha256(f"{numba.__version__} {numba.config.BOUNDSCHECK}".encode())
    for source in sorted(Path(__file__).parent.glob("*.py")):
        digest.update(source.read_bytes())
    try:
        root = numba.config.CACHE_DIR or os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
        folder = Path(root, "nbgraph", digest.hexdigest()[:16])
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except (OSError, RuntimeError):
        return None
    return str(folder)


class _SayCompiling(event.Listener):
    said = False

    def on_start(self, happening: Any) -> None:
        if not self.said and happening.data["dispatcher"].py_func.__module__.startswith("nbgraph."):
            self.said = True
            kept = (
                "later runs reuse them" if _cache_folder() else "set NUMBA_CACHE_DIR to a writable folder to keep them"
            )
            logging.getLogger("nbgraph").info("Compiling kernels for this CPU; %s.", kept)

    def on_end(self, happening: Any) -> None:
        pass


event.register("numba:compile", _SayCompiling())
