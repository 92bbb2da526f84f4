"""Any edge model, by three batched matrix products and the kernels around them."""

from collections import namedtuple
from typing import Any

import numpy as np

from nbgraph.cpu.comparators import L2, TERMS
from nbgraph.cpu.edge_side import Parameters, Settings
from nbgraph.cpu.edge_workspace import WorkspaceSize
from nbgraph.cpu.memory import padded
from nbgraph.cuda.context import Context
from nbgraph.cuda.launch import Kernel
from nbgraph.cuda.matmul import multiply
from nbgraph.cuda.relation_terms import RelationTerms

# The kernels declare this struct, and the types of its fields.
_Workspace = namedtuple(
    "_Workspace", "band entries first_shared kept ids inputs vectors pushes terms scores paired added totals"
)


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
