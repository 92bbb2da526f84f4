"""LightGCN's CPU kernels: propagation, the softmax over shared negatives, and the choice of links for edge dropout.

A *push* is a negated gradient, and *units* are vectors of length 1. The *sharpness* is 1 / the temperature. Threads
take blocks of rows, and no result depends on how many threads there are.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from nbgraph.backends.cpu import dense as dense_kernels
from nbgraph.backends.cpu.adjacency import weight_of
from nbgraph.backends.cpu.dense import TILE, multiply, transpose
from nbgraph.backends.cpu.jit import Floats, Ints, helper, int64, kernel
from nbgraph.backends.cpu.links import Choice, Links, pair_draw, visible_directions
from nbgraph.backends.cpu.memory import LINE, LINE_BYTES, KeepsTotals, padded, zeros
from nbgraph.backends.cpu.optimizers import Rows, row_address, step_rows
from nbgraph.backends.cpu.simd import address_of, at_least, load, splat, store, total
from nbgraph.backends.cpu.sparse import add_product
from nbgraph.backends.cpu.vector_math import add_scaled, copy_scaled, dot, exp_negative, largest
from nbgraph.features import Sparse
from nbgraph.system.blocks import row_blocks, slices, windows
from nbgraph.system.budget import allowed, is_large_mapping
from nbgraph.system.parallel import Parallel, cache_by_thread

_TILE_ROWS = 16 * TILE  # scored at a time, so that the scores stay in the cache through all three products
_LEFT_OUT = -1e30  # a score that the softmax ignores

STRIP_SHARE = 1 / 3  # of the budget, for a copy of some columns of a matrix that lies in a file
BATCH_BYTES = 4 << 20  # of negatives, and as much again of their pushes
_BLOCK = 1024  # rows in a thread's task


class Strata(NamedTuple):
    """The target nodes, rotated by a random offset and cut into ranges. A group draws one negative from each range."""

    targets: range
    table: Ints  # int64, a column for each stratum: its start, its length, and the position that group 0 draws


class Batch(NamedTuple):
    """Consecutive rows, cut into groups of equal size. The rows of a group share their negatives."""

    first: int  # row
    weights: Floats  # of each row's term in the loss; shaped (groups, rows)
    negatives: Ints  # int32 nodes; shaped (groups, negatives)
    population: int  # the number of nodes that the negatives are drawn from


class Propagator(KeepsTotals):
    """The operations of a training step over the whole graph. Matrices have padded rows, and may lie in files."""

    def __init__(self, threads: int) -> None:
        self._parallel, self._threads = Parallel(threads), threads
        self._workspace = cache_by_thread(_new_workspace)
        self._buffer = zeros(0)  # for a batch's negatives and their pushes
        self._totals = [0.0, 0.0]  # the loss, and the weight of its terms

    def propagate(self, matrix: Sparse, dense: Floats, base: Floats | None, out: Floats) -> None:
        """Set out = base + matrix @ dense.

        Rows of `dense` are read in random order, so one in a large file is copied to memory a strip of columns at a
        time.
        """
        if not is_large_mapping(dense):
            self._propagate(matrix, dense, base, out)
            return
        lines, count = dense.shape[1] // LINE, len(dense)
        passes = -(-lines // max(1, int(STRIP_SHARE * allowed() / count / LINE_BYTES)))
        width = LINE * -(-lines // passes)
        buffer = zeros(count * width)
        for columns in slices(dense.shape[1], width):
            strip = buffer[: count * (columns.stop - columns.start)].reshape(count, -1)
            for block in row_blocks(dense):
                strip[block] = dense[block, columns]
            self._propagate(matrix, strip, None if base is None else base[:, columns], out[:, columns])

    def copy(self, rows: Floats, out: Floats) -> None:
        self._by_block(rows, lambda block: np.copyto(out[block], rows[block]))

    def normalize(self, rows: Floats, factors: Floats) -> None:
        """Scale each row to length 1, and write the factors that did so."""
        self._by_block(rows, lambda block: dense_kernels.normalize_rows(rows[block], factors[block]))

    def normalize_backward(self, units: Floats, factors: Floats, pushes: Floats) -> None:
        backward = dense_kernels.normalize_rows_backward
        self._by_block(units, lambda block: backward(units[block], factors[block], pushes[block]))

    def add_to_loss(self, left: Floats, right: Floats, factor: float) -> None:
        """Add the sum over all rows of left[i] . right[i], times a factor."""
        self._add(factor * sum(self._by_block(left, lambda block: _sum_of_products(left[block], right[block]))), 0.0)

    def groups_at_once(self, rows: int, negatives: int, floats: int) -> int:
        """Return how many groups to put in a batch, given the rows and the negatives per group."""
        return max(self._threads, BATCH_BYTES // (4 * negatives * floats))

    def batch(self, wanted: Sparse, strata: Strata, groups: range, first: int, rows: int) -> Batch:
        """Draw each group's negatives, and weight each row by the sum of its links to the targets in `wanted`."""
        targets, (starts, lengths, places) = strata
        drawn = targets.start + (starts + (np.array(groups)[:, None] + places) % lengths) % len(targets)
        weights = np.empty((len(groups), rows), np.float32)
        _weigh_range(wanted, first, targets.start, targets.stop, weights.ravel())
        return Batch(first, weights, drawn.astype(np.int32), len(targets))

    def push_denominators(self, units: Floats, batch: Batch, sharpness: float, pushes: Floats) -> None:
        """Add the log of each row's softmax denominator to the loss, and its push to `pushes`.

        The push is divided by twice the sharpness, and goes both to the batch's rows and to their negatives.
        """
        (groups, rows), chosen, width = batch.weights.shape, batch.negatives.ravel(), units.shape[1]
        if len(self._buffer) < 2 * len(chosen) * width:
            self._buffer = zeros(2 * len(chosen) * width)
        gathered, negative_pushes = self._buffer[: 2 * len(chosen) * width].reshape(2, -1, width)
        in_file, count = is_large_mapping(units), batch.negatives.shape[1]
        for places in windows(units, chosen) if in_file else ():
            _take_rows(units, chosen, places, gathered)

        def push(group: int) -> float:
            first, own = batch.first + group * rows, slice(group * count, (group + 1) * count)
            if not in_file:
                _take_rows(units, chosen, np.arange(own.start, own.stop), gathered)
            negatives = _Negatives(gathered[own], chosen[own] - first, negative_pushes[own])
            block = slice(first, first + rows)
            work = self._workspace(count, width)
            return _push_denominators(units[block], batch.weights[group], negatives, sharpness, pushes[block], work)

        loss = sum(self._parallel.map(push, range(groups)))
        for places in windows(pushes, chosen):
            _add_rows(pushes, chosen, places, negative_pushes)
        weight = float(batch.weights.sum(dtype=float))
        self._add(loss + weight * math.log(batch.population), weight)

    def step(self, rows: Rows, pushes: Floats, rate: float) -> None:
        """Take the optimiser's step on every row."""
        once = np.ones(_BLOCK, np.int64)
        self._by_block(pushes, lambda at: step_rows(rows, np.arange(at.start, at.stop), once, pushes[at], rate, 0.0))

    def _propagate(self, matrix: Sparse, dense: Floats, base: Floats | None, out: Floats) -> None:
        def work(block: slice) -> None:
            rows = matrix._replace(offsets=matrix.offsets[block.start : block.stop + 1])
            add_product(rows, dense, None if base is None else base[block], out[block])

        self._by_block(out, work)

    def _by_block(self, rows: Floats, work: Callable[[slice], Any]) -> list[Any]:
        return self._parallel.map(work, slices(len(rows), _BLOCK))


