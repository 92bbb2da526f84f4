import numpy as np
import pytest

from helpers import twins
from helpers.checks.optimizers import check_decay, check_setting_rows, random_rows
from nbgraph.backends.cpu.optimizers import OPTIMIZERS, step_rows


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_decay_matches_its_twin(device, optimizer):
    check_decay(device, optimizer)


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
    check_setting_rows(device)
