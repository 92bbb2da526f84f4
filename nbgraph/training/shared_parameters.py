"""Updating the shared parameters, with one trainer (`InPlace`) or with several (`Replica`).

Each of several trainers reads its own copy, and sends summed gradients to the master copy. That is cut into shards with
a lock each, as in Marian's asynchronous trainer.
"""

import threading
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from nbgraph.backends.cpu.optimizers import Rows, Steps, new_rows, some_rows, step_rows
from nbgraph.backends.device import Device
from nbgraph.training.objective import Stepper

_BLOCK_FLOATS = 1 << 20


class InPlace:
    """The shared parameters of a lone trainer. A CPU updates the host's `masters` directly, and a GPU a copy."""

    def __init__(self, device: Device, masters: Mapping[str, Rows], tables: Mapping[str, Rows]) -> None:
        self._device, self._masters = device, masters
        own = dict(masters)
        for name, rows in () if device.on_host else masters.items():
            own[name] = new_rows(len(rows.values), rows.floats, rows.optimizer, device.zeros)
        self.rows: Mapping[str, Rows] = {**own, **{name: some_rows(table, 0, 0) for name, table in tables.items()}}

    def stepper(self, most_rows: int) -> Stepper:
        return _DirectStepper(self._device, self.rows, most_rows)

    def fetch(self) -> None:
        """Copy the parameters from the host to the GPU, if one trains."""
        self._copy(self.rows, self._masters)

    def store(self) -> None:
        """Copy the parameters from the GPU to the host, if one trains."""
        self._copy(self._masters, self.rows)

    def _copy(self, into: Mapping[str, Rows], source: Mapping[str, Rows]) -> None:
        for name in () if self._device.on_host else self._masters:
            self._device.copy(into[name].values, source[name].values)
            self._device.copy(into[name].state, source[name].state)


class _DirectStepper:
    def __init__(self, device: Device, rows: Mapping[str, Rows], most_rows: int) -> None:
        self._steps: Any = device.Steps()
        self._rows = {name: each for name, each in rows.items() if len(each.values)}
        self.sums: Mapping[str, Any] = {name: self._steps.new_sums(each, most_rows) for name, each in rows.items()}

    def step(self, rates: Mapping[str, float], batches: int) -> None:
        for name, rows in self._rows.items():
            self._steps.apply_sums(self.sums[name], rows, rates[name])

    def decay(self, weight: float, rates: Mapping[str, float]) -> float:
        return sum(self._steps.decay(rows, weight, rates[name]) for name, rows in self._rows.items())


