"""What nbgraph writes, it reads back as the same names; and further edges are read as the training edges were."""

import csv
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import nbgraph
from helpers.exports import model as made_by_hand
from helpers.reading import edges, table, typed_edges
from nbgraph.api.graphs import read_for
from nbgraph.errors import InputError
from nbgraph.io.export.formats import export
from nbgraph.io.export.text import write_edge_lists, write_records
from nbgraph.io.nodes.features import read_features
from nbgraph.io.nodes.labels import read_labels
from nbgraph.io.nodes.node_table import read_node_table
from nbgraph.io.nodes.tables import read_names
from nbgraph.io.tabular.sample import NUMBER
from nbgraph.model import Embedding
from nbgraph.search.names import in_rows_of

ODD = [
    "=1+2",
    "'=1+2",
    "@i5",
    "'tis",
    "#a",
    "% b",
    " c ",
    "NA",
    "007",
    "-1",
    "source",
    "target",
    "name",
    "{}",
    '"',
    "[[",
]
TEXT = st.sampled_from(ODD) | st.text("'=-@#a1 ,;|\t\"é\ufeff", min_size=1, max_size=4)
NAMES = st.lists(TEXT | st.just("a\nb"), min_size=2, max_size=6, unique=True)
BOUGHT = [(user, (user * 3 + step * step) % 11) for user in range(8) for step in range(4)]


def untrained(graph):
    return Embedding(graph, np.zeros((graph.node_count, 1), np.float32), {"method": "deepwalk"}, {})


def facts(graph):
    return typed_edges(graph), graph.relations is not None and [graph.relation_names[at] for at in graph.relations]


def formulas_in(path):
    with path.open(newline="", encoding="utf-8") as file:
        cells = [cell for row in csv.reader(file, delimiter="," if path.suffix == ".csv" else "\t") for cell in row]
    return [cell for cell in cells if cell.lstrip().startswith(("=", "@", "-")) and not NUMBER.fullmatch(cell)]


@settings(max_examples=25)
@given(st.lists(TEXT, min_size=2, max_size=6, unique=True), st.integers(0, 2), st.booleans(), st.booleans())
@example(["source", "target"], 0, False, False)
@example(["source", "target"], 0, False, True)
@example(["\ufeffa", "b"], 0, False, False)
@example(["to", "from"], 1, False, True)
@example(["=1+2", "'=1+2"], 1, True, True)
def test_a_split_reads_back(names, typing, has_relations, wants_header):
    turned = names[1:] + names[:1]
    types = [None, tuple(names[:2]), (turned, turned)][typing]
    graph = nbgraph.Graph.from_edges(names, turned, relations=names if has_relations else None, types=types)
    with tempfile.TemporaryDirectory() as folder:
        flags = write_edge_lists({(path := Path(folder, "train.tsv")): graph}, wants_header, force=False)
        pairs = (each[2:].replace("-", "_").partition(" ") for each in flags)
        read = nbgraph.read_graph(path, **{name: value or True for name, _, value in pairs})
        assert not formulas_in(path)
    assert edges(read) == edges(graph)
    assert facts(read) == facts(graph) or read.nodes.type_names == ("source", "target")  # which no header names


@settings(max_examples=30)
@given(NAMES, st.sampled_from([".csv", ".tsv"]))
@example(ODD, ".csv")
def test_results_and_exports_read_back(names, suffix):
    turned, own = names[1:] + names[:1], np.array(names, object)
    graph = nbgraph.Graph.from_edges(names, turned, relations=names, types=(turned, turned))
    columns = {"source": own, "relation": own, "target": np.roll(own, -1), "source_type": np.roll(own, -1)}
    columns |= {"target_type": np.roll(own, -1), "score": -np.ones(len(own)), "rank": np.arange(len(own))}
    plain = made_by_hand(names)
    named = replace(plain, graph=replace(plain.graph, nodes=replace(plain.nodes, display_names=plain.nodes.names)))
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, name + suffix) for name in ("shown", "vectors", "named", "classes")]
        write_records([columns], paths[0], False, False)
        export(plain, paths[1])
        export(named, paths[2])
        write_records([{"node": own, "label": own + " ", "confidence": np.ones(len(own))}], paths[3], False, False)
        assert not any(map(formulas_in, paths))
        assert facts(nbgraph.read_graph(paths[0])) == facts(read_for(untrained(graph), paths[0], {})) == facts(graph)
        assert np.array_equal(read_features(paths[1], plain.nodes).matrix[:, :3], plain.vectors)
        nodes = read_node_table(paths[2], plain.nodes, "utf-8").nodes
        assert nodes.names.tolist() == nodes.display_names.tolist() == names
        labels = read_labels(paths[3], plain.nodes)
        assert [labels.label_names[at][:-1] for at in labels.truth.argmax(1)] == names


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("'=x\t'tis\n''=x\t'@y\n", [("=x", "'tis"), ("'=x", "@y")]),
        ("'=x\t'tis\n=x\t'@y\n", [("'=x", "'tis"), ("=x", "'@y")]),
        ("source,target\n'=x,a\n", [("'=x", "a")]),
    ],
)
def test_a_file_from_elsewhere_keeps_its_apostrophes(write, text, expected):
    assert edges(nbgraph.read_graph(write(text))) == expected


