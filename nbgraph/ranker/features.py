"""The interface of a group of ranker features. search/scorer.py defines *anchor*, *candidate* and *term*.

Each group proposes a *shortlist* of a query's candidates, and gives features for all that were proposed.

A group with a `prior` can also be weighed over every candidate. Its features are then dense or sparse. The weighted sum
of dense ones is an inner product, of columns that the group adds to the anchor's and the candidate's vectors. Sparse
ones are zero for all but a few candidates of each query, and the group gives their weighted sum as a term.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from nbgraph.backends.cpu.links import IN, OUT
from nbgraph.model import Embedding
from nbgraph.search.candidates import Queries, Types, Visitors
from nbgraph.system.blocks import Spans, gather


def forward(side: str) -> int:
    """Return the direction of the arcs from an anchor to its candidates: OUT to rank targets, IN to rank sources."""
    return OUT if side == "target" else IN


class ShortlistQueries(NamedTuple):
    """Some queries whose anchors are of one type, and which have the same candidates."""

    queries: Queries
    types: Types  # of the candidates
    rows: range  # from the first of those to the last
    known: Spans  # the nodes that an edge already joins to each anchor, ascending
    visitors: Visitors | None = None
    repeats: bool = False  # whether known nodes are candidates too

    @property
    def barred(self) -> Spans:
        """The nodes that no shortlist may have."""
        return Spans.none(len(self.known.bounds)) if self.repeats else self.known


class Shortlist(NamedTuple):
    """The candidates that a feature group proposes, and a function for its features."""

    candidates: np.ndarray  # int32, a row for each query; -1 in spare places
    # Given all the groups' candidates side by side, it returns their features by query, candidate and feature.
    features: Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True, eq=False)
class FeatureGroup(ABC):
    """Some features of a query and a candidate. `weights` are always the group's own: a row for each query.

    Stored models depend on the definitions of the features.
    """

    model: Embedding
    side: str

    prior: ClassVar[np.ndarray]  # a weight for each feature, which the fit starts from and is pulled toward

    @abstractmethod
    def shortlist(self, asked: ShortlistQueries, earlier: np.ndarray) -> Shortlist:
        """Propose candidates that are not among the `earlier` groups'. Any number of threads may call it at once."""

    def anchors(self, queries: Queries, weights: np.ndarray, vectors: np.ndarray | None) -> np.ndarray:
        """Return the anchors' columns of any dense features. `vectors`, if given, replace the anchors' stored ones."""
        return np.empty((len(weights), 0))

    def candidates(self, rows: np.ndarray) -> np.ndarray:
        """Return the candidates' columns of any dense features."""
        return np.empty((len(rows), 0))

    def terms(self, queries: Queries, weights: np.ndarray, targets: range, visitors: Visitors | None) -> Spans | None:
        """Return the weighted sum of any sparse features, as `TermScorer.terms` does."""
        return None


def vectors_of(model: Embedding, lists: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the vectors of some lists of nodes, and their lengths, which are never 0. Spare places get any vector."""
    vectors = gather(model.vectors, np.maximum(lists.ravel(), 0)).reshape(*lists.shape, -1)
    return vectors, np.sqrt(np.vecdot(vectors, vectors)) + 1e-9


def logs_and_shares(values: np.ndarray) -> np.ndarray:
    """Give features that are not negative in two forms: as a logarithm, and as a share of the list's best."""
    best = values.max(axis=1, keepdims=True)
    return np.concatenate([np.log(values + 1e-3), values / (best + 1e-9)], axis=2)
