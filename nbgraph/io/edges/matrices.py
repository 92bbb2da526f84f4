"""Reads edges from Matrix Market files and NumPy's files: an array of edges, an `edge_index`, or a SciPy matrix."""

import re
from collections.abc import Iterator, Mapping

import numpy as np

from nbgraph.errors import InputError
from nbgraph.graph import is_symmetric
from nbgraph.io.edges.batches import Batch, numbered_edges, numbered_nodes, weights_from
from nbgraph.io.edges.edge_lists import read_table
from nbgraph.io.tabular.binary_files import load_numpy, matrix_entries
from nbgraph.io.tabular.headers import named_roles
from nbgraph.io.tabular.kernels import SPACE, Syntax
from nbgraph.io.tabular.reading import NAME_OPTIONS, NONE, TEXT_OPTIONS, Reading
from nbgraph.io.tabular.rows import DecimalMarks, Rows, Text
from nbgraph.io.tabular.streams import Stream
from nbgraph.io.tabular.table import Table

_BANNER = re.compile(rb"%+MatrixMarket\s+matrix\s+(\w+)\s+(\w+)\s+([\w-]+)", re.IGNORECASE)
_ENTRY_WIDTHS = {"pattern": 2, "complex": 4}
_WIDEST = 4  # the most columns in an array with an edge a row


def read_mtx(reading: Reading, text: Text) -> Iterator[Batch]:
    reading.refuse_options("in Matrix Market format", *NAME_OPTIONS, "header", "delimiter", "comment")
    values, symmetric = _banner(reading, text)
    width, decimals = _ENTRY_WIDTHS.get(values, 3), DecimalMarks()
    shape, promised, count, signed = None, 0, 0, reading.drops_negatives
    for chunk in text.rows(Syntax(SPACE, ord("%"))):
        rows = chunk.where(~chunk.comments)
        if shape is None and len(rows):
            *shape, promised = _size_line(rows)
            yield from _nodes(reading, shape, 1, symmetric)
            reading.may_be_symmetric = not symmetric and shape[0] == shape[1] and not reading.needs_both_triangles
            rows = rows.where(rows.lines > rows.lines[0])
        if shape is None:
            continue
        if (wrong := rows.widths != width).any():
            raise InputError(f"{rows.place(int(wrong.argmax()))}: each entry of a {values} matrix has {width} fields.")
        count += len(rows)
        if width == 3 and not reading.weighted:
            rows = rows.where(rows.column(2).numbers()[0] != 0)  # a stored zero is no edge
        sources, targets = (_indices(rows, axis, shape[axis]) for axis in (0, 1))
        entries = weights_from(rows.column(2), rows.place, decimals, signed) if reading.weighted else None
        yield from numbered_edges(sources, targets, entries)
        if symmetric and reading.needs_both_triangles:
            apart = sources != targets
            yield from numbered_edges(targets[apart], sources[apart], None if entries is None else entries[apart])
    decimals.finish()
    if count != promised:
        fault = f"it promises {promised:,} entries, but has {count:,}"
        raise InputError(f"{reading.file} is truncated or damaged: {fault}.")


def _banner(reading: Reading, text: Text) -> tuple[str, bool]:
    """Return the kind of the values, and whether only one triangle is stored."""
    banner = _BANNER.match(text.start)
    if not banner:
        cause = f"{reading.file}, line 1: Matrix Market starts like '%%MatrixMarket matrix coordinate real general'."
        raise InputError(f"{cause} For a plain list of edges, pass --input-format edgelist.")
    layout, values, symmetry = (word.decode().lower() for word in banner.groups())
    if layout != "coordinate":
        raise InputError(f"{reading.file} holds a dense matrix. Save it as a sparse one, in coordinate format.")
    if values == "pattern" or reading.options.weight_column != "3":
        reading.refuse_options("in Matrix Market format", "weight_column")
    reading.weighted = values != "pattern" and reading.options.weight_column != NONE
    if reading.weighted and (values == "complex" or symmetry == "skew-symmetric"):
        cause = f"{reading.file}: the entries of a {values} {symmetry} matrix are no weights."
        raise InputError(f"{cause} Pass --weight-column none.")
    reading.how.append(f"Matrix Market, {values} {symmetry}")
    return values, symmetry != "general"


