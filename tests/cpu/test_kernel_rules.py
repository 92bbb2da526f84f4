import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from helpers import rule_twins as twins
from helpers.graphs import numbered, small_facts
from nbgraph import Graph
from nbgraph.model import Embedding
from nbgraph.ranker import rules as mining
from nbgraph.ranker.features import ShortlistQueries
from nbgraph.ranker.network import HIDDEN, Lists, Network, add_gradient, outputs
from nbgraph.ranker.rule_walks import follow, new_walk
from nbgraph.ranker.rules import RuleFeatures, mine, relation_arcs
from nbgraph.search.candidates import Queries
from nbgraph.system.budget import memory_budget


def limits_of(graph, hops=3, most=1000):
    return np.array([2 * len(graph.relation_names) + 1, hops, most, 1000, graph.edge_count])


def labels_in(code, base):
    return () if not code else (*labels_in(code // base, base), int(code % base) - 1)


def as_dict(rules):
    bodies = np.repeat(rules.bodies, np.diff(rules.starts))
    keys = [(labels_in(code, rules.limits[0]), int(head)) for code, head in zip(bodies, rules.heads, strict=True)]
    return dict(zip(keys, np.hstack([rules.counts, rules.confidences]).tolist(), strict=True))


@given(small_facts(), st.sampled_from([1, 5, 1000]))
def test_arcs_match_their_twin_however_they_are_cut(graph, at_once):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("nbgraph.backends.cpu.adjacency._SHORTEST_RANGE", at_once)
        patch.setattr("nbgraph.backends.cpu.adjacency._PIECE", 0)
        offsets, neighbors, labels = relation_arcs(graph)
    pairs = list(zip(labels.tolist(), neighbors.tolist(), strict=True))
    assert [pairs[offsets[node] : offsets[node + 1]] for node in range(graph.node_count)] == twins.arcs_of(graph)


@given(small_facts(), st.integers(1, 4), st.integers(0, 30))
def test_a_walk_matches_its_twin_within_any_budget(graph, hops, spare):
    arcs, listed = relation_arcs(graph), twins.arcs_of(graph)
    limits = limits_of(graph, hops, most := max(1, len(listed[0])) + spare)
    rules = mine(arcs, np.append(limits[:3], 0), 1)._replace(bodies=np.empty(0, np.int64))
    count = follow(arcs, rules, walk := new_walk(arcs, rules), 0)
    expected = twins.states_of(listed, 0, hops, most)
    assert [(labels_in(walk.bodies[at], limits[0]), walk.nodes[at]) for at in range(count)] == list(expected)
    assert walk.chances[:count] == pytest.approx([chance for _, chance in expected.values()], rel=1e-5)
    assert walk.nodes[walk.parents[1:count]].tolist() == [path[-2] for path, _ in list(expected.values())[1:]]


@settings(max_examples=25)
@given(small_facts(), st.integers(1, 2))
def test_mining_matches_its_twin(graph, threads):
    found = as_dict(mine(relation_arcs(graph), limits_of(graph), threads))
    expected = twins.mined(twins.arcs_of(graph), 2 * len(graph.relation_names), 3)
    assert found.keys() == expected.keys()
    assert [found[rule] for rule in expected] == [pytest.approx(each, abs=1e-4) for each in expected.values()]


@settings(max_examples=25)
@given(small_facts(), st.sampled_from(["target", "source"]))
def test_the_features_and_the_shortlist_match_their_twins(graph, side):
    arcs, listed, count = relation_arcs(graph), twins.arcs_of(graph), graph.node_count
    rules = mine(arcs, limits_of(graph), 1)
    group, table = RuleFeatures(Embedding(graph, np.empty(0), {}, {}), side, arcs, rules), as_dict(rules)
    queries = Queries(*np.divmod(np.arange(2 * len(graph.relation_names)), len(graph.relation_names)))
    asked, earlier = (
        ShortlistQueries(queries, (0,), range(count), group.known(queries)),
        np.ones((len(queries.anchors), 1), "i"),
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(mining, "logs_and_shares", lambda values: values)
        patch.setattr(mining, "_SHORTLIST", 2)
        proposed, features = group.shortlist(asked, earlier)
        features = features(lists := np.hstack([earlier, proposed]))
    for line, (anchor, head) in enumerate(zip(queries.anchors, group.heads(queries.relations), strict=True)):
        states = twins.states_of(listed, anchor, 3, bodies=twins.beginnings(table, rules.limits[0] - 1))
        known = [other for label, other in listed[anchor] if label == head]
        assert asked.known.take([line]).flat()[1].tolist() == known
        expected, priorities = zip(
            *(twins.rule_features(listed, table, states, head, at) for at in range(count)), strict=True
        )
        new = sorted(own for node, own in enumerate(priorities) if own and node not in [*known, 1])
        assert sorted(priorities[node] for node in proposed[line] if node >= 0) == pytest.approx(new[-2:], rel=1e-4)
        for node, own in zip(lists[line], features[line], strict=True):
            wanted = expected[node] + twins.constant_features(listed, anchor, head, node) if node >= 0 else 0 * own
            assert own == pytest.approx(wanted, abs=1e-4)


def with_hub(leaves):
    """Node 0 leads to a hub and to node 2, which has 20 more neighbours."""
    sources, targets = [0, 0, *[1] * leaves, *[2] * 20], [1, 2, *range(30, 30 + leaves), *range(3, 23)]
    plain = numbered(30 + leaves, sources, targets, directed=True)
    return Graph(plain.nodes, plain.sources, plain.targets, None, plain.sources * 0, ("a",), True)


def test_a_hub_is_passed_by_and_as_a_source_is_sampled():
    arcs = relation_arcs(graph := with_hub(5000))
    rules = mine(arcs, np.append(limits_of(graph, 3, 64)[:3], 0), 1)._replace(bodies=np.empty(0, np.int64))
    walk = new_walk(arcs, rules)
    assert set(walk.nodes[: follow(arcs, rules, walk, 0)]) == set(range(23))
    assert 60 < follow(arcs, rules, walk, 1) <= 1 + 3 * 64


def test_arcs_in_a_file_give_the_same_features_while_their_pages_are_handed_back(monkeypatch):
    monkeypatch.setattr("nbgraph.system.budget.MAPPED_BYTES", 1000)
    sources, relations, targets = np.random.default_rng(0).integers([[300], [2], [300]], size=(3, 9000))
    graph = Graph.from_edges(sources, targets, relations=relations, directed=True)
    rules, queries = mine(relation_arcs(graph), limits_of(graph, 2), 1), Queries(np.arange(9), np.zeros(9, int))

    def features():
        group = RuleFeatures(Embedding(graph, np.empty(0), {}, {}), "target", relation_arcs(graph), rules)
        found = group.shortlist(
            ShortlistQueries(queries, (0,), range(300), group.known(queries)), np.empty((9, 0), np.int32)
        )
        return new_walk(group.arcs, rules).releases, found.features(found.candidates)

    with memory_budget("100k"):
        releases, tight = features()
    assert releases
    assert np.array_equal(tight, features()[1])


def random_network(random, members):
    shapes = (members, 16, HIDDEN), (members, HIDDEN), (3, members, HIDDEN), (3, 16)
    return Network(*(random.normal(0, 0.2, shape).astype(np.float32) for shape in shapes), np.ones(3, np.float32))


@given(st.integers(0, 1000), st.integers(1, 4))
def test_the_network_matches_its_twin_and_gives_unseen_contexts_the_last_one_s_weights(seed, members):
    random = np.random.default_rng(seed)
    network, features = random_network(random, members), random.normal(size=(5, 7, 16)).astype(np.float32)
    expected = twins.network_outputs(network, features, [0, 1, 2, 2, 2])
    assert outputs(network, features, np.arange(5, dtype=np.int32)) == pytest.approx(expected, abs=1e-4)


def test_the_network_s_gradient_is_the_slope_of_its_loss():
    random = np.random.default_rng(0)
    network, is_listed = random_network(random, 1), random.random((6, 9)) < 0.8
    arrays = random.normal(size=(6, 9, 16)), np.where(is_listed, random.normal(size=(6, 9)), -np.inf)
    arrays += is_listed * (random.random((6, 9)) < 0.3) / 2, random.random(6)
    lists = Lists(*(each.astype(np.float32) for each in arrays), np.arange(6, dtype=np.int32) % 3)
    gradient, scratch = Network(*map(np.zeros_like, network)), (np.empty(9, "f"), np.empty((9, HIDDEN), "f"))
    assert add_gradient(network, lists, gradient, *scratch) == pytest.approx(twins.network_loss(network, lists), 1e-5)
    for name, slopes in list(gradient._asdict().items())[:-1]:
        step = random.normal(size=slopes.shape) * 1e-6
        above, below = (network._replace(**{name: getattr(network, name) + sign * step}) for sign in (1, -1))
        change = (twins.network_loss(above, lists) - twins.network_loss(below, lists)) / 2
        assert (slopes * step).sum() == pytest.approx(change, rel=2e-3)
