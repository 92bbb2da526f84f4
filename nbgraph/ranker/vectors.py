"""The ranker's features of the two ends' vectors and degrees. Their shortlist is the best by the vectors alone."""

import threading
from dataclasses import dataclass
from functools import lru_cache, partial

import numpy as np

from nbgraph.backends.cpu.links import IN, OUT
from nbgraph.model import ANY_RELATION
from nbgraph.ranker.features import FeatureGroup, Shortlist, ShortlistQueries, forward
from nbgraph.search.candidates import Queries, Types, rows_of
from nbgraph.search.cpu import Catalog, QueryBatch, search, unpack
from nbgraph.search.scorer import Scorer, as_float32, row_by_row
from nbgraph.search.top_k import EVERY_NODE, NO_FLOOR, form_of, lift, packed
from nbgraph.system.blocks import Spans, gather, positions_in
from nbgraph.system.budget import big_array

BY_SCORE = 64  # candidates in the shortlist of `ScoreFeatures`
_BY_PRODUCT = 32  # and in that of `VectorFeatures`
_COSINE_SCALE = 5  # gives it the other features' spread, so that one penalty suits all weights
_MOST_SCANNED = 1 << 16  # candidates of a query
_KEPT_CATALOGS, _CATALOG_SHARE = 8, 1 / 64  # the latter of the budget; a larger catalog lies in a file
_MOST_KNOWN = 7  # of a query's known ends, whose vectors are compared with the candidates'


