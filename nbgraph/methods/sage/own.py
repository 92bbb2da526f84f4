"""The part of a vector that keeps a node's own features, which the network averages with its neighbours'.

It is their principal components, laid along the directions that the network's outputs use least. Training leaves those
nearly empty, so neither part disturbs the other. A model without these arrays has the network's outputs for vectors.
"""

import numpy as np

from nbgraph.backends.cpu.device import Cpu
from nbgraph.backends.cpu.memory import LINE, padded, zeros
from nbgraph.features import Matrix
from nbgraph.graph import Graph
from nbgraph.methods.sage.architecture import OWN_AXES, OWN_DIRECTIONS, input_width
from nbgraph.methods.sage.network import NODES_AT_ONCE, Inputs, project
from nbgraph.system.blocks import gather, normalize, row_blocks, slices
from nbgraph.tables import ANCHOR, Arrays

_FLOATS_A_COMPONENT = 4  # of the vector
_SAMPLED = 1 << 14  # nodes, and edges, that the arrays are fitted on
_POWER_ROUNDS = 8
_SMALLEST_VARIANCE = 1e-6  # as a share of the largest; an axis below it holds only rounding errors
# The part's length beside the network's 1 falls as neighbours' components agree (their mean cosine). Where they do,
# the network keeps most of them, and the rest is mostly noise.
_LONGEST, _SHORTEST, _FALL = 1.0, 0.3, 3.0


def fit_own(graph: Graph, inputs: Matrix, outputs: np.ndarray, shared: Arrays) -> dict[str, np.ndarray]:
    """Fit the two arrays to the scaled features and the network's outputs. They follow any --init model's anchors."""
    assert graph.features
    width, given, random = graph.features.width, graph.features.given, np.random.default_rng(0)
    if not (count := min(width, outputs.shape[1] // _FLOATS_A_COMPONENT)):
        return {}
    nodes = np.sort(random.permutation(np.flatnonzero(given))[:_SAMPLED])
    axes = _principal_axes(inputs, width, nodes, count)
    if (old := shared.get(ANCHOR + OWN_AXES)) is not None:
        left, _, right = np.linalg.svd(axes[:width].T @ old[:width])  # orthogonal Procrustes
        return {OWN_AXES: axes @ (left @ right), OWN_DIRECTIONS: np.array(shared[ANCHOR + OWN_DIRECTIONS])}
    edges = np.unique(random.integers(graph.edge_count, size=_SAMPLED))
    ends = np.stack([gather(graph.sources, edges), gather(graph.targets, edges)])
    ends = ends[:, given[ends].all(axis=0) & (ends[0] != ends[1])]
    own = _components(inputs, ends.ravel(), axes)
    normalize(own)
    likeness = np.vdot(*np.split(own, 2)) / max(1, ends.shape[1])
    some = outputs[:: 1 + len(outputs) // _SAMPLED].astype(np.float64)
    directions = np.linalg.eigh(some.T @ some).eigenvectors[:, :count].T
    length = np.clip(_LONGEST - _FALL * likeness, _SHORTEST, _LONGEST)
    return {OWN_AXES: axes, OWN_DIRECTIONS: (length * directions).astype(np.float32, order="C")}


def add_own(outputs: np.ndarray, inputs: Matrix, rows: np.ndarray | None, learned: Arrays) -> None:
    """Turn the network's outputs for all nodes, or for some `rows`, into their vectors, in place."""
    if OWN_AXES not in learned:
        return
    own = _components(inputs, np.arange(len(outputs)) if rows is None else rows, learned[OWN_AXES])
    for part in row_blocks(outputs):
        # Many components are scaled to a length of about 1. One or two would then lose their size, and keep more of it.
        lengths = np.sqrt(np.square(own[part]).sum(axis=1, keepdims=True) + 1 / own.shape[1])
        outputs[part] += own[part] / lengths @ learned[OWN_DIRECTIONS]
    normalize(outputs)


def _principal_axes(inputs: Matrix, width: int, nodes: np.ndarray, count: int) -> np.ndarray:
    """Return the matrix from inputs to centred components of mean length 1, by randomised subspace iteration."""
    floats, nodes = padded(count + LINE), nodes.astype(np.int32)
    scores, spans = zeros(max(floats, len(nodes)), floats), zeros(input_width(width), floats)
    spans[:width] = np.random.default_rng(0).standard_normal((width, floats), np.float32)
    taken, used = Inputs(Cpu(), inputs, min(len(nodes), NODES_AT_ONCE)), scores[: len(nodes)]
    for _ in range(_POWER_ROUNDS):
        project(Cpu(), inputs, nodes, spans, used)
        used -= used.mean(axis=0)
        scores[:] = np.linalg.qr(scores).Q
        used -= used.mean(axis=0)  # again, since QR makes up columns where the features have too few
        spans[:] = 0
        for part in slices(len(nodes), NODES_AT_ONCE):
            taken.take(nodes[part])
            taken.project_backward(used[part], spans)
        spans[width:] = 0
    variances, turns = np.linalg.eigh(spans.T @ spans)
    scales = np.where(variances > _SMALLEST_VARIANCE * variances[-1], variances, np.inf) ** -0.5
    axes = spans[: width + 1] @ (turns * scales)[:, -count:]
    own = _components(inputs, nodes, axes)
    axes[width] = -own.mean(axis=0)  # the bias, which a node with no features lacks
    return axes / (np.linalg.norm(own + axes[width], axis=1).mean() or 1)


def _components(inputs: Matrix, nodes: np.ndarray, axes: np.ndarray) -> np.ndarray:
    height, count = axes.shape
    matrix, out = zeros(padded(height), padded(count)), zeros(len(nodes), padded(count))
    matrix[:height, :count] = axes
    project(Cpu(), inputs, nodes.astype(np.int32), matrix, out)
    return out[:, :count]
