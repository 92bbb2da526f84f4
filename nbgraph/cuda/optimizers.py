"""Sums of pushes on a GPU, and the steps that they make."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from nbgraph.cpu.memory import padded
from nbgraph.cpu.optimizers import Rows
from nbgraph.cuda.context import Context
from nbgraph.cuda.launch import LANES, Kernel


class Sums(NamedTuple):
    """The sums that rows.cuh declares."""

    pushes: Any
    keys: Any
    uses: Any
    direct: bool


class Steps:
    def __init__(self, context: Context) -> None:
        self._context = context
        kernel = partial(Kernel, context, "optimizers")
        self._apply, self._decay, self._set = kernel("apply_sums"), kernel("decay"), kernel("set_rows")
        self._penalty = context.zeros(1, dtype=np.float64)

    def new_sums(self, rows: Rows, most_rows: int) -> Sums:
        slots, zeros = min(len(rows.values), 2 * most_rows), self._context.zeros
        keys, uses = (zeros(slots, dtype=np.int32) for _ in range(2))
        return Sums(zeros(slots, padded(rows.floats)), keys, uses, direct=slots == len(rows.values))

    def apply_sums(self, sums: Sums, rows: Rows, rate: float, max_norm: float = 0.0) -> None:
        self._apply.by_warp(-(-len(sums.keys) // LANES), sums, rows, rate, max_norm)

    def take_sums(self, sums: Sums) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        keys, uses, pushes = map(self._context.get, (sums.keys, sums.uses, sums.pushes))
        for array in (sums.keys, sums.uses, sums.pushes):
            self._context.clear(array)
        filled = np.flatnonzero(keys)
        return keys[filled].astype(np.int64) - 1, uses[filled].astype(np.int64).clip(1), pushes[filled]

    def decay(self, rows: Rows, weight: float, rate: float) -> float:
        self._decay.by_warp(len(rows.values), rows, weight, rate, self._penalty)
        return self._context.take(self._penalty)[0]

    def set_rows(self, values: Any, rows: np.ndarray, given: np.ndarray) -> None:
        self._set.by_warp(len(rows), values, self._context.upload(rows), self._context.upload(given))
