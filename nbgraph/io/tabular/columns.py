"""Decides which column is the source, the target, the weight and the relation, or says why it cannot."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from nbgraph.errors import InputError, OptionError, suggest
from nbgraph.io.tabular.headers import DATE, NUMBER, named_roles, plain
from nbgraph.io.tabular.reading import NONE, Reading

SAMPLE_ROWS = 200
_ROLES = ("source", "relation", "target", "weight")
_ROW_NUMBERS = ("", "index", "unnamed0", "indexlevel0")  # what pandas and R call the column that they add
_BOOKKEEPING = (*_ROW_NUMBERS, "id")
_DIRECTIONS = {"directed", "undirected", "mutual", "mixed"}
# A year, a date as 20210304, or a Unix time from 1980 on in seconds or finer.
_TIME = re.compile(r"(19|20)\d\d((0[1-9]|1[0-2])[0-3]\d)?|([3-9]\d{8}|[12]\d{9}(\d{3}){0,3}|[3-9]\d{11})([.,]\d*)?")
_ENOUGH_ROWS = 50
_MOST_LISTED = 12


@dataclass(frozen=True)
class Columns:
    """Positions from 0."""

    source: int
    target: int
    weight: int | None = None
    relation: int | None = None
    direction: int | None = None  # Gephi's Type

    def used(self) -> list[int]:
        return [column for column in (self.source, self.target, self.weight, self.relation) if column is not None]


@dataclass(frozen=True)
class Sample:
    """The first rows of a table."""

    header: Sequence[str] | None
    rows: Sequence[Sequence[str]]
    width: int

    def values(self, column: int) -> list[str]:
        return [row[column] for row in self.rows if column < len(row) and row[column]]

    def mostly(self, test: Callable[[str], Any], column: int) -> bool:
        """Say whether half the values pass, so that a bad one is told at its line and does not change the column."""
        values = self.values(column)
        return 0 < len(values) <= 2 * sum(bool(test(value)) for value in values)

    def numeric(self, column: int) -> bool:
        return self.mostly(NUMBER.fullmatch, column)

    def label(self, column: int) -> str:
        """Return what to pass to a flag for this column."""
        return (self.header[column] if self.header else "") or str(column + 1)


def choose_columns(reading: Reading, sample: Sample, settled: dict[str, int | None] | None = None) -> Columns:
    """Choose by the options, then by what the format has `settled`, then by the header, then by the values' look."""
    roles = _asked_roles(reading, sample)
    for role, column in (settled or (named_roles(sample.header) if sample.header else {})).items():
        if column is None or column not in roles.values():
            roles.setdefault(role, column)
    if sample.header is None and sample.width > 2:
        _infer_roles(reading, sample, roles)
    _fill_ends(reading, sample, roles)
    columns = Columns(**roles, direction=_direction_column(sample))  # type: ignore[arg-type]
    others = (column for column in range(sample.width) if column not in (*columns.used(), columns.direction))
    unused = [column for column in others if plain(sample.label(column)) not in _BOOKKEEPING]
    if reading.wants_relations and "relation" not in roles and (unused := [c for c in unused if sample.values(c)]):
        raise InputError(
            f"{reading.file}: {reading.method} learns relations, but it is not clear that column "
            f"{sample.label(unused[0])} holds them. Name their column with --relation-column, or pass "
            "--relation-column none."
        )
    _report(reading, sample, columns, unused)
    return columns


def _asked_roles(reading: Reading, sample: Sample) -> dict[str, int | None]:
    roles: dict[str, int | None] = {}
    for role in _ROLES:
        if (name := reading.given.get(f"{role}_column")) is None:
            continue
        column = None if name == NONE and role in ("weight", "relation") else _column(reading, sample, role, name)
        for other, taken in roles.items():
            if column is not None and column == taken:
                raise OptionError(f"--{other}-column and --{role}-column both name column {column + 1}. Change one.")
        roles[role] = column
    return roles


def _column(reading: Reading, sample: Sample, role: str, name: str) -> int:
    if name.isdecimal() and 1 <= int(name) <= sample.width:
        return int(name) - 1
    header = sample.header or ()
    for spelling in (str, str.casefold, plain):
        found = [column for column, other in enumerate(header) if spelling(other) == spelling(name)]
        if len(found) == 1:
            return found[0]
    known = f"Its columns are {_listed(header)}." if header else f"Its columns are numbered 1 to {sample.width}."
    advice = known + suggest(name, header)
    raise OptionError(f"--{role}-column {name} names no single column of {reading.file}. {advice}")


