import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from helpers.checks.sparse import ROWS, check_sddmm, check_spmm, matrix_of, products
from helpers.sage_twins import filled
from nbgraph.backends.cpu.sparse import Mean

# Empty rows, repeats, and a row that several warps share.
PATTERNS = st.lists(st.lists(st.integers(0, ROWS - 1), max_size=5), min_size=1, max_size=ROWS - 1).map(
    lambda rows: [*rows, [0, 1, 5] * 13]
)
few = settings(max_examples=8)


@pytest.mark.parametrize("mode", ["sum", "mean", "mean with own"])
@few
@given(PATTERNS, st.sampled_from([3, 80, 150]), st.booleans())
def test_spmm_and_its_gradients(device, mode, rows, width, valued):
    check_spmm(device, mode, rows, width, valued)


@few
@given(PATTERNS, st.sampled_from([3, 150]))
def test_sddmm_and_its_gradients(device, rows, width):
    check_sddmm(device, rows, width)


@pytest.mark.parametrize("size", [0, 1e-25, 1e18])
@pytest.mark.parametrize("value", [0, 1e-42, 1, 1e38])
def test_backward_passes_stay_finite(device, size, value):
    """On rows with no neighbours, on repeats, and with values and rows that are zero, tiny or huge."""
    matrix = device.put(matrix_of([[], [1, 1, 1, 1], [], [0, 3, 0], []], [value] * 4 + [0, value, 0]))
    rows, ones = filled(device, np.resize([size, -size, 0], (5, 16))), filled(device, np.ones((7, 16)))
    out, gradient, by_value = device.zeros(5, 16), device.zeros(5, 16), device.zeros(7)
    for mean in (Mean(), Mean(device.zeros(5))):
        products(device).spmm(matrix, rows, out, mean)
        products(device).spmm_backward(matrix, ones[:5], gradient, mean)
        products(device).spmm_backward_values(matrix, rows, out, ones[:5], by_value, mean)
    products(device).sddmm_dot_backward(matrix, rows, rows, by_value, gradient, gradient)
    assert all(np.isfinite(device.get(array)).all() for array in (out, gradient, by_value))
