"""Checks of the kernels for skip-gram."""

import itertools
from collections import defaultdict
from typing import NamedTuple

import numpy as np
from hypothesis import strategies as st
from scipy.special import expit

from helpers import twins
from nbgraph.backends.cpu.optimizers import OPTIMIZERS, new_rows
from nbgraph.backends.cpu.random import alias_tables, subkey
from nbgraph.methods.walks.cpu.pairs import PairSorter, PairTrainer
from nbgraph.methods.walks.cpu.skipgram import Settings, SkipGramTrainer
from nbgraph.methods.walks.cpu.walks import STOPPED
from nbgraph.tables import Layout

NODES, KEY = 12, 77
NOISE = alias_tables(np.arange(1, NODES + 1, dtype=np.float32))
WALKS = np.array([[0, 1, 2, 1, 3, 4, 5], [6, 7, 6, -1, -1, -1, -1], [8] + [-1] * 6, [9, 9, 10, 0, 2, 11, 3]], np.int32)
settings = st.builds(
    Settings,
    window=st.sampled_from([1, 2, 5, 20]),
    shrink_window=st.booleans(),
    fade=st.sampled_from([0.0, 0.05]),
    look_back=st.booleans(),
    negatives=st.sampled_from([1, 2, 5, 19]),
    negative_weight=st.sampled_from([1.0, 0.3]),
    laplacian=st.sampled_from([0.0, 0.2]),
    batch_size=st.sampled_from([1, 3, 4]),
    one_side=st.just(False),
)


class Step(NamedTuple):
    tile: int
    centre: int
    contexts: list  # of (node, weight, place in the batch)
    negatives: list
    stands_for: float = 0  # so many contexts, in the negatives' weight


