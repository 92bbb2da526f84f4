"""Dask's workers as a pool of trainers. They may come and go, and all be gone for a while."""

import secrets
import threading
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import numpy as np

from nbgraph.backends.cpu.optimizers import Rows
from nbgraph.errors import ClusterError, NbgraphError, WorkersGoneError
from nbgraph.store.arrays import map_arrays
from nbgraph.store.buffer import Move
from nbgraph.system.console import log
from nbgraph.tables import Arrays, converted, widened
from nbgraph.training.checkpoints import RunFolder
from nbgraph.training.cluster.connection import LOOK_SECONDS, Call, vet, wait_for_workers, workers_of
from nbgraph.training.cluster.tasks import Change, Job, Result, Task, forget, run_task
from nbgraph.training.objective import Tally, Worker, Workload
from nbgraph.training.parameters import Parameters
from nbgraph.training.plan import Plan
from nbgraph.training.schedule import Stage
from nbgraph.training.state import RunState

_PATIENCE_SECONDS = 600  # for a cluster that has no workers
_CURE = "Once it is back, pass --resume."
_FEWEST_TASKS = 8  # in a stage that is shared out by its items


class Cluster:
    def __init__(self, client: Any, plan: Plan, output: RunFolder, state: RunState) -> None:
        self._client, self._folder, self._files, self._state = client, output.folder, output.partitions, state
        folder, graph = output.path.resolve(), output.graph_file(plan.graph)
        self._job = Job(secrets.token_hex(8), folder, graph, plan.family, plan.options)
        self._lock, self._numbers = threading.Lock(), dict[str, int]()  # every worker ever seen, by address
        self._looked, self._present, self._enlisted = -np.inf, list[str](), list[str]()
        self._prepared: dict[str, range] = {}
        self._sweep: tuple[int, int] | None = None  # that it is for
        self._published: Arrays = {}
        self._index: str | None = None  # the file that holds those
        self._running = self._tasks = 0  # tasks, now and so far
        with suppress(WorkersGoneError):
            self.trainers()
        self._readying = [self._submit(None, worker) for worker in self._enlisted]

    def start(self, workload: Workload, parameters: Parameters) -> "Cluster":
        """Wait for the workers, which have been indexing the graph meanwhile."""
        self._workload, self._shared = workload, parameters.shared | parameters.resident
        self._commits = {name: np.zeros(len(rows.values), np.int64) for name, rows in self._shared.items()}  # by row
        with self._explained(), suppress(WorkersGoneError):
            for call in vars(self).pop("_readying"):
                call.result(self._workers)
        return self

    def trainers(self) -> Sequence["_Remote"]:
        """Return a trainer for each worker."""
        if not (present := self._workers()):
            raise WorkersGoneError("The cluster has no workers.")
        if joined := [worker for worker in present if worker not in self._numbers]:
            with self._explained():
                vet(self._client, joined, self._job.folder / self._job.graph)
        if self._enlisted and present != self._enlisted:
            log.info("The cluster now has %d worker%s.", len(present), "s" * (len(present) != 1))
        self._enlisted = present
        for worker in joined:
            self._numbers[worker] = len(self._numbers)
        return [_Remote(self, worker, self._numbers[worker]) for worker in present]

    def has_changed(self) -> bool:
        try:
            return self._workers() != self._enlisted
        except ClusterError:  # which `trainers` raises, once the trainers are at rest
            return True

    def wait_for_trainers(self) -> None:
        log.info("Waiting up to %d seconds for a worker.", _PATIENCE_SECONDS)
        with self._explained():
            if not wait_for_workers(self._client, 1, _PATIENCE_SECONDS):
                raise ClusterError(f"The cluster has had no workers for {_PATIENCE_SECONDS} seconds. {_CURE}")
        self._looked = -np.inf

    def _workers(self) -> list[str]:
        if time.monotonic() > self._looked + LOOK_SECONDS:
            with self._explained():
                self._present, self._looked = workers_of(self._client), time.monotonic()
        return self._present

    def run(self, worker: str, epoch: int, stage: Stage, items: range, rate: float) -> tuple[Tally, int | None]:
        """Run a task at a share of the learning `rate`. Returns its tally, and the number of the worker that ran it."""
        with self._lock:
            if self._sweep != (epoch, stage.sweep):
                self._sweep = epoch, stage.sweep
                self._drop_prepared()
                self._publish_index(epoch)
            shared = {name: Rows(old.values.copy(), old.state.copy(), *old[2:]) for name, old in self._shared.items()}
            seen = {name: counts.copy() for name, counts in self._commits.items()}
            self._running += 1
            prepared = dict(self._prepared) if stage.buckets else {}
            task = Task(epoch, stage, items, rate, self._files.names(stage.parts), prepared, shared, self._index)
        try:
            with self._explained():
                result = self._submit(task, worker).result(self._workers)
                if result.worker not in self._numbers:
                    vet(self._client, [result.worker], self._job.folder / self._job.graph)
        finally:
            with self._lock:
                self._running -= 1
        with self._lock:
            self._commit(task, result, seen)
        return result.tally, self._numbers.get(result.worker)

    def store(self) -> None:
        """Do nothing, since each task hands its changes back."""

    def release(self) -> None:
        """Do nothing, since no worker keeps a partition."""

    def close(self) -> None:
        self._drop_prepared()
        self._drop_index()
        with suppress(Exception):  # whatever ended the run has been raised already
            self._client.run(forget, self._job.token, on_error="ignore")

    def _submit(self, task: Task | None, worker: str) -> Call:
        return Call(self._client, partial(run_task, self._job, task), worker)

    def _commit(self, task: Task, result: Result, seen: Mapping[str, np.ndarray]) -> None:
        for part, name in result.files.items():
            self._files.adopt(part, name)
        if result.prepared:
            self._folder.spared.add(result.prepared)
            self._prepared[result.prepared] = task.items
            self._workload.adopt(task.items, map_arrays(self._folder.path / result.prepared)[0])
        for name, change in result.changes.items():
            commits = self._commits[name][change.rows]
            expected = self._running * (1 + commits) / (1 + self._tasks)  # of those, how many will move each row
            merge(self._shared[name], change, np.maximum(commits - seen[name][change.rows], expected))
            self._commits[name][change.rows] += 1
        self._tasks += bool(task.stage.buckets)
        self._state.traffic.swaps += len(result.files)
        self._state.traffic.bytes_moved += result.bytes_moved
        self._state.remote_devices.add(result.device)

    def _publish_index(self, epoch: int) -> None:
        """Store the index in the folder, where a worker reads only the parts that it trains."""
        if (arrays := self._workload.index_of(epoch)) and arrays is not self._published:
            self._drop_index()
            self._published, self._index = arrays, self._folder.add("prepared", arrays)
            self._folder.spared.add(self._index)

    def _drop_index(self) -> None:
        if self._index:
            self._folder.spared.discard(self._index)
            self._folder.discard(self._index)

    def _drop_prepared(self) -> None:
        while self._prepared:
            name = self._prepared.popitem()[0]
            self._folder.spared.discard(name)
            self._folder.discard(name)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except NbgraphError:
            raise
        except (OSError, CancelledError) as error:
            raise ClusterError(f"The cluster failed: {error}. {_CURE}") from error


