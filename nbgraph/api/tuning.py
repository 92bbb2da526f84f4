"""`nbgraph.tune`."""

import json
import logging
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import numpy as np

from nbgraph.api.graphs import PathLike, edges_for
from nbgraph.api.origin import Origin, Request
from nbgraph.api.training import train_as
from nbgraph.errors import DivergedError, OptionError, require
from nbgraph.graph import Graph, select_edges
from nbgraph.methods.table import all_options, family_of, resolve, scorer_of
from nbgraph.metrics.holdout import Facts, split_edges
from nbgraph.metrics.ranking import rank_edges
from nbgraph.model import Embedding
from nbgraph.options.config import applicable, portable, write_config
from nbgraph.options.declarations import Option
from nbgraph.search.names import in_rows_of
from nbgraph.store.folder import check_spared
from nbgraph.system.console import log, showing_notes
from nbgraph.system.files import check_writable
from nbgraph.training.state import fingerprint

_TRIALS, _HOLDOUT = 20, 0.1
_JUDGED, _WATCHED = 10_000, 300  # edges that are ranked after a trial, and after each of its epochs
_STEPS = 10  # at which a trial is compared with earlier ones, whatever its epochs
_COUNT, _MINUTES = Option(int, None, "", "", at_least=1), Option(float, None, "", "", above=0)


def tune(
    graph: Any,
    *,
    valid: Any = None,
    labels: Any = None,
    trials: int | None = None,
    minutes: float | None = None,
    method: Any = None,
    output: PathLike | None = None,
    resume: bool = True,
    force: bool = False,
    verbose: bool = False,
    **options: Any,
) -> dict[str, Any]:
    """Search the options that matter most, and return the best as a dict for `train`. Needs Optuna.

    Args:
        graph: A `Graph`, or whatever `read_graph` takes.
        valid: Edges on which a trial is judged, by MRR. By default a tenth of the graph is held out.
        labels: Nodes' labels on which it is judged instead, by Micro-F1.
        trials: Stop after so many in all. The default is 20, unless `minutes` is given.
        minutes: Stop after so long.
        method: A method, or a list of methods to compare.
        output: A TOML file that keeps the best options so far. The trials are kept beside it.
        resume: Go on from the trials beside `output`.
        force: Start anew, and replace `output`.
        verbose: Show progress on standard error.
        options: Options of `train`, which are held fixed.

    Example:
        >>> best = nbgraph.tune(graph, valid=nbgraph.Graph.from_edges(["Ada"], ["Di"]), trials=2, dim=16)
        >>> nbgraph.train(graph, **best).vectors.shape
        (5, 16)
    """
    return tuned(graph, valid, labels, trials, minutes, method, output, resume, force, verbose, options)["options"]


