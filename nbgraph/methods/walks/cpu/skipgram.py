"""Skip-gram with negative sampling.

A step trains one node of a walk, the centre, against the contexts in its window and against negatives that the whole
window shares. A negative's term does not depend on the context, so it is computed once and weighted by the number of
contexts: a window of c contexts with k negatives each costs c + k products, not c * (1 + k).

A tile is four steps in a row with the same negatives and the same reach (the window's radius). Their windows are nearly
the same rows, so each row is loaded and stored once for the whole tile. A row's weights are a SIMD vector with a lane
for each centre, which is 0 if the row is not in that centre's window. A push is a negated gradient.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from nbgraph.backends.cpu import simd
from nbgraph.backends.cpu.jit import Floats, Ints, float32, helper, int64, kernel
from nbgraph.backends.cpu.memory import LINE, LINE_BYTES, KeepsTotals, padded, zeros
from nbgraph.backends.cpu.optimizers import SGD, Rows, Sums, apply_sums, new_sums, row_address, sum_for
from nbgraph.backends.cpu.random import below, bits, draw, subkey
from nbgraph.backends.cpu.simd import LANES, address_of, fma, load, load_address, load_one, splat, store, total
from nbgraph.backends.cpu.vector_math import copy_scaled, dot, read, sigmoid_and_softplus, write
from nbgraph.methods.walks.cpu.walks import STOPPED

TILE = 4  # steps that share their negatives and their reach
_SLOT_BYTES = 4 * TILE  # of weights or factors
_LONGEST_STEP = 0.4  # as the norm of a tile's factors; the default rate and window stay under it
_AHEAD = 1  # tiles between prefetching a row and using it


class Settings(NamedTuple):
    """The options that the kernels read. window.cuh declares the same fields."""

    window: int
    shrink_window: bool  # each step draws its reach from 1 to `window`, as word2vec does
    fade: float  # a context at distance d weighs 1 - fade * (d - 1)
    look_back: bool  # earlier nodes are contexts too
    negatives: int
    negative_weight: float
    laplacian: float
    batch_size: int  # in walks
    one_side: bool = False  # when pairs are sorted, a step keeps only its earlier or its later contexts, at random


class Window(NamedTuple):
    """One thread's workspace for a tile. Its first TILE slots hold the centres, the rest contexts and negatives."""

    rows: np.ndarray  # int64: the address of each slot's row
    targets: np.ndarray  # addresses at which their pushes are added, if not to the rows themselves
    weights: np.ndarray  # float32, TILE to a slot; negative for negatives. The centres' slots are free for scratch
    factors: np.ndarray  # likewise: first the scores, then the size of each push
    upcoming: np.ndarray  # addresses of rows to prefetch meanwhile
    zero_row: np.ndarray  # stands in for a missing centre. It has the tables' dtype, and a float32 row's bytes
    like_targets: np.ndarray  # empty, with the dtype of the rows at `targets`


def new_window(most_rows: int, upcoming: int, table: Rows) -> Window:
    slots = TILE + most_rows + LINE
    rows, targets, ahead = (zeros(size, dtype=np.int64) for size in (slots, slots, upcoming))
    zero_row = zeros(padded(table.floats)).view(table.values.dtype)
    like = np.empty(0, table.values.dtype if table.optimizer == SGD else np.float32)
    return Window(rows, targets, zeros(slots, TILE), zeros(slots, TILE), ahead, zero_row, like)


def sums_for_batch(table: Rows, steps: int, rows_a_step: int) -> tuple[Sums, ...] | None:
    """Allocate a batch's gradient sums for centres and contexts, or None for SGD, which updates rows directly."""
    if table.optimizer == SGD:
        return None
    return tuple(new_sums(min(rows, len(table.values)), table.floats) for rows in (steps, steps * rows_a_step))


@helper
def add_centre(window: Window, slot: int, vertex: Rows, node: int, is_there: bool, sums: Any) -> None:
    """Put a centre in a slot of the window, or zeros if the tile has none there."""
    window.rows[slot] = row_address(vertex.values, node) if is_there else address_of(window.zero_row)
    if sums is not None:
        window.targets[slot] = sum_for(sums[0], node) if is_there else window.rows[slot]


@helper
def add_row(window: Window, slot: int, context: Rows, node: int, weights: Any, sums: Any) -> None:
    """Put a context or a negative in a slot of the window, with its weight for each centre."""
    window.rows[slot] = row_address(context.values, node)
    store(row_address(window.weights, slot), weights)
    if sums is not None:
        window.targets[slot] = address_of(window.zero_row)
        for _ in range(int64(total(simd.where_positive(simd.magnitude(weights), 1.0, 0.0)))):  # each centre is one use
            window.targets[slot] = sum_for(sums[1], node)


