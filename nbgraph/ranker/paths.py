"""The ranker's sparse features: counts of the paths of up to three edges from an anchor to a candidate.

For each length and kind of path, a candidate's *share* is its count over the highest of any new candidate's. The
features are the shares and their logarithms.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from nbgraph.backends.cpu.jit import Floats, Ints, helper, int64, kernel
from nbgraph.backends.cpu.links import EITHER, FLAGS, HIDDEN, Links
from nbgraph.backends.cpu.simd import address_of, load, store
from nbgraph.ranker.features import FeatureGroup, Shortlist, ShortlistQueries, forward
from nbgraph.ranker.path_counts import HOPS, KINDS, PathCounter, PathSettings, Reached, path_features, worth
from nbgraph.search.candidates import Queries, Visitors
from nbgraph.search.cpu import empty, entry, node_of, replace_lowest
from nbgraph.system.blocks import Spans, gather, joined_ranges
from nbgraph.system.parallel import Pool

# By kind of path. No one way to count suits every graph, so the ranker weighs four. `PathSettings` says what each is.
_ROUTES = "---", "ffb", "fbf", "bff"
_POWERS = np.array([[1, 0.5, 0, 0.5], [0.5, 0.5, 0.5, 0.75]], np.float32)
_CONTRASTS = np.array([[1, 1, 1, 1], [1, 1.5, 2, 2.5]], np.float32)
_END_POWERS = np.array([0, 0.5, 0.25, 0], np.float32)
_MOST_ARCS, _MOST_ENDS = 1 << 14, 512
_MOST_TIMED_ARCS = 1 << 12  # beside the features of time, more add nothing
_SHORTLIST, _SHORTLIST_KIND = 32, 2


def passes(routes: Sequence[str], side: str) -> np.ndarray:
    """Build `PathSettings.passes`, the table of the arcs that each kind of path may take, from a route for each kind.

    A route has a letter for each hop: f follows an edge forward, b follows one backward, and - does either.
    """
    directions = {"f": forward(side), "b": EITHER - forward(side), "-": EITHER}
    wanted = np.array([[directions[letter] for letter in route] for route in routes])
    flags = np.arange(FLAGS)
    return np.ascontiguousarray((wanted.T[:, None] & (flags & ~(flags >> HIDDEN))[:, None]) > 0, np.float32)


def linked(links: Links, anchors: np.ndarray, side: str) -> Spans:
    """Return the nodes at this side of each anchor's edges that are not hidden, ascending."""
    lines, arcs = joined_ranges(links.offsets[anchors], links.offsets[anchors + 1])
    flags = gather(links.flags, arcs)
    is_known = flags & ~(flags >> HIDDEN) & forward(side) > 0
    offsets = np.searchsorted(lines[is_known], np.arange(len(anchors) + 1))
    return Spans.between(offsets, gather(links.neighbors, arcs[is_known]))


@dataclass(frozen=True, eq=False)
class PathFeatures(FeatureGroup):
    """Features of the paths between two nodes. Its shortlist is the nodes that most paths reach."""

    links: Links
    degrees: np.ndarray  # the weight of each node's links

    prior = np.concatenate([np.repeat([0, weight, weight], KINDS) for weight in (0.1, 0.4)])  # one hop says nothing yet

    def counter(self) -> PathCounter:
        """Return a new counter of this group's paths."""
        most_arcs = _MOST_ARCS if self.model.graph.times is None else _MOST_TIMED_ARCS
        paths = PathSettings(passes(_ROUTES, self.side), _POWERS, _CONTRASTS, _END_POWERS, most_arcs, _MOST_ENDS)
        return PathCounter(self.links, self.degrees, paths)

    def known(self, queries: Queries) -> Spans:
        return linked(self.links, queries.anchors, self.side)

    def terms(self, queries: Queries, weights: np.ndarray, targets: range, visitors: Visitors | None) -> Spans:
        reached = self._count(queries.anchors, targets, visitors)
        return Spans.between(reached.offsets, reached.targets, worth(reached.shares, weights[0].reshape(2, -1)))

    def shortlist(self, asked: ShortlistQueries, earlier: np.ndarray) -> Shortlist:
        reached, first = self._count(asked.queries.anchors, asked.rows, asked.visitors), earlier.shape[1]
        lists = np.hstack([earlier, np.empty((len(earlier), _SHORTLIST), np.int32)])
        with self._counters.one() as counter:
            add_best_reached(reached, asked.known, lists, np.empty(_SHORTLIST, np.int64), counter.places)

        def features(lists: np.ndarray) -> np.ndarray:
            with self._counters.one() as counter:
                listed_shares(reached, lists, shares := np.zeros((*lists.shape, HOPS, KINDS), "f"), counter.places)
            return path_features(shares)

        return Shortlist(lists[:, first:], features)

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


@helper
def _number_targets(reached: Reached, line: int, places: Ints, step: int) -> None:
    """Set each of a source's targets' `places` to its position from 1; or with a `step` of 0, back to zero."""
    for at in range(reached.offsets[line], reached.offsets[line + 1]):
        places[reached.targets[at]] = step * (at + 1)


@kernel
def add_best_reached(reached: Reached, known: Spans, lists: Ints, heap: Ints, places: Ints) -> None:
    """Fill the last places of each list, as many as `heap` has, with the new nodes that most paths reach, or -1."""
    for line in range(len(lists)):
        _number_targets(reached, line, places, 1)
        for at in range(known.bounds[line, 0], known.bounds[line, 1]):
            places[known.nodes[at]] = 0
        for place in range(lists.shape[1] - len(heap)):
            places[lists[line, place]] = 0
        empty(heap, 0.0)
        for at in range(reached.offsets[line], reached.offsets[line + 1]):
            node, shares = int64(reached.targets[at]), reached.shares[at, :, _SHORTLIST_KIND]
            new = entry(shares[0] + shares[1] + shares[2] + 1e-9, node)
            if places[node] and new > heap[0]:
                replace_lowest(heap, len(heap), new)
            places[node] = 0
        for place in range(len(heap)):
            lists[line, place - len(heap)] = node_of(heap[place]) if heap[place] > 0 else -1


@kernel
def listed_shares(reached: Reached, lists: Ints, out: Floats, places: Ints) -> None:
    """Copy the shares of the listed nodes to `out`, which is zeros."""
    for line in range(len(lists)):
        _number_targets(reached, line, places, 1)
        for place in range(lists.shape[1]):
            at = int64(places[lists[line, place]]) - 1
            for hop in range(HOPS if at >= 0 else 0):
                store(address_of(out[line, place, hop]), load(address_of(reached.shares[at, hop]), KINDS))
        _number_targets(reached, line, places, 0)
