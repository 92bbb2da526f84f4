"""Explicit SIMD for kernels: a numba type for a vector of float32 lanes, with Python's arithmetic operators.

A vector may be wider than a register, and LLVM then keeps it in several. So one source does register blocking for
AVX-512, AVX2 and NEON. Addresses are plain integers, as from `array.ctypes.data`, and nothing checks them. The first
parameter of each operation here, `builder` or `typing`, is numba's: kernels pass only the others.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import binding, ir
from numba import config, types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

_LISTED = binding.get_host_cpu_features().flatten() if config.CPU_FEATURES is None else config.CPU_FEATURES
_FEATURES = _LISTED.split(",")
_PAIR_PRODUCTS = {"+avx512bw": ("avx512.pmaddw.d.512", 16), "+avx2": ("avx2.pmadd.wd", 8)}  # with their lanes


def _registers() -> tuple[int, int]:
    if "+avx512f" in _FEATURES:
        return 16, 32
    if "+avx" in _FEATURES:
        return 8, 16
    return 4, 16 if binding.get_process_triple().startswith("x86") else 32


LANES, REGISTERS = _registers()  # floats in a register, and how many registers there are

_FLOAT, _INT = ir.FloatType(), ir.IntType(32)


class Vector(types.Type):
    """The numba type of a SIMD vector with so many float32 lanes."""

    def __init__(self, lanes: int) -> None:
        self.lanes = lanes
        super().__init__(f"Vector({lanes})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, ir.VectorType(_FLOAT, vector.lanes))


def _pick(builder: Any, first: Any, second: Any, lanes: Any) -> Any:
    lanes = list(lanes)
    return builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(_INT, len(lanes)), lanes))


def _spread(context: Any, builder: Any, value: Any, kind: Any, lanes: int) -> Any:
    """Broadcast a number to all lanes. A vector is returned as it is."""
    if isinstance(kind, Vector):
        return value
    empty = ir.Constant(ir.VectorType(_FLOAT, lanes), ir.Undefined)
    first = builder.insert_element(empty, context.cast(builder, value, kind, types.float32), _INT(0))
    return _pick(builder, first, empty, [0] * lanes)


def call_llvm(builder: Any, name: str, *values: Any) -> Any:
    """Emit a call of the LLVM intrinsic of this name, on float32 vectors."""
    kind = values[0].type
    signature = ir.FunctionType(kind, [kind] * len(values))
    function = cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}.v{kind.count}f32")
    return builder.call(function, values)


def _lanewise(function: Any, arity: int, emit: Callable[..., Any]) -> Any:
    """Teach numba a function of vectors. Any of its arguments but the first may be a number, used in every lane."""

    def result(*kinds: Any) -> Any:
        fits = isinstance(kinds[0], Vector) and all(k == kinds[0] or isinstance(k, types.Number) for k in kinds)
        return kinds[0] if fits else None

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        lanes, arguments = signature.return_type.lanes, zip(values, signature.args, strict=True)
        return emit(builder, *(_spread(context, builder, *each, lanes) for each in arguments))

    typers = {
        1: lambda a: result(a),
        2: lambda a, b: result(a, b),
        3: lambda a, b, c: result(a, b, c),
        4: lambda a, b, c, d: result(a, b, c, d),
    }
    type_callable(function)(lambda context: typers[arity])
    lower_builtin(function, Vector, *[types.Any] * (arity - 1))(lower)
    return function


def _operation(emit: Callable[..., Any]) -> Any:
    """Define a lane-wise function by the instructions that it emits."""
    return _lanewise(emit, emit.__code__.co_argcount - 1, emit)


for _plain, _in_place, _instruction in [
    (operator.add, operator.iadd, ir.IRBuilder.fadd),
    (operator.sub, operator.isub, ir.IRBuilder.fsub),
    (operator.mul, operator.imul, ir.IRBuilder.fmul),
    (operator.truediv, operator.itruediv, ir.IRBuilder.fdiv),
]:
    _lanewise(_plain, 2, _instruction)
    _lanewise(_in_place, 2, _instruction)
_lanewise(operator.neg, 1, ir.IRBuilder.fneg)


@_operation
def fma(builder: Any, a: Any, b: Any, c: Any) -> Any:
    """Return a * b + c."""
    return call_llvm(builder, "fmuladd", a, b, c)


@_operation
def magnitude(builder: Any, a: Any) -> Any:
    return call_llvm(builder, "fabs", a)


@_operation
def root(builder: Any, a: Any) -> Any:
    return call_llvm(builder, "sqrt", a)


@_operation
def at_least(builder: Any, a: Any, floor: Any) -> Any:
    """Return the larger of the two. A NaN in `a` stays."""
    return builder.select(builder.fcmp_ordered(">", floor, a), floor, a)


@_operation
def where_positive(builder: Any, test: Any, then: Any, otherwise: Any) -> Any:
    """Return `then` in the lanes where `test` is above 0, and `otherwise` in the rest."""
    return builder.select(builder.fcmp_ordered(">", test, ir.Constant(test.type, 0.0)), then, otherwise)


@_operation
def where_same(builder: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    """Return `then` where `a` and `b` have the same bits, else `otherwise`. This compares int32 loaded as floats."""
    integers = ir.VectorType(_INT, a.type.count)
    same = builder.icmp_signed("==", builder.bitcast(a, integers), builder.bitcast(b, integers))
    return builder.select(same, then, otherwise)


@_operation
def evens(builder: Any, a: Any, b: Any) -> Any:
    """Return the even-numbered lanes of `a`, followed by those of `b`."""
    return _pick(builder, a, b, range(0, 2 * a.type.count, 2))


@_operation
def odds(builder: Any, a: Any, b: Any) -> Any:
    """Return the odd-numbered lanes of `a`, followed by those of `b`."""
    return _pick(builder, a, b, range(1, 2 * a.type.count, 2))


@_operation
def reals(builder: Any, a: Any) -> Any:
    """Copy each complex number's real part to both of its lanes. Real and imaginary parts alternate in `a`."""
    return _pick(builder, a, a, (lane & ~1 for lane in range(a.type.count)))


