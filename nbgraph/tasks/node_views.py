"""The views of a node that `classify` weighs: its vector, its role, its features, and what lies around it.

A view is some matrices with a row for each node. Those that exceed their share of the memory budget lie in files.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from nbgraph.backends.cpu.adjacency import Adjacency, adjacency_bytes, adjacency_within_budget, find_arc, node_slices
from nbgraph.backends.cpu.jit import Floats, int64, kernel
from nbgraph.backends.cpu.memory import LINE, padded, zeros
from nbgraph.backends.cpu.random import below, bits
from nbgraph.backends.cpu.sparse import Mean, spmm
from nbgraph.errors import require
from nbgraph.features import Features, Sparse, fit_scaling
from nbgraph.graph import Graph
from nbgraph.model import Embedding
from nbgraph.system.blocks import blocks, count_values, gather, joined_ranges, normalize, row_blocks, slices
from nbgraph.system.budget import affordable, big_array, check_resident, release_pages
from nbgraph.system.parallel import Parallel
from nbgraph.tasks.model_cache import isolated_nodes

FOLDS = 5  # into which the labelled nodes are parted, to hold each out in turn
MOST_PAIRS = 1024  # of a node's neighbours that are checked for an edge
_COMPONENTS, _NEIGHBORS_COMPONENTS = 256, 128  # principal ones of a node's own features, and of others'
_NARROW = 32  # features, up to which functions of several of them are worth adding
_RANDOM_UNITS = 192
_SAMPLED_NODES, _MOST_COLUMNS, _POWER_STEPS, _BYTES_AT_ONCE = 1 << 14, 1 << 13, 2, 1 << 24  # to find those components
_MOST_CODES, _MOST_RELATIONS = 63, 128  # columns for the labels, and for the edges by relation
_FEATURE_DIFFUSION, _LABEL_DIFFUSION = (0.15, 10), (0.1, 16)  # a walk's chance to restart, and the steps
_LEAST_REACH = 1e-6  # where less of the labels than this spreads to, their shares are the usual ones
_STRIPS_SHARE, _WIDEST_STRIP, _ARCS_AT_ONCE, _NODE_BYTES = 1 / 3, 64, 1 << 14, 64


class Known(NamedTuple):
    """The labelled nodes."""

    rows: np.ndarray
    truth: np.ndarray  # bool by node and label
    folds: np.ndarray
    fitted: np.ndarray  # the positions of those that the regressions are fitted on


class Block(NamedTuple):
    """Some columns of a view. If they depend on labels, a fitted node's row is computed without its fold's labels."""

    every: np.ndarray  # by node
    fitted: np.ndarray  # by fitted node


class View(NamedTuple):
    name: str
    blocks: list[Block]
    prior: float = 0  # its weight among the views, where the labels are too few to tell
    weights: np.ndarray | None = None  # by column and label, if they need no regression
    is_local: bool = False  # whether it says nothing of a node that is far from every labelled one


def views_of(model: Embedding, known: Known, threads: int) -> tuple[list[View], Block]:
    """Return the views that a model has the material for; and a column that is above 0 where any label spreads to."""
    graph, rows, vectors = model.graph, known.rows[known.fitted], model.vectors

    def plain(*matrices: np.ndarray) -> list[Block]:
        return [Block(each, gather(each, rows)) for each in matrices]

    if (untrained := isolated_nodes(model)) is not None:  # their vectors are still random
        vectors = _by_rows(np.multiply, vectors, ~untrained[:, None])
    views = [View("vectors", plain(vectors), 1, is_local=True)]
    own = reduced_features(graph.features) if graph.features else None
    is_narrow = own is not None and own.shape[1] <= _NARROW
    if own is not None:
        views.append(View("features", plain(own, _random_units(own)) if is_narrow else plain(own)))
    if not graph.edge_count:
        return views, plain(np.ones((graph.node_count, 1), np.float32))[0]
    around = Propagation(graph, threads)
    role, labels = around.role(), _LabelBlocks(around, known)
    role = _by_rows(_standardizer(gather(role, np.arange(0, len(role), len(role) // _SAMPLED_NODES + 1))), role)
    reach, spread, near, far = labels.blocks(labels.around)
    # The degrees around a node can also tell which hub it is near, which is of no use in another component.
    views.append(View("role", plain(role, _random_units(role)), is_local=bool(np.mean(reach.fitted > 0) > 0.5)))
    views.append(View("degree", plain(role[:, : role.shape[1] // 3])))
    if graph.relations is not None:
        views.append(View("relations", plain(_relation_counts(graph))))
    views.append(View("spread labels", [spread], 1, labels.codes.T, is_local=True))
    views.append(View("neighbours' labels", [spread, near, far], is_local=True))
    if own is None:
        return views, reach
    normalize(diffused := around.diffused(own[:, :_NEIGHBORS_COMPONENTS], *_FEATURE_DIFFUSION))
    views.append(View("diffused features", plain(diffused), 1))
    side_by_side = plain(own, first := around.means(own[:, :_NEIGHBORS_COMPONENTS]), around.means(first))
    views.append(View("neighbours' features", side_by_side))

    def heard(seeds: np.ndarray) -> list[np.ndarray]:
        """A neighbour's features may say more beside the labels around it."""
        scale = np.float32(np.sqrt(own.shape[1] / seeds.shape[1]) / 2 / (near.fitted.std() or 1))
        given = _by_rows(lambda *parts: np.hstack([parts[0], scale * parts[1]]), own, around.means(seeds))
        return [around.means(_random_units(given))]

    if is_narrow:
        views.append(View("features with labels", [*side_by_side, near, far, *labels.blocks(heard)], is_local=True))
    return views, reach


