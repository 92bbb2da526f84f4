"""A model prepared for answering queries, with caches that the queries share."""

import copy
import threading
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self, TypeVar, cast

import numpy as np

from nbgraph.errors import OptionError
from nbgraph.features import PLACED
from nbgraph.graph import Graph, seen_edges
from nbgraph.model import Embedding
from nbgraph.nodes import UNKNOWN
from nbgraph.search.candidates import KnownEdges
from nbgraph.search.scorer import SIDES, Scorer, TermScorer, edge_scores
from nbgraph.system.blocks import gather, row_blocks
from nbgraph.system.budget import affordable
from nbgraph.system.machine import size_text, usable_cores
from nbgraph.tasks.query import COUNT, Result

if TYPE_CHECKING:
    from nbgraph.ranker.probability import Probabilities
    from nbgraph.ranker.ranker import Ranker
    from nbgraph.search.top_k import Search

Cached = TypeVar("Cached")
_MOST_NAMES = 1 << 17  # to keep as strings
_RESULT_BYTES = 32  # of a listed node: its row, score, relation and names


class Served:
    """A model with its scorer, and a thread-safe cache of searches and indexes. Its arrays must not change."""

    def __init__(self, scorer: Scorer) -> None:
        self.model, self._scorer, self._cores = scorer.model, scorer, usable_cores()
        self.has_terms = isinstance(scorer, TermScorer)
        self.known_graphs: Sequence[Graph] = seen_edges(self.model.graph)  # whose edges are never predicted
        self.strangers_edges: Mapping[tuple[str, str], set[int]] = {}  # nor these: rows, by side and unknown name
        self._known: dict[Hashable, KnownEdges] = {}
        self._cache: dict[Hashable, Any] = {}
        self._lock, self._was_named = threading.RLock(), False

    def knowing(self, graphs: Sequence[Graph], strangers_edges: Mapping[tuple[str, str], set[int]]) -> Self:
        """Return a copy that also excludes these edges from predictions. They use the model's node numbers."""
        other = copy.copy(self)
        other.known_graphs, other._known, other.strangers_edges = [*self.known_graphs, *graphs], {}, strangers_edges
        return other

    def once(self, key: Hashable, make: Callable[[], Cached]) -> Cached:
        """Return the value that is cached under a key, which `make` makes on first use."""
        if key not in self._cache:
            with self._lock:
                if key not in self._cache:
                    self._cache[key] = make()
        return self._cache[key]

    def scorer(self, side: str = "target", paths: bool = True, repeats: bool = False) -> Scorer:
        """Return the scorer for one end of an edge. Without `paths` it uses the vectors alone."""
        if repeats:
            return self.once((side, paths, "repeats"), self.scorer(side, paths).with_repeats)
        whole = paths and self.has_terms
        return self.once((side, whole), lambda: (self._scorer if whole else self._scorer.without_paths()).facing(side))

    def search(self, scorer: Scorer) -> "Search":
        """Return the top-k search under a scorer. It is cached by the scorer's identity, so pass a cached one."""

        def make() -> "Search":
            from nbgraph.search.top_k import Search  # imports numba

            return Search(scorer)

        return self.once(scorer, make)

    def probabilities(self, paths: bool = True, threads: int | None = None) -> "Probabilities | None":
        """Return what computes the probabilities of edges, or None without `paths` or a calibration."""
        if not (paths and self.has_terms and "calibration" in self.model.shared):
            return None
        from nbgraph.ranker.probability import Probabilities  # imports numba

        key = "probabilities", self.threads(threads)
        return self.once(key, lambda: Probabilities(replace(cast("Ranker", self._scorer), threads=key[1])))

    def scores(self, edges: Graph, part: slice, side: str, paths: bool, probability: bool) -> np.ndarray:
        """Return the scores of some edges, or their probabilities. They are numbered as `edge_scores` takes them."""
        if side not in SIDES:
            raise OptionError(f"--side must be target or source, not {side!r}.")
        if not probability:
            return edge_scores(self.scorer(side, paths), edges, part)
        if probabilities := self.probabilities(paths):
            return probabilities.of_edges(edges, part)
        if self.probabilities():
            raise OptionError("Probabilities are the ranker's, so --probability does not go with --no-paths.")
        cure = "Train an edge model or a recommender anew, with --paths; under --init, add --valid too."
        raise OptionError(f"This model has no probabilities, which are fitted with its ranker. {cure}")

    def known_edges(self, side: str, any_relation: bool, which: slice = slice(None)) -> KnownEdges:
        """Return the index of `known_graphs[which]`. The training edges are the first, and any filters the last."""
        key = side if self.model.graph.directed else None, any_relation, which.start, which.stop
        if key not in self._known:
            self._known.setdefault(key, KnownEdges(self.model, self.known_graphs[which], side, any_relation))
        return self._known[key]

    def threads(self, asked: int | None) -> int:
        return self._cores if asked is None else COUNT.check("threads", asked)

    def are_untrained(self, rows: np.ndarray) -> np.ndarray:
        """Say whether nothing was learned of each node: its vector is zeros, or still its random start."""
        are_zeros = ~np.asarray(gather(self.model.vectors, rows).any(axis=1))
        isolated = self.once("isolated", lambda: isolated_nodes(self.model))
        return are_zeros if isolated is None else are_zeros | isolated[rows]

    def names(self, rows: np.ndarray) -> np.ndarray:
        """Return the names of an array of rows, as an array of objects. UNKNOWN gets an empty name."""
        names = self.model.nodes.names
        if len(names) <= _MOST_NAMES and (self._was_named or rows.size > 1000):  # one short answer needs no table
            return self.once("names", lambda: np.array([*names.tolist(), ""], object))[rows]
        found, self._was_named = np.full(rows.shape, "", object), True
        found[rows != UNKNOWN] = names.some(rows[rows != UNKNOWN])
        return found

    def result(self, anchors: np.ndarray, rows: np.ndarray, scores: np.ndarray, relations: np.ndarray) -> Result:
        """Make a result of the best rows of some anchors, by adding their names."""
        nodes = self.model.nodes
        shown = None if nodes.display_names is None else nodes.shown(rows)
        return Result(self.names(rows), scores, rows, shown, relations, anchors)


def check_room(listed: int, bytes_each: int = _RESULT_BYTES) -> None:
    """Refuse an answer that lists more nodes than fit in memory."""
    if listed * bytes_each > affordable():
        cause = f"A list of {listed:,} results needs {size_text(listed * bytes_each)} of memory"
        raise OptionError(
            f"{cause}, and may use {size_text(affordable())}. Lower -k or --top, or ask about fewer nodes."
        )


def isolated_nodes(model: Embedding) -> np.ndarray | None:
    """Return a mask of the nodes that had no edge, features or earlier model to learn from; or None if all had."""
    graph = model.graph
    all_from_features = graph.features and PLACED not in model.shared
    if model.tables is None or all_from_features or model.options.get("entities") or "init" in model.report:
        return None
    alone = model.shared.get(PLACED, np.zeros(graph.node_count, np.float32)) == 0
    for part in row_blocks(graph.sources):
        alone[graph.sources[part]] = alone[graph.targets[part]] = False
    return alone if alone.any() else None
