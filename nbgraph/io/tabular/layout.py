"""Tells from the start of a text file how it is laid out: delimiter, comments, title and header.

Skips comment lines, without losing the edges of a node named #python unnoticed.
"""

import re
from dataclasses import dataclass

import numpy as np

from nbgraph.errors import InputError, OptionError
from nbgraph.io.tabular.ambiguity import check_first_row, refuse_other_tables
from nbgraph.io.tabular.headers import Row, find_header, named_roles, names_both_ends, numbers_columns, usual_width
from nbgraph.io.tabular.kernels import LONGEST_DELIMITER, NO_BYTE, SPACE, Syntax
from nbgraph.io.tabular.reading import COLUMN_OPTIONS, NONE, Reading
from nbgraph.io.tabular.rows import Fields, Rows, Text, count_lines, split
from nbgraph.io.tabular.sample import NUMBER, SAMPLE_ROWS, Sample
from nbgraph.io.tabular.words import are_two_kinds

# In order of preference: names often hold spaces, and a file with semicolons often holds commas.
DELIMITERS = {"\x01": "control-A", "\t": "tab", ";": "semicolon", ",": "comma", "|": "bar", " ": "space", "::": "'::'"}
TOP_ROWS = 200  # from which to tell the delimiter and the header
_ENOUGH_BYTES = 1 << 20  # of a head that has some rows
_ATTRIBUTES = re.compile(rb"([ \t,;|]) *\{('.*)?\}[ \t]*$")


@dataclass(frozen=True)
class Layout:
    delimiter: str
    syntax: Syntax
    sample: Sample
    header_line: int  # the last above the edges; 0 if there is none
    comments: list[str]  # those above the first row


def syntax_for(reading: Reading, delimiter: str, attributes: bool = False) -> Syntax:
    marks = reading.given.get("comment", "#%")
    marks = "" if marks == NONE else marks
    if len(marks) > 2 or not marks.isascii() or set(marks) & set(' \t\r\n"'):
        allowed = "one or two ASCII characters, each a mark of its own, or none"
        raise OptionError(f"--comment must be {allowed}, not {marks!r}.")
    first, second = ([ord(mark) for mark in marks if mark != delimiter] + [NO_BYTE, NO_BYTE])[:2]
    lead, *rest = delimiter.encode()
    return Syntax(lead, first, second, attributes, int.from_bytes(rest, "little"))


def asked_delimiter(reading: Reading) -> str | None:
    given = reading.options.delimiter
    if given is None:
        return None
    delimiter = {"\\t": "\t", **{word.lower(): mark for mark, word in DELIMITERS.items()}}.get(given.lower(), given)
    delimiter = delimiter.strip(" ") or delimiter[:1]  # blanks around a field are dropped in any case
    if not 0 < len(delimiter.encode(errors="replace")) <= LONGEST_DELIMITER or set(delimiter) & set('"\r\n\0'):
        raise OptionError(f"--delimiter must be tab, space, or a few characters other than a quote, not {given!r}.")
    return delimiter


def find_layout(reading: Reading, text: Text, delimiter: str | None = None) -> Layout:
    _widen_past_comments(reading, text)
    before_attributes = _delimiter_before_attributes(text)
    delimiter = asked_delimiter(reading) or delimiter or before_attributes or find_delimiter(reading, text)
    syntax = syntax_for(reading, delimiter, attributes=before_attributes is not None)
    head = split(text.file, text.head, syntax, text.head_line)[0]
    if not (rows := _sampled(head)):  # reading on will find why
        return Layout(delimiter, syntax, sample_of(head, None, 2, 0), 0, [])
    refuse_other_tables(reading, [row.cells for row in rows], TOP_ROWS)
    remarks = np.flatnonzero(head.comments & (head.lines < rows[0].line))
    comments = _listed(head, remarks[-TOP_ROWS:])
    header, line = (None, 0) if syntax.attributes else _header_among(reading, rows, comments)
    width = len(header) if header else usual_width([row for row in rows if row.line > line])
    if header and numbers_columns(header) and not reading.options.header:
        sample = sample_of(head, None, width, line, first=int(not header[0]))
    else:
        sample = sample_of(head, header, width, line)
    if not line and reading.options.header is None and not syntax.attributes:
        check_first_row(reading, sample)
    return Layout(delimiter, syntax, sample, line, [" ".join(row.cells) for row in comments])


def sample_of(head: Rows, header: list[str] | None, width: int, below: int, first: int = 0) -> Sample:
    """Return the rows `below` a line, less comments."""
    rows = np.flatnonzero(~head.comments & (head.lines > below))[:SAMPLE_ROWS]
    return Sample(header, width, lambda column: head.texts(column, rows), first=first)


