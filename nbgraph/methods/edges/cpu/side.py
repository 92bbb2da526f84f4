"""The memory in which one thread trains a chunk of edges.

One side of a chunk of edges: queries made from one end, scored against the other end and against negatives.

The queries share their negatives, so the scores, the pushes on the queries and the pushes on the negatives are three
matrix products. A `push` is a negated gradient.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from nbgraph.backends.cpu.dense import TILE, multiply, transpose
from nbgraph.backends.cpu.jit import helper, int64, pasted
from nbgraph.backends.cpu.memory import LINE, padded, zeros
from nbgraph.backends.cpu.optimizers import Rows, Sums, row_address, sum_for, wide_size
from nbgraph.backends.cpu.random import below, bits
from nbgraph.backends.cpu.simd import address_of, load_one, prefetch, store
from nbgraph.backends.cpu.vector_math import add_scaled, clear, copy_scaled, dot, prefetch_row
from nbgraph.methods.edges.cpu.batches import Chunk, Entities, gather, step_node
from nbgraph.methods.edges.cpu.operators import NONE, all_operators, penalize_cubes
from nbgraph.methods.edges.cpu.scores import (
    TERMS,
    Comparator,
    Scores,
    alters_vectors,
    band_of,
    compare,
    has_terms,
    prepare,
    prepare_backward,
)
from nbgraph.options.operators import N3_BITS

_BLOCK_FLOATS = 24_000  # a block of negatives and its pushes should stay in the L2 cache

ALL = -1  # as a number of negatives
_AHEAD = 3  # rows
operate, operate_backward = all_operators()


class Workspace(NamedTuple):
    """Entries are as in scores.py. Arrays of addresses are int64."""

    ends: np.ndarray  # the vectors of the chunk's sources, then from the middle on its targets'
    end_pushes: np.ndarray
    gathered: np.ndarray  # drawn negatives' vectors, where the table's rows cannot be read in place
    altered: np.ndarray  # by entry: its vector, where an operator or the comparator changes it
    ids: np.ndarray  # int32, by entry: its node
    inputs: np.ndarray  # by entry: the address of its vector before any such change
    vectors: np.ndarray  # and after
    terms: np.ndarray
    scores: np.ndarray
    slopes: np.ndarray
    score_rows: np.ndarray  # addresses
    score_columns: np.ndarray
    across: np.ndarray  # the queries, transposed
    across_rows: np.ndarray
    pushes: np.ndarray  # by entry, up to the drawn negatives
    block_pushes: np.ndarray  # for a block of drawn negatives
    spare: np.ndarray  # one row


class WorkspaceSize(NamedTuple):
    chunk: int
    drawn: int  # negatives
    floats: int
    gathers: bool
    alters: bool  # the negatives
    has_slopes: bool
    relations: int = 0  # to tell apart, under relation prediction
    relation_floats: int = 0


def new_workspace(size: WorkspaceSize) -> Workspace:
    workspace = lay_out(size, zeros)
    workspace.vectors[:] = workspace.spare.ctypes.data  # the product reads a few entries past the last
    workspace.score_rows[:] = addresses(workspace.scores)
    workspace.score_columns[:] = workspace.scores.ctypes.data + 4 * np.arange(len(workspace.score_columns))
    workspace.across_rows[:] = addresses(workspace.across)
    return workspace


def lay_out(size: WorkspaceSize, new: Callable[..., np.ndarray]) -> Workspace:
    queries = padded(size.chunk + TILE)
    entries = 3 * queries + size.drawn + LINE
    score_rows = 2 + size.chunk + size.drawn + TILE
    # An odd number of cache lines from row to row spreads a column over all of the cache's sets.
    width, lanes = padded(size.floats) | LINE, queries | LINE
    return Workspace(
        ends=new(2 * queries, width),
        end_pushes=new(2 * queries, width),
        gathered=new(size.drawn * size.gathers, width),
        altered=new(3 * queries + size.drawn * size.alters, width),
        ids=new(entries, dtype=np.int32),
        inputs=new(entries, dtype=np.int64),
        vectors=new(entries, dtype=np.int64),
        terms=new(TERMS, entries),
        scores=new(score_rows, lanes),
        slopes=new(score_rows * size.has_slopes, lanes),
        score_rows=new(score_rows, dtype=np.int64),
        score_columns=new(lanes, dtype=np.int64),
        across=new(width, lanes),
        across_rows=new(width, dtype=np.int64),
        pushes=new(3 * queries + TILE, width),
        block_pushes=new(TILE * min(20, max(4, _BLOCK_FLOATS // width // TILE)), width),
        spare=new(1, width),
    )


def addresses(matrix: np.ndarray) -> np.ndarray:
    return matrix.ctypes.data + matrix.strides[0] * np.arange(len(matrix))


class Settings(NamedTuple):
    comparator: int
    bias: bool
    loss: int
    margin: float
    self_discount: float  # taken off the self-negative's score in a softmax
    n3: float
    negatives: int  # drawn for a chunk and end, or ALL
    from_batch: bool  # the chunk's own answers are negatives too
    self_negative: bool  # and so is each query's own node
    reciprocal: bool  # otherwise a chunk holds one relation, whose operator goes on the targets
    relation_loss: float
    dura: float


class Parameters(NamedTuple):
    entities: Entities
    relations: Rows  # with reciprocal relations, two neighbouring rows each
    operators: np.ndarray  # int64, by relation
    shifts: Rows  # a global vector for each type, or no rows


class Side(NamedTuple):
    end: int  # of the answers: 0 for sources, 1 for targets
    first_row: int  # of their type
    rows: int
    shift: int  # the address of their global vector, or 0
    to_shift: int
    first_drawn: int  # an entry
    drawn: int


@helper
def _relation(parameters: Parameters, settings: Settings, chunk: Chunk, place: int, end: int) -> tuple[int, int, int]:
    """Return an edge's relation row when this end is the answer, and the operators on its query and answers."""
    relation = int64(chunk.ends[2, place])
    operator = parameters.operators[relation]
    if settings.reciprocal:
        return 2 * relation + 1 - end, operator, NONE
    return (relation, NONE, operator) if end else (relation, operator, NONE)


