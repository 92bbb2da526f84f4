"""Types and display names that come from the data, from reading to every result."""

import json

import numpy as np
import pandas as pd
import pytest
import scipy.sparse

import nbgraph
from helpers.reading import TRIPLES, table, typed_edges
from nbgraph import Graph, NbgraphError, read_graph
from nbgraph.graph import summary

RATINGS = [(user, (user + step) % 8, 1 + step) for user in range(6) for step in range(3)]
GENRES = [(film, ("comedy", "drama")[film % 2]) for film in range(8)]
QUICK = {"dim": 4, "epochs": 1, "seed": 0}


def by_type(*files, **options):
    return summary(read_graph(list(files), **options))["nodes_by_type"]


@pytest.mark.parametrize(
    "header", ["userId,movieId", "# userId,movieId", "User-ID,ISBN", "author,paper", ":START_ID(A),:END_ID(B)"]
)
def test_a_header_of_two_kinds_keeps_shared_names_apart(write, header):
    path = write(table(header + ",stars", RATINGS))
    assert list(by_type(path).values()) == [6, 8]
    assert read_graph(path, bipartite=False).node_count == 8


@pytest.mark.parametrize(
    "header", ["user_id,friend_id", "employee,manager", "product,related_product", "buyer,seller", "from,to"]
)
def test_a_header_of_one_kind_does_not(write, header):
    assert read_graph(write(table(header + ",stars", RATINGS))).node_count == 8


def test_two_kinds_that_share_no_name_are_two_types(write):
    assert by_type(write(table("movieId,genre", GENRES))) == {"movieId": 8, "genre": 2}


@pytest.mark.parametrize("options", [{}, {"bipartite": True}, {"weight_column": "rating"}])
def test_each_files_header_names_its_own_types(write, options):
    files = write(table("userId,movieId,rating", RATINGS), "r.csv"), write(table("movie_id,genre", GENRES), "g.csv")
    friends = write(table("user_id,friend_id", [(0, 1), (2, 9)]), "f.csv")
    assert by_type(*files, friends, **options) == {"userId": 7, "movieId": 8, "genre": 2}
    graph = read_graph(files, **options)
    assert typed_edges(graph)[-1] == (("movieId", "7"), ("genre", "drama"))
    if "weight_column" in options:
        assert graph.weights.tolist() == [stars for *_, stars in RATINGS] + [1] * len(GENRES)
    else:
        assert graph.weights is None


def test_a_second_file_that_names_no_types(write):
    ratings = write(table("userId,movieId,rating", RATINGS), "r.csv")
    assert by_type(ratings, write("9,9\n", "more")) == {"userId": 7, "movieId": 9}
    with pytest.raises(NbgraphError, match="names neither"):
        by_type(ratings, other := write("from,to\n9,9\n", "other"))
    assert by_type(ratings, other, bipartite=True) == {"userId": 7, "movieId": 9}
    with pytest.raises(NbgraphError, match="no column of any"):
        by_type(ratings, other, weight_column="stars")
    with pytest.raises(NbgraphError, match="may be one type"):
        by_type(ratings, write("user_id,invited_by\n1,2\n", "invitations"))


def test_further_edges_for_three_types_are_read_by_their_header(write):
    files = write(table("userId,movieId,rating", RATINGS), "r.csv"), write(table("movieId,genre", GENRES), "g.csv")
    model, more = nbgraph.train(files, **QUICK), write("user_id,movie_id\n0,5\n", "more.csv")
    assert (model.options["method"], model.evaluate(more)["unseen"]) == ("lightgcn", 0)
    assert ("movieId", "9") in model.update(write("movieId,genre\n9,drama\n", "new.csv"))


FACTS = [(f"d{n}", "drug", "binds", f"g{(n + k) % 6}", "gene") for n in range(6) for k in range(2)]
FACTS += [(f"g{n}", "gene", "binds", f"g{(n + 1) % 6}", "gene") for n in range(6)]
FACTS += [(f"d{n}", "drug", "treats", f"s{n % 3}", "disease") for n in range(6)]
TYPES = {name: kind for row in FACTS for name, kind in (row[:2], row[3:])}
SHOWN = {name: f"={name.upper()} \t{kind}" if name == "g1" else f"The {name.upper()}" for name, kind in TYPES.items()}
COUNTS = {"disease": 3, "drug": 6, "gene": 6}


