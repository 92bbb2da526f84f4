"""A run's parameters on the host: the tables, the shared parameters, and running averages of both."""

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
from nbgraph.system.blocks import over_blocks, row_blocks
from nbgraph.system.budget import big_array
from nbgraph.tables import ANCHOR, AVERAGE, RESIDENT, STATE, Arrays, Layout, Tables, copy_arrays, like, widened
from nbgraph.training.buffers import BufferFactory, as_stored
from nbgraph.training.checkpoints import RunState
from nbgraph.training.objective import Start
from nbgraph.training.plan import Plan

_FRESH = "recent."  # begins the stored name of a window's second mean
_LARGEST = 1e15  # above it, a sum of squares could overflow


def diverged(options: Options) -> DivergedError:
    cause = "Training diverged: its numbers are no longer finite, and they were not saved."
    return DivergedError(f"{cause} Try a lower --lr than {options.lr:g}, such as {options.lr / 10:g}.")


class Parameters:
    """Owns the host's copy of a run's parameters. `common` is the host buffer that all trainers load from."""

    def __init__(self, plan: Plan, files: PartitionFiles | None, state: RunState) -> None:
        options, objective, slots = plan.options, plan.objective, plan.placement.common_slots
        self._plan, self._state, self.files = plan, state, files
        optimizer = OPTIMIZERS[options.optimizer]
        self.buffers = BufferFactory(objective, options, state.traffic)
        allocate = plan.device.host_zeros if objective.tables_in_memory else _zeros_in_a_file
        self.common = self.buffers.over_files(allocate, slots, files)
        self.resident = self.common.rows(0, plan.layout.part_rows[RESIDENT])
        self.shared = {name: new_rows(*shape, optimizer) for name, shape in objective.shared_shapes.items()}
        self.swaps_with_files = slots < options.partitions > 1  # then a checkpoint each epoch costs little more
        self._averager = Averager(options) if options.average_parameters else None
        self._anchors: Arrays = {}

    def initialize(self, start: Start) -> None:
        """Give every parameter its initial value. Each partition is filled in one slot, and written to its file."""
        objective, self._anchors = self._plan.objective, start.anchors
        first, *counts = self._plan.layout.part_rows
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
        # A parameter that the run began without, under an earlier release, starts at zero.
        copy_arrays(
            earlier.shared, {name: own for name, own in as_stored(self.shared).items() if name in earlier.shared}
        )
        if self._averager and self._state.averaged:
            self._averager.prepare(*self.current())
            copy_arrays(earlier.shared, self._averager.arrays())

    def current(self) -> tuple[Tables, Arrays]:
        """Return the tables and shared arrays. Partitions are snapshots; the rest are views that training changes."""
        self.common.buffer.flush()
        layout = replace(self._plan.layout, deal=self._state.deal)
        partitions = map(self.files.mapped, range(1, len(layout.part_rows))) if self.files else ()
        return Tables(layout, [as_stored(self.resident), *partitions]), as_stored(self.shared)

    def checked(self) -> tuple[Tables, Arrays]:
        """Return `current()` plus the averages and `Start.anchors`. Raises on overflow, which the loss may miss."""
        tables, shared = self.current()
        for arrays in (*tables.parts, shared):
            for name, array in arrays.items():
                if array.size and not _is_within(array, np.inf if name.endswith(STATE) else _LARGEST):
                    raise diverged(self._plan.options)
        return tables, {**shared, **self._anchors, **(self._averager.arrays() if self._averager else {})}

    def repartition(self, deal: int) -> None:
        """Move the rows to the partitions that another `Layout.deal` gives them. No trainer may hold any."""
        old, new = (replace(self._plan.layout, deal=each) for each in (self._state.deal, deal))
        numbers = range(1, len(old.part_rows))
        for averages in self._averager.by_partition(len(numbers)) if self._averager else ():
            repartition_rows(old, new, averages, averages)
        if self.swaps_with_files:
            self._repartition_files(old, new)
        else:
            firsts = self.common.buffer.hold(numbers)
            parts = [self.common.buffer.rows_of(part, firsts[part]) for part in numbers]
            for arrays in ([part[name] for part in parts] for name in parts[0]):
                repartition_rows(old, new, arrays, arrays)
        self._state.deal = deal

    def _repartition_files(self, old: Layout, new: Layout) -> None:
        assert self.files
        finish(self.common.buffer.release())
        parts = self.current()[0].parts[1:]
        moved = [like(part, share=1 / 32 / len(parts)) for part in parts]
        for name in parts[0]:
            repartition_rows(old, new, [part[name] for part in parts], [part[name] for part in moved])
        del parts
        for part in range(1, 1 + len(moved)):
            self.files.write(part, moved.pop(0))

    def sample_for_average(self, update: Callable[[], None]) -> None:
        """Add the parameters to their running averages, if any are kept. `update` first copies them to the host."""
        if self._averager:
            with self._state.phase("average"):
                update()
                self._averager.add(*self.current(), self._state.averaged)
            self._state.averaged += 1

    def close(self) -> None:
        self.common.buffer.close()
        if self._averager:
            self._averager.close()


