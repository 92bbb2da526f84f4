"""Finds how a text file of edges is laid out (delimiter, comments, title and header) from its first lines, and refuses
text that only seems to be a list of edges.
"""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from nbgraph.errors import InputError, OptionError
from nbgraph.io.tabular.columns import OVERRULE, ambiguity_error, matrix_error
from nbgraph.io.tabular.formulas import unescape_formula
from nbgraph.io.tabular.headers import (
    FILLERS,
    are_two_kinds,
    is_thing,
    named_roles,
    names_a_time,
    names_both_ends,
    plain,
    thing_in,
    words,
)
from nbgraph.io.tabular.kernels import LONGEST_DELIMITER, NO_BYTE, SPACE, Syntax
from nbgraph.io.tabular.reading import COLUMN_OPTIONS, NONE, Reading
from nbgraph.io.tabular.rows import MAX_COLUMNS, Fields, Rows, Text, count_lines, split
from nbgraph.io.tabular.sample import DATE, FEWEST_ROWS, NUMBER, SAMPLE_ROWS, Sample

# In order of preference: names often hold spaces, and a file with semicolons often holds commas.
DELIMITERS = {"\x01": "control-A", "\t": "tab", ";": "semicolon", ",": "comma", "|": "bar", " ": "space", "::": "'::'"}
TOP_ROWS = 200  # from which to tell the delimiter and the header
_ENOUGH_BYTES = 1 << 20  # a head this long is not widened for more rows, if it has any
_MOST_TITLE_ROWS = 20
_MOST_COLUMNS = 8  # in which the first row is compared with the rest
_TRANSPOSE = "Transpose it, or save the two rows with numpy.save."
_ATTRIBUTES = re.compile(rb"([ \t,;|]) *\{('.*)?\}[ \t]*$")


class Row(NamedTuple):
    """A row of text as Python strings, and its line number."""

    line: int
    cells: list[str]


@dataclass(frozen=True)
class Layout:
    """A text file's delimiter, header and leading comments, and a sample of its rows."""

    delimiter: str
    syntax: Syntax
    sample: Sample
    header_line: int  # the number of the last line above the edges; 0 if there is none
    comments: list[str]  # those above the first row
    lone_words: Sequence[str] = ()  # the first row, if it is likely a header should none of its words come again


def syntax_for(reading: Reading, delimiter: str, attributes: bool = False) -> Syntax:
    """Return the tokenizer's settings for a delimiter and for --comment."""
    marks = reading.given.get("comment", "#%")
    marks = "" if marks == NONE else marks
    if len(marks) > 2 or not marks.isascii() or set(marks) & set(' \t\r\n"'):
        allowed = "one or two ASCII characters, each a mark of its own, or none"
        raise OptionError(f"--comment must be {allowed}, not {marks!r}.")
    first, second = ([ord(mark) for mark in marks if mark != delimiter] + [NO_BYTE, NO_BYTE])[:2]
    lead, *rest = delimiter.encode()
    return Syntax(lead, first, second, attributes, int.from_bytes(rest, "little"), reading.is_results)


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
    """Find a file's layout. `delimiter` is any that its format implies; --delimiter overrides it."""
    _widen_past_comments(reading, text)
    before_attributes = _delimiter_before_attributes(text)
    delimiter = asked_delimiter(reading) or delimiter or before_attributes or find_delimiter(reading, text)
    syntax = syntax_for(reading, delimiter, attributes=before_attributes is not None)
    head = split(text.file, text.head, syntax, text.head_line)[0]
    if not (rows := top_rows(head)):  # the file is empty, or its error is raised when it is read
        return Layout(delimiter, syntax, sample_of(head, None, 2, 0), 0, [])
    _refuse_other_tables(reading, [row.cells for row in rows])
    remarks = np.flatnonzero(head.comments & (head.lines < rows[0].line))
    comments = _listed(head, remarks[-TOP_ROWS:])
    header, line = (None, 0) if syntax.attributes else _header_among(reading, rows, comments)
    header = list(map(unescape_formula, header)) if header and delimiter == "\t" else header  # as `split` wrote it
    width = len(header) if header else usual_width([row for row in rows if row.line > line])
    if header and numbers_columns(header) and not reading.options.header:
        sample = sample_of(head, None, width, line, first=int(not header[0]))
    else:
        sample = sample_of(head, header, width, line)
    is_sure = line or reading.options.header is not None or syntax.attributes or reading.is_resumed
    lone_words = () if is_sure else _check_first_row(reading, sample)
    return Layout(delimiter, syntax, sample, line, [" ".join(row.cells) for row in comments], lone_words)


