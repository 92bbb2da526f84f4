import threading

from cupy import emulator
from cupy._engine import errors, machine


class Event:
    def __init__(self, block=False, disable_timing=False):
        with machine.entered() as now:
            self._device = now.device
        self._timeline = None
        self._clock = {}
        self._polled, self._is_timed = False, not disable_timing

    def record(self, stream=None):
        with machine.entered() as now:
            queue = now.queue if stream is None else now.queue_at(stream.ptr)
            now.require_current(self._device, "an event")
            now.timeline.join_default_stream(queue)
            self._timeline, self._clock, self._polled = now.timeline, queue.clock, False
            self._place = queue, queue.enqueued
            emulator.calls["queued"] += 1

    def synchronize(self):
        with machine.entered() as now:
            now.count_wait()
            if machine.wait_is_kept():
                now.timeline.wait(self._clock_on(now))

    @property
    def done(self):
        """False the first time that pending work is asked about, and True the next, so that polling ends."""
        with machine.entered() as now:
            clock = self._clock_on(now)
            if self._polled:
                now.timeline.wait(clock)
            self._polled = True
            return all(tick <= queue.done for queue, tick in clock.items())

    def _clock_on(self, now):
        """A reset drops the work that was recorded."""
        return self._clock if self._timeline is now.timeline else {}


def get_elapsed_time(start_event, end_event):
    """The sum of the `emulator.durations` of the work between them, which says nothing of hardware."""
    if not (start_event._is_timed and end_event._is_timed) or end_event._place[1] > end_event._place[0].done:
        raise errors.CUDARuntimeError(errors.INVALID_VALUE)
    start, end = (queue.milliseconds[tick] for queue, tick in (start_event._place, end_event._place))
    return end - start


class Graph:
    """Its launches keep the arguments that they were captured with, and do not keep their arrays alive."""

    def __init__(self, device, work):
        self._device, self._work = device, work

    def launch(self, stream=None):
        with machine.entered() as now:
            now.require_current(self._device, "a graph")
            emulator.calls["launch"] += 1
            for name, make in self._work:
                now.start(now.queue if stream is None else now.queue_at(stream.ptr), name, make)


class Stream:
    def __init__(self, *, non_blocking=False):
        with machine.entered() as now:
            self._queues, self._queue = now.queues, now.new_queue(blocking=not non_blocking)

    def __del__(self):
        # Its work goes on, as on hardware, but its `ptr` is no longer valid.
        if hasattr(self, "_queue"):
            del self._queues[self._queue.ptr]

    @property
    def ptr(self):
        return self._queue.ptr

    def __enter__(self):
        with machine.entered() as now:
            queue = now.queue_at(self.ptr)
            now.thread.former_queues.append(now.queue)
            now.thread.queues[now.device] = queue
        return self

    def __exit__(self, *exception):
        with machine.entered() as now:
            former = now.thread.former_queues.pop()
            now.thread.queues[former.device] = former

    def synchronize(self):
        """Allowed whichever device is current, as on hardware."""
        with machine.entered() as now:
            now.count_wait()
            if machine.wait_is_kept() and self._queues is now.queues:
                now.timeline.wait(self._queue.clock)

    def wait_event(self, event):
        with machine.entered() as now:
            queue = now.queue_at(self.ptr)
            if not isinstance(event, Event):
                raise emulator.fault(f"waiting on {event!r}, which is not an event")
            emulator.calls["queued"] += 1
            if machine.wait_is_kept():
                queue.follow(event._clock_on(now))

    def record(self, event=None):
        event = Event(disable_timing=True) if event is None else event
        event.record(self)
        return event

    def begin_capture(self, mode=None):
        with machine.entered() as now:
            now.captured[now.queue_at(self.ptr)] = threading.get_ident(), []

    def end_capture(self):
        with machine.entered() as now:
            return Graph(now.device, now.captured.pop(now.queue_at(self.ptr))[1])
