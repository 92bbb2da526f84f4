"""An adjacency too large for the memory: it is built in scratch files, a run of nodes at a time."""

import numpy as np

from nbgraph.cpu.adjacency import Adjacency, build_adjacency, merged, node_slices
from nbgraph.graph import Graph
from nbgraph.system.blocks import paced
from nbgraph.system.budget import allowed, big_array
from nbgraph.tables import copy_arrays

STORED_SHARE = 1 / 4  # of the budget: to build one in, and then for the walks that cross it together
_WHOLE_SHARE = 1 / 2  # that one may take to be built at once
_BYTES_AN_ARC = (
    16  # neighbours; and either the sort's second copy or, for repeated or weighted edges, weights and aliases
)
_SORTING_BYTES = 48  # an arc


def arc_bytes(arcs: int) -> int:
    """Return the memory that an adjacency takes, besides what it has for each node."""
    whole = _BYTES_AN_ARC * arcs
    return whole if whole <= _WHOLE_SHARE * allowed() else int(STORED_SHARE * allowed())


def adjacency_within_budget(graph: Graph, directed: bool) -> Adjacency:
    if arc_bytes(arcs := graph.edge_count * (2 - directed)) == _BYTES_AN_ARC * arcs:
        return build_adjacency(graph, directed)
    nodes, counts = graph.node_count, np.zeros(graph.node_count + 1, np.int64)
    for ends in (graph.sources, graph.targets)[: 2 - directed]:
        for part in paced(ends):
            np.add.at(counts[1:], ends[part], 1)
    runs = node_slices(np.cumsum(counts, out=counts), max(1, arc_bytes(arcs) // _SORTING_BYTES))
    neighbors, weights = (big_array((arcs,), dtype, share=0) for dtype in (np.int32, np.float32))
    whole, is_even = Adjacency(counts, neighbors, weights, np.empty(nodes), np.empty(nodes)), True
    for first, last in runs:
        own, start = _of_run(graph, directed, first, last), whole.offsets[first]
        whole.offsets[first : last + 1] = start + own.offsets
        whole.totals[first:last], whole.heaviest[first:last] = own.totals, own.heaviest
        neighbors[start : whole.offsets[last]] = own.neighbors
        weights[start : whole.offsets[last]] = own.weights if len(own.weights) else 1
        is_even &= not len(own.weights)
    arcs = int(whole.offsets[-1])
    stored = {"neighbors": neighbors[:arcs], "weights": np.empty(0, np.float32) if is_even else weights[:arcs]}
    if arcs * (4 if is_even else _BYTES_AN_ARC) <= STORED_SHARE * allowed():
        copy_arrays(stored, stored := {name: np.empty(each.shape, each.dtype) for name, each in stored.items()})
    return whole._replace(**stored)


def _of_run(graph: Graph, directed: bool, first: int, last: int) -> Adjacency:
    keys, weights = [], [np.empty(0, np.float32)]
    ways = [(graph.sources, graph.targets), (graph.targets, graph.sources)][: 2 - directed]
    for mirrored, (sources, targets) in enumerate(ways):
        for part in paced(sources, 1 << 18):
            chosen = part.start + np.flatnonzero((sources[part] - first).view(np.uint32) < last - first)
            chosen = chosen[sources[chosen] != targets[chosen]] if mirrored else chosen
            keys.append((sources[chosen] - first).astype(np.int64) << 32 | targets[chosen])
            weights += [] if graph.weights is None else [graph.weights[chosen]]
    arcs, shares = np.concatenate(keys), np.concatenate(weights)
    del keys, weights
    if len(shares):
        shares = shares[np.argsort(arcs, kind="stable")]
    arcs.sort()
    return merged(np.searchsorted(arcs, np.arange(last - first + 1) << 32), arcs.astype(np.int32), shares)
