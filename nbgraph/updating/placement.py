"""Places nodes that have few edges or none by their features.

For each type, a ridge regression predicts from a node's features which way its vector lies from the mean. The
vector is then a blend of that prediction and of what its edges gave it, by how many edges it has.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from nbgraph.features import NEW, PLACED, Features, Sparse, entries, fit_scaling
from nbgraph.graph import Graph
from nbgraph.model import ANY_RELATION, learns_relations
from nbgraph.search.candidates import ends
from nbgraph.search.scorer import SIDES, Scorer, each_with_each
from nbgraph.system.blocks import count_values, gather, joined_ranges, row_blocks, slices
from nbgraph.system.budget import allowed, release_pages
from nbgraph.updating.fold_in import units

_MOST_INPUTS = 2048  # of the regression; further columns of features are added onto these
_BYTES_A_PAIR, _BUDGET_SHARE = 48, 1 / 8  # of inputs, while the regression is solved
_MOST_FITTED, _MOST_JUDGED = 1 << 15, 2000  # nodes of a type that it is fitted on, and that its penalty is chosen on
_FLOATS_AT_ONCE = 1 << 19
_PENALTIES = np.logspace(-3, 4, 15)  # as shares of an input's mean sum of squares
_HALF_TRUSTED = 5  # a node with so many edges has half the weight in the fit of one with very many
_MANY_EDGES = 20  # a node with so many keeps its trained vector
LARGE_SHARE = 0.2  # of a vector. With more of it from features, a node is not taken to be known by its edges
_WORTH = 30  # the edges that tell as much as features would, if those explained all of a vector's direction
_LEAST_EXPLAINED = 1e-6
_RADII = np.geomspace(0.7, 2.8, 29)  # as multiples of the spread that the features explain
_DRAWN_EDGES, _LISTED = 400, 10  # the queries on which a radius is chosen, and the length of their lists
_DUE_RATE = 0.5  # a placed node is listed so often, against a trained one, which is the surer of the two

Blocks = Iterator[tuple[slice, np.ndarray]]


class Placement(NamedTuple):
    """The fitted regressions. The last five arrays have an entry for each of `types`."""

    slots: np.ndarray  # for each column of the features, the input that it is added to
    factors: np.ndarray  # and what it is first multiplied by
    types: np.ndarray  # those in which some node had both features and edges
    centres: np.ndarray  # the inputs' means
    matrices: np.ndarray  # from centred inputs to a direction away from the type's mean vector
    means: np.ndarray
    radii: np.ndarray  # how far from that mean a node is placed
    worths: np.ndarray  # how many edges tell as much about a node as its features do

    @classmethod
    def of(cls, arrays: Mapping[str, np.ndarray]) -> "Placement | None":
        """Open the placement among a model's shared arrays, if it has one."""
        return cls(*map(arrays.__getitem__, PLACEMENT)) if PLACEMENT[0] in arrays else None

    def shares(self, graph: Graph, rows: np.ndarray, degrees: np.ndarray) -> np.ndarray:
        """Return the share of each node's vector that its features decide, from 1 with no edges to 0 with many."""
        assert graph.features
        shares, types = np.zeros(len(rows), np.float32), graph.nodes.types_of(rows)
        for type_id, worth in zip(self.types, self.worths, strict=True):
            own = (types == type_id) & graph.features.given[rows]
            shares[own] = worth / (worth + degrees[own]) * (1 - degrees[own] / _MANY_EDGES).clip(0)
        return shares

    def blend(self, graph: Graph, vectors: np.ndarray, rows: np.ndarray, shares: np.ndarray, new: np.ndarray) -> None:
        """Move some rows of `vectors`, by their `shares`, to where their features place them.

        A node that was trained with few edges is unpopular, and a blend leaves it near the mean. One in the mask `new`
        has had no time to gain more, so it stays as far out as with none. Otherwise its first edge would hide it.
        """
        assert graph.features
        for at, type_id in enumerate(self.types):
            chosen = np.flatnonzero((graph.nodes.types_of(rows) == type_id) & (shares > 0))
            for part, inputs in _inputs(graph.features, self.slots, self.factors, rows[chosen], vectors.shape[1]):
                some, share = rows[chosen[part]], shares[chosen[part], None]
                away = units((inputs - self.centres[at]).astype(np.float32) @ self.matrices[at])
                own, radius = gather(vectors, some) - self.means[at], self.radii[at]
                blended = share * radius * away + (1 - share) * own
                turned = radius * units(share * away + (1 - share) * units(own))
                vectors[some] = self.means[at] + np.where(new[some, None] & (share > LARGE_SHARE), turned, blended)

    def large_shares(self, graph: Graph) -> np.ndarray:
        """Return a model's array PLACED: every node's share, or 0 where that is small."""
        shares, degrees = np.empty(graph.node_count, np.float32), degrees_in(graph)
        for part in row_blocks(degrees):
            own = self.shares(graph, np.arange(*part.indices(len(degrees))), degrees[part])
            shares[part] = own * (own > LARGE_SHARE)
        return shares


