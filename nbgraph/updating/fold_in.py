"""Where a node's vector would lie, judging by its neighbours'. A linear map is fitted for that on the known nodes.

Vectors for new nodes, and new vectors for old nodes that have gained edges, from their neighbours' alone.
"""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from nbgraph.graph import Graph
from nbgraph.model import inferred_rows
from nbgraph.search.scorer import Scorer, row_by_row
from nbgraph.system.blocks import gather, groups, normalize, paced
from nbgraph.system.budget import affordable, big_array
from nbgraph.updating.merge import Arrivals
from nbgraph.updating.neighbor_means import BYTES_AN_ARC, Arcs, Fetch, arcs_of, neighbor_means, spread

_EXAMPLES_A_FLOAT = 48  # known nodes of a type to fit on, for each float of a vector
_MOST_FLOATS, _MOST_ARCS = 1 << 22, 1 << 20  # of a type's examples
_RIDGE = 0.01  # as a share of each column's variance. It pulls toward the plain mean, and harder if examples are few

_POWER = 0.75  # on the ratio of new edges to old. Under 1, since a few new edges say more than their share


class Map(NamedTuple):
    """From the direction of the mean of a node's neighbours to the node's own."""

    matrix: np.ndarray
    offset: np.ndarray

    @classmethod
    def fit(cls, means: np.ndarray, own: np.ndarray) -> "Map":
        """Fit it to some examples, which are changed."""
        identity = np.eye(dim := own.shape[1], dtype=np.float32)
        if not len(own):
            return cls(identity, np.zeros(dim, np.float32))
        normalize(means)
        normalize(own)
        centre, gaps = means.mean(axis=0), own - means
        means -= centre
        scatter = (means.T @ means).astype(np.float64)
        ridge = (_RIDGE + (dim / len(means)) ** 2) * scatter.diagonal() + 1e-6
        change = np.linalg.solve(scatter + np.diag(ridge), means.T @ gaps).astype(np.float32)
        return cls(identity + change, gaps.mean(axis=0) - centre @ change)

    def directions(self, means: np.ndarray) -> np.ndarray:
        return units(units(means) @ self.matrix + self.offset)


class Placer(NamedTuple):
    """For the nodes of one type. A vector's length is `length` times its number of edges to the power of `growth`."""

    map: Map
    length: float
    growth: float
    kinds: np.ndarray  # of its nodes' arcs, the commonest first

    def vectors(self, means: np.ndarray, degrees: np.ndarray) -> np.ndarray:
        return self.map.directions(means) * (self.length * degrees.clip(1)[:, None] ** self.growth).astype(np.float32)


def units(rows: np.ndarray) -> np.ndarray:
    normalize(rows := np.array(rows, np.float32))
    return rows


def damped(arcs: Arcs) -> Arcs:
    """Keep a few heavy edges from being all that counts."""
    return arcs._replace(weights=np.sqrt(arcs.weights))


def mean_directions(scorer: Scorer, arcs: Arcs, fetch: Fetch) -> np.ndarray:
    """Return the mean direction of each node's neighbours, each taken through its relation."""

    def carry(vectors: np.ndarray, kinds: np.ndarray) -> np.ndarray:
        return units(scorer.carried(vectors, kinds))

    return neighbor_means(damped(arcs), fetch, scorer.model.vectors.shape[1], carry)


def descend(scorer: Scorer, vectors: np.ndarray, means: np.ndarray, arcs: Arcs, types: np.ndarray) -> None:
    """Turn the vectors of the arcs' nodes by a step down the model's softmax, if it has one. `types` are the arcs'
    neighbours'. The map cannot see that many neighbours lie together, and so follows them too far. Further steps gain
    nothing on held-out edges.
    """
    if not scorer.has_softmax:
        return
    weights = damped(arcs).weights
    for part in paced(vectors, scorer.rows_at_once):
        own = slice(*np.searchsorted(arcs.owners, [part.start, part.stop]))
        owners, directions, push = arcs.owners[own] - part.start, units(vectors[part]), np.array(means[part])
        shares = weights[own] / np.bincount(owners, weights[own])[owners]
        for chosen in groups(types[own]):
            lines, places = np.unique(owners[chosen], return_inverse=True)
            expected = scorer.expected_neighbors(directions[lines], int(types[own][chosen[0]]))
            push[lines] -= np.bincount(places, shares[chosen])[:, None] * expected
        push -= directions * row_by_row(directions, push)[:, None]
        vectors[part] = units(directions + push) * np.linalg.norm(vectors[part], axis=1, keepdims=True)


