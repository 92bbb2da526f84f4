"""Copies and fills, with CUDA's rules for pageable and pinned host memory."""

from cupy import emulator
from cupy._engine import errors, pages
from cupy._engine.footprint import NOTHING, Footprint
from cupy._engine.pinned import PinnedBuffer
from cupy._engine.pool import Chunk
from cupy._engine.timeline import Work

UP, DOWN, ACROSS, INFERRED = 1, 2, 3, 4
_KINDS = {(False, True): UP, (True, False): DOWN, (True, True): ACROSS}  # By whether source and target are on device.
_DIRECTIONS = {UP: "up", DOWN: "down", ACROSS: "across"}


def _bytes_of(region):
    return pages.view(region.start, (region.height, region.width), strides=(region.pitch, 1))


class Transfer(Work):
    def __init__(self, target, source, kind, buffer):
        self.target, self.source, self.kind, self.buffer = target, source, kind, buffer
        self.name = f"copy {_DIRECTIONS[kind]}"
        # A pageable source is consumed before the call returns.
        self.on_host = _bytes_of(source).copy() if kind == UP and not buffer else None
        self.footprint = Footprint(source.ranges() if self.on_host is None else NOTHING, target.ranges())

    def run(self, has_rivals):
        if not self.buffer:
            _bytes_of(self.target)[...] = _bytes_of(self.source) if self.on_host is None else self.on_host
            self.on_host = None
            return
        intact = self.buffer.is_intact(self.source if self.kind == UP else self.target)
        if self.kind == UP:
            self.buffer.upload(self.source, _bytes_of(self.target))
        else:
            self.buffer.download(self.target, _bytes_of(self.source))
        if not intact:
            raise emulator.fault(f"the host overwrote pinned memory without waiting for {self}")


class Fill(Work):
    name = "memset"

    def __init__(self, target, value):
        self.target, self.value = target, value
        self.footprint = Footprint(written=target.ranges())

    def run(self, has_rivals):
        _bytes_of(self.target).fill(self.value & 0xFF)


def copy(machine, target, source, kind, stream):
    queue = machine.queue_at(stream)
    if not (source.width and source.height):
        return
    if not (source.start and target.start):
        raise errors.CUDARuntimeError(errors.INVALID_VALUE)
    homes = [machine.locate(region.start, region.end) for region in (source, target)]
    actual = _KINDS.get(tuple(isinstance(home, Chunk) for home in homes))
    if actual is None or kind not in (actual, INFERRED):
        raise emulator.fault(f"a copy of kind {kind} has pointers that go {_DIRECTIONS.get(actual, 'host to host')}")
    buffer = next((home for home in homes if isinstance(home, PinnedBuffer)), None)
    work = Transfer(target, source, actual, buffer)
    if work.footprint.read.common_byte(work.footprint.written) is not None:
        raise emulator.fault("a copy's source and target overlap")
    work.record = emulator.Copy(
        queue.device, queue.ptr, _DIRECTIONS[actual], source.width * source.height, bool(buffer)
    )
    if queue in machine.captured:
        raise emulator.fault("a copy during a capture is not emulated")
    emulator.copies.append(work.record)
    emulator.calls["queued"] += 1
    if actual == UP and not buffer:
        # CUDA may wait for the stream before it reads pageable memory. It need not, so this orders nothing.
        machine.count_wait()
    machine.enqueue(queue, work)
    if buffer and not buffer.claim(source if actual == UP else target, download=actual == DOWN):
        raise emulator.fault(f"the host overwrote pinned memory without waiting for a copy that precedes {work}")
    if actual == DOWN and not buffer:
        machine.timeline.wait(work.clock)


def fill(machine, target, value, stream):
    queue = machine.queue_at(stream)
    if target.width:
        if not isinstance(machine.locate(target.start, target.end), Chunk):
            raise errors.CUDARuntimeError(errors.INVALID_VALUE)
        machine.submit(queue, Fill.name, lambda: _fill_of(machine, target, value), "queued")


def _fill_of(machine, target, value):
    machine.locate(target.start, target.end)  # Again, since a graph may outlive its arrays.
    return Fill(target, value)
