"""Relation prediction and DURA on a GPU.

Any edge model, by three batched matrix products and the kernels around them.

The edge models that one kernel trains, from rows to sums of pushes.

Training on edges on a GPU, many chunks at a time. The host loads the next ones meanwhile.
"""

from collections import namedtuple
from typing import Any

import numpy as np

from nbgraph.backends.cpu.memory import padded
from nbgraph.backends.cpu.optimizers import ADAGRAD
from nbgraph.backends.cuda.context import Context
from nbgraph.backends.cuda.kernels import Steps, multiply
from nbgraph.backends.cuda.launch import Kernel
from nbgraph.backends.cuda.transfers import Staging
from nbgraph.methods.edges.cpu.batches import GROUP_COLUMNS, ChunkLoader, EdgeIndex
from nbgraph.methods.edges.cpu.scores import DOT, L2, TERMS
from nbgraph.methods.edges.cpu.side import Parameters, Settings, WorkspaceSize
from nbgraph.methods.edges.cpu.trainer import ByName
from nbgraph.options.operators import MATRIX_BITS

_KERNELS = "make_features", "apply_softmax", "push_relations", "push_features", "penalize_dura"

# The kernels declare this struct, and the types of its fields.
_Workspace = namedtuple(
    "_Workspace", "band entries first_shared kept ids inputs vectors pushes terms scores paired added totals"
)

_TILE, _THREADS, MOST_FLOATS = 32, 128, 256  # as in edge_tiles.cu
_Job = namedtuple("_Job", "band drawn first_turn key totals")  # as the kernel declares it

_MOST_ENTRIES = 1 << 19  # in a launch: a few milliseconds, against which the launches cost little

# The kernels declare these structs, and the types of their fields.
_Chunks = namedtuple("_Chunks", "ends weights groups")
_Pushes = namedtuple("_Pushes", "nodes fixed relations shifts")


def query_bytes(size: WorkspaceSize) -> int:
    """Return what relation prediction takes for each query."""
    return 4 * (2 * padded(size.relation_floats) + padded(size.relations)) * bool(size.relations)


