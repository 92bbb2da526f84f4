"""The launchers of walk models' CUDA kernels.

A class that is named like one in cpu/ has the same methods, which are described there.
"""

import math
from collections import namedtuple
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property, partial
from typing import Any

import numpy as np

from nbgraph.backends.cpu.adjacency import Adjacency
from nbgraph.backends.cpu.memory import padded
from nbgraph.backends.cpu.optimizers import SGD, Rows
from nbgraph.backends.cpu.random import subkey
from nbgraph.backends.cpu.sparse import Mean
from nbgraph.backends.cuda.context import Context, Scratch
from nbgraph.backends.cuda.device import Staging
from nbgraph.backends.cuda.launch import LANES, Kernel
from nbgraph.backends.cuda.launchers import DenseKernels, SparseKernels, Steps, multiply
from nbgraph.features import Sparse
from nbgraph.methods.walks.cpu.refinement import own_weights
from nbgraph.methods.walks.cpu.skipgram import TILE, Settings
from nbgraph.methods.walks.cpu.walks import Bias, WalkIndex
from nbgraph.system.blocks import slices
from nbgraph.tables import Layout

_ENOUGH_BLOCKS = 16  # on a multiprocessor, to hide the waits for rows
# The most walks that may be expected at a node before its updates are damped, and the rate above which that number
# falls in proportion. On the emulator, with a hub of a fifth of the ends, 8 was stable at a rate of 0.03, 4 at 0.06 and
# 2 at 0.1. The last two diverged when doubled.
_WALKS_ON_A_HUB, _HUB_RATE = 8, 0.015
_SAMPLES_A_WARP = 32  # steps by which hubs are found, and counters of their rows
_STRETCH = 64  # pairs that a warp takes at a time
_MOST_PAIRS = 1 << 20  # in a staging buffer
_RUN = 128  # rows of a column that one thread sums
_BLOCK_ROWS = 1 << 15  # rows whose scatter matrix is summed in float32

# The kernels declare these structs, and the types of their fields.
_Tables = namedtuple("_Tables", "vertex context crowding vertex_sums context_sums")
_Crowding = namedtuple("_Crowding", "counts key safe_count")
_OffChip = namedtuple("_OffChip", "others windows")
_Layout = namedtuple("_Layout", "nodes partitions")
_WalkJob = namedtuple("_WalkJob", "walks negatives first last reach_key rate totals")
_PairJob = namedtuple("_PairJob", "pairs noise first last stretch contexts negative_key chance_key rate loss")


class Walker:
    def __init__(self, context: Context, index: WalkIndex) -> None:
        metapaths = np.empty((0, 1), np.int64) if index.metapaths is None else index.metapaths
        self._index = index._replace(bias=index.bias or Bias(1, 1, False), metapaths=metapaths)
        self._biased = index.bias is not None
        self._context, self._kernel = context, Kernel(context, "walks", "make_walks")
        self._visited = context.zeros(1, dtype=np.float64)

    def fill(self, walks: Any, first: int, key: int) -> int:
        keys = subkey(key, 0), subkey(key, 1)
        self._kernel.by_thread(len(walks), *self._index, self._biased, walks, first, *keys, self._visited)
        return int(self._context.take(self._visited)[0])


class Hubs:
    """Finds the rows whose updates plain SGD must damp, as too many warps are expected at them at once.

    The other optimisers need no damping, since they sum all the warps' pushes on a row and take one step.
    """

    def __init__(self, context: Context, table: Rows, warps_a_walk: int) -> None:
        self._kernel, self._scratch = Kernel(context, "skipgram", "count_uses"), Scratch(context)
        self._warps_a_walk, self._damps = warps_a_walk, table.optimizer == SGD

    def crowding(self, steps: Any, noise: Any, key: int, rate: float, warps: int) -> _Crowding:
        """`steps` has a row for each pair, or for each node of some walks."""
        safe = self._warps_a_walk * _WALKS_ON_A_HUB / max(1, rate / _HUB_RATE)
        if not self._damps or 2 * warps <= safe:  # a sample counts twice, for its context and its negative
            return _Crowding(np.empty(0, np.int32), key, 0)
        samples = _SAMPLES_A_WARP * warps
        crowding = _Crowding(self._scratch("counts", 2, samples, dtype=np.int32), key, _SAMPLES_A_WARP * safe)
        self._kernel.context.clear(crowding.counts)
        self._kernel.by_thread(samples, steps, noise, samples, crowding)
        return crowding


