import numpy as np
import pytest
import twins

from nbgraph.cpu.optimizers import OPTIMIZERS, new_rows, step_rows


def random_rows(optimizer, count=4, dim=5):
    rows = new_rows(count, dim, OPTIMIZERS[optimizer])
    rows.values[:, :dim] = np.random.default_rng(0).normal(size=(count, dim))
    return rows, rows.values[:, :dim].astype(float)


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_decay_matches_its_twin(device, optimizer):
    rows, table = random_rows(optimizer)
    rows, stepper = device.put(rows), twins.Optimizer(optimizer, table)
    for _ in range(3):
        assert device.Steps().decay(rows, 0.3, 0.1) == pytest.approx(0.3 * np.sum(table**2), rel=1e-4)
        for row, gradient in enumerate(twins.slopes(lambda: 0.3 * np.sum(table**2), table)):
            stepper.step(row, -gradient, 1, 0.1)
    np.testing.assert_allclose(twins.values(device, rows), table, atol=1e-5)


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_steps_on_chosen_rows_match_their_twin(optimizer):
    (rows, table), (pushes, slow_pushes) = random_rows(optimizer, 9), random_rows("sgd", 3)
    chosen, uses, stepper = np.array([1, 4, 8]), np.array([2, 1, 3]), twins.Optimizer(optimizer, table)
    step_rows(rows, chosen, uses, pushes.values, 0.1, 1.5)
    for row, push, used in zip(chosen, slow_pushes, uses, strict=True):
        stepper.step(row, push, used, 0.1)
        table[row] *= min(1, 1.5 / np.linalg.norm(table[row]))
    np.testing.assert_allclose(rows.values[:, :5], table, atol=1e-5)


def test_rows_are_set(device):
    (rows, table), (given, slow_given) = random_rows("sgd", 9, 200), random_rows("sgd", 2, 200)
    rows, table[[7, 2]] = device.put(rows), slow_given
    device.Steps().set_rows(rows.values, np.array([7, 2]), given.values)
    assert np.array_equal(twins.values(device, rows), table)
