"""The first rows of a table, and a look at what each of its columns holds."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum
from functools import cache
from itertools import pairwise

from nbgraph.errors import OptionError, suggest
from nbgraph.io.tabular.words import plain, words

SAMPLE_ROWS = 1000
NUMBER = re.compile(r"[-+]?(\d+([.,]\d*)?|[.,]\d+)([eE][-+]?\d+)?|(?i:[-+]?(nan|inf|infinity))")
DATE = re.compile(r"\d{4}-\d\d?(\b.*)?|\d{1,4}([-/.])(\d\d?|[A-Za-z]{3})\2\d{1,4}([ T].*)?|\d\d?:\d\d\b.*")
# A year, a date as 20210304, or a Unix time from 1980 on in seconds or finer.
_TIME = re.compile(r"(19|20)\d\d((0[1-9]|1[0-2])[0-3]\d)?|([3-9]\d{8}|[12]\d{9}(\d{3}){0,3}|[3-9]\d{11})([.,]\d*)?")
_ADDED = ("", "index", "unnamed0", "indexlevel0")  # what pandas and R call the column that they add
_FEWEST_COUNTED, _MOST_LISTED = 5, 12


class Look(Enum):
    NOTHING = "holds nothing that could be a name"
    DATES = "holds dates or times"
    TIMES = "looks like years or times"
    FRACTIONS = "holds fractions"
    WHOLE = "holds whole numbers"
    TEXT = "holds text"

    @property
    def is_number(self) -> bool:
        return self in (Look.TIMES, Look.FRACTIONS, Look.WHOLE)


@dataclass
class Sample:
    header: Sequence[str] | None
    width: int
    cells: Callable[[int], list[str]]  # of a column; called only for those that matter
    declared: Mapping[int, Look] = field(default_factory=dict)  # by the file, of columns that are costly to read
    first: int = 0  # 1 if there is no header but row numbers are known to come first

    def __post_init__(self) -> None:
        self.cells, self.look = cache(self.cells), cache(self._look)

    def values(self, column: int) -> list[str]:
        return list(filter(None, self.cells(column)))

    def variety(self, column: int) -> int:
        return len(set(self.values(column)))

    def overlap(self, first: int, second: int) -> float:
        """Return the share of two columns' values that are in both."""
        these, those = set(self.values(first)), set(self.values(second))
        return len(these & those) / max(len(these | those), 1)

    def pairs(self, first: int, second: int) -> int:
        """Count the distinct pairs of two columns' values."""
        return len(set(zip(self.cells(first), self.cells(second), strict=True)))

    def say_the_same(self, first: int, second: int) -> bool:
        """Say whether two columns go one to one, as an id and its name do."""
        if (
            self.header
            and words(self.header[first])[-1:] == ("id",)
            and words(self.header[first])[:1] == words(self.header[second])[:1]
        ):
            return words(self.header[second])[-1] in ("name", "title", "symbol", "label")
        return self.variety(first) == self.variety(second) == self.pairs(first, second) < 0.7 * len(self.cells(first))

    def numbers(self, column: int) -> list[float]:
        return [float(value.replace(",", ".")) for value in self.values(column) if NUMBER.fullmatch(value)]

    def counts_rows(self, column: int, rows: slice = slice(None)) -> bool:
        """Say whether a column goes up by one a row, as 7, 8, 9 or E7, E8, E9 do."""
        found = (re.fullmatch(r"\D{0,8}(\d{1,18})", cell) for cell in self.cells(column)[rows])
        steps = (before and after and int(after[1]) - int(before[1]) for before, after in pairwise(found))
        return len(self.cells(column)) >= _FEWEST_COUNTED and all(step == 1 for step in steps)

    def is_added(self, column: int) -> bool:
        return plain(self.header[column]) in _ADDED if self.header else column < self.first

    def label(self, column: int) -> str:
        return (self.header[column] if self.header else "") or str(column + 1)

    def column_named(self, flag: str, name: str, file: str) -> int:
        """Find the column that a flag names, by its number from 1 or by the header."""
        if name.isdecimal() and 1 <= int(name) <= self.width:
            return int(name) - 1
        header = self.header or ()
        for spelling in (str, str.casefold, plain):
            if len(found := [at for at, other in enumerate(header) if spelling(other) == spelling(name)]) == 1:
                return found[0]
        known = f"Its columns are {listed(header)}." if header else f"Its columns are numbered 1 to {self.width}."
        raise OptionError(f"{flag} {name} names no single column of {file}. {known}{suggest(name, header)}")

    def _look(self, column: int) -> Look:
        """Half the values settle it, so that a bad one is told at its line and does not change the column."""
        if not (values := self.values(column)):
            return Look.NOTHING
        if 2 * len(numbers := self.numbers(column)) < len(values):
            return Look.DATES if 2 * sum(map(bool, map(DATE.fullmatch, values))) >= len(values) else Look.TEXT
        if all(map(_TIME.fullmatch, values)):
            return Look.TIMES
        return Look.WHOLE if all(number.is_integer() for number in numbers) else Look.FRACTIONS


def listed(names: Sequence[str]) -> str:
    return ", ".join(names if len(names) <= _MOST_LISTED else [*names[: _MOST_LISTED - 2], "...", names[-1]])