def _widen_past_comments(reading: Reading, text: Text) -> None:
    """Extend `text.head` until it has enough data rows. Of many leading comments, keep only the last TOP_ROWS."""
    while True:
        head = head_rows(reading, text, " ")
        rows = np.flatnonzero(~head.comments)
        if (above := rows[0] if len(rows) else len(head)) > 2 * TOP_ROWS:
            text.skip_to(int(head.lines[above - TOP_ROWS]))
        elif len(head) == 0 and not text.head.strip():
            text.skip_to(text.head_line + count_lines(text.head))
        if len(rows) >= TOP_ROWS or (len(rows) and len(text.head) > _ENOUGH_BYTES) or not text.widen_head():
            return


def find_delimiter(reading: Reading, text: Text) -> str:
    """Pick the delimiter that reveals a header, or else the first that splits most rows."""
    present = [mark for mark in DELIMITERS if mark == " " or mark.encode() in text.head]
    tables = {mark: [row.cells for row in top_rows(head_rows(reading, text, mark))] for mark in present}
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
    """Say whether tab-split rows are really whitespace-separated: some use spaces, or several tabs together."""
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


def top_rows(head: Rows) -> list[Row]:
    return _listed(head, np.flatnonzero(~head.comments)[:TOP_ROWS])


def _listed(head: Rows, positions: np.ndarray) -> list[Row]:
    return [Row(int(head.lines[row]), head.cells(row)) for row in positions]


def sample_of(head: Rows, header: list[str] | None, width: int, below: int, first: int = 0) -> Sample:
    """Sample the rows after line number `below`, without comments."""
    rows = np.flatnonzero(~head.comments & (head.lines > below))[:SAMPLE_ROWS]
    return Sample(header, width, lambda column: head.texts(column, rows), first=first)


def _header_among(reading: Reading, rows: list[Row], comments: list[Row]) -> tuple[list[str] | None, int]:
    """Return any header, and the last line above the edges."""
    (line, cells), wanted, width = rows[0], reading.options.header, usual_width(rows)
    if wanted:
        is_count = rows[1:] and any(map(NUMBER.fullmatch, rows[1].cells))
    else:
        is_count = wanted is None and len(cells) == 1 and rows[1:] and _find_header(reading, rows) is None
    if is_count and len(cells) < width and all(map(str.isdecimal, cells)):
        reading.remarks.append(f"skipped the count on line {line}")
        return None, line
    are_numbered = [row.cells[0] for row in rows[1:4]] == ["1", "2", "3"][: len(rows) - 1]
    has_row_names = are_numbered and len(cells) == width - 1 > 1
    if has_row_names and wanted is not False and not any(map(NUMBER.fullmatch, cells)):
        return ["", *cells], line  # R writes no heading over its row names
    if (position := _find_header(reading, rows)) is None:
        header = _commented_header(reading, comments, width)
        return (header.cells, header.line) if header else (None, 0)
    reading.remarks += [f"skipped a title above the header on line {rows[position].line}"] if position else []
    rule = [row for row in rows[position + 1 : position + 2] if re.fullmatch(r"[-=+: ]{4,}", "".join(row.cells))]
    return rows[position].cells, (*rule, rows[position])[0].line


