"""Sparse-dense matrix products (SpMM), dot products at a sparse matrix's entries (SDDMM), and their backward passes.

Dense rows are padded to whole cache lines. A backward pass adds to the gradients of dense rows, and overwrites those of
sparse entries. Nothing divides by an entry's value, so zeros, repeated entries and empty rows are all allowed.
"""

from typing import Any, NamedTuple

import numpy as np

from nbgraph.backends.cpu.jit import Floats, float32, helper, kernel
from nbgraph.backends.cpu.memory import LINE, LINE_BYTES
from nbgraph.backends.cpu.optimizers import row_address
from nbgraph.backends.cpu.simd import LANES, fma, load, splat, store
from nbgraph.backends.cpu.vector_math import add_scaled, dot, prefetch_row_to_read
from nbgraph.features import Sparse

_AHEAD = 8  # how many entries ahead dense rows are prefetched
_WIDE, _HALF = max(LINE, 8 * LANES), max(LINE, 4 * LANES)  # floats of a sum that stay in registers
_SMALLEST_TOTAL = 1e-30  # under it, a mean's reciprocal could overflow
_NONE = np.empty(0, np.float32)


class Mean(NamedTuple):
    """Asks `spmm` for weighted means in place of sums. Row i's mean also includes `dense[i]`, with weight `own[i]`.

    If a row's weights add up to zero, its result is `dense[i]`, or zeros if `own` is empty.
    """

    own: np.ndarray = _NONE  # float32


def spmm(matrix: Sparse, dense: Floats, out: Floats, mean: Mean | None = None) -> None:
    """Set out = matrix @ dense, or the weighted means that `mean` describes."""
    base = 0 if mean is None else dense.ctypes.data
    _spmm(matrix, dense, base, dense.strides[0], out.ctypes.data, out.strides[0], *_mode(mean))


def add_product(matrix: Sparse, dense: Floats, base: Floats | None, out: Floats) -> None:
    """Set out = base + matrix @ dense. `base` and `out` may be ranges of the columns of wider arrays."""
    address, stride = (0, 0) if base is None else (base.ctypes.data, base.strides[0])
    _spmm(matrix, dense, address, stride, out.ctypes.data, out.strides[0], False, _NONE)


def spmm_backward(matrix: Sparse, out_gradient: np.ndarray, gradient: np.ndarray, mean: Mean | None = None) -> None:
    """Add to `gradient` the gradient of `spmm` with respect to its dense rows."""
    _spmm_backward(matrix, out_gradient, gradient, *_mode(mean))


def spmm_backward_values(
    matrix: Sparse, dense: Floats, out: Floats, out_gradient: Floats, gradient: Floats, mean: Mean | None = None
) -> None:
    """Set `gradient` to the gradient of `spmm` with respect to the matrix's values. `out` is the product."""
    _spmm_backward_values(matrix, dense, out, out_gradient, gradient, *_mode(mean))


def _mode(mean: Mean | None) -> tuple[bool, np.ndarray]:
    return (False, _NONE) if mean is None else (True, mean.own)


@helper
def _value(matrix: Sparse, entry: int) -> float:
    return matrix.values[np.uint64(entry)] if len(matrix.values) else float32(1)


@helper
def _factors(matrix: Sparse, row: int, mean: bool, own: Floats) -> tuple[float, float]:
    """Return the multipliers of a row's values and of `dense[row]`: (1, 0) for a sum, and normalisers for a mean."""
    if not mean:
        return 1.0, 0.0
    total = weight = np.float64(own[row] if len(own) else 0)
    if len(matrix.values):
        for entry in range(matrix.offsets[row], matrix.offsets[row + 1]):
            total += matrix.values[np.uint64(entry)]
    else:
        total += matrix.offsets[row + 1] - matrix.offsets[row]
    if total < _SMALLEST_TOTAL:
        return 0.0, 1.0 if len(own) else 0.0
    return 1 / total, weight / total


