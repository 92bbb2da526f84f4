"""The denominators of a softmax over cosines, for rows that share their negatives. A `push` is a negated gradient.

The kernels of training on a whole graph at once, a block of rows at a time. No result depends on the threads.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from nbgraph.backends.cpu import dense as dense_kernels
from nbgraph.backends.cpu.dense import TILE, multiply, transpose
from nbgraph.backends.cpu.jit import Floats, Ints, float32, helper, int64, kernel
from nbgraph.backends.cpu.links import weigh_range
from nbgraph.backends.cpu.memory import LINE, LINE_BYTES, KeepsTotals, padded, zeros
from nbgraph.backends.cpu.optimizers import Rows, row_address, some_rows, step_row
from nbgraph.backends.cpu.simd import LANES, address_of, at_least, fma, load, splat, store, total
from nbgraph.backends.cpu.vector_math import add_scaled, copy_scaled, dot, exp_negative, largest, prefetch_row_to_read
from nbgraph.features import Sparse
from nbgraph.system.blocks import paced, runs, windows
from nbgraph.system.budget import allowed, outgrows_pages
from nbgraph.system.parallel import Parallel, cache_by_thread

_TILE_ROWS = 16 * TILE  # whose scores stay in the cache through all three products
_LEFT_OUT = -1e30

STRIP_SHARE = 1 / 3  # of the budget, for some columns of a matrix that lies in a file
BATCH_BYTES = 4 << 20  # of negatives, and as much again of their pushes
_BLOCK = 1024  # rows in a thread's task
_AHEAD = 8  # entries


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


class Strata(NamedTuple):
    """The targets, turned by a random number and cut into runs. A group's negatives are one node from each."""

    targets: range
    table: Ints  # int64, with a column for each run: its start, its length, and the place that group 0 takes


class Batch(NamedTuple):
    """Consecutive rows in equal groups, each with its own negatives."""

    first: int
    weights: Floats  # of each row's term in the loss, a line for each group
    negatives: Ints  # int32 rows, a line for each group
    population: int  # that they are drawn from


