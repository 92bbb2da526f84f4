"""From a list of edges to each node's sorted neighbours.

An adjacency too large for the memory: it is built in scratch files, a run of nodes at a time.
"""

import math
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from nbgraph.backends.cpu.jit import Floats, Ints, float32, helper, int64, kernel
from nbgraph.backends.cpu.random import alias_tables, below, draw
from nbgraph.graph import Graph
from nbgraph.system.blocks import paced
from nbgraph.system.budget import allowed, big_array, hand_back, in_memory
from nbgraph.tables import copy_arrays

_SLICE = 1 << 22  # arcs a call, so that Ctrl-C is heard

STORED_SHARE = 1 / 4  # of the budget: to build one in, and then for the walks that cross it together
_WHOLE_SHARE = 1 / 2  # that one may take to be built at once
_BYTES_AN_ARC = (
    16  # neighbours; and either the sort's second copy or, for repeated or weighted edges, weights and aliases
)
_SORTING_BYTES = 48  # an arc


class Adjacency(NamedTuple):
    """A repeated edge is listed once, with its weights added."""

    offsets: np.ndarray  # int64: node i's neighbours lie between offsets[i] and offsets[i + 1]
    neighbors: np.ndarray  # int32, ascending within a node
    weights: np.ndarray  # float32, as shares of the node's heaviest; empty if those are all 1
    totals: np.ndarray  # float64: each node's sum of those
    heaviest: np.ndarray  # float64: each node's heaviest weight, or 0


def build_adjacency(graph: Graph, directed: bool) -> Adjacency:
    """List each node's neighbours by two counting sorts, by target and then by source: linear however large a hub."""
    by_target = _ByRow(graph.node_count, graph.weights is not None)
    by_source = _ByRow(graph.node_count, graph.weights is not None)
    arcs = [(graph.sources, graph.targets, False)] + ([] if directed else [(graph.targets, graph.sources, True)])
    slices = [slice(start, start + _SLICE) for start in range(0, graph.edge_count, _SLICE)]
    for sources, targets, mirrored in arcs:
        for part in slices:
            _count(sources[part], targets[part], mirrored, by_source.offsets, by_target.offsets)
    by_target.allocate()
    by_source.allocate()
    weights = by_target.weights if graph.weights is None else graph.weights
    for sources, targets, mirrored in arcs:
        for part in slices:
            by_target.add(targets[part], sources[part], weights[part], mirrored)
    for first, last in node_slices(by_target.offsets[:-1], _SLICE):
        bounds = by_target.offsets[first : last + 1]
        targets, part = np.repeat(np.arange(first, last, dtype=np.int32), np.diff(bounds)), slice(bounds[0], bounds[-1])
        by_source.add(by_target.columns[part], targets, by_target.weights[part], False)
    del by_target
    return merged(by_source.offsets[:-1], by_source.columns, by_source.weights)


def incoming_adjacency(graph: Graph) -> Adjacency:
    """List, for each node, the sources of the edges that lead to it."""
    return build_adjacency(replace(graph, sources=graph.targets, targets=graph.sources), graph.directed)


