"""Tells from the start of a text file how it is laid out: delimiter, comments, title and header."""

import re
from dataclasses import dataclass

import numpy as np

from nbgraph.cpu.tokenize import NO_BYTE, Syntax
from nbgraph.errors import InputError, OptionError
from nbgraph.io.tabular.columns import SAMPLE_ROWS, Sample
from nbgraph.io.tabular.headers import NUMBER, Row, find_header, named_roles, names_both_ends, usual_width
from nbgraph.io.tabular.reading import NONE, Reading
from nbgraph.io.tabular.rows import MAX_COLUMNS, Rows, Text, count_lines, split

# In order of preference: names often hold spaces, and a file with semicolons often holds commas.
DELIMITERS = {"\t": "tab", ";": "semicolon", ",": "comma", "|": "bar", " ": "space"}
_ENOUGH_BYTES = 1 << 20  # of a head that has some rows
_ATTRIBUTES = re.compile(rb"([ \t,;|]) *\{('.*)?\}[ \t]*$")


@dataclass(frozen=True)
class Layout:
    syntax: Syntax
    sample: Sample
    header_line: int  # 0 with no header
    comments: list[str]  # those above the first row


def syntax_for(reading: Reading, delimiter: str, attributes: bool = False) -> Syntax:
    marks = reading.given.get("comment", "#%")
    marks = "" if marks == NONE else marks
    if len(marks) > 2 or not marks.isascii() or set(marks) & set(' \t\r\n"'):
        allowed = "one or two ASCII characters, each a mark of its own, or none"
        raise OptionError(f"--comment must be {allowed}, not {marks!r}.")
    first, second = ([ord(mark) for mark in marks if mark != delimiter] + [NO_BYTE, NO_BYTE])[:2]
    return Syntax(ord(delimiter), first, second, attributes)


def asked_delimiter(reading: Reading) -> str | None:
    given = reading.options.delimiter
    if given is None:
        return None
    delimiter = {"\\t": "\t", **{word: mark for mark, word in DELIMITERS.items()}}.get(given.casefold(), given)
    if len(delimiter) != 1 or not delimiter.isascii() or delimiter in '"\r\n\0':
        raise OptionError(f"--delimiter must be tab, space or one ASCII character other than a quote, not {given!r}.")
    return delimiter


def find_layout(reading: Reading, text: Text, delimiter: str | None = None) -> Layout:
    _widen_past_comments(reading, text)
    before_attributes = _delimiter_before_attributes(text)
    delimiter = asked_delimiter(reading) or delimiter or before_attributes or find_delimiter(reading, text)
    syntax = syntax_for(reading, delimiter, attributes=before_attributes is not None)
    head = split(text.file, text.head, syntax, text.head_line)[0]
    rows = _sampled(head)
    if not rows:  # reading on will find why
        return Layout(syntax, Sample(None, [], 2), 0, [])
    _refuse_other_tables(reading, [row.cells for row in rows])
    remarks = np.flatnonzero(head.comments & (head.lines < rows[0].line))
    comments = _listed(head, remarks[-SAMPLE_ROWS:])
    position = None if syntax.attributes else find_header(reading, rows)
    if position is None:
        header = _commented_header(reading, comments, usual_width(rows))
    else:
        header, rows = rows[position], rows[position + 1 :]
        reading.remarks += [f"skipped a title above the header on line {header.line}"] if position else []
    width = len(header.cells) if header else usual_width(rows)
    sample = Sample(header.cells if header else None, [row.cells for row in rows], width)
    return Layout(syntax, sample, header.line if header else 0, [" ".join(row.cells) for row in comments])


def _widen_past_comments(reading: Reading, text: Text) -> None:
    """Get enough rows into the head, but of a long run of comments above them only the last."""
    while True:
        head = head_rows(reading, text, " ")
        rows = np.flatnonzero(~head.comments)
        if (above := rows[0] if len(rows) else len(head)) > 2 * SAMPLE_ROWS:
            text.set_aside(int(head.lines[above - SAMPLE_ROWS]))
        elif len(head) == 0 and not text.head.strip():
            text.set_aside(text.head_line + count_lines(text.head))
        if len(rows) >= SAMPLE_ROWS or (len(rows) and len(text.head) > _ENOUGH_BYTES) or not text.widen_head():
            return


