"""The reader's kernels against slow, obvious twins: the csv module, a dict, float and str."""

import csv
import io
import math
from itertools import dropwhile
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nbgraph.io.edges import reader as numbering
from nbgraph.io.edges.reader import Numbering, Sink
from nbgraph.io.tabular import rows
from nbgraph.io.tabular.kernels import Syntax
from nbgraph.io.tabular.rows import Fields
from nbgraph.system.parallel import using_threads


def tokenized(text, delimiter, chunk):
    with patch.object(rows, "CHUNK_BYTES", chunk), patch.object(rows, "HEAD_BYTES", chunk), using_threads(6):
        chunks = rows.Text("file", io.BytesIO(text.encode()), "utf-8").rows(Syntax(ord(delimiter)))
        return [(part.lines[row], part.cells(row)) for part in chunks for row in range(len(part))]


def by_csv_module(text, delimiter):
    reader, found, line = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter), [], 1
    for cells in reader:
        while cells and not cells[-1]:
            cells.pop()
        found += [(line, cells)] if cells else []
        line = reader.line_num + 1
    return found


@pytest.mark.parametrize("delimiter", [",", ";", "\t"])
@given(data=st.data(), ending=st.sampled_from(["\n", "\r\n", "\r"]), quote_all=st.booleans(), chunk=st.integers(1, 40))
def test_rows_match_the_csv_module_wherever_chunks_end(delimiter, data, ending, quote_all, chunk):
    cell = st.text('ab,;\t"# é東😀' + "\n" * (delimiter != "\t"), max_size=6)
    table = data.draw(st.lists(st.lists(cell if quote_all else cell.map(str.strip), max_size=4), max_size=8))
    lines = []
    for cells in table:
        line = io.StringIO()
        csv.writer(line, delimiter=delimiter, quoting=csv.QUOTE_ALL if quote_all else csv.QUOTE_MINIMAL).writerow(cells)
        lines.append(line.getvalue().removesuffix("\r\n"))
    text = ending.join(lines) + ending * data.draw(st.booleans())
    assert tokenized(text, delimiter, chunk) == by_csv_module(text, delimiter)


@given(st.text("ab,é \t\n", max_size=60), st.integers(1, 20))
def test_runs_of_blanks_match_split(text, chunk):
    expected = [(number, line.split()) for number, line in enumerate(text.split("\n"), 1) if line.split()]
    assert tokenized(text, " ", chunk) == expected


@given(st.lists(st.lists(st.text("a:é", min_size=1, max_size=4), min_size=1, max_size=3), max_size=5))
def test_a_long_delimiter_matches_split(table):
    lines = ["::".join(cells) for cells in table]
    found = rows.split("file", "".join(line + "\n" for line in lines).encode(), Syntax(ord(":"), rest=ord(":")))[0]
    expected = [list(dropwhile(lambda cell: not cell, line.split("::")[::-1]))[::-1] for line in lines]
    assert [found.cells(row) for row in range(len(found))] == list(filter(None, expected))


def fields(strings):
    return Fields.from_strings(strings)


@given(st.lists(st.lists(st.tuples(st.integers(0, 26), st.text("xyé", min_size=1, max_size=2)), max_size=90)))
def test_numbering_matches_a_dict_as_the_table_grows(batches):
    """The names differ only at their ends, on both sides of the length that a slot holds."""
    table, twin = Numbering(), {}
    with patch.object(numbering, "_STEP", 70):
        for batch in batches:
            names = ["x" * length + end for length, end in batch]
            assert table.ids(fields(names)).tolist() == [twin.setdefault(name, len(twin)) for name in names]
    assert table.names().tolist() == list(twin)


def test_long_names_whose_short_hashes_collide_stay_apart():
    """A slot keeps 24 bits of a long name's hash, so the bytes must be compared too."""
    table = Numbering()
    table.ids(fields(["a long name, number 1"]))
    table.names().data[-1] = ord("2")  # the slot still matches "number 1", and its bytes no longer do
    assert table.ids(fields(["a long name, number 1"])).tolist() == [1]


def test_many_names():
    numbers = np.random.default_rng(0).integers(10**5, size=300_000) ** 3
    distinct, firsts, inverse = np.unique(numbers, return_index=True, return_inverse=True)
    table = Numbering()
    assert np.array_equal(table.ids(Fields.from_integers(numbers)), firsts.argsort().argsort()[inverse])
    assert table.names().tolist() == list(map(str, distinct[firsts.argsort()]))


def by_float(text):
    try:
        return float(text.replace(",", "."))
    except ValueError:
        return math.nan


@given(st.lists(st.text("0123456789.,+-eEx", max_size=4) | st.floats(1e-37, 1e38).map(repr), min_size=1, max_size=40))
def test_numbers_match_float(texts):
    np.testing.assert_allclose(fields(texts).numbers()[0], list(map(by_float, texts)), rtol=1e-13)


@given(st.lists(st.integers(-(2**63), 2**63 - 1) | st.integers(-11, 101)))
def test_integers_are_spelled_as_str_does(numbers):
    spelled = Fields.from_integers(np.array(numbers, np.int64))
    assert [spelled[field] for field in range(len(spelled))] == list(map(str, numbers))


def test_the_sink_weighs_edges_without_weights_as_one():
    sink, ids = Sink(), np.zeros(1, np.int32)
    for weights in ({}, {"weights": np.float32([5])}, {}):
        sink.add({"sources": ids, "targets": ids, **weights})
    assert sink.columns()["weights"].tolist() == [1, 5, 1]
