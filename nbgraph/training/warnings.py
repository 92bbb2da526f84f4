"""Signs that a run's vectors are of no use, though nothing has failed."""

import numpy as np

from nbgraph.system.blocks import paced
from nbgraph.system.console import log
from nbgraph.training.plan import Plan
from nbgraph.training.state import RunState

_FEW, _MOST_FEW, _NEARLY_ALL = 0.01, 10_000, 0.9  # a share of the edges, and a number; a share of their weight
_FEWEST_EDGES = 5  # among which one can be called few


def warn_of_heavy_edges(plan: Plan) -> None:
    weights = plan.graph.weights
    if weights is None or len(weights) < _FEWEST_EDGES or plan.objective.damps_weights:
        return
    few, heaviest, total = max(1, min(_MOST_FEW, int(_FEW * len(weights)))), np.empty(0), 0.0
    for part in paced(weights):
        heaviest, total = np.sort(np.append(heaviest, weights[part]))[-few:], total + weights[part].sum(dtype=float)
    shares = np.cumsum(heaviest[::-1]) / total
    if shares[-1] >= _NEARLY_ALL:
        count = int(np.argmax(shares >= _NEARLY_ALL)) + 1
        log.warning(
            f"Warning: just {count:,} of the {len(weights):,} edges hold{'s' * (count == 1)} {shares[count - 1]:.0%} "
            f"of the weight, so little will be learned from the rest. The heaviest weighs {heaviest[-1]:g}. "
            "Correct it, take logarithms, or pass --weight-column none."
        )


def warn_of_no_gain(plan: Plan, state: RunState) -> None:
    """Compare with chance too: a rate that is far too high has done its harm before the first loss is known."""
    if not state.curve:
        return
    began = min(plan.objective.untrained_loss, state.curve[0] if len(state.curve) > 1 and not state.init else np.inf)
    if state.curve[-1] >= began:
        log.warning(
            f"Warning: training ended no better than it began: the loss went from {began:.4g} to "
            f"{state.curve[-1]:.4g}. The vectors may be of no use. Try a lower --lr than {plan.options.lr:g} or, "
            "if that is low, more --epochs."
        )
