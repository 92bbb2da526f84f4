import pickle
from dataclasses import dataclass, replace
from typing import Annotated

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from helpers import twins
from nbgraph import Graph, NbgraphError
from nbgraph import graph as graphs
from nbgraph.model import Embedding
from nbgraph.nodes import Names
from nbgraph.store import graph as stored
from nbgraph.updating.merge import merge


def edges_of(graph):
    return [(graph.names[s], graph.names[t]) for s, t in zip(graph.sources, graph.targets, strict=True)]


@given(st.lists(st.tuples(st.text(max_size=3), st.text(max_size=3)), min_size=1))
def test_any_text_is_a_name(edges):
    assert edges_of(Graph.from_edges(*zip(*edges, strict=True))) == edges


@given(st.lists(st.text(max_size=4)), st.data())
def test_names_can_be_taken_in_any_order(strings, data):
    rows = data.draw(st.lists(st.integers(0, len(strings) - 1))) if strings else []
    assert Names.from_strings(strings).take(np.array(rows, int)).tolist() == [strings[row] for row in rows]


@pytest.mark.parametrize("kind", [list, np.array, pd.Series])
def test_numbered_nodes_keep_their_order(kind):
    graph = Graph.from_edges(kind([10, 2]), kind([0, 10]))
    assert graph.names == ["0", "2", "10"]
    assert edges_of(graph) == [("10", "0"), ("2", "10")]


def test_large_ids_keep_their_digits():
    graph = Graph.from_edges(np.array([2**63 + 1], np.uint64), np.array([-1]))
    assert edges_of(graph) == [("9223372036854775809", "-1")]


def test_an_edge_of_weight_zero_goes_and_its_nodes_stay():
    graph = Graph.from_edges(["a", "b"], ["b", "c"], weights=[2, 0], relations=["r", "s"])
    assert (graph.names, edges_of(graph), graph.weights.tolist()) == (["a", "b", "c"], [("a", "b")], [2])
    assert graph.relations.tolist() == [0]


def test_bipartite_keeps_the_ends_apart():
    graph = Graph.from_edges([1, 1, 2], [1, 2, 1], bipartite=True)
    assert list(zip(graph.nodes.types(), graph.names, strict=True)) == [
        (t, n) for t in ("source", "target") for n in "12"
    ]
    assert (graph.sources.tolist(), graph.targets.tolist()) == ([0, 0, 1], [2, 3, 2])


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (([1, 2], [3]), "2 sources, 1 targets"),
        (([], []), "no edges"),
        (([1], [2], [0]), "no edges"),
        ((np.ones((2, 2), int), [1, 2]), "one-dimensional"),
        (("ab", "cd"), "one-dimensional"),
        ((["a", None], ["b", "c"]), r"sources\[1\] is None"),
        ((["a", "b"], ["b", np.nan]), r"targets\[1\] is nan"),
        ((np.array([1.5]), np.array([2.0])), "whole number"),
        (([1, 2], [2, 3], [1, -1]), r"weights\[1\] is -1"),
        (([1], [2], [np.nan]), "finite"),
        (([1], [2], [1e300]), "finite"),
        (([1], [2], ["heavy"]), "real numbers"),
        ((np.ma.array([1, 2], mask=[0, 1]), [2, 3]), "masked"),
    ],
)
def test_bad_arrays_are_refused(arguments, words):
    with pytest.raises(NbgraphError, match=words):
        Graph.from_edges(*arguments)


@pytest.mark.parametrize("kind", [sparse.csr_matrix, sparse.coo_array, sparse.lil_array])
@pytest.mark.parametrize("symmetric", [False, True])
def test_a_sparse_matrix_is_the_adjacency(kind, symmetric):
    matrix = np.array([[2, 1, 0, 0], [0, 0, 3, 0], [5, 0, 0, 0], [0, 0, 0, 0]], float)
    matrix += matrix.T * symmetric
    graph = Graph.from_scipy(kind(matrix))
    assert (graph.directed, graph.names) == (not symmetric, list("0123"))
    assert np.array_equal(twins.dense_adjacency(graph, graph.directed), matrix)


def test_bad_matrices_are_refused():
    with pytest.raises(NbgraphError, match="names must be a pair"):
        Graph.from_scipy(sparse.eye(2, 3), names=list("abc"))
    with pytest.raises(NbgraphError, match="1 names for the matrix's 2 rows"):
        Graph.from_scipy(sparse.eye(2), names=["a"])
    with pytest.raises(NbgraphError, match=r"sparse matrix.*not this ndarray"):
        Graph.from_scipy(np.eye(2))


