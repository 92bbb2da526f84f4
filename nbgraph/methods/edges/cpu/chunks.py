"""Cuts sorted edges into chunks, in a random order that is computed anew for each epoch rather than stored."""

from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from nbgraph.backends.cpu.jit import Floats, Ints, helper, kernel
from nbgraph.backends.cpu.random import bits, shuffled
from nbgraph.backends.cpu.simd import address_of, prefetch_to_read

# The columns of `EdgeIndex.groups`. The last three are pairs, for the sources and then for the targets: their node
# type, and the range of the table's rows that they and their negatives come from.
FIRST_EDGE, EDGES, FIRST_CHUNK, TYPE, FIRST_ROW, ROWS = 0, 1, 2, 3, 5, 7
GROUP_COLUMNS = 9
_FEWEST_EDGES = 4096  # loading fewer is not worth another thread


class EdgeIndex(NamedTuple):
    """The edges of one training stage, sorted into groups. Edges in the same group can share negatives."""

    ends: np.ndarray  # int32, by edge: its source and target, counted from their group's FIRST_ROW, and its relation
    weights: np.ndarray  # float32, or empty
    groups: np.ndarray  # int64, a row for each group
    chunks: int
    chunk_size: int
    undirected: bool  # each edge is taken in a random direction


class Chunk(NamedTuple):
    ends: np.ndarray  # int32: a row of sources, one of targets, one of relations
    weights: np.ndarray  # float32, with zeros after the edges
    edges: np.ndarray  # int64: the edges' positions in the EdgeIndex


@helper
def load_chunk(index: EdgeIndex, turn: int, key: int, chunk: Chunk) -> tuple[int, int]:
    """Fill in the chunk at position `turn` of the order that `key` seeds. Returns its group and its edge count."""
    number = shuffled(turn, index.chunks, bits(key, 0))
    group, beyond = 0, len(index.groups)
    while beyond - group > 1:
        middle = (group + beyond) >> 1
        group, beyond = (middle, beyond) if index.groups[middle, FIRST_CHUNK] <= number else (group, middle)
    edges, first = index.groups[group, EDGES], (number - index.groups[group, FIRST_CHUNK]) * index.chunk_size
    count = index.chunk_size if first + index.chunk_size < edges else edges - first
    either_way = index.undirected and index.groups[group, TYPE] == index.groups[group, TYPE + 1]
    order_key, flip_key = bits(key, 2 + group), bits(key, 1)
    for place in range(count):
        chunk.edges[place] = index.groups[group, FIRST_EDGE] + shuffled(first + place, edges, order_key)
        prefetch_to_read(address_of(index.ends) + chunk.edges[place] * index.ends.strides[0])
    for place in range(count):
        edge = chunk.edges[place]
        flip = bits(flip_key, edge) & 1 if either_way else 0
        for end in range(2):
            chunk.ends[end ^ flip, place] = index.groups[group, FIRST_ROW + end] + index.ends[edge, end]
        chunk.ends[2, place] = index.ends[edge, 2]
        chunk.weights[place] = index.weights[edge] if len(index.weights) else 1
    for place in range(count, len(chunk.weights)):
        chunk.weights[place] = 0
    return group, count


class ChunkLoader:
    """Loads many chunks at once with several threads, to be sent to a GPU."""

    def __init__(self, threads: int) -> None:
        self._threads, self._pool = threads, ThreadPoolExecutor(threads)

    def load(
        self, index: EdgeIndex, turns: range, key: int, ends: np.ndarray, weights: np.ndarray, groups: np.ndarray
    ) -> tuple[int, float]:
        """Load the chunks at positions `turns`, one to a row of each array. Return their edge count and total weight.

        A chunk's row of `groups` copies its group's row of `index.groups`, but EDGES is the chunk's own edge count.
        """
        step = max(-(-len(turns) // self._threads), _FEWEST_EDGES // index.chunk_size, 1)

        def load_run(first: int) -> None:
            run, edges = slice(first, first + step), np.empty(index.chunk_size, np.int64)
            _load_run(index, turns.start + first, key, ends[run], weights[run], groups[run], edges)

        others = self._pool.map(load_run, range(step, len(turns), step))
        load_run(0)
        list(others)
        return int(groups[:, EDGES].sum()), float(weights.sum(dtype=np.float64))


@kernel
def _load_run(index: EdgeIndex, first: int, key: int, ends: Ints, weights: Floats, groups: Ints, edges: Ints) -> None:
    for number in range(len(groups)):
        group, count = load_chunk(index, first + number, key, Chunk(ends[number], weights[number], edges))
        for column in range(GROUP_COLUMNS):
            groups[number, column] = count if column == EDGES else index.groups[group, column]
