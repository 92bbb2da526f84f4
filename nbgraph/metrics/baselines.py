"""Baselines that need no training, to compare a model with: popularity, paths and repeats. All ignore weights."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from nbgraph.backends.cpu.links import IN, OUT, degrees_of, links_of
from nbgraph.model import Embedding
from nbgraph.ranker.path_counts import HOPS, KINDS, PathCounter, PathSettings
from nbgraph.ranker.paths import PathFeatures, passes
from nbgraph.search.candidates import PairIndex, Queries, Visitors
from nbgraph.search.scorer import Popularity, Scorer, TermScorer, recencies
from nbgraph.system.blocks import Spans
from nbgraph.system.budget import check_resident
from nbgraph.system.parallel import Parallel

_TIE_BREAK = 1e-12  # the weight of popularity, which orders the targets that no path reaches
_JITTER = 1e-9
_MOST_ARCS = 1 << 20  # in a hop


def baselines_for(model: Embedding, k: int, repeats: bool) -> dict[str, Scorer]:
    """Return the baselines by name. They use the model's training edges, and serve to list the best `k` targets."""
    links = links_of(model.graph)._replace(weights=np.empty(0, np.float32))
    degrees, k = degrees_of(links, model.graph.directed, Parallel(1)), min(k, len(model.nodes))
    within = _PlainPaths(model, "target", links, np.maximum(degrees[OUT], 1), "ff", k)
    between = _PlainPaths(model, "target", links, degrees[0], "---", k)
    paths = _PathCounts(model, within_a_type=within, between_types=between, popularity=degrees[IN])
    recent = {} if model.graph.times is None else {"recent_popularity": Popularity(model, recent=True)}
    return {
        "popularity": Popularity(model),
        **recent,
        "paths": paths,
        **({"own": _OwnTargets(model)} if repeats else {}),
    }


@dataclass(frozen=True, eq=False)
class _OwnTargets(TermScorer):
    """Scores by the source's own edges to a target, each by its recency if there are times; and then by popularity."""

    def anchors(self, rows: np.ndarray, relations: np.ndarray, vectors: np.ndarray | None = None) -> np.ndarray:
        return np.full((len(rows), 1), _TIE_BREAK**2)

    def candidates(self, rows: np.ndarray, relations: np.ndarray | int) -> np.ndarray:
        return self._popularity.candidates(rows, relations)

    def terms(self, queries: Queries, targets: range, visitors: Visitors | None = None) -> Spans:
        lines, nodes, places = self._counts.within(queries.anchors, np.arange(targets.start, targets.stop))
        offsets = np.searchsorted(lines, np.arange(len(queries.anchors) + 1))
        return Spans.between(offsets, (targets.start + nodes).astype(np.int32), self._counts.values[places])

    @property
    def moves_candidates(self) -> bool:
        return self._popularity.moves_candidates

    @cached_property
    def _popularity(self) -> Popularity:
        return Popularity(self.model, recent=True)

    @cached_property
    def _counts(self) -> PairIndex:
        graph, weights = self.model.graph, recencies(self.model.graph)
        check_resident({"each source's own targets": 80 * graph.edge_count}, "Raise --memory, or leave out --baselines")
        ways = [(graph.sources, graph.targets), (graph.targets, graph.sources)][: 1 if graph.directed else 2]
        keys, places = np.unique([a.astype(np.int64) * graph.node_count + b for a, b in ways], return_inverse=True)
        counts = np.bincount(places.ravel(), np.tile(weights(slice(None)), len(ways)) if weights else None)
        return PairIndex.of(keys, graph.node_count, counts.astype(np.float32))


@dataclass(frozen=True, eq=False)
class _PlainPaths(PathFeatures):
    """Counts the paths whose edge directions match `route`, dividing each by the degrees of its inner nodes."""

    route: str
    k: int

    def counter(self) -> PathCounter:
        ones, zeros = np.ones((2, KINDS), np.float32), np.zeros(KINDS, np.float32)
        paths = PathSettings(passes([self.route] * KINDS, self.side), ones, ones, zeros, _MOST_ARCS, 16 * self.k + 256)
        return PathCounter(self.links, self.degrees, paths)

    @cached_property
    def weights(self) -> np.ndarray:
        """One-hot feature weights that select the normalised count of the paths as long as `route`."""
        return np.eye(2 * HOPS * KINDS, dtype=np.float32)[None, (len(self.route) - 1) * KINDS]


@dataclass(frozen=True, eq=False, kw_only=True)
class _PathCounts(TermScorer):
    """Scores by paths of two edges within a type (the resource allocation index), and of three between types."""

    within_a_type: _PlainPaths
    between_types: _PlainPaths
    popularity: np.ndarray

    def anchors(self, rows: np.ndarray, relations: np.ndarray, vectors: np.ndarray | None = None) -> np.ndarray:
        return np.full((len(rows), 1), _TIE_BREAK)

    def candidates(self, rows: np.ndarray, relations: np.ndarray | int) -> np.ndarray:
        return self.popularity[rows, None].astype(float)

    def terms(self, queries: Queries, targets: range, visitors: Visitors | None = None) -> Spans:
        paths = self.within_a_type if int(queries.anchors[0]) in targets else self.between_types
        terms = paths.terms(queries, paths.weights, targets, None)
        # Many targets tie. A hash orders them, so that the order of the file, which favours old nodes, does not.
        keys = queries.anchors[terms.flat()[0]].astype(np.int64) * len(self.model.nodes) + terms.nodes
        return terms._replace(values=terms.values * (1 + _JITTER * (keys % 65521 * 40503 % 65521).astype("f")))
