"""Where a run's parameters are: rows in buffers over partition files, shared arrays, and their averages."""

from collections.abc import Sequence

import numpy as np

from nbgraph.cpu.device import Cpu
from nbgraph.cpu.optimizers import OPTIMIZERS, new_rows
from nbgraph.devices.gpus import Device
from nbgraph.errors import DivergedError
from nbgraph.methods.walks.alignment import anchors_in
from nbgraph.model import Embedding
from nbgraph.options.training import Options
from nbgraph.store.partitions import PartitionFiles
from nbgraph.system.blocks import paced
from nbgraph.tables import RESIDENT, STATE, Arrays, Tables
from nbgraph.training.objective import Objective, Start
from nbgraph.training.placement import Placement
from nbgraph.training.rows.averaging import Averager
from nbgraph.training.rows.buffers import Holding, Shelves, as_stored, copy_arrays
from nbgraph.training.rows.shards import InPlace, Replica, cut_into_shards
from nbgraph.training.state import RunState
from nbgraph.training.trainers import LocalTrainer

_LARGEST = 1e15  # above it, a sum of squares could overflow


def diverged(options: Options) -> DivergedError:
    return DivergedError(
        f"Training diverged: its numbers are no longer finite, and they were not saved. "
        f"Try a lower --lr than {options.lr:g}, such as {options.lr / 10:g}."
    )


class Parameters:
    """It is also the team of this process's trainers, one for each device. A cluster's driver has none."""

    def __init__(
        self,
        objective: Objective,
        placement: Placement,
        devices: Sequence[Device],
        files: PartitionFiles,
        state: RunState,
    ) -> None:
        options = self._options = placement.options
        self._objective, self._devices, self._files, self._state = objective, devices, files, state
        self.layout, optimizer = objective.layout(options.partitions), OPTIMIZERS[options.optimizer]
        self._shelves = Shelves(objective.widths, optimizer, self.layout.part_rows, state.traffic)
        self._common = self._shelves.over_files((devices or [Cpu()])[0].host_zeros, placement.common_slots, files)
        self.resident = self._common.rows(0, self.layout.part_rows[RESIDENT])
        self.shared = {name: new_rows(*shape, optimizer) for name, shape in objective.shared_shapes.items()}
        # Then an epoch has written them all anyway.
        self.swaps_with_files = placement.common_slots < options.partitions > 1
        self._averager = Averager(options) if options.average_parameters else None
        self._trainers: list[LocalTrainer] = []
        self.anchors: Arrays = {}

    def initialize(self, start: Start | None = None) -> None:
        """Partitions are made one by one, in the first slot if there is one."""
        self._objective.initialize_shared(self.shared)
        self._objective.initialize(self.resident, RESIDENT)
        if start:
            start.fill_shared(self.shared)
            start.fill(self.resident, RESIDENT)
        first, *counts = self.layout.part_rows
        shelf = (
            self._common if self._common.slots or not counts else self._shelves.over_files(Cpu.zeros, 1, self._files)
        )
        for part, count in enumerate(counts, 1):
            self._objective.initialize(shelf.rows(first, count), part)
            if start:
                start.fill(shelf.rows(first, count), part)
            self._files.write(part, as_stored(shelf.rows(first, count)))

    def restore(self, earlier: Embedding) -> None:
        """The partitions are already in their files."""
        assert earlier.tables
        self.anchors = anchors_in(earlier.shared)
        copy_arrays(earlier.tables.parts[RESIDENT], as_stored(self.resident))
        copy_arrays(earlier.shared, as_stored(self.shared))
        if self._averager and self._state.averaged:
            self._averager.prepare(*self.current())
            copy_arrays(earlier.shared, self._averager.arrays())

    def hand_out(self) -> None:
        """Make the trainers, once the parameters have their values."""
        options, alone, common = self._options, len(self._devices) == 1, self._common
        shards = (
            {}
            if len(self._devices) < 2
            else cut_into_shards(self.shared, self.resident, len(self._devices), options.max_norm)
        )
        for number, device in enumerate(self._devices):
            host = common
            if not alone and not common.slots:
                host = self._shelves.over_files(device.host_zeros, options.slots or 0, self._files)
            works_on_host = device.on_host and (alone or host is not common)
            slots = None if works_on_host else options.device_slots or options.slots or 0
            keeps_all = not works_on_host and host is common and common.slots == len(self.layout.part_rows) - 1
            holding = Holding(self._shelves, host, device, slots, keeps_all)
            shared = (
                InPlace(device, self.shared, holding.shelf.tables)
                if alone
                else Replica(device, shards, holding.shelf.tables, options.sync_every, number)
            )
            self._trainers.append(LocalTrainer(number, self._objective, device, holding, shared, options.threads))
            if alone:
                self._trainers[0].load()

    def trainers(self) -> Sequence[LocalTrainer]:
        return self._trainers

    def has_changed(self) -> bool:
        return False

    def current(self) -> tuple[Tables, Arrays]:
        """The tables and the shared arrays. Partitions stay as they are now; the rest are views."""
        if len(self._trainers) == 1:  # several have handed everything back whenever they are at rest
            self._trainers[0].store()
        self._common.buffer.flush()
        parts = [as_stored(self.resident), *map(self._files.mapped, range(1, len(self.layout.part_rows)))]
        return Tables(self.layout, parts), as_stored(self.shared)

    def checked(self) -> tuple[Tables, Arrays]:
        """`current`, with the averages among the shared arrays. An update may overflow with no loss to show it."""
        tables, shared = self.current()
        for arrays in (*tables.parts, shared):
            for name, array in arrays.items():
                limit = np.inf if name.endswith(STATE) else _LARGEST
                if array.size and not all(
                    -limit < array[block].min() <= array[block].max() < limit for block in paced(array)
                ):
                    raise diverged(self._options)
        return tables, {**shared, **self.anchors, **(self._averager.arrays() if self._averager else {})}

    def sample_for_average(self) -> None:
        if self._averager:
            with self._state.phase("average"):
                self._averager.add(*self.current(), self._state.averaged)
            self._state.averaged += 1

    def close(self) -> None:
        while self._trainers:
            self._trainers.pop().holding.close()
        self._common.buffer.close()
        if self._averager:
            self._averager.close()
