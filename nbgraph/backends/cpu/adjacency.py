"""Each node's sorted neighbours (an adjacency in CSR form): building it, in memory or in files, and reading it.

An *arc* is one entry in a node's list. An undirected edge is an arc at each of its ends.
"""

import math
import mmap
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numba import types

from nbgraph.backends.cpu.jit import Floats, Ints, float32, helper, int64, kernel
from nbgraph.backends.cpu.random import alias_tables, below, draw
from nbgraph.backends.cpu.simd import address_of
from nbgraph.graph import Graph
from nbgraph.system.blocks import gather, slices
from nbgraph.system.budget import DONT_NEED, allowed, big_array, in_memory, is_large_mapping, release_pages
from nbgraph.system.parallel import Parallel, Result, parallel_map, threads_in_use
from nbgraph.tables import copy_arrays

STORED_SHARE = 1 / 4  # of the memory budget: for building an adjacency in files, and then for walking over it
_WHOLE_SHARE = 1 / 2  # of the budget, above which an adjacency is built in files
ARC_ARRAY_SHARE = 1 / 32  # of the budget, above which an array with an entry for each arc lies in a file
_BYTES_AN_ARC = 16  # an arc's neighbour, its weight, and either its sort key or its alias
SORTING_BYTES = 64  # for each arc that a thread is sorting
FEWEST_SORTED = 1 << 18  # arcs that all threads together may sort at once, however small the budget
_SORTING_SHARE = 1 / 8  # of the budget, for those arcs
_SHORTEST_RANGE, _PIECE = 1 << 16, 2048  # arcs in a range of nodes; and that it takes from one block, on average
_SAMPLED = 256  # edges for each range
_SLICE = 1 << 18  # arcs in one call of a kernel, so that Ctrl-C is noticed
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


