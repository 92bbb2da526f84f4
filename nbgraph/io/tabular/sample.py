"""A sample of a table's first rows, and statistics of its columns from which to guess what each one is."""

import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum
from functools import cache
from itertools import pairwise
from statistics import median

import numpy as np

from nbgraph.errors import InputError, OptionError, suggest
from nbgraph.io.tabular.headers import MEASURES, plain, words
from nbgraph.times import TimeColumn

SAMPLE_ROWS = 1000
NUMBER = re.compile(r"[-+]?(\d+([.,]\d*)?|[.,]\d+)([eE][-+]?\d+)?|(?i:[-+]?(nan|inf|infinity))")
DATE = re.compile(r"\d{4}-\d\d?(\b.*)?|\d{1,4}([-/.])(\d\d?|[A-Za-z]{3})\2\d{1,4}([ T].*)?|\d\d?:\d\d\b.*")
# A year, a date as 20210304, or a Unix time from 1980 on in seconds or finer.
_TIME = re.compile(r"(19|20)\d\d((0[1-9]|1[0-2])[0-3]\d)?|([3-9]\d{8}|[12]\d{9}(\d{3}){0,3}|[3-9]\d{11})([.,]\d*)?")
_ADDED = ("", "index", "unnamed0", "indexlevel0")  # the headings of the index column that pandas and R add
_FEWEST_COUNTED, _MOST_LISTED, _FEW_TIMES = 5, 12, 20
FEWEST_ROWS = 10  # from which to tell a pattern from chance
_MINUTE, _HOUR = 60, 3600  # few weights are as large as seconds soon get
_LOWEST_CODE = 100  # a few recurring values, all this large, are likelier codes than counts
_STARS = {half / 2 for half in range(1, 11)} | {*range(6, 11)}
_FALSE, _TRUE = {"0", "-1", "false"}, {"1", "true"}


class Content(Enum):
    """What a column holds. Each value is a phrase for messages."""

    NOTHING = "holds nothing that could be a name"
    DATES = "holds dates or times"
    TIMES = "looks like years or times"
    FRACTIONS = "holds fractions"
    WHOLE = "holds whole numbers"
    TEXT = "holds text"

    @property
    def is_number(self) -> bool:
        return self in (Content.TIMES, Content.FRACTIONS, Content.WHOLE)


