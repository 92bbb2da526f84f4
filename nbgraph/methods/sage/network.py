"""GraphSAGE's forward and backward pass over one sampled batch. A *push* is a negated gradient.

A layer replaces each node's row by a mean of itself and its sampled neighbours, and multiplies that by a matrix. The
two steps commute, so whichever shrinks the work goes first. A leaky ReLU lies between layers. Hops are numbered
outwards from the batch, so hop 0 belongs to the last layer. Neighbours are sampled by a fixed rule, or by a learned
policy (PASS: Yoon et al., KDD 2021).
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from nbgraph.backends.cpu.memory import padded
from nbgraph.backends.cpu.neighbors import DISTINCT, SPREAD, NeighborSampler, Sample
from nbgraph.backends.cpu.random import subkey
from nbgraph.backends.cpu.sparse import Mean
from nbgraph.backends.device import Device, Varying
from nbgraph.features import Sparse
from nbgraph.methods.sage.architecture import OWN_WEIGHT, SHARPNESS, SLOPE, Shape
from nbgraph.methods.sage.cpu import DROP_STEPS, SageKernels

CANDIDATES = 4  # that PASS scores for each draw. They are sampled uniformly, so its cost does not grow with the degree
NODES_AT_ONCE = 1 << 12


class BatchSettings(NamedTuple):
    pairs: int  # in a batch
    negatives: int  # besides the other pairs' partners
    temperature: float
    dropout: float

    @property
    def batch(self) -> int:
        return 2 * self.pairs + self.negatives


class GraphArrays(NamedTuple):
    """The arrays of a graph that the network's kernels read."""

    incoming: Any  # an Adjacency
    aliases: Any  # the alias tables of its weights, or empty
    features: Any  # scaled
    max_degree: int


class _HopSize(NamedTuple):
    """Upper bounds on the sizes of one hop's sample, for allocating its arrays."""

    targets: int
    arcs: int
    nodes: int
    candidate_arcs: int  # of PASS
    candidates: int


def _hop_sizes(shape: Shape, settings: BatchSettings, nodes: int, max_degree: int) -> list[_HopSize]:
    hops, targets, most = [], settings.batch, settings.batch + nodes  # only the batch itself repeats nodes
    for fanout in shape.fanouts:
        arcs = targets * (min(fanout, max_degree) if shape.sampler == "uniform" else fanout)
        offered = targets * min(CANDIDATES * fanout, max_degree) * (shape.sampler == "pass")
        candidates = min(targets + offered, most) * bool(offered)
        hops.append(_HopSize(targets, arcs, min(targets + arcs, most), offered, candidates))
        targets = hops[-1].nodes
    return hops


def network_floats(shape: Shape, settings: BatchSettings, nodes: int, row_floats: int, sparse: bool) -> int:
    """Estimate the most floats that a Network holds, if a node's features take `row_floats`."""
    hops, floats = _hop_sizes(shape, settings, nodes, nodes), padded(shape.dim)
    layers = sum(4 * floats * hop.targets + (2 * floats + row_floats) * hop.candidates for hop in hops)
    inputs = hops[-1].nodes * row_floats + 2 * (hops[-1].nodes * floats if sparse else hops[-1].targets * row_floats)
    return layers + inputs + 6 * sum(hop.arcs + hop.candidate_arcs for hop in hops) + settings.pairs * settings.batch


def pattern_of(sample: Sample) -> Sparse:
    """Return a sample as a sparse matrix of ones, with a row for each target and a column for each node."""
    return Sparse(sample.offsets, sample.neighbors, np.empty(0, np.float32))


class _OnDevice:
    def __init__(self, device: Device) -> None:
        self._device, self._kernels = device, device.version_of(SageKernels)()
        self._dense, self._sparse = self._kernels.dense, self._kernels.sparse


