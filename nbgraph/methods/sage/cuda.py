"""GraphSAGE's kernels on a GPU. methods/sage/cpu.py documents them."""

from functools import partial
from typing import Any

import numpy as np

from nbgraph.backends.cpu.adjacency import Adjacency
from nbgraph.backends.cpu.neighbors import Sample
from nbgraph.backends.cuda.context import Context
from nbgraph.backends.cuda.launch import Kernel
from nbgraph.backends.cuda.launchers import DenseKernels, Scanner, SparseKernels, Sums
from nbgraph.features import Sparse


class SageKernels:
    def __init__(self, context: Context) -> None:
        self._context, self._kernel = context, partial(Kernel, context, "sage")
        self.dense, self.sparse = DenseKernels(context), SparseKernels(context)

    def fill_batch(
        self, graph: Adjacency, aliases: Any, anchors: Any, first: Any, pairs: int, key: int, batch: Any
    ) -> None:
        self._kernel("fill_batch").by_thread(len(batch) - pairs, graph, aliases, anchors, first, pairs, key, batch)

    def take_dense(self, features: Any, nodes: Any, dropped: int, key: Any, out: Any) -> None:
        self._kernel("take_dense").by_warp(len(nodes), features, nodes, dropped, key, out)

    def take_sparse(self, features: Sparse, nodes: Any, dropped: int, key: Any, most: int) -> Sparse:
        context, take = self._context, partial(self._kernel("take_sparse").by_warp, len(nodes))
        offsets = context.zeros(len(nodes) + 1, dtype=np.int64)
        take(features, nodes, dropped, key, Sparse(offsets, np.empty(0, np.int32), np.empty(0, np.float32)))
        count = Scanner(context).total(offsets, most)
        taken = Sparse(offsets, context.empty(count, dtype=np.int32), context.empty(count))
        take(features, nodes, dropped, key, taken)
        return taken

    def hide_partners(self, sample: Sample, pairs: int, values: Any) -> None:
        self._kernel("hide_partners").by_warp(len(sample.offsets) - 1, sample, pairs, values)

    def weigh_targets(self, starts: Any, nodes: Any, matrix: Sparse, fanout: int, weight: float, own: Any) -> None:
        self._kernel("weigh_targets").by_warp(len(own), starts, nodes, matrix, fanout, weight, own)

    def softmax_draws(self, sample: Sample, pairs: int, sharpness: float, scores: Any) -> None:
        self._kernel("softmax_draws").by_warp(len(sample.offsets) - 1, sample, pairs, sharpness, scores)

    def reinforce(self, starts: Any, chances: Any, drawn: Sample, gains: Any, sharpness: float, out: Any) -> None:
        self._kernel("reinforce").by_thread(len(starts) - 1, starts, chances, drawn, gains, sharpness, out)

    def contrast(self, batch: Any, sharpness: float, scores: Any, losses: Any) -> None:
        self._kernel("contrast").by_warp(len(scores), batch, sharpness, scores, losses)

    def move_to_sums(self, pushes: Any, sums: Sums) -> None:
        self._kernel("move_to_sums").by_warp(len(pushes), pushes, sums)
