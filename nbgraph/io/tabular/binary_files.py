"""Opens the formats that a library parses: Parquet, Feather and JSON lines (pyarrow), NumPy's files, and workbooks."""

import csv
import io
import sys
import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from tokenize import TokenError
from typing import Any, BinaryIO

import numpy as np

from nbgraph.errors import InputError, OptionError, require, suggest
from nbgraph.io.tabular.rows import Text
from nbgraph.io.tabular.sample import SAMPLE_ROWS, Content, listed
from nbgraph.io.tabular.streams import Stream
from nbgraph.io.tabular.table import Table

ARROW_FORMATS = {"parquet": "Parquet", "feather": "Feather", "arrow": "an Arrow stream", "jsonl": "JSON lines"}
_FEW_WORDS_BYTES = 3  # a Parquet column of text with more bytes a row is too varied to hold relations


def arrow_table(kind: str, stream: Stream) -> Table:
    module = _module({"arrow": "ipc", "jsonl": "json"}.get(kind, kind), kind)
    if kind == "parquet":
        file = module.ParquetFile(stream.with_seek())
        return _lazy(file.schema_arrow, file.metadata.num_rows, file.metadata, file.iter_batches)
    if kind == "jsonl":
        table = _json_lines(module, stream.read())
    else:
        table = module.read_table(stream.with_seek()) if kind == "feather" else module.open_stream(stream).read_all()
    return Table.of_frame(table.flatten())  # so that {"start": {"id": 1}} has a column start.id


def parquet_folder(folder: Path, parts: Sequence[Path], keys: Sequence[str]) -> Table:
    """Open Parquet parts as one table. Hive's partition `keys` become columns of text, so that 007 is not 7."""
    arrow, dataset = require("pyarrow", "pyarrow", "Reading Parquet"), _module("dataset", "parquet")
    hive = dataset.partitioning(arrow.schema(dict.fromkeys(keys, arrow.string())), flavor="hive")
    files = [part.as_posix() for part in parts]
    whole = dataset.dataset(files, format="parquet", partitioning=hive, partition_base_dir=folder.as_posix())

    def batches(size: int, columns: list[str]) -> Any:
        if size == SAMPLE_ROWS:
            return whole.head(size, columns=columns).combine_chunks().to_batches()
        return whole.to_batches(columns=columns, batch_size=size, batch_readahead=1, fragment_readahead=1)

    return _lazy(whole.schema, whole.count_rows(), next(whole.get_fragments()).metadata, batches)


@contextmanager
def naming_arrow_failures(file: str, what: str) -> Iterator[None]:
    """Turn pyarrow's exceptions into an InputError that names the file."""
    try:
        yield
    except Exception as error:
        if isinstance(error, getattr(sys.modules.get("pyarrow"), "ArrowException", ())):
            raise InputError(f"{file} is damaged, or is not {what} with names and numbers: {error}") from error
        raise


def _module(name: str, kind: str) -> Any:
    return require(f"pyarrow.{name}", "pyarrow", f"Reading {ARROW_FORMATS[kind]}")


def _lazy(schema: Any, height: int, metadata: Any, batches: Any) -> Table:
    """Make a table of which only the columns that are asked for are read."""
    group = metadata.row_group(0) if metadata.num_row_groups else None
    chunks = [group.column(at) for at in range(group.num_columns)] if group else []
    most = _FEW_WORDS_BYTES * group.num_rows + 10_000 if group else 0
    large = {chunk.path_in_schema for chunk in chunks if chunk.total_uncompressed_size > most}
    declared = {at: content for at, each in enumerate(schema) if (content := _declared(each.type, each.name in large))}

    def parts(columns: Sequence[int], size: int) -> Iterator[list[Any]]:
        names = [schema.names[at] for at in columns]
        return ([batch[name] for name in names] for batch in batches(size, columns=names) if len(batch))

    return Table(schema.names, len(schema), height, parts, declared)


def _declared(kind: Any, is_large: bool) -> Content | None:
    if "string" in (name := str(kind)) and not kind.num_fields:
        return Content.TEXT if is_large else None
    return Content.WHOLE if name.startswith(("int", "uint", "half", "float", "double", "decimal")) else Content.NOTHING


