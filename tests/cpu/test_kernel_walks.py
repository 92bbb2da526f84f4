import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from helpers import twins
from helpers.checks.walks import (
    assert_biased,
    assert_follow,
    check_plain_walks,
    check_walks_by_types,
    tangled,
    walks_of,
)
from helpers.graphs import numbered, small_graphs
from nbgraph.backends.cpu import adjacency
from nbgraph.backends.cpu.adjacency import build_adjacency
from nbgraph.backends.cpu.memory import zeros
from nbgraph.methods.walks.cpu.refinement import Refiner
from nbgraph.methods.walks.cpu.walks import STOPPED
from nbgraph.system.parallel import using_threads


def as_dense(index):
    nodes = len(index.totals)
    rows = np.repeat(np.arange(nodes), np.diff(index.offsets))
    assert (np.diff(rows * nodes + index.neighbors) > 0).all()
    matrix = np.zeros((nodes, nodes))
    matrix[rows, index.neighbors] = index.weights if len(index.weights) else 1
    np.testing.assert_allclose(matrix.sum(axis=1), index.totals)
    return matrix * index.heaviest[:, None]


@given(small_graphs())
def test_adjacency_adds_repeated_edges(graph):
    index = build_adjacency(graph, graph.directed)
    np.testing.assert_allclose(as_dense(index), twins.dense_adjacency(graph, graph.directed), rtol=1e-6)


def test_adjacency_is_the_same_in_slices_on_any_threads(monkeypatch):
    graph = tangled(weighted=True, directed=False)
    monkeypatch.setattr(adjacency, "_SHORTEST_RANGE", 7)
    monkeypatch.setattr(adjacency, "_PIECE", 0)
    alone = build_adjacency(graph, False)
    np.testing.assert_allclose(as_dense(alone), twins.dense_adjacency(graph, False), rtol=1e-6)
    with using_threads(5):
        np.testing.assert_equal(build_adjacency(graph, False), alone)


def test_repeated_huge_weights_do_not_overflow():
    index = build_adjacency(numbered(3, [0, 0, 0], [1, 1, 2], [3e38] * 3), True)
    assert index.weights.tolist() == [1, 0.5]


@given(small_graphs())
def test_walks_follow_edges_and_stop_only_at_dead_ends(graph):
    matrix, nodes = twins.dense_adjacency(graph, graph.directed), graph.node_count
    for bias in ({}, {"p": 0.3, "q": 7}):
        walks = walks_of(graph, 2 * nodes, 6, **bias)
        assert sorted(walks[:nodes, 0]) == sorted(walks[nodes:, 0]) == list(range(nodes))
        for here, there in zip(walks[:, :-1].ravel(), walks[:, 1:].ravel(), strict=True):
            if there == STOPPED:
                assert here == STOPPED or not matrix[here].any()
            else:
                assert here != STOPPED
                assert matrix[here, there] > 0


def test_a_plain_walk_matches_its_twin(device):
    check_plain_walks(device)


@pytest.mark.cuda
@pytest.mark.parametrize("directed", [False, True])
@pytest.mark.parametrize("weighted", [False, True])
def test_both_devices_make_the_same_walks(gpu, weighted, directed):
    graph, biases = tangled(weighted, directed), [(1, 1), (0.25, 4), (4, 0.25), (1e6, 1e6), (1e6, 1e-6), (0.02, 0.01)]
    for options in [{"by_weight": True}, *({"p": p, "q": q} for p, q in biases)]:
        given = graph, 300, 9, 2**40 + 5
        assert np.array_equal(walks_of(*given, device=gpu, **options), walks_of(*given, **options))


def test_a_walk_depends_on_its_number_and_key_alone():
    graph, bias = tangled(weighted=True, directed=False), {"p": 2, "q": 0.5}
    whole = walks_of(graph, 50, 9, **bias)
    assert np.array_equal(whole[21:40], walks_of(graph, 19, 9, first=21, **bias))
    assert not np.array_equal(whole, walks_of(graph, 50, 9, key=4, **bias))


@pytest.mark.parametrize("directed", [False, True])
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(
    ("p", "q"), [(1, 1), (0.25, 4), (4, 0.25), (0.1, 1), (1e6, 1e6), (1e6, 1e-6), (0.02, 0.01), (50, 30)]
)
def test_node2vec_is_exact(p, q, weighted, directed):
    graph = tangled(weighted, directed)
    assert_biased(walks_of(graph, 100_000, 4, p=p, q=q), graph, p, q)


@pytest.mark.parametrize("directed", [False, True])
def test_line_draws_edges_by_weight(directed):
    graph = tangled(weighted=True, directed=directed)
    counts = np.zeros((graph.node_count,) * 2)
    np.add.at(counts, tuple(walks_of(graph, 100_000, 2, by_weight=True).T), 1)
    assert_follow(counts.reshape(1, -1), twins.dense_adjacency(graph, directed).reshape(1, -1))


@given(small_graphs(), st.sampled_from([None, 2]), st.booleans())
def test_mixing_matches_its_twin(graph, lines, by_factors):
    def unit(x):
        return x / np.linalg.norm(x, axis=1, keepdims=True)

    random, rows = np.random.default_rng(0), zeros(graph.node_count, 144)
    rows[:], factors = random.normal(size=rows.shape), random.integers(1, 9, len(rows)).astype(np.float32)
    matrix = twins.dense_adjacency(graph, False)
    degrees = (matrix > 0).sum(axis=1)
    matrix += np.diag(np.where(degrees, 1.5 * matrix.sum(axis=1) / degrees.clip(1), 1))
    many = len(rows) > 1
    expected = unit(matrix * (factors if by_factors else 1) @ unit(rows - many * rows.mean(axis=0)))
    expected -= many * expected.mean(axis=0)
    refiner = Refiner(rows, 144, build_adjacency(graph, False), 1.5, lines, 2)
    refiner.begin()
    covariance = refiner.mix(factors if by_factors else None)
    refiner.finish()
    np.testing.assert_allclose(rows, expected, atol=20 / 32767)
    np.testing.assert_allclose(covariance, expected.T @ expected / len(rows), atol=20 / 32767)


def test_walks_follow_their_metapaths(device):
    check_walks_by_types(device)
