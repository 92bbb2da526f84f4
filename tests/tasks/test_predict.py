import json
from dataclasses import replace

import numpy as np
import pytest

from helpers.link_twins import is_known, make_model, random_triples, score, shop, with_vectors
from helpers.models import with_fields
from nbgraph import Graph, NbgraphError
from nbgraph.graph import select_edges
from nbgraph.methods.edges.options import COMPARATORS
from nbgraph.search import top_k as search

GRAPH = random_triples(120, seed=0)


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr(search, "_QUERIES_A_TASK", 5)
    monkeypatch.setattr(search, "_KEPT_AT_ONCE", 40)


def likeliest(model, node, relations, side, k):
    known, found = is_known(model, [model.graph]), []
    for other in range(len(model)):
        for relation in relations:
            edge = (node, relation, other) if side == "target" else (other, relation, node)
            if other != node and not known(*edge):
                found.append((f"n{other}", score(model, *edge, side), f"r{relation}"))
    found.sort(key=lambda edge: -edge[1])
    return [(name, pytest.approx(value, abs=1e-5), relation) for name, value, relation in found[:k]]


@pytest.mark.parametrize("comparator", COMPARATORS)
@pytest.mark.parametrize("sides", [1, 2])
@pytest.mark.parametrize("directed", [False, True])
def test_predictions_match_the_twin(comparator, sides, directed):
    model = make_model(replace(GRAPH, directed=directed), "affine", comparator, sides, bias=True)
    for side, end in (("target", "source"), ("source", "target")):
        for k in (1, 4, 100):
            assert model.predict(**{end: "n3"}, k=k) == likeliest(model, 3, range(3), side, k)
            pairs = [edge[:2] for edge in likeliest(model, 3, [1], side, k)]
            assert model.predict(**{end: "n3"}, relation="r1", k=k) == pairs


def test_a_walk_model_knows_a_pair_under_any_relation():
    model = make_model(GRAPH, method="deepwalk")
    assert model.predict("n3", k=100) == [edge[:2] for edge in likeliest(model, 3, [0], "target", 100)]


def test_ties_come_in_the_order_of_rows():
    model = with_vectors(make_model(Graph.from_edges(range(13), range(1, 14)), method="deepwalk"), [[0.1, 0.7]] * 14)
    assert [name for name, _ in model.predict(2, k=4)] == ["0", "4", "5", "6"]


def offered(model, **query):
    return sorted(name for name, *_ in model.predict(**query))


@pytest.mark.parametrize("stated", [False, True])
def test_only_the_right_type_is_offered(stated):
    model = shop(stated)
    assert offered(model, source="1", relation="buys") == offered(model, source=("user", 1)) == ["3", "4", "9"]
    assert offered(model, source="1") == ["3", "4", "9"]
    assert offered(model, source="1", type="tag") == ["2", "3"]
    assert offered(model, target="9") == ["1", "2", "4"]
    for query, message in [
        ({"source": "9"}, "no user named '9', only a item"),
        ({"source": ("tag", "1")}, "needs a node of type user or item"),
        ({"source": "1", "relation": "buys", "type": "tag"}, "No target of buys is of type tag"),
    ]:
        with pytest.raises(NbgraphError, match=message):
            model.predict(**query)


def test_a_bipartite_graph_is_asked_from_either_end():
    model = make_model(Graph.from_edges([1, 2, 3], [1, 7, 8], bipartite=True), method="deepwalk")
    assert offered(model, source=1) == ["7", "8"]
    assert offered(model, target=1) == offered(model, source=1, type="source") == ["2", "3"]
    assert offered(model, source=("target", 7)) == ["1", "3"]


def test_features_are_never_offered():
    model = shop(stated=False, entities={"item": {"featurized": True}})
    nodes = replace(model.graph.nodes, type_names=("user", "item", "item_feature"))
    model = with_fields(model, graph=replace(select_edges(model.graph, np.arange(0)), nodes=nodes))
    assert len(model.predict(("user", 1), relation="buys", k=100)) == 3 + 5


def test_the_command_lists_edges(cli, tmp_path):
    model = make_model(GRAPH)
    model.save(tmp_path / "model")
    edges = json.loads(cli("predict", tmp_path / "model", "--all", "-k", 3, "--json").stdout)["predictions"]
    expected = [(f"n{node}", *edge) for node in range(14) for edge in likeliest(model, node, range(3), "target", 3)]
    assert [(edge["source"], edge["target"], edge["score"], edge["relation"]) for edge in edges] == expected
    lines = cli("predict", tmp_path / "model", "--target", "n2", "--relation", "r1").stdout.splitlines()
    assert lines == [f"{name}\tr1\tn2\t{value:.4f}" for name, value in model.predict(target="n2", relation="r1")]


def test_the_command_names_types_and_may_find_nothing(cli, tmp_path):
    shop().save(tmp_path / "shop")
    run = cli("predict", tmp_path / "shop", "--source", 1, "--name-type", "item", "--json")
    edges = json.loads(run.stdout)["predictions"]
    assert [(edge["source_type"], edge["target_type"]) for edge in edges] == [("item", "tag")] * 2
    make_model(Graph.from_edges(["a"], ["b"]), method="deepwalk").save(tmp_path / "full")
    assert json.loads(cli("predict", tmp_path / "full", "--all", "--json").stdout) == {"predictions": []}


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("", "Give one of"),
        ("--source n1 --all", "Give one of"),
        ("--all --name-type user", "not to --all"),
        ("--source n22", "Did you mean"),
        ("--source n1 --relation likes", "no relation named 'likes'"),
        ("--source n1 --type user", "no types"),
        ("--source n1 -k 0", "at least 1"),
    ],
)
def test_mistakes_are_named(cli, tmp_path, flags, message):
    make_model(GRAPH).save(tmp_path / "model")
    assert message in cli("predict", tmp_path / "model", *flags.split(), expect=2).stderr
