"""Reads node features from a file, an array, a sparse matrix or a frame, and orders them as a graph's rows."""

import os
import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from nbgraph.errors import InputError, OptionError, UnknownNameError
from nbgraph.features import Features, Matrix, Sparse, entries, sparse_from
from nbgraph.io.nodes.feature_table import Block, feature_columns, read_columns, read_text
from nbgraph.io.nodes.tables import NodeText, is_id_heading, table_in
from nbgraph.io.tabular.binary_files import load_numpy, matrix_entries, naming_arrow_failures
from nbgraph.io.tabular.headers import is_thing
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


class Piece(NamedTuple):
    """Some rows of features, and whatever says which nodes they are."""

    matrix: Matrix  # float32
    height: int
    width: int
    place: Place
    names: list[str] | None = None
    headings: tuple[str, ...] = ()
    id_heading: str = ""  # of the column of names, which may name their type
    types: list[str] | None = None

    def repeat_error(self, row: int, name: str) -> InputError:
        cause = f"{self.place(row)}: {name!r} has features already."
        return InputError(f"{cause} Give each node one row, or name the column of the names with --id-column.")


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
    label, given, kept = label_of(source), np.zeros(len(nodes), bool), []
    surplus, example = 0, ""
    for piece in pieces_of(source, nodes, encoding, id_column, like):
        names = piece.names
        rows = unnamed_rows(piece.height, nodes, label, order_is_known) if names is None else _find(nodes, names)
        _mark_given(piece, rows, given, nodes)
        unknown = np.flatnonzero(rows == UNKNOWN)
        if len(unknown) and not surplus:
            example = names[unknown[0]] if names else str(unknown[0])
        surplus += len(unknown)
        kept.append((rows, piece.matrix))
    if not given.any():
        raise no_node_error(label, example, nodes)
    if surplus:
        log.warning(f"{label}: left out {surplus:,} of its rows that are no node of the graph, such as {example!r}.")
    if missing := len(nodes) - np.count_nonzero(given | held):
        log.warning(
            f"{label} has no features for {missing:,} of the {len(nodes):,} nodes, such as "
            f"{nodes.names[int((given | held).argmin())]!r}. Their vectors come from their neighbours' features."
        )
    headings = like.headings if like and like.headings else piece.headings
    return Features(assembled(kept, given, piece.width), piece.width, given, headings)


def label_of(source: Any) -> str:
    return shown_name(os.fspath(source)) if isinstance(source, str | os.PathLike) else "`features`"


def no_node_error(label: str, example: str, nodes: Nodes) -> InputError:
    cause = f"No name in {label} is a node: it has {example!r}, and the graph has names like {nodes.names[0]!r}."
    return InputError(f"{cause} Name their column with --id-column.")


def extended_features(old: Features, old_rows: np.ndarray, new: Features | None, renew: bool) -> Features:
    """Return the features of a model's graph after new nodes were merged in. `old_rows` has each node's row in the
    model. A node keeps the features that it had, or else takes the `new` ones. With `renew`, those come first.
    """
    places, given = np.flatnonzero(old_rows != UNKNOWN), np.zeros(len(old_rows), bool)
    given[places] = old.given & ~new.given[places] if new and renew else old.given
    pieces = [(np.where(given[places], places, UNKNOWN), old.matrix)]
    if new:
        pieces.append((np.where(new.given & ~given, np.arange(len(given)), UNKNOWN), new.matrix))
        given |= new.given
    return old._replace(matrix=assembled(pieces, given, old.width), given=given)


