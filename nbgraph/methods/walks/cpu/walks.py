"""Random walks. Walk number `w` of a key is the same whichever call or thread makes it.

Walks over an adjacency in a file. Very many take a step together, so that the file is read in order.

They are the walks of walks.py, except that node2vec's have only the same distribution: its step needs the neighbours
of two nodes, and here takes a turn at each.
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

MOST_BIAS = 16  # of q or 1 / q, which is about how many turns a step may take
_DONE = -1
_MOST_TRIALS = 2000  # only an extreme p beside extreme weights comes near
_BYTES_A_WALK = 64  # besides its nodes


class Bias(NamedTuple):
    """node2vec's factors on an edge's weight, by where it leads from the previous node; a neighbour's is 1."""

    back: float
    away: float
    returns_evenly: bool  # every arc has a reverse, and all weigh the same


class WalkIndex(NamedTuple):
    graph: Adjacency
    steps: np.ndarray  # each node's alias table, or empty if its arcs weigh the same
    starts: np.ndarray  # one over the nodes, or empty to start once from every node, in a fresh order, and then again
    bias: Bias | None
    # int64, a row a metapath: the first node that it starts from, how many do, its steps, and each step's list. A node
    # then has so many `lists` in the graph, one for each type that may follow its own.
    metapaths: np.ndarray | None = None
    lists: int = 1


FIRST_START, STARTS, PERIOD, FIRST_LIST = range(4)  # a metapath's columns


def index_walks(graph: Adjacency, directed: bool, p: float = 1, q: float = 1, by_weight: bool = False) -> WalkIndex:
    """Index a graph for walking. LINE draws its edges `by_weight`."""
    strengths = graph.totals * (graph.heaviest / graph.heaviest.max()) if by_weight else None
    starts = np.empty((0, 2), np.uint32) if strengths is None else alias_tables(strengths.astype(np.float32))
    bias = None if p == q == 1 else Bias(1 / p, 1 / q, not directed and not len(graph.weights))
    return WalkIndex(graph, arc_aliases(graph), starts, bias)


class Walker:
    def __init__(self, index: WalkIndex) -> None:
        self._index = index

    def fill(self, walks: np.ndarray, first: int, key: int) -> int:
        """Write the walks numbered from `first` into the rows of an int32 array. Returns the nodes visited."""
        index, keys = self._index, (subkey(key, 0), subkey(key, 1))
        if index.metapaths is not None:
            return _walk_by_types(index.graph, index.steps, index.metapaths, index.lists, walks, first, *keys)
        return _walk(*index[:4], walks, first, *keys)


