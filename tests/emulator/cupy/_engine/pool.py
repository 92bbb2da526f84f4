"""A device's memory, as its pools hold it. Like CuPy's, each hands a freed block to the same stream again at once."""

import gc
from collections import deque
from dataclasses import dataclass

from cupy import emulator
from cupy._engine import pages
from cupy._engine.errors import OutOfMemoryError

_UNIT = 512


@dataclass(eq=False)
class Chunk:
    start: int
    room: int
    segment: tuple[int, int]  # The start and size of the cudaMalloc that it is a part of.
    arena: tuple[object, int]  # Its `MemoryPool` and its stream.
    size: int = 0  # What was asked for.
    freed_at: int = 0  # The serial of the last work that may still use it.


class Pool:
    def __init__(self, device, capacity, timeline):
        self.device, self.capacity, self.timeline = device, capacity, timeline
        self.live = pages.Allocations()
        self.held = 0
        self._free = []
        self._dropped = deque()

    def drop(self, chunk):
        """Safe from a finaliser, which may run at any moment."""
        chunk.freed_at = self.timeline.last_serial
        self._dropped.append(chunk)

    def collect(self):
        while self._dropped:
            chunk = self._dropped.popleft()
            self.live.remove(chunk)
            for other in [other for other in self._free if other.segment == chunk.segment]:
                if other.start + other.room == chunk.start or chunk.start + chunk.room == other.start:
                    self._free.remove(other)
                    chunk.start, chunk.room = min(chunk.start, other.start), chunk.room + other.room
                    chunk.freed_at = max(chunk.freed_at, other.freed_at)
            self._free.append(chunk)

    def allocate(self, size, arena):
        room = -(-size // _UNIT) * _UNIT
        fitting = [chunk for chunk in self._free if chunk.arena == arena and chunk.room >= room]
        chunk = min(fitting, key=lambda chunk: chunk.room) if fitting else self._grow(room, arena)
        self._free.remove(chunk)
        if chunk.room > room:
            self._free.append(Chunk(chunk.start + room, chunk.room - room, chunk.segment, arena, 0, chunk.freed_at))
        chunk.room, chunk.size = room, size
        if self.timeline.has_run_through(chunk.freed_at):
            pages.spoil(chunk.start, room)
        self.live.add(chunk)
        return chunk

    def free_chunks(self, owner):
        return [chunk for chunk in self._free if chunk.arena[0] is owner]

    def free_all_blocks(self, owner):
        self.collect()
        for chunk in [chunk for chunk in self.free_chunks(owner) if (chunk.start, chunk.room) == chunk.segment]:
            self.timeline.finish(self.device)  # As cudaFree does.
            self._free.remove(chunk)
            pages.release(*chunk.segment)
            self.held -= chunk.room

    def close(self):
        for segment in {chunk.segment for chunk in (*self._free, *self.live)}:
            pages.release(*segment)

    def _grow(self, room, arena):
        if self.held + room > self.capacity:
            self.free_all_blocks(arena[0])
        if self.held + room > self.capacity:
            gc.collect()
            self.free_all_blocks(arena[0])
        if self.held + room > self.capacity:
            raise OutOfMemoryError(room, self.held)
        start = pages.take(room)
        self.held += room
        emulator.peak_bytes[self.device] = max(emulator.peak_bytes[self.device], self.held)
        self._free.append(Chunk(start, room, (start, room), arena))
        return self._free[-1]