class Propagation:
    """Spreads matrices over a graph, whose edges count both ways. It takes a strip of their columns at a time."""

    def __init__(self, graph: Graph, threads: int) -> None:
        count, self._graph, self._map = graph.node_count, graph, Parallel(threads).map
        self._width = LINE * int(np.clip(_STRIPS_SHARE * affordable() / (12 * LINE * count), 1, _WIDEST_STRIP // LINE))
        check_resident(
            {"the graph": adjacency_bytes(2 * graph.edge_count), "the nodes": (12 * LINE + _NODE_BYTES) * count}
        )
        self.arcs = adjacency_within_budget(graph, False)
        self.degrees = np.diff(self.arcs.offsets).astype(np.float32)
        self._parts = [slice(*each) for each in node_slices(self.arcs.offsets + np.arange(count + 1), _ARCS_AT_ONCE)]

    def means(self, matrix: np.ndarray) -> np.ndarray:
        """Return the mean of each node's neighbours' rows, by the edges' weights; or zeros if it has none."""

        def of_strip(strip: np.ndarray) -> np.ndarray:
            out = zeros(*strip.shape)
            self._map(lambda part: self._take_means(part, strip, out), self._parts)
            return out

        return self._by_strips(matrix, of_strip)

    def diffused(self, matrix: np.ndarray, restart: float, steps: int) -> np.ndarray:
        """Return for each node the expected row where a walk from it ends, over the root of that node's degree.

        At each step the walk ends with the chance `restart`. Else it moves to a neighbour, or stays as if it were one.
        """
        stays = 1 / (self.degrees[:, None] + 1)

        def of_strip(start: np.ndarray) -> np.ndarray:
            def step(part: slice) -> None:
                self._take_means(part, last, out)
                out[part] += stays[part] * (last[part] - out[part])
                out[part] += restart * (start[part] - out[part])

            start *= np.sqrt(stays)
            last, out = start.copy(), zeros(*start.shape)
            for _ in range(steps):
                self._map(step, self._parts)
                last, out = out, last
            return last

        return self._by_strips(matrix, of_strip)

    def role(self) -> np.ndarray:
        """Return the logs of each node's degrees and triangles, its clustering, and those of one and two hops away."""
        graph, shares = self._graph, np.empty_like(self.degrees)
        self._map(lambda part: measure_clustering(self.arcs, part.start, shares[part]), self._parts)
        counts = [self.degrees, shares * self.degrees * (self.degrees - 1) / 2]
        counts += [count_values(graph.node_count, end) for end in (graph.sources, graph.targets) if graph.directed]
        counts += [] if graph.weights is None else [self.arcs.totals * self.arcs.heaviest]
        own = np.stack([shares, *np.log1p(np.array(counts, float))], axis=1, dtype=np.float32)
        return _by_rows(lambda *parts: np.hstack(parts), own, near := self.means(own), self.means(near))

    def _take_means(self, part: slice, rows: np.ndarray, out: np.ndarray) -> None:
        arcs = self.arcs
        spmm(Sparse(arcs.offsets[part.start : part.stop + 1], arcs.neighbors, arcs.weights), rows, out[part], Mean())
        release_pages()

    def _by_strips(self, matrix: np.ndarray, work: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        out = big_array(matrix.shape, np.float32)
        for first in range(0, matrix.shape[1], self._width):
            columns = slice(first, min(first + self._width, matrix.shape[1]))
            strip = zeros(len(matrix), padded(width := columns.stop - first))
            for part in row_blocks(matrix):
                strip[part, :width] = matrix[part, columns]
            strip = work(strip)
            for part in row_blocks(out):
                out[part, columns] = strip[part, :width]
        return out


@kernel
def measure_clustering(graph: Adjacency, first: int, out: Floats) -> None:
    """For the nodes from `first` on, write the share of their pairs of neighbours that an edge joins. Of more than
    MOST_PAIRS pairs, so many are drawn at random.
    """
    for node in range(first, first + len(out)):
        start, degree = graph.offsets[node], graph.offsets[node + 1] - graph.offsets[node]
        pairs, joined = degree * (degree - 1) // 2, 0
        for number in range(min(pairs, MOST_PAIRS)):
            pair = number if pairs <= MOST_PAIRS else int64(below(bits(node, number), pairs))
            one = pair % degree  # each neighbour with the next, then with the one after that, and so on, in a ring
            ends = int64(graph.neighbors[start + one]), graph.neighbors[start + (one + 1 + pair // degree) % degree]
            joined += ends[0] != node and ends[1] != node and find_arc(graph, ends[0], int64(ends[1])) >= 0
        out[node - first] = joined / max(1, min(pairs, MOST_PAIRS))


class _LabelBlocks:
    """Computes blocks from *seeds*: a matrix with a code of each labelled node's labels, and then a 1."""

    def __init__(self, around: Propagation, known: Known) -> None:
        self._around, self._known, count = around, known, known.truth.shape[1]
        random = np.random.default_rng(0).standard_normal((count, _MOST_CODES), np.float32) / _MOST_CODES**0.5
        self.codes = np.eye(count, dtype=np.float32) if count <= _MOST_CODES else random  # by label
        self._usual = known.truth.mean(axis=0).astype(np.float32)

    def around(self, seeds: np.ndarray) -> list[np.ndarray]:
        """Return how much of the labels a diffusion brings, their shares in it, and the means at one hop and two."""
        reached = self._around.diffused(seeds, *_LABEL_DIFFUSION)
        shares = _by_rows(lambda own: own[:, :-1] / (own[:, -1:] + _LEAST_REACH), reached)
        return [
            _by_rows(lambda own: own[:, -1:], reached),
            shares,
            near := self._around.means(seeds),
            self._around.means(near),
        ]

    def blocks(self, compute: Callable[[np.ndarray], list[np.ndarray]]) -> list[Block]:
        known = self._known
        rows, folds = known.rows[known.fitted], known.folds[known.fitted]
        found = [Block(each, gather(each, rows)) for each in compute(self._seeds(known.folds >= 0))]
        for fold in np.unique(folds):
            for block, matrix in zip(found, compute(self._seeds(known.folds != fold)), strict=True):
                block.fitted[folds == fold] = gather(matrix, rows[folds == fold])
        return found

    def _seeds(self, is_used: np.ndarray) -> np.ndarray:
        known, seeds = self._known, big_array((len(self._around.degrees), self.codes.shape[1] + 1), np.float32)
        for part in row_blocks(known.truth):
            rows, truth = known.rows[part][is_used[part]], known.truth[part][is_used[part]]
            seeds[rows, :-1], seeds[rows, -1] = (truth - self._usual) @ self.codes, 1
        return seeds


def reduced_features(features: Features) -> np.ndarray:
    """Standardise the features; or if there are many, return their principal components, in rows of length 1."""
    sparse, matrix, given = require("scipy.sparse", "scipy", "Labelling nodes"), features.matrix, features.given
    stays_sparse = isinstance(matrix, Sparse) and features.width > _NARROW
    factors = fit_scaling(features)[1] if stays_sparse else np.ones(features.width)

    def rows(chosen: np.ndarray) -> Any:
        if not isinstance(matrix, Sparse):
            return gather(matrix, chosen)
        lines, places = joined_ranges(matrix.offsets[chosen], matrix.offsets[chosen + 1])
        columns, values = gather(matrix.columns, places), gather(matrix.values, places)
        own = sparse.csr_array((values * factors[columns], (lines, columns)), (len(chosen), features.width), np.float32)
        return own if stays_sparse else own.toarray()

    known = np.flatnonzero(given)
    row_bytes = 4096 + 24 * (len(matrix.values) // len(given) if isinstance(matrix, Sparse) else features.width)
    sample = rows(known[:: int(len(known) / min(_SAMPLED_NODES, affordable() / 16 / row_bytes)) + 1])
    scaled = (lambda own: own) if stays_sparse else _standardizer(sample)
    kept, axes = _principal_axes(scaled(sample)) if features.width > _NARROW else (slice(None), np.eye(features.width))
    out = big_array((len(given), axes.shape[1]), np.float32)
    for part in slices(len(given), max(1, _BYTES_AT_ONCE // row_bytes)):
        out[part] = scaled(rows(np.arange(part.start, part.stop)))[:, kept] @ axes * given[part, None]
        if features.width > _NARROW:
            normalize(out[part])
    return out


def _principal_axes(sample: Any) -> tuple[Any, np.ndarray]:
    """Return the commonest columns of a dense or sparse matrix, and the main axes of its rows' directions in them."""
    kept = np.sort(np.argsort(-(sample != 0).sum(axis=0), kind="stable")[:_MOST_COLUMNS])
    sample = sample[:, kept] * (1 / np.sqrt((sample * sample).sum(axis=1) + 1e-9))[:, None]
    axes = sample.T @ np.random.default_rng(0).standard_normal((sample.shape[0], _COMPONENTS), np.float32)
    for _ in range(_POWER_STEPS):
        axes = sample.T @ (sample @ np.linalg.qr(axes)[0])
    return kept, np.linalg.svd(axes, full_matrices=False)[0]


def _relation_counts(graph: Graph) -> np.ndarray:
    """Return the log of each node's edges by relation and direction. Many relations share columns."""
    width = min(2 * len(graph.relation_names), _MOST_RELATIONS)
    counts, relations = big_array((graph.node_count, width), np.float32), np.asarray(graph.relations)
    for part in row_blocks(relations):
        for way, end in enumerate([graph.sources, graph.targets]):
            np.add.at(counts, (end[part], (2 * relations[part] + way * graph.directed) % width), 1)
    return _by_rows(np.log1p, counts)


def _standardizer(sample: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """Return a function that centres rows like these, gives each column a spread of about 1, and draws in outliers."""
    low, middle, high = np.quantile(sample, [0.05, 0.5, 0.95], axis=0).astype(float)
    spread = np.where(high - low > 1e-6 * np.abs(middle), (high - low) / 3, sample.std(axis=0, dtype=float))
    spread[spread <= 1e-6 * np.abs(middle)] = np.inf
    return lambda rows: (2 * np.arcsinh((rows - middle) / spread / 2)).clip(-6, 6).astype(np.float32)


def _random_units(matrix: np.ndarray) -> np.ndarray:
    """Pass standardised rows through a layer of random ReLUs, from which a regression can make a curved boundary."""
    random = np.random.default_rng(0).standard_normal((matrix.shape[1] + 1, _RANDOM_UNITS), np.float32)
    weights, biases = random[1:] / np.float32(matrix.shape[1] ** 0.5), random[0] / 2
    return _by_rows(lambda own: np.maximum(own @ weights + biases, 0), matrix)


def _by_rows(function: Callable[..., np.ndarray], *matrices: np.ndarray) -> np.ndarray:
    """Apply a function of rows to some matrices, a block at a time."""
    out = big_array((len(matrices[0]), function(*(each[:1] for each in matrices)).shape[1]), np.float32)
    for part in blocks(max(out, *matrices, key=np.size)):
        out[part] = function(*(each[part] for each in matrices))
        release_pages()
    return out