def pieces_of(source: Any, nodes: Nodes, encoding: str, ids: str | None, like: Features | None) -> Iterator[Piece]:
    """Yield the rows of any source that `read_features` takes, for a caller that keeps them all."""
    label, size = label_of(source), 0
    has_id_column = is_frame(source) and (
        ids or not hasattr(source, "iloc") or any(is_id_heading(str(name)) for name in source.columns)
    )
    if isinstance(source, str | os.PathLike):
        pieces = _pieces_in_file(os.fspath(source), nodes, encoding, ids, like)
    elif has_id_column:
        pieces = _pieces(read_columns(label, Table.of_frame(source), nodes, ids, like))
    else:
        pieces = iter([_checked(_array_of(source, label, like), label)])
    for piece in pieces:
        if like and piece.width != like.width:
            raise InputError(f"The model was trained on {like.width:,} features a node, and these are {piece.width:,}.")
        size += in_memory(*piece.matrix) if isinstance(piece.matrix, Sparse) else in_memory(piece.matrix)
        check_resident({"the features": 2 * size})
        yield piece


def _pieces_in_file(path: str, nodes: Nodes, encoding: str, ids: str | None, like: Features | None) -> Iterator[Piece]:
    file = shown_name(path)
    if path != "-" and os.path.isdir(path):  # noqa: PTH112
        raise InputError(f"{file} is a folder. {_FORMS}")
    with open_stream(path) as stream, naming_arrow_failures(file, "a table"):
        if (kind := format_of(file, stream, encoding)) in ("npy", "npz"):
            if ids is not None:
                raise OptionError(f"--id-column does not apply to {file}, which has no columns of names. Leave it out.")
            saved = load_numpy(file, stream.with_seek(), f".{kind}")
            yield _checked(_array_of(saved, file) if kind == "npy" else _array_in_archive(saved, file), file)
        elif isinstance(table := table_in(kind, file, stream, encoding, nodes), NodeText):
            yield from _pieces(read_text(table, nodes, ids, like))
        else:
            yield from _pieces(read_columns(file, table, nodes, ids, like))


def _pieces(blocks: Iterator[Block]) -> Iterator[Piece]:
    for names, numbers, place, headings, id_heading in blocks:
        yield Piece(_compact(numbers), len(numbers), numbers.shape[1], place, names, headings, id_heading)


def _checked(table: Piece, label: str) -> Piece:
    numbers = table.matrix.values if isinstance(table.matrix, Sparse) else table.matrix
    all_finite = all(np.isfinite(numbers[part]).all() for part in row_blocks(numbers))
    for rows, columns, values in () if all_finite else entries(table.matrix):
        for at in np.flatnonzero(~np.isfinite(values))[:1]:
            cause = f"{label}[{rows[at]}, {columns[at]}] is {values[at]} as a float32, but features must be finite."
            raise InputError(f"{cause} Fill it in, or leave the node out.")
    return table


def _find(nodes: Nodes, names: list[str]) -> np.ndarray:
    try:
        return nodes.find(names)
    except UnknownNameError as error:
        raise InputError(
            f"{str(error).partition('. Say')[0]}, so its features could be either's. Give the types names of their "
            "own, or in Python give an array in the order of graph.names."
        ) from error


def unnamed_rows(count: int, nodes: Nodes, label: str, order_is_known: bool) -> np.ndarray:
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


def _mark_given(piece: Piece, rows: np.ndarray, given: np.ndarray, nodes: Nodes) -> None:
    known = np.flatnonzero(rows != UNKNOWN)
    rows, repeated = rows[known], np.ones(len(known), bool)
    repeated[np.unique(rows, return_index=True)[1]] = False
    for at in np.flatnonzero(repeated | given[rows])[:1]:
        raise piece.repeat_error(known[at], nodes.names[rows[at]])
    given[rows] = True


def _compact(numbers: np.ndarray) -> Matrix:
    if np.count_nonzero(numbers) > _DENSEST_SPARSE * numbers.size:
        return numbers
    rows, columns = np.nonzero(numbers)
    return sparse_from(len(numbers), rows, columns, numbers[rows, columns])


def assembled(pieces: list[tuple[np.ndarray, Matrix]], given: np.ndarray, width: int, share: float = 1 / 4) -> Matrix:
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
    dense = big_array((len(given), width), np.float32, share)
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


