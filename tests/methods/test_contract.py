"""What every method must do. A new row of the table of methods is tested here with no change."""

import pickle
from dataclasses import replace
from functools import cache

import numpy as np
import pytest

import nbgraph
from helpers.arrivals import parted
from helpers.graphs import communities, purity
from helpers.runs import interrupted
from nbgraph import Graph, NbgraphError
from nbgraph.methods.registry import all_options, resolve

pytestmark = pytest.mark.parametrize("method", all_options()["method"].words)

GRAPH = communities(120, 1400)
OLD, NEW = parted(GRAPH, 108)
FEATURES = np.arange(120), np.random.default_rng(0).normal(size=(120, 8)) + np.eye(8)[np.arange(120) % 4]
SMALL = {"dim": 16, "epochs": 12, "seed": 0, "threads": 1, "walks": 2, "walk_length": 20, "negatives": 10}
# The other edge models are tested by their vectors alone, which a ranker would mask.
WITH_RANKERS = "lightgcn", "transe"


def small(method, **more):
    """The options for a quick run, less those that the method does not take."""
    options = SMALL | {"metapath": "node,node"} | ({"features": FEATURES} if method == "sage" else {})
    options |= {"paths": method in WITH_RANKERS}
    return {"method": method, **{n: v for n, v in options.items() if all_options()[n].applies_to(method)}, **more}


def suited(method, graph):
    """A metapath needs a type to name."""
    if "metapath" not in small(method):
        return graph
    return replace(
        graph, nodes=replace(graph.nodes, type_names=("node",), type_ids=np.zeros(graph.node_count, np.int32))
    )


def train(method, graph=GRAPH, **more):
    return nbgraph.train(suited(method, graph), **small(method, **more))


@cache
def trained(method, graph_is_old=False, **more):
    """A model that several tests share, and so must not change."""
    return train(method, OLD if graph_is_old else GRAPH, **more)


def unsigned(method):
    """With factors that start negative, distmult cannot make a community's members score each other highest."""
    return {"relation_init": "identity"} if method == "distmult" else {}


def assert_finds_edges(model, share=0.75):
    """An edge outscores one that ends in the next community. Chance is a half."""
    true, false = (model.score(GRAPH.sources, (GRAPH.targets + shift) % 120) for shift in (0, 1))
    assert np.mean(true > false) > share


def test_it_learns_and_a_seed_repeats_it(method):
    model = trained(method)
    assert model.vectors.shape == (120, 16)
    assert model.vectors.dtype == np.float32
    assert_finds_edges(model)
    assert model.vectors.tobytes() == train(method).vectors.tobytes() != train(method, seed=1).vectors.tobytes()


def test_it_is_saved_loaded_and_pickled_whole(method, tmp_path):
    model = trained(method, epochs=2)
    model.save(tmp_path / "saved")
    stored = train(method, epochs=2, output=tmp_path / "trained")
    for other in (stored, nbgraph.load(tmp_path / "saved"), pickle.loads(pickle.dumps(stored))):
        assert (other.names, other.options) == (model.names, model.options)
        assert np.array_equal(other.vectors, model.vectors)
        assert other.predict("7") == model.predict("7")


def test_it_resumes_to_the_same_bits(method, tmp_path, monkeypatch):
    options, stops = small(method, epochs=4, holdout=0.1), 0
    while not (
        model := interrupted(monkeypatch, suited(method, GRAPH), tmp_path, 1 + stops**4, resume=True, **options)
    ):
        stops += 1
        assert len(nbgraph.load(tmp_path).predict("7")) == 10
    unbroken = nbgraph.train(suited(method, GRAPH), **options)
    assert stops > 1
    assert model.vectors.tobytes() == unbroken.vectors.tobytes()
    assert (model.report["by_epoch"], model.predict("7")) == (unbroken.report["by_epoch"], unbroken.predict("7"))


def test_it_predicts_the_new_edges_that_score_best(method):
    model = trained(method, epochs=2)
    known = {7, *GRAPH.targets[GRAPH.sources == 7], *GRAPH.sources[GRAPH.targets == 7]}
    scores = dict(zip(model.names, model.score("7", model.names).tolist(), strict=True))
    best = sorted((name for name in scores if int(name) not in known), key=scores.get, reverse=True)[:5]
    assert model.predict("7", k=5) == [(name, pytest.approx(scores[name], rel=1e-5, abs=1e-6)) for name in best]


