"""The edge kernel against a loss written the obvious way, and that loss's gradient by finite differences."""

from dataclasses import replace

import numba
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from helpers.checks.edges import RATE, check_one_epoch, chunks_of, first_epoch, triples
from helpers.graphs import numbered
from nbgraph import Graph
from nbgraph.backends.cpu import dense as matmul
from nbgraph.backends.cpu.memory import padded
from nbgraph.graph import type_sizes
from nbgraph.methods.edges.cpu import chunks
from nbgraph.methods.edges.family import EdgeFamily
from nbgraph.methods.edges.options import COMPARATORS, LOSSES
from nbgraph.methods.edges.sorted_edges import SortedEdges
from nbgraph.methods.registry import resolve
from nbgraph.methods.schema import with_schema
from nbgraph.options.operators import OPERATORS
from nbgraph.system.budget import memory_budget
from nbgraph.tables import Layout


@numba.njit
def product(*arguments):
    matmul.multiply(*arguments)


def addresses(matrix):
    return matrix.ctypes.data + matrix.strides[0] * np.arange(len(matrix))


@given(st.integers(1, 23), st.integers(1, 150), st.integers(1, 9), st.booleans())
def test_product_matches_numpy(rows, columns, depth, add):
    random = np.random.default_rng(0)
    shapes = (rows + matmul.TILE, depth), (depth, padded(columns)), (rows + matmul.TILE, padded(columns))
    left, right, out = (random.normal(size=shape).astype(np.float32) for shape in shapes)
    expected, lists = left @ right + add * out, [addresses(left), addresses(right)]
    product(
        out.ctypes.data,
        out.strides[0],
        rows,
        columns,
        depth,
        lists[0].ctypes.data,
        0,
        4,
        lists[1].ctypes.data,
        add,
        lists[0].ctypes.data,
    )
    np.testing.assert_allclose(out[:rows, :columns], expected[:rows, :columns], atol=1e-5)