def merge(rows: Rows, change: Change, rivals: np.ndarray) -> None:
    """Add a task's moves, each counting for less by the number of `rivals` that moved the same row meanwhile, or will.
    Tasks side by side each move a busy row all the way to where it should be, so a plain sum would overshoot.
    """
    shares = (1 / (1 + rivals[:, None])).astype(np.float32)
    moved = widened(rows.values[change.rows]) + shares * change.moves
    rows.values[change.rows] = converted(moved, rows.values.dtype)
    rows.state[change.rows] += shares * (change.state - rows.state[change.rows])


class _Remote:
    """A worker, as the loop sees it. It keeps no partition from task to task."""

    slots = 0

    def __init__(self, cluster: Cluster, address: str, number: int) -> None:
        self._cluster, self._address, self.number = cluster, address, number
        self.workers: Sequence[Worker] = [self._work]

    def begin(self, epoch: int, stage: Stage, items: int) -> None:
        parts = stage.parts if stage.buckets else ()
        self._epoch, self._stage, self._items = epoch, stage.without_parts()._replace(parts=parts, on_host=parts), items

    def items_at_once(self, smooth: int) -> int:
        return max(1, self._items if self._stage.parts else min(smooth, -(-self._items // _FEWEST_TASKS)))

    def rest(self) -> None:
        pass

    def release(self, keep: Collection[int]) -> Sequence[Move]:
        return []

    def _work(self, items: range, rate_share: float) -> Tally:
        tally, number = self._cluster.run(self._address, self._epoch, self._stage, items, rate_share)
        self.number = self.number if number is None else number
        return tally