def _refuse_other_tables(reading: Reading, rows: list[list[str]]) -> None:
    top, width = rows[0], len(rows[0])
    if max(map(len, rows)) > MAX_COLUMNS:
        cause = f"{reading.file} has more than {MAX_COLUMNS:,} columns, but an edge list has one edge a line."
        raise InputError(f"{cause} An adjacency list needs --input-format adjlist.")
    if width < 4 or len(rows) != min(width, SAMPLE_ROWS) or "source_column" in reading.given:
        return
    labelled = [row[0] for row in rows[1:]] == top[1 : len(rows)]
    bare = all(len(row) == width and re.fullmatch(r"0\b[.0e+]*", row[at]) for at, row in enumerate(rows))
    if labelled or bare:
        cause = f"{reading.file} looks like an adjacency matrix. Write it with one edge a row, or use Graph.from_scipy."
        raise InputError(f"{cause} If it is an edge list, say so with --source-column 1.")


def find_delimiter(reading: Reading, text: Text) -> str:
    tables = {mark: [row.cells for row in _sampled(head_rows(reading, text, mark))] for mark in DELIMITERS}
    shares = {delimiter: sum(len(row) > 1 for row in rows) / max(len(rows), 1) for delimiter, rows in tables.items()}
    headed = (mark for mark, rows in tables.items() if shares[mark] and any(map(names_both_ends, rows[:10])))
    usual = (mark for mark, share in shares.items() if share > 0.5)
    delimiter = next(headed, " ")
    if delimiter == " ":
        delimiter = next(usual, max(shares, key=shares.__getitem__) if any(shares.values()) else " ")
    rows, spaced = tables[delimiter], tables[" "]
    if len(set(map(len, spaced))) == 1:
        if delimiter == "\t" and _aligned_by_blanks(rows):
            return " "
        if delimiter == "," and all(_has_decimal_comma_only(row) for row in spaced[1:] or spaced):
            return " "
    return delimiter


def _aligned_by_blanks(rows: list[list[str]]) -> bool:
    """Say whether tabs are only one kind of blank here: some rows have spaces instead, or several tabs together."""
    tabbed = [row for row in rows if len(row) > 1]
    uneven = any(len(row) == 1 for row in rows[1:]) or any("" in row[:2] for row in tabbed)
    return uneven and not any(" " in cell for row in tabbed for cell in row)


def _has_decimal_comma_only(cells: list[str]) -> bool:
    return len(cells) > 2 and "," not in "".join(cells[:2]) and all(map(NUMBER.fullmatch, cells[2:]))


def _delimiter_before_attributes(text: Text) -> str | None:
    """Return the delimiter if the first row ends in a Python dictionary, as NetworkX writes it."""
    first = re.search(rb"^[^#%\n].*", text.start, re.MULTILINE)
    found = first and _ATTRIBUTES.search(first[0][:4096])
    return found[1].decode() if found else None


def head_rows(reading: Reading, text: Text, delimiter: str) -> Rows:
    return split(text.file, text.head, syntax_for(reading, delimiter), text.head_line)[0]


def _sampled(head: Rows) -> list[Row]:
    return _listed(head, np.flatnonzero(~head.comments)[:SAMPLE_ROWS])


def _listed(head: Rows, positions: np.ndarray) -> list[Row]:
    return [Row(int(head.lines[row]), head.cells(row)) for row in positions]


def _commented_header(reading: Reading, comments: list[Row], width: int) -> Row | None:
    """Find a header written as the last comment, as SNAP, STRING and numpy.savetxt do."""
    if not comments or reading.options.header is False:
        return None
    line, (first, *others) = comments[-1]
    cells = [cell for cell in (first.lstrip("#% "), *others) if cell]
    roles = named_roles(cells)
    # np.savetxt's "# source target value" is still a weighted edge list, so unknown words must not hide column 3.
    telling = width != 3 or len(roles) == 3
    return Row(line, cells) if len(cells) == width and "source" in roles and telling else None
