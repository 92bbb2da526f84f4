"""Skip-gram with negative sampling.

A step trains one node of a walk against the contexts in its window and against negatives that the whole window
shares. A negative's term does not depend on the context, so it is computed once and weighted by the number of
contexts: a window of c contexts with k negatives each costs c + k products, not c * (1 + k). A tile of four steps in a
row has the same negatives and the same reach, so that their windows are nearly the same rows.
"""

from typing import Any

import numpy as np

from nbgraph.cpu.jit import Floats, Ints, float32, helper, int64, kernel
from nbgraph.cpu.memory import zeros
from nbgraph.cpu.optimizers import Rows, Sums, apply_sums, row_address
from nbgraph.cpu.random import below, bits, draw, subkey
from nbgraph.cpu.simd import address_of, fma, four, load, magnitude, splat, store, total, where_positive
from nbgraph.cpu.totals import KeepsTotals
from nbgraph.cpu.walks import STOPPED
from nbgraph.cpu.window import TILE, Settings, Window, add_centre, add_row, learn, new_window, sums_for_batch

_AHEAD = 1  # tiles between prefetching a row and using it


class SkipGramTrainer(KeepsTotals):
    """One thread's trainer. `noise` is an alias table over the nodes; if it is empty, negatives come from the batch.

    `concurrency` is the most walks that may be trained on at once, which matters only on a GPU.
    """

    def __init__(
        self, vertex: Rows, context: Rows, noise: Ints, settings: Settings, length: int, concurrency: int
    ) -> None:
        self._vertex, self._context, self._noise, self._settings = vertex, context, noise, settings
        self._totals = [0.0, 0.0]  # the loss, and the weight of the (node, context) pairs
        rows, upcoming = TILE + 2 * min(settings.window, length) + settings.negatives, 2 * TILE + settings.negatives
        self._window = new_window(rows, upcoming, vertex)
        steps = settings.batch_size * length
        self._negatives = zeros(steps // TILE + 1 + _AHEAD, settings.negatives, dtype=np.int32)
        self._sums = sums_for_batch(vertex, steps, 1 + settings.negatives)

    def train(self, walks: np.ndarray, key: int, rate: float) -> None:
        state = self._vertex, self._context, self._noise, self._settings, self._window, self._negatives, self._sums
        self._add(*_train(walks, *state, self._settings.laplacian or None, subkey(key, 0), subkey(key, 1), rate))


@kernel
def _train(
    walks: Ints,
    vertex: Rows,
    context: Rows,
    noise: Ints,
    settings: Settings,
    window: Window,
    negatives: Ints,
    sums: tuple[Sums, ...] | None,
    laplacian: float | None,
    negative_key: int,
    reach_key: int,
    rate: float,
) -> tuple[float, float]:
    length, batch_steps = walks.shape[1], settings.batch_size * walks.shape[1]
    loss = pairs = 0.0
    for first in range(0, walks.size, batch_steps):
        last = first + batch_steps if first + batch_steps < walks.size else walks.size
        _draw_negatives(walks, first, last, noise, negatives, bits(negative_key, first // length))
        place = 0
        for tile in range((last - first + TILE - 1) // TILE):
            start = first + tile * TILE
            reach = reach_of(settings, bits(reach_key, start))
            filled, weights, place = _add_contexts(window, walks, start, place, last, reach, context, settings, sums)
            if total(weights) == 0:
                continue
            for slot in range(settings.negatives):
                node = int64(negatives[np.uint64(tile), np.uint64(slot)])
                add_row(window, filled + slot, context, node, weights * -settings.negative_weight, sums)
            store(address_of(window.weights), weights)
            for member in range(TILE):
                is_there = window.weights[0, member] > 0
                add_centre(window, member, vertex, _node(walks, start + member * is_there), is_there, sums)
            _look_ahead(walks, start, vertex.values, context.values, negatives, tile, settings.window, window.upcoming)
            loss += learn(window, filled + settings.negatives, laplacian, sums, rate)
            pairs += total(weights)
        if sums is not None:
            apply_sums(sums[0], vertex, rate)
            apply_sums(sums[1], context, rate)
    return loss, pairs


@helper
def _node(walks: Ints, step: int) -> int:
    return int64(walks.flat[np.uint64(step)])


@helper
def _add_contexts(
    window: Window, walks: Ints, step: int, place: int, last: int, reach: int, rows: Rows, settings: Settings, sums: Any
) -> tuple[int, Any, int]:
    """Add the contexts of the tile that begins at this step of all the walks, which is at this place in its own. It may
    run on into the next walk. Returns the slots now filled, each centre's total weight, and the next tile's place.
    """
    length, lowest, highest = walks.shape[1], TILE, 0
    for member in range(TILE):
        low = high = member
        if step + member < last and _node(walks, step + member) != STOPPED:
            low, high = window_around(place, length, settings, reach)
            low, high = low + member - place, high + member - place
            lowest, highest = low if low < lowest else lowest, high
        window.factors[0, member], window.factors[1, member] = low - 1, high
        place = place + 1 if place + 1 < length else 0
    before, beyond = load(row_address(window.factors, 0), TILE), load(row_address(window.factors, 1), TILE)
    filled, sum_of_weights = TILE, splat(0, TILE)
    for other in range(lowest, highest):
        node = _node(walks, step + other)
        if node != STOPPED:
            here = splat(other, TILE)
            distances = magnitude(here - four(0, 1, 2, 3))
            weights = where_positive(distances, fma(distances - 1, float32(-settings.fade), 1.0), 0.0)
            weights = where_positive((here - before) * (beyond - here), weights, 0.0)
            add_row(window, filled, rows, node, weights, sums)
            filled, sum_of_weights = filled + 1, sum_of_weights + weights
    return filled, sum_of_weights, place


@helper
def reach_of(settings: Settings, random: int) -> int:
    return 1 + below(random, settings.window) if settings.shrink_window else settings.window


@helper
def window_around(place: int, length: int, settings: Settings, reach: int) -> tuple[int, int]:
    """Return the places in a walk from which this one takes its contexts."""
    start = place - reach if settings.look_back else place
    return start if start > 0 else 0, place + reach + 1 if place + reach < length else length


@helper
def _draw_negatives(walks: Ints, first: int, last: int, noise: Ints, negatives: Ints, key: int) -> None:
    """Draw a row of negatives for each tile of a batch, unless all its walks have stopped."""
    each = negatives.shape[1]
    for tile in range((last - first + TILE - 1) // TILE):
        start = first + tile * TILE
        stopped = STOPPED  # all ones, so it stays that only if every node is
        for step in range(start, start + TILE):
            stopped &= _node(walks, step if step < last else start)
        if stopped == STOPPED:
            continue
        for slot in range(tile * each, (tile + 1) * each):
            random = bits(key, slot)
            if len(noise):
                node = draw(noise, 0, len(noise), random)
            else:
                node = STOPPED
                while node == STOPPED:
                    node = _node(walks, first + below(random, last - first))
                    random = bits(random, 0)
            negatives.flat[np.uint64(slot)] = node


@helper
def _look_ahead(
    walks: Ints, start: int, vertex: Floats, context: Floats, negatives: Ints, tile: int, reach: int, upcoming: Ints
) -> None:
    """Note the rows that are new to a tile a little ahead."""
    ahead = start + _AHEAD * TILE
    for member in range(TILE if ahead + TILE + reach <= walks.size else 0):
        upcoming[member] = row_address(vertex, _node(walks, ahead + member))
        upcoming[TILE + member] = row_address(context, _node(walks, ahead + reach + member))
    for slot in range(negatives.shape[1]):
        upcoming[2 * TILE + slot] = row_address(context, negatives[np.uint64(tile + _AHEAD), np.uint64(slot)])
