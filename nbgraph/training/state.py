"""How far a run has come: all that a checkpoint must record besides the parameters."""

import hashlib
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from nbgraph.errors import InputError
from nbgraph.graph import Graph
from nbgraph.store.buffer import Traffic
from nbgraph.store.manifest import MANIFEST, Entry
from nbgraph.system.blocks import paced
from nbgraph.training.objective import Tally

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
    marks: list[Tally] = field(default_factory=list)  # the loss over equal stretches of the current epoch
    curve: list[float] = field(default_factory=list)  # the mean loss of each such stretch of the earlier epochs
    by_epoch: list[dict[str, float]] = field(default_factory=list)
    holdout: list[dict[str, float]] = field(default_factory=list)  # the validation metrics after each epoch
    averaged: int = 0  # how many samples the parameters' averages hold
    deal: int = 0  # the current `Layout.deal`
    buckets: int = 0  # trained so far
    by_trainer: list[int] = field(default_factory=list)  # buckets that each trainer has trained
    traffic: Traffic = field(default_factory=Traffic)
    seconds: dict[str, float] = field(default_factory=dict)
    init: dict[str, int] = field(default_factory=dict)  # how many nodes it took from a model, if it began from one
    asked: dict[str, Any] | None = None  # the options that the user chose; None if a checkpoint lacks them

    @classmethod
    def from_entry(cls, entry: Entry | None) -> "RunState":
        """Return the state that a manifest's entry records, or that of a new run."""
        if entry is None:
            return cls()
        stored = entry.progress
        try:
            parts = {"marks": [Tally(**mark) for mark in stored["marks"]], "traffic": Traffic(**stored["traffic"])}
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
        """Count finished buckets. One whose work items were shared counts for each trainer that had some."""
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

    def move_seconds(self, source: str, target: str, seconds: float) -> None:
        """Count some seconds of the phase `source` under `target` instead."""
        self._charge()
        self.seconds[source] -= seconds
        self.seconds[target] = self.seconds.get(target, 0) + seconds

    def _charge(self) -> None:
        now = time.perf_counter()
        for name in self._phases[-1:]:
            self.seconds[name] = self.seconds.get(name, 0) + now - self._since
        self._since = now


def fingerprint(graph: Graph) -> str:
    """Hash a graph, so that a run cannot be resumed on another."""
    nodes = graph.nodes
    digest = hashlib.sha256(repr((graph.directed, graph.relation_names, nodes.type_names)).encode())
    names = nodes.names.data, nodes.names.offsets, nodes.type_ids
    features = graph.features.arrays().values() if graph.features else ()
    for array in (*names, graph.sources, graph.targets, graph.weights, graph.relations, *features):
        for block in () if array is None else paced(array):
            digest.update(np.ascontiguousarray(np.asarray(array)[block]).data)
    return digest.hexdigest()
