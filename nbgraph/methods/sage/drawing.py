"""How a layer chooses its neighbours: by a fixed rule, or by PASS's learned one (Yoon et al., KDD 2021)."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from nbgraph.cpu.memory import padded
from nbgraph.cpu.neighbors import DISTINCT, Sample
from nbgraph.devices.protocol import Device, NeighborSampler, Varying
from nbgraph.features import Sparse
from nbgraph.methods.sage.inputs import Inputs
from nbgraph.methods.sage.weights import SHARPNESS

CANDIDATES = 4  # for each of PASS's draws, taken uniformly, so that it too costs by the fan-out and not the degree


class Policy:
    """One layer's policy: a neighbour's chance grows with the cosine of the two nodes' projected features."""

    def __init__(self, device: Device, inputs: Inputs, dim: int, most_nodes: int, most_arcs: int) -> None:
        self._device, self._inputs = device, inputs
        self._units, self._pushes = (device.zeros(most_nodes, padded(dim)) for _ in range(2))
        self._factors = device.zeros(most_nodes)
        self._chances, self._score_pushes = (device.zeros(most_arcs) for _ in range(2))

    def draw(
        self, sampler: NeighborSampler, matrix: Any, targets: Any, fanout: int, pairs: int, keys: Sequence[Varying]
    ) -> Sample:
        """Draw candidates by one key, and among them by the other."""
        device = self._device
        candidates = sampler.sample(targets, CANDIDATES * fanout, DISTINCT, keys[0])
        self._candidates = candidates = candidates._replace(nodes=candidates.nodes[: len(self._units)])
        units, chances = self._units[: len(candidates.nodes)], self._chances[: len(candidates.neighbors)]
        self._inputs.take(candidates.nodes)
        self._inputs.project(matrix, units)
        device.dense.normalize_rows(units, self._factors)
        device.sparse.sddmm_dot(pattern_of(candidates), units, units, chances)
        device.layers.softmax_draws(candidates, pairs, SHARPNESS, chances)
        return sampler.resample(targets, candidates, chances, fanout, keys[1])

    def learn(self, drawn: Sample, gains: Any, matrix_pushes: Any) -> None:
        """Push the matrix. `gains` says for each draw how fast the loss would fall if it weighed more."""
        device, candidates = self._device, self._candidates
        units, pushes = self._units[: len(candidates.nodes)], self._pushes[: len(candidates.nodes)]
        device.layers.reinforce(candidates.offsets, self._chances, drawn, gains, SHARPNESS, self._score_pushes)
        device.clear(pushes)
        device.sparse.sddmm_dot_backward(pattern_of(candidates), units, units, self._score_pushes, pushes, pushes)
        device.dense.normalize_rows_backward(units, self._factors, pushes)
        self._inputs.project_backward(pushes, matrix_pushes)


def pattern_of(sample: Sample) -> Sparse:
    return Sparse(sample.offsets, sample.neighbors, np.empty(0, np.float32))
