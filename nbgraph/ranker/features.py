"""The interface of a group of ranker features. search/scorer.py defines *anchor*, *candidate* and *term*.

A group's features are dense or sparse. The weighted sum of dense ones is an inner product, of columns that the group
adds to the anchor's and the candidate's vectors, so a top-k search covers every node. Sparse ones are zero for all but
a few candidates of each query, and the group gives their weighted sum as a term to add to those candidates' scores.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from nbgraph.backends.cpu.links import HIDDEN, IN, OUT, Links, look_up
from nbgraph.model import Embedding
from nbgraph.search.candidates import Queries
from nbgraph.system.blocks import Spans

SHORTLIST = 32  # candidates that each group proposes for a source, to fit the weights on


def forward(side: str) -> int:
    """Return the direction of the arcs from an anchor to its candidates: OUT to rank targets, IN to rank sources."""
    return OUT if side == "target" else IN


class HiddenEdges(NamedTuple):
    """The ranker's training examples: anchors whose edges to one node type were partly hidden from training."""

    anchors: np.ndarray
    counts: np.ndarray  # of each one's hidden edges
    targets: range  # the rows of that type
    arcs: Links  # a copy of the anchors' arcs to those, hidden or not
    owners: np.ndarray  # each anchor's number in `arcs`
    direction: int  # the flag of the arcs that count

    def look_up(self, positions: np.ndarray | slice, candidates: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return two masks over each anchor's row of `candidates`: joined to it by a visible edge, by a hidden one."""
        look_up(self.arcs, self.owners[positions], candidates, flags := np.empty(candidates.shape, np.uint8))
        is_hidden = flags >> HIDDEN & self.direction > 0
        return (flags & self.direction > 0) & ~is_hidden, is_hidden


class Shortlist(NamedTuple):
    """The candidates that a feature group proposes for fitting the ranker, and a function for its features."""

    candidates: np.ndarray  # for each anchor, the SHORTLIST best by a cheap score of the group's; -1 in spare places
    # Given the positions of some of the anchors and a row of any candidates for each, it returns their features.
    features: Callable[[np.ndarray, np.ndarray], np.ndarray]


@dataclass(frozen=True, eq=False)
class FeatureGroup(ABC):
    """Some features of a query and a candidate. `weights` are always the group's own: a row for each query."""

    model: Embedding
    side: str

    prior: ClassVar[np.ndarray]  # a weight for each feature, which the fit starts from and is pulled toward

    def anchors(self, queries: Queries, weights: np.ndarray, vectors: np.ndarray | None) -> np.ndarray:
        """Return the anchors' columns of any dense features. `vectors`, if given, replace the anchors' stored ones."""
        return np.empty((len(weights), 0))

    def candidates(self, rows: np.ndarray) -> np.ndarray:
        """Return the candidates' columns of any dense features."""
        return np.empty((len(rows), 0))

    def terms(self, queries: Queries, weights: np.ndarray, targets: range, histories: Spans | None) -> Spans | None:
        """Return the weighted sum of any sparse features, as `TermScorer.terms` does."""
        return None

    @abstractmethod
    def shortlister(self, hidden: HiddenEdges, threads: int) -> Callable[[slice], Shortlist]:
        """Return a thread-safe function from a slice of the anchors to their `Shortlist`. It ignores hidden edges."""
