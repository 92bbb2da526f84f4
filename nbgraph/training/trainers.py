"""A taker of buckets: a device, the rows that it holds, and its workers."""

from collections.abc import Collection, Sequence
from typing import Protocol

from nbgraph.devices.gpus import Device
from nbgraph.store.buffer import Move
from nbgraph.training.objective import Objective, Worker
from nbgraph.training.rows.buffers import Holding
from nbgraph.training.rows.shards import InPlace, Replica
from nbgraph.training.schedule import Stage


class Trainer(Protocol):
    number: int  # under which the work that it has just done is counted
    slots: int  # partitions that it can hold, those that it fetches ahead included
    workers: Sequence[Worker]

    def begin(self, epoch: int, stage: Stage, items: int) -> None: ...

    def items_at_once(self, smooth: int) -> int:
        """For a worker to take, given that the learning rate falls smoothly with no more than `smooth`."""

    def rest(self) -> None:
        """Its workers have stopped."""

    def release(self, keep: Collection[int]) -> Sequence[Move]:
        """Another trainer may take any other partition once these moves are done."""


class Team(Protocol):
    def trainers(self) -> Sequence[Trainer]: ...

    def has_changed(self) -> bool:
        """Whether `trainers` would now give others."""


class LocalTrainer:
    def __init__(
        self,
        number: int,
        objective: Objective,
        device: Device,
        holding: Holding,
        shared: InPlace | Replica,
        threads: int,
    ) -> None:
        self.number, self.slots, self._device = number, holding.shelf.slots, device
        self.holding, self.shared = holding, shared
        self._learner = objective.learner(device, holding.shelf.tables, shared)
        self.workers: Sequence[Worker] = [self._learner.new_worker() for _ in range(device.workers(threads))]

    def load(self) -> None:
        """Bring the resident and the shared rows to the device. For a trainer that works alone, as is `store`."""
        self.holding.fetch_resident()
        self.shared.fetch()

    def store(self) -> None:
        """Bring the host up to date."""
        self.holding.store_all()
        self.shared.store()

    def begin(self, epoch: int, stage: Stage, items: int) -> None:
        first_rows = self.holding.hold(stage)
        if isinstance(self.shared, Replica):
            self.shared.fetch()
        if items:
            self._learner.begin(epoch, stage, first_rows)

    def items_at_once(self, smooth: int) -> int:
        return min(self._device.most_items, smooth)

    def rest(self) -> None:
        if isinstance(self.shared, Replica):
            self.shared.store()

    def release(self, keep: Collection[int]) -> Sequence[Move]:
        return self.holding.release(keep)