def arc_aliases(graph: Adjacency) -> np.ndarray:
    """Build each node's alias table over its arcs, or none if they weigh the same."""
    aliases = big_array((len(graph.weights), 2), np.uint32, share=math.inf if in_memory(graph.weights) else 0)
    for first, last in node_slices(graph.offsets, _SLICE // 16) if len(aliases) else ():
        start, stop = graph.offsets[[first, last]]
        aliases[start:stop] = alias_tables(graph.weights[start:stop], graph.offsets[first : last + 1] - start)
        hand_back()
    return aliases


def node_slices(offsets: np.ndarray, arcs: int) -> list[tuple[int, int]]:
    """Cut the nodes into runs, each with about so many arcs."""
    cuts = sorted({0, *np.searchsorted(offsets, np.arange(arcs, offsets[-1], arcs)).tolist(), len(offsets) - 1})
    return list(pairwise(cuts))


class _ByRow:
    """A counting sort. Counts start two places late, so that `offsets[:-1]` is right once every arc is added."""

    def __init__(self, rows: int, weighted: bool) -> None:
        self.offsets = np.zeros(rows + 2, np.int64)
        self._weighted = weighted

    def allocate(self) -> None:
        np.cumsum(self.offsets, out=self.offsets)
        self.columns = np.empty(self.offsets[-1], np.int32)
        self.weights = np.empty(self.offsets[-1] if self._weighted else 0, np.float32)

    def add(self, rows: np.ndarray, columns: np.ndarray, weights: np.ndarray, skip_loops: bool) -> None:
        _scatter(rows, columns, weights, skip_loops, self.offsets, self.columns, self.weights)


def merged(offsets: np.ndarray, neighbors: np.ndarray, weights: np.ndarray) -> Adjacency:
    """Make an adjacency of sorted arcs, in place."""
    nodes = len(offsets) - 1
    shares = weights if len(weights) else np.empty(len(neighbors), np.float32)
    graph = Adjacency(np.zeros(nodes + 1, np.int64), neighbors, shares, np.empty(nodes), np.empty(nodes))
    for first, last in node_slices(offsets, _SLICE):
        _merge_repeats(offsets, weights, graph, first, last)
    arcs = graph.offsets[-1]
    even = shares[:arcs].min(initial=1) == 1
    return graph._replace(neighbors=neighbors[:arcs], weights=np.empty(0, np.float32) if even else shares[:arcs])


@kernel
def _count(sources: Ints, targets: Ints, skip_loops: bool, outgoing: Ints, incoming: Ints) -> None:
    for arc in range(len(sources)):
        if not (skip_loops and sources[arc] == targets[arc]):
            outgoing[sources[arc] + 2] += 1
            incoming[targets[arc] + 2] += 1


@kernel
def _scatter(
    rows: Ints, columns: Ints, weights: Floats, skip_loops: bool, cursors: Ints, out_columns: Ints, out_weights: Floats
) -> None:
    for arc in range(len(rows)):
        if not (skip_loops and rows[arc] == columns[arc]):
            place = cursors[rows[arc] + 1]
            cursors[rows[arc] + 1] = place + 1
            out_columns[place] = columns[arc]
            if len(weights):
                out_weights[place] = weights[arc]


@kernel
def _merge_repeats(offsets: Ints, weights: Floats, merged: Adjacency, first: int, last: int) -> None:
    """Merge repeated arcs in place. Sums are doubles until scaled down, since two large float32 may overflow."""
    neighbors = merged.neighbors
    for node in range(first, last):
        stop, place, heaviest, total = offsets[node + 1], merged.offsets[node], 0.0, 0.0
        for writing in range(2):
            weight = 0.0
            for arc in range(offsets[node], stop):
                weight += weights[arc] if len(weights) else 1.0
                if arc + 1 == stop or neighbors[arc + 1] != neighbors[arc]:
                    if writing:
                        share = float32(weight / heaviest)
                        neighbors[place], merged.weights[place] = neighbors[arc], share
                        total += share
                        place += 1
                    elif weight > heaviest:
                        heaviest = weight
                    weight = 0.0
        merged.offsets[node + 1], merged.totals[node], merged.heaviest[node] = place, total, heaviest


@helper
def weight_of(graph: Adjacency, arc: int) -> float:
    return graph.weights[arc] if len(graph.weights) else 1.0


@helper
def find_arc(graph: Adjacency, source: int, target: int) -> int:
    """Find the arc's position, or -1, by a binary search with no branch to mispredict."""
    arc = graph.offsets[source]
    count = graph.offsets[source + 1] - arc
    if count == 0:
        return -1
    while count > 1:
        half = count >> 1
        arc += half & (graph.neighbors[np.uint64(arc + half)] - target - 1) >> 63
        count -= half
    return arc if graph.neighbors[arc] == target else -1


@helper
def choose_arc(graph: Adjacency, aliases: Ints, here: int, random: int) -> int:
    """Draw one of a node's arcs, counted from its first: by weight, or evenly if there are no `aliases`."""
    start = graph.offsets[np.uint64(here)]
    degree = graph.offsets[np.uint64(here + 1)] - start
    return draw(aliases, start, degree, random) if len(aliases) else below(random, degree)


@helper
def neighbor_at(graph: Adjacency, here: int, choice: int) -> int:
    return int64(graph.neighbors[np.uint64(graph.offsets[np.uint64(here)] + choice)])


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
