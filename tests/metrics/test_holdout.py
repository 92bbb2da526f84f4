from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from helpers.graphs import held_out, numbered
from helpers.link_twins import listed, random_triples
from nbgraph import NbgraphError


@given(st.integers(0, 1000), st.booleans(), st.booleans(), st.sampled_from([0.05, 0.3]))
def test_pairs_go_whole(seed, directed, by_relation, share):
    graph = random_triples(150, seed, directed=directed)
    train, held = held_out(graph, share, seed, by_relation)

    def pairs(part):
        return {(*((s, t) if directed else sorted((s, t))), r * by_relation) for s, r, t in listed(part)}

    assert Counter(listed(train) + listed(held)) == Counter(listed(graph))
    assert not pairs(train) & pairs(held)
    assert len(pairs(held)) == round(share * len(pairs(graph)))
    assert train.nodes is held.nodes is graph.nodes


@given(st.integers(0, 1000))
def test_every_node_and_relation_keeps_an_edge(seed):
    graph = random_triples(60, seed, nodes=40)
    graph.relations[:] = [0, 1] + [2] * 58
    train, _ = held_out(graph, 0.5, seed, True)
    assert {*train.sources, *train.targets} == {*graph.sources, *graph.targets}
    assert set(train.relations) == {0, 1, 2}


def test_the_seed_decides():
    graph = random_triples(150, seed=0)
    first, again, other = (listed(held_out(graph, 0.2, seed, True)[1]) for seed in (2**64 - 1, 2**64 - 1, 0))
    assert first == again != other


@pytest.mark.parametrize(("share", "message"), [(0.01, "of 9 pairs of nodes is none"), (0.5, "too sparse")])
def test_an_empty_part_is_refused(share, message):
    with pytest.raises(NbgraphError, match=message):
        held_out(numbered(10, [0] * 9, range(1, 10)), share, 0, False)
