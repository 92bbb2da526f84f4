"""A chunk's scores, with a column for each query.

With queries along the SIMD lanes, every step from a product to a loss and back is lane by lane.

From the products of two vectors to their score, and back. A `push` is a negated gradient.

Every comparator is a dot product with a few numbers a vector on the side, its terms: |q - c|^2 is
|q|^2 + |c|^2 - 2 q.c, and a cosine is the product of unit vectors.

The edge models' losses. Each replaces the scores by their pushes (negated gradients) and returns its value.
"""

import math
from typing import Any, NamedTuple

from nbgraph.backends.cpu.jit import helper, routine
from nbgraph.backends.cpu.simd import (
    LANES,
    at_least,
    fma,
    load,
    load_one,
    root,
    splat,
    store,
    total,
    where_positive,
    where_same,
)
from nbgraph.backends.cpu.vector_math import add_scaled, copy_scaled, dot, exp_negative, sigmoid_and_softplus

DOT, COS, L2, SQUARED_L2 = range(4)  # as options list them
SQUARE, BIAS, SQUARE_PUSH, BIAS_PUSH = range(4)  # an entry's terms
TERMS = 4
_TINY = 1e-20
_RESOLUTION = 1e-6  # of a squared distance, as a share of the squares that it is the difference of

RANKING, LOGISTIC, SOFTMAX = range(3)  # as options list them
_MASKED = -1e30


class Scores(NamedTuple):
    """Each vector in play has an entry, and each row of scores but the first is a negative.

    Entries come in bands. The first holds the queries. Each further band has a vector for each query and gives one
    row: the queries' own nodes, if those are negatives, and then their true answers. Drawn negatives follow the
    answers at once. The remaining rows each score one entry against every query.
    """

    address: int
    stride: int  # bytes from row to row
    queries: int
    rows: int
    band: int  # entries from one band to the next
    paired: int  # rows that come from a band: the answers' is row 0, and any other row 1
    first_shared: int  # the entry in the row after those: an answer, if the batch serves as negatives


@helper
def band_of(scores: Scores, row: int) -> int:
    """Return the first entry of a paired row."""
    return (scores.paired - row) * scores.band


@helper
def entry_of(scores: Scores, row: int) -> int:
    """Return the one entry of any later row."""
    return scores.first_shared + row - scores.paired


class Comparator(NamedTuple):
    kind: int
    bias: bool
    terms: int  # the address of a row of floats for each term
    stride: int
    slopes: int  # for L2, the address of a workspace as large as the scores


@helper
def _term(comparator: Comparator, term: int, entry: int) -> int:
    return comparator.terms + term * comparator.stride + 4 * entry


@helper
def has_terms(comparator: Comparator) -> bool:
    return comparator.bias or comparator.kind != DOT


@helper
def alters_vectors(comparator: Comparator) -> bool:
    return comparator.bias or comparator.kind == COS


@routine
def prepare(comparator: Comparator, entry: int, vector: int, size: int) -> None:
    """Note a vector's terms. Its bias is taken out, and for a cosine it is scaled to length 1."""
    bias = 0.0
    if comparator.bias:
        bias = load_one(vector)
        store(vector, 0.0)
    square = dot(vector, vector, size) + _TINY if comparator.kind != DOT else 0.0
    if comparator.kind == COS:
        copy_scaled(vector, vector, 1 / math.sqrt(square), size)
    store(_term(comparator, SQUARE, entry), square)
    store(_term(comparator, BIAS, entry), bias)
    store(_term(comparator, SQUARE_PUSH, entry), 0.0)
    store(_term(comparator, BIAS_PUSH, entry), 0.0)


@routine
def prepare_backward(comparator: Comparator, entry: int, vector: int, push: int, size: int) -> None:
    """Turn the push on a prepared vector, and those on its terms, into one on the vector as it was."""
    if comparator.kind == COS:
        add_scaled(push, vector, -dot(push, vector, size), size)
        copy_scaled(push, push, 1 / math.sqrt(load_one(_term(comparator, SQUARE, entry))), size)
    elif comparator.kind != DOT:
        add_scaled(push, vector, 2 * load_one(_term(comparator, SQUARE_PUSH, entry)), size)
    if comparator.bias:
        store(push, load_one(_term(comparator, BIAS_PUSH, entry)))


@routine
def compare(comparator: Comparator, scores: Scores) -> None:
    """Turn products into scores."""
    if comparator.kind < L2 and not comparator.bias:
        return
    for row in range(scores.rows):
        for query in range(0, scores.queries, LANES):
            at = row * scores.stride + 4 * query
            values = load(scores.address + at, LANES)
            if comparator.kind >= L2:
                squares = _both(comparator, SQUARE, scores, row, query)
                values = fma(values, 2.0, -squares)
                if comparator.kind == L2:
                    distances = root(at_least(-values, fma(squares, _RESOLUTION, _TINY)))
                    store(comparator.slopes + at, splat(0.5, LANES) / distances)
                    values = -distances
            store(scores.address + at, values + _both(comparator, BIAS, scores, row, query))


