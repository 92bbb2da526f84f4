"""A step over the whole graph, on a GPU. cpu/propagation.py says what each method does."""

from functools import partial
from typing import Any

import numpy as np

from nbgraph.cpu.optimizers import Rows
from nbgraph.cpu.propagation import Batch
from nbgraph.cuda.context import Context
from nbgraph.cuda.dense import DenseSteps
from nbgraph.cuda.launch import Kernel
from nbgraph.cuda.matmul import multiply
from nbgraph.cuda.sparse import SparseProducts
from nbgraph.features import Sparse


class Propagator:
    def __init__(self, context: Context, threads: int) -> None:
        self._context, self._sparse, dense = context, SparseProducts(context), DenseSteps(context)
        self.normalize, self.normalize_backward = dense.normalize_rows, dense.normalize_rows_backward
        kernel, self._total = partial(Kernel, context, "propagation"), context.zeros(1, dtype=np.float64)
        self._take, self._add, self._softmax = kernel("take_rows"), kernel("add_rows"), kernel("softmax_lines")
        self._products, self._step = kernel("sum_of_products"), Kernel(context, "optimizers", "step_all")

    def propagate(self, matrix: Sparse, dense: Any, base: Any, out: Any) -> None:
        self._context.clear(out) if base is None else self.copy(base, out)
        self._sparse.add_product(matrix, dense, out)

    def copy(self, rows: Any, out: Any) -> None:
        self._context.start_copy(out, rows, self._context.stream)

    def sum_of_products(self, left: Any, right: Any) -> float:
        self._products.by_warp(len(left), left, right, self._total)
        return self._context.take(self._total)[0]

    def groups_at_once(self, rows: int, negatives: int, floats: int) -> int:
        return max(1, int(self._context.work_bytes / 2 / (4 * negatives * (rows + 2 * floats))))

    def push_denominators(self, units: Any, batch: Batch, sharpness: float, pushes: Any) -> float:
        context, (groups, rows), count, floats = (
            self._context,
            batch.weights.shape,
            len(batch.negatives[0]),
            units.shape[1],
        )
        chosen, weights = context.put(batch.negatives), context.put(batch.weights.ravel())
        taken, given = (context.zeros(groups * count, floats) for _ in range(2))
        scores, block = context.zeros(groups * rows, count), slice(batch.first, batch.first + groups * rows)

        def stack(matrix: Any) -> Any:
            return matrix.reshape(groups, len(matrix) // groups, matrix.shape[1])

        self._take.by_warp(len(taken), units, chosen, taken)
        multiply(context, stack(scores), stack(units[block]), stack(taken), "right", rough=True)
        self._softmax.by_warp(len(scores), scores, weights, chosen, batch.first, sharpness, self._total)
        multiply(context, stack(pushes[block]), stack(scores), stack(taken), rough=True, add=True)
        multiply(context, stack(given), stack(scores), stack(units[block]), "left", rough=True)
        self._add.by_warp(len(given), pushes, chosen, given)
        return context.take(self._total)[0]

    def step(self, rows: Rows, pushes: Any, rate: float) -> None:
        self._step.by_warp(len(pushes), rows, pushes, rate)
