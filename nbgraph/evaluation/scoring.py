"""The score that a model gives an edge.

Both ends are lifted into vectors whose inner product is the score, so that many scores are one matrix product. A
few candidates of each anchor may get an extra term. The end that is held fixed is the anchor, the end that is ranked
the candidate, and `side` names the candidate's end.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from nbgraph.errors import InputError
from nbgraph.model import Embedding
from nbgraph.system.blocks import gather, positions_in, runs, spanned
from nbgraph.system.budget import allowed

SIDES = ("target", "source")  # in the order of a relation's parameters
NODE_BYTES = 32  # while ranking: the index of names, lists of candidates, degrees
_FEWEST_FLOATS, _MOST_FLOATS = 1 << 18, 1 << 21  # in a block of vectors

Product = Callable[[np.ndarray, np.ndarray], np.ndarray]


def each_with_each(anchors: np.ndarray, candidates: np.ndarray) -> np.ndarray:
    return anchors @ candidates.T


def row_by_row(anchors: np.ndarray, candidates: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", anchors, candidates)


class Extras(NamedTuple):
    """Terms that are added to the scores of a few edges."""

    keys: np.ndarray  # ascending: an anchor times `nodes`, plus a candidate. The last is above any, and its value is 0
    values: np.ndarray
    nodes: int

    @classmethod
    def of(cls, pieces: Sequence[tuple[np.ndarray, np.ndarray]], nodes: int) -> Self:
        last = np.array([nodes**2]), np.zeros(1, np.float32)
        keys, values = map(np.concatenate, zip(*pieces, last, strict=True))
        order = np.argsort(keys, kind="stable")  # quick, since each piece is in order
        return cls(keys[order], values[order], nodes)

    def at(self, anchors: np.ndarray, candidates: np.ndarray) -> np.ndarray:
        places = np.searchsorted(self.keys, keys := anchors.astype(np.int64) * self.nodes + candidates)
        return np.where(self.keys[places] == keys, self.values[places], 0)

    def add_to(self, scores: np.ndarray, anchors: np.ndarray, candidates: np.ndarray) -> None:
        """Add the terms to the matrix of some anchors by some ascending candidates."""
        bases = anchors.astype(np.int64) * self.nodes
        lines, places = spanned(
            *(np.searchsorted(self.keys, bases + row) for row in (candidates[0], candidates[-1] + 1))
        )
        present, columns = positions_in(candidates, self.keys[places] - bases[lines])
        scores[lines[present], columns] += self.values[places[present]]


@dataclass(frozen=True, eq=False)
class Scorer:
    """Compares two nodes' vectors. It works in float64, in which no product of a model's floats overflows."""

    model: Embedding
    comparator: str = "cos"
    bias: bool = False
    ranks_self: bool = False  # by cosine a node is its own nearest, which says nothing about the model
    side: str = "target"

    def facing(self, side: str) -> Self:
        return replace(self, side=side)

    def without_paths(self) -> "Scorer":
        """Return what scores by the vectors alone."""
        return self

    def extras(self, anchors: np.ndarray, candidates: np.ndarray) -> Extras | None:
        """Return any extra terms of the edges from these anchors to these candidates, and perhaps of others."""
        return None

    @property
    def moves_candidates(self) -> bool:
        """Whether relations act on the candidates, which then differ from relation to relation, or on the anchors."""
        return False

    def apply_relations(self, vectors: np.ndarray, relations: np.ndarray) -> None:
        """Change each vector in place as its relation does. Here none does anything."""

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
        """Return, row by row, how far apart two ways of summing one score can be."""
        error = 16 * anchors.shape[1] * np.finfo(float).eps * row_by_row(np.abs(anchors), np.abs(candidates))
        if self.comparator != "l2":
            return error
        cut = -2 if self.bias else None
        squared = -row_by_row(anchors[:, :cut], candidates[:, :cut])
        return error + error / np.sqrt(np.maximum(squared, error) + np.finfo(float).tiny)

    def score(self, anchors: np.ndarray, candidates: np.ndarray, relations: np.ndarray) -> np.ndarray:
        """Score edges that are given as rows."""
        scores = np.empty(len(anchors), np.float32)
        order = np.argsort(anchors, kind="stable")  # so that an anchor's extra terms are found once
        for part in (order[run] for run in runs(len(anchors), self.rows_at_once)):
            ends = self.anchors(anchors[part], relations[part]), self.candidates(candidates[part], relations[part])
            extras = self.extras(anchors[part], candidates[part])
            scores[part] = self.compare(*ends, row_by_row) + (
                extras.at(anchors[part], candidates[part]) if extras else 0
            )
        return scores

    def _lifted(self, rows: np.ndarray, relations: np.ndarray, is_anchor: bool) -> np.ndarray:
        vectors = np.asarray(gather(self.model.vectors, rows), np.float64)
        if is_anchor != self.moves_candidates:
            self.apply_relations(vectors, relations)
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
