"""Arithmetic on SIMD vectors and on padded rows, shared by the trainers. Rows are addresses; sizes are in bytes."""

from typing import Any

from nbgraph.cpu import simd
from nbgraph.cpu.jit import helper
from nbgraph.cpu.memory import LINE, LINE_BYTES
from nbgraph.cpu.simd import (
    at_least,
    evens,
    fma,
    keep_rolled,
    load,
    magnitude,
    odds,
    splat,
    store,
    total,
    where_positive,
)


@helper
def exp_negative(x: Any) -> Any:
    """Return e ** x for x <= 0, to a relative 1e-5. It levels off near 1e-13, so products avoid slow denormals."""
    power = at_least(x, -30.0) * 1.4426950409
    whole = simd.nearest_whole(power)
    f = power - whole
    return fma(fma(fma(fma(f, 9.58285e-3, 5.590642e-2), f, 0.24024099), f, 0.69312419), f, 1.0) * simd.two_to_the(whole)


@helper
def exponential(x: Any) -> Any:
    """Return e ** x, to a relative 1e-6. It levels off at e ** -80 and e ** 80."""
    x = -at_least(-at_least(x, -80.0), -80.0)
    whole = simd.nearest_whole(x * 1.4426950409)
    f = fma(whole, 2.12194440e-4, fma(whole, -0.693359375, x))
    series = fma(fma(fma(fma(fma(fma(f, 1 / 720, 1 / 120), f, 1 / 24), f, 1 / 6), f, 0.5), f, 1.0), f, 1.0)
    return series * simd.two_to_the(whole)


@helper
def logarithm(x: Any) -> Any:
    """Return the natural logarithm of positive numbers, to about 1e-7."""
    whole = simd.exponent(x * 1.41421356)
    near_one = x * simd.two_to_the(-whole)
    z = (near_one - 1.0) / (near_one + 1.0)
    square = z * z
    return fma(whole, 0.6931471806, z * fma(fma(fma(square, 2 / 7, 2 / 5), square, 2 / 3), square, 2.0))


@helper
def sigmoid_and_softplus(x: Any) -> tuple[Any, Any]:
    """Return 1 / (1 + e ** -x), and log(1 + e ** x), of which it is the slope."""
    t = exp_negative(-magnitude(x))
    log1p = fma(fma(fma(fma(t, 0.03215845, -0.13606275), t, 0.28947478), t, -0.49190896), t, 0.99949556) * t
    return where_positive(x, 1.0, t) / (t + 1.0), at_least(x, 0.0) + log1p


@helper
def dot(a: int, b: int, size: int) -> float:
    products = splat(0, LINE)
    for at in range(0, size, LINE_BYTES):
        keep_rolled()
        products = fma(load(a + at, LINE), load(b + at, LINE), products)
    return total(products)


@helper
def add_scaled(target: int, source: int, factor: float, size: int) -> None:
    for at in range(0, size, LINE_BYTES):
        keep_rolled()
        store(target + at, fma(load(source + at, LINE), factor, load(target + at, LINE)))


@helper
def copy_scaled(target: int, source: int, factor: float, size: int) -> None:
    for at in range(0, size, LINE_BYTES):
        keep_rolled()
        store(target + at, load(source + at, LINE) * factor)


@helper
def clear(target: int, size: int) -> None:
    for at in range(0, size, LINE_BYTES):
        keep_rolled()
        store(target + at, splat(0, LINE))


@helper
def prefetch_row(row: int, size: int) -> None:
    for at in range(0, size, LINE_BYTES):
        simd.prefetch(row + at)


@helper
def prefetch_row_to_read(row: int, size: int) -> None:
    for at in range(0, size, LINE_BYTES):
        simd.prefetch_to_read(row + at)


@helper
def largest(lanes: Any) -> float:
    for _ in range(4):  # each turn halves the LINE lanes that differ
        lanes = at_least(evens(lanes, lanes), odds(lanes, lanes))
    return total(lanes) / LINE