PLACEMENT = tuple(f"placement_{name}" for name in Placement._fields)  # the names that a model stores its arrays under


def degrees_in(graph: Graph) -> np.ndarray:
    return count_values(graph.node_count, graph.sources, graph.targets)


def place(scorer: Scorer) -> dict[str, np.ndarray]:
    """Fit a placement to the trained vectors of the scorer's model, change those by it, and return its arrays."""
    graph, vectors = scorer.model.graph, scorer.model.vectors
    assert graph.features
    (slots, factors), degrees, fits = _folding(graph.features), degrees_in(graph), []
    for type_id, rows in enumerate(graph.nodes.type_ranges):
        own = slice(rows.start, rows.stop)
        if len(usable := rows.start + np.flatnonzero(graph.features.given[own] & (degrees[own] > 0))):
            fits.append((type_id, *_fit(scorer, partial(_inputs, graph.features, slots, factors), usable, degrees)))
    if not fits:
        return {}
    placement = Placement(slots, factors, *map(np.array, zip(*fits, strict=True)))
    new = degrees == 0
    for part in row_blocks(degrees):
        few = part.start + np.flatnonzero(degrees[part] < _MANY_EDGES)
        placement.blend(graph, vectors, few, placement.shares(graph, few, degrees[few]), new)
    return {**dict(zip(PLACEMENT, placement, strict=True)), PLACED: placement.large_shares(graph), NEW: new}


def _folding(features: Features) -> tuple[np.ndarray, np.ndarray]:
    """Return the `slots` and `factors` of a placement. The commonest columns get different slots, and the rest are
    added to those with random signs, as in feature hashing.
    """
    counts = np.zeros(features.width, np.int64)
    for _, columns, _ in entries(features.matrix):
        np.add.at(counts, columns, 1)
    room = (_BUDGET_SHARE * allowed() / _BYTES_A_PAIR) ** 0.5
    inputs = int(min(_MOST_INPUTS, room, np.count_nonzero(counts)))
    ranks = np.argsort(np.argsort(-counts, kind="stable"))
    signs = np.random.default_rng(0).choice([-1, 1], features.width)
    return (ranks % inputs).astype(np.int32), fit_scaling(features)[1] * signs * (counts > 0)


