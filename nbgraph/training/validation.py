"""Ranking held-out edges after each epoch, and keeping the best vectors."""

from collections.abc import Callable

import numpy as np

from nbgraph.graph import select_edges
from nbgraph.metrics.ranking import rank_edges
from nbgraph.model import Embedding
from nbgraph.options.training import Options, applicable
from nbgraph.search.scorer import screen_of
from nbgraph.system.budget import allowed
from nbgraph.tables import Arrays, Tables
from nbgraph.training.checkpoints import RunState
from nbgraph.training.plan import Plan

_MOST_EDGES = 2000  # ranked after each epoch: the same ones each time, so that epochs compare
_MOST_SCORES = 10**8  # and fewer where the nodes are many
_CHANCE_AUC = 0.6  # a random ranking gets 0.5, give or take the noise of a small sample
_WORSE = 0.97  # of the best MRR

Results = list[dict[str, float]]  # the figures after each epoch


class Validation:
    """Ranks held-out edges and appends the metrics to `results`. `snapshot` returns the current parameters."""

    def __init__(
        self, plan: Plan, snapshot: Callable[[], tuple[Tables, Arrays]], results: Results, earlier: Embedding | None
    ) -> None:
        assert plan.held_out
        self._plan, self._held, self._snapshot, self._results = plan, plan.held_out, snapshot, results
        count = min(self._held.edge_count, _MOST_EDGES, max(200, _MOST_SCORES // plan.graph.node_count))
        chosen = np.random.default_rng(plan.options.seed).choice(self._held.edge_count, count, replace=False)
        self._sample = select_edges(self._held, np.sort(chosen))
        self._screen = screen_of(plan.device)
        self.best: Arrays = {}  # kept only for --patience
        if earlier and earlier.vectors.size and plan.options.patience:
            outputs = {name: earlier.shared[name] for name in plan.family.outputs if name in earlier.shared}
            self.best = {"vectors": earlier.vectors, **outputs}

    def measure(self) -> float:
        """Compute the vectors as if training ended now, and return their filtered MRR on the held-out edges."""
        plan = self._plan
        arrays = plan.finish(*self._snapshot(), max(plan.placement.spare_bytes / 2, allowed() / 32))
        model = Embedding(plan.graph, arrays["vectors"], applicable(plan.options), {}, shared=arrays)
        figures = rank_edges(plan.family.scorer(model), self._sample, [plan.graph, self._held], screen=self._screen)
        self._results.append({"edges": self._held.edge_count, "epoch": len(self._results) + 1, **figures})
        if plan.options.patience and kept_epoch(self._results, plan.options) == len(self._results) - 1:
            self.best = arrays
        if plan.watch:
            plan.watch(len(self._results) / plan.options.epochs, figures["mrr"])
        return figures["mrr"]


def kept_epoch(results: Results, options: Options) -> int:
    """Return the epoch, from 0, whose vectors the model keeps: the best under --patience, or else the last."""
    return int(np.argmax([result["mrr"] for result in results])) if options.patience else len(results) - 1


def out_of_patience(state: RunState, options: Options) -> bool:
    """Say whether --patience epochs have passed since the best one, which must rank better than chance.

    A run may stay at chance for its first epochs, and the best of those is merely the luckiest. It may also stay level
    until its rate has fallen, and then gain more. So the default patience waits unless the run has grown worse.
    """
    results = state.holdout
    if not (results and options.patience):
        return False
    best, *later = results[kept_epoch(results, options) :]
    if len(later) < options.patience or (best["auc"] or 0) <= _CHANCE_AUC:
        return False
    waits = options.lr_floor < 1 and state.asked is not None and "patience" not in state.asked
    return not waits or max(each["mrr"] for each in later[-options.patience :]) < _WORSE * best["mrr"]
