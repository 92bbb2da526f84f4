"""Nodes' vectors from a trained network. Nothing is sampled: each layer takes the mean over all neighbours."""

from contextlib import suppress
from typing import Any

import numpy as np

from nbgraph.backends.cpu.adjacency import Adjacency, incoming_adjacency
from nbgraph.backends.cpu.device import Cpu
from nbgraph.backends.cpu.memory import padded
from nbgraph.backends.cpu.neighbors import ALL, DISTINCT, NeighborSampler, Sample
from nbgraph.backends.cpu.sparse import Mean
from nbgraph.backends.device import Device
from nbgraph.errors import DeviceError, InputError
from nbgraph.features import Sparse
from nbgraph.graph import Graph
from nbgraph.methods.sage.architecture import OWN_AXES, OWN_DIRECTIONS, OWN_WEIGHT, SHARPNESS, SLOPE, Shape, scaled
from nbgraph.methods.sage.cpu import SageKernels
from nbgraph.methods.sage.network import pattern_of, project
from nbgraph.methods.sage.options import SageOptions
from nbgraph.methods.sage.own import add_own
from nbgraph.store.graph import check_edges
from nbgraph.tables import Arrays


def sage_vectors(
    graph: Graph, options: SageOptions, learned: Arrays, rows: np.ndarray | None = None, device: Device | None = None
) -> np.ndarray:
    """Compute the vectors of all nodes of a graph with features, or of some `rows`. `learned` is a model's `shared`.

    Given `rows`, only the nodes within the network's hops of them are visited.
    """
    check_edges(graph)
    weights, scaling = learned["network"], learned["feature_scaling"]
    if graph.features is None or graph.features.width != scaling.shape[1]:
        had, found = scaling.shape[1], graph.features.width if graph.features else 0
        raise InputError(f"The model was trained on {had:,} features a node, and these nodes have {found:,}.")
    shape = Shape.of(options, graph.features.width)
    count = len(learned.get(OWN_DIRECTIONS, ()))
    own = [learned[name].shape for name in (OWN_AXES, OWN_DIRECTIONS) if name in learned]
    if weights.shape != (sum(shape.heights), shape.dim) or own not in (
        [],
        [(shape.width + 1, count), (count, shape.dim)],
    ):
        raise InputError("The model is damaged: its network does not have the shape that its options give.")
    if rows is not None:
        rows = np.arange(graph.node_count, dtype=np.int32)[rows]  # NumPy checks what the kernels would not
    inputs, vectors = scaled(graph.features, scaling), None
    given = shape, weights, incoming_adjacency(graph), inputs, rows
    if device and not device.on_host:
        with suppress(DeviceError):  # if the GPU has no room for two layers of every node, use the CPU
            vectors = _embed(device, *given)
    vectors = _embed(Cpu(), *given) if vectors is None else vectors
    add_own(vectors, inputs, rows, learned)
    return vectors


def _embed(
    device: Device, shape: Shape, weights: np.ndarray, incoming: Adjacency, inputs: Any, rows: np.ndarray | None
) -> np.ndarray:
    hops = _whole_graph(incoming, shape) if rows is None else _around(rows, incoming, shape)
    kernels = device.version_of(SageKernels)()
    table = device.zeros(len(weights), padded(shape.dim))
    device.copy(table, np.pad(weights, [(0, 0), (0, table.shape[1] - weights.shape[1])]))
    (first, *later), policy = shape.split(table)
    # Each hop's nodes begin with those of the hop before, so the last one's serve them all.
    nodes, starts = device.put(hops[-1][0].nodes), device.put(incoming.offsets)
    projected, mixed = (device.zeros(len(nodes), table.shape[1]) for _ in range(2))
    factors, features, means = device.zeros(len(nodes)), device.put(inputs), []
    if shape.sampler == "pass":
        project(device, features, nodes, policy, projected)
        kernels.dense.normalize_rows(projected, factors)
    for number, (sample, values) in enumerate(hops):
        if not number or sample is not hops[number - 1][0]:
            if shape.sampler == "pass":
                matrix = _chances(device, kernels, device.put(sample), projected)
            else:
                matrix = device.put(pattern_of(sample)._replace(values=values))
        own = device.zeros(len(sample.offsets) - 1)
        kernels.weigh_targets(starts, nodes, matrix, shape.fanouts[number], OWN_WEIGHT, own)
        means.append((matrix, Mean(own)))
    project(device, features, nodes, first, projected)
    for (matrix, mean), following in zip(means[::-1], [*later, None], strict=True):
        out = mixed[: len(mean.own)]
        kernels.sparse.spmm(matrix, projected, out, mean)
        if following is not None:
            kernels.dense.leaky_relu(out, out, SLOPE)
            kernels.dense.matmul(out, following, projected[: len(out)])
    kernels.dense.normalize_rows(out, factors)
    return device.get(out)[:, : shape.dim]


def _whole_graph(incoming: Adjacency, shape: Shape) -> list[tuple[Sample, np.ndarray]]:
    """Return, for each hop, a sample that holds every arc of the graph, and those arcs' weights."""
    everyone = np.arange(len(incoming.totals), dtype=np.int32)
    sample = Sample(everyone, incoming.offsets, incoming.neighbors, np.empty(0, np.int64))
    return [(sample, _weights(incoming, shape))] * len(shape.fanouts)


def _around(rows: np.ndarray, incoming: Adjacency, shape: Shape) -> list[tuple[Sample, np.ndarray]]:
    """Return, for each hop outwards from some rows, a sample of all their neighbours, and its arcs' weights."""
    sampler, weights, hops = NeighborSampler(incoming, np.empty((0, 2), np.uint32)), _weights(incoming, shape), []
    for _ in shape.fanouts:
        sample = sampler.sample(rows, ALL, DISTINCT, 0)
        hops.append((sample, weights[sample.arcs] if len(weights) else weights))
        rows = sample.nodes
    return hops


def _weights(incoming: Adjacency, shape: Shape) -> np.ndarray:
    return incoming.weights if shape.sampler == "weighted" else incoming.weights[:0]


def _chances(device: Device, kernels: SageKernels, sample: Sample, units: Any) -> Sparse:
    """Return the probability that PASS's policy gives to each arc of a sample, as a sparse matrix."""
    chances = device.zeros(len(sample.neighbors))
    kernels.sparse.sddmm_dot(pattern_of(sample), units, units, chances)
    kernels.softmax_draws(sample, 0, SHARPNESS, chances)
    return Sparse(sample.offsets, sample.neighbors, chances)
