"""The inputs of a training run: its graph, options and validation edges.

They are read in one of three ways: for a new run (`RunInputs`), under `--resume` (`ResumedInputs`), or under `--init`
(`WarmStartInputs`).
"""

import os
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from nbgraph.api.edge_arrays import by_number, is_edge_index
from nbgraph.api.graphs import (
    PathLike,
    graph_from,
    implied_reading,
    read_for,
    true_edges_for,
    with_model_type_names,
)
from nbgraph.api.model import Model, embedding_of, load
from nbgraph.api.stored_models import stored_memory
from nbgraph.api.updates import check_usable
from nbgraph.backends.gpus import check_present
from nbgraph.errors import InputError, OptionError
from nbgraph.features import Features
from nbgraph.graph import Graph, edges_where, grouped_by_type, with_direction, without_times
from nbgraph.io.nodes.feature_nodes import with_features, with_features_of
from nbgraph.io.nodes.features import read_features
from nbgraph.io.tabular.table import is_frame
from nbgraph.methods.family import Family
from nbgraph.methods.registry import default_method, family_of, options_of, resolve, split_options, with_implied_method
from nbgraph.methods.schema import states_types, with_schema
from nbgraph.metrics.holdout import Facts, split_edges
from nbgraph.model import Embedding, check_files
from nbgraph.options.declarations import declared, flag
from nbgraph.options.training import CHANGEABLE, Options, applicable, continued, gpu_numbers, read_config
from nbgraph.search.names import in_rows_of, is_seen, seen_part
from nbgraph.store.manifest import Entry
from nbgraph.store.model import open_entry, verify_model
from nbgraph.system.console import log
from nbgraph.training.checkpoints import RunFolder, RunState, graph_hash
from nbgraph.training.objective import Start
from nbgraph.training.plan import Plan
from nbgraph.training.validation import out_of_patience
from nbgraph.updating.merge import with_display_names
from nbgraph.updating.node_matching import matching_rows, with_model_spellings, with_model_types
from nbgraph.updating.old_edges import among, check_nothing_lost, unseen_holdout, were_in
from nbgraph.updating.warm_start import inherited_options, inherited_tables, with_warmup

_IN_MEMORY = "(in memory)"  # recorded in place of a path, for features or edges that were given as objects


class TrainingRequest(NamedTuple):
    """The checked options of a call to `train`."""

    reading: dict[str, Any]
    training: dict[str, Any]
    features: Any  # a path or arrays; the options note only where they came from
    client: Any  # Dask's, or a cluster object; the options note only its address
    valid: Any  # a path, or any graph in memory

    @classmethod
    def of(cls, options: Mapping[str, Any], config: PathLike | None) -> "TrainingRequest":
        """Check the keyword options of `train`, laid over those of any config file."""
        given = {name: value for name, value in options.items() if value is not None or config is None}
        given = {**(read_config(Path(config)) if config else {}), **given}
        client = given["cluster"] if hasattr(given.get("cluster"), "scheduler_info") else None
        if client is not None:
            given["cluster"] = getattr(client, "scheduler_address", None) or client.scheduler.address
        features, valid = given.get("features"), given.get("valid")
        for name in (name for name in ("features", "valid") if given.get(name) is not None):
            given[name] = os.fspath(given[name]) if isinstance(given[name], str | os.PathLike) else _IN_MEMORY
        return cls(*split_options(given), features, client, valid)


def inputs_of(request: TrainingRequest, folder: RunFolder, init: Any, prune: bool) -> "RunInputs":
    if folder.entry:
        return ResumedInputs(request, folder, folder.entry, init)
    if prune and init is None:
        raise OptionError("--prune applies only with --init. Leave it out.")
    return RunInputs(request) if init is None else WarmStartInputs(request, init, folder, prune)


def _parted(graph: Graph, held: np.ndarray) -> tuple[Graph, Graph]:
    return edges_where(graph, lambda part: ~held[part]), edges_where(graph, held.__getitem__)


