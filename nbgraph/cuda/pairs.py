"""Skip-gram across partitions on a GPU. The pool of pairs is on the host."""

from collections import namedtuple
from collections.abc import Sequence
from typing import Any

import numpy as np

from nbgraph.cpu.optimizers import Rows
from nbgraph.cpu.random import subkey
from nbgraph.cpu.window import Settings
from nbgraph.cuda.context import Context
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
        self._context, self._settings, self._item_walks = context, settings, item_walks
        self._layout, self._kernel = _Layout(layout.sizes[0], layout.partitions), Kernel(context, "pairs", "sort_pairs")

    def sort(self, walks: Any, keys: Sequence[int], segments: Sequence[tuple[np.ndarray, np.ndarray]]) -> None:
        """Count each bucket's pairs, and then write them."""
        context = self._context
        given = walks, self._item_walks, context.put(np.array(keys, np.int64)), self._layout, self._settings
        cursors = context.zeros(len(keys), self._layout.partitions**2, dtype=np.uint64)
        self._kernel.by_thread(walks.size, *given, cursors, np.empty((0, 2), np.int32))
        counts = context.get(cursors)
        stops = np.cumsum(counts).reshape(counts.shape)
        context.copy(cursors, stops - counts)
        pairs = context.zeros(int(stops[-1, -1]), 2, dtype=np.int32)
        self._kernel.by_thread(walks.size, *given, cursors, pairs)
        for (segment, offsets), each, stop in zip(segments, counts, stops[:, -1].tolist(), strict=True):
            offsets[0], offsets[1:-1] = 0, np.cumsum(each)
            count = int(offsets[-2])
            context.copy(segment[:count], pairs[stop - count : stop])


class PairTrainer:
    def __init__(
        self, context: Context, table: Rows, settings: Settings, contexts: float, batch_pairs: int, concurrency: int
    ) -> None:
        self._context, self._contexts, self._stretch = context, contexts, min(_STRETCH, batch_pairs)
        kernel = Kernel(context, "pairs", "train_pairs")
        self._buffer_pairs = max(1, int(min(_MOST_PAIRS, context.work_bytes / 128)))
        steps = self._stretch, min(batch_pairs, self._buffer_pairs)
        self._windows = Windows(kernel, table, settings, 1 + settings.negatives, concurrency, steps)
        self._staging = Staging(context, [np.empty((self._buffer_pairs, 2), np.int32)])
        self._loss = context.zeros(1, dtype=np.float64)

    def train(self, pairs: np.ndarray, vertex: Rows, context: Rows, noise: Any, key: int, rate: float) -> None:
        for number, start in enumerate(range(0, len(pairs), self._buffer_pairs)):
            some = pairs[start : start + self._buffer_pairs]
            keys = subkey(key, 2 * number), subkey(key, 2 * number + 1)
            self._staging.next_buffer(len(some))[0][:] = some
            at_once = self._windows.launch_steps if self._windows.summed else len(some)
            with self._staging.sent() as (sent,):
                for first in range(0, len(some), at_once):
                    last = min(first + at_once, len(some))
                    job = _Job(sent, noise, first, last, self._stretch, self._contexts, *keys, rate, self._loss)
                    self._windows.train(vertex, context, job, -(-(last - first) // self._stretch))

    def take_totals(self) -> list[float]:
        return self._context.take(self._loss)
