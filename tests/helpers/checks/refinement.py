"""Checks of the kernels for refinement."""

import numpy as np

from helpers import twins
from helpers.graphs import communities
from nbgraph.backends.cpu.adjacency import build_adjacency
from nbgraph.backends.cpu.memory import zeros
from nbgraph.methods.walks.refinement import refine

GRAPH = communities()


def check_refinement(device, lines=None, joined=1):
    rows, rounds = zeros(GRAPH.node_count, 16), 10
    rows[:, :6] = np.random.default_rng(0).normal(1, size=(len(rows), 6))
    matrix = twins.dense_adjacency(GRAPH, False)
    degrees = (matrix > 0).sum(axis=1)
    matrix += np.diag(1.1 * matrix.sum(axis=1) / degrees)

    def unit(x):
        return x / np.linalg.norm(x, axis=1, keepdims=True)

    power = min(0.0028 * (degrees.mean() - 1) * rounds**0.5, 0.15)
    expected = unit(rows[:, :6] - rows[:, :6].mean(axis=0))
    owed = np.eye(6)  # the whitening that is yet to be applied
    for done in range(rounds):
        expected = unit(matrix @ (expected * degrees[:, None] if done < rounds - 8 else expected))
        expected -= expected.mean(axis=0)
        _, spreads, axes = np.linalg.svd(expected @ owed, full_matrices=False)
        owed = owed @ axes.T * (spreads**2 / len(rows)) ** -power
        if (rounds - 1 - done) % joined == 0:
            expected, owed = expected @ owed, np.eye(6)
    refine(rows, 6, build_adjacency(GRAPH, False), rounds, device, lines=lines, threads=2)
    # The error is that of rounding to int16. Strips round twice, and joined whitening amplifies it more.
    np.testing.assert_allclose(rows @ rows.T, expected @ expected.T, atol=3e-4 if lines else 1e-4 * joined)
