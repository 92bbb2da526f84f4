"""The order in which buckets are trained, chosen so that few partitions are swapped.

Bucket (i, j) holds the edges, or the pairs, from partition i to partition j. Each sweep visits every bucket once.
"""

from collections.abc import Iterator
from itertools import accumulate, chain, count, pairwise, product
from typing import NamedTuple

import numpy as np

from nbgraph.tables import RESIDENT

Bucket = tuple[int, int]
Visits = list[list[Bucket]]  # a visit is a list of buckets that are trained together, and becomes a stage
_GROUPS_HELD = 3  # groups of partitions in the host's memory: two in use, and one being prefetched


class Stage(NamedTuple):
    """Buckets that are trained together. A sweep's first stage has none: it prepares the sweep's samples."""

    sweep: int
    parts: tuple[int, ...]  # the partitions to load
    buckets: tuple[Bucket, ...]
    share: float  # of the epoch
    next_parts: tuple[int, ...] = ()  # to prefetch for the next stage
    on_host: tuple[int, ...] = ()  # the partitions to have in the host's memory, of which a GPU holds `parts`
    next_on_host: tuple[int, ...] = ()

    def without_parts(self) -> "Stage":
        """Return a copy that loads no partition, for trainers that divide the stage's items among them."""
        return Stage(self.sweep, (), self.buckets, self.share)

    def sweep_items(self, items: int, sweeps: int) -> range:
        """Return which of an epoch's `items` belong to this stage's sweep."""
        return range(self.sweep * items // sweeps, (self.sweep + 1) * items // sweeps)


def epochs(
    partitions: int, slots: int, sweeps: int, order: str, seed: int, device_slots: int | None = None
) -> Iterator[list[Stage]]:
    """Yield each epoch's stages, without end. Partitions are relabelled at random for each sweep, except that a sweep
    begins with those that the last one left in the buffer.
    """
    visits: Visits = [[(RESIDENT, RESIDENT)]]
    for epoch in count():
        stages, random, sizes = [], np.random.default_rng([seed, epoch]), [1]
        for sweep in range(sweeps):
            if partitions > 1:
                nests = nested_order(order, partitions, slots, device_slots or slots, random)
                visits = _relabelled(list(chain(*nests)), visits[-1], partitions, random)
                sizes = list(map(len, nests))
            for first, last in pairwise(accumulate(sizes, initial=0)):
                on_host = _parts(list(chain(*visits[first:last])))
                for buckets in [list[Bucket]()] * (first == 0) + visits[first:last]:
                    share = len(buckets) / (sweeps * partitions**2)
                    stages.append(Stage(sweep, _parts(buckets or visits[0]), tuple(buckets), share, (), on_host))
        for number in reversed(range(len(stages) - 1)):
            stage, following = stages[number : number + 2]
            on_host = following.next_on_host if following.on_host == stage.on_host else following.on_host
            stages[number] = stage._replace(next_parts=following.parts, next_on_host=on_host)
        yield stages


def nested_order(
    order: str, partitions: int, slots: int, device_slots: int, random: np.random.Generator
) -> list[Visits]:
    """Return a sweep's visits (see `Visits`), grouped so that each group's partitions fit in the host's slots.

    If the host has more slots than the device, there are two levels: groups of partitions are swapped with the disk as
    if each were one partition, and each bucket of groups is split into buckets that fit the device.
    """
    if device_slots >= slots:
        return [[visit] for visit in sweep_order(order, partitions, slots, random)]
    if slots >= partitions:
        return [sweep_order(order, partitions, device_slots, random)]
    size = max(1, slots // _GROUPS_HELD)
    nests = []
    for outer in sweep_order(order, -(-partitions // size), slots // size, random):
        parts = [part for part in range(1, partitions + 1) if -(-part // size) in _parts(outer)]
        numbered = sweep_order(order, len(parts), device_slots, random)
        inner = [[(parts[i - 1], parts[j - 1]) for i, j in visit] for visit in numbered]
        wanted = ([(i, j) for i, j in visit if (-(-i // size), -(-j // size)) in outer] for visit in inner)
        nests.append(list(filter(None, wanted)))
    return nests


def sweep_order(order: str, partitions: int, slots: int, random: np.random.Generator) -> Visits:
    """Return one sweep's lists of buckets to train together, in this --bucket-order. Partitions count from 1."""
    everyone = range(1, partitions + 1)
    if order == "beta":
        return _beta(partitions, partitions if slots >= partitions else max(2, slots - 1))
    buckets = [(i, j) for i, j in random.permutation(list(product(everyone, everyone))).tolist()]
    if order == "affinity":
        buckets = _chained(buckets)
    elif order != "random":
        # Layer k is the buckets whose lower partition is k. Going from the last layer to the first adds one new
        # partition at a time to those already trained.
        rank = random.permutation(partitions + 1)
        layers = sorted(buckets, key=lambda bucket: (min(bucket), rank[max(bucket)]))
        buckets = layers[::-1] if order == "inside_out" else layers
    return [[bucket] for bucket in buckets]


def _beta(partitions: int, held: int) -> Visits:
    """Return the BETA order of Marius (Mohoney et al., OSDI 2021), for `held` partitions loaded at once.

    Keep all but one of them loaded, cycle every other partition through the last slot, and then replace the kept ones.
    """
    waiting, visits, seen = list(range(1, partitions + 1)), list[list[Bucket]](), set[Bucket]()
    while waiting:
        kept, waiting = waiting[: held - 1], waiting[held - 1 :]
        # The next kept partitions load one at a time. The first of them is still loaded from the last cycle.
        loading = [kept[:size] for size in range(2, len(kept) + 1)] if visits else []
        for together in [*loading, *([*kept, other] for other in waiting), kept]:
            if fresh := [bucket for bucket in product(together, together) if bucket not in seen]:
                visits.append(fresh)
                seen.update(fresh)
        waiting.reverse()
    return visits


def _chained(buckets: list[Bucket]) -> list[Bucket]:
    """Order the buckets so that each shares both partitions with the one before if it can, or else one."""
    left = dict.fromkeys(buckets)
    touching: dict[int, list[Bucket]] = {part: [] for part, _ in buckets}
    for bucket in buckets:
        for part in bucket:
            touching[part].append(bucket)
    chained = [left.popitem()[0]]
    while left:
        i, j = chained[-1]
        near = (bucket for bucket in [(j, i), *touching[i], *touching[j]] if bucket in left)
        chained.append(next(near, None) or next(iter(left)))
        del left[chained[-1]]
    return chained


def _relabelled(visits: Visits, last: list[Bucket], partitions: int, random: np.random.Generator) -> Visits:
    """Renumber the partitions at random, but so that those still loaded for the `last` buckets are used first."""
    shuffled = (1 + random.permutation(partitions)).tolist()
    labels = sorted(shuffled, key=lambda part: part not in _parts(last))
    in_order_of_use = dict.fromkeys(part for buckets in visits for part in _parts(buckets))
    label_of = dict(zip(in_order_of_use, labels, strict=True))
    return [[(label_of[i], label_of[j]) for i, j in buckets] for buckets in visits]


def _parts(buckets: list[Bucket]) -> tuple[int, ...]:
    return tuple(sorted({part for bucket in buckets for part in bucket} - {RESIDENT}))
