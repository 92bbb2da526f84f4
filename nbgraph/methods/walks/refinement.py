"""Refinement: rounds of averaging each vector with its neighbours', and whitening so that they do not collapse."""

import numpy as np

from nbgraph.backends.cpu.adjacency import Adjacency
from nbgraph.backends.device import Device
from nbgraph.methods.walks.cpu.refinement import Refiner
from nbgraph.system.budget import in_memory
from nbgraph.system.console import log
from nbgraph.system.parallel import one_blas_thread

# A node's own vector counts as so many neighbours. At exactly 1, the nodes of a clique would all become one vector.
_OWN_WEIGHT = 1.1
# Whitening divides each axis by a power of its variance; 0.5 would leave them all alike. The power follows how fast the
# vectors collapse, which grows with the degree and the rounds. Any more amplifies noise, which few labels cannot undo.
_WHITENING_RATE, _MOST_WHITENING = 0.0028, 0.15
_SMALLEST_VARIANCE = 1e-6  # as a share of the largest; an axis below it holds only rounding errors
# A hub's vector is the best trained, so the first rounds weigh neighbours by degree. Unweighted rounds must follow.
_MOST_HUB_ROUNDS = _FEWEST_PLAIN_ROUNDS = 8
# Whitening commutes with averaging, so on a large graph the matrices of two to four rounds are applied as one. Between
# those, a row is normalised by its unwhitened length, which costs quality once their powers add up to more than this.
_JOINED_WHITENING, _MOST_JOINED, _MANY_ROWS = 0.31, 4, 1 << 16
_MOST_SCATTER_FLOATS = 1 << 24  # in the covariance matrices that the threads hold at once


def refine(
    padded_rows: np.ndarray, dim: int, graph: Adjacency, rounds: int, device: Device, lines: int | None, threads: int
) -> None:
    """Refine the rows in place. If they lie in a file, the CPU copies `lines` cache lines of every row at a time."""
    rows = None
    if not device.on_host and in_memory(graph.neighbors):
        from nbgraph.methods.walks.cuda import refiner_on

        rows = refiner_on(device, padded_rows, dim, graph, _OWN_WEIGHT)
    if rows is None and not device.on_host:
        log.info("Refining on the CPU, since the GPU has no room for the graph and the vectors twice.")
    threads = min(threads, 1 + _MOST_SCATTER_FLOATS // dim**2)
    degrees = np.diff(graph.offsets).astype(np.float32)
    branching = int(graph.offsets[-1]) / (np.count_nonzero(degrees) or 1) - 1  # the mean degree, less the way back
    whitening = min(_WHITENING_RATE * branching * rounds**0.5, _MOST_WHITENING)
    degrees.clip(1, out=degrees)
    joined = int(_JOINED_WHITENING / max(whitening, _JOINED_WHITENING / _MOST_JOINED))
    # BLAS's own threads would spin between its calls, on the cores that the other steps need.
    with one_blas_thread():
        rows = rows or Refiner(padded_rows, dim, graph, _OWN_WEIGHT, lines, threads)
        rows.begin()
        matrix, period = np.eye(dim), 1 if len(padded_rows) <= _MANY_ROWS else joined
        for done in range(rounds):
            by_degree = done < min(_MOST_HUB_ROUNDS, rounds - _FEWEST_PLAIN_ROUNDS)
            variances, axes = np.linalg.eigh(matrix.T @ rows.mix(degrees if by_degree else None) @ matrix)
            if variances[-1] > 0:  # turn to the principal axes, largest first
                scales = np.maximum(variances, _SMALLEST_VARIANCE * variances[-1]) ** -whitening
                matrix = matrix @ (axes * scales)[:, ::-1]
            if (rounds - 1 - done) % period == 0:
                rows.transform(matrix.astype(np.float32))
                matrix = np.eye(dim)
        rows.finish()
