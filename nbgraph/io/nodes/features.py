"""Reads node features from a file, an array, a sparse matrix or a frame, and orders them as a graph's rows."""

import os
import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from nbgraph.errors import InputError, OptionError, UnknownNameError
from nbgraph.features import Features, Matrix, Sparse, entries, sparse_from
from nbgraph.graph import Graph
from nbgraph.io.nodes.feature_table import Block, feature_columns, read_columns, read_text
from nbgraph.io.nodes.tables import NodeText, is_id_heading, table_in
from nbgraph.io.tabular.binary_files import load_numpy, matrix_entries, naming_arrow_failures
from nbgraph.io.tabular.reading import Place
from nbgraph.io.tabular.streams import format_of, open_stream, shown_name
from nbgraph.io.tabular.table import Table, is_frame
from nbgraph.nodes import UNKNOWN, Nodes, column, name_strings
from nbgraph.system.blocks import row_blocks
from nbgraph.system.budget import big_array, check_resident, in_memory
from nbgraph.system.console import log

_MOST_COLUMNS = 2**31 - 1
_DENSEST_SPARSE = 0.15  # above this share of numbers that are not zero, a dense product is faster
_FORMS = "Give a table with a column of the nodes' names, or a .npy or .npz file."


class _Array(NamedTuple):
    """Features given as a dense or sparse matrix, with the node name of each row if names were given."""

    names: list[str] | None
    matrix: Matrix  # float32, not yet checked for NaN
    shape: tuple[int, int]
    headings: tuple[str, ...] = ()


class _Piece(NamedTuple):
    """Some rows of features, matched with the graph's nodes."""

    rows: np.ndarray  # of the graph; UNKNOWN where it has no such node
    matrix: Matrix
    width: int
    names: list[str] | None
    place: Place
    headings: tuple[str, ...]


def read_features(
    source: Any,
    nodes: Nodes,
    encoding: str = "utf-8",
    order_is_known: bool = True,
    held: Any = False,
    id_column: str | None = None,
    like: Features | None = None,
) -> Features:
    """Read features from a path, an array, a sparse matrix, a (names, array) pair, a mapping or a data frame.

    Rows without names are matched with nodes by number or, if `order_is_known`, by the graph's order. Pass False for a
    graph from a file, whose order the user did not choose. `held` masks the nodes that already have features.
    `like` holds a model's features, with whose columns these are matched: by heading, or else by position.
    """
    is_path = isinstance(source, str | os.PathLike)
    label = shown_name(os.fspath(source)) if is_path else "`features`"
    has_id_column = is_frame(source) and (
        id_column or not hasattr(source, "iloc") or any(is_id_heading(str(name)) for name in source.columns)
    )
    if is_path:
        pieces = _pieces_in_file(os.fspath(source), nodes, encoding, order_is_known, id_column, like)
    elif has_id_column:
        pieces = _pieces(read_columns(label, Table.of_frame(source), nodes, id_column, like), nodes)
    else:
        pieces = iter([_piece(_array_of(source, label, like), nodes, label, order_is_known)])
    given, kept, size = np.zeros(len(nodes), bool), [], 0
    surplus, example = 0, ""
    for piece in pieces:
        if like and piece.width != like.width:
            raise InputError(f"The model was trained on {like.width:,} features a node, and these are {piece.width:,}.")
        _mark_given(piece, given, nodes)
        unknown = np.flatnonzero(piece.rows == UNKNOWN)
        if len(unknown) and not surplus:
            example = piece.names[unknown[0]] if piece.names else str(unknown[0])
        surplus += len(unknown)
        kept.append((piece.rows, piece.matrix))
        size += in_memory(*piece.matrix) if isinstance(piece.matrix, Sparse) else in_memory(piece.matrix)
        check_resident({"the features": 2 * size})
    if not given.any():
        cause = f"No name in {label} is a node: it has {example!r}, and the graph has names like {nodes.names[0]!r}."
        raise InputError(f"{cause} Name their column with --id-column.")
    if surplus:
        log.warning(f"{label}: left out {surplus:,} of its rows that are no node of the graph, such as {example!r}.")
    if missing := len(nodes) - np.count_nonzero(given | held):
        log.warning(
            f"{label} has no features for {missing:,} of the {len(nodes):,} nodes, such as "
            f"{nodes.names[int((given | held).argmin())]!r}. Their vectors come from their neighbours' features."
        )
    headings = like.headings if like and like.headings else piece.headings
    return Features(_assembled(kept, given, piece.width), piece.width, given, headings)


