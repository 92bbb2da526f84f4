"""What a model's answers share. Each part is made when it is first needed, and then kept."""

import threading
from collections.abc import Callable, Hashable, Iterator
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from nbgraph.graph import seen_edges
from nbgraph.model import Embedding
from nbgraph.search.candidates import KnownEnds, KnownLoad, Queries
from nbgraph.search.scorer import Scorer
from nbgraph.system.blocks import gather, paced
from nbgraph.system.machine import usable_cores

if TYPE_CHECKING:
    from nbgraph.search.top_k import Search

Part = TypeVar("Part")
_QUICKLY_SORTED = 1 << 22  # known ends. More are sorted only once a second question shows that it may pay
_MOST_NAMES = 1 << 17  # to keep as strings


class Served:
    """Any number of threads may use it at once. It takes the model's arrays never to change."""

    def __init__(self, scorer: Scorer) -> None:
        self.model, self._scorer, self.cores = scorer.model, scorer, usable_cores()
        self._parts: dict[Hashable, Any] = {}
        self._lock, self._was_asked = threading.RLock(), False

    def once(self, key: Hashable, make: Callable[[], Part]) -> Part:
        if key not in self._parts:
            with self._lock:
                if key not in self._parts:
                    self._parts[key] = make()
        return self._parts[key]

    def scorer(self, side: str = "target", paths: bool = True) -> Scorer:
        def make() -> Scorer:
            return (self._scorer if paths else self._scorer.without_paths()).facing(side)

        return self.once(("scorer", side, self.counts_paths(paths)), make)

    def counts_paths(self, wanted: bool = True) -> bool:
        return wanted and self._scorer.has_terms

    def search(self, scorer: Scorer) -> "Search":
        """Return the search for a scorer, which should itself be one that is kept."""

        def make() -> "Search":
            from nbgraph.search.top_k import Search  # imports numba

            return Search(scorer)

        return self.once(scorer, make)

    def known(
        self, anchors: np.ndarray, queries: Callable[[np.ndarray], Queries], side: str, any_relation: bool
    ) -> Iterator[tuple[np.ndarray | slice, KnownEnds]]:
        """Yield the positions of some of the anchors, with the ends that their queries are known to have."""
        model, key = self.model, ("known", side if self.model.graph.directed else None, any_relation)
        if key not in self._parts:
            graphs, self._was_asked, was_asked = seen_edges(model.graph), True, self._was_asked
            load = self.once(("load", side), lambda: KnownLoad(model, graphs, side))
            if not (load.all_fit and (was_asked or load.ends <= _QUICKLY_SORTED)):
                for part in load.parts(anchors):
                    yield part, KnownEnds(model, graphs, queries(anchors[part]), side, any_relation)
                return
            self.once(key, lambda: KnownEnds(model, graphs, None, side, any_relation))
        yield slice(None), self._parts[key]

    def are_blank(self, rows: np.ndarray) -> np.ndarray:
        """Say whether each node's vector says nothing: it is zeros, or as random as it began."""
        blank = np.count_nonzero(gather(self.model.vectors, rows), axis=1) == 0
        untrained = self.once("untrained", lambda: _untrained(self.model))
        return blank if untrained is None else blank | untrained[rows]

    def names(self, rows: np.ndarray) -> np.ndarray:
        """Return the names of an array of rows, as objects; for -1, an empty one."""
        names = self.model.nodes.names
        if len(names) <= _MOST_NAMES:
            return self.once("names", lambda: np.array([*names.tolist(), ""], object))[rows]
        found = np.full(rows.shape, "", object)
        found[rows >= 0] = names.some(rows[rows >= 0])
        return found


def _untrained(model: Embedding) -> np.ndarray | None:
    """Return a mask of any nodes that had nothing to learn from: no edge, no features, and no earlier model."""
    graph = model.graph
    if model.tables is None or graph.features or model.options.get("entities") or "init" in model.report:
        return None
    alone = np.ones(graph.node_count, bool)
    for part in paced(graph.sources):
        alone[graph.sources[part]] = alone[graph.targets[part]] = False
    return alone if alone.any() else None