@_operation
def imaginaries(builder: Any, a: Any) -> Any:
    return _pick(builder, a, a, (lane | 1 for lane in range(a.type.count)))


@_operation
def times_i(builder: Any, a: Any) -> Any:
    swapped = _pick(builder, a, a, (lane ^ 1 for lane in range(a.type.count)))
    return builder.fmul(swapped, ir.Constant(a.type, [-1.0, 1.0] * (a.type.count // 2)))


@_operation
def nearest_whole(builder: Any, a: Any) -> Any:
    return call_llvm(builder, "rint", a)


@_operation
def two_to_the(builder: Any, whole: Any) -> Any:
    """Return 2 ** whole, for lanes that hold whole numbers.

    Adding 1.5 * 2 ** 23 + 127 puts the biased power in a float's lowest bits, and the shift moves it to the exponent.
    """
    integers = ir.VectorType(_INT, whole.type.count)
    biased = builder.bitcast(builder.fadd(whole, ir.Constant(whole.type, 1.5 * 2**23 + 127)), integers)
    return builder.bitcast(builder.shl(biased, ir.Constant(integers, 23)), whole.type)


@_operation
def exponent(builder: Any, a: Any) -> Any:
    """Return the whole part of a positive number's logarithm to base 2."""
    integers = ir.VectorType(_INT, a.type.count)
    biased = builder.lshr(builder.bitcast(a, integers), ir.Constant(integers, 23))
    return builder.sitofp(builder.sub(biased, ir.Constant(integers, 127)), a.type)


@_operation
def add_pair_products(builder: Any, sums: Any, a: Any, b: Any) -> Any:
    """Take each lane of `a` and `b` as two int16, and add both their products to the int32 in that lane of `sums`."""
    lanes = sums.type.count
    a, b = (builder.bitcast(each, ir.VectorType(ir.IntType(16), 2 * lanes)) for each in (a, b))
    products = _pair_products(builder, a, b)
    return builder.bitcast(builder.add(builder.bitcast(sums, products.type), products), sums.type)


def _pair_products(builder: Any, a: Any, b: Any) -> Any:
    """Multiply int16 lanes and add adjacent pairs. LLVM does not infer x86's much faster pmaddwd, so it is named."""
    integers = ir.VectorType(_INT, lanes := a.type.count // 2)

    def both(picked: range) -> list[Any]:
        return [_pick(builder, each, each, picked) for each in (a, b)]

    name, width = next((found for feature, found in _PAIR_PRODUCTS.items() if feature in _FEATURES), ("", 0))
    if not name or lanes % width:
        even, odd = ([builder.sext(each, integers) for each in both(range(at, 2 * lanes, 2))] for at in (0, 1))
        return builder.add(builder.mul(*even), builder.mul(*odd))
    if lanes > width:
        halves = (_pair_products(builder, *both(range(at, at + lanes))) for at in (0, lanes))
        return _pick(builder, next(halves), next(halves), range(lanes))
    function = cgutils.get_or_insert_function(
        builder.module, ir.FunctionType(integers, [a.type] * 2), f"llvm.x86.{name}"
    )
    return builder.call(function, [a, b])


@_operation
def as_floats(builder: Any, integers: Any) -> Any:
    """Convert lanes that hold the bits of int32 to the floats of the same value."""
    return builder.sitofp(builder.bitcast(integers, ir.VectorType(_INT, integers.type.count)), integers.type)


@intrinsic
def lanes_not_under(typing: Any, vector: Any, floor: Any) -> Any:
    """Return a bit mask of the lanes that are at least `floor` or are NaN. Lane 0 is the lowest of up to 64 bits."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        floors = _spread(context, builder, values[1], types.float32, vector.lanes)
        bits = builder.bitcast(builder.fcmp_unordered(">=", values[0], floors), ir.IntType(vector.lanes))
        return builder.zext(bits, ir.IntType(64))

    return types.int64(vector, types.float32), emit


@intrinsic
def lowest_bit(typing: Any, bits: Any) -> Any:
    """Return the position of the lowest set bit. There must be one."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.cttz(values[0], ir.IntType(1)(1))

    return types.int64(types.int64), emit


@intrinsic(prefer_literal=True)
def splat(typing: Any, value: Any, lanes: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _spread(context, builder, values[0], types.float32, lanes.literal_value)

    return Vector(lanes.literal_value)(types.float32, lanes), emit


@intrinsic
def four(typing: Any, a: Any, b: Any, c: Any, d: Any) -> Any:

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector = ir.Constant(ir.VectorType(_FLOAT, 4), ir.Undefined)
        for lane, value in enumerate(values):
            vector = builder.insert_element(vector, value, _INT(lane))
        return vector

    return Vector(4)(*[types.float32] * 4), emit


@intrinsic(prefer_literal=True)
def load(typing: Any, address: Any, lanes: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pointer = builder.inttoptr(values[0], ir.VectorType(_FLOAT, lanes.literal_value).as_pointer())
        return builder.load(pointer, align=4)

    return Vector(lanes.literal_value)(types.int64, lanes), emit


@intrinsic
def load_one(typing: Any, address: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(builder.inttoptr(values[0], _FLOAT.as_pointer()), align=4)

    return types.float32(types.int64), emit


@intrinsic
def load_address(typing: Any, address: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(builder.inttoptr(values[0], values[0].type.as_pointer()))

    return types.int64(types.int64), emit


@intrinsic
def store(typing: Any, address: Any, value: Any) -> Any:
    """Write a vector, or a number as one float."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        builder.store(values[1], builder.inttoptr(values[0], values[1].type.as_pointer()), align=4)

    return types.void(types.int64, value if isinstance(value, Vector) else types.float32), emit


def _fold(builder: Any, vector: Any, lanes: int) -> Any:
    while (count := vector.type.count) > lanes:
        halves = range(count // 2), range(count // 2, count)
        vector = builder.fadd(*(_pick(builder, vector, vector, half) for half in halves))
    return vector


@intrinsic
def total(typing: Any, vector: Any) -> Any:
    """Return the sum of a vector's lanes."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.extract_element(_fold(builder, values[0], 1), _INT(0))

    return types.float32(vector), emit


@intrinsic
def totals(typing: Any, a: Any, b: Any, c: Any, d: Any) -> Any:
    """Return the sums of four vectors as one vector of four, for little more than the price of one sum."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        def pairs(left: Any, right: Any) -> Any:
            return builder.fadd(_pick(builder, left, right, (0, 2, 4, 6)), _pick(builder, left, right, (1, 3, 5, 7)))

        a, b, c, d = (_fold(builder, value, 4) for value in values)
        return pairs(pairs(a, b), pairs(c, d))

    return Vector(4)(a, b, c, d), emit


@intrinsic
def address_of(typing: Any, array: Any) -> Any:
    """Return `array.ctypes.data` as a signed integer, since numba makes a float of unsigned plus signed."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.ptrtoint(context.make_array(array)(context, builder, values[0]).data, ir.IntType(64))

    return types.int64(array), emit


def _prefetching(to_write: bool) -> Any:
    @intrinsic
    def start_fetching(typing: Any, address: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            pointer = builder.inttoptr(values[0], cgutils.voidptr_t)
            kind = ir.FunctionType(ir.VoidType(), [pointer.type, _INT, _INT, _INT])
            function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
            builder.call(function, [pointer, _INT(int(to_write)), _INT(3), _INT(1)])

        return types.void(types.int64), emit

    return start_fetching


# Neither faults on a bad address. `prefetch` takes the cache line from other cores, so use it only before a write.
prefetch, prefetch_to_read = _prefetching(True), _prefetching(False)


@intrinsic
def never_inline(typing: Any) -> Any:
    """Keep the function that calls this from being inlined into its callers."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        builder.function.attributes.add("noinline")

    return types.void(), emit


@intrinsic
def keep_rolled(typing: Any) -> Any:
    """Stop LLVM from unrolling the enclosing loop. With few iterations, the remainder loop costs more than is saved."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        builder.asm(ir.FunctionType(ir.VoidType(), []), "", "", [], side_effect=True)

    return types.void(), emit
