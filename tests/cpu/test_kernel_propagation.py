import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from helpers.checks.propagation import check_gradient, check_propagation, check_steps
from helpers.graphs import communities, numbered, small_graphs
from nbgraph.backends.cpu.optimizers import OPTIMIZERS
from nbgraph.features import Sparse
from nbgraph.methods.lightgcn.cpu import Propagator
from nbgraph.methods.lightgcn.step import batches

PATTERNS = st.lists(st.lists(st.integers(0, 5), max_size=20), min_size=1, max_size=6)


@settings(max_examples=12)
@given(PATTERNS, st.sampled_from([3, 64, 80, 215]), st.booleans(), st.booleans())
def test_propagation_matches_its_twin(device, rows, width, valued, based):
    check_propagation(device, rows, width, valued, based)


@settings(max_examples=12)
@given(small_graphs(), st.integers(0, 3), st.sampled_from([2, 17]), st.integers(1, 9), st.sampled_from([0.0, 0.5]))
def test_the_push_is_the_slope_of_the_loss(device, graph, hops, dim, negatives, dropout):
    check_gradient(device, graph, None, hops, dim, negatives, dropout)


def test_so_it_is_with_several_groups_and_tiles(device):
    check_gradient(device, communities(330, 500), negatives=150)


def test_so_it_is_with_side_information(device):
    random, (users, items, genres) = np.random.default_rng(0), (range(9), range(9, 20), range(20, 23))
    sources, targets = (
        np.concatenate([random.choice(end, 30) for end in ends]) for ends in [(users, items), (items, genres)]
    )
    kinds = [(users, items), (items, users), (items, genres), (genres, items)]
    check_gradient(device, numbered(23, sources, targets, random.random(60) + 0.1), kinds, dropout=0.0)


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_every_row_takes_a_step(device, optimizer):
    check_steps(device, optimizer)


@pytest.mark.parametrize("targets", [5, 23, 200])
def test_negatives_are_uniform_and_no_group_repeats_one(targets):
    nodes, random, counts = 500 + targets, np.random.default_rng(0), np.zeros(500 + targets)
    empty = Sparse(np.zeros(nodes + 1, np.int64), np.empty(0, np.int32), np.empty(0, np.float32))
    for _ in range(400):
        found = list(batches(Propagator(1), empty, range(500), range(500, nodes), 16, 16, random))
        assert sum(batch.weights.size for batch in found) == 500
        for line in (line for batch in found for line in batch.negatives):
            assert len(set(line)) == min(16, targets)
            counts[line] += 1
    assert not counts[:500].any()
    assert counts[500:] == pytest.approx(counts[500:].mean(), rel=0.3)
