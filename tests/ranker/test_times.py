"""Recommending from a log of events: order, trends, repeats and sessions."""

import json

import numpy as np
import pytest

import nbgraph
from helpers.graphs import communities
from helpers.runs import interrupted
from nbgraph import Graph
from nbgraph.api.model import embedding_of
from nbgraph.errors import OptionError
from nbgraph.training import ranker_fit

USERS, ITEMS, STEPS = 300, 120, 8
QUICK = {"dim": 8, "epochs": 3, "seed": 0, "threads": 1}
FIRSTS = np.random.default_rng(0).integers(ITEMS, size=USERS)
NAMES = [f"u{user}" for user in range(USERS)]


def log_of(users, items, times):
    return Graph.from_edges(
        [f"u{user}" for user in users], [f"i{item}" for item in items], times=times, types=("user", "item")
    )


def episodes(steps):
    """Each user goes through the items in order from a random one, a day a step. The rows are shuffled."""
    users, steps = np.random.default_rng(0).permutation([(user, step) for user in range(USERS) for step in steps]).T
    return log_of(users, (FIRSTS[users] + steps) % ITEMS, 86_400.0 * steps + users)


def staples(steps):
    """At even steps each user buys their own staple, and at odd ones anything."""
    steps, users = np.divmod(np.arange(steps.start * USERS, steps.stop * USERS), USERS)
    items = np.where(steps % 2, np.random.default_rng(steps[0]).integers(ITEMS, size=len(users)), FIRSTS[users])
    return log_of(users, items, 86_400.0 * steps + users)


@pytest.fixture(scope="module")
def model():
    return nbgraph.train(episodes(range(STEPS)), horizon="next", **QUICK)


@pytest.fixture(scope="module")
def shop():
    return nbgraph.train(staples(range(9)), horizon="2d", **QUICK)


def share_right(found, shift):
    return np.mean(found.names[:, 0] == [f"i{(first + shift) % ITEMS}" for first in FIRSTS])


def test_the_next_event_follows_the_last_and_not_the_first(model):
    assert (
        share_right(model.recommend(NAMES, 1), STEPS)
        > 0.9
        > 0.6
        > share_right(model.recommend(NAMES, 1, paths=False), STEPS)
    )
    listed, scores = model.recommend("u7", 30)
    assert scores == pytest.approx(model.score("u7", list(listed)), abs=1e-5)


def test_an_edge_model_learns_from_the_latest_events_too():
    model = nbgraph.train(episodes(range(STEPS)), method="dot", partitions=2, **QUICK)
    assert share_right(model.recommend(NAMES, 1), STEPS) > 0.9


def test_the_vectors_have_not_seen_the_events_that_the_ranker_is_fitted_on(monkeypatch, tmp_path):
    """Other last events, among the same nodes, leave the vectors at the fit the same; also in a resumed run."""
    seen = []

    def fit(self, model, indexed, held_out, epochs):
        seen.append((np.array(model.vectors), model.graph.times.max(), held_out.times.min(), held_out.edge_count))
        self._state.ranker = {"lists": 0}

    monkeypatch.setattr(ranker_fit.RankerFit, "_fit", fit)
    graph = staples(range(9))
    other = np.where(graph.times > 8 * 86_400 - 1, np.roll(graph.targets, 1), graph.targets)
    other[-USERS] = other[-1]
    whole = nbgraph.train(graph, horizon="12h", **QUICK)
    changed = nbgraph.train(type(graph)(**{**vars(graph), "targets": other}), horizon="12h", **QUICK)
    assert np.array_equal(seen[0][0], seen[1][0])
    assert (seen[0][1] < seen[0][2], seen[0][3]) == (True, USERS)
    assert not np.array_equal(whole.vectors, changed.vectors)
    while not (resumed := interrupted(monkeypatch, graph, tmp_path, 4, resume=True, horizon="12h", **QUICK)):
        pass
    assert np.array_equal(resumed.vectors, whole.vectors)


def test_histories_are_in_order_and_a_known_user_may_have_a_session(model):
    assert model.recommend(histories=[["i3", "i50"], ["i50", "i3"]], k=1).names.tolist() == [["i51"], ["i4"]]
    step = [[f"i{(first + STEPS) % ITEMS}"] for first in FIRSTS]
    found = model.recommend(NAMES, 20, histories=step)
    assert share_right(found, STEPS + 1) > 0.9
    assert not {f"i{(FIRSTS[0] + step) % ITEMS}" for step in range(STEPS + 1)} & set(found.names[0])
    assert np.array_equal(model.recommend(["u1"], histories=[[]]).scores, model.recommend(["u1"]).scores)
    with pytest.raises(OptionError, match="one history for each source"):
        model.recommend(["u1", "u2"], histories=[["i1"]])


