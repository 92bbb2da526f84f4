"""Random numbers for kernels: a counter-based generator (SplitMix64's mixing function), and alias tables.

A draw depends only on a key and a counter, so work makes the same draws on any thread and in any order. A parameter
named `random` is 64 random bits, as `bits` returns them.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from nbgraph.backends.cpu.jit import Floats, Ints, helper, int64, kernel
from nbgraph.system.parallel import Parallel
from nbgraph.tables import converted

_GAMMA, _FIRST, _SECOND = np.uint64(0x9E3779B97F4A7C15), np.uint64(0xBF58476D1CE4E5B9), np.uint64(0x94D049BB133111EB)
_ALWAYS = 2**32 - 1  # a probability of 1, in an alias table
KEEP, ALIAS = 0, 1  # the columns of an alias table, side by side so that a draw misses the cache once


@helper
def bits(key: int, counter: int) -> Any:
    """Return 64 random bits as an int64, which may serve as a further key."""
    z = np.uint64(key) + (np.uint64(counter) + np.uint64(1)) * _GAMMA
    z = (z ^ (z >> np.uint64(30))) * _FIRST
    z = (z ^ (z >> np.uint64(27))) * _SECOND
    return int64(z ^ (z >> np.uint64(31)))


def subkey(key: int, *counters: int) -> int:
    """Derive a key in Python, where `bits` cannot be called: `subkey(key, a, b)` equals `bits(bits(key, a), b)`."""
    for counter in counters:
        z = (key + (counter + 1) * int(_GAMMA)) % 2**64
        z = (z ^ z >> 30) * int(_FIRST) % 2**64
        z = (z ^ z >> 27) * int(_SECOND) % 2**64
        key = ((z ^ z >> 31) + 2**63) % 2**64 - 2**63
    return key


@intrinsic
def below(typing: Any, random: Any, limit: Any) -> Any:
    """Turn random bits into a whole number under `limit`: the high half of their 128-bit product."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        wide = ir.IntType(128)
        product = builder.mul(*(builder.zext(value, wide) for value in values))
        return builder.trunc(builder.lshr(product, wide(64)), values[0].type)

    return types.int64(types.int64, types.int64), emit


@intrinsic
def pick(typing: Any, test: Any, then: Any, otherwise: Any) -> Any:
    """Return `then if test else otherwise` with no branch, since a mispredicted one would stall on a cache miss."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        choice = builder.select(*values)
        choice.set_metadata("unpredictable", builder.module.add_metadata([]))
        return choice

    return types.int64(types.boolean, types.int64, types.int64), emit


@helper
def uniform(random: int) -> float:
    """Turn random bits into a float from 0 to 1."""
    return (random & (2**53 - 1)) * 2.0**-53


@helper
def draw(table: Ints, start: int, count: int, random: int) -> int:
    """Draw one of the `count` items whose alias table begins at `start`, in proportion to its weight."""
    slot = below(random, count)
    leftover = (random * count) >> 32 & _ALWAYS  # the product's low half is uniform, whichever the slot
    entry = np.uint64(start + slot)
    alias = int64(table[entry, ALIAS])
    return pick(leftover < table[entry, KEEP], slot, alias)


@helper
def shuffled(index: int, count: int, key: int) -> int:
    """Return where a random permutation of `range(count)` sends `index`, with no table."""
    width = 2
    while 1 << width < count:
        width += 1
    half = width >> 1
    low_mask, high_mask = (1 << half) - 1, (1 << width - half) - 1
    while True:  # a Feistel network permutes a power of two; going round again reaches the range
        high, low = index >> half, index & low_mask
        for turn in range(0, 4, 2):
            high ^= bits(key, 4 * low + turn) & high_mask
            low ^= bits(key, 4 * high + turn + 1) & low_mask
        index = high << half | low
        if index < count:
            return index


def alias_tables(weights: np.ndarray, offsets: np.ndarray | None = None) -> np.ndarray:
    """Build an alias table for each run of weights between two offsets; with no offsets, one for them all."""
    offsets = np.array([0, len(weights)]) if offsets is None else offsets
    table = np.empty((len(weights), 2), np.uint32)
    _fill_alias_tables(weights, offsets, table)
    return table


@kernel
def _fill_alias_tables(weights: Floats, offsets: Ints, table: Ints) -> None:
    """Fill alias tables by Vose's method, with two cursors in place of its stacks of light and heavy items."""
    for run in range(len(offsets) - 1):
        start, stop = offsets[run], offsets[run + 1]
        mean = 0.0
        for item in range(start, stop):
            mean += np.float64(weights[item]) / (stop - start)
            table[item, KEEP], table[item, ALIAS] = _ALWAYS, item - start
        light, heavy, left = start, start - 1, 0.0
        while True:
            if left <= mean:
                spent = heavy
                heavy += 1
                while heavy < stop and weights[heavy] <= mean:
                    heavy += 1
                if heavy == stop:
                    break
                topped, held, left = spent, left, np.float64(weights[heavy])
                if spent < start:
                    continue
            else:
                while light < stop and weights[light] > mean:
                    light += 1
                if light == stop:
                    break
                topped, held = light, np.float64(weights[light])
                light += 1
            table[topped, KEEP], table[topped, ALIAS] = int64(held / mean * _ALWAYS), heavy - start
            left -= mean - held


def fill_uniform(rows: np.ndarray, floats: int, bound: float, key: int, threads: int = 1) -> None:
    """Set the first `floats` of each row to random numbers between -bound and bound."""
    step = max(1, 2**17 // floats)

    def fill(start: int) -> None:
        some = rows[start : start + step]
        wide = some if some.dtype == np.float32 else np.zeros(some.shape, np.float32)
        _fill_uniform(wide, floats, bound, key, start * floats)
        if wide is not some:
            some[:] = converted(wide, some.dtype)

    Parallel(threads).map(fill, range(0, len(rows), step))


@kernel
def _fill_uniform(rows: Floats, floats: int, bound: float, key: int, first: int) -> None:
    for row in range(len(rows)):
        for column in range(floats):
            rows[row, column] = (2 * uniform(bits(key, first + row * floats + column)) - 1) * bound
