"""NumPy's files, and an array with an edge a row."""

import zipfile
import zlib
from collections.abc import Iterator
from tokenize import TokenError
from typing import Any, BinaryIO

import numpy as np

from nbgraph.errors import InputError
from nbgraph.io.edges.batches import BATCH_EDGES, Batch
from nbgraph.io.edges.weights import WeightParser, checked
from nbgraph.io.tabular.columns import SAMPLE_ROWS, Sample, choose_columns
from nbgraph.io.tabular.fields import Fields
from nbgraph.io.tabular.reading import TEXT_OPTIONS, Place, Reading, row_place

_WIDEST = 4


def load_numpy(file: str, stream: BinaryIO, suffix: str, only: tuple[str, ...] = ()) -> Any:
    """Load the array in a .npy file, or a dictionary of those in a .npz file."""
    try:
        if suffix == ".npy":
            return np.lib.format.read_array(stream)
        with np.lib.npyio.NpzFile(stream) as archive:
            if not all(name.endswith(".npy") for name in archive.zip.namelist()):  # type: ignore[union-attr]
                raise InputError(f"{file} is a zip archive or a workbook. Unpack it, or save the sheet as CSV.")
            return {name: archive[name] for name in archive if name in only or not only}
    except InputError:
        raise
    except (MemoryError, OverflowError) as error:  # NumPy allocates what a header promises, before it reads
        cause = f"{file} is damaged, or too large: its header promises more numbers than the memory holds"
        raise InputError(f"{cause} ({error}).") from error
    except (ValueError, EOFError, TokenError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{file} is damaged, or is no {suffix} file of numbers or text: {error}.") from error


def read_npy(reading: Reading, stream: BinaryIO) -> Iterator[Batch]:
    reading.refuse_options("a NumPy array", *TEXT_OPTIONS)
    header, arrays = _columns(reading, load_numpy(reading.file, stream, ".npy"))
    rows = list(zip(*(map(_shown, array[:SAMPLE_ROWS].tolist()) for array in arrays), strict=True))
    if not rows:
        return
    columns, parser = choose_columns(reading, Sample(header, rows, len(arrays))), WeightParser()
    for start in range(0, len(arrays[0]), BATCH_EDGES):
        part, place = [array[start : start + BATCH_EDGES] for array in arrays], row_place(reading.file, start)
        batch = Batch(_names(part[columns.source], place).interleave(_names(part[columns.target], place)))
        if columns.weight is not None:
            values = part[columns.weight]
            textual = values.dtype.kind == "U"
            weights = parser.parse(Fields.from_strings(values), place) if textual else checked(values, place)
            batch = batch._replace(weights=weights)
        if columns.relation is not None:
            batch = batch._replace(relations=_names(part[columns.relation], place))
        yield batch
    parser.finish(semicolons=False)


def _columns(reading: Reading, array: np.ndarray) -> tuple[tuple[str, ...] | None, list[np.ndarray]]:
    if array.ndim == 1 and array.dtype.names:
        reading.how.append("NumPy records")
        return array.dtype.names, [array[name] for name in array.dtype.names]
    if array.ndim == 2 and array.shape[0] == 2 and array.shape[1] > 2:
        reading.how.append("NumPy array with an edge a column")
        return None, list(array)
    square = array.ndim == 2 and array.shape[0] == array.shape[1] > 2 and array.dtype.kind in "biuf"
    if array.ndim != 2 or not 2 <= array.shape[1] <= _WIDEST or (square and np.isin(array, (0, 1)).all()):
        raise InputError(
            f"{reading.file} holds an array of shape {array.shape}, but a list of edges has shape (edges, 2 to "
            f"{_WIDEST}) or (2, edges). Save an adjacency matrix with scipy.sparse.save_npz."
        )
    reading.how.append("NumPy array with an edge a row")
    return None, list(array.T)


def _shown(value: Any) -> str:
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def _names(values: np.ndarray, place: Place) -> Fields:
    """Return the values as names. Whole floats pass, since an array that also holds weights has no integers."""
    if values.dtype.kind == "f":
        exact = (values == np.floor(values)) & (np.abs(values) < 2 ** (np.finfo(values.dtype).nmant + 1))
        if not exact.all():
            row = int(exact.argmin())
            cause = f"{place(row)}: {values[row]} is no whole number that {values.dtype} holds exactly."
            raise InputError(f"{cause} Save integers.")
        values = values.astype(np.int64)
    if values.dtype.kind in "iu":
        return Fields.from_integers(values)
    if values.dtype.kind not in "SU":
        raise InputError(f"{place(0)}: a name is text or a whole number, not {values.dtype}.")
    try:
        names = Fields.from_strings(np.strings.decode(values, "utf-8") if values.dtype.kind == "S" else values)
    except UnicodeError as error:
        raise InputError(f"{place(0)} or below: a name is not valid UTF-8 ({error}).") from error
    return names.filled(place)
