"""From the products of two vectors to their score, and back. A `push` is a negated gradient.

Every comparator is a dot product with a few numbers a vector on the side, its terms: |q - c|^2 is
|q|^2 + |c|^2 - 2 q.c, and a cosine is the product of unit vectors.
"""

import math
from typing import Any, NamedTuple

from nbgraph.cpu.jit import helper, routine
from nbgraph.cpu.scores import Scores, band_of, entry_of
from nbgraph.cpu.simd import LANES, at_least, fma, load, load_one, root, splat, store, total
from nbgraph.cpu.vector_math import add_scaled, copy_scaled, dot

DOT, COS, L2, SQUARED_L2 = range(4)  # as options list them
SQUARE, BIAS, SQUARE_PUSH, BIAS_PUSH = range(4)  # an entry's terms
TERMS = 4
_TINY = 1e-20
_RESOLUTION = 1e-6  # of a squared distance, as a share of the squares that it is the difference of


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
