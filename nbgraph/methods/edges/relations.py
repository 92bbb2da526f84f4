"""An edge model's relations outside the kernels: converting their parameters, and scoring edges with them."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any, Self

import numpy as np

from nbgraph.backends.cpu.memory import padded
from nbgraph.graph import Graph
from nbgraph.model import Embedding
from nbgraph.options.operators import OPERATORS, Operator, operators_of, part_sizes
from nbgraph.search.scorer import SIDES, Scorer
from nbgraph.system.blocks import groups


class RelationLayout:
    """Converts relations between the kernels' rows (see cpu/operators.py) and a model's (see options/operators.py)."""

    def __init__(self, options: Mapping[str, Any], graph: Graph) -> None:
        operators, dim = operators_of(options, graph.relation_names), options["dim"]
        self.operators, self._dim, self._sides = operators, dim, 1 + options["reciprocal"]
        self._vector, self._matrix = part_sizes(operators, dim)
        self.rows = len(operators) * self._sides if self._vector or self._matrix else 0  # of the kernels' array
        self.floats = padded(dim) * (1 + dim) if self._matrix else dim
        self.parameters = self._sides * sum(sum(part_sizes([operator], dim)) for operator in operators)
        is_complex = any(OPERATORS[name].is_complex for name in operators)
        # The kernels' column for each float of a model's vector.
        self.columns = np.r_[0:dim:2, 1:dim:2] if is_complex else np.arange(dim)

    def initialize(self, rows: np.ndarray, random: np.random.Generator | None) -> None:
        """Set relations to the identity. With `random`, draw elementwise factors, so no node is its own best answer."""
        for operator, (vectors, matrices) in self._parts(rows):
            if operator.has_matrix:
                matrices[:] = np.eye(self._dim)
            elif operator.multiplies:
                step = 1 + operator.is_complex
                vectors[:, ::step] = 1
                if random:
                    vectors[:] = random.normal(scale=(2 * step) ** -0.5, size=vectors.shape)

    def for_model(self, rows: np.ndarray) -> np.ndarray:
        """Convert the kernels' relation rows to the array that a model stores, of shape (relations, sides, floats)."""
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
        """Copy a model's relation `parameters` (by relation id) and global vectors `shifts` into the kernels' rows."""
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


class EdgeScorer(Scorer):
    """Scores an edge by applying its relation's operator to one end, and then comparing the two ends."""

    @classmethod
    def of(cls, model: Embedding) -> Self:
        return cls(model, model.options["comparator"], model.options.get("bias", False), ranks_self=True)

    @cached_property
    def _operators(self) -> list[str]:
        """Each relation's operator; an empty list if all of them are `none`."""
        operators = operators_of(self.model.options, self.model.graph.relation_names)
        return [] if set(operators) == {"none"} else operators

    @property
    def is_inner_product(self) -> bool:
        return super().is_inner_product and not self._operators

    @property
    def moves_candidates(self) -> bool:
        return bool(self._operators) and self.side == "target" and self.model.shared["relations"].shape[1] == 1

    @np.errstate(invalid="ignore")  # the caller reports what is not finite
    def apply_relations(self, vectors: np.ndarray, relations: np.ndarray) -> None:
        for chosen in groups(relations) if self._operators else ():
            relation = int(relations[chosen[0]])
            sides = self.model.shared["relations"][relation]
            parameters = sides[SIDES.index(self.side) % len(sides)].astype(float)
            vectors[chosen] = OPERATORS[self._operators[relation]].apply(parameters, vectors[chosen])

    @np.errstate(invalid="ignore")
    def across_relations(self, vectors: np.ndarray, kinds: np.ndarray) -> np.ndarray:
        """Map neighbours' vectors across their edges' relations. A relation that the model lacks is the identity."""
        for chosen in groups(kinds) if self._operators else ():
            relation, to_source = divmod(int(kinds[chosen[0]]), 2)
            if relation < len(self._operators):
                sides, operator = self.model.shared["relations"][relation], OPERATORS[self._operators[relation]]
                backwards = len(sides) == 1 and not to_source  # a single side applies to the target
                vectors[chosen] = operator.apply(sides[to_source % len(sides)], vectors[chosen], backwards)
        return vectors
