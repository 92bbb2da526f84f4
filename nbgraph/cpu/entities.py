"""A node's vector in an edge model: its row or its features' mean, plus its type's global vector."""

from typing import Any, NamedTuple

import numpy as np

from nbgraph.cpu.jit import helper, int64, routine
from nbgraph.cpu.memory import LINE, LINE_BYTES
from nbgraph.cpu.narrow import copy_row, read
from nbgraph.cpu.optimizers import Rows, limit_length, row_address, step_row, sum_for, wide_size
from nbgraph.cpu.simd import fma, load, store
from nbgraph.cpu.vector_math import add_scaled, clear, copy_scaled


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
