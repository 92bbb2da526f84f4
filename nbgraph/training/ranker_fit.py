"""Fitting a ranker as part of a run, on edges that the vectors have not seen.

Those are the edges of --valid, once training has ended. Without enough, a few of the graph's own are hidden from the
first epochs. If it has times, they are the latest. The ranker is fitted to them part way through, and the rest of the
run trains on them.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np

from nbgraph.errors import OptionError
from nbgraph.graph import Graph, count_where, edges_where, joined_edges, select_edges
from nbgraph.metrics.holdout import Facts, random_facts
from nbgraph.model import Embedding, learns_relations
from nbgraph.options.training import NEXT, applicable, seconds_in
from nbgraph.ranker.fit import are_known, fitted_network, sides_of
from nbgraph.ranker.network import Network
from nbgraph.ranker.probability import USUAL, calibrate
from nbgraph.ranker.ranker import NETWORKS, Ranker, arrays_of, graph_arrays
from nbgraph.search.names import seen_part
from nbgraph.system.blocks import count_values, gather, row_blocks
from nbgraph.system.budget import allowed
from nbgraph.system.console import log
from nbgraph.tables import Arrays, Tables
from nbgraph.times import usual_range
from nbgraph.training.checkpoints import RunState
from nbgraph.training.objective import Start, Workload
from nbgraph.training.plan import Plan

_FITTED = *NETWORKS, "calibration"  # how the names begin of the arrays that a checkpoint keeps
_FITTED_AFTER = 0.6  # of the run
_MOST_HIDDEN, _MOST_OF_FEW = 0.04, 0.1  # shares of the edges. A small graph needs the second to fill the fewest lists
_IN_PAIRS = 0.5  # the share of those that are hidden with every other edge between their two ends
_FEWEST_HIDDEN = 20
_ENOUGH_VALID, _LEAST_VALID_SHARE = 500, 0.25  # --valid must have so many edges, or this share of those to be hidden
# The work grows with that of training. Times are of one core, and assumed, so that a run can be repeated.
_MINING_SHARE, _FITTING_SHARE = 0.08, 0.2
_LISTS, _SECONDS_A_LIST = (800, 30_000), 2e-3
_TIMED_SHARE, _FEWEST_TIMED = 0.4, 6000  # with times, the ranker has more to learn and gains more
_LATEST_SHARE, _SAMPLED_TIMES = 0.1, 1 << 20  # of the events, to hide if there is no --horizon
_LISTS_A_CALIBRATED_EDGE, _FEWEST_CALIBRATED = 30, 150


class RankerFit:
    """Hides edges from a run if it must, fits the ranker when the time comes, and gives its arrays at the end."""

    def __init__(self, plan: Plan, state: RunState) -> None:
        self._plan, self._state = plan, state
        self.fitted: dict[str, np.ndarray] = {}

    def begin(self, workload: Workload, earlier: Embedding | None, start: Start | None) -> None:
        """Take over what an `earlier` part of the run or an older model has fitted, or else choose edges to hide."""
        options, state = self._plan.options, self._state
        if earlier:
            self.fitted = {name: own for name, own in earlier.shared.items() if name.startswith(_FITTED)}
            if state.ranker and options.epochs > earlier.options["epochs"] and not self._fits_on_valid:
                log.info("The ranker stays as it was fitted to the shorter run's vectors. --valid would fit it anew.")
        elif start and start.ranker is not None and (start.ranker or self._plan.graph.times is None):
            # The old vectors have seen the edges that could be hidden.
            self.fitted = dict(start.ranker)
            if not (self.fitted or options.valid):
                log.info("The --init model has no ranker, and has seen the edges that one is fitted on. Add --valid.")
        elif self._hidden_count < _FEWEST_HIDDEN:
            self.fitted = {"calibration": USUAL}
            state.ranker = {"lists": 0, "kept": False}
        elif not self._fits_on_valid:
            state.hidden = self._latest() or {"share": self._hidden_count / self._plan.graph.edge_count}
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
            with state.phase("ranker"), state.compiling_apart():
                plan = replace(plan, graph=self._visible())
                self._fit_on_hidden(
                    plan.graph, plan.finish(*snapshot(), max(plan.placement.spare_bytes / 2, allowed() / 32))
                )

    def finish(self, arrays: Arrays) -> Arrays:
        """Return the ranker's arrays, given the run's final vectors and other outputs."""
        plan, state = self._plan, self._state
        with state.phase("ranker"), state.compiling_apart():
            model = self._model(plan.graph, arrays)
            if state.hidden and not state.ranker:  # the run ended before it trained on the hidden edges
                self._fit_on_hidden(self._visible(), arrays)
            indexed = graph_arrays(model, self._threads, _MINING_SHARE * self._seconds(state.epoch))
            if plan.held_out and plan.options.valid and (self._fits_on_valid or not self.fitted):
                self._fit(model, indexed, seen_part(model, plan.held_out), state.epoch)
        return {**indexed, **self.fitted}

    def _visible(self) -> Graph:
        return edges_where(self._plan.graph, lambda part: ~self._is_hidden(part))

    def _fit_on_hidden(self, visible: Graph, arrays: Arrays) -> None:
        graph, epochs, model = self._plan.graph, self._plan.options.epochs, self._model(visible, arrays)
        indexed = graph_arrays(model, self._threads, _MINING_SHARE * self._seconds(epochs))
        self._fit(model, indexed, edges_where(graph, self._is_hidden), epochs)

    def _fit(self, model: Embedding, indexed: Arrays, held_out: Graph, epochs: int) -> None:
        seed, most = self._plan.options.seed, self._lists(epochs)

        def ranker_of(own: Embedding, arrays: Arrays, repeats: bool = False) -> Ranker:
            by_vectors = self._plan.family.scorer(own).without_paths()
            return replace(Ranker.of(by_vectors, arrays, repeats), threads=self._threads)

        # A node whose every edge is hidden still has its random first vector, so it would teach only noise.
        degrees = indexed["arc_degrees"] if "arc_degrees" in indexed else indexed["link_degrees"][0]
        held_out = select_edges(held_out, (degrees[held_out.sources] > 0) & (degrees[held_out.targets] > 0))
        moments = [(model, indexed, held_out), *self._later_moment(model, held_out, most)]
        tests = [(ranker_of(own, arrays), edges) for own, arrays, edges in moments]
        network, figures = fitted_network(tests, most, seed)
        self.fitted = arrays_of(NETWORKS[False], network) if network else {}
        self._state.ranker = {**figures, "kept": network is not None}
        ranker = ranker_of(model, {**model.shared, **indexed, **self.fitted})
        calibrated = max(_FEWEST_CALIBRATED, most // _LISTS_A_CALIBRATED_EDGE)
        self.fitted["calibration"] = calibrate(ranker, held_out, calibrated, np.random.default_rng(seed))
        if model.graph.times is not None and are_known(*next(sides_of(ranker, held_out))).sum() >= _FEWEST_HIDDEN:
            tests = [(ranker_of(own, arrays, repeats=True), edges) for own, arrays, edges in moments]
            repeating, _ = fitted_network(tests, most // 2, seed)
            self.fitted |= arrays_of(NETWORKS[True], repeating) if repeating else {}
        if network:
            note = "The ranker lifts the MRR of %s held-out queries from %.3f to %.3f."
            log.info(note, f"{figures['lists']:,}", figures["vectors_mrr"], figures["mrr"])
            if unfitted := self._unfitted_relations(network):
                log.info("The vectors alone rank the relations that few held-out edges have, such as %r.", unfitted[0])
        else:
            cause = "showed no sure gain on the" if figures["lists"] else "had too few"
            log.info("The ranker %s held-out edges, and so has no network.", cause)

    def _later_moment(self, model: Embedding, held_out: Graph, most: int) -> Iterator[tuple[Embedding, Arrays, Graph]]:
        """If held-out events have few sources, yield the model as of half way through them, its index, and the rest.

        From one moment alone, a ranker would take that moment's fashions for the rule.
        """
        if model.graph.times is None or held_out.times is None or model.options.get("horizon") == NEXT:
            return
        if not 0 < len(np.unique(held_out.sources)) <= most / 2 or learns_relations(model):
            return
        if not (is_late := held_out.times >= np.median(held_out.times)).all():
            later = replace(model, graph=joined_edges(model.graph, select_edges(held_out, ~is_late)))
            yield later, graph_arrays(later, self._threads), select_edges(held_out, is_late)

    def _unfitted_relations(self, network: Network) -> list[str]:
        applies, names = network.applies, self._plan.graph.relation_names
        return [name for at, name in enumerate(names) if not applies[min(2 * at, len(applies) - 1)]]

    def _model(self, graph: Graph, arrays: Arrays) -> Embedding:
        return Embedding(graph, arrays["vectors"], applicable(self._plan.options), {}, shared=arrays)

    def _is_hidden(self, part: slice) -> np.ndarray:
        """Mask the hidden edges: the latest, or else random ones.

        Like the edges to come, some of the random ones are one more fact between two linked nodes, and some are all
        that links the two. From the second kind alone, a ranker would learn that a linked pair is no answer.
        """
        graph, seed, hidden = self._plan.graph, self._plan.options.seed, self._state.hidden
        if "since" in hidden:
            return np.asarray(graph.times)[part] >= hidden["since"]
        if "last" in hidden:
            return self._last_events[graph.sources[part]] == np.arange(*part.indices(graph.edge_count))
        share, singles = hidden["share"], Facts.of(graph, True, inverses=False)
        pairs = Facts(0 * singles.classes, np.ones_like(singles.either_way), False)
        is_single = random_facts(graph, part, seed, singles) < (1 - _IN_PAIRS) * share
        return is_single | (random_facts(graph, part, seed, pairs) > 1 - _IN_PAIRS * share)

    def _latest(self) -> dict[str, float]:
        """Return which of the latest events to hide, for `RunState.hidden`; or nothing if most have one time."""
        graph, horizon = self._plan.graph, getattr(self._plan.options, "horizon", None)
        if graph.times is None:
            return {}
        if horizon == NEXT:
            return {"last": 1}
        times, last = graph.times, usual_range(graph.times)[1]
        sample = gather(times, np.arange(0, len(times), len(times) // _SAMPLED_TIMES + 1))
        since = float(
            np.nextafter(last - seconds_in(horizon), np.inf) if horizon else np.quantile(sample, 1 - _LATEST_SHARE)
        )
        count = count_where(graph, lambda part: times[part] >= since)
        if horizon and not _FEWEST_HIDDEN <= count <= graph.edge_count / 2:
            cause = f"The last --horizon {horizon} holds {count:,} of the {graph.edge_count:,} events"
            raise OptionError(f"{cause}, and the ranker needs from {_FEWEST_HIDDEN} to half of them. Give another.")
        return {"since": since} if count <= graph.edge_count / 2 else {}

    @cached_property
    def _last_events(self) -> np.ndarray:
        """The position of each source's last event, or -1 if it has no other."""
        graph, times = self._plan.graph, np.asarray(self._plan.graph.times)
        ends = [graph.sources, graph.targets][: 1 if graph.directed else 2]
        latest, places = np.full(graph.node_count, -np.inf), np.full(graph.node_count, -1)
        for end, part in ((end, part) for end in ends for part in row_blocks(times)):
            np.maximum.at(latest, end[part], times[part])
        for end, part in ((end, part) for end in ends for part in row_blocks(times)):
            own = np.flatnonzero(times[part] == latest[end[part]])
            np.maximum.at(places, end[part][own], part.start + own)
        return np.where(count_values(graph.node_count, *ends) > 1, places, -1)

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
        if self._plan.graph.times is not None:
            return int(np.clip(_TIMED_SHARE * self._seconds(epochs) / _SECONDS_A_LIST, _FEWEST_TIMED, _LISTS[1]))
        return int(np.clip(_FITTING_SHARE * self._seconds(epochs) / _SECONDS_A_LIST, *_LISTS))
