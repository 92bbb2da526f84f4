import csv
import json
import logging
import pickle
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import nbgraph
from helpers.environment import ROOT
from helpers.graphs import communities
from helpers.link_twins import listed, make_model, random_triples, score, shop, with_vectors
from helpers.models import with_fields
from nbgraph import Graph, NbgraphError
from nbgraph.graph import split_by_type
from nbgraph.methods.edges.options import COMPARATORS

GRAPH = random_triples(60, seed=0)
NAMES = [f"n{node}" for node in range(14)]
MOVIES = Graph.from_edges([1, 1, 2, 2, 3], [10, 20, 10, 30, 20], bipartite=True)
some_nodes = st.lists(st.integers(0, 13), max_size=14)


def best(model, source, relation, k, allowed):
    """With no relation, a target counts once, under its best, and not if any relation leads to it."""
    relations = range(3) if relation is None else [relation]
    seen = {t for s, r, t in listed(model.graph) if s == source and r in relations}
    scores = {t: max(score(model, source, r, t, "target") for r in relations) for t in set(allowed) - seen - {source}}
    found = [(f"n{t}", pytest.approx(scores[t], abs=1e-4)) for t in sorted(scores, key=scores.get, reverse=True)]
    return (found + [("", -np.inf)] * k)[:k]


@given(
    some_nodes,
    st.none() | some_nodes.filter(len),
    some_nodes,
    st.sampled_from([None, 1]),
    st.integers(1, 16),
    st.sampled_from(COMPARATORS),
    st.sampled_from([1, 2]),
)
def test_recommendations_match_the_twin(sources, among, exclude, relation, k, comparator, sides):
    model = make_model(GRAPH, "affine", comparator, sides, bias=True)
    filters = {"among": among and [NAMES[each] for each in among], "exclude": np.array(NAMES)[exclude]}
    found = model.recommend([NAMES[each] for each in sources], k, relation and f"r{relation}", **filters)
    assert found.names.shape == found.scores.shape == (len(sources), k)
    allowed = set(among or range(14)) - set(exclude)
    for source, names, scores in zip(sources, *found, strict=True):
        assert list(zip(names, scores, strict=True)) == best(model, source, relation, k, allowed)


def test_one_name_has_no_first_axis_and_any_collection_has_one():
    model = make_model(MOVIES, method="deepwalk")
    rows = model.recommend(["1", "3"], k=3).names.tolist()
    assert model.recommend(3, k=3).names.tolist() == rows[1]
    assert sorted(rows[1]) == ["", "10", "30"]
    for sources in ((1, 3), np.array([1, 3]), pd.Series([1, 3], index=[5, 4]), iter("13"), [("source", 1), 3]):
        assert model.recommend(sources, k=3).names.tolist() == rows
    assert np.array_equal(model[["10", "3"]], [model["10"], model["3"]])
    assert model.predict(source=[1, 3]) == [model.predict(source=1), model.predict(source=3)]


def test_many_nodes_are_as_similar_as_one():
    model = make_model(GRAPH, method="deepwalk")
    expected = [[(name, pytest.approx(value, abs=1e-5)) for name, value in model.similar(each, 4)] for each in NAMES]
    assert model.similar([*NAMES, "nobody"], 4, unknown="empty") == [*expected, []]
    with pytest.raises(NbgraphError, match="nobody"):
        model.similar(["n1", "nobody"])


def test_an_unknown_name_need_not_sink_a_batch():
    model = make_model(MOVIES, method="deepwalk")
    with pytest.raises(NbgraphError, match="'4'"):
        model.recommend([1, 4])
    empty, popular = (model.recommend([1, 4], k=2, unknown=each) for each in ("empty", "popular"))
    assert empty.names.tolist() == [["30", ""], ["", ""]]
    assert np.isneginf(empty.scores[1]).all()
    assert popular.names.tolist() == [["30", ""], ["10", "20"]]


def test_an_item_is_not_taken_for_a_user_in_silence(cli, tmp_path):
    (model := make_model(MOVIES, method="deepwalk")).save(tmp_path / "model")
    with pytest.raises(NbgraphError, match="no source named '30', only a target"):
        model.recommend(30)
    assert model.recommend(30, unknown="empty").names[0] == ""
    assert sorted(model.recommend(("target", 30), k=2).names) == ["1", "3"]
    assert "only a target" in cli("predict", tmp_path / "model", "--source", 30, expect=2).stderr
    popular = cli("predict", tmp_path / "model", "--source", 30, "--unknown", "popular").stdout
    assert [line.split("\t")[1] for line in popular.splitlines()] == ["10", "20", "30"]


