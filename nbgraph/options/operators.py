"""How a model holds its relations' parameters.

`shared["relations"]` has the shape (relations, sides, floats); a graph with no relations counts as having one.
With two sides, the first is applied to the source when targets are ranked, and the second to the target when sources
are. A single side is always applied to the target. The floats are a vector of `dim` if any relation's operator has
one, then a matrix of `dim` by `dim`, row by row, if any has one:

    translation        x + vector
    diagonal           x * vector
    complex_diagonal   x * vector, as complex numbers: the real half, then the imaginary half
    rotation           the same, with numbers of modulus 1
    linear             matrix @ x
    affine             matrix @ x + vector
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

COMPLEX = {"complex_diagonal", "rotation"}
WITH_VECTOR = {"translation", "diagonal", "affine", *COMPLEX}
WITH_MATRIX = {"linear", "affine"}


def operators_of(options: Mapping[str, Any], relation_names: Sequence[str]) -> list[str]:
    """Each relation's operator."""
    table, usual = options.get("relations", {}), options["operator"]
    return [table.get(name, {}).get("operator", usual) for name in relation_names] or [usual]


def part_sizes(operators: Iterable[str], dim: int) -> tuple[int, int]:
    """The floats of the vector and of the matrix."""
    used = set(operators)
    return dim * bool(used & WITH_VECTOR), dim * dim * bool(used & WITH_MATRIX)
