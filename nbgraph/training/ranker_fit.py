"""Fitting a ranker as part of a run, on edges that the vectors have not seen.

Those are the edges of --valid, once training has ended. Without enough, a few of the graph's own are hidden from the
first epochs. The ranker is fitted to them part way through, and the rest of the run trains on them.
"""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from nbgraph.graph import Graph, edges_where, select_edges
from nbgraph.metrics.holdout import Facts, random_facts
from nbgraph.model import Embedding
from nbgraph.options.training import applicable
from nbgraph.ranker.fit import fitted_network
from nbgraph.ranker.network import Network
from nbgraph.ranker.probability import USUAL, calibrate
from nbgraph.ranker.ranker import Ranker, arrays_of, graph_arrays
from nbgraph.search.names import seen_part
from nbgraph.system.budget import allowed
from nbgraph.system.console import log
from nbgraph.tables import Arrays, Tables
from nbgraph.training.checkpoints import RunState
from nbgraph.training.objective import Start, Workload
from nbgraph.training.plan import Plan

_FITTED = "network_", "calibration"  # how the names begin of the arrays that a checkpoint keeps
_FITTED_AFTER = 0.6  # of the run
_MOST_HIDDEN, _MOST_OF_FEW = 0.04, 0.1  # shares of the edges. A small graph needs the second to fill the fewest lists
_IN_PAIRS = 0.5  # the share of those that are hidden with every other edge between their two ends
_FEWEST_HIDDEN = 20
_ENOUGH_VALID, _LEAST_VALID_SHARE = 500, 0.25  # --valid must have so many edges, or this share of those to be hidden
# The work grows with that of training. Times are of one core, and assumed, so that a run can be repeated.
_MINING_SHARE, _FITTING_SHARE = 0.08, 0.2
_LISTS, _SECONDS_A_LIST = (800, 30_000), 2e-3
_LISTS_A_CALIBRATED_EDGE, _FEWEST_CALIBRATED = 30, 150


