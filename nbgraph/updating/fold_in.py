"""Fold-in: a node's vector computed from its neighbours' vectors, with no training.

The mean of the neighbours' vectors leans toward the directions that all nodes share. So it is put through a linear
map, which is fitted on a sample of the trained nodes to predict each one's vector from the mean of its neighbours'.
"""

from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from typing import NamedTuple

import numpy as np

from nbgraph.graph import edges_from
from nbgraph.model import Embedding, inferred_rows
from nbgraph.search.scorer import Scorer, SoftmaxScorer, row_by_row
from nbgraph.system.blocks import Spans, count_values, gather, groups, normalize, row_blocks
from nbgraph.system.budget import affordable, big_array
from nbgraph.updating.merge import NewNodes
from nbgraph.updating.neighbor_means import BYTES_AN_ARC, Arcs, Fetch, arcs_of, neighbor_means, propagated_means

_SAMPLES_A_FLOAT, _PLAIN_SAMPLES_A_FLOAT = 48, 16  # nodes that a map is fitted on, for each float of a vector
_MOST_FLOATS, _MOST_ARCS = 1 << 22, 1 << 20  # in one such sample
_RIDGE = 0.01  # as a share of each column's variance. It pulls toward the plain mean, and harder if samples are few
_POWER = 0.75  # exponent on a node's ratio of new edges to old. Under 1, so that a few new edges count for more


class FoldIn(NamedTuple):
    """Predicts a node's vector: its direction from its neighbours' mean, and its length as length * degree**growth."""

    matrix: np.ndarray
    offset: np.ndarray
    length: float
    growth: float
    kinds: np.ndarray  # the values of `Arcs.kinds` among the sampled nodes' arcs, the commonest first

    def directions(self, means: np.ndarray) -> np.ndarray:
        return units(units(means) @ self.matrix + self.offset)

    def vectors(self, means: np.ndarray, degrees: np.ndarray) -> np.ndarray:
        return self.directions(means) * (self.length * degrees.clip(1)[:, None] ** self.growth).astype(np.float32)


def fold_in_by_type(scorer: Scorer, new_nodes: NewNodes) -> np.ndarray:
    """Fold in the new nodes, with a map for each type. Return whether a path joins each one to a known node."""
    _, graph, vectors, new, _ = new_nodes
    arcs = arcs_of(graph, new)
    means, reached = propagated_means(_damped(arcs), lambda rows: units(gather(vectors, rows)), vectors.shape[1])
    degrees, folded = np.bincount(arcs.owners, minlength=len(new)), big_array(means.shape, np.float32)
    for fold_in, some in _blocks_by_type(scorer, graph.nodes.types_of(new)):
        folded[some] = fold_in.vectors(means[some], degrees[some]) * reached[some, None]
    descend(scorer, folded, means, arcs, graph.nodes.types_of(arcs.neighbors))
    for part in row_blocks(folded):
        vectors[new[part]] = folded[part]
    return reached


