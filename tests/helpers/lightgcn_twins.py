"""Slow, obvious twins of LightGCN's links, loss and paths, on dense matrices in float64."""

import numpy as np

from nbgraph.api.model import embedding_of
from nbgraph.ranker import paths


def dense_links(graph):
    """Whether an edge leads from each node to each other, and the damped weight of each pair."""
    sums = np.zeros((graph.node_count,) * 2)
    np.add.at(sums, (graph.sources, graph.targets), 1 if graph.weights is None else graph.weights)
    np.fill_diagonal(sums, 0)
    sums = sums if graph.directed else sums + sums.T
    pairs = np.maximum(sums, sums.T)
    usual = np.exp(np.log(pairs[pairs > 0]).mean()) if pairs.any() else 1
    return sums > 0, np.log2(1 + pairs / usual)


def as_dense(offsets, columns, values):
    matrix = np.zeros((len(offsets) - 1,) * 2)
    matrix[np.repeat(np.arange(len(matrix)), np.diff(offsets)), columns] = values if len(values) else 1
    return matrix


def normalized(weights):
    scales = np.where(weights.any(axis=1), weights.sum(axis=1), 1) ** -0.5
    return weights * scales * scales[:, None]


def vectors(known, rows, hops):
    return np.mean([np.linalg.matrix_power(normalized(known), hop) @ rows for hop in range(hops + 1)], axis=0)


def loss(known, wanted, rows, hops, temperature, negatives_of):
    """`negatives_of(u, v)` gives the negatives of an arc, and how many nodes they stand for."""
    units = vectors(known, rows, hops)
    units /= np.linalg.norm(units, axis=1, keepdims=True)
    scores, total = units @ units.T / temperature, 0
    for u, v in np.argwhere(wanted):
        drawn, count = negatives_of(u, v)
        others = drawn[drawn != u]
        denominator = np.log(np.exp(scores[u, others]).sum() / len(drawn)) if len(others) else 0
        total += wanted[u, v] * (denominator + np.log(count) - scores[u, v])
    return total


def path_shares(leads, weights, source, targets):
    """By node, hop and kind. `leads` is turned so that forward is the way from the source to its targets."""
    steps = {"f": leads, "b": leads.T, "-": leads | leads.T}
    degrees, shares = np.where(weights.any(axis=1), weights.sum(axis=1), 1), np.zeros((len(leads), 3, 4))
    is_target = np.isin(np.arange(len(leads)), targets) & (np.arange(len(leads)) != source)
    for kind, route in enumerate(paths._ROUTES):
        carried = np.eye(len(leads))[source]
        for hop, letter in enumerate(route):
            counts = carried @ (weights * steps[letter])
            counts[source] = 0
            ends = counts * is_target / degrees ** paths._END_POWERS[kind]
            best = ends[~leads[source]].max()
            shares[:, hop, kind] = np.minimum(ends / best, 1) if best else 0
            if hop < 2:
                carried = (counts / degrees ** paths._POWERS[hop, kind]) ** paths._CONTRASTS[hop, kind]
    return shares


def scores(model, source, side):
    """The score of every node of an untyped model."""
    leads, weights = dense_links(model.graph)
    leads, rows = leads if side == "target" else leads.T, model.vectors.astype(float)
    lengths = np.linalg.norm(rows, axis=1)
    shares = path_shares(leads, weights, source, np.arange(len(rows))).reshape(len(rows), -1)
    own = [5 * rows @ rows[source] / lengths / lengths[source], np.log(lengths)]
    own += [np.log(leads.sum(axis=0) + 0.5), np.log(leads.sum(axis=1) + 0.5)]
    features = np.column_stack([*own, shares, np.log(1 + shares / 0.01) / 4])
    return features @ embedding_of(model).shared["ranker"][int(side == "source"), 0]
