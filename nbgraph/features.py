"""Node features in memory: a dense or sparse matrix with a row for each node."""

from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from nbgraph.system.blocks import row_blocks

_MOST_FACTORS = 1 << 20  # of the hash, so that very wide, sparse features need no more memory
_LEAST_SPREAD = 1e-6  # of a column's mean; a smaller standard deviation is only rounding error
_STORED = "feature_"
# Among a model's shared arrays: the share of each node's vector that its features decide, or 0 where that is small.
PLACED = "placed_shares"
NEW = "placed_new"  # beside it: a mask of the nodes that had no edge in training


class Sparse(NamedTuple):
    """A CSR matrix: row `i` has the `values` and `columns` from position `offsets[i]` up to `offsets[i + 1]`."""

    offsets: np.ndarray  # int64
    columns: np.ndarray  # int32
    values: np.ndarray  # float32; empty if every value is 1


Matrix = np.ndarray | Sparse


class Features(NamedTuple):
    """The features of a graph: a row of `width` finite numbers for each node."""

    matrix: Matrix  # float32; sparse if few of the numbers differ from zero, whatever form they came in
    width: int
    given: np.ndarray  # bool: which nodes were given features; the rows of the others hold zeros
    headings: tuple[str, ...] = ()  # of the table's columns that were used, in order; none if it had no header

    def arrays(self) -> dict[str, np.ndarray]:
        """Return the arrays to store in a graph file, by name."""
        parts = self.matrix._asdict() if isinstance(self.matrix, Sparse) else {"matrix": self.matrix}
        parts = {**parts, "width": np.array([self.width]), "given": self.given}
        return {_STORED + name: array for name, array in parts.items()}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray], headings: Iterable[str] = ()) -> "Features | None":
        parts = {name.removeprefix(_STORED): array for name, array in arrays.items() if name.startswith(_STORED)}
        if not parts:
            return None
        matrix = parts["matrix"] if "matrix" in parts else Sparse(*(parts[name] for name in Sparse._fields))
        return cls(matrix, int(parts["width"][0]), parts["given"], tuple(headings))

    def row_hashes(self) -> np.ndarray:
        """Return a hash of each node's features, which is the same whether they are kept dense or sparse."""
        hashes = self.given.astype(np.uint64)
        factors = np.random.default_rng(0).integers(2**64, size=min(self.width, _MOST_FACTORS), dtype=np.uint64)
        for rows, columns, values in entries(self.matrix):
            np.add.at(hashes, rows, factors[columns % len(factors)] * values.view(np.uint32))
        return hashes

    def fits(self, nodes: int) -> bool:
        """Say whether the arrays are consistent and have `nodes` rows, so that kernels would stay in bounds."""
        if not isinstance(self.matrix, Sparse):
            return self.matrix.shape == (nodes, self.width) and self.given.shape == (nodes,)
        offsets, columns, values = self.matrix
        spans_all = len(offsets) - 1 == len(self.given) == nodes and offsets[-1] == len(columns) == len(values)
        in_order = spans_all and offsets[0] == 0 and bool((np.diff(offsets) >= 0).all())
        return in_order and 0 <= columns.min(initial=0) <= columns.max(initial=0) < self.width


def entries(matrix: Matrix) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Yield the rows, columns and values of the nonzero entries, in row order, a block at a time."""
    if isinstance(matrix, Sparse):
        for part in row_blocks(matrix.columns):
            places = np.arange(*part.indices(len(matrix.columns)))
            yield np.searchsorted(matrix.offsets, places, "right") - 1, matrix.columns[part], matrix.values[part]
    else:
        for part in row_blocks(matrix):
            rows, columns = np.nonzero(matrix[part])
            yield rows + part.start, columns, matrix[part][rows, columns]


def fit_scaling(features: Features) -> np.ndarray:
    """Return two rows: the centre to subtract from each feature, and the factor that then gives it a spread of 1.

    A feature that is mostly zeros gets the centre 0, so that it stays sparse.
    """
    width, given = features.width, np.count_nonzero(features.given)
    counts, sums, squares = np.zeros((3, width))
    for _, columns, values in entries(features.matrix):
        counts += np.bincount(columns, minlength=width)
        sums += np.bincount(columns, values, width)
    centred = counts > given / 2
    centres = np.where(centred, sums / given, 0)
    for _, columns, values in entries(features.matrix):
        squares += np.bincount(columns, (values - centres[columns]) ** 2, width)
    spreads = np.sqrt((squares + (given - counts) * centres**2) / np.where(centred, given, counts.clip(1)))
    varies = spreads > _LEAST_SPREAD * np.abs(centres)
    return np.stack([centres, varies / np.where(varies, spreads, 1)])


def sparse_from(count: int, rows: np.ndarray, columns: np.ndarray, values: np.ndarray) -> Sparse:
    """Build a matrix of `count` rows from entries in any order. Duplicates are summed, and zeros are dropped."""
    places = rows.astype(np.int64) << 32 | columns
    if (np.diff(places) <= 0).any():
        order = np.argsort(places, kind="stable")
        firsts = np.flatnonzero(np.diff(places[order], prepend=-1))
        places, values = places[order[firsts]], np.add.reduceat(values[order], firsts)
    places, values = places[values != 0], values[values != 0]
    offsets = np.searchsorted(places, np.arange(count + 1) << 32)
    return Sparse(offsets, (places & 2**32 - 1).astype(np.int32), values.astype(np.float32))
