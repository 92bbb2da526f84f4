"""The driver of a cluster run, which sends tasks to Dask's workers and merges their results into the parameters."""

import secrets
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import numpy as np

from nbgraph.backends.cpu.optimizers import Rows
from nbgraph.errors import ClusterError, NbgraphError, WorkersGoneError
from nbgraph.store.arrays import map_arrays
from nbgraph.system.console import log
from nbgraph.tables import Arrays, converted, widened
from nbgraph.training.checkpoints import RunFolder, RunState
from nbgraph.training.cluster.connection import POLL_SECONDS, Call, check_workers, wait_for_workers, workers_of
from nbgraph.training.cluster.tasks import Change, Job, Result, Task, forget, run_task
from nbgraph.training.objective import LossSums, Worker, Workload
from nbgraph.training.parameters import Parameters
from nbgraph.training.plan import Plan
from nbgraph.training.schedule import Stage
from nbgraph.training.trainers import Trainer, TrainerPool

_PATIENCE_SECONDS = 600  # for a cluster that has no workers
_CURE = "Once it is back, pass --resume."
_FEWEST_TASKS = 8  # into which a stage is cut if several workers share its items


class Cluster(TrainerPool):
    """Dask's workers as a pool of trainers. Workers may join and leave, and all may be gone for a while."""

    def __init__(self, client: Any, plan: Plan, output: RunFolder, state: RunState) -> None:
        self._client, self._folder, self._files, self._state = client, output.folder, output.partitions, state
        folder, graph = output.path.resolve(), output.graph_file(plan.graph)
        self._job = Job(secrets.token_hex(8), folder, graph, plan.family, plan.options)
        self._lock = threading.Lock()
        self._numbers: dict[str, int] = {}  # the trainer's number of every worker ever seen, by address
        self._polled_at, self._present = -np.inf, list[str]()  # the workers at the last poll
        self._training: list[str] = []  # the workers at the last call of `trainers`
        self._prepared: dict[str, range] = {}  # the files that the sweep's preparation wrote, with their items
        self._sweep: tuple[int, int] | None = None  # the epoch and sweep of those files
        self._published: Arrays = {}  # the workload's index
        self._index: str | None = None  # the file that holds the index
        self._running = self._tasks = 0  # counts of running and of finished tasks
        with suppress(WorkersGoneError):
            self.trainers()
        self._warm_ups = [self._submit(None, worker) for worker in self._training]

    def start(self, workload: Workload, parameters: Parameters) -> "Cluster":
        """Take the parameters to train, and wait until the workers have indexed the graph."""
        self._workload, self._shared = workload, parameters.shared | parameters.resident
        self._commits = {name: np.zeros(len(rows.values), np.int64) for name, rows in self._shared.items()}  # by row
        with self._as_cluster_error(), suppress(WorkersGoneError):
            for call in vars(self).pop("_warm_ups"):
                call.result(self._workers)
        return self

    def trainers(self) -> Sequence["_RemoteTrainer"]:
        """Return a trainer for each worker."""
        if not (present := self._workers()):
            raise WorkersGoneError("The cluster has no workers.")
        if joined := [worker for worker in present if worker not in self._numbers]:
            with self._as_cluster_error():
                check_workers(self._client, joined, self._job.folder / self._job.graph)
        if self._training and present != self._training:
            log.info("The cluster now has %d worker%s.", len(present), "s" * (len(present) != 1))
        self._training = present
        for worker in joined:
            self._numbers[worker] = len(self._numbers)
        return [_RemoteTrainer(self, worker, self._numbers[worker]) for worker in present]

    def has_changed(self) -> bool:
        try:
            return self._workers() != self._training
        except ClusterError:  # `trainers` raises it again once the trainers have stopped
            return True

    def wait_for_trainers(self) -> None:
        log.info("Waiting up to %d seconds for a worker.", _PATIENCE_SECONDS)
        with self._as_cluster_error():
            if not wait_for_workers(self._client, 1, _PATIENCE_SECONDS):
                raise ClusterError(f"The cluster has had no workers for {_PATIENCE_SECONDS} seconds. {_CURE}")
        self._polled_at = -np.inf

    def _workers(self) -> list[str]:
        if time.monotonic() > self._polled_at + POLL_SECONDS:
            with self._as_cluster_error():
                self._present, self._polled_at = workers_of(self._client), time.monotonic()
        return self._present

    def run(self, worker: str, epoch: int, stage: Stage, items: range, rate: float) -> tuple[LossSums, int | None]:
        """Train `items` in one task at `rate` times --lr. Returns their loss sums and the worker's trainer number."""
        with self._lock:
            if self._sweep != (epoch, stage.sweep):
                self._sweep = epoch, stage.sweep
                self._drop(*self._prepared)
                self._publish_index(epoch)
            shared = {name: Rows(old.values.copy(), old.state.copy(), *old[2:]) for name, old in self._shared.items()}
            seen = {name: counts.copy() for name, counts in self._commits.items()}
            self._running += 1
            prepared = dict(self._prepared) if stage.buckets else {}
            task = Task(epoch, stage, items, rate, self._files.names(stage.parts), prepared, shared, self._index)
        try:
            with self._as_cluster_error():
                result = self._submit(task, worker).result(self._workers)
                if result.worker not in self._numbers:
                    check_workers(self._client, [result.worker], self._job.folder / self._job.graph)
        finally:
            with self._lock:
                self._running -= 1
        with self._lock:
            self._commit(task, result, seen)
        return result.loss_sums, self._numbers.get(result.worker)

    def close(self) -> None:
        self._drop(*self._prepared, self._index)
        with suppress(Exception):  # whatever ended the run has been raised already
            self._client.run(forget, self._job.token, on_error="ignore")

    def _submit(self, task: Task | None, worker: str) -> Call:
        return Call(self._client, partial(run_task, self._job, task), worker)

    def _commit(self, task: Task, result: Result, seen: Mapping[str, np.ndarray]) -> None:
        """Adopt a task's files and merge its changes. `seen` counts each row's merges at the time the task was sent."""
        for part, name in result.files.items():
            self._files.adopt(part, name)
        if result.prepared:
            self._folder.spared.add(result.prepared)
            self._prepared[result.prepared] = task.items
            self._workload.adopt(task.items, map_arrays(self._folder.path / result.prepared)[0])
        for name, change in result.changes.items():
            commits = self._commits[name][change.rows]
            expected = self._running * (1 + commits) / (1 + self._tasks)  # running tasks likely to move each row
            merge(self._shared[name], change, np.maximum(commits - seen[name][change.rows], expected))
            self._commits[name][change.rows] += 1
        self._tasks += bool(task.stage.buckets)
        self._state.traffic.swaps += len(result.files)
        self._state.traffic.bytes_moved += result.bytes_moved
        self._state.remote_devices.add(result.device)

    def _publish_index(self, epoch: int) -> None:
        """Store the index in the folder, where a worker reads only the parts that it trains."""
        if (arrays := self._workload.index_of(epoch)) and arrays is not self._published:
            self._drop(self._index)
            self._published, self._index = arrays, self._folder.add("prepared", arrays)
            self._folder.spared.add(self._index)

    def _drop(self, *names: str | None) -> None:
        """Remove files that were kept only for the workers to read."""
        for name in filter(None, names):
            self._prepared.pop(name, None)
            self._folder.spared.discard(name)
            self._folder.discard(name)

    @contextmanager
    def _as_cluster_error(self) -> Iterator[None]:
        try:
            yield
        except NbgraphError:
            raise
        except (OSError, CancelledError) as error:
            raise ClusterError(f"The cluster failed: {error}. {_CURE}") from error


