"""Going through large arrays a block at a time, in bounded memory."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from nbgraph.system.budget import hand_back, outgrows_pages

_WINDOW_BYTES = 8 << 20


class Spans(NamedTuple):
    """Some nodes for each line, with a value for each if there are any. Lines may share them."""

    bounds: np.ndarray  # int64 by line: where its nodes start and stop
    nodes: np.ndarray  # int32
    values: np.ndarray = np.empty(0, np.float32)

    @classmethod
    def between(cls, offsets: np.ndarray, *arrays: np.ndarray) -> "Spans":
        bounds = np.empty((len(offsets) - 1, 2), np.int64)
        bounds[:, 0], bounds[:, 1] = offsets[:-1], offsets[1:]
        return cls(bounds, *arrays)

    @classmethod
    def none(cls, lines: int) -> "Spans":
        return cls(np.zeros((lines, 2), np.int64), np.empty(0, np.int32))

    def take(self, lines: np.ndarray | slice) -> "Spans":
        return Spans(self.bounds[lines], self.nodes, self.values)

    def flat(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the line of each node, and the node."""
        lines, places = spanned(*self.bounds.T)
        return lines, self.nodes[places]


def blocks(array: np.ndarray, elements: int = 1 << 19) -> list[slice]:
    """Cut the rows into runs of about so many elements, which bound temporaries and stay in the cache."""
    step = max(1, elements * len(array) // max(1, array.size))
    return [slice(start, start + step) for start in range(0, len(array), step)]


def paced(array: np.ndarray, elements: int = 1 << 19) -> Iterator[slice]:
    """Yield `blocks`, with mapped pages handed back between them."""
    for part in blocks(array, elements):
        yield part
        hand_back()


def gather(array: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Return `array[rows]`, a window of its file at a time: touching one row maps from 64 kB to 2 MB around it."""
    if not outgrows_pages(array) or not len(rows):
        return array[rows]
    gathered = np.empty((len(rows), *array.shape[1:]), array.dtype)
    for chosen in windows(array, rows):
        gathered[chosen] = array[rows[chosen]]
    return gathered


def windows(array: np.ndarray, rows: np.ndarray) -> Iterator[np.ndarray]:
    """Yield the positions among some rows of those in each window of the array's file; or all, if it has none."""
    size = max(1, _WINDOW_BYTES // array[:1].nbytes) if outgrows_pages(array) else len(array)
    for chosen in groups((rows // size).astype(np.int16)):  # which NumPy sorts by radix
        yield chosen
        hand_back()


def spanned(starts: np.ndarray, stops: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each number from a start up to its stop: which span it is in, and itself."""
    sizes = stops - starts
    spans = np.repeat(np.arange(len(sizes)), sizes)
    return spans, np.arange(len(spans)) + (stops - np.cumsum(sizes))[spans]


def normalize(rows: np.ndarray) -> None:
    """Scale each row to length 1. A row of zeros stays."""
    for part in paced(rows):
        lengths = np.sqrt(np.einsum("ij,ij->i", rows[part], rows[part]))
        rows[part] /= np.where(lengths > 0, lengths, 1)[:, None]


def runs(count: int, step: int) -> list[slice]:
    return [slice(start, min(start + step, count)) for start in range(0, count, step)]


def groups(keys: np.ndarray) -> Iterator[np.ndarray]:
    """Yield each distinct key's positions, in ascending order."""
    order = np.argsort(keys, kind="stable")
    return iter(np.split(order, np.flatnonzero(np.diff(keys[order])) + 1) if len(keys) else ())


def positions_in(ascending: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return which values are among some distinct whole numbers, and where those are."""
    if not len(values) or ascending[-1] - ascending[0] == len(ascending) - 1:
        positions = values.astype(np.int64) - (ascending[0] if len(values) else 0)
        present = (positions >= 0) & (positions < len(ascending))
    else:
        positions = np.searchsorted(ascending[:-1], values)
        present = ascending[positions] == values
    return present, positions[present]
