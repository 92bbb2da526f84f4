"""Walks over an adjacency in a file. Very many take a step together, so that the file is read in order.

They are the walks of walks.py, except that node2vec's have only the same distribution: its step needs the neighbours
of two nodes, and here takes a turn at each.
"""

import threading
from typing import NamedTuple

import numpy as np

from nbgraph.cpu.adjacency import Adjacency, choose_arc, find_arc, neighbor_at, weight_of
from nbgraph.cpu.jit import Ints, helper, int64, kernel
from nbgraph.cpu.random import bits, subkey, uniform
from nbgraph.cpu.walks import STOPPED, Bias, WalkIndex, list_at, start_by_types, start_of
from nbgraph.system.blocks import windows

MOST_BIAS = 16  # of q or 1 / q, which is about how many turns a step may take
_DONE = -1
_MOST_TRIALS = 2000  # only an extreme p beside extreme weights comes near
_BYTES_A_WALK = 64  # besides its nodes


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