class RelationTerms:
    """Adds the terms' pushes on the relations to `sums`, and leaves those on the ends in the workspace."""

    def __init__(
        self, context: Context, parameters: Parameters, settings: Settings, size: WorkspaceSize, queries: int, sums: Any
    ) -> None:
        self._context, self._parameters, self._settings, self._sums = context, parameters, settings, sums
        self._kernels = {name: Kernel(context, "relation_terms", name) for name in _KERNELS}
        predicted, width = queries * bool(size.relations), padded(size.relation_floats)
        self._features, self._on_features = (context.zeros(predicted, width) for _ in range(2))
        self._scores, self._on_relations = (
            context.zeros(predicted, padded(size.relations)),
            context.zeros(2 * size.relations, width),
        )
        self._spare = context.zeros(2 * queries * bool(settings.dura), padded(size.floats))

    def push(self, chunks: Any, work: Any) -> None:
        parameters, queries, given = (
            self._parameters,
            2 * len(chunks.groups) * work.band,
            (self._settings, chunks, work),
        )
        operators = parameters.operators, parameters.entities.rows.floats
        if self._settings.relation_loss:
            self._kernels["make_features"].by_warp(queries, *given, parameters.relations, *operators, self._features)
            self._predict(queries, *given)
            self._kernels["push_features"].by_warp(queries, *given, *operators, self._on_features, self._features)
        if self._settings.dura:
            self._kernels["penalize_dura"].by_warp(
                queries, *given, parameters.relations, *operators, self._spare, self._sums
            )

    def _predict(self, queries: int, settings: Settings, chunks: Any, work: Any) -> None:
        """From the features to the pushes on them and on the relations."""
        context, count, values = self._context, len(self._on_relations) // 2, self._parameters.relations.values
        sides = [slice(side * queries // 2, (side + 1) * queries // 2) for side in range(2)]
        relations = [values[1 - side :: 2] if settings.reciprocal else values for side in range(2)]
        for own, rows in zip(sides, relations, strict=True):
            multiply(context, self._scores[own, :count], self._features[own], rows, "right", rough=True)
        self._kernels["apply_softmax"].by_warp(queries, settings, chunks, work, count, self._scores)
        for side, (own, rows) in enumerate(zip(sides, relations, strict=True)):
            scores, on_relations = self._scores[own, :count], self._on_relations[side * count : (side + 1) * count]
            multiply(context, on_relations, scores, self._features[own], "left", rough=True)
            multiply(context, self._on_features[own], scores, rows, rough=True)
        self._kernels["push_relations"].by_warp(2 * count, settings, chunks, self._on_relations, self._sums)


class ProductPusher:
    def __init__(
        self,
        context: Context,
        parameters: Parameters,
        settings: Settings,
        size: WorkspaceSize,
        sums: Any,
        totals: Any,
        chunks: int,
    ) -> None:
        self._context, self._parameters, self._settings, self._sums = context, parameters, settings, sums
        self._enter, self._push_back = (Kernel(context, "edge_products", name) for name in ("enter", "push_back"))
        self._apply_loss = Kernel(context, "losses", "apply_loss")
        self._work = _new_workspace(context, settings, size, 2 * chunks, totals)
        given = context, parameters, settings, size, 2 * chunks * size.chunk, sums.relations
        self._terms = RelationTerms(*given) if len(self._work.added) else None

    def push(self, chunks: Any, first_turn: int, key: int) -> None:
        settings, work, count = self._settings, self._work, 2 * len(chunks.groups)
        shape = -1, work.entries, work.vectors.shape[1]
        vectors, pushes = work.vectors.reshape(shape)[:count], work.pushes.reshape(shape)[:count]
        queries, shared = np.s_[:, : work.band], np.s_[:, work.first_shared :]
        scores = work.scores.reshape(-1, work.band, work.scores.shape[1])
        scores = scores[:count, :, : work.entries - work.first_shared]
        rough = settings.comparator < L2  # a distance is a small difference of large products
        self._enter.by_warp(count * work.entries, self._parameters, settings, chunks, work, first_turn, key)
        multiply(self._context, scores, vectors[queries], vectors[shared], "right", rough)
        self._apply_loss.by_warp(count * work.band, settings, chunks, work)
        multiply(self._context, pushes[queries], scores, vectors[shared], "", rough)
        multiply(self._context, pushes[shared], scores, vectors[queries], "left", rough)
        if self._terms:
            self._terms.push(chunks, work)
        self._push_back.by_warp(count * work.entries, self._parameters, settings, chunks, work, self._sums)


def _new_workspace(context: Context, settings: Settings, size: WorkspaceSize, count: int, totals: Any) -> _Workspace:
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
        totals=totals,
    )


def fits_tiles(context: Context, parameters: Parameters, settings: Settings, size: WorkspaceSize) -> bool:
    """Say whether a score is the inner product of a node's own row and a query, which an operator made float by float,
    and whether two tiles of such rows fit the chip.
    """
    operators = set(context.get(parameters.operators).tolist())
    has_terms = settings.comparator != DOT or settings.bias or settings.relation_loss or settings.dura
    has_sums = len(parameters.entities.bag_members) or len(parameters.shifts.values)
    is_plain = not any(MATRIX_BITS >> each & 1 for each in operators) if settings.reciprocal else not any(operators)
    has_room = size.floats <= MOST_FLOATS and _shared_bytes(size) <= context.properties["sharedMemPerBlockOptin"]
    return is_plain and has_room and not has_terms and not has_sums


class TilePusher:
    def __init__(
        self, context: Context, parameters: Parameters, settings: Settings, size: WorkspaceSize, sums: Any, totals: Any
    ) -> None:
        self._parameters, self._settings, self._size, self._sums, self._totals = (
            parameters,
            settings,
            size,
            sums,
            totals,
        )
        self._kernel = Kernel(context, "edge_tiles", "train_tiles")

    def push(self, chunks: Any, first_turn: int, key: int) -> None:
        size = self._size
        job, blocks = _Job(size.chunk, size.drawn, first_turn, key, self._totals), -(-size.chunk // _TILE)
        arguments = self._parameters, self._settings, chunks, job, self._sums
        self._kernel.by_block(2 * len(chunks.groups) * blocks, _THREADS, _shared_bytes(size), *arguments)


def _shared_bytes(size: WorkspaceSize) -> int:
    return _TILE * (2 * 16 * (-(-size.floats // 4) | 1) + 4 * (_TILE + 4) + 8 + 4)


def batches_at_once(context: Any, size: WorkspaceSize, batch_chunks: int, concurrency: int, optimizer: int) -> int:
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
