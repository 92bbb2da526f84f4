from cupy import emulator
from cupy._engine import machine


class Event:
    def __init__(self, block=False, disable_timing=False):
        with machine.entered() as now:
            self._device = now.device
        self._timeline = None
        self._clock = {}
        self._polled = False

    def record(self, stream=None):
        with machine.entered() as now:
            queue = now.queue if stream is None else now.queue_at(stream.ptr)
            now.require_current(self._device, "an event")
            now.timeline.join_default_stream(queue)
            self._timeline, self._clock, self._polled = now.timeline, queue.clock, False

    def synchronize(self):
        with machine.entered() as now:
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
            if machine.wait_is_kept() and self._queues is now.queues:
                now.timeline.wait(self._queue.clock)

    def wait_event(self, event):
        with machine.entered() as now:
            queue = now.queue_at(self.ptr)
            if not isinstance(event, Event):
                raise emulator.fault(f"waiting on {event!r}, which is not an event")
            if machine.wait_is_kept():
                queue.follow(event._clock_on(now))

    def record(self, event=None):
        event = Event(disable_timing=True) if event is None else event
        event.record(self)
        return event
