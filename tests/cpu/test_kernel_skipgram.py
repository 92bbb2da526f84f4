import numba
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit

from helpers import twins
from helpers.checks.skipgram import (
    NOISE,
    WALKS,
    batches,
    check_against_twin,
    check_pair_sorting,
    check_pairs,
    random_rows,
    settings,
    train,
    twin,
)
from nbgraph.backends.cpu.device import Cpu
from nbgraph.backends.cpu.optimizers import OPTIMIZERS
from nbgraph.backends.cpu.simd import address_of, load, store
from nbgraph.backends.cpu.vector_math import exp_negative, exponential, logarithm, sigmoid_and_softplus
from nbgraph.methods.walks.cpu.skipgram import Settings


def textbook_loss(vertex, context, windows, settings):
    """Pair by pair, each with its own terms for the negatives."""
    loss = 0
    for _, centre, contexts, negatives, _ in windows:
        for other, weight, _ in contexts:
            pair = np.logaddexp(0, -vertex[centre] @ context[other])
            pair += settings.negative_weight * np.logaddexp(0, context[negatives] @ vertex[centre]).sum()
            loss += weight * (pair + settings.laplacian / 2 * np.sum((vertex[centre] - context[other]) ** 2))
    return loss


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
@given(settings, st.sampled_from([1, 7, 16, 33, 100, 128, 150]), st.booleans(), st.booleans())
def test_kernel_matches_its_twin(device, optimizer, settings, dim, from_batch, one_table):
    check_against_twin(device, optimizer, settings, dim, from_batch, one_table)


def test_a_long_step_is_damped_as_in_its_twin():
    settings = Settings(5, False, 0.0, True, 5, 1.0, 0.0, 4)
    for rate in (0.05, 0.2):  # the second meets the floor
        (vertex, slow_vertex), (context, slow_context) = (random_rows(Cpu(), 20, "sgd", seed) for seed in (1, 2))
        train(Cpu(), vertex, context, NOISE, settings, rate)
        twin(slow_vertex, slow_context, batches(WALKS, NOISE, settings), settings, "sgd", rate)
        np.testing.assert_allclose(twins.values(Cpu(), vertex), slow_vertex, atol=1e-3)


@pytest.mark.parametrize(("dim", "negatives"), [(300, 5), (700, 3), (5000, 2), (20, 70)])
def test_a_window_of_any_size(device, dim, negatives):
    check_against_twin(device, "sgd-mean", Settings(5, False, 0.0, True, negatives, 0.2, 0.0, 4), dim)


@pytest.mark.parametrize("laplacian", [0.0, 0.5])
def test_a_small_step_follows_the_gradient_of_the_textbook_loss(device, laplacian):
    settings = Settings(3, True, 0.2, True, 4, 0.7, laplacian, 4)
    (vertex, slow_vertex), (context, slow_context) = (random_rows(device, 5, "sgd", seed) for seed in (1, 2))
    (windows,) = batches(WALKS, NOISE, settings)
    loss, pairs = train(device, vertex, context, NOISE, settings, 1e-4)

    def expected():
        return textbook_loss(slow_vertex, slow_context, windows, settings)

    assert loss == pytest.approx(expected(), rel=2e-3)
    assert pairs == pytest.approx(sum(weight for step in windows for _, weight, _ in step.contexts))
    for rows, before in [(vertex, slow_vertex), (context, slow_context)]:
        np.testing.assert_allclose(
            (before - twins.values(device, rows)) / 1e-4, twins.slopes(expected, before), rtol=0.01, atol=0.02
        )


@pytest.mark.parametrize("one_side", [False, True])
@given(settings)
def test_pairs_are_sorted_into_their_buckets(device, one_side, settings):
    check_pair_sorting(device, settings._replace(one_side=one_side))


@pytest.mark.parametrize("optimizer", ["sgd", "adagrad"])
@given(settings, st.booleans())
def test_pair_kernel_matches_its_twin(device, optimizer, settings, from_batch):
    check_pairs(device, optimizer, settings, from_batch)


def test_nan_in_a_row_reaches_the_loss(device):
    (vertex, _), (context, _) = (random_rows(device, 20, "sgd", seed) for seed in (1, 2))
    device.copy(context.values[3:4], np.full((1, 32), np.nan, np.float32))
    assert np.isnan(train(device, vertex, context, NOISE, Settings(2, False, 0.0, True, 2, 1.0, 0.0, 4), 0.01)[0])


@numba.njit
def approximations(x, out):
    for at in range(0, 4 * len(x), 64):
        values = load(address_of(x) + at, 16)
        sigmoid, softplus = sigmoid_and_softplus(values)
        store(address_of(out[0]) + at, sigmoid)
        store(address_of(out[1]) + at, softplus)
        store(address_of(out[2]) + at, exp_negative(values))
        store(address_of(out[3]) + at, exponential(values))
        store(address_of(out[4]) + at, logarithm(exponential(values)))


def test_polynomials_are_close():
    x = np.r_[np.linspace(-40, 40, 4092), -1e30, 1e30, -0.0, 0].astype(np.float32)
    out = np.empty((5, len(x)), np.float32)
    approximations(x, out)
    np.testing.assert_allclose(out[0], expit(x), atol=3e-6)
    np.testing.assert_allclose(out[1], np.logaddexp(0, x), atol=2e-5, rtol=1e-6)
    np.testing.assert_allclose(out[2, x <= 0], np.exp(x[x <= 0]), rtol=1e-5, atol=1e-13)
    np.testing.assert_allclose(out[3], np.exp(x.clip(-80, 80)), rtol=1e-5)
    np.testing.assert_allclose(out[4], np.log(out[3].astype(float)), rtol=1e-6, atol=1e-6)
