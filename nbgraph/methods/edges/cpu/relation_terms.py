"""Two further terms of an edge model's loss: relation prediction (Chen et al. 2021) and DURA (Zhang et al. 2020).

Both see an edge as x, the end that the operator changes, and y, the other. They add to the pushes (negated gradients)
on the ends and the relations, and return their value.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from nbgraph.backends.cpu.dense import TILE, multiply, transpose
from nbgraph.backends.cpu.jit import helper, int64, pasted
from nbgraph.backends.cpu.memory import LINE, LINE_BYTES, padded, zeros
from nbgraph.backends.cpu.optimizers import Sums, row_address, sum_for, wide_size
from nbgraph.backends.cpu.simd import address_of, fma, load, load_one, splat, store, total
from nbgraph.backends.cpu.vector_math import add_scaled, clear, copy_scaled, dot
from nbgraph.methods.edges.cpu.batches import Chunk
from nbgraph.methods.edges.cpu.operators import LINEAR
from nbgraph.methods.edges.cpu.scores import SOFTMAX, Scores, apply_loss
from nbgraph.methods.edges.cpu.side import (
    Parameters,
    Settings,
    Workspace,
    WorkspaceSize,
    addresses,
    operate,
    operate_backward,
)

OF_ENDS, OF_IMAGES = 0.5, 1.5  # DURA's weights on the ends' squared norms, and on those of what the operator makes


class RelationWork(NamedTuple):
    """Arrays of addresses are int64."""

    features: (
        np.ndarray
    )  # by edge, shaped like a relation: what its score is the product with. Then the pushes on those
    feature_rows: np.ndarray
    across: np.ndarray  # the features, transposed
    across_rows: np.ndarray
    scores: np.ndarray  # the true relation's row, and then one for each relation
    score_rows: np.ndarray
    score_columns: np.ndarray
    ids: np.ndarray  # int32: each edge's relation, and from the middle of `score_columns` on, every relation
    relation_rows: np.ndarray
    pushes: np.ndarray  # on the relations
    spare: np.ndarray  # four vectors, the first of them always zeros


def new_relation_work(size: WorkspaceSize) -> RelationWork:
    work = lay_out(size, zeros)
    work.feature_rows[:], work.across_rows[:] = addresses(work.features), addresses(work.across)
    work.score_rows[:], work.relation_rows[:] = addresses(work.scores), work.pushes.ctypes.data
    work.score_columns[:] = work.scores.ctypes.data + 4 * np.arange(len(work.score_columns))
    work.ids[len(work.score_columns) :] = np.arange(size.relations)
    return work


def lay_out(size: WorkspaceSize, new: Callable[..., np.ndarray]) -> RelationWork:
    lanes, width = padded(size.chunk + TILE) | LINE, padded(size.relation_floats * bool(size.relations)) | LINE
    return RelationWork(
        features=new(lanes, width),
        feature_rows=new(lanes, dtype=np.int64),
        across=new(width, lanes),
        across_rows=new(width, dtype=np.int64),
        scores=new(1 + size.relations + TILE, lanes),
        score_rows=new(1 + size.relations + TILE, dtype=np.int64),
        score_columns=new(lanes, dtype=np.int64),
        ids=new(lanes + size.relations, dtype=np.int32),
        relation_rows=new(size.relations + TILE, dtype=np.int64),
        pushes=new(size.relations + TILE, width),
        spare=new(4, padded(size.floats)),
    )


@helper
def _row_of(settings: Settings, relation: int, end: int) -> int:
    return 2 * relation + 1 - end if settings.reciprocal else relation


@helper
def _ends(settings: Settings, workspace: Workspace, end: int, place: int) -> tuple[int, int, int, int]:
    """Return the addresses of x and y, and of the pushes on them."""
    band, changed = len(workspace.ends) // 2, 1 - end if settings.reciprocal else 1
    x, y, ends, pushes = changed * band + place, (1 - changed) * band + place, workspace.ends, workspace.end_pushes
    return row_address(ends, x), row_address(ends, y), row_address(pushes, x), row_address(pushes, y)


@pasted
def predict_relations(
    parameters: Parameters,
    settings: Settings,
    workspace: Workspace,
    work: RelationWork,
    sums: Sums,
    chunk: Chunk,
    end: int,
    edges: int,
) -> float:
    """Add a softmax over the relations, given both ends. A score is linear in the relation, and so all of them, and the
    pushes back, are matrix products. The relations share one operator.
    """
    floats, size = parameters.entities.rows.floats, wide_size(parameters.entities.rows)
    depth, width = parameters.relations.floats, parameters.relations.values.strides[0]
    operator, count, unwanted = parameters.operators[0], len(parameters.operators), row_address(work.spare, 1)
    rows, first, stride = address_of(work.relation_rows), address_of(work.scores), work.scores.strides[0]
    for relation in range(count):
        work.relation_rows[relation] = row_address(parameters.relations.values, _row_of(settings, relation, end))
    for place in range(edges):
        x, y, _, _ = _ends(settings, workspace, end, place)
        work.ids[place] = chunk.ends[2, place]
        clear(work.feature_rows[place], width)
        clear(unwanted, size)
        operate_backward(operator, work.relation_rows[0], x, y, work.feature_rows[place], unwanted, floats, size)
    transpose(address_of(work.across), work.across.strides[0], address_of(work.feature_rows), edges, depth)
    multiply(first + stride, stride, count, edges, depth, rows, 0, 4, address_of(work.across_rows), False, 0)
    for place in range(edges):
        work.scores[0, place] = work.scores[1 + work.ids[place], place]
    scores = Scores(first, stride, edges, 1 + count, 0, 1, len(work.score_columns))
    loss, _ = apply_loss(SOFTMAX, 0.0, 0.0, scores, address_of(work.ids), address_of(chunk.weights))
    for place in range(edges):
        work.scores[1 + work.ids[place], place] = work.scores[0, place]
    features, step, weight = address_of(work.feature_rows), work.pushes.strides[0], settings.relation_loss
    multiply(
        address_of(work.pushes), step, count, depth, edges, address_of(work.score_rows) + 8, 0, 4, features, False, 0
    )
    for relation in range(count):
        add_scaled(sum_for(sums, _row_of(settings, relation, end)), row_address(work.pushes, relation), weight, width)
    columns = address_of(work.score_columns)
    multiply(address_of(work.features), step, edges, depth, count, columns, stride, stride, rows, False, 0)
    for place in range(edges):  # the push on a feature acts on x and y as a relation would
        x, y, to_x, to_y = _ends(settings, workspace, end, place)
        operate(operator, work.feature_rows[place], x, unwanted, floats, size)
        add_scaled(to_y, unwanted, weight, size)
        copy_scaled(unwanted, y, weight, size)
        operate_backward(operator, work.feature_rows[place], x, unwanted, address_of(work.pushes), to_x, floats, size)
    return weight * loss


@pasted
def penalize_dura(
    parameters: Parameters,
    settings: Settings,
    workspace: Workspace,
    work: RelationWork,
    sums: Sums,
    chunk: Chunk,
    end: int,
    edges: int,
) -> float:
    """Add the squared norms of x and y, of the operator's image of x, and of its transpose's image of y."""
    floats, size = parameters.entities.rows.floats, wide_size(parameters.entities.rows)
    nothing, image, back, spare = (
        address_of(work.spare),
        row_address(work.spare, 1),
        row_address(work.spare, 2),
        row_address(work.spare, 3),
    )
    penalty = 0.0
    for place in range(edges):
        relation, weight = int64(chunk.ends[2, place]), settings.dura * chunk.weights[place]
        operator, row, factor = (
            parameters.operators[relation],
            _row_of(settings, relation, end),
            -2 * OF_IMAGES * weight,
        )
        own, to_own = row_address(parameters.relations.values, row), sum_for(sums, row)
        x, y, to_x, to_y = _ends(settings, workspace, end, place)
        clear(back, size)
        if operator == LINEAR:
            _both_images(own + size, x, y, image, back, floats, size)
            _push_images(own + size, to_own + size, x, y, to_x, to_y, image, back, factor, floats, size)
        else:
            operate(operator, own, x, image, floats, size)
            operate_backward(operator, own, nothing, y, to_own, back, floats, size)
            copy_scaled(spare, image, factor, size)
            operate_backward(operator, own, x, spare, to_own, to_x, floats, size)
            operate(operator, own, back, spare, floats, size)
            add_scaled(to_y, spare, factor, size)
            copy_scaled(spare, y, factor, size)
            operate_backward(operator, own, back, spare, to_own, row_address(workspace.spare, 0), floats, size)
        penalty += weight * OF_ENDS * (dot(x, x, size) + dot(y, y, size))
        penalty += weight * OF_IMAGES * (dot(image, image, size) + dot(back, back, size))
        add_scaled(to_x, x, -2 * OF_ENDS * weight, size)
        add_scaled(to_y, y, -2 * OF_ENDS * weight, size)
    return penalty


@helper
def _both_images(matrix: int, x: int, y: int, image: int, back: int, floats: int, size: int) -> None:
    """A matrix is large, so each of these two goes through it once."""
    for index in range(floats):
        row, factor, products = matrix + index * size, load_one(y + 4 * index), splat(0, LINE)
        for at in range(0, size, LINE_BYTES):
            values = load(row + at, LINE)
            products = fma(values, load(x + at, LINE), products)
            store(back + at, fma(values, factor, load(back + at, LINE)))
        store(image + 4 * index, total(products))


@helper
def _push_images(
    matrix: int,
    to_matrix: int,
    x: int,
    y: int,
    to_x: int,
    to_y: int,
    image: int,
    back: int,
    factor: float,
    floats: int,
    size: int,
) -> None:
    for index in range(floats):
        row, to_row, products = matrix + index * size, to_matrix + index * size, splat(0, LINE)
        of_x, of_back = splat(factor * load_one(image + 4 * index), LINE), splat(factor * load_one(y + 4 * index), LINE)
        for at in range(0, size, LINE_BYTES):
            values, backs = load(row + at, LINE), load(back + at, LINE)
            products = fma(values, backs, products)
            store(to_x + at, fma(values, of_x, load(to_x + at, LINE)))
            store(to_row + at, fma(backs, of_back, fma(load(x + at, LINE), of_x, load(to_row + at, LINE))))
        store(to_y + 4 * index, load_one(to_y + 4 * index) + factor * total(products))
