"""Between the kernels' layout of relations (cpu/operators.py) and a model's (options/operators.py)."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from nbgraph.cpu.memory import padded
from nbgraph.graph import Graph
from nbgraph.options.operators import OPERATORS, Operator, operators_of, part_sizes


class RelationLayout:
    def __init__(self, options: Mapping[str, Any], graph: Graph) -> None:
        operators, dim = operators_of(options, graph.relation_names), options["dim"]
        self.operators, self._dim, self._sides = operators, dim, 1 + options["reciprocal"]
        self._vector, self._matrix = part_sizes(operators, dim)
        self.rows = len(operators) * self._sides if self._vector or self._matrix else 0
        self.floats = padded(dim) * (1 + dim) if self._matrix else dim
        self.parameters = self._sides * sum(sum(part_sizes([operator], dim)) for operator in operators)
        is_complex = any(OPERATORS[name].is_complex for name in operators)
        # The kernels' column for each float of a model's vector.
        self.columns = np.r_[0:dim:2, 1:dim:2] if is_complex else np.arange(dim)

    def initialize(self, rows: np.ndarray, random: np.random.Generator | None) -> None:
        """Start at the identity; but given a generator, draw factors, so that no node starts as its own answer."""
        for operator, (vectors, matrices) in self._parts(rows):
            if operator.has_matrix:
                matrices[:] = np.eye(self._dim)
            elif operator.multiplies:
                step = 1 + operator.is_complex
                vectors[:, ::step] = 1
                if random:
                    vectors[:] = random.normal(scale=(2 * step) ** -0.5, size=vectors.shape)

    def for_model(self, rows: np.ndarray) -> np.ndarray:
        parameters = np.zeros((len(self.operators), self._sides, self._vector + self._matrix), np.float32)
        for relation, (operator, (vectors, matrices)) in enumerate(self._parts(rows)):
            if operator.is_unit:
                vectors = vectors / np.hypot(vectors[:, ::2], vectors[:, 1::2]).repeat(2, axis=1).clip(1e-10)
            if operator.has_vector:
                parameters[relation, :, : self._vector] = vectors[:, self.columns]
            if operator.has_matrix:
                reordered = matrices[:, self.columns][:, :, self.columns]
                parameters[relation, :, self._vector :] = reordered.reshape(self._sides, -1)
        return parameters

    def fill_shared(self, shared: Mapping[str, Any], parameters: Mapping[int, np.ndarray], shifts: np.ndarray) -> None:
        """Set the kernels' shared rows from a model's relations, given by number, and any global vectors."""
        dim, back, rows = self._dim, np.argsort(self.columns), shared["relation_rows"].values
        if len(shared["global_vectors"].values):
            shared["global_vectors"].values[:, self.columns] = shifts
        for relation, (operator, (vectors, matrices)) in enumerate(self._parts(rows)):
            if relation in parameters and operator.has_vector:
                vectors[:] = parameters[relation][:, back]
            if relation in parameters and operator.has_matrix:
                matrices[:] = parameters[relation][:, -dim * dim :].reshape(-1, dim, dim)[:, back][:, :, back]

    def _parts(self, rows: np.ndarray) -> list[tuple[Operator, tuple[np.ndarray, np.ndarray]]]:
        """Return each relation's operator, with views of its sides' vectors and matrices."""
        if not self.rows:
            return []
        width = padded(self._dim) if self._matrix else rows.shape[1]
        parts = rows.reshape(len(self.operators), self._sides, -1, width)[..., : self._dim]
        return [(OPERATORS[name], (part[:, 0], part[:, 1:])) for name, part in zip(self.operators, parts, strict=True)]
