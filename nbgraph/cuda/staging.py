"""Sending a stream of edges or pairs ahead of the kernels that read them."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import cycle
from typing import Any

import numpy as np

from nbgraph.cuda.context import Context


class _Tray:
    def __init__(self, context: Context, like: Sequence[np.ndarray]) -> None:
        self.host = [context.host_zeros(*array.shape, dtype=array.dtype) for array in like]
        self.device = [context.zeros(*array.shape, dtype=array.dtype) for array in like]
        self.sent, self.used = context.mark(context.deliveries), context.mark(context.stream)


class Staging:
    """Two trays take turns: the host fills one, and it goes up, while the GPU works from the other."""

    def __init__(self, context: Context, like: Sequence[np.ndarray]) -> None:
        self._context, self._trays = context, cycle([_Tray(context, like) for _ in range(2)])

    def next_tray(self, rows: int) -> list[np.ndarray]:
        """Pinned arrays to fill."""
        self._tray, self._rows = next(self._trays), rows
        self._tray.sent.synchronize()
        return [array[:rows] for array in self._tray.host]

    @contextmanager
    def sent(self) -> Iterator[list[Any]]:
        """The same arrays on the GPU, for the kernels that are launched in here."""
        context, tray, rows = self._context, self._tray, self._rows
        with context.current():
            context.deliveries.wait_event(tray.used)
            for into, source in zip(tray.device, tray.host, strict=True):
                context.start_copy(into[:rows], source[:rows], context.deliveries)
            tray.sent = context.mark(context.deliveries)
            context.stream.wait_event(tray.sent)
        yield [array[:rows] for array in tray.device]
        tray.used = context.mark(context.stream)
