"""A graph's links: a symmetric adjacency, in which flags say which way the edges lead and which of them are hidden.

A *link* is a pair of different nodes that any edge joins. It is listed as an arc at each of its ends. Edges are
*hidden* to hold them out of training for a while, with no need to build the links again.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from nbgraph.backends.cpu.adjacency import (
    ARC_ARRAY_SHARE,
    SortedArcs,
    arc_array,
    find_arc,
    node_slices,
    sorted_arcs,
    weight_of,
)
from nbgraph.backends.cpu.jit import Floats, Ints, helper, int64, kernel
from nbgraph.backends.cpu.random import bits, uniform
from nbgraph.graph import Graph
from nbgraph.system.blocks import row_blocks
from nbgraph.system.budget import allowed
from nbgraph.system.parallel import Parallel

OUT, IN, EITHER = 1, 2, 3  # an arc's flags: an edge leads out of its node, or into it. An undirected edge does both
HIDDEN = 2  # a direction's flag, shifted left by this much, marks that edge as hidden
FLAGS = 16  # the number of values that an arc's flags can take

ARCS_AT_ONCE = 1 << 18
_LIGHTEST = 1e-3  # of the damped weights, of which a typical one is 1


class Links(NamedTuple):
    """Each node's links, in CSR form: node i's arcs lie between `offsets[i]` and `offsets[i + 1]`."""

    offsets: Ints  # int64
    neighbors: Ints  # int32, ascending within a node
    weights: Floats  # float32, damped as `links_of` says; empty if they are all 1
    flags: np.ndarray  # uint8: OUT and IN, and whether each of those edges is hidden


def links_of(graph: Graph) -> Links:
    """Build a graph's links. Repeated edges add their weights, self-loops are left out, and relations are ignored.

    A weight w is damped to log2(1 + w / g), where g is the weights' geometric mean. Counts of plays or purchases span
    many orders of magnitude, so a few edges would otherwise dominate training.
    """
    offsets, filled = np.zeros(graph.node_count + 1, np.int64), 0
    neighbors, logs, flags = (arc_array(2 * graph.edge_count, kind) for kind in (np.int32, np.float32, np.uint8))
    directions = (OUT, IN) if graph.directed else (EITHER, EITHER)
    for first, last, own in sorted_arcs(graph, directions, False, _merge_pairs):
        offsets[first : last + 1], part = filled + own.offsets, slice(filled, filled + len(own.neighbors))
        neighbors[part], logs[part], flags[part], filled = own.neighbors, own.weights, own.flags, part.stop
    return Links(offsets, neighbors[:filled], _damped(logs[:filled]), flags[:filled])


def _merge_pairs(arcs: SortedArcs) -> Links:
    """Merge the arcs between the same nodes into links, whose weights are given as logarithms.

    A pair's weight is that of its heavier direction, since the sum of both would leak a hidden edge into training.
    """
    keys, weights, starts = arcs.keys, arcs.weights, _run_starts(arcs.keys)
    sums = np.add.reduceat(weights.astype(float), starts) if len(weights) else np.diff(starts, append=len(keys))
    keys = keys[starts]
    starts = _run_starts(keys | EITHER)
    logs, flags = np.log(np.maximum.reduceat(sums, starts)), np.bitwise_or.reduceat(keys & EITHER, starts)
    return Links(*arcs._replace(keys=keys[starts]).unpacked(), logs, flags)


def _run_starts(values: np.ndarray) -> np.ndarray:
    return np.flatnonzero(np.append(True, values[1:] != values[:-1])[: len(values)])


def _damped(logs: np.ndarray) -> np.ndarray:
    """Turn log weights into log2(1 + weight / geometric mean), in place. Returns an empty array if all are equal."""
    if all((logs[part] == logs[0]).all() for part in row_blocks(logs)):
        return np.empty(0, np.float32)
    mean = sum(float(logs[part].sum(dtype=float)) for part in row_blocks(logs)) / len(logs)
    for part in row_blocks(logs):
        logs[part] = np.maximum(np.logaddexp(0, logs[part] - mean) / np.log(2), _LIGHTEST)
    return logs


def arc_array_bytes(count: int, sizes: list[int]) -> int:
    """Return the memory that `arc_array` takes for arrays of `count` entries, with entries of these sizes."""
    return sum(count * size for size in sizes if count * size <= ARC_ARRAY_SHARE * allowed())


def by_nodes(links: Links, parallel: Parallel, kernel: Callable[..., None], *arguments: Any) -> None:
    """Call `kernel(links, first, last, *arguments)` in parallel, on ranges of nodes that cover them all."""
    parallel.map(lambda nodes: kernel(links, *nodes, *arguments), node_slices(links.offsets, ARCS_AT_ONCE))


def degrees_of(links: Links, directed: bool, parallel: Parallel) -> np.ndarray:
    """Return a (3, nodes) array of each node's total link weight, out-degree and in-degree, ignoring hidden edges."""
    degrees = np.empty((3, len(links.offsets) - 1), np.float32)
    by_nodes(links, parallel, _count_degrees, directed, degrees)
    return degrees


