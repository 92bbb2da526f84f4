"""Checks of the kernels of a step over the whole graph."""

from dataclasses import replace

import numpy as np

from helpers import lightgcn_twins as twins
from helpers.checks.sparse import close, matrix_of
from helpers.graphs import communities
from helpers.sage_twins import filled, pad
from helpers.twins import Optimizer, values
from nbgraph.backends.cpu.links import Choice, links_of
from nbgraph.backends.cpu.optimizers import OPTIMIZERS, new_rows
from nbgraph.methods.lightgcn.cpu import Propagator
from nbgraph.methods.lightgcn.options import LightGcnOptions
from nbgraph.methods.lightgcn.step import Chooser, Edges, Workspace, batches, push_rows
from nbgraph.system.parallel import Parallel


def check_propagation(device, rows, width, valued, based):
    random, entries = np.random.default_rng(width), sum(map(len, rows))
    matrix = matrix_of([*rows, *[[]] * (6 - len(rows))], random.normal(size=entries) if valued else ())
    dense, base, before = (pad(random.normal(size=(6, width))) for _ in range(3))
    whole, out = np.zeros((6, 6)), filled(device, before)
    np.add.at(whole, (np.repeat(range(6), np.diff(matrix.offsets)), matrix.columns), matrix.values if valued else 1)
    device.version_of(Propagator)(1).propagate(
        device.put(matrix), filled(device, dense), filled(device, base) if based else None, out
    )
    close(device.get(out), whole @ dense + base * based)


def check_gradient(device, graph=None, kinds=None, hops=2, dim=5, negatives=7, dropout=0.3):
    """The loss is the twin's, and the push is its slope in a few directions."""
    graph, random = graph or communities(20, 60), np.random.default_rng(0)
    options = LightGcnOptions(hops=hops, temperature=0.3, negatives=negatives)
    links, kinds, kernels = links_of(graph), kinds or [(range(graph.node_count),) * 2], device.version_of(Propagator)(2)
    known = Chooser(links, Parallel(1), True).choose(Choice(3, dropout, 1.0))
    wanted = Chooser(links, Parallel(1), False).choose(Choice(3, 0.0, dropout or 1.0))
    rows = pad(random.normal(size=(graph.node_count, dim))).astype(float)
    work = Workspace(device.zeros(len(rows)), *(filled(device, np.ones(rows.shape)) for _ in range(3)))
    edges = Edges(device.put(known), device.put(wanted), kinds)
    push_rows(kernels, options, edges, filled(device, rows), work, np.random.default_rng(1))
    loss, weight = kernels.take_totals()

    drawn, again = {}, np.random.default_rng(1)
    for anchors, targets in kinds:
        for batch in batches(Propagator(1), wanted, anchors, targets, negatives, rows.shape[1], again):
            for place in range(batch.weights.size):
                drawn[batch.first + place, targets] = batch.negatives[place // batch.weights.shape[1]]
    weights, is_wanted = twins.dense_links(graph)[1], twins.as_dense(*wanted) > 0

    def twin(rows):
        def negatives_of(u, v):
            targets = next(targets for _, targets in kinds if v in targets)
            return drawn[u, targets], len(targets)

        return twins.loss(
            weights * ~is_wanted if dropout else weights, weights * is_wanted, rows, hops, 0.3, negatives_of
        )

    error = 1e-4 if device.on_host else 2 * 2**-10 / 0.3  # of a term: tensor cores keep 10 bits of each operand
    np.testing.assert_allclose([loss, weight], [twin(rows), weights[is_wanted].sum()], atol=error * weight)
    gradient = -device.get(work.vectors) * 2 / 0.3
    assert not gradient[:, dim:].any()
    for direction in pad(random.normal(size=(3 * len(rows), dim))).reshape(3, *rows.shape).astype(float):
        slope = (twin(rows + 1e-6 * direction) - twin(rows - 1e-6 * direction)) / 2e-6
        assert abs(np.sum(gradient * direction) - slope) <= error * (3 * np.linalg.norm(gradient) + 1)


def check_steps(device, optimizer):
    random, rows = np.random.default_rng(0), new_rows(5, 20, OPTIMIZERS[optimizer], device.zeros)
    twin, kernels = Optimizer(optimizer, np.zeros((5, 20))), device.version_of(Propagator)(1)
    for pushes in random.normal(size=(3, 5, 20)):
        kernels.step(rows, filled(device, pad(pushes)), 0.1)
        for row, push in enumerate(pushes):
            twin.step(row, push, 1, 0.1)
    close(values(device, rows), twin.table)


def check_chosen_links(gpu, weighted):
    """The CPU's kernels, which have twins of their own, choose the same."""
    graph, random = communities(70, 900), np.random.default_rng(0)
    links = links_of(replace(graph, weights=random.random(900, np.float32) + 0.5) if weighted else graph)
    from nbgraph.methods.lightgcn.cuda import LinkChooser

    choose = LinkChooser(gpu, links).choose
    for choice, normalized in (Choice(3, 0.3, 1.0), True), (Choice(3, 0.0, 0.3), False), (Choice(), True):
        expected = Chooser(links, Parallel(1), normalized).choose(choice)
        offsets, columns, values = map(gpu.get, choose(choice, normalized))
        assert np.array_equal(offsets, expected.offsets)
        assert np.array_equal(columns[: offsets[-1]], expected.columns)
        close(values[: offsets[-1]], expected.values)
