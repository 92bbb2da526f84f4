import json
from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse

import nbgraph
from helpers import sage_twins as twins
from helpers.classes import accuracy
from helpers.graphs import NOISY_FEATURES, communities, numbered, purity, write_edges
from nbgraph import NbgraphError
from nbgraph.api.model import embedding_of
from nbgraph.io.nodes.features import read_features
from nbgraph.io.nodes.labels import read_labels
from nbgraph.methods.sage.architecture import Shape, scaled
from nbgraph.methods.sage.options import SageOptions
from nbgraph.methods.sage.vectors import sage_vectors
from nbgraph.metrics.classification import f1_scores
from nbgraph.training.checkpoints import Checkpoints

GRAPH = communities(400, 1200)
OWN = "own_axes", "own_directions"
SMALL = {"dim": 8, "seed": 0, "threads": 1, "batch_size": 100, "fanouts": [4, 3], "epochs": 4}


def train(graph=GRAPH, features=NOISY_FEATURES, **options):
    return nbgraph.train(graph, features=features, **{**SMALL, **options})


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"sampler": "weighted", "negatives": 20},
        {"sampler": "pass"},
        {"trainers": 2},
        {"threads": 2, "average_parameters": True},
        *({"optimizer": name} for name in ("sgd", "adagrad")),
    ],
    ids=str,
)
def test_training_finds_what_random_weights_do_not(options):
    model = train(epochs=30, **options)
    assert purity(model.vectors) > 0.75 > 0.62 > purity(train(epochs=1, lr=1e-12).vectors)
    assert model.report["samples"] == 30 * 400
    # Against the same batches with the weights held still, which takes the batches' own noise out.
    still = train(epochs=30, lr=1e-12, **options)
    assert np.mean(model.report["loss"][-20:]) < np.mean(still.report["loss"][-20:]) - 0.4
    assert all(model.report["buckets_by_trainer"])


@pytest.mark.parametrize("sampler", ["uniform", "weighted", "pass"])
def test_vectors_of_any_graph_match_the_twin(device, sampler):
    model, random = train(sampler=sampler, epochs=1), np.random.default_rng(1)
    options = SageOptions(**model.options)
    other = numbered(40, *random.integers(39, size=(2, 150)), random.uniform(1, 9, 150), directed=True)
    table = random.normal(size=(38, 64)) * (random.random((38, 64)) < (0.1 if sampler == "uniform" else 1))
    other = replace(other, features=read_features((np.arange(38), table), other.nodes))
    inputs = scaled(
        other.features._replace(matrix=np.pad(table, [(0, 2), (0, 0)])), embedding_of(model).shared["feature_scaling"]
    )
    expected = twins.vectors(other, inputs, Shape.of(options, 64), embedding_of(model).shared["network"])
    expected = twins.with_own(expected, inputs, *map(embedding_of(model).shared.get, OWN))
    for rows in (None, np.array([39, 5, 38, 5])):
        found = sage_vectors(other, options, embedding_of(model).shared, rows, device)
        np.testing.assert_allclose(found, expected if rows is None else expected[rows], atol=1e-4)
    with pytest.raises(NbgraphError, match="trained on 64 features a node, and these nodes have 3"):
        sage_vectors(
            replace(other, features=read_features(np.ones((40, 3)), other.nodes)), options, embedding_of(model).shared
        )


@pytest.mark.cuda
@pytest.mark.parametrize(("sampler", "where"), [("pass", "cuda"), ("uniform", "cuda:0,1")])
def test_a_gpu_learns_what_the_cpu_does(cuda, sampler, where, request):
    if "," in where:
        request.getfixturevalue("emulator")
    words = scipy.sparse.csr_array(NOISY_FEATURES[:80] > 1.5)
    # Two GPUs step from weights that are a batch old, which matters only at a high rate.
    options = {
        "sampler": sampler,
        "epochs": 2,
        "batch_size": 20,
        "optimizer": "sgd",
        "lr": 1e-5 if "," in where else 1e-3,
    }
    graph = communities(80, 240)
    on_gpu, on_cpu = (train(graph, words, device=each, **options) for each in (where, "cpu"))
    start = embedding_of(train(graph, words, **options | {"lr": 1e-12})).shared["network"]
    moves = [(embedding_of(model).shared["network"] - start).ravel() for model in (on_gpu, on_cpu)]
    assert on_gpu.report["device"].startswith(where)
    assert np.linalg.norm(moves[0] - moves[1]) < 0.02 * np.linalg.norm(moves[1])


