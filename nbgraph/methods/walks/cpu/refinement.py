"""Refinement (neighbour averaging and whitening) on the CPU, in place. Each thread takes a block of rows at a time.

Memory bandwidth is the limit, so a round goes through the rows once, and keeps them as unit vectors in int16. A row of
float32 has room for two of those: the last round's, which its neighbours read, and the next. Centring and whitening are
linear, so they are put off until the next round has taken its means, while a block is in the cache.
"""

import math
from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np

from nbgraph.backends.cpu.adjacency import Adjacency, node_slices
from nbgraph.backends.cpu.jit import Floats, float32, helper, kernel
from nbgraph.backends.cpu.memory import LINE, LINE_BYTES, zeros
from nbgraph.backends.cpu.optimizers import row_address
from nbgraph.backends.cpu.simd import LANES, address_of, fma, load, prefetch_to_read, store
from nbgraph.backends.cpu.vector_math import add_scaled, dot, prefetch_row, prefetch_row_to_read, read, write
from nbgraph.features import Sparse
from nbgraph.system.blocks import blocks
from nbgraph.system.budget import release_pages
from nbgraph.system.parallel import Parallel, cache_by_thread, one_blas_thread
from nbgraph.tables import copy_arrays

_ONE = 32767  # what stands for 1.0 in int16
_INT16 = np.empty(0, np.int16)
_BLOCK_FLOATS, _BLOCK_ARCS = 1 << 17, 1 << 18
_SAMPLED_ROWS = 1 << 16  # the fewest from which the mean and the covariance are estimated
_MOST_SUMMED = 1 << 20  # numbers in the partial covariances that threads return
_AHEAD, _ROWS_AHEAD = 24, 3  # arcs between prefetching a neighbour's row and using it; and nodes, for their own
_WIDE = 8 * LANES  # floats of a sum that stay in registers


