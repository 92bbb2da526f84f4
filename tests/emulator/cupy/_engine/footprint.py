"""The bytes that a piece of work reads and writes."""

from bisect import bisect_right
from typing import NamedTuple

import numpy as np


class Ranges(NamedTuple):
    """Sorted and disjoint."""

    starts: list[int]
    ends: list[int]

    @classmethod
    def of_rows(cls, starts, width):
        """The union of equally wide rows."""
        starts = np.sort(starts, axis=None)
        gaps = np.flatnonzero(np.diff(starts) > width)
        return cls(starts[np.append(0, gaps + 1)].tolist(), (starts[np.append(gaps, -1)] + width).tolist())

    @classmethod
    def union(cls, *parts):
        starts, ends = [], []
        for start, end in sorted(pair for part in parts for pair in zip(*part, strict=True)):
            if ends and start <= ends[-1]:
                ends[-1] = max(ends[-1], end)
            else:
                starts.append(start)
                ends.append(end)
        return cls(starts, ends)

    def common_byte(self, other):
        """An address in both, or None."""
        few, many = (self, other) if len(self.starts) < len(other.starts) else (other, self)
        for start, end in zip(*few, strict=True):
            place = bisect_right(many.ends, start)
            if place < len(many.ends) and many.starts[place] < end:
                return max(start, many.starts[place])
        return None


NOTHING = Ranges([], [])


class Footprint(NamedTuple):
    read: Ranges = NOTHING
    written: Ranges = NOTHING

    def conflict(self, other):
        """What each does to a byte that they cannot share, and its address; or None."""
        for mine, theirs in (("written", "written"), ("written", "read"), ("read", "written")):
            address = getattr(self, mine).common_byte(getattr(other, theirs))
            if address is not None:
                return mine, theirs, address
        return None


class Region(NamedTuple):
    """What one side of a copy covers."""

    start: int
    width: int
    height: int
    pitch: int

    @property
    def end(self):
        return self.start + (self.height - 1) * self.pitch + self.width

    def ranges(self):
        if self.height == 1 or self.pitch == self.width:
            return Ranges([self.start], [self.end])
        return Ranges.of_rows(self.start + self.pitch * np.arange(self.height), self.width)

    def within(self, array, base):
        """This region's part of an array that has an element for each byte from address `base` on."""
        size = array.itemsize
        return np.ndarray(
            (self.height, self.width), array.dtype, array, (self.start - base) * size, (self.pitch * size, size)
        )
