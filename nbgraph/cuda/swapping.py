"""Moving partitions between pinned memory and a GPU's slots, while kernels work on other slots."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from nbgraph.cuda.context import Context, address_of
from nbgraph.tables import Arrays

_PIECE_BYTES = 16 << 20


class Copied(NamedTuple):
    event: Any

    def result(self) -> None:
        self.event.synchronize()


class Swapper:
    """A buffer's mover. `home` gives a partition's rows in pinned memory.

    Rows move in pieces, so that the next partition goes up into a slot while the last is still coming down from it.
    """

    def __init__(self, context: Context, home: Callable[[int], Arrays]) -> None:
        self._context, self._home = context, home
        self._emptied: dict[int, Any] = {}  # by a piece's address on the GPU: the event of its last download
        self._stored: dict[int, Any] = {}  # the same, by partition
        self._cleared = context.mark(context.stream)  # of the slots, when they were made

    def read(self, part: int, into: Arrays) -> Copied:
        context, uploads = self._context, self._context.uploads
        with context.current():
            uploads.wait_event(self._stored.get(part, self._cleared))
            for on_device, on_host in self._pieces(part, into):
                if address_of(on_device) in self._emptied:
                    uploads.wait_event(self._emptied[address_of(on_device)])
                context.start_copy(on_device, on_host, uploads)
        return Copied(context.mark(uploads))

    def write(self, part: int, arrays: Arrays) -> Copied:
        context, downloads = self._context, self._context.downloads
        with context.current():
            downloads.wait_event(context.mark(context.stream))
            for on_device, on_host in self._pieces(part, arrays):
                context.start_copy(on_host, on_device, downloads)
                self._emptied[address_of(on_device)] = context.mark(downloads)
        self._stored[part] = context.mark(downloads)
        return Copied(self._stored[part])

    def await_before_use(self, move: Copied) -> None:
        """Make the GPU wait for a move, while the host goes on."""
        with self._context.current():
            self._context.stream.wait_event(move.event)

    def close(self) -> None:
        for stream in (self._context.uploads, self._context.downloads):
            stream.synchronize()

    def _pieces(self, part: int, on_device: Arrays) -> Iterator[tuple[Any, Any]]:
        for name, on_host in self._home(part).items():
            step = max(1, _PIECE_BYTES // max(1, on_host[:1].nbytes))
            for first in range(0, len(on_host) if on_host.size else 0, step):
                yield on_device[name][first : first + step], on_host[first : first + step]
