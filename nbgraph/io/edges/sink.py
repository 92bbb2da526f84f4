"""Where edges go once their names are numbers."""

from contextlib import suppress
from typing import IO, Any, NamedTuple

import numpy as np

from nbgraph.system.budget import allowed, map_file, scratch_failures, scratch_file

_SHARE = 1 / 16  # of the budget, beyond which the edges move to files
_ONES_AT_ONCE = 1 << 16


class Chunk(NamedTuple):
    sources: np.ndarray  # int32
    targets: np.ndarray
    weights: np.ndarray | None  # float32, zeros included; None stands for ones
    relations: np.ndarray | None  # int32
    kinds: np.ndarray | None = None  # int32: which pair of types each edge joins, for only the files that say
    extra: np.ndarray | None = None  # int32: the values of a further column, numbered


class Sink:
    """Collects edges in memory or, once they are too many for the budget, in scratch files. Close it after use."""

    def __init__(self) -> None:
        self._columns = [_Column() for _ in Chunk._fields]
        self._sources, self._weights = self._columns[0], self._columns[2]

    def add(self, chunk: Chunk) -> None:
        if chunk.weights is not None:
            self._fill_weights()
        for column, values in zip(self._columns, chunk, strict=True):
            if values is not None:
                self._append(column, values)

    def edges(self) -> Chunk:
        if self._weights.count:
            self._fill_weights()
        arrays = (own.array(np.float32 if own is self._weights else np.int32) for own in self._columns)
        sources, targets, *others = arrays
        return Chunk(sources, targets, *(each if len(each) else None for each in others))

    def close(self) -> None:
        for column in self._columns:
            if column.file:
                with suppress(OSError):  # a full disk, which has been reported
                    column.file.close()

    def _fill_weights(self) -> None:
        while missing := self._sources.count - self._weights.count:
            self._append(self._weights, np.ones(min(missing, _ONES_AT_ONCE), np.float32))

    def _append(self, column: "_Column", values: np.ndarray) -> None:
        column.count += len(values)
        column.pending += values.tobytes()
        if 4 * sum(each.count for each in self._columns) > _SHARE * allowed():
            for each in self._columns:
                each.spill()


class _Column:
    """A bytearray grows in place, where joining chunks at the end would hold every edge twice."""

    def __init__(self) -> None:
        self.count = 0
        self.pending = bytearray()
        self.file: IO[bytes] | None = None

    def spill(self) -> None:
        if self.pending:
            with scratch_failures():
                self.file = self.file or scratch_file()
                self.file.write(self.pending)
                self.file.flush()
            self.pending = bytearray()

    def array(self, dtype: Any) -> np.ndarray:
        if self.file is None:
            return np.frombuffer(self.pending, dtype)
        return map_file(self.file, dtype, (self.count,), shared=True)