class Inputs(_OnDevice):
    """Gathers some nodes' features, dense or sparse, and multiplies them by a matrix.

    `take` accepts up to `most` nodes, of which up to `repeats` may be duplicates.
    """

    def __init__(self, device: Device, features: Any, most: int, repeats: int = 0) -> None:
        super().__init__(device)
        self._features = features
        self.are_sparse = isinstance(features, Sparse)
        self._buffer = device.zeros(most, 0 if self.are_sparse else features.shape[1])
        if self.are_sparse:
            lengths = np.sort(np.diff(device.get(features.offsets)))
            self._most_entries = int(lengths[-most:].sum() + repeats * lengths[-1])

    def take(self, nodes: Any, dropped: int = 0, key: Varying = 0) -> Any:
        """Gather the nodes' features, with dropout at the rate `dropped` / DROP_STEPS."""
        if self.are_sparse:
            self._taken = self._kernels.take_sparse(self._features, nodes, dropped, key, self._most_entries)
        else:
            self._taken = self._buffer[: len(nodes)]
            self._kernels.take_dense(self._features, nodes, dropped, key, self._taken)
        return self._taken

    def project(self, matrix: Any, out: Any) -> None:
        """Multiply the features that were last taken by a matrix."""
        multiply = self._sparse.spmm if self.are_sparse else self._dense.matmul
        multiply(self._taken, matrix, out)

    def project_backward(self, out_pushes: Any, pushes: Any) -> None:
        """Backpropagate `out_pushes` through `project`, adding the push on its matrix to `pushes`."""
        if self.are_sparse:
            self._sparse.spmm_backward(self._taken, out_pushes, pushes)
        else:
            self._dense.add_outer_products(self._taken, out_pushes, pushes)


def project(device: Device, features: Any, nodes: Any, matrix: Any, out: Any) -> None:
    """Multiply any number of nodes' features by a matrix, a block at a time."""
    inputs = Inputs(device, features, min(len(nodes), NODES_AT_ONCE), NODES_AT_ONCE)
    for start in range(0, len(nodes), NODES_AT_ONCE):
        inputs.take(nodes[start : start + NODES_AT_ONCE])
        inputs.project(matrix, out[start : start + NODES_AT_ONCE])


class Policy(_OnDevice):
    """PASS's sampler for one hop. A neighbour's chance grows with the cosine of the two nodes' projected features."""

    def __init__(self, device: Device, inputs: Inputs, dim: int, most_nodes: int, most_arcs: int) -> None:
        super().__init__(device)
        self._inputs = inputs
        self._units, self._pushes = (device.zeros(most_nodes, padded(dim)) for _ in range(2))
        self._factors = device.zeros(most_nodes)
        self._chances, self._score_pushes = (device.zeros(most_arcs) for _ in range(2))

    def draw(
        self, sampler: NeighborSampler, matrix: Any, targets: Any, fanout: int, pairs: int, keys: Sequence[Varying]
    ) -> Sample:
        """Sample candidates uniformly (using `keys[0]`), then draw from the softmax of their scores (`keys[1]`)."""
        candidates = sampler.sample(targets, CANDIDATES * fanout, DISTINCT, keys[0])
        self._candidates = candidates = candidates._replace(nodes=candidates.nodes[: len(self._units)])
        units, chances = self._units[: len(candidates.nodes)], self._chances[: len(candidates.neighbors)]
        self._inputs.take(candidates.nodes)
        self._inputs.project(matrix, units)
        self._dense.normalize_rows(units, self._factors)
        self._sparse.sddmm_dot(pattern_of(candidates), units, units, chances)
        self._kernels.softmax_draws(candidates, pairs, SHARPNESS, chances)
        return sampler.resample(targets, candidates, chances, fanout, keys[1])

    def learn(self, drawn: Sample, gains: Any, matrix_pushes: Any) -> None:
        """Add to the pushes on the policy's matrix. A draw's gain is how fast the loss falls as that draw's weight
        grows.
        """
        candidates = self._candidates
        units, pushes = self._units[: len(candidates.nodes)], self._pushes[: len(candidates.nodes)]
        self._kernels.reinforce(candidates.offsets, self._chances, drawn, gains, SHARPNESS, self._score_pushes)
        self._device.clear(pushes)
        self._sparse.sddmm_dot_backward(pattern_of(candidates), units, units, self._score_pushes, pushes, pushes)
        self._dense.normalize_rows_backward(units, self._factors, pushes)
        self._inputs.project_backward(pushes, matrix_pushes)


