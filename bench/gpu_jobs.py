"""The work that bench/gpu.py times and bench/gpu_counts.py counts: a generated graph and options for each family."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

import nbgraph
from nbgraph.api.examples import planted_edges
from nbgraph.backends.cpu.optimizers import OPTIMIZERS, new_rows
from nbgraph.backends.device import Device
from nbgraph.features import Features
from nbgraph.methods.edges.options import EdgeOptions
from nbgraph.methods.registry import family_of, resolve
from nbgraph.training.objective import LossSums
from nbgraph.training.schedule import Stage, epochs
from nbgraph.training.shared_parameters import InPlace

COMMUNITIES, DEGREE = 50, 10


def communities(nodes: int, degree: int = DEGREE, outside: float = 0.3) -> nbgraph.Graph:
    """The node named i is in community i % COMMUNITIES."""
    return nbgraph.Graph.from_edges(*planted_edges(nodes, nodes * degree, COMMUNITIES, outside, 0))


def described(nodes: int) -> nbgraph.Graph:
    """Communities whose nodes have 64 features, which tell a little of the community."""
    graph = communities(nodes)
    values = np.random.default_rng(0).standard_normal((graph.node_count, 64), np.float32)
    values[np.arange(len(values)), community_of(graph)] += 1.5
    return replace(graph, features=Features(values, 64, np.ones(len(values), bool)))


def community_of(graph: nbgraph.Graph) -> np.ndarray:
    return np.array(list(graph.names), int) % COMMUNITIES


def clans(nodes: int) -> nbgraph.Graph:
    """Twenty nodes make a clan, and each of ten relations leads from a clan to another."""
    random, count, edges = np.random.default_rng(0), nodes // 20, nodes * DEGREE
    sources, relations = np.arange(edges) % nodes, random.integers(10, size=edges)
    targets = random.integers(20, size=edges) * count + (sources % count ^ relations) % count
    return nbgraph.Graph.from_edges(sources, targets, relations=relations)


class Job(NamedTuple):
    graph: Callable[[int], nbgraph.Graph]  # of so many nodes
    options: dict[str, Any]
    unit: str


_COMPLEX = {"method": "complex", "dim": 100, "negatives": 500, "epochs": 3, "paths": False}
JOBS = {
    "deepwalk": Job(communities, {"method": "deepwalk", "dim": 128, "walks": 4, "walk_length": 40}, "steps"),
    "complex": Job(clans, _COMPLEX | {"relation_loss": 0}, "edges"),
    "complex, by products": Job(clans, _COMPLEX | {"relation_loss": 0, "global_vector": True}, "edges"),
    "lightgcn": Job(communities, {"method": "lightgcn", "dim": 64, "epochs": 1, "paths": False}, "edges"),
    "sage": Job(described, {"method": "sage", "dim": 128, "batch_size": 512, "fanouts": "10,10", "epochs": 2}, "pairs"),
}


def first_stage() -> Stage:
    return next(each for each in next(epochs(1, 3, 1, "beta", 0)) if each.buckets)


def warm_worker(device: Device, graph: nbgraph.Graph, **given: Any) -> tuple[Callable[[range], LossSums], range]:
    """Return what trains some of an epoch's work items, and those items.

    It has trained the first already, and for an edge model so often that it has timed its kernels and chosen.
    """
    family, options = family_of(given["method"]), resolve(given | {"seed": 0, "threads": 1})
    objective = family.objective(family.prepare_graph(graph, options), options)
    workload, optimizer = objective.workload(objective.layout(1), 1), OPTIMIZERS[options.optimizer]
    tables = {name: new_rows(graph.node_count, floats, optimizer) for name, floats in objective.widths.items()}
    shared = {name: new_rows(*shape, optimizer) for name, shape in objective.shared_shapes.items()}
    objective.initialize(tables, 0)
    objective.initialize_shared(shared)
    tables = {name: device.put(rows) for name, rows in tables.items()}
    in_place, stage = InPlace(device, shared, tables), first_stage()
    in_place.fetch()
    learner = workload.learner(device, tables, in_place)
    learner.begin(0, stage, {0: 0})
    work = partial(learner.new_worker(), rate_share=1.0)
    for _ in range(2 if isinstance(options, EdgeOptions) else 1):
        work(range(1))
    return work, range(workload.count_items(0, stage))
