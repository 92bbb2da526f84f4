"""A whole training run: `plan_run` plans it, and `train_and_store` trains, computes the vectors and stores them."""

import gc
from collections.abc import Callable, Collection
from contextlib import closing, nullcontext
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from nbgraph.backends.cpu.device import Cpu
from nbgraph.backends.device import Device
from nbgraph.errors import DeviceError, OptionError
from nbgraph.graph import Graph, with_unused
from nbgraph.metrics.holdout import Facts
from nbgraph.model import Embedding
from nbgraph.options.training import Options
from nbgraph.system.blocks import row_blocks
from nbgraph.system.budget import parse_size
from nbgraph.system.console import log
from nbgraph.tables import RESIDENT, Tables, copy_arrays, like
from nbgraph.training.checkpoints import RunFolder, RunState
from nbgraph.training.cluster.driver import Cluster
from nbgraph.training.devices import choose_devices, fall_back
from nbgraph.training.loop import run_epochs
from nbgraph.training.objective import Method, Start
from nbgraph.training.plan import Plan, place
from nbgraph.training.progress import announce, describe, showing_progress
from nbgraph.training.ranker_fit import RankerFit

_WORTH_COLLECTING = 30e6  # bytes; below it, garbage collection would take longer than the run
# Warn if the heaviest 1% of the edges, or at most 10,000, have 90% of the weight; in a graph of 5 edges or more.
_FEW, _MOST_FEW, _NEARLY_ALL, _FEWEST_EDGES = 0.01, 10_000, 0.9, 5

Split = Callable[[Graph, Options, Facts], tuple[Graph, Graph]]  # parts a graph into edges to train and to validate on


def plan_run(
    family: Method,
    graph: Graph,
    options: Options,
    state: RunState,
    valid: Graph | None,
    split: Split,
    fixed: Collection[str],
) -> Plan:
    """Choose the held-out edges, devices and partitions, or raise. A resumed run gets the same ones as before.

    `fixed` names the options that the user cannot change for this run.
    """
    total, held_out = graph.edge_count, valid
    resumed = bool(state.buckets or state.marks)
    if options.holdout:
        facts = Facts.of(graph, options.LEARNS_RELATIONS, inverses=state.asked is not None)
        graph, held_out = split(graph, options, facts)
        graph = with_unused(graph, held_out)
        log.info("Set %s of %s edges aside to validate on.", f"{held_out.edge_count:,}", f"{total:,}")
    options = options if resumed else _without_empty_partitions(options, graph.node_count)
    objective = family.objective(graph, options)
    if getattr(options, "horizon", None) and not (objective.fits_ranker and graph.times is not None):
        cause = "--horizon says what the ranker is to predict from the edges' times"
        raise OptionError(f"{cause}, so it needs a --time-column, and does not go with --no-paths.")

    def plan_on(*devices: Device) -> Plan:
        gpu_bytes = min((device.table_bytes for device in devices if not device.on_host), default=None)
        if options.cluster and options.device_memory:
            gpu_bytes = parse_size(options.device_memory, "--device-memory") / 2
        placed, placement = place(objective, options, gpu_bytes, resumed, fixed)
        return Plan(family, graph, placed, objective, devices, placement, held_out)

    devices = [] if options.cluster else choose_devices(family, options)
    try:
        return plan_on(*devices)
    except DeviceError as error:
        fall_back(options, error)
        return plan_on(Cpu())


def _without_empty_partitions(options: Options, nodes: int) -> Options:
    most = max(nodes, 2 * options.trainers)
    if (options.partitions or 0) <= most:
        return options
    log.info("Using %d partitions, not %d, since there are only %d nodes.", most, options.partitions, nodes)
    slots, device_slots = (count and min(count, most) for count in (options.slots, options.device_slots))
    return replace(options, partitions=most, slots=slots, device_slots=device_slots)


def train_and_store(
    plan: Plan, state: RunState, start: Start | None, output: RunFolder, client: Any, verbose: bool
) -> Embedding:
    """Train, compute the final vectors, and store the model if it is kept. `client` is Dask's, or None."""
    _check_disk(plan, output)
    announce(plan)
    _warn_of_heavy_edges(plan)
    with state.phase("prepare"):
        cluster = Cluster(client, plan, output, state) if client else None
    progress = partial(showing_progress, plan.objective.unit, verbose)
    ranker, trainers = (
        RankerFit(plan, state) if plan.objective.fits_ranker else None,
        cluster.start if cluster else None,
    )
    with closing(cluster) if cluster else nullcontext():
        tables, shared, best = run_epochs(plan, state, start, output, trainers, progress, ranker)
    freed = plan.placement.buffer_bytes * output.kept
    if freed > _WORTH_COLLECTING:
        gc.collect()
    with state.phase("refine"):
        arrays = dict(best or plan.finish(tables, shared, plan.placement.spare_bytes + freed))
    arrays |= ranker.finish(arrays) if ranker else {}
    if output.kept:
        with state.phase("save"):
            output.save_model(describe(plan, state, finished=True), arrays)
    elif plan.options.partitions > 1:
        tables = _copied_from_files(tables)
        gc.collect()
    _warn_of_no_gain(plan, state)
    vectors = arrays.pop("vectors")
    return replace(describe(plan, state, finished=True), vectors=vectors, tables=tables, shared={**shared, **arrays})


def _copied_from_files(tables: Tables) -> Tables:
    """Copy mapped partitions out of a temporary folder, since NFS and Windows cannot remove a file that is mapped."""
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


def _warn_of_heavy_edges(plan: Plan) -> None:
    weights = plan.graph.weights
    if weights is None or len(weights) < _FEWEST_EDGES or plan.objective.damps_weights:
        return
    few, heaviest, total = max(1, min(_MOST_FEW, int(_FEW * len(weights)))), np.empty(0), 0.0
    for part in row_blocks(weights):
        heaviest, total = np.sort(np.append(heaviest, weights[part]))[-few:], total + weights[part].sum(dtype=float)
    shares = np.cumsum(heaviest[::-1]) / total
    if shares[-1] >= _NEARLY_ALL:
        count = int(np.argmax(shares >= _NEARLY_ALL)) + 1
        log.warning(
            f"Warning: just {count:,} of the {len(weights):,} edges hold{'s' * (count == 1)} {shares[count - 1]:.0%} "
            f"of the weight, so little will be learned from the rest. The heaviest weighs {heaviest[-1]:g}. "
            "Correct it, take logarithms, or pass --weight-column none."
        )


def _warn_of_no_gain(plan: Plan, state: RunState) -> None:
    """Warn if the last loss is no lower than the first, or than an untrained model's.

    The second test catches a learning rate so high that the first loss measured is already ruined.
    """
    if not state.curve:
        return
    began = min(plan.objective.untrained_loss, state.curve[0] if len(state.curve) > 1 and not state.init else np.inf)
    if state.curve[-1] >= began:
        log.warning(
            f"Warning: training ended no better than it began: the loss went from {began:.4g} to "
            f"{state.curve[-1]:.4g}. The vectors may be of no use. Try a lower --lr than {plan.options.lr:g} or, "
            "if that is low, more --epochs."
        )
