"""Checks of the kernels for walks."""

from itertools import pairwise

import numpy as np
from scipy.stats import chi2

from helpers import twins
from helpers.graphs import numbered
from nbgraph import Graph
from nbgraph.backends.cpu.adjacency import build_adjacency
from nbgraph.backends.cpu.device import Cpu
from nbgraph.methods.registry import resolve
from nbgraph.methods.walks.cpu.walks import STOPPED, Walker, index_walks
from nbgraph.methods.walks.walks import Walks


def walks_of(graph, count, length, first=0, key=3, device=None, **options):
    device, index = device or Cpu(), index_walks(build_adjacency(graph, graph.directed), graph.directed, **options)
    room = device.zeros(count, length, dtype=np.int32)
    visited, walks = device.version_of(Walker)(device.put(index)).fill(room, first, key), device.get(room)
    assert visited == (walks != STOPPED).sum()
    return walks


def tangled(weighted, directed):
    random = np.random.default_rng(4)
    sources, targets = np.divmod(random.choice(144, 45, replace=False), 12)
    keep = slice(None) if directed or weighted else sources <= targets  # no repeats, so that all weigh the same
    hub = np.arange(14)
    sources, targets = np.r_[sources[keep], [14] * 14], np.r_[targets[keep], hub]
    return numbered(16, sources, targets, random.choice([0.5, 1, 6], len(sources)) if weighted else None, directed)


def check_walks_by_types(device):
    random = np.random.default_rng(0)
    ends = random.integers(15, size=(2, 40))
    graph = Graph.from_edges(*ends, types=tuple(np.array(list("abc"))[ends % 3]))
    options = resolve({"method": "metapath2vec", "metapath": "a,b,c;b,b,a,b", "seed": 0})
    walks, room = Walks(graph, options), device.zeros(30, 7, dtype=np.int32)
    visited, found = device.version_of(Walker)(device.put(walks.index)).fill(room, 0, 3), device.get(room)
    matrix, types = twins.dense_adjacency(graph, False), np.array(graph.nodes.types())
    assert visited == (found != STOPPED).sum()
    assert sorted(found[:10, 0]) == sorted(np.flatnonzero(types != "c"))
    for walk in found:
        path = {"a": "abcb" * 2, "b": "bba" * 3}[types[walk[0]]]
        for step, (here, there) in enumerate(pairwise(walk[: (walk != STOPPED).sum() + 1]), 1):
            fitting = np.flatnonzero(matrix[here] * (types == path[step]))
            assert there in fitting if len(fitting) else there == STOPPED


def check_plain_walks(device):
    graph = tangled(weighted=False, directed=True)
    matrix, key = twins.dense_adjacency(graph, True), twins.bits(3, 1)
    for number, walk in enumerate(walks_of(graph, 20, 5, device=device)):
        expected = [walk[0]]
        while len(expected) < 5 and len(options := np.flatnonzero(matrix[expected[-1]])):
            expected.append(options[twins.below(twins.bits(key, number * 5 + len(expected)), len(options))])
        assert walk[walk != STOPPED].tolist() == expected


def assert_follow(counts, weights):
    """Each row of counts is drawn by that row of weights."""
    assert not counts[weights == 0].any()
    expected = counts.sum(axis=1, keepdims=True) * weights / weights.sum(axis=1, keepdims=True).clip(1e-300)
    common = expected >= 5
    assert counts[~common].sum() <= 10 + 2 * expected[~common].sum()
    statistic = ((counts - expected)[common] ** 2 / expected[common]).sum()
    assert chi2.sf(statistic, (common.sum(axis=1) - 1).clip(0).sum()) > 1e-4


def assert_biased(walks, graph, p, q):
    """Walks of four nodes step as node2vec's should."""
    matrix, nodes = twins.dense_adjacency(graph, graph.directed), graph.node_count
    factors = np.where(np.eye(nodes, dtype=bool), 1 / p, np.where(matrix > 0, 1, 1 / q))  # by previous and next
    triples = np.concatenate([walks[:, :3], walks[:, 1:]])
    counts = np.zeros((nodes,) * 3)
    np.add.at(counts, tuple(triples[triples[:, 2] != STOPPED].T), 1)
    assert_follow(counts.reshape(-1, nodes), (factors[:, None, :] * matrix[None]).reshape(-1, nodes))
