"""Skip-gram across partitions on a GPU. The pool of pairs is there too if it fits, and else on the host."""

from collections import namedtuple
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from typing import Any

import numpy as np

from nbgraph.cpu.optimizers import Rows
from nbgraph.cpu.random import subkey
from nbgraph.cpu.window import Settings
from nbgraph.cuda.context import Context, Scratch
from nbgraph.cuda.launch import Kernel
from nbgraph.cuda.staging import Staging
from nbgraph.cuda.window import Windows
from nbgraph.tables import Layout

_STRETCH = 64  # pairs that a warp takes at a time
_MOST_PAIRS = 1 << 20  # in a staging buffer

# The kernels declare these structs, and the types of their fields.
_Layout = namedtuple("_Layout", "nodes partitions")
_Job = namedtuple("_Job", "pairs noise first last stretch contexts negative_key chance_key rate loss")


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
        """Return, for each key's walks, where each bucket's pairs would begin, and where the last would end."""
        on_device = self._scratch.upload("keys", np.array(keys, np.int64))
        self._given = walks, self._item_walks, on_device, self._layout, self._settings
        cursors = self._scratch("cursors", len(keys), self._layout.partitions**2, dtype=np.uint64)
        self._context.clear(cursors)
        self._kernel.by_thread(walks.size, *self._given, cursors, np.empty((0, 2), np.int32))
        return np.pad(np.cumsum(self._context.get(cursors), axis=1, dtype=np.int64), [(0, 0), (1, 0)])

    def write(self, offsets: np.ndarray, pairs: Any) -> None:
        """Write the pairs that were last counted, at these offsets."""
        cursors = self._scratch.upload("cursors", offsets[:, :-1].astype(np.uint64))
        self._kernel.by_thread(self._given[0].size, *self._given, cursors, pairs)


class PairPool:
    """The segments of methods/walks/pool.py, in the GPU's memory. Only their offsets go to the host."""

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
        """Return a bucket's `count` pairs from some segments, in an array that the next call takes over."""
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

    @cached_property
    def _staging(self) -> Staging:
        return Staging(self._context, [np.empty((self._buffer_pairs, 2), np.int32)])

    def train(self, pairs: Any, vertex: Rows, context: Rows, noise: Any, key: int, rate: float) -> None:
        for number, start in enumerate(range(0, len(pairs), self._buffer_pairs)):
            keys = subkey(key, 2 * number), subkey(key, 2 * number + 1)
            with self._on_device(pairs[start : start + self._buffer_pairs]) as (some,):
                at_once = self._windows.launch_steps if self._windows.summed else len(some)
                for first in range(0, len(some), at_once):
                    last = min(first + at_once, len(some))
                    job = _Job(some, noise, first, last, self._stretch, self._contexts, *keys, rate, self._loss)
                    self._windows.train(vertex, context, job, -(-(last - first) // self._stretch))

    def _on_device(self, pairs: Any) -> AbstractContextManager[list[Any]]:
        if not isinstance(pairs, np.ndarray):
            return nullcontext([pairs])
        self._staging.next_buffer(len(pairs))[0][:] = pairs
        return self._staging.sent()

    def take_totals(self) -> list[float]:
        return self._context.take(self._loss)
