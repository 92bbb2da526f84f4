"""Rows that may be stored in 16 bits a number, and are computed on as float32.

Each function is told how by an array `like` those rows: of float32; of uint16, for bfloat16; or of int16, for whole
numbers. A place `at` in a row is in bytes of float32, whatever the row holds.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from nbgraph.cpu.jit import helper
from nbgraph.cpu.memory import LINE, LINE_BYTES
from nbgraph.cpu.simd import Vector, call_llvm, fma, keep_rolled, load, splat, store, total
from nbgraph.precision import SCRAMBLER


def _pointer(builder: Any, like: Any, row: Any, at: Any, lanes: int) -> Any:
    is_wide = like.dtype == types.float32
    address = builder.add(row, at if is_wide else builder.ashr(at, at.type(1)))
    return builder.inttoptr(address, ir.VectorType(ir.FloatType() if is_wide else ir.IntType(16), lanes).as_pointer())


@intrinsic(prefer_literal=True)
def read(typing: Any, like: Any, row: Any, at: Any, lanes: Any) -> Any:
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
    """Store a vector. bfloat16 is rounded as `precision.converted` does it."""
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
    """Add a multiple of some float32 to a row."""
    for at in range(0, size, LINE_BYTES):
        keep_rolled()
        write(like, row, at, fma(load(source + at, LINE), factor, read(like, row, at, LINE)))


@helper
def copy_row(like: Any, out: int, row: int, factor: float, size: int) -> None:
    """Write a multiple of a row as float32."""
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
