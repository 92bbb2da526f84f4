import numba
import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import chisquare

from helpers import twins
from nbgraph.backends.cpu import random

keys = st.integers(-(2**63), 2**63 - 1)


@numba.njit
def draws(table, key, count):
    return np.array([random.draw(table, 0, len(table), random.bits(key, i)) for i in range(count)])


@numba.njit
def permutation(count, key):
    return np.array([random.shuffled(i, count, key) for i in range(count)])


def test_generator_is_splitmix64():
    published = [6457827717110365317, 3203168211198807973, 9817491932198370423]  # its outputs for seed 1234567
    assert [random.subkey(1234567, i) % 2**64 for i in range(3)] == published


@given(st.lists(st.sampled_from([0, 1e-6, 0.1, 1, 1, 2, 7, 1e4]), min_size=1, max_size=40).filter(any), keys)
def test_alias_table_holds_the_weights_and_draws_as_its_twin(weights, key):
    table = random.alias_tables(np.array(weights, np.float32))
    np.testing.assert_allclose(twins.alias_probabilities(table), np.divide(weights, sum(weights)), atol=1e-7)
    assert draws(table, key, 20).tolist() == [twins.draw(table, twins.bits(key, i)) for i in range(20)]


def test_each_run_of_weights_has_its_own_table():
    table = random.alias_tables(np.array([1, 3, 5, 2, 2, 4], np.float32), np.array([0, 2, 2, 3, 6]))
    shares = [twins.alias_probabilities(run) for run in (table[:2], table[2:3], table[3:])]
    np.testing.assert_allclose(np.concatenate(shares), [0.25, 0.75, 1, 0.25, 0.25, 0.5], atol=1e-7)


def test_draws_follow_the_weights():
    weights = np.arange(1, 51, dtype=np.float32)
    counts = np.bincount(draws(random.alias_tables(weights), 5, 200_000))
    assert chisquare(counts, np.arange(1, 51) / 1275 * 200_000).pvalue > 1e-3


@given(st.integers(1, 3000), keys)
def test_shuffle_is_a_permutation(count, key):
    assert sorted(permutation(count, key)) == list(range(count))


def test_shuffles_differ_and_keep_no_order():
    first, second = permutation(5000, 1), permutation(5000, 2)
    assert np.abs(np.corrcoef([first, second, np.arange(5000)]) - np.eye(3)).max() < 0.05


def test_fill_uniform_matches_its_twin_and_leaves_the_padding():
    rows = np.zeros((3, 16), np.float32)
    random.fill_uniform(rows, 5, 0.5, 9)
    expected = [twins.bits(9, i) % 2**53 / 2**53 - 0.5 for i in range(15)]
    np.testing.assert_allclose(rows[:, :5].ravel(), expected, rtol=1e-6)
    assert not rows[:, 5:].any()