def test_each_file_of_a_run_and_the_model_tell_whether_names_are_escaped(write):
    files = [write("'=x\ta\n", "ours"), write("=x\t'=x\n", "theirs")]
    assert edges(nbgraph.read_graph(files)) == [("=x", "a"), ("=x", "'=x")]
    for name in "'=x", "=x":
        model = untrained(nbgraph.Graph.from_edges([name], ["a"]))
        assert edges(read_for(model, files[0], {})) == edges(read_for(model, write("'=x,a\n"), {})) == [(name, "a")]
        assert read_names(str(write("source\n'=x\n")), model.nodes) == [name]


@pytest.mark.parametrize("suffix", ["csv", "tsv", "parquet"])
def test_what_was_shown_is_filtered_whatever_flags_training_needed(cli, write, tmp_path, suffix):
    bought = write(table("", [(1, f"@é{item}", f"=u{user}") for user, item in BOUGHT], ";").encode("cp1252"))
    flags = "--no-header --delimiter ; --encoding cp1252 --source-column 3 --target-column 2 --weight-column 1"
    cli("train", bought, "-o", tmp_path / "m", *flags.split(), "--bipartite", "--dim", 4, "--epochs", 1)
    cli("predict", tmp_path / "m", "--all", "-k", 2, "-o", shown := tmp_path / f"shown.{suffix}")
    ask = "predict", tmp_path / "m", "--source", "=u0"
    assert cli(*ask, "--filter", shown).stdout.splitlines() == cli(*ask).stdout.splitlines()[2:]


@pytest.mark.parametrize("header", ["user_id,id", "user1,user2", "who,whom"])
def test_types_that_are_named_by_a_header_decide_its_columns(write, header):
    model = untrained(nbgraph.Graph.from_edges([1, 2], [2, 1], types=header.split(",")))
    turned = ",".join(header.split(",")[::-1])
    for later in write(f"{header}\n1,x\n", "a"), write(f"{turned}\nx,1\n", "b"):
        assert typed_edges(read_for(model, later, {})) == [tuple(zip(header.split(","), "1x", strict=True))]


def test_a_bare_heading_does_not_take_the_other_ends_type(write):
    model = untrained(nbgraph.Graph.from_edges([1, 2], [2, 1], types=("user", "item")))
    later = in_rows_of(model, read_for(model, write("user_id,id\n1,2\n"), {}))
    assert typed_edges(later) == [(("user", "1"), ("item", "2"))]


def test_a_training_heading_gives_way_to_words_that_name_both_ends(write):
    model = untrained(nbgraph.Graph.from_edges([1, 2], [2, 1], types=("user_id", "id")))
    assert edges(read_for(model, write("id,user_id,item_id\n77,1,2\n"), {})) == [("1", "2")]


def test_weights_are_not_dropped_to_get_past_a_fault(write):
    reading = {"weight_column": "stars", "min_weight": 4, "delimiter": ";"}
    model = untrained(nbgraph.read_graph(write("from;to;stars\na;b;5\n"), **reading))
    assert edges(read_for(model, write("from,to,stars\na,c,1\na,d,5\n"), {})) == [("a", "d", 5)]
    assert edges(read_for(model, write("from;to\na;c\n"), {})) == [("a", "c")]
    with pytest.raises(InputError, match="line 3"):
        read_for(model, write("from;to;stars\na;c;1\na;d;?\n"), {})


def test_whole_floats_are_whole_numbers(write, tmp_path):
    frame = pd.DataFrame({"source": [17851.0, 12345678901.0], "target": ["007", "a"]})
    frame.to_parquet(tmp_path / "e.parquet")
    sources = [write(frame.to_csv(index=False)), tmp_path / "e.parquet", frame, frame.astype(object)]
    for source in sources:
        assert edges(nbgraph.read_graph(source)) == [("17851", "007"), ("12345678901", "a")]
    assert edges(nbgraph.Graph.from_edges(frame.source, frame.target)) == edges(nbgraph.read_graph(frame))
    both = [write("17851.0,a\nguest,a\n", "one"), write("17851,a\n", "two")]
    assert nbgraph.read_graph(both).names == ["17851", "a", "guest"]
    assert nbgraph.read_graph(write("1.0,2\n2.0,1\n2,3\n")).names == ["1", "2", "3"]


@pytest.mark.parametrize("text", ["1.0,1.5\n1.50,1\n", "1.0,1.5\n2.0,1.50\n", "7,a\n7.0,b\n007,c\n", "7.0,a\nb,c\n"])
def test_versions_and_codes_keep_their_names(write, text):
    assert nbgraph.read_graph(write(text)).names == text.replace(",", " ").split()


@pytest.mark.parametrize(("stored", "later"), [("17851.0", "17851"), ("17851", "17851.0")])
def test_either_spelling_finds_a_node(write, stored, later):
    model = untrained(nbgraph.Graph.from_edges([stored], ["a"]))
    assert model.nodes.row(later) == 0
    assert edges(in_rows_of(model, read_for(model, write(f"{later},a\n"), {}))) == [(stored, "a")]
    assert read_labels(write(f"id,label\n{later},x\n"), model.nodes).rows.tolist() == [0]
    assert read_features(write(f"id,age\n{later},3\n"), model.nodes).given.tolist() == [True, False]
    assert not nbgraph.Graph.from_edges([stored], ["17851.5"]).nodes.has(later)
