"""Random walks: plain, node2vec's, and along metapaths. A walk depends only on its number and the random key.

`Walker` needs the adjacency in memory. `StoredWalker` reads it from a file, and makes the same walks, except that
node2vec's have only the same distribution.
"""

import threading
from typing import NamedTuple

import numpy as np

from nbgraph.backends.cpu.adjacency import Adjacency, arc_aliases, choose_arc, find_arc, neighbor_at, weight_of
from nbgraph.backends.cpu.jit import Ints, helper, int64, kernel
from nbgraph.backends.cpu.random import alias_tables, below, bits, draw, shuffled, subkey, uniform
from nbgraph.backends.cpu.simd import address_of, prefetch_to_read
from nbgraph.system.blocks import windows

STOPPED = -1  # fills a walk after a dead end
_TOGETHER = 32  # walks that step in turn, so that their cache misses overlap
FIRST_START, STARTS, PERIOD, FIRST_LIST = range(4)  # the columns of `WalkIndex.metapaths`

MOST_BIAS = 16  # of q or 1 / q for a StoredWalker, since a step may take about that many passes over the file
_DONE = -1
_MOST_TRIALS = 2000  # of rejection sampling; only an extreme p beside extreme weights comes near
_BYTES_A_WALK = 64  # that a StoredWalker needs besides the walk's nodes


class Bias(NamedTuple):
    """node2vec's factors on an edge's weight. An edge to a neighbour of the previous node has the factor 1."""

    back: float  # 1 / p, to the previous node
    away: float  # 1 / q, to any other
    returns_evenly: bool  # every arc has a reverse, and all weigh the same


class WalkIndex(NamedTuple):
    """A graph indexed for walking. With metapaths, each node has `lists` rows in it: one for each next node type."""

    graph: Adjacency
    steps: np.ndarray  # each row's alias table, or empty if all arcs weigh the same
    starts: np.ndarray  # an alias table of first nodes; or empty, to start from every node in turn, in a random order
    bias: Bias | None
    # int64, a row for each metapath: its first starting node, their number, its number of steps, and each step's list.
    metapaths: np.ndarray | None = None
    lists: int = 1


def index_walks(graph: Adjacency, directed: bool, p: float = 1, q: float = 1, by_weight: bool = False) -> WalkIndex:
    """Index a graph for walking. With `by_weight`, as for LINE, walks start from nodes by weighted degree."""
    strengths = graph.totals * (graph.heaviest / graph.heaviest.max()) if by_weight else None
    starts = np.empty((0, 2), np.uint32) if strengths is None else alias_tables(strengths.astype(np.float32))
    bias = None if p == q == 1 else Bias(1 / p, 1 / q, not directed and not len(graph.weights))
    return WalkIndex(graph, arc_aliases(graph), starts, bias)


class Walker:
    """Makes walks over an adjacency in memory."""

    def __init__(self, index: WalkIndex) -> None:
        self._index = index

    def fill(self, walks: np.ndarray, first: int, key: int) -> int:
        """Write the walks numbered from `first` into the rows of an int32 array. Return how many nodes they visit."""
        return _walk(self._index, self._index.metapaths, self._index.bias, walks, first, subkey(key, 0), subkey(key, 1))


# The kernels take `metapaths` and `bias` beside the index, because numba drops the code for an argument that is None.
@kernel
def _walk(
    index: WalkIndex, metapaths: Ints | None, bias: Bias | None, walks: Ints, first: int, start_key: int, key: int
) -> int:
    graph, steps, (count, length) = index.graph, index.steps, walks.shape
    for walk in range(count):  # until a walk's last step, its last place holds the number of its metapath
        walks[walk, length - 1], walks[walk, 0] = _start(index, metapaths, first + walk, start_key)
    visited = count
    for group in range(0, count, _TOGETHER):
        last = group + _TOGETHER if group + _TOGETHER < count else count
        for step in range(1, length):
            biased = bias is not None and step > 1
            for walk in range(group, last):
                here = int64(walks[np.uint64(walk), step - 1])
                row = _row(index, metapaths, int64(walks[np.uint64(walk), length - 1]), here, step)
                if here == STOPPED or graph.offsets[np.uint64(row)] == graph.offsets[np.uint64(row + 1)]:
                    walks[np.uint64(walk), step] = STOPPED
                    continue
                visited += 1
                random = bits(key, (first + walk) * length + step)
                if bias is not None and biased:  # the first test lets numba drop the branch
                    walks[walk, step] = _biased_step(graph, steps, bias, int64(walks[walk, step - 2]), here, random)
                elif metapaths is not None:
                    walks[walk, step] = there = neighbor_at(graph, row, choose_arc(graph, steps, row, random))
                    prefetch_to_read(address_of(graph.offsets) + 8 * there * index.lists)
                else:  # note only the arc for now, so that its neighbour is prefetched while the other walks choose
                    walks[np.uint64(walk), step] = choice = choose_arc(graph, steps, here, random)
                    prefetch_to_read(address_of(graph.neighbors) + 4 * (graph.offsets[np.uint64(here)] + choice))
            for walk in range(group, group if biased or metapaths is not None else last):
                here, choice = int64(walks[np.uint64(walk), step - 1]), int64(walks[np.uint64(walk), step])
                if choice != STOPPED:
                    walks[np.uint64(walk), step] = there = neighbor_at(graph, here, choice)
                    prefetch_to_read(address_of(graph.offsets) + 8 * there)
    return visited


