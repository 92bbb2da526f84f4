"""The rows that one trainer has at hand: a buffer on the host, one on its device, or one behind the other."""

from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

from nbgraph.backends.cpu.optimizers import OPTIMIZERS, Rows, new_rows, some_rows, stored
from nbgraph.backends.device import Device
from nbgraph.options.training import Options
from nbgraph.store.buffer import Background, Buffer, Move, Store, Traffic, buffer_rows, finish
from nbgraph.tables import RESIDENT, STATE, Arrays
from nbgraph.training.objective import Objective
from nbgraph.training.schedule import Stage


class TableBuffer(NamedTuple):
    tables: dict[str, Rows]
    buffer: Buffer
    slots: int

    def rows(self, first: int, count: int) -> dict[str, Rows]:
        return {name: some_rows(table, first, count) for name, table in self.tables.items()}


class BufferFactory:
    """Allocates buffers, each for an objective's resident rows and some slots."""

    def __init__(self, objective: Objective, options: Options, traffic: Traffic) -> None:
        self.widths, self.optimizer = objective.widths, OPTIMIZERS[objective.table_optimizer(options.optimizer)]
        self.part_rows, self.traffic = objective.layout(options.partitions).part_rows, traffic
        self._dtype = objective.table_dtype(options.precision)

    def over_files(self, zeros: Callable[..., Any], slots: int, store: Store | None) -> TableBuffer:
        tables, mover = self._tables(zeros, slots), Background(store)
        return TableBuffer(tables, Buffer(as_stored(tables), self.part_rows, slots, mover, self.traffic), slots)

    def over_memory(self, device: Device, slots: int, home: Callable[[int], Arrays]) -> TableBuffer:
        tables, mover = self._tables(device.zeros, slots), device.mover(home)
        return TableBuffer(tables, Buffer(_whole(tables), self.part_rows, slots, mover, self.traffic), slots)

    def _tables(self, zeros: Callable[..., Any], slots: int) -> dict[str, Rows]:
        rows = buffer_rows(self.part_rows, slots)
        return {
            name: new_rows(rows, floats, self.optimizer, zeros, self._dtype) for name, floats in self.widths.items()
        }


class TrainerRows:
    """The device works on the `host` buffer itself, unless it is given `slots` of its own. A host buffer that
    `keeps_all` the partitions may be behind several trainers.
    """

    def __init__(
        self, buffers: BufferFactory, host: TableBuffer, device: Device, slots: int | None, keeps_all: bool
    ) -> None:
        self.device, self._part_rows, self._host = device, buffers.part_rows, host
        self._own = None if slots is None else buffers.over_memory(device, slots, self._home)
        self._has_all = keeps_all
        self._first_rows = {RESIDENT: 0}  # on the host
        self.working = self._own or host

    def hold(self, stage: Stage) -> dict[int, int]:
        on_host = tuple(range(1, len(self._part_rows))) if self._has_all else stage.on_host
        if self._own and self._first_rows.keys() - {RESIDENT, *on_host}:
            finish(self._own.buffer.release(on_host))
        self._first_rows = self._host.buffer.hold(on_host, () if self._has_all else stage.next_on_host)
        if not self._own:
            return {part: self._first_rows[part] for part in (RESIDENT, *stage.parts)}
        return self._own.buffer.hold(stage.parts, [part for part in stage.next_parts if part in on_host])

    def release(self, keep: Collection[int]) -> list[Move]:
        """Give up all other partitions, which another trainer may take once these moves are done."""
        moves = self._own.buffer.release(keep) if self._own else []
        if self._has_all:
            return moves
        finish(moves)
        return self._host.buffer.release(keep)

    def fetch_resident(self) -> None:
        if self._own:
            buffer = self._own.buffer
            buffer.mover.await_before_use(buffer.mover.read(RESIDENT, buffer.rows_of(RESIDENT, 0)))

    def store_all(self) -> None:
        """Bring the host's buffer up to date."""
        if self._own:
            buffer = self._own.buffer
            resident = buffer.mover.write(RESIDENT, buffer.rows_of(RESIDENT, 0))
            buffer.flush()
            resident.result()

    def close(self) -> None:
        self.working.buffer.close()
        self._host.buffer.close()

    def _home(self, part: int) -> Arrays:
        return _whole(self._host.rows(self._first_rows[part], self._part_rows[part]))


def as_stored(tables: Mapping[str, Rows]) -> Arrays:
    return {key: array for name, table in tables.items() for key, array in stored(name, table).items()}


def _whole(tables: Mapping[str, Rows]) -> Arrays:
    """Return the arrays with their padding, so that each is contiguous."""
    values = {name: rows.values for name, rows in tables.items()}
    return values | {name + STATE: rows.state for name, rows in tables.items()}
