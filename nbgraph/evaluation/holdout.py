"""Setting edges aside, to validate or to test on."""

from typing import Any

import numpy as np

from nbgraph.errors import OptionError
from nbgraph.evaluation.facts import Facts, mixed
from nbgraph.graph import Graph, edges_where, select_edges
from nbgraph.system.blocks import paced
from nbgraph.system.budget import big_array, check_resident
from nbgraph.system.console import log

_MOST_SORTED = 500_000  # edges. Not taken from the budget, so that the split is the same under any --memory
_NEVER = np.iinfo(np.uint32).max
_BIN_BITS = 12  # draws that differ only in these bits are held out together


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
