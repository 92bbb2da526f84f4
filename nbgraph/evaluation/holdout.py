"""Setting edges aside to validate on."""

import numpy as np

from nbgraph.errors import OptionError
from nbgraph.graph import Graph, edges_where, pair_keys, select_edges
from nbgraph.system.blocks import paced
from nbgraph.system.budget import big_array, check_resident
from nbgraph.system.console import log

_MOST_SORTED = 500_000  # edges. Not taken from the budget, so that the split is the same under any --memory
_NEVER = np.iinfo(np.uint32).max
_BIN_BITS = 12  # draws that differ only in these bits are held out together


def split_edges(graph: Graph, share: float, seed: int, by_relation: bool) -> tuple[Graph, Graph]:
    """Return the edges to train on and those held out, over the same nodes.

    A pair of nodes goes whole, so that no repeat gives it away. With `by_relation`, for a model that tells relations
    apart, the same pair under another relation is another fact and may stay. Every node, and then every relation,
    keeps a pair to train on: with none it would be ranked by its random first vector.
    """
    relations = graph.relations if by_relation else None
    return (_split_by_sorting if graph.edge_count <= _MOST_SORTED else _split_by_hashing)(graph, share, seed, relations)


def _split_by_sorting(graph: Graph, share: float, seed: int, relations: np.ndarray | None) -> tuple[Graph, Graph]:
    pair_of_edge, first_edges = _pairs(graph, relations)
    shuffled = np.random.default_rng(seed).permutation(len(first_edges))
    edges = first_edges[shuffled]
    needed = _last_of_each(graph.sources[edges], graph.targets[edges])
    if relations is not None:
        needed |= _last_of_each(relations[edges])
    chosen = shuffled[~needed][: round(share * len(shuffled))]
    _check_count(len(chosen), share, len(shuffled), "pairs of nodes")
    is_held = np.zeros(len(shuffled), bool)
    is_held[chosen] = True
    held = is_held[pair_of_edge]
    return select_edges(graph, ~held), select_edges(graph, held)


def _split_by_hashing(graph: Graph, share: float, seed: int, relations: np.ndarray | None) -> tuple[Graph, Graph]:
    """Split in bounded memory. Each pair draws a number, and the lowest go, up to about the share of the edges."""
    draws = _draws(graph, seed, relations)
    counts = np.zeros(1 << (32 - _BIN_BITS), np.int64)
    for part in paced(draws):
        np.add.at(counts, draws[part] >> _BIN_BITS, 1)
    totals = np.cumsum(counts[:-1])  # the last bin has the pairs that must stay
    last_bin = min(int(np.searchsorted(totals, round(share * graph.edge_count))), len(totals) - 1)
    _check_count(int(totals[last_bin]), share, graph.edge_count, "edges")
    limit = (last_bin + 1) << _BIN_BITS
    return edges_where(graph, lambda part: draws[part] >= limit), edges_where(graph, lambda part: draws[part] < limit)


def _draws(graph: Graph, seed: int, relations: np.ndarray | None) -> np.ndarray:
    """Return a hash of each edge's pair; _NEVER for the highest pair of each node and of each relation."""
    check_resident({"the holdout's mark for each node": 4 * graph.node_count})
    of_node = np.zeros(graph.node_count, np.uint32)
    highest = [(of_node, graph.sources), (of_node, graph.targets)]
    if relations is not None:
        highest.append((np.zeros(len(graph.relation_names), np.uint32), relations))
    salt = np.random.default_rng(seed).integers(2**64, dtype=np.uint64)
    draws = big_array((graph.edge_count,), np.uint32)
    for part in paced(draws):
        hashes = _mixed(pair_keys(graph, part, graph.node_count).view(np.uint64) ^ salt)
        draws[part] = hashes if relations is None else _mixed(hashes + relations[part].astype(np.uint64))
        for marks, ids in highest:
            np.maximum.at(marks, ids[part], draws[part])
    for part in paced(draws):
        draws[part][np.any([marks[ids[part]] == draws[part] for marks, ids in highest], axis=0)] = _NEVER
    return draws


def _mixed(words: np.ndarray) -> np.ndarray:
    """Apply SplitMix64's finaliser."""
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        words = (words ^ words >> shift) * np.uint64(factor)
    return words ^ words >> 31


def _check_count(held: int, share: float, total: int, what: str) -> None:
    wanted = round(share * total)
    if not wanted:
        raise OptionError(f"--holdout {share:g} of {total:,} {what} is none. Raise it or leave it out.")
    if not held:
        raise OptionError("The graph is too sparse to hold edges out and keep one for each node. Leave out --holdout.")
    if held < wanted:
        log.info("Held out only %s of %s %s, so that each node keeps an edge.", f"{held:,}", f"{wanted:,}", what)


def _pairs(graph: Graph, relations: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """Return the number of each edge's pair, and an edge of each pair."""
    keys = pair_keys(graph, slice(None), graph.node_count)
    if relations is not None:  # numbered first, for the three together may not fit 64 bits
        keys = np.unique(keys, return_inverse=True)[1] * len(graph.relation_names) + relations
    _, first_edges, pair_of_edge = np.unique(keys, return_index=True, return_inverse=True)
    return pair_of_edge, first_edges


def _last_of_each(*columns: np.ndarray) -> np.ndarray:
    """Say whether each position is the last at which some id occurs."""
    positions = np.arange(len(columns[0]))
    last = np.full(max(int(ids.max()) for ids in columns) + 1, -1)
    for ids in columns:
        np.maximum.at(last, ids, positions)
    is_last = np.zeros(len(positions), bool)
    is_last[last[last >= 0]] = True
    return is_last
