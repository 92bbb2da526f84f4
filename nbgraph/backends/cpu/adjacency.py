"""Each node's sorted neighbours (an adjacency in CSR form): building it, in memory or in files, and reading it.

An *arc* is one entry in a node's list. An undirected edge is an arc at each of its ends.
"""

import math
import mmap
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numba import types

from nbgraph.backends.cpu.jit import Floats, Ints, float32, helper, int64, kernel
from nbgraph.backends.cpu.random import alias_tables, below, draw
from nbgraph.backends.cpu.simd import address_of
from nbgraph.graph import Graph
from nbgraph.system.blocks import row_blocks
from nbgraph.system.budget import DONT_NEED, allowed, big_array, in_memory, is_large_mapping, release_pages
from nbgraph.tables import copy_arrays

STORED_SHARE = 1 / 4  # of the memory budget: for building an adjacency in files, and then for walking over it
_WHOLE_SHARE = 1 / 2  # of the budget, above which an adjacency is built in files
ARC_ARRAY_SHARE = 1 / 32  # of the budget, above which an array with an entry for each arc lies in a file
_BYTES_AN_ARC = 16  # an arc's neighbour, plus either the counting sort's second copy or its weight and alias
_SORTING_BYTES = 48  # for each arc of the range of nodes that is being sorted
_SLICE = 1 << 22  # arcs in one call of a kernel, so that Ctrl-C is noticed
_EDGES_AT_ONCE = 1 << 18
_NODE_SHIFT, _NEIGHBOR_SHIFT = 33, 2  # of an arc's sort key, whose two lowest bits are flags
_PAGE = mmap.PAGESIZE
_madvise = types.ExternalFunction("madvise", types.intc(types.intp, types.intp, types.intc))


class Adjacency(NamedTuple):
    """A graph's arcs, by node. A repeated edge is listed once, with its weights added."""

    offsets: np.ndarray  # int64: node i's neighbours lie between offsets[i] and offsets[i + 1]
    neighbors: np.ndarray  # int32, ascending within a node
    weights: np.ndarray  # float32, each divided by its node's heaviest; empty if they would all be 1
    totals: np.ndarray  # float64: the sum of each node's `weights`
    heaviest: np.ndarray  # float64: each node's heaviest weight, or 0


def build_adjacency(graph: Graph, directed: bool) -> Adjacency:
    """Build an adjacency in memory by two counting sorts, by target and then by source, in linear time."""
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
            own = np.require(weights[part], requirements="W")  # numba would compile again for a read-only array
            by_target.add(targets[part], sources[part], own, mirrored)
    for first, last in node_slices(by_target.offsets[:-1], _SLICE):
        bounds = by_target.offsets[first : last + 1]
        targets, part = np.repeat(np.arange(first, last, dtype=np.int32), np.diff(bounds)), slice(bounds[0], bounds[-1])
        by_source.add(by_target.columns[part], targets, by_target.weights[part], False)
    del by_target
    return _merged(by_source.offsets[:-1], by_source.columns, by_source.weights)


def incoming_adjacency(graph: Graph) -> Adjacency:
    """List, for each node, the sources of the edges that lead to it."""
    return build_adjacency(replace(graph, sources=graph.targets, targets=graph.sources), graph.directed)


class _ByRow:
    """A counting sort of arcs by row: count them into `offsets[row + 2]`, `allocate`, and then `add` them.

    Adding advances `offsets[row + 1]` from the row's start to its end, which leaves the CSR offsets in `offsets[:-1]`.
    """

    def __init__(self, rows: int, weighted: bool) -> None:
        self.offsets = np.zeros(rows + 2, np.int64)
        self._weighted = weighted

    def allocate(self) -> None:
        np.cumsum(self.offsets, out=self.offsets)
        self.columns = np.empty(self.offsets[-1], np.int32)
        self.weights = np.empty(self.offsets[-1] if self._weighted else 0, np.float32)

    def add(self, rows: np.ndarray, columns: np.ndarray, weights: np.ndarray, skip_loops: bool) -> None:
        _scatter(rows, columns, weights, skip_loops, self.offsets, self.columns, self.weights)


