from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from helpers import event_twins as twins
from helpers.graphs import numbered, small_graphs
from nbgraph.model import Embedding
from nbgraph.ranker import times
from nbgraph.ranker.events import EVENT_FEATURES, MOST_OCCURRENCES, OWN, WINDOW, events_of
from nbgraph.ranker.features import ShortlistQueries
from nbgraph.search.candidates import Queries, Visitors
from nbgraph.system.blocks import Spans


@st.composite
def small_logs(draw):
    graph = draw(small_graphs())
    moments = st.lists(
        st.sampled_from([0, 500, 900, 985, 999, 1000]), min_size=graph.edge_count, max_size=graph.edge_count
    )
    return replace(graph, times=np.array(draw(moments), float))


def described(graph, side, source, session, horizon=None, repeats=False, known=()):
    """A source's shortlist, and the raw features of every node."""
    model = Embedding(graph, np.ones((graph.node_count, 2), np.float32), {"horizon": horizon}, {})
    known, sessions = (Spans.between(np.array([0, len(own)]), np.array(own, np.int32)) for own in (known, session))
    visitors = Visitors(np.ones((1, 2)), known, sessions, np.array([source]))
    asked = ShortlistQueries(Queries(*np.zeros((2, 1), int)), (0,), range(graph.node_count), known, visitors, repeats)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(times, "logs_and_shares", lambda values: values)
        patch.setattr(times, "_TRENDING", 1)
        group, every = times.TimeFeatures(model, side, events_of(graph)), np.arange(graph.node_count, dtype=np.int32)
        listed, features = (
            group.shortlist(asked, every[None, :0])[0],
            group.shortlist(asked, every[None]).features(None),
        )
        return listed[0], features[0, : len(every), :EVENT_FEATURES]


@given(small_logs())
def test_timelines_match_their_twin(graph):
    offsets, others, ages, places = events_of(graph)
    leaving, coming = twins.timelines(graph)
    expected = [line for pair in zip(leaving, coming, strict=True) for line in pair[: 1 + graph.directed]]
    assert np.diff(offsets).tolist() == list(map(len, expected))
    events = [event for line in expected for event in line]
    assert list(zip(others, ages, strict=True)) == [event[:2] for event in events]
    assert all(events[twin][2] == events[at][2] and twin != at for at, twin in enumerate(places))


@settings(max_examples=40)
@given(
    small_logs(),
    st.sampled_from(["target", "source"]),
    st.integers(-1, 0),
    st.integers(0, 2),
    st.booleans(),
    st.booleans(),
)
def test_the_features_and_the_shortlist_match_their_twins(graph, side, source, more, until_last, repeats):
    forward, backward = twins.timelines(graph)[:: 1 if side == "target" else -1]
    session, nodes = [graph.node_count - 1, 0][:more], range(graph.node_count)
    known = sorted({*session, *(event[0] for event in (forward[source] if source >= 0 else ()))})
    listed, features = described(graph, side, source, session, "next" * until_last, repeats, known)
    expected = np.array([twins.event_features(forward, backward, source, session, until_last, node) for node in nodes])
    assert features == pytest.approx(expected, abs=1e-4)
    supported = {node for node in nodes if expected[node, : OWN + 8].any()} - set(() if repeats else known)
    assert {*listed[1:]} - {-1} == supported - {listed[0]}


def test_only_a_hub_s_latest_events_are_read():
    """Each of many sources has had the hub and then a node of its own."""
    users = np.arange(2, 5002).repeat(2)
    graph = numbered(10_002, [*users, 1], [*np.where(np.arange(10_000) % 2, users + 5000, 0), 0], directed=True)
    _, features = described(replace(graph, times=np.arange(10_001.0)), "target", 1, [])
    reached = np.flatnonzero(features[:, 0])
    assert MOST_OCCURRENCES <= len(reached) < MOST_OCCURRENCES + WINDOW
    assert reached.tolist() == list(range(10_002 - len(reached), 10_002))
