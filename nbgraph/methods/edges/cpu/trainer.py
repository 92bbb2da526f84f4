"""Training on edges, a chunk at a time.

Nodes' rows are updated in place. The pushes (negated gradients) on relations and global vectors are summed, for a
separate step to apply.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from nbgraph.backends.cpu.jit import Ints, helper, int64, kernel
from nbgraph.backends.cpu.memory import KeepsTotals, padded, zeros
from nbgraph.backends.cpu.optimizers import Sums, row_address, sum_for, wide_size
from nbgraph.backends.cpu.random import bits
from nbgraph.backends.cpu.simd import address_of, prefetch
from nbgraph.backends.cpu.vector_math import clear, prefetch_row
from nbgraph.methods.edges.cpu import relation_terms
from nbgraph.methods.edges.cpu import side as edge_workspace
from nbgraph.methods.edges.cpu.batches import FIRST_ROW, ROWS, TYPE, Chunk, EdgeIndex, gather, load_chunk, step_node
from nbgraph.methods.edges.cpu.relation_terms import RelationWork, new_relation_work, penalize_dura, predict_relations
from nbgraph.methods.edges.cpu.scores import Comparator, Scores, apply_loss, compare_backward
from nbgraph.methods.edges.cpu.side import (
    ALL,
    Parameters,
    Settings,
    Side,
    Workspace,
    WorkspaceSize,
    enter,
    new_workspace,
    push_bands,
    push_ends,
    score,
    step_drawn,
)

ByName = Mapping[str, Any]  # a device's sums, by the name of what they push
_AHEAD = 3  # rows


def workspace_bytes(size: WorkspaceSize) -> int:
    def unallocated(*shape: int, dtype: Any = np.float32) -> np.ndarray:
        return np.broadcast_to(dtype(0), shape)

    arrays = *edge_workspace.lay_out(size, unallocated), *relation_terms.lay_out(size, unallocated)
    return sum(array.nbytes for array in arrays)


class EdgeTrainer(KeepsTotals):
    """One thread's trainer of edges. A call trains up to `chunks`; a GPU loads them with so many `threads`."""

    def __init__(
        self, parameters: Parameters, settings: Settings, size: WorkspaceSize, chunks: int, sums: ByName, threads: int
    ) -> None:
        self._parameters = parameters._replace(entities=parameters.entities._replace(fixed_sums=sums["nodes"]))
        self._settings, self._workspace, self._work = settings, new_workspace(size), new_relation_work(size)
        self._totals = [0.0] * 5  # the edges, loss, weight, regulariser and violators
        terms, slopes = self._workspace.terms, self._workspace.slopes.ctypes.data
        self._comparator = Comparator(settings.comparator, settings.bias, terms.ctypes.data, terms.strides[0], slopes)
        ends, places = zeros(3, size.chunk, dtype=np.int32), zeros(size.chunk, dtype=np.int64)
        self._chunk = Chunk(ends, zeros(padded(size.chunk)), places)
        self._sums = sums["relation_rows"], sums["global_vectors"]

    def train(self, index: EdgeIndex, turns: range, order_key: int, key: int, rate: float) -> None:
        state = self._parameters, self._settings, self._comparator, self._workspace, self._work, self._sums
        self._add(*_train(*state, index, self._chunk, turns.start, turns.stop, order_key, key, rate))


@kernel
def _train(
    parameters: Parameters,
    settings: Settings,
    comparator: Comparator,
    workspace: Workspace,
    work: RelationWork,
    sums: tuple[Sums, ...],
    index: EdgeIndex,
    chunk: Chunk,
    first_turn: int,
    last_turn: int,
    order_key: int,
    key: int,
    rate: float,
) -> tuple[int, float, float, float, float]:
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
            side, scores = _lay_out(parameters, settings, workspace, sums[1], index.groups, group, end, count)
            enter(entities, settings, workspace, chunk, side, scores, bits(key, 2 * turn + end))
            score(parameters, settings, comparator, workspace, chunk, side, scores)
            ids, weights = address_of(workspace.ids), address_of(chunk.weights)
            side_loss, side_violators = apply_loss(
                settings.loss, settings.margin, settings.self_discount, scores, ids, weights
            )
            loss, violators = loss + side_loss, violators + side_violators
            compare_backward(comparator, scores)
            push_bands(workspace, scores, settings.from_batch, entities.rows.floats, size)
            step_drawn(parameters, settings, comparator, workspace, sums[0], chunk, side, scores, rate)
            penalty += push_ends(parameters, settings, comparator, workspace, sums[0], chunk, side, scores)
            if settings.relation_loss:
                penalty += predict_relations(parameters, settings, workspace, work, sums[0], chunk, end, count)
            if settings.dura:
                penalty += penalize_dura(parameters, settings, workspace, work, sums[0], chunk, end, count)
        for end in range(2):
            to_shift = sum_for(sums[1], index.groups[group, TYPE + end]) if len(parameters.shifts.values) else 0
            for place in range(count):
                push = row_address(workspace.end_pushes, end * band + place)
                step_node(entities, int64(chunk.ends[end, place]), push, to_shift, rate)
    return edges, loss, weight, penalty, violators


@helper
def _shift(parameters: Parameters, kind: int) -> int:
    return row_address(parameters.shifts.values, kind) if len(parameters.shifts.values) else 0


@helper
def _lay_out(
    parameters: Parameters,
    settings: Settings,
    workspace: Workspace,
    shift_sums: Sums,
    groups: Ints,
    group: int,
    end: int,
    count: int,
) -> tuple[Side, Scores]:
    """Describe the side on which this end is the answer."""
    kind, rows, band = groups[group, TYPE + end], groups[group, ROWS + end], len(workspace.ends) // 2
    shift, drawn = _shift(parameters, kind), rows if settings.negatives == ALL else settings.negatives
    paired = 2 if settings.self_negative and kind == groups[group, TYPE + 1 - end] else 1
    first_drawn, from_batch = paired * band + count, count if settings.from_batch else 0
    to_shift = sum_for(shift_sums, kind) if shift else 0
    address, stride = address_of(workspace.scores), workspace.scores.strides[0]
    side = Side(end, groups[group, FIRST_ROW + end], rows, shift, to_shift, first_drawn, drawn)
    return side, Scores(address, stride, count, paired + from_batch + drawn, band, paired, first_drawn - from_batch)
