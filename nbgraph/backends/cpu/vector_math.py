"""Arithmetic on SIMD vectors and on padded rows, for use in kernels. Rows are addresses, and sizes are in bytes.

Functions with a parameter `like` also handle rows that are stored in 16 bits a number, and compute on them as float32.
`like` is any array of the stored type: float32, uint16 for bfloat16, or int16. Their sizes and offsets (`at`) still
count 4 bytes a number.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from nbgraph.backends.cpu import simd
from nbgraph.backends.cpu.jit import helper
from nbgraph.backends.cpu.memory import LINE, LINE_BYTES
from nbgraph.backends.cpu.simd import (
    Vector,
    at_least,
    call_llvm,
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
from nbgraph.tables import SCRAMBLER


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
    """Return sigmoid(x) = 1 / (1 + e ** -x), and softplus(x) = log(1 + e ** x)."""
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
    """Return the largest of a vector's LINE lanes."""
    for _ in range(4):  # each iteration halves the number of candidates, from LINE
        lanes = at_least(evens(lanes, lanes), odds(lanes, lanes))
    return total(lanes) / LINE


def _pointer(builder: Any, like: Any, row: Any, at: Any, lanes: int) -> Any:
    is_wide = like.dtype == types.float32
    address = builder.add(row, at if is_wide else builder.ashr(at, at.type(1)))
    return builder.inttoptr(address, ir.VectorType(ir.FloatType() if is_wide else ir.IntType(16), lanes).as_pointer())


@intrinsic(prefer_literal=True)
def read(typing: Any, like: Any, row: Any, at: Any, lanes: Any) -> Any:
    """Load `lanes` numbers of a row, from the offset `at`, as a float32 vector."""
    count = lanes.literal_value
    floats, integers = ir.VectorType(ir.FloatType(), count), ir.VectorType(ir.IntType(32), count)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        stored = builder.load(_pointer(builder, like, values[1], values[2], count), align=like.dtype.bitwidth // 8)
        if like.dtype == types.int16:
            return builder.sitofp(stored, floats)
        if like.dtype == types.uint16:
            return builder.bitcast(builder.shl(builder.zext(stored, integers), ir.Constant(integers, 16)), floats)
        return stored

    return Vector(count)(like, types.int64, types.int64, lanes), emit


@intrinsic
def write(typing: Any, like: Any, row: Any, at: Any, vector: Any) -> Any:
    """Store a vector in a row, at the offset `at`. bfloat16 is rounded as by `tables.converted`."""
    integers, halves = (ir.VectorType(ir.IntType(width), vector.lanes) for width in (32, 16))

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        stored, sixteen = values[3], ir.Constant(integers, 16)
        if like.dtype == types.int16:
            stored = builder.trunc(builder.fptosi(call_llvm(builder, "rint", stored), integers), halves)
        elif like.dtype == types.uint16:
            bits = builder.bitcast(stored, integers)
            noise = builder.lshr(builder.mul(bits, ir.Constant(integers, SCRAMBLER)), sixteen)
            stored = builder.trunc(builder.lshr(builder.add(bits, noise), sixteen), halves)
        builder.store(stored, _pointer(builder, like, values[1], values[2], vector.lanes), align=2)

    return types.void(like, types.int64, types.int64, vector), emit


@helper
def add_to_row(like: Any, row: int, source: int, factor: float, size: int) -> None:
    """Add `factor` times the float32 row at `source` to a row of the type of `like`."""
    for at in range(0, size, LINE_BYTES):
        keep_rolled()
        write(like, row, at, fma(load(source + at, LINE), factor, read(like, row, at, LINE)))


@helper
def copy_row(like: Any, out: int, row: int, factor: float, size: int) -> None:
    """Write `factor` times a row of the type of `like` to `out`, as float32."""
    for at in range(0, size, LINE_BYTES):
        keep_rolled()
        store(out + at, read(like, row, at, LINE) * factor)


@helper
def squared_length(like: Any, row: int, size: int) -> float:
    squares = splat(0, LINE)
    for at in range(0, size, LINE_BYTES):
        keep_rolled()
        values = read(like, row, at, LINE)
        squares = fma(values, values, squares)
    return total(squares)
