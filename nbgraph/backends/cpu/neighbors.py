"""Neighbour sampling for graph neural networks: draws each target node's neighbours, and renumbers them compactly.

A target's draws depend only on the key and on its position among the targets, so a GPU can make the same ones.
"""

from typing import NamedTuple

import numpy as np

from nbgraph.backends.cpu.adjacency import Adjacency, choose_arc
from nbgraph.backends.cpu.jit import Floats, Ints, helper, int64, kernel
from nbgraph.backends.cpu.memory import zeros
from nbgraph.backends.cpu.random import below, bits, draw, uniform
from nbgraph.backends.cpu.simd import address_of, prefetch_to_read

ALL = 2**31 - 1  # a fan-out that no degree exceeds
SEARCH_SPEED = 16  # comparisons with earlier draws that cost as much as a draw
# Ways to draw: without replacement; with it; or by systematic sampling, evenly spaced from one random start. A SPREAD
# draw has the distribution of an INDEPENDENT one, but the mean of several varies far less.
DISTINCT, INDEPENDENT, SPREAD = range(3)
_AHEAD = 32  # how many arcs ahead neighbours are prefetched


class Sample(NamedTuple):
    """One hop's draws. The neighbours that target i drew are `nodes[neighbors[offsets[i]:offsets[i + 1]]]`."""

    nodes: np.ndarray  # int32: the targets as given, then each other node in order of its first draw
    offsets: np.ndarray  # int64
    neighbors: np.ndarray  # int32
    arcs: np.ndarray  # int64: each draw's position in the adjacency, or among the candidates that were resampled


class NeighborSampler:
    """Samples neighbours for one thread.

    `incoming` lists each node's in-neighbours. Draws are by weight, unless `aliases` (its alias tables) is empty.
    """

    def __init__(self, incoming: Adjacency, aliases: np.ndarray) -> None:
        self._graph, self._aliases = incoming, aliases
        self._places = zeros(len(incoming.totals), dtype=np.int32)  # each node's place in the sample, plus 1

    def sample(self, targets: np.ndarray, fanout: int, draws: int, key: int) -> Sample:
        """Draw `fanout` neighbours of each target. With DISTINCT draws, a target with fewer takes them all."""
        offsets = np.empty(len(targets) + 1, np.int64)
        arcs = np.empty(_count(self._graph.offsets, targets, fanout, draws != DISTINCT, offsets), np.int64)
        _choose(self._graph, self._aliases, targets, offsets, draws, key, arcs)
        return self._renumbered(targets, offsets, arcs, self._graph.neighbors)

    def resample(self, targets: np.ndarray, candidates: Sample, chances: np.ndarray, fanout: int, key: int) -> Sample:
        """Draw `fanout` of each target's `candidates` by systematic sampling. A target's `chances` add up to 1."""
        count = len(targets)
        offsets = np.empty(count + 1, np.int64)
        arcs = np.empty(_count(candidates.offsets, np.arange(count, dtype=np.int32), fanout, True, offsets), np.int64)
        _choose_by_chances(candidates.offsets, chances, offsets, key, arcs)
        return self._renumbered(targets, offsets, arcs, candidates.nodes[candidates.neighbors])

    def _renumbered(self, targets: np.ndarray, offsets: np.ndarray, arcs: np.ndarray, sources: np.ndarray) -> Sample:
        nodes = np.empty(len(targets) + min(len(arcs), len(self._places)) + 1, np.int32)
        neighbors = np.empty(len(arcs), np.int32)
        count = _number(targets, arcs, sources, self._places, nodes, neighbors)
        return Sample(nodes[:count], offsets, neighbors, arcs)


@kernel
def _count(starts: Ints, targets: Ints, fanout: int, replace: bool, offsets: Ints) -> int:
    """Write the offsets of each target's draws, and return their total number."""
    offsets[0] = total = 0
    for place in range(len(targets)):
        degree = starts[targets[place] + 1] - starts[targets[place]]
        total += fanout if degree > fanout or (replace and degree > 0) else degree
        offsets[place + 1] = total
    return total


