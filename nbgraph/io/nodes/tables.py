"""Opens tables that have a row for each node (labels, features and --nodes), and finds their column of ids. Also reads
a plain list of node names.
"""

import csv
import io
import os
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from nbgraph.errors import InputError, require
from nbgraph.io.tabular.binary_files import ARROW_FORMATS, arrow_table, naming_arrow_failures, sheet_as_text
from nbgraph.io.tabular.formulas import escaped_among
from nbgraph.io.tabular.headers import first_cells, is_own_header, is_thing, plain, thing_in, words
from nbgraph.io.tabular.layout import (
    DELIMITERS,
    TOP_ROWS,
    head_rows,
    numbers_columns,
    sample_of,
    syntax_for,
    top_rows,
    usual_width,
)
from nbgraph.io.tabular.reading import Place, Reading
from nbgraph.io.tabular.rows import Fields, Rows, Text, count_lines
from nbgraph.io.tabular.sample import Content, Sample
from nbgraph.io.tabular.streams import Stream, format_of, open_stream, shown_name
from nbgraph.io.tabular.table import Table, decoded, is_frame, texts_in
from nbgraph.nodes import Nodes, name_strings
from nbgraph.system.console import log

_FEWEST_LINES = 30  # from which to tell the layout
_SEARCHED = 4  # how many of the first columns are searched for node names, to choose the delimiter
_ROWS_AT_ONCE = 1 << 13
_ID_WORDS = {"id", "node", "vertex", "entity", "name", "key"}
_HEADING = re.compile(r"(node|source|target|user|customer|item|product|movie|sku)?(id|name)?s?")


class NodeText:
    """A text table with a row for each node. The graph's names show which delimiter it has, and whether a line that
    starts with #python is a comment or a node.
    """

    def __init__(self, text: Text, nodes: Nodes) -> None:
        while count_lines(text.head) < _FEWEST_LINES and text.widen_head():
            pass
        self.file, self._text, self._nodes, reading = text.file, text, nodes, Reading(text.file, {})
        self._is_ours = reading.is_results = is_own_header(first_cells(text.head))
        start = text.start.partition(b"\n")[0] if self._is_ours else text.head
        present = [each for each in DELIMITERS if each.encode() in start] or [","]
        self.delimiter = text.delimiter or max(present, key=lambda each: self._fit(head_rows(reading, text, each)))
        self._syntax = syntax_for(reading, self.delimiter)
        self._head = self._cleaned(head_rows(reading, text, self.delimiter))
        self.top = top_rows(self._head)[:_FEWEST_LINES]

    def is_node(self, name: str) -> bool:
        return bool(self._nodes.has_each([name])[0])

    def header_with(self, is_heading: Callable[[str], bool]) -> int | None:
        """Find the header in `top`: the first row with an `is_heading` cell that is no node and is not seen below."""
        width = usual_width(self.top)
        for at, (_, cells) in enumerate(self.top):
            below = {cell for row in self.top[at + 1 :] for cell in row.cells}
            headings = (cell for cell in cells if is_heading(cell) and cell not in below)
            if self._is_ours or (len(cells) > 1 and not all(map(self.is_node, headings))):
                return at
            if len(cells) >= width:
                break
        return None

    def sample(self, first: int, has_header: bool) -> Sample:
        """Sample the rows from `top[first]` on. With `has_header`, the row before that is the header."""
        below = self.top[first - 1].line if first else 0
        width = usual_width(self.top[first:]) if self.top[first:] else 0
        header = self.top[first - 1].cells if has_header else None
        header = ["", *header] if header and len(header) == width - 1 else header  # R leaves the row names unheaded
        return sample_of(self._head, header, len(header) if header else width, below)

    def rows(self, first: int) -> Iterator[Rows]:
        for chunk in self._text.rows(self._syntax) if self.top[first:] else ():
            yield self._cleaned(chunk.where(chunk.lines >= self.top[first].line))

    def _fit(self, head: Rows) -> tuple[int, int]:
        """Score a delimiter: the rows in which it yields a node's name, and then the rows that it splits at all."""
        split = np.flatnonzero(head.widths > 1)[:TOP_ROWS]
        found = [self._nodes.has_each(head.texts(column, split)) for column in range(_SEARCHED)]
        return max(int(each.sum()) for each in found), len(split)

    def _cleaned(self, rows: Rows) -> Rows:
        """Drop the comments, and the apostrophes that escape formulas."""
        if len(rows):
            fields = Fields(rows.fields.text, rows.fields.spans[rows.firsts[0] : rows.firsts[-1] + rows.widths[-1]])
            fields.spans[escaped_among(fields, self._nodes, self._is_ours), 0] += 1
        comments = rows.comments.copy()
        for row in np.flatnonzero(comments):
            comments[row] = not (rows.widths[row] > 1 and self.is_node(rows.fields[rows.firsts[row]]))
        return replace(rows, comments=comments).where(~comments)


