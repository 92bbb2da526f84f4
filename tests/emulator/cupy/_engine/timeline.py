"""Defers work until the host waits for it, and faults when unordered work touches the same bytes.

A clock maps each queue to how much of its work is known to be done. Only what a wait needs is run, so all work
that has run is known to the host and precedes whatever is enqueued later. Two pieces can therefore be unordered
only if they were pending together.
"""

from collections import deque
from itertools import count, takewhile

from cupy import emulator


class Queue:
    """The work of one stream."""

    def __init__(self, device, ptr, blocking):
        self.device, self.ptr, self.blocking = device, ptr, blocking
        self.enqueued = 0
        self.done = 0
        self.milliseconds = [0.0]  # By the count of its work that was done: the sum of its `emulator.durations`.
        self.clock = {}  # Replaced, never changed, so that work and events can share it.
        self.pending = deque()
        self.remembered = deque()  # Work that has run, though some pending work is not ordered after it.

    def follow(self, clock):
        merged = {queue: tick for queue, tick in self.clock.items() if tick > queue.done}
        merged.update((queue, tick) for queue, tick in clock.items() if tick > max(queue.done, merged.get(queue, 0)))
        self.clock = merged


class Work:
    """A copy, launch or product. A launch learns its footprint by running."""

    name = ""
    footprint = None
    is_kernel = False
    record = None  # An `emulator.Copy`.

    def run(self, has_rivals):
        raise NotImplementedError

    def follows(self, other):
        return other.tick <= max(self.clock.get(other.queue, 0), self.done_before.get(other.queue, 0))

    def __str__(self):
        return f"{self.name} (from {self.site}, on stream {self.queue.ptr:#x} of device {self.queue.device})"


class Timeline:
    def __init__(self):
        self.busy = {}  # Queues with pending or remembered work; a dict for its order.
        self._serials = count(1)
        self.last_serial = 0

    def enqueue(self, queue, work, site):
        self.join_default_stream(queue)
        queue.enqueued += 1
        queue.follow({queue: queue.enqueued})
        work.queue, work.tick, work.clock, work.site = queue, queue.enqueued, queue.clock, site
        work.done_before = {other: other.done for other in self.busy}
        work.serial = self.last_serial = next(self._serials)
        queue.pending.append(work)
        self.busy[queue] = None

    def join_default_stream(self, queue):
        """The legacy default stream and the blocking streams of its device wait for each other."""
        if queue.blocking:
            for other in self.busy:
                if other.blocking and other.device == queue.device and 0 in (queue.ptr, other.ptr):
                    queue.follow(other.clock)

    def wait(self, clock):
        """Run the work that a clock covers, oldest first."""
        while due := [queue.pending[0] for queue, tick in clock.items() if tick > queue.done]:
            self._run(min(due, key=lambda work: work.serial))

    def finish(self, device=None):
        for queue in list(self.busy):
            if device in (None, queue.device):
                self.wait(queue.clock)

    def has_run_through(self, serial):
        return all(queue.pending[0].serial > serial for queue in self.busy if queue.pending)

    def _run(self, work):
        queue = work.queue
        queue.pending.popleft()
        queue.done = work.tick
        rivals = self._unordered_with(work)
        for rival in rivals:
            _note_overlap(work, rival)
            _note_overlap(rival, work)
        try:
            known_before = work.footprint is not None
            if known_before:
                _check(work, rivals)
            work.run(bool(rivals))
            queue.milliseconds.append(queue.milliseconds[-1] + emulator.durations.get(work.name, 1))
        finally:
            if not known_before:
                # Also after a fault: a kernel that tripped over an unfinished upload should say so.
                _check(work, rivals)
        if work.is_kernel and work.footprint:
            emulator.touched_bytes[work.name] += sum(sum(each.ends) - sum(each.starts) for each in work.footprint)
        queue.remembered.append(work)
        self._forget()

    def _unordered_with(self, work):
        rivals = []
        for other in self.busy:
            if other is not work.queue:
                rivals += takewhile(lambda earlier: not work.follows(earlier), reversed(other.remembered))
                rivals += takewhile(lambda later: not later.follows(work), other.pending)
        return rivals

    def _forget(self):
        heads = [queue.pending[0] for queue in self.busy if queue.pending]
        for queue in list(self.busy):
            while queue.remembered and all(head.follows(queue.remembered[0]) for head in heads):
                queue.remembered.popleft()
            if not queue.remembered and not queue.pending:
                del self.busy[queue]


def _note_overlap(copy, kernel):
    if copy.record and kernel.is_kernel and copy.queue.device == kernel.queue.device:
        copy.record.overlapped.add(kernel.name)


def _check(work, rivals):
    for rival in rivals:
        if work.footprint and rival.footprint and (conflict := work.footprint.conflict(rival.footprint)):
            mine, theirs, address = conflict
            raise emulator.fault(f"unordered: {address:#x} is {mine} by {work} and {theirs} by {rival}")
