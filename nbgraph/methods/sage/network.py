"""Some nodes' features times a matrix, whether the features are dense or sparse.

How a layer chooses its neighbours: by a fixed rule, or by PASS's learned one (Yoon et al., KDD 2021).

One thread's forward and backward pass over a sampled batch. A `push` is a negated gradient.

A layer replaces each row by a mean of itself and its drawn neighbours, and multiplies it by a matrix; a leaky ReLU
lies between layers. The two steps commute, so whichever shrinks the work goes first.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from nbgraph.backends.cpu.memory import padded
from nbgraph.backends.cpu.neighbors import DISTINCT, SPREAD, Sample
from nbgraph.backends.cpu.random import subkey
from nbgraph.backends.cpu.sparse import Mean
from nbgraph.backends.device import Device, NeighborSampler, Varying
from nbgraph.features import Sparse
from nbgraph.methods.sage.architecture import OWN_WEIGHT, SHARPNESS, SLOPE, Shape
from nbgraph.methods.sage.cpu import DROP_STEPS, SageKernels

CANDIDATES = 4  # for each of PASS's draws, taken uniformly, so that it too costs by the fan-out and not the degree


class Inputs:
    """Holds the features of up to `most` nodes at a time, of which some may be `repeats` of others."""

    def __init__(self, device: Device, features: Any, most: int, repeats: int = 0) -> None:
        self._device, self._features = device, features
        self._kernels = device.version_of(SageKernels)()
        self.are_sparse = isinstance(features, Sparse)
        self._dense = device.zeros(most, 0 if self.are_sparse else features.shape[1])
        if self.are_sparse:
            lengths = np.sort(np.diff(device.get(features.offsets)))
            self._most_entries = int(lengths[-most:].sum() + repeats * lengths[-1])

    def take(self, nodes: Any, dropped: int = 0, key: Varying = 0) -> Any:
        if self.are_sparse:
            self._taken = self._kernels.take_sparse(self._features, nodes, dropped, key, self._most_entries)
        else:
            self._taken = self._dense[: len(nodes)]
            self._kernels.take_dense(self._features, nodes, dropped, key, self._taken)
        return self._taken

    def project(self, matrix: Any, out: Any) -> None:
        multiply = self._device.sparse.spmm if self.are_sparse else self._device.dense.matmul
        multiply(self._taken, matrix, out)

    def project_backward(self, out_pushes: Any, pushes: Any) -> None:
        """Add to the matrix's pushes."""
        if self.are_sparse:
            self._device.sparse.spmm_backward(self._taken, out_pushes, pushes)
        else:
            self._device.dense.add_outer_products(self._taken, out_pushes, pushes)


class Policy:
    """One layer's policy: a neighbour's chance grows with the cosine of the two nodes' projected features."""

    def __init__(self, device: Device, inputs: Inputs, dim: int, most_nodes: int, most_arcs: int) -> None:
        self._device, self._inputs = device, inputs
        self._kernels = device.version_of(SageKernels)()
        self._units, self._pushes = (device.zeros(most_nodes, padded(dim)) for _ in range(2))
        self._factors = device.zeros(most_nodes)
        self._chances, self._score_pushes = (device.zeros(most_arcs) for _ in range(2))

    def draw(
        self, sampler: NeighborSampler, matrix: Any, targets: Any, fanout: int, pairs: int, keys: Sequence[Varying]
    ) -> Sample:
        """Draw candidates by one key, and among them by the other."""
        device = self._device
        candidates = sampler.sample(targets, CANDIDATES * fanout, DISTINCT, keys[0])
        self._candidates = candidates = candidates._replace(nodes=candidates.nodes[: len(self._units)])
        units, chances = self._units[: len(candidates.nodes)], self._chances[: len(candidates.neighbors)]
        self._inputs.take(candidates.nodes)
        self._inputs.project(matrix, units)
        device.dense.normalize_rows(units, self._factors)
        device.sparse.sddmm_dot(pattern_of(candidates), units, units, chances)
        self._kernels.softmax_draws(candidates, pairs, SHARPNESS, chances)
        return sampler.resample(targets, candidates, chances, fanout, keys[1])

    def learn(self, drawn: Sample, gains: Any, matrix_pushes: Any) -> None:
        """Push the matrix. `gains` says for each draw how fast the loss would fall if it weighed more."""
        device, candidates = self._device, self._candidates
        units, pushes = self._units[: len(candidates.nodes)], self._pushes[: len(candidates.nodes)]
        self._kernels.reinforce(candidates.offsets, self._chances, drawn, gains, SHARPNESS, self._score_pushes)
        device.clear(pushes)
        device.sparse.sddmm_dot_backward(pattern_of(candidates), units, units, self._score_pushes, pushes, pushes)
        device.dense.normalize_rows_backward(units, self._factors, pushes)
        self._inputs.project_backward(pushes, matrix_pushes)


