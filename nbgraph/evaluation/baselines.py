"""Rules that need no training, against which a model's figures are read. Neither heeds weights or relations."""

from dataclasses import dataclass, replace

import numpy as np

from nbgraph.cpu.links import IN, OUT
from nbgraph.cpu.paths import KINDS, PathCounter, Paths
from nbgraph.evaluation.candidates import type_ids
from nbgraph.evaluation.links import degrees_of, links_of, type_ranges
from nbgraph.evaluation.paths import PathScorer, passes
from nbgraph.evaluation.scoring import Extras, Scorer
from nbgraph.model import Embedding
from nbgraph.system.blocks import groups
from nbgraph.system.parallel import Parallel

_TIE_BREAK = 1e-12  # of popularity, among targets that no path reaches
_JITTER = 1e-9
_MOST_ARCS = 1 << 20  # in a hop


def rules_for(model: Embedding, k: int) -> dict[str, Scorer]:
    """Return the rules by name, each good for the best `k` targets by the edges that the model holds."""
    links = links_of(model.graph)._replace(weights=np.empty(0, np.float32))
    degrees = degrees_of(links, model.graph.directed, Parallel(1))
    return {
        name: _Rule(model, links=links, degrees=degrees, k=k * (name == "paths")) for name in ("popularity", "paths")
    }


@dataclass(frozen=True, eq=False, kw_only=True)
class _Rule(PathScorer):
    """Counts paths, each inner node dividing by its degree: of two edges within a type, which is resource allocation,
    and of three between types. With `k` of 0 it only counts the edges that lead to a target.
    """

    degrees: np.ndarray
    k: int
    hops: int = 2

    def anchors(self, rows: np.ndarray, relations: np.ndarray) -> np.ndarray:
        return np.full((len(rows), 1), _TIE_BREAK)

    def candidates(self, rows: np.ndarray, relations: np.ndarray | int) -> np.ndarray:
        return self.degrees[IN, rows, None].astype(float)

    def extras(self, anchors: np.ndarray, candidates: np.ndarray) -> Extras:
        model, anchors, found = self.model, np.unique(anchors), []
        for kind in np.unique(type_ids(model, candidates)) if self.k else ():
            for chosen in groups(across := type_ids(model, anchors) != kind):
                rule = replace(self, hops=2 + int(across[chosen[0]]))
                found += rule.reach(anchors[chosen], type_ranges(model.graph)[kind], rule.worth)
        # Many targets tie. A hash parts them, so that the order of the file, which favours old nodes, does not.
        found = [(keys, shares * (1 + _JITTER * (keys % 65521 * 40503 % 65521).astype("f"))) for keys, shares in found]
        return Extras.of(found, len(model.nodes))

    def counter(self) -> PathCounter:
        route, degrees = ("ff", np.maximum(self.degrees[OUT], 1)) if self.hops == 2 else ("---", self.degrees[0])
        ones, ends = np.ones((2, KINDS), np.float32), np.zeros(KINDS, np.float32)
        paths = Paths(passes([route] * KINDS, self.side), ones, ones, ends, _MOST_ARCS, 16 * self.k + 256)
        return PathCounter(self.links, degrees, paths)

    def worth(self, anchors: np.ndarray, shares: np.ndarray) -> np.ndarray:
        return shares[:, self.hops - 1, 0]
