"""Ranking held-out edges after each epoch, and keeping the best vectors."""

from collections.abc import Callable
from typing import Any

import numpy as np

from nbgraph.evaluation.ranking import rank_edges
from nbgraph.graph import Graph, select_edges
from nbgraph.model import Embedding
from nbgraph.options.resolve import applicable
from nbgraph.options.training import Options
from nbgraph.tables import Arrays

_MOST_EDGES = 2000  # ranked after each epoch: the same ones each time, so that epochs compare
_MOST_SCORES = 10**8  # and fewer where the nodes are many


class Validation:
    """`finished` makes the vectors and relations as they now are. Each epoch's figures are added to `results`."""

    def __init__(
        self,
        graph: Graph,
        held: Graph,
        options: Options,
        finished: Callable[[], Arrays],
        results: list[dict[str, float]],
        screen: Any,
    ) -> None:
        self._graph, self._held, self._options, self._finished, self._results = graph, held, options, finished, results
        count = min(held.edge_count, _MOST_EDGES, max(200, _MOST_SCORES // graph.node_count))
        self._sample = select_edges(
            held, np.sort(np.random.default_rng(options.seed).choice(held.edge_count, count, replace=False))
        )
        self._screen = screen
        self.best: Arrays = {}  # kept only for --patience

    @property
    def kept_epoch(self) -> int:
        return kept_epoch(self._results, self._options)

    @property
    def out_of_patience(self) -> bool:
        return out_of_patience(self._results, self._options)

    def measure(self) -> float:
        """The filtered MRR."""
        arrays = self._finished()
        model = Embedding(self._graph, arrays["vectors"], applicable(self._options), {}, shared=arrays)
        figures = rank_edges(model, self._sample, [self._graph, self._held], screen=self._screen)
        self._results.append({"edges": self._held.edge_count, "epoch": len(self._results) + 1, **figures})
        if self._options.patience and self.kept_epoch == len(self._results) - 1:
            self.best = arrays
        return figures["mrr"]


def kept_epoch(results: list[dict[str, float]], options: Options) -> int:
    return int(np.argmax([result["mrr"] for result in results])) if options.patience else len(results) - 1


def out_of_patience(results: list[dict[str, float]], options: Options) -> bool:
    return bool(results) and 0 < options.patience <= len(results) - 1 - kept_epoch(results, options)
