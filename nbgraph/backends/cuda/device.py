"""A GPU as a `Device` (see backends/device.py), with the copies to and from it that overlap with kernels."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from importlib import import_module
from itertools import cycle
from typing import Any, NamedTuple

import numpy as np

from nbgraph.backends.cuda import launchers
from nbgraph.backends.cuda.context import Context, Replay, address_of
from nbgraph.store.buffer import Mover
from nbgraph.system.blocks import slices
from nbgraph.tables import Arrays

_SMALLEST_PIECE = 16 << 20  # bytes
_PIECES = 8  # roughly how many copies move one partition. Many more would fill the driver's queue


class Gpu(Context):
    on_host = False
    most_items = 1024

    def __init__(self, number: int, memory: float | None = None) -> None:
        super().__init__(number, memory)
        self.name, self.model = f"cuda:{number}", self.properties["name"].decode()
        self.table_bytes = self.memory - self.work_bytes

    @property
    def Steps(self) -> Any:
        return partial(launchers.Steps, self)

    def version_of(self, kernels: Any) -> Any:
        return partial(gpu_class(kernels), self)

    def mover(self, home: Callable[[int], Arrays]) -> Mover:
        return Swapper(self, home)

    def repeated(self, step: Any, count: int) -> Any:
        return Replay(self, step, count)

    def workers(self, threads: int) -> int:
        return 1

    def items_that_fit(self, item_bytes: int) -> int:
        return max(1, int(min(self.most_items, self.work_bytes / 4 / item_bytes)))


def gpu_class(cpu_class: type) -> type:
    """Return the GPU's counterpart of a class of CPU kernels. Its constructor takes a `Context` first."""
    package = cpu_class.__module__.partition(".cpu")[0]
    module = launchers if package == "nbgraph.backends" else import_module(f"{package}.cuda")
    return getattr(module, cpu_class.__name__)


class _Transfer:
    """Pinned arrays and their copies on the GPU, with the events of their last upload and last use."""

    def __init__(self, context: Context, like: Sequence[np.ndarray]) -> None:
        self.host = [context.host_zeros(*array.shape, dtype=array.dtype) for array in like]
        self.device = [context.zeros(*array.shape, dtype=array.dtype) for array in like]
        self.sent, self.used = context.mark(context.batch_uploads), context.mark(context.stream)


class Staging:
    """Double-buffered uploads: the host fills one buffer while the GPU reads the other. `like` gives the shapes."""

    def __init__(self, context: Context, like: Sequence[np.ndarray]) -> None:
        self._context, self._transfers = context, cycle([_Transfer(context, like) for _ in range(2)])

    def next_buffer(self, rows: int) -> list[np.ndarray]:
        """Return the first `rows` rows of the next buffer's pinned arrays, for the host to fill."""
        self._transfer, self._rows = next(self._transfers), rows
        self._context.wait_for(self._transfer.sent)
        return [array[:rows] for array in self._transfer.host]

    @contextmanager
    def sent(self) -> Iterator[list[Any]]:
        """Upload the buffer that was just filled, and yield its arrays on the GPU to the kernels launched inside."""
        context, transfer, rows = self._context, self._transfer, self._rows
        with context.current():
            context.batch_uploads.wait_event(transfer.used)
            for into, source in zip(transfer.device, transfer.host, strict=True):
                context.start_copy(into[:rows], source[:rows], context.batch_uploads)
            transfer.sent = context.mark(context.batch_uploads)
            context.stream.wait_event(transfer.sent)
        yield [array[:rows] for array in transfer.device]
        transfer.used = context.mark(context.stream)


class _Copy(NamedTuple):
    """A copy in progress, which can be awaited like a future."""

    context: Context
    event: Any

    def result(self) -> None:
        self.context.wait_for(self.event)


class Swapper:
    """A `Mover` that copies partitions between a GPU's slots and the pinned host arrays that `home(part)` returns.

    Partitions are copied in pieces, so that an upload into a slot can overlap the download of the partition it evicts.
    """

    def __init__(self, context: Context, home: Callable[[int], Arrays]) -> None:
        self._context, self._home = context, home
        # By the address of a slot's array: each piece's first row, and the event of its last download.
        self._emptied: dict[int, dict[int, Any]] = {}
        self._stored: dict[int, Any] = {}  # by partition: the event of its last download
        self._cleared = context.mark(context.stream)  # fires once the new slots have been zeroed

    def read(self, part: int, into: Arrays) -> _Copy:
        context, uploads = self._context, self._context.uploads
        with context.current():
            uploads.wait_event(self._stored.get(part, self._cleared))
            for on_device, on_host, pieces in self._arrays(part, into):
                emptied = self._emptied.pop(address_of(on_device), {})
                for rows in pieces:
                    # Downloads end in order. The last piece waits for all, since the slot may have held more rows.
                    if due := [event for first, event in emptied.items() if first < rows.stop or rows is pieces[-1]]:
                        uploads.wait_event(due[-1])
                    context.start_copy(on_device[rows], on_host[rows], uploads)
        return _Copy(context, context.mark(uploads))

    def write(self, part: int, arrays: Arrays) -> _Copy:
        context, downloads = self._context, self._context.downloads
        with context.current():
            downloads.wait_event(context.mark(context.stream))
            for on_device, on_host, pieces in self._arrays(part, arrays):
                emptied = self._emptied[address_of(on_device)] = {}
                for rows in pieces:
                    context.start_copy(on_host[rows], on_device[rows], downloads)
                    emptied[rows.start] = context.mark(downloads)
        self._stored[part] = context.mark(downloads)
        return _Copy(context, self._stored[part])

    def await_before_use(self, move: _Copy) -> None:
        """Make later kernels wait for a copy, without blocking the host."""
        with self._context.current():
            self._context.stream.wait_event(move.event)

    def close(self) -> None:
        for stream in (self._context.uploads, self._context.downloads):
            self._context.wait_for(self._context.mark(stream))

    def _arrays(self, part: int, on_device: Arrays) -> Iterator[tuple[Any, Any, list[slice]]]:
        """Yield each of a partition's arrays on the GPU and on the host, with the ranges of rows to copy it in."""
        home = {name: array for name, array in self._home(part).items() if array.size}
        piece_bytes = max(_SMALLEST_PIECE, sum(array.nbytes for array in home.values()) / _PIECES)
        for name, on_host in home.items():
            yield on_device[name], on_host, list(slices(len(on_host), math.ceil(piece_bytes / on_host[:1].nbytes)))
