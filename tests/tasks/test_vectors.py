"""Vectors for other tools, and the index."""

import json

import numpy as np
import pytest

import nbgraph
from helpers.graphs import communities
from helpers.link_twins import make_model, random_triples, shop, with_vectors
from helpers.models import with_fields
from nbgraph import NbgraphError
from nbgraph.api.model import embedding_of
from nbgraph.methods.edges.options import COMPARATORS
from nbgraph.options.operators import OPERATORS

GRAPH = random_triples(60, seed=0)


@pytest.mark.parametrize("operator", OPERATORS)
@pytest.mark.parametrize("comparator", COMPARATORS)
def test_inner_products_rank_as_the_score_does(operator, comparator):
    for sides in (1, 2):
        for bias in (False, True)[: 1 + (comparator != "l2")]:
            model = make_model(GRAPH, operator, comparator, sides, bias=bias)
            names, targets = model.target_vectors("r1")
            for source, query in zip(("n2", "n5"), model.query_vectors(["n2", "n5"], "r1"), strict=True):
                assert np.argsort(targets @ query).tolist() == np.argsort(model.score(source, names, "r1")).tolist()


def test_what_no_vectors_can_do_is_refused():
    with pytest.raises(NbgraphError, match="distance plus a bias"):
        make_model(GRAPH, comparator="l2", bias=True).query_vectors("n1", "r1")
    with pytest.raises(NbgraphError, match="depend on the relation"):
        make_model(GRAPH).query_vectors("n1")


def test_exports_are_of_the_right_type_and_a_plain_one_says_what_it_lacks(cli, tmp_path):
    (model := shop()).save(tmp_path / "model")
    for role in ("queries", "targets"):
        cli("export", tmp_path / "model", tmp_path / f"{role}.npz", "--as", role, "--relation", "buys")
    queries, targets = np.load(tmp_path / "queries.npz"), np.load(tmp_path / "targets.npz")
    assert (queries["names"].tolist(), targets["names"].tolist()) == ([*"1234"], [*"12349"])
    expected = [model.score(user, targets["names"], "buys") for user in queries["names"]]
    assert np.allclose(queries["vectors"] @ targets["vectors"].T, expected, atol=1e-5)
    assert "--as" in cli("export", tmp_path / "model", tmp_path / "plain.npz", "--type", "user").stderr


@pytest.fixture(scope="module")
def indexed():
    model = nbgraph.train(communities(6000, 40_000, count=60), method="lightgcn", preset="fast", dim=16, seed=0)
    report = model.index(recall=0.9)
    assert all(part["probes"] < part["lists"] / 4 for part in report["parts"])
    return model


def overlap(model, **asked):
    exact, near = (model.recommend(model.names[:300], 20, approximate=each, **asked) for each in (False, True))
    return np.mean([np.isin(a, b).mean() for a, b in zip(exact.rows, near.rows, strict=True)])


@pytest.mark.parametrize("paths", [False, True])
def test_an_index_finds_most_with_true_scores_and_honours_the_filters(indexed, paths):
    among, exclude = indexed.names[::2], indexed.names[::4]
    assert 0.85 < overlap(indexed, paths=paths) < 1 + paths  # the targets that paths reach are always looked at
    assert overlap(indexed, paths=paths, among=among, exclude=exclude) > 0.85
    assert overlap(indexed, paths=paths, among=among[:50]) == 1
    names, scores = indexed.recommend("7", 300, among=among, exclude=exclude, approximate=True, paths=paths)
    assert set(names) <= set(indexed.recommend("7", 6000, among=among, exclude=exclude).names) - {""}
    assert scores == pytest.approx(indexed.score("7", names, paths=paths), abs=1e-4)


@pytest.mark.parametrize("comparator", COMPARATORS)
def test_an_index_serves_any_comparator(comparator):
    model = make_model(random_triples(3000, 0, nodes=3000), "translation", comparator, bias=True)
    model.index(recall=0.9)
    assert overlap(model, relation="r2") > 0.85


def test_an_index_is_stored_and_mapped(indexed, cli, tmp_path):
    with_fields(indexed, search_index=None).save(path := tmp_path / "model")
    assert "nbgraph index" in cli("predict", path, "--source", 7, "--approximate", expect=2).stderr
    cli("index", path, "--recall", 0.9)
    indexed.save(tmp_path / "saved")
    expected = indexed.recommend(indexed.names[:50], approximate=True).names
    for loaded in map(nbgraph.load, (path, tmp_path / "saved")):
        assert np.array_equal(loaded.recommend(indexed.names[:50], approximate=True).names, expected)
        assert not any(array.flags.owndata for array in embedding_of(loaded).search_index.values())
    edges = json.loads(cli("predict", path, "--source", 7, "--approximate", "--json").stdout)["predictions"]
    assert [edge["target"] for edge in edges] == expected[7].tolist()


def test_a_stale_index_is_never_used(indexed, cli, tmp_path):
    with_vectors(indexed, vectors := indexed.vectors.copy()).recommend("7", approximate=True)
    vectors[4001, 3] += 1
    changed = with_vectors(indexed, vectors)
    with pytest.raises(NbgraphError, match="has changed since its index"):
        changed.recommend("7", approximate=True)
    (edges := tmp_path / "edges.tsv").write_text("1\t2\n2\tnew\n")
    train = ["train", edges, "--init", "m", "--epochs", 1, "--prune"]
    for command in (["update", "m", edges], ["infer", "m", edges], train):
        indexed.save(path := tmp_path / command[0])
        cli(*(path if word == "m" else word for word in command), "-o", path, "--force")
        assert "no index" in cli("predict", path, "--source", 1, "--approximate", expect=2).stderr
