import json

import numpy as np
import pytest

import nbgraph
from helpers.graphs import CLANS, communities, purity, right_clan
from helpers.models import scorer_of
from nbgraph import Graph, NbgraphError
from nbgraph.api.examples import planted_edges
from nbgraph.graph import select_edges
from nbgraph.methods.edges.options import COMPARATORS, LOSSES, EdgeOptions
from nbgraph.methods.registry import resolve
from nbgraph.metrics.ranking import rank_edges
from nbgraph.options.operators import OPERATORS
from nbgraph.options.training import OPTIMIZERS

QUICK = {"dim": 16, "epochs": 30, "seed": 0, "threads": 1, "paths": False}


@pytest.mark.parametrize(
    "options",
    [
        *({"method": method} for method in ("complex", "rotate", "rescal")),
        *({"comparator": comparator, "bias": True} for comparator in COMPARATORS),
        {"bias": True, "negatives": 20, "epochs": 6},
        *({"loss": loss} for loss in LOSSES),
        *({"optimizer": optimizer} for optimizer in OPTIMIZERS),
        {"operator": "affine", "reciprocal": False},
        {"reciprocal": False, "global_vector": True},
        {"negatives": 0, "batch_negatives": 50},
        {"negatives": 20, "threads": 3},
        {"weight_decay": 1e-3, "weight_decay_interval": 5},
    ],
    ids=str,
)
def test_relations_are_learned(options):
    model = nbgraph.train(CLANS, **QUICK | options)
    assert right_clan(model) > 0.9
    assert model.report["loss"][-1] < model.report["loss"][0]


@pytest.mark.parametrize("method", ["transe", "rotate"])
def test_threads_do_not_spoil_each_others_distances(method):
    sources, targets = planted_edges(2000, 30_000, 20, outside=0.1, seed=0)
    relations = np.arange(len(sources)) % 3
    graph = Graph.from_edges(sources, (targets + 1 + relations) % 2000, relations=relations)
    options = {"method": method, "dim": 32, "epochs": 5, "negatives": 200, "seed": 0, "device": "cpu", "paths": False}
    one, two = (nbgraph.train(graph, threads=threads, **options).report["loss"][-1] for threads in (1, 2))
    assert two < 1.025 * one


def test_a_symmetric_relation_seldom_translates_a_node_to_itself():
    sources, targets = planted_edges(2000, 4000, 200, outside=0.1, seed=0)
    graph = Graph.from_edges(np.r_[sources, targets], np.r_[targets, sources], relations=np.zeros(8000, int))
    model = nbgraph.train(graph, method="transe", **QUICK | {"dim": 32, "epochs": 20, "negatives": 40})
    queries = model.vectors + model.relation_vectors[0, :32]
    nearest = ((model.vectors**2).sum(axis=1) - 2 * queries @ model.vectors.T).argmin(axis=1)
    assert np.mean(nearest == np.arange(len(nearest))) < 0.4  # .57 if the self-negative is discounted


@pytest.mark.parametrize("method", EdgeOptions.METHODS)
def test_a_graph_with_no_relations_trains_too(method):
    assert purity(nbgraph.train(communities(), method=method, **QUICK).vectors) > 0.9


@pytest.mark.parametrize("reciprocal", [True, False])
@pytest.mark.parametrize("operator", OPERATORS)
def test_the_stored_model_scores_as_training_did(operator, reciprocal, tmp_path):
    """Mixed with a complex operator, so that every layout is converted."""
    options = {"operator": operator, "reciprocal": reciprocal, "bias": True, "global_vector": True, "negatives": "all"}
    options |= {"relations": {"after": {"operator": "complex_diagonal"}}, "margin": 0, "lr_floor": 0, "dim": 6}
    model = nbgraph.train(CLANS, output=tmp_path, **QUICK | options | {"epochs": 60})
    everyone = np.divmod(np.arange(120 * 120), 120)
    loss = 0
    for side, axis in [("target", 1), ("source", 0)]:
        scores = np.stack([model.score(*everyone, name, side).reshape(120, 120) for name in CLANS.relation_names])
        shares = scores - np.logaddexp.reduce(scores, axis=1 + axis, keepdims=True)
        loss -= shares[CLANS.relations, CLANS.sources, CLANS.targets].mean()
    assert loss == pytest.approx(model.report["loss"][-1], rel=3e-3)


