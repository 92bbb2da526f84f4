"""The score that a model gives an edge.

Both ends are lifted into vectors whose inner product is the score, so that many scores are one matrix product. The
end that is held fixed is the anchor, the end that is ranked the candidate, and `side` names the candidate's end.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from nbgraph.errors import InputError
from nbgraph.model import Embedding
from nbgraph.options.operators import COMPLEX, WITH_MATRIX, operators_of
from nbgraph.options.training import EDGE_METHODS
from nbgraph.system.blocks import gather, groups, runs
from nbgraph.system.budget import allowed

SIDES = ("target", "source")  # in the order of a relation's parameters
_FEWEST_FLOATS, _MOST_FLOATS = 1 << 18, 1 << 21  # in a block of vectors

Product = Callable[[np.ndarray, np.ndarray], np.ndarray]


def each_with_each(anchors: np.ndarray, candidates: np.ndarray) -> np.ndarray:
    return anchors @ candidates.T


def row_by_row(anchors: np.ndarray, candidates: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", anchors, candidates)


@dataclass(frozen=True, eq=False)
class Scorer:
    """Works in float64, in which no product of a model's floats overflows."""

    model: Embedding
    side: str
    comparator: str
    bias: bool
    operators: list[str]  # by relation; empty if none does anything

    @classmethod
    def of(cls, model: Embedding, side: str) -> "Scorer":
        options = model.options
        if options["method"] not in EDGE_METHODS:
            return cls(model, side, "cos", False, [])
        operators = operators_of(options, model.graph.relation_names)
        return cls(
            model, side, options["comparator"], options.get("bias", False), operators * (set(operators) != {"none"})
        )

    @property
    def moves_candidates(self) -> bool:
        """Whether the operator falls on the candidates, which then differ from relation to relation."""
        return bool(self.operators) and self.side == "target" and self.model.shared["relations"].shape[1] == 1

    @property
    def rows_at_once(self) -> int:
        floats = int(min(_MOST_FLOATS, max(_FEWEST_FLOATS, allowed() / 256)))
        return max(1, floats // self.model.vectors.shape[1])

    def anchors(self, rows: np.ndarray, relations: np.ndarray) -> np.ndarray:
        return self._lifted(rows, relations, is_anchor=True)

    def candidates(self, rows: np.ndarray, relations: np.ndarray | int) -> np.ndarray:
        return self._lifted(rows, np.broadcast_to(relations, len(rows)), is_anchor=False)

    def compare(self, anchors: np.ndarray, candidates: np.ndarray, product: Product) -> np.ndarray:
        if self.comparator != "l2":
            return product(anchors, candidates)
        cut = -2 if self.bias else None
        scores = -np.sqrt(np.maximum(-product(anchors[:, :cut], candidates[:, :cut]), 0))
        return scores + product(anchors[:, -2:], candidates[:, -2:]) if self.bias else scores

    def rounding(self, anchors: np.ndarray, candidates: np.ndarray) -> np.ndarray:
        """Row by row, how far apart two ways of summing one score can be."""
        error = 16 * anchors.shape[1] * np.finfo(float).eps * row_by_row(np.abs(anchors), np.abs(candidates))
        if self.comparator != "l2":
            return error
        cut = -2 if self.bias else None
        squared = -row_by_row(anchors[:, :cut], candidates[:, :cut])
        return error + error / np.sqrt(np.maximum(squared, error) + np.finfo(float).tiny)

    def score(self, anchors: np.ndarray, candidates: np.ndarray, relations: np.ndarray) -> np.ndarray:
        """The scores of edges given as rows."""
        scores = np.empty(len(anchors), np.float32)
        for part in runs(len(anchors), self.rows_at_once):
            ends = self.anchors(anchors[part], relations[part]), self.candidates(candidates[part], relations[part])
            scores[part] = self.compare(*ends, row_by_row)
        return scores

    def _lifted(self, rows: np.ndarray, relations: np.ndarray, is_anchor: bool) -> np.ndarray:
        vectors = np.asarray(gather(self.model.vectors, rows), np.float64)
        if self.operators and is_anchor != self.moves_candidates:
            for chosen in groups(relations):
                vectors[chosen] = self._operate(vectors[chosen], int(relations[chosen[0]]))
        if not (finite := np.isfinite(vectors).all(axis=1)).all():
            raise InputError(
                f"The score of {self.model.nodes.key(rows[finite.argmin()])!r} is not a number: its vector or a "
                "relation holds NaN or infinity. Train the model again, with a lower --lr."
            )
        compared, ones = vectors[:, int(self.bias) :], np.ones((len(rows), 1))
        parts = [compared]
        if self.comparator != "dot":
            squares = row_by_row(compared, compared)[:, None]
            if self.comparator == "cos":
                compared /= np.sqrt(np.where(squares > 0, squares, 1))
            else:
                parts = [2 * compared, -squares, -ones] if is_anchor else [compared, ones, squares]
        if self.bias:
            parts += [vectors[:, :1], ones] if is_anchor else [ones, vectors[:, :1]]
        return np.hstack(parts) if len(parts) > 1 else compared

    def _operate(self, vectors: np.ndarray, relation: int) -> np.ndarray:
        sides = self.model.shared["relations"][relation]
        return operated(self.operators[relation], sides[SIDES.index(self.side) % len(sides)].astype(float), vectors)


@np.errstate(invalid="ignore")  # callers report what is not finite
def operated(operator: str, parameters: np.ndarray, vectors: np.ndarray, backwards: bool = False) -> np.ndarray:
    """Backwards is the transpose, which gives the same products, and for a translation or rotation the inverse."""
    dim = vectors.shape[1]
    vector = parameters[:dim]
    if operator == "diagonal":
        return vectors * vector
    if operator in COMPLEX:
        (a, b), (c, d) = np.split(vectors, 2, axis=1), np.split(vector, 2)
        d = -d if backwards else d
        return np.hstack([a * c - b * d, a * d + b * c])
    shift = vector if operator in ("translation", "affine") else 0
    if operator not in WITH_MATRIX:
        return vectors - shift if backwards else vectors + shift
    matrix = parameters[-dim * dim :].reshape(dim, dim)
    return (vectors - shift) @ matrix if backwards else vectors @ matrix.T + shift
