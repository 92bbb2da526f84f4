"""What the tables of labels, of features and of nodes share: how they are opened, and which column has the ids."""

import os
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from nbgraph.errors import InputError
from nbgraph.io.tabular.arrow_files import ARROW_FORMATS, arrow_table, naming_arrow_failures
from nbgraph.io.tabular.formats import format_of
from nbgraph.io.tabular.headers import Row, numbers_columns, usual_width
from nbgraph.io.tabular.layout import DELIMITERS, TOP_ROWS, head_rows, sample_of, syntax_for
from nbgraph.io.tabular.reading import Place, Reading, row_place
from nbgraph.io.tabular.rows import Rows, Text, count_lines
from nbgraph.io.tabular.sample import Look, Sample
from nbgraph.io.tabular.streams import Stream, open_stream, shown_name
from nbgraph.io.tabular.table import Table, is_frame, texts_in
from nbgraph.io.tabular.words import is_thing, plain, thing_in, words
from nbgraph.io.tabular.workbooks import sheet_as_text
from nbgraph.nodes import Nodes

_FEWEST_LINES = 30  # from which to tell the layout
_SEARCHED = 4  # the first columns, in which a delimiter should set a node's name free
_ROWS_AT_ONCE = 1 << 13
_ID_WORDS = {"id", "node", "vertex", "entity", "name", "key"}


class NodeText:
    """A table of text about some nodes, whose names tell its delimiter, and a comment from a node named #python."""

    def __init__(self, text: Text, nodes: Nodes) -> None:
        while count_lines(text.head) < _FEWEST_LINES and text.widen_head():
            pass
        self.file, self._text, self._nodes, reading = text.file, text, nodes, Reading(text.file, {})
        present = [each for each in DELIMITERS if each.encode() in text.head] or [","]
        self.delimiter = text.delimiter or max(present, key=lambda each: self._fit(head_rows(reading, text, each)))
        self._syntax = syntax_for(reading, self.delimiter)
        self._head = self._without_comments(head_rows(reading, text, self.delimiter))
        self.top = [
            Row(int(self._head.lines[at]), self._head.cells(at)) for at in range(min(len(self._head), _FEWEST_LINES))
        ]

    def is_node(self, name: str) -> bool:
        return bool(self._nodes.have([name])[0])

    def header_with(self, is_heading: Callable[[str], bool]) -> int | None:
        """Find the first row, perhaps under a title, that has such a heading and no node's name below it alike."""
        width = usual_width(self.top)
        for at, (_, cells) in enumerate(self.top):
            below = {cell for row in self.top[at + 1 :] for cell in row.cells}
            if len(cells) > 1 and any(
                is_heading(cell) and cell not in below and not self.is_node(cell) for cell in cells
            ):
                return at
            if len(cells) >= width:
                break
        return None

    def sample(self, first: int, has_header: bool) -> Sample:
        """Return the rows from the `first` of the top ones on."""
        below = self.top[first - 1].line if first else 0
        width = usual_width(self.top[first:]) if self.top[first:] else 0
        header = self.top[first - 1].cells if has_header else None
        header = ["", *header] if header and len(header) == width - 1 else header  # R leaves the row names unheaded
        return sample_of(self._head, header, len(header) if header else width, below)

    def rows(self, first: int) -> Iterator[Rows]:
        for chunk in self._text.rows(self._syntax) if self.top[first:] else ():
            yield self._without_comments(chunk.where(chunk.lines >= self.top[first].line))

    def _fit(self, head: Rows) -> tuple[int, int]:
        """Count the rows in which a delimiter sets a node's name apart, and those that it splits at all."""
        split = np.flatnonzero(head.widths > 1)[:TOP_ROWS]
        found = [self._nodes.have(head.texts(column, split)) for column in range(_SEARCHED)]
        return max(int(each.sum()) for each in found), len(split)

    def _without_comments(self, rows: Rows) -> Rows:
        comments = rows.comments.copy()
        for row in np.flatnonzero(comments):
            comments[row] = not (rows.widths[row] > 1 and self.is_node(rows.fields[rows.firsts[row]]))
        return Rows(rows.file, rows.fields, rows.firsts, rows.widths, rows.lines, comments).where(~comments)


class Cells(NamedTuple):
    """A table whose cells are wanted as text."""

    file: str
    sample: Sample
    parts: Callable[[Sequence[int]], Iterator[tuple[list[list[str]], Place]]]  # of these columns


