"""The edge models' losses. Each replaces the scores by their pushes (negated gradients) and returns its value."""

import math
from typing import Any

from nbgraph.cpu.jit import helper, routine
from nbgraph.cpu.scores import Scores, band_of, entry_of
from nbgraph.cpu.simd import LANES, at_least, load, load_one, splat, store, total, where_positive, where_same
from nbgraph.cpu.vector_math import exp_negative, sigmoid_and_softplus

RANKING, LOGISTIC, SOFTMAX = range(3)  # as options list them
_MASKED = -1e30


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