class _Hop(_OnDevice):
    """One hop's sample of neighbours, and the mean over it that a layer takes."""

    def __init__(self, device: Device, size: _HopSize, policy: Policy | None) -> None:
        super().__init__(device)
        self.policy, self._most_nodes = policy, size.nodes
        self._values, self._own = device.zeros(size.arcs), device.zeros(size.targets)
        self._gains = device.zeros(size.arcs if policy else 0)

    def set_sample(self, sample: Sample, starts: Any, fanout: int, pairs: int) -> None:
        sample = sample._replace(nodes=sample.nodes[: self._most_nodes])  # any more are padding
        self.sample, self.targets, self.nodes = sample, len(sample.offsets) - 1, len(sample.nodes)
        self._matrix = Sparse(sample.offsets, sample.neighbors, self._values[: len(sample.neighbors)])
        self._mean = Mean(self._own[: self.targets])
        self._kernels.hide_partners(sample, pairs, self._matrix.values)
        self._kernels.weigh_targets(starts, sample.nodes, self._matrix, fanout, OWN_WEIGHT, self._mean.own)

    def aggregate(self, rows: Any, out: Any) -> None:
        self._rows, self._out = rows, out
        self._sparse.spmm(self._matrix, rows, out, self._mean)

    def policy_backward(self, out_pushes: Any, policy_pushes: Any) -> None:
        if self.policy:
            self._sparse.spmm_backward_values(self._matrix, self._rows, self._out, out_pushes, self._gains, self._mean)
            self.policy.learn(self.sample, self._gains, policy_pushes)

    def aggregate_backward(self, out_pushes: Any, pushes: Any) -> None:
        self._device.clear(pushes)
        self._sparse.spmm_backward(self._matrix, out_pushes, pushes, self._mean)


