"""The network's shape, and where each of its matrices lies among one table of rows.

Brings every feature to one scale, so that no unit of measure drowns the others.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from nbgraph.backends.cpu.memory import padded
from nbgraph.features import Features, Matrix, Sparse, entries, sparse_from
from nbgraph.methods.sage.options import SageOptions
from nbgraph.system.blocks import paced
from nbgraph.system.budget import big_array

ROWS = "network_rows"  # among the shared parameters
SLOPE = 0.5  # of the leaky ReLU
OWN_WEIGHT = 2.5  # a node counts as so many of its neighbours
SHARPNESS = 2.0  # PASS's log chances are its cosines times this, so no neighbour's chance falls to nothing
# The vectors have length 1, so only a matrix's size beside the learning rate matters. A small first one soon forgets
# its random start.
_INPUT_SCALE, _POLICY_SCALE = 0.05, 0.15

_LEAST_SPREAD = 1e-6  # as a share of a column's mean; under it, the spread is rounding


@dataclass(frozen=True)
class Shape:
    width: int  # of the features
    dim: int
    fanouts: tuple[int, ...]  # the first is of the batch's own nodes, and so of the last layer
    sampler: str

    @classmethod
    def of(cls, options: SageOptions, width: int) -> "Shape":
        return cls(width, options.dim, tuple(map(int, options.fanouts.split(","))), options.sampler)

    @property
    def heights(self) -> list[int]:
        """The rows of each layer's matrix, and then of PASS's. Rows that face padding stay at zero."""
        inputs = input_width(self.width)
        return [inputs, *[padded(self.dim)] * (len(self.fanouts) - 1), inputs * (self.sampler == "pass")]

    def split(self, rows: Any) -> tuple[list[Any], Any]:
        """Return views of the layers' matrices, and of PASS's."""
        stops = np.cumsum(self.heights).tolist()
        *layers, policy = (rows[stop - height : stop] for stop, height in zip(stops, self.heights, strict=True))
        return layers, policy

    def initialize(self, rows: np.ndarray, seed: int) -> None:
        random, dim = np.random.default_rng(seed), self.dim
        (first, *later), policy = self.split(rows)
        for matrix in later:
            matrix[:dim, :dim] = np.linalg.qr(random.standard_normal((dim, dim)))[0]
        for matrix, scale in [(first[: self.width + 1], _INPUT_SCALE), (policy[: self.width + 1], _POLICY_SCALE)]:
            matrix[:, :dim] = random.standard_normal((len(matrix), dim), np.float32) * (scale / dim**0.5)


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