@routine
def compare_backward(comparator: Comparator, scores: Scores) -> None:
    """Turn pushes on the scores into pushes on the products and the terms."""
    if comparator.kind < L2 and not comparator.bias:
        return
    for row in range(scores.rows):
        on_bias = on_square = splat(0, LANES)
        for query in range(0, scores.queries, LANES):
            at = row * scores.stride + 4 * query
            pushes = load(scores.address + at, LANES)
            if comparator.bias:
                _push_terms(comparator, BIAS_PUSH, scores, row, query, pushes)
                on_bias += pushes
            if comparator.kind == L2:
                pushes *= load(comparator.slopes + at, LANES)
            if comparator.kind >= L2:
                _push_terms(comparator, SQUARE_PUSH, scores, row, query, -pushes)
                on_square -= pushes
                store(scores.address + at, pushes * 2.0)
        if row >= scores.paired:
            bias = _term(comparator, BIAS_PUSH, entry_of(scores, row))
            square = _term(comparator, SQUARE_PUSH, entry_of(scores, row))
            store(bias, load_one(bias) + total(on_bias))
            store(square, load_one(square) + total(on_square))


@helper
def _both(comparator: Comparator, term: int, scores: Scores, row: int, query: int) -> Any:
    """Return a term of some queries plus that of what they meet in this row."""
    own = load(_term(comparator, term, query), LANES)
    if row >= scores.paired:
        return own + load_one(_term(comparator, term, entry_of(scores, row)))
    return own + load(_term(comparator, term, band_of(scores, row) + query), LANES)


@helper
def _push_terms(comparator: Comparator, term: int, scores: Scores, row: int, query: int, pushes: Any) -> None:
    own, others = _term(comparator, term, query), _term(comparator, term, band_of(scores, row) + query)
    store(own, load(own, LANES) + pushes)
    if row < scores.paired:
        store(others, load(others, LANES) + pushes)


@routine
def apply_loss(
    loss: int, margin: float, self_discount: float, scores: Scores, ids: int, weights: int
) -> tuple[float, float]:
    """Returns the weighted loss, and how many negatives outscored their positive.

    `ids` are the entries' nodes: a negative that is a query's true answer does not count against it. `weights` has
    one for each query, then zeros to fill the lanes.
    """
    value = violators = 0.0
    for query in range(0, scores.queries, LANES):
        column, weight = scores.address + 4 * query, load(weights + 4 * query, LANES)
        stop = column + scores.rows * scores.stride
        positive, answers = load(column, LANES), load(ids + 4 * (band_of(scores, 0) + query), LANES)
        highest, above = positive - margin, splat(0, LANES)
        for row in range(1, scores.rows):
            if row < scores.paired:
                negatives = load(ids + 4 * (band_of(scores, row) + query), LANES)
            else:
                negatives = splat(load_one(ids + 4 * entry_of(scores, row)), LANES)
            values = where_same(answers, negatives, _MASKED, load(column + row * scores.stride, LANES))
            above += where_positive(values - positive, 1.0, 0.0)
            if row < scores.paired and loss == SOFTMAX:
                values -= self_discount
            store(column + row * scores.stride, values)
            highest = at_least(values, highest)
        violators += total(where_positive(weight, above, 0.0))
        if loss == SOFTMAX:
            value += _softmax(column, stop, scores.stride, positive - margin, highest, weight)
        elif loss == RANKING:
            value += _ranking(column, stop, scores.stride, positive - margin, weight)
        else:
            value += _logistic(column, stop, scores.stride, margin, weight, scores.rows - 1)
    return value, violators


@helper
def _softmax(column: int, stop: int, stride: int, positive: Any, highest: Any, weight: Any) -> float:
    others = splat(0, LANES)
    for at in range(column + stride, stop, stride):
        share = exp_negative(load(at, LANES) - highest)
        store(at, share)
        others += share
    whole = others + exp_negative(positive - highest)
    scale = -weight / whole
    for at in range(column + stride, stop, stride):
        store(at, load(at, LANES) * scale)
    store(column, whole)
    for at in range(column, column + 4 * LANES, 4):
        store(at, math.log(load_one(at)))
    value = total((load(column, LANES) + highest - positive) * weight)
    store(column, -others * scale)
    return value


@helper
def _ranking(column: int, stop: int, stride: int, positive: Any, weight: Any) -> float:
    shortfalls = pushes = splat(0, LANES)
    for at in range(column + stride, stop, stride):
        shortfall = at_least(load(at, LANES) - positive, 0.0)
        push = where_positive(shortfall, weight, 0.0)
        store(at, -push)
        shortfalls += shortfall
        pushes += push
    store(column, pushes)
    return total(shortfalls * weight)


@helper
def _logistic(column: int, stop: int, stride: int, margin: float, weight: Any, negatives: int) -> float:
    """Apply the logistic loss, in which the negatives together weigh as much as the positive."""
    slope, misses = sigmoid_and_softplus(-(load(column, LANES) + margin))
    store(column, slope * weight)
    value, each = total(misses * weight), weight * (1 / negatives)
    misses = splat(0, LANES)
    for at in range(column + stride, stop, stride):
        slope, miss = sigmoid_and_softplus(load(at, LANES) + margin)
        store(at, -slope * each)
        misses += miss
    return value + total(misses * each)
