"""The settings and parameters passed to edge kernels, and functions that read and update a node's vector.

A node's vector is its row, or the mean of its features' rows if it is a bag, plus its type's global vector.
"""

from typing import Any, NamedTuple

import numpy as np

from nbgraph.backends.cpu.jit import helper, int64, routine
from nbgraph.backends.cpu.memory import LINE, LINE_BYTES
from nbgraph.backends.cpu.optimizers import Rows, limit_length, row_address, step_row, sum_for, wide_size
from nbgraph.backends.cpu.simd import fma, load, store
from nbgraph.backends.cpu.vector_math import add_scaled, clear, copy_row, copy_scaled, read
from nbgraph.methods.edges.cpu.operators import all_operators

ALL = -1  # as `Settings.negatives`: every node of the answers' type
operate, operate_backward = all_operators()


class Settings(NamedTuple):
    comparator: int
    bias: bool
    loss: int
    margin: float
    self_discount: float  # taken off the self-negative's score in a softmax
    n3: float
    negatives: int  # how many are drawn for each side of a chunk, or ALL
    from_batch: bool  # the chunk's own answers are negatives too
    self_negative: bool  # each query's own node is a negative too
    reciprocal: bool  # otherwise a chunk holds one relation, whose operator goes on the targets
    relation_loss: float
    dura: float


class Entities(NamedTuple):
    rows: Rows
    bag_offsets: np.ndarray  # int64, by row, into bag_members; no row past its end is a bag
    bag_members: np.ndarray  # int32 rows
    max_norm: float  # 0 for none
    fixed_rows: int  # this many rows at the start are shared with other trainers, and are not updated in place
    fixed_sums: Any = None  # where the pushes on those rows are summed; if it has no slots they are dropped


class Parameters(NamedTuple):
    entities: Entities
    relations: Rows  # with reciprocal relations, two neighbouring rows each
    operators: np.ndarray  # int64, by relation
    shifts: Rows  # a global vector for each type, or no rows


@helper
def relation_row(settings: Settings, relation: int, end: int) -> int:
    """Return a relation's row of `Parameters.relations`, on the side where `end` is the answer."""
    return 2 * relation + 1 - end if settings.reciprocal else relation


@helper
def _bag_of(entities: Entities, node: int) -> tuple[int, int]:
    """Return the range of `bag_members` that lists a node's features. It is empty unless the node is a bag."""
    if node + 1 < len(entities.bag_offsets):
        return entities.bag_offsets[node], entities.bag_offsets[node + 1]
    return 0, 0


@routine
def gather(entities: Entities, node: int, shift: int, out: int) -> None:
    """Write a node's vector at `out`. `shift` is the address of the global vector, or 0."""
    values, size = entities.rows.values, wide_size(entities.rows)
    start, stop = _bag_of(entities, node)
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
    """Update a node's row, or a bag's feature rows, by `push`. Also add `push` at `to_shift`, unless that is 0."""
    size = wide_size(entities.rows)
    if to_shift:
        add_scaled(to_shift, push, 1.0, size)
    start, stop = _bag_of(entities, node)
    if stop - start > 1:
        copy_scaled(push, push, 1 / (stop - start), size)
    for member in range(start, stop if stop > start else start + 1):
        row = int64(entities.bag_members[member]) if stop > start else node
        if row >= entities.fixed_rows:
            step_row(entities.rows, row, push, 1, rate)
            limit_length(entities.rows, row, entities.max_norm)
        elif len(entities.fixed_sums.slots):
            add_scaled(sum_for(entities.fixed_sums, row), push, 1.0, size)