def test_triples_train_complex_and_each_epoch_is_reported(cli, tmp_path):
    rows = zip(CLANS.sources, CLANS.relations, CLANS.targets, strict=True)
    (tmp_path / "kg.csv").write_text("head,relation,tail\n" + "".join(f"n{s},r{r},n{t}\n" for s, r, t in rows))
    done = cli(
        "train", tmp_path / "kg.csv", "-o", tmp_path / "kg", "--epochs", 3, "--negatives", 10, "--no-paths", "--json"
    )
    report = json.loads(done.stdout)
    assert (report["method"], report["relations"], report["samples"], len(report["loss"])) == ("complex", 2, 7500, 3)
    assert all(word in done.stderr for word in ("Epoch 3 of 3: loss", "regularizer", "violators", "count 2,500"))


@pytest.mark.parametrize("directed", [None, False, True])
def test_relations_are_directed_unless_told_otherwise(directed):
    graph = Graph.from_edges([0, 1], [1, 2], relations=["r", "r"], directed=directed)
    assert nbgraph.train(graph, **QUICK).graph.directed == (directed is not False)


def test_a_seed_repeats():
    first, second = (nbgraph.train(CLANS, negatives=9, **QUICK | {"epochs": 2}) for _ in range(2))
    assert first.vectors.tobytes() == second.vectors.tobytes()
    assert first.relation_vectors.tobytes() == second.relation_vectors.tobytes()


def test_norms_are_held_down():
    def longest(**options):
        return np.linalg.norm(nbgraph.train(CLANS, **QUICK | {"n3": 0} | options).vectors, axis=1).max()

    free = longest()
    assert 0.49 < longest(max_norm=0.5) <= 0.5 + 1e-6
    assert longest(n3=0.5) < 0.8 * free
    assert longest(weight_decay=0.1, weight_decay_interval=1) < 0.8 * free
    assert longest(weight_decay=0.1, weight_decay_interval=4) < 0.8 * free


def test_a_relation_rate_of_zero_freezes_relations():
    first, second = (nbgraph.train(CLANS, relation_lr=0, **QUICK | {"epochs": epochs}) for epochs in (1, 2))
    assert np.array_equal(first.relation_vectors, second.relation_vectors)


def test_a_bag_is_the_mean_of_its_features():
    graph = Graph.from_edges(["red|shoe", "shoe", "red|hat"], ["1", "1", "2"], relations=["finds"] * 3)
    schema = {"relations": {"finds": {"source": "query", "target": "item"}}}
    model = nbgraph.train(graph, entities={"query": {"featurized": True, "separator": "|"}}, **schema, **QUICK)
    features = model["query_feature", "red"], model["query_feature", "hat"]
    np.testing.assert_allclose(model["query", "red|hat"], np.mean(features, axis=0), rtol=1e-5)
    with pytest.raises(NbgraphError, match="query_feature is needed"):
        nbgraph.train(
            graph,
            entities={"query": {"featurized": True}},
            relations={"finds": {"source": "query", "target": "query_feature"}},
        )
    assert model.score("red|hat", "2", "finds") > model.score("red|hat", "1", "finds")


@pytest.mark.parametrize("method", ["deepwalk", "complex"])
def test_a_holdout_is_never_trained_on(method):
    model = nbgraph.train(
        communities(),
        method=method,
        holdout=0.1,
        dim=16,
        epochs=2,
        seed=0,
        **{"paths": False} if method == "complex" else {},
    )
    held = model.report["holdout"]
    assert model.graph.edge_count + held["edges"] == model.report["edges"] == 1600
    assert held["edges"] == pytest.approx(160, abs=30)
    assert held["mrr"] == model.report["by_epoch"][-1]["holdout_mrr"]


