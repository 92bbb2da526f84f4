"""What the names of columns mean, and which row of a file holds them."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import combinations
from typing import NamedTuple

from nbgraph.errors import InputError
from nbgraph.io.tabular.reading import COLUMN_OPTIONS, NONE, Reading

NUMBER = re.compile(r"[-+]?(\d+([.,]\d*)?|[.,]\d+)([eE][-+]?\d+)?|(?i:[-+]?(nan|inf|infinity))")
DATE = re.compile(r"\d{4}-\d\d?(\b.*)?|\d{1,4}([-/.])(\d\d?|[A-Za-z]{3})\2\d{1,4}([ T].*)?|\d\d?:\d\d\b.*")

_ENDS = (
    ("source|src|from|start|origin|orig", "target|tgt|trg|dst|dest|destination|to|end|sink"),
    ("head", "tail"),
    ("subject|subj", "object|obj"),
    ("user|customer", "item|movie|product|book|artist|track|song|business"),
    ("parent", "child"),
    ("sender", "receiver|recipient"),
    ("follower", "followee|followed|following"),
    ("citing", "cited"),
    ("lhs", "rhs"),
    ("node", "neighbou?r"),
)
_INITIALS = (("h", "r", "t"), ("s", "p", "o"))
_AFFIXES = "(?:node|vertex|entity|n|id|idx|index|name|label|key)*"
_WEIGHT = re.compile("(edge)?weights?")
_RELATION = re.compile("(relation|relationship|rel|predicate)(type|id|name)?|edgetype")
_PAIR_MARKS = (("1", "2"), ("a", "b"), ("0", "1"), ("x", "y"), ("i", "j"), ("u", "v"))
_SHORT_NOUNS = re.compile("node|gene|id|user|item|drug|word|name|city|team|page|term|actor|paper|locus|var|col")
_MOST_TITLE_ROWS = 20
_MOST_PAIRED_COLUMNS = 40


class Row(NamedTuple):
    line: int
    cells: list[str]


def plain(name: str) -> str:
    """Return a column's name without case, punctuation or a unit in brackets."""
    return re.sub(r"(?<=\w)\s*[(\[].*|[\W_]", "", name.casefold())


def named_roles(header: Sequence[str]) -> dict[str, int]:
    """Find the columns whose names say that they are the source, target, weight or relation."""
    names = [plain(name) for name in header]
    ends = _worded_ends(names) or _paired_ends(header) or (None, None)
    found = {"source": ends[0], "target": ends[1], "weight": _find(_WEIGHT, names), "relation": _find(_RELATION, names)}
    if tuple(names) in _INITIALS:
        found["relation"] = 1
    return {role: column for role, column in found.items() if column is not None}


def names_both_ends(cells: Sequence[str]) -> bool:
    return _worded_ends([plain(cell) for cell in cells]) is not None


def usual_width(rows: Sequence[Row]) -> int:
    """Return the commonest count of fields, of two or more."""
    widths = Counter(len(row.cells) for row in rows if len(row.cells) > 1)
    return widths.most_common(1)[0][0] if widths else 2


def find_header(reading: Reading, rows: list[Row]) -> int | None:
    """Find the header's position among a file's first rows. Whatever lies above it is a title."""
    wanted = reading.options.header
    if wanted is False:
        return None
    asked = {plain(name) for option in COLUMN_OPTIONS if not (name := reading.given.get(option, NONE)).isdecimal()}
    asked -= {NONE}
    width = usual_width(rows)
    for position, row in enumerate(rows[:_MOST_TITLE_ROWS]):
        if sum(_filled(above) == width for above in rows[:position]) > 2:
            break  # well into the data, where `from` and `to` are nodes
        if asked and asked <= set(map(plain, row.cells)):
            return position
        if names_both_ends(row.cells) and _filled(row) <= max(width + 1, *map(_filled, rows[position + 1 :]), 0):
            if not wanted and _may_be_an_edge(row, rows[:position]):
                cause = f"{reading.file}, line {row.line}: {' '.join(row.cells)!r} could be a header or an edge."
                raise InputError(f"{cause} Pass --header to start below it, or --no-header to read every row.")
            return position
    top = rows[:_MOST_TITLE_ROWS]
    position = next((i for i, row in enumerate(top) if _filled(row) > 1 and len(row.cells) >= width), 0)
    if wanted or asked:
        return position
    return position if _looks_like_header(rows[position].cells, [row.cells for row in rows[position + 1 :]]) else None


def _filled(row: Row) -> int:
    return sum(map(bool, row.cells))


def _may_be_an_edge(row: Row, above: list[Row]) -> bool:
    follows_its_like = bool(above) and above[-1].line == row.line - 1 and _filled(above[-1]) == _filled(row)
    return follows_its_like or any(map(NUMBER.fullmatch, row.cells))


def _looks_like_header(cells: list[str], below: list[list[str]]) -> bool:
    """Tell a header of unknown names: a pair like gene1 and gene2, or words over a column of numbers or dates."""
    values = {cell for row in below if row != cells for cell in row if cell}
    if any(NUMBER.fullmatch(cell) or DATE.fullmatch(cell) or cell in values for cell in cells):
        return False
    if below and (pair := _paired_ends(cells)) and _is_common_noun(cells[pair[0]], values):
        return True
    if below and {"source", "target"} & set(map(plain, cells)):
        return True
    if len(cells) > 2 and {"weight", "relation"} & named_roles(cells).keys():
        return True
    columns = ([row[column] for row in below if len(row) > column and row[column]] for column in range(len(cells)))
    return any(column and all(NUMBER.fullmatch(cell) or DATE.fullmatch(cell) for cell in column) for column in columns)


def _is_common_noun(cell: str, values: set[str]) -> bool:
    """Say whether gene1 heads a column. It is a node if gene3 lies below it, and so is BRCA1."""
    stem = plain(cell)[:-1]
    if any(re.fullmatch(rf"{stem}(\d+|[a-z])", plain(value)) for value in values):
        return False
    return cell.islower() or len(stem) > 5 or bool(_SHORT_NOUNS.fullmatch(stem))


def _find(pattern: re.Pattern[str] | str, names: Sequence[str]) -> int | None:
    return next((column for column, name in enumerate(names) if re.fullmatch(pattern, name)), None)


def _worded_ends(names: Sequence[str]) -> tuple[int, int] | None:
    if tuple(names) in _INITIALS:
        return 0, 2
    # The affixes are slow to compile, so first see whether the words are there at all.
    present = [words for words in _ENDS if all(re.search(word, " ".join(names)) for word in words)]
    for affixes in ("", _AFFIXES):  # `source` goes before `source_label`
        for words in present:
            source, target = (_find(f"{affixes}(?:{word}){affixes}", names) for word in words)
            if source is not None and target is not None:
                return source, target
    return None


def _paired_ends(header: Sequence[str]) -> tuple[int, int] | None:
    names = [plain(name) for name in header[:_MOST_PAIRED_COLUMNS]]
    for (source, first), (target, second) in combinations(enumerate(names), 2):
        if len(first) > 2 and first[:-1] == second[:-1] and (first[-1], second[-1]) in _PAIR_MARKS:
            if source > 1 and header[0] and not re.fullmatch(r"(edge)?id|index|unnamed0", names[0]):
                return None  # score1 and score2 after two columns of names
            if first[:-1].isalpha():
                return source, target
    return None