def table_in(kind: str, file: str, stream: Stream, encoding: str, nodes: Nodes) -> NodeText | Table:
    if kind in ARROW_FORMATS:
        return arrow_table(kind, stream)
    if kind == "workbook":
        return NodeText(sheet_as_text(file, stream, None, ("nodes", "labels", "features"))[1], nodes)
    if kind != "edgelist":
        raise InputError(f"{file} is {kind.upper()}. Give a table, such as CSV or Parquet.")
    return NodeText(Text(file, stream, encoding), nodes)


@contextmanager
def opened_cells(source: Any, nodes: Nodes, encoding: str, is_heading: Callable[[str], bool]) -> Iterator[Cells]:
    """Open a path or a frame. In text, a row with a cell that `is_heading` is the header."""
    if is_frame(source):
        yield _cells_of_table("the frame", Table.of_frame(source))
        return
    with open_stream(path := os.fspath(source)) as stream, naming_arrow_failures(file := shown_name(path), "a table"):
        table = table_in(format_of(file, stream, encoding), file, stream, encoding, nodes)
        yield _cells_of_table(file, table) if isinstance(table, Table) else _cells_of_text(table, is_heading)


def is_id_heading(name: str) -> bool:
    return bool(words(name)) and {*words(name)} <= _ID_WORDS


def id_column(file: str, sample: Sample, nodes: Nodes, asked: str | None, taken: Collection[int] = ()) -> int:
    """Find the column of ids: as asked, or as the header says and the nodes bear out, or else the first."""
    if asked is not None:
        return sample.column_named("--id-column", asked, file)
    free, types = [at for at in range(sample.width) if at not in taken] or [0], {*map(thing_in, nodes.type_names)}
    headed = [(at, name) for at, name in enumerate(sample.header or ()) if at in free]
    named = [at for at, name in headed if is_id_heading(name) or thing_in(name) in types - {""}]
    things = [at for at, name in headed if is_thing(name) and (plain(name).endswith("id") or at == free[0] + 1)]
    loose = [at for at in named if not {"id", "node", "vertex"} & {*words(sample.label(at))} and at != free[0]]
    index, share = [free[0]] * sample.is_added(free[0]), cache(partial(share_of_nodes, sample, nodes))
    likely = next(
        (
            own
            for own in ([at for at in named if at not in loose], free[: not index], loose, things, index)
            if any(map(share, own))
        ),
        named or free[:1],
    )
    first = max(likely, key=share)
    rivals = [at for at in likely if share(at) == share(first) and is_id_heading(sample.label(at))]
    if likely is index:
        rivals = [at for at in free[1:2] if share(at) > 0.9 and sample.variety(at) > len(sample.cells(at)) / 2]
    for rival in (at for at in rivals if sample.cells(at) != sample.cells(first) and not sample.label(at).isdecimal()):
        if sample.counts_rows(first):
            cause = f"{file}: columns {first + 1} and {rival + 1} both hold nodes, and the first counts the rows."
            raise InputError(f"{cause} Pass --id-column {rival + 1}, or --id-column {first + 1} if it has the ids.")
    return first


def share_of_nodes(sample: Sample, nodes: Nodes, column: int) -> float:
    return float(nodes.have(values).mean()) if (values := sample.values(column)) else 0.0


def _cells_of_table(file: str, table: Table) -> Cells:
    def parts(columns: Sequence[int]) -> Iterator[tuple[list[list[str]], Place]]:
        start = 0
        for part in table.parts(columns, _ROWS_AT_ONCE):
            yield list(map(texts_in, part)), row_place(file, start)
            start += len(part[0])

    return Cells(file, table.sample(), parts)


def _cells_of_text(text: NodeText, is_heading: Callable[[str], bool]) -> Cells:
    if (header := text.header_with(is_heading)) is None and text.top[1:]:
        (name, *cells), below = text.top[0].cells, text.sample(1, has_header=False)
        recurs = any(cell in below.cells(at) for at, cell in enumerate(cells, 1))
        is_numbered = numbers_columns([name, *cells]) and below.look(1) is Look.TEXT
        header = (
            0
            if cells and (not name or is_numbered or not (recurs or text.is_node(name) or text.is_node(cells[0])))
            else None
        )
    first = 0 if header is None else header + 1
    sample = text.sample(first, header is not None)

    def parts(columns: Sequence[int]) -> Iterator[tuple[list[list[str]], Place]]:
        for rows in text.rows(first):
            for row in np.flatnonzero((rows.widths > sample.width) | (rows.widths == 1)).tolist():
                if rows.widths[row] > 1 or not rows.ends_open(row, text.delimiter):
                    cause = f"{rows.place(row)}: expected {sample.width} fields, found {rows.widths[row]}."
                    raise InputError(f"{cause} Put double quotes around a field that holds the delimiter.")
            yield [rows.texts(column) for column in columns], rows.place

    return Cells(text.file, sample, parts)
