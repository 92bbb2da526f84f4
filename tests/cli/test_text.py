"""Names are text, whatever is in them."""

import csv
import re
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import nbgraph
from nbgraph import Graph, NbgraphError
from nbgraph.cli.output import one_field
from nbgraph.io.tabular import rows

UNSAFE = "\x1b[2J\x9b\u202e\u2028\u2066"


def test_no_command_lets_a_name_drive_the_terminal(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    lines = [
        f"u{UNSAFE},i{UNSAFE},r{UNSAFE},x{UNSAFE}",
        *(f"{UNSAFE}{n % 3},{UNSAFE}{n % 5},{UNSAFE},a" for n in range(9)),
    ]
    (tmp_path / "e.csv").write_text("\n".join(lines), "utf-8")
    read = f"e.csv --header --bipartite --source-column 1 --target-column 2 --relation-column r{UNSAFE}"
    good = [f"train {read} -o m --method distmult --dim 4", f"info {read}", f"walk {read}", "info m", "predict m --all"]
    good += [f"similar m {UNSAFE}4", "score m e.csv", "eval m --edges e.csv --per-relation", "index m"]
    good += [f"explain m --source {UNSAFE}0 --target {UNSAFE}4", f"predict m --source {UNSAFE}2"]
    bad = [f"similar m {UNSAFE}0 --type none", f"similar m {UNSAFE}0", "info e.csv --header --weight-column w"]
    for command in good + bad:
        done = cli(*command.split(" "), expect=2 * (command in bad))
        assert not re.search("[\x1b\x9b\u202e\u2028\u2066]", done.stdout + done.stderr), command
        assert "\\x1b" in done.stdout + done.stderr, command


@given(st.lists(st.text("\\t\tx1b\x1b", max_size=5), unique=True))
def test_no_two_names_print_alike(names):
    assert len(set(map(one_field, names))) == len(names)


def test_the_joiners_of_other_scripts_stay():
    assert one_field("می\u200cروم\xa0👩\u200d💻") == "می\u200cروم\xa0👩\u200d💻"


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"], ids=repr)
def test_quoted_line_breaks_stay_as_they_are(tmp_path, monkeypatch, ending):
    monkeypatch.setattr(rows, "CHUNK_BYTES", 7)
    monkeypatch.setattr(rows, "HEAD_BYTES", 3)
    names = ["a\nb", "a\r\nb", "a\rb"]
    with (tmp_path / "e.csv").open("w", newline="") as file:
        csv.writer(file, lineterminator=ending, quoting=csv.QUOTE_ALL).writerows(
            [[name, "hub"] for name in names] * 100
        )
        file.flush()
        assert set(nbgraph.read_graph(tmp_path / "e.csv").names) == {*names, "hub"}
        file.write("lonely")
    with pytest.raises(NbgraphError, match="line 601"):
        nbgraph.read_graph(tmp_path / "e.csv")


@pytest.mark.parametrize("comment", ["# a b c d e f g\n", "\n"], ids=repr)
def test_leading_comments_take_little_memory(tmp_path, comment):
    count = 20_000_000 // len(comment) // (1 + 4 * (comment == "\n"))
    (tmp_path / "e.csv").write_text(comment * 50_000 + "source,target\na,b\n")
    nbgraph.read_graph(tmp_path / "e.csv")  # which loads the kernels
    (tmp_path / "e.csv").write_text(comment * count + "source,target\na,b\n")
    tracemalloc.start()
    names, peak = nbgraph.read_graph(tmp_path / "e.csv").names, tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (names, peak < 70e6) == (["a", "b"], True), peak
    (tmp_path / "e.csv").write_text(comment * 50_000 + "a,b\nc,d\ne\n")
    with pytest.raises(NbgraphError, match="line 50003"):
        nbgraph.read_graph(tmp_path / "e.csv")


def test_one_long_name_in_an_npz_is_named(tmp_path, caplog):
    model = nbgraph.train(Graph.from_edges(["x" * 9000, *map(str, range(400))], ["hub"] * 401), dim=2, walks=1)
    model.export(tmp_path / "out.npz")
    assert "the names take 14.5 MB. Export to .h5 or .parquet" in caplog.text


@pytest.mark.parametrize("rows", [10**6, 10**13, 10**30])
def test_an_npy_header_that_promises_too_much(tmp_path, rows):
    with (tmp_path / "e.npy").open("wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "<i8", "fortran_order": False, "shape": (rows, 2)})
    with pytest.raises(NbgraphError, match=r"e\.npy is damaged"):
        nbgraph.read_graph(tmp_path / "e.npy")
