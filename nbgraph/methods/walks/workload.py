"""Skip-gram's work items on a device: whole walks with one partition, and a pool of pairs with more."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from nbgraph.cpu.optimizers import Rows, some_rows
from nbgraph.cpu.random import subkey
from nbgraph.cpu.window import Settings
from nbgraph.devices.protocol import Device
from nbgraph.methods.walks.options import WalkOptions
from nbgraph.methods.walks.pool import Pool, Portion
from nbgraph.methods.walks.walking import Walks
from nbgraph.tables import Arrays, Layout
from nbgraph.training.objective import Learner, Shared, Tally, Worker, Workload
from nbgraph.training.schedule import Bucket, Stage

_TRAIN_STREAM, _SORT_STREAM = 2, 3
_PAIRS_A_BLOCK = 1024  # in which a device is asked how many it can take at once


@dataclass(frozen=True)
class WalkWorkload(Workload):
    options: WalkOptions
    settings: Settings
    pairings: list[tuple[str, str]]  # the tables of the centres and of their contexts
    contexts: float  # of a step, on average
    item_walks: int
    items: int  # in an epoch
    sweeps: int
    layout: Layout
    walks: Walks
    noise: list[np.ndarray]  # by part
    concurrency: int  # the most walks to train on at once
    pool: Pool | None

    def sweep_items(self, stage: Stage) -> range:
        return stage.sweep_items(self.items, self.sweeps)

    def portions(self, stage: Stage) -> list[Portion]:
        assert self.pool
        return self.pool.portions(stage.buckets, len(self.sweep_items(stage)))

    def count_items(self, epoch: int, stage: Stage) -> int:
        if self.pool and stage.buckets:
            return len(self.portions(stage))
        return len(self.sweep_items(stage)) if self.pool or stage.buckets else 0

    def filled_buckets(self, epoch: int, sweep: int) -> set[Bucket] | None:
        return self.pool.filled_buckets(len(self.sweep_items(Stage(sweep, (), (), 0)))) if self.pool else None

    def learner(self, device: Device, tables: Mapping[str, Rows], shared: Shared) -> Learner:
        return (PoolLearner if self.pool else WalkLearner)(self, device, tables)

    def prepared(self, items: range) -> Arrays:
        assert self.pool
        return self.pool.contents(items)

    def adopt(self, items: range, arrays: Arrays) -> None:
        assert self.pool
        self.pool.adopt(items, arrays)


class _Learner:
    def __init__(self, workload: WalkWorkload, device: Device, tables: Mapping[str, Rows]) -> None:
        self._workload, self._device, self._tables = workload, device, tables
        self._noise = list(map(device.put, workload.noise))
        self._walker = workload.walks.walker(device)

    def begin(self, epoch: int, stage: Stage, first_rows: Mapping[int, int]) -> None:
        self._epoch, self._stage, self._first_rows = epoch, stage, first_rows
        self._numbers = self._workload.sweep_items(stage)

    def _new_walks(self, step_bytes: float) -> Any:
        workload, length = self._workload, self._workload.walks.length
        items = min(workload.items, self._device.items_that_fit(int(step_bytes * workload.item_walks * length)))
        return self._device.zeros(items * workload.item_walks, length, dtype=np.int32)

    def _walks_of(self, items: range, out: Any) -> Iterator[tuple[range, Any, int]]:
        """Yield some of the items at a time, with their walks and the nodes that those visit."""
        item_walks = self._workload.item_walks
        for first in range(0, len(items), len(out) // item_walks):
            some = items[first : first + len(out) // item_walks]
            first_walk = self._numbers[some.start] * item_walks
            yield some, *self._workload.walks.make(self._walker, self._epoch, first_walk, out[: len(some) * item_walks])

    def _key(self, stream: int, *place: int) -> int:
        return subkey(self._workload.options.seed, stream, self._epoch, *place)


class WalkLearner(_Learner):
    def new_worker(self) -> Worker:
        workload, out = self._workload, self._new_walks(4 + 4 * self._workload.settings.negatives)
        given = self._noise[0], workload.settings, workload.walks.length, workload.concurrency
        tables = [(self._tables[centres], self._tables[contexts]) for centres, contexts in workload.pairings]
        trainers = [self._device.SkipGramTrainer(vertex, context, *given) for vertex, context in tables]

        def work(items: range, rate_share: float) -> Tally:
            tally = Tally()
            for some, walks, steps in self._walks_of(items, out):
                tally += Tally(samples=steps)
                for order, trainer in enumerate(trainers):
                    key = self._key(_TRAIN_STREAM, self._numbers[some.start], order)
                    trainer.train(walks, key, workload.options.lr * rate_share)
            return sum((Tally(0, *trainer.take_totals()) for trainer in trainers), tally)

        return work


class PoolLearner(_Learner):
    """A sweep's opening sorts its walks' pairs into the pool, and each later stage trains its buckets from that."""

    def __init__(self, workload: WalkWorkload, device: Device, tables: Mapping[str, Rows]) -> None:
        super().__init__(workload, device, tables)
        if workload.pool and workload.options.trainers == 1 and not workload.options.cluster:
            workload.pool.move_to(device)

    def begin(self, epoch: int, stage: Stage, first_rows: Mapping[int, int]) -> None:
        super().begin(epoch, stage, first_rows)
        self._portions = self._workload.portions(stage) if stage.buckets else []

    def new_worker(self) -> Worker:
        workload, pool, out = self._workload, self._workload.pool, self._new_walks(4 + 10 * self._workload.contexts)
        assert pool
        # A pair carries no weight, so a context is kept as often as its distance would have weighed it.
        settings = workload.settings
        settings = settings._replace(shrink_window=settings.shrink_window or settings.fade > 0)
        batch_steps = workload.options.batch_size * workload.walks.length
        contexts = workload.contexts / (1 + settings.one_side)
        lr = workload.options.lr * (2 if settings.one_side and workload.options.optimizer == "sgd" else 1)
        batch_pairs = batch_steps * contexts / workload.layout.partitions
        given = settings, contexts, math.ceil(batch_pairs), workload.concurrency * math.ceil(contexts)
        trainers = [self._device.PairTrainer(self._tables[centres], *given) for centres, _ in workload.pairings]
        sorter = self._device.PairSorter(workload.layout, settings, workload.item_walks)
        most_pairs = _PAIRS_A_BLOCK * self._device.items_that_fit(16 * _PAIRS_A_BLOCK)

        def sort(items: range) -> Tally:
            tally = Tally()
            for some, walks, steps in self._walks_of(items, out):
                keys = [self._key(_SORT_STREAM, self._numbers[item]) for item in some]
                pool.fill(sorter, walks, keys, some)
                tally += Tally(samples=steps)
            return tally

        def train(items: range, rate: float) -> Tally:
            weight = 0
            for item, portion in pool.joined(self._portions[items.start : items.stop], items.start, most_pairs):
                pairs, noise = pool.take(portion), self._noise[portion.bucket[1]]
                for order, (trainer, names) in enumerate(zip(trainers, workload.pairings, strict=True)):
                    centres, contexts = map(self._held, names, portion.bucket)
                    key = self._key(_TRAIN_STREAM, self._stage.sweep, *portion.bucket, item, order)
                    trainer.train(pairs, centres, contexts, noise, key, rate)
                    weight += len(pairs)
            return Tally(0, sum(trainer.take_totals()[0] for trainer in trainers), weight)

        return lambda items, share: train(items, lr * share) if self._stage.buckets else sort(items)

    def _held(self, table: str, part: int) -> Rows:
        return some_rows(self._tables[table], self._first_rows[part], self._workload.layout.part_rows[part])
