"""A table of features as text: a node's name, then its numbers."""

import re
from collections.abc import Callable, Iterator

import numpy as np

from nbgraph.errors import InputError
from nbgraph.io.tabular.columns import SAMPLE_ROWS
from nbgraph.io.tabular.fields import DecimalMarks
from nbgraph.io.tabular.headers import NUMBER, Row, plain
from nbgraph.io.tabular.layout import DELIMITERS, head_rows, syntax_for
from nbgraph.io.tabular.reading import Place, Reading
from nbgraph.io.tabular.rows import Rows, Text, count_lines

_FEWEST_LINES = 30  # from which to tell the layout
_TRUTHS = {"True": 1, "TRUE": 1, "true": 1, "False": 0, "FALSE": 0, "false": 0}
_BLANK = re.compile(r"(?i)|na|#?n/a|null|none|[-?.]")
_NAME_HEADING = re.compile(r"(node|vertex|entity|paper|user|item|gene)?(id|name|key)?")
_LARGEST = np.finfo(np.float32).max


def read_table(text: Text, is_node: Callable[[str], bool]) -> Iterator[tuple[list[str], np.ndarray, Place]]:
    """Yield runs of rows: their names, their numbers, and where each row lies."""
    while count_lines(text.head) < _FEWEST_LINES and text.widen_head():
        pass
    reading = Reading(text.file, {})
    delimiter = max(DELIMITERS, key=lambda each: _fit(head_rows(reading, text, each), is_node))
    syntax = syntax_for(reading, delimiter)
    head = _without_comments(head_rows(reading, text, delimiter), is_node)
    top = [Row(int(head.lines[row]), head.cells(row)) for row in range(min(len(head), _FEWEST_LINES))]
    first = _first_of_data(top, is_node)
    if first is None:
        cure = "Give each node a line with its name, then its numbers."
        raise InputError(f"{text.file} holds no rows of features. {cure}")
    header = top[first - 1].cells if first else []
    skipped = int(len(header) == head.widths[first] > 2 and _heads_an_index(header))
    width, numbers = int(head.widths[first]), _Numbers()
    for chunk in text.rows(syntax):
        rows = _without_comments(chunk.where(chunk.lines >= top[first].line), is_node)
        if (wrong := rows.widths != width).any():
            row = int(wrong.argmax())
            cause = f"{rows.place(row)} has {rows.widths[row]:,} fields, but line {top[first].line} has {width:,}."
            raise InputError(f"{cause} Give each node a name and the same count of numbers, with none left blank.")
        if len(rows):
            names = rows.names(skipped)
            yield [names[row] for row in range(len(rows))], numbers.parse(rows, skipped + 1, width), rows.place
    numbers.finish(semicolons=delimiter == ";")


def _fit(head: Rows, is_node: Callable[[str], bool]) -> tuple[int, int]:
    """Count the rows that a delimiter splits after a node's name, and those that it splits at all."""
    firsts = head.firsts[head.widths > 1][:SAMPLE_ROWS]
    return sum(is_node(head.fields[first]) for first in firsts), len(firsts)


def _without_comments(rows: Rows, is_node: Callable[[str], bool]) -> Rows:
    kept = ~rows.comments
    for row in np.flatnonzero(rows.comments):
        kept[row] = rows.widths[row] > 1 and is_node(rows.fields[rows.firsts[row]])  # `#python` may be a node
    return rows.where(kept)


def _first_of_data(top: list[Row], is_node: Callable[[str], bool]) -> int | None:
    """Find the first row below a title and a header. One that could be a node's is data, so its faults are told."""
    widest = max((len(row.cells) for row in top), default=0)
    for position, (_, (name, *cells)) in enumerate(top):
        numeric = [bool(NUMBER.fullmatch(cell)) or cell in _TRUTHS for cell in cells]
        if position == 0 and widest > 2 and name.isdecimal() and cells == [str(widest - 1)]:
            continue  # word2vec's count of rows and of columns
        if is_node(name):
            if any(numeric) or all(map(_BLANK.fullmatch, cells)):
                return position if widest > 1 else None
        elif len(cells) + 1 == widest > 1 and all(numeric) and name and not _counts_columns(name, cells):
            return position
    return next((position for position, row in enumerate(top) if position and len(row.cells) > 1), None)


def _counts_columns(name: str, cells: list[str]) -> bool:
    """Say whether a row heads the columns by number, as pandas and spreadsheets do."""
    counting = any(cells == list(map(str, range(start, start + len(cells)))) for start in (0, 1))
    return counting and not name.isdecimal()


def _heads_an_index(header: list[str]) -> bool:
    """Say whether pandas or R put row numbers before the names."""
    return plain(header[0]) in ("", "unnamed0") and bool(plain(header[1]) and _NAME_HEADING.fullmatch(plain(header[1])))


class _Numbers(DecimalMarks):
    def parse(self, rows: Rows, start: int, stop: int) -> np.ndarray:
        fields = rows.fields.take((rows.firsts[:, None] + np.arange(start, stop)).ravel())

        def place(at: int) -> str:
            row, column = divmod(at, stop - start)
            return f"{rows.place(row)}, column {start + column + 1}"

        values, marks = fields.numbers()
        others = np.flatnonzero(np.isnan(values))
        for word, value in _TRUTHS.items() if len(others) else ():
            values[others[fields.take(others).equal_to(word)]] = value
        if not (good := np.abs(values) <= _LARGEST).all():
            bad = int(good.argmin())
            raise InputError(
                f"{place(bad)}: {fields[bad][:40]!r} is not a finite number that float32 holds. Fill in missing "
                "values, and drop a column of text or turn it into columns of 0 and 1."
            )
        self.watch(fields, marks, place)
        return values.astype(np.float32).reshape(len(rows), -1)
