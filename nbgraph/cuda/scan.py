"""From counts to offsets."""

from typing import Any

import numpy as np

from nbgraph.cuda.context import Context
from nbgraph.cuda.launch import Kernel

_SHORTEST_STRETCH, _MOST_STRETCHES = 256, 2048


class Scanner:
    def __init__(self, context: Context) -> None:
        self._context, self._sums = context, context.empty(_MOST_STRETCHES, dtype=np.int64)
        self._kernels = [Kernel(context, "scan", name) for name in ("sum_stretches", "scan_stretches")]

    def add_up(self, counts: Any) -> None:
        """Replace int64 counts by their running totals."""
        stretch = max(_SHORTEST_STRETCH, -(-len(counts) // _MOST_STRETCHES))
        sums = self._sums[: -(-len(counts) // stretch)]
        for kernel in self._kernels:
            kernel.by_warp(len(sums), counts, stretch, sums)

    def total(self, counts: Any, most: int) -> int:
        """Add up, and wait for the last total. A recording cannot wait, and takes the `most` that it can be."""
        self.add_up(counts)
        return most if self._context.recording else int(self._context.get(counts[len(counts) - 1 :])[0])