class Scan:
    """Finds the best new candidates by the vectors, in bounded work: of many, only the best connected are scored."""

    def __init__(self, scorer: Scorer, degrees: np.ndarray) -> None:
        self._scorer, self._degrees, self._lock = scorer, degrees, threading.Lock()
        self._catalog = lru_cache(_KEPT_CATALOGS)(self._make)

    def best(
        self, scorer: Scorer, asked: ShortlistQueries, lifted: np.ndarray, k: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the `k` best nodes of each lifted anchor and their scores. Spare places hold -1 and -inf."""
        with self._lock:
            relation = int(asked.queries.relations[0]) if scorer.moves_candidates else ANY_RELATION
            rows, catalog = self._catalog(asked.types, relation, scorer.moves_candidates)
        (lines, nodes), count = asked.barred.flat(), len(lifted)
        is_scanned, places = positions_in(rows, nodes)
        known = Spans.between(np.searchsorted(lines[is_scanned], np.arange(count + 1)), places.astype(np.int32))
        selves = np.full(count, -1, np.int32)  # an anchor may be its own candidate
        batch = QueryBatch(as_float32(lifted), selves, known, Spans.none(count), np.empty((count, k), np.int64))
        search(catalog, form_of(scorer), EVERY_NODE, NO_FLOOR, batch)
        unpack(batch.best, places := np.empty((count, k), np.int32), scores := np.empty((count, k), np.float32))
        return np.where(places < 0, places, rows[places]), scores

    def _make(self, types: Types, relation: int, moves_candidates: bool) -> tuple[np.ndarray, Catalog]:
        scorer, rows = (
            self._scorer.facing("target" if moves_candidates else "source"),
            rows_of(self._scorer.model, types),
        )
        if len(rows) > _MOST_SCANNED:
            rows = np.sort(rows[np.argsort(-self._degrees[rows], kind="stable")[:_MOST_SCANNED]])
        allocate, width = partial(big_array, share=_CATALOG_SHARE), scorer.candidates(rows[:0], relation).shape[1]
        lifted = lift(scorer, rows, relation, width, allocate)
        return rows.astype(np.int32), packed(0, lifted, np.arange(len(rows)), form_of(scorer), allocate)


@dataclass(frozen=True, eq=False)
class ScoreFeatures(FeatureGroup):
    """Features of the model's score by its vectors, and of the two nodes. It must be the first group."""

    by_vectors: Scorer
    degrees: np.ndarray
    scan: Scan

    def shortlist(self, asked: ShortlistQueries, earlier: np.ndarray) -> Shortlist:
        scorer = self.by_vectors.facing(self.side)
        lifted = scorer.anchors(*asked.queries, asked.visitors and asked.visitors.vectors)
        best, best_scores = self.scan.best(scorer, asked, lifted, BY_SCORE)

        def features(lists: np.ndarray) -> np.ndarray:
            scores = np.full(lists.shape, -np.inf)
            scores[:, :BY_SCORE], (lines, places) = best_scores, np.nonzero(lists[:, BY_SCORE:] >= 0)
            others = scorer.candidates(lists[lines, BY_SCORE + places], asked.queries.relations[lines])
            scores[lines, BY_SCORE + places] = scorer.compare(lifted[lines], others, row_by_row)
            columns = [*_of_scores(scores, lists >= 0), *self._of_nodes(asked, lists)]
            return np.stack(np.broadcast_arrays(*columns), axis=2, dtype=np.float32)

        return Shortlist(best, features)

    def _of_nodes(self, asked: ShortlistQueries, lists: np.ndarray) -> list[np.ndarray]:
        """Give the degrees, the candidate's length, and its cosines with the anchor and with a few known ends."""
        vectors, anchors, sizes = self.model.vectors, asked.queries.anchors, np.diff(asked.known.bounds)
        near = np.zeros((len(lists), 1 + _MOST_KNOWN, vectors.shape[1]), np.float32)
        near[:, 0] = asked.visitors.vectors if asked.visitors else gather(vectors, anchors)
        lines, places = np.nonzero(is_known := np.arange(_MOST_KNOWN) < sizes)
        spread = asked.known.bounds[lines, 0] + places * sizes[lines, 0].clip(_MOST_KNOWN) // _MOST_KNOWN
        near[lines, 1 + places] = gather(vectors, gather(asked.known.nodes, spread))
        listed = gather(vectors, lists.clip(0).ravel()).reshape(*lists.shape, -1)
        lengths, near_lengths = (np.sqrt(np.einsum("ijk,ijk->ij", each, each)) + 1e-9 for each in (listed, near))
        cosines = listed @ near.transpose(0, 2, 1) / lengths[:, :, None] / near_lengths[:, None]
        mean = cosines[:, :, 1:].sum(axis=2) / sizes.clip(1, _MOST_KNOWN)
        nearest = cosines[:, :, 1:].max(axis=2, where=is_known[:, None], initial=0)
        degrees = sizes if asked.visitors else self.degrees[anchors, None]
        is_anchor = (lists == anchors[:, None]) & (asked.visitors is None)
        counts = map(np.log1p, (self.degrees[lists], degrees, sizes))
        return [*counts, is_anchor, np.log(lengths), cosines[:, :, 0], mean, nearest]


def _of_scores(scores: np.ndarray, is_listed: np.ndarray) -> list[np.ndarray]:
    """Describe each score by its place among those of its list. The first feature is its lead over the lowest of the
    best, which `Ranker` relies on.
    """
    best = np.where(is_listed[:, :1], scores[:, :1], 0)
    lowest = np.where(is_listed, scores, best)[:, :BY_SCORE].min(axis=1, keepdims=True)
    leads, spread = np.where(is_listed, scores, lowest) - lowest, best - lowest
    shares = np.exp(leads - leads.max(axis=1, keepdims=True)) * is_listed
    total = shares.sum(axis=1, keepdims=True) + 1e-9
    ranks = np.log1p(np.arange(scores.shape[1]).clip(max=BY_SCORE))
    return [leads, leads - spread, np.tanh(leads / (spread + 1e-9)), shares / total, np.log(total), lowest, ranks]


@dataclass(frozen=True, eq=False)
class VectorFeatures(FeatureGroup):
    """Dense features: the cosine of the two vectors, and the logarithms of the candidate's length and degrees."""

    degrees: np.ndarray  # as `degrees_of` gives them
    scan: Scan

    prior = np.array([1, 0.3, 0.2, 0.1])

    def anchors(self, queries: Queries, weights: np.ndarray, vectors: np.ndarray | None) -> np.ndarray:
        return np.concatenate([self._scaled(queries.anchors, vectors)[0] * weights[:, :1], weights[:, 1:]], axis=1)

    def candidates(self, rows: np.ndarray) -> np.ndarray:
        vectors, lengths = self._scaled(rows)
        onward = forward(self.side)
        degrees = (self.degrees[direction, rows] + 0.5 for direction in (OUT + IN - onward, onward))
        return np.hstack([vectors, np.log(np.column_stack([lengths, *degrees]))])

    def shortlist(self, asked: ShortlistQueries, earlier: np.ndarray) -> Shortlist:
        anchors = self._scaled(asked.queries.anchors)[0]

        def features(lists: np.ndarray) -> np.ndarray:
            dim, columns = anchors.shape[1], self.candidates(lists.ravel()).reshape(*lists.shape, -1)
            cosines = np.einsum("ijk,ik->ij", columns[:, :, :dim], anchors)
            return np.concatenate([cosines[:, :, None], columns[:, :, dim:]], axis=2)

        return Shortlist(self.scan.best(Scorer(self.model, "dot"), asked, anchors, _BY_PRODUCT)[0], features)

    def _scaled(self, rows: np.ndarray, own: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
        """Return the vectors scaled so that inner products are _COSINE_SCALE * cosine, and their original lengths."""
        vectors = Scorer(self.model, "dot").anchors(rows, rows, own)
        lengths = np.sqrt(row_by_row(vectors, vectors))
        lengths[lengths == 0] = 1
        vectors *= (_COSINE_SCALE**0.5 / lengths)[:, None]
        return vectors, lengths
