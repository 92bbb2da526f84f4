"""The probability of an edge, which compares across sources and relations as a score does not.

From one side, an edge's *evidence* is the logarithm of its share of its query's softmax, times the number of edges that
the anchor is known to have, plus a half: a node with many edges lacks many too. The probability is a logistic function
of the mean evidence of the two sides. It is fitted to tell held-out edges from as many plausible false ones.

A ranker's `calibration` is the softmax's inverse temperature, and the slope and the intercept of that function.
"""

from dataclasses import replace
from typing import cast

import numpy as np
from numpy.random import Generator

from nbgraph.graph import Graph, pair_keys, select_edges
from nbgraph.model import ANY_RELATION, learns_relations
from nbgraph.ranker.fit import best_weights, loss_of, plain_lists
from nbgraph.ranker.ranker import Ranker
from nbgraph.search.candidates import PairIndex, Queries, ends
from nbgraph.search.cpu import Limits
from nbgraph.search.names import is_seen
from nbgraph.search.scorer import SIDES, edge_scores, grouped_by_candidates
from nbgraph.search.top_k import Search, SearchSettings, limits_of, queries_at_once
from nbgraph.system.blocks import Spans, slices

SUMMED = 64  # of a query's best candidates, whose scores make its softmax
_REST = 100  # the other candidates count as so many of the last of those
USUAL = np.array([1.0, 1.0, 2.0])  # the calibration where no edge can be held out, which a fit is pulled toward
_SCALES = 2.0 ** np.arange(-2, 6)  # the inverse temperatures to try for scores that no softmax has been fitted to
_EDGES_AT_ONCE = 1 << 15
_POOL = 50_000  # edges whose ends stand in for those of true edges
_LEAST_SLOPE, _PENALTY = 0.01, 0.25


class Probabilities:
    """Computes the probabilities of edges under a ranker. Any number of threads may use it at once."""

    def __init__(self, ranker: Ranker) -> None:
        self._ranker, self._limits = ranker, limits_of(ranker.model)
        # An undirected edge has no sides, so both of its ends are asked for their targets.
        self._searches = {side: Search(ranker.facing(side)) for side in SIDES[: 1 + ranker.model.graph.directed]}

    def of_edges(self, edges: Graph, part: slice = slice(None)) -> np.ndarray:
        """Return the probability of each edge, numbered as `edge_scores` takes them: NaN if it has no score, and 1 if
        the model was trained on it.
        """
        seen = is_seen(self._ranker.model, edges, part)
        chances, rows = np.full(len(seen), np.nan, np.float32), np.arange(*part.indices(edges.edge_count))
        places = np.flatnonzero(seen)
        for some in (places[run] for run in slices(len(places), _EDGES_AT_ONCE)):
            chances[some] = self.of_evidence(self.evidence(select_edges(edges, rows[some])))
        return chances

    @np.errstate(over="ignore")
    def of_evidence(self, evidence: np.ndarray) -> np.ndarray:
        assert self._ranker.calibration is not None
        return 1 / (1 + np.exp(-self._ranker.calibration[1] * evidence - self._ranker.calibration[2]))

    @np.errstate(invalid="ignore")
    def evidence(self, edges: Graph, scales: np.ndarray | None = None) -> np.ndarray:
        """Return the mean evidence of each edge, which is infinite if it is known. With `scales`, a row for each."""
        turned = replace(edges, sources=edges.targets, targets=edges.sources)
        other = ("source", edges) if self._ranker.model.graph.directed else ("target", turned)
        return (self._from_side("target", edges, scales) + self._from_side(*other, scales)) / 2

    def _from_side(self, side: str, edges: Graph, scales: np.ndarray | None) -> np.ndarray:
        model, (anchors, nodes) = self._ranker.model, ends(edges, side)
        relations = np.asarray(edges.relations) if learns_relations(model) else np.full(len(nodes), ANY_RELATION)
        distinct, lines = np.unique([anchors, relations], axis=1, return_inverse=True)
        best, known, lines = *self.best(side, Queries(*distinct), SUMMED)[1:], lines.ravel()
        shifts = self.shifts(best, known, scales)[..., lines]
        scaled = (self.scale if scales is None else scales[:, None]) * edge_scores(self._searches[side].scorer, edges)
        owners, linked = known.flat()
        is_known = PairIndex.of(owners * len(model.nodes) + linked, len(model.nodes)).find(lines, nodes) >= 0
        # The search leaves out an anchor itself, whose share could otherwise be above 1.
        return np.where(is_known, np.inf, np.minimum(scaled + shifts, most_evidence(known)[lines]))

    def best(
        self, side: str, queries: Queries, k: int, limits: Limits | None = None
    ) -> tuple[np.ndarray, np.ndarray, Spans]:
        """Return the `k` best new candidates of each query, their scores, and the query's known ends."""
        search, count = self._searches[side], len(queries.anchors)
        ranker = cast(Ranker, search.scorer)
        nodes, scores = np.empty((count, k), np.int32), np.empty((count, k), np.float32)
        known, wanted = ranker.of_edges.known(queries), SearchSettings(k, limits or self._limits, ranker.threads)
        for lines, types in grouped_by_candidates(ranker, queries):
            for some in (lines[part] for part in slices(len(lines), queries_at_once(ranker, k))):
                nodes[some], scores[some] = search.best(queries.take(some), types, known.take(some), wanted)
        return nodes, scores, known

    def shifts(self, best: np.ndarray, known: Spans, scales: np.ndarray | None = None) -> np.ndarray:
        """Return what to add to each query's scaled scores to get its evidence, given its best scores."""
        scaled = (self.scale if scales is None else scales[:, None, None]) * best[:, :SUMMED].astype(float)
        masses = np.logaddexp(np.logaddexp.reduce(scaled, axis=-1), scaled[..., -1] + np.log(_REST))
        return most_evidence(known) - np.maximum(masses, np.finfo(np.float32).min)

    @property
    def scale(self) -> float:
        assert self._ranker.calibration is not None
        return float(self._ranker.calibration[0])


