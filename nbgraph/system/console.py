"""The library's logger, which is silent unless asked, and standard streams that survive closed pipes."""

import errno
import logging
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, TextIO

from nbgraph.errors import OutputError, printable

_READER_GONE = (errno.EPIPE, errno.EINVAL) if os.name == "nt" else (errno.EPIPE,)


def _make_printable(record: logging.LogRecord) -> bool:
    record.msg, record.args = printable(record.getMessage()), ()
    return True


log = logging.getLogger("nbgraph")
log.addHandler(logging.NullHandler())  # or Python would print warnings by itself
log.addFilter(_make_printable)


class Messages:
    """Wraps a stream and drops what cannot be written, since a closed pipe or a full disk must not stop a run."""

    def __init__(self, stream: TextIO | None) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        self._attempt("write", text)
        return len(text)

    def writelines(self, lines: Iterable[str]) -> None:
        self._attempt("writelines", lines)

    def flush(self) -> None:
        self._attempt("flush")

    def _attempt(self, action: str, *arguments: Any) -> None:
        with suppress(OSError, ValueError, AttributeError):  # the last two if it is closed, or None
            getattr(self._stream, action)(*arguments)


class Results(Messages):
    """Wraps standard output. A closed pipe ends the command quietly, and any other failure is an error."""

    def _attempt(self, action: str, *arguments: Any) -> None:
        try:
            getattr(self._stream, action)(*arguments)
        except OSError as error:
            _redirect_to_null(1, os.O_WRONLY)  # or Python would try again as it exits
            if error.errno in _READER_GONE:
                raise SystemExit(0) from None
            cause = "it is closed" if error.errno == errno.EBADF else error.strerror
            raise OutputError(f"Cannot write to standard output: {cause}.") from error


def guard_standard_streams() -> None:
    """Wrap stdout in `Results` and stderr in `Messages`.

    A closed standard descriptor is first opened on the null device, or a model's file could get its number and be
    written over.
    """
    for number, name, flags in (0, "stdin", os.O_RDONLY), (1, "stdout", os.O_RDONLY), (2, "stderr", os.O_WRONLY):
        if getattr(sys, name) is None:
            _redirect_to_null(number, flags)
            setattr(sys, name, os.fdopen(number, "w" if number else "r", encoding="utf-8"))
    piped_on_windows = os.name == "nt" and "PYTHONIOENCODING" not in os.environ  # whose code page lacks most letters
    sys.stdout.reconfigure(encoding="utf-8" if piped_on_windows else None, errors="backslashreplace")  # type: ignore[union-attr]
    sys.stdout, sys.stderr = Results(sys.stdout), Messages(sys.stderr)


def _redirect_to_null(number: int, flags: int) -> None:
    if (null := os.open(os.devnull, flags)) != number:
        os.dup2(null, number)
        os.close(null)


class _StandardError(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print(record.getMessage(), file=Messages(sys.stderr), flush=True)  # looked up late: a progress bar redirects it


@contextmanager
def showing_notes() -> Iterator[None]:
    """Print the library's log on standard error, for the length of a block."""
    if any(isinstance(handler, _StandardError) for handler in log.handlers):
        yield
        return
    handler, level, propagate = _StandardError(), log.level, log.propagate
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    log.propagate = False
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.setLevel(level)
        log.propagate = propagate
