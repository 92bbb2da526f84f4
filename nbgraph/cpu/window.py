"""Four steps of skip-gram at once: a tile of centres against the rows of their windows.

Each row is loaded and stored once for the whole tile, so the arithmetic sets the pace. Weights come as a vector with a
lane for each centre, and are 0 where a row is not in its window. A `push` is a negated gradient.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from nbgraph.cpu import simd
from nbgraph.cpu.jit import Ints, helper, int64
from nbgraph.cpu.memory import LINE, LINE_BYTES, padded, zeros
from nbgraph.cpu.narrow import read, write
from nbgraph.cpu.optimizers import SGD, Rows, Sums, new_sums, row_address, sum_for
from nbgraph.cpu.simd import LANES, address_of, fma, load, load_address, load_one, splat, store, total, where_positive
from nbgraph.cpu.vector_math import copy_scaled, dot, sigmoid_and_softplus

TILE = 4  # steps that share their negatives and their reach
_SLOT_BYTES = 4 * TILE  # of weights or factors
_LONGEST_STEP = 0.4  # as the norm of a tile's factors; the default rate and window stay under it


class Settings(NamedTuple):
    window: int
    shrink_window: bool  # each step draws its reach from 1 to `window`, as word2vec does
    fade: float  # a context at distance d weighs 1 - fade * (d - 1)
    look_back: bool  # earlier nodes are contexts too
    negatives: int
    negative_weight: float
    laplacian: float
    batch_size: int  # in walks
    one_side: bool = False  # a step's pairs are those before it or those after, at random


class Window(NamedTuple):
    """Addresses are int64. The first TILE slots hold the centres, and the rest the rows that those are scored with."""

    rows: np.ndarray  # addresses
    targets: np.ndarray  # addresses at which their pushes are added, if not to the rows themselves
    weights: np.ndarray  # float32, TILE to a slot; negative for negatives. The centres' slots are free for scratch
    factors: np.ndarray  # likewise: first the scores, then the size of each push
    upcoming: np.ndarray  # addresses of rows to prefetch meanwhile
    nobody: (
        np.ndarray
    )  # zeros like the tables', for a place in the tile that is empty; as many bytes as a row of float32
    like_targets: np.ndarray  # empty


def new_window(most_rows: int, upcoming: int, table: Rows) -> Window:
    slots = TILE + most_rows + LINE
    rows, targets, ahead = (zeros(size, dtype=np.int64) for size in (slots, slots, upcoming))
    nobody = zeros(padded(table.floats)).view(table.values.dtype)
    like = np.empty(0, table.values.dtype if table.optimizer == SGD else np.float32)
    return Window(rows, targets, zeros(slots, TILE), zeros(slots, TILE), ahead, nobody, like)


def sums_for_batch(table: Rows, steps: int, rows_a_step: int) -> tuple[Sums, ...] | None:
    """Make sums for the centres and for their windows. Plain SGD needs none: it adds each push to its row at once."""
    if table.optimizer == SGD:
        return None
    return tuple(new_sums(min(rows, len(table.values)), table.floats) for rows in (steps, steps * rows_a_step))


@helper
def add_centre(window: Window, slot: int, vertex: Rows, node: int, is_there: bool, sums: Any) -> None:
    window.rows[slot] = row_address(vertex.values, node) if is_there else address_of(window.nobody)
    if sums is not None:
        window.targets[slot] = sum_for(sums[0], node) if is_there else window.rows[slot]


@helper
def add_row(window: Window, slot: int, context: Rows, node: int, weights: Any, sums: Any) -> None:
    window.rows[slot] = row_address(context.values, node)
    store(row_address(window.weights, slot), weights)
    if sums is not None:
        window.targets[slot] = address_of(window.nobody)
        for _ in range(int64(total(where_positive(simd.magnitude(weights), 1.0, 0.0)))):  # each centre is one use
            window.targets[slot] = sum_for(sums[1], node)


@helper
def learn(window: Window, filled: int, laplacian: float | None, sums: Any, rate: float) -> float:
    """Train the tile, and return the loss. With None for a term, numba does not compile it."""
    size, like = window.nobody.nbytes, window.like_targets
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
            simd.prefetch(window.upcoming[np.uint64(upcoming)] + line * window.nobody.itemsize // 4)
        _push(window, address_of(targets), like, filled, line, sums)
    if laplacian is not None:
        loss += _pull_together(window, targets, like, filled, size, laplacian, scale)
    return loss


@helper
def _score(window: Window, filled: int, size: int) -> int:
    """Score two rows at a time, which share each load of the centres. Returns how many rows it prefetched."""
    rows, like, fetched = address_of(window.rows), window.nobody, 0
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
    """Turn each score into the factor of its push. Returns the loss."""
    weights, factors = address_of(window.weights), address_of(window.factors)
    store(weights + filled * _SLOT_BYTES, splat(0, LINE))
    loss = splat(0, LINE)
    for at in range(TILE * _SLOT_BYTES, filled * _SLOT_BYTES, LINE_BYTES):
        weight, score = load(weights + at, LINE), load(factors + at, LINE)
        slope, miss = sigmoid_and_softplus(where_positive(weight, -score, score))
        store(factors + at, slope * (weight * rate))
        loss = fma(miss, simd.magnitude(weight), loss)
    return total(loss)


@helper
def _damp(window: Window, filled: int) -> None:
    """Shorten a tile's steps, at most to the length of one. Taken in turn, each would see the last one's effect; taken
    at once, long ones overshoot and diverge.
    """
    factors, size = row_address(window.factors, TILE), (filled - TILE) * _SLOT_BYTES
    squares = dot(factors, factors, size)
    if squares > _LONGEST_STEP**2:
        share = _LONGEST_STEP / math.sqrt(squares)
        copy_scaled(factors, factors, share if share > 1 / TILE else 1 / TILE, size)


@helper
def _push(window: Window, targets: int, like: Any, filled: int, at: int, sums: Any) -> None:
    """Add the centres to each row and each row to the centres, by their factors, in one line of the rows."""
    rows, factors, table = address_of(window.rows), address_of(window.factors), window.nobody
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
    loss, table = splat(0, LINE), window.nobody
    for centre in range(TILE):
        for slot in range(TILE, filled):
            weight = laplacian * window.weights[slot, centre]
            for at in range(0, size if weight > 0 else 0, LINE_BYTES):
                gap = read(table, window.rows[slot], at, LINE) - read(table, window.rows[centre], at, LINE)
                write(like, targets[centre], at, fma(gap, rate * weight, read(like, targets[centre], at, LINE)))
                write(like, targets[slot], at, fma(gap, -rate * weight, read(like, targets[slot], at, LINE)))
                loss = fma(gap * gap, weight / 2, loss)
    return total(loss)