def _commented_header(reading: Reading, comments: list[Row], width: int) -> Row | None:
    """Find a header written as the last comment, as SNAP, STRING and numpy.savetxt do."""
    if not comments or reading.options.header is False:
        return None
    line, (first, *others) = comments[-1]
    cells = [cell for cell in (first.lstrip("#% "), *others) if cell]
    roles = named_roles(cells)
    are_kinds = len(cells) > 1 and are_two_kinds(*cells[:2]) and "bipartite" not in reading.given
    # np.savetxt's "# source target value" is still a weighted edge list, so unknown words must not hide column 3.
    is_weight = reading.like and reading.like.times is None and not reading.training_header(cells)  # as in training
    is_timed = cells and names_a_time(cells[-1]) and not is_weight
    if width == len(cells) == 3 and len(roles) < 3 and not is_timed:
        is_weighted = are_kinds and not reading.wants_relations and not reading.given.keys() & {*COLUMN_OPTIONS}
        return Row(line, [*cells[:2], "weight"]) if is_weighted else None
    return Row(line, cells) if len(cells) == width and ("source" in roles or are_kinds) else None


def usual_width(rows: Sequence[Row]) -> int:
    """Return the commonest count of fields, of two or more."""
    widths = Counter(len(row.cells) for row in rows if len(row.cells) > 1)
    return widths.most_common(1)[0][0] if widths else 2


def _find_header(reading: Reading, rows: list[Row]) -> int | None:
    """Find the header's position among a file's first rows. Whatever lies above it is a title."""
    if (wanted := reading.options.header) is False:
        return None
    asked = {plain(name) for option in COLUMN_OPTIONS if not (name := reading.given.get(option, NONE)).isdecimal()}
    time = reading.options.time_column if reading.names_times and not reading.is_one_of_several else None
    asked |= {plain(name) for name in (reading.extra.name, time) if name and not name.isdecimal()}
    asked, width, top = asked - {NONE}, usual_width(rows), rows[:_MOST_TITLE_ROWS]
    filled = [sum(map(bool, row.cells)) for row in rows]
    for position, (line, cells) in enumerate(top):
        if filled[:position].count(width) > 2:
            break  # well into the data, where `from` and `to` are nodes
        if (asked and asked <= set(map(plain, cells))) or (not position and reading.training_header(cells)):
            return position
        if names_both_ends(cells) and (not position or filled[position] <= max(width + 1, *filled[position + 1 :], 0)):
            above = (top[position - 1].line, filled[position - 1]) if position else None
            if not wanted and (above == (line - 1, filled[position]) or any(map(NUMBER.fullmatch, cells))):
                cause = f"{reading.file}, line {line}: {' '.join(cells)!r} could be a header or an edge."
                raise InputError(f"{cause} Pass --header to start below it, or --no-header to read every row.")
            return position
    position = next((at for at, row in enumerate(top) if filled[at] > 1 and len(row.cells) >= width), 0)
    places = (position, 0) if position and filled[0] > 2 else (position,)  # a last heading may stand for many fields
    headers = (at for at in places if _is_header(rows[at].cells, rows[at + 1 :]))
    return next(headers, position if wanted or asked else None)


def numbers_columns(cells: Sequence[str]) -> bool:
    """Say whether a row is the header that pandas writes for columns with no names, perhaps after its index."""
    numbered = cells[not cells[0] :]
    return len(numbered) > 1 and list(numbered) == list(map(str, range(len(numbered))))