def pattern_of(sample: Sample) -> Sparse:
    return Sparse(sample.offsets, sample.neighbors, np.empty(0, np.float32))


class Task(NamedTuple):
    pairs: int  # in a batch
    negatives: int  # besides the other pairs' partners
    temperature: float
    dropout: float

    @property
    def batch(self) -> int:
        return 2 * self.pairs + self.negatives


class Indexed(NamedTuple):
    """A graph, as kernels read it."""

    incoming: Any
    aliases: Any  # of its weights, or empty
    features: Any  # scaled
    widest: int  # the highest degree


class _Reach(NamedTuple):
    """The most that one hop can touch."""

    targets: int
    arcs: int
    nodes: int
    candidate_arcs: int  # of PASS
    candidates: int


def _reaches(shape: Shape, task: Task, nodes: int, widest: int) -> list[_Reach]:
    hops, targets, most = [], task.batch, task.batch + nodes  # only the batch itself repeats nodes
    for fanout in shape.fanouts:
        arcs = targets * (min(fanout, widest) if shape.sampler == "uniform" else fanout)
        offered = targets * min(CANDIDATES * fanout, widest) * (shape.sampler == "pass")
        candidates = min(targets + offered, most) * bool(offered)
        hops.append(_Reach(targets, arcs, min(targets + arcs, most), offered, candidates))
        targets = hops[-1].nodes
    return hops


def network_floats(shape: Shape, task: Task, nodes: int, row_floats: int, sparse: bool) -> int:
    """Estimate the most floats that a Network holds, if a node's features take `row_floats`."""
    hops, floats = _reaches(shape, task, nodes, nodes), padded(shape.dim)
    layers = sum(4 * floats * hop.targets + (2 * floats + row_floats) * hop.candidates for hop in hops)
    inputs = hops[-1].nodes * row_floats + 2 * (hops[-1].nodes * floats if sparse else hops[-1].targets * row_floats)
    return layers + inputs + 6 * sum(hop.arcs + hop.candidate_arcs for hop in hops) + task.pairs * task.batch


class _Hop:
    """A layer's draws, and its mean over them."""

    def __init__(self, device: Device, reach: _Reach, policy: Policy | None) -> None:
        self._device, self.policy, self._most_nodes = device, policy, reach.nodes
        self._kernels = device.version_of(SageKernels)()
        self._values, self._own = device.zeros(reach.arcs), device.zeros(reach.targets)
        self._gains = device.zeros(reach.arcs if policy else 0)

    def weigh(self, sample: Sample, starts: Any, fanout: int, pairs: int) -> None:
        sample = sample._replace(nodes=sample.nodes[: self._most_nodes])  # any more are padding
        self.sample, self.targets, self.nodes = sample, len(sample.offsets) - 1, len(sample.nodes)
        self._matrix = Sparse(sample.offsets, sample.neighbors, self._values[: len(sample.neighbors)])
        self._mean = Mean(self._own[: self.targets])
        self._kernels.hide_partners(sample, pairs, self._matrix.values)
        self._kernels.weigh_targets(starts, sample.nodes, self._matrix, fanout, OWN_WEIGHT, self._mean.own)

    def mix(self, rows: Any, out: Any) -> None:
        self._rows, self._out = rows, out
        self._device.sparse.spmm(self._matrix, rows, out, self._mean)

    def teach_policy(self, out_pushes: Any, policy_pushes: Any) -> None:
        if self.policy:
            sparse = self._device.sparse
            sparse.spmm_backward_values(self._matrix, self._rows, self._out, out_pushes, self._gains, self._mean)
            self.policy.learn(self.sample, self._gains, policy_pushes)

    def mix_backward(self, out_pushes: Any, pushes: Any) -> None:
        self._device.clear(pushes)
        self._device.sparse.spmm_backward(self._matrix, out_pushes, pushes, self._mean)