class SortedArcs(NamedTuple):
    """The arcs of the nodes from `first` to before `last`, in order of their keys."""

    first: int
    last: int
    keys: np.ndarray  # uint64: each packs an arc's node, its neighbour and two flags
    weights: np.ndarray  # float32, or empty

    def unpacked(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the CSR offsets and the neighbours."""
        offsets = np.searchsorted(self.keys, np.arange(self.first, self.last + 1, dtype=np.uint64) << _NODE_SHIFT)
        return offsets, (self.keys >> _NEIGHBOR_SHIFT & 2**31 - 1).astype(np.int32)


def build_adjacency(graph: Graph, directed: bool, in_files: bool = False) -> Adjacency:
    """Build an adjacency, whose arcs lie in memory or in scratch files."""
    flags, share = (0,) if directed else (0, 0), 0 if in_files else math.inf
    nodes, arcs, is_even = graph.node_count, graph.edge_count * len(flags), True
    neighbors, weights = (big_array((arcs,), dtype, share) for dtype in (np.int32, np.float32))
    whole = Adjacency(np.zeros(nodes + 1, np.int64), neighbors, weights, np.empty(nodes), np.empty(nodes))
    for first, last, own in sorted_arcs(graph, flags, True, _merged, 0 if in_files else _WHOLE_SHARE):
        start = whole.offsets[first]
        whole.offsets[first : last + 1] = start + own.offsets
        whole.totals[first:last], whole.heaviest[first:last] = own.totals, own.heaviest
        stop = whole.offsets[last]
        neighbors[start:stop], weights[start:stop] = own.neighbors[: stop - start], own.weights[: stop - start]
        is_even = is_even and own.weights[: stop - start].min(initial=1) == 1
    arcs = int(whole.offsets[-1])
    return whole._replace(neighbors=neighbors[:arcs], weights=np.empty(0, np.float32) if is_even else weights[:arcs])


def incoming_adjacency(graph: Graph) -> Adjacency:
    """List, for each node, the sources of the edges that lead to it."""
    return build_adjacency(replace(graph, sources=graph.targets, targets=graph.sources), graph.directed)


def _merged(arcs: SortedArcs) -> Adjacency:
    """Make the adjacency of a range of nodes by merging its repeated arcs. The arcs' arrays may end in spare space."""
    (offsets, neighbors), nodes = arcs.unpacked(), arcs.last - arcs.first
    merged = Adjacency(np.zeros_like(offsets), neighbors, np.empty(len(neighbors), np.float32), *np.empty((2, nodes)))
    _merge_repeats(offsets, arcs.weights, merged)
    return merged


@kernel
def _merge_repeats(offsets: Ints, weights: Floats, merged: Adjacency) -> None:
    """Merge repeated arcs in place. Weights are summed as float64, since two large float32 may overflow."""
    neighbors = merged.neighbors
    for node in range(len(offsets) - 1):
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
    arcs = graph.edge_count * (1 if directed else 2)
    whole = build_adjacency(graph, directed, in_files := adjacency_bytes(arcs) < _BYTES_AN_ARC * arcs)
    stored = {"neighbors": whole.neighbors, "weights": whole.weights}
    if in_files and len(whole.neighbors) * (_BYTES_AN_ARC if len(whole.weights) else 4) <= STORED_SHARE * allowed():
        # Without its repeats, it fits after all.
        copy_arrays(stored, stored := {name: np.empty(each.shape, each.dtype) for name, each in stored.items()})
    return whole._replace(**stored)


def sorted_arcs(
    graph: Graph,
    flags: tuple[int, ...],
    keep_loops: bool,
    finish: Callable[[SortedArcs], Result],
    keys_share: float = ARC_ARRAY_SHARE,
) -> Iterator[tuple[int, int, Result]]:
    """Sort a graph's arcs in bounded memory, on several threads. Yield (first node, end node, `finish` of their arcs).

    Each edge gives an arc with `flags[0]`. If `flags` has a second entry, each edge that is not a self-loop also gives
    a reversed arc with `flags[1]`. First each block of edges is sorted. Then each range of nodes collects its piece of
    every block, and is sorted. The sorted blocks lie in a scratch file if they exceed `keys_share` of the budget.
    """
    ways, affordable = len(flags), max(FEWEST_SORTED, _SORTING_SHARE * allowed() / SORTING_BYTES)
    count = graph.edge_count * ways
    size = int(min(affordable, max(_SHORTEST_RANGE, (_PIECE * count) ** 0.5)))  # of a block and of a range
    keys = big_array((count,), np.uint64, keys_share)
    weights = arc_array(0 if graph.weights is None else count, np.float32)
    cuts, threads = _range_starts(graph, ways, count // size), int(min(affordable / size - 1, count))

    def sort_block(part: slice) -> np.ndarray:
        nodes, neighbors = (end[part].astype(np.uint64) for end in (graph.sources, graph.targets))
        packed, given, is_plain = [], [], nodes != neighbors
        for turn, flag in enumerate(flags):
            kept = slice(None) if (keep_loops and not turn) or is_plain.all() else is_plain
            packed.append((nodes << _NODE_SHIFT | neighbors << _NEIGHBOR_SHIFT | flag)[kept])
            given.append(weights[:0] if graph.weights is None else graph.weights[part][kept])
            nodes, neighbors = neighbors, nodes
        own, own_weights = _sorted(np.concatenate(packed), np.concatenate(given))
        place = slice(ways * part.start, ways * part.start + len(own))
        keys[place], weights[place] = own, own_weights
        return place.start + np.searchsorted(own, cuts << _NODE_SHIFT)

    def sort_range(number: int) -> tuple[int, int, Result]:
        pieces, (first, last) = [(np.empty(0, np.uint64), np.empty(0, np.float32))], cuts[number : number + 2].tolist()
        for start, stop in bounds[:, number : number + 2].tolist():
            pieces.append((keys[start:stop].copy(), weights[start:stop].copy()))
            release_pages()
        joined, pieces = [np.concatenate(each) for each in zip(*pieces, strict=True)], []
        return first, last, finish(SortedArcs(first, last, *_sorted(*joined)))

    blocks = slices(graph.edge_count, max(1, size // ways))
    bounds = np.array(list(parallel_map(sort_block, blocks, threads)), np.int64).reshape(-1, len(cuts))
    return parallel_map(sort_range, range(len(cuts) - 1), threads)


def _range_starts(graph: Graph, ways: int, ranges: int) -> np.ndarray:
    """Cut the nodes into ranges with about as many arcs each, going by a sample. The last entry is the node count."""
    edges = np.random.default_rng(0).integers(max(1, graph.edge_count), size=_SAMPLED * ranges)
    sample = np.sort(np.concatenate([gather(end, edges) for end in (graph.sources, graph.targets)[:ways]]))
    return np.unique([0, *sample[:: ways * _SAMPLED], graph.node_count]).astype(np.uint64)


def _sorted(keys: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Sort keys, perhaps in place, and any weights with them."""
    if not len(weights):
        keys.sort()
        return keys, weights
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

    def fill(nodes: tuple[int, int]) -> None:
        offsets = graph.offsets[nodes[0] : nodes[1] + 1]
        aliases[offsets[0] : offsets[-1]] = alias_tables(graph.weights[offsets[0] : offsets[-1]], offsets - offsets[0])

    Parallel(threads_in_use()).map(fill, node_slices(graph.offsets, _SLICE) if len(aliases) else ())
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
