"""A graph's links, and kernels that choose among them.

From a list of edges to the links between its nodes, in linear time and bounded memory.
"""

from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from nbgraph.backends.cpu.jit import Floats, Ints, float32, helper, int64, kernel
from nbgraph.backends.cpu.random import bits, uniform
from nbgraph.features import Sparse
from nbgraph.graph import Graph
from nbgraph.system.blocks import paced
from nbgraph.system.budget import allowed, big_array, hand_back
from nbgraph.system.parallel import Parallel

OUT, IN, EITHER = 1, 2, 3  # an arc's flags: an edge leads out of its owner, or in. An undirected edge does both
HIDDEN = 2  # a flag shifted left by this much says that its edge is hidden for now
FLAGS = 16

ARCS_AT_ONCE = 1 << 18
ARC_BYTES = 64  # while so many are sorted
_LIGHTEST = 1e-3  # of the weights, once damped, where the usual one is 1
_SHARE = 1 / 32  # of the budget, for an array with an entry for each arc


class Links(NamedTuple):
    """Each pair of different nodes that any edge joins, listed as an arc at each end."""

    offsets: Ints  # int64
    neighbors: Ints  # int32, ascending within a node
    weights: Floats  # or empty for ones
    flags: np.ndarray  # uint8


class Choice(NamedTuple):
    """Each pair draws a number under 1 by the key. It is chosen if that lies from `low` to `high`, and if it has an
    edge in one of the `directions` that is not hidden.
    """

    key: int = 0
    low: float = 0.0
    high: float = 1.0
    directions: int = EITHER


@helper
def weight_of(links: Links, arc: int) -> float:
    return links.weights[np.uint64(arc)] if len(links.weights) else float32(1)


@helper
def shown(flags: int) -> int:
    """Return the directions that an arc has, and that are not hidden."""
    return int64(flags) & ~(int64(flags) >> HIDDEN) & EITHER


@helper
def flags_between(links: Links, node: int, other: int) -> int:
    low, high = links.offsets[node], links.offsets[node + 1]
    arc = low + np.searchsorted(links.neighbors[low:high], other)
    return int64(links.flags[arc]) if arc < high and links.neighbors[arc] == other else 0


@helper
def _draw(key: int, first: int, second: int, in_order: bool) -> float:
    return uniform(bits(key, first << 32 | second if in_order or first < second else second << 32 | first))


@helper
def _is_chosen(links: Links, choice: Choice, node: int, arc: int) -> bool:
    draw = _draw(choice.key, node, int64(links.neighbors[np.uint64(arc)]), False)
    return (shown(links.flags[np.uint64(arc)]) & choice.directions != 0) & (choice.low <= draw) & (draw < choice.high)


@kernel
def hide(links: Links, first: int, last: int, asked: np.ndarray, key: int, share: float, directed: bool) -> None:
    """Among the arcs of some nodes, hide a share of the edges that have an end in the mask `asked`."""
    for node in range(first, last):
        for arc in range(links.offsets[node], links.offsets[node + 1]):
            other = int64(links.neighbors[arc])
            if asked[node] or asked[other]:
                leaving, coming = _draw(key, node, other, directed) < share, _draw(key, other, node, directed) < share
                links.flags[arc] |= (links.flags[arc] & (OUT * leaving + IN * coming)) << HIDDEN


@kernel
def count_chosen(links: Links, first: int, last: int, choice: Choice, counts: Ints, totals: Floats) -> None:
    """Note how many of its arcs each of some nodes has chosen, and their weight."""
    for node in range(first, last):
        count, weight = 0, 0.0
        for arc in range(links.offsets[node], links.offsets[node + 1]):
            chosen = _is_chosen(links, choice, node, arc)
            count, weight = count + chosen, weight + chosen * weight_of(links, arc)
        counts[node], totals[node] = count, weight