def test_early_stopping_keeps_the_best_epoch():
    options = QUICK | {"holdout": 0.1, "n3": 0, "lr_floor": 1, "dim": 64}
    graph = select_edges(CLANS, np.arange(600))
    stopped = nbgraph.train(graph, patience=3, **options | {"epochs": 200})
    scores = [epoch["holdout_mrr"] for epoch in stopped.report["by_epoch"]]
    best = stopped.report["holdout"]["epoch"]
    assert (len(scores), scores[best - 1]) == (best + 3, max(scores))
    straight = nbgraph.train(graph, **options | {"epochs": best})
    assert np.array_equal(stopped.vectors, straight.vectors)
    assert np.array_equal(stopped.relation_vectors, straight.relation_vectors)


def test_early_stopping_waits_for_a_run_that_still_ranks_by_chance(monkeypatch):
    figures = [(0.025, 0.51), *[(0.02, 0.5)] * 6, (0.1, 0.7), (0.3, 0.9), *[(0.29, 0.9)] * 20]
    results = iter({"mrr": mrr, "auc": auc} for mrr, auc in figures)
    monkeypatch.setattr("nbgraph.training.validation.rank_edges", lambda *args, **options: next(results))
    report = nbgraph.train(CLANS, patience=3, **QUICK | {"holdout": 0.1, "epochs": 20}).report
    assert (report["holdout"]["epoch"], len(report["by_epoch"])) == (9, 12)


@pytest.mark.parametrize(("level", "given", "epochs"), [(0.299, {}, 12), (0.299, {"patience": 5}, 6), (0.28, {}, 6)])
def test_the_default_patience_waits_while_a_run_is_level(monkeypatch, level, given, epochs):
    results = iter({"mrr": mrr, "auc": 0.9} for mrr in [0.3, *[level] * 11])
    monkeypatch.setattr("nbgraph.training.validation.rank_edges", lambda *args, **options: next(results))
    train, valid, _ = nbgraph.split(CLANS)
    assert len(nbgraph.train(train, valid=valid, **QUICK | {"epochs": 12} | given).report["by_epoch"]) == epochs


TYPES = {"next": {"source": "a", "target": "b"}}


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"dim": 7}, "must be even"),
        ({"negatives": 0}, "no negatives"),
        ({"negatives": "all", "batch_negatives": 5}, "Leave out --batch-negatives"),
        ({"batch_negatives": 50, "batch_size": 10}, "more than --batch-size"),
        ({"walks": 3}, "--walks does not apply to complex"),
        ({"method": "deepwalk", "loss": "softmax"}, "--loss does not apply"),
        ({"method": "deepwalk", "negatives": "all"}, "a number of --negatives"),
        ({"method": "deepwalk", "relations": {"next": {"operator": "none"}}}, r"next\.operator does not apply"),
        ({"patience": 2}, "--holdout"),
        ({"relations": {"nxet": {"weight": 2}}}, "Did you mean 'next'"),
        ({"relations": {"next": {"lhs": "a"}}}, "no setting 'lhs'"),
        ({"relations": TYPES}, r"Give relations\.after a source and a target"),
        ({"entities": {"a": {"featurized": True}}}, r"entities\.a"),
        ({"optimizer": "sgd", "lr": 1e6}, "lower --lr"),
    ],
)
def test_what_cannot_work_is_refused(options, words):
    with pytest.raises(NbgraphError, match=words):
        nbgraph.train(CLANS, **options)


def test_the_defaults_on_umls(data, cli, tmp_path):
    folder = data / "umls"
    cli("train", folder / "train.tsv.gz", "--method", "complex", "-o", tmp_path, "--seed", 0)
    done = cli("eval", tmp_path, "--edges", folder / "test.tsv.gz", "--filter", folder / "valid.tsv.gz", "--json")
    assert json.loads(done.stdout)["mrr"] > 0.85


