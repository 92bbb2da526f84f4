"""Kernels that split UTF-8 text into fields, parse numbers, and number names with a hash table.

With a million names, the hash table's cost is cache misses. So a short name is stored in its slot, and the slots of a
batch of names are prefetched before any is looked at. A slot is two words:

    short name   bytes 0 to 7                     | length (8 bits), bytes 8 to 10 (24), id (32)
    long name    hash (24 bits), its offset (40)  | 12 (8 bits), length (24), id (32)

Every array of text must go on for PADDING bytes after its last name, because names are read a word at a time.
"""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from nbgraph.backends.cpu.jit import helper, kernel
from nbgraph.backends.cpu.simd import prefetch

NEWLINE, RETURN, SPACE, TAB, QUOTE, BRACE, ZERO, PLUS, MINUS, POINT, COMMA, EXPONENT = b'\n\r \t"{0+-.,e'
NO_BYTE = -1
LONGEST_DELIMITER = 8  # bytes
_LITERAL, _UNFINISHED = -1, -2

# The decimal mark that a number was written with. In 1,234 the comma may instead group thousands.
NO_MARK, POINT_MARK, COMMA_MARK, UNCLEAR_MARK = range(4)

PADDING = 16
BATCH = 64
LOOK_UP = -1
MAX_NAME_BYTES = 2**24 - 1
_SHORT = 11
_OFFSET = 2**40 - 1
_ID = 2**32 - 1
_MIXER = -0x61C8864680B583EB  # 2**64 divided by the golden ratio, as a signed word


class Syntax(NamedTuple):
    """How the lines of a file are split. Delimiters and comment marks are byte values."""

    delimiter: int  # SPACE stands for any run of spaces and tabs
    comment: int = NO_BYTE
    other_comment: int = NO_BYTE
    attributes: bool = False  # whether a { after two fields takes the rest of the line, as in NetworkX's files
    rest: int = 0  # the further bytes of a longer delimiter, the first of them lowest
    long_quotes: bool = False  # whether quotes may span lines even among tabs or spaces


@kernel
def tokenize(text: np.ndarray, syntax: Syntax, spans: np.ndarray, rows: np.ndarray) -> tuple[int, int, int]:
    """Split `text`, which ends in a newline, and unquote it in place. Stops before a row whose quote is still open.
    A line ends in LF, CR or CR LF; within quotes, those stay as they are.

    A field's start and end go to `spans`. A row's first field, count of fields, line, whether it is a comment, and
    whether empty fields at its end were left out go to `rows`. Returns the counts of rows, bytes and lines read.
    """
    delimiter = syntax.delimiter
    second_delimiter = TAB if delimiter == SPACE else delimiter
    at = line = row = field = 0
    while at < len(text):
        row_start, row_line, first, filled = at, line, field, field
        comment = False
        while True:
            while text[at] == SPACE or (text[at] == TAB and delimiter != TAB):
                at += 1
            byte = text[at]
            marked = byte == syntax.comment or byte == syntax.other_comment
            comment |= marked and field == first
            start = end = at
            closing = _LITERAL
            if byte == QUOTE and not comment:
                closing = _closing_quote(text, at, syntax)
            if closing == _UNFINISHED:
                return row, row_start, row_line
            if closing != _LITERAL:
                at += 1
                while at < closing:
                    text[end] = text[at]
                    line += text[at] == NEWLINE or (text[at] == RETURN and text[at + 1] != NEWLINE)
                    at += 2 if text[end] == QUOTE else 1
                    end += 1
                at += 1
                while text[at] == SPACE:
                    at += 1
            else:
                remark = marked and delimiter == SPACE and text[at + 1] <= SPACE
                if field - first >= 2 and (remark or (syntax.attributes and byte == BRACE)):
                    while not _ends_line(text[at]):
                        at += 1
                    end = start if remark else at
                else:
                    while True:
                        while byte != delimiter and byte != second_delimiter and not _ends_line(byte):
                            at += 1
                            byte = text[np.uint64(at)]  # unsigned, which spares a test for a negative index
                        if not syntax.rest or _ends_line(byte) or _delimiter_bytes(text, at, syntax):
                            break
                        at += 1
                        byte = text[at]
                    end = at
                while end > start and (text[end - 1] == SPACE or text[end - 1] == TAB):
                    end -= 1
            spans[field, 0], spans[field, 1] = start, end
            field += 1
            if end > start:
                filled = field
            if _ends_line(text[at]):
                break
            at += _delimiter_bytes(text, at, syntax)
        is_cut, field = field > filled and delimiter != SPACE, filled
        if field > first:
            rows[4, row] = is_cut
            rows[0, row], rows[1, row], rows[2, row], rows[3, row] = first, field - first, row_line, comment
            row += 1
        at += 1 + (text[at] == RETURN and at + 1 < len(text) and text[at + 1] == NEWLINE)
        line += 1
    return row, at, line


