"""Trains an edge model on one thread, a chunk of edges at a time.

On each side of a chunk the queries share their negatives, so the scores, the pushes on the queries and the pushes on
the negatives are three matrix products. Nodes' rows are updated in place. The pushes on relations and global vectors
are only summed, for a separate step to apply.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from nbgraph.backends.cpu.dense import multiply, transpose
from nbgraph.backends.cpu.jit import Ints, helper, int64, kernel, pasted
from nbgraph.backends.cpu.memory import KeepsTotals, padded, zeros
from nbgraph.backends.cpu.optimizers import row_address, sum_for, wide_size
from nbgraph.backends.cpu.random import below, bits
from nbgraph.backends.cpu.simd import address_of, load_one, prefetch, store
from nbgraph.backends.cpu.vector_math import add_scaled, clear, copy_scaled, dot, prefetch_row
from nbgraph.methods.edges.cpu import scores as scoring
from nbgraph.methods.edges.cpu.chunks import FIRST_ROW, ROWS, TYPE, Chunk, EdgeIndex, load_chunk
from nbgraph.methods.edges.cpu.operators import NONE, penalize_cubes
from nbgraph.methods.edges.cpu.parameters import ALL, Parameters, Settings, gather, operate, operate_backward, step_node
from nbgraph.methods.edges.cpu.relation_terms import penalize_dura, predict_relations
from nbgraph.methods.edges.cpu.scores import Comparator, Scores, apply_loss, band_of, has_terms, prepare_backward
from nbgraph.methods.edges.cpu.workspace import ThreadState, Workspace, WorkspaceSize, new_workspaces
from nbgraph.options.operators import N3_BITS

ByName = Mapping[str, Any]  # a device's sums of pushes, by the name of the parameters that they are for
_AHEAD = 3  # how many rows ahead to prefetch


class Side(NamedTuple):
    """One side of a chunk: which end is the answer, and where its negatives come from."""

    end: int  # of the answers: 0 for sources, 1 for targets
    first_row: int  # negatives are drawn from `rows` rows of the table, starting here
    rows: int
    shift: int  # the address of the global vector of the answers' type, or 0
    to_shift: int
    first_drawn: int  # the entry of the first drawn negative
    drawn: int


class EdgeTrainer(KeepsTotals):
    """One thread's trainer of edges. Only the GPU's version, in ../cuda.py, uses `chunks` and `threads`."""

    def __init__(
        self, parameters: Parameters, settings: Settings, size: WorkspaceSize, chunks: int, sums: ByName, threads: int
    ) -> None:
        self._totals = [0.0] * 5  # the edges, loss, weight, regulariser and violators
        parameters = parameters._replace(entities=parameters.entities._replace(fixed_sums=sums["nodes"]))
        workspace, work = new_workspaces(size)
        terms, slopes = workspace.terms, workspace.slopes.ctypes.data
        comparator = Comparator(settings.comparator, settings.bias, terms.ctypes.data, terms.strides[0], slopes)
        ends, places = zeros(3, size.chunk, dtype=np.int32), zeros(size.chunk, dtype=np.int64)
        chunk = Chunk(ends, zeros(padded(size.chunk)), places)
        self._state = ThreadState(
            parameters, settings, comparator, workspace, work, chunk, sums["relation_rows"], sums["global_vectors"]
        )

    def train(self, index: EdgeIndex, turns: range, order_key: int, key: int, rate: float) -> None:
        """Train the chunks at positions `turns` of the order that `order_key` seeds. `key` seeds the negatives."""
        self._add(*_train(self._state, index, turns.start, turns.stop, order_key, key, rate))


@kernel
def _train(
    state: ThreadState, index: EdgeIndex, first_turn: int, last_turn: int, order_key: int, key: int, rate: float
) -> tuple[int, float, float, float, float]:
    parameters, settings, comparator, workspace, _, chunk, _, shift_sums = state
    entities, band, size = parameters.entities, len(workspace.ends) // 2, wide_size(parameters.entities.rows)
    edges, loss, weight, penalty, violators = 0, 0.0, 0.0, 0.0, 0.0
    for turn in range(first_turn, last_turn):
        group, count = load_chunk(index, turn, order_key, chunk)
        edges += count
        for place in range(count):
            weight += chunk.weights[place]
        for end in range(2):
            shift = _shift(parameters, index.groups[group, TYPE + end])
            for place in range(count):
                if place + _AHEAD < count:
                    ahead = row_address(entities.rows.values, chunk.ends[end, place + _AHEAD])
                    prefetch_row(ahead, entities.rows.values.strides[0])
                prefetch(row_address(entities.rows.state, chunk.ends[end, place]))
                gather(entities, int64(chunk.ends[end, place]), shift, row_address(workspace.ends, end * band + place))
                clear(row_address(workspace.end_pushes, end * band + place), size)
        for end in range(1, -1, -1):
            side, scores = _describe_side(state, index.groups, group, end, count)
            _choose_nodes(state, side, scores, bits(key, 2 * turn + end))
            _score(state, side, scores)
            ids, weights = address_of(workspace.ids), address_of(chunk.weights)
            side_loss, side_violators = apply_loss(
                settings.loss, settings.margin, settings.self_discount, scores, ids, weights
            )
            loss, violators = loss + side_loss, violators + side_violators
            scoring.compare_backward(comparator, scores)
            _push_bands(workspace, scores, settings.from_batch, entities.rows.floats, size)
            _step_drawn(state, side, scores, rate)
            penalty += _push_ends(state, side, scores)
            if settings.relation_loss:
                penalty += predict_relations(state, end, count)
            if settings.dura:
                penalty += penalize_dura(state, end, count)
        for end in range(2):
            to_shift = sum_for(shift_sums, index.groups[group, TYPE + end]) if len(parameters.shifts.values) else 0
            for place in range(count):
                push = row_address(workspace.end_pushes, end * band + place)
                step_node(entities, int64(chunk.ends[end, place]), push, to_shift, rate)
    return edges, loss, weight, penalty, violators


@helper
def _shift(parameters: Parameters, kind: int) -> int:
    """Return the address of a type's global vector, or 0 if the model has none."""
    return row_address(parameters.shifts.values, kind) if len(parameters.shifts.values) else 0


