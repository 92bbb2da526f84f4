"""NumPy's files: an array with an edge a row, an `edge_index`, or a sparse matrix."""

from collections.abc import Iterator

import numpy as np

from nbgraph.errors import InputError
from nbgraph.io.edges.batches import Batch, numbered_nodes
from nbgraph.io.edges.matrices import read_saved_matrix
from nbgraph.io.edges.tables import read_table
from nbgraph.io.tabular.headers import named_roles
from nbgraph.io.tabular.numpy_files import load_numpy
from nbgraph.io.tabular.reading import Reading
from nbgraph.io.tabular.streams import Stream
from nbgraph.io.tabular.table import Table

_WIDEST = 4


def read_npy(reading: Reading, stream: Stream) -> Iterator[Batch]:
    return _read_array(reading, load_numpy(reading.file, stream.with_seek(), ".npy"))


def read_npz(reading: Reading, stream: Stream) -> Iterator[Batch]:
    saved = load_numpy(reading.file, stream.with_seek(), ".npz")
    if {"format", "shape", "data"} <= saved.keys():
        return read_saved_matrix(reading, saved)
    if "edge_index" in saved:
        return _read_edge_index(reading, saved)
    if len(saved) == 1 or "edges" in saved:
        return _read_array(reading, saved.get("edges", next(iter(saved.values()))))
    if (source := named_roles(list(saved)).get("source")) is None:
        cause = (
            f"{reading.file} holds {', '.join(saved) or 'nothing'}, but no edge_index, source and target, or matrix."
        )
        raise InputError(f"{cause} Save the edges under such names, or use scipy.sparse.save_npz.")
    return _read_columns(reading, saved, list(saved.values())[source].size)


def _read_edge_index(reading: Reading, saved: dict[str, np.ndarray]) -> Iterator[Batch]:
    """Read the arrays of a graph of PyTorch Geometric."""
    index = saved.pop("edge_index")
    if index.ndim != 2 or 2 not in index.shape:
        raise InputError(f"{reading.file} has an edge_index of shape {index.shape}, not (2, edges).")
    index, count = index if len(index) == 2 else index.T, np.sum(saved.get("num_nodes", len(saved.get("x", ()))))
    yield from numbered_nodes(reading.file, 0, int(count))
    own = {name: values.squeeze() for name, values in saved.items() if name.startswith(("edge", "weight", "rel"))}
    yield from _read_columns(reading, {"source": index[0], "target": index[1], **own}, index.shape[1])


def _read_columns(reading: Reading, saved: dict[str, np.ndarray], edges: int) -> Iterator[Batch]:
    columns = {name: values for name, values in saved.items() if values.shape == (edges,)}
    for role, at in named_roles(list(saved)).items():
        if (name := list(saved)[at]) not in columns:
            raise InputError(f"{reading.file} has {edges:,} edges, but its {role}s have shape {saved[name].shape}.")
    table = Table.of_columns(list(columns), list(columns.values()), whole_floats_are_names=True)
    return read_table(reading, table, "NumPy arrays")


def _read_array(reading: Reading, array: np.ndarray) -> Iterator[Batch]:
    header, square = array.dtype.names, array.ndim == 2 and len(array) == array.shape[1] > 2
    if array.ndim == 1 and header:
        what, columns = "NumPy records", [array[name] for name in header]
    elif array.ndim == 2 and len(array) == 2 and array.shape[1] > 2:
        what, columns = "a NumPy array with an edge a column", list(array)
    elif array.ndim == 2 and 2 <= array.shape[1] <= _WIDEST and not (square and np.isin(array, (0, 1)).all()):
        what, columns = "a NumPy array with an edge a row", list(array.T)
    else:
        raise InputError(
            f"{reading.file} holds an array of shape {array.shape}, but a list of edges has shape (edges, 2 to "
            f"{_WIDEST}) or (2, edges). Save an adjacency matrix with scipy.sparse.save_npz."
        )
    return read_table(reading, Table.of_columns(header, columns, whole_floats_are_names=True), what)
