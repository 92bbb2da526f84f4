"""A cache of partitions in a fixed number of slots, which prefetches and writes back while training goes on.

The same `Buffer` lies between files and the host, and between the host and a GPU: only its `Mover` differs.
"""

import contextvars
import threading
import time
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from nbgraph.tables import RESIDENT, Arrays, copy_arrays


class Store(Protocol):
    """Where partitions are kept while they are not in a buffer."""

    def read(self, part: int, into: Arrays) -> None: ...

    def write(self, part: int, arrays: Arrays) -> None: ...


class MemoryStore(NamedTuple):
    """A store in the host's memory."""

    home: Callable[[int], Arrays]  # returns a partition's arrays

    def read(self, part: int, into: Arrays) -> None:
        copy_arrays(self.home(part), into)

    def write(self, part: int, arrays: Arrays) -> None:
        copy_arrays(arrays, self.home(part))


class Move(Protocol):
    """A copy of a partition that is under way."""

    def result(self) -> None:
        """Wait until the copy is done, and raise its error if it failed."""


class Mover(Protocol):
    """Starts copies between a buffer and its store. Copies of the same slot or partition run in order."""

    def read(self, part: int, into: Arrays) -> Move: ...

    def write(self, part: int, arrays: Arrays) -> Move: ...

    def await_before_use(self, move: Any) -> None:
        """Make sure that no later computation starts before this read is done."""

    def close(self) -> None: ...


class ThreadMover:
    """A mover that copies on one thread. After a failure every move fails, so no stale partition is read."""

    def __init__(self, store: Store | None) -> None:
        self._store: Any = store  # None where there are no partitions
        self._thread, self._errors = ThreadPoolExecutor(1), list[BaseException]()

    def read(self, part: int, into: Arrays) -> Move:
        return self._thread.submit(contextvars.copy_context().run, self._move, self._store.read, part, into)

    def write(self, part: int, arrays: Arrays) -> Move:
        return self._thread.submit(contextvars.copy_context().run, self._move, self._store.write, part, arrays)

    def await_before_use(self, move: Move) -> None:
        move.result()

    def close(self) -> None:
        self._thread.shutdown(cancel_futures=True)

    def _move(self, move: Callable[[int, Arrays], None], part: int, rows: Arrays) -> None:
        for error in self._errors:
            raise error
        try:
            move(part, rows)
        except BaseException as error:
            self._errors.append(error)
            raise


@dataclass
class Traffic:
    """Counters of a run's partition swaps, for its report."""

    swaps: int = 0  # partitions that took another's slot
    bytes_moved: int = 0
    waited: float = 0.0  # seconds that training waited for reads


@dataclass
class _Slot:
    first_row: int
    part: int | None = None
    dirty: bool = False
    last_read: Move | None = None
    last_write: Move | None = None


def buffer_rows(part_rows: Sequence[int], slots: int) -> int:
    """Return how many rows a buffer needs: the resident rows, plus `slots` times those of the largest partition."""
    return part_rows[RESIDENT] + slots * max(part_rows[1:], default=0)


class Buffer:
    """Loads partitions into slots, and writes them back. Each of `arrays` has the resident rows, then the slots."""

    def __init__(self, arrays: Arrays, part_rows: Sequence[int], slots: int, mover: Mover, traffic: Traffic) -> None:
        self._arrays, self._part_rows, self.mover, self._traffic = arrays, part_rows, mover, traffic
        self._slots = [_Slot(buffer_rows(part_rows, number)) for number in range(slots)]  # least recently used first
        self._lock = threading.Lock()  # trainers share a buffer that holds every partition

    def rows_of(self, part: int, first_row: int) -> Arrays:
        return {name: array[first_row : first_row + self._part_rows[part]] for name, array in self._arrays.items()}

    def hold(self, parts: Collection[int], upcoming: Collection[int] = ()) -> dict[int, int]:
        """Load `parts`, prefetch `upcoming` into any free slots, and return each part's first row.

        The caller may change the rows of `parts` until its next call.
        """
        with self._lock:
            wanted = {*parts, *upcoming}
            held = [self._fetch(part, spare=upcoming, keep=parts) for part in parts]
            for part in upcoming:
                if any(slot.part not in wanted for slot in self._slots):
                    self._fetch(part, spare=(), keep=wanted)
            start = time.perf_counter()
            for slot in held:
                self.mover.await_before_use(slot.last_read)
                slot.dirty = True
            self._traffic.waited += time.perf_counter() - start if held else 0
            self._slots.sort(key=lambda slot: slot.part in parts)
            return {RESIDENT: 0} | {part: slot.first_row for part, slot in zip(parts, held, strict=True)}

    def release(self, keep: Collection[int] = ()) -> list[Move]:
        """Unload all partitions but `keep`. The store is up to date once the returned moves are done."""
        for slot in self._slots:
            if slot.part not in keep:
                self._write_back(slot)
                slot.part = None
        return self._moves()

    def flush(self) -> None:
        """Bring the store up to date. Call `hold` again before changing any row."""
        for slot in self._slots:
            self._write_back(slot)
        finish(self._moves())

    def close(self) -> None:
        self.mover.close()

    def _moves(self) -> list[Move]:
        return [move for slot in self._slots for move in (slot.last_write, slot.last_read) if move]

    def _fetch(self, part: int, spare: Collection[int], keep: Collection[int]) -> _Slot:
        """Start loading a partition. Those in `keep` are never evicted, and those in `spare` only as a last resort."""
        for slot in self._slots:
            if slot.part == part:
                return slot
        free = (slot for slot in self._slots if slot.part not in keep)
        slot = min(free, key=lambda slot: (slot.part in spare, slot.part is not None))
        self._write_back(slot)
        self._traffic.swaps += slot.last_read is not None
        slot.part, slot.last_read = part, self.mover.read(part, self._counted(slot, part))
        return slot

    def _write_back(self, slot: _Slot) -> None:
        if slot.dirty and slot.part is not None:
            slot.dirty, slot.last_write = False, self.mover.write(slot.part, self._counted(slot, slot.part))

    def _counted(self, slot: _Slot, part: int) -> Arrays:
        rows = self.rows_of(part, slot.first_row)
        self._traffic.bytes_moved += sum(array.nbytes for array in rows.values())
        return rows


def finish(moves: Sequence[Move]) -> None:
    """Wait for all the moves."""
    for move in moves:
        move.result()
