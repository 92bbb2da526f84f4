"""Skip-gram's work items on a device: whole walks with one partition, and a pool of pairs with more."""

import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from nbgraph.cpu.optimizers import Rows, some_rows
from nbgraph.cpu.random import subkey
from nbgraph.cpu.window import Settings
from nbgraph.devices.gpus import Device
from nbgraph.methods.walks.pool import Pool, Portion
from nbgraph.methods.walks.walking import Walks
from nbgraph.options.training import Options
from nbgraph.tables import Layout
from nbgraph.training.objective import Tally, Worker
from nbgraph.training.schedule import Stage

_TRAIN_STREAM, _POUR_STREAM = 2, 3


class Course(NamedTuple):
    """What every trainer works from."""

    options: Options
    settings: Settings
    pairings: list[tuple[str, str]]  # the tables of the centres and of their contexts
    contexts: float  # of a step, on average
    item_walks: int
    items: int  # in an epoch
    sweeps: int
    layout: Layout
    walks: Walks
    noise: list[np.ndarray]  # by part
    crowd: int  # the most walks to train on at once
    pool: Pool | None

    def sweep_items(self, stage: Stage) -> range:
        return stage.sweep_items(self.items, self.sweeps)

    def portions(self, stage: Stage) -> list[Portion]:
        assert self.pool
        return self.pool.portions(stage.buckets, len(self.sweep_items(stage)))


class _Learner:
    def __init__(self, course: Course, device: Device, tables: Mapping[str, Rows]) -> None:
        self._course, self._device, self._tables = course, device, tables
        self._noise = list(map(device.put, course.noise))
        self._walker = device.Walker(device.put(course.walks.index))

    def begin(self, epoch: int, stage: Stage, first_rows: Mapping[int, int]) -> None:
        self._epoch, self._stage, self._first_rows = epoch, stage, first_rows
        self._numbers = self._course.sweep_items(stage)

    def _new_room(self, step_bytes: float) -> Any:
        course, length = self._course, self._course.walks.length
        items = min(course.items, self._device.items_that_fit(int(step_bytes * course.item_walks * length)))
        return self._device.zeros(items * course.item_walks, length, dtype=np.int32)

    def _walks_of(self, items: range, room: Any) -> Iterator[tuple[range, Any, int]]:
        """Some of the items at a time, with their walks and the nodes that those visit."""
        item_walks = self._course.item_walks
        for first in range(0, len(items), len(room) // item_walks):
            some = items[first : first + len(room) // item_walks]
            first_walk = self._numbers[some.start] * item_walks
            yield some, *self._course.walks.make(self._walker, self._epoch, first_walk, room[: len(some) * item_walks])

    def _key(self, stream: int, *place: int) -> int:
        return subkey(self._course.options.seed, stream, self._epoch, *place)


class WalkLearner(_Learner):
    def new_worker(self) -> Worker:
        course, room = self._course, self._new_room(4 + 4 * self._course.settings.negatives)
        given = self._noise[0], course.settings, course.walks.length, course.crowd
        trainers = [
            self._device.SkipGramTrainer(self._tables[centres], self._tables[contexts], *given)
            for centres, contexts in course.pairings
        ]

        def work(items: range, rate_share: float) -> Tally:
            tally = Tally()
            for some, walks, steps in self._walks_of(items, room):
                tally += Tally(samples=steps)
                for order, trainer in enumerate(trainers):
                    key = self._key(_TRAIN_STREAM, self._numbers[some.start], order)
                    trainer.train(walks, key, course.options.lr * rate_share)
            return sum((Tally(0, *trainer.take_totals()) for trainer in trainers), tally)

        return work


class PoolLearner(_Learner):
    """A sweep's opening pours its walks' pairs into the pool, and each later stage trains its buckets from that."""

    def begin(self, epoch: int, stage: Stage, first_rows: Mapping[int, int]) -> None:
        super().begin(epoch, stage, first_rows)
        self._portions = self._course.portions(stage) if stage.buckets else []

    def new_worker(self) -> Worker:
        course, pool, room = self._course, self._course.pool, self._new_room(4 + 10 * self._course.contexts)
        assert pool
        # A pair carries no weight, so a context is kept as often as its distance would have weighed it.
        settings = course.settings._replace(shrink_window=course.settings.shrink_window or course.settings.fade > 0)
        batch_pairs = course.options.batch_size * course.walks.length * course.contexts / course.layout.partitions
        given = settings, course.contexts, math.ceil(batch_pairs), course.crowd * math.ceil(course.contexts)
        trainers = [self._device.PairTrainer(self._tables[centres], *given) for centres, _ in course.pairings]
        pourer = self._device.Pourer(course.layout, settings, course.item_walks)

        def pour(items: range) -> Tally:
            tally = Tally()
            for some, walks, steps in self._walks_of(items, room):
                keys = [self._key(_POUR_STREAM, self._numbers[item]) for item in some]
                pourer.pour(walks, keys, list(map(pool.segment, some)))
                tally += Tally(samples=steps)
            return tally

        def train(items: range, rate: float) -> Tally:
            weight = 0
            for item in items:
                portion = self._portions[item]
                pairs, noise = pool.take(portion), self._noise[portion.bucket[1]]
                for order, (trainer, names) in enumerate(zip(trainers, course.pairings, strict=True)):
                    centres, contexts = map(self._held, names, portion.bucket)
                    key = self._key(_TRAIN_STREAM, self._stage.sweep, *portion.bucket, item, order)
                    trainer.train(pairs, centres, contexts, noise, key, rate)
                    weight += len(pairs)
            return Tally(0, sum(trainer.take_totals()[0] for trainer in trainers), weight)

        return lambda items, share: train(items, course.options.lr * share) if self._stage.buckets else pour(items)

    def _held(self, table: str, part: int) -> Rows:
        return some_rows(self._tables[table], self._first_rows[part], self._course.layout.part_rows[part])
