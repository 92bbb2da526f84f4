"""Raw exports: read rightly, or stopped with a question whose first answer reads them rightly."""

import json
import shlex
from dataclasses import replace

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import nbgraph
from helpers.reading import NUMBERS, PAIRS, advised, edges, table
from nbgraph import NbgraphError, read_graph
from nbgraph.graph import summary

QUICK = {"method": "deepwalk", "dim": 4, "epochs": 1, "threads": 1, "seed": 0}
DRAWN = np.random.default_rng(0).integers(1, [20, 20, 6], size=(60, 3)).tolist()
ENDS = [(str(a), str(b)) for a, b, _ in DRAWN]
BOUGHT = [(f"u{n % 4}", f"i{n % 7}") for n in range(12)]


def test_the_exports_that_are_text_tables(inputs, cli):
    cases = [json.loads(line) for line in (inputs / "exports" / "expected.jsonl").read_text("utf-8").splitlines()]
    cases = [case for case in cases if case["file"].endswith((".csv", ".tsv", ".txt", ".data"))]
    assert cases
    for case in cases:
        ask = "info", inputs / "exports" / case["file"], *case["args"], "--json"
        done = cli(*ask, expect=2 * ("or_says" in case))
        if "or_says" in case:
            assert any(phrase in done.stderr for phrase in case["or_says"]), case
            offers = [line.split("    (")[0] for line in done.stderr.splitlines() if line.startswith("  --")]
            done = cli(*ask, *shlex.split(offers[0] if offers else "--comment none"))
        found = json.loads(done.stdout)
        assert {key: found[key] for key in found.keys() & case} == {key: case[key] for key in found.keys() & case}, case