def _json_lines(json: Any, data: bytes) -> Any:
    arrow, data = sys.modules["pyarrow"], data.removeprefix(b"\xef\xbb\xbf")
    table = json.read_json(arrow.BufferReader(data))
    if dated := [each.name for each in table.schema if arrow.types.is_timestamp(each.type)]:  # a name stays as written
        as_text = json.ParseOptions(explicit_schema=arrow.schema(dict.fromkeys(dated, arrow.string())))
        table = json.read_json(arrow.BufferReader(data), parse_options=as_text).select(table.column_names)
    return table


def load_numpy(file: str, stream: BinaryIO, suffix: str, only: tuple[str, ...] = ()) -> Any:
    """Load the array in a .npy file, or a dictionary of those in a .npz file. Nothing is unpickled."""
    try:
        if suffix == ".npy":
            return np.lib.format.read_array(stream)
        with np.lib.npyio.NpzFile(stream) as archive:
            return {name: archive[name] for name in archive if name in only or not only}
    except (MemoryError, OverflowError) as error:  # NumPy allocates what a header promises, before it reads
        cause = f"{file} is damaged, or too large: its header promises more numbers than the memory holds"
        raise InputError(f"{cause} ({error}).") from error
    except (ValueError, EOFError, TokenError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{file} is damaged, or is no {suffix} file of numbers or text: {error}.") from error


def matrix_entries(file: str, saved: Mapping[str, np.ndarray]) -> tuple[list[int], np.ndarray, np.ndarray, np.ndarray]:
    """Return the shape of a matrix from scipy.sparse.save_npz, and its entries' rows, columns and values."""
    if not {"format", "shape", "data"} <= saved.keys():
        raise InputError(f"{file} holds {', '.join(saved)}, not a matrix from scipy.sparse.save_npz.")
    layout, shape, data = str(saved["format"].astype(str)), saved["shape"].tolist(), saved["data"]
    if layout not in ("csr", "csc", "coo"):
        raise InputError(f"{file} holds a {layout} matrix. Save matrix.tocsr() instead.")
    try:
        if layout == "coo":
            ends = list(saved["coords"]) if "coords" in saved else [saved["row"], saved["col"]]
        else:
            counts = np.diff(saved["indptr"])
            if counts.sum() != len(data):
                raise ValueError("its pointers do not match its entries")
            ends = [np.repeat(np.arange(len(counts)), counts), saved["indices"]][:: 1 if layout == "csr" else -1]
        rows, columns = ends
        for end, size in zip(ends, shape, strict=True):
            if end.shape != data.shape or end.min(initial=0) < 0 or end.max(initial=-1) >= size:
                raise ValueError("its entries do not fit its shape")
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"{file} is damaged, or is not a two-dimensional matrix: {error}.") from error
    return shape, rows, columns, data


def sheet_as_text(file: str, stream: Stream, asked: str | None, usual: tuple[str, ...]) -> tuple[str, Text]:
    """Return a sheet's name and its cells as CSV text, so that the text reader can find titles and comments. Of several
    sheets, take the one `asked` for, or else the one whose name is in `usual`.
    """
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        book = CalamineWorkbook.from_filelike(stream.with_seek())
        sheets = {name: book.get_sheet_by_name(name) for name in book.sheet_names if asked in (None, name)}
    except CalamineError as error:
        raise InputError(f"{file} is damaged, or is no workbook that can be read: {error}") from error
    if not sheets:
        known = f"It has {listed(book.sheet_names)}.{suggest(asked or '', book.sheet_names)}"
        raise OptionError(f"--sheet {asked} names no sheet of {file}. {known}")
    filled = [name for name, sheet in sheets.items() if sheet.start is not None] or list(sheets)[:1]
    name, *others = [name for name in filled if name.casefold() in usual] or filled
    if others:
        cure = f"Name one, as in --sheet {name!r}" if "edges" in usual else f"Call the one to read {usual[0]!r}"
        raise InputError(f"{file} has several sheets: {listed(filled)}. {cure}.")
    text, (_, left) = io.StringIO(), sheets[name].start or (0, 0)
    csv.writer(text).writerows(map(_cell, row[left:]) for row in sheets[name].to_python(skip_empty_area=False))
    return name, Text(file, io.BytesIO(text.getvalue().encode()), "utf-8", ",")


def _cell(value: Any) -> Any:
    return int(value) if isinstance(value, float) and value.is_integer() else value  # a sheet has only floats