@helper
def start_of(starts: Ints, nodes: int, walk: int, key: int) -> int:
    if len(starts):
        return draw(starts, 0, nodes, bits(key, walk))
    return shuffled(walk % nodes, nodes, bits(key, walk // nodes))


@helper
def start_by_types(metapaths: Ints, walk: int, key: int) -> tuple[int, int]:
    """Return a walk's first node, and its metapath."""
    starts = 0
    for path in range(len(metapaths)):
        starts += metapaths[path, STARTS]
    start, path = shuffled(walk % starts, starts, bits(key, walk // starts)), 0
    while start >= metapaths[path, STARTS]:
        start, path = start - metapaths[path, STARTS], path + 1
    return metapaths[path, FIRST_START] + start, path


@helper
def list_at(metapaths: Ints, lists: int, path: int, here: int, step: int) -> int:
    """Return the list of neighbours from which a step is drawn."""
    return here * lists + metapaths[path, FIRST_LIST + (step - 1) % metapaths[path, PERIOD]]


@kernel
def _walk(
    graph: Adjacency, steps: Ints, starts: Ints, bias: Bias | None, walks: Ints, first: int, start_key: int, key: int
) -> int:
    count, length = walks.shape
    for walk in range(count):
        walks[walk, 0] = start_of(starts, len(graph.totals), first + walk, start_key)
    visited = count
    for group in range(0, count, _TOGETHER):
        last = group + _TOGETHER if group + _TOGETHER < count else count
        for step in range(1, length):
            biased = bias is not None and step > 1
            for walk in range(group, last):
                here = int64(walks[np.uint64(walk), step - 1])
                if here == STOPPED or graph.offsets[np.uint64(here)] == graph.offsets[np.uint64(here + 1)]:
                    walks[np.uint64(walk), step] = STOPPED
                    continue
                visited += 1
                random = bits(key, (first + walk) * length + step)
                if bias is not None and biased:  # the first test lets numba drop the branch
                    walks[walk, step] = _biased_step(graph, steps, bias, int64(walks[walk, step - 2]), here, random)
                else:  # only chosen for now, so that the neighbour is on its way while the others choose
                    walks[np.uint64(walk), step] = choice = choose_arc(graph, steps, here, random)
                    prefetch_to_read(address_of(graph.neighbors) + 4 * (graph.offsets[np.uint64(here)] + choice))
            for walk in range(group, group if biased else last):
                here, choice = int64(walks[np.uint64(walk), step - 1]), int64(walks[np.uint64(walk), step])
                if choice != STOPPED:
                    walks[np.uint64(walk), step] = there = neighbor_at(graph, here, choice)
                    prefetch_to_read(address_of(graph.offsets) + 8 * there)
    return visited


@kernel
def _walk_by_types(
    graph: Adjacency, steps: Ints, metapaths: Ints, lists: int, walks: Ints, first: int, start_key: int, key: int
) -> int:
    count, length = walks.shape
    for walk in range(count):  # the last place holds the metapath until the last step
        walks[walk, 0], walks[walk, length - 1] = start_by_types(metapaths, first + walk, start_key)
    visited = count
    for group in range(0, count, _TOGETHER):
        for step in range(1, length):
            for walk in range(group, group + _TOGETHER if group + _TOGETHER < count else count):
                here, path = int64(walks[walk, step - 1]), int64(walks[walk, length - 1])
                row = list_at(metapaths, lists, path, here, step)
                if here == STOPPED or graph.offsets[row] == graph.offsets[row + 1]:
                    walks[walk, step] = STOPPED
                    continue
                visited += 1
                there = neighbor_at(
                    graph, row, choose_arc(graph, steps, row, bits(key, (first + walk) * length + step))
                )
                walks[walk, step] = there
                prefetch_to_read(address_of(graph.offsets) + 8 * there * lists)
    return visited


@helper
def _biased_step(graph: Adjacency, steps: Ints, bias: Bias, previous: int, here: int, key: int) -> int:
    """Take a step by exact rejection sampling from three layers: the way back, what every other neighbour has, and the
    extra that the favoured kind has. Only the last needs a search, and an extreme p wastes no draw.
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
    """Draw the same step by weighing every neighbour, for when rejection has already cost as much."""
    chosen, total = previous, 0.0
    for arc in range(graph.offsets[here], graph.offsets[here + 1]):
        candidate = int64(graph.neighbors[arc])
        factor = bias.back if candidate == previous else 1.0 if find_arc(graph, previous, candidate) >= 0 else bias.away
        weight = factor * weight_of(graph, arc)
        total += weight
        if uniform(bits(key, arc)) * total < weight:
            chosen = candidate
    return chosen


class _Progress(NamedTuple):
    """By walk."""

    wanted: Ints  # int64: where in the file its next turn reads, or _DONE
    steps: Ints  # int32, as are the rest: how many nodes it has
    paths: Ints  # its metapath
    trials: Ints
    candidates: Ints  # a node that waits to be looked up among the previous one's neighbours, or STOPPED


class StoredWalker:
    """Makes the first `count` walks of a key in batches that take so many bytes, and keeps the last for all threads."""

    def __init__(self, index: WalkIndex, count: int, length: int, memory: float) -> None:
        self._index, self._count, self._lock = index, count, threading.Lock()
        self._batch = np.empty((min(count, max(1, int(memory // (4 * length + _BYTES_A_WALK)))), length), np.int32)
        self._made: tuple[int, int] | None = None

    def fill(self, walks: np.ndarray, first: int, key: int) -> int:
        done = 0
        with self._lock:
            while done < len(walks):
                place = (first + done) % len(self._batch)
                if self._made != (wanted := (first + done - place, key)):
                    self._made = None
                    self._make(*wanted)
                    self._made = wanted
                some = self._batch[place : place + len(walks) - done]
                walks[done : (done := done + len(some))] = some
        return int(np.count_nonzero(walks != STOPPED))

    def _make(self, first: int, key: int) -> None:
        index, walks = self._index, self._batch[: self._count - first]
        progress = _Progress(np.zeros(len(walks), np.int64), *np.zeros((4, len(walks)), np.int32))
        walks[:] = progress.candidates[:] = STOPPED
        given = index.graph, index.metapaths, index.lists, walks, progress, first
        _begin(*given, index.starts, subkey(key, 0))
        while len(going := np.flatnonzero(progress.wanted != _DONE)):
            for chosen in windows(index.graph.neighbors, progress.wanted[going]):
                _take_turns(*given, index.steps, index.bias, going[chosen], subkey(key, 1))


@helper
def _list_of(metapaths: Ints | None, lists: int, walks: Ints, progress: _Progress, walk: int) -> int:
    step = int64(progress.steps[walk])
    here = int64(walks[walk, step - 1])
    if metapaths is None:
        return here
    return list_at(metapaths, lists, int64(progress.paths[walk]), here, step)


@helper
def _arrive(
    graph: Adjacency, metapaths: Ints | None, lists: int, walks: Ints, progress: _Progress, walk: int, node: int
) -> None:
    walks[walk, progress.steps[walk]] = node
    progress.steps[walk] += 1
    progress.trials[walk] = 0
    row = _list_of(metapaths, lists, walks, progress, walk)
    goes_on = progress.steps[walk] < walks.shape[1] and graph.offsets[row] < graph.offsets[row + 1]
    progress.wanted[walk] = graph.offsets[row] if goes_on else _DONE


@kernel
def _begin(
    graph: Adjacency,
    metapaths: Ints | None,
    lists: int,
    walks: Ints,
    progress: _Progress,
    first: int,
    starts: Ints,
    key: int,
) -> None:
    for walk in range(len(walks)):
        if metapaths is None:
            node = start_of(starts, len(graph.totals), first + walk, key)
        else:
            node, progress.paths[walk] = start_by_types(metapaths, first + walk, key)
        _arrive(graph, metapaths, lists, walks, progress, walk, node)


@kernel
def _take_turns(
    graph: Adjacency,
    metapaths: Ints | None,
    lists: int,
    walks: Ints,
    progress: _Progress,
    first: int,
    steps: Ints,
    bias: Bias | None,
    chosen: Ints,
    key: int,
) -> None:
    for walk in chosen:
        step, row = int64(progress.steps[walk]), _list_of(metapaths, lists, walks, progress, walk)
        random = bits(key, (first + walk) * walks.shape[1] + step)
        if bias is not None and step > 1:
            there = _biased_turn(graph, steps, bias, progress, walk, int64(walks[walk, step - 2]), row, random)
        else:
            there = neighbor_at(graph, row, choose_arc(graph, steps, row, random))
        if there != STOPPED:
            _arrive(graph, metapaths, lists, walks, progress, walk, there)


@helper
def _biased_turn(
    graph: Adjacency, steps: Ints, bias: Bias, progress: _Progress, walk: int, previous: int, here: int, key: int
) -> int:
    """Propose a neighbour, or judge the one that waits. Returns the next node, or STOPPED until a later turn."""
    candidate, highest = int64(progress.candidates[walk]), max(1.0, bias.away)
    if candidate != STOPPED:
        progress.candidates[walk], progress.wanted[walk] = STOPPED, graph.offsets[here]
        return candidate if (find_arc(graph, previous, candidate) >= 0) == (bias.away < 1) else STOPPED
    arc = find_arc(graph, here, previous)
    back = bias.back * weight_of(graph, arc) if arc >= 0 else 0.0
    while progress.trials[walk] < _MOST_TRIALS:
        trial = 3 * int64(progress.trials[walk])
        progress.trials[walk] += 1
        if uniform(bits(key, trial)) * (back + highest * graph.totals[here]) < back:
            return previous
        candidate = neighbor_at(graph, here, choose_arc(graph, steps, here, bits(key, trial + 1)))
        if candidate != previous:
            if uniform(bits(key, trial + 2)) * highest < min(1.0, bias.away):
                return candidate
            progress.candidates[walk], progress.wanted[walk] = candidate, graph.offsets[previous]
            return STOPPED
    return neighbor_at(graph, here, choose_arc(graph, steps, here, key))
