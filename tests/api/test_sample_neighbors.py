import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from helpers.graphs import communities, numbered, small_graphs
from helpers.sage_twins import incoming_weights, rows_of
from nbgraph import Graph, NbgraphError, sample_neighbors


def flat(blocks):
    return np.concatenate([array for block in blocks for array in block[:3]]).tolist()


@given(small_graphs(), st.lists(st.sampled_from([1, 2, 5, -1]), min_size=1, max_size=3), st.booleans(), st.data())
def test_blocks_hold_incoming_edges_hop_by_hop(graph, fanouts, replace, data):
    edges, replace = incoming_weights(graph), replace and -1 not in fanouts
    targets = data.draw(st.lists(st.integers(0, graph.node_count - 1), max_size=4))
    weighted = graph.weights is not None and data.draw(st.booleans())
    blocks = sample_neighbors(graph, targets, fanouts, replace=replace, weighted=weighted, seed=0)
    for block, fanout in zip(blocks, fanouts, strict=True):
        count, degrees = len(targets), np.count_nonzero(edges[targets], axis=1)
        assert block.nodes[:count].tolist() == list(targets)
        assert sorted(block.nodes[count:]) == sorted(set(block.nodes[block.neighbors]) - set(targets))
        expected = fanout * (degrees > 0) if replace else degrees if fanout == -1 else degrees.clip(max=fanout)
        assert np.diff(block.offsets).tolist() == expected.tolist()
        drawn = edges[block.nodes[rows_of(block.offsets)], block.nodes[block.neighbors]]
        assert drawn.all()
        assert block.weights is None if graph.weights is None else np.allclose(block.weights, drawn)
        assert replace or len(set(zip(rows_of(block.offsets), block.neighbors, strict=True))) == len(drawn)
        targets = block.nodes


def test_successive_calls_differ_and_a_seed_repeats_the_sequence():
    graph = communities()

    def sequence(seed):
        return [tuple(flat(sample_neighbors(graph, [0, 1, 2], [3, 3], seed=seed))) for _ in range(5)]

    assert len({*sequence(None), *sequence(None), *sequence(np.random.default_rng(1))}) == 15
    assert (
        sequence(np.random.default_rng(7)) == sequence(np.random.default_rng(7)) != sequence(np.random.default_rng(8))
    )
    assert len(set(sequence(7))) == 1
    first, second = sample_neighbors(graph, [0] * 10, [3, 3], seed=0)
    assert first.neighbors.tolist() != second.neighbors[:30].tolist()


def test_results_outlive_later_calls_other_threads_and_the_graph():
    graph = communities(2000, 40_000)

    def call(seed):
        return sample_neighbors(graph, np.arange(300), seed=seed)  # noqa: F821

    expected = [flat(call(seed)) for seed in range(40)]
    with ThreadPoolExecutor(4) as pool:
        kept = list(pool.map(call, range(40)))
    gone = weakref.ref(graph)
    del graph
    gc.collect()
    assert gone() is None
    assert list(map(flat, kept)) == expected


@pytest.mark.cuda
def test_a_gpu_makes_the_same_blocks(cuda):
    graph = communities()  # its repeated edges are weights
    for how in ({}, {"weighted": True}, {"weighted": True, "replace": True}):
        on_gpu, on_cpu = (sample_neighbors(graph, range(30), [4, 9], seed=1, device=d, **how) for d in ("cuda", "cpu"))
        assert flat(on_gpu) == flat(on_cpu)


def test_numbers_are_rows_or_names_only_where_that_is_plain():
    def targets(graph, nodes, **how):
        return sample_neighbors(graph, nodes, [1], **how)[0].nodes[: len(nodes)].tolist()

    words, gaps = Graph.from_edges(["a", "b"], ["b", "c"]), Graph.from_edges([1, 2], [2, 5])
    assert targets(words, ["c", "a"]) == targets(words, np.array([2, 0])) == targets(words, range(2, -1, -2)) == [2, 0]
    assert targets(gaps, ["2", "1"]) == targets(gaps, [2, 1], by="name") == [1, 0]
    assert targets(gaps, [2, 1], by="row") == [2, 1]
    assert targets(Graph.from_edges([1], [1], bipartite=True), [("target", "1"), ("source", 1)]) == [1, 0]
    with pytest.raises(NbgraphError, match="could be names or rows"):
        targets(gaps, [2, 1])


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        ({"graph": "edges.csv"}, "edges.csv"),
        ({"graph": numbered(2, [0], [2])}, "damaged"),
        ({"nodes": [3]}, "no row 3"),
        ({"nodes": [-1]}, "no row -1"),
        ({"nodes": [2**70]}, "no row"),
        ({"nodes": ["x"]}, "no node named 'x'"),
        ({"nodes": [0.5]}, "text or a whole number"),
        ({"nodes": np.ones(3, bool)}, "text or a whole number"),
        ({"nodes": "0"}, "one-dimensional"),
        ({"nodes": ["0"], "by": "row"}, "whole numbers"),
        ({"by": "id"}, "'name' or 'row'"),
        *[({"fanouts": wrong}, "fanouts") for wrong in (10, [], [0], [2.5], "10,10")],
        ({"fanouts": [-1], "replace": True}, "does not apply"),
        ({"fanouts": [10**12], "replace": True}, "would draw"),
        ({"weighted": True}, "no weights"),
        ({"device": "cuda:0,1"}, "one GPU"),
        ({"seed": -1}, "seed"),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises(NbgraphError, match=message):
        sample_neighbors(**{"graph": numbered(3, [0, 1], [1, 2]), "nodes": [0], **mistake})
