"""The ranker takes any groups of features."""

from dataclasses import dataclass, replace

import numpy as np
import pytest

import nbgraph
from helpers.graphs import communities
from helpers.models import scorer_of
from nbgraph.api.model import embedding_of
from nbgraph.metrics.ranking import rank_edges
from nbgraph.ranker.features import FeatureGroup
from nbgraph.search.names import edges_named
from nbgraph.search.scorer import edge_scores
from nbgraph.system.blocks import Spans
from nbgraph.tasks.model_cache import Served
from nbgraph.tasks.query import Query
from nbgraph.tasks.recommend import recommend


@dataclass(frozen=True, eq=False)
class Toy(FeatureGroup):
    """A dense feature, whether the candidate's row is odd; and a sparse one, whether it follows the anchor's."""

    prior = np.zeros(2)

    def anchors(self, queries, weights, vectors):
        return weights[:, :1]

    def candidates(self, rows):
        return rows[:, None] % 2.0

    def terms(self, queries, weights, targets, visitors):
        following = ((queries.anchors + 1) % len(targets)).astype(np.int32)
        return Spans.between(np.arange(len(following) + 1), following, weights[:, 1].copy())

    def shortlist(self, asked, earlier):
        raise NotImplementedError


def test_a_further_group_counts_in_scores_recommendations_and_ranks():
    model = nbgraph.train(communities(60, 400), method="lightgcn", dim=8, epochs=2, seed=0)
    usual, names = scorer_of(model), np.array(model.names)
    weights = np.concatenate([usual.weights, np.broadcast_to(np.float32([0.5, 100]), (2, 1, 2))], axis=2)
    ranker = replace(usual, groups=(*usual.groups, Toy(embedding_of(model), "target")), weights=weights)
    sources, targets = np.divmod(np.arange(60 * 60), 60)
    edges = edges_named(embedding_of(model), names[sources], names[targets], None)
    expected = edge_scores(usual, edges) + 0.5 * (targets % 2) + 100 * (targets == (sources + 1) % 60)
    assert edge_scores(ranker, edges) == pytest.approx(expected, abs=1e-4)
    found = recommend(Served(ranker), Query(k=3))
    assert found.scores == pytest.approx(np.take_along_axis(expected.reshape(60, 60), found.rows, axis=1), abs=1e-4)
    following = edges_named(embedding_of(model), names, np.roll(names, -1), None)
    assert rank_edges(ranker, following, None, by_side=True)["sides"]["target"]["mrr"] == 1


def test_dense_ratings_get_ease_and_keep_it_through_update_and_init(tmp_path):
    random = np.random.default_rng(0)
    users, items = np.nonzero(random.normal(size=(200, 3)) @ random.normal(size=(3, 60)) > 1)
    graph = nbgraph.Graph.from_edges(users, items, types=("user", "item"))
    nbgraph.train(graph, dim=8, epochs=2, seed=0).save(tmp_path / "model")
    model = nbgraph.load(tmp_path / "model")
    updated = model.update(nbgraph.Graph.from_edges([900, 900], [1, 2], types=("user", "item")))
    for own in model, updated, nbgraph.train(graph, init=model, epochs=1):
        shared, (names, scores) = embedding_of(own).shared, own.recommend("7", 5)
        assert shared["ease_items"].tolist() == list(own.graph.nodes.type_ranges[1])
        assert shared["ease_ranker"] == pytest.approx(embedding_of(model).shared["ease_ranker"])
        assert scores == pytest.approx(own.score("7", list(names)), abs=1e-4)
    assert embedding_of(model).shared["ease_ranker"][0, 0].any()
    sparse = nbgraph.Graph.from_edges(users[::9], items[::9], types=("user", "item"))
    assert "ease_items" not in embedding_of(nbgraph.train(sparse, dim=8, epochs=2)).shared
