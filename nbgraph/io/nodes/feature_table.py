"""Parses a table of features, which has a column of node names and columns of numbers, a block of rows at a time."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from nbgraph.errors import InputError
from nbgraph.features import Features
from nbgraph.io.nodes.tables import NodeText, id_column, is_id_heading
from nbgraph.io.tabular.headers import plain
from nbgraph.io.tabular.layout import Row
from nbgraph.io.tabular.reading import Place
from nbgraph.io.tabular.rows import DecimalMarks, Fields, Rows
from nbgraph.io.tabular.sample import NUMBER, Content, Sample, listed
from nbgraph.io.tabular.table import Table, numbers_in
from nbgraph.nodes import Nodes
from nbgraph.system.console import log

_TRUTHS = {"True": 1, "TRUE": 1, "true": 1, "False": 0, "FALSE": 0, "false": 0}
_BLANK = re.compile(r"(?i)|na|#?n/a|null|none|[-?.]")
_LABEL = re.compile(r"(node|true|class)?(label|class|target)(s|es|id)?|(label|class)\d+|y|ytrue|groundtruth")
_LARGEST = np.finfo(np.float32).max
_NUMBERS_AT_ONCE = 1 << 20

# The names, numbers and positions in the file of some rows; the headings of the numbers, and that of the names.
Block = tuple[list[str], np.ndarray, Place, tuple[str, ...], str]


def read_text(text: NodeText, nodes: Nodes, asked: str | None, like: Features | None) -> Iterator[Block]:
    """Yield the rows of a text table. `asked` is the value of --id-column."""
    by_name = asked is not None and not asked.isdecimal()
    header = text.header_with(lambda cell: plain(cell) == plain(asked or "") if by_name else is_id_heading(cell))
    turn = 0 if asked is None or by_name else int(asked) - 1
    turned = [Row(line, cells[turn:] + cells[:turn]) for line, cells in text.top]
    first = _first_of_data(turned, text.is_node) if header is None else header + 1
    if first is None or not text.top[first:]:
        raise InputError(f"{text.file} holds no rows of features. Give each node a line with its name and its numbers.")
    line, cells = text.top[first]
    above = text.top[first - 1].cells
    is_header_above = first > 0 and 0 <= len(cells) - len(above) < 2 and not above[0].isdecimal()
    sample = text.sample(first, has_header=header is not None or is_header_above)
    width, numbers = sample.width if sample.header else len(cells), _Numbers()
    ids, chosen, headings = _columns(text.file, Sample(sample.header, width, sample.cells), nodes, asked, like)
    for rows in text.rows(first):
        if (wrong := (rows.widths > width) | (rows.widths <= max(ids, *chosen))).any():
            row, model = int(wrong.argmax()), text.top[first - 1].line if sample.header else line
            cause = f"{rows.place(row)} has {rows.widths[row]:,} fields, but line {model} has {width:,}."
            raise InputError(f"{cause} Give each node a name and the same count of numbers, with none left blank.")
        if len(rows):
            yield rows.names(ids).tolist(), numbers.of_rows(rows, chosen), rows.place, headings, sample.label(ids)
    numbers.finish(semicolons=text.delimiter == ";")


def read_columns(file: str, table: Table, nodes: Nodes, asked: str | None, like: Features | None) -> Iterator[Block]:
    """Yield blocks of a typed table's rows. A column of lists, as `nbgraph export` writes, gives several features."""
    if not table.height:
        raise InputError(f"{file} holds no rows of features.")
    sample, parser = table.sample(), _Numbers()
    ids, chosen, headings = _columns(file, sample, nodes, asked, like)
    size = max(_NUMBERS_AT_ONCE // len(chosen) // 16, 1 << 10)
    for (names, *columns), place in table.located_parts(file, [ids, *chosen], size):
        blocks = []
        for column, values in zip(chosen, columns, strict=True):
            are_lists = hasattr(values, "value_lengths")
            if are_lists and (values.null_count or len(values.value_lengths().unique()) > 1):
                raise InputError(f"{place(0)} or below: the lists in column {sample.label(column)} differ in length.")
            found = numbers_in(values.flatten() if are_lists else values)
            each = max(len(found) // len(names), 1)
            blocks.append(parser.checked(found, lambda at: f"{place(at // each)}, column {sample.label(column)}"))  # noqa: B023
        numbers = np.hstack([block.reshape(len(names), -1) for block in blocks])
        yield table.names_in(names, sample.label(ids), place).tolist(), numbers, place, headings, sample.label(ids)
    parser.finish()


def _columns(
    file: str, sample: Sample, nodes: Nodes, asked: str | None, like: Features | None
) -> tuple[int, list[int], tuple[str, ...]]:
    """Return the column of ids, those of features, and the headings of these. An index and text are no features."""

    def is_text(column: int) -> bool:
        values = sample.values(column)
        if not values or NUMBER.fullmatch(values[0]) or sample.content(column) not in (Content.TEXT, Content.DATES):
            return False
        return 2 * sum(value in _TRUTHS or bool(_BLANK.fullmatch(value)) for value in values) < len(values)

    ids = id_column(file, sample, nodes, asked)
    others = [at for at in range(sample.width) if at != ids and not (at == 0 and sample.is_index(at))]
    texts = list(filter(is_text, others))
    if len(texts) == len(others):
        raise InputError(f"{file} has text, but no column of numbers besides that of the names, {sample.label(ids)}.")
    if texts:
        columns = listed(list(map(sample.label, texts)))
        log.warning("%s: left out the columns of text: %s. To use one, turn it into columns of 0 and 1.", file, columns)
    numeric = [at for at in others if at not in texts]
    if not sample.header:
        return ids, numeric, ()
    chosen = feature_columns(file, {at: sample.header[at] for at in numeric}, like)
    return ids, list(chosen), tuple(chosen.values())


def feature_columns(file: str, headings: dict[int, str], like: Features | None) -> dict[int, str]:
    """Choose among columns of numbers, given as {position: heading}. Leave out the nodes' labels, and put the rest in
    the order of `like`, the features that a model was trained on.
    """
    if like and not like.headings and like.width == len(headings):
        return headings  # the model takes every column, by position
    spared = {"y"} if "x" in map(plain, headings.values()) else set()  # a coordinate
    labels = {name for name in headings.values() if _LABEL.fullmatch(plain(name)) and plain(name) not in spared}
    labels -= set(like.headings if like else ())
    chosen = {at: name for at, name in headings.items() if name not in labels}
    if labels:
        cause = f"{file}: left out {listed(sorted(labels))}, since a label among the features gives the answer away."
        if not chosen:
            raise InputError(f"{cause} No column is left. If one is a feature, rename it.")
        log.warning("%s To use such a column, rename it.", cause)
    return _in_order(file, chosen, like.headings) if like and like.headings else chosen


def _in_order(file: str, headings: dict[int, str], wanted: Sequence[str]) -> dict[int, str]:
    """Order columns as the `wanted` headings are, whatever their case. Columns with one heading keep their order."""
    have, need = (Counter(map(str.casefold, names)) for names in (headings.values(), wanted))
    if have != need:
        if any(_counts_columns("", list(names)) for names in (headings.values(), wanted)):
            return headings  # pandas made those headings up, and they say nothing
        gaps = {"lacks the model's features": need - have, "has features that the model lacks:": have - need}
        faults = ", and ".join(f"{words} {listed(list(names))}" for words, names in gaps.items() if names)
        raise InputError(f"{file} {faults}. Give the columns that the model was trained on, in any order.")
    ranked = sorted(headings, key=lambda at: (headings[at].casefold(), headings[at]))
    places = sorted(range(len(wanted)), key=lambda at: (wanted[at].casefold(), wanted[at]))
    return {at: wanted[place] for place, at in sorted(zip(places, ranked, strict=True))}


def _first_of_data(top: list[Row], is_node: Callable[[str], bool]) -> int | None:
    """Find the first data row, below any title and header. A malformed node's row counts, so that it is reported."""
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
    """Say whether a row is a header of column numbers (from 0 or 1), as pandas and spreadsheets write."""
    counting = any(cells == list(map(str, range(start, start + len(cells)))) for start in (0, 1))
    return counting and not name.isdecimal()


class _Numbers(DecimalMarks):
    """Converts the features of one file to float32. True and false count as 1 and 0."""

    def of_rows(self, rows: Rows, columns: Sequence[int]) -> np.ndarray:
        def place(at: int) -> str:
            return f"{rows.place(at // len(columns))}, column {columns[at % len(columns)] + 1}"

        return self.checked(rows.fields.take((rows.firsts[:, None] + columns).ravel()), place).reshape(len(rows), -1)

    def checked(self, found: Fields | np.ndarray, place: Place) -> np.ndarray:
        """Return numbers as float32, having parsed any that are text."""
        if isinstance(found, Fields):
            values, marks = found.numbers()
            others = np.flatnonzero(np.isnan(values))
            for word, value in _TRUTHS.items() if len(others) else ():
                values[others[found.take(others).equal_to(word)]] = value
        else:
            values = found.astype(float) if found.dtype.kind in "biuf" else np.full(len(found), np.nan)
        if not (good := np.abs(values) <= _LARGEST).all():
            bad = int(good.argmin())
            raise InputError(
                f"{place(bad)}: {str(found[bad])[:40]!r} is not a finite number that float32 holds. Fill in missing "
                "values, and drop a column of text or turn it into columns of 0 and 1."
            )
        if isinstance(found, Fields):
            self.watch(found, marks, place)
        return values.astype(np.float32)
