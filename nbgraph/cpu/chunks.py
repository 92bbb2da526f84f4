"""Dealing an epoch's edges into chunks, in a fresh random order that is computed rather than stored."""

from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from nbgraph.cpu.jit import helper, kernel
from nbgraph.cpu.random import bits, shuffled
from nbgraph.cpu.simd import address_of, prefetch_to_read

# The columns of a group: edges that may share negatives. Those for an end come as source, then target.
FIRST_EDGE, EDGES, FIRST_CHUNK, TYPE, FIRST_ROW, ROWS = 0, 1, 2, 3, 5, 7
GROUP_COLUMNS = 9
_FEWEST_EDGES = 4096  # that are worth a thread of their own


class Plan(NamedTuple):
    """Edges sorted by group."""

    ends: np.ndarray  # int32, an edge a row: source and target, counted from their group's first rows, and relation
    weights: np.ndarray  # float32, or empty
    groups: np.ndarray  # int64
    chunks: int
    chunk_size: int
    undirected: bool  # each edge is taken in a random direction


class Chunk(NamedTuple):
    ends: np.ndarray  # int32: a row of sources, one of targets, one of relations
    weights: np.ndarray  # float32, with zeros after the edges
    edges: np.ndarray  # int64: their places in the plan


@helper
def deal(plan: Plan, turn: int, key: int, chunk: Chunk) -> tuple[int, int]:
    """Fill in the chunk that comes at this turn of the epoch. Returns its group and its number of edges."""
    number = shuffled(turn, plan.chunks, bits(key, 0))
    group, beyond = 0, len(plan.groups)
    while beyond - group > 1:
        middle = (group + beyond) >> 1
        group, beyond = (middle, beyond) if plan.groups[middle, FIRST_CHUNK] <= number else (group, middle)
    edges, first = plan.groups[group, EDGES], (number - plan.groups[group, FIRST_CHUNK]) * plan.chunk_size
    count = plan.chunk_size if first + plan.chunk_size < edges else edges - first
    either_way = plan.undirected and plan.groups[group, TYPE] == plan.groups[group, TYPE + 1]
    order_key, flip_key = bits(key, 2 + group), bits(key, 1)
    for place in range(count):
        chunk.edges[place] = plan.groups[group, FIRST_EDGE] + shuffled(first + place, edges, order_key)
        prefetch_to_read(address_of(plan.ends) + chunk.edges[place] * plan.ends.strides[0])
    for place in range(count):
        edge = chunk.edges[place]
        flip = bits(flip_key, edge) & 1 if either_way else 0
        for end in range(2):
            chunk.ends[end ^ flip, place] = plan.groups[group, FIRST_ROW + end] + plan.ends[edge, end]
        chunk.ends[2, place] = plan.ends[edge, 2]
        chunk.weights[place] = plan.weights[edge] if len(plan.weights) else 1
    for place in range(count, len(chunk.weights)):
        chunk.weights[place] = 0
    return group, count


class Dealer:
    """Deals many chunks at once, for a GPU."""

    def __init__(self, threads: int) -> None:
        self._threads, self._pool = threads, ThreadPoolExecutor(threads)

    def deal(
        self, plan: Plan, turns: range, key: int, ends: np.ndarray, weights: np.ndarray, groups: np.ndarray
    ) -> tuple[int, float]:
        """Fill a row of each array for each chunk, whose group gets its own EDGES. Returns the edges and weight."""
        step = max(-(-len(turns) // self._threads), _FEWEST_EDGES // plan.chunk_size, 1)

        def deal_run(first: int) -> None:
            run, edges = slice(first, first + step), np.empty(plan.chunk_size, np.int64)
            _deal_run(plan, turns.start + first, key, ends[run], weights[run], groups[run], edges)

        others = self._pool.map(deal_run, range(step, len(turns), step))
        deal_run(0)
        list(others)
        return int(groups[:, EDGES].sum()), float(weights.sum(dtype=np.float64))


@kernel
def _deal_run(
    plan: Plan, first: int, key: int, ends: np.ndarray, weights: np.ndarray, groups: np.ndarray, edges: np.ndarray
) -> None:
    for number in range(len(groups)):
        group, count = deal(plan, first + number, key, Chunk(ends[number], weights[number], edges))
        for column in range(GROUP_COLUMNS):
            groups[number, column] = count if column == EDGES else plan.groups[group, column]
