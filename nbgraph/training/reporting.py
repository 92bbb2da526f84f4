"""What a run says of itself: its plan at the start, and its report at each commit."""

from dataclasses import asdict, replace
from typing import Any

import numpy as np

from nbgraph.graph import summary
from nbgraph.model import Embedding
from nbgraph.options.resolve import applicable
from nbgraph.system.console import log
from nbgraph.system.machine import size_text
from nbgraph.tables import Tables
from nbgraph.training.objective import Tally
from nbgraph.training.plan import Plan
from nbgraph.training.state import RunState
from nbgraph.training.validation import kept_epoch


def announce(plan: Plan) -> None:
    options, placement, objective = plan.options, plan.placement, plan.objective
    rows, shared = plan.graph.node_count, objective.needs(options.partitions).shared_parameters
    parameters = rows * sum(objective.widths.values()) + shared
    sizes = f"{parameters:,}", size_text(placement.buffer_bytes + placement.other_bytes)
    log.info("Training %s on %s: %s parameters, about %s of memory.", options.method, _where(plan), *sizes)
    if options.partitions > 1:
        many, on_gpu = options.trainers > 1 or options.cluster, not plan.device.on_host and options.device_slots
        held = f"{options.slots} {'with each trainer' if many else 'in memory at once'}"
        held += f", {on_gpu} of them on the GPU" if on_gpu else ""
        layout = size_text(placement.table_bytes), options.partitions, held, options.sweeps
        log.info("The %s of tables are in %d partitions, %s; sweeps an epoch: %d.", *layout)


def _where(plan: Plan) -> str:
    options = plan.options
    if options.cluster:
        return f"the cluster {options.cluster}"
    if not plan.device.on_host:
        return f"{plan.device_name} ({', '.join(dict.fromkeys(device.model for device in plan.devices))})"
    threads = f"{options.threads} thread{'s' * (options.threads > 1)}"
    return threads if options.trainers == 1 else f"{options.trainers} trainers of {threads}"


def describe(plan: Plan, state: RunState, finished: bool) -> Embedding:
    """Return the model as its manifest describes it, with no arrays yet."""
    options, graph = plan.options, plan.graph
    report: dict[str, Any] = {
        **summary(graph),
        "edges": graph.edge_count + (plan.held_out.edge_count if plan.held_out and options.holdout else 0),
        "method": options.method,
        "seed": options.seed,
        "device": ", ".join(sorted(state.remote_devices)) or plan.device_name,
        "finished": finished,
        "samples": sum(epoch["count"] for epoch in state.by_epoch) + sum(state.marks, Tally()).samples,
        "loss": state.curve,
        "by_epoch": state.by_epoch,
        "partitions": options.partitions,
        "swaps": state.traffic.swaps,
        "bytes_moved": state.traffic.bytes_moved,
        "buckets_by_trainer": state.by_trainer + [0] * (options.trainers - len(state.by_trainer)),
        "seconds": state.seconds | {"wait": state.traffic.waited},
        **({} if state.asked is None else {"asked": sorted(state.asked)}),
        **({"init": state.init} if state.init else {}),
        **({"holdout": state.holdout[kept_epoch(state.holdout, options)]} if state.holdout else {}),
    }
    tables = Tables(replace(plan.layout, deal=state.deal), ())
    return Embedding(graph, np.empty(0), applicable(options), report, tables, progress=asdict(state))
