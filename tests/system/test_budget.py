"""Under a small budget, everything gives the results that it gives under none."""

import pickle
import zlib
from collections import Counter

import numpy as np
import pytest

import nbgraph
from helpers.graphs import held_out, numbered
from helpers.link_twins import listed, make_model, random_triples
from helpers.models import scorer_of, with_fields
from nbgraph import NbgraphError, nodes
from nbgraph.api.model import embedding_of
from nbgraph.graph import select_edges
from nbgraph.metrics import holdout
from nbgraph.metrics.ranking import rank_edges
from nbgraph.nodes import UNKNOWN, Names, Nodes
from nbgraph.search import candidates
from nbgraph.store.graph import check_edges
from nbgraph.system import budget
from nbgraph.system.blocks import gather
from nbgraph.system.budget import big_array, in_memory, memory_budget, parse_size


@pytest.mark.parametrize(("text", "size"), [("4G", 4e9), ("1.5 mb", 1.5e6), ("2KiB", 2048), ("700", 700)])
def test_sizes(text, size):
    assert parse_size(text) == size


@pytest.mark.parametrize("text", ["", "0G", "-1G", "4X", "G", "4i"])
def test_a_bad_size_is_refused(text):
    with pytest.raises(NbgraphError, match="such as 400M"):
        parse_size(text)


def test_a_large_array_lives_in_a_nameless_file_and_keeps_its_values(tmp_path):
    rows = np.random.default_rng(0).integers(-(10**6), 10**6, 5000)
    with memory_budget("1M", tmp_path):
        small, large = big_array((10,), np.int64), big_array((10**6, 5), np.int64)
        large[:, 3] = np.arange(10**6)
        assert budget.is_large_mapping(large)
        assert (gather(large, rows)[:, 3] == rows % 10**6).all()
    assert in_memory(small, large[2:], None) == 80
    assert not list(tmp_path.iterdir())


def test_no_room_for_scratch_files_is_reported(tmp_path):
    (tmp_path / "edges.txt").write_text("a b\n" * 1000)
    for spill in (lambda: big_array((1000,), np.int64), lambda: nbgraph.read_graph(tmp_path / "edges.txt")):
        with (
            memory_budget("1k", tmp_path / "gone"),
            pytest.raises(NbgraphError, match=r"scratch file in .*gone.*--memory"),
        ):
            spill()


@pytest.mark.parametrize("options", [{}, {"bipartite": True}, {"min_weight": 2}])
def test_edges_move_to_files_midway_and_read_the_same(tmp_path, options):
    table = np.random.default_rng(0).integers(0, [500, 500, 4, 3], (150_000, 4)).tolist()
    (tmp_path / "edges.csv").write_text("".join(f"{s},{t},{w},r{r}\n" for s, t, w, r in table))
    options = {"weight_column": 3, "relation_column": 4, **options}
    expected = nbgraph.read_graph(tmp_path / "edges.csv", **options)
    with memory_budget("8M", tmp_path):
        graph = nbgraph.read_graph(tmp_path / "edges.csv", **options)
    assert not in_memory(graph.sources, graph.targets, graph.weights, graph.relations)
    assert (graph.names, graph.nodes.types()) == (expected.names, expected.nodes.types())
    assert listed(graph) == listed(expected)
    assert (graph.weights == expected.weights).all()


def test_too_many_names_are_refused(tmp_path, cli):
    (tmp_path / "edges.txt").write_text("".join(f"a{i} b{i}\n" for i in range(200_000)))
    error = cli("import", tmp_path / "edges.txt", "-o", tmp_path / "graph.h5", "--memory", "10M", expect=2).stderr
    assert "may use 10.0 MB: the table of the first" in error
    assert [path.name for path in tmp_path.iterdir()] == ["edges.txt"]


