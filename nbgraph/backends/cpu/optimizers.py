"""The optimisers, which update one row of parameters at a time, and the sums of a batch's gradients by row.

A *push* is a negated gradient: the direction in which a row should move. A row's *uses* are the number of pushes that
were added up for it.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from nbgraph.backends.cpu.jit import Floats, Ints, float32, helper, kernel, routine
from nbgraph.backends.cpu.memory import LINE, LINE_BYTES, padded, zeros
from nbgraph.backends.cpu.random import below, bits
from nbgraph.backends.cpu.simd import address_of, fma, load, load_one, root, store
from nbgraph.backends.cpu.vector_math import add_to_row, clear, copy_row, dot, read, squared_length, write
from nbgraph.tables import STATE

SGD, SGD_MEAN, ADAGRAD, ADAM = range(4)
OPTIMIZERS = {"sgd": SGD, "sgd-mean": SGD_MEAN, "adagrad": ADAGRAD, "adam": ADAM}
_BETA_1, _BETA_2, _ADAM_EPSILON = 0.9, 0.999, 1e-8
_ADAGRAD_EPSILON = 1e-10


class Rows(NamedTuple):
    """Parameters, a row each, with the optimiser's state for each row."""

    values: np.ndarray  # float32 or bfloat16, padded
    state: np.ndarray  # float32. Adagrad: the sum of mean squares. Adam: two padded moments, then the step count
    floats: int  # in a row, without the padding
    optimizer: int


def state_width(floats: int, optimizer: int) -> int:
    """Return how many floats of optimiser state a row of `floats` parameters needs."""
    return {ADAGRAD: 1, ADAM: 2 * padded(floats) + LINE}.get(optimizer, 0)


def new_rows(
    count: int, floats: int, optimizer: int, zeros: Callable[..., Any] = zeros, dtype: Any = np.float32
) -> Rows:
    """Allocate rows of zeros and their optimiser state, with a device's `zeros`."""
    values = zeros(count, padded(floats), dtype=dtype)
    return Rows(values, zeros(count, state_width(floats, optimizer)), floats, optimizer)


def some_rows(rows: Rows, first: int, count: int) -> Rows:
    """Return a view of consecutive rows and their state."""
    return rows._replace(values=rows.values[first : first + count], state=rows.state[first : first + count])


def stored(name: str, rows: Rows) -> dict[str, np.ndarray]:
    """Return unpadded views of the rows, and their optimiser state, under the names that a model's files use."""
    return {name: rows.values[:, : rows.floats]} | ({name + STATE: rows.state} if rows.state.shape[1] else {})


@helper
def row_address(values: Floats, row: int) -> int:
    return address_of(values) + row * values.strides[0]


@helper
def wide_size(rows: Rows) -> int:
    """Return the bytes that a padded row takes as float32, even if it is stored as bfloat16."""
    return 4 * rows.values.shape[1]


@helper
def step_row(rows: Rows, row: int, push: int, uses: int, rate: float) -> None:
    """Take the optimiser's step on one row. `push` is the address of the sum of its pushes."""
    values, state, size = row_address(rows.values, row), row_address(rows.state, row), wide_size(rows)
    if rows.optimizer == ADAM:
        _adam(rows.values, values, state, push, size, rate)
        return
    if rows.optimizer == ADAGRAD:
        squares = load_one(state) + dot(push, push, size) / float32(rows.floats)
        store(state, squares)
        rate = float32(rate) / (np.sqrt(squares) + float32(_ADAGRAD_EPSILON))
    elif rows.optimizer == SGD_MEAN:
        rate /= uses
    add_to_row(rows.values, values, push, rate, size)


@helper
def limit_length(rows: Rows, row: int, longest: float) -> None:
    """Scale a row down to the length `longest` if it is longer, unless that is 0."""
    if longest > 0:
        address = row_address(rows.values, row)
        length = math.sqrt(squared_length(rows.values, address, wide_size(rows)))
        for at in range(0, wide_size(rows) if length > longest else 0, LINE_BYTES):
            write(rows.values, address, at, read(rows.values, address, at, LINE) * (longest / length))