def test_a_seen_item_stays_seen_under_any_event_or_weight(cli, tmp_path):
    events = tmp_path / "events.csv"
    events.write_text("user,item,relation,weight\na,x,view,5\na,y,buy,1\nb,z,view,5\nb,y,view,5\nb,w,buy,5\n")
    cli("train", events, "--bipartite", "--min-weight", 2, "--method", "distmult", "--epochs", 1, "-o", tmp_path / "m")
    model = nbgraph.load(tmp_path / "m")
    assert sorted(model.recommend("a", k=4).names) == ["", "", "w", "z"]
    assert sorted(model.recommend("a", k=4, relation="buy").names) == ["", "w", "x", "z"]
    lines = cli("predict", tmp_path / "m", "--source", "a", "--distinct").stdout.splitlines()
    assert sorted(line.split("\t")[2] for line in lines) == ["w", "z"]


def test_a_vector_of_zeros_gets_the_popular_targets(caplog):
    graph = Graph.from_edges([*"abcbcc"], [*"xyyzzw"], bipartite=True)
    model = make_model(graph, method="deepwalk")
    model = with_vectors(model, model.vectors * (np.array(model.names) != "a")[:, None])
    with caplog.at_level(logging.WARNING):
        found = model.recommend(["a", "b"], k=3)
    assert (found.names[0].tolist(), found.scores[0].tolist()) == (["y", "z", "w"], [2, 2, 1])
    assert sorted(found.names[1]) == ["", "w", "x"]
    assert "popular" in caplog.text


def test_memory_does_not_grow_with_relations_by_types_squared():
    kinds = np.arange(5000) % 1000
    graph = Graph.from_edges(np.arange(5000) % 3000, np.arange(5000) % 2000, relations=kinds, directed=True)
    pairs = np.column_stack([np.arange(1000), (np.arange(1000) + 1) % 1000])
    model = make_model(split_by_type(graph, tuple(f"t{each}" for each in range(1000)), pairs))
    shop().predict(("user", 1))  # loads the kernels
    tracemalloc.start()
    found = model.predict(("t0", "0"), k=50)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert {relation for *_, relation in found} == {"0"}
    assert peak < 20e6


@pytest.fixture(scope="module")
def trained():
    return nbgraph.train(communities(300, 3000), method="lightgcn", dim=16, epochs=4, seed=0)


def test_threads_share_a_model_from_its_first_question(trained):
    def ask(model, node):
        visitor = model.recommend(histories=[node, node + 4], exclude=[node + 8])
        return [each.tolist() for each in (*model.recommend([node, node + 1]), *visitor)], model.explain(node, node + 4)

    expected, fresh = [ask(trained, node) for node in range(200)], with_fields(trained)
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(ask, [fresh] * 200, range(200))) == expected
    one, four = (trained.recommend(trained.names, threads=threads) for threads in (1, 4))
    assert np.array_equal(one.rows, four.rows)


def test_a_first_answer_compiles_nothing_once_the_cache_is_warm(trained, tmp_path):
    trained.save(tmp_path / "model")
    program = f"""
import nbgraph
from numba.core import event
with event.install_recorder("numba:compile") as compiled:
    model = nbgraph.load({str(tmp_path / "model")!r})
    model.recommend("1"), model.recommend(histories=["1"], among=["2"]), model.explain(1, 5), model.similar(["1"])
print(len(compiled.buffer))
"""
    counts = [subprocess.check_output([sys.executable, "-c", program], text=True) for _ in range(2)]
    assert int(counts[1]) == 0


def test_what_a_model_hands_out_cannot_change_it(tmp_path):
    make_model(GRAPH).save(tmp_path / "model")
    for model in make_model(GRAPH), nbgraph.load(tmp_path / "model"), pickle.loads(pickle.dumps(make_model(GRAPH))):
        row, rows = model["n1"], model[["n1", "n2"]]
        row += model["n2"]
        rows[:] = 0
        model.options["comparator"] = "l2"
        for array in model.vectors, model.relation_vectors:
            with pytest.raises(ValueError, match="read-only"):
                array[0] = 0
        assert model.predict("n1") == make_model(GRAPH).predict("n1")
        assert np.array_equal(model.vectors, make_model(GRAPH).vectors)


def test_a_model_has_only_the_attributes_that_the_manual_shows(trained):
    manual = (ROOT / "docs" / "reference" / "python.md").read_text("utf-8").partition("## Model")[2]
    trained.recommend("1")
    public = [name for name in dir(trained) if not name.startswith("_")]
    assert [name for name in public if f"`{name}`" not in manual and f"Model.{name}" not in manual] == []


def test_a_visitor_with_no_known_history(trained, caplog):
    popular = trained.recommend("nobody", unknown="popular").names.tolist()
    assert trained.recommend(histories=[[], ["1"]]).names[0].tolist() == popular
    assert (
        trained.recommend(histories=["1", "nobody"]).names.tolist() == trained.recommend(histories="1").names.tolist()
    )
    assert "'nobody'" in caplog.text
    assert trained.recommend(histories=[["nobody"]], unknown="empty").names[0, 0] == ""
    assert trained.recommend(histories=[["1"], ["nobody"]]).names[1].tolist() == popular


