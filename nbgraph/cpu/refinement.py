"""The steps of refinement, in place, with threads that each take a block of rows."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor
from contextvars import copy_context
from functools import partial
from typing import Any

import numpy as np

from nbgraph.cpu.adjacency import Adjacency, node_slices
from nbgraph.cpu.memory import LINE, zeros
from nbgraph.cpu.sparse import Mean, own_weights, spmm
from nbgraph.features import Sparse
from nbgraph.system.blocks import blocks, normalize
from nbgraph.system.budget import hand_back

_BLOCK_FLOATS = 1 << 19


class Refiner:
    """The only copy of the rows is a strip of their columns, so many cache `lines` wide."""

    def __init__(
        self, padded_rows: np.ndarray, dim: int, graph: Adjacency, own_weight: float, lines: int, pool: Executor
    ) -> None:
        self._padded_rows, self._rows, self._pool = padded_rows, padded_rows[:, :dim], pool
        self._graph, self._own_weight = graph, own_weight
        self._strip = zeros(len(padded_rows), lines * LINE)
        self._blocks = blocks(self._rows, max(_BLOCK_FLOATS, dim * dim // 4))

    def normalize(self) -> None:
        self._do(lambda part: normalize(self._rows[part]))

    def centre(self) -> None:
        rows = self._rows
        if len(rows) > 1:
            mean = np.float32(self._sum(lambda part: rows[part].sum(axis=0)) / len(rows))
            self._do(lambda part: np.subtract(rows[part], mean, out=rows[part]))

    def scale(self, factors: np.ndarray) -> None:
        self._do(lambda part: np.multiply(self._rows[part], factors[part, None], out=self._rows[part]))

    def mix(self) -> None:
        """Replace each row by a weighted mean of its neighbours and itself, which counts as `own_weight` of them."""
        width = self._strip.shape[1]
        for first in range(0, self._padded_rows.shape[1], width):
            columns = self._padded_rows[:, first : first + width]
            strip = self._strip.ravel()[: columns.size].reshape(columns.shape)
            self._do(lambda part, strip=strip, columns=columns: np.copyto(strip[part], columns[part]))
            self._do(partial(self._mix, strip, columns), node_slices(self._graph.offsets, 8 * _BLOCK_FLOATS // width))

    def _mix(self, strip: np.ndarray, out: np.ndarray, nodes: tuple[int, int]) -> None:
        graph, (first, last) = self._graph, nodes
        matrix = Sparse(graph.offsets[first : last + 1], graph.neighbors, graph.weights)
        spmm(matrix, strip, out[first:], Mean(own_weights(graph, self._own_weight, slice(first, last))), first)

    def scatter(self) -> np.ndarray:
        return self._sum(lambda part: self._rows[part].T @ self._rows[part])

    def transform(self, matrix: np.ndarray) -> None:
        self._do(lambda part: np.copyto(self._rows[part], self._rows[part] @ matrix))

    def finish(self) -> None:
        """Do nothing, since the rows were refined in place."""

    def _sum(self, term: Callable[[slice], np.ndarray]) -> Any:
        return sum(each.astype(np.float64) for each in self._each(term, self._blocks))

    def _do(self, step: Callable[..., Any], parts: Sequence[Any] | None = None) -> None:
        for _ in self._each(step, parts or self._blocks):
            pass

    def _each(self, step: Callable[..., Any], parts: Sequence[Any]) -> Iterator[Any]:
        context = copy_context()  # which holds the memory budget

        def take(part: Any) -> Any:
            context.copy().run(hand_back)
            return step(part)

        return self._pool.map(take, parts) if len(parts) > 1 else map(take, parts)
