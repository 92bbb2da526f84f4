"""Brings every feature to one scale, so that no unit of measure drowns the others."""

import numpy as np

from nbgraph.cpu.memory import padded
from nbgraph.features import Features, Matrix, Sparse, entries, sparse_from
from nbgraph.system.blocks import paced
from nbgraph.system.budget import big_array

_LEAST_SPREAD = 1e-6  # as a share of a column's mean; under it, the spread is rounding


def fit_scaling(features: Features) -> np.ndarray:
    """Return each column's centre and factor, as two rows. One of mostly zeros keeps them, and so stays sparse."""
    width, given = features.width, np.count_nonzero(features.given)
    counts, sums, squares = np.zeros((3, width))
    for _, columns, values in entries(features.matrix):
        counts += np.bincount(columns, minlength=width)
        sums += np.bincount(columns, values, width)
    centred = counts > given / 2
    centres = np.where(centred, sums / given, 0)
    for _, columns, values in entries(features.matrix):
        squares += np.bincount(columns, (values - centres[columns]) ** 2, width)
    spreads = np.sqrt((squares + (given - counts) * centres**2) / np.where(centred, given, counts.clip(1)))
    varies = spreads > _LEAST_SPREAD * np.abs(centres)
    return np.stack([centres, varies / np.where(varies, spreads, 1)])


def input_width(width: int) -> int:
    """Count the input's columns. One more holds 1 for each node with features, which gives the first layer a bias."""
    return padded(width + 1)


def scaled(features: Features, scaling: np.ndarray) -> Matrix:
    """Return the network's input. A node with no features gets zeros, which is the mean of the centred columns."""
    (centres, factors), matrix, width = scaling, features.matrix, features.width
    if not isinstance(matrix, Sparse):
        inputs = big_array((len(matrix), input_width(width)), np.float32, share=1 / 4)
        for part in paced(matrix):
            inputs[part, :width] = (matrix[part] - centres) * factors * features.given[part, None]
            inputs[part, width] = features.given[part]
        return inputs
    given, filled = np.flatnonzero(features.given), np.append(np.flatnonzero(centres), width)
    rows = np.concatenate([np.arange(len(features.given)).repeat(np.diff(matrix.offsets)), given.repeat(len(filled))])
    columns = np.concatenate([matrix.columns, np.tile(filled, len(given))])
    values = np.concatenate([matrix.values, np.tile(np.append(-centres, 1)[filled], len(given))])
    return sparse_from(len(features.given), rows, columns, values * np.append(factors, 1)[columns])
