"""Fold-in: vectors for new nodes from their neighbours'."""

import numpy as np
from scipy.special import logsumexp

from helpers.link_twins import make_model
from nbgraph import Graph
from nbgraph.api.model import embedding_of
from nbgraph.search.scorer import SoftmaxScorer
from nbgraph.updating.fold_in import descend, mean_directions, units
from nbgraph.updating.neighbor_means import Arcs


def test_a_folded_in_vector_takes_one_step_down_the_softmax():
    """Against finite differences, for nodes whose neighbours are of two types."""
    model = make_model(Graph.from_edges(range(9), [0, 1, 2, 3, 4, 5, 0, 1, 2], bipartite=True), method="deepwalk")
    embedding_of(model).options["temperature"] = 0.3
    owners, neighbors, weights = np.array([0, 0, 0, 1]), np.array([2, 10, 12, 14]), np.array([1.0, 4, 9, 2])
    scorer, arcs = SoftmaxScorer(embedding_of(model)), Arcs(np.arange(2), owners, neighbors, weights, np.zeros(4, int))
    types, every = embedding_of(model).nodes.types_of(neighbors), units(model.vectors).astype(float)

    def loss(vector, owner):
        cosines, mine = every @ vector / np.linalg.norm(vector), owners == owner
        totals = np.array([0.3 * logsumexp(cosines[rows] / 0.3) for rows in model.graph.nodes.type_ranges])
        return np.average(totals[types[mine]] - cosines[neighbors[mine]], weights=weights[mine] ** 0.5)

    before = units(np.random.default_rng(0).normal(size=(2, every.shape[1])))
    after = 3 * before
    descend(scorer, after, mean_directions(scorer, arcs, model.vectors.__getitem__), arcs, types)
    for owner, start in enumerate(before):
        slopes = [(loss(start + step, owner) - loss(start - step, owner)) / 2e-5 for step in 1e-5 * np.eye(len(start))]
        np.testing.assert_allclose(after[owner], 3 * units([start - slopes])[0], atol=1e-4)
