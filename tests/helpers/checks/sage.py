"""Checks of the kernels for sage."""

import numpy as np
import pytest
import scipy.sparse

from helpers import sage_twins as twins
from helpers.graphs import numbered
from helpers.sage_twins import fetched, filled, pad
from nbgraph.backends.cpu.adjacency import incoming_adjacency
from nbgraph.backends.cpu.optimizers import SGD, new_rows
from nbgraph.backends.cpu.random import alias_tables, subkey
from nbgraph.features import Sparse
from nbgraph.methods.sage.architecture import Shape
from nbgraph.methods.sage.cpu import SageKernels
from nbgraph.methods.sage.network import BatchSettings, GraphArrays, Network

NODES, WIDTH, DIM = 14, 20, 5
_random = np.random.default_rng(0)
# Node 12 has one neighbour, and 13 none.
GRAPH = numbered(
    NODES, [*_random.integers(12, size=45), 0], [*_random.integers(12, size=45), 12], _random.uniform(1, 3, 46)
)
INCOMING = incoming_adjacency(GRAPH)
ALIASES, DEGREES = alias_tables(INCOMING.weights, INCOMING.offsets), np.diff(INCOMING.offsets)
FEATURES = pad(_random.normal(size=(NODES, WIDTH)) * (_random.random((NODES, WIDTH)) < 0.6))


def in_form(features, form):
    listed = scipy.sparse.csr_array(features)
    return features if form == "dense" else Sparse(listed.indptr.astype(np.int64), listed.indices, listed.data)


def learn(device, shape, settings, features, weights, batch):
    graph = device.put(GraphArrays(INCOMING, ALIASES, features, int(DEGREES.max())))
    network = Network(device, shape, settings, graph)
    pushes, losses = device.zeros(*weights.shape), device.zeros(settings.pairs)
    for key in (4, 9):  # the first leaves its numbers in every buffer
        device.clear(pushes)
        device.clear(losses)
        network.learn(filled(device, batch, np.int32), network.keys(key), filled(device, weights), pushes, losses)
    return network, device.get(pushes), device.get(losses)


def check_network(device, sampler, form, fanouts):
    shape, settings = Shape(WIDTH, DIM, fanouts, sampler), BatchSettings(4, 2, 0.4, 0.25)
    random = np.random.default_rng(1)
    anchors = [12, 3, 3, 7]
    batch = np.array([*anchors, *INCOMING.neighbors[INCOMING.offsets[anchors] + [0, 0, 1, 1]], 13, 3])
    weights = pad(random.normal(size=(sum(shape.heights), DIM))).astype(float)
    for matrix in shape.split(weights)[0][1:]:
        matrix[DIM:] = 0
    network, pushes, losses = learn(device, shape, settings, in_form(FEATURES, form), weights, batch)

    samples = [fetched(device, hop.sample) for hop in network._hops]
    shown = [twins.visible(sample, settings.pairs) for sample in samples]
    owns = [twins.own_weights(*each, DEGREES, fanout) for *each, fanout in zip(samples, shown, fanouts, strict=True)]
    inputs = FEATURES[samples[-1].nodes] * twins.kept((len(samples[-1].nodes), FEATURES.shape[1]), 64, subkey(9, 1))

    def pair_losses(weights, values=shown):
        units = twins.forward(inputs, shape.split(weights)[0], samples, values, owns)
        return twins.pair_losses(units[: settings.pairs] @ units[settings.pairs :].T, batch, settings.temperature)

    def gains_of(hop):
        """How fast the loss falls with a draw's weight, beyond the mean of its target's other draws."""
        gains = -twins.slopes(lambda v: pair_losses(weights, [*shown[:hop], v, *shown[hop + 1 :]]).mean(), shown[hop])
        gains, count = (gains * shown[hop]).reshape(-1, fanouts[hop]), fanouts[hop]
        return (gains - (gains.sum(axis=1, keepdims=True) - gains) / max(1, count - 1)).ravel()

    offers = [(fetched(device, h.policy._candidates), gains_of(n)) for n, h in enumerate(network._hops) if h.policy]

    def objective(weights):
        total = -pair_losses(weights).mean()
        for sample, (offered, gains) in zip(samples, offers, strict=False):
            chances = twins.chances(offered, twins.visible(offered, settings.pairs), FEATURES @ shape.split(weights)[1])
            total += gains @ np.log(chances[sample.arcs].clip(1e-300))
        return total

    for hop, (offered, _) in zip(network._hops, offers, strict=False):
        expected = twins.chances(offered, twins.visible(offered, settings.pairs), FEATURES @ shape.split(weights)[1])
        np.testing.assert_allclose(device.get(hop.policy._chances)[: len(expected)], expected, atol=1e-5)
    assert not shown[0].all()
    np.testing.assert_allclose(losses, pair_losses(weights), rtol=1e-4, atol=1e-4)
    assert not pushes[:, DIM:].any()
    layers, policy = shape.split(np.arange(len(weights)))
    for rows in [*layers, *[policy] * bool(offers)] * 2:
        direction = np.zeros(weights.shape)
        direction[rows, :DIM] = random.normal(size=(len(rows), DIM))
        slope = (objective(weights + 1e-6 * direction) - objective(weights - 1e-6 * direction)) / 2e-6
        assert abs(slope) > 1e-4
        assert np.vdot(pushes, direction) == pytest.approx(slope, rel=2e-3, abs=1e-5)


def check_batches(device):
    anchors, batch, found = np.flatnonzero(DEGREES).astype(np.int32), device.zeros(2 * 650 + 200, dtype=np.int32), []
    for first in range(0, 3900, 650):
        kernels = device.version_of(SageKernels)()
        kernels.fill_batch(device.put(INCOMING), device.put(ALIASES), device.put(anchors), first, 650, 5, batch)
        found.append(np.split(np.array(device.get(batch)), [650, 1300]))
    sources, partners, negatives = map(np.concatenate, zip(*found, strict=True))
    rounds, counts, edges = sources.reshape(-1, 13), np.zeros((NODES, NODES)), twins.incoming_weights(GRAPH)
    assert (np.sort(rounds) == anchors).all()
    assert len(np.unique(rounds, axis=0)) > 290
    np.add.at(counts, (sources, partners), 1)
    assert not counts[edges == 0].any()
    np.testing.assert_allclose(counts[:13] / 300, edges[:13] / edges[:13].sum(axis=1, keepdims=True), atol=0.09)
    assert np.bincount(negatives, minlength=NODES).min() > 55


def check_hand_over(device):
    values, steps = pad(np.outer([1, 0, -2], np.arange(140) > 130)), device.Steps()
    pushes, sums = device.zeros(*values.shape), steps.new_sums(new_rows(3, 140, SGD, device.zeros), 3)
    for _ in range(2):
        device.copy(pushes, values)
        device.version_of(SageKernels)().move_to_sums(pushes, sums)
    rows, uses, summed = steps.take_sums(sums)
    assert (rows.tolist(), uses.tolist()) == ([0, 2], [2, 2])
    assert np.array_equal(summed, 2 * values[rows])
    assert not device.get(pushes).any()
