"""Scoring by popularity, for a source of which nothing is known."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from nbgraph.model import ANY_RELATION, learns_relations
from nbgraph.search.candidates import ends
from nbgraph.search.scorer import Scorer
from nbgraph.system.blocks import paced


@dataclass(frozen=True, eq=False)
class Popularity(Scorer):
    """Scores a candidate by how many training edges lead to it: those of the query's relation, if relations matter."""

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
