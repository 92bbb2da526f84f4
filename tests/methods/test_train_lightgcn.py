"""What is particular to LightGCN. test_contract.py has what it shares with every method."""

import json
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings

import nbgraph
from helpers import lightgcn_twins as twins
from helpers.graphs import communities, numbered, small_graphs, write_edges
from helpers.models import scorer_of
from helpers.twins import slopes
from nbgraph import Graph, NbgraphError
from nbgraph.api.model import embedding_of
from nbgraph.backends.cpu.memory import padded
from nbgraph.graph import select_edges
from nbgraph.metrics.ranking import rank_edges
from nbgraph.ranker import fit as fitting
from nbgraph.ranker.ranker import FEATURES, PRIOR

PLAIN, QUICK = communities(60, 400), {"dim": 12, "epochs": 2, "seed": 0}
SHOP = Graph.from_edges(PLAIN.sources, PLAIN.targets, bipartite=True)


def train(graph=PLAIN, **options):
    return nbgraph.train(graph, **{"method": "lightgcn", **QUICK, **options})


@settings(max_examples=20)
@given(small_graphs())
def test_vectors_and_scores_match_their_twins(graph):
    model = train(graph, hops=3)
    rows = embedding_of(model).tables.parts[0]["nodes"]
    assert model.vectors == pytest.approx(twins.vectors(twins.dense_links(graph)[1], rows, 3), abs=1e-5)
    embedding_of(model).shared["ranker"][:] = np.random.default_rng(0).normal(
        size=embedding_of(model).shared["ranker"].shape
    )
    assert model.score("0", model.names) == pytest.approx(twins.scores(model, 0, "target"), abs=2e-3)
    assert model.score(model.names, "0", side="source") == pytest.approx(twins.scores(model, 0, "source"), abs=2e-3)


@pytest.mark.parametrize("directed", [False, True])
@pytest.mark.parametrize("nodes", [60, 700])  # in a larger tile, float32 settles most scores
def test_eval_ranks_by_the_same_score(directed, nodes):
    graph = communities(nodes, 6 * nodes, directed=directed)
    model, test, ranks = train(graph), select_edges(graph, np.arange(0, 300, 7)), []
    for source, target in zip(test.sources, test.targets, strict=True):
        forth, back = model.score(source, model.names), model.score(model.names, target, side="source")
        ranks += [0.5 + np.sum(s > s[at]) + np.sum(s == s[at]) / 2 for s, at in [(forth, target), (back, source)]]
    assert rank_edges(scorer_of(model), test, None)["mrr"] == pytest.approx(np.mean(1 / np.array(ranks)))


def test_no_paths_leaves_the_inner_product(tmp_path, cli):
    model, bare = train(output=tmp_path / "m"), train(paths=False)
    for each, paths in (model, False), (bare, True):
        products = each.vectors @ each.vectors[7]
        assert each.score("7", each.names, paths=paths) == pytest.approx(products, abs=1e-5)
        assert all(score == pytest.approx(products[int(name)]) for name, score in each.predict("7", paths=paths))
    assert not embedding_of(bare).shared
    listed = json.loads(cli("predict", tmp_path / "m", "--source", 7, "--no-paths", "--json").stdout)["predictions"]
    assert [(edge["target"], edge["score"]) for edge in listed] == model.predict("7", paths=False) != model.predict("7")
    test = write_edges(tmp_path / "test.tsv", select_edges(PLAIN, np.arange(40)))
    found = json.loads(cli("eval", tmp_path / "m", "--edges", test, "--no-paths", "--raw", "--json").stdout)
    assert found["mrr"] == rank_edges(scorer_of(model, paths=False), select_edges(PLAIN, np.arange(40)), None)["mrr"]


