"""Many pieces of text in one array of bytes, so that none needs a Python object."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from nbgraph.cpu.intern import PADDING
from nbgraph.cpu.tokenize import COMMA_MARK, MINUS, POINT_MARK, UNCLEAR_MARK, ZERO, parse_numbers
from nbgraph.errors import InputError
from nbgraph.io.tabular.reading import Place
from nbgraph.nodes import Names


def padded(data: Any) -> np.ndarray:
    """Return a writable copy of some bytes, with the space after them that kernels read into."""
    return np.concatenate([np.frombuffer(data, np.uint8), np.zeros(PADDING, np.uint8)])


@dataclass(frozen=True, eq=False)
class Fields:
    text: np.ndarray  # UTF-8, padded
    spans: np.ndarray  # int64 (fields, 2): where each starts and ends

    @classmethod
    def from_offsets(cls, text: np.ndarray, offsets: np.ndarray) -> "Fields":
        return cls(text, np.column_stack([offsets[:-1], offsets[1:]]))

    @classmethod
    def from_strings(cls, strings: np.ndarray) -> "Fields":
        encoded = np.strings.encode(strings, "utf-8")
        starts = np.arange(len(encoded)) * encoded.itemsize
        return cls(padded(encoded), np.column_stack([starts, starts + np.strings.str_len(encoded)]))

    @classmethod
    def from_names(cls, names: Names) -> "Fields":
        return cls.from_offsets(padded(names.data), names.offsets)

    @classmethod
    def repeated(cls, word: str, count: int) -> "Fields":
        return cls.from_names(Names.from_strings([word])).take(np.zeros(count, np.int64))

    @classmethod
    def from_integers(cls, numbers: np.ndarray) -> "Fields":
        """Write numbers in decimal, each at the right of a cell that is otherwise filled with minus signs."""
        negative = numbers < 0
        rest = numbers.astype(np.uint64)
        np.negative(rest, out=rest, where=negative)
        width = len(str(rest.max(initial=0))) + 1
        cells, lengths = np.full((len(rest), width), MINUS, np.uint8), negative.astype(np.int64)
        for place in range(1, width):
            present = (rest > 0) | (place == 1)
            higher = rest // 10
            np.copyto(cells[:, -place], rest - higher * 10 + ZERO, "unsafe", present)
            lengths += present
            rest = higher
        ends = np.arange(1, len(rest) + 1) * width
        return cls(padded(cells), np.column_stack([ends - lengths, ends]))

    def __len__(self) -> int:
        return len(self.spans)

    def __getitem__(self, field: int) -> str:
        start, end = self.spans[field]
        return self.text[start:end].tobytes().decode()

    def tolist(self) -> list[str]:
        text = self.text.data
        return [str(text[start:end], "utf-8") for start, end in self.spans.tolist()]

    def take(self, fields: np.ndarray) -> "Fields":
        return Fields(self.text, self.spans.take(fields, axis=0))

    def interleave(self, other: "Fields") -> "Fields":
        spans = np.hstack([self.spans, other.spans + len(self.text)]).reshape(-1, 2)
        return Fields(np.concatenate([self.text, other.text]), spans)

    def lengths(self) -> np.ndarray:
        return self.spans[:, 1] - self.spans[:, 0]

    def filled(self, place: Place) -> "Fields":
        """Return these fields, if none is empty."""
        if not (lengths := self.lengths()).all():
            raise InputError(f"{place(int(lengths.argmin()))}: a name is empty. Fill it in or remove the row.")
        return self

    def equal_to(self, word: str) -> np.ndarray:
        """Return the positions of the fields that are `word`."""
        found = np.flatnonzero(self.lengths() == len(word.encode()))
        for place, byte in enumerate(word.encode()):
            found = found[self.text[self.spans[found, 0] + place] == byte]
        return found

    def numbers(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the values, NaN where a field is no number, and the decimal mark of each."""
        values, marks = np.empty(len(self)), np.empty(len(self), np.uint8)
        parse_numbers(self.text, self.spans, values, marks)
        return values, marks


class DecimalMarks:
    """A file may use decimal points or decimal commas, but not both: one would be grouping thousands."""

    def __init__(self) -> None:
        self._first_with: dict[int, tuple[str, str]] = {}  # by mark: a number's place, and how it was written

    def watch(self, fields: Fields, marks: np.ndarray, place: Place) -> None:
        for mark in {POINT_MARK, COMMA_MARK, UNCLEAR_MARK} - self._first_with.keys():
            if (marks == mark).any():
                first = int((marks == mark).argmax())
                self._first_with[mark] = place(first), fields[first]
        comma = self._first_with.get(COMMA_MARK) or self._first_with.get(UNCLEAR_MARK)
        if comma and POINT_MARK in self._first_with:
            cause = f"{comma[0]}: {comma[1]!r} has a comma, but {self._first_with[POINT_MARK][1]!r} has a point."
            raise InputError(f"{cause} Write all with one decimal mark and no thousands separator.")

    def finish(self, semicolons: bool) -> None:
        """Refuse an unclear comma, unless `semicolons` part the fields, as spreadsheets have it for decimal commas."""
        if UNCLEAR_MARK in self._first_with and COMMA_MARK not in self._first_with and not semicolons:
            place, written = self._first_with[UNCLEAR_MARK]
            cause = f"{place}: {written!r} could be {written.replace(',', '')} or {written.replace(',', '.')}."
            raise InputError(f"{cause} Write the numbers in one of those ways.")
