"""Fitting the ranker to edges that its vectors have not seen.

Each query of those edges gets a list of candidates, chosen with no regard to the truth. The fit is the one under which
a softmax over each list best picks out the true ends.
"""

import math
from collections.abc import Iterator, Sequence
from itertools import chain, starmap
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from nbgraph.graph import Graph
from nbgraph.model import ANY_RELATION, learns_relations
from nbgraph.ranker.network import UNLISTED, Lists, Network, fit_network, with_ones
from nbgraph.ranker.ranker import FEATURES, Ranker
from nbgraph.search.candidates import PairIndex, Queries, Types, ends, relation_types
from nbgraph.search.scorer import QUERIES_A_TASK, SIDES, THREAD_BYTES, affordable_threads
from nbgraph.system.blocks import gather, groups, row_blocks, slices
from nbgraph.system.budget import allowed, big_array, release_pages
from nbgraph.system.parallel import Parallel, one_blas_thread
from nbgraph.tables import converted

_RANDOM = 96  # candidates that are drawn at random for a weighted sum's list, since that sum scores all nodes
_LONGEST = 160  # list
_LISTS_SHARE = 1 / 8  # of the budget; more lists wait in a file
_REVERSE_SHARE = 0.05  # of the queries that go against the edges of a graph with times
_EDGES_AT_ONCE, _SCALING_LISTS = 1 << 16, 2000
_FEWEST_LISTS = 40  # to fit a network on
_PENALTY, _LEAST_PENALTY = 1e-3, 0.25  # on a weight's squared distance from the prior: for each list, and in all
_LEAST_SLOPE = 0.01  # so that the offsets keep the vectors' order
_MOST_STEPS, _CLOSE_ENOUGH = 30, 1e-3


def fitting_bytes(lists: int) -> float:
    """Return the memory that it takes to fit on so many lists."""
    return min(lists * 4 * FEATURES * _LONGEST, _LISTS_SHARE * allowed()) + THREAD_BYTES