class _Negatives(NamedTuple):
    """The unit vectors that all the rows of a group are scored against."""

    units: Floats
    places: Ints  # each one's position among the group's rows; out of range if it is not one of them
    pushes: Floats  # for the output


class _Workspace(NamedTuple):
    """One thread's scratch arrays. Those of ints list the addresses of rows or columns, as `multiply` takes them."""

    transposed: Floats  # the negatives
    scores: Floats
    pushes: Floats  # on a tile's rows
    negative_pushes: Floats
    transposed_rows: Ints
    score_rows: Ints
    score_columns: Ints
    unit_rows: Ints
    negative_rows: Ints


def _new_workspace(negatives: int, floats: int) -> _Workspace:
    # An odd number of cache lines from row to row spreads a column over all of the cache's sets.
    columns, width = padded(negatives + TILE) | LINE, padded(floats)
    transposed, scores = zeros(width, columns), zeros(_TILE_ROWS, columns)
    lists = [each.ctypes.data + each.strides[0] * np.arange(len(each)) for each in (transposed, scores)]
    lists += [scores.ctypes.data + 4 * np.arange(columns), np.zeros(_TILE_ROWS, int), np.zeros(columns, int)]
    return _Workspace(transposed, scores, zeros(_TILE_ROWS, width), zeros(columns, width), *lists)