class RunInputs:
    """The inputs of a new run. Subclasses override the private methods to take defaults from a stored run."""

    def __init__(self, request: TrainingRequest) -> None:
        self._request, self._prune = request, False
        self.asked = {name: value for name, value in request.training.items() if (name, value) != ("cluster", "none")}

    @property
    def memory(self) -> str | None:
        return self.asked.get("memory")

    def read(self, source: Any) -> tuple[Family[Any], Graph, Options]:
        """Read the graph as the model will hold it, and choose the method and the options that suit it."""
        features, given = self._request.features, with_implied_method(self._options())
        if "method" in given:
            resolve(given)  # refuses bad options before a long read
        for number in () if "cluster" in given else gpu_numbers(given.get("device", "auto")):
            check_present(number)
        graph = self._graph(source, given)
        if is_index := is_edge_index(source):  # a matrix of features may have rows for nodes past its highest
            has_rows = len(getattr(features, "shape", ())) == 2 and not (is_frame(features) or graph.nodes.type_names)
            graph = by_number(graph, 0, features.shape[0] if has_rows else 0)
        options = resolve({"method": default_method(graph, given), **given}, graph.node_count, graph.edge_count)
        family, graph = family_of(options.method), with_schema(graph, options)
        # A Graph, a sparse matrix, a NetworkX graph and an edge_index order their nodes, so features need no names.
        is_whole = isinstance(source, Graph) or any(hasattr(type(source), x) for x in ("tocoo", "is_directed"))
        has_order = is_whole or is_index
        if family.places_by_features and features is not None:
            graph = with_features(graph, features, has_order, given.get("id_column"), self._trained_graph()).graph
        elif family.places_by_features:
            graph = with_features_of(graph, self._trained_graph(), keeps_others=not self._prune)
        elif features is None:
            graph = replace(graph, features=self._features(graph) if family.uses_features else None)
        else:
            encoding = graph.reading.get("encoding", "utf-8")
            how: dict[str, Any] = {"id_column": given.get("id_column"), "like": self._trained_features()}
            graph = replace(graph, features=read_features(features, graph.nodes, encoding, has_order, **how))
        graph = family.prepare_graph(graph, options)
        return family, graph, family.graph_defaults(graph, options, given)

    def valid_edges(self, graph: Graph, options: Options) -> Graph | None:
        """Read the edges of --valid, if any, numbered as the graph numbers its nodes, less any that it has too."""
        source = options.valid if self._request.valid is None else self._request.valid
        if source is None:
            return None
        if isinstance(source, str) and source == _IN_MEMORY:
            raise OptionError("The run began with edges in memory to validate on. Give them again, as `valid`.")
        model = Embedding(graph, np.empty(0), applicable(options), {})
        edges = in_rows_of(model, true_edges_for(model, source))
        if not (known := is_seen(model, edges, slice(None))).any():
            cause = "Every edge of --valid has a node or a relation that the training edges lack."
            cure = f"Check how its columns were read: their names look like {graph.nodes.names[0]!r}."
            raise InputError(f"{cause} {cure}")
        facts, shared = Facts.of(graph, options.LEARNS_RELATIONS, inverses=False), known.copy()
        shared[known] = among(seen_part(model, edges), [graph], facts)
        if np.array_equal(shared, known):
            raise InputError("The edges of --valid are also trained on. Set some apart, as `nbgraph split` does.")
        if shared.any():
            log.info("Left %s edges out of --valid, since they are also trained on.", f"{np.count_nonzero(shared):,}")
            edges = _parted(edges, shared)[0]
        self._check_unseen(seen_part(model, edges), facts)
        return edges

    def split(self, graph: Graph, options: Options, facts: Facts) -> tuple[Graph, Graph]:
        """Return the edges to train on, and those of --holdout."""
        return split_edges(graph, options.holdout, options.seed, facts)

    def fixed(self, options: Options) -> tuple[str, ...]:
        """Return the options that the user cannot change for this run."""
        return ()

    def has_work(self, graph: Graph, options: Options, state: RunState) -> bool:
        """Record the graph's hash and the chosen options in `state`, and say whether there is anything to train."""
        state.edges, state.asked = graph_hash(graph), self._chosen()
        return True

    def start(self, plan: Plan, state: RunState) -> Start | None:
        """Log the given options that have no effect. Return initial parameters from another model, or None."""
        for name, is_idle, words in plan.options.idle():
            if is_idle and name in self.asked:
                log.info("%s %s.", flag(name), words)
        return None

    def _check_unseen(self, valid: Graph, facts: Facts) -> None:
        """Refuse edges to validate on that the run's first parameters were trained on."""

    def _chosen(self) -> dict[str, Any]:
        """Return the options that were not left to their defaults."""
        return dict(self.asked)

    def _options(self) -> dict[str, Any]:
        return self._chosen()

    def _graph(self, source: Any, given: dict[str, Any]) -> Graph:
        return graph_from(source, self._reading(source, given), given.get("method"))

    def _reading(self, source: Any, given: dict[str, Any]) -> dict[str, Any]:
        """Return the reading options. If a config gives the node types, they are not inferred from a header."""
        is_told = states_types(given.get("relations", {})) and not isinstance(source, Graph)
        return ({"bipartite": False} if is_told else {}) | self._request.reading

    def _features(self, graph: Graph) -> Features | None:
        """Return the features to use where none are given."""
        return graph.features

    def _trained_features(self) -> Features | None:
        """Return the features of the model that the run goes on from, whose columns the given ones must match."""
        return old.features if (old := self._trained_graph()) else None

    def _trained_graph(self) -> Graph | None:
        return None


