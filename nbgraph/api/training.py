"""`nbgraph.train`."""

import hashlib
import math
import os
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from nbgraph.api.model import Model, as_model, load
from nbgraph.api.origin import Origin
from nbgraph.api.reading import PathLike, read_graph
from nbgraph.devices.gpus import check_present
from nbgraph.errors import InputError, OptionError
from nbgraph.features import Features
from nbgraph.graph import Graph, with_direction
from nbgraph.io.nodes.features import read_features
from nbgraph.methods.edges.bags import as_trained
from nbgraph.model import Embedding
from nbgraph.options.declare import flag
from nbgraph.options.resolve import continued, gpu_numbers, idle_options, read_config, resolve, split
from nbgraph.options.training import Options
from nbgraph.store.folder import ModelFolder
from nbgraph.store.graph import check_edges
from nbgraph.store.manifest import Entry
from nbgraph.store.model import open_entry
from nbgraph.system.blocks import paced
from nbgraph.system.budget import in_memory, limited
from nbgraph.system.console import log, showing_notes
from nbgraph.training.cluster.connecting import connected
from nbgraph.training.run import Run
from nbgraph.training.state import RunState
from nbgraph.training.validation import out_of_patience


def train(
    graph: Graph | PathLike | list[PathLike],
    *,
    output: PathLike | None = None,
    force: bool = False,
    resume: bool = False,
    init: Model | PathLike | None = None,
    config: PathLike | None = None,
    verbose: bool = False,
    **options: Any,
) -> Model:
    """Learn a vector for each node of a graph, or of the edge lists at these paths.

    `options` are those of `nbgraph train --help`, with underscores; they override any in the TOML file `config`.
    With `output` the model is stored there, with checkpoints from which `resume` goes on. `verbose` shows notes and
    progress on standard error. `cluster` may be a `distributed.Client`, which is left open. `init` is a model to start
    from, whose options are then the defaults.
    """
    client = options["cluster"] if hasattr(options.get("cluster"), "scheduler_info") else None
    options |= {"cluster": client.scheduler.address} if client else {}
    given = {name: value for name, value in options.items() if value is not None or config is None}
    given = {**(read_config(Path(config)) if config else {}), **given}
    if (features := given.get("features")) is not None:  # a model's options note only where they came from
        given["features"] = os.fspath(features) if isinstance(features, str | os.PathLike) else "(in memory)"
    reading, training = split(given)
    if resume and (force or output is None):
        raise OptionError("--resume continues the run in a folder. Give it an output, and leave out --force.")
    with ExitStack() as stack:
        if verbose:
            stack.enter_context(showing_notes())
        path = Path(stack.enter_context(tempfile.TemporaryDirectory()) if output is None else output)
        folder = stack.enter_context(ModelFolder(path, force, resume))
        entry = (folder.manifest.checkpoint or folder.manifest.model) if resume else None
        if entry and not entry.progress:
            raise OptionError(f"{path} was imported or inferred, and cannot be resumed. Train on from it with --init.")
        if entry:
            training = split(continued(entry.options, training))[1]
        if training.get("cluster") == "none":
            del training["cluster"]
        if entry and init is not None and not entry.progress.get("init"):
            raise OptionError(f"The run in {path} began without --init. Leave it out, or start anew with --force.")
        origin = None if init is None or entry else Origin(init)
        stack.enter_context(limited(training.get("memory", origin.memory if origin else None), path))
        if "cluster" in training:
            client = stack.enter_context(_joined(training, client))
        trained = _train(graph, features, reading, training, folder, entry, origin, output is not None, verbose, client)
    if output is None:
        assert trained
        vectors = trained.vectors
        return as_model(replace(trained, vectors=np.ascontiguousarray(vectors) if in_memory(vectors) else vectors))
    model = load(output)
    return model if trained is None else replace(model, report=trained.report)