def _inputs(features: Features, slots: np.ndarray, factors: np.ndarray, rows: np.ndarray, dim: int) -> Blocks:
    """Yield blocks of `rows`, each with the regression's inputs for those nodes."""
    matrix, count = features.matrix, int(slots.max()) + 1
    widest = max(dim, count if isinstance(matrix, Sparse) else features.width)
    for part in slices(len(rows), max(1, _FLOATS_AT_ONCE // widest)):
        some = rows[part]
        if isinstance(matrix, Sparse):
            lines, places = joined_ranges(matrix.offsets[some], matrix.offsets[some + 1])
            columns = gather(matrix.columns, places)
            cells, values = lines * count + slots[columns], gather(matrix.values, places) * factors[columns]
        else:
            cells, values = np.arange(len(some))[:, None] * count + slots, gather(matrix, some) * factors
        yield part, np.bincount(cells.ravel(), values.ravel(), len(some) * count).reshape(-1, count)
        release_pages()


def _fit(
    scorer: Scorer, inputs_of: Callable[..., Blocks], rows: np.ndarray, degrees: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, float, float]:
    """Fit one type's regression on some of its `rows`. Return its entries in the last five arrays of a `Placement`.

    It is fitted to vectors of length 1, since a length says more about a node's degree than about what it is.
    """
    random, vectors = np.random.default_rng(0), scorer.model.vectors
    rows = np.sort(random.choice(rows, min(len(rows), _MOST_FITTED), replace=False))
    weights = degrees[rows] / (degrees[rows] + _HALF_TRUSTED)
    weights /= weights.sum()

    def blocks(places: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        for part, inputs in inputs_of(rows[places], vectors.shape[1]):
            yield places[part], inputs, gather(vectors, rows[places[part]])

    every, centre, mean, length = np.arange(len(rows)), np.zeros(1), np.zeros(1), 0.0
    for some, inputs, own in blocks(every):
        centre, mean = centre + weights[some] @ inputs, mean + weights[some] @ units(own)
        length += weights[some] @ np.linalg.norm(own, axis=1)
    scatter, products = np.zeros((len(centre), len(centre))), np.zeros((len(centre), len(mean)))
    for some, inputs, own in blocks(every):
        roots = weights[some, None] ** 0.5
        inputs = (roots * (inputs - centre)).astype(np.float32)
        scatter += inputs.T @ inputs
        products += inputs.T @ (roots * (units(own) - mean)).astype(np.float32)
    strengths, axes = np.linalg.eigh(scatter)
    gains = 1 / (strengths.clip(0) + _PENALTIES[:, None] * (strengths.mean() + 1e-12))  # by penalty and axis
    products = axes.T @ products

    # The error that a node would have if it were left out of the fit follows from its residual and its leverage.
    judged = np.sort(random.choice(every, min(len(rows), _MOST_JUDGED), replace=False))
    errors = np.zeros((len(_PENALTIES), len(rows)))
    for some, inputs, own in blocks(judged):
        turned, gaps = (inputs - centre) @ axes, units(own) - mean
        for errors_at, gain in zip(errors, gains, strict=True):
            leverages = weights[some] * (1 + turned**2 @ gain)
            errors_at[some] = np.square(gaps - (turned * gain) @ products).sum(axis=1) / (1 - leverages).clip(1e-6) ** 2
    best = int(np.argmin(errors @ weights))
    matrix = axes @ (gains[best, :, None] * products)
    explained = max(_LEAST_EXPLAINED, 1 - mean @ mean - np.average(errors[best, judged], weights=weights[judged]))
    away = np.concatenate([units((inputs - centre) @ matrix) for _, inputs, _ in blocks(judged)])
    radius = _fair_radius(scorer, rows[judged], length * mean, away, length * explained**0.5 * _RADII)
    return centre, matrix.astype(np.float32), (length * mean).astype(np.float32), radius, _WORTH * explained


def _fair_radius(scorer: Scorer, rows: np.ndarray, mean: np.ndarray, away: np.ndarray, radii: np.ndarray) -> float:
    """Choose the radius at which some trained `rows`, if placed `away` from the `mean`, would get their due share of
    the best candidates. A prediction has none of a trained vector's noise, so at a wrong radius it would be in no list,
    or would crowd out the trained nodes.
    """
    model, graph = scorer.model, scorer.model.graph
    drawn = np.sort(np.random.default_rng(0).integers(graph.edge_count, size=_DRAWN_EDGES))
    type_id = graph.nodes.types_of(rows[:1])[0]
    fitting = {side: drawn[graph.nodes.types_of(gather(ends(graph, side)[1], drawn)) == type_id] for side in SIDES}
    side = max(SIDES, key=lambda side: len(fitting[side]))
    anchors, firsts = np.unique(gather(ends(graph, side)[0], fitting[side]), return_index=True)
    if not len(anchors):
        return float(radii[0])
    relations = np.full(len(anchors), ANY_RELATION)
    if learns_relations(model):
        relations = gather(np.asarray(graph.relations), fitting[side][firsts])
    scorer, relation = scorer.facing(side), int(relations[len(relations) // 2])
    lifted = scorer.anchors(anchors, np.full_like(relations, relation) if scorer.moves_candidates else relations)
    known = _joined(graph, anchors, rows)

    def scores(vectors: np.ndarray) -> np.ndarray:
        candidates = replace(scorer, model=replace(model, vectors=vectors)).candidates(np.arange(len(rows)), relation)
        return np.where(known, -np.inf, scorer.compare(lifted, candidates, each_with_each))

    listed = min(_LISTED, 1 + len(rows) // _LISTED)
    floors = np.partition(scores(gather(model.vectors, rows)), -listed)[:, -listed, None]
    rates = np.array([(scores(mean + radius * away) > floors).sum(axis=1).mean() / listed for radius in radii])
    return float(radii[np.argmin(np.abs(rates - _DUE_RATE))])


def _joined(graph: Graph, these: np.ndarray, those: np.ndarray) -> np.ndarray:
    """Return a matrix that says whether an edge joins each of some distinct nodes to each of some others."""
    lines, columns = np.full((2, graph.node_count), -1, np.int32)  # which picks the spare last line or column
    lines[these], columns[those] = np.arange(len(these)), np.arange(len(those))
    joined = np.zeros((len(these) + 1, len(those) + 1), bool)
    for part in row_blocks(graph.sources):
        sources, targets = graph.sources[part], graph.targets[part]
        joined[lines[sources], columns[targets]] = joined[lines[targets], columns[sources]] = True
    return joined[:-1, :-1]