@kernel
def copy_chosen(links: Links, first: int, last: int, choice: Choice, scales: Floats, out: Sparse) -> None:
    """Fill some rows of a matrix with the chosen arcs. Any values are weights times both ends' scales."""
    for node in range(first, last):
        arc, place = links.offsets[node], out.offsets[node]
        while place < out.offsets[node + 1]:
            out.columns[np.uint64(place)] = other = links.neighbors[np.uint64(arc)]
            if len(out.values):
                out.values[np.uint64(place)] = weight_of(links, arc) * (scales[node] * scales[np.uint64(other)])
            place += _is_chosen(links, choice, node, arc)
            arc += 1


@kernel
def weigh_range(matrix: Sparse, first: int, low: int, high: int, out: Floats) -> None:
    """Add up each row's values in the columns from `low` to `high`, for the rows from `first` on."""
    for row in range(len(out)):
        start, stop = matrix.offsets[first + row], matrix.offsets[first + row + 1]
        columns = matrix.columns[start:stop]
        start, stop = start + np.searchsorted(columns, low), start + np.searchsorted(columns, high)
        out[row] = matrix.values[start:stop].sum() if len(matrix.values) else stop - start


@kernel
def look_up(links: Links, sources: Ints, targets: Ints, out: np.ndarray) -> None:
    """Note the flags between each source and its line of targets, or 0 where no edge joins them."""
    for line in range(len(sources)):
        for place in range(targets.shape[1]):
            out[line, place] = flags_between(links, sources[line], targets[line, place])


@kernel
def keep_best(links: Links, sources: Ints, direction: int, scores: Floats, first: int, best: Floats, at: Ints) -> None:
    """Keep each source's `best` scores, and the targets they are `at`, among those that no edge is seen to lead to.
    The columns of `scores` are the targets from `first` on.
    """
    for line in range(len(sources)):
        lowest = best[line].argmin()
        floor = best[line, lowest]
        for place in range(scores.shape[1]):
            score = scores[line, np.uint64(place)]
            if score > floor and not shown(flags_between(links, sources[line], first + place)) & direction:
                best[line, lowest], at[line, lowest] = score, first + place
                lowest = best[line].argmin()
                floor = best[line, lowest]


def links_of(graph: Graph) -> Links:
    """Join the graph's edges by pair. Repeats add their weights, loops are left out, and relations are ignored.

    A weight w becomes log2(1 + w / g), where g is the geometric mean: counts of plays or purchases span many orders of
    magnitude, and a few edges would otherwise be all that is learned.
    """
    offsets = np.zeros(graph.node_count + 1, np.int64)
    for owners, _, _ in _arcs(graph):
        np.add.at(offsets[1:], owners, 1)
    np.cumsum(offsets, out=offsets)
    cuts, filled = _cuts(offsets), 0
    starts = offsets[cuts]
    keys, given = _dealt(graph, cuts, starts)
    neighbors, logs, flags = (arc_array(len(keys), kind) for kind in (np.int32, np.float32, np.uint8))
    for (first, last), (start, stop) in zip(pairwise(cuts), pairwise(starts), strict=True):
        pairs, weights, directions = _joined(keys[start:stop], given[start:stop])
        offsets[first:last] = filled + np.searchsorted(pairs >> 31, np.arange(first, last, dtype=np.uint64))
        own = slice(filled, filled + len(pairs))
        neighbors[own], logs[own], flags[own], filled = pairs & (1 << 31) - 1, np.log(weights), directions, own.stop
        hand_back()
    offsets[-1] = filled
    return Links(offsets, neighbors[:filled], _damped(logs[:filled]), flags[:filled])


def arc_array(count: int, kind: Any) -> np.ndarray:
    return big_array((count,), kind, _SHARE)


def arc_bytes(count: int, sizes: list[int]) -> int:
    """Return the memory that `arc_array` takes for arrays of entries of these sizes."""
    return sum(count * size for size in sizes if count * size <= _SHARE * allowed())


