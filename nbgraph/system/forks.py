"""Making `os.fork` wait for the calls that other threads are in.

A child process has only the thread that forked, so a lock that another thread held stays locked for ever. Many locks on
a question's way are not ours to reset: those of imports, of numba's compiler, of BLAS and of `cached_property`.
"""

# At a fork these two take locks that a call may need. Imported first, their hooks run after ours.
import concurrent.futures.thread  # noqa: F401
import logging  # noqa: F401
import os
import time
from collections.abc import Callable
from functools import wraps
from threading import get_ident
from types import FunctionType
from typing import Any, TypeVar, cast

Guarded = TypeVar("Guarded", bound=Callable[..., Any])
_LOOK_SECONDS = 0.001

# Threads, by id. Each side enters its own set before it reads the other's, so calls need no lock to queue for.
_calling: set[int] = set()
_forking: set[int] = set()


def delays_forks(function: Guarded) -> Guarded:
    """Make a fork wait until this function returns, and a new call wait until the fork is done."""

    @wraps(function)
    def guarded(*arguments: Any, **keywords: Any) -> Any:
        if (thread := get_ident()) in _calling:
            return function(*arguments, **keywords)
        try:
            _calling.add(thread)
            while _forking and thread not in _forking:
                _calling.discard(thread)
                time.sleep(_LOOK_SECONDS)
                _calling.add(thread)
            return function(*arguments, **keywords)
        finally:
            _calling.discard(thread)

    return cast(Guarded, guarded)


def methods_delay_forks(cls: Guarded) -> Guarded:
    """Apply `delays_forks` to every method and property of a class."""
    for name, member in list(vars(cls).items()):
        if isinstance(member, FunctionType):
            setattr(cls, name, delays_forks(member))
        elif isinstance(member, property) and member.fget:
            setattr(cls, name, member.getter(delays_forks(member.fget)))
    return cls


def _await_calls() -> None:
    _forking.add(get_ident())
    while _calling - _forking:
        time.sleep(_LOOK_SECONDS)


def _forget_other_threads() -> None:
    _forking.clear()
    _calling.intersection_update({get_ident()})


if hasattr(os, "register_at_fork"):  # Windows does not fork
    os.register_at_fork(
        before=_await_calls, after_in_parent=lambda: _forking.discard(get_ident()), after_in_child=_forget_other_threads
    )