@pytest.mark.parametrize(
    ("asked", "message"),
    [
        ({}, "either sources or histories"),
        ({"sources": [1, 2], "histories": [[10]]}, "one history for each source"),
        ({"histories": [10, [20]]}, "mixes names with lists"),
        ({"sources": 1, "among": ["1", "2"]}, "None of the names to choose among"),
        ({"sources": 1, "unknown": "skip"}, "error, empty, popular"),
        ({"sources": 1, "threads": 0}, "at least 1"),
        ({"sources": 1, "approximate": True}, "no index"),
    ],
)
def test_mistakes_are_named(asked, message):
    with pytest.raises(NbgraphError, match=message):
        make_model(MOVIES, method="deepwalk").recommend(**asked)


def edges_of(run, key="predictions"):
    return [(edge["source"], edge["target"]) for edge in json.loads(run.stdout)[key]]


def test_the_command_answers_for_every_source_given(cli, trained, tmp_path):
    trained.save(path := tmp_path / "model")
    expected = [(source, name) for source in "56" for name in trained.recommend(source, k=2).names]
    (tmp_path / "users.csv").write_bytes(b'\xef\xbb\xbfuser_id\r\n"5"\r\n6\r\n')
    for who in (["--source", 5, "--source", 6], ["--source", 5, 6], ["--sources", tmp_path / "users.csv"]):
        assert edges_of(cli("predict", path, *who, "-k", 2, "--json")) == expected
    (tmp_path / "stock").write_text("1\n2\n3\n4\n")
    (tmp_path / "barred").write_text("2\n")
    filters = "--among", tmp_path / "stock", "--exclude", tmp_path / "barred"
    found = edges_of(cli("predict", path, "--history", 1, 5, *filters, "--json"))
    assert [name for _, name in found] == trained.recommend(histories=[1, 5], among=[3, 4], k=2).names.tolist()
    assert len(cli("similar", path, 5, 6, "-k", 2).stdout.splitlines()) == 4


@pytest.mark.parametrize("directed", [False, True])
def test_the_top_edges_are_the_best_of_all(cli, tmp_path, directed):
    (model := make_model(graph := communities(90, 200, directed=directed), method="deepwalk")).save(tmp_path / "model")
    known = {(s, t) for s, _, t in listed(graph)}
    pairs = [(s, t) for s in range(90) for t in range(90) if s != t and (s, t) not in known]
    pairs = [(s, t) for s, t in pairs if directed or (s < t and (t, s) not in known)]
    edges = json.loads(cli("predict", tmp_path / "model", "--top", 40, "--json").stdout)["predictions"]
    assert [edge["score"] for edge in edges] == pytest.approx(
        np.sort(model.score(*np.array(pairs).T))[:-41:-1], abs=1e-5
    )
    assert [edge["rank"] for edge in edges] == list(range(1, 41))


def test_tables_have_a_header_and_a_rank_and_keep_text_as_text(cli, tmp_path):
    make_model(Graph.from_edges(["=1+1", "007"], ["a,b", 'c"'], bipartite=True), method="deepwalk").save(tmp_path / "m")
    for name in ("out.csv", "out.parquet"):
        cli("predict", tmp_path / "m", "--all", "-o", tmp_path / name)
    with (tmp_path / "out.csv").open(newline="") as file:
        rows = [(row["source"], row["target"], row["rank"]) for row in csv.DictReader(file)]
    assert rows == [("'=1+1", 'c"', "1"), ("007", "a,b", "1")]
    table = pd.read_parquet(tmp_path / "out.parquet")
    assert table[["source", "target", "rank"]].to_numpy().tolist() == [["=1+1", 'c"', 1], ["007", "a,b", 1]]
    assert "--force" in cli("predict", tmp_path / "m", "--all", "-o", tmp_path / "out.csv", expect=2).stderr


def test_every_edge_of_a_file_is_scored_in_order(cli, tmp_path):
    (model := make_model(GRAPH)).save(tmp_path / "model")
    edges = [("n9", "r1", "n2"), ("n0", "r0", "nobody"), ("n1", "r2", "n1"), ("n9", "r1", "n2"), ("n1", "r9", "n2")]
    (tmp_path / "edges.csv").write_text("source,relation,target\n" + "".join(",".join(edge) + "\n" for edge in edges))
    found = json.loads(cli("score", tmp_path / "model", tmp_path / "edges.csv", "--json").stdout)["scores"]
    assert [(edge["source"], edge["relation"], edge["target"]) for edge in found] == edges
    first, loop = (pytest.approx(value) for value in model.score(["n9", "n1"], ["n2", "n1"], ["r1", "r2"]).tolist())
    assert [edge["score"] for edge in found] == [first, None, loop, first, None]
