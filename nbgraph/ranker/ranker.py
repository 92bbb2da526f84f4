"""The ranker: it scores an edge by a weighted sum of features, which come in groups."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from nbgraph.backends.cpu.links import Links, degrees_of
from nbgraph.ranker.features import FeatureGroup
from nbgraph.ranker.paths import PathFeatures
from nbgraph.ranker.vectors import VectorFeatures
from nbgraph.search.candidates import Queries
from nbgraph.search.scorer import SIDES, Scorer, TermScorer
from nbgraph.system.blocks import Spans
from nbgraph.system.parallel import Parallel

PRIOR = np.concatenate([VectorFeatures.prior, PathFeatures.prior])  # of the groups that `Ranker.of` gives
FEATURES = len(PRIOR)


def link_arrays(links: Links, directed: bool, threads: int) -> dict[str, np.ndarray]:
    """Return a graph's links as a model stores them, so that a prediction reads only those near its source."""
    arrays = {f"link_{name}": array for name, array in links._asdict().items()}
    return arrays | {"link_degrees": degrees_of(links, directed, Parallel(threads))}


@dataclass(frozen=True, eq=False, kw_only=True)
class Ranker(TermScorer):
    """Scores an edge by its weighted features: dense ones as an inner product, and sparse ones as added terms."""

    by_vectors: Scorer  # the model's score without the ranker
    groups: tuple[FeatureGroup, ...]
    weights: np.ndarray  # by side, type of the anchor, and feature, with the groups' features end to end

    @classmethod
    def of(cls, by_vectors: Scorer, arrays: Mapping[str, np.ndarray]) -> Self:
        """Open a ranker from its `link_arrays`, and its weights under "ranker"."""
        model, degrees = by_vectors.model, arrays["link_degrees"]
        links = Links(*(arrays[f"link_{name}"] for name in Links._fields))
        groups = VectorFeatures(model, SIDES[0], degrees), PathFeatures(model, SIDES[0], links, degrees[0])
        return cls(model, by_vectors=by_vectors, groups=groups, weights=arrays["ranker"])

    def facing(self, side: str) -> Self:
        return replace(self, side=side, groups=tuple(replace(group, side=side) for group in self.groups))

    def without_paths(self) -> Scorer:
        return self.by_vectors.facing(self.side)

    def weighted_groups(self, anchors: np.ndarray) -> Iterator[tuple[FeatureGroup, np.ndarray]]:
        """Yield each group, with a row of its weights for each of these anchors."""
        weights, start = self.weights[SIDES.index(self.side)][self.model.nodes.types_of(anchors)], 0
        for group in self.groups:
            yield group, weights[:, start : start + len(group.prior)]
            start += len(group.prior)

    def anchors(self, rows: np.ndarray, relations: np.ndarray, vectors: np.ndarray | None = None) -> np.ndarray:
        columns = [group.anchors(Queries(rows, relations), own, vectors) for group, own in self.weighted_groups(rows)]
        return np.concatenate(columns, axis=1)

    def candidates(self, rows: np.ndarray, relations: np.ndarray | int) -> np.ndarray:
        return np.concatenate([group.candidates(rows) for group in self.groups], axis=1)

    def terms(self, queries: Queries, targets: range, histories: Spans | None = None) -> Spans:
        each = (group.terms(queries, own, targets, histories) for group, own in self.weighted_groups(queries.anchors))
        found = [terms for terms in each if terms]
        if len(found) < 2:
            return found[0] if found else Spans.none(len(queries.anchors))
        owners, nodes, values = map(np.concatenate, zip(*((*own.flat(), own.values) for own in found), strict=True))
        keys, places = np.unique(owners * targets.stop + nodes, return_inverse=True)
        offsets = np.searchsorted(keys, np.arange(len(queries.anchors) + 1) * targets.stop)
        return Spans.between(offsets, (keys % targets.stop).astype(np.int32), np.bincount(places, values).astype("f"))
