"""Fitting the ranker's weights.

A share of some nodes' edges is hidden while the vectors train. Each such node then gets a list of candidates, and the
weights are those under which a softmax over its list best picks out the ends of its hidden edges.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from nbgraph.backends.cpu.links import EITHER, HIDDEN, Links, arc_array, by_nodes, hide
from nbgraph.graph import Graph
from nbgraph.ranker.features import SHORTLIST, HiddenEdges, forward
from nbgraph.ranker.ranker import FEATURES, Ranker, link_arrays
from nbgraph.search.scorer import SIDES, THREAD_BYTES, Scorer, affordable_threads
from nbgraph.system.blocks import row_blocks, slices
from nbgraph.system.budget import allowed, big_array, release_pages
from nbgraph.system.parallel import Parallel, one_blas_thread

_HIDDEN_SHARE = 0.1  # of the edges of the nodes that the ranker is fitted on
_RANDOM = 96  # candidates in a list that are drawn at random, besides each group's shortlist
_LISTS_SHARE = 1 / 8  # of the budget; more lists wait in a file
_ANCHORS_A_TASK = 16
_PENALTY, _LEAST_PENALTY = 1e-3, 0.25  # on a weight's squared distance from the prior: for each list, and in all
_MOST_STEPS, _CLOSE_ENOUGH = 30, 1e-3


class Lists(NamedTuple):
    """Training examples for the ranker: a list of candidates per anchor. Arrays are indexed by (anchor, candidate)."""

    features: np.ndarray
    eligible: np.ndarray  # False for a known end, the anchor itself, and a second copy of a candidate
    truths: np.ndarray  # each candidate's share of the anchor's hidden edges


def fitting_bytes(anchors: int) -> float:
    """Return the memory that it takes to fit on so many anchors of a type."""
    return min(anchors * 4 * FEATURES * (2 * SHORTLIST + _RANDOM), _LISTS_SHARE * allowed()) + THREAD_BYTES


class RankerFit:
    """Hides some of a graph's links, and later fits a ranker to find them."""

    def __init__(self, graph: Graph, links: Links, most_anchors: int, random: Generator, threads: int) -> None:
        """Draw up to `most_anchors` nodes of each type to fit on."""
        self._graph, self._links, self._threads = graph, links, threads
        self._anchors = [
            rows.start + np.sort(random.choice(len(rows), min(most_anchors, len(rows)), replace=False))
            for rows in graph.nodes.type_ranges
        ]

    def hide(self, key: int) -> None:
        """Flag a random share of the sampled nodes' edges as hidden. `key` is the random seed."""
        is_anchor = np.isin(np.arange(self._graph.node_count), np.concatenate(self._anchors))
        by_nodes(self._links, Parallel(self._threads), hide, is_anchor, key, _HIDDEN_SHARE, self._graph.directed)

    def show(self) -> None:
        """Clear the hidden flag of every edge."""
        for part in row_blocks(self._links.flags):
            self._links.flags[part] &= EITHER

    def weights(self, by_vectors: Scorer, type_pairs: list[tuple[range, range]], random: Generator) -> np.ndarray:
        """Fit the weights, for vectors that have not seen the hidden edges. `type_pairs` are those that edges join."""
        types = self._graph.nodes.type_ranges
        weights = np.zeros((len(SIDES), len(types), FEATURES), np.float32)
        arrays = link_arrays(self._links, self._graph.directed, self._threads)
        ranker = replace(Ranker.of(by_vectors, {**arrays, "ranker": weights}), threads=self._threads)
        prior = np.concatenate([group.prior for group in ranker.groups])
        for at, side in enumerate(SIDES[: 1 + self._graph.directed]):
            for type_id, anchors in enumerate(self._anchors):
                ends = (targets for rows, targets in type_pairs if rows == types[type_id])
                hidden = (_hidden_edges(self._links, anchors, targets, forward(side)) for targets in ends)
                lists = [some for each in hidden for some in _lists_of(ranker.facing(side), each, random)]
                weights[at:, type_id] = best_weights(lists, prior)  # an undirected graph's serve both sides
        return weights


