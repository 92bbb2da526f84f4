"""A name's type comes from its role. User 50 is a stranger, and there is a film 50."""

import json
from dataclasses import replace

import numpy as np
import pytest

from helpers.link_twins import make_model
from helpers.models import with_fields
from nbgraph import Graph, NbgraphError
from nbgraph.nodes import Names

RATED = [(1, 50), (2, 50), (3, 50), (1, 60), (2, 60), (3, 70), (4, 80), (4, 50), (3, 60), (4, 70)]
POPULAR = ["50", "60", "70", "80"]


def films(method="deepwalk", tags=True, shared=False):
    """Film 80 has more tags than there are ratings, and users have a tag too."""
    edges = [(user, film, "rated", "user", "film") for user, film in RATED]
    if tags:
        edges += [(80, tag, "has", "film", "tag") for tag in range(101, 113)] + [(50, 101, "has", "film", "tag")]
        edges += [(user, 101, "likes", "user", "tag") for user in (1, 2, 3, 4)]
    edges += [(1, 1, "rated", "user", "film")] * shared
    sources, targets, relations, *types = zip(*edges, strict=True)
    return make_model(Graph.from_edges(sources, targets, relations=relations, types=types), method=method)


@pytest.mark.parametrize("method", ["deepwalk", "complex"])
@pytest.mark.parametrize("tags", [False, True])
@pytest.mark.parametrize("shared", [False, True])
def test_a_stranger_gets_popular_items(method, tags, shared):
    model = films(method, tags, shared)
    assert model.recommend([1, 50, "nobody"], 3, unknown="popular").names[1:].tolist() == [POPULAR[:3]] * 2
    assert model.recommend(histories=[[50], [], [2, "new"]], k=3).names[1:].tolist() == [POPULAR[:3]] * 2
    assert {name for name, *_ in model.predict(target=3, unknown="popular")} == set("1234")
    with pytest.raises(NbgraphError, match="no user named '50', only a film"):
        model.recommend(50)
    relation = "rated" if method == "complex" else None
    assert model.explain(1, 70, relation).score == model.score(("user", 1), ("film", 70), relation)
    for ask in model.score, model.explain:
        with pytest.raises(NbgraphError, match="no user named '50'"):
            ask(50, 60, relation)
        with pytest.raises(NbgraphError, match="named '3'"):
            ask(2, 3, relation)
    with pytest.raises(NbgraphError, match="no film named '3'"):
        model.similar(3, type="film")


def test_a_file_s_numbers_take_their_roles():
    model = films()
    test = Graph.from_edges([50, 2, 2, 60], [60, 3, 70, 102])
    found = model.evaluate(test, k=2)
    assert (found["ranked"], found["sources"]["unknown"]["recall_at_2"]) == (2, 1)
    assert np.isfinite(model.score(("film", 50), ("film", 60))).all()


def test_limits_name_the_type_that_is_listed():
    model = films(tags=False, shared=True)
    assert sorted(model.recommend(("film", 80), 3, exclude=[1]).names) == ["", "2", "3"]
    assert model.recommend([("film", 80), 2], 2, among=[1]).names.tolist() == [["1", ""]] * 2
    assert model.recommend(("film", "new"), 1, unknown="popular", exclude=[1, 4]).names.tolist() == ["3"]


def test_a_title_is_not_taken_for_another_s_id():
    graph = films().graph
    titles = Names.from_strings({"60": "9", "70": "50", "80": "2"}.get(name, "") for name in graph.names)
    model = with_fields(films(), graph=replace(graph, nodes=replace(graph.nodes, display_names=titles)))
    assert model.recommend(9, 4, unknown="popular").names.tolist() == POPULAR
    assert model.score(1, [50, 2]).tolist() == model.score(1, [("film", 50), ("film", 80)]).tolist()
    assert "50" not in model.recommend(histories=[50]).names


def test_visitors_of_two_types_share_a_batch():
    model, histories = films(), [[50, 60], [("user", 1)], [70]]
    model = with_fields(model, graph=replace(model.graph, relations=None, relation_names=()))
    alone = [model.recommend(histories=[each], k=3).rows[0].tolist() for each in histories]
    assert model.recommend(histories=histories, k=3).rows.tolist() == alone
    assert np.allclose(model.query_vectors(histories=histories), [model.query_vectors(histories=h) for h in histories])


def test_a_filter_applies_to_strangers_and_must_fit():
    model, shown = films(tags=False), Graph.from_edges([50, 9], [50, 60])
    lists = model.predict([50, 9], k=2, unknown="popular", filter=shown)
    assert [[name for name, _ in own] for own in lists] == [["60", "70"], ["50", "70"]]
    assert model.evaluate(Graph.from_edges([50], [60]), k=1, filter=shown)["recall_at_1"] == 1
    with pytest.raises(NbgraphError, match="knows none of its nodes"):
        model.predict(1, filter=Graph.from_edges([50], [1]))


def test_eval_gives_known_and_unknown_sources_apart(cli, tmp_path):
    (model := films(tags=False)).save(tmp_path / "model")
    known = [(1, 70), (2, 70), (2, 99)]
    (test := tmp_path / "test").write_text("".join(f"{s}\t{t}\n" for s, t in [*known, (50, 50), (50, 80), (9, 60)]))
    command = "eval", tmp_path / "model", "--edges", test, "-k", 2, "--baselines"
    found, alone = (
        json.loads(cli(*command, "--json").stdout),
        model.evaluate(Graph.from_edges(*zip(*known, strict=True)), k=2),
    )
    ours, theirs = found["sources"]["known"], found["sources"]["unknown"]
    assert (ours["count"], theirs["count"], theirs["recall_at_2"]) == (2, 2, 0.75)
    assert [ours[key] for key in ("mrr", "auc", "recall_at_2")] == [alone["mrr"], alone["auc"], 0.75]
    assert found["auc"] == model.evaluate(Graph.from_edges([1, 2], [70, 70]))["auc"]
    assert found["ndcg_at_2"] == pytest.approx((ours["ndcg_at_2"] + theirs["ndcg_at_2"]) / 2)
    for rule in "popularity", "paths":
        assert [each["baselines"][rule]["recall_at_2"] for each in (found, ours, theirs)] == [0.75] * 3
    text = cli(*command).stdout
    assert "\nunknown\t2\t-\t" in text
    assert "\npaths, unknown\t0.7500\t" in text


def test_a_number_is_an_id_where_titles_are_words():
    graph = films().graph
    titles = Names.from_strings({"60": "300", "70": "Up"}.get(name, "") for name in graph.names)
    model = with_fields(films(), graph=replace(graph, nodes=replace(graph.nodes, display_names=titles)))
    assert model.recommend(histories=[300], k=4).names.tolist() == POPULAR
    assert (300 in model, "Up" in model) == (False, True)
    with pytest.raises(NbgraphError, match=r"id '300'.*give \('film', '60'\)"):
        model.score(1, 300)
