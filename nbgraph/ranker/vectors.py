"""The ranker's dense features: the cosine of two vectors, and the logarithms of the candidate's length and degrees.

Stored models depend on these definitions.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from nbgraph.backends.cpu.dense import matmul
from nbgraph.backends.cpu.links import IN, OUT, keep_best
from nbgraph.ranker.features import SHORTLIST, FeatureGroup, HiddenEdges, Shortlist, forward
from nbgraph.search.candidates import Queries
from nbgraph.search.scorer import Scorer, row_by_row
from nbgraph.system.blocks import slices
from nbgraph.system.parallel import Parallel

_COSINE_SCALE = 5  # gives it the other features' spread, so that one penalty suits all weights
_ANCHORS_AT_ONCE, _TARGETS_AT_ONCE = 128, 2048


@dataclass(frozen=True, eq=False)
class VectorFeatures(FeatureGroup):
    """Features of the two vectors and of the candidate alone. Its shortlist is by inner product."""

    degrees: np.ndarray  # as `degrees_of` gives them

    prior = np.array([1, 0.3, 0.2, 0.1])

    def anchors(self, queries: Queries, weights: np.ndarray, vectors: np.ndarray | None) -> np.ndarray:
        return np.concatenate([self._scaled(queries.anchors, vectors)[0] * weights[:, :1], weights[:, 1:]], axis=1)

    def candidates(self, rows: np.ndarray) -> np.ndarray:
        vectors, lengths = self._scaled(rows)
        onward = forward(self.side)
        degrees = (self.degrees[direction, rows] + 0.5 for direction in (OUT + IN - onward, onward))
        return np.hstack([vectors, np.log(np.column_stack([lengths, *degrees]))])

    def shortlister(self, hidden: HiddenEdges, threads: int) -> Callable[[slice], Shortlist]:
        anchors = self._scaled(hidden.anchors)[0].astype(np.float32)
        best = self._best(hidden, anchors, threads)

        def features(anchors: np.ndarray, positions: np.ndarray, candidates: np.ndarray) -> np.ndarray:
            dim, columns = anchors.shape[1], self.candidates(candidates.ravel())
            columns = columns.reshape(*candidates.shape, columns.shape[1])
            cosines = np.einsum(
                "ijk,ik->ij", np.ascontiguousarray(columns[:, :, :dim]), anchors[positions].astype(float)
            )
            return np.concatenate([cosines[:, :, None], columns[:, :, dim:]], axis=2)

        return lambda part: Shortlist(best[part], partial(features, anchors[part]))

    def _scaled(self, rows: np.ndarray, own: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
        """Return the vectors scaled so that inner products are _COSINE_SCALE * cosine, and their original lengths."""
        vectors = Scorer(self.model, "dot").anchors(rows, rows, own)
        lengths = np.sqrt(row_by_row(vectors, vectors))
        lengths[lengths == 0] = 1
        vectors *= (_COSINE_SCALE**0.5 / lengths)[:, None]
        return vectors, lengths

    def _best(self, hidden: HiddenEdges, anchors: np.ndarray, threads: int) -> np.ndarray:
        """Return each anchor's top targets by inner product, excluding those that a visible edge joins it to."""
        targets, shape = hidden.targets, (len(anchors), SHORTLIST)
        scores, nodes = np.full(shape, -np.inf, np.float32), np.full(shape, targets.start)

        def offer(first: int, vectors: np.ndarray, part: slice) -> None:
            matmul(anchors[part], vectors, products := np.empty((len(nodes[part]), len(vectors)), np.float32), "right")
            keep_best(hidden.arcs, hidden.owners[part], hidden.direction, products, first, scores[part], nodes[part])

        for first in targets[::_TARGETS_AT_ONCE]:
            vectors = self.model.vectors[first : min(first + _TARGETS_AT_ONCE, targets.stop)]
            Parallel(threads).map(partial(offer, first, vectors), slices(len(anchors), _ANCHORS_AT_ONCE))
        return nodes
