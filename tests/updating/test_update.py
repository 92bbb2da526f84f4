import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import nbgraph
from helpers.arrivals import rows_of
from helpers.graphs import CLANS, communities, right_clan, write_edges
from helpers.link_twins import listed
from nbgraph import Graph
from nbgraph.graph import seen_edges, select_edges


@pytest.fixture(scope="module")
def model():
    return nbgraph.train(communities(), method="lightgcn", dim=16, epochs=6, seed=0)


def test_only_the_edges_that_the_model_lacks_are_added(model):
    again = model.graph.sources[:3], model.graph.targets[:3]
    new = model.update(Graph.from_edges([*again[0], "far"], [*again[1], "away"]))
    assert listed(new.graph)[:-1] == listed(model.graph)
    assert new.names == [*model.names, "far", "away"]
    assert new.report["update"].items() >= {"new_edges": 1, "repeated_edges": 3, "unreached": 2}.items()
    later = new.update(Graph.from_edges(["far"], ["1"]))
    assert later.report["update"].items() >= {"new_nodes": 0, "inferred": 2, "moved": 1}.items()
    assert "update" not in later.infer(Graph.from_edges(["next"], ["1"])).report


def test_the_same_update_again_changes_nothing(model):
    once = model.update(Graph.from_edges(["new", "new", "1"], ["2", "2", "2"]))
    assert once.graph.edge_count == model.graph.edge_count + 3  # a file's own repeats count, as in training
    once.index()
    twice = once.update(Graph.from_edges(["2", "2"], ["new", "1"]))
    assert listed(twice.graph) == listed(once.graph)
    assert np.array_equal(twice.vectors, once.vectors)
    assert np.array_equal(twice.recommend("1", approximate=True).rows, once.recommend("1", approximate=True).rows)


def test_an_update_takes_a_changed_weight_and_infer_does_not():
    old = nbgraph.train(Graph.from_edges(list("aabc"), list("bbcd"), [1, 2, 3, 4]), dim=4, walks=1)
    edges = Graph.from_edges(list("acbd"), list("bbce"), [1, 7, 5, 6])
    new = old.update(edges)
    assert (new.graph.weights.tolist(), new.report["update"]["reweighted_edges"]) == ([1, 2, 5, 4, 6], 1)
    assert new.update(edges).graph.weights.tolist() == [1, 2, 5, 4, 6]
    assert old.update(Graph.from_edges(["b"], ["c"])).graph.weights.tolist() == [1, 2, 3, 4]
    assert old.infer(edges).graph.weights.tolist() == [1, 2, 3, 4, 6]


def test_an_unused_edge_is_known_once_and_may_come_into_use():
    def frame(*rows):
        return pd.DataFrame(rows, columns=["source", "target", "weight"])

    old = nbgraph.train(frame(("a", "b", 5), ("b", "c", 1), ("c", "d", 1)), min_weight=2, dim=4, walks=1)
    today = frame(("b", "c", 5), ("c", "d", 1), ("a", "d", 1))
    for new in (once := old.update(today)), once.update(today):
        used, unused = ([row[:2] for row in rows_of(part)] for part in seen_edges(new.graph))
        assert (used, unused) == ([("a", "b"), ("b", "c")], [("c", "d"), ("a", "d")])


def test_a_model_is_updated_in_place_and_trains_on(model, cli, tmp_path):
    model.save(path := tmp_path / "live")
    (today := tmp_path / "today.tsv").write_text("1\tnew\n2\t3\n")
    report = json.loads(cli("update", path, today, "-o", path, "--force", "--json").stdout)
    assert report.items() >= {"nodes": 201, "new_nodes": 1, "new_edges": 2, "moved": 3}.items()
    assert np.array_equal(nbgraph.load(path).vectors, model.update(today).vectors)
    everything = write_edges(tmp_path / "all.tsv", nbgraph.load(path).graph)
    in_place = "--init", path, "-o", path, "--force", "--epochs", 1
    cli("train", everything, *in_place)
    assert "lack 197 of the 201 nodes" in cli("train", today, *in_place, expect=2).stderr
    cli("train", today, *in_place, "--prune")
    assert len(nbgraph.load(path)) == 4


@pytest.mark.parametrize("method", ["complex", "rotate", "rescal"])
def test_a_new_relation_is_learned_and_the_old_stay(method, tmp_path):
    is_new = np.array(CLANS.relation_names)[CLANS.relations] == "after"
    names, parts = np.array(CLANS.names), (select_edges(CLANS, np.flatnonzero(each)) for each in (~is_new, is_new))
    before, after = (
        Graph.from_edges(names[part.sources], names[part.targets], relations=[relation] * part.edge_count)
        for part, relation in zip(parts, ("next", "after"), strict=True)
    )
    old = nbgraph.train(before, method=method, dim=16, epochs=30, seed=0, threads=1, paths=method == "complex")
    old.update(after, threads=1).save(tmp_path / "new")
    new = nbgraph.load(tmp_path / "new")
    assert (new.relation_names, new.report["update"]["new_relations"]) == (["next", "after"], 1)
    assert np.allclose(new.relation_vectors[0], old.relation_vectors[0], atol=1e-6)
    assert right_clan(new, "after") > 0.9
    assert right_clan(nbgraph.train(CLANS, init=new, epochs=1), "after") > 0.9


@pytest.mark.parametrize(("had", "given"), [("{}.0", "{}"), ("{}", "{}.0")])
def test_a_relation_is_the_same_with_a_decimal_point(had, given):
    numbers = range(len(CLANS.relation_names))
    old, later = (replace(CLANS, relation_names=tuple(map(form.format, numbers))) for form in (had, given))
    model = nbgraph.train(old, method="complex", dim=4, epochs=1)
    assert model.update(later).report["update"].items() >= {"new_edges": 0, "new_relations": 0}.items()
    assert model.evaluate(select_edges(later, np.arange(5)))["trained_on"] == 5
    assert model.score("1", "2", given.format(1)) == model.score("1", "2", had.format(1))
    assert nbgraph.train(later, init=model, epochs=1).report["init"]["new_relations"] == 0
    both = replace(later, relation_names=(had.format(1), *later.relation_names[1:]))
    assert nbgraph.train(both, init=model, epochs=1).relation_names == list(old.relation_names[1:])


@pytest.mark.parametrize("zeros", [0, 40])
def test_a_known_node_takes_its_changed_features(zeros):
    graph, features = communities(), np.pad(np.random.default_rng(0).normal(size=(200, 4)), [(0, 0), (0, zeros)])
    old = nbgraph.train(graph, features=(graph.names, features), dim=8, epochs=1, seed=0, threads=1)
    features[5] *= -1
    new, kept = (job(graph, features=(graph.names, features)) for job in (old.update, old.infer))
    assert np.flatnonzero((new.vectors != old.vectors).any(axis=1)).tolist() == [5]
    assert new.update(graph, features=(graph.names, features)).report["update"]["moved"] == 0
    assert np.array_equal(kept.vectors, old.vectors)