def test_it_infers_new_nodes_and_leaves_the_old(method):
    old = trained(method, graph_is_old=True)
    new = old.infer(NEW, **dict.fromkeys(small(method).keys() & {"features"}, FEATURES))
    assert np.array_equal(new[old.names], old.vectors)
    assert new.report["infer"]["inferred"] == 12
    new_nodes = np.repeat(np.arange(108, 120), 20)
    own, others = (
        new.score(new_nodes, (new_nodes % 4 + shift) % 4 + 4 * np.tile(np.arange(20), 12)) for shift in (0, 1)
    )
    assert np.mean(own > others) > 0.75


def test_it_serves_batches_vectors_and_an_index(method):
    model = train(method, epochs=2)
    found, expected = model.recommend(["7", "8"], k=5), model.predict(["7", "8"], k=5)
    assert [list(zip(*line, strict=True)) for line in zip(*found, strict=True)] == expected
    names, targets = model.target_vectors()
    products, scores = targets @ model.query_vectors("7"), model.score("7", names, paths=False)
    assert np.all(np.diff(scores[np.argsort(products)]) > -1e-4)
    model.index()
    assert np.array_equal(model.recommend(["7", "8"], k=5, approximate=True).rows, found.rows)
    assert model.explain("7", found.names[0, 0])[0][0][0] == "7"
    assert model.evaluate(edges=NEW, k=5)["trained_on"] == NEW.edge_count


def test_it_answers_visitors(method):
    histories = np.arange(40).reshape(10, 4).T  # each of one community
    found = trained(method, **unsigned(method)).recommend(histories=histories, k=10).names.astype(int)
    assert np.mean(found % 4 == np.arange(4)[:, None]) > 0.75
    assert found.min() >= 0
    assert not any(np.isin(*pair).any() for pair in zip(found, histories, strict=True))


def test_it_updates_the_nodes_that_new_edges_touch(method):
    old, others = trained(method, **unsigned(method)), np.arange(1, 120, 4)
    new = old.update(Graph.from_edges(np.zeros(25, int), others[:25]))
    had = {29}  # the model has that edge already
    assert set(np.flatnonzero((new.vectors != old.vectors).any(axis=1))) == {0, *others[:25]} - had
    rest = np.setdiff1d(np.arange(1, 120), others[:25])  # the new neighbours move too, and overtake their like
    before, after = (np.argsort(np.argsort(each.score(0, rest, paths=False))) for each in (old, new))
    assert after[rest % 4 == 1].mean() > before[rest % 4 == 1].mean()


def test_it_trains_on_from_a_model(method):
    old = trained(method, graph_is_old=True)
    warm, cold = (train(method, epochs=1, lr=old.options["lr"] / 1000, init=init) for init in (old, None))
    assert warm.report["init"].items() >= {"kept": 108, "new": 12, "dropped": 0}.items()
    assert warm.report["by_epoch"][0]["loss"] < 0.99 * cold.report["by_epoch"][0]["loss"]
    assert purity(warm.vectors) > 0.8


def test_it_trains_in_partitions_or_says_why_not(method):
    try:
        model = train(method, partitions=4, slots=3)
    except NbgraphError as error:
        refusal = str(error)
    else:
        assert model.report["swaps"] > 0
        assert_finds_edges(model, 0.63)  # a partition of 30 nodes offers few negatives
        return
    assert "--partitions" in refusal
    assert method in ("sage", "lightgcn")


@pytest.mark.cuda
def test_it_learns_on_a_gpu(method, cuda):
    on_cpu, on_gpu = (train(method, device=device) for device in ("cpu", "cuda"))
    assert on_gpu.report["device"] == "cuda:0"
    assert on_gpu.report["samples"] == on_cpu.report["samples"]
    assert on_gpu.report["by_epoch"][-1]["loss"] < 1.1 * on_cpu.report["by_epoch"][-1]["loss"]
    assert_finds_edges(on_gpu)


def test_it_takes_a_graph_of_two_nodes(method):
    model = train(method, Graph.from_edges([0], [1]), epochs=1, negatives=1)
    assert np.isfinite(model.vectors).all()
    assert np.isfinite(model.score("0", "1")).all()
    assert (model.predict("0"), [name for name, _ in model.similar("0")]) == ([], ["1"])


def test_presets_trade_time_for_work(method):
    """On a graph large enough that no preset meets a floor on its steps."""
    work = []
    for preset in ("fast", "default", "best"):
        options = vars(resolve({"method": method, "preset": preset}, 100_000, 1_000_000))
        work.append(options["dim"] * options["epochs"] * options.get("walks", 1))
        assert train(method, preset=preset, epochs=1).options.items() >= {"preset": preset, "dim": 16}.items()
    assert work[0] < work[1] < work[2]