class Propagator(KeepsTotals):
    """Its matrices are padded, and may lie in files."""

    def __init__(self, threads: int) -> None:
        self._parallel, self._threads = Parallel(threads), threads
        self._denominators, self._pools = cache_by_thread(Denominators), zeros(0)
        self._totals = [0.0, 0.0]  # the loss, and the weight of its terms

    def propagate(self, matrix: Sparse, dense: Floats, base: Floats | None, out: Floats) -> None:
        """Set out = base + matrix @ dense. Rows of `dense` are read at random, so a file's come a strip at a time."""
        if not outgrows_pages(dense):
            self._propagate(matrix, dense, base, out)
            return
        lines, count = dense.shape[1] // LINE, len(dense)
        passes = -(-lines // max(1, int(STRIP_SHARE * allowed() / count / LINE_BYTES)))
        width = LINE * -(-lines // passes)
        buffer = zeros(count * width)
        for columns in runs(dense.shape[1], width):
            strip = buffer[: count * (columns.stop - columns.start)].reshape(count, -1)
            for block in paced(dense):
                strip[block] = dense[block, columns]
            self._propagate(matrix, strip, None if base is None else base[:, columns], out[:, columns])

    def copy(self, rows: Floats, out: Floats) -> None:
        self._by_block(rows, lambda block: np.copyto(out[block], rows[block]))

    def normalize(self, rows: Floats, factors: Floats) -> None:
        self._by_block(rows, lambda block: dense_kernels.normalize_rows(rows[block], factors[block]))

    def normalize_backward(self, units: Floats, factors: Floats, pushes: Floats) -> None:
        backward = dense_kernels.normalize_rows_backward
        self._by_block(units, lambda block: backward(units[block], factors[block], pushes[block]))

    def add_to_loss(self, left: Floats, right: Floats, factor: float) -> None:
        """Add the sum over all rows of left[i] . right[i], times a factor."""
        self._add(factor * sum(self._by_block(left, lambda block: _sum_of_products(left[block], right[block]))), 0.0)

    def groups_at_once(self, rows: int, negatives: int, floats: int) -> int:
        """Return how many groups, of so many rows and negatives, a batch should have."""
        return max(self._threads, BATCH_BYTES // (4 * negatives * floats))

    def batch(self, wanted: Sparse, strata: Strata, groups: range, first: int, rows: int) -> Batch:
        """Draw some groups' negatives, and weigh their rows by the `wanted` links to the targets."""
        targets, (starts, lengths, places) = strata
        drawn = targets.start + (starts + (np.array(groups)[:, None] + places) % lengths) % len(targets)
        weights = np.empty((len(groups), rows), np.float32)
        weigh_range(wanted, first, targets.start, targets.stop, weights.ravel())
        return Batch(first, weights, drawn.astype(np.int32), len(targets))

    def push_denominators(self, units: Floats, batch: Batch, sharpness: float, pushes: Floats) -> None:
        """Do what `Denominators.push` does for each group, and add the negatives' pushes to their rows."""
        (groups, rows), chosen, width = batch.weights.shape, batch.negatives.ravel(), units.shape[1]
        if len(self._pools) < 2 * len(chosen) * width:
            self._pools = zeros(2 * len(chosen) * width)
        taken, given = self._pools[: 2 * len(chosen) * width].reshape(2, -1, width)
        in_file, count = outgrows_pages(units), batch.negatives.shape[1]
        for places in windows(units, chosen) if in_file else ():
            _take_rows(units, chosen, places, taken)

        def push(group: int) -> float:
            first, own = batch.first + group * rows, slice(group * count, (group + 1) * count)
            if not in_file:
                _take_rows(units, chosen, np.arange(own.start, own.stop), taken)
            negatives, block = Negatives(taken[own], chosen[own] - first, given[own]), slice(first, first + rows)
            state = self._denominators(count, width)
            return state.push(units[block], batch.weights[group], negatives, sharpness, pushes[block])

        loss = sum(self._parallel.map(push, range(groups)))
        for places in windows(pushes, chosen):
            _add_rows(pushes, chosen, places, given)
        weight = float(batch.weights.sum(dtype=float))
        self._add(loss + weight * math.log(batch.population), weight)

    def step(self, rows: Rows, pushes: Floats, rate: float) -> None:
        self._by_block(pushes, lambda at: _step_all(some_rows(rows, at.start, _BLOCK), pushes[at], rate))

    def _propagate(self, matrix: Sparse, dense: Floats, base: Floats | None, out: Floats) -> None:
        def work(block: slice) -> None:
            rows = matrix._replace(offsets=matrix.offsets[block.start : block.stop + 1])
            _propagate(rows, dense, 0 if base is None else base[block].ctypes.data, out[block].ctypes.data, stride)

        stride = out.strides[0]
        self._by_block(out, work)

    def _by_block(self, rows: Floats, work: Callable[[slice], Any]) -> list[Any]:
        return self._parallel.map(work, runs(len(rows), _BLOCK))


def _summing(lanes: int) -> Any:
    @helper
    def add_up(matrix: Sparse, row: int, dense: int, stride: int, base: int, out: int) -> None:
        sums = load(base, lanes) if base else splat(0, lanes)
        for entry in range(matrix.offsets[row], matrix.offsets[row + 1]):
            if entry + _AHEAD < len(matrix.columns):
                prefetch_row_to_read(dense + stride * matrix.columns[np.uint64(entry + _AHEAD)], 4 * lanes)
            value = matrix.values[np.uint64(entry)] if len(matrix.values) else float32(1)
            sums = fma(load(dense + stride * matrix.columns[np.uint64(entry)], lanes), value, sums)
        store(out, sums)

    return add_up


_WIDE, _HALF = max(LINE, 8 * LANES), max(LINE, 4 * LANES)  # floats of a sum that stay in registers
_add_up_wide, _add_up_half, _add_up_line = _summing(_WIDE), _summing(_HALF), _summing(LINE)


@kernel
def _propagate(matrix: Sparse, dense: Floats, base: int, out: int, stride: int) -> None:
    start, size = address_of(dense), dense.strides[0]
    for row in range(len(matrix.offsets) - 1):
        at = 0
        while at < size:
            own, into = base + row * stride + at if base else 0, out + row * stride + at
            if at + 4 * _WIDE <= size:
                _add_up_wide(matrix, row, start + at, size, own, into)
                at += 4 * _WIDE
            elif at + 4 * _HALF <= size:
                _add_up_half(matrix, row, start + at, size, own, into)
                at += 4 * _HALF
            else:
                _add_up_line(matrix, row, start + at, size, own, into)
                at += LINE_BYTES


@kernel
def _sum_of_products(left: Floats, right: Floats) -> float:
    summed = 0.0
    for row in range(len(left)):
        summed += dot(row_address(left, row), row_address(right, row), left.strides[0])
    return summed


@kernel
def _take_rows(rows: Floats, chosen: Ints, places: Ints, out: Floats) -> None:
    for place in places:
        copy_scaled(row_address(out, place), row_address(rows, chosen[place]), 1.0, rows.strides[0])


@kernel
def _add_rows(rows: Floats, chosen: Ints, places: Ints, given: Floats) -> None:
    for place in places:
        add_scaled(row_address(rows, chosen[place]), row_address(given, place), 1.0, rows.strides[0])


@kernel
def _step_all(rows: Rows, pushes: Floats, rate: float) -> None:
    for row in range(len(pushes)):
        step_row(rows, row, row_address(pushes, row), 1, rate)
