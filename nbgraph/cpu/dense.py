"""What a network does to whole matrices of padded rows. Each backward pass changes its gradient in place."""

import numpy as np

from nbgraph.cpu.jit import Floats, kernel
from nbgraph.cpu.memory import LINE, LINE_BYTES
from nbgraph.cpu.optimizers import row_address
from nbgraph.cpu.simd import address_of, load, store, where_positive
from nbgraph.cpu.vector_math import add_scaled, copy_scaled, dot
from nbgraph.system.parallel import one_thread

SMALLEST_LENGTH = 1e-15  # a shorter row counts as zeros


def matmul(left: np.ndarray, right: np.ndarray, out: np.ndarray, turned: str = "") -> None:
    """Set out = left @ right, on this thread alone. `turned` names an operand to transpose, "left" or "right"."""
    with one_thread(), np.errstate(all="ignore"):  # divergence is told by the loss
        np.matmul(left.T if turned == "left" else left, right.T if turned == "right" else right, out=out)


def add_outer_products(left: np.ndarray, right: np.ndarray, out: np.ndarray) -> None:
    """Add left.T @ right to `out`."""
    with one_thread(), np.errstate(all="ignore"):
        out += left.T @ right


@kernel
def leaky_relu(signs: Floats, rows: Floats, slope: float) -> None:
    """Scale `rows` by `slope` where `signs` is not positive. Forward they are one array; backward, its gradient."""
    for at in range(0, 4 * rows.size, LINE_BYTES):
        values = load(address_of(rows) + at, LINE)
        store(address_of(rows) + at, where_positive(load(address_of(signs) + at, LINE), values, values * slope))


@kernel
def normalize_rows(rows: Floats, factors: Floats) -> None:
    """Scale each row to length 1, and note by what. A row of zeros stays."""
    for row in range(len(rows)):
        squares = 0.0
        for column in range(rows.shape[1]):
            squares += np.float64(rows[row, column]) * rows[row, column]
        factors[row] = 0 if squares < SMALLEST_LENGTH**2 else 1 / np.sqrt(squares)
        copy_scaled(row_address(rows, row), row_address(rows, row), factors[row], 4 * rows.shape[1])


@kernel
def normalize_rows_backward(units: Floats, factors: Floats, gradient: Floats) -> None:
    size = 4 * units.shape[1]
    for row in range(len(units)):
        unit, own = row_address(units, row), row_address(gradient, row)
        add_scaled(own, unit, -dot(own, unit, size), size)
        copy_scaled(own, own, factors[row], size)
