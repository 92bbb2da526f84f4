"""Splits a stream of text into rows and fields, a chunk at a time, without making a Python object for each field."""

import codecs
import io
import weakref
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from tempfile import SpooledTemporaryFile
from typing import Any, BinaryIO

import numpy as np

from nbgraph.errors import InputError, OptionError
from nbgraph.io.tabular.kernels import (
    COMMA_MARK,
    MAX_NAME_BYTES,
    MINUS,
    NEWLINE,
    PADDING,
    POINT_MARK,
    RETURN,
    UNCLEAR_MARK,
    ZERO,
    Syntax,
    parse_numbers,
    tokenize,
)
from nbgraph.io.tabular.reading import Place
from nbgraph.nodes import Names
from nbgraph.system.parallel import parallel_map, threads_in_use

CHUNK_BYTES = 1 << 19
HEAD_BYTES = 1 << 17
MAX_COLUMNS = 10_000
MAX_LINE_BYTES = MAX_NAME_BYTES + 1


def padded(data: Any) -> np.ndarray:
    """Return a writable copy of some bytes, followed by the padding that kernels may read."""
    return np.concatenate([np.frombuffer(data, np.uint8), np.zeros(PADDING, np.uint8)])


@dataclass(frozen=True, eq=False)
class Fields:
    """A list of strings, each a span of one array of bytes."""

    text: np.ndarray  # UTF-8, padded
    spans: np.ndarray  # int64 (fields, 2): where each starts and ends

    @classmethod
    def from_offsets(cls, text: np.ndarray, offsets: np.ndarray) -> "Fields":
        return cls(text, np.column_stack([offsets[:-1], offsets[1:]]))

    @classmethod
    def from_strings(cls, strings: Iterable[str]) -> "Fields":
        return cls.from_names(Names.from_strings(strings))

    @classmethod
    def from_names(cls, names: Names) -> "Fields":
        return cls.from_offsets(padded(names.data), names.offsets)

    @classmethod
    def repeated(cls, word: str, count: int) -> "Fields":
        return cls.from_strings([word]).take(np.zeros(count, np.int64))

    @classmethod
    def from_integers(cls, numbers: np.ndarray) -> "Fields":
        """Format integers as decimal text. Cells are prefilled with "-", so a negative number's span includes one."""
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

    def array(self, longest: int) -> np.ndarray:
        """Return the fields as a NumPy array of bytes, each cut to `longest`."""
        places = np.arange(np.clip(self.lengths().max(initial=0), 1, longest))
        windows = np.lib.stride_tricks.sliding_window_view(np.pad(self.text, (0, longest)), len(places))
        return (windows[self.spans[:, 0]] * (places < self.lengths()[:, None])).view(f"S{len(places)}").ravel()

    def take(self, fields: np.ndarray) -> "Fields":
        return Fields(self.text, self.spans.take(fields, axis=0))

    def interleave(self, other: "Fields") -> "Fields":
        spans = np.hstack([self.spans, other.spans + len(self.text)]).reshape(-1, 2)
        return Fields(np.concatenate([self.text, other.text]), spans)

    def lengths(self) -> np.ndarray:
        return self.spans[:, 1] - self.spans[:, 0]

    def filled(self, place: Place) -> "Fields":
        """Return these fields, or raise if one is empty."""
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
    """Checks that a file's numbers use decimal points or decimal commas. With both, one would group thousands."""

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

    def finish(self, semicolons: bool = False) -> None:
        """Raise for an ambiguous number such as 1,234, unless other numbers or `semicolons` imply decimal commas."""
        if UNCLEAR_MARK in self._first_with and COMMA_MARK not in self._first_with and not semicolons:
            place, written = self._first_with[UNCLEAR_MARK]
            cause = f"{place}: {written!r} could be {written.replace(',', '')} or {written.replace(',', '.')}."
            raise InputError(f"{cause} Write the numbers in one of those ways.")


