"""The buffers that hold a trainer's table rows: one in host memory, and for a GPU a second that is filled from it."""

from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

from nbgraph.backends.cpu.optimizers import OPTIMIZERS, Rows, new_rows, some_rows, stored
from nbgraph.backends.device import Device
from nbgraph.options.training import Options
from nbgraph.store.buffer import Buffer, Move, Store, ThreadMover, Traffic, buffer_rows, finish
from nbgraph.tables import RESIDENT, STATE, Arrays
from nbgraph.training.objective import Objective
from nbgraph.training.schedule import Stage


class TableBuffer(NamedTuple):
    """Each table's loaded rows (the resident ones, then the slots), and the `Buffer` that swaps partitions in."""

    tables: dict[str, Rows]
    buffer: Buffer
    slots: int

    def rows(self, first: int, count: int) -> dict[str, Rows]:
        return {name: some_rows(table, first, count) for name, table in self.tables.items()}


class BufferFactory:
    """Allocates buffers of the shape that an objective's tables have."""

    def __init__(self, objective: Objective, options: Options, traffic: Traffic) -> None:
        self.widths, self.traffic = objective.widths, traffic
        self.optimizer = OPTIMIZERS[objective.table_optimizer(options.optimizer)]
        self.part_rows = objective.layout(options.partitions).part_rows
        self._dtype = objective.table_dtype(options.precision)

    def over_files(self, zeros: Callable[..., Any], slots: int, store: Store | None) -> TableBuffer:
        """Allocate, with `zeros`, a host buffer that swaps partitions with files."""
        tables, mover = self._tables(zeros, slots), ThreadMover(store)
        return TableBuffer(tables, Buffer(as_stored(tables), self.part_rows, slots, mover, self.traffic), slots)

    def over_memory(self, device: Device, slots: int, home: Callable[[int], Arrays]) -> TableBuffer:
        """Allocate a device's buffer, which swaps each partition with the host arrays that `home` gives."""
        tables, mover = self._tables(device.zeros, slots), device.mover(home)
        return TableBuffer(tables, Buffer(_with_padding(tables), self.part_rows, slots, mover, self.traffic), slots)

    def _tables(self, zeros: Callable[..., Any], slots: int) -> dict[str, Rows]:
        rows = buffer_rows(self.part_rows, slots)
        return {
            name: new_rows(rows, floats, self.optimizer, zeros, self._dtype) for name, floats in self.widths.items()
        }


class TrainerRows:
    """The table rows that one trainer has loaded.

    The device gets its own buffer of `slots` slots, filled from the `host` buffer; if `slots` is None, it trains `host`
    in place. If `host_has_all`, `host` holds every partition, and several trainers may share it.
    """

    def __init__(
        self, buffers: BufferFactory, host: TableBuffer, device: Device, slots: int | None, host_has_all: bool
    ) -> None:
        self.device, self._part_rows, self._host = device, buffers.part_rows, host
        self._on_device = None if slots is None else buffers.over_memory(device, slots, self._host_rows)
        self._host_has_all = host_has_all
        self._first_rows = {RESIDENT: 0}  # on the host
        self.working = self._on_device or host

    def hold(self, stage: Stage) -> dict[int, int]:
        """Load a stage's partitions and prefetch the next ones. Returns each part's first row in `working`."""
        on_host = tuple(range(1, len(self._part_rows))) if self._host_has_all else stage.on_host
        if self._on_device and self._first_rows.keys() - {RESIDENT, *on_host}:
            finish(self._on_device.buffer.release(on_host))
        self._first_rows = self._host.buffer.hold(on_host, () if self._host_has_all else stage.next_on_host)
        if not self._on_device:
            return {part: self._first_rows[part] for part in (RESIDENT, *stage.parts)}
        return self._on_device.buffer.hold(stage.parts, [part for part in stage.next_parts if part in on_host])

    def release(self, keep: Collection[int]) -> list[Move]:
        """Write back all partitions but `keep`. Other trainers may load them once the moves are done."""
        moves = self._on_device.buffer.release(keep) if self._on_device else []
        if self._host_has_all:
            return moves
        finish(moves)
        return self._host.buffer.release(keep)

    def fetch_resident(self) -> None:
        """Copy the resident rows from the host to the device."""
        if self._on_device:
            buffer = self._on_device.buffer
            buffer.mover.await_before_use(buffer.mover.read(RESIDENT, buffer.rows_of(RESIDENT, 0)))

    def store_all(self) -> None:
        """Copy all the device's changed rows back to the host's buffer."""
        if self._on_device:
            buffer = self._on_device.buffer
            resident = buffer.mover.write(RESIDENT, buffer.rows_of(RESIDENT, 0))
            buffer.flush()
            resident.result()

    def close(self) -> None:
        self.working.buffer.close()
        self._host.buffer.close()
        self._on_device, self.working = None, self._host  # its mover refers to this object, so it would await the gc

    def _host_rows(self, part: int) -> Arrays:
        return _with_padding(self._host.rows(self._first_rows[part], self._part_rows[part]))


def as_stored(tables: Mapping[str, Rows]) -> Arrays:
    """Return the tables and their optimiser state as files hold them: by name, and without padding."""
    return {key: array for name, table in tables.items() for key, array in stored(name, table).items()}


def _with_padding(tables: Mapping[str, Rows]) -> Arrays:
    """Return the tables and their optimiser state by name, with the padding that keeps each contiguous."""
    values = {name: rows.values for name, rows in tables.items()}
    return values | {name + STATE: rows.state for name, rows in tables.items()}