def _is_header(cells: list[str], below: list[Row]) -> bool:
    columns = [[row.cells[at] for row in below if row.cells[at:] and row.cells != cells] for at in range(len(cells))]
    numeric = [[bool(NUMBER.fullmatch(cell) or DATE.fullmatch(cell)) for cell in own if cell] for own in columns]
    if numbers_columns(cells):
        return not cells[0] or all(own and not any(own) for own in numeric[:2])
    values = {cell for own in columns for cell in own if cell}
    if any(NUMBER.fullmatch(cell) or DATE.fullmatch(cell) or cell in values for cell in cells):
        return False
    roles, things = named_roles(cells), {thing_in(cell) for cell in cells if is_thing(cell)}
    is_paired = "source" in roles and _is_common_noun(cells[roles["source"]], values)
    if below and (is_paired or len(things) > 1 or {"source", "target"} & set(map(plain, cells))):
        return True
    dated = (own for cell, own in zip(cells, columns, strict=True) if own and names_a_time(cell))
    if any(all(re.search(r"\d{4}", cell) for cell in own if cell) for own in dated):
        return True
    return bool(len(cells) > 2 and {"weight", "relation"} & roles.keys()) or any(own and all(own) for own in numeric)


def _is_common_noun(cell: str, values: set[str]) -> bool:
    """Say whether a cell such as gene1 is a heading. It is not if `values` has gene3, nor is a symbol like BRCA1."""
    *stem, _ = words(cell)
    if any(re.fullmatch(rf"{''.join(stem)}(\d+|[a-z])", plain(value)) for value in values):
        return False
    return cell.islower() or len(plain(cell)) > 6 or bool({*stem} & FILLERS) or is_thing(" ".join(stem))


def _refuse_other_tables(reading: Reading, rows: list[list[str]]) -> None:
    """Refuse a file whose first rows look like a matrix, a transposed edge list, or printed Python tuples."""
    file, top, width = reading.file, rows[0], len(rows[0])
    if max(map(len, rows)) > MAX_COLUMNS:
        cause = f"{file} has more than {MAX_COLUMNS:,} columns, but an edge list has one edge a line."
        cure = f"An adjacency list needs --input-format adjlist. For sources on one row: {_TRANSPOSE}"
        raise InputError(f"{cause} {cure}")
    if "source_column" in reading.given:
        return
    opened = all(re.fullmatch(r"[\[(]+[^\])]+", row[0]) for row in rows)
    if opened and all(any(re.search(r"[\])],?$", cell) for cell in row) for row in rows):
        cause = f"{file} has each row in brackets, as Python prints a tuple or a list."
        raise InputError(f"{cause} Remove the brackets and any quotes, or write it with csv.writer.")
    are_alike = all(cell.isdecimal() for row in rows[:2] for cell in row) or len({*top} & {*rows[-1]}) > 2
    if width > 4 and list(map(len, rows)) == [width, width] and are_alike:
        raise InputError(f"{file} has two rows, which look like sources and targets. {_TRANSPOSE} {OVERRULE}")
    if width > 3 and len(rows) == min(width, TOP_ROWS):
        labelled = [row[0] for row in rows[1:]] == top[1 : len(rows)]
        if labelled or all(len(row) == width and re.fullmatch(r"0\b[.0e+]*", row[at]) for at, row in enumerate(rows)):
            raise matrix_error(file)


def _check_first_row(reading: Reading, sample: Sample) -> list[str]:
    """Raise if the first row is unlike the rest, and so may be a header of unfamiliar words. Return its cells if only
    the rest of the file can tell.
    """
    columns = [sample.cells(at) for at in range(min(sample.width, _MOST_COLUMNS))]
    first, rows = [own[0] for own in columns], list(zip(*columns, strict=True))[1:]
    is_short = first[2:] and not first[-1] and all(row[-1] for row in rows)
    if len(rows) > 1 and is_short and all(map(str.isdecimal, (*first[:2], *filter(None, first)))):
        raise first_row_doubt(reading, sample, "its first row is shorter than the rest, and may count them")
    counts = Counter(cell for row in rows for cell in row)
    if not all(first[:2]) or not all(re.search(r"[^\W\d]", cell) and not counts[cell] for cell in filter(None, first)):
        return []
    forms = [set(map(_form, own[1:])) for own in columns]
    odd = [len(own) <= 2 and _form(cell) not in own for cell, own in zip(first, forms, strict=True) if cell]
    lone = sum(all(counts[cell] == 1 for cell in row) for row in rows)
    if len(rows) >= FEWEST_ROWS and (sum(odd) > 1 or not lone):
        raise first_row_doubt(reading, sample, "its first row is unlike the rest")
    recur = (len(rows) > 3 and 2 * lone < len(rows)) or (len(rows) > 2 and 1 not in counts.values())
    are_words = not reading.like and not re.search(r"\d", "".join(first))
    return first[:2] if are_words and (recur or not sample.has_all(0)) else []