def _array_of(source: Any, label: str, like: Features | None = None) -> Piece:
    if isinstance(source, Mapping):
        source = list(source), list(source.values())
    elif hasattr(source, "iloc") and hasattr(source, "columns"):
        source = _parts_of_frame(source)
    if isinstance(source, tuple) and len(source) == 2:
        return _named(_headed(source[1], label, like), source[0], label)
    return _unnamed(source, label)


def _headed(numbers: Any, label: str, like: Features | None) -> Piece:
    """Take an array as it is, and a frame by its headings."""
    if not is_frame(numbers):
        return _unnamed(numbers, label)
    headings = getattr(numbers, "column_names", None) or numbers.columns
    chosen = feature_columns(label, dict(enumerate(map(str, headings))), like)
    return _unnamed(np.asarray(numbers)[:, list(chosen)], label)._replace(headings=tuple(chosen.values()))


def _array_in_archive(saved: dict[str, np.ndarray], file: str) -> Piece:
    """Take the features from a .npz file: a sparse matrix or one array, perhaps with an array of `names`."""
    names, types, _ = (saved.pop(name, None) for name in ("names", "types", "display_names"))
    if "format" in saved:
        table = _sparse(*matrix_entries(file, saved), file)
    elif len(saved) == 1:
        table = _unnamed(saved.popitem()[1], file)
    else:
        raise InputError(
            f"{file} holds {', '.join(saved) or 'no features'}. Save one array of features, with the nodes' `names` "
            "beside it, or use scipy.sparse.save_npz."
        )
    return table if names is None else _named(table, names, file, types)


def _parts_of_frame(frame: Any) -> Any:
    """Split off the names: a first column of text, or else the index, or if pandas made that up, a column of ids."""
    has_no_index = type(frame.index).__name__ == "RangeIndex" and frame.index.name is None
    if frame.shape[1] and (
        frame.dtypes.iloc[0].kind not in "biufc" or (has_no_index and is_thing(str(frame.columns[0])))
    ):
        return frame.iloc[:, 0], frame.iloc[:, 1:]
    if has_no_index:
        cause = "The data frame of features does not say which node each row is."
        raise InputError(f"{cause} Use frame.set_index(COLUMN), or give frame.to_numpy() if it has no column of names.")
    return frame.index, frame


def _named(table: Piece, names: Any, label: str, types: Any = None) -> Piece:
    """Add the rows' names, which may be (type, name) pairs."""
    heading = str(getattr(names, "name", None) or "")  # of a pandas index or column
    if isinstance(names, list) and names and all(isinstance(name, tuple) and len(name) == 2 for name in names):
        types, names = zip(*names, strict=True)

    def strings(values: Any, what: str) -> list[str]:
        values = column(values, f"The {what} of {label}")
        if len(values) != table.height:
            raise InputError(f"There are {len(values):,} {what} for the {table.height:,} rows of {label}.")
        return name_strings(np.strings.decode(values, "utf-8", "replace") if values.dtype.kind == "S" else values, what)

    types = None if types is None else strings(types, "types")
    return table._replace(names=strings(names, "names"), id_heading=heading, types=types)


def _unnamed(source: Any, label: str) -> Piece:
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
    return _whole(_floats(array, label), array.shape, label)


def _sparse(shape: Any, rows: np.ndarray, columns: np.ndarray, values: np.ndarray, label: str) -> Piece:
    _check_shape(tuple(shape), label)
    with np.errstate(over="ignore", invalid="ignore"):
        return _whole(sparse_from(shape[0], rows, columns, _floats(values, label)), shape, label)


def _whole(matrix: Matrix, shape: Any, label: str) -> Piece:
    return Piece(matrix, int(shape[0]), int(shape[1]), lambda row: f"{label}[{row}]")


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
