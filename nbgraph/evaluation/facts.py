"""Which edges state the same fact: repeats, and those of relations that are each other's inverse or copy."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from nbgraph.graph import Graph, edges_where, pair_keys

NEARLY_ALL = 0.8  # of a relation's pairs of nodes
_FEWEST_SHARED = 3  # pairs, under which two relations meet by chance
_MOST_EDGES = 400_000  # a larger graph is judged by a sample of its pairs of nodes
_MOST_ON_A_PAIR = 64  # edges that are compared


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
