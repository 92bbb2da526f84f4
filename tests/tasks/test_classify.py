"""Labelling nodes: whichever view matters is found, and the confidences are honest."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings

import nbgraph
from helpers.graphs import communities, numbered, small_graphs
from nbgraph import Graph
from nbgraph.errors import InputError, OptionError
from nbgraph.features import Features, sparse_from
from nbgraph.system.budget import memory_budget
from nbgraph.tasks import node_views
from nbgraph.tasks.classify import Regression, Stack, Targets
from nbgraph.tasks.node_views import FOLDS, Propagation

QUICK = {"dim": 16, "walks": 3, "seed": 0, "threads": 1}
NODES = np.arange(800)


@pytest.fixture(scope="module")
def model():
    return nbgraph.train(communities(len(NODES), 2400), **QUICK)


def judged(model, truth, known=100):
    """The accuracy and the mean confidence on the nodes after the first few, and the report."""
    found = model.classify({name: truth[row] for row, name in enumerate(model.names[:known])})
    assert found.names.tolist() == model.names
    assert (found.labels[:known].tolist(), set(found.confidences[:known])) == (list(truth[:known]), {1})
    return np.mean(found.labels[known:] == truth[known:]), found.confidences[known:].mean(), found.report


def test_communities_are_found_and_the_confidence_is_the_accuracy(model):
    random = np.random.default_rng(0)
    noisy = np.where(random.random(len(NODES)) < 0.3, random.integers(4, size=len(NODES)), NODES % 4)
    accuracy, confidence, report = judged(model, noisy, 400)
    assert accuracy > 0.68
    assert confidence == pytest.approx(accuracy, abs=0.05)
    assert abs(report["expected"] - accuracy) < report["margin"] < 0.06
    assert max(report["views"]["role"], report["commonest"]) < 0.4 < 0.65 < report["views"]["vectors"]


def test_labels_that_mean_nothing_get_no_confidence(model):
    """A leak of a held-out label into its own views would show here."""
    _, confidence, report = judged(model, np.random.default_rng(0).integers(4, size=len(NODES)), 400)
    assert max(confidence, report["expected"], *report["views"].values()) < 0.33


def test_one_node_of_each_label_is_enough(model):
    for count in 2, 4:
        accuracy, confidence, report = judged(model, NODES % 4 % count, count)
        assert (accuracy > 0.6 or count == 2, confidence < 0.85, "expected" in report) == (True, True, False)


def test_labels_that_only_one_node_has_lower_the_expectation(model):
    accuracy, confidence, report = judged(model, np.where(NODES % 5 < 2, 4 + NODES, NODES % 4), 100)
    assert [confidence, report["expected"]] == pytest.approx([accuracy] * 2, abs=0.08)


def test_a_component_with_no_label_gets_no_confidence():
    first, second = communities(400, 1600), communities(400, 2000)
    graph = numbered(800, np.r_[first.sources, second.sources + 400], np.r_[first.targets, second.targets + 400])
    found = nbgraph.train(graph, **QUICK).classify({node: node % 4 for node in range(100)})
    assert found.confidences[400:].mean() < 0.4 < 0.85 < found.confidences[100:400].mean()
    assert found.report["unreached"] == 400
    assert found.report["expected"] == pytest.approx(np.mean(found.labels[100:] == NODES[100:] % 4), abs=0.1)


@pytest.mark.parametrize("form", ["{}|{}", '"{}, {}"', "\"['{}', '{}']\""])
def test_a_cell_may_list_labels_or_have_a_word_for_none(model, form, tmp_path):
    cells = [form.format("a b", "c"), "c", "d", "NA"]
    (path := tmp_path / "labels.csv").write_text(
        "node,label\n" + "".join(f"{at},{cells[at % 4]}\n" for at in range(12))
    )
    with pytest.raises(InputError, match="--missing NA"):
        model.classify(path)
    found = model.classify(path, missing="NA")
    assert (found.labels[:4].tolist(), found.report["labelled"]) == (["a b", "c", "c", "d"], 9)


def test_a_stray_second_label_leaves_the_others_with_one(model):
    found = model.classify({node: node % 4 for node in range(100)} | {7: [3, 0]})
    assert (len(found.names), found.report["measure"]) == (len(NODES) + 1, "accuracy")


def test_roles_are_found():
    graph = numbered(len(NODES), *np.random.default_rng(0).integers(len(NODES), size=(2, 2400)))
    degrees = np.bincount(np.append(graph.sources, graph.targets))
    accuracy, _, report = judged(nbgraph.train(graph, **QUICK), degrees > 5)
    assert (accuracy > 0.93, max(report["views"], key=report["views"].get)) == (True, "degree")


def test_neighbours_that_differ_are_found():
    sources, steps = np.random.default_rng(0).integers(len(NODES), size=(2, 4000))
    graph = numbered(len(NODES), sources, (sources + 1 + 5 * steps) % len(NODES))
    assert judged(nbgraph.train(graph, **QUICK | {"dim": 2}), NODES % 5, 300)[0] > 0.95


@pytest.mark.parametrize("width", [4, 300])
@pytest.mark.parametrize("is_sparse", [False, True])
def test_a_node_s_own_features_are_found(model, width, is_sparse):
    truth = np.random.default_rng(0).integers(3, size=len(NODES))
    matrix = np.float32(np.random.default_rng(1).random((len(NODES), width)) < 0.01)
    matrix[NODES, truth] = 1e6
    matrix[:2, : 3 * (width < 10)] *= 1e9  # outliers must not flatten the rest
    matrix = sparse_from(len(NODES), *np.nonzero(matrix), matrix[matrix != 0]) if is_sparse else matrix
    graph = replace(model._embedding.graph, features=Features(matrix, width, np.ones(len(NODES), bool)))
    assert judged(nbgraph.Model(replace(model._embedding, graph=graph)), truth)[0] > 0.93


def test_a_node_may_have_several_labels(model):
    def labels_of(node):
        return ["even" if node % 2 == 0 else "odd", *["first"] * (node % 4 == 0)]

    found = model.classify({str(node): labels_of(node) for node in range(200)})
    expected = {(str(node), label) for node in NODES.tolist() for label in labels_of(node)}
    pairs = set(zip(found.names, found.labels, strict=True))
    assert 2 * len(pairs & expected) / (len(pairs) + len(expected)) > 0.93
    assert (set(found.names), found.report["measure"]) == (set(model.names), "micro_f1")
    assert (np.diff(found.confidences)[np.diff(found.rows) == 0] <= 0).all()


def test_many_labels_are_told_apart():
    graph = numbered(280, NODES[:280].repeat(2), (NODES[:280, None] + [70, 140]).ravel() % 280)
    assert judged(nbgraph.train(graph, **QUICK | {"dim": 2}), NODES[:280] % 70, 140)[0] > 0.95


def test_the_command_labels_one_type_and_writes_its_names(cli, tmp_path):
    users, items = np.arange(120).repeat(4), np.random.default_rng(0).integers(10, size=480)
    pd.DataFrame({"user": users, "item": 2 * items + users % 2}).to_csv(tmp_path / "log.csv", index=False)
    pd.DataFrame({"item": range(20), "title": [f"T{at}" for at in range(20)]}).to_csv(tmp_path / "n.csv", index=False)
    (labels := tmp_path / "labels.csv").write_text("item,label\n" + "".join(f"{at},=k{at % 2}\n" for at in range(8)))
    cli("train", tmp_path / "log.csv", "--nodes", tmp_path / "n.csv", "-o", tmp_path / "m", "--dim", 8, "--no-paths")
    done = cli("classify", tmp_path / "m", "--labels", labels, "-o", tmp_path / "out.csv", "--json")
    table = pd.read_csv(tmp_path / "out.csv").sort_values("node")
    assert list(table) == ["node", "label", "confidence", "display_name", "type"]
    assert table.label.tolist() == [f"'=k{at % 2}" for at in range(20)]
    assert (table.display_name.iloc[11], set(table.type)) == ("T11", {"item"})
    assert (json.loads(done.stdout)["expected"], "expect an accuracy of 1.000" in done.stderr) == (1, True)
    assert "3\tT3\t=k1\t1.0000\n" in cli("classify", tmp_path / "m", "--labels", labels).stdout
    assert len(json.loads(cli("classify", tmp_path / "m", "--labels", labels, "--json").stdout)["nodes"]) == 20
    both = {(kind, at): at % 2 for kind in ("user", "item") for at in range(6)}
    assert len(nbgraph.load(tmp_path / "m").classify(both).names) == 140
    with pytest.raises(InputError, match="--type"):
        nbgraph.load(tmp_path / "m").classify(both | {("item", at): 5 + at % 2 for at in range(6)})
    cli("classify", tmp_path / "m", "--labels", labels, "-o", labels, "--force", expect=2)


def test_relations_tell_kinds_of_node_apart():
    sources, targets = np.random.default_rng(0).integers(200, size=(2, 1500))
    graph = Graph.from_edges(sources, targets, relations=np.where(sources % 3 == 0, "wrote", "cites"))
    model = nbgraph.train(graph, dim=2, epochs=1, paths=False, seed=0)
    assert judged(model, NODES[:200] % 3 == 0, 40)[2]["views"]["relations"] == 1


def test_a_budget_changes_no_label(model, monkeypatch):
    labels = {str(node): node % 4 for node in range(100)}
    usual = model.classify(labels)
    monkeypatch.setattr(node_views, "_ARCS_AT_ONCE", 500)
    small = model.classify(labels, memory="3M", threads=2)
    assert small.confidences == pytest.approx(usual.confidences, abs=0.02)
    with pytest.raises(OptionError, match="Raise --memory"):
        model.classify(labels, memory="100K")


def test_mistakes_are_refused(model):
    with pytest.raises(InputError, match="nothing to tell apart"):
        model.classify({"1": "a", "2": "a"})
    with pytest.raises(InputError, match="not classes"):
        model.classify({node: node / 7 for node in range(50)})
    with pytest.raises(OptionError, match="label_colum"):
        model.classify({"1": "a", "2": "b"}, label_colum="kind")


@settings(max_examples=25)
@given(small_graphs())
def test_propagation_and_clustering_match_their_twins(graph):
    count, ones = graph.node_count, np.ones(graph.edge_count)
    weights, rows = np.zeros((count, count)), np.random.default_rng(0).random((count, 20), np.float32)
    np.add.at(weights, (graph.sources, graph.targets), ones if graph.weights is None else graph.weights)
    weights += weights.T - np.diag(weights.diagonal())
    means, degrees = weights / weights.sum(axis=1, keepdims=True).clip(1e-99), (weights > 0).sum(axis=1)
    with memory_budget("100K"):
        around = Propagation(graph, 1)
    assert around.means(rows) == pytest.approx(means @ rows, abs=1e-4)
    step, start = (
        (np.eye(count) + degrees[:, None] * means) / (degrees[:, None] + 1),
        rows / (degrees[:, None] + 1) ** 0.5,
    )
    twice = 0.75 * step @ (0.75 * step @ start + 0.25 * start) + 0.25 * start
    assert around.diffused(rows, 0.25, 2) == pytest.approx(twice, abs=1e-4)
    links = (weights > 0) * (1 - np.eye(count))
    closed = (links @ links @ links).diagonal()
    assert around.role()[:, 0] == pytest.approx(closed / (degrees * (degrees - 1)).clip(1), abs=1e-6)


def test_a_hub_s_clustering_is_estimated():
    sources, targets = np.nonzero(np.triu(np.random.default_rng(0).random((200, 200)) < 0.5, 1))
    assert Propagation(numbered(200, sources, targets), 1).role()[:, 0] == pytest.approx(0.5, abs=0.07)


@pytest.mark.parametrize("are_several", [False, True])
def test_the_gradients_match_finite_differences(are_several):
    random = np.random.default_rng(0)
    targets = Targets(np.eye(3)[random.integers(3, size=20)], are_several)
    regression, by_view = (
        Regression(random.normal(size=(20, 2)), targets, np.arange(20) % FOLDS),
        random.random((2, 20, 3)),
    )
    prior = Stack(np.ones(2), np.zeros(3))
    losses = {
        regression.weights.size: lambda at: regression.loss(at.reshape(regression.weights.shape), 0.3),
        5: lambda at: Stack(at[:2], at[2:]).loss(by_view, targets, prior),
    }
    for size, loss in losses.items():
        point = random.normal(size=size)
        slopes = [(loss(point + step)[0] - loss(point - step)[0]) / 2e-6 for step in 1e-6 * np.eye(size)]
        assert loss(point)[1].ravel() == pytest.approx(slopes, abs=1e-5)


@pytest.mark.parametrize(("name", "least"), [("texas", 0.75), ("airports-usa", 0.66)])
def test_public_graphs(data, name, least):
    folder = data / "classes" / name
    features = folder / "features.tsv.gz" if name != "airports-usa" else None
    model = nbgraph.train(folder / "edges.tsv.gz", features=features, preset="fast", seed=0, threads=1)
    found, test = model.classify(folder / "train.tsv.gz"), pd.read_csv(folder / "test.tsv.gz", sep="\t", dtype=str)
    places = pd.Index(found.names).get_indexer(test.node)
    assert (accuracy := np.mean(found.labels[places] == test.label)) >= least
    assert len(test) < 500 or found.confidences[places].mean() == pytest.approx(accuracy, abs=0.03)
