"""Notes on standard error. The library logs them to the `nbgraph` logger, which shows nothing unless asked."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager

log = logging.getLogger("nbgraph")


class _StandardError(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print(record.getMessage(), file=sys.stderr, flush=True)  # looked up late: a progress bar redirects it


@contextmanager
def showing_notes() -> Iterator[None]:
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
