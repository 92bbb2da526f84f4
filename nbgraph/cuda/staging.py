"""Sending a stream of edges or pairs ahead of the kernels that read them."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import cycle
from typing import Any

import numpy as np

from nbgraph.cuda.context import Context


class _Transfer:
    def __init__(self, context: Context, like: Sequence[np.ndarray]) -> None:
        self.host = [context.host_zeros(*array.shape, dtype=array.dtype) for array in like]
        self.device = [context.zeros(*array.shape, dtype=array.dtype) for array in like]
        self.sent, self.used = context.mark(context.deliveries), context.mark(context.stream)


class Staging:
    """Two buffers take turns: the host fills one, and it goes up, while the GPU works from the other."""

    def __init__(self, context: Context, like: Sequence[np.ndarray]) -> None:
        self._context, self._transfers = context, cycle([_Transfer(context, like) for _ in range(2)])

    def next_buffer(self, rows: int) -> list[np.ndarray]:
        """Return pinned arrays to fill."""
        self._transfer, self._rows = next(self._transfers), rows
        self._context.wait_for(self._transfer.sent)
        return [array[:rows] for array in self._transfer.host]

    @contextmanager
    def sent(self) -> Iterator[list[Any]]:
        """Yield the same arrays on the GPU, for the kernels that are launched in here."""
        context, transfer, rows = self._context, self._transfer, self._rows
        with context.current():
            context.deliveries.wait_event(transfer.used)
            for into, source in zip(transfer.device, transfer.host, strict=True):
                context.start_copy(into[:rows], source[:rows], context.deliveries)
            transfer.sent = context.mark(context.deliveries)
            context.stream.wait_event(transfer.sent)
        yield [array[:rows] for array in transfer.device]
        transfer.used = context.mark(context.stream)