def test_the_ranker_s_gradient_and_hessian_are_slopes():
    random = np.random.default_rng(0)
    allowed, weights = random.random((6, 9)) < 0.8, random.normal(size=FEATURES) / 4
    lists = fitting.Lists(
        random.normal(size=(6, 9, FEATURES)),
        np.where(allowed, 0, -np.inf),
        allowed * (random.random((6, 9)) < 0.3) / 3,
        None,
        None,
    )
    _, gradient, hessian = fitting.loss_of([lists], weights, PRIOR, 0.5)
    assert gradient == pytest.approx(
        slopes(lambda: fitting.loss_of([lists], weights, PRIOR, 0.5)[0], weights), abs=1e-6
    )
    assert hessian[3] == pytest.approx(
        slopes(lambda: fitting.loss_of([lists], weights, PRIOR, 0.5)[1][3], weights), abs=1e-6
    )
    assert np.abs(fitting.loss_of([lists], fitting.best_weights([lists], PRIOR), PRIOR, 0.25)[1]).max() < 0.02


def test_the_ranker_learns_that_edges_are_returned():
    """Random edges, of which only the reverse says anything."""
    sources, targets = np.random.default_rng(0).integers(400, size=(2, 2000))
    graph = numbered(400, [*sources, *targets[100:]], [*targets, *sources[100:]], directed=True)
    model = train(graph)
    found = [
        str(source) in dict(model.predict(target, k=3)) for source, target in zip(sources[:100], targets, strict=False)
    ]
    assert np.mean(found) > 0.9


def test_side_information_places_an_item_that_nobody_has_bought():
    random, items = np.random.default_rng(0), np.arange(120)
    users = random.integers(60, size=900)
    bought = random.integers(25, size=900) * 4 + users % 4  # never the last 20
    graph = Graph.from_edges([*users, *items], [*bought, *items % 4], relations=["buys"] * 900 + ["is"] * 120)
    relations = {"buys": {"source": "user", "target": "item"}, "is": {"source": "item", "target": "genre"}}
    model = train(graph, relations=relations, epochs=8)
    scores = np.array([model.score(user, items[100:], "buys") for user in range(60)])
    assert np.mean(scores.argmax(axis=1) % 4 == np.arange(60) % 4) > 0.9
    assert (model.options["edge_dropout"], train().options["edge_dropout"]) == (0, 0.4)


def test_threads_and_a_budget_change_no_bit(monkeypatch):
    graph, options = communities(5000, 30_000), {"dim": 48, "epochs": 1, "negatives": 64, "preset": "fast"}
    free = train(graph, threads=1, **options)
    monkeypatch.setattr("nbgraph.system.budget.MAPPED_BYTES", 1 << 18)
    monkeypatch.setattr("nbgraph.system.blocks._WINDOW_BYTES", 1 << 16)
    monkeypatch.setattr("nbgraph.methods.lightgcn.objective._MATRICES_SHARE", 0)
    monkeypatch.setattr("nbgraph.methods.lightgcn.cpu.STRIP_SHARE", 4 * 5000 * padded(32) / 200e6)
    tight = train(graph, threads=3, memory="200M", **options)
    assert tight.vectors.tobytes() == free.vectors.tobytes()
    assert tight.predict("7") == free.predict("7")


def test_infer_counts_the_new_edges_paths():
    model = train().infer(Graph.from_edges(["new", "new", "0"], ["3", "7", "59"]))
    row = model.names.index("new")
    assert model.score("new", model.names) == pytest.approx(twins.scores(model, row, "target"), abs=2e-3)


def test_init_and_averages_keep_the_fitted_ranker():
    old = train(epochs=4)
    assert np.abs(embedding_of(old).shared["ranker"] - PRIOR).max() > 0.05
    assert np.array_equal(embedding_of(train(init=old)).shared["ranker"], embedding_of(old).shared["ranker"])
    averaged = train(epochs=4, average_parameters=True, average_span=4)
    assert embedding_of(averaged).shared["ranker"] == pytest.approx(
        embedding_of(train(epochs=4, sweeps=averaged.options["sweeps"])).shared["ranker"]
    )
    assert np.isfinite(train(init=train(paths=False), paths=True).score("0", "1")).all()