@routine
def _adam(like: Any, values: int, state: int, push: int, size: int, rate: float) -> None:
    """Take Adam's step. A row's moments move only when the row is used, so each row counts its own steps."""
    steps = load_one(state + 2 * size) + 1.0
    store(state + 2 * size, steps)
    rate /= 1 - _BETA_1**steps
    unbias = 1 / (1 - _BETA_2**steps)
    for at in range(0, size, LINE_BYTES):
        pushed = load(push + at, LINE)
        mean = fma(load(state + at, LINE), _BETA_1, pushed * (1 - _BETA_1))
        square = fma(load(state + size + at, LINE), _BETA_2, pushed * pushed * (1 - _BETA_2))
        store(state + at, mean)
        store(state + size + at, square)
        step = mean / (root(square * unbias) + _ADAM_EPSILON)
        write(like, values, at, fma(step, rate, read(like, values, at, LINE)))


class Sums(NamedTuple):
    """One thread's pushes, added up by row in a hash table until the batch ends."""

    pushes: np.ndarray  # float32, one padded row for each slot
    slots: np.ndarray  # int32, a hash table of slot numbers from 1
    entries: np.ndarray  # int64, for each slot: its row, its uses, and its place in the hash table
    filled: np.ndarray  # int64, one number


def new_sums(most_rows: int, floats: int) -> Sums:
    slots, entries = zeros(4 * most_rows, dtype=np.int32), zeros(most_rows, 3, dtype=np.int64)
    return Sums(zeros(most_rows, padded(floats)), slots, entries, zeros(1, dtype=np.int64))


@routine
def sum_for(sums: Sums, row: int) -> int:
    """Count one more use of a row, and return the address of its sum, to which the caller adds the push."""
    place = below(bits(0, row), len(sums.slots))
    while sums.slots[place] and sums.entries[sums.slots[place] - 1, 0] != row:
        place = place + 1 if place + 1 < len(sums.slots) else 0
    if not sums.slots[place]:
        slot = sums.filled[0]
        sums.filled[0] = sums.slots[place] = slot + 1
        sums.entries[slot, 0], sums.entries[slot, 1], sums.entries[slot, 2] = row, 0, place
    slot = sums.slots[place] - 1
    sums.entries[slot, 1] += 1
    return row_address(sums.pushes, slot)


@kernel
def apply_sums(sums: Sums, rows: Rows, rate: float) -> None:
    """Take one step on each row that has a sum, and empty the sums."""
    for slot in range(sums.filled[0]):
        push = row_address(sums.pushes, slot)
        step_row(rows, sums.entries[slot, 0], push, sums.entries[slot, 1], rate)
        clear(push, sums.pushes.strides[0])
        sums.slots[sums.entries[slot, 2]] = 0
    sums.filled[0] = 0


@kernel
def step_rows(rows: Rows, chosen: Ints, uses: Ints, pushes: Floats, rate: float, longest: float) -> None:
    """Take a step on each `chosen` row, given its uses and summed pushes. Unless 0, `longest` limits its length."""
    for number in range(len(chosen)):
        step_row(rows, chosen[number], row_address(pushes, number), uses[number], rate)
        limit_length(rows, chosen[number], longest)


@kernel
def _decay(rows: Rows, weight: float, rate: float, workspace: Floats) -> float:
    size, push, squares = wide_size(rows), row_address(workspace, 0), 0.0
    for row in range(len(rows.values)):
        address = row_address(rows.values, row)
        squares += squared_length(rows.values, address, size)
        copy_row(rows.values, push, address, -2 * weight, size)
        step_row(rows, row, push, 1, rate)
    return weight * squares


class Steps:
    """The optimiser's operations that Python calls between kernels. Each device has its own version."""

    def new_sums(self, rows: Rows, most_rows: int) -> Sums:
        """Allocate gradient sums for a batch that updates at most `most_rows` different rows."""
        return new_sums(min(len(rows.values), most_rows), rows.floats)

    def apply_sums(self, sums: Sums, rows: Rows, rate: float) -> None:
        if sums.filled[0]:
            apply_sums(sums, rows, rate)

    def take_sums(self, sums: Sums) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Empty the sums into arrays on the host: the rows, their uses, and their pushes."""
        filled = int(sums.filled[0])
        (rows, uses, places), pushes = sums.entries[:filled].T.copy(), sums.pushes[:filled].copy()
        sums.pushes[:filled] = sums.slots[places] = sums.filled[0] = 0
        return rows, uses, pushes

    def decay(self, rows: Rows, weight: float, rate: float) -> float:
        """Take a step on a penalty of `weight` times every row's squared norm, and return that penalty."""
        return _decay(rows, weight, rate, zeros(1, rows.values.shape[1]))

    def set_rows(self, values: np.ndarray, rows: np.ndarray, given: np.ndarray) -> None:
        """Overwrite some `rows` of a table on the device with values `given` on the host."""
        values[rows] = given
