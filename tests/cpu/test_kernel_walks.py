from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from scipy.stats import chi2

from helpers import twins
from helpers.checks.walks import check_plain_walks, check_walks_by_types, tangled, walks_of
from helpers.graphs import numbered, small_graphs
from nbgraph.cpu import adjacency
from nbgraph.cpu.adjacency import build_adjacency
from nbgraph.cpu.memory import zeros
from nbgraph.cpu.refinement import Refiner
from nbgraph.cpu.walks import STOPPED


def as_dense(index):
    nodes = len(index.totals)
    rows = np.repeat(np.arange(nodes), np.diff(index.offsets))
    assert (np.diff(rows * nodes + index.neighbors) > 0).all()
    matrix = np.zeros((nodes, nodes))
    matrix[rows, index.neighbors] = index.weights if len(index.weights) else 1
    np.testing.assert_allclose(matrix.sum(axis=1), index.totals)
    return matrix * index.heaviest[:, None]


def assert_follow(counts, weights):
    """Each row of counts is drawn by that row of weights."""
    assert not counts[weights == 0].any()
    expected = counts.sum(axis=1, keepdims=True) * weights / weights.sum(axis=1, keepdims=True).clip(1e-300)
    common = expected >= 5
    assert counts[~common].sum() <= 10 + 2 * expected[~common].sum()
    statistic = ((counts - expected)[common] ** 2 / expected[common]).sum()
    assert chi2.sf(statistic, (common.sum(axis=1) - 1).clip(0).sum()) > 1e-4


@given(small_graphs())
def test_adjacency_adds_repeated_edges(graph):
    index = build_adjacency(graph, graph.directed)
    np.testing.assert_allclose(as_dense(index), twins.dense_adjacency(graph, graph.directed), rtol=1e-6)


def test_adjacency_is_the_same_in_slices(monkeypatch):
    graph = tangled(weighted=True, directed=False)
    monkeypatch.setattr(adjacency, "_SLICE", 7)
    np.testing.assert_allclose(as_dense(build_adjacency(graph, False)), twins.dense_adjacency(graph, False), rtol=1e-6)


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
    matrix, nodes = twins.dense_adjacency(graph, directed), graph.node_count
    factors = np.where(np.eye(nodes, dtype=bool), 1 / p, np.where(matrix > 0, 1, 1 / q))  # by previous and next
    walks = walks_of(graph, 100_000, 4, p=p, q=q)
    triples = np.concatenate([walks[:, :3], walks[:, 1:]])
    counts = np.zeros((nodes,) * 3)
    np.add.at(counts, tuple(triples[triples[:, 2] != STOPPED].T), 1)
    assert_follow(counts.reshape(-1, nodes), (factors[:, None, :] * matrix[None]).reshape(-1, nodes))


@pytest.mark.parametrize("directed", [False, True])
def test_line_draws_edges_by_weight(directed):
    graph = tangled(weighted=True, directed=directed)
    counts = np.zeros((graph.node_count,) * 2)
    np.add.at(counts, tuple(walks_of(graph, 100_000, 2, by_weight=True).T), 1)
    assert_follow(counts.reshape(1, -1), twins.dense_adjacency(graph, directed).reshape(1, -1))


@given(small_graphs())
def test_mixing_matches_its_twin(graph):
    rows = zeros(graph.node_count, 48)
    rows[:] = np.random.default_rng(0).normal(size=rows.shape)
    matrix = twins.dense_adjacency(graph, False)
    degrees = (matrix > 0).sum(axis=1)
    matrix += np.diag(np.where(degrees, 1.5 * matrix.sum(axis=1) / degrees.clip(1), 1))
    expected = matrix @ rows / matrix.sum(axis=1, keepdims=True)
    with ThreadPoolExecutor(2) as pool:
        Refiner(rows, 48, build_adjacency(graph, False), 1.5, 2, pool).mix()
    np.testing.assert_allclose(rows, expected, atol=1e-5)


def test_walks_follow_their_metapaths(device):
    check_walks_by_types(device)
