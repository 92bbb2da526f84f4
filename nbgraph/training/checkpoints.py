"""When to commit a checkpoint: by time, and when the process is told to stop."""

import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

from nbgraph.system.console import log
from nbgraph.system.signals import HANG_UP, STOPS


class Checkpoints:
    """The timer of checkpoints, which `save` commits. With None, none is ever due and signals are left alone."""

    def __init__(self, save: Callable[[], None] | None, seconds_apart: float) -> None:
        self._save, self._seconds_apart = save, seconds_apart
        self.are_kept = save is not None
        self._next = time.monotonic() + seconds_apart
        self._unsaved = False
        self._signal: int | None = None

    def note_work(self) -> None:
        self._unsaved = True

    def due(self) -> bool:
        return self._save is not None and self._unsaved and (self._signal is not None or time.monotonic() > self._next)

    def commit(self) -> None:
        if self._save:
            self._save()
            self._next, self._unsaved = time.monotonic() + self._seconds_apart, False
        if self._signal is not None:
            log.info("Saved a checkpoint. Pass --resume to go on from it.")
            _leave(self._signal)

    @contextmanager
    def catching_signals(self) -> Iterator[None]:
        """Make a checkpoint due at a signal to stop. A second one, or one with no work to save, leaves at once."""
        caught = self._save and threading.current_thread() is threading.main_thread()
        numbers = STOPS if caught else ()
        wanted = [number for number in numbers if signal.getsignal(number) not in (signal.SIG_IGN, None)]
        previous = {number: signal.signal(number, self._catch) for number in wanted}
        try:
            yield
        finally:
            for number, handler in previous.items():
                signal.signal(number, handler)

    def _catch(self, number: int, frame: Any) -> None:
        if self._signal is not None and number == HANG_UP:  # which the terminal and the shell each send
            return
        if self._signal is not None or not self._unsaved:
            _leave(number)
        self._signal = number


def _leave(number: int) -> NoReturn:
    raise KeyboardInterrupt if number == signal.SIGINT else SystemExit(128 + number)