def test_columns_of_types(write, notes):
    path = write(table("head,a,relation,tail,b", FACTS))
    assert by_type(path, source_type_column="a", target_type_column=5) == COUNTS
    named = "head,head_type,relation,tail,tail_type"
    assert by_type(write(table(named, FACTS))) == {}
    assert "--source-type-column 2 --target-type-column 5" in notes.text
    assert by_type(write(table(named, [(a[1:], s, r, b[1:], t) for a, s, r, b, t in FACTS]))) == COUNTS
    with pytest.raises(NbgraphError, match="line 3, column 5: a type is empty"):
        by_type(write(table(named, [FACTS[0], (*FACTS[1][:4], "")])), target_type_column=5)


def test_types_that_make_twins_are_warned_of(write, caplog):
    ends = {"shades": {"source": "tree", "target": "bush"}} | {
        name: {"source": "tree", "target": "tree"} for name in ("feeds", "borders")
    }
    nbgraph.train(write(table("", TRIPLES)), method="distmult", relations=ends, **QUICK)
    assert "(tree and bush). Correct the config's relations" in caplog.text


@pytest.fixture
def named(write, tmp_path, monkeypatch, cli):
    monkeypatch.chdir(tmp_path)
    write(table("head,relation,tail", (row[::3][:1] + row[2:4] for row in FACTS)), "facts.csv")
    pd.DataFrame({"name": SHOWN, "type": TYPES}).rename_axis("id").to_csv("nodes.csv")
    cli(*"train facts.csv --nodes nodes.csv -o m --dim 4 --epochs 1".split())  # noqa: SIM905
    (tmp_path / "nodes.csv").rename("moved.csv")
    return nbgraph.load("m")


def test_a_model_finds_a_node_by_either_and_shows_both(named, cli):
    assert json.loads(cli("info", "m", "--json").stdout)["nodes_by_type"] == COUNTS
    assert dict(zip(named.names, named.display_names, strict=True)) == SHOWN
    assert (named["The D1"] == named["d1"]).all()
    assert named.score("The D1", "The G3", "binds") == named.score("d1", "g3", "binds")
    best = named.recommend(["The G0"], 3, "binds")
    assert best.display_names.tolist() == [[SHOWN[name] for name in best.names[0]]]
    assert {name[0] for name in best.names[0]} == {"g"}
    assert cli("similar", "m", "The S0", "The S1", "-k", 1).stdout.startswith("s0\tThe S0\ts")
    assert cli("predict", "m", "--source", "The D0", "--relation", "treats").stdout.startswith("d0\tThe D0\ttreats\ts")
    assert "d0\tThe D0\tbinds\tg0\tThe G0\t" in cli("score", "m", "facts.csv").stdout
    assert "d0 (The D0) > g0 (The G0)" in cli(*"explain m --source d0 --target g5 --relation binds".split()).stdout  # noqa: SIM905
    cli("plot", "m", "-o", "m.svg")
    assert "d0 (The D0)" in open("m.svg", encoding="utf-8").read()  # noqa: SIM115, PTH123


def test_exports_have_the_display_names(named, tmp_path):
    for name in ("v.npz", "v.csv", "v.parquet", "v.npy"):
        named.export(name)
    assert (
        np.load("v.npz")["display_names"].tolist()
        == pd.read_parquet("v.parquet")["display_name"].tolist()
        == named.display_names
    )
    assert pd.read_csv("v.csv", index_col="name")["display_name"]["g1"] == "'" + SHOWN["g1"]
    assert "g1\tgene\t=G1  gene\n" in (tmp_path / "v.names.txt").read_text()


