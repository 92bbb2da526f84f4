"""The parameters that every bucket touches. One trainer steps them in place. Several each read a copy, and push their
gradients to shards that have a lock and an optimiser's state each, as in Marian's asynchronous trainer.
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
    def __init__(self, device: Device, masters: Mapping[str, Rows], tables: Mapping[str, Rows]) -> None:
        self._device, self._masters = device, masters
        own = dict(masters)
        for name, rows in () if device.on_host else masters.items():
            own[name] = new_rows(len(rows.values), rows.floats, rows.optimizer, device.zeros)
        self.rows: Mapping[str, Rows] = {**own, **{name: some_rows(table, 0, 0) for name, table in tables.items()}}

    def stepper(self, most_rows: int) -> Stepper:
        return _Steps(self._device, self.rows, most_rows)

    def fetch(self) -> None:
        self._copy(self.rows, self._masters)

    def store(self) -> None:
        self._copy(self._masters, self.rows)

    def _copy(self, into: Mapping[str, Rows], source: Mapping[str, Rows]) -> None:
        for name in () if self._device.on_host else self._masters:
            self._device.copy(into[name].values, source[name].values)
            self._device.copy(into[name].state, source[name].state)


class _Steps:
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
    """Runs of rows, each under a lock of its own. Nobody holds two locks, so nobody can deadlock."""

    def __init__(self, rows: Rows, shards: int, longest: float = 0.0) -> None:
        self.rows, self._longest = rows, longest
        self._bounds = np.unique(np.linspace(0, len(rows.values), shards + 1).astype(np.int64))
        self._locks = [threading.Lock() for _ in self._bounds[1:]]
        self._clocks = [1] * len(self._locks)  # each shard counts its changes
        self._changed = np.ones(len(rows.values), np.int64)  # the count at each row's last

    def new_reader(self) -> list[int]:
        """Return the state of a reader of `changes` that has seen nothing yet."""
        return [0] * len(self._locks)

    def push(self, chosen: np.ndarray, uses: np.ndarray, pushes: np.ndarray, rate: float, first_shard: int) -> None:
        """Step the chosen rows. Trainers start at different shards, so that they seldom meet."""
        order = np.argsort(chosen)
        chosen, uses, pushes = chosen[order], uses[order], pushes[order]
        cuts = np.searchsorted(chosen, self._bounds).tolist()
        for shard in np.roll(range(len(self._locks)), -first_shard).tolist():
            run = slice(cuts[shard], cuts[shard + 1])
            if run.start < run.stop:
                with self._locks[shard]:
                    step_rows(self.rows, chosen[run], uses[run], pushes[run], rate, self._longest)
                    self._stamp(shard, chosen[run])

    def decay(self, weight: float, rate: float) -> float:
        penalty = 0.0
        for shard, lock in enumerate(self._locks):
            first, stop = self._bounds[shard : shard + 2]
            with lock:
                penalty += Steps().decay(some_rows(self.rows, first, stop - first), weight, rate)
                self._stamp(shard, slice(first, stop))
        return penalty

    def changes(self, seen: list[int]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield the rows that have changed since this reader last asked, and their values, a block at a time."""
        step = max(1, _BLOCK_FLOATS // self.rows.values.shape[1])
        for shard, lock in enumerate(self._locks):
            first, stop = self._bounds[shard : shard + 2]
            with lock:
                since, seen[shard] = seen[shard], self._clocks[shard]
                changed = first + np.flatnonzero(self._changed[first:stop] > since)
            for start in range(0, len(changed), step):
                with lock:
                    values = self.rows.values[changed[start : start + step]]
                yield changed[start : start + step], values

    def _stamp(self, shard: int, rows: Any) -> None:
        self._clocks[shard] += 1
        self._changed[rows] = self._clocks[shard]


Shards = Mapping[str, ShardedRows]


class Replica:
    """One trainer's copy of the shared parameters. That of the resident rows is at the start of its `tables`."""

    def __init__(
        self, device: Device, shards: Shards, tables: Mapping[str, Rows], sync_every: int, number: int
    ) -> None:
        self.device, self.sync_every, self.number, self._tables = device, sync_every, number, tables
        masters = {name: each.rows for name, each in shards.items() if name not in tables}
        own = {}
        for name, rows in masters.items():
            own[name] = rows._replace(values=device.zeros(*rows.values.shape), state=device.zeros(0, 0))
        resident = {name: some_rows(table, 0, len(shards[name].rows.values)) for name, table in tables.items()}
        self.rows: Mapping[str, Rows] = own | resident
        self.shards = {name: each for name, each in shards.items() if len(each.rows.values)}
        self._seen = {name: each.new_reader() for name, each in self.shards.items()}
        self._steps: Any = device.Steps()
        self._pushers: list[_Pusher] = []
        self._lock = threading.Lock()  # or a slow thread might write older values over newer

    def stepper(self, most_rows: int) -> Stepper:
        most = most_rows * self.sync_every
        sizes = {name: len(rows.values) if name in self._tables else most for name, rows in self.rows.items()}
        self._pushers.append(_Pusher(self, sizes))
        return self._pushers[-1]

    def fetch(self) -> None:
        with self._lock:
            for name, shards in self.shards.items():
                for rows, values in shards.changes(self._seen[name]):
                    self._steps.set_rows(self.rows[name].values, rows, values)

    def store(self) -> None:
        """Push what the workers have summed. They must be at rest."""
        for pusher in self._pushers:
            pusher.push()


class _Pusher:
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
            rows, uses, pushes = self._steps.take_sums(self.sums[name])
            shards.push(rows, uses, pushes, self._rates[name], self._replica.number)
        self._batches = 0

    def decay(self, weight: float, rates: Mapping[str, float]) -> float:
        return sum(shards.decay(weight, rates[name]) for name, shards in self._replica.shards.items())
