"""The ranker's feature for dense ratings: EASE (Steck, 2019), a ridge regression of each item on all the others.

It covers the best-connected items, and keeps each one's largest coefficients. A source's score for an item is the sum
of the coefficients of the items that it has. Unlike a count of paths, it does not count near duplicates twice.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from nbgraph.backends.cpu.jit import Floats, Ints, int64, kernel
from nbgraph.backends.cpu.links import Links, visible_directions
from nbgraph.graph import Graph
from nbgraph.ranker.features import FeatureGroup, Shortlist, ShortlistQueries
from nbgraph.ranker.paths import linked
from nbgraph.search.candidates import Queries, Visitors
from nbgraph.system.blocks import Spans, gather, positions_in
from nbgraph.system.budget import allowed, release_pages
from nbgraph.system.parallel import one_blas_thread

MOST_ITEMS, KEPT = 2048, 512  # that are covered, and coefficients of each
SCORED = 200  # new items of a source
PENALTY = 400  # on the squares of the coefficients
_LEAST_COVERED, _LEAST_DEGREE = 0.8, 16  # of the items' links, and of a covered item on average. Else it adds nothing
_MOST_PAIRS = 1e9  # of items with a user in common, above which only some users are read
_BYTES_A_PAIR, _MEMORY_SHARE = 40, 1 / 8  # while the matrix is inverted
_SAMPLED_EDGES = 4096
_SCALE = 4  # gives the features the others' spread, so that one penalty suits all weights


class Ease(NamedTuple):
    users: Ints  # int64: the first row of the users, and the row after the last
    items: Ints  # int32: the covered items' rows, ascending
    others: Ints  # int32 by item: the places in `items` of its coefficients
    values: Floats


def _covered(graph: Graph, degrees: np.ndarray) -> tuple[range, range, np.ndarray]:
    """Return the rows of the types that most edges lead from and to, and the best connected among the latter."""
    some = np.arange(0, graph.edge_count, graph.edge_count // _SAMPLED_EDGES + 1)
    types = [graph.nodes.types_of(gather(end, some)) for end in (graph.sources, graph.targets)]
    pairs, counts = np.unique(types, axis=1, return_counts=True)
    users, rows = (graph.nodes.type_ranges[each] for each in pairs[:, counts.argmax()])
    most = int(min(MOST_ITEMS, (_MEMORY_SHARE * allowed() / _BYTES_A_PAIR) ** 0.5))
    return users, rows, rows.start + np.sort(np.argsort(-degrees[rows.start : rows.stop], kind="stable")[:most])


def suits_ease(graph: Graph, degrees: np.ndarray) -> bool:
    """Say whether most edges lead from one type of node to a few of another, given the nodes' in-degrees."""
    users, rows, items = _covered(graph, degrees)
    least = max(_LEAST_COVERED * degrees[rows.start : rows.stop].sum(), _LEAST_DEGREE * len(items))
    return users != rows and bool(degrees[items].sum() >= least)


def ease_of(graph: Graph, links: Links, degrees: np.ndarray) -> Ease:
    """Fit on the links that are not hidden, given the nodes' in-degrees."""
    users, _, items = _covered(graph, degrees)
    sizes, items = np.diff(links.offsets[users.start : users.stop + 1]), items.astype(np.int32)
    step = int(np.square(sizes.clip(max=len(items)), dtype=float).sum() / _MOST_PAIRS) + 1
    places, gram = np.full(len(degrees), -1, np.int32), np.zeros((len(items),) * 2, np.float32)
    places[items] = np.arange(len(items))
    count_pairs(links, users.start, users.stop, step, places, gram, np.empty(len(items), np.int32))
    release_pages()
    gram[np.diag_indices(len(items))] += PENALTY
    with one_blas_thread():  # so that the bits do not depend on the threads
        inverse = np.linalg.inv(gram)
    np.fill_diagonal(values := inverse / -inverse.diagonal(), 0)
    others = np.argpartition(-np.abs(values), min(KEPT, len(items)) - 1, axis=1)[:, :KEPT].astype(np.int32)
    return Ease(np.array([users.start, users.stop]), items, others, np.take_along_axis(values, others, axis=1))


@kernel
def count_pairs(links: Links, first: int, last: int, step: int, places: Ints, gram: Floats, own: Ints) -> None:
    """Count the users that each pair of items has in common, among every `step`th. `own` is a scratch array."""
    for user in range(first, last, step):
        count = 0
        for arc in range(links.offsets[user], links.offsets[user + 1]):
            if places[links.neighbors[arc]] >= 0 and visible_directions(links.flags[arc]):
                own[count], count = places[links.neighbors[arc]], count + 1
        for one in range(count):
            for other in range(count):
                gram[np.uint32(own[one]), np.uint32(own[other])] += 1


@kernel
def add_coefficients(ease: Ease, lines: Ints, places: Ints, out: Floats) -> None:
    """For each pair of a line and an item's place, add the item's coefficients to that row of `out`."""
    for at in range(len(lines)):
        line, place = int64(lines[at]), int64(places[at])
        for kept in range(ease.others.shape[1]):
            out[line, np.uint32(ease.others[place, kept])] += ease.values[place, kept]


@dataclass(frozen=True, eq=False)
class EaseFeatures(FeatureGroup):
    """Two sparse features: a candidate's score as a share of the best new item's, and the square root of that."""

    links: Links
    ease: Ease

    prior = np.zeros(2)

    def terms(self, queries: Queries, weights: np.ndarray, targets: range, visitors: Visitors | None) -> Spans | None:
        if self.ease.items[0] not in targets or not self.ease.users[0] <= queries.anchors[0] < self.ease.users[1]:
            return None
        shares = self._shares(visitors.histories if visitors else linked(self.links, queries.anchors, self.side))
        lines, places = np.nonzero(shares)
        offsets = np.searchsorted(lines, np.arange(len(shares) + 1))
        return Spans.between(offsets, self.ease.items[places], _features(shares[lines, places]) @ weights[0])

    def shortlist(self, asked: ShortlistQueries, earlier: np.ndarray) -> Shortlist:
        def features(lists: np.ndarray) -> np.ndarray:
            found = np.zeros(lists.shape, np.float32)
            if self.ease.users[0] <= asked.queries.anchors[0] < self.ease.users[1]:
                is_covered, places = positions_in(self.ease.items, lists)
                found[is_covered] = self._shares(asked.known)[np.nonzero(is_covered)[0], places]
            return _features(found)

        return Shortlist(earlier[:, :0], features)

    def _shares(self, known: Spans) -> np.ndarray:
        """Score the covered items for each history: from 0 for the SCOREDth new one and below, to 1 for the best."""
        (lines, nodes), count = known.flat(), len(self.ease.items)
        (is_covered, places), scores = positions_in(self.ease.items, nodes), np.zeros((len(known.bounds), count), "f")
        add_coefficients(self.ease, lines[is_covered], places, scores)
        new = scores.copy()
        new[lines[is_covered], places] = 0
        lowest = np.partition(new, -min(SCORED, count), axis=1)[:, [-min(SCORED, count)]].clip(0)
        return ((scores - lowest) / (new.max(axis=1, keepdims=True) - lowest).clip(1e-9)).clip(0, 1)


def _features(shares: np.ndarray) -> np.ndarray:
    return _SCALE * np.stack([shares, np.sqrt(shares)], axis=-1)
