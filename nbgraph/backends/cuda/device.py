"""A GPU's implementation of the `Device` protocol, whose members are documented in backends/device.py."""

from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any

from nbgraph.backends.cuda import kernels as shared_kernels
from nbgraph.backends.cuda.context import Context, Replay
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
        self.Steps: Any = partial(shared_kernels.Steps, self)

    def version_of(self, kernels: Any) -> Any:
        return partial(gpu_class(kernels), self)

    def mover(self, home: Callable[[int], Arrays]) -> Mover:
        return Swapper(self, home)

    def repeated(self, step: Any, count: int) -> Any:
        return Replay(self, step, count)

    def workers(self, threads: int) -> int:
        return 1

    def items_that_fit(self, item_bytes: int) -> int:
        return max(1, int(min(self.most_items, self.work_bytes / 4 / item_bytes)))


def gpu_class(cpu_class: type) -> type:
    """Return the GPU's counterpart of a class of CPU kernels. Its constructor takes a `Context` first."""
    package = cpu_class.__module__.partition(".cpu")[0]
    module = shared_kernels if package == "nbgraph.backends" else import_module(f"{package}.cuda")
    return getattr(module, cpu_class.__name__)
