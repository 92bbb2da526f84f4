"""Cutting an epoch's edges into chunks, in a fresh random order that is computed rather than stored.

A node's vector in an edge model: its row or its features' mean, plus its type's global vector.
"""

from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np

from nbgraph.backends.cpu.jit import Floats, Ints, helper, int64, kernel, routine
from nbgraph.backends.cpu.memory import LINE, LINE_BYTES
from nbgraph.backends.cpu.optimizers import Rows, limit_length, row_address, step_row, sum_for, wide_size
from nbgraph.backends.cpu.random import bits, shuffled
from nbgraph.backends.cpu.simd import address_of, fma, load, prefetch_to_read, store
from nbgraph.backends.cpu.vector_math import add_scaled, clear, copy_row, copy_scaled, read

# The columns of a group: edges that may share negatives. Those for an end come as source, then target.
FIRST_EDGE, EDGES, FIRST_CHUNK, TYPE, FIRST_ROW, ROWS = 0, 1, 2, 3, 5, 7
GROUP_COLUMNS = 9
_FEWEST_EDGES = 4096  # that are worth a thread of their own


class EdgeIndex(NamedTuple):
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
    edges: np.ndarray  # int64: their places in the index


@helper
def load_chunk(index: EdgeIndex, turn: int, key: int, chunk: Chunk) -> tuple[int, int]:
    """Fill in the chunk that comes at this turn of the epoch. Returns its group and its number of edges."""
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
    """Loads many chunks at once, for a GPU."""

    def __init__(self, threads: int) -> None:
        self._threads, self._pool = threads, ThreadPoolExecutor(threads)

    def load(
        self, index: EdgeIndex, turns: range, key: int, ends: np.ndarray, weights: np.ndarray, groups: np.ndarray
    ) -> tuple[int, float]:
        """Fill a row of each array for each chunk, whose group gets its own EDGES. Returns the edges and weight."""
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


class Entities(NamedTuple):
    rows: Rows
    bag_offsets: np.ndarray  # int64, by row, into bag_members; no row past its end is a bag
    bag_members: np.ndarray  # int32 rows
    max_norm: float  # 0 for none
    fixed_rows: int  # so many of the first rows take no step here
    fixed_sums: Any = None  # where their pushes go instead, if these sums are not empty


@helper
def bag_of(entities: Entities, node: int) -> tuple[int, int]:
    """Return where a node's features are listed: an empty range for a plain node."""
    if node + 1 < len(entities.bag_offsets):
        return entities.bag_offsets[node], entities.bag_offsets[node + 1]
    return 0, 0


@routine
def gather(entities: Entities, node: int, shift: int, out: int) -> None:
    """Write a node's vector at `out`. `shift` is the address of the global vector, or 0."""
    values, size = entities.rows.values, wide_size(entities.rows)
    start, stop = bag_of(entities, node)
    if start == stop:
        copy_row(values, out, row_address(values, node), 1.0, size)
    else:
        clear(out, size)
        for member in range(start, stop):
            row = row_address(values, entities.bag_members[member])
            for at in range(0, size, LINE_BYTES):
                store(out + at, fma(read(values, row, at, LINE), 1 / (stop - start), load(out + at, LINE)))
    if shift:
        add_scaled(out, shift, 1.0, size)


@helper
def step_node(entities: Entities, node: int, push: int, to_shift: int, rate: float) -> None:
    """Update the rows behind a node's vector, and add the push to the global vector's, if there is one."""
    size = wide_size(entities.rows)
    if to_shift:
        add_scaled(to_shift, push, 1.0, size)
    start, stop = bag_of(entities, node)
    if stop - start > 1:
        copy_scaled(push, push, 1 / (stop - start), size)
    for member in range(start, stop if stop > start else start + 1):
        row = int64(entities.bag_members[member]) if stop > start else node
        if row >= entities.fixed_rows:
            step_row(entities.rows, row, push, 1, rate)
            limit_length(entities.rows, row, entities.max_norm)
        elif len(entities.fixed_sums.slots):
            add_scaled(sum_for(entities.fixed_sums, row), push, 1.0, size)
