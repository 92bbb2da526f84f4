"""Trains an edge model on a GPU, many chunks in each launch, while the host loads the next ones.

A *pusher* computes the pushes (negated gradients) of some chunks and sums them by row. `TilePusher` does so in one
kernel, for the plainer models. `ProductPusher` serves any model, by batched matrix products and kernels around them.
Where both serve, `FastestPusher` chooses. cpu/__init__.py defines the other terms.
"""

from collections import namedtuple
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from nbgraph.backends.cpu.memory import padded
from nbgraph.backends.cpu.optimizers import ADAGRAD
from nbgraph.backends.cuda.context import Context
from nbgraph.backends.cuda.device import Staging
from nbgraph.backends.cuda.launch import Kernel
from nbgraph.backends.cuda.launchers import Steps, multiply
from nbgraph.methods.edges.cpu.chunks import GROUP_COLUMNS, ChunkLoader, EdgeIndex
from nbgraph.methods.edges.cpu.parameters import Parameters, Settings
from nbgraph.methods.edges.cpu.scores import DOT, L2, TERMS
from nbgraph.methods.edges.cpu.trainer import ByName
from nbgraph.methods.edges.cpu.workspace import WorkspaceSize
from nbgraph.options.operators import MATRIX_BITS

_TILE, _THREADS, _MOST_FLOATS, _BLOCKS_A_PROCESSOR = 32, 128, 256, 2  # as in edge_tiles.cu
_MOST_ENTRIES = 1 << 19  # in a launch: a few milliseconds of work, beside which launching costs little
_MOST_GROWTH = 8  # of a launch beyond its usual size, to fill the GPU
_TRIALS = 3  # launches that are timed for each pusher. Its first also loads its kernels

# The CUDA code declares these structs, with the types and meanings of their fields.
_Chunks = namedtuple("_Chunks", "ends weights groups")
_Pushes = namedtuple("_Pushes", "nodes fixed relations shifts")
_Job = namedtuple("_Job", "band drawn first_turn key totals")
_Workspace = namedtuple(
    "_Workspace", "band entries first_shared kept ids inputs vectors pushes terms scores paired added totals"
)


class _Model(NamedTuple):
    """The model that is being trained, and the GPU that holds it."""

    context: Context
    parameters: Parameters
    settings: Settings
    size: WorkspaceSize