def fold_in_plainly(new_nodes: NewNodes, unit_length: bool) -> np.ndarray:
    """Fold in the new nodes with one linear map from their neighbours' mean, ignoring node types and relations.

    The vectors get length 1, or else the median length. Return whether a path joins each node to a known one.
    """
    model, _, vectors, new, _ = new_nodes
    count, dim = model.vectors.shape
    arcs = _sampled_arcs(model, {range(count): min(_PLAIN_SAMPLES_A_FLOAT * dim, _MOST_FLOATS // dim)})
    means = neighbor_means(arcs, partial(gather, model.vectors), dim)
    usable = means.any(axis=1)
    own = gather(model.vectors, arcs.nodes[usable])
    length = 1.0 if unit_length or not len(own) else float(np.median(np.linalg.norm(own, axis=1)))
    fold_in = FoldIn(*_fit_map(means[usable], own), length, growth=0, kinds=np.empty(0, int))
    means, reached = new_nodes.neighbor_means()
    for part in row_blocks(means):
        vectors[new[part]] = np.where(reached[part, None], fold_in.directions(means[part]) * length, 0)
    return reached


def fold_in_visitors(scorer: Scorer, fold_in: FoldIn, histories: Spans, relations: Iterable[int]) -> np.ndarray:
    """Return vectors for sources that the model lacks, each of which has an edge to every node in its history.

    Those edges are taken to be of whichever of the `relations` is commonest among the sources that the model has.
    """
    model, kinds = scorer.model, [2 * max(relation, 0) + 1 for relation in relations]
    kind = next((each for each in fold_in.kinds.tolist() if each in kinds), kinds[0])
    owners, nodes = histories.flat()
    arcs = Arcs(np.arange(len(histories.bounds)), owners, nodes, np.ones(len(nodes)), np.full(len(nodes), kind))
    means = mean_directions(scorer, arcs, partial(gather, model.vectors))
    vectors = fold_in.vectors(means, np.diff(histories.bounds)[:, 0])
    descend(scorer, vectors, means, arcs, model.nodes.types_of(nodes))
    return vectors


def touched_nodes(new_nodes: NewNodes) -> np.ndarray:
    """Return the old nodes that have gained an edge to another node."""
    edges = edges_from(new_nodes.graph, new_nodes.model.graph.edge_count)
    touched = np.zeros(len(new_nodes.vectors), bool)
    for part in row_blocks(edges.sources):
        ends = np.stack([edges.sources[part], edges.targets[part]])
        touched[ends[:, ends[0] != ends[1]]] = True
    touched[new_nodes.new] = False
    return np.flatnonzero(touched).astype(np.int32)


def move_touched(scorer: Scorer, new_nodes: NewNodes, touched: np.ndarray) -> None:
    """Turn each `touched` node's vector toward the fold-in of its new edges, by their ratio to its old edges."""
    model, graph, vectors, *_ = new_nodes
    arcs = arcs_of(edges_from(new_nodes.graph, new_nodes.model.graph.edge_count), touched)
    means = mean_directions(scorer, arcs, partial(gather, vectors))
    old = model.graph.edge_count
    had = count_values(graph.node_count, graph.sources[:old], graph.targets[:old])
    ratios = np.bincount(arcs.owners, minlength=len(touched)) / had[touched].clip(1)
    for fold_in, some in _blocks_by_type(scorer, graph.nodes.types_of(touched)):
        own, ratio = gather(vectors, touched[some]), ratios[some, None]
        pull = ratio**_POWER * (np.linalg.norm(means[some], axis=1, keepdims=True) > 0)
        directions = units(units(own) + pull * fold_in.directions(means[some]))
        vectors[touched[some]] = directions * np.linalg.norm(own, axis=1, keepdims=True) * (1 + ratio) ** fold_in.growth


def mean_directions(scorer: Scorer, arcs: Arcs, fetch: Fetch) -> np.ndarray:
    """Return each node's weighted mean of its neighbours' vectors, each mapped through its relation and normalised."""

    def carry(vectors: np.ndarray, kinds: np.ndarray) -> np.ndarray:
        return units(scorer.across_relations(vectors, kinds))

    return neighbor_means(_damped(arcs), fetch, scorer.model.vectors.shape[1], carry)


def descend(scorer: Scorer, vectors: np.ndarray, means: np.ndarray, arcs: Arcs, types: np.ndarray) -> None:
    """Refine the directions of folded-in vectors by one gradient step on the model's softmax loss, if it has one.

    The linear map overweights neighbours that cluster together, and the step corrects that. Further steps gain nothing
    on held-out edges. `types` holds the type of each arc's neighbour.
    """
    if not isinstance(scorer, SoftmaxScorer):
        return
    weights = _damped(arcs).weights
    for part in row_blocks(vectors, scorer.rows_at_once):
        own = _positions(arcs.owners, part)
        owners, directions, push = arcs.owners[own] - part.start, units(vectors[part]), np.array(means[part])
        shares = weights[own] / np.bincount(owners, weights[own])[owners]
        for chosen in groups(types[own]):
            rows, places = np.unique(owners[chosen], return_inverse=True)
            expected = scorer.expected_neighbors(directions[rows], int(types[own][chosen[0]]))
            push[rows] -= np.bincount(places, shares[chosen])[:, None] * expected
        push -= directions * row_by_row(directions, push)[:, None]
        vectors[part] = units(directions + push) * np.linalg.norm(vectors[part], axis=1, keepdims=True)


def fit_fold_ins(scorer: Scorer, types: Iterable[int]) -> dict[int, FoldIn]:
    """Fit a fold-in for each of these node types, in one pass over the model's edges."""
    model = scorer.model
    dim, ranges = model.vectors.shape[1], {each: model.nodes.type_ranges[each] for each in sorted(types)}
    most_nodes = min(_SAMPLES_A_FLOAT * dim, _MOST_FLOATS // dim)
    most_arcs, edges = min(_MOST_ARCS, affordable() / 8 / BYTES_AN_ARC / len(ranges)), model.graph.edge_count + 1
    sizes = {rows: int(min(most_nodes, most_arcs * len(rows) / edges)) + 1 for rows in ranges.values()}
    arcs = _sampled_arcs(model, sizes)
    means = mean_directions(scorer, arcs, partial(gather, model.vectors))
    own, degrees = gather(model.vectors, arcs.nodes), np.bincount(arcs.owners, minlength=len(arcs.nodes))
    fitted = {}
    for type_id, rows in ranges.items():
        mine = _positions(arcs.nodes, rows)
        usable = mine.start + np.flatnonzero(means[mine].any(axis=1) & own[mine].any(axis=1))
        kinds, counts = np.unique(arcs.kinds[_positions(arcs.owners, mine)], return_counts=True)
        length, growth = _fit_lengths(np.linalg.norm(own[usable], axis=1), degrees[usable])
        fitted[type_id] = FoldIn(*_fit_map(means[usable], own[usable]), length, growth, kinds[np.argsort(-counts)])
    return fitted


def _sampled_arcs(model: Embedding, sizes: Mapping[range, int]) -> Arcs:
    """Sample up to `sizes[rows]` nodes from each range of rows, and return the arcs of those that were trained."""
    choose = partial(np.random.default_rng(0).choice, replace=False)
    chosen = [rows.start + choose(len(rows), min(len(rows), size)) for rows, size in sizes.items()]
    return arcs_of(model.graph, np.setdiff1d(np.concatenate(chosen), inferred_rows(model)))


def _fit_map(means: np.ndarray, own: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the matrix and offset of a ridge regression from the directions of `means` to those of `own`.

    Both arguments are overwritten.
    """
    identity = np.eye(dim := own.shape[1], dtype=np.float32)
    if not len(own):
        return identity, np.zeros(dim, np.float32)
    normalize(means)
    normalize(own)
    centre, gaps = means.mean(axis=0), own - means
    means -= centre
    scatter = (means.T @ means).astype(np.float64)
    ridge = (_RIDGE + (dim / len(means)) ** 2) * scatter.diagonal() + 1e-6
    change = np.linalg.solve(scatter + np.diag(ridge), means.T @ gaps).astype(np.float32)
    return identity + change, gaps.mean(axis=0) - centre @ change


def _fit_lengths(lengths: np.ndarray, degrees: np.ndarray) -> tuple[float, float]:
    """Return the factor and the exponent of a power law from degrees to lengths."""
    if not len(lengths):
        return 1.0, 0.0
    x, y = np.log(degrees), np.log(lengths.astype(float))
    growth = (x - x.mean()) @ y / (len(x) * x.var() + 1)
    return float(np.exp(y.mean() - growth * x.mean())), float(growth)


def _blocks_by_type(scorer: Scorer, types: np.ndarray) -> Iterator[tuple[FoldIn, np.ndarray]]:
    """Fit a `FoldIn` for each node type in `types`, and yield (fold-in, a block of the positions of that type)."""
    fitted = fit_fold_ins(scorer, np.unique(types).tolist())
    for chosen in groups(types):
        for part in row_blocks(chosen, scorer.rows_at_once):
            yield fitted[int(types[chosen[0]])], chosen[part]


def units(rows: np.ndarray) -> np.ndarray:
    """Return a float32 copy of the rows, each scaled to length 1."""
    normalize(rows := np.array(rows, np.float32))
    return rows


def _damped(arcs: Arcs) -> Arcs:
    """Take the square roots of the arcs' weights, so that a few heavy edges do not dominate a mean."""
    return arcs._replace(weights=np.sqrt(arcs.weights))


def _positions(ascending: np.ndarray, values: range | slice) -> slice:
    return slice(*np.searchsorted(ascending, [values.start, values.stop]))