@helper
def _ends_line(byte: int) -> bool:
    return byte <= RETURN and (byte == NEWLINE or byte == RETURN)  # noqa: SIM109


@helper
def _delimiter_bytes(text: np.ndarray, at: int, syntax: Syntax) -> int:
    """Return the length of the delimiter that starts at `at`, or 0 if none does."""
    if text[at] != syntax.delimiter:
        return 0
    length, rest = 1, syntax.rest
    while rest:
        if text[at + length] != rest & 255:
            return 0
        length, rest = length + 1, rest >> 8
    return length


@helper
def _closing_quote(text: np.ndarray, at: int, syntax: Syntax) -> int:
    """Find where the field that opens at `at` closes. Quotes that do not wrap a whole field are part of a name."""
    at, delimiter = at + 1, syntax.delimiter
    while at < len(text):
        if _ends_line(text[at]) and delimiter <= SPACE and not syntax.long_quotes:
            return _LITERAL  # files with tabs or spaces are seldom quoted, and a stray quote would swallow rows
        if text[at] == QUOTE:
            if text[at + 1] != QUOTE:
                after = at + 1
                while text[after] == SPACE and delimiter != SPACE:
                    after += 1
                byte = text[after]
                is_delimiter = _delimiter_bytes(text, after, syntax) > 0
                ends = is_delimiter | _ends_line(byte) | (byte == TAB and delimiter == SPACE)
                return at if ends else _LITERAL
            at += 1
        at += 1
    return _UNFINISHED


@kernel
def parse_numbers(text: np.ndarray, spans: np.ndarray, values: np.ndarray, marks: np.ndarray) -> None:
    """Parse fields to `values` (NaN if invalid, else finer than float32), and their point or comma to `marks`."""
    for field in range(len(spans)):
        start, end = spans[field, 0], spans[field, 1]
        sign, first = _sign(text, start, end)
        value, at = _digits(text, first, end, 0.0)
        whole, decimals, mark, exponent = at - first, 0, NO_MARK, 0.0
        if at < end and (text[at] == POINT or text[at] == COMMA):
            mark = POINT_MARK if text[at] == POINT else COMMA_MARK
            value, stop = _digits(text, at + 1, end, value)
            decimals, at = stop - at - 1, stop
            if mark == COMMA_MARK and decimals == 3 and 1 <= whole <= 3 and text[first] != ZERO and at == end:
                mark = UNCLEAR_MARK
        valid = whole + decimals > 0
        if at < end and text[at] | 32 == EXPONENT:
            direction, first = _sign(text, at + 1, end)
            exponent, at = _digits(text, first, end, 0.0)
            exponent *= direction
            valid &= at > first
        if exponent != decimals:
            value *= 10.0 ** min(max(exponent - decimals, -300.0), 300.0)  # clamped, so as not to underflow to zero
        values[field] = sign * value if valid and at == end else np.nan
        marks[field] = mark


@helper
def _sign(text: np.ndarray, at: int, end: int) -> tuple[float, int]:
    byte = text[at] if at < end else NO_BYTE
    return -1.0 if byte == MINUS else 1.0, at + (byte == MINUS) + (byte == PLUS)


@helper
def _digits(text: np.ndarray, at: int, end: int, value: float) -> tuple[float, int]:
    while at < end and ZERO <= text[at] <= ZERO + 9:
        value = value * 10 + (text[at] - ZERO)
        at += 1
    return value, at


class NameTable(NamedTuple):
    """The arrays of an open-addressing hash table of names."""

    slots: np.ndarray  # int64 (a power of two, 2); zeros where free
    data: np.ndarray  # the names end to end
    offsets: np.ndarray
    keys: np.ndarray  # int64 (BATCH, 4) scratch: each name's two words and home slot, and a list of the long names