@pytest.mark.parametrize("kind", [nx.Graph, nx.DiGraph, nx.MultiGraph, nx.MultiDiGraph])
def test_networkx_graphs_keep_nodes_weights_and_direction(kind):
    theirs = kind([("b", (0, 1), {"weight": 2}), ("b", "a"), ("b", "a"), ("a", "a")])
    theirs.add_node("alone")
    graph = Graph.from_networkx(theirs)
    assert graph.names == ["b", "(0, 1)", "a", "alone"]
    assert np.array_equal(twins.dense_adjacency(graph, graph.directed), nx.to_numpy_array(theirs))


def test_nodes_that_print_alike_are_refused():
    with pytest.raises(NbgraphError, match="both be named '1'"):
        Graph.from_networkx(nx.Graph([(1, "1")]))


@dataclass(frozen=True, eq=False, repr=False)
class Aged(Graph):
    """A graph with one more row in its table of columns, of which no other code knows."""

    ages: Annotated[np.ndarray | None, graphs.EdgeColumn(np.float64, absent=-1)] = None


def aged(sources, targets, ages, **options):
    plain = Graph.from_edges(list(sources), list(targets), **options)
    return Aged(**vars(plain), ages=None if ages is None else np.array(ages, float))


def test_a_declared_column_survives_selecting_and_joining():
    graph = aged("abc", "bcd", [1, 2, 3])
    assert graphs.select_edges(graph, np.array([2, 0])).ages.tolist() == [3, 1]
    assert graphs.select_edges(graph, np.array([True, False, True])).ages.tolist() == [1, 3]
    assert graphs.edges_from(graph, 1).ages.tolist() == [2, 3]
    assert graphs.renumbered(graph, np.arange(4)[::-1]).ages.tolist() == [1, 2, 3]
    assert graphs.joined_edges(graph, aged("a", "b", None), graph).ages.tolist() == [1, 2, 3, -1, 1, 2, 3]


def test_a_declared_column_is_stored_and_checked(tmp_path, monkeypatch):
    monkeypatch.setattr(stored, "Graph", Aged)
    graph = aged("abc", "bcd", [1, 2, 3], weights=[4, 5, 6])
    stored.write_graph(tmp_path / "graph", graphs.with_unused(graph, graphs.edges_from(graph, 2)))
    used, unused = graphs.seen_edges(stored.open_graph(tmp_path / "graph"))
    assert (used.ages.tolist(), unused.ages.tolist(), unused.weights) == ([1, 2, 3], [3], None)
    stored.check_edges(used)
    for ages in [1, 2, np.nan], [1, 2]:
        with pytest.raises(NbgraphError, match="its ages are not all finite"):
            stored.check_edges(replace(used, ages=np.array(ages)))


def test_a_declared_column_survives_merging():
    model = Embedding(aged("ab", "bc", [1, 2]), np.zeros((3, 2), np.float32), {}, {}, {}, {})
    new = aged("aaec", "bbad", [1, 3, 4, 5], weights=[1, 1, 1, 1])
    new = graphs.with_unused(graphs.select_edges(new, np.arange(3)), graphs.edges_from(new, 3))
    used, unused = graphs.seen_edges(merge(model, new, lambda *_: [], reweigh=True).graph)
    assert (edges_of(used), used.ages.tolist()) == ([("a", "b"), ("b", "c"), ("a", "b"), ("e", "a")], [1, 2, 3, 4])
    assert (edges_of(unused), unused.ages.tolist()) == ([("c", "d")], [5])


@pytest.mark.parametrize("reopen", [lambda graph: graph, lambda graph: pickle.loads(pickle.dumps(graph))])
def test_what_a_graph_shows_is_read_only(reopen):
    graph = Graph.from_edges(["b", "a"], ["a", "c"], weights=[1, 2])
    assert graph.names == pd.Index(graph.names).tolist() == pd.Series(graph.names).tolist() == ["b", "a", "c"]
    graph = reopen(graph)
    for change in "sort", "reverse", "clear", "pop":
        with pytest.raises(TypeError, match="read-only"):
            getattr(graph.names, change)()
    with pytest.raises(ValueError, match="read-only"):
        graph.weights[0] = 5
    assert (graph.names, graph.weights.tolist()) == (["b", "a", "c"], [1, 2])


def test_a_pickle_whose_unused_edges_are_a_tuple_opens():
    graph = Graph.from_edges(["a", "b"], ["b", "c"])
    older = replace(graph, unused=graphs.Unused(graph.targets[:1], graph.sources[:1], None))
    assert edges_of(graphs.seen_edges(pickle.loads(pickle.dumps(older)))[1]) == [("b", "a")]
