"""Gives each distinct name a number."""

import numpy as np

from nbgraph.cpu.intern import BATCH, MAX_NAME_BYTES, PADDING, Table, intern
from nbgraph.errors import InputError
from nbgraph.io.tabular.fields import Fields
from nbgraph.nodes import MAX_NODES, Names
from nbgraph.system.budget import check_resident

_STEP = 1 << 16  # names to a call of the kernel, which keeps both the call and the spare space small
_FULLEST = 0.6
_SLOT_BYTES = 16
_SPARE_BYTES = 8 << 20  # a table this small may be all spare space, so it is never refused


class Numbering:
    """Numbers count from 0 in order of first appearance."""

    def __init__(self) -> None:
        self._count = 0
        slots, keys = np.zeros((0, 2), np.int64), np.empty((BATCH, 4), np.int64)
        self._table = Table(slots, np.zeros(0, np.uint8), np.zeros(1, np.int64), keys)

    def ids(self, names: Fields) -> np.ndarray:
        ids = np.empty(len(names), np.int32)
        for first in range(0, len(names), _STEP):
            part = Fields(names.text, names.spans[first : first + _STEP])
            self._reserve(part.lengths())
            self._count = intern(self._table, self._count, part.text, part.spans, ids[first:])
            if self._count > MAX_NODES:
                raise InputError(f"There are more than {MAX_NODES:,} distinct names, the most that a graph can hold.")
        return ids

    def names(self) -> Names:
        offsets = self._table.offsets[: self._count + 1]
        return Names(self._table.data[: offsets[-1]], offsets)

    def _reserve(self, lengths: np.ndarray) -> None:
        if lengths.max() > MAX_NAME_BYTES:
            raise InputError(f"A name is {lengths.max():,} bytes long, and the limit is {MAX_NAME_BYTES:,}.")
        most = self._count + len(lengths)
        names, slot_count = self.names(), len(self._table.slots)
        if most > _FULLEST * slot_count:
            slot_count = 1 << int(most / _FULLEST).bit_length()
        text_bytes = len(names.data) + int(lengths.sum()) + PADDING
        self._check_budget(slot_count, text_bytes, most)
        data = _grown(self._table.data, len(names.data), text_bytes)
        self._table = self._table._replace(data=data, offsets=_grown(self._table.offsets, len(names.offsets), most + 1))
        del names  # or the old arrays would stay while the slots fill
        if slot_count > len(self._table.slots):
            self._rehash(slot_count)

    def _check_budget(self, slot_count: int, text_bytes: int, count: int) -> None:
        """Check the budget. An array that must grow is held twice while it is copied."""
        size = _SLOT_BYTES * slot_count + text_bytes * (1 + (text_bytes > len(self._table.data)))
        size += 8 * count * (1 + (count >= len(self._table.offsets)))
        if size > _SPARE_BYTES:
            check_resident({f"the table of the first {self._count:,} names": size})

    def _rehash(self, slot_count: int) -> None:
        """Intern the names again in order: each gets the number it had, and is copied onto itself."""
        table = self._table = self._table._replace(slots=np.zeros((slot_count, 2), np.int64))
        offsets, ids = self.names().offsets, np.empty(_STEP, np.int32)
        for first in range(0, self._count, _STEP):
            names = Fields.from_offsets(table.data, offsets[first : first + _STEP + 1])
            intern(table, first, names.text, names.spans, ids)


def _grown(array: np.ndarray, used: int, needed: int) -> np.ndarray:
    if needed <= len(array):
        return array
    larger = np.empty(2 * needed, array.dtype)
    larger[:used] = array[:used]
    return larger
