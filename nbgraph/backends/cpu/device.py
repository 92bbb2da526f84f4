"""The CPU's implementation of the `Device` protocol, whose members are documented in backends/device.py."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from nbgraph.backends.cpu import memory, optimizers, simd
from nbgraph.store.buffer import MemoryStore, Mover, ThreadMover
from nbgraph.tables import Arrays, copy_arrays


class Cpu:
    name, model = "cpu", f"{32 * simd.LANES}-bit SIMD"
    on_host, most_items, table_bytes = True, 1, math.inf

    def __init__(self) -> None:
        self.zeros = self.host_zeros = memory.zeros
        self.Steps = optimizers.Steps

    def version_of(self, kernels: Any) -> Any:
        return kernels

    def clear(self, array: np.ndarray) -> None:
        array.fill(0)

    def put(self, value: Any) -> Any:
        return value

    def get(self, array: np.ndarray) -> np.ndarray:
        return array

    def copy(self, into: np.ndarray, source: np.ndarray) -> None:
        copy_arrays({"": source}, {"": into})

    def mover(self, home: Callable[[int], Arrays]) -> Mover:
        return ThreadMover(MemoryStore(home))

    def repeated(self, step: Any, count: int) -> Any:
        return step

    def workers(self, threads: int) -> int:
        return threads

    def items_that_fit(self, item_bytes: int) -> int:
        return 1