def batches(walks, noise, settings, tile_size=4):
    length = walks.shape[1]
    for first in range(0, len(walks), settings.batch_size):
        batch = walks[first : first + settings.batch_size]

        def negative(slot, batch=batch, first=first):
            random = twins.bits(twins.bits(twins.bits(KEY, 0), first), slot)
            if noise is not None:
                return twins.draw(noise, random)
            while (node := batch.flat[twins.below(random, batch.size)]) == STOPPED:
                random = twins.bits(random, 0)
            return node

        windows = []
        for walk, place in np.argwhere(batch != STOPPED).tolist():
            step = walk * length + place
            random = twins.bits(twins.bits(KEY, 1), first * length + step - step % tile_size)
            reach = 1 + twins.below(random, settings.window) if settings.shrink_window else settings.window
            contexts = [
                (node, 1 - settings.fade * (abs(other - place) - 1), walk * length + other)
                for other, node in enumerate(batch[walk])
                if node != STOPPED and 0 < abs(other - place) <= reach and (settings.look_back or other > place)
            ]
            if settings.one_side:
                contexts = [each for each in contexts if (each[2] < step) == random & 1]
            negatives = [negative(step // tile_size * settings.negatives + i) for i in range(settings.negatives)]
            windows += [Step(step // tile_size, batch[walk, place], contexts, negatives)] if contexts else []
        yield windows


def twin(vertex, context, all_batches, settings, optimizer, rate):
    """Plain SGD changes the rows a tile at a time; the others sum a batch's pushes first."""
    steppers = twins.Optimizer(optimizer, vertex), twins.Optimizer(optimizer, context)
    for windows in all_batches:
        pushes = [np.zeros_like(vertex), np.zeros_like(context)]
        uses = [defaultdict(int), defaultdict(int)]
        (to_vertex, to_context), scale = ((vertex, context), rate) if optimizer == "sgd" else (pushes, 1)
        for _, (*tile,) in itertools.groupby(windows, lambda step: step.tile):
            held, terms = vertex[[step.centre for step in tile]], []
            for member, step in enumerate(tile):
                against = (
                    -max(sum(weight for _, weight, _ in step.contexts), step.stands_for) * settings.negative_weight
                )
                rows = [*step.contexts, *((node, against, 10**6 + at) for at, node in enumerate(step.negatives))]
                for node, weight, order in rows:
                    slope = expit(-np.sign(weight) * held[member] @ context[node])
                    terms.append((order, node, member, scale * weight * slope))
            length = np.linalg.norm([factor for *_, factor in terms])
            damping, pushed = np.clip(0.4 / length, 1 / 4, 1) if optimizer == "sgd" else 1, np.zeros_like(held)
            for (_, node), row_terms in itertools.groupby(sorted(terms), lambda term: term[:2]):
                values = context[node].copy()
                for _, _, member, factor in row_terms:
                    pushed[member] += damping * factor * values
                    to_context[node] += damping * factor * held[member]
                    uses[1][node] += 1
            for step, push in zip(tile, pushed, strict=True):
                to_vertex[step.centre] += push
                uses[0][step.centre] += 1
            for step in tile:
                for node, weight, _ in step.contexts:
                    pull = scale * settings.laplacian * weight * (context[node] - vertex[step.centre])
                    to_vertex[step.centre] += pull
                    to_context[node] -= pull
        for stepper, push, used in zip(steppers, pushes, uses, strict=True):
            for row in used if optimizer != "sgd" else []:
                stepper.step(row, push[row], used[row], rate)


def random_rows(device, dim, optimizer, seed):
    rows = new_rows(NODES, dim, OPTIMIZERS[optimizer])
    rows.values[:, :dim] = np.random.default_rng(seed).normal(size=(NODES, dim)) / dim**0.25
    return device.put(rows), rows.values[:, :dim].astype(float)


def train(device, vertex, context, noise, settings, rate):
    """A batch at a time. Returns the loss and the weight."""
    noise = device.put(NOISE[:0] if noise is None else noise)
    trainer = device.version_of(SkipGramTrainer)(vertex, context, noise, settings, WALKS.shape[1], settings.batch_size)
    trainer.train(device.put(WALKS), KEY, rate)
    return trainer.take_totals()


def assert_moved_alike(device, tables, before, expected, share):
    for rows, start, end in zip(tables, before, expected, strict=True):
        moved = twins.values(device, rows) - start
        np.testing.assert_allclose(moved, end - start, atol=share * np.abs(end - start).max() + 1e-6)


def check_against_twin(device, optimizer, settings, dim, from_batch=False, one_table=False):
    vertex, slow_vertex = random_rows(device, dim, optimizer, 1)
    tied = one_table and optimizer == "sgd"
    context, slow_context = (vertex, slow_vertex) if tied else random_rows(device, dim, optimizer, 2)
    noise, before = None if from_batch else NOISE, (slow_vertex.copy(), slow_context.copy())
    # On a GPU plain SGD sees a row's change later than its twin does, which only a small step hides.
    in_order = optimizer != "sgd" or device.on_host
    rate = 0.01 if in_order else 5e-5
    train(device, vertex, context, noise, settings, rate)
    twin(slow_vertex, slow_context, batches(WALKS, noise, settings), settings, optimizer, rate)
    assert_moved_alike(device, (vertex, context), before, (slow_vertex, slow_context), 0.02)
    for rows, expected in [(vertex, slow_vertex), (context, slow_context)] if in_order else []:
        np.testing.assert_allclose(twins.values(device, rows), expected, atol=2e-4 if optimizer == "adam" else 3e-5)


def check_hub_damping(device):
    """With 64 walks in flight on a GPU, a row that takes a share s of the uses moves as if only 8 / s were."""
    walks = np.random.default_rng(0).integers(2, NODES, size=(64, 4), dtype=np.int32)
    walks[:, 1::2], walks[::2, 2:] = 0, STOPPED  # node 0 is half of the steps, and node 1 is every negative
    noise, moves = device.put(alias_tables(np.eye(NODES, dtype=np.float32)[1])), []
    for concurrency in 1, 64:
        tables, before = zip(*(random_rows(device, 8, "sgd", seed) for seed in (1, 2)), strict=True)
        given = noise, Settings(1, False, 0.0, True, 1, 1.0, 0.0, 4), 4, concurrency
        device.version_of(SkipGramTrainer)(*tables, *given).train(device.put(walks), KEY, 1e-4)
        moves.append(np.linalg.norm(np.array([twins.values(device, rows) for rows in tables]) - before, axis=2))
    expected = moves[0].copy()
    expected[:, 0] *= 8 / 32
    expected[1, 1] *= 8 / 64
    np.testing.assert_allclose(moves[1], expected, rtol=0.1)


def check_pair_sorting(device, settings):
    layout, rooms, offsets = Layout(5, [NODES], [False]), np.zeros((2, 400, 2), np.int32), np.ones((2, 27), int)
    twice, segments = device.put(np.vstack([WALKS, WALKS])), list(zip(rooms, offsets, strict=True))
    device.version_of(PairSorter)(layout, settings, len(WALKS)).sort(twice, [subkey(KEY, 1)] * 2, segments)
    _, parts, rows = layout.locate(np.arange(NODES))
    expected = [
        (step.centre, node)
        for batch in batches(WALKS, NOISE, settings, tile_size=1)
        for step in batch
        for node, _, _ in step.contexts
    ]
    for (pairs, starts), (number, (i, j)) in itertools.product(segments, enumerate(np.ndindex(5, 5))):
        wanted = [[rows[a], rows[b]] for a, b in expected if (parts[a], parts[b]) == (i + 1, j + 1)]
        assert sorted(pairs[starts[number] : starts[number + 1]].tolist()) == sorted(wanted)


def check_pairs(device, optimizer, settings, from_batch=False):
    pairs = np.random.default_rng(0).integers([3, NODES], size=(42, 2)).astype(np.int32)
    (vertex, slow_vertex), (context, slow_context) = (random_rows(device, 20, optimizer, seed) for seed in (1, 2))
    trainer = device.version_of(PairTrainer)(vertex, settings, 2.5, 16, 1)

    def negative(tile, slot):
        random = twins.bits(twins.bits(twins.bits(KEY, 0), tile), slot)
        return pairs[twins.below(random, 42), 1] if from_batch else twins.draw(NOISE, random)

    all_batches = [[], [], []]
    for at, (centre, node) in enumerate(pairs.tolist()):
        tile = at - at % 4
        has_negatives = twins.bits(twins.bits(KEY, 1), tile) % 2**53 / 2**53 < 1 / 2.5
        negatives = [negative(tile, slot) for slot in range(settings.negatives * has_negatives)]
        all_batches[at // 16].append(Step(tile, centre, [(node, 1, at)], negatives, 2.5))
    trainer.train(pairs, vertex, context, device.put(NOISE[:0] if from_batch else NOISE), KEY, 3e-4)
    assert trainer.take_totals()[0] > 0
    before = slow_vertex.copy(), slow_context.copy()
    twin(slow_vertex, slow_context, all_batches, settings, optimizer, 3e-4)
    assert_moved_alike(device, (vertex, context), before, (slow_vertex, slow_context), 0.01)
