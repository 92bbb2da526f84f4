"""The order of the buckets. Bucket (i, j) holds the edges, or the pairs, from partition i to partition j.

An epoch is some sweeps, each of which visits every bucket once and trains its share of it.
"""

from collections.abc import Iterator
from itertools import accumulate, chain, count, pairwise, product
from typing import NamedTuple

import numpy as np

from nbgraph.tables import RESIDENT

Bucket = tuple[int, int]
Visits = list[list[Bucket]]  # each is some buckets that are trained together
_GROUPS_HELD = 3  # two in use, and the next arriving


class Stage(NamedTuple):
    """Buckets that are trained together. A sweep opens with a stage that has none, in which to prepare its work."""

    sweep: int
    parts: tuple[int, ...]  # the partitions to hold
    buckets: tuple[Bucket, ...]
    share: float  # of the epoch
    next_parts: tuple[int, ...] = ()  # to fetch meanwhile
    on_host: tuple[int, ...] = ()  # the partitions to have in the host's memory, of which a GPU holds `parts`
    next_on_host: tuple[int, ...] = ()

    def without_parts(self) -> "Stage":
        """Return the stage for trainers that share its work items, and so may hold no partition."""
        return Stage(self.sweep, (), self.buckets, self.share)

    def sweep_items(self, items: int, sweeps: int) -> range:
        """Return its sweep's part of an epoch's work items."""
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
    """Return a sweep's visits, in runs whose partitions are in the host's memory together.

    If the host has more slots than the device, the disk swaps groups of partitions as if each were one, and each
    bucket of groups is split into buckets that fit the device.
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
    """Return groups of buckets, over partitions numbered from 1."""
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
    """Order the buckets after Marius (Mohoney et al., OSDI 2021): keep all the held partitions but one, pass every
    other through the last place, then retire the kept ones. One slot more than `held` lets the next partition arrive
    meanwhile.
    """
    waiting, visits, seen = list(range(1, partitions + 1)), list[list[Bucket]](), set[Bucket]()
    while waiting:
        kept, waiting = waiting[: held - 1], waiting[held - 1 :]
        # The new kept ones arrive one at a time, beside the last to pass through, who is first among them.
        arrivals = [kept[:size] for size in range(2, len(kept) + 1)] if visits else []
        for together in [*arrivals, *([*kept, other] for other in waiting), kept]:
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
    shuffled = (1 + random.permutation(partitions)).tolist()
    labels = sorted(shuffled, key=lambda part: part not in _parts(last))
    in_order_of_use = dict.fromkeys(part for buckets in visits for part in _parts(buckets))
    label_of = dict(zip(in_order_of_use, labels, strict=True))
    return [[(label_of[i], label_of[j]) for i, j in buckets] for buckets in visits]


def _parts(buckets: list[Bucket]) -> tuple[int, ...]:
    return tuple(sorted({part for bucket in buckets for part in bucket} - {RESIDENT}))
