"""The score that a model gives an edge.

Both ends are lifted into vectors whose inner product is the score, so that many scores are one matrix product. A
few candidates of each anchor may get an extra term. The end that is held fixed is the anchor, the end that is ranked
the candidate, and `side` names the candidate's end.
"""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import numpy as np

from nbgraph.backends.gpus import open_gpu
from nbgraph.errors import InputError, OptionError
from nbgraph.model import Embedding
from nbgraph.options.config import gpu_numbers
from nbgraph.system.blocks import Spans, gather, normalize, positions_in, runs, spanned
from nbgraph.system.budget import affordable, allowed

if TYPE_CHECKING:
    from nbgraph.backends.device import Device

SIDES = ("target", "source")  # in the order of a relation's parameters
NODE_BYTES = 32  # while ranking: the index of names, lists of candidates, degrees
_FEWEST_FLOATS, _MOST_FLOATS = 1 << 18, 1 << 21  # in a block of vectors

Product = Callable[[np.ndarray, np.ndarray], np.ndarray]
_SOFTMAX_FLOATS = 1 << 23  # of the nodes that a softmax is over; a larger type is sampled
_SCORES_AT_ONCE = 1 << 21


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
    has_terms: ClassVar[bool] = False  # whether `extras` and `terms` give any
    has_softmax: ClassVar[bool] = False  # whether it has `expected_neighbors`

    def facing(self, side: str) -> Self:
        return replace(self, side=side)

    def without_paths(self) -> "Scorer":
        """Return what scores by the vectors alone."""
        return self

    def extras(self, anchors: np.ndarray, candidates: np.ndarray) -> Extras | None:
        """Return any extra terms of the edges from these anchors to these candidates, and perhaps of others."""
        return None

    def terms(self, anchors: np.ndarray, targets: range, histories: Spans | None = None) -> Spans | None:
        """Return the same terms, in no order, for anchors of one type and the targets of one type. With `histories`,
        each anchor stands for a visitor who has edges to those nodes.
        """
        return None

    @property
    def is_inner_product(self) -> bool:
        """Whether the model's vectors, as they are, have inner products that are its scores, extra terms aside."""
        is_plain = self.comparator == "dot" or (self.comparator == "cos" and self.model.options.get("normalize", False))
        return is_plain and not self.bias

    @property
    def moves_candidates(self) -> bool:
        """Whether relations act on the candidates, which then differ from relation to relation, or on the anchors."""
        return False

    def apply_relations(self, vectors: np.ndarray, relations: np.ndarray) -> None:
        """Change each vector in place as its relation does. Here none does anything."""

    def carried(self, vectors: np.ndarray, kinds: np.ndarray) -> np.ndarray:
        """Return what neighbours' vectors say of a node's own, across edges of these kinds: twice the relation, plus 1
        if the node is the source. They may be changed in place.
        """
        return vectors

    def expected_neighbors(self, directions: np.ndarray, type_id: int) -> np.ndarray:
        """Return the mean direction of a type's nodes, weighed by the chances that the model's loss gives them of being
        joined to a node with each of these directions.
        """
        raise NotImplementedError

    @property
    def most_threads(self) -> int:
        """The threads for whose work the budget has space."""
        return sys.maxsize

    @property
    def rows_at_once(self) -> int:
        floats = int(min(_MOST_FLOATS, max(_FEWEST_FLOATS, allowed() / 256)))
        return max(1, floats // self.model.vectors.shape[1])

    def anchors(self, rows: np.ndarray, relations: np.ndarray, vectors: np.ndarray | None = None) -> np.ndarray:
        """Lift some nodes; or given `vectors`, visitors who have those and are of the same types."""
        return self._lifted(rows, relations, True, vectors)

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

    def _lifted(
        self, rows: np.ndarray, relations: np.ndarray, is_anchor: bool, own: np.ndarray | None = None
    ) -> np.ndarray:
        vectors = np.array(gather(self.model.vectors, rows) if own is None else own, np.float64)
        if is_anchor != self.moves_candidates:
            self.apply_relations(vectors, relations)
        if not (finite := np.isfinite(vectors)).all():
            node = self.model.nodes.key(rows[finite.all(axis=1).argmin()])
            cause = f"The score of {node!r} is not a number: its vector or a relation holds NaN or infinity."
            raise InputError(f"{cause} Train the model again, with a lower --lr.")
        if self.comparator == "dot" and not self.bias:
            return vectors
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


def screen_of(device: "Device") -> Any:
    """Return a GPU's float32 pass of ranking and of search, or None for the CPU."""
    if device.on_host:
        return None
    from nbgraph.search.cuda import Screen

    return Screen(device)


def screen_on(device: str) -> Any:
    """Return the same for the device that --device names."""
    if device == "cpu":
        return None
    if len(numbers := gpu_numbers(device)) != 1:
        raise OptionError(f"To rank, --device must be cpu, or one GPU such as cuda or cuda:1, not {device!r}.")
    return screen_of(open_gpu(numbers[0]))


@dataclass(frozen=True, eq=False)
class VectorScorer(Scorer):
    comparator: str = "dot"
    has_softmax: ClassVar[bool] = True

    def expected_neighbors(self, directions: np.ndarray, type_id: int) -> np.ndarray:
        if type_id not in self._samples:
            self._samples[type_id] = self._sample(self.model.nodes.type_ranges[type_id])
        sample, expected = self._samples[type_id], np.zeros_like(directions)
        for part in runs(len(directions) if len(sample) else 0, _SCORES_AT_ONCE // (len(sample) + 1)):
            chances = directions[part] / np.float32(self.model.options["temperature"]) @ sample.T
            chances -= chances.max(axis=1, keepdims=True)
            expected[part] = np.exp(chances, out=chances) @ sample / chances.sum(axis=1, keepdims=True)
        return expected

    @cached_property
    def _samples(self) -> dict[int, np.ndarray]:
        return {}

    def _sample(self, rows: range) -> np.ndarray:
        count = min(len(rows), int(min(_SOFTMAX_FLOATS, affordable() / 32)) // self.model.vectors.shape[1])
        chosen = np.sort(np.random.default_rng(0).choice(len(rows), count, replace=False))
        normalize(sample := gather(self.model.vectors, rows.start + chosen))
        return sample
