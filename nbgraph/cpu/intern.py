"""A hash table that numbers names in order of first appearance.

With a million names its cost is cache misses. So a short name lives in its slot, and the slots of a batch of names
are prefetched before any is looked at. A slot is two words:

    short name   bytes 0 to 7                     | length (8 bits), bytes 8 to 10 (24), id (32)
    long name    hash (24 bits), its offset (40)  | 12 (8 bits), length (24), id (32)

Every array of text must go on for PADDING bytes after its last name, because names are read a word at a time.
"""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from nbgraph.cpu.jit import helper, kernel
from nbgraph.cpu.simd import prefetch

PADDING = 16
BATCH = 64
MAX_NAME_BYTES = 2**24 - 1
_SHORT = 11
_OFFSET = 2**40 - 1
_ID = 2**32 - 1
_MIXER = -0x61C8864680B583EB  # 2**64 divided by the golden ratio, as a signed word


class Table(NamedTuple):
    slots: np.ndarray  # int64 (a power of two, 2); zeros where free
    data: np.ndarray  # the names end to end
    offsets: np.ndarray
    keys: np.ndarray  # int64 (BATCH, 4) scratch: each name's two words and home slot, and a list of the long names


@kernel
def intern(table: Table, count: int, text: np.ndarray, spans: np.ndarray, ids: np.ndarray) -> int:
    """Fill `ids` for the names at `spans`, none empty. The table holds `count` names and has space for all these."""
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
            if not slots[slot, 1]:
                offset = offsets[count]
                slots[slot, 0], slots[slot, 1] = head if length <= _SHORT else head | offset, tag | count
                for byte in range(length):
                    data[np.uint64(offset + byte)] = text[np.uint64(start + byte)]
                count += 1
                offsets[count] = offset + length
            ids[first + i] = slots[slot, 1] & _ID
    return count


@helper
def _key(text: np.ndarray, start: int, length: int) -> tuple[int, int, int]:
    """Return a name's two words, without offset and id, and its hash."""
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