@dataclass(frozen=True, eq=False)
class Rows:
    """The rows of one chunk of text. A row's width is its count of fields, without any empty ones at its end."""

    file: str
    fields: Fields
    firsts: np.ndarray  # each row's first field
    widths: np.ndarray
    lines: np.ndarray
    comments: np.ndarray  # whether each row starts with a comment mark
    cut: np.ndarray  # whether each row ended in empty fields

    def __len__(self) -> int:
        return len(self.firsts)

    def cells(self, row: int) -> list[str]:
        return [self.fields[self.firsts[row] + column] for column in range(min(self.widths[row], MAX_COLUMNS + 1))]

    def column(self, column: int) -> Fields:
        """Return a column's fields. Every row must be wide enough to have it."""
        return self.fields.take(self.firsts + column)

    def column_or_empty(self, column: int) -> Fields:
        """Return a column's fields, which are empty in the rows that end before it."""
        fields = self.fields.take(self.firsts + np.minimum(column, self.widths - 1))
        fields.spans[self.widths <= column] = 0
        return fields

    def texts(self, column: int, rows: np.ndarray | slice = slice(None)) -> list[str]:
        return self.column_or_empty(column).take(np.arange(len(self))[rows]).tolist()

    def names(self, *columns: int) -> Fields:
        """Return the columns' fields, row by row. None may be empty."""
        names = self.fields.take(np.column_stack([self.firsts + column for column in columns]).ravel())
        return names.filled(lambda at: f"{self.place(at // len(columns))}, column {columns[at % len(columns)] + 1}")

    def where(self, chosen: np.ndarray) -> "Rows":
        if chosen.all():
            return self
        by_row = self.firsts, self.widths, self.lines, self.comments, self.cut
        return Rows(self.file, self.fields, *(each[chosen] for each in by_row))

    def place(self, row: int) -> str:
        return f"{self.file}, line {self.lines[row]}"


def split(file: str, data: bytes, syntax: Syntax, line: int = 1) -> tuple[Rows, int, int]:
    """Tokenize `data`, which starts on `line`. Return its complete rows, the bytes consumed, and the next line."""
    text, size = padded(data), _whole_lines(data)
    breaks = np.count_nonzero(text[:size] <= RETURN)  # line ends and tabs; a field ends at one, or at a delimiter
    spans = np.empty((breaks + np.count_nonzero(text[:size] == syntax.delimiter), 2), np.int64)
    found = np.empty((5, breaks), np.int64)
    count, taken, lines = tokenize(text[:size], syntax, spans, found)
    firsts, widths, row_lines, comments, cut = found[:, :count]
    rows = Rows(file, Fields(text, spans), firsts, widths, row_lines + line, comments != 0, cut != 0)
    return rows, taken, line + lines


def _whole_lines(data: bytes) -> int:
    """Return how many bytes of `data` are in lines that have ended."""
    newline = data.rfind(b"\n")
    return max(newline, data.rfind(b"\r", newline + 1)) + 1


def count_lines(data: bytes) -> int:
    newlines = int(np.count_nonzero(np.frombuffer(data, np.uint8) == NEWLINE))  # by SIMD, unlike bytes.count
    return newlines + (data.count(b"\r") - data.count(b"\r\n") if b"\r" in data else 0)


