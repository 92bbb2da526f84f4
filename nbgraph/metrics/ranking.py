"""Link prediction: where each true end of an edge ranks among the nodes that could stand in its place.

A matrix product rounds a score differently according to its place in the matrix, so equal vectors need not tie. A
first pass in float32, the *screen*, therefore decides only the candidates whose scores differ from the true end's by
more than it can err. The few others are scored again in float64, where a difference within rounding is a tie.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator

from nbgraph.errors import InputError
from nbgraph.graph import Graph, select_edges
from nbgraph.model import ANY_RELATION, learns_relations
from nbgraph.nodes import UNKNOWN
from nbgraph.search.candidates import KnownEdges, KnownEnds, PairIndex, Queries, are_possible, ends, rows_of
from nbgraph.search.names import is_seen, seen_part
from nbgraph.search.scorer import (
    NODE_BYTES,
    SIDES,
    Scorer,
    TermScorer,
    as_float32,
    each_with_each,
    grouped_by_candidates,
    index_terms,
    row_by_row,
)
from nbgraph.system.blocks import groups, positions_in, slices
from nbgraph.system.budget import check_resident

_QUERIES_PER_SAMPLE = 64
_EDGE_BYTES = 160  # of an edge being ranked: its figures, its queries and their orders
_MATRIX_PAYS_FROM = 1 / 128  # of a tile's scores in doubt
_FLOAT32 = np.finfo(np.float32)


class Screen:
    """The float32 pass on the CPU. search/cuda.py has a GPU's."""

    def __init__(self, adjust: Callable[[np.ndarray], None] = lambda scores: None) -> None:
        self._adjust = adjust  # changes the products before they are counted

    def tile(self, floats: int) -> tuple[int, int]:
        """Return how many queries and candidates to score at once, so that the scores stay in the cache."""
        return 512, 2048

    def count(
        self, anchors: np.ndarray, candidates: np.ndarray, rows: Any, bounds: np.ndarray, skipped: Any, most: int
    ) -> tuple[np.ndarray, np.ndarray] | None:
        """Multiply `anchors[rows]` by the candidates, and compare each row of products with its two `bounds`.

        Returns how many in each row are above both, and the flat positions of those between; or None if there are more
        than `most` such positions. The flat positions in `skipped` are left out.
        """
        scores = anchors @ candidates.T
        self._adjust(scores)
        if len(scores) < len(rows):
            scores = scores[rows]
        scores.flat[skipped] = np.nan
        above, doubtful = scores > bounds[:, 1:], scores >= bounds[:, :1]
        doubtful ^= above
        positions = np.flatnonzero(doubtful)
        return None if len(positions) > most else (_count_by_row(above), positions)


def rank_edges(
    scorer: Scorer,
    edges: Graph,
    known: Sequence[Graph] | None,
    *,
    per_relation: bool = False,
    sample: int | None = None,
    seed: int = 0,
    by_side: bool = False,
    screen: Any = None,
) -> dict[str, Any]:
    """Rank both ends of each edge, and return the MRR, the hits and the AUC.

    Other true ends, by the edges of `known` and of `edges` itself, are filtered out of each ranking; with `known` None,
    nothing is. The graphs are as `in_rows_of` gives them. `sample` ranks among so many random candidates instead of
    all. `screen` is a GPU's float32 pass. An edge that cannot be ranked is a miss, and has no part in the AUC.
    """
    model = scorer.model
    if not edges.edge_count:
        raise InputError("There are no edges to rank.")
    ranks_bytes, lists_bytes = _EDGE_BYTES * edges.edge_count, NODE_BYTES * len(model.nodes)
    needs = {"the ranks of the edges": ranks_bytes, "lists of the nodes": lists_bytes}
    check_resident(needs, "Raise --memory, or rank fewer edges")
    seen = is_seen(model, edges, slice(None))
    if learns_relations(model):  # an edge that its types rule out is a miss, as one that is unseen is
        seen[seen] = are_possible(model, edges.sources[seen], edges.targets[seen], np.asarray(edges.relations)[seen])
    ranked = select_edges(edges, seen)
    filters = None if known is None else [ranked, *(seen_part(model, graph) for graph in known)]
    ranks, beaten = np.full((2, edges.edge_count), np.inf), np.zeros((2, edges.edge_count))
    for at, side in enumerate(SIDES if ranked.edge_count else ()):
        random = np.random.default_rng([seed, at])
        ahead, rivals = np.empty((2, ranked.edge_count))
        for part, known_ends in KnownEdges(model, filters or (), side).indexed(ends(ranked, side)[0]):
            ranking = _Ranking(scorer.facing(side), select_edges(ranked, part), None if known is None else known_ends)
            ahead[part], rivals[part] = ranking.count(sample, random, screen or Screen())
        ranks[at, seen] = 1 + ahead
        beaten[at, seen] = np.where(rivals > 0, 1 - ahead / np.maximum(rivals, 1), 0.5)
    result = _figures(ranks, beaten)
    if by_side:
        result["sides"] = {side: _figures(ranks[at, None], beaten[at, None]) for at, side in enumerate(SIDES)}
        has_source = edges.sources != UNKNOWN
        result["sources"] = {"known": _figures(ranks[:, has_source], beaten[:, has_source]) if has_source.any() else {}}
    if per_relation and edges.relations is not None:
        by_name = {edges.relation_names[edges.relations[chosen[0]]]: chosen for chosen in groups(edges.relations)}
        result["per_relation"] = {name: _figures(ranks[:, at], beaten[:, at]) for name, at in sorted(by_name.items())}
    return result


