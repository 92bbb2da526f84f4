"""All that training may ask of a device. The CPU's kernels, in cpu/, say what each one does.

An `Array` is NumPy's on the host. On another device it can only be sliced, copied and given to kernels.
"""

from collections.abc import Callable, Sequence
from typing import Any, ParamSpec, Protocol, TypeVar

import numpy as np

from nbgraph.backends.cpu.adjacency import Adjacency
from nbgraph.backends.cpu.neighbors import Sample
from nbgraph.backends.cpu.optimizers import Rows
from nbgraph.backends.cpu.sparse import Mean
from nbgraph.features import Sparse
from nbgraph.store.buffer import Mover
from nbgraph.tables import Arrays

Array = Any
Varying = Any  # an int, or one of the numbers that `Device.repeated` gives to a step
Value = TypeVar("Value")
Arguments = ParamSpec("Arguments")


class NeighborSampler(Protocol):
    def sample(self, targets: Array, fanout: int, draws: int, key: Varying) -> Sample: ...
    def resample(self, targets: Array, candidates: Sample, chances: Array, fanout: int, key: Varying) -> Sample: ...


class Steps(Protocol):
    def new_sums(self, rows: Rows, most_rows: int) -> Any: ...
    def apply_sums(self, sums: Any, rows: Rows, rate: float) -> None: ...
    def take_sums(self, sums: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]: ...
    def decay(self, rows: Rows, weight: float, rate: float) -> float: ...
    def set_rows(self, values: Array, rows: np.ndarray, given: np.ndarray) -> None: ...


class DenseKernels(Protocol):
    def matmul(self, left: Array, right: Array, out: Array, turned: str = "") -> None: ...
    def add_outer_products(self, left: Array, right: Array, out: Array) -> None: ...
    def leaky_relu(self, signs: Array, rows: Array, slope: float) -> None: ...
    def normalize_rows(self, rows: Array, factors: Array) -> None: ...
    def normalize_rows_backward(self, units: Array, factors: Array, gradient: Array) -> None: ...


class SparseKernels(Protocol):
    def spmm(self, matrix: Sparse, dense: Array, out: Array, mean: Mean | None = None) -> None: ...
    def spmm_backward(self, matrix: Sparse, out_gradient: Array, gradient: Array, mean: Mean | None = None) -> None: ...
    def spmm_backward_values(self, m: Sparse, x: Array, y: Array, dy: Array, dm: Array, mean: Mean, /) -> None: ...
    def sddmm_dot(self, matrix: Sparse, left: Array, right: Array, out: Array, /) -> None: ...
    def sddmm_dot_backward(self, m: Sparse, x: Array, y: Array, dm: Array, dx: Array, dy: Array, /) -> None: ...


class Device(Protocol):
    name: str  # as --device spells it
    model: str
    on_host: bool  # its arrays are NumPy's
    most_items: int  # of work, that a worker takes at a time
    table_bytes: float  # that parameters may take of its own memory

    @property
    def NeighborSampler(self) -> Callable[[Adjacency, Array], NeighborSampler]: ...
    @property
    def Steps(self) -> Callable[[], Steps]: ...

    @property
    def dense(self) -> DenseKernels: ...
    @property
    def sparse(self) -> SparseKernels: ...
    def version_of(self, kernels: Callable[Arguments, Value]) -> Callable[Arguments, Value]:
        """Return this device's version of a class of a family's CPU kernels.

        A GPU's is the class of the same name in the `cuda` module beside the family's `cpu`, with the same methods.
        """

    def zeros(self, *shape: int, dtype: Any = np.float32) -> Array: ...
    def clear(self, array: Array) -> None: ...

    def host_zeros(self, *shape: int, dtype: Any = np.float32) -> np.ndarray:
        """Allocate on the host, where copies to the device are quickest."""

    def put(self, value: Value) -> Value:
        """Return an array from the host, or a named tuple of them, as kernels can read it."""

    def get(self, array: Array) -> np.ndarray:
        """Return an array's values for the host to read."""

    def copy(self, into: Array, source: Array) -> None:
        """Copy to or from the host."""

    def mover(self, home: Callable[[int], Arrays]) -> Mover:
        """Return what swaps partitions between the device and their homes in the host's memory."""

    def repeated(self, step: Callable[[Sequence[Varying]], None], count: int) -> Callable[[Sequence[int]], None]:
        """Return what does a step, given `count` numbers. All else in it must be the same each time, so that a GPU can
        record it. Its samples are then padded to the largest size that they can have.
        """

    def workers(self, threads: int) -> int:
        """Return how many workers should share the device."""

    def items_that_fit(self, item_bytes: int) -> int:
        """Return how many work items a worker should allocate for."""