class ResumedInputs(RunInputs):
    """The inputs of a run that continues the checkpoint or the model in its own folder."""

    def __init__(self, request: TrainingRequest, folder: RunFolder, entry: Entry, init: Any) -> None:
        path = folder.path
        self._entry, self._path = entry, path
        if not entry.progress:
            raise OptionError(f"{path} was imported or inferred, and cannot be resumed. Train on from it with --init.")
        had = options_of(entry.options["method"]).FORMERLY | entry.options
        asked = entry.progress.get("asked")
        # A small graph may have lowered the counts that were asked for. Asking for the same again is not a change.
        counts = {name: (asked or {}).get(name) for name in ("partitions", "slots", "device_slots")}
        given = {name: value for name, value in request.training.items() if (name, value) not in counts.items()}
        self._asked = None if asked is None else asked | request.training
        super().__init__(request._replace(training=split_options(continued(had, given))[1]))
        if init is not None and not entry.progress.get("init"):
            raise OptionError(f"The run in {path} began without --init. Leave it out, or start anew with --force.")

    def has_work(self, graph: Graph, options: Options, state: RunState) -> bool:
        """Raise unless this is the same run as the stored one, and say whether any of it is left to train."""
        path, planned, begun = self._path, self._entry.options["epochs"], state.epoch + bool(state.marks)
        state.asked = self._asked
        if graph_hash(graph) != state.edges:
            raise InputError(
                f"These are not the edges{' and features' * bool(graph.features)} that {path} was trained on, "
                "or they were read another way. Give the same ones, or start anew with --force."
            )
        if options.epochs < begun:
            raise OptionError(f"--epochs {options.epochs} is fewer than the {begun} that {path} has been through.")
        if self._entry.report["finished"] and (options.epochs <= planned or out_of_patience(state, options)):
            verify_model(path)
            log.info("%s is already finished.", path)
            return False
        log.info("Resuming %s %s epoch %d of %d.", path, "within" if state.marks else "after", begun, options.epochs)
        if options.epochs != planned:
            log.info("From here on, the rate is what it would have been in a run of %d epochs.", options.epochs)
        return True

    def split(self, graph: Graph, options: Options, facts: Facts) -> tuple[Graph, Graph]:
        """Under --init the split depended on a model that may be gone, so find it from the stored training edges."""
        if not self._entry.progress.get("init"):
            return super().split(graph, options, facts)
        return _parted(graph, among(graph, [self._stored_graph()], facts))[::-1]

    def fixed(self, options: Options) -> tuple[str, ...]:
        return tuple(declared(type(options)).keys() - CHANGEABLE)

    def start(self, plan: Plan, state: RunState) -> None:
        return None

    def _graph(self, source: Any, given: dict[str, Any]) -> Graph:
        stored, old = {}, self._stored_graph()
        if not isinstance(source, Graph):
            stored = {**({} if old.relation_names and old.nodes.type_names else implied_reading(old)), **old.reading}
        graph = graph_from(source, stored | self._reading(source, given), given["method"], like=old)
        graph = without_times(graph) if old.times is None else graph  # the run may have left a column of them unused
        new_reading = {name: value for name, value in graph.reading.items() if name not in stored}
        return replace(with_model_spellings(old, graph), reading={**old.reading, **new_reading})

    def _features(self, graph: Graph) -> Features | None:
        return self._trained_features()

    def _trained_graph(self) -> Graph:
        return self._stored_graph()

    def _stored_graph(self) -> Graph:
        check_files(stored := open_entry(self._path, self._entry, 0), "graph")
        return stored.graph