ASKED = {
    "time steps": ("payer,payee,start,end", [(a, b, n // 6, n // 6 + w) for n, (a, b, w) in enumerate(DRAWN)], ENDS),
    "years": ("who,whom,from,to", [(a, b, 1990 + w, 2000 + a) for a, b, w in DRAWN], ENDS),
    "branches": ("from,payer,to,payee", [(f"b{a % 3}", a, f"b{b % 3}", b) for a, b, _ in DRAWN], ENDS),
    "seconds between": ("who,when,what", [(a, 30 * n, b) for n, (a, b) in enumerate(BOUGHT)], BOUGHT),
    "seconds": ("", [(a, b, 7 * n) for n, (a, b, _) in enumerate(DRAWN)], ENDS),
    "seconds in any order": ("", [(a, b, n * 7919 % 86400) for n, (a, b, _) in enumerate(DRAWN)], ENDS),
    "categories from 0": ("", [(a, b, w - 1) for a, b, w in DRAWN], ENDS),
    "codes": ("", [(a, b, 100 * w + 1) for a, b, w in DRAWN], ENDS),
    "the targets' categories": ("", [(a, b, b % 4 + 1) for a, b, _ in DRAWN], ENDS),
    "labels": ("source,target,label", [(*NUMBERS[1], 0), (*NUMBERS[2], 1)], [("2", "3", 1)]),
    "signed labels": ("source,target,label", [(*NUMBERS[1], -1), (*NUMBERS[2], 1)], [("2", "3", 1)]),
    "true and false": ("source,target,label", [(*NUMBERS[1], False), (*NUMBERS[2], True)], [("2", "3", 1)]),
    "false rows last": ("source,target,label", [("a", "b", n < 1001) for n in range(1010)], [("a", "b", 1)] * 1001),
    "null, far down": ("source,target", [*ENDS * 20, *[("null", 1)] * 100], ENDS * 20),
}


@pytest.mark.parametrize("case", ASKED)
def test_the_first_answer_is_right_for_text_frames_and_parquet(write, tmp_path, case):
    header, rows, expected = ASKED[case]
    frame = pd.DataFrame(rows, columns=header.split(",") if header else None)
    sources = [write(table(header, rows)), frame]
    if header:
        frame.astype({"source": str, "target": str} if "null" in case else {}).to_parquet(tmp_path / "e.parquet")
        sources.append(tmp_path / "e.parquet")
    for source in sources:
        with pytest.raises(NbgraphError, match="more than one way") as stop:
            read_graph(source)
        graph = read_graph(source, **advised(stop.value)[0])
        assert edges(graph) == expected


@pytest.mark.parametrize(
    ("header", "time"),
    [("", True), ("taster,wine,stars,time", True), ("user_id,wine_id,n", False), ("user_id,id,n", False)],
)
def test_numbers_that_may_count_two_things(write, header, time):
    path = write(table(header, ((*row, *[10**9 + n] * time) for n, row in enumerate(DRAWN))))
    with pytest.raises(NbgraphError, match="share numbers") as stop:
        read_graph(path)
    graphs = [read_graph(path, **each) for each in advised(stop.value)]
    ways = [(2, True), (0, True)] * (not header) + [(2, bool(header) and time), (0, bool(header) and time)]
    assert [(len(graph.nodes.type_names), graph.times is not None) for graph in graphs] == ways


def test_a_first_row_is_doubted_only_if_the_whole_file_never_names_it_again(write):
    rows = [("caller", "callee"), *PAIRS * 80, ("x", "y")]
    rows = [*rows[:2], ("v", "w"), *rows[2:]]
    with pytest.raises(NbgraphError, match="never come again"):
        read_graph(write(table("", rows)))
    assert read_graph(write(table("", [*rows, ("callee", "elm")]))).edge_count == len(rows) + 1


@pytest.mark.parametrize(
    ("header", "rows", "types"),
    [
        ("", BOUGHT, ["source", "target"]),
        ("from,to", BOUGHT, ["from", "to"]),
        ("user,item", BOUGHT[:2], ["user", "item"]),
        ("", BOUGHT[:5], []),
        ("gene1,gene2", BOUGHT, []),
        ("", [("hub", f"n{n}") for n in range(20)], []),
        ("", [(2 * n, 2 * n + 1) for n in range(20)], []),
        ("", [*BOUGHT, ("i0", "i1")], []),
    ],
)
def test_ends_that_share_no_name(write, header, rows, types):
    assert summary(read_graph(write(table(header, rows))))["types"] == types
    assert summary(read_graph(write(table(header, rows)), bipartite=False))["types"] == []


def test_rows_that_lack_an_end_are_left_out_and_counted(write, notes):
    rows = [("a", "b", 1), ("", "c", 2), ("d", None, None), ("-", "e", 3), ("b", "f", 4)]
    columns = dict(zip(("source", "target", "weight"), map(list, zip(*rows, strict=True)), strict=True))
    text = write(pd.DataFrame(columns).to_csv(index=False))
    for source in text, pd.DataFrame(columns), pl.DataFrame(columns), pa.table(columns):
        notes.clear()
        graph = read_graph(source, missing="-")
        assert (edges(graph), graph.names) == ([("a", "b", 1), ("b", "f", 4)], ["a", "b", "f"])
        assert "left out 3 rows" in notes.text
    with pytest.raises(NbgraphError, match="row 3"):
        read_graph(pd.DataFrame({"source": ["a", None, "c"], "target": "b", "weight": [1, 1, -1]}))
    with pytest.raises(NbgraphError, match="--missing does not apply"):
        read_graph(write("a b c\n", "g.adjlist"), missing="NA")


@pytest.mark.parametrize(
    ("content", "is_spare"),
    [
        ("source,target\na,b\nb,c,checked\n", True),
        ("a\tb\nb\tc\tsince\t1992\na\tb\n", True),
        ("a b\nb New York\na b\n", False),
        ("a\tb\nb\tc\ta\na\tb\n", False),
        ("1,2\n2,3,0.5\n1,2\n", False),
        ("source,target,weight\na,b,1\nb,c,1,5\n", False),
    ],
)
def test_longer_rows(write, content, is_spare):
    if is_spare:
        assert edges(read_graph(write(content)))[:2] == [("a", "b"), ("b", "c")]
    else:
        with pytest.raises(NbgraphError, match="fields, not"):
            read_graph(write(content))


def test_a_resumed_run_reads_its_edges_with_no_question(write, tmp_path):
    timed = [(a, b, 1 + n) for n, (a, b, _) in enumerate(DRAWN)]
    for name, rows in ("timed", timed), ("bought", BOUGHT):
        path, types = write(table("", rows), name), ("source", "target") if name == "bought" else ()
        graph = read_graph(path, **{"weight_column": 3} if name == "timed" else {})
        nbgraph.train(replace(graph, reading={}), output=tmp_path / f"{name}.m", **QUICK)
        model = nbgraph.train(path, output=tmp_path / f"{name}.m", resume=True, epochs=2)
        assert model.graph.nodes.type_names == types
        assert len(model.update(path)) == len(model)


def test_false_rows_are_scored_but_not_split_or_added(write, cli, tmp_path):
    nbgraph.train(write(table("", PAIRS)), output=tmp_path / "m", **QUICK)
    shown = write(table("source,target,label", ((*pair, n % 2) for n, pair in enumerate(PAIRS))), "shown.csv")
    assert len(cli("score", tmp_path / "m", shown).stdout.splitlines()) == len(PAIRS)
    for use in nbgraph.split, nbgraph.load(tmp_path / "m").update:
        with pytest.raises(NbgraphError, match="which rows are edges"):
            use(shown)


def test_a_split_gives_the_flags_that_read_its_names_alike(write, cli, tmp_path):
    rows = [(("NA", "EU", "AS")[n % 3], f"p{n % 11}") for n in range(33)]
    flags = "--no-bipartite", "--missing", "none"
    assert " ".join(flags) in cli("split", write(table("", rows)), "-o", tmp_path / "parts", *flags).stdout


def test_recboles_table_of_items(write):
    bought = write(table("user_id:token,item_id:token", [(1, 1), (1, 2)], "\t"), "ml.inter")
    items = [(1, "Toy Story", 1995, "Animation Comedy"), (2, "GoldenEye", 1995, "Action")]
    header = "item_id:token,movie_title:token_seq,release_year:token,class:token_seq"
    graph = read_graph(bought, nodes=write(table(header, items, "\t"), "ml.item"))
    assert graph.nodes.display_names.tolist() == ["", "Toy Story", "GoldenEye"]
