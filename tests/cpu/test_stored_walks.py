"""Walks over an adjacency that does not fit in memory."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import nbgraph
from helpers.checks.walks import assert_biased, tangled
from helpers.graphs import communities, small_graphs
from nbgraph import Graph, NbgraphError
from nbgraph.backends.cpu import adjacency as stored_adjacency
from nbgraph.backends.cpu.adjacency import build_adjacency
from nbgraph.backends.cpu.device import Cpu
from nbgraph.methods.registry import resolve
from nbgraph.methods.walks.cpu.walks import StoredWalker, index_walks
from nbgraph.methods.walks.walks import Walks
from nbgraph.system.budget import in_memory, memory_budget


@given(small_graphs(), st.sampled_from([1, 20, 30]))
def test_it_is_the_adjacency_that_memory_would_hold(graph, bytes_an_edge):
    with memory_budget(str(bytes_an_edge * graph.edge_count)):
        stored = stored_adjacency.adjacency_within_budget(graph, graph.directed)
    assert bytes_an_edge > 1 or not in_memory(stored.neighbors)
    for found, expected in zip(stored, build_adjacency(graph, graph.directed), strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-6)


@pytest.mark.parametrize("directed", [False, True])
@pytest.mark.parametrize("options", [{}, {"method": "line"}, {"metapath": "a,b,a;b,b"}], ids=str)
def test_the_walks_are_those_that_memory_would_give(device, options, directed):
    ends = np.random.default_rng(0).integers(200, size=(2, 900))
    types = tuple(np.array(["a", "b"])[end % 2] for end in ends)
    graph = Graph.from_edges(*ends, 1 + ends[0] * ends[1] % 3, directed=directed, types=types)
    options = resolve(
        {"method": "metapath2vec" if "metapath" in options else "deepwalk", "walks": 1, "seed": 1} | options
    )
    whole = Walks(graph, options)
    with memory_budget("6k"):
        stored = Walks(graph, options)
    assert not in_memory(stored.index.graph.neighbors)
    expected, visited = whole.make(whole.walker(Cpu()), 2, 7, np.empty((90, whole.length), np.int32))
    found, counted = stored.make(stored.walker(device), 2, 7, device.zeros(90, whole.length, dtype=np.int32))
    assert np.array_equal(device.get(found), expected)
    assert counted == visited


@pytest.mark.parametrize("directed", [False, True])
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(("p", "q"), [(0.25, 4), (4, 0.25), (0.1, 1), (1e6, 16), (0.02, 1 / 16)])
def test_node2vec_is_exact(p, q, weighted, directed):
    graph, walks = tangled(weighted, directed), np.empty((100_000, 4), np.int32)
    index = index_walks(build_adjacency(graph, directed), directed, p, q)
    StoredWalker(index, len(walks), 4, 3e6).fill(walks, 0, 5)
    assert_biased(walks, graph, p, q)


def test_a_run_learns_the_same(monkeypatch):
    graph, options = communities(), {"dim": 16, "walks": 3, "seed": 0, "threads": 1}
    expected = nbgraph.train(graph, **options).vectors
    monkeypatch.setattr(stored_adjacency, "allowed", lambda: 5000)
    assert np.array_equal(nbgraph.train(graph, **options).vectors, expected)
    with pytest.raises(NbgraphError, match="--q must be from 1/16 to 16"):
        nbgraph.train(graph, method="node2vec", q=100, **options)