@kernel
def intern(table: NameTable, count: int, text: np.ndarray, spans: np.ndarray, ids: np.ndarray) -> int:
    """Write the number of each name at `spans` to `ids`, adding new names to the table, and return the new `count`. No
    name may be empty, and the table must have room for all of them.

    With a `count` of LOOK_UP, a new name gets that in place of a number, and only the table's `keys` are written to.
    """
    slots, data, offsets, keys = table
    last_slot = len(slots) - 1
    for first in range(0, len(spans), BATCH):
        size = min(BATCH, len(spans) - first)
        long_count = 0
        for i in range(size):
            start = spans[first + i, 0]
            length = spans[first + i, 1] - start
            keys[i, 0], keys[i, 1], code = _key(text, start, length)
            keys[i, 2] = code & last_slot
            home = np.int64(slots.ctypes.data) + 16 * keys[i, 2]
            prefetch(home)
            prefetch(home + 32)  # a probe may run on into the next cache line
            keys[long_count, 3] = i
            long_count += length > _SHORT
        for long in range(long_count):
            i = keys[long, 3]
            name = np.int64(data.ctypes.data) + _likely_offset(slots, keys[i, 2], keys[i, 0])
            prefetch(name)
            prefetch(name + spans[first + i, 1] - spans[first + i, 0] - 1)
        for i in range(size):
            start = spans[first + i, 0]
            length = spans[first + i, 1] - start
            head, tag, slot = keys[i, 0], keys[i, 1], keys[i, 2]
            while slots[slot, 1]:
                if slots[slot, 1] & ~_ID == tag:
                    rest = slots[slot, 0] ^ head
                    if (
                        rest == 0
                        if length <= _SHORT
                        else 0 <= rest <= _OFFSET and _same(data, rest, text, start, length)
                    ):
                        break
                slot = (slot + 1) & last_slot
            if not slots[slot, 1] and count != LOOK_UP:
                offset = offsets[count]
                slots[slot, 0], slots[slot, 1] = head if length <= _SHORT else head | offset, tag | count
                for byte in range(length):
                    data[np.uint64(offset + byte)] = text[np.uint64(start + byte)]
                count += 1
                offsets[count] = offset + length
            ids[first + i] = slots[slot, 1] & _ID if slots[slot, 1] else LOOK_UP
    return count


@helper
def _key(text: np.ndarray, start: int, length: int) -> tuple[int, int, int]:
    """Return the two 64-bit words of a name's slot, with offset and id left zero, and the name's hash."""
    if length <= _SHORT:
        head = _low_bytes(_word(text, start), length)
        tag = length << 56 | _low_bytes(_word(text, start + 8), max(length - 8, 0)) << 32
        return head, tag, _mix(_mix(_mix(head) ^ tag))
    code, at = length, start
    while at < start + length - 8:
        code = _mix(code ^ _word(text, at))
        at += 8
    code = _mix(_mix(code ^ _word(text, start + length - 8)))
    return code & ~_OFFSET, (_SHORT + 1) << 56 | length << 32, code


@helper
def _likely_offset(slots: np.ndarray, slot: int, head: int) -> int:
    """Guess where a long name's bytes lie, going by its hash alone. Only a hint for the prefetcher."""
    while slots[slot, 1] and slots[slot, 0] & ~_OFFSET != head:
        slot = (slot + 1) & (len(slots) - 1)
    return slots[slot, 0] & _OFFSET


@helper
def _same(data: np.ndarray, offset: int, text: np.ndarray, start: int, length: int) -> bool:
    at = 0
    while at < length - 8:
        if _word(data, offset + at) != _word(text, start + at):
            return False
        at += 8
    return _word(data, offset + length - 8) == _word(text, start + length - 8)


@helper
def _low_bytes(word: int, count: int) -> int:
    return word if count >= 8 else word & ~(-1 << 8 * count)


@helper
def _mix(word: int) -> Any:
    product = np.uint64(word) * np.uint64(_MIXER)  # unsigned, so that overflow is defined
    return np.int64(product ^ product >> np.uint64(32))


@intrinsic
def _word(typing: Any, text: Any, at: Any) -> Any:
    """Load the eight bytes from `at` on, however they are aligned, as a little-endian word."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        start = context.make_array(text)(context, builder, arguments[0]).data
        return builder.load(builder.bitcast(builder.gep(start, [arguments[1]]), ir.IntType(64).as_pointer()), align=1)

    return types.int64(text, types.int64), generate
