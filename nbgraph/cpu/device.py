"""All that an objective may ask of a device. cuda/device.py offers the same names."""

from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
from numba.core import event

from nbgraph.cpu import dense, edges, memory, neighbors, optimizers, pairs, sage, simd, skipgram, sparse, walks
from nbgraph.system.blocks import paced

if TYPE_CHECKING:
    from nbgraph.cpu.edge_room import RoomSize

Value = TypeVar("Value")

# A context manager that calls back with the seconds spent compiling or loading kernels, if there were any.
timing_compilation = partial(event.install_timer, "numba:compiler_lock")


class Cpu:
    name = "cpu"
    instructions = f"{32 * simd.LANES}-bit SIMD"
    on_host = True  # its arrays are NumPy's; another device's can only be sliced, copied and given to kernels
    most_items = 1  # of work, that a worker takes at a time

    zeros = host_zeros = staticmethod(memory.zeros)  # the second are on the host, and quick to copy to the device
    Walker = walks.Walker
    SkipGramTrainer = skipgram.SkipGramTrainer
    Pourer = pairs.Pourer
    PairTrainer = pairs.PairTrainer
    EdgeTrainer = edges.EdgeTrainer
    Steps = optimizers.Steps
    NeighborSampler = neighbors.NeighborSampler
    dense, sage, sparse = dense, sage, sparse

    def clear(self, array: Any) -> None:
        array.fill(0)

    def put(self, value: Value) -> Value:
        """An array from the host, or a named tuple of them, for kernels to read."""
        return value

    def get(self, array: Any) -> np.ndarray:
        """An array's values, for the host to read."""
        return array

    def copy(self, into: Any, source: Any) -> None:
        """To or from the host."""
        for block in paced(into):
            into[block] = source[block]

    def workers(self, threads: int) -> int:
        return threads

    def items_that_fit(self, item_bytes: int) -> int:
        """How many work items to make room for."""
        return 1

    def batches_at_once(self, size: "RoomSize", batch_chunks: int, crowd: int, optimizer: int) -> int:
        """Of edges, given that no more than a `crowd` of edges should be trained on between two steps."""
        return 1

    def screen(self) -> None:
        """The float32 pass of ranking, if the device has its own."""

    def refiner(self, padded_rows: np.ndarray, dim: int, graph: Any, own_weight: float) -> None:
        """The steps of refinement on a copy of the rows, if the device keeps one."""
