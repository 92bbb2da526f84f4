"""The ranker's score: a weighted sum of features of an anchor and a candidate.

The first are their cosine and the logarithms of the candidate's length and degrees, which make an inner product. The
rest are the candidate's shares of the anchor's paths, as they are and as logarithms, and are 0 where no path leads.
Stored models depend on all that is defined here.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from nbgraph.cpu.links import IN, OUT, Links
from nbgraph.cpu.paths import HOPS, KINDS, PathCounter, Paths
from nbgraph.evaluation.kinds import type_ids
from nbgraph.evaluation.links import degrees_of
from nbgraph.evaluation.paths import PathScorer, forward, passes
from nbgraph.evaluation.scoring import SIDES, Scorer, row_by_row
from nbgraph.methods.lightgcn.vectors import VectorScorer
from nbgraph.model import Embedding
from nbgraph.system.parallel import Parallel

DENSE, FEATURES = 4, 4 + 2 * HOPS * KINDS
_COSINE_SCALE = 5  # gives it the other features' spread, so that one penalty suits all weights

# By kind. No one way to count suits every graph, so the ranker weighs four. A contrast favours the nearest few nodes.
_ROUTES = "---", "ffb", "fbf", "bff"
_POWERS = np.array([[1, 0.5, 0, 0.5], [0.5, 0.5, 0.5, 0.75]], np.float32)
_CONTRASTS = np.array([[1, 1, 1, 1], [1, 1.5, 2, 2.5]], np.float32)
_END_POWERS = np.array([0, 0.5, 0.25, 0], np.float32)
_MOST_ARCS, _MOST_ENDS = 1 << 14, 512


def index_arrays(links: Links, directed: bool, threads: int) -> dict[str, np.ndarray]:
    """Return what a model keeps of its graph, so that a prediction reads only the links near its source."""
    arrays = {f"link_{name}": array for name, array in links._asdict().items()}
    return arrays | {"link_degrees": degrees_of(links, directed, Parallel(threads))}


@dataclass(frozen=True, eq=False, kw_only=True)
class Ranker(PathScorer):
    degrees: np.ndarray
    weights: np.ndarray  # by side, type of the anchor, and feature

    @classmethod
    def of(cls, model: Embedding, arrays: Mapping[str, np.ndarray]) -> Self:
        links = Links(*(arrays[f"link_{name}"] for name in Links._fields))
        return cls(model, links=links, degrees=arrays["link_degrees"], weights=arrays["ranker"])

    def without_paths(self) -> Scorer:
        return VectorScorer(self.model, side=self.side)

    def units(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return some nodes' vectors at the length that makes their product a feature, and their own features."""
        (vectors, lengths), way = self._scaled(rows), forward(self.side)
        degrees = (self.degrees[each, rows] + 0.5 for each in (OUT + IN - way, way))
        return vectors, np.log(np.column_stack([lengths, *degrees]))

    def anchors(self, rows: np.ndarray, relations: np.ndarray, vectors: np.ndarray | None = None) -> np.ndarray:
        weights = self._weights_of(rows)
        return np.concatenate([self._scaled(rows, vectors)[0] * weights[:, :1], weights[:, 1:DENSE]], axis=1)

    def candidates(self, rows: np.ndarray, relations: np.ndarray | int) -> np.ndarray:
        return np.hstack(self.units(rows))

    def counter(self) -> PathCounter:
        paths = Paths(passes(_ROUTES, self.side), _POWERS, _CONTRASTS, _END_POWERS, _MOST_ARCS, _MOST_ENDS)
        return PathCounter(self.links, self.degrees[0], paths)

    def weights_of_shares(self, anchor: int) -> np.ndarray:
        return self._weights_of(np.array([anchor]))[0, DENSE:].reshape(2, -1)

    def _scaled(self, rows: np.ndarray, own: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
        vectors = self._lifted(rows, rows, False, own)
        lengths = np.sqrt(row_by_row(vectors, vectors))
        lengths[lengths == 0] = 1
        vectors *= (_COSINE_SCALE**0.5 / lengths)[:, None]
        return vectors, lengths

    def _weights_of(self, anchors: np.ndarray) -> np.ndarray:
        return self.weights[SIDES.index(self.side)][type_ids(self.model, anchors)]
