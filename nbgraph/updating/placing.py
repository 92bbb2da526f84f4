"""Where a node's vector would lie, judging by its neighbours'. A linear map is fitted for that on the known nodes."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from nbgraph.evaluation.scoring import Scorer, row_by_row
from nbgraph.model import inferred_rows
from nbgraph.system.blocks import gather, groups, normalize, paced
from nbgraph.system.budget import affordable
from nbgraph.updating.spreading import BYTES_AN_ARC, Arcs, Fetch, arcs_of, neighbor_means

_EXAMPLES_A_FLOAT = 48  # known nodes of a type to fit on, for each float of a vector
_MOST_FLOATS, _MOST_ARCS = 1 << 22, 1 << 20  # of a type's examples
_RIDGE = 0.01  # as a share of each column's variance. It pulls toward the plain mean, and harder if examples are few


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