def _hidden_edges(links: Links, anchors: np.ndarray, targets: range, direction: int) -> HiddenEdges:
    """Copy the anchors' arcs to the targets. They are looked up often, and the links may be in a file."""
    spans, counts = [], np.zeros(len(anchors), int)
    for start, stop in zip(links.offsets[anchors], links.offsets[anchors + 1], strict=True):
        spans.append(slice(*start + np.searchsorted(links.neighbors[start:stop], [targets.start, targets.stop])))
        release_pages()
    offsets = np.cumsum([0, *(span.stop - span.start for span in spans)])
    arcs = Links(offsets, arc_array(offsets[-1], np.int32), np.empty(0, np.float32), arc_array(offsets[-1], np.uint8))
    for owner, span in enumerate(spans):
        into = slice(*offsets[owner : owner + 2])
        arcs.neighbors[into], arcs.flags[into] = links.neighbors[span], links.flags[span]
        counts[owner] = np.count_nonzero(links.flags[span] & direction << HIDDEN)
        release_pages()
    owners = np.flatnonzero(counts)
    return HiddenEdges(anchors[owners], counts[owners], targets, arcs, owners, direction)


def _lists_of(ranker: Ranker, hidden: HiddenEdges, random: Generator) -> list[Lists]:
    """Build each anchor's list of candidates, with their features: each group's shortlist plus random nodes.

    The true (hidden) targets are not added, since that would bias the weights against the features that chose the
    shortlists. An anchor whose list has no true target is therefore dropped.
    """
    if not (count := len(hidden.anchors)):
        return []
    drawn = random.integers(hidden.targets.start, hidden.targets.stop, (count, _RANDOM))
    shortlisters = [group.shortlister(hidden, ranker.threads) for group in ranker.groups]
    shape = count, len(ranker.groups) * SHORTLIST + _RANDOM, ranker.weights.shape[-1]
    buffer = big_array(shape, np.float32, _LISTS_SHARE)

    def listed(part: slice) -> Lists:
        shortlists = [shortlister(part) for shortlister in shortlisters]
        filled = [np.where(each.candidates < 0, drawn[part, :SHORTLIST], each.candidates) for each in shortlists]
        candidates = np.sort(np.hstack([*filled, drawn[part]]))
        is_known, is_hidden = hidden.look_up(part, candidates)
        eligible = ~is_known & (np.diff(candidates, prepend=-1) > 0) & (candidates != hidden.anchors[part, None])
        truths = (eligible & is_hidden) / hidden.counts[part, None]
        useful = np.flatnonzero(truths.any(axis=1))
        by_group = [each.features(useful, candidates[useful]) for each in shortlists]
        features = np.concatenate(by_group, axis=2, out=buffer[part][: len(useful)])
        return Lists(features, eligible[useful], truths[useful].astype(np.float32))

    return Parallel(affordable_threads(ranker, ranker.threads)).map(listed, slices(count, _ANCHORS_A_TASK))


def best_weights(pieces: list[Lists], prior: np.ndarray) -> np.ndarray:
    """Minimise `loss_of` by Newton's method, halving any step that does not help."""
    weights, penalty = prior, max(_LEAST_PENALTY, _PENALTY * sum(len(lists.features) for lists in pieces))
    with one_blas_thread():
        loss, gradient, hessian = loss_of(pieces, weights, prior, penalty)
        step = np.linalg.solve(hessian, gradient)
        for _ in range(_MOST_STEPS):
            if gradient @ step < _CLOSE_ENOUGH * penalty:
                break
            tried = loss_of(pieces, weights - step, prior, penalty)
            if tried[0] < loss:
                weights, (loss, gradient, hessian) = weights - step, tried
                step = np.linalg.solve(hessian, gradient)
            else:
                step /= 2
    return weights


def loss_of(
    pieces: list[Lists], weights: np.ndarray, prior: np.ndarray, penalty: float
) -> tuple[float, np.ndarray, np.ndarray]:
    """Return the cross-entropy of a softmax over each list, plus a ridge penalty; and its gradient and Hessian."""
    away = weights - prior
    loss, gradient, hessian = penalty * away @ away, 2 * penalty * away, 2 * penalty * np.eye(len(prior))
    for features, eligible, truths in pieces:
        flat, totals = features.reshape(-1, len(prior)), truths.sum(axis=1, keepdims=True)
        scores = np.where(eligible, (flat @ weights.astype(flat.dtype)).reshape(eligible.shape), -1e4)
        scores -= scores.max(axis=1, keepdims=True)
        chances = np.exp(np.maximum(scores, -40))
        chances /= (sums := chances.sum(axis=1, keepdims=True))
        means, expected = np.matmul(chances[:, None], features)[:, 0], (chances * totals).reshape(-1, 1)
        loss += (totals * np.log(sums)).sum(dtype=float) - (truths * scores).sum(dtype=float)
        gradient += (expected[:, 0] - truths.ravel()) @ flat
        hessian += flat.T @ (flat * expected) - means.T @ (means * totals)
        release_pages()
    return float(loss), gradient, hessian
