"""A GPU as a device. backends/device.py says what each member is for."""

from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any

from nbgraph.backends.cuda.context import Context, Replay
from nbgraph.backends.cuda.kernels import DenseSteps, NeighborSampler, SparseProducts, Steps
from nbgraph.backends.cuda.transfers import Swapper
from nbgraph.store.buffer import Mover
from nbgraph.tables import Arrays


class Gpu(Context):
    on_host = False
    most_items = 1024

    def __init__(self, number: int, memory: float | None = None) -> None:
        super().__init__(number, memory)
        self.name, self.model = f"cuda:{number}", self.properties["name"].decode()
        self.table_bytes = self.memory - self.work_bytes
        self.Steps, self.NeighborSampler = partial(Steps, self), partial(NeighborSampler, self)
        self.dense, self.sparse = DenseSteps(self), SparseProducts(self)

    def version_of(self, kernels: Any) -> Any:
        family = kernels.__module__.partition(".cpu")[0]
        return partial(getattr(import_module(f"{family}.cuda"), kernels.__name__), self)

    def mover(self, home: Callable[[int], Arrays]) -> Mover:
        return Swapper(self, home)

    def repeated(self, step: Any, count: int) -> Any:
        return Replay(self, step, count)

    def workers(self, threads: int) -> int:
        return 1

    def items_that_fit(self, item_bytes: int) -> int:
        return max(1, int(min(self.most_items, self.work_bytes / 4 / item_bytes)))