class Network:
    def __init__(self, device: Device, shape: Shape, task: Task, graph: Indexed) -> None:
        self._device, self._shape, self._task, self._graph = device, shape, task, graph
        self._kernels = device.version_of(SageKernels)()
        aliases = graph.aliases if shape.sampler == "weighted" else graph.aliases[:0]
        self._sampler, floats = device.NeighborSampler(graph.incoming, aliases), padded(shape.dim)
        hops = _reaches(shape, task, len(graph.incoming.offsets) - 1, graph.widest)
        self._hops = [_Hop(device, reach, self._policy(reach)) for reach in hops]
        self._inputs = Inputs(device, graph.features, hops[-1].nodes, task.batch)
        # Between a layer's two steps: its means; or for sparse features, their projections.
        first = (hops[-1].nodes, floats) if self._inputs.are_sparse else (hops[-1].targets, shape.heights[0])
        sizes = [*((reach.targets, floats) for reach in hops[:-1]), first]
        self._middles, self._middle_pushes = ([device.zeros(*size) for size in sizes] for _ in range(2))
        rows = [task.pairs + padded(task.pairs + task.negatives), *(reach.targets for reach in hops[1:])]
        self._outs, self._out_pushes = ([device.zeros(count, floats) for count in rows] for _ in range(2))
        self._factors, self._scores = device.zeros(rows[0]), device.zeros(task.pairs, rows[0] - task.pairs)

    def _policy(self, reach: _Reach) -> Policy | None:
        if self._shape.sampler != "pass":
            return None
        inputs = Inputs(self._device, self._graph.features, reach.candidates, self._task.batch)
        return Policy(self._device, inputs, self._shape.dim, reach.candidates, reach.candidate_arcs)

    def keys(self, key: int) -> list[int]:
        """Derive a batch's keys: that of its dropout, and then each hop's one, or PASS's two."""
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
        for number, (hop, fanout) in enumerate(zip(self._hops, self._shape.fanouts, strict=True)):
            if hop.policy:
                sample = hop.policy.draw(self._sampler, policy, targets, fanout, self._task.pairs, keys[2 * number :])
            else:
                # With replacement, the mean of draws by weight estimates the weighted mean.
                draws = SPREAD if self._shape.sampler == "weighted" else DISTINCT
                sample = self._sampler.sample(targets, fanout, draws, keys[number])
            hop.weigh(sample, self._graph.incoming.offsets, fanout, self._task.pairs)
            targets = hop.sample.nodes

    def _forward(self, matrices: list[Any], key: Varying) -> None:
        """Run the layers. `matrices` are by hop, so the first layer's is last."""
        dense, last = self._device.dense, len(self._hops) - 1
        dropped = int(self._task.dropout * DROP_STEPS)
        rows = self._inputs.take(self._hops[last].sample.nodes, dropped, key)
        for number in range(last, -1, -1):
            hop = self._hops[number]
            out, middle = self._outs[number][: hop.targets], self._middles[number]
            if number == last and self._inputs.are_sparse:
                self._inputs.project(matrices[number], middle[: hop.nodes])
                hop.mix(middle[: hop.nodes], out)
            else:
                hop.mix(rows, middle[: hop.targets])
                dense.matmul(middle[: hop.targets], matrices[number], out)
            if number:
                dense.leaky_relu(out, out, SLOPE)
            rows = out

    def _contrast(self, batch: Any, losses: Any) -> None:
        dense, pairs = self._device.dense, self._task.pairs
        units, pushes = self._outs[0], self._out_pushes[0]
        dense.normalize_rows(units, self._factors)
        dense.matmul(units[:pairs], units[pairs:], self._scores, "right")
        self._kernels.contrast(batch, 1 / self._task.temperature, self._scores, losses)
        dense.matmul(self._scores, units[pairs:], pushes[:pairs])
        dense.matmul(self._scores, units[:pairs], pushes[pairs:], "left")
        dense.normalize_rows_backward(units, self._factors, pushes)

    def _backward(self, matrices: list[Any], matrix_pushes: list[Any], policy_pushes: Any) -> None:
        dense, last = self._device.dense, len(self._hops) - 1
        for number, hop in enumerate(self._hops):
            pushes = self._out_pushes[number][: hop.targets]
            if number:
                dense.leaky_relu(self._outs[number][: hop.targets], pushes, SLOPE)
            if number == last and self._inputs.are_sparse:
                hop.teach_policy(pushes, policy_pushes)
                hop.mix_backward(pushes, self._middle_pushes[number][: hop.nodes])
                self._inputs.project_backward(self._middle_pushes[number][: hop.nodes], matrix_pushes[number])
                continue
            middle, middle_pushes = self._middles[number][: hop.targets], self._middle_pushes[number][: hop.targets]
            dense.add_outer_products(middle, pushes, matrix_pushes[number])
            if number < last or hop.policy:
                dense.matmul(pushes, matrices[number], middle_pushes, "right")
                hop.teach_policy(middle_pushes, policy_pushes)
            if number < last:
                hop.mix_backward(middle_pushes, self._out_pushes[number + 1][: hop.nodes])
