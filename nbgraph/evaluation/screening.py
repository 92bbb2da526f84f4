"""The float32 pass of ranking, on the CPU. cuda/ranking.py has the same for a GPU."""

from collections.abc import Callable
from typing import Any

import numpy as np


class Screen:
    def __init__(self, adjust: Callable[[np.ndarray], None] = lambda scores: None) -> None:
        self._adjust = adjust  # changes the products before they are counted

    def tile(self, floats: int) -> tuple[int, int]:
        """Return the queries and candidates of a tile, whose scores stay in the cache while they are counted."""
        return 512, 2048

    def count(
        self, anchors: np.ndarray, candidates: np.ndarray, lines: Any, bounds: np.ndarray, skipped: Any, most: int
    ) -> tuple[np.ndarray, np.ndarray] | None:
        """Count each line's products above its two bounds, and list the flat positions of those between; or return None
        if they exceed `most`. `lines` are rows of `anchors`, and `skipped` flat positions to leave out.
        """
        scores = anchors @ candidates.T
        self._adjust(scores)
        if len(scores) < len(lines):
            scores = scores[lines]
        scores.flat[skipped] = np.nan
        above, doubtful = scores > bounds[:, 1:], scores >= bounds[:, :1]
        doubtful ^= above
        positions = np.flatnonzero(doubtful)
        return None if len(positions) > most else (count_lines(above), positions)


def count_lines(mask: np.ndarray) -> np.ndarray:
    """Count the true values in each line, several times as fast as summing them."""
    return np.bitwise_count(np.packbits(mask, axis=1)).sum(axis=1, dtype=np.int32)
