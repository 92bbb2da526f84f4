"""Carrying out a plan: train, finish the vectors, and store them."""

import gc
from contextlib import closing, nullcontext
from dataclasses import replace
from functools import partial
from typing import Any

from nbgraph.model import Embedding
from nbgraph.tables import RESIDENT, Tables, copy_arrays, like
from nbgraph.training.cluster.driver import Cluster
from nbgraph.training.driver import run_epochs
from nbgraph.training.objective import Start
from nbgraph.training.output import RunFolder
from nbgraph.training.plan import Plan
from nbgraph.training.progress import showing_progress
from nbgraph.training.reporting import announce, describe
from nbgraph.training.state import RunState
from nbgraph.training.warnings import warn_of_heavy_edges, warn_of_no_gain

_WORTH_COLLECTING = 30e6  # bytes: a collection takes longer than a small run does


def carry_out(
    plan: Plan, state: RunState, start: Start | None, output: RunFolder, client: Any, verbose: bool
) -> Embedding:
    """Train, finish and store a model. `client` is Dask's, if a cluster trains."""
    _check_disk(plan, output)
    announce(plan)
    warn_of_heavy_edges(plan)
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
    elif plan.options.partitions > 1:
        tables = _apart_from_files(tables)
        gc.collect()
    warn_of_no_gain(plan, state)
    vectors = arrays.pop("vectors")
    return replace(describe(plan, state, True), vectors=vectors, tables=tables, shared={**shared, **arrays})


def _apart_from_files(tables: Tables) -> Tables:
    """Copy the partitions out of a folder that is to be removed. NFS and Windows keep any file that is mapped."""
    parts, share = [tables.parts[RESIDENT]], 1 / 128 / len(tables.parts)
    for part in tables.parts[1:]:
        parts.append(like(part, share))
        copy_arrays(part, parts[-1])
    return Tables(tables.layout, parts)


def _check_disk(plan: Plan, output: RunFolder) -> None:
    options = plan.options
    if not output.entry and (output.kept or options.partitions > 1):
        versions = 2 if options.partitions > 1 and output.kept and options.epochs > 1 else 1
        output.folder.check_space(versions * plan.placement.table_bytes + 4 * plan.graph.node_count * options.dim)
