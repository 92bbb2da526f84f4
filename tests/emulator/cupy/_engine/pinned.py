"""Pinned host memory, and catching a host that touches it while work on it is pending.

Bytes that pending copies cover are kept aside as the device should see them. Where a download is pending, the host
sees poison instead, so that reading early gives NaN or -1 rather than plausible old values.
"""

from contextlib import contextmanager

import numpy as np

from cupy._engine import pages

POISON = 0xFF


class PinnedBuffer:
    def __init__(self, size, portable, device):
        self.start, self.size = pages.take(size), size
        self.portable, self.device = portable, device
        pages.spoil(self.start, size)
        self.host = pages.view(self.start, (size,))
        self.forget_work()
        self.predates_reset = False

    def forget_work(self):
        self.predates_reset = True
        self._kept = pages.untouched(self.size, np.uint8)
        self._copies = pages.untouched(self.size, np.uint16)  # How many pending copies cover each byte.
        self._downloads = pages.untouched(self.size, np.uint16)
        self.claims = 0
        self.snapshots = []  # One for each pending kernel that was given a pointer into this buffer.

    def free(self):
        # Left readable: a view that outlives the buffer should fail its test, not end the process.
        pages.release(self.start, self.size, readable=True)
        pages.spoil(self.start, min(self.size, 1 << 16))

    def _parts(self, region):
        return [region.within(array, self.start) for array in (self.host, self._kept, self._copies, self._downloads)]

    def claim(self, region, *, download):
        """Enqueue a copy. Returns whether the host has left the bytes of earlier ones alone."""
        host, kept, copies, downloads = self._parts(region)
        intact = not copies.any() or _intact(host, kept, copies, downloads)
        np.copyto(kept, host, where=copies == 0)
        copies += 1
        if download:
            downloads += 1
            host.fill(POISON)
        self.claims += 1
        return intact

    def is_intact(self, region):
        return _intact(*self._parts(region))

    def upload(self, region, target):
        _, kept, copies, _ = self._parts(region)
        target[...] = kept
        copies -= 1
        self.claims -= 1

    def download(self, region, source):
        host, kept, copies, downloads = self._parts(region)
        kept[...] = source
        copies -= 1
        downloads -= 1
        np.copyto(host, source, where=downloads == 0)
        self.claims -= 1
        for snapshot in self._distinct_snapshots():
            region.within(snapshot, self.start)[...] = source

    def watch(self):
        """Enqueue a kernel: a snapshot of the buffer, which from now on follows only what devices write."""
        if self.size > pages.LARGEST_FILLED:
            return None
        now = np.where(self._downloads > 0, self._kept, self.host) if self.claims else self.host
        same = self.snapshots and np.array_equal(self.snapshots[-1], now)
        self.snapshots.append(self.snapshots[-1] if same else now.copy())
        return self.snapshots[-1]

    @contextmanager
    def lent_to_kernel(self, snapshot):
        """Lift the poison while a kernel runs. Gives the addresses that the host has changed since `watch`."""
        if snapshot is None:
            yield np.empty(0, np.int64)
            return
        del self.snapshots[next(place for place, other in enumerate(self.snapshots) if other is snapshot)]
        poisoned = np.flatnonzero((self._downloads > 0) & (self.host == POISON)) if self.claims else []
        self.host[poisoned] = self._kept[poisoned]
        before = self.host.copy()
        changed = np.flatnonzero(before != snapshot)
        try:
            yield self.start + changed
        finally:
            written = np.flatnonzero(self.host != before)
            for copy in (self._kept, *self._distinct_snapshots()):
                copy[written] = self.host[written]
            self.host[poisoned] = POISON

    def _distinct_snapshots(self):
        return {id(snapshot): snapshot for snapshot in self.snapshots}.values()


def _intact(host, kept, copies, downloads):
    expected = np.where(downloads > 0, np.uint8(POISON), kept) if downloads.any() else kept
    return not ((host != expected) & (copies > 0)).any()
