"""From counts to offsets."""

from typing import Any

import numpy as np

from nbgraph.cuda.context import Context
from nbgraph.cuda.launch import Kernel

_SHORTEST_STRETCH, _MOST_STRETCHES = 256, 2048


def add_up(context: Context, counts: Any) -> int:
    """Replace int64 counts by their running totals. Returns the last, and so waits for the GPU."""
    stretch = max(_SHORTEST_STRETCH, -(-len(counts) // _MOST_STRETCHES))
    sums = context.zeros(-(-len(counts) // stretch), dtype=np.int64)
    for name in ("sum_stretches", "scan_stretches"):
        Kernel(context, "scan", name).by_warp(len(sums), counts, stretch, sums)
    return int(context.get(counts[len(counts) - 1 :])[0])
