"""Comparators and losses: turns the dot products on one side of a chunk into scores and a loss, and backpropagates.

The scores have a column for each query, so each SIMD lane follows one query from its products to its loss and back.

Every comparator is a dot product plus a few numbers for each vector, its *terms*: |q - c|^2 is |q|^2 + |c|^2 - 2 q.c,
a cosine is the product of unit vectors, and a bias is added.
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

DOT, COS, L2, SQUARED_L2 = range(4)  # in the order of options.py
SQUARE, BIAS, SQUARE_PUSH, BIAS_PUSH = range(4)  # an entry's terms
TERMS = 4
_TINY = 1e-20
_RESOLUTION = 1e-6  # a squared distance below this share of |q|^2 + |c|^2 is mere rounding error

RANKING, LOGISTIC, SOFTMAX = range(3)  # in the order of options.py
_MASKED = -1e30  # the score of a negative that does not count


class Scores(NamedTuple):
    """The score matrix of one side of a chunk: a column per query, row 0 for the true answers, a row per negative.

    Each vector involved has an index, its *entry*. Entries start with *bands*, each holding one entry per edge: the
    queries; the queries' own nodes, if those are negatives; the true answers. Drawn negatives follow the last answer. A
    *paired* row scores query i against entry i of a band. Every later row scores a single entry against all queries.
    """

    address: int
    stride: int  # bytes from row to row
    queries: int
    rows: int
    band: int  # entries from one band to the next
    paired: int  # how many rows are paired: the answers' is row 0, and the own nodes' is row 1
    first_shared: int  # the entry of the first row that is not paired: an answer, if the answers serve as negatives


@helper
def band_of(scores: Scores, row: int) -> int:
    """Return the first entry of a paired row."""
    return (scores.paired - row) * scores.band


@helper
def entry_of(scores: Scores, row: int) -> int:
    """Return the entry that a row which is not paired scores against every query."""
    return scores.first_shared + row - scores.paired


class Comparator(NamedTuple):
    kind: int
    bias: bool
    terms: int  # the address of a row of floats for each term
    stride: int  # bytes between those rows
    slopes: int  # for L2, the address of each score's derivative by the negated squared distance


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
    """Save a vector's bias (float 0, which is then zeroed) and squared norm as its terms. For cosine, normalise it."""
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
    """Turn the pushes on a prepared vector and on its terms into the push on the vector before `prepare`."""
    if comparator.kind == COS:
        add_scaled(push, vector, -dot(push, vector, size), size)
        copy_scaled(push, push, 1 / math.sqrt(load_one(_term(comparator, SQUARE, entry))), size)
    elif comparator.kind != DOT:
        add_scaled(push, vector, 2 * load_one(_term(comparator, SQUARE_PUSH, entry)), size)
    if comparator.bias:
        store(push, load_one(_term(comparator, BIAS_PUSH, entry)))


@routine
def compare(comparator: Comparator, scores: Scores) -> None:
    """Turn the dot products in `scores` into the comparator's scores in place, by applying squared norms and biases."""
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
    """Return the queries' `term` plus that of their candidates in this row, for the LANES queries from `query` on."""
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
    """Replace the scores by their pushes. Returns the weighted loss, and how many negatives outscored their answer.

    `ids` points to each entry's node id, used to mask a negative that is the query's true answer. `weights` points to
    each query's weight, padded with zeros to a multiple of LANES.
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
