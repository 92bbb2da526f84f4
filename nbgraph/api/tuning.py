"""`nbgraph.tune`: a search for the best training options with Optuna, which can be stopped and resumed."""

import json
import logging
import sqlite3
import time
import zlib
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, nullcontext
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tomli_w

from nbgraph.api.graphs import PathLike, PathTypes, true_edges_for
from nbgraph.api.model import embedding_of
from nbgraph.api.training import train_as
from nbgraph.api.training_inputs import RunInputs, TrainingRequest
from nbgraph.errors import DivergedError, InputError, OptionError, OutputError, require
from nbgraph.graph import Graph, select_edges
from nbgraph.io.nodes.labels import labels_from, read_labels
from nbgraph.io.tabular.table import is_frame
from nbgraph.methods.registry import all_options, family_of, options_of, resolve, scorer_of
from nbgraph.metrics.holdout import Facts, split_edges
from nbgraph.metrics.ranking import rank_edges
from nbgraph.model import Embedding
from nbgraph.options.declarations import Option
from nbgraph.options.training import applicable, portable
from nbgraph.search.names import in_rows_of
from nbgraph.store.folder import check_not_input
from nbgraph.system.console import log, showing_notes
from nbgraph.system.files import atomic_files, check_writable, followed, locked
from nbgraph.training.checkpoints import graph_hash

