"""Training on edges on a GPU, many chunks at a time. The host loads the next ones meanwhile."""

from collections import namedtuple

import numpy as np

from nbgraph.cpu.chunks import GROUP_COLUMNS, ChunkLoader, EdgeIndex
from nbgraph.cpu.edge_side import Parameters, Settings
from nbgraph.cpu.edge_workspace import WorkspaceSize
from nbgraph.cpu.edges import ByName
from nbgraph.cpu.memory import padded
from nbgraph.cpu.optimizers import ADAGRAD
from nbgraph.cuda.context import Context
from nbgraph.cuda.edge_products import ProductPusher
from nbgraph.cuda.edge_tiles import TilePusher, fits_tiles
from nbgraph.cuda.optimizers import Steps
from nbgraph.cuda.relation_terms import query_bytes
from nbgraph.cuda.staging import Staging

_MOST_ENTRIES = 1 << 19  # in a launch: a few milliseconds, against which the launches cost little

# The kernels declare these structs, and the types of their fields.
_Chunks = namedtuple("_Chunks", "ends weights groups")
_Pushes = namedtuple("_Pushes", "nodes fixed relations shifts")


def batches_at_once(context: Context, size: WorkspaceSize, batch_chunks: int, concurrency: int, optimizer: int) -> int:
    """Choose a launch's batches. Its pushes are summed: an adaptive step stays as long, but SGD's would multiply."""
    entries = 2 * (3 * size.chunk + size.drawn)
    chunk_bytes = 4 * entries * (5 * padded(size.floats) + size.chunk + 8) + 2 * size.chunk * query_bytes(size)
    chunks = min(context.work_bytes * 0.8 / chunk_bytes, _MOST_ENTRIES / entries, concurrency / size.chunk)
    return max(1, int(chunks) // batch_chunks) if optimizer >= ADAGRAD else 1


class EdgeTrainer:
    def __init__(
        self,
        context: Context,
        parameters: Parameters,
        settings: Settings,
        size: WorkspaceSize,
        chunks: int,
        sums: ByName,
        threads: int,
    ) -> None:
        self._context, self._entities, self._steps = context, parameters.entities, Steps(context)
        most_rows = 2 * chunks * (size.chunk + size.drawn) + len(parameters.entities.bag_members)
        nodes = self._steps.new_sums(self._entities.rows, most_rows)
        self._sums = _Pushes(nodes, sums["nodes"], sums["relation_rows"], sums["global_vectors"])
        self._totals = context.zeros(3, dtype=np.float64)
        given = context, parameters, settings, size, self._sums, self._totals
        self._pusher = TilePusher(*given) if fits_tiles(*given[:4]) else ProductPusher(*given, chunks)
        like = np.empty((chunks, 3, size.chunk), np.int32), np.empty((chunks, size.chunk), np.float32)
        self._staging = Staging(context, [*like, np.empty((chunks, GROUP_COLUMNS), np.int64)])
        self._loader, self._edges, self._weight = ChunkLoader(threads), 0, 0.0

    def train(self, index: EdgeIndex, turns: range, order_key: int, key: int, rate: float) -> None:
        edges, weight = self._loader.load(index, turns, order_key, *self._staging.next_buffer(len(turns)))
        self._edges, self._weight = self._edges + edges, self._weight + weight
        with self._staging.sent() as arrays:
            self._pusher.push(_Chunks(*arrays), turns.start, key)
        self._steps.apply_sums(self._sums.nodes, self._entities.rows, rate, self._entities.max_norm)

    def take_totals(self) -> list[float]:
        loss, penalty, violators = self._context.take(self._totals)
        totals, self._edges, self._weight = [self._edges, loss, self._weight, penalty, violators], 0, 0.0
        return totals
