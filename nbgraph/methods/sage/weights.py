"""The network's shape, and where each of its matrices lies among one table of rows."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from nbgraph.cpu.memory import padded
from nbgraph.methods.sage.options import SageOptions
from nbgraph.methods.sage.scaling import input_width

ROWS = "network_rows"  # among the shared parameters
SLOPE = 0.5  # of the leaky ReLU
OWN_WEIGHT = 2.5  # a node counts as so many of its neighbours
SHARPNESS = 2.0  # PASS's log chances are its cosines times this, so no neighbour's chance falls to nothing
# The vectors have length 1, so only a matrix's size beside the learning rate matters. A small first one soon forgets
# its random start.
_INPUT_SCALE, _POLICY_SCALE = 0.05, 0.15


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