def batches_at_once(
    context: Any, size: WorkspaceSize, batch_chunks: int, usual_edges: int, epochs: int, optimizer: int
) -> tuple[int, int]:
    """Return how many batches a launch should train, and the most that it may.

    A launch is one step of the optimiser. It grows past `usual_edges` only to fill the GPU, and only so far that the
    run still takes the steps of one usual epoch. Plain SGD gets one batch, since summed pushes would lengthen its step.
    """
    if optimizer < ADAGRAD:
        return 1, 1
    blocks = _BLOCKS_A_PROCESSOR * context.properties["multiProcessorCount"]
    filling, batch_edges = -(-blocks // _blocks(size, batch_chunks)), batch_chunks * size.chunk
    wanted = max(usual_edges // batch_edges, min(filling, usual_edges * min(epochs, _MOST_GROWTH) // batch_edges), 1)
    most = max(1, min(_chunks_that_fit(context, size), _MOST_ENTRIES // _entries(size)) // batch_chunks)
    return min(wanted, most), min(2 * wanted - 1, most)


def _blocks(size: WorkspaceSize, chunks: int) -> int:
    """Count the blocks that `TilePusher` launches: one for each tile of each side."""
    return 2 * chunks * -(-size.chunk // _TILE)


def _entries(size: WorkspaceSize) -> int:
    return 2 * (3 * size.chunk + size.drawn)


def _chunks_that_fit(context: Context, size: WorkspaceSize) -> int:
    """Count the chunks for which `ProductPusher` has room."""
    chunk_bytes = 4 * _entries(size) * (5 * padded(size.floats) + size.chunk + 8)
    if size.relations:
        chunk_bytes += 2 * size.chunk * 4 * (2 * padded(size.relation_floats) + padded(size.relations))
    return int(context.work_bytes * 0.8 / chunk_bytes)


class EdgeTrainer:
    """The GPU counterpart of the CPU's `EdgeTrainer`. A call trains up to `chunks` chunks, loaded by `threads`."""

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
        model = _Model(context, parameters, settings, size)
        pushers: list[TilePusher | ProductPusher] = [TilePusher(model, self._totals)] if fits_tiles(model) else []
        if not pushers or chunks <= _chunks_that_fit(context, size):
            pushers.append(ProductPusher(model, self._totals, chunks))
        self._pusher = FastestPusher(context, pushers)
        like = np.empty((chunks, 3, size.chunk), np.int32), np.empty((chunks, size.chunk), np.float32)
        self._staging = Staging(context, [*like, np.empty((chunks, GROUP_COLUMNS), np.int64)])
        self._loader, self._edges, self._weight = ChunkLoader(threads), 0, 0.0

    def train(self, index: EdgeIndex, turns: range, order_key: int, key: int, rate: float) -> None:
        edges, weight = self._loader.load(index, turns, order_key, *self._staging.next_buffer(len(turns)))
        self._edges, self._weight = self._edges + edges, self._weight + weight
        with self._staging.sent() as arrays:
            self._pusher.push(_Chunks(*arrays), turns.start, key, self._sums)
        self._steps.apply_sums(self._sums.nodes, self._entities.rows, rate, self._entities.max_norm)

    def take_totals(self) -> list[float]:
        loss, penalty, violators = self._context.take(self._totals)
        totals, self._edges, self._weight = [self._edges, loss, self._weight, penalty, violators], 0, 0.0
        return totals


def fits_tiles(model: _Model) -> bool:
    """Say whether `TilePusher` can train a model: its score must be the plain dot product of a node's row and a query
    that an elementwise operator made, and two tiles of such rows must fit in shared memory.
    """
    context, parameters, settings, size = model
    operators = set(context.get(parameters.operators).tolist())
    has_terms = settings.comparator != DOT or settings.bias or settings.relation_loss or settings.dura
    has_sums = len(parameters.entities.bag_members) or len(parameters.shifts.values)
    is_plain = not any(MATRIX_BITS >> each & 1 for each in operators) if settings.reciprocal else not any(operators)
    has_room = size.floats <= _MOST_FLOATS and _shared_bytes(size) <= context.properties["sharedMemPerBlockOptin"]
    return is_plain and has_room and not has_terms and not has_sums


def _shared_bytes(size: WorkspaceSize) -> int:
    """Return the shared memory that `Tiles` in edge_tiles.cu takes."""
    return _TILE * (2 * 16 * (-(-size.floats // 4) | 1) + 4 * (_TILE + 4) + 8 + 4)


class TilePusher:
    def __init__(self, model: _Model, totals: Any) -> None:
        self._model, self._totals = model, totals
        self._kernel = Kernel(model.context, "edge_tiles", "train_tiles")

    def push(self, chunks: _Chunks, first_turn: int, key: int, sums: _Pushes) -> None:
        _, parameters, settings, size = self._model
        job = _Job(size.chunk, size.drawn, first_turn, key, self._totals)
        blocks = _blocks(size, len(chunks.groups))
        self._kernel.by_block(blocks, _THREADS, _shared_bytes(size), parameters, settings, chunks, job, sums)


class ProductPusher:
    def __init__(self, model: _Model, totals: Any, chunks: int) -> None:
        context, _, settings, size = self._model = model
        self._enter, self._push_back = (Kernel(context, "edge_products", name) for name in ("enter", "push_back"))
        self._apply_loss = Kernel(context, "losses", "apply_loss")
        sides, band, width = 2 * chunks, size.chunk, padded(size.floats)
        entries, first_shared = 3 * band + size.drawn, (2 if settings.from_batch else 3) * band
        kept = 3 * band if settings.reciprocal else entries
        has_terms = settings.relation_loss or settings.dura
        self._work = _Workspace(
            *(band, entries, first_shared, kept),
            ids=context.zeros(sides * entries, dtype=np.int32),
            inputs=context.zeros(sides * kept, width),
            vectors=context.zeros(sides * entries, width),
            pushes=context.zeros(sides * entries, width),
            terms=context.zeros(sides * entries, TERMS),
            scores=context.zeros(sides * band, padded(entries - first_shared)),
            paired=context.zeros(sides * band, 2),
            added=context.zeros(2 * sides * band if has_terms else 0, width),
            totals=totals,
        )
        self._terms = RelationTerms(model, sides * band) if has_terms else None

    def push(self, chunks: _Chunks, first_turn: int, key: int, sums: _Pushes) -> None:
        context, parameters, settings, _ = self._model
        work, sides = self._work, 2 * len(chunks.groups)
        shape = -1, work.entries, work.vectors.shape[1]
        vectors, pushes = work.vectors.reshape(shape)[:sides], work.pushes.reshape(shape)[:sides]
        queries, shared = np.s_[:, : work.band], np.s_[:, work.first_shared :]
        scores = work.scores.reshape(-1, work.band, work.scores.shape[1])
        scores = scores[:sides, :, : work.entries - work.first_shared]
        rough = settings.comparator < L2  # no tensor cores for a distance, a small difference of large products
        self._enter.by_warp(sides * work.entries, parameters, settings, chunks, work, first_turn, key)
        multiply(context, scores, vectors[queries], vectors[shared], "right", rough)
        self._apply_loss.by_warp(sides * work.band, settings, chunks, work)
        multiply(context, pushes[queries], scores, vectors[shared], "", rough)
        multiply(context, pushes[shared], scores, vectors[queries], "left", rough)
        if self._terms:
            self._terms.push(chunks, work, sums.relations)
        self._push_back.by_warp(sides * work.entries, parameters, settings, chunks, work, sums)


class FastestPusher:
    """Lets some pushers take a run's first launches in turn, and keeps the one that took the least time for a chunk.

    They all compute the same pushes, so those launches train like any other, and a checkpoint need not hold the choice.
    """

    def __init__(self, context: Context, pushers: Sequence[TilePusher | ProductPusher]) -> None:
        self._context, self._pushers = context, pushers
        self._timings: list[tuple[Callable[[], float], int]] = []  # each launch's seconds and chunks

    def push(self, chunks: _Chunks, first_turn: int, key: int, sums: _Pushes) -> None:
        count = len(self._pushers)
        push = partial(self._pushers[len(self._timings) % count].push, chunks, first_turn, key, sums)
        if count == 1:
            return push()
        self._timings.append((self._context.time(push), len(chunks.groups)))
        if len(self._timings) == _TRIALS * count:
            fastest = int(np.argmin([seconds() / size for seconds, size in self._timings]))
            self._pushers = [self._pushers[fastest % count]]


class RelationTerms:
    """Relation prediction and DURA. Pushes on the relations go to `sums`, and those on the ends to `work.added`."""

    def __init__(self, model: _Model, queries: int) -> None:
        context, _, settings, size = self._model = model
        names = "make_features", "apply_softmax", "push_relations", "push_features", "penalize_dura"
        self._launch = {name: Kernel(context, "relation_terms", name).by_warp for name in names}
        predicted, width = queries if size.relations else 0, padded(size.relation_floats)
        self._features, self._on_features = (context.zeros(predicted, width) for _ in range(2))
        self._scores = context.zeros(predicted, padded(size.relations))
        self._on_relations = context.zeros(2 * size.relations, width)
        self._spare = context.zeros(2 * queries if settings.dura else 0, padded(size.floats))

    def push(self, chunks: _Chunks, work: _Workspace, sums: Any) -> None:
        _, parameters, settings, _ = self._model
        queries, given = 2 * len(chunks.groups) * work.band, (settings, chunks, work)
        operators = parameters.operators, parameters.entities.rows.floats
        if settings.relation_loss:
            self._launch["make_features"](queries, *given, parameters.relations, *operators, self._features)
            self._predict(queries, chunks, work, sums)
            self._launch["push_features"](queries, *given, *operators, self._on_features, self._features)
        if settings.dura:
            self._launch["penalize_dura"](queries, *given, parameters.relations, *operators, self._spare, sums)

    def _predict(self, queries: int, chunks: _Chunks, work: _Workspace, sums: Any) -> None:
        """Run relation prediction's softmax, and backpropagate to the relations and the output of `make_features`."""
        context, parameters, settings, size = self._model
        count, values = size.relations, parameters.relations.values
        sides = [slice(side * queries // 2, (side + 1) * queries // 2) for side in range(2)]
        relations = [values[1 - side :: 2] if settings.reciprocal else values for side in range(2)]
        for own, rows in zip(sides, relations, strict=True):
            multiply(context, self._scores[own, :count], self._features[own], rows, "right", rough=True)
        self._launch["apply_softmax"](queries, settings, chunks, work, count, self._scores)
        for side, (own, rows) in enumerate(zip(sides, relations, strict=True)):
            scores, on_relations = self._scores[own, :count], self._on_relations[side * count : (side + 1) * count]
            multiply(context, on_relations, scores, self._features[own], "left", rough=True)
            multiply(context, self._on_features[own], scores, rows, rough=True)
        self._launch["push_relations"](2 * count, settings, chunks, self._on_relations, sums)