class Text:
    """A stream of text, decoded to UTF-8 that ends in a newline. `head` holds its first lines, from line number
    `head_line` on, so that its layout can be found before it is read.
    """

    def __init__(self, file: str, stream: BinaryIO, encoding: str, delimiter: str | None = None) -> None:
        self.file, self.delimiter = file, delimiter  # the delimiter is given if the format fixes it
        self._stream = stream
        self._encoding = encoding
        try:
            "".encode(encoding)
            self._decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder(encoding)(), translate=False)
        except (LookupError, ValueError) as error:
            raise OptionError(f"--encoding must be one such as utf-8, cp1252 or utf-16, not {encoding!r}.") from error
        self._ended = False
        self._skipped = SpooledTemporaryFile(CHUNK_BYTES)  # noqa: SIM115 (closed along with this object)
        weakref.finalize(self, self._skipped.close)
        self.head, self.head_line = b"", 1
        self.widen_head()
        self.head = self.head.removeprefix(codecs.BOM_UTF8)

    @property
    def start(self) -> bytes:
        """`head` with its line endings changed to LF, for matching regular expressions."""
        return self.head.replace(b"\r\n", b"\n").replace(b"\r", b"\n")

    def widen_head(self) -> bool:
        """Double the head, unless the file has ended or the head is as long as a line may be."""
        if self._ended or len(self.head) > MAX_LINE_BYTES:
            return False
        self.head += self._read(max(HEAD_BYTES, len(self.head)), self.head, self.head_line)
        return True

    def skip_to(self, line: int) -> None:
        """Drop the lines before `line` from `head`. They are saved for `rows`, in a temporary file if they are many."""
        size = sum(map(len, self.head.splitlines(keepends=True)[: line - self.head_line]))
        self._skipped.write(self.head[:size])
        self.head, self.head_line = self.head[size:], line

    def rows(self, syntax: Syntax) -> Iterator[Rows]:
        """Yield all the rows of the stream, from its first line, a chunk at a time. It can be called only once."""
        self._skipped.seek(0)
        skipped, line = io.TextIOWrapper(self._skipped, "utf-8", newline=None), 1
        while lines := skipped.readlines(CHUNK_BYTES):
            rows, _, line = split(self.file, "".join(lines).encode(), syntax, line)
            yield rows
        # Threads split each chunk as if it began outside quotes. One that did not is split again, with the open row.
        unclosed, threads = b"", threads_in_use() // 2  # the others are numbering the names
        chunks = parallel_map(lambda one: (one[0], split(self.file, one[0], syntax, one[1])), self._chunks(), threads)
        for data, found in chunks:
            rows, taken, line = split(self.file, data := unclosed + data, syntax, line) if unclosed else found
            yield rows
            if len(unclosed := data[taken:]) > MAX_LINE_BYTES:
                break
        if unclosed:
            raise InputError(
                f"{self.file}, line {line}: a quote opens and never closes. "
                'Close it; a quote within a quoted name is written twice ("").'
            )

    def _chunks(self) -> Iterator[tuple[bytes, int]]:
        """Yield the text from `head` on, in chunks of whole lines, each with the number of its first line."""
        pending, line = self.head, self.head_line
        while True:
            if len(pending) > MAX_LINE_BYTES and not count_lines(pending[:MAX_LINE_BYTES]):
                cause = f"{self.file}, line {line}: a line is longer than the limit of {MAX_LINE_BYTES >> 20} MiB."
                raise InputError(f"{cause} An edge list has one edge a line.")
            if whole := pending[: _whole_lines(pending)]:
                yield whole, line
            pending, line = pending[len(whole) :], line + count_lines(whole)
            if self._ended:
                return
            pending += self._read(CHUNK_BYTES, pending, line)

    def _read(self, size: int, pending: bytes, line: int) -> bytes:
        """Read up to `size` more bytes, as UTF-8. The unparsed text `pending` and its `line` only locate errors."""
        raw = self._stream.read(size)
        self._ended = not raw
        try:
            data = self._decoder.decode(raw, final=self._ended).encode()
        except UnicodeError as error:
            valid = error.object[: error.start] if isinstance(error, UnicodeDecodeError) else b""
            line += count_lines(pending + valid.decode(self._encoding, "replace").encode())
            raise InputError(
                f"{self.file}, line {line}: this is not {self._encoding} text. "
                "Name its encoding with --encoding, such as cp1252, latin-1 or utf-16."
            ) from error
        if b"\0" in data:
            line += count_lines(pending + data[: data.index(b"\0")])
            raise InputError(
                f"{self.file}, line {line}: there is a zero byte, so the file is binary or damaged, "
                "or needs an --encoding such as utf-16-le."
            )
        return data + b"\n" if self._ended else data