def check_count_line(reading: Reading, sample: Sample, edges: int) -> None:
    """Raise if the first row holds the counts of nodes and edges. `edges` is how many rows the whole file had."""
    columns = [sample.cells(at) for at in range(min(sample.width, 3))]
    if edges <= FEWEST_ROWS / 2 or not all(cell.isdecimal() and len(cell) < 19 for own in columns[:2] for cell in own):
        return
    first = [int(own[0]) for own in columns if own[0].isdecimal()]
    ids = {int(cell) for own in columns[:2] for cell in own[1:]}
    if edges - 1 in first:
        first.remove(edges - 1)
        is_whole = edges == len(columns[0])
        if any(max(ids) <= nodes <= (max(ids) + 1 if is_whole else 2 * edges) for nodes in first):
            raise first_row_doubt(reading, sample, "its first row seems to count the nodes and the edges")


def first_row_doubt(reading: Reading, sample: Sample, cause: str) -> InputError:
    first = list(filter(None, (sample.cells(at)[0] for at in range(sample.width))))
    return ambiguity_error(reading, replace(sample, cells=lambda at: sample.cells(at)[1:]), cause, first)


def _form(cell: str) -> str:
    """Return a cell's pattern of characters: "Aa Aa" for Ada Lovelace, and "A9" for P04637."""
    marks = ("9" if each.isdigit() else "A" if each.isupper() else "a" if each.isalpha() else each for each in cell)
    return re.sub(r"(.)\1+", r"\1", "".join(marks))


class CommentFilter:
    """Drops comment lines, and notices those that could be edges from a node with a name like #python.

    Such a line is doubtful if a word follows its mark directly and its count of fields is within `widths`. It is an
    error if `are_words` (the first column is no end of numbers), or if another name starts with the same mark.
    """

    def __init__(self, reading: Reading, widths: tuple[int, int], are_words: bool = False) -> None:
        self._reading = reading
        self._widths = widths
        self._are_words = are_words and not reading.is_resumed
        self._doubts: dict[int, str] = {}  # for each comment mark, the place of its first doubtful line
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
            if self._are_words or self._name_starts[mark]:
                raise InputError(
                    f"{place} could be a comment, or an edge from a name that starts with {chr(mark)}. Pass --comment "
                    f"none if no line is a comment, or name the mark that starts one, as in --comment '{chr(mark)}'."
                )
        if self._doubts:
            remark = f"comments shaped like edges: {self._doubt_count:,} skipped (--comment none would read them)"
            self._reading.remarks.append(remark)

    def _note_doubts(self, comments: Rows) -> None:
        firsts = comments.column(0)
        marks, seconds = firsts.text[firsts.spans[:, 0]], firsts.text[firsts.spans[:, 0] + 1]
        joined = (firsts.lengths() > 1) & (seconds != SPACE) & (seconds != marks)
        fewest, most = self._widths
        doubts = comments.where(joined & (comments.widths >= fewest) & (comments.widths <= most))
        if len(doubts) and not self._doubts and names_both_ends(doubts.cells(0)):
            doubts = doubts.where(doubts.lines > doubts.lines[0])  # a header, as in #from,to,value
        self._doubt_count += len(doubts)
        marks = doubts.fields.text[doubts.column(0).spans[:, 0]]
        for mark, row in zip(*np.unique(marks, return_index=True), strict=True):
            self._doubts.setdefault(int(mark), doubts.place(row))
        self.watch(doubts.where(doubts.widths > 1).column(1))
