"""Skip-gram across partitions: sorts walks into buckets of (centre, context) pairs, and trains a bucket at a time.

A window's contexts end up in different buckets, so they cannot share negatives. To keep the cost the same, a tile (four
consecutive pairs) gets negatives with probability 1 / (contexts per window), with their weight scaled up to match.
"""

from collections.abc import Sequence

import numpy as np

from nbgraph.backends.cpu.jit import Ints, helper, int64, kernel
from nbgraph.backends.cpu.memory import KeepsTotals
from nbgraph.backends.cpu.optimizers import Rows, Sums, apply_sums, row_address
from nbgraph.backends.cpu.random import below, bits, draw, subkey, uniform
from nbgraph.backends.cpu.simd import four, where_positive
from nbgraph.backends.cpu.vector_math import prefetch_row
from nbgraph.methods.walks.cpu import skipgram
from nbgraph.methods.walks.cpu.skipgram import TILE, Settings, Window, add_centre, add_row, reach_of, window_around
from nbgraph.methods.walks.cpu.walks import STOPPED
from nbgraph.tables import Layout

_AHEAD = 2 * TILE  # pairs between prefetching their rows and using them


class PairSorter:
    """Turns walks into pairs of rows, sorted by bucket. A work item has `item_walks` walks."""

    def __init__(self, layout: Layout, settings: Settings, item_walks: int) -> None:
        self._layout, self._settings, self._item_walks = layout, settings, item_walks

    def sort(self, walks: np.ndarray, keys: Sequence[int], segments: Sequence[tuple[np.ndarray, np.ndarray]]) -> None:
        """Sort each work item's walks, with its random key, into its segment: an array of pairs and their offsets."""
        for number, (key, segment) in enumerate(zip(keys, segments, strict=True)):
            some = walks[number * self._item_walks :][: self._item_walks]
            _, parts, rows = self._layout.locate(some)
            parts[some == STOPPED] = 0
            _sort_pairs(parts, rows, self._layout.partitions, self._settings, key, *segment)


@kernel
def _sort_pairs(
    parts: Ints, rows: Ints, partitions: int, settings: Settings, key: int, pairs: Ints, offsets: Ints
) -> None:
    """Counting-sort pairs by bucket. `parts` and `rows` hold each step's partition (from 1; 0 past a dead end) and row.

    Bucket (i, j) is number b = (i - 1) * partitions + j - 1, and lies in `pairs` from offsets[b] to offsets[b + 1].
    `offsets` has two more places than there are buckets.
    """
    count, length = parts.shape
    for bucket in range(len(offsets)):
        offsets[bucket] = 0
    for writing in range(2):
        for walk in range(count):
            for place in range(length):
                if not parts[walk, place]:
                    break
                random = bits(key, walk * length + place)
                start, stop = window_around(place, length, settings, reach_of(settings, random))
                if settings.one_side:
                    start, stop = (start, place) if random & 1 else (place, stop)
                for other in range(start, stop):
                    if other != place and parts[walk, other]:
                        counter = np.uint64((parts[walk, place] - 1) * partitions + parts[walk, other] + 1 - writing)
                        if writing:
                            pairs[offsets[counter], 0] = rows[walk, place]
                            pairs[offsets[counter], 1] = rows[walk, other]
                        offsets[counter] += 1
        if not writing:
            for bucket in range(1, len(offsets)):
                offsets[bucket] += offsets[bucket - 1]


class PairTrainer(KeepsTotals):
    """Trains on pairs, for one thread. `contexts` is the mean number of contexts in a window."""

    def __init__(self, table: Rows, settings: Settings, contexts: float, batch_pairs: int, concurrency: int) -> None:
        self._settings, self._contexts, self._batch_pairs = settings, contexts, batch_pairs
        self._totals = [0.0]  # the loss
        self._window = skipgram.new_window(TILE + settings.negatives, 2 * TILE, table)
        self._sums = skipgram.sums_for_batch(table, batch_pairs, 1 + settings.negatives)

    def train(self, pairs: np.ndarray, vertex: Rows, context: Rows, noise: np.ndarray, key: int, rate: float) -> None:
        """Train on some pairs. `noise` is an alias table over the context's rows, or empty to draw from the pairs."""
        state = self._settings, self._window, self._sums, self._contexts, self._batch_pairs
        laplacian = self._settings.laplacian or None
        self._add(_train(pairs, vertex, context, noise, *state, laplacian, subkey(key, 0), subkey(key, 1), rate))


@kernel
def _train(
    pairs: Ints,
    vertex: Rows,
    context: Rows,
    noise: Ints,
    settings: Settings,
    window: Window,
    sums: tuple[Sums, ...] | None,
    contexts: float,
    batch_pairs: int,
    laplacian: float | None,
    negative_key: int,
    chance_key: int,
    rate: float,
) -> float:
    size, loss = vertex.values.strides[0], 0.0
    for first in range(0, len(pairs), batch_pairs):
        last = first + batch_pairs if first + batch_pairs < len(pairs) else len(pairs)
        for start in range(first, last, TILE):
            for member in range(TILE):
                at = start + member if start + member < last else start
                add_centre(window, member, vertex, int64(pairs[at, 0]), start + member < last, sums)
                if at + _AHEAD < len(pairs):
                    window.upcoming[member] = row_address(vertex.values, pairs[at + _AHEAD, 0])
                    window.upcoming[TILE + member] = row_address(context.values, pairs[at + _AHEAD, 1])
            filled = TILE
            for member in range(TILE if start + TILE < last else last - start):
                alone = four(member == 0, member == 1, member == 2, member == 3)
                add_row(window, filled, context, int64(pairs[start + member, 1]), alone, sums)
                filled += 1
            weight = -settings.negative_weight * (contexts if contexts > 1 else 1)
            weights = where_positive(four(0, -1, -2, -3) + (last - start), weight, 0.0)
            for slot in range(_negative_count(settings, contexts, chance_key, start)):
                add_row(window, filled, context, _negative(pairs, noise, negative_key, start, slot), weights, sums)
                filled += 1
            for slot in range(_negative_count(settings, contexts, chance_key, start + _AHEAD)):
                negative = _negative(pairs, noise, negative_key, start + _AHEAD, slot)
                prefetch_row(row_address(context.values, negative), size)
            loss += skipgram.learn(window, filled, laplacian, sums, rate)
        if sums is not None:
            apply_sums(sums[0], vertex, rate)
            apply_sums(sums[1], context, rate)
    return loss


@helper
def _negative_count(settings: Settings, contexts: float, key: int, start: int) -> int:
    """Return how many negatives the tile that begins at this pair has."""
    return settings.negatives if uniform(bits(key, start)) * contexts < 1 else 0


@helper
def _negative(pairs: Ints, noise: Ints, key: int, start: int, slot: int) -> int:
    random = bits(bits(key, start), slot)
    return draw(noise, 0, len(noise), random) if len(noise) else int64(pairs[below(random, len(pairs)), 1])