def most_evidence(known: Spans) -> np.ndarray:
    """Return the evidence of a candidate that has the whole of its query's softmax."""
    return np.log(np.diff(known.bounds)[:, 0] + 0.5)


def calibrate(ranker: Ranker, held_out: Graph, most: int, random: Generator) -> np.ndarray:
    """Fit a ranker's `calibration` on up to `most` edges that it has not seen."""
    if not held_out.edge_count:
        return USUAL
    true = select_edges(held_out, np.sort(random.permutation(held_out.edge_count)[:most]))
    false, is_fitted = _corrupted(true, ranker, random), ranker.network is not None or ranker.weights is not None
    scales, size = np.ones(1) if is_fitted else _SCALES, true.edge_count
    sources, targets = np.append(true.sources, false.sources), np.append(true.targets, false.targets)
    edges = replace(select_edges(true, np.tile(np.arange(size), 2)), sources=sources, targets=targets)
    evidence = Probabilities(ranker).evidence(edges, scales)
    usable = np.isfinite(evidence).all(axis=0)
    made, held = (pair_keys(each, slice(None), each.node_count) for each in (false, held_out))
    usable[size:] &= ~np.isin(made, held)
    if not (usable[:size].any() and usable[size:].any()):
        return USUAL
    is_true = np.arange(2 * size)[usable, None] < size
    weights = usable.sum() / 2 / np.where(is_true, usable[:size].sum(), usable[size:].sum())  # each kind counts as half
    fits = []
    for scale, own in zip(scales, evidence[:, usable], strict=True):
        # A logistic regression is a softmax over two candidates, the second of which has no features.
        features = np.stack([np.column_stack([own, np.ones_like(own)]), np.zeros((len(own), 2))], axis=1)
        lists = [plain_lists(features, np.zeros((len(own), 2)), np.hstack([is_true, ~is_true]) * weights)]
        slope, intercept = fitted = best_weights(lists, USUAL[1:])
        fits.append((loss_of(lists, fitted, USUAL[1:], _PENALTY)[0], scale, max(slope, _LEAST_SLOPE), intercept))
    return np.array(min(fits)[1:])


def _corrupted(true: Graph, ranker: Ranker, random: Generator) -> Graph:
    """Swap one end of each edge for the same end of a random edge that has its relation and its types."""
    graph, types = ranker.model.graph, ranker.model.nodes.types_of
    pool, count = (
        select_edges(graph, np.sort(random.integers(graph.edge_count, size=_POOL))),
        len(graph.nodes.type_ranges),
    )

    def kinds(edges: Graph) -> np.ndarray:
        relations = np.asarray(edges.relations).astype(np.int64) if learns_relations(ranker.model) else 0
        return (relations * count + types(edges.sources)) * count + types(edges.targets)

    order = np.argsort(every := np.append(kinds(pool), kinds(true)), kind="stable")
    donors = order[random.integers(every[order].searchsorted(kinds(true)), every[order].searchsorted(kinds(true) + 1))]
    swaps_source = random.random(true.edge_count) < 0.5
    sources = np.where(swaps_source, np.append(pool.sources, true.sources)[donors], true.sources)
    targets = np.where(swaps_source, true.targets, np.append(pool.targets, true.targets)[donors])
    return replace(true, sources=sources, targets=targets)
