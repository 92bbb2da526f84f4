"""Scores with a term for the paths between two nodes."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import ClassVar

import numpy as np

from nbgraph.cpu.links import EITHER, FLAGS, HIDDEN, IN, OUT, Links
from nbgraph.cpu.paths import PathCounter, worth
from nbgraph.evaluation.kinds import type_ids
from nbgraph.evaluation.scoring import Extras, Scorer
from nbgraph.system.blocks import Spans, groups, runs
from nbgraph.system.budget import allowed
from nbgraph.system.machine import usable_cores
from nbgraph.system.parallel import Parallel

_SOURCES_A_TASK = 32
_MOST_ANCHORS = 2048  # whose targets are held at once
THREAD_BYTES = 16e6  # of a thread that counts, besides 4 for each node
_DIRECTIONS = {"target": {"f": OUT, "b": IN, "-": OUT | IN}, "source": {"f": IN, "b": OUT, "-": OUT | IN}}


def forward(side: str) -> int:
    """Return the flag of the arcs that lead from an anchor to this side."""
    return _DIRECTIONS[side]["f"]


def passes(routes: Sequence[str], side: str) -> np.ndarray:
    """Make the table of `Paths.passes`. Each kind's route has a letter a hop: forward, back, or - for either."""
    wanted = np.array([[_DIRECTIONS[side][letter] for letter in route] for route in routes])
    flags = np.arange(FLAGS)
    return np.ascontiguousarray((wanted.T[:, None] & (flags & ~(flags >> HIDDEN))[:, None]) > 0, np.float32)


@dataclass(frozen=True, eq=False, kw_only=True)
class PathScorer(Scorer):
    """A subclass says which paths count, and what they are worth."""

    links: Links
    comparator: str = "dot"
    threads: int = field(default_factory=usable_cores)
    has_terms: ClassVar[bool] = True

    def counter(self) -> PathCounter:
        raise NotImplementedError

    def weights_of_shares(self, anchor: int) -> np.ndarray:
        """Return the weights that `worth` takes, for the anchors of this one's type."""
        raise NotImplementedError

    @property
    def most_threads(self) -> int:
        return int(min(super().most_threads, 1 + allowed() / 8 / (THREAD_BYTES + 4 * len(self.model.nodes))))

    @property
    def affordable_threads(self) -> int:
        return min(self.threads, self.most_threads)

    @property
    def rows_at_once(self) -> int:
        return min(super().rows_at_once, _MOST_ANCHORS)

    def terms(self, anchors: np.ndarray, targets: range, histories: Spans | None = None) -> Spans:
        way = forward(self.side)
        with self._idle_counter() as counter:
            if histories is None:
                reached = counter.count(anchors, targets, way)
            else:
                reached = counter.count_from(
                    _as_links(histories, way if self.model.graph.directed else EITHER), targets, way
                )
        return Spans.between(
            reached.offsets, reached.targets, worth(reached.shares, self.weights_of_shares(anchors[0]))
        )

    def extras(self, anchors: np.ndarray, candidates: np.ndarray) -> Extras:
        model, anchors = self.model, np.unique(anchors)

        def count(task: tuple[np.ndarray, range]) -> tuple[np.ndarray, np.ndarray]:
            lines, targets = (terms := self.terms(*task)).flat()
            order = np.argsort(keys := task[0][lines].astype(np.int64) * len(model.nodes) + targets)
            return keys[order], terms.values[order]

        ranges = [model.nodes.type_ranges[each] for each in np.flatnonzero(np.bincount(type_ids(model, candidates)))]
        parts = [own[part] for own in groups(type_ids(model, anchors)) for part in runs(len(own), _SOURCES_A_TASK)]
        tasks = [(anchors[part], targets) for targets in ranges for part in parts]
        return Extras.of(Parallel(self.affordable_threads).map(count, tasks), len(model.nodes))

    @cached_property
    def _counters(self) -> list[PathCounter]:
        return []

    @contextmanager
    def _idle_counter(self) -> Iterator[PathCounter]:
        """Lend a counter that no other thread has. Making one takes longer than a count."""
        try:
            counter = self._counters.pop()
        except IndexError:
            counter = self.counter()
        yield counter
        self._counters.append(counter)


def _as_links(histories: Spans, flags: int) -> Links:
    offsets, nodes = np.append(0, np.cumsum(np.diff(histories.bounds))), histories.flat()[1]
    return Links(offsets, nodes, np.empty(0, np.float32), np.full(len(nodes), flags, np.uint8))