@helper
def _end_in(scores: Scores, side: Side, band: int) -> int:
    return side.end if band == scores.paired else 1 - side.end


@pasted
def enter(
    entities: Entities, settings: Settings, workspace: Workspace, chunk: Chunk, side: Side, scores: Scores, key: int
) -> None:
    """Give each entry its node, drawing the negatives uniformly from the answers' type."""
    for band in range(1 + scores.paired):
        end = _end_in(scores, side, band)
        for place in range(scores.queries):
            workspace.ids[band * scores.band + place] = chunk.ends[end, place]
            workspace.inputs[band * scores.band + place] = row_address(workspace.ends, end * scores.band + place)
    for number in range(side.drawn):
        entry = side.first_drawn + number
        node = side.first_row + (number if settings.negatives == ALL else below(bits(key, number), side.rows))
        workspace.ids[entry] = node
        workspace.inputs[entry] = row_address(entities.rows.values, node)
        prefetch(workspace.inputs[entry])
    for number in range(side.drawn if len(workspace.gathered) else 0):
        entry = side.first_drawn + number
        if number + _AHEAD < side.drawn:
            prefetch_row(workspace.inputs[entry + _AHEAD], entities.rows.values.strides[0])
        workspace.inputs[entry] = row_address(workspace.gathered, number)
        gather(entities, int64(workspace.ids[entry]), side.shift, workspace.inputs[entry])


@pasted
def score(
    parameters: Parameters,
    settings: Settings,
    comparator: Comparator,
    workspace: Workspace,
    chunk: Chunk,
    side: Side,
    scores: Scores,
) -> None:
    floats, size = parameters.entities.rows.floats, wide_size(parameters.entities.rows)
    for band in range(1 + scores.paired):
        for place in range(scores.queries + (side.drawn if band == scores.paired else 0)):
            row, on_query, on_answers = _relation(parameters, settings, chunk, 0 if band else place, side.end)
            entry, operator = band * scores.band + place, on_answers if band else on_query
            vector = workspace.inputs[entry]
            if operator != NONE or alters_vectors(comparator):
                vector = row_address(workspace.altered, entry)
                relation = row_address(parameters.relations.values, row)
                operate(operator, relation, workspace.inputs[entry], vector, floats, size)
            workspace.vectors[entry] = vector
            if has_terms(comparator):
                prepare(comparator, entry, vector, size)
    for row in range(scores.paired):
        for place in range(scores.queries):
            product = dot(workspace.vectors[place], workspace.vectors[band_of(scores, row) + place], size)
            store(scores.address + row * scores.stride + 4 * place, product)
    vectors, across = address_of(workspace.vectors), address_of(workspace.across_rows)
    transpose(address_of(workspace.across), workspace.across.strides[0], vectors, scores.queries, floats)
    products, negatives = scores.address + scores.paired * scores.stride, vectors + 8 * scores.first_shared
    shared_rows = scores.rows - scores.paired
    multiply(products, scores.stride, shared_rows, scores.queries, floats, negatives, 0, 4, across, False, 0)
    compare(comparator, scores)