def _header_among(reading: Reading, rows: list[Row], comments: list[Row]) -> tuple[list[str] | None, int]:
    """Return any header, and the last line above the edges."""
    (line, cells), wanted, width = rows[0], reading.options.header, usual_width(rows)
    if wanted:
        is_count = rows[1:] and any(map(NUMBER.fullmatch, rows[1].cells))
    else:
        is_count = wanted is None and len(cells) == 1 and rows[1:] and find_header(reading, rows) is None
    if is_count and len(cells) < width and all(map(str.isdecimal, cells)):
        reading.remarks.append(f"skipped the count on line {line}")
        return None, line
    has_row_names = [row.cells[0] for row in rows[1:4]] == ["1", "2", "3"][: len(rows) - 1] and len(
        cells
    ) == width - 1 > 1
    if has_row_names and wanted is not False and not any(map(NUMBER.fullmatch, cells)):
        return ["", *cells], line  # as R leaves them unheaded
    if (position := find_header(reading, rows)) is None:
        header = _commented_header(reading, comments, width)
        return (header.cells, header.line) if header else (None, 0)
    reading.remarks += [f"skipped a title above the header on line {rows[position].line}"] if position else []
    rule = [row for row in rows[position + 1 : position + 2] if re.fullmatch(r"[-=+: ]{4,}", "".join(row.cells))]
    return rows[position].cells, (*rule, rows[position])[0].line


def _widen_past_comments(reading: Reading, text: Text) -> None:
    """Get enough rows into the head, but of a long run of comments above them only the last."""
    while True:
        head = head_rows(reading, text, " ")
        rows = np.flatnonzero(~head.comments)
        if (above := rows[0] if len(rows) else len(head)) > 2 * TOP_ROWS:
            text.set_aside(int(head.lines[above - TOP_ROWS]))
        elif len(head) == 0 and not text.head.strip():
            text.set_aside(text.head_line + count_lines(text.head))
        if len(rows) >= TOP_ROWS or (len(rows) and len(text.head) > _ENOUGH_BYTES) or not text.widen_head():
            return


def find_delimiter(reading: Reading, text: Text) -> str:
    present = [mark for mark in DELIMITERS if mark == " " or mark.encode() in text.head]
    tables = {mark: [row.cells for row in _sampled(head_rows(reading, text, mark))] for mark in present}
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
    return _listed(head, np.flatnonzero(~head.comments)[:TOP_ROWS])


def _listed(head: Rows, positions: np.ndarray) -> list[Row]:
    return [Row(int(head.lines[row]), head.cells(row)) for row in positions]


def _commented_header(reading: Reading, comments: list[Row], width: int) -> Row | None:
    """Find a header written as the last comment, as SNAP, STRING and numpy.savetxt do."""
    if not comments or reading.options.header is False:
        return None
    line, (first, *others) = comments[-1]
    cells = [cell for cell in (first.lstrip("#% "), *others) if cell]
    roles, are_kinds = (
        named_roles(cells),
        len(cells) > 1 and are_two_kinds(*cells[:2]) and "bipartite" not in reading.given,
    )
    # np.savetxt's "# source target value" is still a weighted edge list, so unknown words must not hide column 3.
    if width == len(cells) == 3 and len(roles) < 3:
        return (
            Row(line, [*cells[:2], "weight"])
            if are_kinds and not reading.wants_relations and not reading.given.keys() & {*COLUMN_OPTIONS}
            else None
        )
    return Row(line, cells) if len(cells) == width and ("source" in roles or are_kinds) else None


class CommentFilter:
    """A comment is in doubt if a word is joined to its mark and it has `width` fields, or any number for None."""

    def __init__(self, reading: Reading, width: int | None) -> None:
        self._reading = reading
        self._width = width
        self._doubts: dict[int, str] = {}  # by mark, where the first is
        self._doubt_count = 0
        self._name_starts = np.zeros(256, bool)

    def skip(self, rows: Rows) -> Rows:
        if rows.comments.any() and "comment" not in self._reading.given:
            self._note_doubts(rows.where(rows.comments))
        return rows.where(~rows.comments)

    def watch(self, names: Fields) -> None:
        self._name_starts[names.text.take(names.spans[:, 0])] = True

    def finish(self) -> None:
        for mark, place in self._doubts.items():
            if self._name_starts[mark]:
                raise InputError(
                    f"{place} could be a comment or an edge, since some names start with {chr(mark)}. Pass --comment "
                    f"none if no line is a comment, or name the mark that starts one, as in --comment '#'."
                )
        if self._doubts:
            remark = f"comments shaped like edges: {self._doubt_count:,} skipped (--comment none would read them)"
            self._reading.remarks.append(remark)

    def _note_doubts(self, comments: Rows) -> None:
        firsts = comments.column(0)
        marks, seconds = firsts.text[firsts.spans[:, 0]], firsts.text[firsts.spans[:, 0] + 1]
        joined = (firsts.lengths() > 1) & (seconds != SPACE) & (seconds != marks)
        doubts = comments.where(joined if self._width is None else joined & (comments.widths == self._width))
        self._doubt_count += len(doubts)
        marks = doubts.fields.text[doubts.column(0).spans[:, 0]]
        for mark, row in zip(*np.unique(marks, return_index=True), strict=True):
            self._doubts.setdefault(int(mark), doubts.place(row))
        self.watch(doubts.where(doubts.widths > 1).column(1))