def _infer_roles(reading: Reading, sample: Sample, roles: dict[str, int | None]) -> None:
    """Take the first three columns of a file with no header for a triple or a weighted pair."""
    if reading.wants_relations and "relation" not in roles:
        if 1 not in roles.values() and roles.get("weight") != 2:
            if "target" not in roles and _unlike_triples(sample):
                raise InputError(
                    f"{reading.file}: {reading.method} reads three columns as source, relation and target, but "
                    f"{' '.join(sample.rows[0][:3])!r} looks otherwise. Pass --relation-column 2 if they are, "
                    "--relation-column 3 if the relation comes last, or --relation-column none if there is none."
                )
            roles["relation"] = 1
    elif "weight" not in roles and roles.get("relation") is None and set(roles.values()) <= {None, 0, 1}:
        _check_third_column(reading, sample, may_be_triples=not {"relation", "target"} & roles.keys())
        roles["weight"] = 2


def _check_third_column(reading: Reading, sample: Sample, may_be_triples: bool) -> None:
    values = sample.values(2)
    example = next((row for row in sample.rows if len(row) > 2), sample.rows[0])
    start = f"{reading.file}: in rows like {' '.join(example[:3])[:120]!r}"
    if sample.mostly(DATE.fullmatch, 2) or (values and all(map(_TIME.fullmatch, values))):
        use = ", or --weight-column 3 if they are weights" if sample.numeric(2) else ""
        cure = f"Pass --weight-column none to skip it{use}."
        raise InputError(f"{start} the third column looks like dates or times. {cure}")
    if not sample.numeric(2):
        raise InputError(
            f"{start} the third column is not a weight. Pass --relation-column 2 for source, relation and target, "
            "or --weight-column none to read only the first two columns."
        )
    if may_be_triples and _like_triples(sample):
        raise InputError(
            f"{start} the third column could be a target or a weight. Pass --relation-column 2 for source, relation "
            "and target, or --weight-column 3 for source, target and weight."
        )


def _like_triples(sample: Sample) -> bool:
    """Say whether a numeric third column is more like the first than the second is."""
    first, middle, third = (set(sample.values(column)) for column in range(3))
    if not all(value.isdecimal() and len(value) < 20 for value in first | third):
        return False
    if not sample.numeric(1):
        return True
    low, high = sorted(max(map(int, values), default=0) for values in (first, third))
    few_relations = len(sample.rows) >= _ENOUGH_ROWS and 2 * len(middle) < min(len(first), len(third))
    return few_relations and high <= 2 * low


def _unlike_triples(sample: Sample) -> bool:
    """Say whether the third column is more like a weight, a date or a relation than like a node."""
    first, middle, third = (set(sample.values(column)) for column in range(3))
    if not sample.numeric(2):
        dated = sample.mostly(DATE.fullmatch, 2) and not first & third
        return dated or (bool(first & middle) and not first & third)
    if not sample.numeric(0) or (all(map(_TIME.fullmatch, third)) and not all(map(_TIME.fullmatch, first))):
        return not first & third
    fractions = not all(map(str.isdecimal, third)) and all(map(str.isdecimal, first))
    return fractions or len(middle) > len(third)


def _fill_ends(reading: Reading, sample: Sample, roles: dict[str, int | None]) -> None:
    free = [column for column in range(sample.width) if column not in roles.values()]
    if header := sample.header:
        free.sort(key=lambda column: plain(header[column]) in _ROW_NUMBERS)
    for role in ("source", "target"):
        if role not in roles:
            if not free:
                cure = "Check the column options and --delimiter."
                raise InputError(f"{reading.file}: no column is left for the {role}. {cure}")
            roles[role] = free.pop(0)


def _direction_column(sample: Sample) -> int | None:
    for column, name in enumerate(sample.header or ()):
        if plain(name) == "type" and sample.mostly(lambda value: value.casefold() in _DIRECTIONS, column):
            return column
    return None


def _report(reading: Reading, sample: Sample, columns: Columns, unused: list[int]) -> None:
    chosen = [f"{role} = {sample.label(at)}" for role in _ROLES if (at := getattr(columns, role)) is not None]
    reading.how.append(f"{'columns' if sample.header else 'no header, columns'} {', '.join(chosen)}")
    reading.weighted = columns.weight is not None
    if sample.header:
        ends = sample.header[columns.source], sample.header[columns.target]
        reading.end_names = ends if all(ends) and ends[0] != ends[1] else reading.end_names
    if numeric := [sample.label(column) for column in unused if sample.numeric(column)]:
        reading.remarks.append(f"unused numeric columns: {_listed(numeric)} (--weight-column would use one)")
    if other := [sample.label(column) for column in unused if not sample.numeric(column)]:
        reading.remarks.append(f"unused text columns: {_listed(other)}")


def _listed(names: Sequence[str]) -> str:
    shown = names if len(names) <= _MOST_LISTED else [*names[: _MOST_LISTED - 2], "...", names[-1]]
    return ", ".join(shown)
