"""Where a run's parameters are: rows in buffers over partition files, shared arrays, and their averages."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from nbgraph.cpu.memory import zeros
from nbgraph.cpu.optimizers import OPTIMIZERS, new_rows
from nbgraph.errors import DivergedError
from nbgraph.model import Embedding
from nbgraph.options.training import Options
from nbgraph.precision import widened
from nbgraph.store.buffer import finish
from nbgraph.store.partitions import PartitionFiles
from nbgraph.system.blocks import paced
from nbgraph.system.budget import big_array
from nbgraph.tables import ANCHOR, RESIDENT, STATE, Arrays, Layout, Tables, copy_arrays, like
from nbgraph.training.objective import Start
from nbgraph.training.plan import Plan
from nbgraph.training.rows.averaging import Averager
from nbgraph.training.rows.buffers import BufferFactory, as_stored
from nbgraph.training.rows.dealing import deal_again
from nbgraph.training.state import RunState

_LARGEST = 1e15  # above it, a sum of squares could overflow


def diverged(options: Options) -> DivergedError:
    cause = "Training diverged: its numbers are no longer finite, and they were not saved."
    return DivergedError(f"{cause} Try a lower --lr than {options.lr:g}, such as {options.lr / 10:g}.")


def _zeros_in_a_file(*shape: int, dtype: Any = np.float32) -> np.ndarray:
    return big_array(shape, dtype, share=0)


class Parameters:
    def __init__(self, plan: Plan, files: PartitionFiles | None, state: RunState) -> None:
        options, objective, slots = plan.options, plan.objective, plan.placement.common_slots
        self._plan, self._state, self.files, optimizer = plan, state, files, OPTIMIZERS[options.optimizer]
        self.buffers = BufferFactory(objective, options, state.traffic)
        allocate = plan.device.host_zeros if objective.tables_in_memory else _zeros_in_a_file
        self.common = self.buffers.over_files(allocate, slots, files)
        self.resident = self.common.rows(0, plan.layout.part_rows[RESIDENT])
        self.shared = {name: new_rows(*shape, optimizer) for name, shape in objective.shared_shapes.items()}
        self.swaps_with_files = slots < options.partitions > 1  # and so an epoch has written them all anyway
        self._averager = Averager(options) if options.average_parameters else None
        self._anchors: Arrays = {}

    def initialize(self, start: Start) -> None:
        """Give every parameter its first value. Partitions are made one by one, in the first slot if there is one."""
        objective, (first, *counts), self._anchors = self._plan.objective, self._plan.layout.part_rows, start.anchors
        objective.initialize_shared(self.shared)
        start.fill_shared(self.shared)
        buffer = self.common if self.common.slots or not counts else self.buffers.over_files(zeros, 1, self.files)
        for part, rows in enumerate([self.resident, *(buffer.rows(first, count) for count in counts)]):
            objective.initialize(rows, part)
            start.fill(rows, part)
            if self.files and part != RESIDENT:
                self.files.write(part, as_stored(rows))
        start.close()

    def restore(self, earlier: Embedding) -> None:
        """Load an earlier run's parameters. Its partitions are already in their files."""
        assert earlier.tables
        self._anchors = {name: array for name, array in earlier.shared.items() if name.startswith(ANCHOR)}
        copy_arrays(earlier.tables.parts[RESIDENT], as_stored(self.resident))
        copy_arrays(earlier.shared, as_stored(self.shared))
        if self._averager and self._state.averaged:
            self._averager.prepare(*self.current())
            copy_arrays(earlier.shared, self._averager.arrays())

    def current(self) -> tuple[Tables, Arrays]:
        """Return the tables and the shared arrays. Partitions stay as they are now; the rest are views."""
        self.common.buffer.flush()
        layout = replace(self._plan.layout, deal=self._state.deal)
        partitions = map(self.files.mapped, range(1, len(layout.part_rows))) if self.files else ()
        return Tables(layout, [as_stored(self.resident), *partitions]), as_stored(self.shared)

    def checked(self) -> tuple[Tables, Arrays]:
        """Return `current` with the averages, once checked: an update may overflow with no loss to show it."""
        tables, shared = self.current()
        for arrays in (*tables.parts, shared):
            for name, array in arrays.items():
                limit = np.inf if name.endswith(STATE) else _LARGEST
                blocks = (widened(array[block]) for block in paced(array))
                if array.size and not all(-limit < rows.min() <= rows.max() < limit for rows in blocks):
                    raise diverged(self._plan.options)
        return tables, {**shared, **self._anchors, **(self._averager.arrays() if self._averager else {})}

    def deal_again(self, deal: int) -> None:
        """Move the nodes to their partitions in another deal. No trainer may hold any."""
        old, new = (replace(self._plan.layout, deal=each) for each in (self._state.deal, deal))
        numbers = range(1, len(old.part_rows))
        for averages in self._averager.by_partition(len(numbers)) if self._averager else ():
            deal_again(old, new, averages, averages)
        if self.swaps_with_files:
            self._deal_files(old, new)
        else:
            firsts = self.common.buffer.hold(numbers)
            parts = [self.common.buffer.rows_of(part, firsts[part]) for part in numbers]
            for arrays in ([part[name] for part in parts] for name in parts[0]):
                deal_again(old, new, arrays, arrays)
        self._state.deal = deal

    def _deal_files(self, old: Layout, new: Layout) -> None:
        assert self.files
        finish(self.common.buffer.release())
        parts = self.current()[0].parts[1:]
        dealt = [like(part, share=1 / 32 / len(parts)) for part in parts]
        for name in parts[0]:
            deal_again(old, new, [part[name] for part in parts], [part[name] for part in dealt])
        del parts
        for part in range(1, 1 + len(dealt)):
            self.files.write(part, dealt.pop(0))

    def sample_for_average(self, update: Callable[[], None]) -> None:
        """Add the parameters to their averages, if any are kept, once `update` has brought them to the host."""
        if self._averager:
            with self._state.phase("average"):
                update()
                self._averager.add(*self.current(), self._state.averaged)
            self._state.averaged += 1

    def close(self) -> None:
        self.common.buffer.close()
        if self._averager:
            self._averager.close()