@kernel
def _push_denominators(
    units: Floats, weights: Floats, negatives: _Negatives, sharpness: float, pushes: Floats, work: _Workspace
) -> float:
    """Return the weighted sum over a group's rows of log(mean(exp(sharpness * cosines with the negatives))).

    Its push, divided by twice the sharpness, is added to the rows' `pushes` and written to those of the negatives.
    """
    count, floats, size, loss = len(negatives.units), units.shape[1], units.strides[0], 0.0
    scores, stride = address_of(work.scores), work.scores.strides[0]
    unit_rows, negative_rows = address_of(work.unit_rows), address_of(work.negative_rows)
    for place in range(len(work.negative_rows)):
        work.negative_rows[place] = row_address(negatives.units, place if place < count else 0)
    transpose(address_of(work.transposed), stride, negative_rows, count, floats)
    for first in range(0, len(units), _TILE_ROWS):
        rows = _TILE_ROWS if first + _TILE_ROWS < len(units) else len(units) - first
        for row in range(_TILE_ROWS):
            work.unit_rows[row] = row_address(units, first + row if row < rows else first)
        multiply(scores, stride, rows, count, floats, unit_rows, 0, 4, address_of(work.transposed_rows), False, 0)
        for place in range(count):
            if first <= negatives.places[place] < first + rows:  # a node is not its own negative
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
    """Replace a row of cosines by their pushes, divided by twice the sharpness. Returns the row's term of the loss."""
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
def _add_rows(rows: Floats, chosen: Ints, places: Ints, negative_pushes: Floats) -> None:
    for place in places:
        add_scaled(row_address(rows, chosen[place]), row_address(negative_pushes, place), 1.0, rows.strides[0])


@kernel
def _weigh_range(matrix: Sparse, first: int, low: int, high: int, out: Floats) -> None:
    """Set `out[i]` to the sum of row `first + i` of the matrix over the columns from `low` to `high`."""
    for row in range(len(out)):
        start, stop = matrix.offsets[first + row], matrix.offsets[first + row + 1]
        columns = matrix.columns[start:stop]
        start, stop = start + np.searchsorted(columns, low), start + np.searchsorted(columns, high)
        out[row] = matrix.values[start:stop].sum() if len(matrix.values) else stop - start


@kernel
def count_chosen(links: Links, first: int, last: int, choice: Choice, counts: Ints, totals: Floats) -> None:
    """For each node from `first` to `last`, write the count and total weight of its arcs that `choice` selects."""
    for node in range(first, last):
        count, weight = 0, 0.0
        for arc in range(links.offsets[node], links.offsets[node + 1]):
            chosen = _is_chosen(links, choice, node, arc)
            count, weight = count + chosen, weight + chosen * weight_of(links, arc)
        counts[node], totals[node] = count, weight


@kernel
def copy_chosen(links: Links, first: int, last: int, choice: Choice, scales: Floats, out: Sparse) -> None:
    """Copy the chosen arcs of a range of nodes into the matrix `out`, whose offsets are already set.

    If the matrix has values, each is the arc's weight times the `scales` of both its ends.
    """
    for node in range(first, last):
        arc, place = links.offsets[node], out.offsets[node]
        while place < out.offsets[node + 1]:
            out.columns[np.uint64(place)] = other = links.neighbors[np.uint64(arc)]
            if len(out.values):
                out.values[np.uint64(place)] = weight_of(links, arc) * (scales[node] * scales[np.uint64(other)])
            place += _is_chosen(links, choice, node, arc)
            arc += 1


@helper
def _is_chosen(links: Links, choice: Choice, node: int, arc: int) -> bool:
    draw = pair_draw(choice.key, node, int64(links.neighbors[np.uint64(arc)]), False)
    return (
        (visible_directions(links.flags[np.uint64(arc)]) & choice.directions != 0)
        & (choice.low <= draw)
        & (draw < choice.high)
    )