def merge(rows: Rows, change: Change, overlaps: np.ndarray) -> None:
    """Add a task's changes to the rows, each divided by 1 plus the number of concurrent tasks that change that row.

    Concurrent tasks each move a busy row all the way to its optimum, so a plain sum would overshoot.
    """
    shares = (1 / (1 + overlaps[:, None])).astype(np.float32)
    moved = widened(rows.values[change.rows]) + shares * change.moves
    rows.values[change.rows] = converted(moved, rows.values.dtype)
    rows.state[change.rows] += shares * (change.state - rows.state[change.rows])


class _RemoteTrainer(Trainer):
    """A Dask worker as a trainer. It keeps no partition and no gradient from one task to the next."""

    def __init__(self, cluster: Cluster, address: str, number: int) -> None:
        self._cluster, self._address, self.number = cluster, address, number
        self.workers: Sequence[Worker] = [self._work]

    def begin(self, epoch: int, stage: Stage, items: int) -> None:
        parts = stage.parts if stage.buckets else ()
        self._epoch, self._items = epoch, items
        self._stage = stage.without_parts()._replace(parts=parts, on_host=parts)

    def items_at_once(self, smooth: int) -> int:
        return max(1, self._items if self._stage.parts else min(smooth, -(-self._items // _FEWEST_TASKS)))

    def _work(self, items: range, rate_share: float) -> LossSums:
        loss_sums, number = self._cluster.run(self._address, self._epoch, self._stage, items, rate_share)
        self.number = self.number if number is None else number
        return loss_sums
