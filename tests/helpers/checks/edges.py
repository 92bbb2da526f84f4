"""Checks an epoch of the edge kernels against a plainly written loss, and that loss's finite differences."""

from dataclasses import replace

import numba
import numpy as np
import pytest
from scipy.special import logsumexp

from helpers import twins
from nbgraph import Graph
from nbgraph.backends.cpu.memory import padded
from nbgraph.backends.cpu.optimizers import OPTIMIZERS, new_rows
from nbgraph.methods.edges.bags import bags_of
from nbgraph.methods.edges.cpu import chunks
from nbgraph.methods.edges.family import EdgeFamily
from nbgraph.methods.edges.objective import EdgeObjective
from nbgraph.methods.registry import resolve
from nbgraph.methods.schema import with_schema
from nbgraph.training import schedule
from nbgraph.training.shared_parameters import InPlace

RATE = 2.0**-13  # small enough that the order of the updates does not matter


@numba.njit
def load_chunk(plan, turn, key, chunk):
    return chunks.load_chunk(plan, turn, key, chunk)


def chunks_of(plan, key):
    for turn in range(plan.chunks):
        chunk = chunks.Chunk(
            np.zeros((3, plan.chunk_size), np.int32),
            np.ones(plan.chunk_size, np.float32),
            np.zeros(plan.chunk_size, int),
        )
        group, count = load_chunk(plan, turn, key, chunk)
        assert not chunk.weights[count:].any()
        yield plan.groups[group], *chunk.ends[:, :count], chunk.weights[:count]


def first_epoch(partitions=1, sweeps=1):
    return [stage for stage in next(schedule.epochs(partitions, 3, sweeps, "beta", 0)) if stage.buckets]


def operated(operator, row, x):
    vector, matrix = row[: len(x)], row[padded(len(x)) :].reshape(-1, padded(len(x)))[:, : len(x)]
    if operator in ("complex_diagonal", "rotation"):
        factors = vector.copy().view(complex)
        return (x.copy().view(complex) * factors / (np.abs(factors) if operator == "rotation" else 1)).view(float)
    if operator in ("linear", "affine"):
        return matrix @ x + (vector if operator == "affine" else 0)
    return {"none": x, "translation": x + vector, "diagonal": x * vector}[operator]


def compared(options, a, b):
    if options.bias:
        return a[0] + b[0] + compared(replace(options, bias=False), a[1:], b[1:])
    distance = np.linalg.norm(a - b)
    cosine = a @ b / np.linalg.norm(a) / np.linalg.norm(b)
    return {"dot": a @ b, "cos": cosine, "l2": -distance, "squared_l2": -(distance**2)}[options.comparator]


def cubes(operator, x):
    return np.sum(np.abs(x.copy().view(complex) if operator in ("complex_diagonal", "rotation") else x) ** 3)


def twin(graph, options, learner, nodes, relations, shifts):
    """An epoch's loss, further terms and violators, edge by edge."""
    offsets, members = bags_of(graph, options)

    def vector(node):
        bag = members[offsets[node] : offsets[node + 1]] if len(offsets) else []
        shift = shifts[0 if graph.nodes.type_ids is None else graph.nodes.type_ids[node]] if len(shifts) else 0
        return (nodes[bag].mean(axis=0) if len(bag) else nodes[node]) + shift

    vectors = [vector(node) for node in range(len(nodes))]
    loss = penalty = violators = 0
    for turn, (group, *ends, kinds, weights) in enumerate(chunks_of(learner._index, learner._order_key)):
        for end in (0, 1):
            first, count, key = (
                group[chunks.FIRST_ROW + end],
                group[chunks.ROWS + end],
                twins.bits(learner._key, 2 * turn + end),
            )
            drawn = (
                range(count)
                if options.negatives == "all"
                else [twins.below(twins.bits(key, i), count) for i in range(options.negatives)]
            )
            shared = [*(ends[end] if options.batch_negatives else []), *(first + each for each in drawn)]
            for query, answer, kind, weight in zip(ends[1 - end], ends[end], kinds, weights.tolist(), strict=True):
                own_type = group[chunks.TYPE] == group[chunks.TYPE + 1]
                negatives = shared + [query] * int(options.self_negative and options.negatives != "all" and own_type)
                operator = options.relations.get(graph.relation_names[kind], {}).get("operator", options.operator)
                row = (
                    relations[2 * kind + 1 - end if options.reciprocal else kind]
                    if len(relations)
                    else np.zeros(padded(options.dim))
                )
                pairs = [(vectors[query], vectors[node]) for node in [answer, *negatives]]
                if options.reciprocal or end == 0:
                    true, *rest = (compared(options, operated(operator, row, a), b) for a, b in pairs)
                else:
                    true, *rest = (compared(options, a, operated(operator, row, b)) for a, b in pairs)
                false, margin = np.array(rest)[np.array(negatives) != answer], options.margin
                discounted = (np.arange(len(rest)) >= len(shared)) & (options.operator != "translation")
                logits = (np.array(rest) - margin * discounted)[np.array(negatives) != answer]
                loss += (
                    weight
                    * {
                        "softmax": logsumexp([true - margin, *logits]) - (true - margin),
                        "ranking": np.maximum(0, margin - true + false).sum(),
                        "logistic": np.logaddexp(0, -true - margin)
                        + np.logaddexp(0, false + margin).sum() / len(negatives),
                    }[options.loss]
                )
                violators += np.sum(false > true)
                own = [] if operator in ("none", "rotation", "linear") else [row[: options.dim]]
                penalty += options.n3 * weight * sum(cubes(operator, x) for x in [*pairs[0], *own])
                x, y = pairs[0] if options.reciprocal or end == 0 else pairs[0][::-1]
                if options.relation_loss:
                    scores = [
                        operated(operator, each, x) @ y
                        for each in (relations[1 - end :: 2] if options.reciprocal else relations)
                    ]
                    penalty += options.relation_loss * weight * (logsumexp(scores) - scores[kind])
                if options.dura:
                    matrix = np.column_stack([operated(operator, row, unit) for unit in np.eye(len(x))])
                    images = np.sum((matrix @ x) ** 2) + np.sum((y @ matrix) ** 2)
                    penalty += options.dura * weight * ((x @ x + y @ y) / 2 + 1.5 * images)
    return loss, penalty, violators


