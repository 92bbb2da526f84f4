"""The float32 pass of ranking, on the CPU. search/cuda.py has the same for a GPU.

Link prediction: where each true end of an edge ranks among the nodes that could stand in its place.

A matrix product rounds a score differently according to its place in the matrix, so equal vectors need not tie. The
float32 product therefore settles only the candidates that are clear of the true score by more than it can err. The
few that are not are scored again in float64, where a difference within rounding is a tie.

The scores of edges that someone gives.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator

from nbgraph.errors import InputError
from nbgraph.graph import Graph, edges_where, select_edges
from nbgraph.model import ANY_RELATION, Embedding, learns_relations
from nbgraph.nodes import UNKNOWN
from nbgraph.search.candidates import KnownEnds, KnownLoad, Queries, alike, are_possible, ends, rows_of
from nbgraph.search.scorer import NODE_BYTES, SIDES, Extras, Scorer, each_with_each, row_by_row
from nbgraph.system.blocks import groups, positions_in, runs
from nbgraph.system.budget import check_resident

_QUERIES_PER_SAMPLE = 64
_EDGE_BYTES = 160  # of an edge being ranked: its figures, its queries and their orders
_MATRIX_PAYS_FROM = 1 / 128  # of a tile's scores in doubt
_FLOAT32 = np.finfo(np.float32)


class Screen:
    def __init__(self, adjust: Callable[[np.ndarray], None] = lambda scores: None) -> None:
        self._adjust = adjust  # changes the products before they are counted

    def tile(self, floats: int) -> tuple[int, int]:
        """Return the queries and candidates of a tile, whose scores stay in the cache while they are counted."""
        return 512, 2048

    def count(
        self, anchors: np.ndarray, candidates: np.ndarray, lines: Any, bounds: np.ndarray, skipped: Any, most: int
    ) -> tuple[np.ndarray, np.ndarray] | None:
        """Count each line's products above its two bounds, and list the flat positions of those between; or return None
        if they exceed `most`. `lines` are rows of `anchors`, and `skipped` flat positions to leave out.
        """
        scores = anchors @ candidates.T
        self._adjust(scores)
        if len(scores) < len(lines):
            scores = scores[lines]
        scores.flat[skipped] = np.nan
        above, doubtful = scores > bounds[:, 1:], scores >= bounds[:, :1]
        doubtful ^= above
        positions = np.flatnonzero(doubtful)
        return None if len(positions) > most else (count_lines(above), positions)


def count_lines(mask: np.ndarray) -> np.ndarray:
    """Count the true values in each line, several times as fast as summing them."""
    return np.bitwise_count(np.packbits(mask, axis=1)).sum(axis=1, dtype=np.int32)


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
    """Rank both ends of each edge, leaving out the edges of `known` and of `edges` itself; or nothing, given None.

    The graphs are in the model's rows and relations. A node that it lacks is UNKNOWN, and a relation that it lacks
    is numbered after its own. `sample` ranks among so many random candidates instead of all. `screen` is a GPU's.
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
        ahead, rivals = _count_side(scorer.facing(side), ranked, filters, sample, random, screen or Screen())
        ranks[at, seen] = 1 + ahead
        beaten[at, seen] = np.where(rivals > 0, 1 - ahead / np.maximum(rivals, 1), 0.5)
    result = _figures(ranks, beaten)
    if by_side:
        result["sides"] = {side: _figures(ranks[at, None], beaten[at, None]) for at, side in enumerate(SIDES)}
    if per_relation and edges.relations is not None:
        by_name = {edges.relation_names[edges.relations[chosen[0]]]: chosen for chosen in groups(edges.relations)}
        result["per_relation"] = {name: _figures(ranks[:, at], beaten[:, at]) for name, at in sorted(by_name.items())}
    return result


def _count_side(
    scorer: Scorer, edges: Graph, known: Sequence[Graph] | None, sample: int | None, random: Generator, screen: Screen
) -> np.ndarray:
    counts = np.empty((2, edges.edge_count))
    for part in KnownLoad(scorer.model, known or (), scorer.side).parts(ends(edges, scorer.side)[0]):
        counts[:, part] = _Ranker(scorer, select_edges(edges, part), known).count(sample, random, screen)
    return counts


def is_seen(model: Embedding, graph: Graph, part: slice) -> np.ndarray:
    seen = (graph.sources[part] != UNKNOWN) & (graph.targets[part] != UNKNOWN)
    if learns_relations(model):
        seen &= np.asarray(graph.relations)[part] < len(model.graph.relation_names)
    return seen


