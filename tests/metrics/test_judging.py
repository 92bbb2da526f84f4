"""Validating on one's own file, labelled pairs, and questions about relations."""

import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import average_precision_score, roc_auc_score

import nbgraph
from helpers.graphs import CLANS
from helpers.reading import edges, table
from nbgraph import Graph, NbgraphError
from nbgraph.metrics.classification import pair_figures

TRAIN, VALID, TEST = nbgraph.split(CLANS)
QUICK = {"dim": 16, "seed": 0, "threads": 1}


@pytest.fixture(scope="module")
def model():
    return nbgraph.train(TRAIN, epochs=8, relation_loss=1, **QUICK)


@pytest.fixture
def stored(model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model.save("m")
    (tmp_path / "test.tsv").write_text(table("", edges(TEST), "\t"))
    return tmp_path


@given(st.lists(st.tuples(st.integers(0, 5), st.booleans())))
def test_the_figures_match_scikit_learn(rows):
    scores, truth = map(np.array, zip(*rows, (2, True), (3, False), strict=True))
    expected = {"auroc": roc_auc_score(truth, scores), "average_precision": average_precision_score(truth, scores)}
    assert pair_figures(scores, truth) == pytest.approx(expected)


@pytest.mark.parametrize("header", ["head,relation,tail,label", ""])
def test_labelled_pairs(model, stored, cli, header):
    rows = [(*edge, 1) for edge in edges(TEST)] + [
        (a, relation, str((int(b) + 3) % 120), 0) for a, relation, b in edges(TEST)
    ]
    (stored / "pairs.csv").write_text(table(header, [*rows, ("stranger", "next", "1", 1)]))
    found = json.loads(cli("eval", "m", "--pairs", "pairs.csv", "--json").stdout)
    sources, relations, targets, truth = map(list, zip(*rows, strict=True))
    assert found["auroc"] == pytest.approx(roc_auc_score(truth, model.score(sources, targets, relations)))
    assert (found["auroc"] > 0.9, found["unseen"]) == (True, 1)
    frame = pd.DataFrame({"ok": np.array(truth, bool), "source": sources, "relation": relations, "target": targets})
    assert model.evaluate(pairs=frame, label_column="ok")["auroc"] == found["auroc"]
    assert "--pairs" in cli("eval", "m", "--edges", "pairs.csv", expect=2).stderr
    assert "column of 1 and 0" in cli("eval", "m", "--pairs", "pairs.csv", "--label-column", 1, expect=2).stderr


def test_one_relation_and_each_side(model, stored, cli):
    whole, one = model.evaluate(TEST, per_relation=True), model.evaluate(TEST, relation="next")
    assert one["mrr"] == pytest.approx(whole["per_relation"]["next"]["mrr"])
    assert np.mean([side["mrr"] for side in whole["sides"].values()]) == pytest.approx(whole["mrr"])
    assert (whole["filtered"], model.evaluate(TEST, raw=True)["filtered"]) == (True, False)
    assert "\nsource\t0." in cli("eval", "m", "--edges", "test.tsv", "--relation", "next").stdout


def test_the_relations_between_two_nodes(model, stored, cli):
    for source, relation, target in edges(TEST)[:20]:
        (best, score), _ = model.predict(source, target)
        assert (best, score) == (relation, model.score(source, target, relation)[0])
    assert cli("predict", "m", "--source", source, "--target", target).stdout.split()[:3] == [source, relation, target]
    with pytest.raises(NbgraphError, match="one source and one target"):
        model.predict(["1", "2"], "3")


def test_further_known_edges_are_not_predicted(model, stored, cli):
    source, relation, target = edges(TEST)[0]
    assert target in dict(model.predict(source, relation=relation, k=120))
    assert target not in dict(model.predict(source, relation=relation, k=120, filter=TEST))
    listed = cli("predict", "m", "--source", source, "--relation", relation, "-k", 120, "--filter", "test.tsv").stdout
    assert len(listed.splitlines()) > 80
    assert f"\t{target}\t" not in listed


def test_types_that_a_relation_never_joins(tmp_path, cli):
    sources, targets = ["d1", "d2", "d1", "g1"], ["s1", "s2", "g1", "g2"]
    types = tuple([name[0] for name in names] for names in (sources, targets))
    graph = Graph.from_edges(sources, targets, relations=["treats", "treats", "binds", "binds"], types=types)
    model = nbgraph.train(graph, output=tmp_path / "m", epochs=1, **QUICK)
    assert np.isneginf(model.score(["g1", "d2", "s1"], ["s1", "s1", "d1"], "treats")).tolist() == [True, False, True]
    assert [name for name, _ in model.predict("d2", "g2")] == ["binds"]
    (tmp_path / "e").write_text("g1 treats s1\nd2 treats s1\n")
    assert json.loads(cli("score", tmp_path / "m", tmp_path / "e", "--json").stdout)["scores"][0]["score"] == -np.inf
    assert model.evaluate(tmp_path / "e")["mrr"] == 0.5


def test_validating_on_a_file_stops_early_and_resumes(stored):
    trained = nbgraph.train(TRAIN, valid="test.tsv", output="v", epochs=100, **QUICK)
    figures = [epoch["holdout_mrr"] for epoch in trained.report["by_epoch"]]
    assert len(figures) == np.argmax(figures) + 6 < 100
    assert trained.evaluate(TEST)["mrr"] == pytest.approx(max(figures))
    assert trained.report["edges"] == TRAIN.edge_count
    nbgraph.train(TRAIN, valid=VALID, output="w", epochs=1, **QUICK)
    with pytest.raises(NbgraphError, match="Give them again"):
        nbgraph.train(TRAIN, output="w", resume=True, epochs=2)
    assert len(nbgraph.train(TRAIN, valid=VALID, output="w", resume=True, epochs=2).report["by_epoch"]) == 2
    assert "valid" not in nbgraph.train(TRAIN, init="v", epochs=1).options
    with pytest.raises(NbgraphError, match="also trained on"):
        nbgraph.train(CLANS, valid=VALID, epochs=1, **QUICK)
