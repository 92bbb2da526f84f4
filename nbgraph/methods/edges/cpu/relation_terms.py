"""Two optional terms of an edge model's loss: relation prediction (Chen et al. 2021) and DURA (Zhang et al. 2020).

An edge's x is the end that the operator changes, and its y is the other. Each term covers one side of a chunk, adds to
the pushes on the ends and on the relations, and returns its value.
"""

from nbgraph.backends.cpu.dense import multiply, transpose
from nbgraph.backends.cpu.jit import helper, int64, pasted
from nbgraph.backends.cpu.memory import LINE, LINE_BYTES
from nbgraph.backends.cpu.optimizers import row_address, sum_for, wide_size
from nbgraph.backends.cpu.simd import address_of, fma, load, load_one, splat, store, total
from nbgraph.backends.cpu.vector_math import add_scaled, clear, copy_scaled, dot
from nbgraph.methods.edges.cpu.operators import LINEAR
from nbgraph.methods.edges.cpu.parameters import Settings, operate, operate_backward, relation_row
from nbgraph.methods.edges.cpu.scores import SOFTMAX, Scores, apply_loss
from nbgraph.methods.edges.cpu.workspace import ThreadState, Workspace

OF_ENDS, OF_IMAGES = 0.5, 1.5  # DURA's weights on the ends' squared norms, and on those of their images
Ends = tuple[int, int, int, int]  # the addresses of x and y, and of the pushes on them


@helper
def _ends(settings: Settings, workspace: Workspace, end: int, place: int) -> Ends:
    band, changed = len(workspace.ends) // 2, 1 - end if settings.reciprocal else 1
    x, y = changed * band + place, (1 - changed) * band + place
    ends, pushes = workspace.ends, workspace.end_pushes
    return row_address(ends, x), row_address(ends, y), row_address(pushes, x), row_address(pushes, y)


@pasted
def predict_relations(state: ThreadState, end: int, edges: int) -> float:
    """Add the loss of a softmax over the relations, given both ends. All relations must have the same operator.

    A score is linear in the relation's parameters, so the scores and their gradients are matrix products.
    """
    parameters, settings, _, workspace, work, chunk, sums, _ = state
    floats, size = parameters.entities.rows.floats, wide_size(parameters.entities.rows)
    depth, width = parameters.relations.floats, parameters.relations.values.strides[0]
    operator, count, unwanted = parameters.operators[0], len(parameters.operators), row_address(work.spare, 1)
    rows, first, stride = address_of(work.relation_rows), address_of(work.scores), work.scores.strides[0]
    for relation in range(count):
        work.relation_rows[relation] = row_address(parameters.relations.values, relation_row(settings, relation, end))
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
    on_scores = address_of(work.score_rows) + 8  # past row 0, which repeats the true relations' scores
    multiply(address_of(work.pushes), step, count, depth, edges, on_scores, 0, 4, features, False, 0)
    for relation in range(count):
        to_relation = sum_for(sums, relation_row(settings, relation, end))
        add_scaled(to_relation, row_address(work.pushes, relation), weight, width)
    columns = address_of(work.score_columns)
    multiply(address_of(work.features), step, edges, depth, count, columns, stride, stride, rows, False, 0)
    for place in range(edges):  # backpropagate to x and y by applying each feature's push as if it were a relation
        x, y, to_x, to_y = _ends(settings, workspace, end, place)
        operate(operator, work.feature_rows[place], x, unwanted, floats, size)
        add_scaled(to_y, unwanted, weight, size)
        copy_scaled(unwanted, y, weight, size)
        operate_backward(operator, work.feature_rows[place], x, unwanted, address_of(work.pushes), to_x, floats, size)
    return weight * loss


@pasted
def penalize_dura(state: ThreadState, end: int, edges: int) -> float:
    """Add the squared norms of x and y, of the operator applied to x (`image`), and of its transpose to y (`back`)."""
    parameters, settings, _, workspace, work, chunk, sums, _ = state
    floats, size = parameters.entities.rows.floats, wide_size(parameters.entities.rows)
    nothing, spare = address_of(work.spare), row_address(work.spare, 3)
    image, back = row_address(work.spare, 1), row_address(work.spare, 2)
    penalty = 0.0
    for place in range(edges):
        relation, weight = int64(chunk.ends[2, place]), settings.dura * chunk.weights[place]
        operator, row = parameters.operators[relation], relation_row(settings, relation, end)
        factor = -2 * OF_IMAGES * weight
        own, to_own = row_address(parameters.relations.values, row), sum_for(sums, row)
        x, y, to_x, to_y = _ends(settings, workspace, end, place)
        clear(back, size)
        if operator == LINEAR:
            _both_images(own + size, x, y, image, back, floats, size)
            _push_images(own + size, to_own + size, (x, y, to_x, to_y), image, back, factor, floats, size)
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
    """Compute `image` = matrix @ x and `back` += y @ matrix in one pass over the matrix, since it is large."""
    for index in range(floats):
        row, factor, products = matrix + index * size, load_one(y + 4 * index), splat(0, LINE)
        for at in range(0, size, LINE_BYTES):
            values = load(row + at, LINE)
            products = fma(values, load(x + at, LINE), products)
            store(back + at, fma(values, factor, load(back + at, LINE)))
        store(image + 4 * index, total(products))


@helper
def _push_images(
    matrix: int, to_matrix: int, ends: Ends, image: int, back: int, factor: float, floats: int, size: int
) -> None:
    """Backpropagate the pushes `factor * image` and `factor * back` to x, y and the matrix, in one pass over it."""
    x, y, to_x, to_y = ends
    for index in range(floats):
        row, to_row, products = matrix + index * size, to_matrix + index * size, splat(0, LINE)
        of_x, of_back = splat(factor * load_one(image + 4 * index), LINE), splat(factor * load_one(y + 4 * index), LINE)
        for at in range(0, size, LINE_BYTES):
            values, backs = load(row + at, LINE), load(back + at, LINE)
            products = fma(values, backs, products)
            store(to_x + at, fma(values, of_x, load(to_x + at, LINE)))
            store(to_row + at, fma(backs, of_back, fma(load(x + at, LINE), of_x, load(to_row + at, LINE))))
        store(to_y + 4 * index, load_one(to_y + 4 * index) + factor * total(products))
