"""Arrays and lists as graphs, `to_frame`, and the display names of lists."""

import pickle
import sys

import networkx as nx
import numpy as np
import pytest

from nbgraph import Graph, NbgraphError, read_graph, train

INDEX = np.array([[5, 0, 0, 1, 1, 3], [0, 5, 1, 0, 3, 1]])
QUICK = {"dim": 4, "walks": 1, "seed": 0, "threads": 1}


class Tensor:
    def __init__(self, values):
        self.numpy = lambda: np.array(values)


def edges_of(graph):
    ends = zip(graph.sources, graph.targets, strict=True)
    return sorted("".join(sorted(graph.names[row] for row in edge)) for edge in ends)


@pytest.mark.parametrize("index", [INDEX, Tensor(INDEX), INDEX.tolist(), tuple(INDEX), INDEX.astype(np.uint8)])
def test_node_i_of_an_edge_index_is_row_i_and_each_edge_counts_once(index):
    graph = read_graph(index)
    assert (graph.names, edges_of(graph), graph.directed) == (list("012345"), ["01", "05", "13"], False)
    assert read_graph(index, directed=True).edge_count == 6


def test_no_types_are_guessed_for_an_edge_index():
    index = np.array([np.arange(200) // 4, 1000 + np.random.default_rng(0).integers(30, size=200)])
    assert read_graph(index).names == list(map(str, range(1030)))


def test_each_side_of_a_bipartite_edge_index_is_numbered():
    model = train(np.array([[2, 0, 0], [0, 2, 1]]), bipartite=True, method="deepwalk", **QUICK)
    assert list(model) == [(side, name) for side in ("source", "target") for name in "012"]
    assert model.update([(1, 1)]).graph.edge_count == 4


@pytest.mark.parametrize("options", [{"method": "sage", "epochs": 1, "dim": 4}, {"method": "dot", "paths": False}])
def test_vectors_line_up_with_the_rows_of_features(options):
    assert train(INDEX, features=np.eye(8), **options).names == list("01234567")


def test_an_edge_index_keeps_its_rows_in_later_runs(tmp_path):
    model = train(INDEX, output=tmp_path, **QUICK)
    assert train(INDEX, output=tmp_path, resume=True).names == train(INDEX, init=model).names == list("012345")
    assert model.update(Tensor([[7, 0], [0, 7]])).names == list("01234567")
    assert train([(10, 20)], **QUICK).update(Tensor([[10], [30]])).names == ["10", "20", "30"]


@pytest.mark.parametrize(
    ("edges", "names", "expected"),
    [
        ([("b", "a"), ("a", 1)], "ba1", ["1a", "ab"]),
        ([(9, 2), (2, 4), (4, 9)], "249", ["24", "29", "49"]),
        (np.array([[0, 1], [2, 3]]), "0123", ["01", "23"]),
        (Tensor([[0, 1], [2, 3]]), "0123", ["02", "13"]),
        (nx.path_graph(3).edges, "012", ["01", "12"]),
        (zip("ab", "bc", strict=True), "abc", ["ab", "bc"]),
        ([("a", "b", 0.5), ("b", "c", 2)], "abc", ["ab", "bc"]),
    ],
)
def test_pairs_and_triples_are_edges(edges, names, expected):
    graph = read_graph(edges)
    assert (graph.names, edges_of(graph)) == (list(names), expected)


def test_triples_have_weights_or_relations():
    assert read_graph([(0, 1, 0.5), (1, 2, 2)]).weights.tolist() == [0.5, 2]
    assert read_graph([("a", "r", "b"), ("b", "s", "c")], method="transe").relation_names == ("r", "s")


def test_pairs_serve_as_a_filter():
    model = train(nx.path_graph(4).edges, **QUICK)
    assert [name for name, _ in model.predict(0, filter=[(0, 2)])] == ["3"]
    assert model.evaluate([(0, 3)], filter=[(0, 2)]) == model.evaluate([(0, 3)], filter=Graph.from_edges([0], [2]))


@pytest.mark.parametrize(
    ("edges", "words"),
    [
        ([(0, 1), (1, 2, 3)], "equally long"),
        ([("a", "b"), ("b", None)], r"targets\[1\] is None"),
        (INDEX / 2, r"float64 with shape \(2, 6\)"),
        (np.arange(4), r"shape \(4,\)"),
        (np.eye(3), "adjacency matrix"),
        (-INDEX, "from 0"),
        (INDEX * 10**12, "limit"),
        (INDEX[:, :0], "no edges"),
        ({("a", "b"): 2}, "not this dict"),
    ],
)
def test_what_is_no_list_of_edges_is_refused(edges, words):
    with pytest.raises(NbgraphError, match=words):
        train(edges)


def test_a_frame_is_a_copy_indexed_by_name(monkeypatch):
    model = train([("b", "a"), ("a", "c")], **QUICK)
    frame = model.to_frame()
    assert (frame.index.tolist(), frame.to_numpy().tolist()) == (model.names, model.vectors.tolist())
    frame.iloc[0] = 9
    assert model.vectors.max() < 9
    typed = train(Graph.from_edges([1, 2], [1, 1], types=("user", "item")), method="deepwalk", **QUICK)
    assert np.array_equal(typed.to_frame().loc[("item", "1")], typed["item", "1"])
    monkeypatch.setitem(sys.modules, "pandas", None)
    with pytest.raises(NbgraphError, match="pip install pandas"):
        model.to_frame()


def test_lists_have_display_names():
    network = nx.path_graph("abcd")
    plain = train(network, **QUICK)
    assert [plain.similar("a").display_names, plain.predict(["a"]).display_names] == [None, None]
    assert plain.explain("a", "c").display_names is None
    nx.set_node_attributes(network, {node: node.upper() for node in network}, "name")
    model = train(network, **QUICK)
    for ask in model.similar, model.predict:
        lists = pickle.loads(pickle.dumps(ask(["a", "b"])))
        assert lists == [[(name, score) for name, score in own] for own in ask(["a", "b"])]
        expected = [[name.upper() for name, _ in own] for own in lists]
        assert lists.display_names == [own.display_names for own in lists] == expected
    assert model.explain("a", "c").display_names == [("A", "B", "C")]