@contextmanager
def _joined(training: dict[str, Any], client: Any) -> Iterator[Any]:
    """A client of the cluster. Its workers, as they now are, settle the trainers and threads that were not given."""
    local = training["cluster"] == "local"
    wanted = training.get("trainers", max(1, len(gpu_numbers(training.get("device", "auto")))))
    with connected(training["cluster"], wanted, client) as client:
        if not local and (threads := client.nthreads().values()):
            training.setdefault("trainers", max(1, min(len(threads), training.get("partitions", 256) // 2)))
            training.setdefault("threads", min(threads))
        yield client


def _train(
    source: Any,
    features: Any,
    reading: dict[str, Any],
    training: dict[str, Any],
    folder: ModelFolder,
    entry: Entry | None,
    origin: Origin | None,
    kept: bool,
    verbose: bool,
    client: Any,
) -> Embedding | None:
    """None if there was nothing left to do."""
    asked = training
    if origin:
        training = origin.options(asked)
    if features is not None:
        training.setdefault("method", "sage")
    if "method" in training:
        resolve(training)  # refuses bad options before a long read
    for number in () if "cluster" in training else gpu_numbers(training.get("device", "auto")):
        check_present(number)
    start = time.perf_counter()
    if entry and not isinstance(source, Graph):
        reading = {**open_entry(folder.path, entry, 0).graph.reading, **reading}
    if origin and not isinstance(source, Graph):
        graph = graph_from(origin.read(source, reading), {}, None)
    else:
        graph = graph_from(source, reading, training.get("method"))
    if origin:
        graph, training = origin.adapt(graph, training)
    training.setdefault("method", "deepwalk" if graph.relations is None else "complex")
    options = resolve(training, graph.node_count, graph.edge_count)
    graph = as_trained(graph, options)
    stored = open_entry(folder.path, entry, 0).graph if entry else graph
    graph = replace(graph, features=_features_for(graph, options, features, isinstance(source, Graph), stored))
    fingerprint, earlier = _fingerprint(graph), None
    state = RunState.from_json(entry.progress) if entry else RunState(fingerprint)
    if entry:
        if not _goes_on(entry, state, fingerprint, options, folder):
            return None
        earlier = open_entry(folder.path, entry, math.inf)
    state.seconds["read"] = state.seconds.get("read", 0) + time.perf_counter() - start
    with state.phase("prepare"):
        run = Run(graph, options, state, folder, kept, client)
        if origin:
            run.start, state.init = origin.start(graph, run.options)
    for note in () if entry else idle_options(asked, run.options):
        log.info("%s", note)
    return run.run(earlier, entry.files if entry else {}, verbose)


def _features_for(graph: Graph, options: Options, source: Any, order_is_known: bool, stored: Graph) -> Features | None:
    """Those given; or else those that a resumed run, or a model's graph, has `stored`."""
    if options.method != "sage":
        return None
    if source is not None:
        return read_features(source, graph.nodes, graph.reading.get("encoding", "utf-8"), order_is_known)
    if stored.features is None:
        raise OptionError("sage learns from the nodes' features. Give --features FILE, or use another --method.")
    return stored.features


def _goes_on(entry: Entry, state: RunState, fingerprint: str, options: Options, folder: ModelFolder) -> bool:
    """Whether a resumed run has work left. One that would not be the same run is refused."""
    planned, begun = entry.options["epochs"], state.epoch + bool(state.marks)
    if fingerprint != state.edges:
        raise InputError(
            f"These are not the edges{' and features' * (options.method == 'sage')} that {folder.path} was trained on, "
            "or they were read another way. "
            "Give the same ones, or start anew with --force."
        )
    if options.epochs < begun:
        raise OptionError(f"--epochs {options.epochs} is fewer than the {begun} that {folder.path} has been through.")
    if entry.report["finished"] and (options.epochs <= planned or out_of_patience(state.holdout, options)):
        log.info("%s is already finished.", folder.path)
        return False
    log.info("Resuming %s after %d of %d epochs.", folder.path, state.epoch, options.epochs)
    if options.epochs != planned:
        log.info("From here on, the rate is what it would have been in a run of %d epochs.", options.epochs)
    return True


def _fingerprint(graph: Graph) -> str:
    nodes = graph.nodes
    digest = hashlib.sha256(repr((graph.directed, graph.relation_names, nodes.type_names)).encode())
    names = nodes.names.data, nodes.names.offsets, nodes.type_ids
    features = graph.features.arrays().values() if graph.features else ()
    for array in (*names, graph.sources, graph.targets, graph.weights, graph.relations, *features):
        for block in () if array is None else paced(array):
            digest.update(np.ascontiguousarray(np.asarray(array)[block]).data)
    return digest.hexdigest()


def graph_from(source: Any, reading: Mapping[str, Any], method: str | None) -> Graph:
    """A graph that is safe to hand to the kernels."""
    if isinstance(source, Graph):
        for name in reading.keys() - {"directed"}:
            raise OptionError(f"{flag(name)} applies to reading a file, and this graph is already in memory.")
        graph = with_direction(source, reading["directed"]) if reading else source
    elif all(
        isinstance(path, str | os.PathLike) for path in (source if isinstance(source, list | tuple) else [source])
    ):
        graph = read_graph(source, method=method, **reading)
    else:
        raise InputError(
            f"Expected a Graph or a path, not this {type(source).__name__}. "
            "Make a graph with Graph.from_edges, Graph.from_scipy or Graph.from_networkx."
        )
    check_edges(graph)
    return graph
