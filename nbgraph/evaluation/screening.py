"""The float32 pass of ranking, on the CPU. cuda/ranking.py has the same for a GPU."""

import numpy as np


class Screen:
    def tile(self, floats: int) -> tuple[int, int]:
        """Queries by candidates: scores that stay in the cache while they are counted."""
        return 512, 2048

    def count(
        self,
        anchors: np.ndarray,
        lines: np.ndarray,
        candidates: np.ndarray,
        bounds: np.ndarray,
        skipped: np.ndarray,
        most: int,
    ) -> tuple[np.ndarray, np.ndarray] | None:
        """How many products in each line are above its two bounds, and the flat positions of those between them; or
        None if those are more than `most`. `lines` are rows of `anchors`, and `skipped` flat positions to leave out.
        """
        scores = anchors @ candidates.T
        if len(scores) < len(lines):
            scores = scores[lines]
        scores.flat[skipped] = np.nan
        above, doubtful = scores > bounds[:, 1:], scores >= bounds[:, :1]
        doubtful ^= above
        positions = np.flatnonzero(doubtful)
        return None if len(positions) > most else (count_lines(above), positions)


def count_lines(mask: np.ndarray) -> np.ndarray:
    """Several times as fast as summing the booleans."""
    return np.bitwise_count(np.packbits(mask, axis=1)).sum(axis=1, dtype=np.int32)
