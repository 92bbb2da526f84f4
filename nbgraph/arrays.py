"""Arrays: checks on those that callers hand in (kernels check nothing), and going through large ones."""

from collections.abc import Iterator, Mapping
from numbers import Integral
from typing import Any

import numpy as np

from nbgraph.budget import hand_back, outgrows_pages
from nbgraph.errors import InputError

_FLOAT32 = np.finfo(np.float32)
_WINDOW_BYTES = 8 << 20


def blocks(array: np.ndarray, elements: int = 1 << 19) -> list[slice]:
    """Runs of rows of about so many elements, which bound temporaries and stay in the cache."""
    step = max(1, elements * len(array) // max(1, array.size))
    return [slice(start, start + step) for start in range(0, len(array), step)]


def paced(array: np.ndarray, elements: int = 1 << 19) -> Iterator[slice]:
    """`blocks`, with mapped pages handed back between them."""
    for part in blocks(array, elements):
        yield part
        hand_back()


def gather(array: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """`array[rows]`, a window of its file at a time: touching one row maps from 64 kB to 2 MB around it."""
    if not outgrows_pages(array) or not len(rows):
        return array[rows]
    windows = (rows // max(1, _WINDOW_BYTES // array[:1].nbytes)).astype(np.int16)  # which NumPy sorts by radix
    order = np.argsort(windows, kind="stable")
    gathered = np.empty((len(rows), *array.shape[1:]), array.dtype)
    for chosen in np.split(order, np.flatnonzero(np.diff(windows[order])) + 1):
        gathered[chosen] = array[rows[chosen]]
        hand_back()
    return gathered


def spanned(starts: np.ndarray, stops: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each number from a start up to its stop: which span it is in, and itself."""
    sizes = stops - starts
    spans = np.repeat(np.arange(len(sizes)), sizes)
    return spans, np.arange(len(spans)) + (stops - np.cumsum(sizes))[spans]


def normalize(rows: np.ndarray) -> None:
    """Scale each row to length 1. A row of zeros stays."""
    for part in paced(rows):
        lengths = np.sqrt(np.einsum("ij,ij->i", rows[part], rows[part]))
        rows[part] /= np.where(lengths > 0, lengths, 1)[:, None]


def column(values: Any, label: str) -> np.ndarray:
    """One value an edge. A list stays as objects, for NumPy would turn [1, nan] or [1, "a"] into something else."""
    if np.ma.is_masked(values):
        raise InputError(f"{label} has masked values. Drop or fill them first.")
    array = np.asarray(values) if hasattr(values, "dtype") else np.array(values, object)
    if array.ndim != 1:
        raise InputError(f"{label} must be a one-dimensional array or list, but has shape {array.shape}.")
    return array


def name_strings(values: np.ndarray, label: str) -> list[str]:
    """Names as text. A float is refused: it is a missing value, or an id that may have lost digits."""
    if values.dtype.kind in "mM":
        raise InputError(f"{label} holds dates or times, but a name is text or a whole number.")
    names = values.tolist()
    for position, name in enumerate(names):
        if isinstance(name, str):
            continue
        if isinstance(name, bool) or not isinstance(name, Integral):
            raise InputError(
                f"{label}[{position}] is {name!r}, but a name is text or a whole number. "
                "Drop missing values, and convert the rest with astype(int) or astype(str)."
            )
        names[position] = str(name)
    return names


def number_names(columns: Mapping[str, np.ndarray]) -> tuple[list[str], list[np.ndarray]]:
    """The distinct names in equally long columns, and each column as int32 positions among them."""
    if not all(values.dtype.kind in "iu" for values in columns.values()):
        texts = [name_strings(values, label) for label, values in columns.items()]
        if not all(isinstance(value, Integral) for values in columns.values() for value in values):
            row_of: dict[str, int] = {}
            rows = [row_of.setdefault(name, len(row_of)) for edge in zip(*texts, strict=True) for name in edge]
            return list(row_of), list(np.array(rows, np.int32).reshape(-1, len(columns)).T.copy())
    # int64 beside uint64 would become floats.
    exact = np.result_type(*columns.values()).kind != "f"
    numbers = np.concatenate(list(columns.values()), dtype=None if exact else object)
    distinct, positions = np.unique(numbers, return_inverse=True)
    return [str(number) for number in distinct.tolist()], list(positions.astype(np.int32).reshape(len(columns), -1))


def checked_weights(values: np.ndarray) -> np.ndarray:
    """Weights as float32: zero, or positive and within its range."""
    try:
        if values.dtype.kind in "cmM":
            raise TypeError(f"found {values.dtype}")
        weights = values.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"Weights must be real numbers: {error}.") from error
    bad = ~((weights == 0) | ((weights >= _FLOAT32.tiny) & (weights <= _FLOAT32.max)))
    if bad.any():
        position = int(bad.argmax())
        raise InputError(
            f"weights[{position}] is {weights[position]}, but a weight must be finite and not negative: "
            f"zero, or from {_FLOAT32.tiny:.1e} to {_FLOAT32.max:.1e}."
        )
    return weights.astype(np.float32)
