"""LightGCN's kernels on a GPU. The methods of `Propagator` are documented in methods/lightgcn/cpu.py."""

from functools import partial
from typing import Any

import numpy as np

from nbgraph.backends.cpu.links import Choice, Links
from nbgraph.backends.cpu.optimizers import Rows
from nbgraph.backends.cuda.context import Context, Scratch
from nbgraph.backends.cuda.launch import Kernel
from nbgraph.backends.cuda.launchers import DenseKernels, Scanner, SparseKernels, multiply
from nbgraph.features import Sparse
from nbgraph.methods.lightgcn.cpu import Batch, Strata


class Propagator:
    def __init__(self, context: Context, threads: int) -> None:
        self._context, self._dense, self._sparse = context, DenseKernels(context), SparseKernels(context)
        kernel, self._totals = partial(Kernel, context, "lightgcn"), context.zeros(2, dtype=np.float64)
        self._take, self._add, self._softmax = kernel("take_rows"), kernel("add_rows"), kernel("softmax_rows")
        self._products, self._step = kernel("sum_of_products"), Kernel(context, "optimizers", "step_all")
        self._draw, self._weigh, self._scratch = kernel("draw_from_strata"), kernel("weigh_range"), Scratch(context)

    def propagate(self, matrix: Sparse, dense: Any, base: Any, out: Any) -> None:
        self._sparse.add_product(matrix, dense, base, out)

    def copy(self, rows: Any, out: Any) -> None:
        self._context.start_copy(out, rows, self._context.stream)

    def normalize(self, rows: Any, factors: Any) -> None:
        self._dense.normalize_rows(rows, factors)

    def normalize_backward(self, units: Any, factors: Any, pushes: Any) -> None:
        self._dense.normalize_rows_backward(units, factors, pushes)

    def add_to_loss(self, left: Any, right: Any, factor: float) -> None:
        self._products.by_warp(len(left), left, right, factor, self._totals)

    def take_totals(self) -> list[float]:
        return self._context.take(self._totals)

    def groups_at_once(self, rows: int, negatives: int, floats: int) -> int:
        return max(1, int(self._context.work_bytes / 2 / (4 * negatives * (rows + 2 * floats))))

    def batch(self, wanted: Sparse, strata: Strata, groups: range, first: int, rows: int) -> Batch:
        targets, table = strata.targets, self._scratch.upload("strata", strata.table)
        weights = self._scratch("weights", len(groups), rows)
        negatives = self._scratch("negatives", len(groups), table.shape[1], dtype=np.int32)
        self._draw.by_thread(negatives.size, table, targets.start, targets.stop, groups.start, negatives)
        self._weigh.by_warp(weights.size, wanted, first, targets.start, targets.stop, weights)
        return Batch(first, weights, negatives, len(targets))

    def push_denominators(self, units: Any, batch: Batch, sharpness: float, pushes: Any) -> None:
        context, chosen, (groups, rows) = self._context, batch.negatives, batch.weights.shape
        gathered, negative_pushes = (self._scratch(name, chosen.size, units.shape[1]) for name in ("rows", "pushes"))
        scores = self._scratch("scores", groups * rows, chosen.shape[1])
        block = slice(batch.first, batch.first + groups * rows)

        def stack(matrix: Any) -> Any:
            return matrix.reshape(groups, len(matrix) // groups, matrix.shape[1])

        self._take.by_warp(len(gathered), units, chosen, gathered)
        multiply(context, stack(scores), stack(units[block]), stack(gathered), "right", rough=True)
        self._softmax.by_warp(len(scores), scores, batch, sharpness, self._totals)
        multiply(context, stack(pushes[block]), stack(scores), stack(gathered), rough=True, add=True)
        multiply(context, stack(negative_pushes), stack(scores), stack(units[block]), "left", rough=True)
        self._add.by_warp(len(negative_pushes), pushes, chosen, negative_pushes)

    def step(self, rows: Rows, pushes: Any, rate: float) -> None:
        self._step.by_warp(len(pushes), rows, pushes, rate)


class LinkChooser:
    """Does the work of step.py's `Chooser` on the GPU, so that edge dropout needs no uploads.

    It keeps one plain and one normalised matrix, and each call overwrites one of them.
    """

    def __init__(self, context: Any, links: Links) -> None:
        nodes, arcs, keep = len(links.offsets) - 1, len(links.neighbors), context.kept_zeros
        self._matrices = [
            Sparse(keep(nodes + 1, dtype=np.int64), keep(arcs, dtype=np.int32), keep(values))
            for values in (len(links.weights), arcs)
        ]
        self._links, self._scales, self._scanner = context.put(links), keep(nodes), Scanner(context)
        self._count, self._copy = (Kernel(context, "lightgcn", name) for name in ("count_chosen", "copy_chosen"))

    def choose(self, choice: Choice, normalized: bool) -> Sparse:
        matrix, nodes = self._matrices[normalized], len(self._scales)
        self._count.by_warp(nodes, self._links, choice, normalized, matrix.offsets, self._scales)
        self._scanner.add_up(matrix.offsets)
        self._copy.by_warp(nodes, self._links, choice, self._scales, matrix)
        return matrix
