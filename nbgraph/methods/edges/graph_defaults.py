"""The defaults of an edge model that depend on more of the graph than its size."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from nbgraph.backends.cpu.device import Cpu
from nbgraph.graph import Graph
from nbgraph.methods.edges.options import SMALL_GRAPH, EdgeOptions
from nbgraph.metrics.holdout import Facts, hold_out_count
from nbgraph.metrics.ranking import rank_edges
from nbgraph.model import Embedding
from nbgraph.options.operators import OPERATORS
from nbgraph.options.training import applicable, with_defaults
from nbgraph.system.budget import allowed
from nbgraph.system.console import log
from nbgraph.training.checkpoints import RunState
from nbgraph.training.loop import run_epochs
from nbgraph.training.objective import Method
from nbgraph.training.plan import Plan

_MOST_RELATIONS = 500  # for relation prediction, in which each costs as much as a negative
_TRIED = 1 / 12, 1 / 5, 1 / 2  # the trial runs' shares of the default epochs. The longest stands in for the full run
_HELD, _FEWEST_HELD = 1000, 300  # edges held out of the trial runs
_LEAD = 1.01  # a shorter run is chosen only if its MRR is better by this factor


def with_relation_loss(graph: Graph, options: EdgeOptions, given: Mapping[str, Any]) -> EdgeOptions:
    """Default --relation-loss to on under --preset best. It helps only in long runs, and more with more relations."""
    count = len(graph.relation_names)
    suits = options.can_predict_relations and not OPERATORS[options.operator].has_matrix
    if "relation_loss" in given or options.preset != "best" or not suits or not 1 < count <= _MOST_RELATIONS:
        return options
    return replace(options, relation_loss=min(count / 100, 2.0))


def with_tried_epochs(family: Method, graph: Graph, options: EdgeOptions, given: Mapping[str, Any]) -> EdgeOptions:
    """On a small graph, choose the epochs by ranking held-out edges after a few short trial runs. A noisy graph is
    soon overfitted and a clean one gains to the end, and their sizes do not tell them apart.
    """
    count = min(_HELD, graph.edge_count // 10)
    is_small = graph.edge_count < SMALL_GRAPH and 64 * graph.node_count * options.dim < allowed()
    if not is_small or count < _FEWEST_HELD or "epochs" in given or options.patience:
        return options
    train, held = hold_out_count(graph, count, options.seed, Facts.of(graph, True))
    if held.edge_count < _FEWEST_HELD:
        return options

    def with_epochs(epochs: int) -> EdgeOptions:
        fixed = {name: getattr(options, name) for name in ("method", "seed", "relation_loss")}
        return with_defaults(EdgeOptions, {**given, **fixed, "epochs": epochs}, graph.node_count, graph.edge_count)

    def mrr_after(epochs: int) -> float:
        plan = Plan.in_memory(family, train, replace(with_epochs(epochs), average_parameters=False), Cpu())
        arrays = plan.finish(*run_epochs(plan, RunState())[:2], allowed() / 16)
        model = Embedding(train, arrays["vectors"], applicable(plan.options), {}, shared=arrays)
        return rank_edges(family.scorer(model), held, [graph])["mrr"]

    *shorter, longest = (max(1, round(share * options.epochs)) for share in _TRIED)
    figures = {options.epochs: _LEAD * mrr_after(longest)} | {epochs: mrr_after(epochs) for epochs in shorter}
    if (best := max(figures, key=figures.__getitem__)) < options.epochs:
        log.info("Training for %d epochs, since more did worse on edges held out of trial runs.", best)
    return with_epochs(best)
