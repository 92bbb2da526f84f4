"""Some nodes' features times a matrix, whether the features are dense or sparse."""

from typing import Any

import numpy as np

from nbgraph.devices.protocol import Device, Varying
from nbgraph.features import Sparse


class Inputs:
    """Holds the features of up to `most` nodes at a time, of which some may be `repeats` of others."""

    def __init__(self, device: Device, features: Any, most: int, repeats: int = 0) -> None:
        self._device, self._features = device, features
        self.are_sparse = isinstance(features, Sparse)
        self._dense = device.zeros(most, 0 if self.are_sparse else features.shape[1])
        if self.are_sparse:
            lengths = np.sort(np.diff(device.get(features.offsets)))
            self._most_entries = int(lengths[-most:].sum() + repeats * lengths[-1])

    def take(self, nodes: Any, dropped: int = 0, key: Varying = 0) -> Any:
        if self.are_sparse:
            self._taken = self._device.layers.take_sparse(self._features, nodes, dropped, key, self._most_entries)
        else:
            self._taken = self._dense[: len(nodes)]
            self._device.layers.take_dense(self._features, nodes, dropped, key, self._taken)
        return self._taken

    def project(self, matrix: Any, out: Any) -> None:
        multiply = self._device.sparse.spmm if self.are_sparse else self._device.dense.matmul
        multiply(self._taken, matrix, out)

    def project_backward(self, out_pushes: Any, pushes: Any) -> None:
        """Add to the matrix's pushes."""
        if self.are_sparse:
            self._device.sparse.spmm_backward(self._taken, out_pushes, pushes)
        else:
            self._device.dense.add_outer_products(self._taken, out_pushes, pushes)
