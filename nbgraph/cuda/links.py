"""Choosing among a graph's links on a GPU, so that a step's dropout sends nothing across the bus."""

import numpy as np

from nbgraph.cpu.links import Choice, Links
from nbgraph.cuda.context import Context
from nbgraph.cuda.launch import Kernel
from nbgraph.cuda.scan import Scanner
from nbgraph.features import Sparse


class LinkChooser:
    """Makes the matrices of methods/lightgcn/matrices.py. Each kind has arrays that its next one takes over."""

    def __init__(self, context: Context, links: Links) -> None:
        nodes, arcs, keep = len(links.offsets) - 1, len(links.neighbors), context.kept_zeros
        self._matrices = [
            Sparse(keep(nodes + 1, dtype=np.int64), keep(arcs, dtype=np.int32), keep(values))
            for values in (len(links.weights), arcs)
        ]
        self._links, self._scales, self._scanner = context.put(links), keep(nodes), Scanner(context)
        self._count, self._copy = (Kernel(context, "links", name) for name in ("count_chosen", "copy_chosen"))

    def choose(self, choice: Choice, normalized: bool) -> Sparse:
        matrix, nodes = self._matrices[normalized], len(self._scales)
        self._count.by_warp(nodes, self._links, choice, normalized, matrix.offsets, self._scales)
        self._scanner.add_up(matrix.offsets)
        self._copy.by_warp(nodes, self._links, choice, self._scales, matrix)
        return matrix