def test_a_resumed_run_matches_an_unbroken_one(tmp_path, monkeypatch):
    options = {"sampler": "pass", "holdout": 0.1, "patience": 9, "average_parameters": True}
    whole, commit, commits = train(sweeps=1, **options), Checkpoints.commit, iter(range(6))

    def commit_and_stop(self):
        commit(self)
        if next(commits, None) is None:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(Checkpoints, "commit", commit_and_stop)
        with pytest.raises(KeyboardInterrupt):
            train(output=tmp_path / "m", checkpoint_every=1e-9, sweeps=1, **options)
    assert 0 < nbgraph.load(tmp_path / "m").report["samples"] < whole.report["samples"]
    with pytest.raises(NbgraphError, match="not the edges and features"):
        nbgraph.train(GRAPH, features=NOISY_FEATURES + 1, output=tmp_path / "m", resume=True)
    resumed = nbgraph.train(GRAPH, output=tmp_path / "m", resume=True)
    assert np.array_equal(resumed.vectors, whole.vectors)
    assert np.array_equal(
        sage_vectors(resumed.graph, SageOptions(**resumed.options), embedding_of(resumed).shared), whole.vectors
    )


def test_the_commands_work_on_a_sage_model(cli, tmp_path):
    edges, model = write_edges(tmp_path / "edges.tsv", GRAPH), tmp_path / "m"
    np.savetxt(tmp_path / "f.csv", np.c_[np.arange(1, 401), np.roll(NOISY_FEATURES, -1, axis=0)], "%g", ",")
    np.savetxt(tmp_path / "labels.tsv", np.c_[np.arange(400), np.arange(400) % 4], "%d", "\t")
    done = cli("train", edges, "--features", tmp_path / "f.csv", "--fanouts", "5,5", "--dim", 10, "-o", model, "--json")
    assert json.loads(done.stdout)["method"] == "sage"
    assert "no features for 1 of the 400 nodes, such as '0'" in done.stderr
    assert "left out 1 of its rows" in done.stderr
    assert json.loads(cli("eval", model, "--labels", tmp_path / "labels.tsv", "--json").stdout)["micro_f1"] > 0.7
    assert json.loads(cli("eval", model, "--edges", edges, "--json").stdout)["auc"] > 0.7
    assert len(cli("similar", model, "7", "-k", 3).stdout.splitlines()) >= 3
    assert len(cli("predict", model, "--source", "7", "-k", 3).stdout.splitlines()) >= 3
    cli("export", model, tmp_path / "v.npz")
    assert np.load(tmp_path / "v.npz")["vectors"].shape == (400, 10)
    assert "sage" in cli("info", model).stdout


def test_a_models_graph_brings_its_features(tmp_path):
    train().save(tmp_path / "m")
    graph = nbgraph.load(tmp_path / "m").graph
    assert np.array_equal(train(graph, None, method="sage").vectors, train().vectors)
    with pytest.raises(NbgraphError, match="damaged"):
        train(replace(graph, features=graph.features._replace(width=65)), None, method="sage")


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        ({"features": None, "method": "sage"}, "Give --features"),
        ({"method": "deepwalk"}, "--features does not apply to deepwalk"),
        ({"walks": 3}, "--walks does not apply to sage"),
        *[({"fanouts": wrong}, "--fanouts must") for wrong in ("10;10", [], [0], [2.5], -1)],
        ({"negatives": "all"}, "a number of --negatives"),
        ({"batch_size": 1}, "no negatives"),
        ({"partitions": 4}, "no row for each node"),
        ({"graph": numbered(400, [0], [1]), "sampler": "weighted"}, "no weights"),
        ({"memory": "1M"}, "memory"),
        ({"lr": 1e30}, "diverged"),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises(NbgraphError, match=message):
        train(**mistake)


HOMES = np.arange(400) % 4
KINDS = np.random.default_rng(5).integers(2, size=400)  # which the edges know nothing of
BY_KIND = np.random.default_rng(6).normal(size=(400, 12)) / 4 + KINDS[:, None]


def share_right(vectors, known, judged):
    """How often the nearer of the two kinds' means among the `known` vectors is the right one."""
    means = np.stack([known[KINDS[: len(known)] == kind].mean(axis=0) for kind in range(2)])
    return np.mean(np.square(vectors[judged, None] - means).sum(axis=2).argmin(axis=1) == KINDS[judged])