class Network(_OnDevice):
    """One worker's buffers for the network's passes. The weights are shared, and are passed to `learn`."""

    def __init__(self, device: Device, shape: Shape, settings: BatchSettings, graph: GraphArrays) -> None:
        super().__init__(device)
        self._shape, self._settings, self._graph = shape, settings, graph
        aliases = graph.aliases if shape.sampler == "weighted" else graph.aliases[:0]
        self._sampler = device.version_of(NeighborSampler)(graph.incoming, aliases)
        floats = padded(shape.dim)
        hops = _hop_sizes(shape, settings, len(graph.incoming.offsets) - 1, graph.max_degree)
        self._hops = [_Hop(device, size, self._policy(size)) for size in hops]
        self._inputs = Inputs(device, graph.features, hops[-1].nodes, settings.batch)
        # `_middles` hold what lies between a layer's two steps: its means, or the projections of sparse features.
        first = (hops[-1].nodes, floats) if self._inputs.are_sparse else (hops[-1].targets, shape.heights[0])
        shapes = [*((size.targets, floats) for size in hops[:-1]), first]
        self._middles, self._middle_pushes = ([device.zeros(*each) for each in shapes] for _ in range(2))
        rows = [settings.pairs + padded(settings.pairs + settings.negatives), *(size.targets for size in hops[1:])]
        self._outs, self._out_pushes = ([device.zeros(count, floats) for count in rows] for _ in range(2))
        self._factors, self._scores = device.zeros(rows[0]), device.zeros(settings.pairs, rows[0] - settings.pairs)

    def _policy(self, size: _HopSize) -> Policy | None:
        if self._shape.sampler != "pass":
            return None
        inputs = Inputs(self._device, self._graph.features, size.candidates, self._settings.batch)
        return Policy(self._device, inputs, self._shape.dim, size.candidates, size.candidate_arcs)

    def keys(self, key: int) -> list[int]:
        """Derive a batch's random keys: one for its dropout, and then one for each hop, or two with PASS."""
        of_hops = [subkey(key, 0, number) for number in range(len(self._hops))]
        if self._shape.sampler == "pass":
            of_hops = [subkey(own, turn) for own in of_hops for turn in range(2)]
        return [subkey(key, 1), *of_hops]

    def learn(self, batch: Any, keys: Sequence[Varying], weights: Any, pushes: Any, losses: Any) -> None:
        """Add the pushes of a batch's mean loss to `pushes`, and each pair's loss to `losses`."""
        layers, policy = self._shape.split(weights)
        self._draw(batch, policy, keys[1:])
        self._forward(layers[::-1], keys[0])
        self._contrast(batch, losses)
        layer_pushes, policy_pushes = self._shape.split(pushes)
        self._backward(layers[::-1], layer_pushes[::-1], policy_pushes)

    def _draw(self, targets: Any, policy: Any, keys: Sequence[Varying]) -> None:
        pairs = self._settings.pairs
        for number, (hop, fanout) in enumerate(zip(self._hops, self._shape.fanouts, strict=True)):
            if hop.policy:
                sample = hop.policy.draw(self._sampler, policy, targets, fanout, pairs, keys[2 * number :])
            else:
                # With replacement, the mean of draws by weight estimates the weighted mean.
                draws = SPREAD if self._shape.sampler == "weighted" else DISTINCT
                sample = self._sampler.sample(targets, fanout, draws, keys[number])
            hop.set_sample(sample, self._graph.incoming.offsets, fanout, pairs)
            targets = hop.sample.nodes

    def _forward(self, matrices: list[Any], key: Varying) -> None:
        """Run the layers. `matrices` are by hop, so the first layer's is last."""
        dense, last = self._dense, len(self._hops) - 1
        dropped = int(self._settings.dropout * DROP_STEPS)
        rows = self._inputs.take(self._hops[last].sample.nodes, dropped, key)
        for number in range(last, -1, -1):
            hop = self._hops[number]
            out, middle = self._outs[number][: hop.targets], self._middles[number]
            if number == last and self._inputs.are_sparse:
                self._inputs.project(matrices[number], middle[: hop.nodes])
                hop.aggregate(middle[: hop.nodes], out)
            else:
                hop.aggregate(rows, middle[: hop.targets])
                dense.matmul(middle[: hop.targets], matrices[number], out)
            if number:
                dense.leaky_relu(out, out, SLOPE)
            rows = out

    def _contrast(self, batch: Any, losses: Any) -> None:
        dense, pairs = self._dense, self._settings.pairs
        units, pushes = self._outs[0], self._out_pushes[0]
        dense.normalize_rows(units, self._factors)
        dense.matmul(units[:pairs], units[pairs:], self._scores, "right")
        self._kernels.contrast(batch, 1 / self._settings.temperature, self._scores, losses)
        dense.matmul(self._scores, units[pairs:], pushes[:pairs])
        dense.matmul(self._scores, units[:pairs], pushes[pairs:], "left")
        dense.normalize_rows_backward(units, self._factors, pushes)

    def _backward(self, matrices: list[Any], matrix_pushes: list[Any], policy_pushes: Any) -> None:
        dense, last = self._dense, len(self._hops) - 1
        for number, hop in enumerate(self._hops):
            pushes = self._out_pushes[number][: hop.targets]
            if number:
                dense.leaky_relu(self._outs[number][: hop.targets], pushes, SLOPE)
            if number == last and self._inputs.are_sparse:
                hop.policy_backward(pushes, policy_pushes)
                hop.aggregate_backward(pushes, self._middle_pushes[number][: hop.nodes])
                self._inputs.project_backward(self._middle_pushes[number][: hop.nodes], matrix_pushes[number])
                continue
            middle, middle_pushes = self._middles[number][: hop.targets], self._middle_pushes[number][: hop.targets]
            dense.add_outer_products(middle, pushes, matrix_pushes[number])
            if number < last or hop.policy:
                dense.matmul(pushes, matrices[number], middle_pushes, "right")
                hop.policy_backward(middle_pushes, policy_pushes)
            if number < last:
                hop.aggregate_backward(middle_pushes, self._out_pushes[number + 1][: hop.nodes])
