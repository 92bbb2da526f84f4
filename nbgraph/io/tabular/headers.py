"""Which columns a header names, and which row of a file it is."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from nbgraph.errors import InputError
from nbgraph.io.tabular.reading import COLUMN_OPTIONS, NONE, Reading
from nbgraph.io.tabular.sample import DATE, NUMBER
from nbgraph.io.tabular.words import (
    FILLERS,
    MARKS,
    MEASURES,
    ROLES,
    TYPES,
    USER_AND_ITEM,
    is_thing,
    plain,
    thing_in,
    words,
)

_WEIGHT = re.compile("(edge)?weights?")
_RELATION = re.compile(r"(relation|relationship|rel|predicate)(type|id|name)?|edgetype|metaedge")
_DECORATED_RELATION = re.compile(r".*:TYPE|_type|~label|type\(\w+\)")  # as Neo4j and Gremlin have it
_INITIALS = ["h", "r", "t"], ["s", "p", "o"]
_MOST_TITLE_ROWS, _MOST_NAMED_COLUMNS = 20, 200


class Row(NamedTuple):
    line: int
    cells: list[str]


def named_roles(header: Sequence[str]) -> dict[str, int]:
    """Find the columns whose names say what they are."""
    names = [plain(name) for name in header]
    if names in _INITIALS:
        return {"source": 0, "relation": 1, "target": 2}
    roles = _worded_ends(header) or _paired_ends(header)
    for column, name in enumerate(names):
        if _WEIGHT.fullmatch(name) or _RELATION.fullmatch(name) or _DECORATED_RELATION.fullmatch(header[column]):
            roles.setdefault("weight" if _WEIGHT.fullmatch(name) else "relation", column)
    return roles


def names_both_ends(cells: Sequence[str]) -> bool:
    return list(map(plain, cells)) in _INITIALS or bool(_worded_ends(cells))


def usual_width(rows: Sequence[Row]) -> int:
    """Return the commonest count of fields, of two or more."""
    widths = Counter(len(row.cells) for row in rows if len(row.cells) > 1)
    return widths.most_common(1)[0][0] if widths else 2


def find_header(reading: Reading, rows: list[Row]) -> int | None:
    """Find the header's position among a file's first rows. Whatever lies above it is a title."""
    if (wanted := reading.options.header) is False:
        return None
    asked = {plain(name) for option in COLUMN_OPTIONS if not (name := reading.given.get(option, NONE)).isdecimal()}
    asked |= {plain(name) for name in [reading.extra.name] if name and not name.isdecimal()}
    asked, width, top = asked - {NONE}, usual_width(rows), rows[:_MOST_TITLE_ROWS]
    filled = [sum(map(bool, row.cells)) for row in rows]
    for position, (line, cells) in enumerate(top):
        if filled[:position].count(width) > 2:
            break  # well into the data, where `from` and `to` are nodes
        if asked and asked <= set(map(plain, cells)):
            return position
        if names_both_ends(cells) and (not position or filled[position] <= max(width + 1, *filled[position + 1 :], 0)):
            above = (top[position - 1].line, filled[position - 1]) if position else None
            if not wanted and (above == (line - 1, filled[position]) or any(map(NUMBER.fullmatch, cells))):
                cause = f"{reading.file}, line {line}: {' '.join(cells)!r} could be a header or an edge."
                raise InputError(f"{cause} Pass --header to start below it, or --no-header to read every row.")
            return position
    position = next((at for at, row in enumerate(top) if filled[at] > 1 and len(row.cells) >= width), 0)
    return position if wanted or asked or _is_header(rows[position].cells, rows[position + 1 :]) else None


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
    return bool(len(cells) > 2 and {"weight", "relation"} & roles.keys()) or any(own and all(own) for own in numeric)


def _is_common_noun(cell: str, values: set[str]) -> bool:
    """Say whether gene1 heads a column. It is a node if gene3 lies below it, and so is BRCA1."""
    *stem, _ = words(cell)
    if any(re.fullmatch(rf"{''.join(stem)}(\d+|[a-z])", plain(value)) for value in values):
        return False
    return cell.islower() or len(plain(cell)) > 6 or bool({*stem} & FILLERS) or is_thing(" ".join(stem))


def _worded_ends(header: Sequence[str]) -> dict[str, int]:
    pairs = [own for sides in (*ROLES[:3], USER_AND_ITEM, *ROLES[3:]) if () in (own := _pairs(header, sides))]
    pairs.sort(key=lambda own: any(len(words(header[column])) > 1 for column in own[()]))  # `to` goes before `to_id`
    return _roles(pairs[0], ()) if pairs else {}


def _paired_ends(header: Sequence[str]) -> dict[str, int]:
    """Find a pair such as gene1 and gene2, unless it only says more of two columns that come before it."""
    for sides in (*ROLES, *MARKS):
        for stem, (source, _) in sorted((pairs := _pairs(header, sides)).items(), key=lambda each: bool(each[0])):
            before = [name for name in header[:source] if not {*words(name)[-1:]} <= MEASURES | {"id", "index"}]
            if len(words(header[source])) > 1 and not {*stem} & (MEASURES | TYPES) and (len(before) < 2 or not stem):
                return _roles(pairs, stem)
    return {}


def _pairs(header: Sequence[str], sides: Sequence[frozenset[str]]) -> dict[tuple[str, ...], tuple[int, int]]:
    """Find the columns whose names differ by a word of each side, keyed by what else they say."""
    found: list[dict[tuple[str, ...], int]] = [{}, {}]
    for column, name in sorted(enumerate(header[:_MOST_NAMED_COLUMNS]), key=lambda each: len(words(each[1])) > 1):
        for side in (1, 0):
            if word := next((word for word in words(name) if word in sides[side]), None):
                stem = tuple(other for other in words(name) if other != word and other not in FILLERS)
                if all(len(other) > 1 and other.isalpha() for other in stem):  # `src1,dst1` is an edge
                    found[side].setdefault(stem, column)
                break
    return {stem: (source, found[1][stem]) for stem, source in found[0].items() if stem in found[1]}


def _roles(pairs: dict[tuple[str, ...], tuple[int, int]], stem: tuple[str, ...]) -> dict[str, int]:
    types = next((pairs[word,] for word in sorted(TYPES, reverse=True) if (word,) in pairs), ())
    return dict(zip(("source", "target", "source_type", "target_type"), (*pairs[stem], *types), strict=False))
