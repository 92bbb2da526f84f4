"""Text as chunks of rows, in bounded memory."""

import codecs
import io
from collections.abc import Iterator
from dataclasses import dataclass
from typing import BinaryIO

import numpy as np

from nbgraph.cpu.intern import MAX_NAME_BYTES
from nbgraph.cpu.tokenize import Syntax, tokenize
from nbgraph.errors import InputError, OptionError
from nbgraph.io.tabular.fields import Fields, padded

CHUNK_BYTES = 1 << 19
HEAD_BYTES = 1 << 17
MAX_COLUMNS = 10_000
MAX_LINE_BYTES = MAX_NAME_BYTES + 1


@dataclass(frozen=True, eq=False)
class Rows:
    file: str
    fields: Fields
    firsts: np.ndarray  # each row's first field
    widths: np.ndarray
    lines: np.ndarray
    comments: np.ndarray  # whether each row starts with a comment mark

    def __len__(self) -> int:
        return len(self.firsts)

    def cells(self, row: int) -> list[str]:
        return [self.fields[self.firsts[row] + column] for column in range(min(self.widths[row], MAX_COLUMNS + 1))]

    def column(self, column: int) -> Fields:
        """Return a column's fields. Every row must reach it."""
        return self.fields.take(self.firsts + column)

    def names(self, *columns: int) -> Fields:
        """Return the columns' fields, row by row. None may be empty."""
        names = self.fields.take(np.column_stack([self.firsts + column for column in columns]).ravel())
        return names.filled(lambda at: f"{self.place(at // len(columns))}, column {columns[at % len(columns)] + 1}")

    def where(self, chosen: np.ndarray) -> "Rows":
        if chosen.all():
            return self
        by_row = self.firsts, self.widths, self.lines, self.comments
        return Rows(self.file, self.fields, *(each[chosen] for each in by_row))

    def place(self, row: int) -> str:
        return f"{self.file}, line {self.lines[row]}"


def split(file: str, data: bytes, syntax: Syntax, line: int = 1) -> tuple[Rows, int, int]:
    """Return the whole rows in `data`, which starts on `line`, the bytes that they took, and the line after them."""
    text, size = padded(data), data.rfind(b"\n") + 1
    spans, found = np.empty((size, 2), np.int64), np.empty((4, size // 2), np.int64)
    count, taken, lines = tokenize(text[:size], syntax, spans, found)
    firsts, widths, row_lines, comments = found[:, :count]
    return Rows(file, Fields(text, spans), firsts, widths, row_lines + line, comments != 0), taken, line + lines


class Text:
    """A stream as UTF-8 whose every line ends in one newline. `head` is its start, from which to tell its layout."""

    def __init__(self, file: str, stream: BinaryIO, encoding: str) -> None:
        self.file = file
        self._stream = stream
        self._encoding = encoding
        try:
            "".encode(encoding)
            self._decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder(encoding)(), translate=True)
        except (LookupError, ValueError) as error:
            raise OptionError(f"--encoding must be one such as utf-8, cp1252 or utf-16, not {encoding!r}.") from error
        self._ended = False
        self.head = b""
        self.widen_head()
        self.head = self.head.removeprefix(codecs.BOM_UTF8)

    def widen_head(self) -> bool:
        """Double the head, unless the file has ended or the head is as long as a line may be."""
        if self._ended or len(self.head) > MAX_LINE_BYTES:
            return False
        self.head += self._read(max(HEAD_BYTES, len(self.head)), self.head, 1)
        return True

    def rows(self, syntax: Syntax) -> Iterator[Rows]:
        """Yield all the rows, the head's among them. Call it once."""
        pending, line = self.head, 1
        while True:
            if len(pending) > MAX_LINE_BYTES and pending.find(b"\n", 0, MAX_LINE_BYTES) < 0:
                cause = f"{self.file}, line {line}: a line is longer than the limit of {MAX_LINE_BYTES >> 20} MiB."
                raise InputError(f"{cause} An edge list has one edge a line.")
            rows, taken, line = split(self.file, pending, syntax, line)
            yield rows
            pending = pending[taken:]
            if pending and (self._ended or (len(pending) > MAX_LINE_BYTES and b"\n" in pending)):
                raise InputError(
                    f"{self.file}, line {line}: a quote opens and never closes. "
                    'Close it; a quote within a quoted name is written twice ("").'
                )
            if self._ended:
                return
            pending += self._read(CHUNK_BYTES, pending, line)

    def _read(self, size: int, pending: bytes, line: int) -> bytes:
        """Read what follows `pending`, which starts on `line`."""
        raw = self._stream.read(size)
        self._ended = not raw
        try:
            data = self._decoder.decode(raw, final=self._ended).encode()
        except UnicodeError as error:
            valid = error.object[: error.start] if isinstance(error, UnicodeDecodeError) else b""
            line += pending.count(b"\n") + valid.decode(self._encoding, "replace").count("\n")
            raise InputError(
                f"{self.file}, line {line}: this is not {self._encoding} text. "
                "Name its encoding with --encoding, such as cp1252, latin-1 or utf-16."
            ) from error
        if b"\0" in data:
            line += pending.count(b"\n") + data.count(b"\n", 0, data.index(b"\0"))
            raise InputError(
                f"{self.file}, line {line}: there is a zero byte, so the file is binary or damaged, "
                "or needs an --encoding such as utf-16-le."
            )
        return data + b"\n" if self._ended else data
