"""The sparse matrices that a step multiplies by, and the product that turns rows into vectors."""

from typing import Any

import numpy as np

from nbgraph.cpu.links import Choice, Links, copy_chosen, count_chosen
from nbgraph.cpu.memory import zeros
from nbgraph.devices.protocol import Array, Propagator
from nbgraph.evaluation.links import arc_array, by_nodes
from nbgraph.features import Sparse
from nbgraph.system.budget import big_array
from nbgraph.system.parallel import Parallel


class Chooser:
    """Makes a matrix of some links, in arrays that the next one takes over.

    If `normalized` it is D^-1/2 A D^-1/2, by the degrees among the chosen links; otherwise A itself.
    """

    def __init__(self, links: Links, parallel: Parallel, normalized: bool) -> None:
        self._links, self._parallel, self._normalized, arcs = links, parallel, normalized, len(links.neighbors)
        values = arc_array(arcs if normalized else len(links.weights), np.float32)
        self._matrix = Sparse(np.zeros(len(links.offsets), np.int64), arc_array(arcs, np.int32), values)

    def choose(self, choice: Choice) -> Sparse:
        offsets, columns, values = self._matrix
        totals = np.empty(len(offsets) - 1, np.float32)
        by_nodes(self._links, self._parallel, count_chosen, choice, offsets[1:], totals)
        np.cumsum(offsets, out=offsets)
        scales = np.where(totals > 0, totals, 1) ** np.float32(-0.5 * self._normalized)
        matrix = Sparse(offsets, columns[: offsets[-1]], values[: offsets[-1]])
        by_nodes(self._links, self._parallel, copy_chosen, choice, scales, matrix)
        return matrix


def sum_of_hops(kernels: Propagator, matrix: Sparse, hops: int, rows: Array, spare: Array, out: Array) -> None:
    """Set out = (I + M + ... + M^hops) @ rows. M is symmetric, so this is also its own backward pass."""
    if not hops:
        kernels.copy(rows, out)
    for hop in range(hops):  # by Horner's rule, turn about, so that the last hop lands in `out`
        into, other = (out, spare) if (hops - hop) % 2 else (spare, out)
        kernels.propagate(matrix, other if hop else rows, rows, into)


def host_zeros(in_memory: bool, *shape: int, dtype: Any = np.float32) -> np.ndarray:
    return zeros(*shape, dtype=dtype) if in_memory else big_array(shape, dtype, share=0)