@pasted
def _describe_side(state: ThreadState, groups: Ints, group: int, end: int, count: int) -> tuple[Side, Scores]:
    """Build the `Side` and `Scores` for a chunk of `count` edges, with `end` (0 source, 1 target) as the answer."""
    parameters, settings, workspace = state.parameters, state.settings, state.workspace
    kind, rows, band = groups[group, TYPE + end], groups[group, ROWS + end], len(workspace.ends) // 2
    shift, drawn = _shift(parameters, kind), rows if settings.negatives == ALL else settings.negatives
    paired = 2 if settings.self_negative and kind == groups[group, TYPE + 1 - end] else 1
    first_drawn, from_batch = paired * band + count, count if settings.from_batch else 0
    to_shift = sum_for(state.shift_sums, kind) if shift else 0
    address, stride = address_of(workspace.scores), workspace.scores.strides[0]
    side = Side(end, groups[group, FIRST_ROW + end], rows, shift, to_shift, first_drawn, drawn)
    return side, Scores(address, stride, count, paired + from_batch + drawn, band, paired, first_drawn - from_batch)


@helper
def _relation(parameters: Parameters, settings: Settings, chunk: Chunk, place: int, end: int) -> tuple[int, int, int]:
    """Return (relation row, query's operator, answers' operator) for the edge at `place`, with `end` as the answer."""
    relation = int64(chunk.ends[2, place])
    operator = parameters.operators[relation]
    if settings.reciprocal:
        return 2 * relation + 1 - end, operator, NONE
    return (relation, NONE, operator) if end else (relation, operator, NONE)