class RankerFit:
    """Hides edges from a run if it must, fits the ranker when the time comes, and gives its arrays at the end."""

    def __init__(self, plan: Plan, state: RunState) -> None:
        self._plan, self._state = plan, state
        self.fitted: Arrays = {}

    def begin(self, workload: Workload, earlier: Embedding | None, start: Start | None) -> None:
        """Take over what an `earlier` part of the run or an older model has fitted, or else choose edges to hide."""
        options, state = self._plan.options, self._state
        if earlier:
            self.fitted = {name: own for name, own in earlier.shared.items() if name.startswith(_FITTED)}
            if state.ranker and options.epochs > earlier.options["epochs"] and not self._fits_on_valid:
                log.info("The ranker stays as it was fitted to the shorter run's vectors. --valid would fit it anew.")
        elif start and start.ranker is not None:  # the old vectors have seen the edges that could be hidden
            self.fitted = start.ranker
            if not (self.fitted or options.valid):
                log.info("The --init model has no ranker, and has seen the edges that one is fitted on. Add --valid.")
        elif self._hidden_count < _FEWEST_HIDDEN:
            self.fitted = {"calibration": USUAL}
            state.ranker = {"lists": 0, "kept": False}
        elif not self._fits_on_valid:
            state.hidden = {"share": self._hidden_count / self._plan.graph.edge_count}
        if not state.hidden:
            return
        # A resumed run may have other epochs than it began with, but the one that it is in cannot change.
        if not state.ranker and (not earlier or state.hidden["until"] > state.epoch):
            until = min(math.ceil(_FITTED_AFTER * options.epochs - 1 + 1 / options.sweeps), options.epochs - 1)
            state.hidden["until"] = max(until, state.epoch + bool(state.marks), int(options.sweeps == 1))
        workload.hide(self._is_hidden, int(state.hidden["until"]))

    def before_sweep(self, snapshot: Callable[[], tuple[Tables, Arrays]], sweep: int) -> None:
        """Fit on the hidden edges, if this is the first sweep that trains on them."""
        plan, state = self._plan, self._state
        if not state.ranker and (state.epoch, sweep) == (state.hidden.get("until"), plan.options.sweeps - 1):
            with state.phase("ranker"):
                self._fit_on_hidden(plan.finish(*snapshot(), max(plan.placement.spare_bytes / 2, allowed() / 32)))

    def finish(self, arrays: Arrays) -> Arrays:
        """Return the ranker's arrays, given the run's final vectors and other outputs."""
        plan, state = self._plan, self._state
        with state.phase("ranker"):
            model = self._model(plan.graph, arrays)
            if state.hidden and not state.ranker:  # the run ended before it trained on the hidden edges
                self._fit_on_hidden(arrays)
            indexed = graph_arrays(model, self._threads, _MINING_SHARE * self._seconds(state.epoch))
            if plan.held_out and plan.options.valid and (self._fits_on_valid or not self.fitted):
                self._fit(model, indexed, seen_part(model, plan.held_out), state.epoch)
        return {**indexed, **self.fitted}

    def _fit_on_hidden(self, arrays: Arrays) -> None:
        graph, epochs = self._plan.graph, self._plan.options.epochs
        model = self._model(edges_where(graph, lambda part: ~self._is_hidden(part)), arrays)
        indexed = graph_arrays(model, self._threads, _MINING_SHARE * self._seconds(epochs))
        self._fit(model, indexed, edges_where(graph, self._is_hidden), epochs)

    def _fit(self, model: Embedding, indexed: Arrays, held_out: Graph, epochs: int) -> None:
        seed, most = self._plan.options.seed, self._lists(epochs)
        ranker = replace(Ranker.of(self._plan.family.scorer(model), indexed), threads=self._threads)
        # A node whose every edge is hidden still has its random first vector, so it would teach only noise.
        degrees = indexed["arc_degrees"] if "arc_degrees" in indexed else indexed["link_degrees"][0]
        held_out = select_edges(held_out, (degrees[held_out.sources] > 0) & (degrees[held_out.targets] > 0))
        network, figures = fitted_network(ranker, held_out, most, seed)
        calibrated = max(_FEWEST_CALIBRATED, most // _LISTS_A_CALIBRATED_EDGE)
        calibration = calibrate(replace(ranker, network=network), held_out, calibrated, np.random.default_rng(seed))
        self.fitted = {**(arrays_of("network", network) if network else {}), "calibration": calibration}
        self._state.ranker = {**figures, "kept": network is not None}
        if network:
            note = "The ranker lifts the MRR of %s held-out queries from %.3f to %.3f."
            log.info(note, f"{figures['lists']:,}", figures["vectors_mrr"], figures["mrr"])
            if unfitted := self._unfitted_relations(network):
                log.info("The vectors alone rank the relations that few held-out edges have, such as %r.", unfitted[0])
        else:
            cause = "showed no sure gain on the" if figures["lists"] else "had too few"
            log.info("The ranker %s held-out edges, so the vectors rank alone.", cause)

    def _unfitted_relations(self, network: Network) -> list[str]:
        applies, names = network.applies, self._plan.graph.relation_names
        return [name for at, name in enumerate(names) if not applies[min(2 * at, len(applies) - 1)]]

    def _model(self, graph: Graph, arrays: Arrays) -> Embedding:
        return Embedding(graph, arrays["vectors"], applicable(self._plan.options), {}, shared=arrays)

    def _is_hidden(self, part: slice) -> np.ndarray:
        """Mask the hidden edges. Like the edges to come, some are one more fact between two linked nodes, and some are
        all that links the two. From the second kind alone, a ranker would learn that a linked pair is no answer.
        """
        graph, seed, share = self._plan.graph, self._plan.options.seed, self._state.hidden["share"]
        singles = Facts.of(graph, True, inverses=False)
        pairs = Facts(0 * singles.classes, np.ones_like(singles.either_way), False)
        is_single = random_facts(graph, part, seed, singles) < (1 - _IN_PAIRS) * share
        return is_single | (random_facts(graph, part, seed, pairs) > 1 - _IN_PAIRS * share)

    @property
    def _hidden_count(self) -> float:
        edges = self._plan.graph.edge_count
        return min(
            max(_MOST_HIDDEN * edges, min(_MOST_OF_FEW * edges, _LISTS[0])), self._lists(self._plan.options.epochs) / 2
        )

    @property
    def _fits_on_valid(self) -> bool:
        valid = self._plan.held_out if self._plan.options.valid else None
        return valid is not None and valid.edge_count >= min(_ENOUGH_VALID, _LEAST_VALID_SHARE * self._hidden_count)

    @property
    def _threads(self) -> int:
        options = self._plan.options
        return options.threads * (options.trainers if options.cluster in (None, "local") else 1)

    def _seconds(self, epochs: int) -> float:
        return epochs * self._plan.objective.needs(1).seconds

    def _lists(self, epochs: int) -> int:
        return int(np.clip(_FITTING_SHARE * self._seconds(epochs) / _SECONDS_A_LIST, *_LISTS))
