"""The score of an edge if nothing is known of its anchor."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from nbgraph.model import ANY_RELATION, learns_relations
from nbgraph.search.candidates import ends
from nbgraph.search.scorer import Scorer
from nbgraph.system.blocks import paced


@dataclass(frozen=True, eq=False)
class Popularity(Scorer):
    """Counts the training edges that lead to a candidate: under the relation, in a model that learns relations."""

    comparator: str = "dot"

    @property
    def moves_candidates(self) -> bool:
        return learns_relations(self.model)

    def anchors(self, rows: np.ndarray, relations: np.ndarray, vectors: np.ndarray | None = None) -> np.ndarray:
        return np.ones((len(rows), 1))

    def candidates(self, rows: np.ndarray, relations: np.ndarray | int) -> np.ndarray:
        relation = int(relations) if self.moves_candidates else ANY_RELATION
        if (counts := self._latest.get(relation)) is None:
            self._latest.clear()
            counts = self._latest[relation] = self._count(relation)
        return counts[rows, None].astype(float)

    @cached_property
    def _latest(self) -> dict[int, np.ndarray]:
        return {}

    def _count(self, relation: int) -> np.ndarray:
        graph = self.model.graph
        counts = np.zeros(graph.node_count, np.int64)
        for column in ends(graph, self.side)[graph.directed :]:
            for part in paced(column):
                chosen = slice(None) if relation == ANY_RELATION else np.asarray(graph.relations)[part] == relation
                np.add.at(counts, column[part][chosen], 1)
        return counts
