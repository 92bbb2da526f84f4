"""`nbgraph.train`, and the random walks that `nbgraph walk` prints."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from nbgraph.api.graphs import PathLike, graph_from
from nbgraph.api.model import Model, load
from nbgraph.api.training_inputs import TrainingRequest, inputs_of
from nbgraph.errors import OptionError
from nbgraph.graph import Graph
from nbgraph.methods.registry import (
    FOR_PLAIN_GRAPHS,
    all_options,
    family_of,
    resolve,
    split_options,
    with_implied_method,
)
from nbgraph.options.declarations import declared, list_options
from nbgraph.options.reading import ReadingOptions
from nbgraph.store.folder import ModelFolder
from nbgraph.store.model import open_model
from nbgraph.system.budget import in_memory, memory_budget
from nbgraph.system.console import showing_notes
from nbgraph.system.machine import usable_cores
from nbgraph.system.parallel import using_threads
from nbgraph.training.checkpoints import RunFolder, RunState
from nbgraph.training.cluster.connection import cluster_client
from nbgraph.training.run import plan_run, train_and_store


def train(
    graph: Any,
    *,
    output: PathLike | None = None,
    force: bool = False,
    resume: bool = False,
    init: Model | PathLike | None = None,
    prune: bool = False,
    config: PathLike | None = None,
    verbose: bool = False,
    **options: Any,
) -> Model:
    """Learn a vector for each node, and return the `Model`.

    Args:
        graph: A `Graph`, or whatever `read_graph` takes: paths, frames, an `edge_index`, a list of pairs and so on.
        output: A folder to store the model in. The run then writes checkpoints there, and needs less memory.
        force: Replace a model that is in `output`, once the new one is whole.
        resume: Go on from the checkpoint in `output`, if it has one.
        init: A model, or its folder, to start from. Its options are then the defaults.
        prune: In replacing the `init` model, by `output` or a later `save`, agree to lose those of its nodes, and of
            the edges that `update` added to it, that `graph` lacks.
        config: A TOML file of options, which `options` override.
        verbose: Show notes and progress on standard error.
        options: The flags of `nbgraph train`, with underscores. Besides what the flags take, `cluster` takes a
            `distributed.Client`, which is left open; `features` takes arrays; and `relations` and `entities` take a
            config's tables as dicts.

    Example:
        >>> nbgraph.train(graph, dim=32, seed=0).vectors.shape
        (5, 32)
    """
    return train_as(TrainingRequest.of(options, config), graph, output, force, resume, init, verbose, prune=prune)


list_options(train, all_options() | declared(ReadingOptions))


def train_as(
    request: TrainingRequest,
    graph: Any,
    output: PathLike | None = None,
    force: bool = False,
    resume: bool = False,
    init: Model | PathLike | None = None,
    verbose: bool = False,
    watch: Callable[[float, float], None] | None = None,
    prune: bool = False,
) -> Model:
    """Train as `train` does, with options that are already checked. `Plan.watch` describes `watch`."""
    with showing_notes() if verbose else nullcontext(), _run_folder(output, force, resume) as folder:
        inputs = inputs_of(request, folder, init, prune)
        state = RunState.from_entry(folder.entry)
        scratch = folder.path if folder.kept else None
        threads = using_threads(inputs.asked.get("threads") or usable_cores())
        with memory_budget(inputs.memory, scratch), threads, cluster_client(inputs.asked, request.client) as client:
            with state.phase("read"):
                family, edges, options = inputs.read(graph)
                if not inputs.has_work(edges, options, state):
                    return load(folder.path)
                valid = inputs.valid_edges(edges, options)
            with state.phase("prepare"):
                plan = plan_run(family, edges, options, state, valid, inputs.split, inputs.fixed(options))
                plan = replace(plan, watch=watch)
                start = inputs.start(plan, state)
            trained = train_and_store(plan, state, start, folder, client, verbose)
    unpruned = () if prune else folder.parent.ids
    if output is not None:
        stored = open_model(folder.path, just_written=True)
        return Model(replace(stored, report=trained.report, lineage=stored.lineage._replace(unpruned=unpruned)))
    vectors, trained = trained.vectors, replace(trained, lineage=folder.parent.child()._replace(unpruned=unpruned))
    return Model(replace(trained, vectors=np.ascontiguousarray(vectors) if in_memory(vectors) else vectors))


@contextmanager
def _run_folder(output: PathLike | None, force: bool, resume: bool) -> Iterator[RunFolder]:
    """Lock the output folder for the run. With no output, use a temporary folder, which holds any partitions."""
    if resume and (force or output is None):
        raise OptionError("--resume continues the run in a folder. Give it an output, and leave out --force.")
    place = TemporaryDirectory(ignore_cleanup_errors=True) if output is None else nullcontext(os.fspath(output))
    with place as path, ModelFolder(Path(path), force, resume) as folder:
        run = RunFolder(folder, output is not None, resume)
        try:
            yield run
        finally:
            run.wait()


def first_epoch_walks(source: Any, **options: Any) -> tuple[Graph, Iterator[list[int]]]:
    """Read a graph, and return it with the walks of training's first epoch, each a list of node rows."""
    reading, walking = split_options(options)
    resolved = resolve({"method": FOR_PLAIN_GRAPHS, **with_implied_method(walking)})
    walkers = all_options()["walks"].methods
    if resolved.method not in walkers:
        raise OptionError(f"{resolved.method} makes no walks. Use --method {' or '.join(walkers)}.")
    graph = graph_from(source, reading, resolved.method)
    return graph, family_of(resolved.method).walks(graph, resolved)
