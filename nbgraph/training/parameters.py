"""Averages of the parameters, sampled after each sweep and added up on a thread of their own.

Training pauses only to copy the resident rows; a partition is read from the file that it was last written to.

Where a run's parameters are: rows in buffers over partition files, shared arrays, and their averages.

Moving rows from one deal of the nodes to another.
"""

from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import copy_context
from dataclasses import replace
from typing import Any

import numpy as np

from nbgraph.backends.cpu.memory import zeros
from nbgraph.backends.cpu.optimizers import OPTIMIZERS, new_rows
from nbgraph.errors import DivergedError
from nbgraph.model import Embedding
from nbgraph.options.training import Options
from nbgraph.store.buffer import finish
from nbgraph.store.folder import PartitionFiles
from nbgraph.system.blocks import paced
from nbgraph.system.budget import big_array
from nbgraph.tables import ANCHOR, AVERAGE, RESIDENT, STATE, Arrays, Layout, Tables, copy_arrays, like, widened
from nbgraph.training.buffers import BufferFactory, as_stored
from nbgraph.training.objective import Start
from nbgraph.training.plan import Plan
from nbgraph.training.state import RunState

_FRESH = "recent."

_LARGEST = 1e15  # above it, a sum of squares could overflow


class Averager:
    """A window holds the last n to 2n samples: beside the mean it keeps a fresh one, which takes over when it has n."""

    def __init__(self, options: Options) -> None:
        self._span = max(1, round(options.average_span * options.sweeps))
        self._windowed = options.average_kind == "window"
        self._mean: Arrays = {}
        self._fresh: Arrays = {}
        self._adder = ThreadPoolExecutor(1)
        self._adding: Future[None] | None = None
        self._closed = False

    def prepare(self, tables: Tables, shared: Arrays) -> None:
        values = _flat(tables, shared)
        self._mean, self._fresh = _like(values), _like(values if self._windowed else {})
        self._copies = _like(_flat(Tables(tables.layout, tables.parts[: RESIDENT + 1]), shared))

    def add(self, tables: Tables, shared: Arrays, earlier_samples: int) -> None:
        self._wait()
        if not self._mean:
            self.prepare(tables, shared)
        sample = _flat(tables, shared)
        copy_arrays(sample, self._copies)
        # The context holds the memory budget.
        self._adding = self._adder.submit(copy_context().run, self._add, {**sample, **self._copies}, earlier_samples)

    def arrays(self) -> Arrays:
        """Return all of its state, to be stored among the shared arrays."""
        self._wait()
        kept = {AVERAGE: self._mean, _FRESH: self._fresh}
        return {prefix + name: array for prefix, arrays in kept.items() for name, array in arrays.items()}

    def by_partition(self, partitions: int) -> list[list[np.ndarray]]:
        """Return each table's averages, as an array for each partition."""
        self._wait()
        tables = [(kept, name[2:]) for kept in (self._mean, self._fresh) for name in kept if name.startswith("1.")]
        return [[kept[f"{1 + part}.{name}"] for part in range(partitions)] for kept, name in tables]

    def close(self) -> None:
        self._closed = True
        self._adder.shutdown()

    def _wait(self) -> None:
        if self._adding:
            self._adding.result()

    def _add(self, sample: Arrays, earlier: int) -> None:
        span, fresh = self._span, earlier % self._span + 1
        decay = 1 - 1 / span
        share = 1 / min(earlier + 1, span + fresh) if self._windowed else (1 - decay) / (1 - decay ** (earlier + 1))
        for name, values in sample.items():
            for block in paced(values):
                if self._closed:
                    return
                mean, new = self._mean[name][block], widened(values[block])
                mean += (new - mean) * np.float32(share)
                if self._windowed:
                    recent = self._fresh[name][block]
                    recent += (new - recent) * np.float32(1 / fresh)
                    if fresh == span:
                        mean[:] = recent


def _flat(tables: Tables, shared: Arrays) -> Arrays:
    groups = [*enumerate(tables.parts), ("shared", shared)]
    named = {f"{key}.{name}": array for key, arrays in groups for name, array in arrays.items()}
    return {name: array for name, array in named.items() if not name.endswith(STATE)}


def _like(arrays: Arrays) -> Arrays:
    """Cut from one array, which is in memory or on the disk as a whole."""
    sizes = [array.size for array in arrays.values()]
    pieces = np.split(big_array((sum(sizes),), np.float32), np.cumsum(sizes, dtype=int))
    return {name: piece.reshape(array.shape) for (name, array), piece in zip(arrays.items(), pieces, strict=False)}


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


def deal_again(old: Layout, new: Layout, source: Sequence[np.ndarray], out: Sequence[np.ndarray]) -> None:
    """Copy one array of each partition, perhaps in place. A node keeps its row, so all are gone through in step."""
    count = old.partitions
    for kind in np.flatnonzero(np.logical_not(old.resident)).tolist():
        starts, sizes = old.starts[1:, kind], old.counts[1:, kind]
        for block in paced(source[0][: sizes[0]], (1 << 20) // count):
            rounds = np.arange(*block.indices(sizes[0]))
            rows = np.empty((count, len(rounds), *source[0].shape[1:]), source[0].dtype)
            spans = [
                slice(start + block.start, start + min(block.stop, size))
                for start, size in zip(starts, sizes, strict=True)
            ]
            for part, span in enumerate(spans):
                rows[part, : len(source[part][span])] = source[part][span]
            for part, span in enumerate(spans):
                places = rounds[: len(out[part][span])]
                out[part][span] = rows[old.locate(new.nodes_at(kind, 1 + part, places))[1] - 1, places - block.start]
