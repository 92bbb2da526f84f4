"""Trainers, and the threads that run them.

A trainer's worker threads take work items in order, and update the same rows with no lock (Hogwild). Several trainers
take stages from a `StageQueue`, which never lets two of them load the same partition.
"""

import threading
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from functools import partial

from nbgraph.store.buffer import Move, finish
from nbgraph.system.parallel import one_blas_thread
from nbgraph.training.buffers import TrainerRows
from nbgraph.training.objective import Worker, Workload
from nbgraph.training.parameters import Parameters
from nbgraph.training.plan import Plan
from nbgraph.training.schedule import Stage
from nbgraph.training.shared_parameters import InPlace, Replica, ShardedRows

_TICK_SECONDS = 0.1
_POLL_SECONDS = 0.05  # how often an idle trainer checks whether to pause

Tick = Callable[[], None]  # the main thread calls it every _TICK_SECONDS while it waits for other threads
_Pause = Callable[[], bool]
_Job = Callable[[range], object]


def run_all(jobs: Sequence[Callable[[], None]], stop: threading.Event, tick: Tick) -> None:
    """Run each job on a thread. The first error sets `stop`, which jobs must check, and is raised once they end."""
    errors: list[BaseException] = []

    def run(job: Callable[[], None]) -> None:
        try:
            job()
        except BaseException as error:
            errors.append(error)
            stop.set()

    threads = [threading.Thread(target=copy_context().run, args=(run, job), daemon=True) for job in jobs]
    try:
        with one_blas_thread():
            for thread in threads:
                thread.start()
            for thread in threads:
                while thread.is_alive():
                    thread.join(_TICK_SECONDS)
                    tick()
    except BaseException:
        stop.set()  # each thread ends with its item; one that is compiling is not awaited
        raise
    if errors:
        raise errors[0]


def work_through(
    workers: Sequence[_Job], items: range, at_once: int, pause: _Pause = lambda: False, tick: Tick = lambda: None
) -> int:
    """Run `items` in order on a thread per worker, `at_once` in each call, until none is left or `pause()` is true.

    A lone worker's last call also takes any remainder, which alone would not fill a GPU. Returns the first item that
    was not run. All before it were.
    """
    fewest = at_once if len(workers) == 1 else 1
    firsts = items[: max(1, len(items) - fewest + 1) : at_once]
    lock, waiting, stop = threading.Lock(), iter(firsts), threading.Event()

    def take() -> int | None:
        with lock:
            return None if stop.is_set() or pause() else next(waiting, None)

    def work(worker: _Job) -> None:
        while (first := take()) is not None:
            worker(range(first, items.stop if first == firsts[-1] else first + at_once))

    run_all([partial(work, worker) for worker in workers[: len(items)]], stop, tick)
    return next(waiting, items.stop)


class Trainer(ABC):
    """A device or a Dask worker, which trains one stage at a time."""

    number: int  # its index in the report's `buckets_by_trainer`
    slots = 0  # how many partitions it can keep loaded, prefetched ones included
    workers: Sequence[Worker]

    @abstractmethod
    def begin(self, epoch: int, stage: Stage, items: int) -> None:
        """Load the partitions of a stage that has so many work items."""

    @abstractmethod
    def items_at_once(self, smooth: int) -> int:
        """Return how many items a worker takes in one call. `smooth` is the most that keeps the lr's decay smooth."""

    def rest(self) -> None:
        """Apply any gradients that are pending. Called once its workers have stopped."""

    def release(self, keep: Collection[int]) -> Sequence[Move]:
        """Write back all partitions but `keep`. Other trainers may load them once the moves are done."""
        return []


class TrainerPool(ABC):
    """The trainers of a run. Those of a cluster may join and leave."""

    @abstractmethod
    def trainers(self) -> Sequence[Trainer]: ...

    def has_changed(self) -> bool:
        """Say whether trainers have joined or left since the last call of `trainers`."""
        return False

    def wait_for_trainers(self) -> None:
        """After a WorkersGoneError, wait until there is a trainer again."""

    def store(self) -> None:
        """Copy to the host any parameters that only the trainers have. They must have stopped."""

    def release(self) -> None:
        """Write back and unload any partitions that the trainers hold. They must have stopped."""


