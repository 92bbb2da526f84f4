"""Checks of the kernels for optimizers."""

import numpy as np
import pytest

from helpers import twins
from nbgraph.backends.cpu.optimizers import OPTIMIZERS, new_rows


def random_rows(optimizer, count=4, dim=5):
    rows = new_rows(count, dim, OPTIMIZERS[optimizer])
    rows.values[:, :dim] = np.random.default_rng(0).normal(size=(count, dim))
    return rows, rows.values[:, :dim].astype(float)


def check_decay(device, optimizer):
    rows, table = random_rows(optimizer)
    rows, stepper = device.put(rows), twins.Optimizer(optimizer, table)
    for _ in range(3):
        assert device.Steps().decay(rows, 0.3, 0.1) == pytest.approx(0.3 * np.sum(table**2), rel=1e-4)
        for row, gradient in enumerate(twins.slopes(lambda: 0.3 * np.sum(table**2), table)):
            stepper.step(row, -gradient, 1, 0.1)
    np.testing.assert_allclose(twins.values(device, rows), table, atol=1e-5)


def check_setting_rows(device):
    (rows, table), (given, slow_given) = random_rows("sgd", 9, 200), random_rows("sgd", 2, 200)
    rows, table[[7, 2]] = device.put(rows), slow_given
    device.Steps().set_rows(rows.values, np.array([7, 2]), given.values)
    assert np.array_equal(twins.values(device, rows), table)
