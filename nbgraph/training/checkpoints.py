"""Checkpoints: what one records of a run's progress, when one is due, and the files that it writes."""

import hashlib
import math
import signal
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import AbstractContextManager, contextmanager
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NoReturn

import numpy as np

from nbgraph.backends.cpu.jit import timing_compilation
from nbgraph.errors import InputError
from nbgraph.graph import Graph
from nbgraph.model import Embedding, Lineage
from nbgraph.store.arrays import map_arrays
from nbgraph.store.buffer import Traffic
from nbgraph.store.folder import ModelFolder, PartitionFiles
from nbgraph.store.manifest import MANIFEST, Entry
from nbgraph.store.model import open_entry
from nbgraph.system.blocks import row_blocks
from nbgraph.system.console import log
from nbgraph.system.machine import HANG_UP, STOPS
from nbgraph.system.parallel import in_background
from nbgraph.tables import RESIDENT, Arrays, Layout, Tables
from nbgraph.training.objective import LossSums

_FINISHED = -1  # as a stage's next item
_NEEDED = "edges", "epoch", "stage", "item", "by_epoch", "holdout", "averaged"  # keys that a manifest must have


@dataclass
class RunState:
    """A run's position, losses and counters. Its fields are the keys of `progress` in the manifest."""

    edges: str = ""  # a hash of the graph
    epoch: int = 0  # these three name the next work item
    stage: int = 0
    item: int = 0
    ahead: dict[str, int] = field(default_factory=dict)  # the next item of any later stage that has been begun
    marks: list[LossSums] = field(default_factory=list)  # the loss in each equal fraction of the current epoch
    curve: list[float] = field(default_factory=list)  # the mean loss in each such fraction of the earlier epochs
    by_epoch: list[dict[str, float]] = field(default_factory=list)
    holdout: list[dict[str, float]] = field(default_factory=list)  # the validation metrics after each epoch
    averaged: int = 0  # how many samples the parameters' averages hold
    deal: int = 0  # the current `Layout.deal`
    buckets: int = 0  # trained so far
    by_trainer: list[int] = field(default_factory=list)  # buckets that each trainer has trained
    traffic: Traffic = field(default_factory=Traffic)
    seconds: dict[str, float] = field(default_factory=dict)
    init: dict[str, int] = field(default_factory=dict)  # how many nodes it took from a model, if it began from one
    hidden: dict[str, float] = field(default_factory=dict)  # which edges ranker_fit.py hides, and `until` which epoch
    ranker: dict[str, Any] = field(default_factory=dict)  # figures of the ranker's fit, once that is done
    asked: dict[str, Any] | None = None  # the options that the user chose; None if a checkpoint lacks them

    @classmethod
    def from_entry(cls, entry: Entry | None) -> "RunState":
        """Return the state that a manifest's entry records, or that of a new run."""
        if entry is None:
            return cls()
        stored = entry.progress
        try:
            parts = {"marks": [LossSums(**mark) for mark in stored["marks"]], "traffic": Traffic(**stored["traffic"])}
            return cls(**deepcopy({**{name: stored[name] for name in _NEEDED}, **stored, **parts}))
        except TypeError as error:
            raise InputError(f"The model's {MANIFEST} is damaged: {error}.") from error

    def __post_init__(self) -> None:
        self._phases: list[str] = []
        self._since = 0.0
        self.remote_devices: set[str] = set()  # that a cluster has trained on since the run began or resumed
        self.by_trainer = self.by_trainer or [self.buckets]

    def next_item(self, stage: int) -> int:
        return self.item if stage == self.stage else self.ahead.get(str(stage), 0)

    def has_finished(self, stage: int) -> bool:
        return stage < self.stage or self.next_item(stage) == _FINISHED

    def record(self, stage: int, next_item: int, finished: bool) -> None:
        """Record a stage's progress, and advance `stage` and `item` to the first stage that is unfinished."""
        self.ahead |= {str(self.stage): self.item, str(stage): _FINISHED if finished else next_item}
        while (item := self.ahead.pop(str(self.stage), 0)) == _FINISHED:
            self.stage += 1
        self.item = item

    def count_buckets(self, trainers: Sequence[int], buckets: int) -> None:
        """Add finished `buckets` to the run's count, and to the count of each of the `trainers` that worked on them."""
        self.buckets += buckets
        for trainer in trainers:
            self.by_trainer += [0] * (trainer + 1 - len(self.by_trainer))
            self.by_trainer[trainer] += buckets

    @contextmanager
    def phase(self, name: str) -> Iterator[None]:
        """Add the block's duration to `seconds[name]`, less that of any phase nested in it."""
        self._charge()
        self._phases.append(name)
        try:
            yield
        finally:
            self._charge()
            self._phases.pop()

    def compiling_apart(self) -> AbstractContextManager[None]:
        """Count the time that a block spends compiling kernels under "compile", and not under the current phase."""

        def move(seconds: float) -> None:
            self._charge()
            self.seconds[self._phases[-1]] -= seconds
            self.seconds["compile"] = self.seconds.get("compile", 0) + seconds

        return timing_compilation(move)

    def _charge(self) -> None:
        now = time.perf_counter()
        for name in self._phases[-1:]:
            self.seconds[name] = self.seconds.get(name, 0) + now - self._since
        self._since = now


