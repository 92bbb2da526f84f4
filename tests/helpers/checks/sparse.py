"""Checks of the kernels for sparse products."""

import numpy as np

from helpers import sage_twins as twins
from helpers.sage_twins import filled, pad
from nbgraph.backends.cpu.sparse import Mean
from nbgraph.features import Sparse
from nbgraph.methods.sage.cpu import SageKernels

ROWS = 6


def products(device):
    return device.version_of(SageKernels)().sparse


def close(found, expected):
    np.testing.assert_allclose(found, expected, rtol=2e-4, atol=2e-4)


def matrix_of(rows, values=()):
    columns = np.array([column for row in rows for column in row], np.int32)
    return Sparse(np.cumsum([0, *map(len, rows)]), columns, np.array(values, np.float32))


def slope_along(function, array, direction):
    return (function(array + 1e-6 * direction) - function(array - 1e-6 * direction)) / 2e-6


def check_spmm(device, mode, rows, width, valued):
    random, entries = np.random.default_rng(width), sum(map(len, rows))
    values = random.choice([0.5, 1, 3], entries) if valued else np.ones(entries)
    own = random.choice([0, 2.0], len(rows)) if mode == "mean with own" else None
    dense, given_gradient = (pad(random.normal(size=(count, width))).astype(float) for count in (ROWS, len(rows)))
    host = matrix_of(rows, values if valued else ())
    matrix, mean = device.put(host), None if mode == "sum" else Mean() if own is None else Mean(filled(device, own))

    def twin(dense=dense, values=values):
        return twins.spmm(host.offsets, host.columns, values, dense, mode != "sum", own)

    inputs, out_gradient = filled(device, dense), filled(device, given_gradient)
    out, gradient, by_value = (filled(device, np.ones(shape)) for shape in (given_gradient.shape, dense.shape, entries))
    products(device).spmm(matrix, inputs, out, mean)
    products(device).spmm_backward(matrix, out_gradient, gradient, mean)
    products(device).spmm_backward_values(matrix, inputs, out, out_gradient, by_value, mean)
    close(device.get(out), twin())
    direction = random.normal(size=dense.shape)
    close(
        np.vdot(device.get(gradient) - 1, direction),
        slope_along(lambda rows: np.vdot(twin(dense=rows), given_gradient), dense, direction),
    )
    close(device.get(by_value), twins.slopes(lambda each: np.vdot(twin(values=each), given_gradient), values))


def check_sddmm(device, rows, width):
    random, host = np.random.default_rng(width), matrix_of(rows)
    left, right = (pad(random.normal(size=(ROWS, width))).astype(float) for _ in range(2))

    def twin(left=left, right=right):
        return (left[twins.rows_of(host.offsets)] * right[host.columns]).sum(axis=1)

    given_gradient = random.normal(size=twin().shape) * (random.random(twin().shape) < 0.8)
    operands = device.put(host), filled(device, left), filled(device, right)
    out, *gradients = (filled(device, np.ones(like.shape)) for like in (given_gradient, left, right))
    products(device).sddmm_dot(*operands, out)
    products(device).sddmm_dot_backward(*operands, filled(device, given_gradient), *gradients)
    close(device.get(out), twin())
    for side, array, gradient in zip(("left", "right"), (left, right), gradients, strict=True):
        direction = random.normal(size=array.shape)
        expected = slope_along(lambda rows, side=side: np.vdot(twin(**{side: rows}), given_gradient), array, direction)
        np.testing.assert_allclose(np.vdot(device.get(gradient) - 1, direction), expected, rtol=1e-3, atol=1e-3)