@dataclass
class Sample:
    """The first rows of a table, as text."""

    header: Sequence[str] | None
    width: int
    cells: Callable[[int], list[str]]  # returns a column's cells; lazy, since a table may be very wide
    declared: Mapping[int, Content] = field(default_factory=dict)  # from the schema, for columns that are slow to read
    first: int = 0  # 1 if there is no header but row numbers are known to come first

    def __post_init__(self) -> None:
        self.cells, self.content = cache(self.cells), cache(self._content)

    def without(self, text: str) -> "Sample":
        """Return the sample with the cells that hold `text` emptied."""
        return replace(self, cells=lambda column: [cell * (cell != text) for cell in self.cells(column)])

    def has_all(self, column: int) -> bool:
        """Say whether a column has no more rows than these."""
        return len(self.cells(column)) < SAMPLE_ROWS

    def values(self, column: int) -> list[str]:
        return list(filter(None, self.cells(column)))

    def distinct(self, column: int) -> int:
        return len(set(self.values(column)))

    def overlap(self, first: int, second: int) -> float:
        """Return the share of two columns' values that are in both."""
        these, those = set(self.values(first)), set(self.values(second))
        return len(these & those) / max(len(these | those), 1)

    def pairs(self, first: int, second: int) -> int:
        """Count the distinct pairs of two columns' values."""
        return len(set(filter(all, zip(self.cells(first), self.cells(second), strict=True))))

    def are_one_to_one(self, first: int, second: int) -> bool:
        """Say whether each value of one column goes with one value of another, as an id and its name do."""
        these, those = (words(self.header[at]) if self.header else () for at in (first, second))
        if these[-1:] == ("id",) and these[:1] == those[:1]:
            return those[-1] in ("name", "title", "symbol", "label")
        return self.distinct(first) == self.distinct(second) == self.pairs(first, second) < 0.7 * len(self.cells(first))

    def determines(self, column: int, other: int) -> bool:
        """Say whether each value of a column comes with one value of another, as an account does with its bank. It must
        recur to show that, and with other than the commonest value.
        """
        rows = Counter(filter(all, zip(self.cells(column), self.cells(other), strict=True)))
        usual = dict(Counter(self.values(other)).most_common(1))
        repeats = sum(count - 1 for (_, value), count in rows.items() if value not in usual)
        return repeats >= _FEWEST_COUNTED and len(rows) == len({value for value, _ in rows})

    def never_exceeds(self, column: int, other: int) -> bool:
        """Say whether a column's number is at most another's in every row, as a start is at most its end."""
        rows = zip(self.cells(column), self.cells(other), strict=True)
        return all(_number(row[0]) <= _number(row[1]) for row in rows if all(map(NUMBER.fullmatch, row)))

    def ascends(self, column: int) -> bool:
        return (numbers := self.numbers(column)) == sorted(numbers)

    def may_name_nodes(self, column: int) -> bool:
        return not self.is_measure(column) and self.content(column) in (Content.TEXT, Content.WHOLE)

    def may_name_relations(self, column: int) -> bool:
        most = max(FEWEST_ROWS, 0.8 * len(self.cells(column)))
        return self.may_name_nodes(column) and all(self.cells(column)) and self.distinct(column) <= most

    def is_measure(self, column: int) -> bool:
        return bool(MEASURES & {*words(self.label(column))[-1:]})

    def holds_stars(self, column: int) -> bool:
        return self.content(column).is_number and self.distinct(column) > 1 and {*self.numbers(column)} <= _STARS

    def marks_false_edges(self, column: int) -> bool:
        """Say whether a column is a label of true and false. The false rows may all come after the sample."""
        if plain(self.label(column)) != "label":
            return False
        values = {value.casefold().removesuffix(".0") for value in self.values(column)}
        return bool(values & _FALSE or (values and not self.has_all(column))) and values <= _FALSE | _TRUE

    def against_weights(self, column: int, *ends: int) -> str | None:
        """If a column of numbers looks like times or ids, and not like weights, return a phrase that says so."""
        numbers, distinct, is_whole = self.numbers(column), self.distinct(column), self.content(column) is Content.WHOLE
        if len(numbers) < FEWEST_ROWS or distinct < 2 or max(numbers) <= 1:
            return None
        if distinct > 2 and self.ascends(column) and (is_whole or max(numbers) > _MINUTE):
            return "only rises, as times do"
        if is_whole and distinct > 2 and median(numbers) > _HOUR:
            return "holds numbers as large as times or ids"
        starts_at_zero = min(numbers) == 0 and numbers.count(0) * distinct > len(numbers) / 3
        are_codes = (starts_at_zero or min(numbers) >= _LOWEST_CODE) and 3 * distinct <= len(numbers)
        is_category = is_whole and (are_codes or any(self.determines(end, column) for end in ends))
        return "looks like the ids of categories" if is_category else None

    def numbers(self, column: int) -> list[float]:
        return [_number(value) for value in self.values(column) if NUMBER.fullmatch(value)]

    def times(self, column: int) -> np.ndarray | None:
        """Return a column's first few cells as times, or None if they are something else."""
        try:
            times = (parser := TimeColumn()).read(np.array(self.cells(column)[:_FEW_TIMES], object), str)
        except InputError:
            return None
        parser.finish(times)
        return times

    def holds_times(self, column: int) -> bool:
        """Say whether a column has dates, or numbers that look like times."""
        if self.content(column) not in (Content.DATES, Content.TEXT):
            return self.content(column) is Content.TIMES
        return (times := self.times(column)) is not None and bool(np.isfinite(times).any())

    def counts_rows(self, column: int, rows: slice = slice(None)) -> bool:
        """Say whether a column goes up by one a row, as 7, 8, 9 or E7, E8, E9 do."""
        found = (re.fullmatch(r"\D{0,8}(\d{1,18})", cell) for cell in self.cells(column)[rows])
        steps = (before and after and int(after[1]) - int(before[1]) for before, after in pairwise(found))
        return len(self.cells(column)) >= _FEWEST_COUNTED and all(step == 1 for step in steps)

    def is_index(self, column: int) -> bool:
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

    def _content(self, column: int) -> Content:
        """Classify a column by most of its values, so that a bad value is later reported at its own line."""
        if not (values := self.values(column)):
            return Content.NOTHING
        if 2 * len(numbers := self.numbers(column)) < len(values):
            return Content.DATES if 2 * sum(map(bool, map(DATE.fullmatch, values))) >= len(values) else Content.TEXT
        if all(map(_TIME.fullmatch, values)):
            return Content.TIMES
        return Content.WHOLE if all(number.is_integer() for number in numbers) else Content.FRACTIONS


def _number(text: str) -> float:
    return float(text.replace(",", "."))


def listed(names: Sequence[str]) -> str:
    """Join names with commas for a message, shortening a long list."""
    return ", ".join(names if len(names) <= _MOST_LISTED else [*names[: _MOST_LISTED - 2], "...", names[-1]])