@helper
def learn(window: Window, filled: int, laplacian: float | None, sums: Any, rate: float) -> float:
    """Train the tile in the first `filled` slots, and return its loss. Numba drops the code for an argument of None."""
    size, like = window.zero_row.nbytes, window.like_targets
    if sums is None:
        targets, scale = window.rows, rate
    else:
        targets, scale = window.targets, 1.0
    fetched = _score(window, filled, size)
    loss = _weigh(window, filled, scale)
    if sums is None:
        _damp(window, filled)
    for line in range(0, size, LINE_BYTES):
        for upcoming in range(fetched, len(window.upcoming)):  # spread out, since the CPU drops a burst of them
            simd.keep_rolled()
            simd.prefetch(window.upcoming[np.uint64(upcoming)] + line * window.zero_row.itemsize // 4)
        _push(window, address_of(targets), like, filled, line, sums)
    if laplacian is not None:
        loss += _pull_together(window, targets, like, filled, size, laplacian, scale)
    return loss


@helper
def _score(window: Window, filled: int, size: int) -> int:
    """Compute each row's dot products with the centres, two rows at a time. Return how many rows were prefetched."""
    rows, like, fetched = address_of(window.rows), window.zero_row, 0
    centre_a, centre_b, centre_c, centre_d = _tile(rows)
    window.rows[filled] = centre_a
    for slot in range(TILE, filled, 2):
        row, next_row = load_address(rows + 8 * slot), load_address(rows + 8 * slot + 8)
        upcoming = window.upcoming[np.uint64(fetched)]
        fetched += 2 * fetched + 2 < len(window.upcoming)
        a = b = c = d = next_a = next_b = next_c = next_d = splat(0, LANES)
        for line in range(0, size, LINE_BYTES):
            simd.keep_rolled()
            simd.prefetch(upcoming + line * like.itemsize // 4)
            for part in range(0, LINE_BYTES, 4 * LANES):
                at = line + part
                values, next_values = read(like, row, at, LANES), read(like, next_row, at, LANES)
                held_a, held_b = read(like, centre_a, at, LANES), read(like, centre_b, at, LANES)
                held_c, held_d = read(like, centre_c, at, LANES), read(like, centre_d, at, LANES)
                a, next_a = fma(held_a, values, a), fma(held_a, next_values, next_a)
                b, next_b = fma(held_b, values, b), fma(held_b, next_values, next_b)
                c, next_c = fma(held_c, values, c), fma(held_c, next_values, next_c)
                d, next_d = fma(held_d, values, d), fma(held_d, next_values, next_d)
        scores = address_of(window.factors) + slot * _SLOT_BYTES
        store(scores, simd.totals(a, b, c, d))
        store(scores + _SLOT_BYTES, simd.totals(next_a, next_b, next_c, next_d))
    return fetched


@helper
def _tile(addresses: int) -> tuple[int, int, int, int]:
    a, b = load_address(addresses), load_address(addresses + 8)
    return a, b, load_address(addresses + 16), load_address(addresses + 24)


@helper
def _weigh(window: Window, filled: int, rate: float) -> float:
    """Replace each score by its *factor*: the loss's negated derivative times `rate`. Returns the loss."""
    weights, factors = address_of(window.weights), address_of(window.factors)
    store(weights + filled * _SLOT_BYTES, splat(0, LINE))
    loss = splat(0, LINE)
    for at in range(TILE * _SLOT_BYTES, filled * _SLOT_BYTES, LINE_BYTES):
        weight, score = load(weights + at, LINE), load(factors + at, LINE)
        slope, miss = sigmoid_and_softplus(simd.where_positive(weight, -score, score))
        store(factors + at, slope * (weight * rate))
        loss = fma(miss, simd.magnitude(weight), loss)
    return total(loss)


@helper
def _damp(window: Window, filled: int) -> None:
    """Scale down a tile's pushes if they are large, by at most a factor of TILE. Steps taken at once do not see
    each other's effect, so long ones would overshoot and diverge.
    """
    factors, size = row_address(window.factors, TILE), (filled - TILE) * _SLOT_BYTES
    squares = dot(factors, factors, size)
    if squares > _LONGEST_STEP**2:
        share = _LONGEST_STEP / math.sqrt(squares)
        copy_scaled(factors, factors, share if share > 1 / TILE else 1 / TILE, size)


@helper
def _push(window: Window, targets: int, like: Any, filled: int, at: int, sums: Any) -> None:
    """Add factor * centre to each row and factor * row to each centre, for the one cache line at byte offset `at`."""
    rows, factors, table = address_of(window.rows), address_of(window.factors), window.zero_row
    centre_a, centre_b, centre_c, centre_d = _tile(rows)
    held_a, held_b = read(table, centre_a, at, LINE), read(table, centre_b, at, LINE)
    held_c, held_d = read(table, centre_c, at, LINE), read(table, centre_d, at, LINE)
    a = b = c = d = splat(0, LINE)
    for slot in range(TILE, filled):
        simd.keep_rolled()
        row, own = load_address(rows + 8 * slot), factors + slot * _SLOT_BYTES
        for_a, for_b, for_c, for_d = load_one(own), load_one(own + 4), load_one(own + 8), load_one(own + 12)
        values = read(table, row, at, LINE)
        a, b, c, d = fma(values, for_a, a), fma(values, for_b, b), fma(values, for_c, c), fma(values, for_d, d)
        if sums is not None:
            row = load_address(targets + 8 * slot)
            values = load(row + at, LINE)
        write(like, row, at, fma(held_a, for_a, fma(held_b, for_b, fma(held_c, for_c, fma(held_d, for_d, values)))))
    to_a, to_b, to_c, to_d = _tile(targets)
    write(like, to_a, at, read(like, to_a, at, LINE) + a)
    write(like, to_b, at, read(like, to_b, at, LINE) + b)
    write(like, to_c, at, read(like, to_c, at, LINE) + c)
    write(like, to_d, at, read(like, to_d, at, LINE) + d)


@helper
def _pull_together(
    window: Window, targets: Ints, like: Any, filled: int, size: int, laplacian: float, rate: float
) -> float:
    """Apply the Laplacian term: half the squared distance from each centre to each of its contexts."""
    loss, table = splat(0, LINE), window.zero_row
    for centre in range(TILE):
        for slot in range(TILE, filled):
            weight = laplacian * window.weights[slot, centre]
            for at in range(0, size if weight > 0 else 0, LINE_BYTES):
                gap = read(table, window.rows[slot], at, LINE) - read(table, window.rows[centre], at, LINE)
                write(like, targets[centre], at, fma(gap, rate * weight, read(like, targets[centre], at, LINE)))
                write(like, targets[slot], at, fma(gap, -rate * weight, read(like, targets[slot], at, LINE)))
                loss = fma(gap * gap, weight / 2, loss)
    return total(loss)


class SkipGramTrainer(KeepsTotals):
    """Trains on walks, for one thread. `noise` is an alias table of negatives, or empty to draw them from the batch.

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
    """Add a tile's contexts to the window. The tile starts at `walks.flat[step]`, position `place` of its walk, and may
    span walks. Return the number of filled slots, each centre's total weight, and the next tile's `place`.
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
            distances = simd.magnitude(here - simd.four(0, 1, 2, 3))
            weights = simd.where_positive(distances, fma(distances - 1, float32(-settings.fade), 1.0), 0.0)
            weights = simd.where_positive((here - before) * (beyond - here), weights, 0.0)
            add_row(window, filled, rows, node, weights, sums)
            filled, sum_of_weights = filled + 1, sum_of_weights + weights
    return filled, sum_of_weights, place


@helper
def reach_of(settings: Settings, random: int) -> int:
    return 1 + below(random, settings.window) if settings.shrink_window else settings.window


@helper
def window_around(place: int, length: int, settings: Settings, reach: int) -> tuple[int, int]:
    """Return where in a walk the window around this place starts and stops."""
    start = place - reach if settings.look_back else place
    return start if start > 0 else 0, place + reach + 1 if place + reach < length else length


@helper
def _draw_negatives(walks: Ints, first: int, last: int, noise: Ints, negatives: Ints, key: int) -> None:
    """Draw a row of negatives for each tile of a batch, except for tiles that lie after a dead end."""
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
    """Note in `upcoming` the rows that the next tile will bring into the window, to be prefetched."""
    ahead = start + _AHEAD * TILE
    for member in range(TILE if ahead + TILE + reach <= walks.size else 0):
        upcoming[member] = row_address(vertex, _node(walks, ahead + member))
        upcoming[TILE + member] = row_address(context, _node(walks, ahead + reach + member))
    for slot in range(negatives.shape[1]):
        upcoming[2 * TILE + slot] = row_address(context, negatives[np.uint64(tile + _AHEAD), np.uint64(slot)])
