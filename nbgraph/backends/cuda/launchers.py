"""Launchers of the CUDA kernels that several methods share: optimisers, matrix products, scans and neighbour sampling.

They mirror the classes and functions of the same names in backends/cpu/, which are documented there.
"""

from functools import partial
from typing import Any, NamedTuple

import cupy
import numpy as np

from nbgraph.backends.cpu.adjacency import Adjacency
from nbgraph.backends.cpu.memory import padded
from nbgraph.backends.cpu.neighbors import DISTINCT, Sample
from nbgraph.backends.cpu.optimizers import Rows
from nbgraph.backends.cpu.sparse import Mean
from nbgraph.backends.cuda.context import Context
from nbgraph.backends.cuda.launch import LANES, Kernel
from nbgraph.features import Sparse

_FACTORS = np.array([0, 1], np.float32)  # cuBLAS takes its scalars by address
_SHORTEST_RUN, _LONGEST_RUN = 16, 128  # entries of a sparse matrix that one warp takes
_ENOUGH_WARPS = 1 << 13
_SHORTEST_STRETCH, _MOST_STRETCHES = 256, 2048  # a stretch is the counts that one warp of a scan takes
_NONE, _NO_NODES = np.empty(0, np.float32), np.empty(0, np.int32)


class Sums(NamedTuple):
    """A batch's pushes (negated gradients), added up by row. The fields are those of the struct in rows.cuh."""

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


def multiply(
    context: Context, out: Any, left: Any, right: Any, transposed: str = "", rough: bool = False, add: bool = False
) -> None:
    """Set out = left @ right with cuBLAS, or `add` that, for matrices or stacks of them. Rows may be strided.

    `transposed` names an operand to transpose: "left" or "right". `rough` allows tensor cores, with 10 bits of
    precision.
    """
    flip_left, flip_right = transposed == "left", transposed == "right"
    rows, depth = left.shape[-2:][:: -1 if flip_left else 1]
    inner, columns = right.shape[-2:][:: -1 if flip_right else 1]
    stack = left.shape[:-2]
    if (inner, right.shape[:-2], out.shape) != (depth, stack, (*stack, rows, columns)) or len(stack) > 1:
        raise TypeError(f"Cannot multiply {left.shape} by {right.shape} into {out.shape}.")
    cublas, zero, one = cupy.cuda.cublas, _FACTORS[0:].ctypes.data, _FACTORS[1:].ctypes.data
    on_tensor_cores = rough and context.properties["major"] >= 8
    # cuBLAS reads by columns, and so sees each matrix transposed: it is asked for right' @ left'.
    product = partial(
        cublas.gemmStridedBatchedEx,
        context.blas,
        *(cublas.CUBLAS_OP_T if flip else cublas.CUBLAS_OP_N for flip in (flip_right, flip_left)),
        *(columns, rows, depth),
        *(one, *_operand(context, right), *_operand(context, left)),
        *(one if add else zero, *_operand(context, out)),
        stack[0] if stack else 1,
        cublas.CUBLAS_COMPUTE_32F_FAST_TF32 if on_tensor_cores else cublas.CUBLAS_COMPUTE_32F,
        cublas.CUBLAS_GEMM_DEFAULT,
    )
    context.submit(product, is_blas=True)


def _operand(context: Context, array: Any) -> tuple[int, int, int, int]:
    """Return an array's address, its type, and the floats from row to row and from matrix to matrix."""
    if array.dtype != np.float32 or array.strides[-1] != 4 or array.device.id != context.number:
        raise TypeError(f"An operand must be whole rows of float32 on GPU {context.number}.")
    return array.data.ptr, cupy.cuda.runtime.CUDA_R_32F, array.strides[-2] // 4, array.strides[0] // 4


class DenseKernels:
    """The GPU's version of the network operations in backends/cpu/dense.py."""

    def __init__(self, context: Context) -> None:
        self._context = context

    def matmul(self, left: Any, right: Any, out: Any, transposed: str = "") -> None:
        multiply(self._context, out, left, right, transposed)

    def add_outer_products(self, left: Any, right: Any, out: Any) -> None:
        multiply(self._context, out, left, right, "left", add=True)

    def leaky_relu(self, signs: Any, rows: Any, slope: float) -> None:
        Kernel(self._context, "dense", "leaky_relu").by_thread(rows.size, signs, rows, slope)

    def normalize_rows(self, rows: Any, factors: Any) -> None:
        Kernel(self._context, "dense", "normalize_rows").by_warp(len(rows), rows, factors)

    def normalize_rows_backward(self, units: Any, factors: Any, gradient: Any) -> None:
        Kernel(self._context, "dense", "normalize_rows_backward").by_warp(len(units), units, factors, gradient)