def _is_within(array: np.ndarray, limit: float) -> bool:
    return all(over_blocks(lambda part: -limit < (rows := widened(array[part])).min() <= rows.max() < limit, array))


def repartition_rows(old: Layout, new: Layout, source: Sequence[np.ndarray], out: Sequence[np.ndarray]) -> None:
    """Copy one table's rows from the partitions of the `old` layout to those of the `new`; `out` may be `source`.

    A node changes partition but keeps its row number, so each block of rows is moved across all partitions at once.
    """
    count = old.partitions
    for kind in np.flatnonzero(np.logical_not(old.resident)).tolist():
        starts, sizes = old.starts[1:, kind], old.counts[1:, kind]
        for block in row_blocks(source[0][: sizes[0]], (1 << 20) // count):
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


def _zeros_in_a_file(*shape: int, dtype: Any = np.float32) -> np.ndarray:
    return big_array(shape, dtype, share=0)


class Averager:
    """Running averages of the parameters, sampled after each sweep and updated on a background thread.

    Training pauses only to copy the resident and shared rows; partitions are read from their files. A window average
    covers the last n to 2n samples, for a span of n: every n samples it is replaced by a second mean of only those n.
    """

    def __init__(self, options: Options) -> None:
        self._span = max(1, round(options.average_span * options.sweeps))
        self._windowed = options.average_kind == "window"
        self._mean: Arrays = {}
        self._fresh: Arrays = {}
        self._adder = ThreadPoolExecutor(1)
        self._adding: Future[None] | None = None
        self._closed = False

    def prepare(self, tables: Tables, shared: Arrays) -> None:
        """Allocate the averages for parameters of these shapes."""
        values = _flat(tables, shared)
        self._mean, self._fresh = _zeros_like(values), _zeros_like(values if self._windowed else {})
        self._copies = _zeros_like(_flat(Tables(tables.layout, tables.parts[: RESIDENT + 1]), shared))

    def add(self, tables: Tables, shared: Arrays, earlier_samples: int) -> None:
        """Start adding the parameters to their averages, which so far hold `earlier_samples`."""
        self._wait()
        if not self._mean:
            self.prepare(tables, shared)
        sample = _flat(tables, shared)
        copy_arrays(sample, self._copies)
        # The context holds the memory budget.
        self._adding = self._adder.submit(copy_context().run, self._add, {**sample, **self._copies}, earlier_samples)

    def arrays(self) -> Arrays:
        """Return the averages by the names that they have among a model's shared arrays."""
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
            for block in row_blocks(values):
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
    """Return all the parameters in one mapping, keyed by part and name, without the optimiser's state."""
    groups = [*enumerate(tables.parts), ("shared", shared)]
    named = {f"{key}.{name}": array for key, arrays in groups for name, array in arrays.items()}
    return {name: array for name, array in named.items() if not name.endswith(STATE)}


def _zeros_like(arrays: Arrays) -> Arrays:
    """Allocate zeros of these shapes as views of one array, so that the memory budget judges their total size."""
    sizes = [array.size for array in arrays.values()]
    pieces = np.split(big_array((sum(sizes),), np.float32), np.cumsum(sizes, dtype=int))
    return {name: piece.reshape(array.shape) for (name, array), piece in zip(arrays.items(), pieces, strict=False)}