@pytest.mark.parametrize("width", [12, 5000], ids=["dense", "sparse"])
def test_old_and_new_nodes_keep_their_own_features(width):
    features = np.pad(BY_KIND, [(0, 0), (0, width - 12)])
    old = (GRAPH.sources < 360) & (GRAPH.targets < 360)
    model = train(numbered(360, GRAPH.sources[old], GRAPH.targets[old]), (np.arange(10, 360), features[10:360]), dim=16)
    added = nbgraph.Graph.from_edges(GRAPH.sources[~old], GRAPH.targets[~old])
    vectors = model.update(added, features=(np.arange(360, 400), features[360:]))[list(map(str, range(400)))]
    assert share_right(vectors, vectors[:360], slice(10, 400)) > 0.99
    np.testing.assert_allclose(np.linalg.norm(vectors, axis=1), 1, atol=1e-5)
    assert vectors.shape == (400, 16)


def test_own_features_do_not_blur_the_scores_of_edges():
    model = embedding_of(trained := train(features=BY_KIND, dim=64))
    shared = {name: array for name, array in model.shared.items() if name not in OWN}
    outputs = sage_vectors(model.graph, SageOptions(**trained.options), shared)
    cosines = (outputs[GRAPH.sources] * outputs[GRAPH.targets]).sum(axis=1)
    np.testing.assert_allclose(trained.score(GRAPH.sources, GRAPH.targets), cosines, atol=0.01)


def test_own_components_are_the_principal_ones():
    features = np.random.default_rng(0).normal(size=(400, 6)) @ np.random.default_rng(1).normal(size=(6, 40)) + 5
    model = embedding_of(train(features=features, dim=12, epochs=1))
    inputs = scaled(model.graph.features, model.shared["feature_scaling"])
    own = inputs[:, :41] @ model.shared["own_axes"]
    left, spreads, _ = np.linalg.svd(inputs[:, :40], full_matrices=False)
    expected = left[:, :3] * spreads[:3]
    expected /= np.linalg.norm(expected, axis=1).mean()
    np.testing.assert_allclose(own @ own.T, expected @ expected.T, atol=1e-3)


def test_own_features_keep_their_place_under_init():
    first = train(features=BY_KIND, dim=16)
    for features in (BY_KIND, BY_KIND + np.random.default_rng(7).normal(size=(400, 12)) / 20):
        again = train(features=features, dim=16, init=first, seed=1)
        assert (again.vectors * first.vectors).sum(axis=1).mean() > 0.95


@pytest.mark.parametrize(("features", "dim"), [(np.ones((400, 3)), 8), (np.eye(4)[HOMES], 32), (BY_KIND, 3)])
def test_few_features_or_floats_give_unit_vectors(features, dim):
    vectors = train(features=features, dim=dim, epochs=1).vectors
    np.testing.assert_allclose(np.linalg.norm(vectors, axis=1), 1, atol=1e-5)


def test_a_model_without_the_own_part_gives_the_networks_outputs():
    model = embedding_of(trained := train(epochs=1))
    options, shared = SageOptions(**trained.options), {k: v for k, v in model.shared.items() if k not in OWN}
    inputs = scaled(model.graph.features, shared["feature_scaling"])
    expected = twins.vectors(model.graph, inputs, Shape.of(options, 64), shared["network"])
    np.testing.assert_allclose(sage_vectors(model.graph, options, shared), expected, atol=1e-4)
    with pytest.raises(NbgraphError, match="damaged"):
        sage_vectors(model.graph, options, {**model.shared, "own_axes": model.shared["own_axes"][1:]})


def test_a_plain_regression_labels_nodes_whose_neighbours_differ(data):
    folder = data / "classes" / "texas"
    model = nbgraph.train(folder / "edges.tsv.gz", features=folder / "features.tsv.gz", seed=1, threads=1)
    assert accuracy(model, folder) >= 0.7


def test_quality_on_cora(data):
    """With as many random edges as real ones, PASS learns to pass over them."""
    cora = nbgraph.read_graph(data / "cora" / "edges.tsv.gz")
    cora = replace(cora, features=read_features(data / "cora" / "features.tsv.gz", cora.nodes))
    noise = np.random.default_rng(0).integers(cora.node_count, size=(2, cora.edge_count), dtype=np.int32)
    noisy = replace(cora, sources=np.r_[cora.sources, noise[0]], targets=np.r_[cora.targets, noise[1]])
    labels = read_labels(data / "cora" / "labels.tsv.gz", cora.nodes)

    def f1(graph, **options):
        model = nbgraph.train(graph, method="sage", seed=0, threads=1, epochs=10, **options)
        return f1_scores(model.vectors[labels.rows], labels.truth)["micro_f1"]

    assert f1(cora) > 0.865
    assert f1(noisy, sampler="pass") > f1(noisy) + 0.015
