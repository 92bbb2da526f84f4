"""What a network does to whole matrices, on a GPU. cpu/dense.py says what each does."""

from typing import Any

from nbgraph.cuda.context import Context
from nbgraph.cuda.launch import Kernel
from nbgraph.cuda.matmul import multiply


class DenseSteps:
    def __init__(self, context: Context) -> None:
        self._context = context

    def matmul(self, left: Any, right: Any, out: Any, turned: str = "") -> None:
        multiply(self._context, out, left, right, turned)

    def add_outer_products(self, left: Any, right: Any, out: Any) -> None:
        multiply(self._context, out, left, right, "left", add=True)

    def leaky_relu(self, signs: Any, rows: Any, slope: float) -> None:
        Kernel(self._context, "dense", "leaky_relu").by_thread(rows.size, signs, rows, slope)

    def normalize_rows(self, rows: Any, factors: Any) -> None:
        Kernel(self._context, "dense", "normalize_rows").by_warp(len(rows), rows, factors)

    def normalize_rows_backward(self, units: Any, factors: Any, gradient: Any) -> None:
        Kernel(self._context, "dense", "normalize_rows_backward").by_warp(len(units), units, factors, gradient)
