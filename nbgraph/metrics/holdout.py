"""Which edges state the same fact: repeats, and those of relations that are each other's inverse or copy.

Setting edges aside, to validate or to test on.
"""

from collections import Counter
from typing import Any, NamedTuple

import numpy as np

from nbgraph.errors import OptionError
from nbgraph.graph import Graph, edges_where, pair_keys, select_edges
from nbgraph.system.blocks import paced
from nbgraph.system.budget import big_array, check_resident
from nbgraph.system.console import log

NEARLY_ALL = 0.8  # of a relation's pairs of nodes
_FEWEST_SHARED = 3  # pairs, under which two relations meet by chance
_MOST_EDGES = 400_000  # a larger graph is judged by a sample of its pairs of nodes
_MOST_ON_A_PAIR = 64  # edges that are compared

_MOST_SORTED = 500_000  # edges. Not taken from the budget, so that the split is the same under any --memory
_NEVER = np.iinfo(np.uint32).max
_BIN_BITS = 12  # draws that differ only in these bits are held out together


class Overlap(NamedTuple):
    """A relation that is its own inverse is symmetric."""

    first: int
    second: int
    is_inverse: bool  # or else a copy
    shares: tuple[float, float]  # of each one's pairs, that the other has too


class Facts(NamedTuple):
    """Relations that give each other away are of one class."""

    classes: np.ndarray  # by relation
    either_way: np.ndarray  # by class: whether a pair of nodes is the same fact in both directions
    by_relation: bool

    @classmethod
    def of(cls, graph: Graph, by_relation: bool, inverses: bool = True) -> "Facts":
        """Unless `by_relation`, for a model that tells relations apart, a pair is one fact under them all."""
        count = len(graph.relation_names) or 1
        classes, either_way = np.arange(count) * by_relation, np.full(count, not graph.directed)
        for first, second, is_inverse, _ in overlaps(graph) if inverses and (by_relation or graph.directed) else ():
            either_way[classes[first]] |= either_way[classes[second]] | is_inverse
            classes[classes == classes[second]] = classes[first]
        return cls(classes, either_way, by_relation and graph.relations is not None)

    def keys(self, graph: Graph, part: slice) -> tuple[np.ndarray, np.ndarray]:
        """Return a number for each edge's pair of nodes, and its class. Together they name its fact."""
        sources, targets = graph.sources[part], graph.targets[part]
        classes = self.classes[np.zeros(len(sources), int) if graph.relations is None else graph.relations[part]]
        turned = self.either_way[classes] & (sources > targets)
        sources, targets = np.where(turned, targets, sources), np.where(turned, sources, targets)
        return sources.astype(np.int64) * graph.node_count + targets, classes

    def numbered(self, graph: Graph) -> np.ndarray:
        """Return the number of each edge's fact."""
        pairs, classes = self.keys(graph, slice(None))  # numbered first, for the three together may not fit 64 bits
        return np.unique(np.unique(pairs, return_inverse=True)[1] * len(self.classes) + classes, return_inverse=True)[1]


