"""The formats that pyarrow reads: Parquet, Feather and JSON lines."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from nbgraph.errors import InputError, require
from nbgraph.io.tabular.sample import SAMPLE_ROWS, Look
from nbgraph.io.tabular.streams import Stream
from nbgraph.io.tabular.table import Table

ARROW_FORMATS = {"parquet": "Parquet", "feather": "Feather", "arrow": "an Arrow stream", "jsonl": "JSON lines"}
_FEW_WORDS_BYTES = 3  # a row, at most, in a Parquet column that may be the relation


def arrow_table(kind: str, stream: Stream) -> Table:
    module = _module({"arrow": "ipc", "jsonl": "json"}.get(kind, kind), kind)
    if kind == "parquet":
        file = module.ParquetFile(stream.with_seek())
        return _lazy(
            file.schema_arrow,
            file.metadata.num_rows,
            file.metadata,
            lambda names, size: file.iter_batches(size, columns=names),
        )
    if kind == "jsonl":
        table = _json_lines(module, stream.read())
    else:
        table = module.read_table(stream.with_seek()) if kind == "feather" else module.open_stream(stream).read_all()
    return Table.of_frame(table.flatten())  # so that {"start": {"id": 1}} has a column start.id


def parquet_folder(folder: Path, parts: Sequence[Path], keys: Sequence[str]) -> Table:
    """`keys` are the columns that Hive keeps in the names of folders. They stay text, so that 007 is not 7."""
    arrow, dataset = require("pyarrow", "pyarrow", "Reading Parquet"), _module("dataset", "parquet")
    hive = dataset.partitioning(arrow.schema(dict.fromkeys(keys, arrow.string())), flavor="hive")
    files = [part.as_posix() for part in parts]
    whole = dataset.dataset(files, format="parquet", partitioning=hive, partition_base_dir=folder.as_posix())

    def batches(names: list[str], size: int) -> Any:
        if size == SAMPLE_ROWS:
            return whole.head(size, columns=names).combine_chunks().to_batches()
        return whole.to_batches(columns=names, batch_size=size, batch_readahead=1, fragment_readahead=1)

    return _lazy(whole.schema, whole.count_rows(), next(whole.get_fragments()).metadata, batches)


@contextmanager
def naming_arrow_failures(file: str, what: str) -> Iterator[None]:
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
    declared = {at: look for at, each in enumerate(schema) if (look := _declared(each.type, each.name in large))}

    def parts(columns: Sequence[int], size: int) -> Iterator[list[Any]]:
        names = [schema.names[at] for at in columns]
        return ([batch[name] for name in names] for batch in batches(names, size) if len(batch))

    return Table(schema.names, len(schema), height, parts, declared)


def _declared(kind: Any, is_large: bool) -> Look | None:
    if "string" in (name := str(kind)) and not kind.num_fields:
        return Look.TEXT if is_large else None
    return Look.WHOLE if name.startswith(("int", "uint", "half", "float", "double", "decimal")) else Look.NOTHING


def _json_lines(json: Any, data: bytes) -> Any:
    arrow, data = sys.modules["pyarrow"], data.removeprefix(b"\xef\xbb\xbf")
    table = json.read_json(arrow.BufferReader(data))
    if dated := [each.name for each in table.schema if arrow.types.is_timestamp(each.type)]:  # a name stays as written
        as_text = json.ParseOptions(explicit_schema=arrow.schema(dict.fromkeys(dated, arrow.string())))
        table = json.read_json(arrow.BufferReader(data), parse_options=as_text).select(table.column_names)
    return table