class Cells(NamedTuple):
    """An open table of any format, whose `parts` yields the chosen columns as lists of strings."""

    file: str
    sample: Sample
    parts: Callable[[Sequence[int]], Iterator[tuple[list[list[str]], Place]]]


def table_in(kind: str, file: str, stream: Stream, encoding: str, nodes: Nodes) -> NodeText | Table:
    """Open a stream whose format is `kind` as a table of nodes, or raise if that format is no table."""
    if kind in ARROW_FORMATS:
        return arrow_table(kind, stream)
    if kind == "workbook":
        return NodeText(sheet_as_text(file, stream, None, ("nodes", "labels", "features"))[1], nodes)
    if kind != "edgelist":
        raise InputError(f"{file} is {kind.upper()}. Give a table, such as CSV or Parquet.")
    return NodeText(Text(file, stream, encoding), nodes)


@contextmanager
def opened_cells(source: Any, nodes: Nodes, encoding: str, is_heading: Callable[[str], bool]) -> Iterator[Cells]:
    """Open a path or a frame as a table. In a text file, the header is the row with a cell that passes `is_heading`."""
    if is_frame(source):
        yield _cells_of_table("the frame", Table.of_frame(source))
        return
    with open_stream(path := os.fspath(source)) as stream, naming_arrow_failures(file := shown_name(path), "a table"):
        table = table_in(format_of(file, stream, encoding), file, stream, encoding, nodes)
        yield _cells_of_table(file, table) if isinstance(table, Table) else _cells_of_text(table, is_heading)


def is_id_heading(name: str) -> bool:
    return bool(words(name)) and {*words(name)} <= _ID_WORDS


def id_column(file: str, sample: Sample, nodes: Nodes, asked: str | None, taken: Collection[int] = ()) -> int:
    """Find the node id column: the one `asked` for, else the likeliest by heading that holds nodes, else the first."""
    if asked is not None:
        return sample.column_named("--id-column", asked, file)
    free, types = [at for at in range(sample.width) if at not in taken] or [0], {*map(thing_in, nodes.type_names)}
    headed = [(at, name) for at, name in enumerate(sample.header or ()) if at in free]
    named = [at for at, name in headed if is_id_heading(name) or thing_in(name) in types - {""}]
    things = [at for at, name in headed if is_thing(name) and (plain(name).endswith("id") or at == free[0] + 1)]
    loose = [at for at in named if not {"id", "node", "vertex"} & {*words(sample.label(at))} and at != free[0]]
    index, share = [free[0]] * sample.is_index(free[0]), cache(partial(share_of_nodes, sample, nodes))
    preferred = [at for at in named if at not in loose], free[: not index], loose, things, index
    likely = next((columns for columns in preferred if any(map(share, columns))), named or free[:1])
    first = max(likely, key=share)
    rivals = [at for at in likely if share(at) == share(first) and is_id_heading(sample.label(at))]
    if likely is index:
        rivals = [at for at in free[1:2] if share(at) > 0.9 and sample.distinct(at) > len(sample.cells(at)) / 2]
    for rival in (at for at in rivals if sample.cells(at) != sample.cells(first) and not sample.label(at).isdecimal()):
        if sample.counts_rows(first):
            cause = f"{file}: columns {first + 1} and {rival + 1} both hold nodes, and the first counts the rows."
            raise InputError(f"{cause} Pass --id-column {rival + 1}, or --id-column {first + 1} if it has the ids.")
    return first


def share_of_nodes(sample: Sample, nodes: Nodes, column: int) -> float:
    return float(nodes.has_each(values).mean()) if (values := sample.values(column)) else 0.0


