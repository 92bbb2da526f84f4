"""Refinement: average each vector with its neighbours', and undo the collapse that averaging brings."""

from typing import TYPE_CHECKING, Any

import numpy as np
from threadpoolctl import threadpool_limits

from nbgraph.arrays import normalize, paced
from nbgraph.console import log
from nbgraph.cpu.adjacency import Adjacency
from nbgraph.cpu.sparse import mix_with_neighbors

if TYPE_CHECKING:
    from nbgraph.devices import Device

# At exactly 1, the nodes of a clique would all become one vector.
_OWN_WEIGHT = 1.1
_SMALLEST_VARIANCE = 1e-6  # as a share of the largest; an axis below it holds only rounding errors


def refine(
    padded_rows: np.ndarray, dim: int, graph: Adjacency, rounds: int, device: "Device", lines: int, threads: int
) -> None:
    """In place. `lines` is how many cache lines of each row may be copied at once on the host."""
    rows: Any = device.refiner(padded_rows, dim, graph)
    if rows is None and not device.on_host:
        log.info("Refining on the CPU, since the GPU has no room for the vectors twice.")
    rows = rows or _OnHost(padded_rows, dim, graph, lines, threads)
    with threadpool_limits(threads):
        rows.centre()
        rows.normalize()
        for _ in range(rounds):
            rows.mix(_OWN_WEIGHT)
            rows.normalize()
            rows.centre()
            # Turn to the principal axes, largest first, and scale each by its variance to the power -1/4.
            variances, axes = np.linalg.eigh(rows.scatter() / len(padded_rows))
            if variances[-1] > 0:
                scales = np.maximum(variances, _SMALLEST_VARIANCE * variances[-1]) ** -0.25
                rows.transform((axes * scales)[:, ::-1].astype(np.float32, order="C"))
    rows.finish()


class _OnHost:
    """The steps, in place and a block of rows at a time."""

    def __init__(self, padded_rows: np.ndarray, dim: int, graph: Adjacency, lines: int, threads: int) -> None:
        self._padded_rows, self._rows = padded_rows, padded_rows[:, :dim]
        self._graph, self._lines, self._threads = graph, lines, threads

    def normalize(self) -> None:
        normalize(self._rows)

    def centre(self) -> None:
        rows = self._rows
        mean = sum(rows[part].sum(axis=0).astype(np.float64) for part in paced(rows)) / len(rows)
        for part in paced(rows) if len(rows) > 1 else ():
            rows[part] -= np.float32(mean)

    def mix(self, own_weight: float) -> None:
        mix_with_neighbors(self._graph, self._padded_rows, own_weight, self._lines, self._threads)

    def scatter(self) -> Any:
        return sum((self._rows[part].T @ self._rows[part]).astype(np.float64) for part in paced(self._rows))

    def transform(self, matrix: np.ndarray) -> None:
        for part in paced(self._rows):
            self._rows[part] = self._rows[part] @ matrix

    def finish(self) -> None:
        pass