def _merged(offsets: np.ndarray, neighbors: np.ndarray, weights: np.ndarray) -> Adjacency:
    """Make an adjacency from sorted arcs by merging the repeated ones. It reuses the arrays that it is given."""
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
    """Merge repeated arcs in place. Weights are summed as float64, since two large float32 may overflow."""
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


def adjacency_bytes(arcs: int) -> int:
    """Return the bytes that `adjacency_within_budget` takes for this many arcs, not counting its per-node arrays."""
    whole = _BYTES_AN_ARC * arcs
    return whole if whole <= _WHOLE_SHARE * allowed() else int(STORED_SHARE * allowed())


def adjacency_within_budget(graph: Graph, directed: bool) -> Adjacency:
    """Build an adjacency in memory, or in scratch files if it is too large for the memory budget."""
    flags = (0,) if directed else (0, 0)
    nodes, arcs = graph.node_count, graph.edge_count * len(flags)
    if adjacency_bytes(arcs) == _BYTES_AN_ARC * arcs:
        return build_adjacency(graph, directed)
    neighbors, weights = (big_array((arcs,), dtype, share=0) for dtype in (np.int32, np.float32))
    whole = Adjacency(np.zeros(nodes + 1, np.int64), neighbors, weights, np.empty(nodes), np.empty(nodes))
    is_even, at_once = True, max(1, adjacency_bytes(arcs) // _SORTING_BYTES)
    for first, last, keys, given in sorted_arcs(graph, flags, at_once, keep_loops=True):
        own = _merged(*unpacked(keys, first, last), given)
        start = whole.offsets[first]
        whole.offsets[first : last + 1] = start + own.offsets
        whole.totals[first:last], whole.heaviest[first:last] = own.totals, own.heaviest
        neighbors[start : whole.offsets[last]] = own.neighbors
        weights[start : whole.offsets[last]] = own.weights if len(own.weights) else 1
        is_even &= not len(own.weights)
    arcs = int(whole.offsets[-1])
    stored = {"neighbors": neighbors[:arcs], "weights": np.empty(0, np.float32) if is_even else weights[:arcs]}
    if arcs * (4 if is_even else _BYTES_AN_ARC) <= STORED_SHARE * allowed():  # without its repeats, it fits after all
        copy_arrays(stored, stored := {name: np.empty(each.shape, each.dtype) for name, each in stored.items()})
    return whole._replace(**stored)


def sorted_arcs(
    graph: Graph, flags: tuple[int, ...], at_once: int, keep_loops: bool
) -> Iterator[tuple[int, int, np.ndarray, np.ndarray]]:
    """Sort a graph's arcs in bounded memory: distribute them among ranges of nodes, and then sort each range.

    Yields (first node, end node, keys, weights) for each range of about `at_once` arcs. A key packs an arc's node,
    neighbour and flags. Each edge gives an arc with `flags[0]`. If `flags` has a second entry, each edge that is not a
    self-loop also gives a reversed arc with `flags[1]`.
    """

    def blocks() -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray, int]]:
        for part in row_blocks(graph.sources, min(at_once, _EDGES_AT_ONCE)):
            nodes, neighbors = graph.sources[part], graph.targets[part]
            for turn, flag in enumerate(flags):
                kept = slice(None) if keep_loops and not turn else nodes != neighbors
                weights = np.empty(0, np.float32) if graph.weights is None else graph.weights[part][kept]
                yield nodes[kept], neighbors[kept], weights, flag
                nodes, neighbors = neighbors, nodes

    offsets = np.zeros(graph.node_count + 1, np.int64)
    for nodes, *_ in blocks():
        np.add.at(offsets[1:], nodes, 1)
    ranges = node_slices(np.cumsum(offsets, out=offsets), at_once)
    cuts = np.array([0, *(last for _, last in ranges)], np.uint64)
    starts, filled = offsets[cuts], offsets[cuts]
    del offsets
    keys = arc_array(starts[-1], np.uint64)
    weights = arc_array(0 if graph.weights is None else starts[-1], np.float32)
    for nodes, neighbors, given, flag in blocks():
        packed = nodes.astype(np.uint64) << _NODE_SHIFT | neighbors.astype(np.uint64) << _NEIGHBOR_SHIFT | flag
        packed, given = _sorted(packed, given)
        bounds = np.searchsorted(packed, cuts << _NODE_SHIFT)
        for number in np.flatnonzero(np.diff(bounds)):
            own, start = slice(bounds[number], bounds[number + 1]), filled[number]
            filled[number] += own.stop - own.start
            keys[start : filled[number]], weights[start : filled[number]] = packed[own], given[own]
            release_pages()
    for (first, last), (start, stop) in zip(ranges, pairwise(starts), strict=True):
        yield first, last, *_sorted(keys[start:stop], weights[start:stop])
        release_pages()