@kernel
def _count_degrees(links: Links, first: int, last: int, directed: bool, degrees: Floats) -> None:
    for node in range(first, last):
        weight, outgoing, incoming = 0.0, 0, 0
        for arc in range(links.offsets[node], links.offsets[node + 1]):
            directions = visible_directions(links.flags[np.uint64(arc)])
            weight += weight_of(links, arc) if directions else 0
            outgoing += directions & (OUT if directed else EITHER) != 0
            incoming += directions & (IN if directed else EITHER) != 0
        degrees[0, node], degrees[OUT, node], degrees[IN, node] = weight, outgoing, incoming


@helper
def visible_directions(flags: int) -> int:
    """Return the directions in an arc's flags that are not hidden."""
    return int64(flags) & ~(int64(flags) >> HIDDEN) & EITHER


@helper
def flags_between(links: Links, node: int, other: int) -> int:
    """Return the flags of the arc from one node to another, or 0 if they have no link."""
    arc = find_arc(links, node, other)
    return int64(links.flags[arc]) if arc >= 0 else 0


def hidden_edges(graph: Graph, links: Links) -> Graph:
    """Return the edges of a graph that its links flag as hidden, each once."""
    found = [np.empty((2, 0), np.int32)]
    for part in row_blocks(links.flags):
        arcs = part.start + np.flatnonzero(links.flags[part] & OUT << HIDDEN)
        ends = np.array([np.searchsorted(links.offsets, arcs, "right") - 1, links.neighbors[arcs]], np.int32)
        found.append(ends[:, (ends[0] < ends[1]) | graph.directed])
    sources, targets = np.hstack(found)
    return Graph(graph.nodes, sources, targets, directed=graph.directed)


class Choice(NamedTuple):
    """A random subset of the links. Each link draws one number from 0 to 1, seeded by `key`, for both its arcs.

    A link is chosen if its number lies from `low` to `high`, and it has a visible edge in one of the `directions`.
    """

    key: int = 0
    low: float = 0.0
    high: float = 1.0
    directions: int = EITHER


@helper
def pair_draw(key: int, first: int, second: int, in_order: bool) -> float:
    """Return a pair of nodes' random number from 0 to 1. Unless `in_order`, (a, b) gets the same as (b, a)."""
    return uniform(bits(key, first << 32 | second if in_order or first < second else second << 32 | first))


@kernel
def hide(links: Links, first: int, last: int, asked: np.ndarray, key: int, share: float, directed: bool) -> None:
    """In the arcs of a range of nodes, hide a random share of the edges that have an end in the mask `asked`."""
    for node in range(first, last):
        for arc in range(links.offsets[node], links.offsets[node + 1]):
            other = int64(links.neighbors[arc])
            if asked[node] or asked[other]:
                leaving = pair_draw(key, node, other, directed) < share
                coming = pair_draw(key, other, node, directed) < share
                links.flags[arc] |= (links.flags[arc] & (OUT * leaving + IN * coming)) << HIDDEN
