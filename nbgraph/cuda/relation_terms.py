"""Relation prediction and DURA on a GPU."""

from typing import Any

from nbgraph.cpu.edge_side import Parameters, Settings
from nbgraph.cpu.edge_workspace import WorkspaceSize
from nbgraph.cpu.memory import padded
from nbgraph.cuda.context import Context
from nbgraph.cuda.launch import Kernel
from nbgraph.cuda.matmul import multiply

_KERNELS = "make_features", "apply_softmax", "push_relations", "push_features", "penalize_dura"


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