def _summing(lanes: int) -> Any:
    """Make a helper that computes `lanes` columns of one row of the product, keeping the sums in registers."""

    @helper
    def add_up(matrix: Sparse, row: int, dense: int, stride: int, factor: float, own: int, share: float) -> Any:
        sums = load(own, lanes) * share if share else splat(0, lanes)
        for entry in range(matrix.offsets[row], matrix.offsets[row + 1]):
            if entry + _AHEAD < len(matrix.columns):
                prefetch_row_to_read(dense + stride * matrix.columns[np.uint64(entry + _AHEAD)], 4 * lanes)
            source = dense + stride * matrix.columns[np.uint64(entry)]
            sums = fma(load(source, lanes), _value(matrix, entry) * float32(factor), sums)
        return sums

    return add_up


_add_up_wide, _add_up_half, _add_up_line = _summing(_WIDE), _summing(_HALF), _summing(LINE)


@kernel
def _spmm(
    matrix: Sparse, dense: Floats, base: int, base_stride: int, out: int, stride: int, mean: bool, own: Floats
) -> None:
    """Write base + matrix @ dense at the address `out`. `base` is an address or 0; in a mean, `own` weights it."""
    start, size = row_address(dense, 0), 4 * dense.shape[1]
    for row in range(len(matrix.offsets) - 1):
        factor, share = _factors(matrix, row, mean, own)
        if base and not mean:
            share = 1.0
        added, into, at = base + row * base_stride, out + row * stride, 0
        while at < size:
            if at + 4 * _WIDE <= size:
                store(into + at, _add_up_wide(matrix, row, start + at, size, factor, added + at, share))
                at += 4 * _WIDE
            elif at + 4 * _HALF <= size:
                store(into + at, _add_up_half(matrix, row, start + at, size, factor, added + at, share))
                at += 4 * _HALF
            else:
                store(into + at, _add_up_line(matrix, row, start + at, size, factor, added + at, share))
                at += LINE_BYTES


@kernel
def _spmm_backward(matrix: Sparse, out_gradient: Floats, gradient: Floats, mean: bool, own: Floats) -> None:
    size = 4 * gradient.shape[1]
    for row in range(len(matrix.offsets) - 1):
        factor, share = _factors(matrix, row, mean, own)
        source = row_address(out_gradient, row)
        if share:
            add_scaled(row_address(gradient, row), source, share, size)
        for entry in range(matrix.offsets[row], matrix.offsets[row + 1]):
            add_scaled(row_address(gradient, matrix.columns[entry]), source, _value(matrix, entry) * factor, size)


@kernel
def _spmm_backward_values(
    matrix: Sparse, dense: Floats, out: Floats, out_gradient: Floats, gradient: Floats, mean: bool, own: Floats
) -> None:
    size = 4 * dense.shape[1]
    for row in range(len(matrix.offsets) - 1):
        factor, source = _factors(matrix, row, mean, own)[0], row_address(out_gradient, row)
        on_mean = dot(source, row_address(out, row), size) if mean else 0.0
        for entry in range(matrix.offsets[row], matrix.offsets[row + 1]):
            gradient[entry] = (dot(source, row_address(dense, matrix.columns[entry]), size) - on_mean) * factor


@kernel
def sddmm_dot(matrix: Sparse, left: Floats, right: Floats, out: Floats) -> None:
    """Write `left[i] . right[j]` for each entry (i, j) of the matrix, whose values are ignored."""
    for row in range(len(matrix.offsets) - 1):
        for entry in range(matrix.offsets[row], matrix.offsets[row + 1]):
            out[entry] = dot(row_address(left, row), row_address(right, matrix.columns[entry]), 4 * left.shape[1])


@kernel
def sddmm_dot_backward(
    matrix: Sparse, left: Floats, right: Floats, out_gradient: Floats, left_gradient: Floats, right_gradient: Floats
) -> None:
    """Add the gradient of `sddmm_dot` to those of `left` and `right`, which may be one array."""
    size = 4 * left.shape[1]
    for row in range(len(matrix.offsets) - 1):
        for entry in range(matrix.offsets[row], matrix.offsets[row + 1]):
            column, factor = matrix.columns[entry], out_gradient[entry]
            if factor:
                add_scaled(row_address(left_gradient, row), row_address(right, column), factor, size)
                add_scaled(row_address(right_gradient, column), row_address(left, row), factor, size)
