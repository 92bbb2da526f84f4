"""The denominators of a softmax over cosines, for rows that share their negatives. A `push` is a negated gradient."""

from typing import NamedTuple

import numpy as np

from nbgraph.cpu.jit import Floats, Ints, helper, int64, kernel
from nbgraph.cpu.matmul import TILE, multiply, transpose
from nbgraph.cpu.memory import LINE, LINE_BYTES, padded, zeros
from nbgraph.cpu.optimizers import row_address
from nbgraph.cpu.simd import address_of, at_least, load, splat, store, total
from nbgraph.cpu.vector_math import add_scaled, copy_scaled, exp_negative, largest

_TILE_ROWS = 16 * TILE  # whose scores stay in the cache through all three products
_LEFT_OUT = -1e30


class Negatives(NamedTuple):
    """Unit vectors that some rows are all scored against."""

    units: Floats
    places: Ints  # each one's place among those rows, if it is one of them, or else any other number
    pushes: Floats  # which are set


class _Workspace(NamedTuple):
    """The lists hold the addresses of a matrix's rows or columns, as `multiply` takes them."""

    across: Floats  # the negatives, transposed
    scores: Floats
    pushes: Floats  # on a tile's rows
    negative_pushes: Floats
    across_rows: Ints
    score_rows: Ints
    score_columns: Ints
    unit_rows: Ints
    negative_rows: Ints


class Denominators:
    """One thread's state, for up to so many negatives of so many floats."""

    def __init__(self, negatives: int, floats: int) -> None:
        # An odd number of cache lines from row to row spreads a column over all of the cache's sets.
        columns, width = padded(negatives + TILE) | LINE, padded(floats)
        across, scores = zeros(width, columns), zeros(_TILE_ROWS, columns)
        lists = [each.ctypes.data + each.strides[0] * np.arange(len(each)) for each in (across, scores)]
        lists += [scores.ctypes.data + 4 * np.arange(columns), np.zeros(_TILE_ROWS, int), np.zeros(columns, int)]
        self._workspace = _Workspace(across, scores, zeros(_TILE_ROWS, width), zeros(columns, width), *lists)

    def push(self, units: Floats, weights: Floats, negatives: Negatives, sharpness: float, pushes: Floats) -> float:
        """Return the weighted sum over the rows of log(mean(exp(sharpness * cosines with the negatives))).

        Its push, divided by twice the sharpness, is added to the rows' `pushes`.
        """
        return _push_denominators(units, weights, negatives, sharpness, pushes, self._workspace)


@kernel
def _push_denominators(
    units: Floats, weights: Floats, negatives: Negatives, sharpness: float, pushes: Floats, work: _Workspace
) -> float:
    count, floats, size, loss = len(negatives.units), units.shape[1], units.strides[0], 0.0
    scores, stride = address_of(work.scores), work.scores.strides[0]
    unit_rows, negative_rows = address_of(work.unit_rows), address_of(work.negative_rows)
    for place in range(len(work.negative_rows)):
        work.negative_rows[place] = row_address(negatives.units, place if place < count else 0)
    transpose(address_of(work.across), stride, negative_rows, count, floats)
    for first in range(0, len(units), _TILE_ROWS):
        rows = _TILE_ROWS if first + _TILE_ROWS < len(units) else len(units) - first
        for row in range(_TILE_ROWS):
            work.unit_rows[row] = row_address(units, first + row if row < rows else first)
        multiply(scores, stride, rows, count, floats, unit_rows, 0, 4, address_of(work.across_rows), False, 0)
        for place in range(count):
            if first <= negatives.places[place] < first + rows:  # a node is no negative for itself
                work.scores[negatives.places[place] - first, place] = _LEFT_OUT
        for row in range(rows):
            for place in range(count, (count + LINE - 1) // LINE * LINE):
                work.scores[row, place] = _LEFT_OUT
            loss += _softmax(scores + row * stride, count, sharpness, weights[first + row])
        on_rows, on_negatives = address_of(work.pushes), address_of(work.negative_pushes)
        multiply(on_rows, size, rows, floats, count, address_of(work.score_rows), 0, 4, negative_rows, False, 0)
        columns = address_of(work.score_columns)
        multiply(on_negatives, size, count, floats, rows, columns, 0, stride, unit_rows, first > 0, 0)
        for row in range(rows):
            add_scaled(row_address(pushes, first + row), row_address(work.pushes, row), 1.0, size)
    for place in range(count):
        copy_scaled(row_address(negatives.pushes, place), row_address(work.negative_pushes, place), 1.0, size)
    return loss


@helper
def _softmax(row: int, count: int, sharpness: float, weight: float) -> float:
    """Replace a row of cosines by half of their pushes, over the sharpness. Returns its term of the loss."""
    size, highest, sums = int64(4 * count), splat(_LEFT_OUT, LINE), splat(0, LINE)
    for at in range(0, size, LINE_BYTES):
        highest = at_least(load(row + at, LINE), highest)
    best = largest(highest)
    for at in range(0, size, LINE_BYTES):
        shares = exp_negative((load(row + at, LINE) - best) * sharpness)
        store(row + at, shares)
        sums += shares
    weight = weight if best > _LEFT_OUT / 2 else 0
    copy_scaled(row, row, -0.5 * weight / total(sums), size)
    return weight * (np.log(total(sums) / count) + sharpness * best)
