"""Carrying out a plan: train, finish the vectors, and store them."""

import gc
from contextlib import closing, nullcontext
from dataclasses import replace
from functools import partial
from typing import Any

from nbgraph.model import Embedding
from nbgraph.training.cluster.driver import Cluster
from nbgraph.training.driver import run_epochs
from nbgraph.training.objective import Start
from nbgraph.training.output import RunFolder
from nbgraph.training.plan import Plan
from nbgraph.training.progress import showing_progress
from nbgraph.training.reporting import announce, describe
from nbgraph.training.state import RunState

_WORTH_COLLECTING = 30e6  # bytes: a collection takes longer than a small run does


def carry_out(
    plan: Plan, state: RunState, start: Start | None, output: RunFolder, client: Any, verbose: bool
) -> Embedding:
    """Train, finish and store a model. `client` is Dask's, if a cluster trains."""
    _check_disk(plan, output)
    announce(plan)
    with state.phase("prepare"):
        cluster = Cluster(client, plan, output, state) if client else None
    progress = partial(showing_progress, plan.objective.unit, verbose)
    with closing(cluster) if cluster else nullcontext():
        tables, shared, best = run_epochs(plan, state, start, output, cluster.start if cluster else None, progress)
    freed = plan.placement.buffer_bytes * output.kept
    if freed > _WORTH_COLLECTING:
        gc.collect()
    with state.phase("refine"):
        arrays = dict(best or plan.finish(tables, shared, plan.placement.spare_bytes + freed))
    if output.kept:
        with state.phase("save"):
            output.save_model(partial(describe, plan, state, True), arrays)
    vectors = arrays.pop("vectors")
    return replace(describe(plan, state, True), vectors=vectors, tables=tables, shared={**shared, **arrays})


def _check_disk(plan: Plan, output: RunFolder) -> None:
    options = plan.options
    if not output.entry and (output.kept or options.partitions > 1):
        versions = 2 if options.partitions > 1 and output.kept and options.epochs > 1 else 1
        output.folder.check_space(versions * plan.placement.table_bytes + 4 * plan.graph.node_count * options.dim)