def extended_features(
    old: Features, graph: Graph, old_rows: np.ndarray, source: Any, id_column: str | None, renew: bool
) -> Features:
    """Return the features of a model's graph after new nodes were merged in. `old_rows` has each node's row in the
    model. A node keeps the features that it had, or else takes those in `source`. With `renew`, those come first.
    """
    places, given = np.flatnonzero(old_rows != UNKNOWN), np.zeros(graph.node_count, bool)
    given[places] = old.given
    pieces = [(np.where(old.given, places, UNKNOWN), old.matrix)]
    if source is not None:
        encoding = graph.reading.get("encoding", "utf-8")
        new = read_features(
            source, graph.nodes, encoding, order_is_known=False, held=given, id_column=id_column, like=old
        )
        if renew:
            given &= ~new.given
            pieces = [(np.where(given[places], places, UNKNOWN), old.matrix)]
        pieces.append((np.where(new.given & ~given, np.arange(len(given)), UNKNOWN), new.matrix))
        given |= new.given
    elif len(places) < graph.node_count:
        log.warning("With no --features, the new nodes' vectors come from their neighbours' features.")
    return old._replace(matrix=_assembled(pieces, given, old.width), given=given)


def _pieces_in_file(
    path: str, nodes: Nodes, encoding: str, order_is_known: bool, ids: str | None, like: Features | None
) -> Iterator[_Piece]:
    file = shown_name(path)
    if path != "-" and os.path.isdir(path):  # noqa: PTH112
        raise InputError(f"{file} is a folder. {_FORMS}")
    with open_stream(path) as stream, naming_arrow_failures(file, "a table"):
        if (kind := format_of(file, stream, encoding)) in ("npy", "npz"):
            if ids is not None:
                raise OptionError(f"--id-column does not apply to {file}, which has no columns of names. Leave it out.")
            saved = load_numpy(file, stream.with_seek(), f".{kind}")
            array = _array_of(saved, file) if kind == "npy" else _array_in_archive(saved, file)
            yield _piece(array, nodes, file, order_is_known)
        elif isinstance(table := table_in(kind, file, stream, encoding, nodes), NodeText):
            yield from _pieces(read_text(table, nodes, ids, like), nodes)
        else:
            yield from _pieces(read_columns(file, table, nodes, ids, like), nodes)


def _pieces(blocks: Iterator[Block], nodes: Nodes) -> Iterator[_Piece]:
    for names, numbers, place, headings in blocks:
        yield _Piece(_find(nodes, names), _compact(numbers), numbers.shape[1], names, place, headings)


def _piece(table: _Array, nodes: Nodes, label: str, order_is_known: bool) -> _Piece:
    numbers = table.matrix.values if isinstance(table.matrix, Sparse) else table.matrix
    all_finite = all(np.isfinite(numbers[part]).all() for part in row_blocks(numbers))
    for rows, columns, values in () if all_finite else entries(table.matrix):
        for at in np.flatnonzero(~np.isfinite(values))[:1]:
            cause = f"{label}[{rows[at]}, {columns[at]}] is {values[at]} as a float32, but features must be finite."
            raise InputError(f"{cause} Fill it in, or leave the node out.")
    count, names = table.shape[0], table.names
    rows = _unnamed_rows(count, nodes, label, order_is_known) if names is None else _find(nodes, names)
    return _Piece(rows, table.matrix, table.shape[1], table.names, lambda row: f"{label}[{row}]", table.headings)


def _find(nodes: Nodes, names: list[str]) -> np.ndarray:
    try:
        return nodes.find(names)
    except UnknownNameError as error:
        raise InputError(
            f"{str(error).partition('. Say')[0]}, so its features could be either's. Give the types names of their "
            "own, or in Python give an array in the order of graph.names."
        ) from error


def _unnamed_rows(count: int, nodes: Nodes, label: str, order_is_known: bool) -> np.ndarray:
    """Match `count` rows that have no names with nodes, by number or by order. Raise if the two disagree."""
    names = nodes.names.tolist() if nodes.type_ids is None else [""]
    numbered = all(map(re.compile(r"0|[1-9][0-9]{0,17}").fullmatch, names))
    numbers = np.array(names if numbered else [count], np.int64)
    by_number = numbers.max() < count
    by_order = count == len(nodes) and (order_is_known or (numbered and (np.diff(numbers) > 0).all()))
    if by_order and (not by_number or (np.diff(numbers) > 0).all()):
        return np.arange(count, dtype=np.int32)
    if by_number and not by_order:
        rows = np.full(count, UNKNOWN, np.int32)
        rows[numbers] = np.arange(len(nodes))
        return rows
    if by_order:
        fault = f"could follow the nodes' numbers or the order of graph.names, which starts {names[:3]}"
    elif count == len(nodes):
        fault = "have no names, and the nodes are not numbered from 0"
    else:
        fault = f"have no names, and the graph has {len(nodes):,} nodes"
    raise InputError(
        f"The {count:,} rows of {label} {fault}. Say which node each is: features=(names, array) in Python, "
        "or numpy.savez(FILE, names=names, features=array)."
    )


def _mark_given(piece: _Piece, given: np.ndarray, nodes: Nodes) -> None:
    known = np.flatnonzero(piece.rows != UNKNOWN)
    rows, repeated = piece.rows[known], np.ones(len(known), bool)
    repeated[np.unique(rows, return_index=True)[1]] = False
    for at in np.flatnonzero(repeated | given[rows])[:1]:
        cause = f"{piece.place(known[at])}: {nodes.names[rows[at]]!r} has features already."
        raise InputError(f"{cause} Give each node one row, or name the column of the names with --id-column.")
    given[rows] = True