def _figures(ranks: np.ndarray, beaten: np.ndarray) -> dict[str, Any]:
    ranked = np.isfinite(ranks[0])
    hits = {f"hits_at_{k}": float(np.mean(ranks <= k)) for k in (1, 3, 10)}
    auc = float(beaten[:, ranked].ravel().mean()) if ranked.any() else None
    counts = {"ranked": int(ranked.sum()), "unseen": int((~ranked).sum())}
    return {"mrr": float(np.mean(1 / ranks)), **hits, "auc": auc, **counts}


class _Anchors(NamedTuple):
    """A batch of queries, with their vectors and true scores computed once for all blocks of candidates."""

    lifted: np.ndarray
    narrow: np.ndarray  # in float32, with one row for each run of equal queries
    narrow_rows: np.ndarray  # each query's row of `narrow`
    lengths: np.ndarray
    true_scores: np.ndarray
    rounding: np.ndarray  # the difference from the true score that still counts as a tie
    terms: PairIndex | None
    term_rows: np.ndarray  # each query's row of `terms`


class _Candidates(NamedTuple):
    rows: np.ndarray
    lifted: np.ndarray
    narrow: np.ndarray
    longest: float
    largest: np.ndarray  # the greatest magnitude in each column


class _Ranking:
    """Ranks the true target (or source, by the scorer's side) of each edge among the candidates."""

    def __init__(self, scorer: Scorer, edges: Graph, known: KnownEnds | None) -> None:
        model, side = scorer.model, scorer.side
        # A square root keeps the order, unless a bias or a term is added after it.
        unrooted = scorer.comparator == "l2" and not scorer.bias and not isinstance(scorer, TermScorer)
        self._scorer = replace(scorer, comparator="squared_l2") if unrooted else scorer
        anchors, self._truths = ends(edges, side)
        relations = np.full(edges.edge_count, ANY_RELATION) if edges.relations is None else edges.relations
        self._queries = Queries(anchors, np.where(relations < len(model.graph.relation_names), relations, ANY_RELATION))
        self._known = known
        self._skips_anchor = known is not None and not scorer.ranks_self

    def count(self, sample: int | None, random: Generator, screen: Screen) -> tuple[np.ndarray, np.ndarray]:
        """Per edge, count the unfiltered candidates that beat its true end (a tie is half), and all unfiltered ones."""
        ahead, rivals = np.zeros((2, len(self._truths)))
        tile = screen.tile(self._scorer.model.vectors.shape[1])
        for edges, rows in self._batches(sample, random):
            terms, term_rows = None, edges
            if isinstance(self._scorer, TermScorer):
                reached = np.append(rows, self._truths[edges])
                terms, term_rows = index_terms(self._scorer, self._queries.take(edges), reached)
            parts = slices(len(edges), tile[0])
            tiles = [(edges[part], self._anchors(edges[part], terms, term_rows[part])) for part in parts]
            for columns in slices(len(rows), min(tile[1], self._scorer.rows_at_once)):
                candidates = self._candidates(rows[columns], int(self._queries.relations[edges[0]]))
                for chosen, anchors in tiles:
                    skipped = self._skipped(chosen, rows[columns])
                    ahead[chosen] += _count_ahead(self._scorer, anchors, candidates, skipped, screen)
                    width = len(candidates.lifted)
                    rivals[chosen] += width - np.bincount(skipped // width, minlength=len(chosen))
        return ahead, rivals

    def _batches(self, sample: int | None, random: Generator) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        scorer = self._scorer
        for edges, types in grouped_by_candidates(scorer, self._queries):
            rows = rows_of(scorer.model, types)
            if sample is None or sample >= len(rows):
                ordered = edges[np.lexsort(self._queries.take(edges))]  # so that like queries share their work
                yield from ((ordered[part], rows) for part in slices(len(edges), 2 * scorer.rows_at_once))
                continue
            for part in slices(len(edges), _QUERIES_PER_SAMPLE):
                yield edges[part], np.sort(random.choice(rows, sample, replace=False))

    def _anchors(self, edges: np.ndarray, terms: PairIndex | None, term_rows: np.ndarray) -> _Anchors:
        scorer, queries = self._scorer, self._queries.take(edges)
        lifted, truths = scorer.anchors(*queries), scorer.candidates(self._truths[edges], queries.relations)
        true_scores, rounding = scorer.compare(lifted, truths, row_by_row), _rounding(scorer, lifted, truths)
        if terms:
            true_scores += terms.values_at(term_rows, self._truths[edges])
            rounding += 16 * np.finfo(float).eps * np.abs(true_scores)
        is_new = np.append(True, (np.diff(queries.anchors) != 0) | (np.diff(queries.relations) != 0))
        narrow = as_float32(lifted[is_new]), is_new.cumsum() - 1
        return _Anchors(lifted, *narrow, _lengths(lifted), true_scores, rounding, terms, term_rows)

    def _candidates(self, rows: np.ndarray, relation: int) -> _Candidates:
        lifted = self._scorer.candidates(rows, relation)
        return _Candidates(rows, lifted, as_float32(lifted), _lengths(lifted).max(), np.abs(lifted).max(axis=0))

    def _skipped(self, edges: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Return the flat positions in the edges-by-`rows` score matrix to skip: true ends and filtered candidates."""
        queries = self._queries.take(edges)
        places = [self._known.pairs.within(self._known.rows(queries), rows)[:2]] if self._known else []
        for nodes in [self._truths[edges]] + [queries.anchors] * self._skips_anchor:
            present, columns = positions_in(rows, nodes)
            places.append((np.flatnonzero(present), columns))
        return np.unique(np.concatenate([chosen * len(rows) + columns for chosen, columns in places]))


def _count_ahead(
    scorer: Scorer, anchors: _Anchors, candidates: _Candidates, skipped: np.ndarray, screen: Screen
) -> np.ndarray:
    """For each query, count the candidates that outscore its true end, and half of those that tie with it."""
    width, terms = len(candidates.lifted), anchors.terms

    def add_terms(term_rows: np.ndarray, scores: np.ndarray) -> None:
        if terms:
            rows, columns, places = terms.within(term_rows, candidates.rows)
            scores[rows, columns] += terms.values[places]

    if terms:
        firsts = np.flatnonzero(np.diff(anchors.narrow_rows, prepend=-1))
        screen = Screen(partial(add_terms, anchors.term_rows[firsts]))
    if scorer.comparator != "l2" and max(anchors.lengths.max(), candidates.longest) < 1e18:  # or float32 overflows
        bounds, most = _doubt(anchors, candidates), int(_MATRIX_PAYS_FROM * len(anchors.lifted) * width)
        if screened := screen.count(anchors.narrow, candidates.narrow, anchors.narrow_rows, bounds, skipped, most):
            above, (chosen, columns) = screened[0], np.divmod(screened[1], width)
            scores = scorer.compare(anchors.lifted[chosen], candidates.lifted[columns], row_by_row)
            scores += terms.values_at(anchors.term_rows[chosen], candidates.rows[columns]) if terms else 0
            leads, rounding = scores - anchors.true_scores[chosen], anchors.rounding[chosen]
            return above + np.bincount(chosen, np.where(leads > rounding, 1, (leads >= -rounding) / 2), len(above))
    leads = scorer.compare(anchors.lifted, candidates.lifted, each_with_each) - anchors.true_scores[:, None]
    add_terms(anchors.term_rows, leads)
    leads.flat[skipped] = -np.inf
    rounding = anchors.rounding[:, None]
    return (_count_by_row(leads > rounding) + _count_by_row(leads >= -rounding)) / 2


def _doubt(anchors: _Anchors, candidates: _Candidates) -> np.ndarray:
    """For each query, return the two bounds between which a float32 score cannot be told from the true end's."""
    # Two bounds on the sum of a product's terms' magnitudes. The second is the tighter for distances.
    by_column = (np.abs(anchors.narrow) @ as_float32(candidates.largest))[anchors.narrow_rows]
    size = np.minimum(anchors.lengths * candidates.longest, by_column)
    underflow = float(_FLOAT32.tiny) * (1 + anchors.lengths + candidates.longest)
    error = (anchors.lifted.shape[1] + 8) * (float(_FLOAT32.eps) / 2 * size + underflow) + anchors.rounding
    if anchors.terms:  # adding a term rounds once more, and only a sum near the true score is in doubt
        error += 2 * float(_FLOAT32.eps) * np.abs(anchors.true_scores)
    return as_float32(np.stack([anchors.true_scores - error, anchors.true_scores + error], axis=1))


def _rounding(scorer: Scorer, anchors: np.ndarray, candidates: np.ndarray) -> np.ndarray:
    """Bound the float64 rounding error of each (anchor, candidate) pair's score, whatever the order of summation."""
    error = 16 * anchors.shape[1] * np.finfo(float).eps * row_by_row(np.abs(anchors), np.abs(candidates))
    if scorer.comparator != "l2":
        return error
    cut = -2 if scorer.bias else None
    squared = -row_by_row(anchors[:, :cut], candidates[:, :cut])
    return error + error / np.sqrt(np.maximum(squared, error) + np.finfo(float).tiny)


def _count_by_row(mask: np.ndarray) -> np.ndarray:
    """Count the true values in each row, several times as fast as summing them."""
    return np.bitwise_count(np.packbits(mask, axis=1)).sum(axis=1, dtype=np.int32)


def _lengths(vectors: np.ndarray) -> np.ndarray:
    return np.sqrt(row_by_row(vectors, vectors))
