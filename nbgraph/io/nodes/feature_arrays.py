"""Features that are already numbers: arrays, sparse matrices and data frames, with or without their nodes' names."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from nbgraph.errors import InputError
from nbgraph.features import Matrix, sparse_from
from nbgraph.io.tabular.numpy_files import matrix_entries
from nbgraph.nodes import column, name_strings
from nbgraph.system.blocks import paced

_MOST_COLUMNS = 2**31 - 1


class Table(NamedTuple):
    names: list[str] | None
    matrix: Matrix  # float32, not yet checked for NaN
    shape: tuple[int, int]


def table_of(source: Any, label: str) -> Table:
    if isinstance(source, Mapping):
        source = list(source), list(source.values())
    elif hasattr(source, "iloc") and hasattr(source, "columns"):
        source = _parts_of_frame(source)
    if isinstance(source, tuple) and len(source) == 2:
        return _named(_unnamed(source[1], label), source[0], label)
    return _unnamed(source, label)


def table_in_archive(saved: dict[str, np.ndarray], file: str) -> Table:
    """Read what scipy.sparse.save_npz writes, or one array; either with `names`, as `nbgraph export` writes them."""
    names = saved.pop("names", None)
    saved = {name: array for name, array in saved.items() if name not in ("types", "display_names")}
    if "format" in saved:
        table = _sparse(*matrix_entries(file, saved), file)
    elif len(saved) == 1:
        table = _unnamed(saved.popitem()[1], file)
    else:
        raise InputError(
            f"{file} holds {', '.join(saved) or 'no features'}. Save one array of features, with the nodes' `names` "
            "beside it, or use scipy.sparse.save_npz."
        )
    return table if names is None else _named(table, names, file)


def _parts_of_frame(frame: Any) -> Any:
    """Split off the names: a first column of text, or else the index, unless pandas made that up."""
    if frame.shape[1] and frame.dtypes.iloc[0].kind not in "biufc":
        return frame.iloc[:, 0], frame.iloc[:, 1:].to_numpy()
    if type(frame.index).__name__ == "RangeIndex" and frame.index.name is None:
        cause = "The data frame of features does not say which node each row is."
        raise InputError(f"{cause} Use frame.set_index(COLUMN), or give frame.to_numpy() if it has no column of names.")
    return frame.index, frame.to_numpy()


def _named(table: Table, names: Any, label: str) -> Table:
    names = column(names, f"The names of {label}")
    strings = name_strings(np.strings.decode(names, "utf-8", "replace") if names.dtype.kind == "S" else names, "names")
    if len(strings) != table.shape[0]:
        raise InputError(f"There are {len(strings):,} names for the {table.shape[0]:,} rows of {label}.")
    return table._replace(names=strings)


def _unnamed(source: Any, label: str) -> Table:
    if hasattr(source, "tocoo"):
        entries = source.tocoo()
        _check_shape(entries.shape, label)
        return _sparse(entries.shape, entries.row, entries.col, entries.data, label)
    if np.ma.is_masked(source):
        raise InputError(f"There are masked values in {label}. Fill them first.")
    try:
        array = np.asarray(source)
    except ValueError as error:
        raise InputError(f"The rows of {label} must be equally long.") from error
    _check_shape(array.shape, label)
    return Table(None, _floats(array, label), array.shape)


def _sparse(shape: Any, rows: np.ndarray, columns: np.ndarray, values: np.ndarray, label: str) -> Table:
    _check_shape(tuple(shape), label)
    with np.errstate(over="ignore", invalid="ignore"):
        return Table(None, sparse_from(shape[0], rows, columns, _floats(values, label)), tuple(shape))


def _check_shape(shape: tuple[int, ...], label: str) -> None:
    if len(shape) != 2 or not 0 < min(shape) <= max(shape) <= _MOST_COLUMNS:
        raise InputError(
            f"Features need a row for each node and a column for each feature, but {label} has shape {shape}."
        )


def _floats(array: np.ndarray, label: str) -> np.ndarray:
    try:
        has_text = array.dtype == object and any(isinstance(v, str) for part in paced(array) for v in array[part].flat)
        if has_text or array.dtype.kind not in "biufO":
            raise TypeError("it has text" if has_text else f"it has {array.dtype}")
        with np.errstate(over="ignore"):
            return array.astype(np.float32, copy=False)
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(
            f"Features must be real numbers, but {label} is not ({error}). Fill in missing values, "
            "and drop a column of text or turn it into columns of 0 and 1."
        ) from error
