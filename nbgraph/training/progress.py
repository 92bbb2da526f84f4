"""Rate, loss and time left: a bar on a terminal, plain lines elsewhere."""

import math
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import IO, cast

from nbgraph.system.console import Messages, log
from nbgraph.training.objective import Tally

_LINE_SECONDS = 2.0  # between plain lines at first; a long run spaces them out


class Progress:
    """Workers `add` to it, and the main thread calls `show`."""

    def __init__(self, unit: str, draw: Callable[[float, str], None] | None, say: Callable = log.info) -> None:
        self._unit, self._draw, self._say = unit, draw, say
        self._total = self._shown = Tally()
        self._share = self._first_share = 0.0
        self._first_samples = 0
        self._began = self._said = math.inf

    def add(self, share: float, tally: Tally) -> None:
        """Add some work, after which this `share` of the run is done."""
        if self._began == math.inf:  # the first item may have been compiling, so rates start after it
            self._began = self._said = time.monotonic()
            self._first_share, self._first_samples = share, tally.samples
        self._share, self._total = max(share, self._share), self._total + tally

    def show(self, last: bool = False) -> None:
        now, total = time.monotonic(), self._total
        elapsed, weight = now - self._began, total.weight - self._shown.weight
        pause = 0.2 if self._draw else max(_LINE_SECONDS, min(60, elapsed / 10))
        if weight <= 0 or not (last or (now - self._said >= pause and self._share > self._first_share)):
            return
        left = elapsed * max(0, 1 - self._share) / max(self._share - self._first_share, 1e-9)
        minutes, seconds = divmod(round(left), 60)
        rate, loss = (total.samples - self._first_samples) / elapsed, (total.loss - self._shown.loss) / weight
        speed = f"{rate / 1e6:.2f}M" if rate >= 1e6 else f"{rate:,.0f}"
        text = f"{self._share:4.0%}  {speed} {self._unit}/s  loss {loss:.4f}  {minutes}:{seconds:02} left"
        self._said, self._shown = now, total
        self._draw(self._share, text) if self._draw else self._say("%s", text)

    def end_epoch(self, epoch: int, epochs: int, figures: Mapping[str, float]) -> None:
        self.show(last=epoch + 1 == epochs)
        if epochs > 1 or len(figures) > 2:  # else the last line of progress has said it all
            listed = (f"{name} {value:{',' if name == 'count' else '.4f'}}" for name, value in figures.items())
            self._say("Epoch %d of %d: %s", epoch + 1, epochs, ", ".join(listed))


@contextmanager
def showing_progress(unit: str, verbose: bool) -> Iterator[Progress]:
    if not (verbose and sys.stderr and sys.stderr.isatty()):
        yield Progress(unit, None)
        return
    from rich import console, progress

    columns = progress.BarColumn(bar_width=24), progress.TextColumn("{task.description}")
    with progress.Progress(
        *columns, console=console.Console(file=cast(IO[str], Messages(sys.stderr))), auto_refresh=False
    ) as bar:
        task = bar.add_task("starting", total=1)
        yield Progress(unit, lambda share, text: bar.update(task, completed=share, description=text, refresh=True))


def no_progress() -> AbstractContextManager[Progress]:
    return nullcontext(Progress("", None, lambda *words: None))
