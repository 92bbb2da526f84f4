"""Nodes with few edges or none, which lightgcn and the edge models place by their features."""

import pickle
from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from new_items import recall, shop, with_sales

import nbgraph
from nbgraph import Graph, NbgraphError

QUICK = {"dim": 16, "seed": 0, "threads": 1, "epochs": 4, "negatives": 30}
LONGER = {"epochs": 20}  # for edge models


SHOP = shop(300, 200, 50, 30, 20)
OLD, RARE, NEW = slice(120), slice(120, 150), slice(150, 200)
FEATURES = SHOP.items, SHOP.features


@cache
def trained(method="lightgcn", paths=False):
    return nbgraph.train(
        SHOP.graph, method=method, features=FEATURES, paths=paths, **QUICK | ({} if method == "lightgcn" else LONGER)
    )


@pytest.mark.parametrize("method", ["lightgcn", "dot"])
def test_new_items_are_offered_to_those_who_like_them(method, caplog):
    model = trained(method, paths=True)
    for paths in True, False:
        assert recall(model, SHOP, NEW, among=SHOP.items[NEW], paths=paths) > 0.55  # chance is 0.2
        assert recall(model, SHOP, NEW, paths=paths) > 0.1  # chance is 0.05
        assert np.isin(model.recommend(SHOP.users, paths=paths).names, SHOP.items[NEW]).mean() < 0.3
    names, scores = model.recommend(["u1"], k=60)
    assert np.allclose(model.score("u1", names[0]), scores[0], atol=1e-4)
    fans = model.recommend([("item", name) for name in SHOP.items[NEW]], k=10).names
    assert np.mean([SHOP.future[int(fan[1:]), 150 + at] for at, line in enumerate(fans) for fan in line]) > 0.25
    assert "Nothing was learned" not in caplog.text


@pytest.mark.parametrize(("method", "kept"), [("lightgcn", 0.8), ("dot", 0.4)])
def test_a_new_items_first_sales_do_not_hide_it(method, kept, tmp_path):
    model, left = trained(method, paths=True), SHOP
    offered, found = recall(model, left, NEW), recall(model, left, NEW, among=SHOP.items[NEW])
    for _ in range(2):
        model, left = with_sales(model, left, NEW, 1)
        model.save(tmp_path, force=True)
        model = nbgraph.load(tmp_path)
        assert recall(model, left, NEW) > kept * offered
        assert recall(model, left, NEW, among=SHOP.items[NEW]) > 0.9 * found


def test_a_ranker_of_events_offers_new_items():
    events = replace(SHOP.graph, times=np.random.default_rng(0).random(SHOP.graph.edge_count))
    model = nbgraph.train(events, features=FEATURES, **QUICK)
    assert recall(model, SHOP, NEW, among=SHOP.items[NEW]) > 0.55
    assert recall(model, SHOP, NEW) > 0.1


def test_the_blend_goes_by_degree():
    plain, model = nbgraph.train(trained().graph, features=(SHOP.users[:9], np.eye(9)), paths=False, **QUICK), trained()
    degrees = np.bincount(model.graph.targets, minlength=len(model.names))
    assert np.array_equal(model.vectors[degrees >= 20], plain.vectors[degrees >= 20])
    rare = [recall(each, SHOP, RARE, among=SHOP.items[RARE]) for each in (plain, model)]
    assert rare[1] > rare[0] + 0.05


def test_features_that_say_nothing_change_little():
    noise = SHOP.items, np.random.default_rng(1).normal(size=(200, 32))
    model = nbgraph.train(SHOP.graph, features=noise, paths=False, **QUICK)
    assert not np.isin(model.recommend(SHOP.users).names, SHOP.items[NEW]).any()
    assert recall(model, SHOP, OLD) >= recall(trained(), SHOP, OLD)


