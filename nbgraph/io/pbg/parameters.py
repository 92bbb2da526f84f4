"""Where each dataset of a model file lies in a relation's floats, which options/operators.py lays out."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from nbgraph.options.operators import OPERATORS, part_sizes


class Parameter(NamedTuple):
    dataset: str
    place: tuple[slice, int, slice]  # in shared["relations"]
    shape: tuple[int, ...]  # of the dataset


def parameters_of(operators: Sequence[str], dim: int, dynamic: bool) -> Iterator[Parameter]:
    """Dynamic relations share a dataset on each side; a static one has its own, on the right."""
    matrix_start, _ = part_sizes(operators, dim)
    for index, operator in enumerate(operators[:1] if dynamic else operators):
        relations, stacked = (slice(None), (len(operators),)) if dynamic else (slice(index, index + 1), ())
        for side, side_name in enumerate(("lhs", "rhs") if dynamic else ("rhs",)):
            for name, floats, shape in _parts(operator, dim, matrix_start, "s" * dynamic):
                dataset = f"model/relations/{index}/operator/{side_name}/{name}"
                yield Parameter(dataset, (relations, side, floats), stacked + shape)


def _parts(operator: str, dim: int, matrix_start: int, plural: str) -> Iterator[tuple[str, slice, tuple[int, ...]]]:
    if OPERATORS[operator].is_complex:
        yield "real", slice(dim // 2), (dim // 2,)
        yield "imag", slice(dim // 2, dim), (dim // 2,)
    if OPERATORS[operator].has_matrix:
        yield f"linear_transformation{plural}", slice(matrix_start, None), (dim, dim)
    if operator in ("translation", "affine"):
        yield f"translation{plural}", slice(dim), (dim,)
    if operator == "diagonal":
        yield f"diagonal{plural}", slice(dim), (dim,)