def fit_placers(scorer: Scorer, types: Iterable[int]) -> dict[int, Placer]:
    """Fit a placer for each type, in one pass over the model's edges."""
    model, random = scorer.model, np.random.default_rng(0)
    dim, ranges = model.vectors.shape[1], {each: model.nodes.type_ranges[each] for each in sorted(types)}
    most_arcs = min(_MOST_ARCS, affordable() / 8 / BYTES_AN_ARC / len(ranges))
    chosen = []
    for rows in ranges.values():
        wanted = min(_EXAMPLES_A_FLOAT * dim, _MOST_FLOATS // dim, most_arcs * len(rows) / (model.graph.edge_count + 1))
        chosen.append(rows.start + random.choice(len(rows), min(len(rows), int(wanted) + 1), replace=False))
    arcs = arcs_of(model.graph, np.setdiff1d(np.concatenate(chosen), inferred_rows(model)))
    means = mean_directions(scorer, arcs, lambda rows: gather(model.vectors, rows))
    own, degrees = gather(model.vectors, arcs.nodes), np.bincount(arcs.owners, minlength=len(arcs.nodes))
    placers = {}
    for type_id, rows in ranges.items():
        mine = slice(*np.searchsorted(arcs.nodes, [rows.start, rows.stop]))
        usable = mine.start + np.flatnonzero(means[mine].any(axis=1) & own[mine].any(axis=1))
        kinds, counts = np.unique(
            arcs.kinds[slice(*np.searchsorted(arcs.owners, [mine.start, mine.stop]))], return_counts=True
        )
        lengths = _fit_lengths(np.linalg.norm(own[usable], axis=1), degrees[usable])
        placers[type_id] = Placer(Map.fit(means[usable], own[usable]), *lengths, kinds[np.argsort(-counts)])
    return placers


def _fit_lengths(lengths: np.ndarray, degrees: np.ndarray) -> tuple[float, float]:
    if not len(lengths):
        return 1.0, 0.0
    x, y = np.log(degrees), np.log(lengths.astype(float))
    growth = (x - x.mean()) @ y / (len(x) * x.var() + 1)
    return float(np.exp(y.mean() - growth * x.mean())), float(growth)


def by_type(scorer: Scorer, types: np.ndarray) -> Iterable[tuple[Placer, np.ndarray]]:
    """Yield the placers of some nodes of these types, with the positions of a block of each one's nodes."""
    placers = fit_placers(scorer, np.unique(types).tolist())
    for chosen in groups(types):
        for part in paced(chosen, scorer.rows_at_once):
            yield placers[int(types[chosen[0]])], chosen[part]


def place_new(scorer: Scorer, arrivals: Arrivals) -> np.ndarray:
    """Fill in the new nodes' vectors, and return whether each was reached."""
    _, graph, vectors, new, _ = arrivals
    arcs = arcs_of(graph, new)
    means, reached = spread(damped(arcs), lambda rows: units(gather(vectors, rows)), vectors.shape[1])
    degrees, placed = np.bincount(arcs.owners, minlength=len(new)), big_array(means.shape, np.float32)
    for placer, some in by_type(scorer, _types(graph, new)):
        placed[some] = placer.vectors(means[some], degrees[some]) * reached[some, None]
    descend(scorer, placed, means, arcs, _types(graph, arcs.neighbors))
    for part in paced(placed):
        vectors[new[part]] = placed[part]
    return reached


def touched_nodes(arrivals: Arrivals) -> np.ndarray:
    """Return the old nodes that have gained an edge to another node."""
    edges, touched = (
        _added_edges(arrivals.graph, arrivals.model.graph.edge_count),
        np.zeros(len(arrivals.vectors), bool),
    )
    for part in paced(edges.sources):
        ends = np.stack([edges.sources[part], edges.targets[part]])
        touched[ends[:, ends[0] != ends[1]]] = True
    touched[arrivals.new] = False
    return np.flatnonzero(touched).astype(np.int32)


def move_touched(scorer: Scorer, arrivals: Arrivals, touched: np.ndarray) -> None:
    """Turn each of these old nodes toward where its new edges alone would put it, by their share of its edges."""
    model, graph, vectors, *_ = arrivals
    old = model.graph.edge_count
    arcs = arcs_of(_added_edges(graph, old), touched)
    means = mean_directions(scorer, arcs, partial(gather, vectors))
    gained, had = np.bincount(arcs.owners, minlength=len(touched)), _degrees(graph, old)[touched]
    for placer, some in by_type(scorer, _types(graph, touched)):
        own, more, before = gather(vectors, touched[some]), gained[some, None], had[some, None].clip(1)
        sure = np.linalg.norm(means[some], axis=1, keepdims=True)
        pull = (more / before) ** _POWER * (sure > 0)
        turned = units(units(own) + pull * placer.map.directions(means[some]))
        vectors[touched[some]] = (
            turned * np.linalg.norm(own, axis=1, keepdims=True) * (1 + more / before) ** placer.growth
        )


def _added_edges(graph: Graph, old: int) -> Graph:
    """Return the edges after the first `old`."""
    columns: dict[str, Any] = {name: getattr(graph, name) for name in ("sources", "targets", "weights", "relations")}
    columns = {name: each if each is None else each[old:] for name, each in columns.items()}
    return replace(graph, **columns)


def _degrees(graph: Graph, edges: int) -> np.ndarray:
    degrees = np.zeros(graph.node_count, np.int64)
    for column in graph.sources[:edges], graph.targets[:edges]:
        for part in paced(column):
            np.add.at(degrees, column[part], 1)
    return degrees


def _types(graph: Graph, rows: np.ndarray) -> np.ndarray:
    return np.zeros(len(rows), int) if graph.nodes.type_ids is None else graph.nodes.type_ids[rows]
