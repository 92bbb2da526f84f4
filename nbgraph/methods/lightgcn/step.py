"""One training step of LightGCN over the whole graph: its sparse matrices, its loss, and the push on every row.

A *push* is a negated gradient. Each arc u -> v adds log(sum of exp(cos(u, w) / t)) - cos(u, v) / t to the loss, where t
is the temperature and w is any node of v's type. The sum is estimated from negatives. It depends only on u, so it is
computed once a node and weighed by degree. The second terms of all the arcs are one sparse product.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator

from nbgraph.backends.cpu.adjacency import arc_array
from nbgraph.backends.cpu.links import Choice, Links, by_nodes
from nbgraph.backends.cpu.memory import zeros
from nbgraph.backends.device import Array
from nbgraph.features import Sparse
from nbgraph.methods.lightgcn.cpu import Batch, Propagator, Strata, copy_chosen, count_chosen
from nbgraph.methods.lightgcn.options import LightGcnOptions
from nbgraph.system.blocks import slices
from nbgraph.system.budget import big_array
from nbgraph.system.parallel import Parallel

_FEWEST_ROWS, _MOST_ROWS = 96, 480  # in a group that shares its negatives


class Chooser:
    """Makes the sparse matrix A of the links that a `Choice` selects. Each call overwrites the last one's result.

    If `normalized`, the matrix is D^-1/2 A D^-1/2, where D holds the degrees among the chosen links.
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
    for hop in range(hops):  # by Horner's rule, alternating the two arrays so that the last hop lands in `out`
        into, other = (out, spare) if (hops - hop) % 2 else (spare, out)
        kernels.propagate(matrix, other if hop else rows, rows, into)


def host_zeros(in_memory: bool, *shape: int, dtype: Any = np.float32) -> np.ndarray:
    """Allocate zeros in memory, or else in a scratch file."""
    return zeros(*shape, dtype=dtype) if in_memory else big_array(shape, dtype, share=0)


class Workspace(NamedTuple):
    """A step's scratch arrays on the device: a normalising factor for each node, and three matrices like its rows."""

    factors: Array
    vectors: Array
    pushes: Array
    spare: Array


class Edges(NamedTuple):
    """The sparse matrices of one training step: the edges to propagate over, and the edges to predict."""

    known: Sparse  # on the device: the normalised links that the vectors are propagated over
    wanted: Sparse  # on the device: the links to predict
    kinds: list[tuple[range, range]]  # the rows of each pair of node types that edges join, in both orders


def push_rows(
    kernels: Propagator, options: LightGcnOptions, edges: Edges, rows: Array, work: Workspace, random: Generator
) -> None:
    """Run the forward and backward passes. The loss is added to the kernels' totals, and each row's negated gradient,
    times half the temperature, is left in `work.vectors`.
    """
    factors, vectors, pushes, spare = work
    sharpness = 1 / options.temperature
    sum_of_hops(kernels, edges.known, options.hops, rows, spare, vectors)
    kernels.normalize(vectors, factors)
    kernels.propagate(edges.wanted, vectors, None, pushes)
    kernels.add_to_loss(vectors, pushes, -sharpness)
    for anchors, targets in edges.kinds:
        for batch in batches(kernels, edges.wanted, anchors, targets, int(options.negatives), rows.shape[1], random):
            kernels.push_denominators(vectors, batch, sharpness, pushes)
    kernels.normalize_backward(vectors, factors, pushes)
    sum_of_hops(kernels, edges.known, options.hops, pushes, spare, vectors)


def batches(
    kernels: Propagator, wanted: Sparse, anchors: range, targets: range, negatives: int, floats: int, random: Generator
) -> Iterator[Batch]:
    """Yield batches of the source rows `anchors`, in groups small enough for each target to be some group's negative.

    The targets are rotated by a random offset and cut into as many strata as a group has negatives. Each group takes
    the next node of every stratum. So draws are uniform with little variance, and consecutive groups read adjacent
    rows.
    """
    count = min(negatives, len(targets))
    size = min(max(len(anchors) * count // len(targets), _FEWEST_ROWS), _MOST_ROWS, len(anchors))
    bounds = np.arange(count + 1) * len(targets) // count
    starts, places = bounds[:-1] + random.integers(len(targets)), random.integers(1 << 30, size=count)
    strata = Strata(targets, np.array([starts, np.diff(bounds), places], np.int64))
    whole, rest = divmod(len(anchors), size)
    parts = [(part, size) for part in slices(whole, kernels.groups_at_once(size, count, floats))]
    for part, rows in parts + [(slice(whole, whole + 1), rest)] * (rest > 0):
        yield kernels.batch(wanted, strata, range(part.start, part.stop), anchors.start + part.start * size, rows)