def test_selecting_and_checking_reach_the_last_block():
    graph = numbered(1000, np.arange(600_000) % 1000, np.arange(600_000) // 600)
    for chosen in (graph.sources > 10, np.arange(600_000)[::-1]):
        assert (select_edges(graph, chosen).targets == graph.targets[chosen]).all()
    graph.targets[-1] = 1000
    with pytest.raises(NbgraphError, match="targets are out of range"):
        check_edges(graph)


@pytest.fixture
def many_names(monkeypatch):
    for name, value in {"_MOST_IN_DICT": 0, "_NAMES_AT_ONCE": 2, "_MOST_CANDIDATES": 2}.items():
        monkeypatch.setattr(nodes, name, value)


def test_names_are_found_by_hash(many_names):
    assert zlib.crc32(b"plumless") == zlib.crc32(b"buckeroo")
    assert zlib.crc32(b"codding") == zlib.crc32(b"gnu")
    known = Nodes(Names.from_strings(["plumless", "Zoë", "", "buckeroo", "gnu"]))
    asked = ["buckeroo", "codding", "gnu", "", "\ud800", "plumless", "Zoë", "Zoe"]
    assert known.find(asked).tolist() == [3, UNKNOWN, 4, 2, UNKNOWN, 0, 1, UNKNOWN]
    assert pickle.loads(pickle.dumps(known)).row("Zoë") == 1


def test_types_and_suggestions_among_many_names(many_names):
    names = ["http/ada", "http/bob", "http/cyril", "http/dora", "http/bob"]
    known = Nodes(Names.from_strings(names), np.array([0, 0, 0, 0, 1], np.int32), ("user", "item"))
    assert known.find(["http/ada", "http/bob"], "item").tolist() == [UNKNOWN, 4]
    assert (known.has("http/bob"), known.has(("item", "http/ada"))) == (True, False)
    with pytest.raises(NbgraphError, match=r"more than one type \(user, item\)"):
        known.row("http/bob")
    with pytest.raises(NbgraphError, match="Did you mean 'http/dora'"):
        known.row("http/dorah", "user")
    with pytest.raises(NbgraphError, match="no node type 'tag'"):
        known.find(["http/bob"], "tag")


@pytest.mark.parametrize("directed", [False, True])
@pytest.mark.parametrize("by_relation", [False, True])
def test_a_hashed_holdout_keeps_its_promises(monkeypatch, directed, by_relation):
    monkeypatch.setattr(holdout, "_MOST_SORTED", 0)
    dense, sparse = (random_triples(4000, 0, nodes=count, directed=directed) for count in (60, 2500))
    sparse.relations[:] = [0, 1] + [2] * 3998

    def pairs(part):
        return {(*((s, t) if directed else sorted((s, t))), r * by_relation) for s, r, t in listed(part)}

    for graph, share in [(dense, 0.1), (sparse, 0.2), (sparse, 0.99)]:
        train, held = held_out(graph, share, 2**64 - 1, by_relation)
        assert Counter(listed(train) + listed(held)) == Counter(listed(graph))
        assert not pairs(train) & pairs(held)
        assert {*train.sources, *train.targets} == {*graph.sources, *graph.targets}
        assert set(train.relations) == {0, 1, 2} or not by_relation
        assert share > 0.5 or held.edge_count == pytest.approx(share * 4000, abs=10)
    first, again, other = (listed(held_out(dense, 0.1, seed, by_relation)[1]) for seed in (1, 1, 2))
    assert first == again != other
    with pytest.raises(NbgraphError, match="too sparse"):
        held_out(numbered(10, [0] * 9, range(1, 10)), 0.5, 0, False)


@pytest.mark.parametrize("directed", [False, True])
def test_known_edges_are_left_out_a_part_at_a_time(monkeypatch, directed):
    model, test = make_model(random_triples(150, 0, directed=directed)), random_triples(40, 1, directed=directed)

    def results():
        return rank_edges(scorer_of(model), test, [model.graph]), with_fields(model).predict(model.names, k=3)

    expected = results()
    monkeypatch.setattr(candidates, "_FEWEST_KNOWN", 30)
    with memory_budget("7k"):
        assert len(candidates.KnownEdges(embedding_of(model), [model.graph], "target").parts(test.sources)) > 3
        assert results() == expected


@pytest.mark.parametrize(
    "command",
    [
        "similar n1",
        "predict --source n1",
        "eval --edges edges.txt",
        "eval --labels labels.txt",
        "export out --format pbg",
        "plot -o out.png",
    ],
)
def test_a_model_keeps_to_the_budget_it_was_trained_under(tmp_path, monkeypatch, cli, command):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "edges.txt").write_text("n1 r0 n2\nn2 r1 n3\n")
    (tmp_path / "labels.txt").write_text("".join(f"n{i} {i % 2}\n" for i in range(14)))
    model = make_model(random_triples(50, 0))
    with_fields(model, options={**model.options, "memory": "200"}).save("model")
    name, *rest = command.split()
    assert "may use 200 bytes" in cli(name, "model", *rest, expect=2).stderr
    cli(name, "model", *rest, "--memory", "100M")
