"""Rules that need no training, against which a model's figures are read. Neither heeds weights or relations."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from nbgraph.backends.cpu.links import IN, OUT, degrees_of, links_of
from nbgraph.model import Embedding
from nbgraph.ranker.path_counts import HOPS, KINDS, PathCounter, Paths
from nbgraph.ranker.ranker import PathScorer, passes
from nbgraph.search.popularity import Popularity
from nbgraph.search.scorer import Scorer
from nbgraph.system.blocks import Spans
from nbgraph.system.parallel import Parallel

_TIE_BREAK = 1e-12  # of popularity, among targets that no path reaches
_JITTER = 1e-9
_MOST_ARCS = 1 << 20  # in a hop


def rules_for(model: Embedding, k: int) -> dict[str, Scorer]:
    """Return the rules by name, each good for the best `k` targets by the edges that the model holds."""
    links = links_of(model.graph)._replace(weights=np.empty(0, np.float32))
    degrees = degrees_of(links, model.graph.directed, Parallel(1))
    return {"popularity": Popularity(model), "paths": _Rule(model, links=links, degrees=degrees, k=k)}


@dataclass(frozen=True, eq=False, kw_only=True)
class _Rule(PathScorer):
    """Counts paths, each inner node dividing by its degree: of two edges within a type, which is resource allocation,
    and of three between types.
    """

    degrees: np.ndarray
    k: int
    hops: int = 2

    def anchors(self, rows: np.ndarray, relations: np.ndarray, vectors: np.ndarray | None = None) -> np.ndarray:
        return np.full((len(rows), 1), _TIE_BREAK)

    def candidates(self, rows: np.ndarray, relations: np.ndarray | int) -> np.ndarray:
        return self.degrees[IN, rows, None].astype(float)

    def terms(self, anchors: np.ndarray, targets: range, histories: Spans | None = None) -> Spans:
        terms = PathScorer.terms(self if int(anchors[0]) in targets else self._across_types, anchors, targets)
        # Many targets tie. A hash parts them, so that the order of the file, which favours old nodes, does not.
        keys = anchors[terms.flat()[0]].astype(np.int64) * len(self.model.nodes) + terms.nodes
        return terms._replace(values=terms.values * (1 + _JITTER * (keys % 65521 * 40503 % 65521).astype("f")))

    @cached_property
    def _across_types(self) -> "_Rule":
        return replace(self, hops=3)

    def counter(self) -> PathCounter:
        route, degrees = ("ff", np.maximum(self.degrees[OUT], 1)) if self.hops == 2 else ("---", self.degrees[0])
        ones, ends = np.ones((2, KINDS), np.float32), np.zeros(KINDS, np.float32)
        paths = Paths(passes([route] * KINDS, self.side), ones, ones, ends, _MOST_ARCS, 16 * self.k + 256)
        return PathCounter(self.links, degrees, paths)

    def weights_of_shares(self, anchor: int) -> np.ndarray:
        weights = np.zeros((2, HOPS * KINDS), np.float32)
        weights[0, (self.hops - 1) * KINDS] = 1
        return weights
