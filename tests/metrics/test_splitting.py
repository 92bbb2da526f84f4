"""Looking at a graph, and splitting it so that no test edge is given away."""

import json
import shlex
from unittest.mock import patch

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from hypothesis import given

import nbgraph
from helpers.graphs import small_graphs
from helpers.reading import edges, table, typed_edges
from nbgraph import Graph, NbgraphError
from nbgraph.metrics import holdout


def planted():
    """`child` is the inverse of `parent`, `kin` its copy, and `knows` is symmetric. Some facts are repeated."""
    random = np.random.default_rng(0)
    parents, knows, likes = (
        {(f"n{a}", f"n{b}") for a, b in random.integers(60, size=(150, 2)) if a != b} for _ in range(3)
    )
    facts = [
        (a, name, b)
        for name, own in {"parent": parents, "kin": parents, "knows": knows, "likes": likes}.items()
        for a, b in sorted(own)
    ]
    facts += [(b, "child", a) for a, b in sorted(parents)] + [
        (b, "knows", a) for a, b in sorted(knows) if (b, a) not in knows
    ]
    return [*facts, *facts[:7], ("n0", "rare", "n1"), ("lone", "likes", "lone")]


FACTS = planted()
FRAME = pd.DataFrame(FACTS, columns=["head", "relation", "tail"])


def test_the_report(cli, tmp_path):
    FRAME.to_csv(tmp_path / "facts.csv", index=False)
    found = json.loads(cli("info", tmp_path / "facts.csv", "--report", "--json").stdout)
    assert found == nbgraph.report(FRAME)
    assert (found["components"], found["self_loops"], found["repeats"]) == (2, 1, 7)
    assert (found["inverse_relations"], found["copied_relations"]) == (
        [["parent", "child"], ["kin", "child"]],
        [["parent", "kin"]],
    )
    assert (found["symmetric_relations"], found["by_relation"]["rare"]) == (["knows"], {"edges": 1, "types": []})
    assert "--method complex" in cli("info", tmp_path / "facts.csv", "--report").stdout.splitlines()[-1]
    typed = Graph.from_edges([0, 0, 1], [1, 2, 2], relations=list("rrs"), types=("a", list("bab")))
    assert sorted(nbgraph.report(typed)["by_relation"]["r"]["types"]) == [["a", "a"], ["a", "b"]]


@given(small_graphs())
def test_components_and_degrees_match_networkx(graph):
    network, found = nx.empty_graph(graph.node_count, nx.MultiGraph), nbgraph.report(graph)
    network.add_edges_from(zip(graph.sources.tolist(), graph.targets.tolist(), strict=True))
    sizes, degrees = list(map(len, nx.connected_components(network))), [degree for _, degree in network.degree]
    assert (found["components"], found["largest_component"]) == (len(sizes), max(sizes))
    assert (found["degrees"]["min"], found["degrees"]["max"]) == (min(degrees), max(degrees))


def fact_of(source, relation, target):
    return ("likes", source, target) if relation == "likes" else (relation == "knows", *sorted([source, target]))


@pytest.mark.parametrize("most_sorted", [10, 10**6])
def test_a_random_split_keeps_facts_whole_and_everything_in_train(most_sorted):
    with patch.object(holdout, "_MOST_SORTED", most_sorted):
        parts = list(map(edges, nbgraph.split(FRAME, 0.2, 0.1, seed=1)))
    assert sorted(sum(parts, [])) == sorted(FACTS)  # noqa: RUF017
    assert [len(part) / len(FACTS) for part in parts] == pytest.approx([0.7, 0.2, 0.1], abs=0.04)
    train, valid, test = ({fact_of(*edge) for edge in part if edge[1] != "rare"} for part in parts)
    assert len(train | valid | test) == len(train) + len(valid) + len(test)
    assert {word for edge in parts[0] for word in edge} == {word for edge in FACTS for word in edge}


def test_a_holdout_keeps_inverses_with_their_facts():
    model = nbgraph.train(FRAME, holdout=0.2, dim=16, epochs=10, seed=0)
    assert model.report["holdout"]["mrr"] < 0.2  # the edges are random


@pytest.mark.parametrize("form", ["{}", "2024-01-{:02}", "2024-01-01T00:{:02}:00+01:00"])
def test_a_split_by_time(cli, tmp_path, form):
    rows = [(f"u{day % 4}", f"i{day}", form.format(day)) for day in [7, 3, 10, 1, 9, 2, 4, 8, 6, 5]]
    (tmp_path / "e.csv").write_text(table("", [*rows, ("u1", "i1", form.format(10))]))
    cli("split", tmp_path / "e.csv", "-o", tmp_path, "--time-column", 3, "--valid", 0.2, "--test", 0.15)
    valid, test = (nbgraph.read_graph(tmp_path / f"{name}.tsv") for name in ("valid", "test"))
    assert (edges(valid), edges(test)) == ([("u1", "i9"), ("u0", "i8")], [("u2", "i10"), ("u1", "i1")])
    times = nbgraph.read_graph(tmp_path / "e.csv", time_column=3).times
    assert [*valid.times, *test.times] == times[[4, 7, 2, 10]].tolist()
    assert nbgraph.split(tmp_path / "e.csv", time_column=3, valid=0.2, test=0.15).train.node_count == 11
    assert "--force" in cli("split", tmp_path / "e.csv", "-o", tmp_path, expect=2).stderr


EVENTS = Graph.from_edges(list("aaaaabbc"), list("pqrspqrp"), times=[5, 1, 3, 3, 2, 4, 6, 7])