class Windows:
    """Launches a skip-gram kernel in which each warp keeps a window of `slots` rows in shared memory (window.cuh).

    At most `concurrency` warps work at once. `steps` holds the number of steps in a warp's task, and in a batch.
    """

    def __init__(
        self, kernel: Kernel, table: Rows, settings: Settings, slots: int, concurrency: int, steps: tuple[int, int]
    ) -> None:
        context, (warp_steps, batch_steps) = kernel.context, steps
        self._kernel, self._settings, self._slots, self._steps = kernel, settings, slots, Steps(context)
        width, self._summed = padded(table.floats), table.optimizer != SGD
        on_chip, *off_chip = self._place(kernel, padded((1 + slots) * width + 5 * slots), slots * width)
        self._shared_bytes = 4 * on_chip
        rows_a_warp = [self._summed * warp_steps * rows for rows in (1, 2 + settings.negatives)]
        affordable = context.work_bytes / 4 / max(1, 4 * (sum(off_chip) + 2 * width * sum(rows_a_warp)))
        resident = context.properties["multiProcessorCount"] * kernel.resident_blocks(LANES, self._shared_bytes)
        self._warps = max(1, int(min(concurrency, affordable, resident)))
        self._off_chip = _OffChip(*(context.zeros(self._warps * bool(floats), floats) for floats in off_chip))
        self._launch_steps = max(1, self._warps * warp_steps // batch_steps) * batch_steps
        self._sums = [self._steps.new_sums(table, -(-self._launch_steps // warp_steps) * rows) for rows in rows_a_warp]

    def _place(self, kernel: Kernel, current: int, other: int) -> tuple[int, int, int]:
        """Return how many of a window's floats go in shared memory, in `OffChip.others`, and in `OffChip.windows`.

        Plain SGD reads `Window.other` only when a row leaves the window, so it may go to global memory to fit more
        warps. The other optimisers write sums there at every step, so it stays in shared memory if it can.
        """
        if kernel.resident_blocks(LANES, 4 * (current + other)) >= (1 if self._summed else _ENOUGH_BLOCKS):
            return current + other, 0, 0
        return (current, other, 0) if kernel.resident_blocks(LANES, 4 * current) else (0, 0, current + other)

    def launches(self, count: int, steps_each: int) -> list[slice]:
        """Slice `count` walks or pairs into launches: one for SGD, else a few batches each, with an update between."""
        return slices(count, self._launch_steps // steps_each if self._summed else count)

    def train(self, vertex: Rows, context: Rows, job: Any, tasks: int, crowding: Callable[[int], _Crowding]) -> None:
        warps = min(tasks, self._warps)
        tables = _Tables(vertex, context, crowding(warps), *self._sums)
        self._kernel.by_block(
            warps, LANES, self._shared_bytes, tables, self._settings, job, self._slots, self._off_chip
        )
        for sums, rows in zip(self._sums, (vertex, context), strict=True):
            self._steps.apply_sums(sums, rows, job.rate)


class SkipGramTrainer:
    def __init__(
        self, gpu: Context, vertex: Rows, context: Rows, noise: Any, settings: Settings, length: int, concurrency: int
    ) -> None:
        self._context, self._tables, self._noise, self._batch = gpu, (vertex, context), noise, settings.batch_size
        slots = settings.negatives + 2 * min(settings.window, length - 1) + 1
        kernel, self._draw = (Kernel(gpu, "skipgram", name) for name in ("train_walks", "draw_negatives"))
        self._windows = Windows(kernel, vertex, settings, slots, concurrency, (length, self._batch * length))
        self._draws = (self._batch * length // TILE + 2) * settings.negatives  # the last tile's are only prefetched
        self._scratch, self._totals = Scratch(gpu), gpu.zeros(2, dtype=np.float64)
        self._hubs = Hubs(gpu, vertex, 1)

    def train(self, walks: Any, key: int, rate: float) -> None:
        negatives = self._scratch("negatives", -(-len(walks) // self._batch), self._draws, dtype=np.int32)
        self._draw.by_thread(negatives.size, walks, self._noise, self._batch, subkey(key, 0), negatives)
        crowding = partial(self._hubs.crowding, walks.reshape(-1, 1), self._noise, subkey(key, 2), rate)
        for part in self._windows.launches(*walks.shape):
            job = _WalkJob(walks, negatives, part.start, part.stop, subkey(key, 1), rate, self._totals)
            self._windows.train(*self._tables, job, job.last - job.first, crowding)

    def take_totals(self) -> list[float]:
        return self._context.take(self._totals)


class PairSorter:
    def __init__(self, context: Context, layout: Layout, settings: Settings, item_walks: int) -> None:
        self._context, self._settings, self._item_walks, self._scratch = context, settings, item_walks, Scratch(context)
        self._layout, self._kernel = _Layout(layout.sizes[0], layout.partitions), Kernel(context, "pairs", "sort_pairs")

    def sort(self, walks: Any, keys: Sequence[int], segments: Sequence[tuple[np.ndarray, np.ndarray]]) -> None:
        offsets = self.count(walks, keys)
        stops = np.cumsum(offsets[:, -1])
        pairs = self._context.empty(int(stops[-1]), 2, dtype=np.int32)
        self.write(offsets + (stops - offsets[:, -1])[:, None], pairs)
        for (segment, its_offsets), each, stop in zip(segments, offsets, stops.tolist(), strict=True):
            its_offsets[:-1] = each
            self._context.copy(segment[: each[-1]], pairs[stop - int(each[-1]) : stop])

    def count(self, walks: Any, keys: Sequence[int]) -> np.ndarray:
        """Count each work item's pairs by bucket, and return the offsets at which its buckets start and stop."""
        on_device = self._scratch.upload("keys", np.array(keys, np.int64))
        self._given = walks, self._item_walks, on_device, self._layout, self._settings
        cursors = self._scratch("cursors", len(keys), self._layout.partitions**2, dtype=np.uint64)
        self._context.clear(cursors)
        self._kernel.by_thread(walks.size, *self._given, cursors, np.empty((0, 2), np.int32))
        return np.pad(np.cumsum(self._context.get(cursors), axis=1, dtype=np.int64), [(0, 0), (1, 0)])

    def write(self, offsets: np.ndarray, pairs: Any) -> None:
        """Write the pairs of the last call to `count`, at these offsets."""
        cursors = self._scratch.upload("cursors", offsets[:, :-1].astype(np.uint64))
        self._kernel.by_thread(self._given[0].size, *self._given, cursors, pairs)


class PairPool:
    """The segments of a `pair_pool.Pool`, in the GPU's memory. Only their offsets go to the host."""

    def __init__(self, context: Context, segments: int, pairs: int, buckets: int) -> None:
        self._context, self._segment_pairs, self._scratch = context, pairs, Scratch(context)
        self._pairs = context.empty(segments * pairs, 2, dtype=np.int32)
        self._offsets = context.zeros(segments, buckets + 1, dtype=np.int64)
        self._join = Kernel(context, "pairs", "join_pairs")

    def sort(self, sorter: PairSorter, walks: Any, keys: Sequence[int], segments: range) -> np.ndarray:
        """Fill some segments, and return their offsets."""
        offsets = sorter.count(walks, keys)
        places = offsets + self._segment_pairs * np.array(segments)[:, None]
        sorter.write(places, self._pairs)
        self._context.upload(places, self._offsets[segments.start : segments.stop])
        return offsets

    def take(self, bucket: int, segments: range, count: int) -> Any:
        """Return a bucket's `count` pairs from some segments, in an array that the next call overwrites."""
        out = self._scratch("joined", count, 2, dtype=np.int32)
        self._join.by_warp(len(segments), self._pairs, self._offsets[segments.start : segments.stop], bucket, out)
        return out


class PairTrainer:
    def __init__(
        self, context: Context, table: Rows, settings: Settings, contexts: float, batch_pairs: int, concurrency: int
    ) -> None:
        self._context, self._contexts, self._stretch = context, contexts, min(_STRETCH, batch_pairs)
        kernel = Kernel(context, "pairs", "train_pairs")
        self._buffer_pairs = max(1, int(min(_MOST_PAIRS, context.work_bytes / 128)))
        steps = self._stretch, min(batch_pairs, self._buffer_pairs)
        self._windows = Windows(kernel, table, settings, 1 + settings.negatives, concurrency, steps)
        self._loss = context.zeros(1, dtype=np.float64)
        self._hubs = Hubs(context, table, math.ceil(contexts))  # a walk's step is so many pairs

    @cached_property
    def _staging(self) -> Staging:
        return Staging(self._context, [np.empty((self._buffer_pairs, 2), np.int32)])

    def train(self, pairs: Any, vertex: Rows, context: Rows, noise: Any, key: int, rate: float) -> None:
        for number, start in enumerate(range(0, len(pairs), self._buffer_pairs)):
            keys = subkey(key, 2 * number), subkey(key, 2 * number + 1)
            with self._on_device(pairs[start : start + self._buffer_pairs]) as (some,):
                crowding = partial(self._hubs.crowding, some, noise, subkey(keys[1], 1), rate)
                for part in self._windows.launches(len(some), 1):
                    first, last = part.start, part.stop
                    job = _PairJob(some, noise, first, last, self._stretch, self._contexts, *keys, rate, self._loss)
                    self._windows.train(vertex, context, job, -(-(last - first) // self._stretch), crowding)

    def _on_device(self, pairs: Any) -> AbstractContextManager[list[Any]]:
        if not isinstance(pairs, np.ndarray):
            return nullcontext([pairs])
        self._staging.next_buffer(len(pairs))[0][:] = pairs
        return self._staging.sent()

    def take_totals(self) -> list[float]:
        return self._context.take(self._loss)


class Refiner:
    def __init__(self, context: Context, rows: np.ndarray, dim: int, graph: Adjacency, own_weight: float) -> None:
        self._context, self._home, self._dim = context, rows, dim
        self._kernel = partial(Kernel, context, "refinement")
        self._rows, self._spare = (context.zeros(*rows.shape) for _ in range(2))
        self._lengths = context.zeros(len(rows))
        context.copy(self._rows, rows)
        self._matrix = context.put(Sparse(*graph[:3]))
        self._mean = Mean(context.put(own_weights(graph, own_weight, slice(None))))

    def begin(self) -> None:
        self._centre()
        self._normalize()

    def mix(self, factors: np.ndarray | None) -> np.ndarray:
        if factors is not None:
            on_device = self._context.upload(factors, self._lengths)
            self._kernel("scale_rows").by_warp(len(self._rows), self._rows, on_device)
        SparseKernels(self._context).spmm(self._matrix, self._rows, self._spare, self._mean)
        self._rows, self._spare = self._spare, self._rows
        self._normalize()
        self._centre()
        return self._scatter() / len(self._rows)

    def _normalize(self) -> None:
        DenseKernels(self._context).normalize_rows(self._rows, self._lengths)

    def _centre(self) -> None:
        rows, sums = self._rows, self._context.zeros(self._rows.shape[1], dtype=np.float64)
        self._kernel("sum_columns").by_thread(-(-len(rows) // _RUN) * rows.shape[1], rows, _RUN, sums)
        if len(rows) > 1:
            self._kernel("subtract_means").by_warp(len(rows), rows, sums)

    def _scatter(self) -> np.ndarray:
        part, total = self._context.zeros(self._dim, self._dim), np.zeros((self._dim, self._dim))
        for first in range(0, len(self._rows), _BLOCK_ROWS):
            block = self._rows[first : first + _BLOCK_ROWS, : self._dim]
            multiply(self._context, part, block, block, "left")
            total += self._context.get(part)
        return total

    def transform(self, matrix: np.ndarray) -> None:
        on_device = self._context.upload(matrix)
        multiply(self._context, self._spare[:, : self._dim], self._rows[:, : self._dim], on_device)
        self._rows, self._spare = self._spare, self._rows

    def finish(self) -> None:
        self._context.copy(self._home, self._rows)


def pair_pool_on(gpu: Any, segments: int, pairs: int, buckets: int) -> PairPool | None:
    """Return a pool in GPU memory with `segments` segments of `pairs` pairs each, or None if it does not fit."""
    fits = gpu.can_keep(8 * segments * (pairs + buckets + 1))
    return PairPool(gpu, segments, pairs, buckets) if fits else None


def refiner_on(gpu: Any, padded_rows: np.ndarray, dim: int, graph: Adjacency, own_weight: float) -> Any:
    """Return a refiner that works on a copy of the rows in the GPU's memory, or None if they do not fit twice."""
    fits = gpu.can_allocate(2 * padded_rows.nbytes + 12 * len(padded_rows) + 16 * padded_rows.shape[1] ** 2)
    return Refiner(gpu, padded_rows, dim, graph, own_weight) if fits else None