def overlaps(graph: Graph) -> list[Overlap]:
    """Find the relations of which one has nearly all its pairs in the other, turned round or as they are."""
    if len(graph.relation_names) < 2 and not graph.directed:
        return []
    pairs, codes = _distinct_edges(graph)
    sizes, shared = np.bincount(codes // 2), Counter[tuple[int, int, bool]]()
    count = len(sizes)
    for gap in range(1, _MOST_ON_A_PAIR):
        if not len(firsts := np.flatnonzero(pairs[gap:] == pairs[:-gap])):
            break
        these, those = codes[firsts], codes[firsts + gap]
        keys, counts = np.unique((these // 2 * count + those // 2) * 2 + (these ^ those) % 2, return_counts=True)
        for key, own in zip(keys.tolist(), counts.tolist(), strict=True):
            first, second = divmod(key // 2, count)
            shared[first, second, bool(key % 2)] += own * (1 + (first == second))
    found = (
        Overlap(a, b, turned, (own / sizes[a], own / sizes[b]))
        for (a, b, turned), own in sorted(shared.items())
        if own >= _FEWEST_SHARED
    )
    return [each for each in found if max(each.shares) >= NEARLY_ALL]


def _distinct_edges(graph: Graph) -> tuple[np.ndarray, np.ndarray]:
    """Return, sorted, each distinct edge's pair of nodes, and twice its relation plus its direction. Loops aside."""
    undirected, turns = Graph(graph.nodes, graph.sources, graph.targets), -(-graph.edge_count // _MOST_EDGES)

    def is_chosen(part: slice) -> np.ndarray:
        hashes = mixed(pair_keys(undirected, part, graph.node_count).view(np.uint64))
        return (hashes % np.uint64(turns) == 0) & (graph.sources[part] != graph.targets[part])

    edges = edges_where(graph, is_chosen)
    pairs = pair_keys(Graph(graph.nodes, edges.sources, edges.targets), slice(None), graph.node_count)
    relations = np.zeros(len(pairs), np.int64) if edges.relations is None else edges.relations.astype(np.int64)
    codes = 2 * relations + ((edges.sources > edges.targets) & graph.directed)
    order = np.lexsort((codes, pairs))
    pairs, codes = pairs[order], codes[order]
    is_new = np.append(True, (pairs[1:] != pairs[:-1]) | (codes[1:] != codes[:-1]))[: len(pairs)]
    return pairs[is_new], codes[is_new]


def mixed(words: np.ndarray) -> np.ndarray:
    """Apply SplitMix64's finaliser."""
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        words = (words ^ words >> shift) * np.uint64(factor)
    return words ^ words >> 31


def split_edges(graph: Graph, share: float, seed: int, facts: Facts, flag: str = "--holdout") -> tuple[Graph, Graph]:
    """Return the edges to train on and those held out, over the same nodes.

    A fact goes whole, so that no repeat or inverse gives it away. Every node, and every relation that is told apart,
    keeps a fact to train on: with none it would be ranked by its random first vector.
    """
    split = _split_by_sorting if graph.edge_count <= _MOST_SORTED else _split_by_hashing
    return split(graph, _Share(share, flag), seed, facts, _kept(graph, facts))


def hold_out_some(graph: Graph, count: int, seed: int, facts: Facts) -> tuple[Graph, Graph]:
    """Hold out about so many edges of a small graph, or quietly as few as it can spare."""
    return _split_by_sorting(graph, _Share(count / graph.edge_count, ""), seed, facts, _kept(graph, facts))


def _kept(graph: Graph, facts: Facts) -> list[Any]:
    return [[graph.sources, graph.targets], *[[graph.relations]] * facts.by_relation]


def split_by_time(graph: Graph, times: np.ndarray, shares: list[float], facts: Facts) -> list[Graph]:
    """Return the earliest edges, and then a part for each share. A fact has the time of its first edge, and those of
    one time stay together.
    """
    numbers = facts.numbered(graph)
    firsts = np.full(numbers.max() + 1, np.inf)
    np.minimum.at(firsts, numbers, times)
    times = firsts[numbers]
    moments, counts = np.unique(times, return_counts=True)
    later = np.append(np.cumsum(counts[::-1])[::-1], 0) / len(times)  # the share from each moment on
    cuts = [np.append(moments, np.inf)[np.abs(later - sum(shares[at:])).argmin()] for at in range(len(shares))]
    parts = np.searchsorted(cuts, times, "right")
    return [select_edges(graph, parts == at) for at in range(1 + len(shares))]


class _Share:
    def __init__(self, share: float, flag: str) -> None:
        self.share, self._flag = share, flag

    def check(self, held: int, total: int, what: str) -> None:
        if not self._flag:
            return
        if not (wanted := round(self.share * total)):
            raise OptionError(f"{self._flag} {self.share:.3g} of {total:,} {what} is none. Raise it or leave it out.")
        if not held:
            cause = "The graph is too sparse to hold edges out and keep one for each node."
            raise OptionError(f"{cause} Leave out {self._flag}.")
        if held < wanted:
            log.info("Held out only %s of %s %s, so that each node keeps an edge.", f"{held:,}", f"{wanted:,}", what)


def _split_by_sorting(graph: Graph, share: _Share, seed: int, facts: Facts, kept: list[Any]) -> tuple[Graph, Graph]:
    numbers = facts.numbered(graph)
    shuffled = np.random.default_rng(seed).permutation(numbers.max() + 1)
    places, needed = np.argsort(shuffled)[numbers], np.zeros(len(shuffled), bool)
    for columns in kept:
        last = np.full(max(int(ids.max()) for ids in columns) + 1, -1)
        for ids in columns:
            np.maximum.at(last, ids, places)
        needed[last[last >= 0]] = True
    chosen = shuffled[~needed][: round(share.share * len(shuffled))]
    share.check(len(chosen), len(shuffled), "pairs of nodes")
    is_held = np.zeros(len(shuffled), bool)
    is_held[chosen] = True
    return select_edges(graph, ~is_held[numbers]), select_edges(graph, is_held[numbers])


def _split_by_hashing(graph: Graph, share: _Share, seed: int, facts: Facts, kept: list[Any]) -> tuple[Graph, Graph]:
    """Split in bounded memory. Each fact draws a number, and the lowest go, up to about the share of the edges."""
    draws = _draws(graph, seed, facts, kept)
    counts = np.zeros(1 << (32 - _BIN_BITS), np.int64)
    for part in paced(draws):
        np.add.at(counts, draws[part] >> _BIN_BITS, 1)
    totals = np.cumsum(counts[:-1])  # the last bin has the facts that must stay
    last_bin = min(int(np.searchsorted(totals, round(share.share * graph.edge_count))), len(totals) - 1)
    share.check(int(totals[last_bin]), graph.edge_count, "edges")
    limit = (last_bin + 1) << _BIN_BITS
    return edges_where(graph, lambda part: draws[part] >= limit), edges_where(graph, lambda part: draws[part] < limit)


def _draws(graph: Graph, seed: int, facts: Facts, kept: list[Any]) -> np.ndarray:
    """Return a hash of each edge's fact; _NEVER for the highest fact of each node and of each relation."""
    check_resident({"the holdout's mark for each node": 4 * graph.node_count})
    highest = [np.zeros(count, np.uint32) for count in (graph.node_count, len(facts.classes))]
    salt = np.random.default_rng(seed).integers(2**64, dtype=np.uint64)
    draws = big_array((graph.edge_count,), np.uint32)
    for part in paced(draws):
        pairs, classes = facts.keys(graph, part)
        hashes = mixed(pairs.view(np.uint64) ^ salt)
        draws[part] = mixed(hashes + classes.astype(np.uint64)) if facts.by_relation else hashes
        for marks, columns in zip(highest, kept, strict=False):
            for ids in columns:
                np.maximum.at(marks, ids[part], draws[part])
    shared = highest[1][np.bincount(facts.classes)[facts.classes] > 1]  # facts that other relations state too
    for part in paced(draws):
        needed = [marks[ids[part]] == draws[part] for marks, own in zip(highest, kept, strict=False) for ids in own]
        draws[part][np.any([*needed, np.isin(draws[part], shared)], axis=0)] = _NEVER
    return draws