def _compact(numbers: np.ndarray) -> Matrix:
    if np.count_nonzero(numbers) > _DENSEST_SPARSE * numbers.size:
        return numbers
    rows, columns = np.nonzero(numbers)
    return sparse_from(len(numbers), rows, columns, numbers[rows, columns])


def _assembled(pieces: list[tuple[np.ndarray, Matrix]], given: np.ndarray, width: int) -> Matrix:
    """Combine (node rows, matrix) pieces into one matrix, which is sparse if few of its numbers are nonzero."""

    def placed(rows: np.ndarray, matrix: Matrix) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        for own_rows, columns, values in entries(matrix):
            known = rows[own_rows] != UNKNOWN
            yield rows[own_rows[known]], columns[known], values[known]

    filled = sum(int(_filled_by_row(matrix)[rows != UNKNOWN].sum()) for rows, matrix in pieces)
    if not filled:
        raise InputError("The nodes' features are all zero, so there is nothing to learn from.")
    if filled <= _DENSEST_SPARSE * width * np.count_nonzero(given):
        runs = (run for piece in pieces for run in placed(*piece))
        return sparse_from(len(given), *map(np.concatenate, zip(*runs, strict=True)))
    dense = big_array((len(given), width), np.float32, share=1 / 4)
    for rows, matrix in pieces:
        if isinstance(matrix, Sparse):
            for own_rows, columns, values in placed(rows, matrix):
                dense[own_rows, columns] = values
        else:
            for part in row_blocks(matrix):
                known = rows[part] != UNKNOWN
                dense[rows[part][known]] = matrix[part][known] + np.float32(0)  # -0.0 becomes 0.0, as when sparse
    return dense


def _filled_by_row(matrix: Matrix) -> np.ndarray:
    if isinstance(matrix, Sparse):
        return np.diff(matrix.offsets)
    return np.concatenate([np.count_nonzero(matrix[part], axis=1) for part in row_blocks(matrix)])


def _array_of(source: Any, label: str, like: Features | None = None) -> _Array:
    if isinstance(source, Mapping):
        source = list(source), list(source.values())
    elif hasattr(source, "iloc") and hasattr(source, "columns"):
        source = _parts_of_frame(source)
    if isinstance(source, tuple) and len(source) == 2:
        return _named(_headed(source[1], label, like), source[0], label)
    return _unnamed(source, label)


def _headed(numbers: Any, label: str, like: Features | None) -> _Array:
    """Take an array as it is, and a frame by its headings."""
    if not is_frame(numbers):
        return _unnamed(numbers, label)
    headings = getattr(numbers, "column_names", None) or numbers.columns
    chosen = feature_columns(label, dict(enumerate(map(str, headings))), like)
    return _unnamed(np.asarray(numbers)[:, list(chosen)], label)._replace(headings=tuple(chosen.values()))


def _array_in_archive(saved: dict[str, np.ndarray], file: str) -> _Array:
    """Take the features from a .npz file: a sparse matrix or one array, perhaps with an array of `names`."""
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
        return frame.iloc[:, 0], frame.iloc[:, 1:]
    if type(frame.index).__name__ == "RangeIndex" and frame.index.name is None:
        cause = "The data frame of features does not say which node each row is."
        raise InputError(f"{cause} Use frame.set_index(COLUMN), or give frame.to_numpy() if it has no column of names.")
    return frame.index, frame


def _named(table: _Array, names: Any, label: str) -> _Array:
    names = column(names, f"The names of {label}")
    strings = name_strings(np.strings.decode(names, "utf-8", "replace") if names.dtype.kind == "S" else names, "names")
    if len(strings) != table.shape[0]:
        raise InputError(f"There are {len(strings):,} names for the {table.shape[0]:,} rows of {label}.")
    return table._replace(names=strings)


def _unnamed(source: Any, label: str) -> _Array:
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
    return _Array(None, _floats(array, label), array.shape)


def _sparse(shape: Any, rows: np.ndarray, columns: np.ndarray, values: np.ndarray, label: str) -> _Array:
    _check_shape(tuple(shape), label)
    with np.errstate(over="ignore", invalid="ignore"):
        return _Array(None, sparse_from(shape[0], rows, columns, _floats(values, label)), tuple(shape))


def _check_shape(shape: tuple[int, ...], label: str) -> None:
    if len(shape) != 2 or not 0 < min(shape) <= max(shape) <= _MOST_COLUMNS:
        rule = "Features need a row for each node and a column for each feature"
        raise InputError(f"{rule}, but {label} has shape {shape}.")


def _floats(array: np.ndarray, label: str) -> np.ndarray:
    try:
        has_text = array.dtype == object and any(
            isinstance(v, str) for part in row_blocks(array) for v in array[part].flat
        )
        if has_text or array.dtype.kind not in "biufO":
            raise TypeError("it has text" if has_text else f"it has {array.dtype}")
        with np.errstate(over="ignore"):
            return array.astype(np.float32, copy=False)
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(
            f"Features must be real numbers, but {label} is not ({error}). Fill in missing values, "
            "and drop a column of text or turn it into columns of 0 and 1."
        ) from error
