"""The relation operators' forward and backward passes, and the N3 penalty.

A forward function writes the operator's result at `out`. A backward function takes the push on that result, and adds
to the pushes on the relation and on `x`. The built-in operators share `_operate` and a backward that excludes NONE.

A relation's row is a padded vector, then the padded rows of a matrix if any relation has one. Complex numbers are
interleaved, real then imaginary, so that they fill SIMD lanes at any dimension.
"""

from typing import Any

from nbgraph.backends.cpu.jit import helper, routine
from nbgraph.backends.cpu.memory import LINE, LINE_BYTES
from nbgraph.backends.cpu.simd import (
    fma,
    imaginaries,
    load,
    load_one,
    magnitude,
    reals,
    root,
    splat,
    store,
    times_i,
    total,
)
from nbgraph.backends.cpu.vector_math import add_scaled, clear, dot
from nbgraph.options.operators import COMPLEX_BITS, OPERATORS

NONE, TRANSLATION, DIAGONAL, COMPLEX_DIAGONAL, ROTATION, LINEAR, AFFINE = range(7)  # in the order of OPERATORS
_TINY = 1e-20  # keeps the padding's zeros from becoming NaN


@routine
def _operate(operator: int, relation: int, x: int, out: int, floats: int, size: int) -> None:
    if operator >= LINEAR:
        clear(out, size)
        for index in range(floats):
            store(out + 4 * index, dot(relation + (1 + index) * size, x, size))
        if operator == AFFINE:
            add_scaled(out, relation, 1.0, size)
        return
    for at in range(0, size, LINE_BYTES):
        values = load(x + at, LINE)
        if operator != NONE:
            vector = load(relation + at, LINE)
            if operator == TRANSLATION:
                values += vector
            elif operator == DIAGONAL:
                values *= vector
            else:
                values = _product(values, vector / _moduli(vector) if operator == ROTATION else vector)
        store(out + at, values)


@routine
def _operate_backward(
    operator: int, relation: int, x: int, push: int, to_relation: int, to_x: int, floats: int, size: int
) -> None:
    if operator >= LINEAR:
        for index in range(floats):
            add_scaled(to_x, relation + (1 + index) * size, load_one(push + 4 * index), size)
            add_scaled(to_relation + (1 + index) * size, x, load_one(push + 4 * index), size)
        if operator == AFFINE:
            add_scaled(to_relation, push, 1.0, size)
        return
    for at in range(0, size, LINE_BYTES):
        for_x = for_relation = pushed = load(push + at, LINE)
        vector, values = load(relation + at, LINE), load(x + at, LINE)
        if operator == DIAGONAL:
            for_x, for_relation = pushed * vector, pushed * values
        elif operator != TRANSLATION:
            for_relation = _conjugate_product(pushed, values)
            if operator == ROTATION:  # only the part along the circle moves the result
                moduli = _moduli(vector)
                vector /= moduli
                for_relation = times_i(vector) * imaginaries(_conjugate_product(for_relation, vector)) / moduli
            for_x = _conjugate_product(pushed, vector)
        store(to_relation + at, load(to_relation + at, LINE) + for_relation)
        store(to_x + at, load(to_x + at, LINE) + for_x)


# The forward and backward function of any further row of OPERATORS, by name, with the same arguments as above.
PAIRS: dict[str, tuple[Any, Any]] = {}


def _either(number: int, own: Any, others: Any) -> Any:
    """Return a function that calls `own` for operator `number`, else `others`. Numba cannot index function lists."""
    return routine(lambda kind, *given: own(kind, *given) if kind == number else others(kind, *given))


def all_operators() -> tuple[Any, Any]:
    """Return a forward and a backward function that dispatch on the operator's number, covering all of OPERATORS."""
    forward, backward = _operate, _operate_backward
    for number, name in list(enumerate(OPERATORS))[AFFINE + 1 :]:
        forward, backward = _either(number, PAIRS[name][0], forward), _either(number, PAIRS[name][1], backward)
    return forward, backward


@routine
def penalize_cubes(operator: int, x: int, to_x: int, weight: float, size: int) -> float:
    """Return N3, the weighted sum of a vector's cubed moduli (complex if the operator is), and add its push."""
    is_complex = COMPLEX_BITS >> operator & 1 == 1
    cubes = splat(0, LINE)
    for at in range(0, size, LINE_BYTES):
        values = load(x + at, LINE)
        scaled = values * (_moduli(values) if is_complex else magnitude(values))
        cubes = fma(scaled, values, cubes)
        store(to_x + at, fma(scaled, -3 * weight, load(to_x + at, LINE)))
    return weight * total(cubes)


@helper
def _product(a: Any, b: Any) -> Any:
    return fma(a, reals(b), times_i(a) * imaginaries(b))


@helper
def _conjugate_product(a: Any, b: Any) -> Any:
    return a * reals(b) - times_i(a) * imaginaries(b)


@helper
def _moduli(a: Any) -> Any:
    squares = a * a
    return root(reals(squares) + imaginaries(squares) + _TINY)
