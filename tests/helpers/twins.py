"""Slow, obvious versions of the kernels that several test files share."""

import numpy as np

MASK = 2**64 - 1


def bits(key, counter):
    z = (key + (counter + 1) * 0x9E3779B97F4A7C15) & MASK
    z = ((z ^ (z >> 30)) * 0xBF58476D1CE4E5B9) & MASK
    z = ((z ^ (z >> 27)) * 0x94D049BB133111EB) & MASK
    return z ^ (z >> 31)


def below(random, limit):
    return random * int(limit) >> 64


def draw(table, random):
    slot = below(random, len(table))
    keep, alias = table[slot]
    return slot if (random * len(table) & MASK) >> 32 < keep else int(alias)


def alias_probabilities(table):
    keep = table[:, 0] / (2**32 - 1)
    return (keep + np.bincount(table[:, 1], 1 - keep, len(table))) / len(table)


def dense_adjacency(graph, directed):
    matrix = np.zeros((graph.node_count, graph.node_count))
    weights = np.ones(graph.edge_count) if graph.weights is None else graph.weights.astype(float)
    for source, target, weight in zip(graph.sources, graph.targets, weights, strict=True):
        matrix[source, target] += weight
        if not directed and source != target:
            matrix[target, source] += weight
    return matrix


class Optimizer:
    """Steps the rows of a float64 table by their negated gradients."""

    def __init__(self, name, table):
        self.name, self.table = name, table
        self.squares, self.steps = np.zeros(len(table)), np.zeros(len(table))
        self.first, self.second = np.zeros_like(table), np.zeros_like(table)

    def step(self, row, push, uses, rate):
        if self.name == "sgd-mean":
            push = push / uses
        elif self.name == "adagrad":
            self.squares[row] += np.mean(push**2)
            push = push / (np.sqrt(self.squares[row]) + 1e-10)
        elif self.name == "adam":
            self.steps[row] += 1
            self.first[row] = 0.9 * self.first[row] + 0.1 * push
            self.second[row] = 0.999 * self.second[row] + 0.001 * push**2
            first, second = (
                self.first[row] / (1 - 0.9 ** self.steps[row]),
                self.second[row] / (1 - 0.999 ** self.steps[row]),
            )
            push = first / (np.sqrt(second) + 1e-8)
        self.table[row] += rate * push


def slopes(loss, array, step=1e-5):
    """The gradient of `loss()` with respect to an array that it reads, by central differences."""
    gradient = np.zeros_like(array)
    for index in np.ndindex(array.shape):
        value = array[index]
        array[index] = value + step
        above = loss()
        array[index] = value - step
        gradient[index] = (above - loss()) / (2 * step)
        array[index] = value
    return gradient


def values(device, rows):
    """A copy on the host of a device's rows, without their padding, which must still be zero."""
    found = device.get(rows.values)
    assert not found[:, rows.floats :].any()
    return found[:, : rows.floats].astype(float)