def by_nodes(links: Links, parallel: Parallel, kernel: Callable[..., None], *arguments: Any) -> None:
    """Call a kernel of backends/cpu/links.py on all the nodes, some at a time."""
    parallel.map(lambda nodes: kernel(links, *nodes, *arguments), pairwise(_cuts(links.offsets).tolist()))


def degrees_of(links: Links, directed: bool, parallel: Parallel) -> np.ndarray:
    """Return three lines, by node: the weight of its links, and the numbers of its edges out and in."""
    degrees, counts = np.empty((3, len(links.offsets) - 1), np.float32), np.empty(len(links.offsets) - 1, np.int64)
    by_nodes(links, parallel, count_chosen, Choice(), counts, degrees[0])
    for direction in OUT, IN:
        if directed:
            by_nodes(links, parallel, count_chosen, Choice(directions=direction), counts, degrees[direction])
        degrees[direction] = counts
    return degrees


def _cuts(offsets: np.ndarray) -> np.ndarray:
    """Return the nodes that begin runs of about ARCS_AT_ONCE arcs, and then the number of nodes."""
    inner = np.searchsorted(offsets, np.arange(ARCS_AT_ONCE, offsets[-1], ARCS_AT_ONCE))
    return np.unique(np.concatenate([[0], inner, [len(offsets) - 1]]))


def _arcs(graph: Graph) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Yield some arcs' owners, keys and any weights. A key is the owner, the neighbour and the flags, in 64 bits."""
    for part in paced(graph.sources, ARCS_AT_ONCE):
        kept = graph.sources[part] != graph.targets[part]
        ends = graph.sources[part][kept], graph.targets[part][kept]
        weights = np.empty(0, np.float32) if graph.weights is None else graph.weights[part][kept]
        for (owners, others), direction in (ends, OUT), (ends[::-1], IN):
            flags = direction if graph.directed else EITHER
            yield owners, owners.astype(np.uint64) << 33 | others.astype(np.uint64) << 2 | flags, weights


def _dealt(graph: Graph, cuts: np.ndarray, starts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the arcs' keys and any weights, with those of each run of nodes together."""
    keys, given = arc_array(starts[-1], np.uint64), arc_array(starts[-1] * (graph.weights is not None), np.float32)
    filled = starts[:-1].copy()
    for _, some, weights in _arcs(graph):
        some, weights = _sorted(some, weights)
        bounds = np.searchsorted(some, cuts.astype(np.uint64) << 33)
        for run in np.flatnonzero(np.diff(bounds)):
            own, start = slice(bounds[run], bounds[run + 1]), filled[run]
            filled[run] += own.stop - own.start
            keys[start : filled[run]], given[start : filled[run]] = some[own], weights[own]
            hand_back()
    return keys, given


def _sorted(keys: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    if not len(weights):
        return np.sort(keys), weights
    order = np.argsort(keys)
    return keys[order], weights[order]


def _joined(keys: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the distinct pairs, their weights and their flags. Of two directions the heavier counts: their sum would
    give away an edge that is hidden.
    """
    keys, weights = _sorted(keys, weights)
    starts = _run_starts(keys)
    sums = np.add.reduceat(weights.astype(float), starts) if len(weights) else np.diff(starts, append=len(keys))
    keys = keys[starts]
    starts = _run_starts(keys >> 2)
    return keys[starts] >> 2, np.maximum.reduceat(sums, starts), np.bitwise_or.reduceat(keys & EITHER, starts)


def _run_starts(values: np.ndarray) -> np.ndarray:
    return np.flatnonzero(np.append(True, values[1:] != values[:-1])[: len(values)])


def _damped(logs: np.ndarray) -> np.ndarray:
    """Turn logarithms into damped weights, in place. Weights that are all alike are left out."""
    if all((logs[part] == logs[0]).all() for part in paced(logs)):
        return np.empty(0, np.float32)
    mean = sum(float(logs[part].sum(dtype=float)) for part in paced(logs)) / len(logs)
    for part in paced(logs):
        logs[part] = np.maximum(np.logaddexp(0, logs[part] - mean) / np.log(2), _LIGHTEST)
    return logs