def check_one_epoch(device, graph, **given):
    given = {
        "method": "complex",
        "dim": 6,
        "optimizer": "sgd",
        "lr": RATE,
        "negatives": 3,
        "margin": 0.4,
        "seed": 3,
        "relation_loss": 0,
        "dura": 0,
    } | given
    # As `train` does. An int would compile the kernel once more for each mixture of types.
    given |= {name: float(given[name]) for name in ("n3", "dura", "relation_loss") if name in given}
    options = resolve(given | {"relation_lr": given["lr"]})
    graph = EdgeFamily().prepare_graph(with_schema(graph, options), options)
    objective, random, stage = EdgeObjective(graph, options), np.random.default_rng(1), first_epoch()[0]
    workload = objective.workload(objective.layout(1), 1)
    shapes = {"nodes": (graph.node_count, options.dim), **objective.shared_shapes}
    first = {name: new_rows(*shape, OPTIMIZERS["sgd"]) for name, shape in shapes.items()}
    for rows in first.values():
        rows.values[:] = random.normal(size=rows.values.shape) / options.dim**0.25
        rows.values.reshape(-1, padded(options.dim))[:, options.dim :] = 0
    before, nodes = [rows.values.astype(float) for rows in first.values()], {"nodes": device.put(first.pop("nodes"))}
    shared = InPlace(device, first, nodes)
    shared.fetch()
    learner = workload.learner(device, nodes, shared)
    learner.begin(0, stage, {0: 0})
    loss_sums = learner.new_worker()(range(workload.count_items(0, stage)), 1.0)
    shared.store()
    tables = [device.get(nodes["nodes"].values), *(rows.values for rows in first.values())]

    def expected(nodes, relations, shifts):
        return twin(graph, options, learner, nodes[:, : options.dim], relations, shifts[:, : options.dim])

    loss, penalty, violators = expected(*before)
    assert (loss_sums.loss, loss_sums.regularizer) == pytest.approx((loss, penalty), rel=0.01)
    assert loss_sums.violators == pytest.approx(violators, abs=1, rel=0.01)
    assert loss_sums.samples == graph.edge_count
    for number, (table, start) in enumerate(zip(tables, before, strict=True)):
        if not table.size:  # the model has no relations, or no global vectors
            continue
        assert not table.reshape(-1, padded(options.dim))[:, options.dim :].any()
        gradient = (start - table) / options.lr
        # Slopes along random directions test every coordinate at once; that along the gradient tests its length.
        for direction in [gradient, *(random.normal(size=(2, *start.shape)) * (start != 0))]:
            step = 1e-6 * direction / (np.linalg.norm(direction) or 1)
            above, below = (
                sum(expected(*before[:number], start + way * step, *before[number + 1 :])[:2]) for way in (1, -1)
            )
            spread = np.linalg.norm(gradient) * (
                1 if direction is gradient else max(1, np.count_nonzero(start)) ** -0.5
            )
            assert np.sum(gradient * step) / 1e-6 == pytest.approx((above - below) / 2e-6, abs=0.02 * spread + 2e-3)


def triples(count=7, nodes=9):
    random = np.random.default_rng(2)
    sources, targets = random.integers(nodes, size=count), random.integers(nodes, 2 * nodes, size=count)
    return Graph.from_edges(sources, targets, random.choice([0.25, 1, 1.5], count), np.arange(count) % 3)
