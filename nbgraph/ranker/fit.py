"""Fitting the ranker's weights to edges that were hidden while the vectors trained."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from nbgraph.backends.cpu.dense import matmul
from nbgraph.backends.cpu.links import HIDDEN, Links, arc_array, keep_best, look_up
from nbgraph.ranker.path_counts import HOPS, KINDS, path_features
from nbgraph.ranker.ranker import FEATURES, Ranker, forward
from nbgraph.search.scorer import SIDES, Extras
from nbgraph.system.blocks import runs
from nbgraph.system.budget import big_array, hand_back
from nbgraph.system.parallel import Parallel, cache_by_thread, one_thread

# The weights until they are fitted, and those that a graph with few edges stays near. One hop says nothing yet.
PRIOR = np.concatenate([[1, 0.3, 0.2, 0.1], *(np.repeat([0, each, each], KINDS) for each in (0.1, 0.4))])
_BEST, _RANDOM = 32, 96  # a source's candidates: the best by vectors, the best by paths, and some at random
_LEADING_KIND = 2  # by which paths choose theirs
_PENALTY, _LEAST_PENALTY = 1e-3, 0.25  # on a weight's squared distance from the prior: for each source, and in all
_TILE, _SOURCES_A_TASK = (128, 2048), 16
_MOST_STEPS, _CLOSE_ENOUGH = 30, 1e-3
SOURCE_BYTES, LISTS_SHARE = 4 * FEATURES * (2 * _BEST + _RANDOM), 1 / 8  # of the budget; more wait in a file


class Lists(NamedTuple):
    """A line of candidates for each source."""

    features: np.ndarray
    allowed: np.ndarray  # whether each is new to the source, and not a repeat
    truths: np.ndarray  # each one's share of the source's hidden edges


def fit_ranker(ranker: Ranker, asked: np.ndarray, kinds: list[tuple[range, range]], random: Generator) -> np.ndarray:
    """Return the weights, by side and type, that best find the hidden edges of the ascending `asked` nodes."""
    weights, types = np.empty(ranker.weights.shape, np.float32), ranker.model.nodes.type_ranges
    for at, side in enumerate(SIDES[: 1 + ranker.model.graph.directed]):
        for kind, rows in enumerate(types):
            sources, facing = asked[(rows.start <= asked) & (asked < rows.stop)], replace(ranker, side=side)
            found = [each for own, to in kinds if own == rows for each in lists_of(facing, sources, to, random)]
            weights[at:, kind] = best_weights(found)
    return weights


def lists_of(ranker: Ranker, sources: np.ndarray, targets: range, random: Generator) -> list[Lists]:
    """Choose the sources' candidates with no regard to the hidden edges, which would bias the weights against whatever
    chose the rest. A source none of whose hidden edges is among them is left out.
    """
    way, nodes, (links, hidden) = forward(ranker.side), len(ranker.model.nodes), _hidden_of(ranker, sources, targets)
    owners = np.flatnonzero(hidden)  # the sources, as `links` numbers them
    sources, hidden = sources[owners], hidden[owners]
    if not len(sources):
        return []
    anchors = ranker.units(sources)[0].astype(np.float32)
    drawn = random.integers(targets.start, targets.stop, (len(sources), _RANDOM))
    by_vectors, counter = _best_by_vectors(ranker, links, owners, anchors, targets), cache_by_thread(ranker.counter)
    buffer = big_array((len(sources), 2 * _BEST + _RANDOM, FEATURES), np.float32, LISTS_SHARE)

    def listed(part: slice) -> Lists:
        own = sources[part]
        reached = counter().count(own, targets, way)
        lines = np.repeat(np.arange(len(own)), np.diff(reached.offsets))
        flags = _flags(links, owners[part][lines], reached.targets[:, None].astype(np.int64))
        leads = np.where(_is_known(flags[:, 0], way), -1, reached.shares[:, :, _LEADING_KIND].sum(axis=1))
        order = np.lexsort((-leads, lines))
        places, by_paths = np.arange(len(lines)) - reached.offsets[lines], drawn[part, :_BEST].copy()
        by_paths[lines[places < _BEST], places[places < _BEST]] = reached.targets[order[places < _BEST]]
        candidates = np.sort(np.hstack([by_vectors[part], by_paths, drawn[part]]))
        flags = _flags(links, owners[part], candidates)
        allowed = ~_is_known(flags, way) & (np.diff(candidates, prepend=-1) > 0) & (candidates != own[:, None])
        truths = (allowed & (flags & way > 0)) / hidden[part, None]
        useful = truths.any(axis=1)
        keys, candidates = (np.arange(len(own))[:, None] * nodes + candidates)[useful], candidates[useful]
        found = Extras.of([(lines * nodes + reached.targets, np.arange(1, len(lines) + 1))], nodes)
        shares = np.concatenate([np.zeros((1, HOPS, KINDS), np.float32), reached.shares])
        shares = shares[found.at(keys // nodes, candidates).astype(int)]
        units, own_features = (
            each.reshape(*candidates.shape, each.shape[1]) for each in ranker.units(candidates.ravel())
        )
        cosines = np.einsum("ijk,ik->ij", units, anchors[part][useful].astype(float))[:, :, None]
        features = np.concatenate(
            [cosines, own_features, path_features(shares)], axis=2, out=buffer[part][: len(shares)]
        )
        return Lists(features, allowed[useful], truths[useful].astype(np.float32))

    return Parallel(ranker.affordable_threads).map(listed, runs(len(sources), _SOURCES_A_TASK))


def best_weights(pieces: list[Lists]) -> np.ndarray:
    """Minimise `loss_of` by Newton's method, halving any step that does not help."""
    weights, penalty = PRIOR, max(_LEAST_PENALTY, _PENALTY * sum(len(lists.features) for lists in pieces))
    with one_thread():
        loss, gradient, hessian = loss_of(pieces, weights, penalty)
        step = np.linalg.solve(hessian, gradient)
        for _ in range(_MOST_STEPS):
            if gradient @ step < _CLOSE_ENOUGH * penalty:
                break
            tried = loss_of(pieces, weights - step, penalty)
            if tried[0] < loss:
                weights, (loss, gradient, hessian) = weights - step, tried
                step = np.linalg.solve(hessian, gradient)
            else:
                step /= 2
    return weights


