"""The ranker's features of the two ends' vectors and degrees. Their shortlist is the best by the vectors alone."""

import threading
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np

from nbgraph.backends.cpu.jit import Floats, Ints, float32, kernel
from nbgraph.backends.cpu.links import IN, OUT
from nbgraph.model import ANY_RELATION
from nbgraph.ranker.features import FeatureGroup, Shortlist, ShortlistQueries, forward, vectors_of
from nbgraph.search.candidates import Queries, Types, rows_of
from nbgraph.search.cpu import PANEL, Catalog, QueryBatch, search, unpack
from nbgraph.search.scorer import Scorer, as_float32, row_by_row
from nbgraph.search.top_k import EVERY_NODE, NO_FLOOR, form_of, lift, packed
from nbgraph.system.blocks import Spans, positions_in, row_blocks
from nbgraph.system.budget import big_array, is_large_mapping

BY_SCORE = 64  # candidates in the shortlist of `ScoreFeatures`
_BY_PRODUCT = 32  # and in that of `VectorFeatures`
_COSINE_SCALE = 5  # gives it the other features' spread, so that one penalty suits all weights
_MOST_SCANNED = 1 << 16  # candidates of a query
_KEPT_CATALOGS, _CATALOG_SHARE = 8, 1 / 64  # the latter of the budget; a larger catalog lies in a file
SCORE_FEATURES = 15
MOST_KNOWN = 7  # of a query's known ends, whose vectors are compared with the candidates'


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
        for at, piece in enumerate(_pieces(catalog)):
            search(piece, form_of(scorer), EVERY_NODE, None if at else NO_FLOOR, batch)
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


def _pieces(catalog: Catalog) -> Iterator[Catalog]:
    """Yield a catalog whole, or if it lies in a large file, in pieces whose pages are released in turn."""
    if not is_large_mapping(catalog.lifted):
        yield catalog
        return
    for part in row_blocks(catalog.panels, 1 << 21):
        places = slice(PANEL * part.start, PANEL * part.stop)
        yield catalog._replace(nodes=catalog.nodes[places], panels=catalog.panels[part], scales=catalog.scales[places])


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
            out = np.zeros((*lists.shape, SCORE_FEATURES), np.float32)
            describe_scores(scores, lists, self._comparisons(asked, lists), out)
            return out

        return Shortlist(best, features)

    def _comparisons(self, asked: ShortlistQueries, lists: np.ndarray) -> "Comparisons":
        anchors, known, sizes = asked.queries.anchors, asked.known, asked.known.sizes
        spread = np.arange(MOST_KNOWN) * np.maximum(sizes, MOST_KNOWN)[:, None] // MOST_KNOWN
        ends = known.nodes.take(known.bounds[:, :1] + spread, mode="clip") if len(known.nodes) else spread * 0
        rows, lengths = vectors_of(self.model, np.hstack([anchors[:, None], ends, lists]))
        if asked.visitors:
            rows[:, 0], lengths[:, 0] = asked.visitors.vectors, np.linalg.norm(asked.visitors.vectors, axis=1) + 1e-9
        products = rows[:, 1 + MOST_KNOWN :] @ rows[:, : 1 + MOST_KNOWN].transpose(0, 2, 1)
        anchors = np.full(len(lists), -1, np.int32) if asked.visitors else anchors.astype(np.int32)
        return Comparisons(anchors, sizes, products, lengths, self.degrees)


class Comparisons(NamedTuple):
    """The vectors of some lists' candidates, compared with the anchor's and with those of a few of its known ends."""

    anchors: Ints  # int32; -1 for a visitor
    known: Ints  # how many known ends each has
    products: Floats  # by query and candidate: with the anchor, and then with up to MOST_KNOWN of those
    lengths: Floats  # by query: of the anchor, those ends, and the candidates
    degrees: Floats  # by node


@kernel
def describe_scores(scores: np.ndarray, lists: Ints, compared: Comparisons, out: Floats) -> None:
    """Describe each candidate's score by its place among those of its list, and then the two nodes.

    The first feature is the score's lead over the lowest of the best, which `Ranker` relies on.
    """
    for line in range(len(lists)):
        best = lowest = highest = scores[line, 0] if lists[line, 0] >= 0 else 0.0
        for place in range(lists.shape[1]):
            score = scores[line, place] if lists[line, place] >= 0 else best
            lowest, highest = min(lowest, score if place < BY_SCORE else best), max(highest, score)
        mass, anchor, known = 1e-9, compared.anchors[line], compared.known[line]
        for place in range(lists.shape[1]):
            out[line, place, 3] = np.exp(float32(scores[line, place] - highest)) if lists[line, place] >= 0 else 0
            mass += out[line, place, 3]
        degree, lengths = compared.degrees[anchor] if anchor >= 0 else float32(known), compared.lengths[line]
        common = np.log(mass), np.log1p(degree), np.log1p(known)
        for place in range(lists.shape[1]):
            node, own, length = lists[line, place], out[line, place], lengths[1 + MOST_KNOWN + place]
            if node < 0:
                continue
            own[0], own[1] = scores[line, place] - lowest, scores[line, place] - best
            own[2], own[3] = np.tanh(own[0] / float32(best - lowest + 1e-9)), own[3] / mass
            own[4], own[8], own[9] = common
            own[5], own[6] = lowest, np.log(float32(1 + min(place, BY_SCORE)))
            own[7], own[10], own[11] = np.log(1 + compared.degrees[node]), node == anchor, np.log(length)
            own[12] = compared.products[line, place, 0] / length / lengths[0]
            for end in range(1, 1 + min(known, MOST_KNOWN)):
                cosine = compared.products[line, place, end] / length / lengths[end]
                own[13], own[14] = own[13] + cosine / min(known, MOST_KNOWN), max(own[14], cosine)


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