@pytest.mark.parametrize(
    ("given", "method"),
    [
        ({}, "lightgcn"),
        ({"partitions": 1, "trainers": 1, "sweeps": 2, "sync_every": 2, "hops": 1}, "lightgcn"),
        ({"walks": 2}, "deepwalk"),
        ({"refine": 1, "partitions": 2}, "deepwalk"),
        ({"margin": 1}, "dot"),
    ],
    ids=str,
)
def test_it_is_the_default_for_two_types_unless_an_option_is_another_familys_alone(given, method):
    assert nbgraph.train(SHOP, **QUICK, **given).options["method"] == method


@pytest.mark.parametrize(
    "given", [{"partitions": 2}, {"trainers": 2}, {"batch_size": 8}, {"negatives": "all"}, {"slots": 2}], ids=str
)
def test_a_shared_option_never_changes_the_method(given):
    with pytest.raises(NbgraphError, match=r"lightgcn.*use --method dot"):
        nbgraph.train(SHOP, **QUICK, **given)


def test_features_choose_sage_only_on_a_plain_graph():
    related = replace(PLAIN, relations=np.zeros(PLAIN.edge_count, np.int32), relation_names=("likes",))
    for graph, method in (SHOP, "lightgcn"), (related, "complex"):
        model = nbgraph.train(graph, features=np.eye(graph.node_count), **QUICK | {"paths": False})
        assert model.options["method"] == method


@pytest.mark.parametrize(
    ("given", "advised", "not_advised"),
    [
        ({"method": "lightgcn", "memory": "1k", "threads": 1}, "--dim", "--batch-size --threads --partitions"),
        ({"method": "dot", "memory": "20M", "threads": 1024}, "--threads", "--partitions --trainers"),
    ],
)
def test_a_refusal_for_memory_advises_only_what_helps(given, advised, not_advised):
    with pytest.raises(NbgraphError, match=f"Raise --memory, or lower .*{advised}") as refusal:
        nbgraph.train(PLAIN, **given)
    assert not any(each in str(refusal.value) for each in not_advised.split())


def test_other_graphs_keep_their_defaults():
    related = replace(SHOP, relations=np.zeros(SHOP.edge_count, np.int32), relation_names=("likes",))
    assert [nbgraph.train(graph, **QUICK).options["method"] for graph in (PLAIN, related)] == ["deepwalk", "complex"]


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"trainers": 2}, "use --method dot"),
        ({"cluster": "local"}, "use --method dot"),
        ({"negatives": "all"}, "a number of --negatives"),
        ({"batch_size": 8}, "Leave out --batch-size"),
        ({"edge_dropout": 1}, "--edge-dropout must be"),
        ({"memory": "1k"}, "This needs"),
    ],
    ids=str,
)
def test_what_it_cannot_do_is_refused(given, words):
    with pytest.raises(NbgraphError, match=words):
        train(**given)


def test_an_export_to_pytorch_biggraph_compares_by_the_inner_product(tmp_path):
    train(SHOP).export(tmp_path / "out", format="pbg")
    assert json.loads((tmp_path / "out" / "config.json").read_text())["comparator"] == "dot"


@pytest.mark.cuda
@pytest.mark.parametrize("graph", [PLAIN, SHOP], ids=["plain", "bipartite"])
def test_a_gpu_passes_its_check_and_fits_the_same_ranker(cuda, monkeypatch, graph):
    monkeypatch.setattr("nbgraph.backends.gpus.has_driver", lambda: True)
    on_gpu, on_cpu = train(graph, optimizer="adagrad"), train(graph, optimizer="adagrad", device="cpu")
    assert on_gpu.report["device"] == "cuda:0"
    assert on_gpu.vectors == pytest.approx(on_cpu.vectors, abs=0.02)
    assert embedding_of(on_gpu).shared["ranker"] == pytest.approx(embedding_of(on_cpu).shared["ranker"], abs=0.1)
