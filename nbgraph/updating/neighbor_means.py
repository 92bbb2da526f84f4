"""Weighted means of neighbours' vectors. They use NumPy, since loading a numba kernel would take longer."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from nbgraph.graph import Graph
from nbgraph.system.blocks import blocks, gather, joined_ranges, row_blocks
from nbgraph.system.budget import big_array, check_resident

_LONGEST_RUN = 256  # arcs summed at once; a hub's are cut into such runs
_FLOATS_AT_ONCE = 1 << 17
BYTES_AN_ARC = 80  # the most that an arc takes while arcs are sorted or summed
_PASSES = 2  # of averaging over the edges that join two new nodes

Fetch = Callable[[np.ndarray], np.ndarray]  # given nodes, returns their rows
Carry = Callable[[np.ndarray, np.ndarray], np.ndarray]  # given rows and `Arcs.kinds`, applies the edges' relations


class Arcs(NamedTuple):
    """Some nodes' edges, in and out, without loops. An arc is an edge as seen from one of those nodes, its owner."""

    nodes: np.ndarray  # ascending
    owners: np.ndarray  # ascending positions in `nodes`. This and the following have a value for each arc
    neighbors: np.ndarray
    weights: np.ndarray
    kinds: np.ndarray  # twice the relation, plus 1 if the owner is the source


def arcs_of(graph: Graph, nodes: np.ndarray) -> Arcs:
    """Collect the arcs of some ascending nodes, in one pass over the graph's edges."""
    chosen = np.zeros(graph.node_count, bool)
    chosen[nodes] = True
    found, count = [], 0
    for part in row_blocks(graph.sources):
        ends = graph.targets[part], graph.sources[part]
        for side in range(2):
            edges = np.flatnonzero(chosen[ends[side]])
            edges = edges[ends[0][edges] != ends[1][edges]]
            weights = np.ones(len(edges), np.float32) if graph.weights is None else graph.weights[part][edges]
            relations = np.zeros(len(edges), np.int32) if graph.relations is None else graph.relations[part][edges]
            found.append((ends[side][edges], ends[1 - side][edges], weights, 2 * relations + side))
            count += len(edges)
        check_resident({"the new nodes' edges": BYTES_AN_ARC * count}, "Raise --memory, or add fewer nodes at once")
    owners, *columns = map(np.concatenate, zip(*found, strict=True))
    places = (np.cumsum(chosen, dtype=np.int32) - 1)[owners]
    order = np.argsort(places.astype(np.min_scalar_type(len(nodes))), kind="stable")  # narrow numbers sort by radix
    return Arcs(nodes, places[order], *(column[order] for column in columns))


def neighbor_means(arcs: Arcs, fetch: Fetch, floats: int, carry: Carry | None = None) -> np.ndarray:
    """Return each node's weighted mean of its neighbours' rows. `fetch` must have a row for every neighbour."""
    means, everything = big_array((len(arcs.nodes), floats), np.float32), np.arange(len(arcs.owners))

    def values(some: np.ndarray) -> np.ndarray:
        rows = fetch(arcs.neighbors[some])
        return carry(rows, arcs.kinds[some]) if carry else rows

    _add_sums(means, arcs, everything, _shares(arcs, everything), values)
    return means


def propagated_means(
    arcs: Arcs, fetch: Fetch, floats: int, carry: Carry | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Return neighbours' means for new nodes, which may be each other's neighbours. `fetch` has all other nodes' rows.

    The means are filled in breadth first from the known nodes, so that they do not shrink with distance. The second
    result says whether the search reached each node; one that it did not gets zeros.
    """
    count = len(arcs.nodes)
    places = np.searchsorted(arcs.nodes, arcs.neighbors).clip(max=count - 1)
    is_inner = arcs.nodes[places] == arcs.neighbors  # the arc joins two new nodes
    outer, inner = np.flatnonzero(~is_inner), np.flatnonzero(is_inner)
    first, rows = (big_array((count, floats), np.float32) for _ in range(2))

    def carried(values: np.ndarray, some: np.ndarray) -> np.ndarray:
        return carry(values, arcs.kinds[some]) if carry else values

    def from_inside(some: np.ndarray) -> np.ndarray:
        return carried(gather(rows, places[some]), some)

    _add_sums(first, arcs, outer, _shares(arcs, outer), lambda some: carried(fetch(arcs.neighbors[some]), some))
    for part in row_blocks(rows):
        rows[part] = first[part]
    reached = np.bincount(arcs.owners[outer], minlength=count) > 0
    offsets, frontier = np.searchsorted(arcs.owners[inner], np.arange(count + 1)), np.flatnonzero(reached)
    while len(frontier):
        frontier = places[inner[_arcs_at(offsets, frontier)]]
        frontier = np.unique(frontier[~reached[frontier]])
        back = inner[_arcs_at(offsets, frontier)]
        back = back[reached[places[back]]]
        _add_sums(rows, arcs, back, _shares(arcs, back), from_inside)
        reached[frontier] = True

    shares = _shares(arcs, np.arange(len(places)))
    outside = np.bincount(arcs.owners[outer], shares[outer], count).astype(np.float32)[:, None]
    for _ in range(_PASSES if len(inner) else 0):
        mixed = big_array((count, floats), np.float32)
        for part in row_blocks(mixed):
            mixed[part] = first[part] * outside[part]
        _add_sums(mixed, arcs, inner, shares[inner], from_inside)
        rows = mixed
    return rows, reached


def _arcs_at(offsets: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    return joined_ranges(offsets[chosen], offsets[chosen + 1])[1]


def _shares(arcs: Arcs, chosen: np.ndarray) -> np.ndarray:
    """Return each chosen arc's share in the weight of its owner's chosen arcs."""
    owners, weights = arcs.owners[chosen], arcs.weights[chosen]
    ranks = np.cumsum(np.diff(owners, prepend=owners[:1]) != 0)
    return (weights / np.bincount(ranks, weights)[ranks]).astype(np.float32)


def _add_sums(into: np.ndarray, arcs: Arcs, chosen: np.ndarray, shares: np.ndarray, values: Fetch) -> None:
    """Add each chosen arc's value times its share to its owner's row of `into`, batching owners of equal degree."""
    owners = arcs.owners[chosen]
    is_start = np.diff(owners, prepend=-1) != 0
    firsts = np.flatnonzero(is_start)
    is_start |= (np.arange(len(owners)) - firsts[np.cumsum(is_start) - 1]) % _LONGEST_RUN == 0
    starts = np.flatnonzero(is_start)
    sizes = np.diff(starts, append=len(owners))
    for size in np.flatnonzero(np.bincount(sizes)).tolist():
        alike = starts[sizes == size]
        for part in blocks(alike, _FLOATS_AT_ONCE // (size * into.shape[1])):
            runs = alike[part, None] + np.arange(size)
            sums = (shares[runs][:, None] @ values(chosen[runs.ravel()]).reshape(*runs.shape, -1))[:, 0]
            if size < _LONGEST_RUN:
                into[owners[alike[part]]] += sums
            else:
                np.add.at(into, owners[alike[part]], sums)  # a hub has several runs