@given(
    st.lists(st.tuples(st.integers(0, 30), st.integers(0, 30), st.integers(0, 3)), min_size=1, max_size=60),
    st.tuples(st.integers(1, 9), st.integers(1, 5), st.integers(1, 3)),
    st.tuples(*[st.booleans()] * 4),
)
def test_an_epoch_deals_each_edge_once_among_its_like(edges, sizes, choices):
    (chunk_size, partitions, sweeps), (reciprocal, on_disk, *resident) = sizes, choices
    sources, targets, relations = zip(*edges, strict=True)
    graph = Graph.from_edges(sources, targets, np.arange(1, len(edges) + 1), relations, directed=True)
    table = {name: {"source": "a", "target": "ab"[int(name) % 2], "weight": 2} for name in graph.relation_names}
    options = resolve({"method": "distmult", "relations": table, "reciprocal": reciprocal})
    graph, seen = EdgeFamily().prepare_graph(with_schema(graph, options), options), []
    sizes = type_sizes(graph)
    layout = Layout(partitions, sizes, [partitions == 1 or stays for stays in resident[: len(sizes)]])
    with memory_budget("2k" if on_disk else None):
        sorted_edges = SortedEdges(graph, options, layout, sweeps)
        plans = [
            (stage, sorted_edges.stage_index(3, stage, {part: 100 * part for part in (0, *stage.parts)}, chunk_size))
            for stage in first_epoch(partitions, sweeps)
        ]
    for stage, plan in plans:
        dealt = replace(layout, deal=sorted_edges.assignment_of(3, stage.sweep))
        types, parts, places = dealt.locate(np.arange(graph.node_count))
        rows = 100 * parts + layout.starts[parts, types] + places
        node_at = dict(zip(rows, range(graph.node_count), strict=True))
        for group, *ends, relations, weights in chunks_of(plan, 5):
            assert reciprocal or len(set(relations)) == 1
            for end, chosen in enumerate(ends):
                (part,) = set(chosen // 100)
                alike = rows[(types == group[chunks.TYPE + end]) & (parts == part)]
                assert part in (0, *stage.parts)
                assert sorted(alike) == list(group[chunks.FIRST_ROW + end] + np.arange(group[chunks.ROWS + end]))
                assert set(chosen) <= set(alike)
            seen += zip(weights / 2, *(map(node_at.get, chosen) for chosen in ends), relations, strict=True)
    assert sorted(seen) == list(zip(graph.weights, graph.sources, graph.targets, graph.relations, strict=True))


def test_undirected_edges_come_both_ways_in_a_fresh_order():
    sorted_edges = SortedEdges(
        numbered(400, range(200), range(200, 400)), resolve({"method": "dot"}), Layout(1, [400], [True]), 1
    )
    plan = sorted_edges.stage_index(0, first_epoch()[0], {0: 0}, 200)
    ((_, sources, targets, *_),), ((_, others, *_),) = chunks_of(plan, 1), chunks_of(plan, 2)
    assert 70 < (sources < targets).sum() < 130
    assert sorted(sources % 200) == list(range(200))
    assert np.mean(sources % 200 == others % 200) < 0.05


@pytest.mark.parametrize("reciprocal", [True, False])
@pytest.mark.parametrize("operator", OPERATORS)
def test_operators(device, operator, reciprocal):
    check_one_epoch(device, triples(), operator=operator, reciprocal=reciprocal, n3=0.1, batch_negatives=3)


@pytest.mark.parametrize("reciprocal", [True, False])
@pytest.mark.parametrize(
    ("operator", "relation_loss", "dura"),
    [("diagonal", 2, 0), ("complex_diagonal", 2, 0.2), ("linear", 2, 0.2), ("affine", 2, 0), ("rotation", 0, 0.2)],
)
def test_relation_prediction_and_dura(device, operator, relation_loss, dura, reciprocal):
    terms = {"relation_loss": relation_loss, "dura": dura, "n3": 0}
    check_one_epoch(device, triples(), operator=operator, reciprocal=reciprocal, batch_negatives=3, **terms)


def test_relation_prediction_of_any_shape(device):
    graph = Graph.from_edges(range(23), range(5, 28), relations=np.arange(23) * 7 % 19)
    check_one_epoch(device, graph, dim=34, relation_loss=1, dura=0.05, n3=0, global_vector=True)


@pytest.mark.parametrize("bias", [False, True])
@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("comparator", COMPARATORS)
def test_comparators_and_losses(device, comparator, loss, bias):
    check_one_epoch(device, triples(), comparator=comparator, loss=loss, bias=bias, n3=0, batch_negatives=4 * bias)


@pytest.mark.parametrize("negatives", [{"negatives": "all"}, {"negatives": 0, "batch_negatives": 3}, {"negatives": 4}])
def test_types_bags_and_global_vectors(device, negatives):
    sources, relations = ["red shoe", "shoe", "red hat box", "hat", "1", "2"], ["finds"] * 4 + ["resembles"] * 2
    graph = Graph.from_edges(sources, ["1", "1", "2", "3", "3", "1"], relations=relations)
    table = {
        "finds": {"source": "query", "target": "item", "weight": 0.5},
        "resembles": {"source": "item", "target": "item", "operator": "affine"},
    }
    check_one_epoch(
        device,
        graph,
        relations=table,
        entities={"query": {"featurized": True}},
        global_vector=True,
        n3=0.1,
        **negatives,
    )


@settings(max_examples=8)
@given(
    st.fixed_dictionaries(
        {
            "dim": st.sampled_from([2, 16, 34, 100, 134]),
            "operator": st.sampled_from(list(OPERATORS)),
            "comparator": st.sampled_from(["dot", "cos", "squared_l2"]),
            "reciprocal": st.booleans(),
            "batch_negatives": st.sampled_from([0, 17]),
            "loss": st.just("logistic"),
        }
    )
)
def test_any_shape(device, options):
    check_one_epoch(device, triples(19, 40), n3=0, **options)


def test_negatives_beyond_one_block(device):
    rate = 8 * RATE  # each negative's share is small, and must not be lost to rounding
    check_one_epoch(device, triples(3, 40), lr=rate, negatives=230, batch_negatives=3, comparator="l2", bias=True, n3=0)


@pytest.mark.cuda
@pytest.mark.parametrize("fused", [True, False])
@pytest.mark.parametrize(
    ("edges", "options"),
    [
        (37, {"negatives": 35, "n3": 0.1}),
        (35, {"negatives": 1, "batch_negatives": 35, "loss": "ranking", "operator": "translation", "n3": 0}),
        (5, {"dim": 250, "loss": "logistic", "operator": "rotation", "n3": 0.1, "lr": 8 * RATE}),
        (5, {"negatives": "all", "operator": "none", "reciprocal": False, "n3": 0}),
    ],
    ids=str,
)
def test_a_gpu_s_two_ways_across_the_edges_of_a_tile(gpu, monkeypatch, fused, edges, options):
    from nbgraph.methods.edges.cuda import fits_tiles

    fitted = []
    monkeypatch.setattr(
        "nbgraph.methods.edges.cuda.fits_tiles", lambda *given: fitted.append(fits_tiles(*given)) or fused
    )
    check_one_epoch(gpu, triples(edges, 20), **options)
    assert fitted == [True]
