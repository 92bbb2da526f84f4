"""Between the kernels' layout of relations (cpu/operators.py) and a model's (operators.py)."""

from collections.abc import Mapping, Sequence

import numpy as np

from nbgraph.cpu.memory import padded
from nbgraph.options.operators import COMPLEX, WITH_MATRIX, WITH_VECTOR, part_sizes


class RelationLayout:
    def __init__(self, operators: Sequence[str], dim: int, reciprocal: bool) -> None:
        self._operators, self._dim, self._sides = operators, dim, 1 + reciprocal
        self._vector, self._matrix = part_sizes(operators, dim)
        self.rows = len(operators) * self._sides if self._vector or self._matrix else 0
        self.floats = padded(dim) * (1 + dim) if self._matrix else dim
        self.parameters = self._sides * sum(sum(part_sizes([operator], dim)) for operator in operators)
        # The kernels' column for each float of a model's vector.
        self.columns = np.r_[0:dim:2, 1:dim:2] if COMPLEX & set(operators) else np.arange(dim)

    def initialize(self, rows: np.ndarray, random: np.random.Generator | None) -> None:
        """To the identity; but given a generator, factors are random, so that no node starts as its own answer."""
        for operator, (vectors, matrices) in self._parts(rows):
            if operator in WITH_MATRIX:
                matrices[:] = np.eye(self._dim)
            elif operator == "diagonal" or operator in COMPLEX:
                step = 1 + (operator in COMPLEX)
                vectors[:, ::step] = 1
                if random:
                    vectors[:] = random.normal(scale=(2 * step) ** -0.5, size=vectors.shape)

    def for_model(self, rows: np.ndarray) -> np.ndarray:
        parameters = np.zeros((len(self._operators), self._sides, self._vector + self._matrix), np.float32)
        for relation, (operator, (vectors, matrices)) in enumerate(self._parts(rows)):
            if operator == "rotation":
                vectors = vectors / np.hypot(vectors[:, ::2], vectors[:, 1::2]).repeat(2, axis=1).clip(1e-10)
            if operator in WITH_VECTOR:
                parameters[relation, :, : self._vector] = vectors[:, self.columns]
            if operator in WITH_MATRIX:
                reordered = matrices[:, self.columns][:, :, self.columns]
                parameters[relation, :, self._vector :] = reordered.reshape(self._sides, -1)
        return parameters

    def from_model(self, rows: np.ndarray, parameters: Mapping[int, np.ndarray]) -> None:
        """The reverse, for the relations that are given, by number."""
        dim, back = self._dim, np.argsort(self.columns)
        for relation, (operator, (vectors, matrices)) in enumerate(self._parts(rows)):
            if relation in parameters and operator in WITH_VECTOR:
                vectors[:] = parameters[relation][:, back]
            if relation in parameters and operator in WITH_MATRIX:
                matrices[:] = parameters[relation][:, -dim * dim :].reshape(-1, dim, dim)[:, back][:, :, back]

    def _parts(self, rows: np.ndarray) -> list[tuple[str, tuple[np.ndarray, np.ndarray]]]:
        """Each relation's operator, with views of its sides' vectors and matrices."""
        if not self.rows:
            return []
        width = padded(self._dim) if self._matrix else rows.shape[1]
        parts = rows.reshape(len(self._operators), self._sides, -1, width)[..., : self._dim]
        return [(operator, (part[:, 0], part[:, 1:])) for operator, part in zip(self._operators, parts, strict=True)]
