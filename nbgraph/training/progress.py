"""What a run reports: its plan at the start, its progress as it trains, and the summary stored with its model."""

import math
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import asdict, replace
from typing import IO, Any, cast

import numpy as np

from nbgraph.graph import summary
from nbgraph.model import Embedding
from nbgraph.options.training import applicable
from nbgraph.system.console import Messages, log
from nbgraph.system.machine import size_text
from nbgraph.tables import Tables
from nbgraph.training.checkpoints import RunState
from nbgraph.training.objective import LossSums
from nbgraph.training.plan import Plan
from nbgraph.training.validation import kept_epoch

_LINE_SECONDS = 2.0  # between plain lines at first; a long run spaces them out


class Progress:
    """Shows speed, loss and time left, as a bar if there is `draw` and else as log lines.

    Worker threads call `add`, and the main thread calls `show`.
    """

    def __init__(self, unit: str, draw: Callable[[float, str], None] | None, say: Callable = log.info) -> None:
        self._unit, self._draw, self._say = unit, draw, say
        self._total = self._shown = LossSums()
        self._share = self._first_share = 0.0
        self._first_samples = 0
        self._began = self._said = math.inf

    def add(self, share: float, loss_sums: LossSums) -> None:
        """Record some finished work, which brings the run to this `share` of its length."""
        if self._began == math.inf:  # the first item may have been compiling, so rates start after it
            self._began = self._said = time.monotonic()
            self._first_share, self._first_samples = share, loss_sums.samples
        self._share, self._total = max(share, self._share), self._total + loss_sums

    def show(self, last: bool = False) -> None:
        """Update the display, unless that was done too recently and this is not the `last` time."""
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
    """Yield a Progress that draws a bar on a terminal, and logs lines elsewhere."""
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


def announce(plan: Plan) -> None:
    """Log what is about to be trained, where, and in how much memory."""
    options, placement, objective = plan.options, plan.placement, plan.objective
    rows, shared = plan.graph.node_count, objective.needs(options.partitions).shared_parameters
    parameters = rows * sum(objective.widths.values()) + shared
    sizes = f"{parameters:,}", size_text(placement.buffer_bytes + placement.other_bytes)
    log.info("Training %s on %s: %s parameters, about %s of memory.", options.method, _where(plan), *sizes)
    if options.partitions > 1:
        many, on_gpu = options.trainers > 1 or options.cluster, not plan.device.on_host and options.device_slots
        held = f"{options.slots} {'with each trainer' if many else 'in memory at once'}"
        held += f", {on_gpu} of them on the GPU" if on_gpu else ""
        layout = size_text(placement.table_bytes), options.partitions, held, options.sweeps
        log.info("The %s of tables are in %d partitions, %s; sweeps an epoch: %d.", *layout)


def _where(plan: Plan) -> str:
    options = plan.options
    if options.cluster:
        return f"the cluster {options.cluster}"
    if not plan.device.on_host:
        return f"{plan.device_name} ({', '.join(dict.fromkeys(device.model for device in plan.devices))})"
    threads = f"{options.threads} thread{'s' * (options.threads > 1)}"
    return threads if options.trainers == 1 else f"{options.trainers} trainers of {threads}"


def describe(plan: Plan, state: RunState, finished: bool) -> Embedding:
    """Return an `Embedding` with no arrays, which carries the run's options, report and state to the manifest."""
    options, graph = plan.options, plan.graph
    report: dict[str, Any] = {
        **summary(graph),
        "edges": graph.edge_count + (plan.held_out.edge_count if plan.held_out and options.holdout else 0),
        "method": options.method,
        "seed": options.seed,
        "device": ", ".join(sorted(state.remote_devices)) or plan.device_name,
        "finished": finished,
        "samples": sum(epoch["count"] for epoch in state.by_epoch) + sum(state.marks, LossSums()).samples,
        "loss": state.curve,
        "by_epoch": state.by_epoch,
        "partitions": options.partitions,
        "swaps": state.traffic.swaps,
        "bytes_moved": state.traffic.bytes_moved,
        "buckets_by_trainer": state.by_trainer + [0] * (options.trainers - len(state.by_trainer)),
        "seconds": state.seconds | {"wait": state.traffic.waited},
        **({} if state.asked is None else {"asked": sorted(state.asked)}),
        **({"init": state.init} if state.init else {}),
        **({"ranker": state.ranker} if state.ranker else {}),
        **({"holdout": state.holdout[kept_epoch(state.holdout, options)]} if state.holdout else {}),
    }
    tables = Tables(replace(plan.layout, deal=state.deal), ())
    return Embedding(graph, np.empty(0), applicable(options), report, tables, progress=asdict(state))
