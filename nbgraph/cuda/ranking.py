"""Screening a tile of candidates on a GPU."""

from typing import Any

import numpy as np

from nbgraph.cuda.context import Context
from nbgraph.cuda.launch import Kernel
from nbgraph.cuda.matmul import multiply


class Screen:
    """What `evaluation.screening.Screen` does, on a GPU."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._skip, self._count = (Kernel(context, "ranking", name) for name in ("skip_scores", "count_ahead"))

    def tile(self, floats: int) -> tuple[int, int]:
        size = min(self._context.work_bytes, self._context.free_bytes) / 4
        lines = max(1, int(min(2048, (size / 16) ** 0.5, size / 16 / floats)))
        return lines, 4 * lines

    def count(
        self, anchors: np.ndarray, candidates: np.ndarray, lines: Any, bounds: np.ndarray, skipped: Any, most: int
    ) -> tuple[np.ndarray, np.ndarray] | None:
        context, zeros = self._context, self._context.zeros
        left, right = zeros(len(lines), anchors.shape[1]), zeros(*candidates.shape)
        context.copy(left, anchors[lines])
        context.copy(right, candidates)
        scores = zeros(len(left), len(right))
        ahead, doubtful, found = (zeros(size, dtype=np.int32) for size in (len(lines), most, 1))
        multiply(context, scores, left, right, "right")
        self._skip.by_thread(len(skipped), scores, context.put(skipped))
        self._count.by_warp(len(lines), scores, context.put(bounds), ahead, doubtful, found)
        (count,) = context.get(found).tolist()
        return None if count > most else (context.get(ahead), context.get(doubtful[:count]))