@pytest.mark.parametrize(
    ("options", "times"),
    [
        ({"at": 5, "valid": 0.15}, [[1, 3, 3, 2], [4], [5, 6, 7]]),
        ({"at": "3", "valid": 0}, [[1, 2], [], [5, 3, 3, 4, 6, 7]]),
        ({"last": 1}, [[1, 3, 2, 4, 7], [3], [5, 6]]),
        ({"last": 2, "valid": 0}, [[1, 3, 2, 4, 6, 7], [], [5, 3]]),
        ({"valid": 0.01, "test": 0.01}, [[5, 1, 3, 3, 2, 4], [6], [7]]),
    ],
)
def test_the_cuts_by_time(options, times):
    assert [part.times.tolist() for part in nbgraph.split(EVENTS, **options)] == times


def test_events_of_one_time_keep_their_order_and_times_can_be_ignored():
    assert edges(nbgraph.split(EVENTS, last=2, valid=0).test) == [("a", "p"), ("a", "s")]
    ignored = nbgraph.split(FRAME.assign(date=range(len(FRAME))), time_column="none")
    assert list(map(edges, ignored)) == list(map(edges, nbgraph.split(FRAME)))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"time_column": "due"}, "either way round"),
        ({"time_column": "relation"}, "dates such as"),
        ({"last": 1}, "needs times"),
        ({"last": 1, "test": 0.2}, "Leave one out"),
        ({"time_column": "same", "last": 999}, "No source has enough"),
        ({"time_column": "same", "at": "2024-03-31"}, "run from 1 to 1"),
        ({"valid": 0.5, "test": 0.5}, "less than 1"),
        ({"time_column": "same"}, "too few"),
    ],
)
def test_bad_splits(options, message):
    with pytest.raises(NbgraphError, match=message):
        nbgraph.split(FRAME.assign(due="03/04/2024", same=1), **options)


@pytest.mark.parametrize(
    ("header", "flags"),
    [
        ("who,whom,a,b", ["--bipartite", "--header"]),
        ("head,tail,relation,weight", []),
        ("from,to,a,b", ["--source-type-column", "a"]),
    ],
)
def test_the_files_read_back_as_the_last_line_says(cli, tmp_path, monkeypatch, header, flags):
    monkeypatch.chdir(tmp_path)
    names = ["#a", '"say ""b"""', '" c"', "=1", "d\te", "1"]
    (tmp_path / "e.csv").write_text(table(header, [(a, b, "xy"[len(a) % 2], 0.1) for a in names for b in names]))
    said = (
        cli("split", "e.csv", "-o", "s", "--comment", "none", "--delimiter", ",", *flags)
        .stdout.splitlines()[-1]
        .split()
    )
    cli(*said[1:], "--dim", 4, "--epochs", 1)
    model = nbgraph.load("model")
    cli("import", "e.csv", "-o", "whole", "--comment", "none", "--delimiter", ",", *flags)
    parts = nbgraph.read_graph([f"s/{name}.tsv" for name in ("train", "valid", "test")], **model.graph.reading)
    assert sorted(typed_edges(parts)) == sorted(typed_edges(nbgraph.read_graph("whole")))


NODES = "id,type,name\n" + "".join(f"{n},{'ab'[n % 2]},Zoë {n}\n" for n in range(13))
GRAPHML = (
    '<graphml><key id="d" for="node" attr.name="label"/><graph edgedefault="undirected">'
    + "".join(f'<node id="{n}"><data key="d">=Zoë {n}</data></node>' for n in range(12))
    + "".join(f'<edge source="{a}" target="{b}"/>' for a in range(12) for b in range(a))
    + "</graph></graphml>"
)


@pytest.mark.parametrize(
    "given",
    [
        ["e.csv", "--nodes", "my nodes.csv"],
        ["e.csv", "--nodes", "latin.csv", "--encoding", "latin-1"],
        ["e.graphml"],
        ["e.csv", "--relation-column", "3", "--no-directed", "--method", "distmult"],
        ["typed.csv", "--source-type-column", "3", "--target-type-column", "4"],
    ],
    ids=" ".join,
)
def test_the_last_line_trains_on_the_graph_as_it_was_read(cli, tmp_path, monkeypatch, given):
    monkeypatch.chdir(tmp_path)
    pairs = [(a, b) for a in range(12) for b in range(a)]
    (tmp_path / "e.csv").write_text(table("source,target,note", [(a, b, "xy"[a % 2]) for a, b in pairs]))
    (tmp_path / "typed.csv").write_text("".join(f"{a},{b},club,member\n" for a, b in pairs))
    (tmp_path / "e.graphml").write_text(GRAPHML, "utf-8")
    (tmp_path / "my nodes.csv").write_text(NODES, "utf-8")
    (tmp_path / "latin.csv").write_text(NODES, "latin-1")

    def trained(*command):
        cli(*command, "--force", "--dim", 4, "--epochs", 1)
        graph, method = (model := nbgraph.load("model")).graph, model.options["method"]
        return method, graph.directed, {graph.nodes.key(row): graph.nodes.spelt(row) for row in range(len(model))}

    said = shlex.split(cli("split", *given, "-o", "s").stdout.splitlines()[-1])
    assert trained(*said[1:]) == trained("train", *given, "-o", "model")


def test_an_edge_with_no_time_is_never_a_source_s_last():
    frame = pd.DataFrame({"source": [*"aabbb"], "target": [*"pqpqr"], "time": [None, None, 1, 2, 3]})
    assert edges(nbgraph.split(frame, last=1, valid=0).test) == [("b", "r")]
