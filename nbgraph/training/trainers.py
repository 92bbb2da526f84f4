"""A taker of buckets: a device, the rows that it holds, and its workers."""

from collections.abc import Collection, Sequence
from typing import Protocol

from nbgraph.store.buffer import Move, finish
from nbgraph.training.objective import Worker, Workload
from nbgraph.training.plan import Plan
from nbgraph.training.rows.buffers import TrainerRows
from nbgraph.training.rows.parameters import Parameters
from nbgraph.training.rows.shards import InPlace, Replica, ShardedRows
from nbgraph.training.schedule import Stage


class Trainer(Protocol):
    number: int  # under which the work that it has just done is counted
    slots: int  # partitions that it can hold, those that it fetches ahead included
    workers: Sequence[Worker]

    def begin(self, epoch: int, stage: Stage, items: int) -> None: ...

    def items_at_once(self, smooth: int) -> int:
        """Return how many items a worker takes, given that the rate falls smoothly with no more than `smooth`."""

    def rest(self) -> None:
        """Note that its workers have stopped."""

    def release(self, keep: Collection[int]) -> Sequence[Move]:
        """Give up all other partitions, which another trainer may take once these moves are done."""


class TrainerPool(Protocol):
    def trainers(self) -> Sequence[Trainer]: ...

    def has_changed(self) -> bool:
        """Say whether `trainers` would now give others."""

    def wait_for_trainers(self) -> None:
        """Wait until there is one again, after a WorkersGoneError."""

    def store(self) -> None:
        """Bring the host's parameters up to date. The trainers must be at rest."""

    def release(self) -> None:
        """Have the trainers, at rest, give up every partition."""


class LocalTrainer:
    def __init__(
        self, number: int, workload: Workload, rows: TrainerRows, shared: InPlace | Replica, threads: int
    ) -> None:
        device = rows.device
        self.number, self.slots, self._device = number, rows.working.slots, device
        self.rows, self.shared = rows, shared
        self._learner = workload.learner(device, rows.working.tables, shared)
        workers = 1 if workload.items_in_turn else device.workers(threads)
        self.workers: Sequence[Worker] = [self._learner.new_worker() for _ in range(workers)]

    def load(self) -> None:
        """Bring the resident and the shared rows to the device. For a trainer that works alone, as is `store`."""
        self.rows.fetch_resident()
        self.shared.fetch()

    def store(self) -> None:
        """Bring the host up to date."""
        self.rows.store_all()
        self.shared.store()

    def begin(self, epoch: int, stage: Stage, items: int) -> None:
        first_rows = self.rows.hold(stage)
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
        return self.rows.release(keep)


class LocalTrainers:
    """This process's trainers, one for each device."""

    def __init__(self, plan: Plan, workload: Workload, parameters: Parameters) -> None:
        options, count, common = plan.options, len(plan.devices), parameters.common
        shards = {}
        for name, master in (parameters.shared | parameters.resident).items() if count > 1 else ():
            shards[name] = ShardedRows(master, count, plan.objective.max_norm * (name in parameters.resident))
        self._trainers: list[LocalTrainer] = []
        for number, device in enumerate(plan.devices):
            host = common
            if count > 1 and not common.slots:
                host = parameters.buffers.over_files(device.host_zeros, options.slots or 0, parameters.files)
            works_on_host = device.on_host and (count == 1 or host is not common)
            slots = None if works_on_host else options.device_slots or options.slots or 0
            keeps_all = not works_on_host and host is common and common.slots == len(plan.layout.part_rows) - 1
            rows = TrainerRows(parameters.buffers, host, device, slots, keeps_all)
            shared: InPlace | Replica
            if count == 1:
                shared = InPlace(device, parameters.shared, rows.working.tables)
            else:
                shared = Replica(device, shards, rows.working.tables, options.sync_every, number)
            self._trainers.append(LocalTrainer(number, workload, rows, shared, options.threads))
        if count == 1:
            self._trainers[0].load()

    def trainers(self) -> Sequence[LocalTrainer]:
        return self._trainers

    def has_changed(self) -> bool:
        return False

    def wait_for_trainers(self) -> None:
        pass

    def store(self) -> None:
        if len(self._trainers) == 1:  # several have handed everything back whenever they are at rest
            self._trainers[0].store()

    def release(self) -> None:
        for trainer in self._trainers:
            finish(trainer.release(()))

    def close(self) -> None:
        while self._trainers:
            self._trainers.pop().rows.close()