def seen_part(model: Embedding, graph: Graph) -> Graph:
    if graph is model.graph or not graph.edge_count:
        return graph  # it may be too large to copy
    return edges_where(graph, lambda part: is_seen(model, graph, part))


def _figures(ranks: np.ndarray, beaten: np.ndarray) -> dict[str, Any]:
    unseen = int(np.isinf(ranks[0]).sum())
    hits = {f"hits_at_{k}": float(np.mean(ranks <= k)) for k in (1, 3, 10)}
    counts = {"ranked": ranks.shape[1] - unseen, "unseen": unseen}
    return {"mrr": float(np.mean(1 / ranks)), **hits, "auc": float(beaten.mean()), **counts}


class _Anchors(NamedTuple):
    """The lines of a tile, made ready once for all their candidates."""

    lifted: np.ndarray
    narrow: np.ndarray  # in float32, and once for each run of edges that ask the same
    narrow_rows: np.ndarray  # each line's row of it
    lengths: np.ndarray
    true_scores: np.ndarray
    rounding: np.ndarray
    rows: np.ndarray
    extras: Extras | None


class _Candidates(NamedTuple):
    rows: np.ndarray
    lifted: np.ndarray
    narrow: np.ndarray
    longest: float
    largest: np.ndarray  # the greatest magnitude in each column


