"""The ranker of a model in which features place some nodes.

A ranker is fitted on nodes that have edges, and leans on their paths, so it would never offer one that has none. Here
such a candidate takes the rank that the vectors give it: if they put it third among the other candidates, it gets
about the ranker's third best score.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from nbgraph.features import NEW, PLACED, sparse_from
from nbgraph.ranker.features import ShortlistQueries
from nbgraph.ranker.ranker import FEATURES, Ranker
from nbgraph.ranker.vectors import BY_SCORE, Scan
from nbgraph.search.candidates import PairIndex, Queries, Visitors
from nbgraph.search.scorer import Scorer, row_by_row
from nbgraph.system.blocks import Spans

_LEAST_COSINE_WEIGHT = 0.1  # a fit may leave everything to the paths, but only the cosine can order nodes with none
_OUTER_SLOPE = 0.1  # of a score against the vectors', above and below those of all the other candidates


@dataclass(frozen=True, eq=False, kw_only=True)
class PlacedRanker(Ranker):
    """A ranker that scores a node by the vectors, as far as features decide its vector."""

    scan: Scan | None = None  # which prefers the placed nodes, where there are too many candidates to score

    @classmethod
    def of(cls, by_vectors: Scorer, arrays: Mapping[str, np.ndarray], repeats: bool = False) -> Self:
        ranker = super().of(by_vectors, arrays, repeats)
        if (weights := ranker.weights) is not None:
            weights = np.array(weights)
            weights[..., -FEATURES] = weights[..., -FEATURES].clip(_LEAST_COSINE_WEIGHT)
        return replace(ranker, weights=weights, scan=Scan(by_vectors, arrays[PLACED]))

    def anchors(self, rows: np.ndarray, relations: np.ndarray, vectors: np.ndarray | None = None) -> np.ndarray:
        """Lift anchors. One that has no edges takes the prior weights, since the fitted ones count on paths."""
        lifted, alone = super().anchors(rows, relations, vectors), self.model.shared[PLACED][rows] == 1
        if self.weights is not None and vectors is None and alone.any():
            prior = np.broadcast_to(self.prior, self.weights.shape)
            lifted[alone] = Ranker.anchors(replace(self, weights=prior), rows[alone], relations[alone])
        return lifted

    def terms(self, queries: Queries, targets: range, visitors: Visitors | None = None) -> Spans:
        usual, shares = super().terms(queries, targets, visitors), self.model.shared[PLACED]
        lines, nodes = usual.flat()
        index, parts = (
            PairIndex.of(lines * len(shares) + nodes, len(shares), usual.values),
            [(lines, nodes, usual.values)],
        )
        for some, types in self.tasks(queries):
            for type_id in types:
                rows = self.model.nodes.type_ranges[type_id]
                if rows.start in targets and shares[rows.start : rows.stop].any():
                    asked = self.asked(queries.take(some), (type_id,), visitors and visitors.take(some))
                    parts += self._lifts(asked, some, index)
        lines, nodes, values = map(np.concatenate, zip(*parts, strict=True))
        kept = (shares[queries.anchors[lines]] < 1) | (visitors is not None)
        return Spans.between(*sparse_from(len(queries.anchors), lines[kept], nodes[kept], values[kept]))

    def _lifts(
        self, asked: ShortlistQueries, lines: np.ndarray, terms: PairIndex
    ) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """Yield each query's line, its best placed candidates, and what to add to their terms."""
        assert self.scan
        by_vectors, own = self.by_vectors.facing(self.side), asked.visitors and asked.visitors.vectors
        plain, weighted = (scorer.anchors(*asked.queries, own) for scorer in (by_vectors, self))
        lists = np.hstack([self.shortlists(asked)[0], self.scan.best(by_vectors, asked, plain, BY_SCORE)[0]])
        for at, (line, relation) in enumerate(zip(lines, asked.queries.relations, strict=True)):
            nodes = np.unique(lists[at][lists[at] >= 0])
            shares = self.model.shared[PLACED][nodes]
            if shares.all() or not shares.any():
                continue
            plain_scores, dense = (
                scorer.compare(np.tile(lifted[at], (len(nodes), 1)), scorer.candidates(nodes, relation), row_by_row)
                for scorer, lifted in [(by_vectors, plain), (self, weighted)]
            )
            scores, others = dense + terms.values_at(np.full(len(nodes), line), nodes), shares == 0
            levels = np.sort(plain_scores[others])
            beyond = plain_scores - plain_scores.clip(levels[0], levels[-1])
            wanted = np.interp(plain_scores, levels, np.sort(scores[others])) + _OUTER_SLOPE * beyond
            gaps = np.maximum(wanted, dense) - scores
            # A new node's few edges say nothing against it, so it gets the whole of its gap.
            trusted = np.where(self.model.shared[NEW][nodes], 1, shares)
            gaps = np.where(shares < 1, trusted * gaps.clip(0), gaps)  # what a node's own paths earn, it keeps
            yield np.full(np.count_nonzero(~others), line), nodes[~others], gaps[~others]