class SparseKernels:
    """The GPU's version of backends/cpu/sparse.py."""

    def __init__(self, context: Context) -> None:
        self._context = context

    def spmm(self, matrix: Sparse, dense: Any, out: Any, mean: Mean | None = None) -> None:
        self._context.clear(out[: len(matrix.offsets) - 1])
        self._by_runs("spmm", matrix, self._factors(matrix, mean, dense, out), dense, out)

    def add_product(self, matrix: Sparse, dense: Any, base: Any, out: Any) -> None:
        if base is None:
            self._context.clear(out)
        else:
            self._context.start_copy(out, base, self._context.stream)
        self._by_runs("spmm", matrix, _NONE, dense, out)

    def spmm_backward(self, matrix: Sparse, out_gradient: Any, gradient: Any, mean: Mean | None = None) -> None:
        factors = self._factors(matrix, mean, out_gradient, gradient)
        self._by_runs("spmm_backward", matrix, factors, out_gradient, gradient)

    def spmm_backward_values(
        self, matrix: Sparse, dense: Any, out: Any, out_gradient: Any, gradient: Any, mean: Mean | None = None
    ) -> None:
        factors = self._factors(matrix, mean, _NONE, _NONE)
        self._by_runs("spmm_backward_values", matrix, factors, dense, out, out_gradient, gradient)

    def sddmm_dot(self, matrix: Sparse, left: Any, right: Any, out: Any) -> None:
        self._by_runs("sddmm_dot", matrix, left, right, out)

    def sddmm_dot_backward(self, matrix: Sparse, *arrays: Any) -> None:
        self._by_runs("sddmm_dot_backward", matrix, *arrays)

    def _factors(self, matrix: Sparse, mean: Mean | None, dense: Any, out: Any) -> Any:
        if mean is None:
            return _NONE
        factors = self._context.empty(len(matrix.offsets) - 1)
        Kernel(self._context, "sparse", "begin_means").by_warp(len(factors), matrix, mean.own, dense, out, factors)
        return factors

    def _by_runs(self, name: str, matrix: Sparse, *arrays: Any) -> None:
        run = min(max(len(matrix.columns) // _ENOUGH_WARPS, _SHORTEST_RUN), _LONGEST_RUN)
        Kernel(self._context, "sparse", name).by_warp(-(-len(matrix.columns) // run), matrix, run, *arrays)


class Scanner:
    """Computes prefix sums on the GPU, which turn the counts of a sparse matrix's rows into its offsets."""

    def __init__(self, context: Context) -> None:
        self._context, self._sums = context, context.empty(_MOST_STRETCHES, dtype=np.int64)
        self._kernels = [Kernel(context, "sparse", name) for name in ("sum_stretches", "scan_stretches")]

    def add_up(self, counts: Any) -> None:
        """Replace int64 counts by their running totals."""
        stretch = max(_SHORTEST_STRETCH, -(-len(counts) // _MOST_STRETCHES))
        sums = self._sums[: -(-len(counts) // stretch)]
        for kernel in self._kernels:
            kernel.by_warp(len(sums), counts, stretch, sums)

    def total(self, counts: Any, most: int) -> int:
        """Call `add_up`, and return the grand total; or, while a `Replay` is recorded, its upper bound `most`."""
        self.add_up(counts)
        return most if self._context.recording else int(self._context.get(counts[len(counts) - 1 :])[0])


class NeighborSampler:
    """Makes the same draws as the CPU's sampler. The graph may lie in pinned host memory.

    In a recording, a sample's arrays have their largest possible size. Its offsets say how many draws there are, and
    its nodes are padded with ABSENT, which draws nothing as a target of the next hop.

    Scratch arrays are freed while queued kernels still use them. That is safe because memory is reused in stream order.
    """

    def __init__(self, context: Context, incoming: Adjacency, aliases: Any) -> None:
        self._context, self._graph, self._aliases = context, incoming, aliases
        self._kernel, self._scanner = partial(Kernel, context, "neighbors"), Scanner(context)
        self._claims = context.zeros(len(incoming.offsets) - 1, dtype=np.int32)
        self._max_degree = int(np.diff(context.get(incoming.offsets)).max(initial=0))

    def sample(self, targets: Any, fanout: int, draws: int, key: Any) -> Sample:
        most = min(fanout, self._max_degree) if draws == DISTINCT else fanout
        offsets, arcs = self._counted(self._graph.offsets, targets, len(targets), most, draws != DISTINCT)
        self._kernel("choose").by_thread(len(targets), self._graph, self._aliases, targets, offsets, draws, key, arcs)
        return self._renumbered(targets, offsets, arcs, self._graph.neighbors, _NO_NODES)

    def resample(self, targets: Any, candidates: Sample, chances: Any, fanout: int, key: Any) -> Sample:
        offsets, arcs = self._counted(candidates.offsets, _NO_NODES, len(targets), fanout, True)
        self._kernel("choose_by_chances").by_thread(len(targets), candidates.offsets, chances, offsets, key, arcs)
        return self._renumbered(targets, offsets, arcs, candidates.neighbors, candidates.nodes)

    def _counted(self, starts: Any, targets: Any, count: int, fanout: int, replace: bool) -> tuple[Any, Any]:
        offsets = self._context.zeros(count + 1, dtype=np.int64)
        self._kernel("count_draws").by_thread(count, starts, targets, fanout, replace, offsets)
        return offsets, self._context.empty(self._scanner.total(offsets, count * fanout), dtype=np.int64)

    def _renumbered(self, targets: Any, offsets: Any, arcs: Any, sources: Any, names: Any) -> Sample:
        context, claims, most_new = self._context, self._claims, min(len(arcs), len(self._claims))
        nodes, present = context.empty(len(targets) + most_new, dtype=np.int32), context.empty(1, dtype=np.int64)
        sample = Sample(nodes, offsets, context.empty(len(arcs), dtype=np.int32), arcs)
        ranks = context.zeros(len(arcs) + 1, dtype=np.int64)
        self._kernel("claim").by_thread(len(targets) + len(arcs), targets, sources, names, sample, claims, present)
        self._kernel("mark_firsts").by_thread(len(arcs), sample, claims, ranks)
        nodes = nodes[: len(targets) + self._scanner.total(ranks, most_new)]
        self._kernel("renumber").by_thread(len(arcs), sample, claims, ranks, present)
        self._kernel("release").by_thread(len(nodes), nodes, claims)
        return sample._replace(nodes=nodes)
