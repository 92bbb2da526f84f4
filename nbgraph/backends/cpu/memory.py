"""Arrays whose rows are aligned and padded to cache lines, and the running totals of a trainer."""

import math

import numpy as np

from nbgraph.system.budget import huge_pages

LINE = 16  # floats in a cache line; rows are padded to whole lines
LINE_BYTES = 4 * LINE
_HUGE_PAGE = 2 << 20


def padded(floats: int) -> int:
    """Round up to whole cache lines. The padding holds zeros, which every kernel keeps at zero."""
    return -(-floats // LINE) * LINE


def zeros(*shape: int, dtype: type = np.float32) -> np.ndarray:
    """Allocate zeros that share no cache line with another array, on huge pages if the array is big."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    if size >= _HUGE_PAGE // 2 and (pages := huge_pages(size + 2 * _HUGE_PAGE)):
        alignment = _HUGE_PAGE
        block = np.frombuffer(pages, np.uint8)
    else:
        alignment = 128  # CPUs fetch lines in pairs
        block = np.zeros(size + 2 * alignment, np.uint8)
    start = -block.ctypes.data % alignment
    return block[start : start + size].view(dtype).reshape(shape)


class KeepsTotals:
    """A base for CPU trainers that add up figures, such as the loss, until `take_totals` is called.

    GPU trainers keep such totals on the device, so that the host need not wait after each launch.
    """

    _totals: list[float]

    def _add(self, *figures: float) -> None:
        self._totals = [total + figure for total, figure in zip(self._totals, figures, strict=True)]

    def take_totals(self) -> list[float]:
        """Return the totals since the last call."""
        totals, self._totals = self._totals, [0.0] * len(self._totals)
        return totals