@pasted
def push_bands(workspace: Workspace, scores: Scores, from_batch: bool, floats: int, size: int) -> None:
    """Start the pushes on the bands' entries, with all but what the drawn negatives add."""
    for place in range(scores.queries):
        clear(row_address(workspace.pushes, place), size)
        for row in range(scores.paired):
            factor, other = load_one(scores.address + row * scores.stride + 4 * place), band_of(scores, row) + place
            add_scaled(row_address(workspace.pushes, place), workspace.vectors[other], factor, size)
            copy_scaled(row_address(workspace.pushes, other), workspace.vectors[place], factor, size)
    if from_batch:
        answers = band_of(scores, 0)
        _multiply_back(workspace, scores, answers, scores.queries, floats, row_address(workspace.pushes, answers), True)


@pasted
def _multiply_back(
    workspace: Workspace, scores: Scores, first: int, count: int, floats: int, out: int, add: bool
) -> None:
    """Add some shared negatives' part to the pushes on the queries, and write or add their own at `out`."""
    row = scores.paired + first - scores.first_shared
    vectors, stride = address_of(workspace.vectors), workspace.pushes.strides[0]
    on_queries, columns, step = address_of(workspace.pushes), address_of(workspace.score_columns), scores.stride
    rows, negatives = address_of(workspace.score_rows) + 8 * row, vectors + 8 * first
    # In this order, because the first product fetches the negatives that the second reads.
    multiply(out, stride, count, floats, scores.queries, rows, 0, 4, vectors, add, 0 if add else negatives)
    multiply(on_queries, stride, scores.queries, floats, count, columns, row * step, step, negatives, True, 0)


@pasted
def step_drawn(
    parameters: Parameters,
    settings: Settings,
    comparator: Comparator,
    workspace: Workspace,
    sums: Sums,
    chunk: Chunk,
    side: Side,
    scores: Scores,
    rate: float,
) -> None:
    """Push the queries by the drawn negatives and update those, a block at a time while it is in the cache."""
    entities, block, stop = parameters.entities, len(workspace.block_pushes), side.first_drawn + side.drawn
    floats, size, spare = entities.rows.floats, wide_size(entities.rows), address_of(workspace.spare)
    row, _, operator = _relation(parameters, settings, chunk, 0, side.end)
    relation, to_relation = row_address(parameters.relations.values, row), sum_for(sums, row) if operator else 0
    for first in range(side.first_drawn, stop, block):
        taken = block if first + block < stop else stop - first
        _multiply_back(workspace, scores, first, taken, floats, address_of(workspace.block_pushes), False)
        for entry in range(first, first + taken):
            prefetch(row_address(entities.rows.state, workspace.ids[entry + _AHEAD]))
            push = row_address(workspace.block_pushes, entry - first)
            if has_terms(comparator):
                prepare_backward(comparator, entry, workspace.vectors[entry], push, size)
            if operator != NONE:
                clear(spare, size)
                operate_backward(operator, relation, workspace.inputs[entry], push, to_relation, spare, floats, size)
                push = spare
            step_node(entities, int64(workspace.ids[entry]), push, side.to_shift, rate)


@pasted
def push_ends(
    parameters: Parameters,
    settings: Settings,
    comparator: Comparator,
    workspace: Workspace,
    sums: Sums,
    chunk: Chunk,
    side: Side,
    scores: Scores,
) -> float:
    """Carry the pushes on the bands back to the ends and the relations. Returns the N3 penalty."""
    floats, size = parameters.entities.rows.floats, wide_size(parameters.entities.rows)
    penalty = 0.0
    for place in range(scores.queries):
        row, on_query, on_answers = _relation(parameters, settings, chunk, place, side.end)
        either, n3 = on_query + on_answers, settings.n3 * chunk.weights[place]
        relation, to_relation = row_address(parameters.relations.values, row), sum_for(sums, row) if either else 0
        for band in range(1 + scores.paired):
            entry, operator = band * scores.band + place, on_answers if band else on_query
            push = row_address(workspace.pushes, entry)
            to_end = row_address(workspace.end_pushes, _end_in(scores, side, band) * scores.band + place)
            if has_terms(comparator):
                prepare_backward(comparator, entry, workspace.vectors[entry], push, size)
            if operator == NONE:
                add_scaled(to_end, push, 1.0, size)
            else:
                operate_backward(operator, relation, workspace.inputs[entry], push, to_relation, to_end, floats, size)
            if n3 > 0 and (band == 0 or band == scores.paired):
                penalty += penalize_cubes(either, workspace.inputs[entry], to_end, n3, size)
        if n3 > 0 and N3_BITS >> either & 1:
            penalty += penalize_cubes(either, relation, to_relation, n3, size)
    return penalty
