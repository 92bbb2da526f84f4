"""A graph's links, and kernels that choose among them."""

from typing import NamedTuple

import numpy as np

from nbgraph.cpu.jit import Floats, Ints, float32, helper, int64, kernel
from nbgraph.cpu.random import bits, uniform
from nbgraph.features import Sparse

OUT, IN, EITHER = 1, 2, 3  # an arc's flags: an edge leads out of its owner, or in. An undirected edge does both
HIDDEN = 2  # a flag shifted left by this much says that its edge is hidden for now
FLAGS = 16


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
