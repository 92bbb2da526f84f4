"""The steps of refinement, on rows that stay on the GPU from the first to the last."""

from functools import partial

import numpy as np

from nbgraph.cpu.adjacency import Adjacency
from nbgraph.cpu.sparse import Mean, own_weights
from nbgraph.cuda.context import Context
from nbgraph.cuda.dense import DenseSteps
from nbgraph.cuda.launch import Kernel
from nbgraph.cuda.matmul import multiply
from nbgraph.cuda.sparse import SparseProducts
from nbgraph.features import Sparse

_RUN = 128  # rows for a thread
_BLOCK_ROWS = 1 << 15  # whose scatter is summed in float32


class Refiner:
    def __init__(self, context: Context, rows: np.ndarray, dim: int, graph: Adjacency, own_weight: float) -> None:
        self._context, self._home, self._dim = context, rows, dim
        self._kernel = partial(Kernel, context, "refinement")
        self._rows, self._spare = (context.zeros(*rows.shape) for _ in range(2))
        self._lengths = context.zeros(len(rows))
        context.copy(self._rows, rows)
        self._matrix = context.put(Sparse(*graph[:3]))
        self._mean = Mean(context.put(own_weights(graph, own_weight, slice(None))))

    def begin(self) -> None:
        self._centre()
        self._normalize()

    def mix(self, factors: np.ndarray | None) -> np.ndarray:
        if factors is not None:
            self._kernel("scale_rows").by_warp(
                len(self._rows), self._rows, self._context.upload(factors, self._lengths)
            )
        SparseProducts(self._context).spmm(self._matrix, self._rows, self._spare, self._mean)
        self._rows, self._spare = self._spare, self._rows
        self._normalize()
        self._centre()
        return self._scatter() / len(self._rows)

    def _normalize(self) -> None:
        DenseSteps(self._context).normalize_rows(self._rows, self._lengths)

    def _centre(self) -> None:
        rows, sums = self._rows, self._context.zeros(self._rows.shape[1], dtype=np.float64)
        self._kernel("sum_columns").by_thread(-(-len(rows) // _RUN) * rows.shape[1], rows, _RUN, sums)
        if len(rows) > 1:
            self._kernel("subtract_means").by_warp(len(rows), rows, sums)

    def _scatter(self) -> np.ndarray:
        part, total = self._context.zeros(self._dim, self._dim), np.zeros((self._dim, self._dim))
        for first in range(0, len(self._rows), _BLOCK_ROWS):
            block = self._rows[first : first + _BLOCK_ROWS, : self._dim]
            multiply(self._context, part, block, block, "left")
            total += self._context.get(part)
        return total

    def transform(self, matrix: np.ndarray) -> None:
        on_device = self._context.upload(matrix)
        multiply(self._context, self._spare[:, : self._dim], self._rows[:, : self._dim], on_device)
        self._rows, self._spare = self._spare, self._rows

    def finish(self) -> None:
        self._context.copy(self._home, self._rows)
