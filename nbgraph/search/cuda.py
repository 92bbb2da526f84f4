"""Float32 scoring of candidates on a GPU, for evaluation and top-k search. The CPU rescores the near ties."""

import threading
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from nbgraph.backends.cuda.context import Scratch
from nbgraph.backends.cuda.launch import Kernel
from nbgraph.backends.cuda.launchers import multiply
from nbgraph.system.blocks import slices


class Screen:
    """The GPU's version of `metrics.ranking.Screen`, which also makes shortlists for a top-k search."""

    def __init__(self, context: Any) -> None:
        self._context, self._scratch, self._lock = context, Scratch(context), threading.Lock()
        names = "skip_scores", "count_ahead", "keep_best"
        self._skip, self._count, self._keep = (Kernel(context, "ranking", name) for name in names)
        self._copies: dict[int, Any] = {}  # on the GPU, by the identity of the host's array

    def tile(self, floats: int) -> tuple[int, int]:
        size = min(self._context.work_bytes, self._context.free_bytes) / 4
        lines = max(1, int(min(2048, (size / 16) ** 0.5, size / 16 / floats)))
        return lines, 4 * lines

    def count(
        self, anchors: np.ndarray, candidates: np.ndarray, lines: Any, bounds: np.ndarray, skipped: Any, most: int
    ) -> tuple[np.ndarray, np.ndarray] | None:
        scratch, count = self._scratch, len(lines)
        left = self._kept(anchors, lines)("anchors", slice(None))
        right = self._kept(candidates)("candidates", slice(None))
        scores = self._scores(left, right, scratch.upload("skipped", skipped), len(right), 0)
        found = scratch("found", count + most + 1, dtype=np.int32)
        self._context.clear(found[-1:])
        self._count.by_warp(count, scores, scratch.upload("bounds", bounds), found[:count], found[count:-1], found[-1:])
        found = self._context.get(found)
        return None if found[-1] > most else (found[:count], found[count : count + found[-1]])

    def shortlists(
        self, queries: np.ndarray, candidates: np.ndarray, barred: np.ndarray, skipped: np.ndarray, length: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """List for each query the `length` candidates with the highest inner products, with -1 in any spare place.

        Also returns each list's lowest product, which no other candidate exceeds. Only as many columns count as the
        queries have. `barred` is a mask of candidates to leave out, or empty, and `skipped` lists the ascending flat
        positions of (query, candidate) pairs to leave out. It is thread-safe.
        """
        with self._lock:
            scratch, width, rows_of = self._scratch, len(candidates), self._kept(candidates)
            tile, barred = self.tile(candidates.shape[1]), scratch.upload("barred", barred)
            lists = scratch("found", len(queries), length + 1, dtype=np.int32)
            for lines in slices(len(queries), tile[0]):
                left, best = scratch.upload("anchors", queries[lines]), scratch("best", tile[0], length)
                low, high = np.searchsorted(skipped, [lines.start * width, lines.stop * width])
                own = scratch.upload("skipped", skipped[low:high] - lines.start * width)
                for part in slices(width, tile[1]):
                    scores = self._scores(left, rows_of("candidates", part)[:, : left.shape[1]], own, width, part.start)
                    self._keep.by_warp(len(left), scores, part.start, barred, best, lists[lines])
            found = self._context.get(lists)
        return found[:, :-1], found[:, -1].view(np.float32)

    def _scores(self, left: Any, right: Any, skipped: Any, width: int, first: int) -> Any:
        scores = self._scratch("scores", len(left), len(right))
        multiply(self._context, scores, left, right, "right")
        self._skip.by_thread(len(skipped), scores, skipped, width, first)
        return scores

    def _kept(self, array: np.ndarray, chosen: Any = slice(None)) -> Callable[[str, slice], Any]:
        """Return a function (scratch array's name, slice) that gives that slice of `array[chosen]` on the GPU.

        If there is room, the rows are uploaded once and kept for as long as the array lives. If not, each slice is
        uploaded into the scratch array.
        """
        context, key = self._context, id(array)
        if key not in self._copies:
            rows = array[chosen]
            if rows.nbytes + context.work_bytes > context.free_bytes:
                return lambda name, run: self._scratch.upload(name, rows[run])
            self._copies[key] = context.upload(rows)
            weakref.finalize(array, self._copies.pop, key).atexit = False
        return lambda name, run: self._copies[key][run]
