"""The `Device` protocol: what training needs of a CPU or a GPU.

On the CPU an `Array` is NumPy's. On a GPU it can only be sliced, copied and given to kernels.
"""

from collections.abc import Callable, Sequence
from typing import Any, ParamSpec, Protocol, TypeVar

import numpy as np

from nbgraph.backends.cpu.optimizers import Steps
from nbgraph.store.buffer import Mover
from nbgraph.tables import Arrays

Array = Any
Varying = Any  # an int, or one of the numbers that `Device.repeated` gives to a step
Value = TypeVar("Value")
Arguments = ParamSpec("Arguments")


class Device(Protocol):
    """Where kernels run: allocates and copies arrays, and finds its own version of each class of kernels."""

    name: str  # as --device spells it
    model: str  # a description of the hardware
    on_host: bool  # its arrays are NumPy's
    most_items: int  # the most work items that a worker takes at a time
    table_bytes: float  # how much of its own memory the parameters may take

    @property
    def Steps(self) -> Callable[[], Steps]: ...

    def version_of(self, kernels: Callable[Arguments, Value]) -> Callable[Arguments, Value]:
        """Return this device's version of a class of CPU kernels, which has the same methods.

        On a GPU, that is the class of the same name in the family's `cuda` module, or in backends/cuda/launchers.py.
        """

    def zeros(self, *shape: int, dtype: Any = np.float32) -> Array: ...
    def clear(self, array: Array) -> None: ...

    def host_zeros(self, *shape: int, dtype: Any = np.float32) -> np.ndarray:
        """Allocate on the host, where copies to the device are quickest."""

    def put(self, value: Value) -> Value:
        """Make a host array, or a named tuple of them, readable by kernels. The result may be a copy."""

    def get(self, array: Array) -> np.ndarray:
        """Return an array's values for the host to read."""

    def copy(self, into: Array, source: Array) -> None:
        """Copy between the host and the device, in either direction."""

    def mover(self, home: Callable[[int], Arrays]) -> Mover:
        """Return a `Mover` that copies partitions to and from the device. `home(part)` gives their host arrays."""

    def repeated(self, step: Callable[[Sequence[Varying]], None], count: int) -> Callable[[Sequence[int]], None]:
        """Return a function that calls `step` with `count` numbers, and is quick to call many times.

        A GPU records the step's launches once and replays them. So nothing but the numbers may differ between calls,
        and arrays whose size would vary are padded to their largest.
        """

    def workers(self, threads: int) -> int:
        """Return how many workers should share the device."""

    def items_that_fit(self, item_bytes: int) -> int:
        """Return how many work items of `item_bytes` each a worker should allocate space for."""