@kernel
def _choose(graph: Adjacency, aliases: Ints, targets: Ints, offsets: Ints, draws: int, key: int, arcs: Ints) -> None:
    for place in range(len(targets)):
        start, stop = graph.offsets[targets[place]], graph.offsets[targets[place] + 1]
        first, count = offsets[place], offsets[place + 1] - offsets[place]
        degree, own_key = stop - start, bits(key, place)
        if draws != DISTINCT:
            for turn in range(count):
                random = _spread(own_key, turn, count) if draws == SPREAD else bits(own_key, turn)
                arcs[first + turn] = start + choose_arc(graph, aliases, int64(targets[place]), random)
        elif count == degree:
            for turn in range(count):
                arcs[first + turn] = start + turn
        elif len(aliases):
            _distinct_by_weight(graph.weights, aliases, start, stop, own_key, arcs, first, count)
        elif count * count > SEARCH_SPEED * degree:
            _distinct_in_one_pass(start, stop, own_key, arcs, first, count)
        else:
            _distinct_by_floyd(start, stop, own_key, arcs, first, count)


@helper
def _spread(key: int, turn: int, count: int) -> int:
    """Return the `turn`th of `count` evenly spaced 64-bit numbers, from a random start. Use only its high bits."""
    return int64(np.uint64(bits(key, 0)) + np.uint64(turn) * (np.uint64(2**64 - 1) // np.uint64(count)))


@helper
def _distinct_by_floyd(start: int, stop: int, key: int, arcs: Ints, first: int, count: int) -> None:
    """Draw distinct arcs uniformly by Floyd's algorithm, in time quadratic in their `count`."""
    for turn in range(count):
        newest = stop - count + turn
        arc = start + below(bits(key, turn), newest - start + 1)
        arcs[first + turn] = newest if _is_among(arc, arcs, first, turn) else arc


@helper
def _distinct_in_one_pass(start: int, stop: int, key: int, arcs: Ints, first: int, count: int) -> None:
    """Draw distinct arcs uniformly by selection sampling, in time linear in the degree."""
    taken, arc = 0, start
    while taken < count:
        arcs[first + taken] = arc
        taken += below(bits(key, arc - start), stop - arc) < count - taken
        arc += 1


@helper
def _distinct_by_weight(
    weights: Floats, aliases: Ints, start: int, stop: int, key: int, arcs: Ints, first: int, count: int
) -> None:
    """Draw distinct arcs, each by weight among those left.

    Repeats are rejected. After as many rejections as the node has arcs, one pass over those left is cheaper.
    """
    for turn in range(count):
        turn_key, chosen = bits(key, turn), -1
        for trial in range(stop - start):
            arc = start + draw(aliases, start, stop - start, bits(turn_key, 2 * trial))
            if not _is_among(arc, arcs, first, turn):
                chosen = arc
                break
        if chosen < 0:
            total = 0.0
            for arc in range(start, stop):
                if not _is_among(arc, arcs, first, turn):
                    total += weights[arc]
                    if uniform(bits(turn_key, 2 * (arc - start) + 1)) * total <= weights[arc]:
                        chosen = arc
        arcs[first + turn] = chosen


@helper
def _is_among(arc: int, arcs: Ints, first: int, count: int) -> bool:
    found = False
    for earlier in range(first, first + count):
        found |= arcs[np.uint64(earlier)] == arc
    return found


@kernel
def _choose_by_chances(starts: Ints, chances: Floats, offsets: Ints, key: int, arcs: Ints) -> None:
    for place in range(len(offsets) - 1):
        count = offsets[place + 1] - offsets[place]
        for turn in range(count):
            left, chosen = uniform(_spread(bits(key, place), turn, count) >> 11), starts[place]
            for arc in range(starts[place], starts[place + 1]):
                if left >= 0 and chances[arc] > 0:  # so rounding never lands on one with no chance
                    chosen = arc
                left -= chances[arc]
            arcs[offsets[place] + turn] = chosen


@kernel
def _number(targets: Ints, arcs: Ints, sources: Ints, places: Ints, nodes: Ints, neighbors: Ints) -> int:
    """List the targets and the drawn nodes in `nodes`, and each draw's index into it in `neighbors`. Returns its size.

    `places` is scratch, all zero before and after. `nodes` has a spare entry, so the loop can write without a branch.
    """
    count = len(targets)
    for place in range(count - 1, -1, -1):  # a repeated target is known by its first place
        nodes[place], places[targets[place]] = targets[place], place + 1
    for at in range(len(arcs)):
        if at + _AHEAD < len(arcs):
            prefetch_to_read(address_of(sources) + 4 * arcs[at + _AHEAD])
        neighbors[at] = sources[np.uint64(arcs[at])]
    for at in range(len(arcs)):
        node = np.uint32(neighbors[at])
        place = int64(places[node])
        is_new = place == 0
        nodes[np.uint64(count)] = node
        count += is_new
        place += count * is_new
        places[node], neighbors[at] = place, place - 1
    for place in range(count):
        places[np.uint32(nodes[place])] = 0
    return count