def graph_hash(graph: Graph) -> str:
    """Hash a graph, so that a run cannot be resumed on another."""
    nodes = graph.nodes
    digest = hashlib.sha256(repr((graph.directed, graph.relation_names, nodes.type_names)).encode())
    names = nodes.names.data, nodes.names.offsets, nodes.type_ids
    features = graph.features.arrays().values() if graph.features else ()
    for array in (*names, graph.sources, graph.targets, graph.weights, graph.relations, graph.times, *features):
        for block in () if array is None else row_blocks(array):
            digest.update(np.ascontiguousarray(np.asarray(array)[block]).data)
    return digest.hexdigest()


class Checkpoints:
    """Decides when to call `save`: periodically, and on a stop signal. If `save` is None, nothing is saved."""

    def __init__(self, save: Callable[[], None] | None, seconds_apart: float) -> None:
        self._save, self._seconds_apart = save, seconds_apart
        self.are_kept = save is not None
        self._next = time.monotonic() + seconds_apart
        self._unsaved = False
        self._signal: int | None = None

    def note_work(self) -> None:
        """Record that the parameters have changed since the last checkpoint."""
        self._unsaved = True

    def due(self) -> bool:
        return self._save is not None and self._unsaved and (self._signal is not None or time.monotonic() > self._next)

    def commit(self) -> None:
        """Save a checkpoint now, and then exit if a signal asked for that."""
        if self._save:
            self._save()
            self._next, self._unsaved = time.monotonic() + self._seconds_apart, False
        if self._signal is not None:
            log.info("Saved a checkpoint. Pass --resume to go on from it.")
            _exit_for_signal(self._signal)

    @contextmanager
    def catching_signals(self) -> Iterator[None]:
        """Defer a stop signal until a checkpoint is saved. Exit at once on a second one, or if nothing is unsaved."""
        numbers = STOPS if self._save and threading.current_thread() is threading.main_thread() else ()
        wanted = [number for number in numbers if signal.getsignal(number) not in (signal.SIG_IGN, None)]
        previous = {number: signal.signal(number, self._catch) for number in wanted}
        try:
            yield
        finally:
            for number, handler in previous.items():
                signal.signal(number, handler)

    def _catch(self, number: int, frame: Any) -> None:
        if self._signal is not None and number == HANG_UP:  # one hang-up comes twice: from terminal and shell
            return
        if self._signal is not None or not self._unsaved:
            _exit_for_signal(number)
        self._signal = number


def _exit_for_signal(number: int) -> NoReturn:
    raise KeyboardInterrupt if number == signal.SIGINT else SystemExit(128 + number)


class RunFolder:
    """The files of one run. If the model is not `kept`, the folder is temporary and only holds partitions."""

    def __init__(self, folder: ModelFolder, kept: bool, resume: bool) -> None:
        self.folder, self.path, self.kept = folder, folder.path, kept
        self.entry = (folder.manifest.checkpoint or folder.manifest.model) if resume else None  # to resume
        self._files = dict(self.entry.files) if self.entry else {}
        self._files.pop("index", None)  # the vectors are about to change
        self._commit: Future[None] | None = None
        self.partitions = PartitionFiles(folder, self._files)
        self.parent = Lineage(tuple(self.entry.lineage) if self.entry else ())  # of the model that the run starts from

    def start_from(self, model: Embedding) -> None:
        """Record that the run starts from this model, and refuse if the folder holds a newer version of it."""
        self.folder.check_not_stale(model.lineage.child())
        self.parent = model.lineage

    def graph_file(self, graph: Graph) -> str:
        """Write the graph, unless that has been done, and return its file's name."""
        self._files["graph"] = self._files.get("graph") or self.folder.add("graph", graph)
        return self._files["graph"]

    def open_earlier(self) -> Embedding | None:
        """Open the checkpoint or model that is being resumed, if any, and verify all its checksums."""
        return open_entry(self.path, self.entry, math.inf) if self.entry else None

    def save_checkpoint(self, description: Embedding, resident: Arrays, shared: Arrays, best: Arrays) -> None:
        """Write the parameters, with the `best` vectors so far if there are any, and begin to commit them.

        Another thread flushes them to the disk and commits. Call `wait` before changing the folder again.
        """
        self.graph_file(description.graph)
        self._files.pop("vectors", None)
        contents = {f"tables-{RESIDENT}": resident, "shared": shared} | ({"vectors": best} if best else {})
        self._files |= self.partitions.seal() | {role: self.folder.add(role, each) for role, each in contents.items()}
        state = replace(description, report=deepcopy(description.report), lineage=self.parent.child())
        self._commit = in_background(partial(self.folder.commit, self._files, state, finished=False))

    def wait(self) -> None:
        """Wait until the last checkpoint is committed, and raise if that failed."""
        if self._commit:
            self._commit.result()

    def open_checkpoint(self, layout: Layout) -> tuple[Tables, Arrays]:
        """Map the tables and the shared arrays of the checkpoint that this run last saved."""
        roles = "shared", *(f"tables-{part}" for part in range(len(layout.part_rows)))
        shared, *parts = (map_arrays(self.path / self._files[role])[0] for role in roles)
        return Tables(layout, parts), shared

    def save_model(self, description: Embedding, arrays: Arrays) -> None:
        """Commit the last checkpoint as the model, with its vectors and other final `arrays`."""
        self.wait()
        self._files["vectors"] = self.folder.add("vectors", arrays)
        self.folder.commit(self._files, replace(description, lineage=self.parent.child()), finished=True)
