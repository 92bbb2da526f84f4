"""All that training may ask of a device. The CPU's kernels, in cpu/, say what each one does.

An `Array` is NumPy's on the host. On another device it can only be sliced, copied and given to kernels.
"""

from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeVar

import numpy as np

from nbgraph.cpu.adjacency import Adjacency
from nbgraph.cpu.chunks import EdgeIndex
from nbgraph.cpu.edge_side import Parameters
from nbgraph.cpu.edge_side import Settings as EdgeSettings
from nbgraph.cpu.edge_workspace import WorkspaceSize
from nbgraph.cpu.edges import ByName
from nbgraph.cpu.links import Choice, Links
from nbgraph.cpu.neighbors import Sample
from nbgraph.cpu.optimizers import Rows
from nbgraph.cpu.propagation import Batch, Strata
from nbgraph.cpu.sparse import Mean
from nbgraph.cpu.walks import WalkIndex
from nbgraph.cpu.window import Settings
from nbgraph.features import Sparse
from nbgraph.store.buffer import Mover
from nbgraph.tables import Arrays, Layout

Array = Any
Varying = Any  # an int, or one of the numbers that `Device.repeated` gives to a step
Value = TypeVar("Value")


class Walker(Protocol):
    def fill(self, walks: Array, first: int, key: int) -> int: ...


class SkipGramTrainer(Protocol):
    def train(self, walks: Array, key: int, rate: float) -> None: ...
    def take_totals(self) -> list[float]: ...


class PairSorter(Protocol):
    def sort(self, walks: Array, keys: Sequence[int], segments: Sequence[tuple[np.ndarray, np.ndarray]]) -> None: ...


class PairPool(Protocol):
    def sort(self, sorter: Any, walks: Array, keys: Sequence[int], segments: range) -> np.ndarray: ...
    def take(self, bucket: int, segments: range, count: int) -> Array: ...


class PairTrainer(Protocol):
    def train(self, pairs: Array, vertex: Rows, context: Rows, noise: Array, key: int, rate: float) -> None: ...
    def take_totals(self) -> list[float]: ...


class EdgeTrainer(Protocol):
    def train(self, index: EdgeIndex, turns: range, order_key: int, key: int, rate: float) -> None: ...
    def take_totals(self) -> list[float]: ...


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


class LayerKernels(Protocol):
    """What a graph neural network does to a sampled batch."""

    def fill_batch(
        self, graph: Adjacency, aliases: Array, anchors: Array, first: Varying, pairs: int, key: int, batch: Array
    ) -> None: ...
    def take_dense(self, features: Array, nodes: Array, dropped: int, key: Varying, out: Array) -> None: ...
    def take_sparse(self, features: Sparse, nodes: Array, dropped: int, key: Varying, most: int) -> Sparse: ...
    def hide_partners(self, sample: Sample, pairs: int, values: Array) -> None: ...
    def weigh_targets(
        self, starts: Array, nodes: Array, m: Sparse, fanout: int, weight: float, own: Array, /
    ) -> None: ...
    def softmax_draws(self, sample: Sample, pairs: int, sharpness: float, scores: Array) -> None: ...
    def reinforce(
        self, starts: Array, p: Array, drawn: Sample, gains: Array, sharpness: float, out: Array, /
    ) -> None: ...
    def contrast(self, batch: Array, sharpness: float, scores: Array, losses: Array) -> None: ...
    def hand_over(self, pushes: Array, sums: Any) -> None: ...


class Propagator(Protocol):
    """What a step over the whole graph does."""

    def propagate(self, matrix: Sparse, dense: Array, base: Array | None, out: Array) -> None: ...
    def copy(self, rows: Array, out: Array) -> None: ...
    def normalize(self, rows: Array, factors: Array) -> None: ...
    def normalize_backward(self, units: Array, factors: Array, pushes: Array) -> None: ...
    def add_to_loss(self, left: Array, right: Array, factor: float) -> None: ...
    def groups_at_once(self, rows: int, negatives: int, floats: int) -> int: ...
    def batch(self, wanted: Sparse, strata: Strata, groups: range, first: int, rows: int) -> Batch: ...
    def push_denominators(self, units: Array, batch: Batch, sharpness: float, pushes: Array) -> None: ...
    def take_totals(self) -> list[float]: ...
    def step(self, rows: Rows, pushes: Array, rate: float) -> None: ...


class Device(Protocol):
    name: str  # as --device spells it
    model: str
    on_host: bool  # its arrays are NumPy's
    most_items: int  # of work, that a worker takes at a time
    table_bytes: float  # that parameters may take of its own memory

    @property
    def Walker(self) -> Callable[[WalkIndex], Walker]: ...
    @property
    def SkipGramTrainer(self) -> Callable[[Rows, Rows, Array, Settings, int, int], SkipGramTrainer]: ...
    @property
    def PairSorter(self) -> Callable[[Layout, Settings, int], PairSorter]: ...
    @property
    def PairTrainer(self) -> Callable[[Rows, Settings, float, int, int], PairTrainer]: ...
    @property
    def EdgeTrainer(self) -> Callable[[Parameters, EdgeSettings, WorkspaceSize, int, ByName, int], EdgeTrainer]: ...
    @property
    def NeighborSampler(self) -> Callable[[Adjacency, Array], NeighborSampler]: ...
    @property
    def Propagator(self) -> Callable[[int], Propagator]: ...
    @property
    def Steps(self) -> Callable[[], Steps]: ...

    @property
    def dense(self) -> DenseKernels: ...
    @property
    def sparse(self) -> SparseKernels: ...
    @property
    def layers(self) -> LayerKernels: ...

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

    def pair_pool(self, segments: int, pairs: int, buckets: int) -> PairPool | None:
        """Return a pool in the device's own memory, for so many segments of so many pairs, if it keeps one."""

    def link_chooser(self, links: Links) -> Callable[[Choice, bool], Sparse] | None:
        """Return what makes a matrix of chosen links on the device, normalised or not; or None if the host does."""

    def workers(self, threads: int) -> int:
        """Return how many workers should share the device."""

    def items_that_fit(self, item_bytes: int) -> int:
        """Return how many work items a worker should allocate for."""

    def batches_at_once(self, size: WorkspaceSize, batch_chunks: int, most_edges: int, optimizer: int) -> int:
        """Return how many batches of edges to train at once, given the most edges between two steps."""

    def screen(self) -> Any:
        """Return the device's own float32 pass of ranking and of search, or None for the host's."""

    def refiner(self, padded_rows: np.ndarray, dim: int, graph: Adjacency, own_weight: float) -> Any:
        """Return the steps of refinement on the device's own copy of the rows, or None if it keeps none."""
