"""Splits a graph's edges for validation and testing, so that no training edge gives a held-out one away.

A *fact* is a set of edges that say the same thing: an edge, its repeats, and the edges between the same two nodes under
a relation that is a copy or an inverse of its own. All the edges of a fact go to the same part of a random
split. In a split by time each edge goes by its own time, since a later repeat is what is to be predicted.
"""

from collections import Counter
from typing import NamedTuple

import numpy as np

from nbgraph.errors import OptionError
from nbgraph.graph import Graph, edges_where, pair_keys, select_edges
from nbgraph.system.blocks import row_blocks
from nbgraph.system.budget import big_array, check_resident
from nbgraph.system.console import log

NEARLY_ALL = 0.8  # two relations overlap if this share of one's pairs of nodes are also the other's
_FEWEST_SHARED = 3  # relations that share fewer pairs do so by chance
_MOST_EDGES = 400_000  # in a larger graph, overlaps are sought in a sample of the pairs of nodes
_MOST_ON_A_PAIR = 64  # edges between the same two nodes that are compared with one another
_MOST_SORTED = 500_000  # more edges are split by hashing. It is fixed, so that --memory does not change a split
_NEVER = np.iinfo(np.uint32).max  # the hash given to a fact that must stay in train
_BIN_BITS = 12  # facts whose hashes differ only in these low bits are held out together


class Overlap(NamedTuple):
    """Two relations that join nearly the same pairs of nodes. A symmetric relation is listed as its own inverse."""

    first: int
    second: int
    is_inverse: bool  # or else a copy
    shares: tuple[float, float]  # for each of the two, the share of its pairs that the other has too


class Facts(NamedTuple):
    """The rule that groups edges into facts. Relations that copy or invert each other form one class."""

    classes: np.ndarray  # the class of each relation
    either_way: np.ndarray  # for each class, whether a pair of nodes is the same fact in both directions
    by_relation: bool  # whether edges of different classes between the same nodes are different facts

    @classmethod
    def of(cls, graph: Graph, by_relation: bool, inverses: bool = True) -> "Facts":
        """Build the rule for a graph. `by_relation` separates relations; `inverses` merges copied and inverse ones."""
        count = len(graph.relation_names) or 1
        classes, either_way = np.arange(count) * by_relation, np.full(count, not graph.directed)
        for first, second, is_inverse, _ in overlaps(graph) if inverses and (by_relation or graph.directed) else ():
            either_way[classes[first]] |= either_way[classes[second]] | is_inverse
            classes[classes == classes[second]] = classes[first]
        return cls(classes, either_way, by_relation and graph.relations is not None)

    def keys(self, graph: Graph, part: slice) -> tuple[np.ndarray, np.ndarray]:
        """Return a number for each edge's pair of nodes, and its class. Together they identify its fact."""
        sources, targets = graph.sources[part], graph.targets[part]
        classes = self.classes[np.zeros(len(sources), int) if graph.relations is None else graph.relations[part]]
        turned = self.either_way[classes] & (sources > targets)
        sources, targets = np.where(turned, targets, sources), np.where(turned, sources, targets)
        return sources.astype(np.int64) * graph.node_count + targets, classes

    def numbered(self, graph: Graph) -> np.ndarray:
        """Number the facts from 0, and return each edge's number."""
        pairs, classes = self.keys(graph, slice(None))  # pairs are renumbered first, or the key could overflow
        return np.unique(np.unique(pairs, return_inverse=True)[1] * len(self.classes) + classes, return_inverse=True)[1]