class LocalTrainer(Trainer):
    """A trainer in this process: a device, the rows that it has loaded, and its worker threads."""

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
        """Copy the resident rows and shared parameters to the device. Only for a run's sole trainer."""
        self.rows.fetch_resident()
        self.shared.fetch()

    def store(self) -> None:
        """Copy the device's rows and shared parameters to the host. Only for a run's sole trainer."""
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


class LocalTrainers(TrainerPool):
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
            host_has_all = not works_on_host and host is common and common.slots == len(plan.layout.part_rows) - 1
            rows = TrainerRows(parameters.buffers, host, device, slots, host_has_all)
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

    def store(self) -> None:
        if len(self._trainers) == 1:  # several trainers write everything back whenever they stop
            self._trainers[0].store()

    def release(self) -> None:
        for trainer in self._trainers:
            finish(trainer.release(()))

    def close(self) -> None:
        while self._trainers:
            self._trainers.pop().rows.close()


class StageQueue:
    """Hands a sweep's stages to several trainers, so that no two have the same partition.

    A partition is locked from its prefetch until it is written back. A trainer that waits holds no lock, so none
    deadlocks.
    """

    def __init__(self, stages: Mapping[int, Stage], pause: Callable[[], bool]) -> None:
        self._stages, self._waiting, self._pause = stages, dict(stages), pause
        self._stages_left = Counter(part for stage in stages.values() for part in stage.parts)  # by partition
        self._locked: set[int] = set()
        self._idle, self._changed = 0, threading.Condition()

    def follow(self, trainer: Trainer, train: Callable[[int, Stage], None]) -> None:
        """Have one trainer `train` stages until none is left or a pause is due. It holds no partition on return."""
        mine: set[int] = set()
        with ThreadPoolExecutor(1) as unlocker:
            unlocks = []

            def keep_only(*numbers: int | None) -> None:
                kept = {part for number in numbers if number is not None for part in self._stages[number].parts}
                if given_up := mine - kept:
                    mine.difference_update(given_up)
                    unlocks.append(unlocker.submit(self._unlock, given_up, trainer.release(kept)))

            def pause() -> bool:
                for unlock in unlocks[:]:
                    if unlock.done():
                        unlocks.remove(unlock)
                        unlock.result()
                return self._pause()

            following = None
            while not pause():
                current = following if following is not None else self._take(mine, (), trainer.slots)
                if current is None:
                    keep_only()
                    if (current := self._wait_for(mine, trainer.slots, pause)) is None:
                        break
                stage = self._stages[current]
                # Prefetching locks partitions, which is wasteful while an idle trainer could use them now.
                following = None if self._idle else self._take(mine, stage.parts, trainer.slots)
                keep_only(current, following)
                ahead = () if following is None else self._stages[following].parts
                train(current, stage._replace(next_parts=ahead, on_host=stage.parts, next_on_host=ahead))
            keep_only()
        for unlock in unlocks:
            unlock.result()

    def _take(self, mine: set[int], beside: Collection[int], slots: int) -> int | None:
        """Take a waiting stage and lock its partitions. Returns its index, or None if no stage can be taken.

        Its partitions must be free, and fit in `slots` together with `beside`. Prefer the stage that loads the fewest,
        and then partitions with the most stages left, so that the sweep's last stages do not all wait for the same one.
        """
        with self._changed:
            others = self._locked - mine
            choices = [
                (len(set(stage.parts) - mine), -sum(map(self._stages_left.__getitem__, stage.parts)), number)
                for number, stage in self._waiting.items()
                if others.isdisjoint(stage.parts) and (not beside or len({*beside, *stage.parts}) <= slots)
            ]
            if not choices:
                return None
            number = min(choices)[-1]
            parts = self._waiting.pop(number).parts
            self._stages_left.subtract(parts)
            self._locked.update(parts)
            mine.update(parts)
            self._changed.notify_all()
            return number

    def _wait_for(self, mine: set[int], slots: int, pause: Callable[[], bool]) -> int | None:
        with self._changed:
            self._idle += 1
            number = None
            while self._waiting and not pause() and (number := self._take(mine, (), slots)) is None:
                self._changed.wait(_POLL_SECONDS)
            self._idle -= 1
            return number

    def _unlock(self, parts: set[int], moves: Sequence[Move]) -> None:
        """Unlock partitions once they are written. If a write fails they stay locked, and the error stops the run."""
        finish(moves)
        with self._changed:
            self._locked -= parts
            self._changed.notify_all()
