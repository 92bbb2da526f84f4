"""Scores with a term for the paths between two nodes.

The ranker's score: a weighted sum of features of an anchor and a candidate.

The first are their cosine and the logarithms of the candidate's length and degrees, which make an inner product. The
rest are the candidate's shares of the anchor's paths, as they are and as logarithms, and are 0 where no path leads.
Stored models depend on all that is defined here.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import ClassVar, Self

import numpy as np

from nbgraph.backends.cpu.links import EITHER, FLAGS, HIDDEN, IN, OUT, Links, degrees_of
from nbgraph.model import Embedding
from nbgraph.ranker.path_counts import HOPS, KINDS, PathCounter, Paths, worth
from nbgraph.search.candidates import type_ids
from nbgraph.search.scorer import SIDES, Extras, Scorer, VectorScorer, row_by_row
from nbgraph.system.blocks import Spans, groups, runs
from nbgraph.system.budget import allowed
from nbgraph.system.machine import usable_cores
from nbgraph.system.parallel import Parallel

_SOURCES_A_TASK = 32
_MOST_ANCHORS = 2048  # whose targets are held at once
THREAD_BYTES = 16e6  # of a thread that counts, besides 4 for each node
_DIRECTIONS = {"target": {"f": OUT, "b": IN, "-": OUT | IN}, "source": {"f": IN, "b": OUT, "-": OUT | IN}}

DENSE, FEATURES = 4, 4 + 2 * HOPS * KINDS
_COSINE_SCALE = 5  # gives it the other features' spread, so that one penalty suits all weights

# By kind. No one way to count suits every graph, so the ranker weighs four. A contrast favours the nearest few nodes.
_ROUTES = "---", "ffb", "fbf", "bff"
_POWERS = np.array([[1, 0.5, 0, 0.5], [0.5, 0.5, 0.5, 0.75]], np.float32)
_CONTRASTS = np.array([[1, 1, 1, 1], [1, 1.5, 2, 2.5]], np.float32)
_END_POWERS = np.array([0, 0.5, 0.25, 0], np.float32)
_MOST_ARCS, _MOST_ENDS = 1 << 14, 512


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


def index_arrays(links: Links, directed: bool, threads: int) -> dict[str, np.ndarray]:
    """Return what a model keeps of its graph, so that a prediction reads only the links near its source."""
    arrays = {f"link_{name}": array for name, array in links._asdict().items()}
    return arrays | {"link_degrees": degrees_of(links, directed, Parallel(threads))}


@dataclass(frozen=True, eq=False, kw_only=True)
class Ranker(PathScorer):
    degrees: np.ndarray
    weights: np.ndarray  # by side, type of the anchor, and feature

    @classmethod
    def of(cls, model: Embedding, arrays: Mapping[str, np.ndarray]) -> Self:
        links = Links(*(arrays[f"link_{name}"] for name in Links._fields))
        return cls(model, links=links, degrees=arrays["link_degrees"], weights=arrays["ranker"])

    def without_paths(self) -> Scorer:
        return VectorScorer(self.model, side=self.side)

    def units(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return some nodes' vectors at the length that makes their product a feature, and their own features."""
        (vectors, lengths), way = self._scaled(rows), forward(self.side)
        degrees = (self.degrees[each, rows] + 0.5 for each in (OUT + IN - way, way))
        return vectors, np.log(np.column_stack([lengths, *degrees]))

    def anchors(self, rows: np.ndarray, relations: np.ndarray, vectors: np.ndarray | None = None) -> np.ndarray:
        weights = self._weights_of(rows)
        return np.concatenate([self._scaled(rows, vectors)[0] * weights[:, :1], weights[:, 1:DENSE]], axis=1)

    def candidates(self, rows: np.ndarray, relations: np.ndarray | int) -> np.ndarray:
        return np.hstack(self.units(rows))

    def counter(self) -> PathCounter:
        paths = Paths(passes(_ROUTES, self.side), _POWERS, _CONTRASTS, _END_POWERS, _MOST_ARCS, _MOST_ENDS)
        return PathCounter(self.links, self.degrees[0], paths)

    def weights_of_shares(self, anchor: int) -> np.ndarray:
        return self._weights_of(np.array([anchor]))[0, DENSE:].reshape(2, -1)

    def _scaled(self, rows: np.ndarray, own: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
        vectors = self._lifted(rows, rows, False, own)
        lengths = np.sqrt(row_by_row(vectors, vectors))
        lengths[lengths == 0] = 1
        vectors *= (_COSINE_SCALE**0.5 / lengths)[:, None]
        return vectors, lengths

    def _weights_of(self, anchors: np.ndarray) -> np.ndarray:
        return self.weights[SIDES.index(self.side)][type_ids(self.model, anchors)]
