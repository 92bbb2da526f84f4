"""A file may use decimal points or decimal commas, but not both: one would be grouping thousands."""

import numpy as np

from nbgraph.cpu.tokenize import COMMA_MARK, POINT_MARK, UNCLEAR_MARK
from nbgraph.errors import InputError
from nbgraph.io.tabular.fields import Fields
from nbgraph.io.tabular.reading import Place


class DecimalMarks:
    def __init__(self) -> None:
        self._first_with: dict[int, tuple[str, str]] = {}  # by mark: a number's place, and how it was written

    def watch(self, fields: Fields, marks: np.ndarray, place: Place) -> None:
        for mark in {POINT_MARK, COMMA_MARK, UNCLEAR_MARK} - self._first_with.keys():
            if (marks == mark).any():
                first = int((marks == mark).argmax())
                self._first_with[mark] = place(first), fields[first]
        comma = self._first_with.get(COMMA_MARK) or self._first_with.get(UNCLEAR_MARK)
        if comma and POINT_MARK in self._first_with:
            raise InputError(
                f"{comma[0]}: {comma[1]!r} has a comma, but {self._first_with[POINT_MARK][1]!r} has a point. "
                "Write all with one decimal mark and no thousands separator."
            )

    def finish(self, semicolons: bool) -> None:
        """Semicolons between fields are how spreadsheets make space for decimal commas."""
        if UNCLEAR_MARK in self._first_with and COMMA_MARK not in self._first_with and not semicolons:
            place, written = self._first_with[UNCLEAR_MARK]
            raise InputError(
                f"{place}: {written!r} could be {written.replace(',', '')} or {written.replace(',', '.')}. "
                "Write the numbers in one of those ways."
            )