def tuned(
    source: Any,
    valid: Any,
    labels: Any,
    trials: int | None,
    minutes: float | None,
    method: Any,
    output: PathLike | None,
    resume: bool,
    force: bool,
    verbose: bool,
    options: Mapping[str, Any],
) -> dict[str, Any]:
    """Return the best options, with their figure and that of the first trial."""
    optuna = require("optuna", "optuna", "Tuning")
    if valid is not None and labels is not None:
        raise OptionError("--valid and --labels are two ways to judge a trial. Give one.")
    trials = _COUNT.check("trials", trials) if trials is not None else None if minutes else _TRIALS
    seconds = None if minutes is None else 60 * _MINUTES.check("minutes", minutes)
    path = None if output is None else Path(output)
    store = path and _store_beside(
        path, resume, force, [*(source if isinstance(source, list) else [source]), valid, labels]
    )
    with showing_notes() if verbose else nullcontext(), _quiet(logging.getLogger("optuna")):
        search = _Search(source, valid, labels, method, options)
        sampler = optuna.samplers.TPESampler(n_startup_trials=5 * len(search.spaces), seed=search.seed % 2**32)
        pruner = optuna.pruners.MedianPruner(n_startup_trials=3, n_warmup_steps=_STEPS // 2)
        storage = store and optuna.storages.RDBStorage(f"sqlite:///{store}")
        study = optuna.create_study(
            storage=storage,
            study_name="nbgraph",
            direction="maximize",
            sampler=sampler,
            pruner=pruner,
            load_if_exists=True,
        )
        try:
            search.run(study, optuna, trials, seconds, path)
            return search.result(study)
        finally:
            if storage:
                storage.remove_session()
                storage.engine.dispose()


def _store_beside(path: Path, resume: bool, force: bool, inputs: list[Any]) -> Path:
    store = path.with_name(f"{path.stem}.trials.db")
    check_spared(path, [each for each in inputs if isinstance(each, str | Path)])
    check_writable(path, force or (resume and store.exists()))
    if force or not resume:
        check_writable(store, force)
        store.unlink(missing_ok=True)
    return store


class _Search:
    """A trial picks each option by its place in a list of values, so that the sampler knows their order."""

    def __init__(self, source: Any, valid: Any, labels: Any, method: Any, options: Mapping[str, Any]) -> None:
        methods = [] if method is None else method.split(",") if isinstance(method, str) else list(method)
        methods = [all_options()["method"].check("method", each.strip()) for each in methods]
        for name in options.keys() & {"holdout", "patience"}:
            raise OptionError(f"--{name} does not apply to tune, which validates by itself. Leave it out.")
        request = Request.of(options, None)
        self._fixed, self.seed = request.training, request.training.get("seed", 0)
        first = self._own(methods[0]) if methods else self._fixed
        _, graph, settled = Origin(request._replace(training=first)).read(source)
        self._reading, self._labels = portable(request.reading), labels
        self.metric = "mrr" if labels is None else "micro_f1"
        self._graph, self._valid = graph, valid
        identity = [fingerprint(graph), portable(self._fixed), methods, self.metric]
        model = Embedding(graph, np.empty(0), applicable(settled), {})
        if labels is None and valid is None:
            facts = Facts.of(graph, settled.LEARNS_RELATIONS)
            self._graph, self._valid = split_edges(graph, _HOLDOUT, self.seed, facts, "the holdout")
            log.info("Set %s edges aside to validate on.", f"{self._valid.edge_count:,}")
        elif labels is None:
            self._valid = edges_for(model, valid, {})
            identity.append(fingerprint(self._valid))
        self._identity = json.dumps(identity, sort_keys=True)
        self.spaces, self._defaults = {}, {}
        for each in methods or [settled.method]:
            usual = resolve(self._own(each), graph.node_count, graph.edge_count)
            usual = family_of(each).settle(graph, usual, self._own(each))
            space = {
                name: own
                for name, own in usual.search_space().items()
                if name in applicable(usual) and name not in self._fixed
            }
            self.spaces[each] = {name: sorted({*own, getattr(usual, name)}) for name, own in space.items()}
            self._defaults[each] = {
                f"{each}.{name}": own.index(getattr(usual, name)) for name, own in self.spaces[each].items()
            }
        for name in (name for name in self._fixed if not any(name in self._own(each) for each in self.spaces)):
            resolve({"method": next(iter(self.spaces)), name: self._fixed[name]})  # which says that it does not apply

    def run(self, study: Any, optuna: Any, trials: int | None, seconds: float | None, path: Path | None) -> None:
        if study.user_attrs.get("identity", self._identity) != self._identity:
            raise OptionError(
                "The trials so far were on other edges or options. Give the same, or start anew with --force."
            )
        study.set_user_attr("identity", self._identity)
        states = optuna.trial.TrialState
        done = study.get_trials(states=(states.COMPLETE, states.PRUNED))
        if done:
            log.info("Going on after %d trials.", len(done))
            study.sampler.reseed_rng()  # or it would draw the same ones again
        waiting = [each.user_attrs["method"] for each in study.get_trials(states=(states.WAITING,))]
        for method, places in self._defaults.items():
            if not any(each.params["method"] == method for each in done) and method not in waiting:
                study.enqueue_trial({"method": method, **places}, user_attrs={"method": method})
        deadline, count = time.monotonic() + (seconds or np.inf), len(done)
        while count < (trials or np.inf) and (time.monotonic() < deadline or not count):
            trial, count = study.ask(), count + 1
            options, began = self._choose(trial), time.monotonic()
            try:
                figure = self._judge(trial, options, optuna, deadline if count > 1 else np.inf)
                outcome = f"{self.metric} {figure:.4f}"
                study.tell(trial, figure)
            except (optuna.TrialPruned, DivergedError) as error:
                outcome = "diverged" if isinstance(error, DivergedError) else "stopped early"
                study.tell(trial, state=states.PRUNED)
            except BaseException:
                study.tell(trial, state=states.FAIL)
                raise
            tried = ", ".join(f"{name} {options[name]}" for name in self.spaces[options["method"]])
            best = f" Best: {study.best_value:.4f}." if study.get_trials(states=(states.COMPLETE,)) else ""
            of = f" of {trials}" if trials else ""
            log.info(
                "Trial %d%s: %s, %s: %s, in %.1f s.%s",
                count,
                of,
                options["method"],
                tried,
                outcome,
                time.monotonic() - began,
                best,
            )
            if best and path:
                write_config(study.best_trial.user_attrs["options"] | self._reading, path, force=True)

    def result(self, study: Any) -> dict[str, Any]:
        finished = [trial for trial in study.trials if trial.state.name == "COMPLETE"]
        if not finished:
            raise DivergedError("No trial came to an end. Rescale the edges' weights, or fix a lower --lr.")
        counted = sum(trial.state.name in ("COMPLETE", "PRUNED") for trial in study.trials)
        figures = {self.metric: study.best_value, "first": finished[0].value, "trials": counted}
        return {"options": study.best_trial.user_attrs["options"], "metric": self.metric, **figures}

    def _own(self, method: str) -> dict[str, Any]:
        """Return the fixed options that apply to a method."""
        known = all_options()
        return {"method": method} | {
            name: value for name, value in self._fixed.items() if name not in known or known[name].applies_to(method)
        }

    def _choose(self, trial: Any) -> dict[str, Any]:
        method = trial.suggest_categorical("method", list(self.spaces))
        space = self.spaces[method].items()
        options = self._own(method) | {
            name: own[trial.suggest_int(f"{method}.{name}", 0, len(own) - 1)] for name, own in space
        }
        trial.set_user_attr("options", portable(options))
        return options

    def _judge(self, trial: Any, options: dict[str, Any], optuna: Any, deadline: float) -> float:
        reported = set[int]()

        def watch(share: float, mrr: float) -> None:
            if (step := int(share * _STEPS)) not in reported and share < 1:
                reported.add(step)
                trial.report(mrr, step)
            if share < 1 and (trial.should_prune() or time.monotonic() > deadline):
                raise optuna.TrialPruned

        given = {name: value for name, value in options.items() if name not in ("features", "id_column")} | {
            "seed": self.seed
        }
        if self._labels is None:
            given |= {"valid": self._sample(_WATCHED), "patience": 0}
        with _quiet(log):
            model = train_as(Request.of(given, None), self._graph, watch=watch)
            if self._labels is not None:
                return float(model.evaluate(labels=self._labels)["micro_f1"])
            known = [model.graph, in_rows_of(model, self._valid)]
            return float(rank_edges(scorer_of(model), in_rows_of(model, self._sample(_JUDGED)), known)["mrr"])

    def _sample(self, count: int) -> Graph:
        return select_edges(self._valid, np.sort(np.random.default_rng(0).permutation(self._valid.edge_count)[:count]))


@contextmanager
def _quiet(logger: logging.Logger) -> Iterator[None]:
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        logger.setLevel(level)