def test_facts_sparse_features_and_partitions(monkeypatch):
    monkeypatch.setattr("nbgraph.updating.placement._MOST_INPUTS", 50)
    ends = (np.array(SHOP.graph.names)[end] for end in (SHOP.graph.sources, SHOP.graph.targets))
    facts = Graph.from_edges(*ends, relations=["buys"] * SHOP.graph.edge_count)
    words = scipy.sparse.hstack([scipy.sparse.csr_array((200, 5000)), SHOP.features > 0.5, SHOP.features < -0.5])
    model = nbgraph.train(facts, features=(SHOP.items, words), paths=False, partitions=3, **QUICK | LONGER)
    assert model.options["method"] == "complex"
    assert recall(model, SHOP, NEW, among=SHOP.items[NEW]) > 0.4


@pytest.mark.parametrize("method", ["lightgcn", "dot"])
def test_an_update_places_new_items_as_training_does(method):
    old = pickle.loads(pickle.dumps(trained(method)))
    twins = {"a": SHOP.features[199], "b": SHOP.features[198], "c": SHOP.features[198]}
    edges = Graph.from_edges(["u1", "stranger"], ["b", "c"], types=("user", "item"))
    new = old.infer(edges, features=twins)
    assert np.array_equal(new[old.names], old.vectors)
    assert np.allclose(new["item", "a"], old["i199"], atol=1e-5)
    assert np.allclose(new["c"], old["i198"], atol=1e-5)
    assert not np.allclose(new["b"], old["i198"], atol=1e-2)
    assert (new.report["infer"]["new_nodes"], new.report["infer"]["unreached"]) == (4, 0)
    changed = new.update(None, features={"a": SHOP.features[0], "d": SHOP.features[0], "i0": SHOP.features[1]})
    assert np.allclose(changed["a"], changed["d"], atol=1e-5)
    bought = new.update(Graph.from_edges(["u1"], ["i198"], types=("user", "item")))
    assert bought["i198"] @ new["b"] > 0.95 * np.linalg.norm(bought["i198"]) * np.linalg.norm(new["b"])


def test_a_run_goes_on_with_its_features(tmp_path):
    nbgraph.train(SHOP.graph, features=FEATURES, paths=False, holdout=0.1, output=tmp_path / "m", **QUICK)
    resumed = nbgraph.train(SHOP.graph, output=tmp_path / "m", resume=True, epochs=5)
    warm = nbgraph.train(SHOP.graph, init=trained(), epochs=2, threads=1)
    for model in resumed, warm:
        assert recall(model, SHOP, NEW, among=SHOP.items[NEW]) > 0.55
    assert "i199" not in nbgraph.train(SHOP.graph, init=trained(), prune=True, epochs=1).names


NUMBERED = Graph.from_edges(np.arange(40) % 10, np.arange(40) % 7, types=("user", "movie"))


def train_numbered(features, graph=NUMBERED):
    return nbgraph.train(graph, features=features, paths=False, **QUICK | {"epochs": 1})


def test_ids_that_types_share(tmp_path):
    frame = pd.DataFrame({"movieId": range(9), "x": range(9)})
    frame.to_csv(tmp_path / "f.csv", index=False)
    np.savez(tmp_path / "f.npz", names=range(9), types=["movie"] * 9, features=np.eye(9))
    for features in *tmp_path.iterdir(), frame, frame.set_index("movieId"):
        model = train_numbered(features)
        assert len(model.names) == 19
        assert model["movie", "8"].any()
    assert model.update(None, features={9: [1]})["movie", "9"].any()


@pytest.mark.parametrize(
    ("features", "graph", "message"),
    [
        ((range(9), np.eye(9)), NUMBERED, "'0' in `features` names a node of more than one type"),
        ({"u1": [1], "i1": [2], "x": [3]}, SHOP.graph, "'x' in `features` is on no edge, and the other ids do not"),
        ({"x": [3]}, SHOP.graph, "No name in `features` is a node"),
        ((["i1", "x", "x"], np.eye(3)), SHOP.graph, r"\[2\]: 'x' has features already"),
        ({("film", 1): [3]}, NUMBERED, "no node type 'film'"),
    ],
)
def test_rows_of_no_clear_node_are_refused(features, graph, message):
    with pytest.raises(NbgraphError, match=message):
        train_numbered(features, graph)


def test_an_update_needs_a_model_with_features():
    with pytest.raises(NbgraphError, match="trained without --features"):
        train_numbered(None).update(NUMBERED, features={("movie", 9): [1]})
