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