class ShardedRows:
    """The master copy of a parameter, as ranges of rows with a lock each. No thread holds two locks at once."""

    def __init__(self, rows: Rows, shards: int, max_norm: float = 0.0) -> None:
        self.rows, self._max_norm = rows, max_norm
        self._bounds = np.unique(np.linspace(0, len(rows.values), shards + 1).astype(np.int64))
        self._locks = [threading.Lock() for _ in self._bounds[1:]]
        self._versions = [1] * len(self._locks)  # each shard counts its changes
        self._changed = np.ones(len(rows.values), np.int64)  # its shard's version at each row's last change

    def new_reader(self) -> list[int]:
        """Return the initial `seen` argument of `changes`, with which every row counts as changed."""
        return [0] * len(self._locks)

    def push(self, chosen: np.ndarray, uses: np.ndarray, gradients: np.ndarray, rate: float, first_shard: int) -> None:
        """Apply summed gradients to the chosen rows. Trainers start at different shards, and so seldom wait."""
        order = np.argsort(chosen)
        chosen, uses, gradients = chosen[order], uses[order], gradients[order]
        cuts = np.searchsorted(chosen, self._bounds).tolist()
        for shard in np.roll(range(len(self._locks)), -first_shard).tolist():
            run = slice(cuts[shard], cuts[shard + 1])
            if run.start < run.stop:
                with self._locks[shard]:
                    step_rows(self.rows, chosen[run], uses[run], gradients[run], rate, self._max_norm)
                    self._mark_changed(shard, chosen[run])

    def decay(self, weight: float, rate: float) -> float:
        penalty = 0.0
        for shard, lock in enumerate(self._locks):
            first, stop = self._bounds[shard : shard + 2]
            with lock:
                penalty += Steps().decay(some_rows(self.rows, first, stop - first), weight, rate)
                self._mark_changed(shard, slice(first, stop))
        return penalty

    def changes(self, seen: list[int]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield, in blocks, the rows that have changed since the versions `seen` and their values. Updates `seen`."""
        step = max(1, _BLOCK_FLOATS // self.rows.values.shape[1])
        for shard, lock in enumerate(self._locks):
            first, stop = self._bounds[shard : shard + 2]
            with lock:
                since, seen[shard] = seen[shard], self._versions[shard]
                changed = first + np.flatnonzero(self._changed[first:stop] > since)
            for start in range(0, len(changed), step):
                with lock:
                    values = self.rows.values[changed[start : start + step]]
                yield changed[start : start + step], values

    def _mark_changed(self, shard: int, rows: Any) -> None:
        self._versions[shard] += 1
        self._changed[rows] = self._versions[shard]


class Replica:
    """One trainer's copy of the shared parameters, and of the resident rows at the start of its `tables`."""

    def __init__(
        self,
        device: Device,
        shards: Mapping[str, ShardedRows],
        tables: Mapping[str, Rows],
        sync_every: int,
        number: int,
    ) -> None:
        self.device, self.sync_every, self.number, self._tables = device, sync_every, number, tables
        own = {
            name: each.rows._replace(values=device.zeros(*each.rows.values.shape), state=device.zeros(0, 0))
            for name, each in shards.items()
            if name not in tables
        }
        resident = {name: some_rows(table, 0, len(shards[name].rows.values)) for name, table in tables.items()}
        self.rows: Mapping[str, Rows] = own | resident
        self.shards = {name: each for name, each in shards.items() if len(each.rows.values)}
        self._seen = {name: each.new_reader() for name, each in self.shards.items()}
        self._steps: Any = device.Steps()
        self._steppers: list[_ReplicaStepper] = []
        self._lock = threading.Lock()  # or a slow thread might write older values over newer

    def stepper(self, most_rows: int) -> Stepper:
        most = most_rows * self.sync_every
        sizes = {name: len(rows.values) if name in self._tables else most for name, rows in self.rows.items()}
        self._steppers.append(_ReplicaStepper(self, sizes))
        return self._steppers[-1]

    def fetch(self) -> None:
        """Copy in the rows that have changed in the master copy."""
        with self._lock:
            for name, shards in self.shards.items():
                for rows, values in shards.changes(self._seen[name]):
                    self._steps.set_rows(self.rows[name].values, rows, values)

    def store(self) -> None:
        """Send the workers' remaining gradients to the master copy. The workers must have stopped."""
        for stepper in self._steppers:
            stepper.push()


class _ReplicaStepper:
    """Sums a worker's gradients, and every --sync-every batches sends them and refreshes the replica."""

    def __init__(self, replica: Replica, sizes: Mapping[str, int]) -> None:
        self._replica, self._batches = replica, 0
        self._steps: Any = replica.device.Steps()
        sums = {name: self._steps.new_sums(rows, sizes[name]) for name, rows in replica.rows.items()}
        self.sums: Mapping[str, Any] = sums

    def step(self, rates: Mapping[str, float], batches: int) -> None:
        self._rates, self._batches = rates, self._batches + batches
        if self._batches >= self._replica.sync_every:
            self.push()
            self._replica.fetch()

    def push(self) -> None:
        for name, shards in self._replica.shards.items() if self._batches else ():
            rows, uses, gradients = self._steps.take_sums(self.sums[name])
            shards.push(rows, uses, gradients, self._rates[name], self._replica.number)
        self._batches = 0

    def decay(self, weight: float, rates: Mapping[str, float]) -> float:
        return sum(shards.decay(weight, rates[name]) for name, shards in self._replica.shards.items())