class _Ranker:
    """Ranks one end of some edges."""

    def __init__(self, scorer: Scorer, edges: Graph, known: Sequence[Graph] | None) -> None:
        model, side = scorer.model, scorer.side
        # A square root keeps the order, unless a bias is added after it.
        unrooted = scorer.comparator == "l2" and not scorer.bias
        self._scorer = replace(scorer, comparator="squared_l2") if unrooted else scorer
        anchors, self._truths = ends(edges, side)
        relations = np.full(edges.edge_count, ANY_RELATION) if edges.relations is None else edges.relations
        self._queries = Queries(anchors, np.where(relations < len(model.graph.relation_names), relations, ANY_RELATION))
        self._known = None if known is None else KnownEnds(model, known, self._queries, side)
        self._skips_anchor = known is not None and not scorer.ranks_self

    def count(self, sample: int | None, random: Generator, screen: Screen) -> tuple[np.ndarray, np.ndarray]:
        """Count each edge's rivals that score higher, plus half of those that tie; and all its rivals."""
        ahead, rivals = np.zeros((2, len(self._truths)))
        tile = screen.tile(self._scorer.model.vectors.shape[1])
        for edges, rows in self._batches(sample, random):
            extras = self._scorer.extras(self._queries.anchors[edges], np.append(rows, self._truths[edges]))
            tiles = [(edges[part], self._anchors(edges[part], extras)) for part in runs(len(edges), tile[0])]
            for columns in runs(len(rows), min(tile[1], self._scorer.rows_at_once)):
                candidates = self._candidates(rows[columns], int(self._queries.relations[edges[0]]))
                for lines, anchors in tiles:
                    skipped = self._skipped(lines, rows[columns])
                    ahead[lines] += _count_ahead(self._scorer, anchors, candidates, skipped, screen)
                    width = len(candidates.lifted)
                    rivals[lines] += width - np.bincount(skipped // width, minlength=len(lines))
        return ahead, rivals

    def _batches(self, sample: int | None, random: Generator) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        scorer = self._scorer
        for edges, types in alike(scorer, self._queries):
            rows = rows_of(scorer.model, types)
            if sample is None or sample >= len(rows):
                ordered = edges[np.lexsort(self._queries.take(edges))]  # so that like queries share their work
                yield from ((ordered[part], rows) for part in runs(len(edges), 2 * scorer.rows_at_once))
                continue
            for part in runs(len(edges), _QUERIES_PER_SAMPLE):
                yield edges[part], np.sort(random.choice(rows, sample, replace=False))

    def _anchors(self, edges: np.ndarray, extras: Extras | None) -> _Anchors:
        scorer, queries = self._scorer, self._queries.take(edges)
        lifted, truths = scorer.anchors(*queries), scorer.candidates(self._truths[edges], queries.relations)
        true_scores, rounding = scorer.compare(lifted, truths, row_by_row), scorer.rounding(lifted, truths)
        if extras:
            true_scores += extras.at(queries.anchors, self._truths[edges])
            rounding += 16 * np.finfo(float).eps * np.abs(true_scores)
        is_new = np.append(True, (np.diff(queries.anchors) != 0) | (np.diff(queries.relations) != 0))
        narrow = _narrow(lifted[is_new]), is_new.cumsum() - 1
        return _Anchors(lifted, *narrow, _lengths(lifted), true_scores, rounding, queries.anchors, extras)

    def _candidates(self, rows: np.ndarray, relation: int) -> _Candidates:
        lifted = self._scorer.candidates(rows, relation)
        return _Candidates(rows, lifted, _narrow(lifted), _lengths(lifted).max(), np.abs(lifted).max(axis=0))

    def _skipped(self, edges: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Return the flat positions in the tile of the candidates that are no rivals."""
        queries = self._queries.take(edges)
        places = [self._known.among(queries, rows)] if self._known else []
        for nodes in [self._truths[edges]] + [queries.anchors] * self._skips_anchor:
            present, columns = positions_in(rows, nodes)
            places.append((np.flatnonzero(present), columns))
        return np.unique(np.concatenate([lines * len(rows) + columns for lines, columns in places]))


def _count_ahead(
    scorer: Scorer, anchors: _Anchors, candidates: _Candidates, skipped: np.ndarray, screen: Screen
) -> np.ndarray:
    width, extras = len(candidates.lifted), anchors.extras
    if extras:
        askers = anchors.rows[np.flatnonzero(np.diff(anchors.narrow_rows, prepend=-1))]
        screen = Screen(lambda scores: extras.add_to(scores, askers, candidates.rows))
    if scorer.comparator != "l2" and max(anchors.lengths.max(), candidates.longest) < 1e18:  # or float32 overflows
        bounds, most = _doubt(anchors, candidates), int(_MATRIX_PAYS_FROM * len(anchors.lifted) * width)
        if screened := screen.count(anchors.narrow, candidates.narrow, anchors.narrow_rows, bounds, skipped, most):
            above, (lines, columns) = screened[0], np.divmod(screened[1], width)
            scores = scorer.compare(anchors.lifted[lines], candidates.lifted[columns], row_by_row)
            scores += extras.at(anchors.rows[lines], candidates.rows[columns]) if extras else 0
            leads, rounding = scores - anchors.true_scores[lines], anchors.rounding[lines]
            return above + np.bincount(lines, np.where(leads > rounding, 1, (leads >= -rounding) / 2), len(above))
    leads = scorer.compare(anchors.lifted, candidates.lifted, each_with_each) - anchors.true_scores[:, None]
    if extras:
        extras.add_to(leads, anchors.rows, candidates.rows)
    leads.flat[skipped] = -np.inf
    rounding = anchors.rounding[:, None]
    return (count_lines(leads > rounding) + count_lines(leads >= -rounding)) / 2


def _doubt(anchors: _Anchors, candidates: _Candidates) -> np.ndarray:
    """Return each line's two float32 scores between which a product could be on either side of the true one."""
    # Two bounds on the sum of a product's terms' magnitudes. The second is the tighter for distances.
    by_column = (np.abs(anchors.narrow) @ _narrow(candidates.largest))[anchors.narrow_rows]
    size = np.minimum(anchors.lengths * candidates.longest, by_column)
    underflow = float(_FLOAT32.tiny) * (1 + anchors.lengths + candidates.longest)
    error = (anchors.lifted.shape[1] + 8) * (float(_FLOAT32.eps) / 2 * size + underflow) + anchors.rounding
    if anchors.extras:  # adding one rounds once more, and only a sum near the true score is in doubt
        error += 2 * float(_FLOAT32.eps) * np.abs(anchors.true_scores)
    return _narrow(np.stack([anchors.true_scores - error, anchors.true_scores + error], axis=1))


def _lengths(vectors: np.ndarray) -> np.ndarray:
    return np.sqrt(row_by_row(vectors, vectors))


@np.errstate(over="ignore")
def _narrow(values: np.ndarray) -> np.ndarray:
    return values.astype(np.float32)


def edge_scores(scorer: Scorer, edges: Graph, part: slice = slice(None)) -> np.ndarray:
    """Score edges in the model's rows: NaN where it lacks a node or the relation, and minus infinity where the relation
    never joins such types.
    """
    model = scorer.model
    seen = is_seen(model, edges, part)
    relations = (np.asarray(edges.relations)[part] if learns_relations(model) else np.full(len(seen), ANY_RELATION))[
        seen
    ]
    scores, (anchors, candidates) = np.full(len(seen), np.nan, np.float32), ends(edges, scorer.side)
    possible = are_possible(model, edges.sources[part][seen], edges.targets[part][seen], relations)
    scores[seen] = np.where(possible, scorer.score(anchors[part][seen], candidates[part][seen], relations), -np.inf)
    return scores