@helper
def _end_in(scores: Scores, side: Side, band: int) -> int:
    """Return which end of the edges a band holds. The last band holds the answers."""
    return side.end if band == scores.paired else 1 - side.end


@pasted
def _choose_nodes(state: ThreadState, side: Side, scores: Scores, key: int) -> None:
    """Give each entry its node and that node's vector, drawing the negatives uniformly from the answers' type."""
    entities, settings, workspace, chunk = state.parameters.entities, state.settings, state.workspace, state.chunk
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
def _score(state: ThreadState, side: Side, scores: Scores) -> None:
    """Apply the operators to the entries, and fill in the scores of the queries against answers and negatives."""
    parameters, settings, comparator, workspace, _, chunk, _, _ = state
    floats, size = parameters.entities.rows.floats, wide_size(parameters.entities.rows)
    for band in range(1 + scores.paired):
        for place in range(scores.queries + (side.drawn if band == scores.paired else 0)):
            row, on_query, on_answers = _relation(parameters, settings, chunk, 0 if band else place, side.end)
            entry, operator = band * scores.band + place, on_answers if band else on_query
            vector = workspace.inputs[entry]
            if operator != NONE or scoring.alters_vectors(comparator):
                vector = row_address(workspace.altered, entry)
                relation = row_address(parameters.relations.values, row)
                operate(operator, relation, workspace.inputs[entry], vector, floats, size)
            workspace.vectors[entry] = vector
            if has_terms(comparator):
                scoring.prepare(comparator, entry, vector, size)
    for row in range(scores.paired):
        for place in range(scores.queries):
            product = dot(workspace.vectors[place], workspace.vectors[band_of(scores, row) + place], size)
            store(scores.address + row * scores.stride + 4 * place, product)
    vectors, across = address_of(workspace.vectors), address_of(workspace.across_rows)
    transpose(address_of(workspace.across), workspace.across.strides[0], vectors, scores.queries, floats)
    products, negatives = scores.address + scores.paired * scores.stride, vectors + 8 * scores.first_shared
    shared_rows = scores.rows - scores.paired
    multiply(products, scores.stride, shared_rows, scores.queries, floats, negatives, 0, 4, across, False, 0)
    scoring.compare(comparator, scores)


@pasted
def _push_bands(workspace: Workspace, scores: Scores, from_batch: bool, floats: int, size: int) -> None:
    """Backpropagate from the scores to the queries, their own nodes and the answers. `_step_drawn` adds the rest."""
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
    """Backpropagate `count` shared negatives' scores: add to the queries' pushes; write or `add` theirs at `out`."""
    row = scores.paired + first - scores.first_shared
    vectors, stride = address_of(workspace.vectors), workspace.pushes.strides[0]
    on_queries, columns, step = address_of(workspace.pushes), address_of(workspace.score_columns), scores.stride
    rows, negatives = address_of(workspace.score_rows) + 8 * row, vectors + 8 * first
    # In this order, because the first product fetches the negatives that the second reads.
    multiply(out, stride, count, floats, scores.queries, rows, 0, 4, vectors, add, 0 if add else negatives)
    multiply(on_queries, stride, scores.queries, floats, count, columns, row * step, step, negatives, True, 0)


@pasted
def _step_drawn(state: ThreadState, side: Side, scores: Scores, rate: float) -> None:
    """Update the drawn negatives and add their pushes on the queries, a block at a time while it is in the cache."""
    parameters, settings, comparator, workspace, _, chunk, sums, _ = state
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
def _push_ends(state: ThreadState, side: Side, scores: Scores) -> float:
    """Backpropagate through the comparator and operators to the edges' ends and relations. Add N3, and return it."""
    parameters, settings, comparator, workspace, _, chunk, sums, _ = state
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