def _size_line(rows: Rows) -> list[int]:
    cells = rows.cells(0)
    if len(cells) != 3 or not all(cell.isdecimal() and len(cell) < 20 for cell in cells):
        raise InputError(f"{rows.place(0)}: expected the counts of rows, columns and entries.")
    return list(map(int, cells))


def _indices(rows: Rows, axis: int, count: int) -> np.ndarray:
    fields = rows.column(axis)
    values = fields.numbers()[0]
    good = (values >= 1) & (values <= count) & (values == np.floor(values))
    if not good.all():
        row = int(good.argmin())
        place, written = rows.place(row), fields[row]
        raise InputError(f"{place}: {written!r} is not an index from 1 to {count:,}, as the size line says.")
    return values.astype(np.int64)


def _nodes(reading: Reading, shape: list[int], first: int, symmetric: bool) -> Iterator[Batch]:
    """Yield a node for every row or column, numbered from `first`. A matrix that is not square is bipartite."""
    reading.end_names = ("row", "column")
    reading.bipartite = shape[0] != shape[1]
    reading.folded = symmetric and not reading.needs_both_triangles
    reading.directed = not (symmetric or reading.given.get("bipartite", reading.bipartite))
    return numbered_nodes(reading.file, first, max(shape))


def read_numpy(kind: str, reading: Reading, stream: Stream) -> Iterator[Batch]:
    saved = load_numpy(reading.file, stream.with_seek(), f".{kind}")
    if kind == "npy":
        return _read_array(reading, saved)
    if {"format", "shape", "data"} <= saved.keys():
        return _read_saved_matrix(reading, saved)
    if "edge_index" in saved:
        return _read_edge_index(reading, saved)
    if len(saved) == 1 or "edges" in saved:
        return _read_array(reading, saved.get("edges", next(iter(saved.values()))))
    if (source := named_roles(list(saved)).get("source")) is None:
        arrays = ", ".join(saved) or "nothing"
        cause = f"{reading.file} holds {arrays}, but no edge_index, source and target, or matrix."
        raise InputError(f"{cause} Save the edges under such names, or use scipy.sparse.save_npz.")
    return _read_columns(reading, saved, list(saved.values())[source].size)


def _read_saved_matrix(reading: Reading, saved: Mapping[str, np.ndarray]) -> Iterator[Batch]:
    reading.refuse_options("a SciPy matrix", *NAME_OPTIONS, "weight_column", *TEXT_OPTIONS)
    reading.how.append("SciPy sparse matrix")
    shape, rows, columns, data = matrix_entries(reading.file, saved)
    next(numbered_nodes(reading.file, 0, max(shape)), None)  # refuses too many, before an array is made for them
    symmetric = shape[0] == shape[1] and is_symmetric(shape[0], rows, columns, data)
    reading.weighted = reading.options.weight_column != NONE and not ((data == 1) | (data == 0)).all()
    yield from _nodes(reading, shape, 0, symmetric)
    kept = data != 0
    if symmetric and not reading.needs_both_triangles:
        kept &= rows <= columns
    rows, columns, data = rows[kept], columns[kept], data[kept]
    if reading.weighted:
        signed = reading.drops_negatives
        data = weights_from(data, lambda at: f"{reading.file}, entry ({rows[at]}, {columns[at]})", None, signed)
    yield from numbered_edges(rows, columns, data if reading.weighted else None)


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
    table = Table.of_columns(list(columns), list(columns.values()))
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
    return read_table(reading, Table.of_columns(header, columns), what)