def test_update_moves_the_histories_and_the_trends(model):
    assert share_right(model.update(episodes([STEPS])).recommend(NAMES, 1), STEPS + 1) > 0.9
    craze = model.update(log_of(range(100), [5] * 100, np.full(100, 86_400.0 * STEPS)))
    assert craze.recommend(["stranger"], 1, unknown="popular").names[0, 0] == "i5"


def test_init_keeps_the_networks(model):
    again = nbgraph.train(episodes(range(STEPS + 1)), init=model, epochs=1)
    assert "ranker" not in again.report
    assert share_right(again.recommend(NAMES, 1), STEPS + 1) > 0.9


def test_repeats_offer_what_is_bought_again_and_a_filter_bars_user_by_user(shop):
    assert share_right(shop.recommend(NAMES, 1, repeats=True), 0) > 0.9
    assert share_right(shop.recommend(NAMES, 1), 0) == 0
    shown = log_of([0], FIRSTS[:1], [0.0])
    for histories in None, [["i1"], ["i1"]]:
        first, second = shop.recommend(["u0", "u1"], ITEMS, repeats=True, filter=shown, histories=histories).names
        assert set(second) - set(first) == {f"i{FIRSTS[0]}"}


def test_eval_counts_repeats_only_if_asked_and_has_baselines_of_time(shop, cli, tmp_path):
    later = staples(range(10, 12))
    new, again = (shop.evaluate(later, k=1, baselines=True, repeats=repeats) for repeats in (False, True))
    assert again["repeats"] == new["repeats"] == later.edge_count - new["ranked"] >= USERS
    assert (again["trained_on"], new["trained_on"], again["ranked"]) == (0, 0, later.edge_count)
    assert shop.evaluate(staples(range(9)), repeats=True)["trained_on"] == 9 * USERS
    assert again["baselines"]["own"]["ndcg_at_1"] > 0.9 < again["ndcg_at_1"]
    assert list(new["baselines"]) == ["popularity", "recent_popularity", "paths"]
    assert again["baselines"]["popularity"]["coverage_at_1"] == 1 / ITEMS
    assert again["coverage_at_1"] == len(set(shop.recommend(NAMES, 1, repeats=True).names[:, 0])) / ITEMS
    shop.save(tmp_path / "shop")
    listed = cli("predict", tmp_path / "shop", "--source", "u3", "--history", "i1", "--repeats", "-k", 5, "--json")
    expected = shop.recommend("u3", 5, histories=["i1"], repeats=True).names.tolist()
    assert [each["target"] for each in json.loads(listed.stdout)["predictions"]] == expected


def test_similar_keeps_to_the_nodes_given(model):
    among = ["i5", "i60", "i90", "nothing"]
    assert model.similar("i3", among=among) == [
        (name, pytest.approx(cosine, abs=1e-6)) for name, cosine in model.similar("i3", ITEMS) if name in among
    ]


@pytest.mark.parametrize(
    ("graph", "horizon", "words"),
    [
        (communities(), "next", "needs a --time-column"),
        (staples(range(4)), "soon", "such as 14d"),
        (staples(range(4)), "3d", "half of them"),
    ],
)
def test_a_horizon_that_cannot_be_met_is_refused(graph, horizon, words):
    with pytest.raises(OptionError, match=words):
        nbgraph.train(graph, method="lightgcn", horizon=horizon, **QUICK)


@pytest.mark.parametrize("stray", [-1e10, 2.5e11])
def test_a_stray_time_does_not_flatten_the_trends(stray):
    """Item 0 has most events, but early ones, and item 1 has the latest."""
    users, items = np.arange(301), [0] * 200 + [2] * 70 + [1] * 30 + [3]
    model = nbgraph.train(log_of(users, items, [*np.arange(300) * 86_400.0, stray]), **QUICK)
    assert model.recommend(["stranger"], 1, unknown="popular").names[0, 0] == "i1"
    assert np.median(embedding_of(model).shared["event_ages"]) == pytest.approx(0.5, abs=0.01)


def test_few_sources_are_fitted_on_at_two_moments_and_neither_sees_its_future(monkeypatch):
    seen = []
    monkeypatch.setattr(ranker_fit, "fitted_network", lambda tests, *_: (seen.append(tests), {"lists": 0}))
    nbgraph.train(episodes(range(STEPS)), horizon="2d", **QUICK)
    assert [edges.edge_count for _, edges in seen[0]] == [2 * USERS, USERS]
    assert all(ranker.model.graph.times.max() < edges.times.min() for ranker, edges in seen[0])


def test_init_fits_anew_for_another_horizon(model):
    assert nbgraph.train(episodes(range(STEPS)), init=model, horizon="2d", epochs=1).report["ranker"]["lists"]
