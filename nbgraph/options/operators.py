"""The table of operators: what a relation can do to a vector. `--help` reads it, so it imports no NumPy.

A model's `relation_vectors` has a row for each of its `relation_names`, or one row if the graph has no relations. The
row holds two sides end to end. The first is applied to the source when targets are ranked, and the second to the target
when sources are. Under `--no-reciprocal` it holds one side, which is always applied to the target.

A side is a vector of `dim` floats if any relation's operator has one, and then a matrix of `dim` by `dim`, row by row,
if any has one. Complex vectors, the nodes' too, are a real half and then an imaginary half.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

Form = Callable[[Any, Any, Any], Any]  # a function of some rows x, a relation's vector v, and its matrix m


class Operator(NamedTuple):
    """A relation operator. A matrix is initialised to the identity, and a vector to zeros unless it `multiplies`."""

    forward: Form
    reverse: Form  # the transpose; for a translation or a rotation, the inverse
    rate: float  # the default learning rate with Adagrad
    has_vector: bool = True
    has_matrix: bool = False
    multiplies: bool = False
    is_complex: bool = False
    is_unit: bool = False  # only its numbers' phases count, so a model holds them with modulus 1
    # Whether a softmax subtracts the margin from a node's score against itself, a negative that represents no others.
    # With that, a translation would fit a symmetric relation by shrinking to zero, and rank each node first for itself.
    discounts_self: bool = True

    @property
    def is_linear(self) -> bool:
        """Whether it is linear in the node vectors, and so has the transpose that the DURA regulariser needs."""
        return self.multiplies or (self.has_matrix and not self.has_vector)

    @property
    def is_linear_in_relation(self) -> bool:
        return self.has_matrix or (self.multiplies and not self.is_unit)

    def apply(self, parameters: Any, rows: Any, reverse: bool = False) -> Any:
        """Apply one side of a relation, as a model holds it, to each row of an array."""
        dim = rows.shape[1]
        matrix = parameters[-dim * dim :].reshape(dim, dim) if self.has_matrix else None
        return (self.reverse if reverse else self.forward)(rows, parameters[:dim], matrix)


def _complex_product(sign: int) -> Form:
    def product(x: Any, v: Any, m: Any) -> Any:
        half, out = len(v) // 2, x.copy()
        a, b, c, d = x[:, :half], x[:, half:], v[:half], sign * v[half:]
        out[:, :half], out[:, half:] = a * c - b * d, a * d + b * c
        return out

    return product


_COMPLEX = Operator(_complex_product(1), _complex_product(-1), 0.45, multiplies=True, is_complex=True)
OPERATORS = {
    "none": Operator(lambda x, v, m: x, lambda x, v, m: x, 0.3, has_vector=False),
    "translation": Operator(lambda x, v, m: x + v, lambda x, v, m: x - v, 0.5, discounts_self=False),
    "diagonal": Operator(lambda x, v, m: x * v, lambda x, v, m: x * v, 0.45, multiplies=True),
    "complex_diagonal": _COMPLEX,
    "rotation": _COMPLEX._replace(is_unit=True, rate=0.55),
    "linear": Operator(lambda x, v, m: x @ m.T, lambda x, v, m: x @ m, 0.4, has_vector=False, has_matrix=True),
    "affine": Operator(lambda x, v, m: x @ m.T + v, lambda x, v, m: (x - v) @ m, 0.3, has_matrix=True),
}
# Kernels know an operator by its position in the table. Each mask has that bit set if the operator has the trait.
COMPLEX_BITS = sum(each.is_complex << at for at, each in enumerate(OPERATORS.values()))
N3_BITS = sum((each.has_vector and not each.is_unit) << at for at, each in enumerate(OPERATORS.values()))
MATRIX_BITS = sum(each.has_matrix << at for at, each in enumerate(OPERATORS.values()))


def operators_of(options: Mapping[str, Any], relation_names: Sequence[str]) -> list[str]:
    """Return the name of each relation's operator."""
    table, usual = options.get("relations", {}), options["operator"]
    return [table.get(name, {}).get("operator", usual) for name in relation_names] or [usual]


def part_sizes(operators: Iterable[str], dim: int) -> tuple[int, int]:
    """Return how many floats one side of a relation has in its vector and in its matrix, given all the operators."""
    used = [OPERATORS[name] for name in set(operators)]
    return dim * any(each.has_vector for each in used), dim * dim * any(each.has_matrix for each in used)
