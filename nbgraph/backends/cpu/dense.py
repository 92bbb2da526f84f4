"""Dense matrix kernels: a register-blocked product for use inside kernels, and a neural network's operations.

`multiply` and `transpose` take a matrix as the address of an int64 list of its rows' addresses, so that a table's rows
need not be gathered first. Such lists and the outputs need space for TILE more rows than they hold, and the spare
entries of a list must point at readable rows. The other functions take NumPy arrays of padded rows.
"""

from typing import Any

import numpy as np

from nbgraph.backends.cpu import simd
from nbgraph.backends.cpu.jit import Floats, helper, kernel, routine
from nbgraph.backends.cpu.memory import LINE, LINE_BYTES
from nbgraph.backends.cpu.optimizers import row_address
from nbgraph.backends.cpu.simd import (
    LANES,
    address_of,
    evens,
    fma,
    load,
    load_address,
    load_one,
    never_inline,
    odds,
    splat,
    store,
    where_positive,
)
from nbgraph.backends.cpu.vector_math import add_scaled, copy_scaled, dot, prefetch_row
from nbgraph.system.parallel import one_blas_thread

TILE = 5  # rows of the output held in registers; it divides the usual counts of negatives
_WIDE = LANES * simd.REGISTERS // 8  # columns of the output held in registers

SMALLEST_LENGTH = 1e-15  # a shorter row counts as zeros


def _tile(lanes: int) -> Any:
    """Make a helper that computes a block of a product, TILE rows by `lanes` columns, with its sums in registers."""

    @helper
    def tile(
        out: int, stride: int, left: int, start: int, step: int, right: int, col: int, depth: int, add: bool, fetch: int
    ) -> None:
        for row in range(TILE if fetch else 0):
            prefetch_row(load_address(fetch + 8 * row) + col, 4 * lanes)
        row_a, row_b, row_c = load_address(left), load_address(left + 8), load_address(left + 16)
        row_d, row_e = load_address(left + 24), load_address(left + 32)
        a = b = c = d = e = splat(0, lanes)
        at = start
        for entry in range(right, right + 8 * depth, 8):
            values = load(load_address(entry) + col, lanes)
            a = fma(values, load_one(row_a + at), a)
            b = fma(values, load_one(row_b + at), b)
            c = fma(values, load_one(row_c + at), c)
            d = fma(values, load_one(row_d + at), d)
            e = fma(values, load_one(row_e + at), e)
            at += step
        out += col
        if add:
            a, b, c = a + load(out, lanes), b + load(out + stride, lanes), c + load(out + 2 * stride, lanes)
            d, e = d + load(out + 3 * stride, lanes), e + load(out + 4 * stride, lanes)
        store(out, a)
        store(out + stride, b)
        store(out + 2 * stride, c)
        store(out + 3 * stride, d)
        store(out + 4 * stride, e)

    return tile


_wide_tile, _double_tile, _single_tile = _tile(_WIDE), _tile(2 * LANES), _tile(LANES)


@routine
def multiply(
    out: int,
    stride: int,
    rows: int,
    columns: int,
    depth: int,
    left: int,
    start: int,
    step: int,
    right: int,
    add: bool,
    wanted: int,
) -> None:
    """Set out = L @ right, or with `add` add it. L[i, k] is the float at the address left[i] + start + k * step.

    `stride` (between rows of `out`), `start` and `step` are in bytes. Columns are rounded up to whole registers.
    `wanted` is 0, or a list of rows to prefetch meanwhile, one for each row of `out`.
    """
    never_inline()
    size = (columns + LANES - 1) // LANES * LANES * 4
    for row in range(0, rows, TILE):
        into, rows_at, column = out + row * stride, left + 8 * row, 0
        fetch = wanted + 8 * row if wanted else 0
        while column + 4 * _WIDE <= size:
            _wide_tile(into, stride, rows_at, start, step, right, column, depth, add, fetch)
            column += 4 * _WIDE
        if _WIDE > 2 * LANES and column + 8 * LANES <= size:
            _double_tile(into, stride, rows_at, start, step, right, column, depth, add, fetch)
            column += 8 * LANES
        if column < size:
            _single_tile(into, stride, rows_at, start, step, right, column, depth, add, fetch)


@routine
def transpose(out: int, stride: int, source: int, rows: int, columns: int) -> None:
    """Set out[j, i] = source[i][j], in blocks of 4 by 4."""
    for row in range(0, rows, 4):
        entry = source + 8 * row
        row_a, row_b = load_address(entry), load_address(entry + 8)
        row_c, row_d = load_address(entry + 16), load_address(entry + 24)
        for column in range(0, columns, 4):
            at, into = 4 * column, out + column * stride + 4 * row
            a, b, c, d = load(row_a + at, 4), load(row_b + at, 4), load(row_c + at, 4), load(row_d + at, 4)
            a, b, c, d = evens(a, b), evens(c, d), odds(a, b), odds(c, d)
            store(into, evens(a, b))
            store(into + stride, evens(c, d))
            store(into + 2 * stride, odds(a, b))
            store(into + 3 * stride, odds(c, d))


def matmul(left: np.ndarray, right: np.ndarray, out: np.ndarray, transposed: str = "") -> None:
    """Set out = left @ right, on the calling thread. `transposed` names an operand to transpose: "left" or "right"."""
    with one_blas_thread(), np.errstate(all="ignore"):  # the loss shows any divergence
        np.matmul(left.T if transposed == "left" else left, right.T if transposed == "right" else right, out=out)


def add_outer_products(left: np.ndarray, right: np.ndarray, out: np.ndarray) -> None:
    """Add left.T @ right to `out`."""
    with one_blas_thread(), np.errstate(all="ignore"):
        out += left.T @ right


@kernel
def leaky_relu(signs: Floats, rows: Floats, slope: float) -> None:
    """Multiply `rows` by `slope` wherever `signs` is not positive.

    For the forward pass, both are the layer's output. For the backward pass, `rows` is its gradient.
    """
    for at in range(0, 4 * rows.size, LINE_BYTES):
        values = load(address_of(rows) + at, LINE)
        store(address_of(rows) + at, where_positive(load(address_of(signs) + at, LINE), values, values * slope))


@kernel
def normalize_rows(rows: Floats, factors: Floats) -> None:
    """Scale each row to length 1, and write the factor that did so. A row of zeros gets the factor 0."""
    for row in range(len(rows)):
        squares = 0.0
        for column in range(rows.shape[1]):
            squares += np.float64(rows[row, column]) * rows[row, column]
        factors[row] = 0 if squares < SMALLEST_LENGTH**2 else 1 / np.sqrt(squares)
        copy_scaled(row_address(rows, row), row_address(rows, row), factors[row], 4 * rows.shape[1])


@kernel
def normalize_rows_backward(units: Floats, factors: Floats, gradient: Floats) -> None:
    """Turn the gradient of the normalised rows, `units`, into that of the original rows, in place."""
    size = 4 * units.shape[1]
    for row in range(len(units)):
        unit, own = row_address(units, row), row_address(gradient, row)
        add_scaled(own, unit, -dot(own, unit, size), size)
        copy_scaled(own, own, factors[row], size)