@helper
def _start(index: WalkIndex, metapaths: Ints | None, walk: int, key: int) -> tuple[int, int]:
    """Return the number of a walk's metapath, or 0 if there are none, and the walk's first node."""
    if metapaths is None:
        nodes = len(index.graph.totals)
        if len(index.starts):
            return 0, draw(index.starts, 0, nodes, bits(key, walk))
        return 0, shuffled(walk % nodes, nodes, bits(key, walk // nodes))
    starts = 0
    for path in range(len(metapaths)):
        starts += metapaths[path, STARTS]
    start, path = shuffled(walk % starts, starts, bits(key, walk // starts)), 0
    while start >= metapaths[path, STARTS]:
        start, path = start - metapaths[path, STARTS], path + 1
    return path, metapaths[path, FIRST_START] + start


@helper
def _row(index: WalkIndex, metapaths: Ints | None, path: int, here: int, step: int) -> int:
    """Return the row of the adjacency from which a walk that is at node `here` draws this step."""
    if metapaths is None:
        return here
    return here * index.lists + metapaths[path, FIRST_LIST + (step - 1) % metapaths[path, PERIOD]]


@helper
def _biased_step(graph: Adjacency, steps: Ints, bias: Bias, previous: int, here: int, key: int) -> int:
    """Take a node2vec step by exact rejection sampling from a mixture: `back` (the previous node), `base` (the weight
    all other neighbours get) and `extra` (the surplus of those q favours). Only `extra` needs an edge lookup.
    """
    if bias.returns_evenly:
        back = bias.back
    else:
        arc = find_arc(graph, here, previous)
        back = bias.back * weight_of(graph, arc) if arc >= 0 else 0.0
    stays_close = bias.away < 1
    total = graph.totals[here]
    base = total * (bias.away if stays_close else 1.0)
    # Shared neighbours are on both nodes' lists, so propose them from the one that wastes fewer draws.
    previous_degree = graph.offsets[previous + 1] - graph.offsets[previous]
    from_previous = stays_close and previous_degree < total
    extra = abs(1 - bias.away) * (previous_degree if from_previous else total)
    degree = graph.offsets[here + 1] - graph.offsets[here]
    if degree == 1:
        return graph.neighbors[graph.offsets[here]]
    for trial in range(4 + degree):
        height = uniform(bits(key, 3 * trial + 1)) * (back + base + extra)
        if height < back:
            return previous
        random = bits(key, 3 * trial + 2)
        if from_previous and height >= back + base:
            candidate = graph.neighbors[graph.offsets[previous] + below(random, previous_degree)]
            arc = find_arc(graph, here, int64(candidate))
            accepted = arc >= 0 and uniform(bits(key, 3 * trial + 3)) < weight_of(graph, arc)
        else:
            candidate = neighbor_at(graph, here, choose_arc(graph, steps, here, random))
            accepted = height < back + base or (find_arc(graph, previous, int64(candidate)) >= 0) == stays_close
        if accepted and candidate != previous:
            return candidate
    return _scanned_step(graph, bias, previous, here, bits(key, 0))


@helper
def _scanned_step(graph: Adjacency, bias: Bias, previous: int, here: int, key: int) -> int:
    """Take a node2vec step by weighing every neighbour, once rejection sampling has cost as much as that."""
    chosen, total = previous, 0.0
    for arc in range(graph.offsets[here], graph.offsets[here + 1]):
        candidate = int64(graph.neighbors[arc])
        factor = bias.back if candidate == previous else 1.0 if find_arc(graph, previous, candidate) >= 0 else bias.away
        weight = factor * weight_of(graph, arc)
        total += weight
        if uniform(bits(key, arc)) * total < weight:
            chosen = candidate
    return chosen


class _Batch(NamedTuple):
    """Walks that step together, and each one's state. A turn is the work done for a walk in one pass of the file."""

    first: int  # the number of the first walk
    walks: Ints
    wanted: Ints  # int64: where in the file its next turn reads, or _DONE
    steps: Ints  # int32, as are the rest: how many nodes it has
    paths: Ints  # the number of its metapath
    trials: Ints  # of rejection sampling, in this step
    candidates: Ints  # a node that waits to be looked up among the previous one's neighbours, or STOPPED


class StoredWalker:
    """Makes an epoch's `count` walks over an adjacency in a file. As many walks as fit in `memory` bytes advance in
    lockstep, so that the file is read in order. The latest batch is kept, and all threads copy their walks from it.
    """

    def __init__(self, index: WalkIndex, count: int, length: int, memory: float) -> None:
        self._index, self._count, self._lock = index, count, threading.Lock()
        self._walks = np.empty((min(count, max(1, int(memory // (4 * length + _BYTES_A_WALK)))), length), np.int32)
        self._made: tuple[int, int] | None = None

    def fill(self, walks: np.ndarray, first: int, key: int) -> int:
        done = 0
        with self._lock:
            while done < len(walks):
                place = (first + done) % len(self._walks)
                if self._made != (wanted := (first + done - place, key)):
                    self._made = None
                    self._make(*wanted)
                    self._made = wanted
                some = self._walks[place : place + len(walks) - done]
                walks[done : (done := done + len(some))] = some
        return int(np.count_nonzero(walks != STOPPED))

    def _make(self, first: int, key: int) -> None:
        index, walks = self._index, self._walks[: self._count - first]
        batch = _Batch(first, walks, np.zeros(len(walks), np.int64), *np.zeros((4, len(walks)), np.int32))
        walks[:] = batch.candidates[:] = STOPPED
        _begin(index, index.metapaths, batch, subkey(key, 0))
        while len(going := np.flatnonzero(batch.wanted != _DONE)):
            for chosen in windows(index.graph.neighbors, batch.wanted[going]):
                _take_turns(index, index.metapaths, index.bias, batch, going[chosen], subkey(key, 1))


@kernel
def _begin(index: WalkIndex, metapaths: Ints | None, batch: _Batch, key: int) -> None:
    for walk in range(len(batch.walks)):
        batch.paths[walk], node = _start(index, metapaths, batch.first + walk, key)
        _append(index, metapaths, batch, walk, node)


@kernel
def _take_turns(
    index: WalkIndex, metapaths: Ints | None, bias: Bias | None, batch: _Batch, chosen: Ints, key: int
) -> None:
    graph, steps, walks = index.graph, index.steps, batch.walks
    for walk in chosen:
        step = int64(batch.steps[walk])
        row = _row(index, metapaths, int64(batch.paths[walk]), int64(walks[walk, step - 1]), step)
        random = bits(key, (batch.first + walk) * walks.shape[1] + step)
        if bias is not None and step > 1:
            there = _biased_turn(graph, steps, bias, batch, walk, int64(walks[walk, step - 2]), row, random)
        else:
            there = neighbor_at(graph, row, choose_arc(graph, steps, row, random))
        if there != STOPPED:
            _append(index, metapaths, batch, walk, there)


@helper
def _append(index: WalkIndex, metapaths: Ints | None, batch: _Batch, walk: int, node: int) -> None:
    """Add a node to a walk, and note where in the file its next step will read."""
    batch.walks[walk, batch.steps[walk]] = node
    batch.steps[walk] += 1
    batch.trials[walk] = 0
    row = _row(index, metapaths, int64(batch.paths[walk]), int64(node), int64(batch.steps[walk]))
    goes_on = batch.steps[walk] < batch.walks.shape[1] and index.graph.offsets[row] < index.graph.offsets[row + 1]
    batch.wanted[walk] = index.graph.offsets[row] if goes_on else _DONE


@helper
def _biased_turn(
    graph: Adjacency, steps: Ints, bias: Bias, batch: _Batch, walk: int, previous: int, here: int, key: int
) -> int:
    """Do half of a node2vec step, which needs two nodes' neighbours: propose one of this node's, or look the proposed
    one up among the previous node's. Return the next node, or STOPPED if the step needs another turn.
    """
    candidate, highest = int64(batch.candidates[walk]), max(1.0, bias.away)
    if candidate != STOPPED:
        batch.candidates[walk], batch.wanted[walk] = STOPPED, graph.offsets[here]
        return candidate if (find_arc(graph, previous, candidate) >= 0) == (bias.away < 1) else STOPPED
    arc = find_arc(graph, here, previous)
    back = bias.back * weight_of(graph, arc) if arc >= 0 else 0.0
    while batch.trials[walk] < _MOST_TRIALS:
        trial = 3 * int64(batch.trials[walk])
        batch.trials[walk] += 1
        if uniform(bits(key, trial)) * (back + highest * graph.totals[here]) < back:
            return previous
        candidate = neighbor_at(graph, here, choose_arc(graph, steps, here, bits(key, trial + 1)))
        if candidate != previous:
            if uniform(bits(key, trial + 2)) * highest < min(1.0, bias.away):
                return candidate
            batch.candidates[walk], batch.wanted[walk] = candidate, graph.offsets[previous]
            return STOPPED
    return neighbor_at(graph, here, choose_arc(graph, steps, here, key))
