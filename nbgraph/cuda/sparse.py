"""SpMM and SDDMM on a GPU. cpu/sparse.py says what each does."""

from typing import Any

import numpy as np

from nbgraph.cpu.sparse import Mean
from nbgraph.cuda.context import Context
from nbgraph.cuda.launch import Kernel
from nbgraph.features import Sparse

_SHORTEST_RUN, _LONGEST_RUN = 16, 128  # entries for a warp
_ENOUGH_WARPS = 1 << 13
_NONE = np.empty(0, np.float32)


class SparseProducts:
    def __init__(self, context: Context) -> None:
        self._context = context

    def spmm(self, matrix: Sparse, dense: Any, out: Any, mean: Mean | None = None) -> None:
        self._context.clear(out[: len(matrix.offsets) - 1])
        self._by_runs("spmm", matrix, self._factors(matrix, mean, dense, out), dense, out)

    def add_product(self, matrix: Sparse, dense: Any, out: Any) -> None:
        self._by_runs("spmm", matrix, _NONE, dense, out)

    def spmm_backward(self, matrix: Sparse, out_gradient: Any, gradient: Any, mean: Mean | None = None) -> None:
        factors = self._factors(matrix, mean, out_gradient, gradient)
        self._by_runs("spmm_backward", matrix, factors, out_gradient, gradient)

    def spmm_backward_values(
        self, matrix: Sparse, dense: Any, out: Any, out_gradient: Any, gradient: Any, mean: Mean | None = None
    ) -> None:
        factors = self._factors(matrix, mean, _NONE, _NONE)
        self._by_runs("spmm_backward_values", matrix, factors, dense, out, out_gradient, gradient)

    def sddmm_dot(self, matrix: Sparse, *arrays: Any) -> None:
        self._by_runs("sddmm_dot", matrix, *arrays)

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
