"""The emulated machine: its devices and streams, each thread's current ones, and the one lock over it all."""

import sys
import threading
from collections import deque
from contextlib import contextmanager
from itertools import count
from pathlib import Path

from cupy import emulator
from cupy._engine import errors, pages
from cupy._engine.pool import Pool
from cupy._engine.timeline import Queue, Timeline

lock = threading.RLock()
pinned = pages.Allocations()  # Outlives a reset, since its owners free it whenever they are collected.

_PACKAGE = str(Path(__file__).parents[1])
_stream_ptrs = count(0x1000, 0x10)
_postponed = deque()


class _Thread(threading.local):
    def __init__(self):
        self.device = 0
        self.has_context = False
        self.queues = {}  # The current stream of each device.
        self.former_devices = []
        self.former_queues = []


class Machine:
    def __init__(self, settings):
        self.settings = settings
        self.timeline = Timeline()
        self.thread = _Thread()
        self.pools = [Pool(device, settings.memory, self.timeline) for device in range(settings.devices)]
        self.default_queues = [Queue(device, 0, blocking=True) for device in range(settings.devices)]
        self.queues = {}
        self.failed = set()  # Of the devices.
        self.captured = {}  # By the queue that is being captured: the thread that began, and the work so far.

    @property
    def device(self):
        """The current one. As on hardware, any call that needs it opens its context."""
        self.set_device(self.thread.device)
        if self.thread.device in self.failed:
            raise errors.CUDARuntimeError(errors.ILLEGAL_ADDRESS)
        return self.thread.device

    def set_device(self, device):
        self.thread.device, self.thread.has_context = self.check_device(device), True
        emulator.contexts.add(device)

    def check_device(self, device):
        if not 0 <= device < self.settings.devices:
            raise errors.CUDARuntimeError(errors.INVALID_DEVICE if self.settings.devices else errors.NO_DEVICE)
        return device

    @property
    def pool(self):
        return self.pools[self.device]

    @property
    def queue(self):
        return self.thread.queues.get(self.device) or self.default_queues[self.device]

    def new_queue(self, blocking):
        ptr = next(_stream_ptrs)
        self.queues[ptr] = Queue(self.device, ptr, blocking)
        return self.queues[ptr]

    def queue_at(self, ptr):
        """The queue of a stream, which must be of the current device."""
        if ptr == 0:
            return self.default_queues[self.device]
        if ptr not in self.queues:
            raise emulator.fault(f"{ptr:#x} is not a stream: it was destroyed, or made before the last reset")
        self.require_current(self.queues[ptr].device, "a stream")
        return self.queues[ptr]

    def require_current(self, device, what):
        if device != self.device:
            raise emulator.fault(f"wrong device: {what} of device {device} is used while {self.device} is current")

    def locate(self, start, end):
        """The device array's chunk or the pinned buffer that holds these bytes; None for pageable memory."""
        if start not in pages.reserved:
            return None
        for pool in self.pools:
            if found := pool.live.find(start):
                self.require_current(pool.device, "an array")
                break
        else:
            found = pinned.find(start)
            if not found:
                raise emulator.fault(f"out of bounds: {start:#x} is in no live array or pinned buffer")
            if not found.portable:
                self.require_current(found.device, "pinned memory, without hostAllocPortable,")
        if end > found.start + found.size:
            raise emulator.fault(
                f"out of bounds: bytes {start - found.start} to {end - found.start} of an allocation of {found.size}"
            )
        return found

    def enqueue(self, queue, work):
        self.timeline.enqueue(queue, work, call_site()[1])

    def submit(self, queue, name, make, kind="launch"):
        """Enqueue the work that `make()` gives, or add it to the graph that is being captured."""
        if queue in self.captured:
            self.captured[queue][1].append((name, make))
        else:
            emulator.calls[kind] += 1
            self.start(queue, name, make)

    def start(self, queue, name, make):
        emulator.launched[name] += 1
        if emulator.failing.get(name) == emulator.launched[name]:
            self.failed.add(queue.device)
            if name == "gemm":
                raise errors.CUBLASError(errors.BLAS_EXECUTION_FAILED)
            raise errors.CUDADriverError(errors.ILLEGAL_ADDRESS)
        if name not in emulator.emptied:
            self.enqueue(queue, make())

    def count_wait(self):
        if self.device in {
            queue.device for queue, (thread, _) in self.captured.items() if thread == threading.get_ident()
        }:
            raise emulator.fault("the host waits for a device while one of its streams is captured")
        emulator.calls["wait"] += 1


_machine = Machine(emulator.settings)
_inside = False


def replace():
    global _machine
    for pool in _machine.pools:
        pool.close()
    for buffer in pinned:
        buffer.forget_work()
    _machine = Machine(emulator.settings)


@contextmanager
def entered():
    """Hold the lock for the length of one call into the stand-in."""
    global _inside
    with lock:
        if _inside:
            # A finaliser, run by the collector in the middle of another call.
            yield _machine
            return
        _inside = True
        try:
            for pool in _machine.pools:
                pool.collect()
            yield _machine
            while _postponed:
                _postponed.popleft()(_machine)
        finally:
            _inside = False


def when_undisturbed(action):
    """For calls that finalisers make: run `action(machine)` once no other call is half done."""
    with entered():
        _postponed.append(action)


def call_site():
    """The nearest caller outside the stand-in, as "file.py:function" and as "file.py:function:line"."""
    frame = sys._getframe(1)
    while frame.f_back and frame.f_code.co_filename.startswith(_PACKAGE):
        frame = frame.f_back
    function = f"{frame.f_code.co_filename.rpartition('/')[2]}:{frame.f_code.co_name}"
    return function, f"{function}:{frame.f_lineno}"


def wait_is_kept():
    """Record the caller's wait, and say whether it should happen."""
    function, line = call_site()
    emulator.waits.add(function)
    emulator.wait_lines.add(line)
    return function not in emulator.dropped_waits and line not in emulator.dropped_waits
