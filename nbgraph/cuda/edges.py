"""Training on edges on a GPU, many chunks at a time. The host loads the next ones meanwhile."""

from collections import namedtuple

import numpy as np

from nbgraph.cpu.chunks import GROUP_COLUMNS, ChunkLoader, EdgeIndex
from nbgraph.cpu.comparators import L2, TERMS
from nbgraph.cpu.edge_side import Parameters, Settings
from nbgraph.cpu.edge_workspace import WorkspaceSize
from nbgraph.cpu.edges import ByName
from nbgraph.cpu.memory import padded
from nbgraph.cpu.optimizers import ADAGRAD
from nbgraph.cuda.context import Context
from nbgraph.cuda.launch import Kernel
from nbgraph.cuda.matmul import multiply
from nbgraph.cuda.optimizers import Steps
from nbgraph.cuda.relation_terms import RelationTerms, query_bytes
from nbgraph.cuda.staging import Staging

_MOST_ENTRIES = 1 << 19  # in a launch: a few milliseconds, against which the launches cost little

# The kernels declare these structs, and the types of their fields.
_Chunks = namedtuple("_Chunks", "ends weights groups")
_Workspace = namedtuple(
    "_Workspace", "band entries first_shared kept ids inputs vectors pushes terms scores paired added totals"
)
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
        self._context, self._parameters, self._settings, self._steps = context, parameters, settings, Steps(context)
        self._enter, self._push_back = (Kernel(context, "edges", name) for name in ("enter", "push_back"))
        self._apply_loss = Kernel(context, "losses", "apply_loss")
        self._work = _new_workspace(context, settings, size, 2 * chunks)
        self._table = parameters.entities.rows
        most_rows = 2 * chunks * (size.chunk + size.drawn) + len(parameters.entities.bag_members)
        nodes = self._steps.new_sums(self._table, most_rows)
        self._sums = _Pushes(nodes, sums["nodes"], sums["relation_rows"], sums["global_vectors"])
        given = context, parameters, settings, size, 2 * chunks * size.chunk, self._sums.relations
        self._terms = RelationTerms(*given) if len(self._work.added) else None
        like = np.empty((chunks, 3, size.chunk), np.int32), np.empty((chunks, size.chunk), np.float32)
        self._staging = Staging(context, [*like, np.empty((chunks, GROUP_COLUMNS), np.int64)])
        self._loader, self._edges, self._weight = ChunkLoader(threads), 0, 0.0

    def train(self, index: EdgeIndex, turns: range, order_key: int, key: int, rate: float) -> None:
        edges, weight = self._loader.load(index, turns, order_key, *self._staging.next_buffer(len(turns)))
        self._edges, self._weight = self._edges + edges, self._weight + weight
        settings, work, count = self._settings, self._work, 2 * len(turns)
        shape = -1, work.entries, work.vectors.shape[1]
        vectors, pushes = work.vectors.reshape(shape)[:count], work.pushes.reshape(shape)[:count]
        queries, shared = np.s_[:, : work.band], np.s_[:, work.first_shared :]
        scores = work.scores.reshape(-1, work.band, work.scores.shape[1])
        scores = scores[:count, :, : work.entries - work.first_shared]
        rough = settings.comparator < L2  # a distance is a small difference of large products
        with self._staging.sent() as arrays:
            chunks = _Chunks(*arrays)
            self._enter.by_warp(count * work.entries, self._parameters, settings, chunks, work, turns.start, key)
            multiply(self._context, scores, vectors[queries], vectors[shared], "right", rough)
            self._apply_loss.by_warp(count * work.band, settings, chunks, work)
            multiply(self._context, pushes[queries], scores, vectors[shared], "", rough)
            multiply(self._context, pushes[shared], scores, vectors[queries], "left", rough)
            if self._terms:
                self._terms.push(chunks, work)
            self._push_back.by_warp(count * work.entries, self._parameters, settings, chunks, work, self._sums)
        self._steps.apply_sums(self._sums.nodes, self._table, rate, self._parameters.entities.max_norm)

    def take_totals(self) -> list[float]:
        loss, penalty, violators = self._context.take(self._work.totals)
        totals, self._edges, self._weight = [self._edges, loss, self._weight, penalty, violators], 0, 0.0
        return totals


def _new_workspace(context: Context, settings: Settings, size: WorkspaceSize, count: int) -> _Workspace:
    band, width, zeros = size.chunk, padded(size.floats), context.zeros
    entries, first_shared = 3 * band + size.drawn, (2 if settings.from_batch else 3) * band
    kept = 3 * band if settings.reciprocal else entries
    return _Workspace(
        *(band, entries, first_shared, kept),
        ids=zeros(count * entries, dtype=np.int32),
        inputs=zeros(count * kept, width),
        vectors=zeros(count * entries, width),
        pushes=zeros(count * entries, width),
        terms=zeros(count * entries, TERMS),
        scores=zeros(count * band, padded(entries - first_shared)),
        paired=zeros(count * band, 2),
        added=zeros(2 * count * band * bool(settings.relation_loss or settings.dura), width),
        totals=zeros(3, dtype=np.float64),
    )
