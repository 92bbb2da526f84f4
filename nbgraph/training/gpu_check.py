"""A quick check that a GPU's kernels give what the CPU's do, before `--device auto` trusts them with a run."""

from dataclasses import asdict, replace
from typing import Any

import numpy as np

from nbgraph.cpu.adjacency import build_adjacency
from nbgraph.cpu.device import Cpu
from nbgraph.cpu.memory import padded
from nbgraph.cpu.optimizers import OPTIMIZERS, Rows, new_rows
from nbgraph.devices.gpus import Device
from nbgraph.errors import DeviceError
from nbgraph.features import Features
from nbgraph.graph import Graph
from nbgraph.methods.walks.refinement import refine
from nbgraph.objectives.kinds import new_objective
from nbgraph.options.resolve import resolve
from nbgraph.options.training import WALK_METHODS, Options
from nbgraph.training import schedule
from nbgraph.training.objective import Tally
from nbgraph.training.rows.shards import InPlace

_NODES, _EDGES, _DIM = 40, 120, 20
_RATE = 2.0**-12  # so small that the order of the steps does not matter
_TOLERANCE = 0.05  # of the largest change; tensor cores round, and a few hinges may fall the other way
_KEPT = ("method", "p", "q", "order", "operator", "comparator", "bias", "loss", "reciprocal", "n3", "sampler")


def check_against_cpu(gpu: Device, options: Options) -> None:
    """Both train an epoch of the same kind of model on a tiny graph, from the same rows and with the same draws."""
    small = {"dim": _DIM, "epochs": 1, "seed": 0, "threads": 1, "optimizer": "sgd", "lr": _RATE, "negatives": 4}
    if options.method == "sage":
        small["fanouts"] = "2,2"  # few draws, since rounding could tip one of PASS's the other way
    else:
        small |= {"walks": 1, "walk_length": 12} if options.method in WALK_METHODS else {"relation_lr": _RATE}
    kept = {name: value for name, value in asdict(options).items() if name in _KEPT}
    trial = replace(resolve({"method": options.method, **small}, _NODES, _EDGES), **kept)
    sources, targets, relations = np.random.default_rng(0).integers([[_NODES], [_NODES], [3]], size=(3, _EDGES))
    graph = Graph.from_edges(sources, targets, 1 + relations, relations)
    features = np.random.default_rng(0).random((graph.node_count, _DIM), np.float32)
    graph = replace(graph, features=Features(features, _DIM, np.ones(len(features), bool)))
    expected = _outcome(Cpu(), graph, trial)
    try:
        found = _outcome(gpu, graph, trial)
    except Exception as error:  # CuPy raises many kinds, with no common base
        raise DeviceError(f"Its kernels failed a check: {error}") from error
    for name, values in expected.items():
        if not np.all(np.abs(found[name] - values) <= _TOLERANCE * np.abs(values).max(initial=0)):
            raise DeviceError(f"Its kernels failed a check: they disagree with the CPU's on {name}.")


def _outcome(device: Device, graph: Graph, options: Options) -> dict[str, Any]:
    objective, random = new_objective(graph, options), np.random.default_rng(1)
    objective.prepare(objective.layout(1), 1)

    def some(count: int, floats: int) -> Rows:
        rows = new_rows(count, floats, OPTIMIZERS["sgd"])
        values = rows.values.reshape(-1, min(padded(floats), padded(_DIM)))[:, : min(floats, _DIM)]
        values[:] = random.normal(scale=0.4, size=values.shape)
        return rows

    first = {name: some(graph.node_count, floats) for name, floats in objective.widths.items()}
    tables = {
        name: new_rows(graph.node_count, rows.floats, rows.optimizer, device.zeros) for name, rows in first.items()
    }
    shared = InPlace(device, {name: some(*shape) for name, shape in objective.shared_shapes.items()}, tables)
    shared.fetch()
    for name, rows in first.items():
        device.copy(tables[name].values, rows.values)
    moving = {**shared.rows, **tables}
    before = {name: device.get(rows.values).copy() for name, rows in moving.items()}
    stage, learner = next(schedule.epochs(1, 0, 1, "beta", 0))[-1], objective.learner(device, tables, shared)
    learner.begin(0, stage, {0: 0})
    worker = learner.new_worker()
    tally = sum((worker(range(item, item + 1), 1.0) for item in range(objective.count_items(0, stage))), Tally())
    outcome: dict[str, Any] = {name: device.get(rows.values) - before[name] for name, rows in moving.items()}
    if options.method in WALK_METHODS:
        vectors = some(graph.node_count, _DIM).values
        refine(vectors, _DIM, build_adjacency(graph, False), 1, device, lines=1, threads=1)
        outcome["refinement"] = vectors @ vectors.T
    return {"the loss": np.array(tally.loss), **outcome}