_DEFAULT_TRIALS, _HOLDOUT = 20, 0.1
_EDGES_AFTER_A_TRIAL, _EDGES_AFTER_AN_EPOCH = 10_000, 300  # how many validation edges are ranked
_STEPS = 10  # the pruner compares a trial with earlier ones at each tenth of its run, however many epochs it has
_SCHEDULING = {"partitions", "slots", "device_slots", "sweeps", "bucket_order", "trainers"}  # which change a score too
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
        trials: Stop after this many trials, counting resumed ones. The default is 20, unless `minutes` is given.
        minutes: Stop after this many minutes.
        method: A method, or a list of methods to compare.
        output: A TOML file that keeps the best options so far. The trials are kept beside it.
        resume: Continue from the trials that are kept beside `output`, if they were on the same data and options.
        force: Start anew, and replace `output`.
        verbose: Show progress on standard error.
        options: Options of `train`, which are held fixed.

    Example:
        >>> best = nbgraph.tune(graph, valid=nbgraph.Graph.from_edges(["Ada"], ["Di"]), trials=2, dim=16)
        >>> nbgraph.train(graph, **best).vectors.shape
        (5, 16)
    """
    with showing_notes() if verbose else nullcontext():
        return Tuning(graph, valid, labels, method, options).run(trials, minutes, output, resume, force)["options"]


class Tuning(NamedTuple):
    """The arguments of `tune` that define a search. `options` are the training options that are held fixed."""

    source: Any
    valid: Any
    labels: Any
    method: Any
    options: Mapping[str, Any]

    def run(
        self, trials: int | None, minutes: float | None, output: PathLike | None, resume: bool, force: bool
    ) -> dict[str, Any]:
        """Search, and return the best options, their score, the first trial's score and the number of trials."""
        optuna = require("optuna", "optuna", "Tuning")
        if self.valid is not None and self.labels is not None:
            raise OptionError("--valid and --labels are two ways to judge a trial. Give one.")
        trials = _COUNT.check("trials", trials) if trials is not None else None if minutes else _DEFAULT_TRIALS
        seconds = None if minutes is None else 60 * _MINUTES.check("minutes", minutes)
        with _quiet(logging.getLogger("optuna")), ExitStack() as cleanup:
            files = storage = None
            if output is not None:
                files = _TrialFiles(Path(output), self._inputs(), resume, force, cleanup)
                storage = optuna.storages.RDBStorage("sqlite://", engine_kwargs={"creator": lambda: files.connection})
                cleanup.callback(storage.engine.dispose)
                cleanup.callback(storage.remove_session)
            search = _Search(*self)
            study = optuna.create_study(
                storage=storage,
                study_name="nbgraph",
                direction="maximize",
                sampler=optuna.samplers.TPESampler(n_startup_trials=5 * len(search.spaces), seed=search.seed % 2**32),
                pruner=optuna.pruners.MedianPruner(n_startup_trials=3, n_warmup_steps=_STEPS // 2),
                load_if_exists=True,
            )
            return search.run(study, optuna, trials, seconds, files)

    def _inputs(self) -> list[Any]:
        sources = self.source if isinstance(self.source, list | tuple) else [self.source]
        inputs = *sources, self.valid, self.labels, self.options.get("features"), self.options.get("nodes")
        return [each for each in inputs if isinstance(each, PathTypes)]


class _TrialFiles:
    """A search's two files: the best options as TOML, and beside them Optuna's SQLite database of the trials.

    Optuna works on a copy of the database in memory. Neither file changes until `save` replaces both.
    """

    def __init__(self, path: Path, inputs: list[Any], resume: bool, force: bool, cleanup: ExitStack) -> None:
        """Check and lock the files until `cleanup` closes, and read any trials that are to be resumed."""
        check_writable(path, force=True)
        self._path, self._database = path, path.with_name(f"{path.stem}.trials.db")
        database = followed(self._database).absolute()
        cleanup.enter_context(locked(database.with_name(f".{database.name}.lock"), path, like=path))
        self._resumes = resume and not force and database.exists()
        for each in path, self._database:
            check_not_input(each, inputs)
            check_writable(each, force or self._resumes)
        self._text = self._read()
        self.connection = cleanup.enter_context(closing(sqlite3.connect(":memory:")))
        try:
            if self._resumes:
                with closing(sqlite3.connect(database)) as stored:
                    stored.backup(self.connection)
        except sqlite3.Error as error:
            raise OutputError(f"Cannot read the trials in {self._database}: {error}. --force starts anew.") from error

    def check_unedited(self, best: Mapping[str, Any] | None) -> None:
        """Refuse to resume unless the TOML file is absent, or is just as it was written for the `best` options."""
        if self._resumes and self._text is not None and self._text != (best and tomli_w.dumps(best)):
            self._refuse_edited()

    def save(self, best: Mapping[str, Any]) -> None:
        """Store the trials and the `best` options. If the TOML file was edited meanwhile, store only the trials."""
        is_edited, text = self._read() not in (self._text, None), tomli_w.dumps(best)
        with atomic_files(*[self._path] * (not is_edited), self._database, force=True) as (*configs, database):
            for config in configs:
                config.write_text(text, "utf-8")
            try:
                with closing(sqlite3.connect(database.absolute())) as stored:
                    stored.execute("PRAGMA journal_mode = OFF")  # a draft needs none
                    self.connection.backup(stored)
            except sqlite3.Error as error:
                raise OutputError(f"Cannot write {self._database}: {error}.") from error
        if is_edited:
            self._refuse_edited()
        self._text = text

    def _read(self) -> str | None:
        return self._path.read_text("utf-8", "replace") if self._path.exists() else None

    def _refuse_edited(self) -> None:
        raise OutputError(
            f"{self._path} has changed since tune wrote it, so it is left alone. Rename it to go on from the trials, "
            "or start anew with --force."
        )


class _Search:
    """Holds the data and the search space of each method, and runs the trials.

    A space lists the sorted values of each option. A trial picks an index, so that the sampler knows their order.
    """

    def __init__(self, source: Any, valid: Any, labels: Any, method: Any, options: Mapping[str, Any]) -> None:
        methods = [] if method is None else method.split(",") if isinstance(method, str) else list(method)
        methods = [all_options()["method"].check("method", each.strip()) for each in methods]
        for name in options.keys() & {"holdout", "patience"}:
            raise OptionError(f"--{name} does not apply to tune, which validates by itself. Leave it out.")
        request = TrainingRequest.of(options, None)
        self._fixed, self.seed = request.training, request.training.get("seed", 0)
        first = self._fixed_for(methods[0]) if methods else self._fixed
        _, graph, settled = RunInputs(request._replace(training=first)).read(source)
        self._reading = portable(request.reading)
        self._graph, self._valid, self._labels = graph, valid, labels
        self._metric = "mrr" if labels is None else "micro_f1"
        # What resumed trials must share.
        identity: list[Any] = [graph_hash(graph), portable(self._fixed), methods, self._metric]
        if labels is None and valid is None:
            facts = Facts.of(graph, settled.LEARNS_RELATIONS)
            self._graph, self._valid = split_edges(graph, _HOLDOUT, self.seed, facts, "the holdout")
            log.info(f"Set {self._valid.edge_count:,} edges aside to validate on.")
        elif labels is None:
            self._valid = true_edges_for(Embedding(graph, np.empty(0), applicable(settled), {}), valid)
            identity.append(graph_hash(self._valid))
        else:
            self._labels_hash = _labels_hash(labels, graph)
            identity.append(self._labels_hash)
        identity += sorted(item for item in self._fixed.items() if item[0] in _SCHEDULING)
        self._identity = json.dumps(identity, sort_keys=True)
        self.spaces: dict[str, dict[str, list[Any]]] = {}
        self._default_trials: dict[str, dict[str, Any]] = {}
        for each in methods or [settled.method]:
            self._add_method(each, graph)
        for name, value in self._fixed.items():
            if not any(name in self._fixed_for(each) for each in self.spaces):
                resolve({"method": next(iter(self.spaces)), name: value})  # raises that the option does not apply

    def _fixed_for(self, method: str) -> dict[str, Any]:
        """Return the fixed options that apply to a method, and the method itself."""
        known = all_options()
        names = [name for name in self._fixed if name not in known or known[name].applies_to(method)]
        return {"method": method} | {name: self._fixed[name] for name in names}

    def _add_method(self, method: str, graph: Graph) -> None:
        """Record a method's search space, and a first trial that uses its default options for this graph."""
        fixed = self._fixed_for(method)
        defaults = family_of(method).graph_defaults(graph, resolve(fixed, graph.node_count, graph.edge_count), fixed)
        space, trial = self.spaces.setdefault(method, {}), self._default_trials.setdefault(method, {"method": method})
        for name, values in defaults.search_space().items():
            if name in applicable(defaults) and name not in self._fixed:
                space[name] = sorted({*values, getattr(defaults, name)})
                trial[f"{method}.{name}"] = space[name].index(getattr(defaults, name))

    def run(
        self, study: Any, optuna: Any, trials: int | None, seconds: float | None, files: _TrialFiles | None
    ) -> dict[str, Any]:
        """Run trials until either limit is reached, starting with each method's defaults. `files` keep them."""
        if study.user_attrs.get("identity", self._identity) != self._identity:
            cause = "The trials so far were judged on other labels, or were on other edges or options."
            raise OptionError(f"{cause} Give the same, or start anew with --force.")
        study.set_user_attr("identity", self._identity)
        states = optuna.trial.TrialState

        def best_options() -> dict[str, Any] | None:
            if not study.get_trials(states=(states.COMPLETE,)):
                return None
            return study.best_trial.user_attrs["options"] | study.user_attrs.get("reading", self._reading)

        def save() -> None:
            if files and (options := best_options()):
                files.save(options)

        if files:
            files.check_unedited(best_options())
        study.set_user_attr("reading", self._reading)
        save()  # the TOML file may have been renamed, with no trial left to run
        done = study.get_trials(states=(states.COMPLETE, states.PRUNED))
        if done:
            log.info("Going on after %d trials.", len(done))
            study.sampler.reseed_rng()  # or it would repeat the earlier trials
        waiting = [each.user_attrs["method"] for each in study.get_trials(states=(states.WAITING,))]
        for method, defaults in self._default_trials.items():
            if not any(each.params["method"] == method for each in done) and method not in waiting:
                study.enqueue_trial(defaults, user_attrs={"method": method})
        deadline, count = time.monotonic() + (seconds or np.inf), len(done)
        while count < (trials or np.inf) and (time.monotonic() < deadline or not count):
            count += 1
            outcome = self._run_trial(study, optuna, deadline if count > 1 else np.inf)  # the first always finishes
            best = f" Best: {study.best_value:.4f}." if study.get_trials(states=(states.COMPLETE,)) else ""
            log.info("Trial %s: %s.%s", f"{count} of {trials}" if trials else count, outcome, best)
            save()
        if not (finished := study.get_trials(states=(states.COMPLETE,))):
            raise DivergedError("No trial came to an end. Rescale the edges' weights, or fix a lower --lr.")
        scores = {self._metric: study.best_value, "first": finished[0].value, "trials": count}
        return {"options": study.best_trial.user_attrs["options"], "metric": self._metric, **scores}

    def _run_trial(self, study: Any, optuna: Any, deadline: float) -> str:
        """Run the study's next trial, record its result, and return a line that describes it."""
        trial = study.ask()
        method = trial.suggest_categorical("method", list(self.spaces))
        space = self.spaces[method].items()
        picked = {name: values[trial.suggest_int(f"{method}.{name}", 0, len(values) - 1)] for name, values in space}
        options = self._fixed_for(method) | picked
        trial.set_user_attr("options", portable(options))
        began = time.monotonic()
        try:
            score = self._train_and_score(trial, options, optuna, deadline)
            outcome = f"{self._metric} {score:.4f}"
            study.tell(trial, score)
        except (optuna.TrialPruned, DivergedError) as error:
            outcome = "diverged" if isinstance(error, DivergedError) else "stopped early"
            study.tell(trial, state=optuna.trial.TrialState.PRUNED)
        except BaseException:
            study.tell(trial, state=optuna.trial.TrialState.FAIL)
            raise
        tried = ", ".join(f"{name} {value}" for name, value in picked.items())
        return f"{method}, {tried}: {outcome}, in {time.monotonic() - began:.1f} s"

    def _train_and_score(self, trial: Any, options: dict[str, Any], optuna: Any, deadline: float) -> float:
        reported = set[int]()

        def after_epoch(share_done: float, mrr: float) -> None:
            if (step := int(share_done * _STEPS)) not in reported and share_done < 1:
                reported.add(step)
                trial.report(mrr, step)
            if share_done < 1 and (trial.should_prune() or time.monotonic() > deadline):
                raise optuna.TrialPruned

        given = {name: value for name, value in options.items() if name not in ("features", "id_column")}
        given["seed"] = self.seed
        if self._labels is None:
            given |= {"valid": self._valid_sample(_EDGES_AFTER_AN_EPOCH), "patience": 0}
        if options_of(given["method"]).LEARNS_RELATIONS:
            given["paths"] = False  # its ranker would be fitted on the very edges that judge the trial
        with _quiet(log):
            model = train_as(TrainingRequest.of(given, None), self._graph, watch=after_epoch)
            if self._labels is not None:
                score = float(model.evaluate(labels=self._labels)["micro_f1"])
                if _labels_hash(self._labels, self._graph) != self._labels_hash:
                    raise InputError("The labels changed during the search. Restore them, or start anew with --force.")
                return score
            embedding = embedding_of(model)
            known = [model.graph, in_rows_of(embedding, self._valid)]
            ranked = in_rows_of(embedding, self._valid_sample(_EDGES_AFTER_A_TRIAL))
            return float(rank_edges(scorer_of(embedding), ranked, known)["mrr"])

    def _valid_sample(self, count: int) -> Graph:
        return select_edges(self._valid, np.sort(np.random.default_rng(0).permutation(self._valid.edge_count)[:count]))


def _labels_hash(source: Any, graph: Graph) -> int:
    labels = (read_labels if isinstance(source, PathTypes) or is_frame(source) else labels_from)(source, graph.nodes)
    return zlib.crc32(labels.rows.tobytes() + labels.truth.tobytes())


@contextmanager
def _quiet(logger: logging.Logger) -> Iterator[None]:
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        logger.setLevel(level)
