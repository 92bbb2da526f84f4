"""Skip-gram on a GPU: a warp to a walk."""

from collections import namedtuple
from typing import Any

import numpy as np

from nbgraph.cpu.optimizers import Rows
from nbgraph.cpu.random import subkey
from nbgraph.cpu.window import TILE, Settings
from nbgraph.cuda.context import Context
from nbgraph.cuda.launch import Kernel
from nbgraph.cuda.window import Windows

_Job = namedtuple("_Job", "walks negatives first last reach_key rate totals")  # as the kernels declare it


class SkipGramTrainer:
    def __init__(
        self, gpu: Context, vertex: Rows, context: Rows, noise: Any, settings: Settings, length: int, concurrency: int
    ) -> None:
        self._context, self._tables, self._noise, self._batch = gpu, (vertex, context), noise, settings.batch_size
        slots = settings.negatives + 2 * min(settings.window, length - 1) + 1
        kernel, self._draw = (Kernel(gpu, "skipgram", name) for name in ("train_walks", "draw_negatives"))
        self._windows = Windows(kernel, vertex, settings, slots, concurrency, (length, self._batch * length))
        draws = (self._batch * length // TILE + 2) * settings.negatives  # the last tile's are only prefetched
        self._negatives = gpu.zeros(0, draws, dtype=np.int32)
        self._totals = gpu.zeros(2, dtype=np.float64)

    def train(self, walks: Any, key: int, rate: float) -> None:
        batches = -(-len(walks) // self._batch)
        if batches > len(self._negatives):
            self._negatives = self._context.zeros(batches, self._negatives.shape[1], dtype=np.int32)
        negatives = self._negatives[:batches]
        self._draw.by_thread(negatives.size, walks, self._noise, self._batch, subkey(key, 0), negatives)
        at_once = self._windows.launch_steps // walks.shape[1] if self._windows.summed else len(walks)
        for first in range(0, len(walks), at_once):
            job = _Job(walks, negatives, first, min(first + at_once, len(walks)), subkey(key, 1), rate, self._totals)
            self._windows.train(*self._tables, job, job.last - first)

    def take_totals(self) -> list[float]:
        return self._context.take(self._totals)
