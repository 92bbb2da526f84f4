"""All that an objective may ask of a GPU. cpu/device.py says what each name does."""

from functools import partial
from typing import Any

import numpy as np

from nbgraph.cpu.adjacency import Adjacency
from nbgraph.cuda import dense, edges, neighbors, pairs, ranking, refinement, sage, skipgram, sparse, swapping, walks
from nbgraph.cuda.context import Context
from nbgraph.cuda.optimizers import Steps


class Gpu(Context):
    on_host = False
    most_items = 1024

    def __init__(self, number: int, memory: float | None = None) -> None:
        super().__init__(number, memory)
        self.name = f"cuda:{number}"
        self.model = self.properties["name"].decode()
        self.Walker = partial(walks.Walker, self)
        self.SkipGramTrainer = partial(skipgram.SkipGramTrainer, self)
        self.Pourer = partial(pairs.Pourer, self)
        self.PairTrainer = partial(pairs.PairTrainer, self)
        self.EdgeTrainer = partial(edges.EdgeTrainer, self)
        self.batches_at_once = partial(edges.batches_at_once, self)
        self.Swapper = partial(swapping.Swapper, self)
        self.Steps = partial(Steps, self)
        self.NeighborSampler = partial(neighbors.NeighborSampler, self)
        self.dense, self.sage, self.sparse = dense.DenseSteps(self), sage.SageKernels(self), sparse.SparseProducts(self)

    def workers(self, threads: int) -> int:
        return 1

    def items_that_fit(self, item_bytes: int) -> int:
        return max(1, int(min(self.most_items, self.work_bytes / 4 / item_bytes)))

    def screen(self) -> Any:
        return ranking.Screen(self)

    def refiner(self, padded_rows: np.ndarray, dim: int, graph: Adjacency, own_weight: float) -> Any:
        """None if the rows do not fit twice."""
        fits = self.has_room(2 * padded_rows.nbytes + 12 * len(padded_rows) + 16 * padded_rows.shape[1] ** 2)
        return refinement.Refiner(self, padded_rows, dim, graph, own_weight) if fits else None
