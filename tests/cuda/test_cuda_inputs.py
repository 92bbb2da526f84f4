"""Times, features and rankers, whose work is mostly the host's, go with a GPU in training, updating and serving."""

import json

import numpy as np
import pytest

import nbgraph
from helpers.graphs import NOISY_FEATURES, communities, medicine
from nbgraph import Graph

pytestmark = [pytest.mark.cuda, pytest.mark.usefixtures("cuda")]

QUICK = {"dim": 8, "epochs": 3, "negatives": 8, "seed": 0, "threads": 1}
USERS, ITEMS = [f"u{user}" for user in range(150)], [f"i{item}" for item in range(60)]


def events(days):
    """On even days each user buys their own staple, and on odd ones the next item after it."""
    days, users = np.divmod(np.arange(days.start * 150, days.stop * 150), 150)
    ends = np.array(USERS)[users], np.array(ITEMS)[(users + days % 2 * (days + 1) // 2) % 60]
    return Graph.from_edges(*ends, times=86_400.0 * days + users, types=("user", "item"))


def assert_answers_alike(model, sources, **question):
    on_cpu, on_gpu = (model.recommend(sources, **question, device=device) for device in ("cpu", "cuda"))
    assert on_gpu.names.tolist() == on_cpu.names.tolist()
    return on_gpu.names


def assert_prints_alike(cli, *command):
    on_cpu, on_gpu = (json.loads(cli(*command, "--json", "--device", device).stdout) for device in ("cpu", "cuda"))
    assert on_gpu == on_cpu


def assert_judged_alike(model, edges, **options):
    on_cpu, on_gpu = (model.evaluate(edges, **options, device=device) for device in ("cpu", "cuda"))
    for figure in "mrr", "ranked", "ndcg_at_20":
        assert on_gpu[figure] == pytest.approx(on_cpu[figure], rel=1e-9)
    return on_gpu["mrr"]


@pytest.mark.parametrize(("method", "horizon"), [("lightgcn", "next"), ("dot", "2d")])
def test_events(cli, tmp_path, method, horizon):
    options = QUICK | {"method": method, "horizon": horizon}
    model = nbgraph.train(events(range(9)), output=tmp_path, device="cuda", **options)
    assert model.report["device"] == "cuda:0"
    assert_answers_alike(model, USERS, repeats=True)
    shown = Graph.from_edges(["u0"], ["i0"], types=("user", "item"))
    assert "i0" not in assert_answers_alike(model, USERS[:2], repeats=True, filter=shown, histories=[["i7"], []])[0]
    later, on_cpu = events(range(9, 11)), nbgraph.train(events(range(9)), device="cpu", **options)
    for repeats in False, True:
        assert assert_judged_alike(model, later, repeats=repeats) > 0.9 * on_cpu.evaluate(later, repeats=repeats)["mrr"]
    assert assert_judged_alike(model, later, repeats=True, paths=False) < model.evaluate(later, repeats=True)["mrr"]
    assert_prints_alike(cli, "predict", tmp_path, "--source", "u3", "--history", "i1", "--repeats")


@pytest.mark.parametrize("given_valid", [False, True])
def test_an_edge_model_s_ranker(cli, tmp_path, given_valid):
    train, valid, test = medicine(200)
    model = nbgraph.train(train, output=tmp_path, device="cuda", **QUICK | ({"valid": valid} if given_valid else {}))
    assert assert_judged_alike(model, test) > 0.5 > 2 * assert_judged_alike(model, test, paths=False)
    assert_answers_alike(model, ["drug1", "drug2"], relation="treats")
    assert_prints_alike(cli, "predict", tmp_path, "--relation", "treats", "--top", 5)


@pytest.mark.parametrize("method", ["lightgcn", "dot", "sage"])
def test_features_place_new_nodes_and_help_to_classify(method):
    names, features = np.arange(200).astype(str), NOISY_FEATURES[:200, :8] + 3 * np.eye(8)[np.arange(200) % 4]
    options = QUICK | ({"fanouts": "3,3"} if method == "sage" else {"paths": False})
    model = nbgraph.train(
        communities(160, 1200), method=method, features=(names[:160], features[:160]), device="cuda", **options
    )
    assert model.report["device"] == "cuda:0"
    assert_answers_alike(model, names[:20], among=names[100:160])
    # Each new node's one edge leads to another new node, so only features can place it.
    edges = Graph.from_edges(names[160:180], names[180:])
    for grow in model.infer, model.update:
        vectors = grow(edges, features=(names[160:], features[160:]), device="cuda")[names]
        nearest = (vectors[160:] @ vectors[:160].T / np.linalg.norm(vectors[:160], axis=1)).argmax(axis=1)
        assert np.mean(nearest % 4 == np.arange(40) % 4) > 0.8
    found = model.classify({name: int(name) % 4 for name in names[:40]})
    assert np.mean(found.labels == found.names.astype(int) % 4) > 0.9