def test_types_from_a_config(data, cli, tmp_path):
    graph = nbgraph.read_graph(data / "dblp-typed" / "edges.tsv.gz", method="complex")
    firsts = [np.argmax(graph.relations == number) for number in range(len(graph.relation_names))]
    tables = [
        f'[relations.{name}]\nsource = "p"\ntarget = "{graph.names[graph.targets[edge]][0]}"\n'
        for name, edge in zip(graph.relation_names, firsts, strict=True)
    ]
    (tmp_path / "dblp.toml").write_text(
        'method = "distmult"\nseed = 0\ndim = 32\nepochs = 3\nnegatives = 50\npaths = false\n' + "".join(tables)
    )
    cli("train", data / "dblp-typed" / "edges.tsv.gz", "--config", tmp_path / "dblp.toml", "-o", tmp_path / "model")
    model = nbgraph.load(tmp_path / "model")
    assert model.types == [name[0] for name in model.names]
    assert rank_edges(scorer_of(model), select_edges(model.graph, np.arange(0, 170_000, 100)), None)["auc"] > 0.8


def skewed_facts(noise):
    """Eight groups of 250 nodes, in which the popular ones are met most; or with no noise, a ring."""
    random, count = np.random.default_rng(0), 9000
    kinds, groups, (sources, targets) = (
        random.integers(4, size=count),
        random.integers(8, size=count),
        random.random((2, count)),
    )
    if not noise:
        sources = random.integers(600, size=count)
        return Graph.from_edges(sources, (sources + 97 * kinds + random.integers(1, 9, count)) % 600, relations=kinds)
    targets = np.where(
        random.random(count) < noise, random.integers(2000, size=count), (groups + kinds) % 8 * 250 + 250 * targets**6
    )
    return Graph.from_edges((groups * 250 + 250 * sources**4).astype(int), targets.astype(int), relations=kinds)


def test_a_small_noisy_graph_is_not_learned_by_heart():
    train, _, test = nbgraph.split(skewed_facts(0.3), valid=0, test=0.15)
    tried, full = (
        nbgraph.train(train, preset="fast", seed=0, threads=1, epochs=epochs, paths=False) for epochs in (None, 50)
    )
    assert tried.options["epochs"] < 50
    assert tried.evaluate(test)["mrr"] > 1.05 * full.evaluate(test)["mrr"]


def test_a_small_clean_graph_keeps_its_epochs():
    assert nbgraph.train(skewed_facts(0), preset="fast", seed=0, threads=1, paths=False).options["epochs"] == 50


@pytest.mark.parametrize(
    ("given", "edges", "on"),
    [
        ({"method": "complex"}, 10**6, "n3"),
        ({"method": "complex"}, 10**5, "dura"),
        ({"method": "complex", "n3": 0.1}, 10**5, "n3"),
        ({"method": "complex", "n3": 0}, 10**5, None),
        ({"method": "complex", "dura": 0.1}, 10**6, "dura"),
        ({"method": "complex", "relations": {"r": {"operator": "translation"}}}, 10**5, "n3"),
        ({"method": "rescal"}, 10**6, "dura"),
        ({"method": "rotate"}, 10**6, "dura"),
        ({"method": "rotate", "loss": "ranking"}, 10**6, None),
        ({"method": "transe"}, 10**5, None),
    ],
    ids=str,
)
def test_at_most_one_regulariser_is_on_by_default(given, edges, on):
    options = resolve(given, 50_000, edges)
    assert [name for name in ("n3", "dura") if getattr(options, name)] == [on] * bool(on)


def test_only_the_best_preset_predicts_relations():
    quick = {"dim": 4, "epochs": 1}
    weights = [
        nbgraph.train(CLANS, preset=each, paths=False, **quick).options["relation_loss"] for each in ("default", "best")
    ]
    assert weights == [0, len(CLANS.relation_names) / 100]
