"""The kernels that list and describe the ranker's candidates, beside plain NumPy."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from helpers.graphs import communities, small_graphs
from nbgraph import Graph
from nbgraph.backends.cpu.links import IN, by_nodes, degrees_of, hidden_edges, hide, links_of
from nbgraph.model import Embedding
from nbgraph.ranker import ease, paths
from nbgraph.ranker.path_counts import path_features
from nbgraph.ranker.ranker import Ranker, graph_arrays
from nbgraph.ranker.vectors import BY_SCORE, MOST_KNOWN
from nbgraph.search.candidates import Queries
from nbgraph.search.scorer import Scorer
from nbgraph.system.parallel import Parallel

ONE = Parallel(1)


def listed(graph):
    """A ranker of random vectors, and all its nodes as queries."""
    model = Embedding(graph, np.random.default_rng(0).normal(size=(graph.node_count, 4)).astype("f"), {}, {})
    ranker, every = Ranker.of(Scorer(model, "dot"), graph_arrays(model, 1)), np.arange(graph.node_count)
    return ranker, ranker.asked(Queries(every, np.full_like(every, -1)), (0,))


def score_features(vectors, degrees, anchor, known, nodes):
    scores, lengths = vectors[nodes] @ vectors[anchor], np.linalg.norm(vectors, axis=1)
    best, lowest, units = scores[0], scores[:BY_SCORE].min(), vectors / lengths[:, None]
    few = known[np.arange(min(len(known), MOST_KNOWN)) * max(len(known), MOST_KNOWN) // MOST_KNOWN]
    cosines, shares, leads = units[nodes] @ units[few].T, np.exp(scores - scores.max()), scores - lowest
    columns = [leads, scores - best, np.tanh(leads / (best - lowest + 1e-9)), shares / shares.sum()]
    columns += [np.log(shares.sum()), lowest, np.log1p(np.arange(len(nodes)).clip(max=BY_SCORE))]
    columns += [*map(np.log1p, (degrees[nodes], degrees[anchor], len(known))), nodes == anchor, np.log(lengths[nodes])]
    columns += [units[nodes] @ units[anchor], cosines.sum(axis=1) / max(1, len(few)), cosines.max(axis=1, initial=0)]
    return np.column_stack(np.broadcast_arrays(*columns))


@settings(max_examples=20)
@given(small_graphs() | st.just(communities(120, 700)))
def test_the_features_of_scores_match_their_twin(graph):
    ranker, asked = listed(graph)
    (lists, (features, _)), (owners, known) = ranker.shortlists(asked), asked.known.flat()
    for anchor, nodes in enumerate(lists):
        given = ranker.model.vectors, ranker.of_edges.degrees, anchor, known[owners == anchor], nodes[nodes >= 0]
        assert features[anchor, nodes >= 0] == pytest.approx(score_features(*given), abs=1e-4)


@settings(max_examples=20)
@given(small_graphs() | st.just(communities(120, 700)))
def test_the_shortlist_of_paths_has_the_new_nodes_that_most_paths_reach(graph):
    (ranker, asked), every = listed(graph), np.arange(graph.node_count, dtype=np.int32)
    offsets, targets, shares = ranker.of_edges.counter().count(every, range(len(every)), paths.forward("target"))
    dense = np.zeros((len(every), len(every), *shares.shape[1:]), np.float32)
    dense[every.repeat(np.diff(offsets)), targets] = shares + 1e-9
    priorities, earlier = dense[..., paths._SHORTLIST_KIND].sum(axis=2), np.roll(every, 1)[:, None]
    priorities[asked.known.flat()] = priorities[every[:, None], earlier] = 0
    lists, features = ranker.of_edges.shortlist(asked, earlier)
    assert features(np.tile(every, (len(every), 1))) == pytest.approx(path_features(dense), abs=1e-5)
    for own, nodes in zip(priorities, lists, strict=True):
        assert np.sort(own[nodes[nodes >= 0]]) == pytest.approx(np.sort(own[own > 0])[-len(nodes) :], abs=1e-6)


@pytest.mark.parametrize("directed", [False, True])
def test_ease_matches_a_ridge_regression_of_each_item_without_the_hidden_edges(directed, monkeypatch):
    for name, value in ("MOST_ITEMS", 20), ("KEPT", 12), ("SCORED", 5):
        monkeypatch.setattr(ease, name, value)
    users, items = np.nonzero(np.random.default_rng(0).random((300, 24)) < np.linspace(0.1, 0.5, 24))
    graph = replace(Graph.from_edges(users, items, types=("user", "item")), directed=directed)
    by_nodes(links := links_of(graph), ONE, hide, np.ones(graph.node_count, bool), 0, 0.2, directed)
    seen, hidden = np.zeros((300, graph.node_count)), hidden_edges(graph, links)
    seen[graph.sources, graph.targets], seen[hidden.sources, hidden.targets] = 1, 0
    found = ease.ease_of(graph, links, degrees_of(links, directed, ONE)[IN])
    assert np.sort(seen.sum(axis=0)[found.items]).tolist() == np.sort(seen.sum(axis=0))[-20:].tolist()
    seen, expected = seen[:, found.items], np.zeros((20, 20))
    for item in range(20):
        others = seen * (np.arange(20) != item)
        expected[:, item] = np.linalg.solve(others.T @ others + ease.PENALTY * np.eye(20), others.T @ seen[:, item])
    expected[np.abs(expected) < np.sort(np.abs(expected))[:, [-12]]] = 0
    scores = seen @ expected
    new = np.sort(np.where(seen > 0, 0, scores))
    lowest = new[:, [-5]].clip(0)
    shares = ((scores - lowest) / (new[:, [-1]] - lowest + 1e-9)).clip(0, 1)
    group = ease.EaseFeatures(Embedding(graph, np.zeros((graph.node_count, 1)), {}, {}), "target", links, found)
    terms = group.terms(Queries(*[np.arange(50)] * 2), np.array([[1, 0]], "f"), graph.nodes.type_ranges[1], None)
    given = np.zeros((50, graph.node_count))
    given[terms.flat()] = terms.values
    assert given[:, found.items] == pytest.approx(ease._SCALE * shares[:50], abs=2e-3)