def unpacked(keys: np.ndarray, first: int, last: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the CSR offsets and the neighbours of a range of nodes, given its keys from `sorted_arcs`."""
    offsets = np.searchsorted(keys, np.arange(first, last + 1, dtype=np.uint64) << _NODE_SHIFT)
    return offsets, (keys >> _NEIGHBOR_SHIFT & 2**31 - 1).astype(np.int32)


def _sorted(keys: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    if not len(weights):
        return np.sort(keys), np.empty(0, np.float32)
    order = np.argsort(keys)
    return keys[order], weights[order]


def arc_array(count: int, kind: Any) -> np.ndarray:
    """Allocate `count` zeros, one per arc, in a scratch file if they exceed ARC_ARRAY_SHARE of the memory budget."""
    return big_array((count,), kind, ARC_ARRAY_SHARE)


def node_slices(offsets: np.ndarray, arcs: int) -> list[tuple[int, int]]:
    """Cut the nodes into ranges that have about `arcs` arcs each. Returns each range's (start, stop)."""
    cuts = sorted({0, *np.searchsorted(offsets, np.arange(arcs, offsets[-1], arcs)).tolist(), len(offsets) - 1})
    return list(pairwise(cuts))


def arc_aliases(graph: Adjacency) -> np.ndarray:
    """Build each node's alias table, for drawing its arcs by weight. It is empty if all arcs weigh the same."""
    aliases = big_array((len(graph.weights), 2), np.uint32, share=math.inf if in_memory(graph.weights) else 0)
    for first, last in node_slices(graph.offsets, _SLICE // 16) if len(aliases) else ():
        start, stop = graph.offsets[[first, last]]
        aliases[start:stop] = alias_tables(graph.weights[start:stop], graph.offsets[first : last + 1] - start)
        release_pages()
    return aliases


def too_large_to_keep(arrays: Sequence[np.ndarray]) -> list[bool]:
    """Say of each array of a graph's arcs whether it lies in a file, whose pages a kernel must `unmap` as it goes."""
    too_large = sum(array.nbytes for array in arrays) > STORED_SHARE * allowed()
    return [too_large and is_large_mapping(array) for array in arrays]


@helper
def unmap(array: np.ndarray, wanted: bool) -> None:
    """Release a mapped array's pages. A node's arcs may map 2 MB: too fast for the memory budget's own thread."""
    if not DONT_NEED:  # a constant, so that a system without `madvise` compiles no call of it
        return
    if wanted:
        start = address_of(array) // _PAGE * _PAGE
        _madvise(start, address_of(array) + len(array) * array.itemsize - start, DONT_NEED)


@helper
def weight_of(graph: Any, arc: int) -> float:
    """Return an arc's weight in an `Adjacency` or in `Links`."""
    return graph.weights[np.uint64(arc)] if len(graph.weights) else float32(1)


@helper
def find_arc(graph: Any, source: int, target: int) -> int:
    """Return an arc's position in an `Adjacency` or in `Links`, or -1. The binary search has no branches."""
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
    """Draw an index into node `here`'s list of arcs: by weight, or uniformly if `aliases` is empty."""
    start = graph.offsets[np.uint64(here)]
    degree = graph.offsets[np.uint64(here + 1)] - start
    return draw(aliases, start, degree, random) if len(aliases) else below(random, degree)


@helper
def neighbor_at(graph: Adjacency, here: int, choice: int) -> int:
    """Return the neighbour of node `here` that `choose_arc` chose."""
    return int64(graph.neighbors[np.uint64(graph.offsets[np.uint64(here)] + choice)])