def overlaps(graph: Graph) -> list[Overlap]:
    """Find the pairs of relations where nearly all the edges of one are also the other's, as they are or reversed."""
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
    """Return a key for each distinct edge's pair of nodes, sorted, and its code: 2 * relation + 1 if reversed.

    Self-loops are left out, and of a large graph only a sample of the pairs is taken.
    """
    undirected = Graph(graph.nodes, graph.sources, graph.targets)
    one_in = -(-graph.edge_count // _MOST_EDGES)

    def is_chosen(part: slice) -> np.ndarray:
        hashes = _hashed(pair_keys(undirected, part, graph.node_count).view(np.uint64))
        return (hashes % np.uint64(one_in) == 0) & (graph.sources[part] != graph.targets[part])

    edges = edges_where(graph, is_chosen)
    pairs = pair_keys(Graph(graph.nodes, edges.sources, edges.targets), slice(None), graph.node_count)
    relations = np.zeros(len(pairs), np.int64) if edges.relations is None else edges.relations.astype(np.int64)
    codes = 2 * relations + ((edges.sources > edges.targets) & graph.directed)
    order = np.lexsort((codes, pairs))
    pairs, codes = pairs[order], codes[order]
    is_new = np.append(True, (pairs[1:] != pairs[:-1]) | (codes[1:] != codes[:-1]))[: len(pairs)]
    return pairs[is_new], codes[is_new]


def _hashed(words: np.ndarray) -> np.ndarray:
    """Hash 64-bit words with SplitMix64's finaliser."""
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        words = (words ^ words >> shift) * np.uint64(factor)
    return words ^ words >> 31


def split_edges(graph: Graph, share: float, seed: int, facts: Facts, flag: str = "--holdout") -> tuple[Graph, Graph]:
    """Hold out a random share of the facts, and return (train, held out) as two graphs over the same nodes.

    Every node, and every relation that the model learns, keeps a fact to train on: with none it would be ranked by its
    random initial vector. `flag` is the option that asked for the share, for error messages.
    """
    split = _split_by_sorting if graph.edge_count <= _MOST_SORTED else _split_by_hashing
    return split(graph, share, seed, facts, flag)


def random_facts(graph: Graph, part: slice, seed: int, facts: Facts) -> np.ndarray:
    """Return a random number from 0 to 1 for each edge in `part`, which is the same for all the edges of a fact."""
    pairs, classes = facts.keys(graph, part)
    return _hashed(_hashed(pairs.view(np.uint64) ^ np.uint64(seed)) + classes.astype(np.uint64)) / 2.0**64


def hold_out_count(graph: Graph, count: int, seed: int, facts: Facts) -> tuple[Graph, Graph]:
    """Split a small graph so that about `count` edges are held out. It is no error if fewer can be spared, or none."""
    return _split_by_sorting(graph, count / graph.edge_count, seed, facts, flag="")


def parts_by_time(times: np.ndarray, valid: float, test: float, at: float | None = None) -> np.ndarray:
    """Return each edge's part: 0 for train, 1 for valid and 2 for test, which has the latest, or those from `at` on.

    Edges of one time stay together, so a cut comes as near to its share as it can while each part gets some.
    """
    moments, counts = np.unique(times, return_counts=True)
    before = np.append(0, np.cumsum(counts))

    def cut(stop: int, share: float, lowest: int) -> int:
        nearest = int(np.abs(before[stop] - before - share * len(times)).argmin())
        return max(min(max(nearest, lowest), stop - 1), 0) if share else stop

    second = cut(len(moments), test, 1 + bool(valid)) if at is None else int(np.searchsorted(moments, at))
    return np.searchsorted(np.append(moments, np.inf)[[cut(second, valid, 1), second]], times, "right")


def parts_by_source(sources: np.ndarray, times: np.ndarray, last: int, has_valid: bool) -> np.ndarray:
    """Like `parts_by_time`, but test has each source's `last` edges, and valid as many before them. A source gives to a
    part only if that leaves it an edge to train on. Edges of one time keep their order. Those of the earliest time,
    which is also that of any edge with none, are not held out.
    """
    order, counts = np.lexsort((times, sources)), np.bincount(sources)
    later = np.empty(len(order), np.int64)  # how many of its source's edges follow each
    later[order] = np.cumsum(counts)[sources[order]] - 1 - np.arange(len(order))
    turns = later // min(last, len(order))
    is_held = (turns <= has_valid) & (turns < (counts[sources] - 1) // min(last, len(order)))
    return np.where(is_held & ((times > times.min()) | (times.min() == times.max())), 2 - turns, 0)


def _check_enough_held(held: int, total: int, what: str, share: float, flag: str) -> None:
    if not (wanted := round(share * total)):
        raise OptionError(f"{flag} {share:.3g} of {total:,} {what} is none. Raise it or leave it out.")
    if not held:
        raise OptionError(f"The graph is too sparse to hold edges out and keep one for each node. Leave out {flag}.")
    if held < wanted:
        log.info(f"Held out only {held:,} of {wanted:,} {what}, so that each node keeps an edge.")


def _ids_that_keep_a_fact(graph: Graph, facts: Facts) -> list[list[np.ndarray]]:
    """Return the edge columns whose every id must keep a training fact: the nodes', then any learned relations'."""
    ends = [graph.sources, graph.targets]
    return [ends, [graph.relations]] if facts.by_relation and graph.relations is not None else [ends]


def _split_by_sorting(graph: Graph, share: float, seed: int, facts: Facts, flag: str) -> tuple[Graph, Graph]:
    """Shuffle the facts and hold out the first ones, skipping the last fact of each node and of each relation."""
    numbers = facts.numbered(graph)
    shuffled = np.random.default_rng(seed).permutation(numbers.max() + 1)
    places, needed = np.argsort(shuffled)[numbers], np.zeros(len(shuffled), bool)
    for columns in _ids_that_keep_a_fact(graph, facts):
        last = np.full(max(int(ids.max()) for ids in columns) + 1, -1)
        for ids in columns:
            np.maximum.at(last, ids, places)
        needed[last[last >= 0]] = True
    chosen = shuffled[~needed][: round(share * len(shuffled))]
    if flag:
        _check_enough_held(len(chosen), len(shuffled), "pairs of nodes", share, flag)
    is_held = np.zeros(len(shuffled), bool)
    is_held[chosen] = True
    return select_edges(graph, ~is_held[numbers]), select_edges(graph, is_held[numbers])


def _split_by_hashing(graph: Graph, share: float, seed: int, facts: Facts, flag: str) -> tuple[Graph, Graph]:
    """Split in bounded memory: hold out the facts with the lowest hashes, up to about `share` of the edges."""
    draws = _fact_hashes(graph, seed, facts)
    counts = np.zeros(1 << (32 - _BIN_BITS), np.int64)
    for part in row_blocks(draws):
        np.add.at(counts, draws[part] >> _BIN_BITS, 1)
    totals = np.cumsum(counts[:-1])  # the last bin has the facts that must stay
    last_bin = min(int(np.searchsorted(totals, round(share * graph.edge_count))), len(totals) - 1)
    _check_enough_held(int(totals[last_bin]), graph.edge_count, "edges", share, flag)
    limit = (last_bin + 1) << _BIN_BITS
    return edges_where(graph, lambda part: draws[part] >= limit), edges_where(graph, lambda part: draws[part] < limit)


def _fact_hashes(graph: Graph, seed: int, facts: Facts) -> np.ndarray:
    """Hash each edge's fact. Each node's and relation's highest hash becomes _NEVER, to keep that fact in train."""
    check_resident({"the holdout's mark for each node": 4 * graph.node_count})
    kept = _ids_that_keep_a_fact(graph, facts)
    highest = [np.zeros(count, np.uint32) for count in (graph.node_count, len(facts.classes))]
    salt = np.random.default_rng(seed).integers(2**64, dtype=np.uint64)
    draws = big_array((graph.edge_count,), np.uint32)
    for part in row_blocks(draws):
        pairs, classes = facts.keys(graph, part)
        hashes = _hashed(pairs.view(np.uint64) ^ salt)
        draws[part] = _hashed(hashes + classes.astype(np.uint64)) if facts.by_relation else hashes
        for marks, columns in zip(highest, kept, strict=False):
            for ids in columns:
                np.maximum.at(marks, ids[part], draws[part])
    shared = highest[1][np.bincount(facts.classes)[facts.classes] > 1]  # facts that other relations state too
    for part in row_blocks(draws):
        needed = [marks[ids[part]] == draws[part] for marks, own in zip(highest, kept, strict=False) for ids in own]
        draws[part][np.any([*needed, np.isin(draws[part], shared)], axis=0)] = _NEVER
    return draws
