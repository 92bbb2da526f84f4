"""A GPU as a device. devices/protocol.py says what each member is for."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from nbgraph.cpu.adjacency import Adjacency
from nbgraph.cpu.edge_workspace import WorkspaceSize
from nbgraph.cpu.links import Links
from nbgraph.cuda import dense, edges, neighbors, pairs, ranking, refinement, sage, skipgram, sparse, swapping, walks
from nbgraph.cuda.context import Context
from nbgraph.cuda.links import LinkChooser
from nbgraph.cuda.optimizers import Steps
from nbgraph.cuda.pairs import PairPool
from nbgraph.cuda.propagation import Propagator
from nbgraph.cuda.replay import Replay
from nbgraph.store.buffer import Mover
from nbgraph.tables import Arrays


class Gpu(Context):
    on_host = False
    most_items = 1024

    def __init__(self, number: int, memory: float | None = None) -> None:
        super().__init__(number, memory)
        self.name, self.model = f"cuda:{number}", self.properties["name"].decode()
        self.table_bytes = self.memory - self.work_bytes
        self.Walker = partial(walks.Walker, self)
        self.SkipGramTrainer = partial(skipgram.SkipGramTrainer, self)
        self.PairSorter = partial(pairs.PairSorter, self)
        self.PairTrainer = partial(pairs.PairTrainer, self)
        self.EdgeTrainer = partial(edges.EdgeTrainer, self)
        self.Steps = partial(Steps, self)
        self.NeighborSampler = partial(neighbors.NeighborSampler, self)
        self.Propagator = partial(Propagator, self)
        self.dense, self.sparse = dense.DenseSteps(self), sparse.SparseProducts(self)
        self.layers = sage.SageKernels(self)

    def mover(self, home: Callable[[int], Arrays]) -> Mover:
        return swapping.Swapper(self, home)

    def batches_at_once(self, size: WorkspaceSize, batch_chunks: int, most_edges: int, optimizer: int) -> int:
        return edges.batches_at_once(self, size, batch_chunks, most_edges, optimizer)

    def repeated(self, step: Any, count: int) -> Any:
        return Replay(self, step, count)

    def pair_pool(self, segments: int, pairs: int, buckets: int) -> Any:
        fits = self.can_keep(8 * segments * (pairs + buckets + 1))
        return PairPool(self, segments, pairs, buckets) if fits else None

    def link_chooser(self, links: Links) -> Any:
        return LinkChooser(self, links).choose

    def workers(self, threads: int) -> int:
        return 1

    def items_that_fit(self, item_bytes: int) -> int:
        return max(1, int(min(self.most_items, self.work_bytes / 4 / item_bytes)))

    def screen(self) -> Any:
        return ranking.Screen(self)

    def refiner(self, padded_rows: np.ndarray, dim: int, graph: Adjacency, own_weight: float) -> Any:
        """Return the steps of refinement, or None if the rows do not fit twice."""
        fits = self.can_allocate(2 * padded_rows.nbytes + 12 * len(padded_rows) + 16 * padded_rows.shape[1] ** 2)
        return refinement.Refiner(self, padded_rows, dim, graph, own_weight) if fits else None
