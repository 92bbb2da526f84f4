"""What a Dask worker runs.

A task reads partitions from files and writes new files. Nothing counts until the driver accepts its result, so a task
can safely run twice.
"""

import threading
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from nbgraph.backends.cpu.device import Cpu
from nbgraph.backends.cpu.optimizers import OPTIMIZERS, Rows, new_rows
from nbgraph.backends.device import Device
from nbgraph.errors import DeviceError
from nbgraph.options.training import Options, gpu_numbers
from nbgraph.store.arrays import find_offsets, map_arrays, read_arrays
from nbgraph.store.buffer import Traffic, finish
from nbgraph.store.folder import add_file
from nbgraph.store.graph import open_graph
from nbgraph.system.budget import memory_budget
from nbgraph.tables import RESIDENT, Arrays, widened
from nbgraph.training.buffers import BufferFactory, TrainerRows
from nbgraph.training.devices import choose_devices, fall_back
from nbgraph.training.objective import LossSums, Method, Worker
from nbgraph.training.schedule import Stage
from nbgraph.training.shared_parameters import InPlace
from nbgraph.training.trainers import LocalTrainer, work_through


class Job(NamedTuple):
    """What all the tasks of a run have in common."""

    token: str  # identifies the run
    folder: Path
    graph: str  # the name of the graph's file in the folder
    family: Method
    options: Options


class Task(NamedTuple):
    """Some work items of one stage, with the parameters to train them on."""

    epoch: int
    stage: Stage
    items: range
    rate_share: float
    files: Mapping[int, str]  # by partition
    prepared: Mapping[str, range]  # the files that the sweep's preparation wrote, with their items
    shared: Mapping[str, Rows]
    index_file: str | None = None  # holds what `Workload.index_of` returned on the driver


class Change(NamedTuple):
    """The rows of a shared parameter that a task moved."""

    rows: np.ndarray
    moves: np.ndarray  # new values minus old
    state: np.ndarray  # the optimiser's, at the end of the task


class Result(NamedTuple):
    """A task's result. `files` names the partition files that it wrote, and `prepared` any file of samples."""

    loss_sums: LossSums
    files: Mapping[int, str]
    prepared: str | None
    changes: Mapping[str, Change]
    bytes_moved: int
    worker: str
    device: str


@dataclass
class _Files:
    """A task's partition files. Each write makes a new file, so it cannot harm one that others read."""

    folder: Path
    names: dict[int, str]

    def read(self, part: int, into: Arrays) -> None:
        path = self.folder / self.names[part]
        read_arrays(path, into, find_offsets(path, into))

    def write(self, part: int, arrays: Arrays) -> None:
        self.names[part] = add_file(self.folder, f"tables-{part}", arrays)


class _WorkerState:
    """What a worker keeps from task to task: the graph's index, and a trainer with empty slots."""

    def __init__(self, job: Job, number: int) -> None:
        options = self._options = job.options
        self.token, self._files, self._traffic = job.token, _Files(job.folder, {}), Traffic()
        objective = self._objective = job.family.objective(open_graph(job.folder / job.graph), options)
        self._workload = objective.workload(objective.layout(options.partitions), options.sweeps)
        gpus = gpu_numbers(options.device)
        own = replace(options, device=f"cuda:{gpus[number % len(gpus)]}") if gpus else options
        if options.cluster != "local":
            own = replace(own, trainers=1)
        try:
            self._make_trainer(choose_devices(job.family, own)[0])
        except DeviceError as error:
            fall_back(options, error)
            self._make_trainer(Cpu())
        self._adopted: Mapping[str, range] = {}
        self._index: str | None = None

    def _make_trainer(self, device: Device) -> None:
        options, objective = self._options, self._objective
        layout, optimizer = objective.layout(options.partitions), OPTIMIZERS[options.optimizer]
        slots = options.slots or 0
        slots = options.device_slots or slots - (2 < slots < options.partitions)  # no slot is needed to prefetch
        buffers = BufferFactory(objective, options, self._traffic)
        host = buffers.over_files(device.host_zeros, slots, self._files)
        rows = TrainerRows(buffers, host, device, None if device.on_host else slots, host_has_all=False)
        masters = {name: new_rows(*shape, optimizer) for name, shape in objective.shared_shapes.items()}
        self._device, self._shared = device, {**masters, **host.rows(0, layout.part_rows[RESIDENT])}
        shared = InPlace(device, masters, rows.working.tables)
        self._trainer = LocalTrainer(0, self._workload, rows, shared, options.threads)

    def run(self, task: Task, worker: str) -> Result:
        trainer, files, workload = self._trainer, self._files, self._workload
        files.names, self._traffic.bytes_moved = dict(task.files), 0
        for name, items in task.prepared.items() if task.prepared != self._adopted else ():
            workload.adopt(items, map_arrays(files.folder / name)[0])
        if task.index_file and task.index_file != self._index:
            workload.adopt_index(task.epoch, map_arrays(files.folder / task.index_file)[0])
        self._adopted, self._index = task.prepared, task.index_file
        for name, rows in self._shared.items():
            rows.values[:], rows.state[:] = task.shared[name].values, task.shared[name].state
        trainer.load()
        trainer.begin(task.epoch, task.stage, task.items.stop)
        tallies = list[LossSums]()

        def work(each: Worker, items: range) -> None:
            tallies.append(each(items, task.rate_share))

        workers = [partial(work, each) for each in trainer.workers]
        work_through(workers, task.items, trainer.items_at_once(len(task.items)))
        trainer.store()
        finish(trainer.release(()))
        prepared = None if task.stage.buckets else add_file(files.folder, "prepared", workload.prepared(task.items))
        changes = {name: _change(task.shared[name], rows) for name, rows in self._shared.items()}
        loss_sums = sum(tallies, LossSums())
        return Result(
            loss_sums, dict(files.names), prepared, changes, self._traffic.bytes_moved, worker, self._device.name
        )


def _change(before: Rows, after: Rows) -> Change:
    rows = np.flatnonzero((before.values != after.values).any(axis=1))
    return Change(rows, widened(after.values[rows]) - widened(before.values[rows]), after.state[rows])


# By worker, since a process may hold several. Each runs one task at a time, and keeps only its latest run's state.
_states: dict[str, _WorkerState] = {}
_locks: dict[str, threading.Lock] = {}


def run_task(job: Job, task: Task | None) -> Result | None:
    """Run a task on this worker. If `task` is None, only warm up: index the graph and allocate the buffers."""
    from distributed import get_worker

    worker = get_worker()
    with _locks.setdefault(worker.address, threading.Lock()), memory_budget(job.options.memory):
        state = _states.pop(worker.address, None)  # one that fails is not put back: its slots are half changed
        if not (state and state.token == job.token):
            del state
            state = _WorkerState(job, worker.name if isinstance(worker.name, int) else 0)
        result = state.run(task, worker.address) if task else None
        _states[worker.address] = state
        return result


def forget(token: str) -> None:
    """Free what this process's workers keep for a run that has ended."""
    for worker, state in _states.copy().items():
        if state.token == token:
            _states.pop(worker, None)