class Examples(NamedTuple):
    """The distinct queries of some held-out edges from one side, with their true ends."""

    queries: Queries
    truths: PairIndex  # by the position of a query, and a node
    counts: np.ndarray  # of each query's true ends

    @classmethod
    def of(cls, ranker: Ranker, anchors: np.ndarray, relations: np.ndarray, nodes: np.ndarray) -> "Examples":
        distinct, lines = np.unique([anchors, relations], axis=1, return_inverse=True)
        width = len(ranker.model.nodes)
        truths = PairIndex.of(lines.ravel() * width + nodes, width)
        return cls(Queries(*distinct), truths, np.bincount(truths.keys[:-1] // width))

    def are_true(self, lines: np.ndarray, lists: np.ndarray) -> np.ndarray:
        return (self.truths.find(lines[:, None], lists) >= 0) & (lists >= 0)


def sides_of(ranker: Ranker, edges: Graph) -> Iterator[tuple[Ranker, np.ndarray, np.ndarray, np.ndarray]]:
    """Yield the ranker for each side that has weights of its own, with the edges' anchors, relations and other ends."""
    relations = (
        np.asarray(edges.relations) if learns_relations(ranker.model) else np.full(edges.edge_count, ANY_RELATION)
    )
    if ranker.model.graph.directed:
        for side in SIDES:
            anchors, others = ends(edges, side)
            yield ranker.facing(side), anchors, relations, others
    else:
        yield (
            ranker.facing(SIDES[0]),
            np.append(*ends(edges, SIDES[0])),
            np.tile(relations, 2),
            np.append(*ends(edges, SIDES[1])),
        )


def are_known(ranker: Ranker, anchors: np.ndarray, relations: np.ndarray, nodes: np.ndarray) -> np.ndarray:
    """Say of some edges, as `sides_of` gives them, whether the ranker's graph has them."""
    known, width = np.zeros(len(anchors), bool), len(ranker.model.nodes)
    for part in slices(len(anchors), _EDGES_AT_ONCE):
        distinct, lines = np.unique([anchors[part], relations[part]], axis=1, return_inverse=True)
        owners, linked = ranker.of_edges.known(Queries(*distinct)).flat()
        known[part] = PairIndex.of(owners * width + linked, width).find(lines.ravel(), nodes[part]) >= 0
    return known


def network_lists(tests: Sequence[tuple[Ranker, Graph]], most: int, random: Generator) -> Lists | None:
    """Make the lists of up to `most` queries, or None if there are too few. Each of the `tests` is a ranker, and edges
    that are held out of its graph.
    """
    sides, tasks, count, ranker = [], [], 0, tests[0][0]
    is_timed, usual_types = ranker.model.graph.times is not None, relation_types(ranker.model).sources(ANY_RELATION)
    for own, *columns in chain.from_iterable(starmap(sides_of, tests)):
        is_new = ~are_known(own, *columns) if is_timed and not ranker.repeats else slice(None)
        examples = Examples.of(own, *(each[is_new] for each in columns))
        # Of a log of events, people ask what a source will do next, and seldom the reverse.
        is_usual = np.isin(own.model.nodes.types_of(examples.queries.anchors), usual_types) & (own.side == "target")
        sides.append((own, examples, np.where(is_usual | (not is_timed), 1, _REVERSE_SHARE)))
    share = min(1, most / max(1, sum(chances.sum() for *_, chances in sides)))
    for own, examples, chances in sides:
        chosen = np.flatnonzero(random.random(len(chances)) < share * chances)
        for lines, types in own.tasks(examples.queries.take(chosen)):
            tasks.append((own, examples, chosen[lines], types, slice(count, count := count + len(lines))))
    if count < _FEWEST_LISTS:
        return None

    def make(own: Ranker, examples: Examples, lines: np.ndarray, types: Types) -> Lists:
        asked, counts = own.asked(examples.queries.take(lines), types), examples.counts[lines].astype(np.float32)
        candidates, features = own.shortlists(asked)
        offsets = np.where(candidates < 0, -np.inf, features[0][:, :, 0] - math.log(UNLISTED))
        # A query with many true ends counts for more than one with few, but not in proportion.
        weights, are_true = counts**-0.5, examples.are_true(lines, candidates)
        truths, missed = are_true * weights[:, None], (counts - are_true.sum(axis=1, dtype=np.float32)) * weights
        return Lists(converted(with_ones(features), np.uint16), offsets, truths, missed, own.contexts(asked.queries))

    lists = Lists(*(big_array((count, *each.shape[1:]), each.dtype, _LISTS_SHARE) for each in make(*tasks[0][:-1])))

    def fill(task: tuple[Ranker, Examples, np.ndarray, Types, slice]) -> None:
        for whole, some in zip(lists, make(*task[:-1]), strict=True):
            whole[task[-1]] = some

    with one_blas_thread():
        Parallel(affordable_threads(ranker, ranker.threads)).map(fill, tasks)
    return lists


def fitted_network(
    tests: Sequence[tuple[Ranker, Graph]], most: int, seed: int
) -> tuple[Network | None, dict[str, float]]:
    """Fit a network on up to `most` queries. Returns it if it beats the vectors alone, and figures to report."""
    if (lists := network_lists(tests, most, np.random.default_rng(seed))) is None:
        return None, {"lists": 0}
    scale, shift = _rescale(lists)
    network, figures = fit_network(lists, seed, tests[0][0].threads)
    if network:
        network.weights[:, 0] += scale - 1
        network.weights[:, np.flatnonzero(lists.features[0, 0])[-1]] += shift  # the weight of the feature that is 1
    return network, {"lists": len(lists.contexts), **figures}


def _rescale(lists: Lists) -> tuple[float, float]:
    """Scale and shift the lists' offsets to fit the truths, since a model's scores need not suit a softmax.

    The offsets become those of a network with these two weights on the vectors' lead and on the feature that is 1.
    """
    some = np.arange(0, len(lists.contexts), len(lists.contexts) // _SCALING_LISTS + 1)
    offsets, truths = gather(lists.offsets, some), np.column_stack([gather(lists.truths, some), lists.missed[some]])
    leads = np.where(is_listed := offsets > -np.inf, offsets + math.log(UNLISTED), 0)
    spread = float(leads[is_listed].std()) or 1.0
    features = np.pad(
        np.dstack([leads / spread, np.ones_like(leads)]), [(0, 0), (0, 1), (0, 0)]
    )  # the last is the rest
    plain = plain_lists(features, np.pad(np.where(is_listed, -math.log(UNLISTED), -np.inf), [(0, 0), (0, 1)]), truths)
    slope, shift = best_weights([plain], np.zeros(2))
    scale = max(float(slope), _LEAST_SLOPE) / spread
    for part in row_blocks(lists.offsets):
        lists.offsets[part] = scale * (lists.offsets[part] + math.log(UNLISTED)) + shift - math.log(UNLISTED)
    return scale, float(shift)


def fitted_weights(ranker: Ranker, held_out: Graph, sampled: np.ndarray, random: Generator) -> np.ndarray:
    """Fit a weighted sum for each side and type of anchor, on the queries of the nodes in the mask `sampled`."""
    nodes, weights = ranker.model.nodes, np.array(ranker.weights)
    for at, (own, anchors, relations, others) in enumerate(sides_of(ranker, held_out)):
        chosen = np.flatnonzero(sampled[anchors])
        for of_a_type in (chosen[some] for some in groups(nodes.types_of(anchors[chosen]))):
            pieces = []
            for edges in (of_a_type[some] for some in groups(nodes.types_of(others[of_a_type]))):
                examples = Examples.of(own, anchors[edges], relations[edges], others[edges])
                pieces += _weighted_lists(own, examples, int(nodes.types_of(others[edges[:1]])[0]), random)
            # An undirected graph's weights serve both sides.
            weights[at:, nodes.types_of(anchors[of_a_type[:1]])[0]] = best_weights(pieces, ranker.prior)
    return weights


def _weighted_lists(ranker: Ranker, examples: Examples, type_id: int, random: Generator) -> list[Lists]:
    """List the shortlisted candidates of one type, and random ones. A list with no true end is dropped."""
    count, rows = len(examples.counts), ranker.model.nodes.type_ranges[type_id]
    drawn, width = random.integers(rows.start, rows.stop, (count, _RANDOM), np.int32), len(ranker.model.nodes)
    buffer = big_array((count, _LONGEST, len(ranker.prior)), np.float32, _LISTS_SHARE)

    def listed(part: slice) -> Lists:
        asked, lines = ranker.asked(examples.queries.take(part), (type_id,)), np.arange(part.stop - part.start)
        candidates, by_group = ranker.shortlists(asked, drawn[part])
        is_first = np.zeros(candidates.shape, bool)
        is_first.flat[np.unique(keys := lines[:, None] * width + candidates, return_index=True)[1]] = True
        known_lines, known = asked.known.flat()
        eligible = is_first & (candidates >= 0) & (candidates != asked.queries.anchors[:, None])
        eligible &= ~np.isin(keys, known_lines * width + known)
        truths = (eligible & examples.are_true(part.start + lines, candidates)) / examples.counts[part, None]
        useful = np.flatnonzero(truths.any(axis=1))
        features = np.concatenate([each[useful] for each in by_group], axis=2, out=buffer[part][: len(useful)])
        return plain_lists(features, np.where(eligible, 0, -np.inf)[useful], truths[useful])

    return Parallel(affordable_threads(ranker, ranker.threads)).map(listed, slices(count, QUERIES_A_TASK))


def plain_lists(features: np.ndarray, offsets: np.ndarray, truths: np.ndarray) -> Lists:
    """Make lists that miss no true end, and have no contexts."""
    count = len(features)
    return Lists(features, offsets.astype("f"), truths.astype("f"), np.zeros(count, "f"), np.zeros(count, np.int32))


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
    for features, offsets, truths, *_ in pieces:
        flat, totals = features.reshape(-1, len(prior)), truths.sum(axis=1, keepdims=True)
        scores = np.maximum((flat @ weights.astype(flat.dtype)).reshape(offsets.shape) + offsets, -1e4)
        scores -= scores.max(axis=1, keepdims=True)
        chances = np.exp(np.maximum(scores, -40))
        chances /= (sums := chances.sum(axis=1, keepdims=True))
        means, expected = np.matmul(chances[:, None], features)[:, 0], (chances * totals).reshape(-1, 1)
        loss += (totals * np.log(sums)).sum(dtype=float) - (truths * scores).sum(dtype=float)
        gradient += (expected[:, 0] - truths.ravel()) @ flat
        hessian += flat.T @ (flat * expected) - means.T @ (means * totals)
        release_pages()
    return float(loss), gradient, hessian
