"""The CPU as a device. devices/protocol.py says what each member is for."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from nbgraph.cpu import dense, edges, memory, neighbors, optimizers, pairs, sage, simd, skipgram, sparse, walks
from nbgraph.cpu.adjacency import Adjacency
from nbgraph.cpu.edge_workspace import WorkspaceSize
from nbgraph.cpu.links import Links
from nbgraph.cpu.propagation import Propagator
from nbgraph.store.buffer import Background, MemoryStore, Mover
from nbgraph.tables import Arrays, copy_arrays


class Cpu:
    name, model = "cpu", f"{32 * simd.LANES}-bit SIMD"
    on_host, most_items, table_bytes = True, 1, math.inf
    dense, layers, sparse = dense, sage, sparse

    def __init__(self) -> None:
        self.zeros = self.host_zeros = memory.zeros
        self.Walker, self.SkipGramTrainer = walks.Walker, skipgram.SkipGramTrainer
        self.PairSorter, self.PairTrainer = pairs.PairSorter, pairs.PairTrainer
        self.EdgeTrainer, self.Steps = edges.EdgeTrainer, optimizers.Steps
        self.NeighborSampler, self.Propagator = neighbors.NeighborSampler, Propagator

    def clear(self, array: np.ndarray) -> None:
        array.fill(0)

    def put(self, value: Any) -> Any:
        return value

    def get(self, array: np.ndarray) -> np.ndarray:
        return array

    def copy(self, into: np.ndarray, source: np.ndarray) -> None:
        copy_arrays({"": source}, {"": into})

    def mover(self, home: Callable[[int], Arrays]) -> Mover:
        return Background(MemoryStore(home))

    def repeated(self, step: Any, count: int) -> Any:
        return step

    def pair_pool(self, segments: int, pairs: int, buckets: int) -> Any:
        return None

    def link_chooser(self, links: Links) -> Any:
        return None

    def workers(self, threads: int) -> int:
        return threads

    def items_that_fit(self, item_bytes: int) -> int:
        return 1

    def batches_at_once(self, size: WorkspaceSize, batch_chunks: int, most_edges: int, optimizer: int) -> int:
        return 1

    def screen(self) -> Any:
        return None

    def refiner(self, padded_rows: np.ndarray, dim: int, graph: Adjacency, own_weight: float) -> Any:
        return None
