"""The (centre, context) pairs of one sweep's walks, by bucket."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nbgraph.tables import Arrays
from nbgraph.training.schedule import Bucket

_FEWEST_PORTIONS = 16  # in a stage, so that threads finish together and its buckets take turns
_FEWEST_PAIRS = 2000


class Portion(NamedTuple):
    bucket: Bucket
    segments: range


class Pool:
    """Each work item sorts its pairs into a segment of its own, so threads need no lock and no order."""

    def __init__(self, segments: np.ndarray, partitions: int, most_pairs: int) -> None:
        self._storage, self._segments, self._partitions = segments, list(segments), partitions
        self._most_pairs = most_pairs  # in a portion
        self._offsets = np.zeros((len(segments), partitions**2 + 2), np.int64)

    def segment(self, number: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the arrays for a segment's pairs, and for where each bucket's begin."""
        self._segments[number] = self._storage[number]
        return self._segments[number], self._offsets[number]

    def contents(self, numbers: range) -> Arrays:
        pairs = [self._segments[number][: self._offsets[number, -2]] for number in numbers]
        return {"pairs": np.concatenate(pairs), "offsets": self._offsets[numbers]}

    def adopt(self, numbers: range, contents: Arrays) -> None:
        self._offsets[numbers] = contents["offsets"]
        stops = np.cumsum(self._offsets[numbers, -2])
        self._segments[numbers.start : numbers.stop] = np.split(contents["pairs"], stops[:-1])

    def portions(self, buckets: Sequence[Bucket], filled: int) -> list[Portion]:
        """Make work items for some buckets, from the segments that are filled."""
        pairs = sum(int(np.diff(self._bounds(bucket)[:filled]).sum()) for bucket in buckets)
        wanted = max(_FEWEST_PAIRS, min(self._most_pairs, pairs // _FEWEST_PORTIONS))
        step = max(1, wanted * filled * len(buckets) // max(pairs, 1))
        spans = [range(filled)[first : first + step] for first in range(0, filled, step)]
        return [Portion(bucket, span) for span in spans for bucket in buckets]

    def filled_buckets(self, filled: int) -> set[Bucket]:
        numbers = np.flatnonzero(np.diff(self._offsets[:filled, :-1].sum(axis=0))).tolist()
        return {(number // self._partitions + 1, number % self._partitions + 1) for number in numbers}

    def take(self, portion: Portion) -> np.ndarray:
        bounds = self._bounds(portion.bucket)
        return np.concatenate([self._segments[number][slice(*bounds[number])] for number in portion.segments])

    def _bounds(self, bucket: Bucket) -> np.ndarray:
        number = (bucket[0] - 1) * self._partitions + bucket[1] - 1
        return self._offsets[:, number : number + 2]
