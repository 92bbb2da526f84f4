"""Averages of the parameters, sampled after each sweep and added up on a thread of their own.

Training pauses only to copy the resident rows; a partition is read from the file that it was last written to.
"""

from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import copy_context

import numpy as np

from nbgraph.options.training import Options
from nbgraph.precision import widened
from nbgraph.system.blocks import paced
from nbgraph.system.budget import big_array
from nbgraph.tables import AVERAGE, RESIDENT, STATE, Arrays, Tables, copy_arrays

_FRESH = "recent."


class Averager:
    """A window holds the last n to 2n samples: beside the mean it keeps a fresh one, which takes over when it has n."""

    def __init__(self, options: Options) -> None:
        self._span = max(1, round(options.average_span * options.sweeps))
        self._windowed = options.average_kind == "window"
        self._mean: Arrays = {}
        self._fresh: Arrays = {}
        self._adder = ThreadPoolExecutor(1)
        self._adding: Future[None] | None = None
        self._closed = False

    def prepare(self, tables: Tables, shared: Arrays) -> None:
        values = _flat(tables, shared)
        self._mean, self._fresh = _like(values), _like(values if self._windowed else {})
        self._copies = _like(_flat(Tables(tables.layout, tables.parts[: RESIDENT + 1]), shared))

    def add(self, tables: Tables, shared: Arrays, earlier_samples: int) -> None:
        self._wait()
        if not self._mean:
            self.prepare(tables, shared)
        sample = _flat(tables, shared)
        copy_arrays(sample, self._copies)
        # The context holds the memory budget.
        self._adding = self._adder.submit(copy_context().run, self._add, {**sample, **self._copies}, earlier_samples)

    def arrays(self) -> Arrays:
        """Return all of its state, to be stored among the shared arrays."""
        self._wait()
        kept = {AVERAGE: self._mean, _FRESH: self._fresh}
        return {prefix + name: array for prefix, arrays in kept.items() for name, array in arrays.items()}

    def by_partition(self, partitions: int) -> list[list[np.ndarray]]:
        """Return each table's averages, as an array for each partition."""
        self._wait()
        tables = [(kept, name[2:]) for kept in (self._mean, self._fresh) for name in kept if name.startswith("1.")]
        return [[kept[f"{1 + part}.{name}"] for part in range(partitions)] for kept, name in tables]

    def close(self) -> None:
        self._closed = True
        self._adder.shutdown()

    def _wait(self) -> None:
        if self._adding:
            self._adding.result()

    def _add(self, sample: Arrays, earlier: int) -> None:
        span, fresh = self._span, earlier % self._span + 1
        decay = 1 - 1 / span
        share = 1 / min(earlier + 1, span + fresh) if self._windowed else (1 - decay) / (1 - decay ** (earlier + 1))
        for name, values in sample.items():
            for block in paced(values):
                if self._closed:
                    return
                mean, new = self._mean[name][block], widened(values[block])
                mean += (new - mean) * np.float32(share)
                if self._windowed:
                    recent = self._fresh[name][block]
                    recent += (new - recent) * np.float32(1 / fresh)
                    if fresh == span:
                        mean[:] = recent


def _flat(tables: Tables, shared: Arrays) -> Arrays:
    groups = [*enumerate(tables.parts), ("shared", shared)]
    named = {f"{key}.{name}": array for key, arrays in groups for name, array in arrays.items()}
    return {name: array for name, array in named.items() if not name.endswith(STATE)}


def _like(arrays: Arrays) -> Arrays:
    """Cut from one array, which is in memory or on the disk as a whole."""
    sizes = [array.size for array in arrays.values()]
    pieces = np.split(big_array((sum(sizes),), np.float32), np.cumsum(sizes, dtype=int))
    return {name: piece.reshape(array.shape) for (name, array), piece in zip(arrays.items(), pieces, strict=False)}
