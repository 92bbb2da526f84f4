"""Slow, obvious twins of the sampler, the sparse products and GraphSAGE, in float64."""

import numpy as np

from nbgraph.backends.cpu.memory import padded
from nbgraph.backends.cpu.random import subkey
from nbgraph.methods.sage.architecture import OWN_WEIGHT, SHARPNESS, SLOPE


def incoming_weights(graph):
    """[target, source], with repeats added."""
    matrix = np.zeros((graph.node_count,) * 2)
    weights = np.ones(graph.edge_count) if graph.weights is None else graph.weights
    for source, target, weight in zip(graph.sources, graph.targets, weights, strict=True):
        matrix[target, source] += weight
        if not graph.directed and source != target:
            matrix[source, target] += weight
    return matrix


def below(key, counter, limit):
    return subkey(key, counter) % 2**64 * int(limit) >> 64


def uniform_draws(degree, fanout, replace, key):
    """Places in a node's list of neighbours."""
    if replace:
        return [below(key, turn, degree) for turn in range(fanout if degree else 0)]
    if degree <= fanout:
        return list(range(degree))
    chosen = []
    if fanout**2 > 16 * degree:
        for place in range(degree):
            chosen += [place] * (below(key, place, degree - place) < fanout - len(chosen))
        return chosen
    for turn, newest in enumerate(range(degree - fanout, degree)):
        place = below(key, turn, newest + 1)
        chosen.append(newest if place in chosen else place)
    return chosen


def numbered_afresh(targets, drawn):
    nodes = [*targets, *(node for node in dict.fromkeys(drawn) if node not in targets)]
    return nodes, [nodes.index(node) for node in drawn]


def rows_of(offsets):
    return np.arange(len(offsets) - 1).repeat(np.diff(offsets))


def spmm(offsets, columns, values, dense, mean=False, own=None):
    out = np.zeros((len(offsets) - 1, dense.shape[1]))
    for row in range(len(out)):
        entries = slice(offsets[row], offsets[row + 1])
        itself = 0 if own is None else own[row]
        total = values[entries].sum() + itself
        out[row] = values[entries] @ dense[columns[entries]] + itself * dense[row]
        if mean:
            out[row] = out[row] / total if total else dense[row] * (own is not None)
    return out


def slopes(function, array, step=1e-6):
    """Of a number, by each element of a float64 array."""
    found = np.zeros(array.shape)
    for place in np.ndindex(array.shape):
        nudge = np.zeros(array.shape)
        nudge[place] = step
        found[place] = (function(array + nudge) - function(array - nudge)) / (2 * step)
    return found


def pad(rows):
    return np.pad(rows, [(0, 0), (0, padded(rows.shape[1]) - rows.shape[1])]).astype(np.float32)


def unit(rows):
    return rows / np.linalg.norm(rows, axis=1, keepdims=True).clip(1e-30)


def kept(shape, dropped, key):
    """Which of the taken features dropout leaves."""
    return (
        np.fromfunction(
            np.vectorize(lambda place, column: subkey(key, int(place), int(column) // 8) >> int(column) % 8 * 8 & 255),
            shape,
        )
        >= dropped
    )


def pair_losses(cosines, batch, temperature):
    pairs, losses = len(cosines), []
    for pair in range(pairs):
        others = [c for c, node in enumerate(batch[pairs:]) if node not in (batch[pair], batch[pairs + pair])]
        scores = cosines[pair, [pair, *others]] / temperature
        losses.append(np.logaddexp.reduce(scores) - scores[0])
    return np.array(losses)


def visible(sample, pairs):
    partners = {place: sample.nodes[(place + pairs) % (2 * pairs)] for place in range(2 * pairs)}
    drawn = zip(rows_of(sample.offsets), sample.nodes[sample.neighbors], strict=True)
    return np.array([partners.get(place) != node for place, node in drawn], float)


def chances(sample, shown, projected):
    rows, units = rows_of(sample.offsets), unit(projected[sample.nodes])
    odds = shown * np.exp(SHARPNESS * (units[rows] * units[sample.neighbors]).sum(axis=1))
    return odds / np.bincount(rows, odds)[rows].clip(1e-300)


def own_weights(sample, values, degrees, fanout):
    targets = sample.nodes[: len(sample.offsets) - 1]
    drawn = np.bincount(rows_of(sample.offsets), values, len(targets))
    return OWN_WEIGHT * drawn / degrees[targets].clip(1, fanout)


def forward(inputs, layers, samples, values, owns):
    """`samples`, `values` and `owns` are by hop."""
    rows = inputs
    for number, (sample, each, own) in enumerate(list(zip(samples, values, owns, strict=True))[::-1]):
        rows = np.where(rows > 0, rows, SLOPE * rows) if number else rows
        rows = spmm(sample.offsets, sample.neighbors, each, rows, True, own) @ layers[number]
    return unit(rows)


def vectors(graph, inputs, shape, weights):
    """Of every node, from the dense adjacency matrix."""
    layers, policy = shape.split(pad(weights).astype(float))
    edges = incoming_weights(graph)
    odds = edges if shape.sampler == "weighted" else (edges > 0) * 1.0
    if shape.sampler == "pass":
        odds *= np.exp(SHARPNESS * unit(inputs @ policy) @ unit(inputs @ policy).T)
    rows = inputs
    for number, fanout in enumerate(shape.fanouts[::-1]):
        own = (OWN_WEIGHT / (OWN_WEIGHT + (edges > 0).sum(axis=1).clip(max=fanout)))[:, None]
        rows = np.where(rows > 0, rows, SLOPE * rows) if number else rows
        rows = (own * rows + (1 - own) * (odds / odds.sum(axis=1, keepdims=True).clip(1e-300)) @ rows) @ layers[number]
    return unit(rows)[:, : shape.dim]


def with_own(outputs, inputs, axes, directions):
    own = inputs[:, : len(axes)] @ axes
    return unit(outputs + own / np.sqrt((own**2).sum(axis=1, keepdims=True) + 1 / len(directions)) @ directions)


def filled(device, values, dtype=np.float32):
    """A copy on the device that kernels may write."""
    values = np.array(values, dtype)
    array = device.zeros(*values.shape, dtype=dtype)
    device.copy(array, values)
    return array


def fetched(device, arrays):
    return type(arrays)(*(np.array(device.get(array)) for array in arrays))
