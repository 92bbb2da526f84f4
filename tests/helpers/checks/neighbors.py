"""Checks of the kernels for neighbour sampling."""

from collections import Counter

import numpy as np
from scipy.stats import chisquare

from helpers import sage_twins as twins
from helpers.graphs import numbered
from nbgraph.backends.cpu.adjacency import incoming_adjacency
from nbgraph.backends.cpu.neighbors import DISTINCT, INDEPENDENT, NeighborSampler
from nbgraph.backends.cpu.random import alias_tables, subkey


def sampler_on(device, graph, weighted=False):
    incoming = incoming_adjacency(graph)
    aliases = alias_tables(incoming.weights, incoming.offsets) if weighted else np.empty((0, 2), np.uint32)
    return device.version_of(NeighborSampler)(device.put(incoming), device.put(aliases))


def sample(device, sampler, targets, *how):
    return twins.fetched(device, sampler.sample(device.put(np.array(targets, np.int32)), *how))


def star(weights):
    """Nodes 1 and up lead to node 0."""
    return numbered(len(weights) + 1, range(1, len(weights) + 1), [0] * len(weights), weights, directed=True)


def check_against_twin(device, graph, targets, fanout, draws):
    sampler, lists = sampler_on(device, graph), [np.flatnonzero(row) for row in twins.incoming_weights(graph)]
    for key in (-5, 2**62):  # the second call finds the scratch table as the first did
        drawn = [
            lists[node][twins.uniform_draws(len(lists[node]), fanout, draws == INDEPENDENT, subkey(key, place))]
            for place, node in enumerate(targets)
        ]
        found = sample(device, sampler, targets, fanout, draws, key)
        assert found.offsets.tolist() == np.cumsum([0, *map(len, drawn)]).tolist()
        expected = twins.numbered_afresh(targets, [node for each in drawn for node in each])
        assert (found.nodes.tolist(), found.neighbors.tolist()) == expected


def check_fit(outcomes, chances):
    counts = Counter(outcomes)
    assert counts.keys() <= chances.keys()
    assert (
        chisquare([counts[each] for each in chances], np.array(list(chances.values())) * counts.total()).pvalue > 1e-3
    )


def check_resampling(device):
    sampler, chances = sampler_on(device, star([1] * 5)), np.array([0, 0.15, 0, 0.85, 0], np.float32)
    targets = device.put(np.array([0] * 400 + [3], np.int32))
    candidates = sampler.sample(targets, 9, DISTINCT, 0)
    found = twins.fetched(device, sampler.resample(targets, candidates, device.put(np.tile(chances, 400)), 4, 7))
    assert np.diff(found.offsets).tolist() == [4] * 400 + [0]
    assert np.array_equal(found.arcs, found.nodes[found.neighbors] - 1 + 5 * twins.rows_of(found.offsets))
    drawn = found.nodes[found.neighbors].reshape(400, 4)
    check_fit(drawn[:, 1], {2: 0.15, 4: 0.85})
    assert (drawn == 2).sum(axis=1).max() == 1