class WarmStartInputs(RunInputs):
    """The inputs of a run under `--init`, which starts from another model's parameters and options."""

    def __init__(self, request: TrainingRequest, init: Any, folder: RunFolder, prune: bool) -> None:
        """If the output `folder` holds the model, the run must lose nothing of it, unless it may `prune`."""
        if not isinstance(init, Model | str | os.PathLike):
            raise InputError(f"init must be a Model or the path of one, not this {type(init).__name__}.")
        super().__init__(request)
        self._init, self._folder, self._prune = init, folder, prune

    @property
    def memory(self) -> str | None:
        had = self._init.options.get("memory") if isinstance(self._init, Model) else stored_memory(Path(self._init))
        return self.asked.get("memory", had)

    def split(self, graph: Graph, options: Options, facts: Facts) -> tuple[Graph, Graph]:
        return _parted(graph, unseen_holdout(self._model.graph, graph, options, facts))

    def fixed(self, options: Options) -> tuple[str, ...]:
        return options.ROW_OPTIONS

    def start(self, plan: Plan, state: RunState) -> Start:
        model = vars(self).pop("_model")  # so that it is freed along with the initial parameters
        start = family_of(plan.options.method).start(model, plan)
        if not self._prune and (entry := self._folder.folder.manifest.model):
            path, init = self._folder.path, self._init
            if entry.lineage[-1] in model.lineage.ids if isinstance(init, Model) else path.samefile(init):
                check_nothing_lost(open_entry(path, entry, 0), plan.graph)
        state.init = start.counts
        super().start(plan, state)
        return start

    def _check_unseen(self, valid: Graph, facts: Facts) -> None:
        if count := np.count_nonzero(were_in(self._model.graph, valid, facts)):
            cause = f"The --init model has learned from {count:,} of the edges of --valid, so they cannot judge it."
            raise InputError(f"{cause} Give edges that it has not seen, or leave out --valid.")

    @cached_property
    def _model(self) -> Embedding:
        """The model to start from. It is opened on first use, so that the memory budget tracks its mappings."""
        model = embedding_of(self._init if isinstance(self._init, Model) else load(self._init))
        check_files(model)
        check_usable(model)
        self._folder.start_from(model)
        return model

    def _features(self, graph: Graph) -> Features | None:
        own, old = (each.headings if each else () for each in (graph.features, self._trained_features()))
        if own and old and own != old:
            raise InputError("This graph's features have other headings than the model's. Give them as `features`.")
        return graph.features

    def _trained_graph(self) -> Graph:
        return self._model.graph

    def _chosen(self) -> dict[str, Any]:
        return inherited_options(self._model, options_of(self._model.options["method"]), self.asked)

    def _options(self) -> dict[str, Any]:
        return with_warmup(self._model, options_of(self._model.options["method"]), self._chosen())

    def _graph(self, source: Any, given: dict[str, Any]) -> Graph:
        """Read the graph with the model's direction, types and display names, where it has none of its own.

        The model's settings for relations and entities are added to `given`.
        """
        old, reading = self._model.graph, self._request.reading
        if not isinstance(source, Graph):
            source, reading = read_for(self._model, source, reading), {}
        graph = with_model_type_names(self._model, graph_from(source, reading, None))
        if "directed" in old.reading and not ("directed" in graph.reading or graph.directed or graph.folded):
            graph = with_direction(graph, old.directed)
        graph = with_model_spellings(old, graph)
        given |= inherited_tables(self._model, graph, given)
        lacks_old_types = old.nodes.type_names and set(old.nodes.type_names).isdisjoint(graph.nodes.type_names)
        if lacks_old_types and not states_types(given.get("relations", {})):
            graph = with_model_spellings(old, grouped_by_type(with_model_types(self._model, graph)))
        if old.nodes.display_names is None or bool(old.nodes.type_names) != bool(graph.nodes.type_names):
            return graph
        named = with_display_names(graph.nodes, old.nodes, matching_rows(graph.nodes, old.nodes))
        return replace(graph, nodes=with_display_names(named, graph.nodes, np.arange(graph.node_count)))