def _cells_of_table(file: str, table: Table) -> Cells:
    def parts(columns: Sequence[int]) -> Iterator[tuple[list[list[str]], Place]]:
        for part, place in table.located_parts(file, columns, _ROWS_AT_ONCE):
            yield list(map(texts_in, part)), place

    return Cells(file, table.sample(), parts)


def _cells_of_text(text: NodeText, is_heading: Callable[[str], bool]) -> Cells:
    if (header := text.header_with(is_heading)) is None and text.top[1:]:
        (name, *cells), below = text.top[0].cells, text.sample(1, has_header=False)
        recurs = any(cell in below.cells(at) for at, cell in enumerate(cells, 1))
        is_numbered = numbers_columns([name, *cells]) and below.content(1) is Content.TEXT
        is_data = recurs or text.is_node(name) or any(map(text.is_node, cells[:1]))
        header = 0 if cells and (not name or is_numbered or not is_data) else None
    first = 0 if header is None else header + 1
    sample = text.sample(first, header is not None)

    def parts(columns: Sequence[int]) -> Iterator[tuple[list[list[str]], Place]]:
        for rows in text.rows(first):
            for row in np.flatnonzero((rows.widths > sample.width) | (rows.widths == 1)).tolist():
                if rows.widths[row] > 1 or not rows.cut[row]:
                    cause = f"{rows.place(row)}: expected {sample.width} fields, found {rows.widths[row]}."
                    raise InputError(f"{cause} Put double quotes around a field that holds the delimiter.")
            yield [rows.texts(column) for column in columns], rows.place

    return Cells(text.file, sample, parts)


def read_names(path: str, nodes: Nodes) -> list[str]:
    """Read node names from a text file with one a line, or from a Parquet file of one column. A line that is not
    exactly a node's name may be a comment, a header or a quoted field.
    """
    if Path(path).suffix.lower() == ".parquet":
        return _from_parquet(path)
    names = _from_text(path, nodes)
    if names and not nodes.has(names[0]) and _is_heading(names, nodes):
        log.info("Took the first line of %s, %r, for a header.", shown_name(path), names.pop(0))
    return names


def _from_text(path: str, nodes: Nodes) -> list[str]:
    try:
        with open_stream(path) as stream:
            text = io.StringIO(stream.whole().decode("utf-8-sig"), newline=None)
    except UnicodeDecodeError as error:
        raise InputError(f"{shown_name(path)} is not UTF-8 text. Save it as UTF-8.") from error
    lines = [line.removesuffix("\n") for line in text if line.strip()]
    known = zip(lines, nodes.has_each(lines, or_display_name=True), strict=True)
    kept = [(line, is_known) for line, is_known in known if is_known or line[0] != "#"]
    names = [line if is_known else _only_field(path, line, nodes) for line, is_known in kept]
    if any(name.startswith("'") for name in names):
        for at in escaped_among(Fields.from_strings(names), nodes, may_be_ours=False):
            names[at] = names[at][1:]
    return names


def _only_field(path: str, line: str, nodes: Nodes) -> str:
    delimiter = max("\t;,", key=line.count)
    fields = next(csv.reader([line[: csv.field_size_limit()]], delimiter=delimiter, skipinitialspace=True))
    if len(fields := [field.strip() for field in fields if field.strip()]) == 1:
        return fields[0]
    if nodes.has_each(fields, or_display_name=True).any():
        raise InputError(f"{shown_name(path)} has several columns, as in {line[:60]!r}. Give one name a line.")
    return line


def _from_parquet(path: str) -> list[str]:
    parquet = require("pyarrow.parquet", "pyarrow", "Reading Parquet")
    try:
        table = parquet.read_table(path)
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read {path} as Parquet: {error}") from error
    columns = [name for name in table.column_names if not name.startswith("__index_level_")]
    if len(columns) != 1:
        raise InputError(f"{path} has the columns {', '.join(columns)}. Give it one column of names.")
    names = decoded(table[columns[0]].combine_chunks()).to_numpy(zero_copy_only=False)
    return name_strings(names, f"{path}: {columns[0]}")


def _is_heading(names: list[str], nodes: Nodes) -> bool:
    word = plain(names[0])
    over_numbers = len(names) > 1 and not names[0].isdecimal() and all(name.isdecimal() for name in names[1:])
    return over_numbers or bool(_HEADING.fullmatch(word)) or word in map(plain, nodes.type_names)
