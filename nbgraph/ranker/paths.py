"""The ranker's sparse features: counts of the paths of up to three edges from an anchor to a candidate.

For each length and kind of path, a candidate's *share* is its count over the highest of any new candidate's. The
features are the shares and their logarithms. Stored models depend on these definitions.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from nbgraph.backends.cpu.links import EITHER, FLAGS, HIDDEN, Links
from nbgraph.ranker.features import SHORTLIST, FeatureGroup, HiddenEdges, Shortlist, forward
from nbgraph.ranker.path_counts import HOPS, KINDS, PathCounter, PathSettings, Reached, path_features, worth
from nbgraph.search.candidates import PairIndex, Queries
from nbgraph.system.blocks import Spans

# By kind of path. No one way to count suits every graph, so the ranker weighs four. `PathSettings` says what each is.
_ROUTES = "---", "ffb", "fbf", "bff"
_POWERS = np.array([[1, 0.5, 0, 0.5], [0.5, 0.5, 0.5, 0.75]], np.float32)
_CONTRASTS = np.array([[1, 1, 1, 1], [1, 1.5, 2, 2.5]], np.float32)
_END_POWERS = np.array([0, 0.5, 0.25, 0], np.float32)
_MOST_ARCS, _MOST_ENDS = 1 << 14, 512
_SHORTLIST_KIND = 2


def passes(routes: Sequence[str], side: str) -> np.ndarray:
    """Build `PathSettings.passes`, the table of the arcs that each kind of path may take, from a route for each kind.

    A route has a letter for each hop: f follows an edge forward, b follows one backward, and - does either.
    """
    directions = {"f": forward(side), "b": EITHER - forward(side), "-": EITHER}
    wanted = np.array([[directions[letter] for letter in route] for route in routes])
    flags = np.arange(FLAGS)
    return np.ascontiguousarray((wanted.T[:, None] & (flags & ~(flags >> HIDDEN))[:, None]) > 0, np.float32)


@dataclass(frozen=True, eq=False)
class PathFeatures(FeatureGroup):
    """Features of the paths between two nodes. Its shortlist is the nodes that most paths reach."""

    links: Links
    degrees: np.ndarray  # the weight of each node's links

    prior = np.concatenate([np.repeat([0, weight, weight], KINDS) for weight in (0.1, 0.4)])  # one hop says nothing yet

    def counter(self) -> PathCounter:
        """Return a new counter of this group's paths."""
        paths = PathSettings(passes(_ROUTES, self.side), _POWERS, _CONTRASTS, _END_POWERS, _MOST_ARCS, _MOST_ENDS)
        return PathCounter(self.links, self.degrees, paths)

    def terms(self, queries: Queries, weights: np.ndarray, targets: range, histories: Spans | None) -> Spans:
        reached = self._count(queries.anchors, targets, histories)
        return Spans.between(reached.offsets, reached.targets, worth(reached.shares, weights[0].reshape(2, -1)))

    def shortlister(self, hidden: HiddenEdges, threads: int) -> Callable[[slice], Shortlist]:
        def shortlist(part: slice) -> Shortlist:
            anchors, width = hidden.anchors[part], len(self.model.nodes)
            offsets, targets, shares = self._count(anchors, hidden.targets, None)
            owners = np.repeat(np.arange(len(anchors)), np.diff(offsets))
            is_known = hidden.look_up(part.start + owners, targets[:, None].astype(np.int64))[0][:, 0]
            order = np.lexsort((-np.where(is_known, -1, shares[:, :, _SHORTLIST_KIND].sum(axis=1)), owners))
            ranks, best = np.arange(len(owners)) - offsets[owners], np.full((len(anchors), SHORTLIST), -1)
            best[owners[ranks < SHORTLIST], ranks[ranks < SHORTLIST]] = targets[order[ranks < SHORTLIST]]
            places = PairIndex.of(owners * width + targets, width, np.arange(1, len(owners) + 1))
            shares = np.concatenate([np.zeros((1, HOPS, KINDS), np.float32), shares])  # place 0 is for no path
            return Shortlist(best, lambda some, nodes: path_features(shares[places.values_at(some[:, None], nodes)]))

        return shortlist

    def _count(self, anchors: np.ndarray, targets: range, histories: Spans | None) -> Reached:
        try:
            counter = self._idle_counters.pop()
        except IndexError:
            counter = self.counter()
        direction = forward(self.side)
        if histories is None:
            reached = counter.count(anchors, targets, direction)
        else:
            offsets, nodes = np.append(0, np.cumsum(np.diff(histories.bounds))), histories.flat()[1]
            flags = np.full(len(nodes), direction if self.model.graph.directed else EITHER, np.uint8)
            reached = counter.count_from(Links(offsets, nodes, np.empty(0, np.float32), flags), targets, direction)
        self._idle_counters.append(counter)
        return reached

    @cached_property
    def _idle_counters(self) -> list[PathCounter]:
        """The counters that no thread is using. Making one takes longer than a count."""
        return []
