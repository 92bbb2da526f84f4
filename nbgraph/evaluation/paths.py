"""Scores with a term for the paths between two nodes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from nbgraph.cpu.links import FLAGS, HIDDEN, IN, OUT, Links
from nbgraph.cpu.paths import PathCounter
from nbgraph.evaluation.candidates import type_ids
from nbgraph.evaluation.links import type_ranges
from nbgraph.evaluation.scoring import Extras, Scorer
from nbgraph.system.blocks import runs
from nbgraph.system.budget import allowed
from nbgraph.system.machine import usable_cores
from nbgraph.system.parallel import Parallel, cache_by_thread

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

    def counter(self) -> PathCounter:
        raise NotImplementedError

    def worth(self, anchors: np.ndarray, shares: np.ndarray) -> np.ndarray:
        """Return the term that each target's shares add to its score for its anchor."""
        raise NotImplementedError

    @property
    def affordable_threads(self) -> int:
        return int(min(self.threads, 1 + allowed() / 8 / (THREAD_BYTES + 4 * len(self.model.nodes))))

    @property
    def rows_at_once(self) -> int:
        return min(super().rows_at_once, _MOST_ANCHORS)

    def extras(self, anchors: np.ndarray, candidates: np.ndarray) -> Extras:
        ranges, nodes = type_ranges(self.model.graph), len(self.model.nodes)
        types = np.flatnonzero(np.bincount(type_ids(self.model, candidates)))
        found = [part for each in types for part in self.reach(np.unique(anchors), ranges[each], self.worth)]
        return Extras.of(found, nodes)

    def reach(
        self, anchors: np.ndarray, targets: range, kept: Callable[[np.ndarray, np.ndarray], np.ndarray]
    ) -> list[tuple[np.ndarray, np.ndarray]]:
        """Count the paths from ascending anchors. Returns pieces: ascending keys, as in Extras, and what is `kept` of
        their anchors and shares.
        """
        counter, nodes = cache_by_thread(self.counter), len(self.model.nodes)

        def count(part: slice) -> tuple[np.ndarray, np.ndarray]:
            reached = counter().count(anchors[part], targets, forward(self.side))
            owners = np.repeat(anchors[part].astype(np.int64), np.diff(reached.offsets))
            order = np.argsort(keys := owners * nodes + reached.targets)
            return keys[order], kept(owners, reached.shares)[order]

        return Parallel(self.affordable_threads).map(count, runs(len(anchors), _SOURCES_A_TASK))
