"""The ranker's sparse features: counts of the paths of up to three edges from an anchor to a candidate.

For each length and kind of path, a candidate's *share* is its count over the highest of any new candidate's. The
features are the shares and their logarithms.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from nbgraph.backends.cpu.links import EITHER, FLAGS, HIDDEN, Links
from nbgraph.ranker.features import FeatureGroup, Shortlist, ShortlistQueries, forward
from nbgraph.ranker.path_counts import HOPS, KINDS, PathCounter, PathSettings, Reached, path_features, worth
from nbgraph.search.candidates import PairIndex, Queries, Visitors
from nbgraph.system.blocks import Spans, gather, joined_ranges
from nbgraph.system.parallel import Pool

# By kind of path. No one way to count suits every graph, so the ranker weighs four. `PathSettings` says what each is.
_ROUTES = "---", "ffb", "fbf", "bff"
_POWERS = np.array([[1, 0.5, 0, 0.5], [0.5, 0.5, 0.5, 0.75]], np.float32)
_CONTRASTS = np.array([[1, 1, 1, 1], [1, 1.5, 2, 2.5]], np.float32)
_END_POWERS = np.array([0, 0.5, 0.25, 0], np.float32)
_MOST_ARCS, _MOST_ENDS = 1 << 14, 512
_SHORTLIST, _SHORTLIST_KIND = 32, 2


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

    def known(self, queries: Queries) -> Spans:
        lines, arcs = joined_ranges(self.links.offsets[queries.anchors], self.links.offsets[queries.anchors + 1])
        flags = gather(self.links.flags, arcs)
        is_known = flags & ~(flags >> HIDDEN) & forward(self.side) > 0
        offsets = np.searchsorted(lines[is_known], np.arange(len(queries.anchors) + 1))
        return Spans.between(offsets, gather(self.links.neighbors, arcs[is_known]))

    def terms(self, queries: Queries, weights: np.ndarray, targets: range, visitors: Visitors | None) -> Spans:
        reached = self._count(queries.anchors, targets, visitors)
        return Spans.between(reached.offsets, reached.targets, worth(reached.shares, weights[0].reshape(2, -1)))

    def shortlist(self, asked: ShortlistQueries, earlier: np.ndarray) -> Shortlist:
        offsets, targets, shares = self._count(asked.queries.anchors, asked.rows, asked.visitors)
        lines, width = np.arange(len(earlier)), len(self.model.nodes)
        owners = lines.repeat(np.diff(offsets))
        places = PairIndex.of(owners * width + targets, width, np.arange(1, len(owners) + 1))
        priorities = np.append(0, shares[:, :, _SHORTLIST_KIND].sum(axis=1) + 1e-9)  # place 0 is for no path
        priorities[places.values_at(*asked.known.flat())] = 0
        priorities[places.values_at(lines[:, None], earlier) * (earlier >= 0)] = 0
        order = np.lexsort((-priorities[1:], owners))
        ranks, best = np.arange(len(owners)) - offsets[owners], np.full((len(lines), _SHORTLIST), -1, np.int32)
        kept = (ranks < _SHORTLIST) & (priorities[1 + order] > 0)
        best[owners[kept], ranks[kept]] = targets[order[kept]]
        shares = np.concatenate([np.zeros((1, HOPS, KINDS), np.float32), shares])
        return Shortlist(
            best, lambda lists: path_features(shares[places.values_at(lines[:, None], lists) * (lists >= 0)])
        )

    def _count(self, anchors: np.ndarray, targets: range, visitors: Visitors | None) -> Reached:
        direction = forward(self.side)
        with self._counters.one() as counter:
            if visitors is None:
                return counter.count(anchors, targets, direction)
            offsets, nodes = np.append(0, np.cumsum(np.diff(visitors.histories.bounds))), visitors.histories.flat()[1]
            flags = np.full(len(nodes), direction if self.model.graph.directed else EITHER, np.uint8)
            return counter.count_from(Links(offsets, nodes, np.empty(0, np.float32), flags), targets, direction)

    @cached_property
    def _counters(self) -> Pool[PathCounter]:
        return Pool(self.counter)
