import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from helpers import lightgcn_twins as twins
from helpers.graphs import communities, numbered, small_graphs
from nbgraph.backends.cpu.links import (
    HIDDEN,
    IN,
    OUT,
    Choice,
    Links,
    by_nodes,
    degrees_of,
    hide,
    links_of,
)
from nbgraph.methods.lightgcn.step import Chooser
from nbgraph.ranker import paths
from nbgraph.ranker.features import forward
from nbgraph.ranker.path_counts import PathCounter, PathSettings, path_features, worth
from nbgraph.ranker.paths import passes
from nbgraph.system.budget import memory_budget
from nbgraph.system.parallel import Parallel

ONE = Parallel(1)


def flags_of(links):
    return twins.as_dense(links.offsets, links.neighbors, links.flags).astype(int)


def counter(links, side="target", most_arcs=1000, most_ends=1000):
    kinds = passes(paths._ROUTES, side), paths._POWERS, paths._CONTRASTS, paths._END_POWERS
    return PathCounter(links, degrees_of(links, False, ONE)[0], PathSettings(*kinds, most_arcs, most_ends))


@given(small_graphs(), st.sampled_from([1, 4, 1000]))
def test_links_match_their_twin_however_they_are_cut(graph, at_once):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("nbgraph.backends.cpu.links.ARCS_AT_ONCE", at_once)
        patch.setattr("nbgraph.backends.cpu.adjacency._SHORTEST_RANGE", at_once)
        patch.setattr("nbgraph.backends.cpu.adjacency._PIECE", 0)
        links, (leads, weights) = links_of(graph), twins.dense_links(graph)
        degrees = degrees_of(links, graph.directed, ONE)
    assert twins.as_dense(*links[:3]) == pytest.approx(weights, rel=1e-4)
    assert np.array_equal(flags_of(links), OUT * leads + IN * leads.T)
    assert degrees == pytest.approx(np.array([weights.sum(axis=1), leads.sum(axis=1), leads.sum(axis=0)]), rel=1e-4)


def test_weights_of_any_size_stay_finite():
    weights = links_of(numbered(4, [0, 0, 1, 2], [1, 1, 2, 3], [3e38, 3e38, 1e-37, 1])).weights
    assert 0 < weights.min() < weights.max() < 200


def test_dropout_parts_the_pairs_and_normalises_by_what_is_left():
    links = links_of(graph := communities(60, 900))
    weights = twins.dense_links(graph)[1]
    dropped = twins.as_dense(*Chooser(links, ONE, False).choose(Choice(7, 0.0, 0.3)))
    kept = twins.as_dense(*Chooser(links, ONE, True).choose(Choice(7, 0.3, 1.0)))
    assert np.array_equal(dropped, dropped.T)
    assert (dropped > 0).sum() / (weights > 0).sum() == pytest.approx(0.3, abs=0.06)
    assert kept == pytest.approx(twins.normalized(weights * (dropped == 0)), rel=1e-4)


@pytest.mark.parametrize("directed", [False, True])
def test_an_edge_is_hidden_at_both_ends_and_only_near_the_asked(directed):
    links, asked = links_of(graph := communities(60, 1500, directed=directed)), np.arange(60) < 30
    by_nodes(links, ONE, hide, asked, 5, 0.25, directed)
    leads, hidden = twins.dense_links(graph)[0], flags_of(links) >> HIDDEN
    leaving = hidden & OUT > 0
    assert np.array_equal(leaving.T, hidden & IN > 0)
    assert np.array_equal(leaving, leaving.T) != directed
    assert not leaving[30:, 30:].any()
    assert leaving[:30].sum() / leads[:30].sum() == pytest.approx(0.25, abs=0.07)
    seen = leads & ~leaving
    assert np.array_equal(twins.as_dense(*Chooser(links, ONE, False).choose(Choice())) > 0, seen | seen.T)


@given(small_graphs(), st.sampled_from(["target", "source"]), st.integers(0, 3), st.booleans())
def test_paths_match_their_twin(graph, side, low, hiding):
    links, nodes, (leads, weights) = links_of(graph), graph.node_count, twins.dense_links(graph)
    if hiding:
        by_nodes(links, ONE, hide, np.ones(nodes, bool), 1, 0.3, graph.directed)
        leads &= flags_of(links) >> HIDDEN & OUT == 0
        weights *= leads | leads.T
    reached = counter(links, side).count(np.arange(nodes), range(low, nodes), forward(side))
    for source in range(nodes):
        own, found = slice(*reached.offsets[source : source + 2]), np.zeros((nodes, 3, 4))
        found[reached.targets[own]] = reached.shares[own]
        expected = twins.path_shares(leads if side == "target" else leads.T, weights, source, range(low, nodes))
        assert found == pytest.approx(expected, abs=1e-4)


@given(small_graphs(), st.sampled_from(["target", "source"]))
def test_a_visitor_has_the_paths_of_a_node_that_nothing_leads_back_to(graph, side):
    """It is given node 0's arcs. Node 0 stays, to be passed through like any other."""
    links, nodes = links_of(graph), graph.node_count
    own = slice(*links.offsets[:2])
    arcs = Links(np.array([0, own.stop]), *(array[own] for array in links[1:]))
    reached, found = counter(links, side).count_from(arcs, range(nodes), forward(side)), np.zeros((nodes + 1, 3, 4))
    found[reached.targets] = reached.shares
    leads, weights = (np.pad(each, (0, 1)) for each in twins.dense_links(graph))
    leads[-1], leads[:, -1], weights[-1] = leads[0], leads[:, 0], weights[0]
    assert found == pytest.approx(
        twins.path_shares(leads if side == "target" else leads.T, weights, nodes, range(nodes)), abs=1e-4
    )


def test_the_worth_of_shares_matches_its_twin():
    random = np.random.default_rng(0)
    shares, weights = (random.random((50, 3, 4)) ** 8).astype(np.float32), random.normal(size=(2, 12))
    shares[random.random((50, 3)) < 0.3] = 0
    assert worth(shares, weights) == pytest.approx(path_features(shares) @ weights.ravel(), abs=1e-5)


def test_hubs_are_left_out_and_only_so_many_targets_kept():
    """Node 0 has a hub of 5,000 leaves and, through node 2, the 30 nodes from 3 on."""
    leaves, near = np.arange(100, 5100), np.arange(3, 33)
    links = links_of(numbered(5100, [0, 0, *[1] * 5000, *[2] * 30], [1, 2, *leaves, *near]))
    assert set(counter(links, most_arcs=64).count(np.array([0]), range(3, 5100), OUT).targets) == set(near)
    kept = counter(links, most_arcs=10**4, most_ends=40).count(np.array([0]), range(3, 5100), OUT).targets
    assert len(kept) == 40
    assert set(kept) > set(near)
    assert len(counter(links, most_arcs=64).count(np.array([1]), range(5100), OUT).targets) <= 3 * 64


def test_links_in_a_file_give_the_same_paths_while_their_pages_are_handed_back(monkeypatch):
    monkeypatch.setattr("nbgraph.system.budget.MAPPED_BYTES", 1000)
    graph, sources = communities(300, 9000), np.arange(20)
    expected = counter(links_of(graph)).count(sources, range(300), OUT)
    with memory_budget("100k"):
        tight = counter(links_of(graph))
        assert tight._workspace.releases.all()
        assert all(map(np.array_equal, tight.count(sources, range(300), OUT), expected))