def loss_of(pieces: list[Lists], weights: np.ndarray, penalty: float) -> tuple[float, np.ndarray, np.ndarray]:
    """Return the cross-entropy of a softmax over each line plus the penalty, with its gradient and its Hessian."""
    away = weights - PRIOR
    loss, gradient, hessian = penalty * away @ away, 2 * penalty * away, 2 * penalty * np.eye(FEATURES)
    for features, allowed, truths in pieces:
        flat, totals = features.reshape(-1, FEATURES), truths.sum(axis=1, keepdims=True)
        scores = np.where(allowed, (flat @ weights.astype(flat.dtype)).reshape(allowed.shape), -1e4)
        scores -= scores.max(axis=1, keepdims=True)
        chances = np.exp(np.maximum(scores, -40))
        chances /= (sums := chances.sum(axis=1, keepdims=True))
        means, expected = np.matmul(chances[:, None], features)[:, 0], (chances * totals).reshape(-1, 1)
        loss += (totals * np.log(sums)).sum(dtype=float) - (truths * scores).sum(dtype=float)
        gradient += (expected[:, 0] - truths.ravel()) @ flat
        hessian += flat.T @ (flat * expected) - means.T @ (means * totals)
        hand_back()
    return float(loss), gradient, hessian


def _flags(links: Links, sources: np.ndarray, targets: np.ndarray) -> np.ndarray:
    look_up(links, sources, targets, flags := np.empty(targets.shape, np.uint8))
    return flags


def _is_known(flags: np.ndarray, way: int) -> np.ndarray:
    return flags & ~(flags >> HIDDEN) & way > 0


def _hidden_of(ranker: Ranker, sources: np.ndarray, targets: range) -> tuple[Links, np.ndarray]:
    """Return the sources' own arcs to these targets, as if source i were node i, and how many each has hidden. They are
    looked up often, and lie all over the links, which may be in a file.
    """
    offsets, neighbors, _, flags = ranker.links
    spans, hidden = [], np.zeros(len(sources), int)
    for start, stop in zip(offsets[sources], offsets[sources + 1], strict=True):
        spans.append(slice(*start + np.searchsorted(neighbors[start:stop], [targets.start, targets.stop])))
        hand_back()
    ends = np.cumsum([0, *(span.stop - span.start for span in spans)])
    own = Links(ends, arc_array(ends[-1], np.int32), np.empty(0, np.float32), arc_array(ends[-1], np.uint8))
    for line, span in enumerate(spans):
        into = slice(*ends[line : line + 2])
        own.neighbors[into], own.flags[into] = neighbors[span], flags[span]
        hidden[line] = np.count_nonzero(flags[span] & forward(ranker.side) << HIDDEN)
        hand_back()
    return own, hidden


def _best_by_vectors(
    ranker: Ranker, links: Links, sources: np.ndarray, anchors: np.ndarray, targets: range
) -> np.ndarray:
    best, at = np.full((len(sources), _BEST), -np.inf, np.float32), np.full((len(sources), _BEST), targets.start)

    def offer(first: int, vectors: np.ndarray, part: slice) -> None:
        matmul(anchors[part], vectors, scores := np.empty((len(at[part]), len(vectors)), np.float32), "right")
        keep_best(links, sources[part], forward(ranker.side), scores, first, best[part], at[part])

    parallel = Parallel(ranker.threads)
    for first in targets[:: _TILE[1]]:
        vectors = ranker.model.vectors[first : min(first + _TILE[1], targets.stop)]
        parallel.map(partial(offer, first, vectors), runs(len(sources), _TILE[0]))
    return at
