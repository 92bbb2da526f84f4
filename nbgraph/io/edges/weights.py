"""Reads and checks the weights in a file: a column, or the dictionary that ends a NetworkX line, {'weight': 2.5}."""

from collections.abc import Callable

import numpy as np

from nbgraph.errors import InputError, OptionError
from nbgraph.io.tabular.reading import NONE, TYPE_OPTIONS, Place, Reading
from nbgraph.io.tabular.rows import DecimalMarks, Fields, Rows

_FLOAT32 = np.finfo(np.float32)
_CURE = "Correct it, or pass --weight-column none to read no weights."


def checked(values: np.ndarray, place: Place, spelling: Callable[[int], str] | None = None) -> np.ndarray:
    """Return the values as float32, if all are zero or positive and within its range."""
    if values.dtype.kind not in "biuf":
        raise InputError(f"{place(0)}: the weights are {values.dtype}, not real numbers. {_CURE}")
    good = (values == 0) | ((values >= _FLOAT32.tiny) & (values <= _FLOAT32.max))
    if not good.all():
        edge = int(good.argmin())
        value, written = values[edge], spelling(edge) if spelling else str(values[edge])
        fault = "is negative" if value < 0 else f"is outside {_FLOAT32.tiny:.1e} to {_FLOAT32.max:.1e}"
        fault = fault if np.isfinite(value) else "is not a finite number"
        fault = f"{written[:40]!r} {fault}" if written else "is missing"
        raise InputError(f"{place(edge)}: the weight {fault}. {_CURE}")
    return values.astype(np.float32)


class WeightParser(DecimalMarks):
    def parse(self, fields: Fields, place: Place) -> np.ndarray:
        values, marks = fields.numbers()
        weights = checked(values, place, fields.__getitem__)
        self.watch(fields, marks, place)
        return weights


class AttributeWeights:
    """A reader of the attribute that `--weight-column` names. As in NetworkX, an edge without it weighs 1."""

    def __init__(self, reading: Reading) -> None:
        reading.refuse_options(
            "a NetworkX edge list", "source_column", "target_column", "relation_column", *TYPE_OPTIONS
        )
        self._reading = reading
        self._key = reading.given.get("weight_column", "weight")
        self._found = self._key == NONE
        self._other_attributes = False
        reading.weighted = None

    def read(self, rows: Rows) -> np.ndarray | None:
        text, (starts, ends) = rows.fields.text, rows.column(2).spans.T
        whole = (text[starts] == ord("{")) & (text[ends - 1] == ord("}"))
        if not whole.all():
            raise InputError(f"{rows.place(int(whole.argmin()))}: the line does not end in {{...}} as the first does.")
        if self._key == NONE or not len(rows):
            return None
        self._other_attributes |= bool((ends - starts > 2).any())
        values = _after(text, f"'{self._key}': ".encode())
        owners = np.searchsorted(starts, values) - 1
        inside = (owners >= 0) & (values < ends[owners])
        values, owners = values[inside], owners[inside]
        if not len(values):
            return None
        self._found = True
        weights = np.ones(len(rows), np.float32)
        weights[owners] = WeightParser().parse(_numbers_at(text, values), lambda value: rows.place(owners[value]))
        return weights

    def finish(self) -> None:
        if self._found:
            self._reading.how += [] if self._key == NONE else [f"weight = {self._key}"]
        elif "weight_column" in self._reading.given:
            raise OptionError(f"--weight-column {self._key} names no attribute of an edge in {self._reading.file}.")
        elif self._other_attributes:
            self._reading.remarks.append("unused attributes (--weight-column would use one)")


def _after(text: np.ndarray, word: bytes) -> np.ndarray:
    """Find where each occurrence of `word` ends."""
    places = np.flatnonzero(text == word[0]) + 1
    for byte in word[1:]:
        places = places[text[places] == byte] + 1
    return places


def _numbers_at(text: np.ndarray, starts: np.ndarray) -> Fields:
    """Return the values that begin at `starts`, unwrapped where NumPy wrote np.float64(2.5)."""
    stops = np.flatnonzero(np.isin(text, list(b",}()")))
    following = np.searchsorted(stops, starts)
    wrapped = (text[stops[following]] == ord("(")) & (text[starts] == ord("n"))
    starts = np.where(wrapped, stops[following] + 1, starts)
    return Fields(text, np.column_stack([starts, stops[following + wrapped]]))
