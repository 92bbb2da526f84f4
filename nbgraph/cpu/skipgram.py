"""Skip-gram with negative sampling.

A step trains one node of a walk against the contexts in its window and against negatives that the whole window
shares. A negative's term does not depend on the context, so it is computed once and weighted by the number of
contexts: a window of c contexts with k negatives each costs c + k products, not c * (1 + k). Each negative then
serves the next step too, which halves the rows fetched from memory.
"""

import numpy as np

from nbgraph.cpu.jit import float32, helper, int64, kernel
from nbgraph.cpu.memory import zeros
from nbgraph.cpu.optimizers import Rows, Sums, apply_sums, row_address
from nbgraph.cpu.random import below, bits, draw, subkey
from nbgraph.cpu.totals import Totals
from nbgraph.cpu.walks import STOPPED
from nbgraph.cpu.window import Settings, Window, add_row, learn, new_window, sums_for_batch

_AHEAD = 3  # steps between prefetching a row and using it


class SkipGramTrainer:
    """One thread's state. `noise` is an alias table over the nodes; if it is empty, negatives come from the batch.

    `crowd` is the most walks that may be trained on at once, which matters only on a GPU.
    """

    def __init__(
        self, vertex: Rows, context: Rows, noise: np.ndarray, settings: Settings, length: int, crowd: int
    ) -> None:
        self._vertex, self._context, self._noise, self._settings = vertex, context, noise, settings
        self._totals = Totals(2)
        upcoming = 2 + (settings.negatives + 1) // 2  # a centre, a context, and half of a step's negatives
        self._window = new_window(2 * min(settings.window, length) + settings.negatives, upcoming)
        steps = settings.batch_size * length
        self._negatives = zeros(((steps + _AHEAD) // 2 + 2) * settings.negatives, dtype=np.int32)
        self._sums = sums_for_batch(vertex, steps, 1 + settings.negatives)

    def train(self, walks: np.ndarray, key: int, rate: float) -> None:
        state = self._vertex, self._context, self._noise, self._settings, self._window, self._negatives, self._sums
        self._totals.add(*_train(walks, *state, subkey(key, 0), subkey(key, 1), rate))

    def take_totals(self) -> list[float]:
        """The loss and the weight of the (node, context) pairs, since the last call."""
        return self._totals.take()


@kernel
def _train(
    walks: np.ndarray,
    vertex: Rows,
    context: Rows,
    noise: np.ndarray,
    settings: Settings,
    window: Window,
    negatives: np.ndarray,
    sums: tuple[Sums, ...] | None,
    negative_key: int,
    reach_key: int,
    rate: float,
) -> tuple[float, float]:
    count, length = walks.shape
    loss = pairs = 0.0
    for first in range(0, count, settings.batch_size):
        last = first + settings.batch_size if first + settings.batch_size < count else count
        _draw_negatives(walks, first, last, noise, negatives, settings.negatives, bits(negative_key, first))
        for walk in range(first, last):
            for place in range(length):
                node = walks[walk, place]
                if node == STOPPED:
                    break
                position = walk * length + place
                step = position - first * length
                _look_ahead(walks, position, vertex.values, context.values, negatives, step, settings, window.upcoming)
                filled, weight = settings.negatives, float32(0)
                start, stop = window_around(place, length, settings, bits(reach_key, position))
                for other in range(start, stop):
                    neighbor = walks[walk, other]
                    if other != place and neighbor != STOPPED:
                        share = float32(1 - settings.fade * (abs(other - place) - 1))
                        add_row(window, filled, context, int64(neighbor), share, sums)
                        weight += share
                        filled += 1
                if filled == settings.negatives:
                    continue
                for slot in range(settings.negatives):
                    negative = negatives[np.uint64((step * settings.negatives >> 1) + slot)]
                    add_row(window, slot, context, int64(negative), float32(-weight * settings.negative_weight), sums)
                loss += learn(window, vertex, int64(node), filled, settings.laplacian, sums, rate)
                pairs += weight
        if sums is not None:
            apply_sums(sums[0], vertex, rate)
            apply_sums(sums[1], context, rate)
    return loss, pairs


@helper
def window_around(place: int, length: int, settings: Settings, random: int) -> tuple[int, int]:
    """The places in a walk from which this one takes its contexts."""
    reach = 1 + below(random, settings.window) if settings.shrink_window else settings.window
    start = place - reach if settings.look_back else place
    return start if start > 0 else 0, place + reach + 1 if place + reach < length else length


@helper
def _draw_negatives(
    walks: np.ndarray, first: int, last: int, noise: np.ndarray, negatives: np.ndarray, each: int, key: int
) -> None:
    """For a batch. The step at place s of it uses the `each` draws from s * each // 2 on."""
    length = walks.shape[1]
    for walk in range(last - first):
        stop = (walk + 1) * length
        while walks.flat[np.uint64(first * length + stop - 1)] == STOPPED:
            stop -= 1
        for slot in range(walk * length * each >> 1, (stop + 1) * each >> 1):
            random = bits(key, slot)
            if len(noise):
                node = draw(noise, 0, len(noise), random)
            else:
                node = STOPPED
                while node == STOPPED:
                    node = walks.flat[first * length + below(random, (last - first) * length)]
                    random = bits(random, 0)
            negatives[slot] = node


@helper
def _look_ahead(
    walks: np.ndarray,
    position: int,
    vertex: np.ndarray,
    context: np.ndarray,
    negatives: np.ndarray,
    step: int,
    settings: Settings,
    upcoming: np.ndarray,
) -> None:
    """Note the rows that are new to a step a little ahead."""
    ahead = position + _AHEAD
    if ahead + settings.window < walks.size:
        upcoming[0] = row_address(vertex, walks.flat[ahead])
        upcoming[1] = row_address(context, walks.flat[ahead + settings.window])
    first_new = (step + _AHEAD + 1) * settings.negatives >> 1
    for slot in range(len(upcoming) - 2):
        upcoming[2 + slot] = row_address(context, negatives[np.uint64(first_new + slot)])
