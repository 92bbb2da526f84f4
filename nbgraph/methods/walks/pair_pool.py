"""The (centre, context) pairs of one sweep's walks, sorted by bucket: the partitions of the two nodes."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from nbgraph.backends.device import Device
from nbgraph.methods.walks.cpu.pairs import PairSorter
from nbgraph.tables import Arrays
from nbgraph.training.schedule import Bucket

_FEWEST_PORTIONS = 16  # in a stage, so that threads finish together and its buckets take turns
_FEWEST_PAIRS = 2000  # in a portion


class Portion(NamedTuple):
    """A work item of training: one bucket's pairs in some of the pool's segments."""

    bucket: Bucket
    segments: range


class Pool:
    """Holds the pairs in segments, one for each work item of walks, so that threads fill it with no lock."""

    def __init__(self, segments: np.ndarray, partitions: int, most_pairs: int) -> None:
        self._storage, self._segments, self._partitions = segments, list(segments), partitions
        self._most_pairs = most_pairs  # in a portion
        self._offsets = np.zeros((len(segments), partitions**2 + 2), np.int64)
        self._on_device: Any = None

    def move_to(self, device: Device) -> None:
        """Keep the pairs in a device's own memory if they fit there. No other trainer can then use them."""
        if not device.on_host:
            from nbgraph.methods.walks.cuda import pair_pool_on

            self._on_device = pair_pool_on(device, len(self._storage), self._storage.shape[1], self._partitions**2)

    def fill(self, sorter: PairSorter, walks: Any, keys: Sequence[int], numbers: range) -> None:
        """Sort the pairs of some work items, each with a random key, into the segments with these numbers."""
        if self._on_device:
            self._offsets[numbers, :-1] = self._on_device.sort(sorter, walks, keys, numbers)
            return
        for number in numbers:
            self._segments[number] = self._storage[number]
        sorter.sort(walks, keys, [(self._segments[number], self._offsets[number]) for number in numbers])

    def contents(self, numbers: range) -> Arrays:
        """Return the pairs and offsets of these segments, which another process passes to its pool's `adopt`."""
        pairs = [self._segments[number][: self._offsets[number, -2]] for number in numbers]
        return {"pairs": np.concatenate(pairs), "offsets": self._offsets[numbers]}

    def adopt(self, numbers: range, contents: Arrays) -> None:
        self._offsets[numbers] = contents["offsets"]
        stops = np.cumsum(self._offsets[numbers, -2])
        self._segments[numbers.start : numbers.stop] = np.split(contents["pairs"], stops[:-1])

    def portions(self, buckets: Sequence[Bucket], filled: int) -> list[Portion]:
        """Cut some buckets' pairs in the first `filled` segments into work items."""
        pairs = sum(int(np.diff(self._bounds(bucket)[:filled]).sum()) for bucket in buckets)
        wanted = max(_FEWEST_PAIRS, min(self._most_pairs, pairs // _FEWEST_PORTIONS))
        step = max(1, wanted * filled * len(buckets) // max(pairs, 1))
        spans = [range(filled)[first : first + step] for first in range(0, filled, step)]
        return [Portion(bucket, span) for span in spans for bucket in buckets]

    def nonempty_buckets(self, filled: int) -> set[Bucket]:
        numbers = np.flatnonzero(np.diff(self._offsets[:filled, :-1].sum(axis=0))).tolist()
        return {(number // self._partitions + 1, number % self._partitions + 1) for number in numbers}

    def joined(self, portions: Sequence[Portion], first: int, most_pairs: int) -> list[tuple[int, Portion]]:
        """Merge consecutive portions of each bucket, up to `most_pairs`, so that a GPU's launches are large. Return
        each merged portion after the number of its first component, counting `portions` from `first`.
        """
        found, last = list[tuple[int, Portion]](), dict[Bucket, int]()
        for number, portion in enumerate(portions, first):
            if (at := last.get(portion.bucket)) is not None:
                whole = portion._replace(segments=range(found[at][1].segments.start, portion.segments.stop))
                if self._count(whole) <= most_pairs:
                    found[at] = found[at][0], whole
                    continue
            last[portion.bucket] = len(found)
            found.append((number, portion))
        return found

    def take(self, portion: Portion) -> Any:
        """Return a portion's pairs in one array."""
        if self._on_device:
            return self._on_device.take(self._number(portion.bucket), portion.segments, self._count(portion))
        bounds = self._bounds(portion.bucket)
        return np.concatenate([self._segments[number][slice(*bounds[number])] for number in portion.segments])

    def _count(self, portion: Portion) -> int:
        return int(np.diff(self._bounds(portion.bucket)[portion.segments.start : portion.segments.stop]).sum())

    def _number(self, bucket: Bucket) -> int:
        return (bucket[0] - 1) * self._partitions + bucket[1] - 1

    def _bounds(self, bucket: Bucket) -> np.ndarray:
        return self._offsets[:, self._number(bucket) :][:, :2]