class Refiner:
    """The steps of refinement: `begin`, then `mix` and `transform` in each round, then `finish`.

    Rows in a file are slow to read at random. So if `lines` is given, the columns are averaged in strips, each `lines`
    cache lines wide and first copied into memory.
    """

    def __init__(
        self, padded_rows: np.ndarray, dim: int, graph: Adjacency, own_weight: float, lines: int | None, threads: int
    ) -> None:
        (count, width), self._rows, self._dim, self._graph = padded_rows.shape, padded_rows, dim, graph
        self._own_weight, self._map = own_weight, Parallel(threads).map
        self._last, self._next = np.hsplit(padded_rows.view(np.int16), 2)
        self._strip = zeros(count * 2 * LINE * lines, dtype=np.int16) if lines else None
        parts = blocks(padded_rows, max(_BLOCK_FLOATS, width * width // 4))
        cuts = {*(part.start for part in parts), *(last for _, last in node_slices(graph.offsets, _BLOCK_ARCS))}
        self._blocks = [slice(*bounds) for bounds in pairwise(sorted(cuts))]
        run_count = min(len(self._blocks), 1 + _MOST_SUMMED // width**2, 64)
        self._runs = np.array_split(np.arange(len(self._blocks)), run_count)
        self._scratch = cache_by_thread(lambda: zeros(2, min(count, parts[0].stop), width))
        self._mean, self._matrix = np.zeros(width, np.float32), np.eye(width, dtype=np.float32)  # yet to be applied
        self._is_transformed = False

    def begin(self) -> None:
        """Centre the rows, and store them as unit vectors in int16."""
        rows = self._rows
        mean = self._sum(lambda part: rows[part].sum(axis=0)) / len(rows) * (len(rows) > 1)

        def narrow(part: slice) -> None:
            (own := self._scratch()[0, : len(rows[part])])[:] = rows[part]
            _keep_units(own, mean.astype(np.float32), self._last[part].ctypes.data, rows.strides[0])

        self._sum(narrow)

    def mix(self, factors: np.ndarray | None) -> np.ndarray:
        """Replace each row by a normalised, centred mean of its neighbours and itself, and return the covariance.

        A row's own weight is that of `own_weight` neighbours. Any `factors`, one for each node, multiply the weights.
        """
        factors = np.empty(0, np.float32) if factors is None else factors
        self._mix_strips(factors)
        source, (count, width) = self._last, self._rows.shape
        matrix, shift, step = self._matrix, _ONE * self._mean @ self._matrix, max(1, count // _SAMPLED_ROWS)

        def take(part: slice) -> np.ndarray:
            means, units = self._scratch()[:, : part.stop - part.start]
            if self._strip is None:
                self._means(part, factors, source, means)
            else:
                means[:] = self._next[part]
            units = np.matmul(means, matrix, out=units) if self._is_transformed else means
            _keep_units(units, shift, self._next[part].ctypes.data, source.strides[0])
            sample = units[-part.start % step :: step]
            return np.vstack([sample.T @ sample, sample.sum(axis=0)])

        moments = self._sum(take) / len(range(0, count, step))
        mean = moments[-1] * (count > 1)
        self._last, self._next, self._is_transformed = self._next, source, False
        self._mean, self._matrix = mean.astype(np.float32), np.eye(width, dtype=np.float32)
        return (moments[:-1] - np.outer(mean, mean))[: self._dim, : self._dim]

    def transform(self, matrix: np.ndarray) -> None:
        """Have the rows multiplied by a matrix when they are next read."""
        self._matrix[: self._dim, : self._dim], self._is_transformed = matrix, True

    def finish(self) -> None:
        """Store the rows as float32 again."""
        matrix, shift = self._matrix / _ONE, self._mean @ self._matrix

        def widen(part: slice) -> None:
            units, out = self._scratch()[:, : part.stop - part.start]
            units[:] = self._last[part]
            np.subtract(np.matmul(units, matrix, out=out), shift, out=self._rows[part])

        self._sum(widen)

    def _mix_strips(self, factors: np.ndarray) -> None:
        if self._strip is None:
            return
        step = len(self._strip) // len(self._rows)
        for first in range(0, self._rows.shape[1], step):
            source, out = self._last[:, first : first + step], self._next[:, first : first + step]
            strip = self._strip[: source.size].reshape(source.shape)

            def mix(part: slice, strip: np.ndarray = strip, out: np.ndarray = out) -> None:
                means = self._scratch()[0].ravel()[: out[part].size].reshape(out[part].shape)
                self._means(part, factors, strip, means)
                out[part] = np.rint(means, out=means)

            copy_arrays({"": source}, {"": strip})
            self._map(mix, self._blocks)

    def _means(self, part: slice, factors: np.ndarray, source: np.ndarray, out: np.ndarray) -> None:
        graph, own = self._graph, own_weights(self._graph, self._own_weight, part)
        matrix = Sparse(graph.offsets[part.start : part.stop + 1], graph.neighbors, graph.weights)
        _take_means(matrix, own, factors, part.start, source.ctypes.data, source.strides[0], out)

    def _sum(self, term: Callable[[slice], Any]) -> Any:
        """Call `term` on every block of rows, and add up its results in an order that the threads do not affect."""

        def add_up(run: np.ndarray) -> Any:
            total = np.zeros(())
            with one_blas_thread():
                for at in run:
                    total = total if (own := term(self._blocks[at])) is None else total + own.astype(np.float64)
                    release_pages()
            return total

        return sum(self._map(add_up, self._runs))


def _summing(lanes: int) -> Any:
    """Compile the weighted mean of a row and its neighbours, over a strip of `lanes` columns."""

    @helper
    def add_up(matrix: Sparse, row: int, factors: Floats, first: int, stride: int, own: Any, total: float) -> Any:
        sums = read(_INT16, own, 0, lanes) * float32(total)
        for arc in range(matrix.offsets[row], matrix.offsets[row + 1]):
            if arc + _AHEAD < len(matrix.columns):
                ahead = matrix.columns[np.uint64(arc + _AHEAD)]
                prefetch_row_to_read(first + stride * ahead, 2 * lanes)
                prefetch_to_read(address_of(factors) + 4 * ahead * (len(factors) > 0))
            other = matrix.columns[np.uint64(arc)]
            weight = matrix.values[np.uint64(arc)] if len(matrix.values) else float32(1)
            weight *= factors[np.uint64(other)] if len(factors) else float32(1)
            sums, total = fma(read(_INT16, first + stride * other, 0, lanes), weight, sums), total + weight
        return sums * float32(1 / total)

    return add_up


_add_up_wide, _add_up_line = _summing(_WIDE), _summing(LINE)


@kernel
def _take_means(matrix: Sparse, own: Floats, factors: Floats, first: int, rows: int, stride: int, out: Floats) -> None:
    """Write the means for the nodes from `first` on, whose arcs `matrix` holds. `rows` is the int16 rows' address."""
    size = out.strides[0]
    for row in range(len(out)):
        weight = (own[row] if own[row] > 0 else 1.0) * (factors[first + row] if len(factors) else 1.0)
        itself, into, at = rows + (first + row) * stride, row_address(out, row), 0
        prefetch_row_to_read(itself + _ROWS_AHEAD * stride, size // 2)
        while at + 4 * _WIDE <= size:
            store(into + at, _add_up_wide(matrix, row, factors, rows + at // 2, stride, itself + at // 2, weight))
            at += 4 * _WIDE
        while at < size:
            store(into + at, _add_up_line(matrix, row, factors, rows + at // 2, stride, itself + at // 2, weight))
            at += LINE_BYTES


@kernel
def _keep_units(rows: Floats, shift: Floats, out: int, stride: int) -> None:
    """Subtract `shift` from each row and normalise it in place (zeros stay zeros). Write an int16 copy at `out`."""
    size = rows.strides[0]
    for number in range(len(rows)):
        row = row_address(rows, number)
        prefetch_row(out + (number + 2 * _ROWS_AHEAD) * stride, size // 2)
        add_scaled(row, address_of(shift), -1.0, size)
        square = dot(row, row, size)
        factor = 1 / math.sqrt(square) if square > 0 else 0.0
        for at in range(0, size, LINE_BYTES):
            units = load(row + at, LINE) * factor
            store(row + at, units)
            write(_INT16, out + number * stride, at, units * _ONE)


def own_weights(graph: Adjacency, count: float, nodes: slice) -> np.ndarray:
    """Return each node's self-weight in a neighbour mean (`Mean.own`): `count` times the mean weight of its edges."""
    degrees = graph.offsets[1:][nodes] - graph.offsets[:-1][nodes]
    return (count * graph.totals[nodes] / degrees.clip(1)).astype(np.float32)
