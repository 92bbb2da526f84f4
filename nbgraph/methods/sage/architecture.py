"""The shape and initial weights of GraphSAGE's network, and the standardisation of its input features."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from nbgraph.backends.cpu.memory import padded
from nbgraph.features import Features, Matrix, Sparse, sparse_from
from nbgraph.methods.sage.options import SageOptions
from nbgraph.system.blocks import row_blocks
from nbgraph.system.budget import big_array

ROWS = "network_rows"  # the name of the network's table among the shared parameters
OWN_AXES, OWN_DIRECTIONS = "own_axes", "own_directions"  # from inputs to components, and from those into a vector
SLOPE = 0.5  # of the leaky ReLU
OWN_WEIGHT = 2.5  # in a layer's mean, a node counts as so many of its neighbours
SHARPNESS = 2.0  # PASS's logits are cosines times this. It is small, so that every neighbour keeps some chance
# Of the initial weights. Outputs are normalised, so a matrix's scale matters only relative to the learning rate: the
# smaller it is, the sooner training overwrites its random start.
_INPUT_SCALE, _POLICY_SCALE = 0.05, 0.15


@dataclass(frozen=True)
class Shape:
    """The network's dimensions. One table stacks the layers' weight matrices, then the PASS sampler's if it is used."""

    width: int  # of the features
    dim: int
    fanouts: tuple[int, ...]  # by hop from the batch, so the first belongs to the last layer
    sampler: str

    @classmethod
    def of(cls, options: SageOptions, width: int) -> "Shape":
        return cls(width, options.dim, tuple(map(int, options.fanouts.split(","))), options.sampler)

    @property
    def heights(self) -> list[int]:
        """The number of rows in each layer's matrix, and then in PASS's. Rows that multiply padding stay zero."""
        inputs = input_width(self.width)
        return [inputs, *[padded(self.dim)] * (len(self.fanouts) - 1), inputs * (self.sampler == "pass")]

    def split(self, rows: Any) -> tuple[list[Any], Any]:
        """Return views of the layers' matrices in a table, and of PASS's matrix."""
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


def input_width(width: int) -> int:
    """Return the padded width of the input. An extra column is 1 for nodes with features, and acts as a bias."""
    return padded(width + 1)


def scaled(features: Features, scaling: np.ndarray) -> Matrix:
    """Standardise the features and add the bias column. A featureless node gets zeros: the centred columns' mean."""
    (centres, factors), matrix, width = scaling, features.matrix, features.width
    if not isinstance(matrix, Sparse):
        inputs = big_array((len(matrix), input_width(width)), np.float32, share=1 / 4)
        for part in row_blocks(matrix):
            inputs[part, :width] = (matrix[part] - centres) * factors * features.given[part, None]
            inputs[part, width] = features.given[part]
        return inputs
    given, filled = np.flatnonzero(features.given), np.append(np.flatnonzero(centres), width)
    rows = np.concatenate([np.arange(len(features.given)).repeat(np.diff(matrix.offsets)), given.repeat(len(filled))])
    columns = np.concatenate([matrix.columns, np.tile(filled, len(given))])
    values = np.concatenate([matrix.values, np.tile(np.append(-centres, 1)[filled], len(given))])
    return sparse_from(len(features.given), rows, columns, values * np.append(factors, 1)[columns])
