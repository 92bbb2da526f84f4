"""Helpers for large arrays: going through them a block at a time in bounded memory, and ragged lists of nodes."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from nbgraph.system.budget import is_large_mapping, release_pages
from nbgraph.system.parallel import Parallel, Result, threads_in_use

_WINDOW_BYTES = 8 << 20


class Spans(NamedTuple):
    """Ragged lists of nodes, like a CSR matrix's rows, except that lists may overlap or come in any order."""

    bounds: np.ndarray  # int64, a pair for each list: where it starts and stops in `nodes`
    nodes: np.ndarray  # int32
    values: np.ndarray = np.empty(0, np.float32)  # one for each of `nodes`, or none

    @classmethod
    def between(cls, offsets: np.ndarray, *arrays: np.ndarray) -> "Spans":
        """Make Spans from CSR `offsets`. `arrays` are the nodes and, optionally, their values."""
        bounds = np.empty((len(offsets) - 1, 2), np.int64)
        bounds[:, 0], bounds[:, 1] = offsets[:-1], offsets[1:]
        return cls(bounds, *arrays)

    @classmethod
    def none(cls, lines: int) -> "Spans":
        return cls(np.zeros((lines, 2), np.int64), np.empty(0, np.int32))

    def take(self, lines: np.ndarray | slice) -> "Spans":
        return Spans(self.bounds[lines], self.nodes, self.values)

    @classmethod
    def of_pairs(cls, count: int, *pairs: tuple[np.ndarray, np.ndarray]) -> "Spans":
        """Make `count` lists of distinct, ascending nodes from pairs of arrays such as `flat` returns."""
        lines, nodes = np.divmod(np.unique(np.concatenate([(a.astype(np.int64) << 32) + b for a, b in pairs])), 1 << 32)
        return cls.between(np.searchsorted(lines, np.arange(count + 1)), nodes.astype(np.int32))

    @property
    def sizes(self) -> np.ndarray:
        return self.bounds[:, 1] - self.bounds[:, 0]

    def flat(self) -> tuple[np.ndarray, np.ndarray]:
        """Return two arrays over all the lists' entries: the number of the list, and the node."""
        lines, places = joined_ranges(*self.bounds.T)
        return lines, self.nodes[places]


def blocks(array: np.ndarray, elements: int = 1 << 19) -> list[slice]:
    """Cut an array's rows into slices of about `elements` numbers each, so that temporaries fit in the cache."""
    step = max(1, elements * len(array) // max(1, array.size))
    return [slice(start, start + step) for start in range(0, len(array), step)]


def row_blocks(array: np.ndarray, elements: int = 1 << 19) -> Iterator[slice]:
    """Yield the slices of `blocks`, releasing mapped pages between them so that the memory budget is kept."""
    for part in blocks(array, elements):
        yield part
        release_pages()


def over_blocks(work: Callable[[slice], Result], array: np.ndarray, elements: int = 1 << 19) -> list[Result]:
    """Call `work` on each slice of `blocks`, on the `threads_in_use`, and list the results."""
    return Parallel(threads_in_use()).map(work, blocks(array, elements))


def count_values(size: int, *columns: np.ndarray) -> np.ndarray:
    """Count how often each number under `size` occurs in some arrays, a block at a time."""
    counts = np.zeros(size, np.int64)
    for column in columns:
        for part in row_blocks(column):
            np.add.at(counts, column[part], 1)
    return counts


def gather(array: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Return `array[rows]`. A large mapped array is read a window at a time, since touching a row may map 2 MB."""
    if not is_large_mapping(array) or not len(rows):
        return array[rows]
    gathered = np.empty((len(rows), *array.shape[1:]), array.dtype)
    for chosen in windows(array, rows):
        gathered[chosen] = array[rows[chosen]]
    return gathered


def windows(array: np.ndarray, rows: np.ndarray) -> Iterator[np.ndarray]:
    """Yield positions in `rows`, grouped by the 8 MB window of a large mapped array that they index.

    Pages are released between groups. For any other array, there is one group.
    """
    size = max(1, _WINDOW_BYTES // array[:1].nbytes) if is_large_mapping(array) else len(array)
    for chosen in groups((rows // size).astype(np.int16)):  # which NumPy sorts by radix
        yield chosen
        release_pages()


def joined_ranges(starts: np.ndarray, stops: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Concatenate every range(starts[i], stops[i]). Returns two arrays: each element's i, and the elements."""
    if len(starts) == 1:  # as for one query, in a third of the time
        return np.zeros(stops[0] - starts[0], np.intp), np.arange(starts[0], stops[0], dtype=np.intp)
    sizes = stops - starts
    spans = np.repeat(np.arange(len(sizes)), sizes)
    return spans, np.arange(len(spans)) + (stops - np.cumsum(sizes))[spans]


def normalize(rows: np.ndarray) -> None:
    """Scale each row to length 1, in place. A row of zeros is left as it is."""

    def scale(part: slice) -> None:
        lengths = np.sqrt(np.einsum("ij,ij->i", rows[part], rows[part]))
        rows[part] /= np.where(lengths > 0, lengths, 1)[:, None]

    over_blocks(scale, rows)


def slices(count: int, step: int) -> list[slice]:
    """Cut `range(count)` into slices of `step`."""
    return [slice(start, min(start + step, count)) for start in range(0, count, step)]


def groups(keys: np.ndarray) -> Iterator[np.ndarray]:
    """Yield the positions of each distinct key, from the lowest key to the highest."""
    if len(keys) < 2:
        return iter([np.zeros(1, np.intp)] * len(keys))
    order = np.argsort(keys, kind="stable")
    return iter(np.split(order, np.flatnonzero(np.diff(keys[order])) + 1))


def positions_in(ascending: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Look values up among distinct ascending integers. Returns a mask of those found, and their positions."""
    if not len(values) or ascending[-1] - ascending[0] == len(ascending) - 1:
        positions = values.astype(np.int64) - (ascending[0] if len(values) else 0)
        present = (positions >= 0) & (positions < len(ascending))
    else:
        positions = np.searchsorted(ascending[:-1], values)
        present = ascending[positions] == values
    return present, positions[present]