def test_an_update_keeps_names_and_tells_types_by_the_known_ends(named, write):
    newer = named.update(write("head,relation,tail\nd0,binds,g9\nThe D1,treats,s0\n"))
    assert {("gene", "g9"), ("drug", "The D1")} <= set(newer)
    assert newer.display_names[newer.graph.nodes.row("d0")] == "The D0"
    with pytest.raises(NbgraphError, match=r"'x' to 'g0'.*--nodes"):
        named.update(unclear := write("head,relation,tail\nx,binds,g0\n"))
    newer = named.update(unclear, nodes=pd.DataFrame({"id": ["x"], "type": "drug", "name": "Ex"}))
    assert newer.graph.nodes.key(newer.graph.nodes.row("Ex")) == ("drug", "x")
    again = nbgraph.train("facts.csv", init=named, epochs=1)
    assert (again.report["init"]["kept"], dict(zip(again.names, again.display_names, strict=True))) == (15, SHOWN)


def test_a_table_of_one_types_names(write):
    ratings = write(table("userId,movieId,rating", RATINGS))
    titles = write(table("movieId,title,genres", [(n, f"Film {n // 2}", "x") for n in range(9)]), "movies.csv")
    model = nbgraph.train(ratings, nodes=titles, **QUICK)
    assert model.display_names == [""] * 6 + [f"Film {int(name) // 2}" for name in model.names[6:]]
    assert model.graph.nodes.key(model.graph.nodes.row("Film 4")) == ("movieId", "8")
    with pytest.raises(NbgraphError, match=r"2 nodes are called 'Film 1'.*'2'.*'3'"):
        model["Film 1"]
    both = write(table("id,type", [(n, kind) for kind in ("user", "movie") for n in range(8)]), "both.csv")
    assert by_type(ratings, nodes=both) == {"user": 8, "movie": 8}


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ("id,type\na,x\n", "lacks 1 of the nodes on the edges, such as 'b'"),
        ("id,type\na,x\nb,\n", "line 3: 'b' has no type"),
        ("id,type\na,x\na,y\nb,y\n", "'a' under several types"),
        ("id,name\na,x\na,y\n", "line 3.*another name"),
        ("a,x\nb,y\n", "must have a header"),
        ("id,name\n1,x\n", "No id in column id"),
    ],
)
def test_faulty_tables_of_nodes(write, nodes, message):
    with pytest.raises(NbgraphError, match=message):
        read_graph(write("a,b\n"), nodes=write(nodes, "nodes.csv"))


def test_info_agrees_with_train_on_direction(write, cli):
    path = write(table("head,relation,tail", TRIPLES))
    for flags in [], ["--no-directed"], ["--method", "deepwalk"]:
        trained = cli("train", path, "-o", path.with_name("m"), "--force", "--json", "--dim", 4, "--epochs", 1, *flags)
        said = json.loads(cli("info", path, "--json", *flags).stdout)["directed"]
        assert said == json.loads(trained.stdout)["directed"] == (not flags)


def test_graphs_in_memory_match_a_model_of_the_same_file(write):
    model = nbgraph.train(write(table("userId,movieId,rating", RATINGS)), **QUICK)
    users, films = [0, 1, 2], [5, 6, 0]
    expected = model.evaluate(write(table("userId,movieId", zip(users, films, strict=True)), "test.csv"))
    for graph in (
        pd.DataFrame({"userId": users, "movieId": films}),
        Graph.from_edges(users, films, bipartite=True),
        Graph.from_edges(films, users, types=("film", "viewer")),
        pd.DataFrame({"movieId": films, "viewer": users}),
        scipy.sparse.coo_array(([1, 1, 1], (users, films))),
    ):
        assert model.evaluate(graph)["mrr"] == expected["mrr"]
        assert model.update(graph).report["update"]["new_nodes"] == 0
        assert nbgraph.train(graph, init=model, epochs=1).report["init"]["new"] == 0


def test_a_model_that_took_a_name_for_one_node_goes_on_doing_so(write, tmp_path):
    path = write(table("userId,movieId,rating", RATINGS))
    model = nbgraph.train(Graph.from_edges(*np.array(RATINGS).T[:2]), method="dot", **QUICK)
    assert len(model.update(path)) == len(nbgraph.train(path, init=model)) == 8
    nbgraph.train(path, output=tmp_path / "m", method="dot", **QUICK)
    assert len(nbgraph.train(path, output=tmp_path / "m", resume=True, epochs=2)) == 14
