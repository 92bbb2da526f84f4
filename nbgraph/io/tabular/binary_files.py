"""Opens the formats that a library parses: Parquet, Feather and JSON lines (pyarrow), NumPy's files, and workbooks."""

import csv
import io
import json
import re
import sys
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cache, partial
from pathlib import Path
from tokenize import TokenError
from typing import Any, BinaryIO, NamedTuple
from xml.etree import ElementTree

import numpy as np

from nbgraph.errors import InputError, OptionError, require, suggest
from nbgraph.io.tabular.rows import Text
from nbgraph.io.tabular.sample import SAMPLE_ROWS, Content, listed
from nbgraph.io.tabular.streams import ARRAYS, DOCUMENT, MAX_DEPTH, Stream, keys_of, too_deep, too_large
from nbgraph.io.tabular.table import Table, decoded
from nbgraph.system.machine import usable_memory

ARROW_FORMATS = {"parquet": "Parquet", "feather": "Feather", "arrow": "an Arrow stream", "jsonl": "JSON lines"}
_FEW_WORDS_BYTES = 3  # a Parquet column of text with more bytes a row is too varied to hold relations
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
_BLOCK_BYTES = 1 << 24
_MOST_FIELDS = 1000  # of JSON lines for pyarrow, which makes a column of each, even if every row has its own
_NOT_BRACKETS = bytes({*range(256)} - {*b'"[]{}'})
_CELL_BYTES, _MOST_CELLS = 100, 100_000_000  # calamine holds empty cells too, and aborts if it cannot


class _Part(NamedTuple):
    """A Parquet file that holds some or all of a table's rows."""

    file: str
    open: Callable[[], Any]  # returns a ParquetFile
    keys: Mapping[str, str] = {}  # Hive's partition keys, which become columns of text, so that 007 is not 7


def arrow_table(kind: str, stream: Stream) -> Table:
    module, is_old = _module(kind if kind == "parquet" else "ipc", kind), stream.peek().startswith(b"FEA1")
    if kind == "parquet":
        return _parquet_table([_Part(stream.shown, cache(partial(module.ParquetFile, stream.with_seek())))])
    if kind == "jsonl":
        return json_lines(stream.shown, stream.with_seek().read())
    if is_old:
        return Table.of_frame(_module("feather", kind).read_table(stream.with_seek()))
    reader = (module.open_file if kind == "feather" else module.open_stream)(stream.with_seek())
    batches, room = [], ARRAYS * usable_memory()
    for batch in map(reader.get_batch, range(reader.num_record_batches)) if kind == "feather" else reader:
        batches.append(batch)
        if (
            room := room - sum(getattr(column, "indices", column).get_total_buffer_size() for column in batch.columns)
        ) < 0:
            raise too_large(stream.shown, ARRAYS)
    return Table.of_frame(sys.modules["pyarrow"].Table.from_batches(batches, reader.schema).flatten())


def parquet_folder(folder: Path, parts: Sequence[Path]) -> Table:
    opened = _module("parquet", "parquet").ParquetFile
    return _parquet_table([_Part(str(part), partial(opened, part), keys_of(folder, part)) for part in parts])


@contextmanager
def naming_arrow_failures(file: str, what: str) -> Iterator[None]:
    """Turn pyarrow's exceptions into an InputError that names the file."""
    try:
        yield
    except Exception as error:
        if not isinstance(error, getattr(sys.modules.get("pyarrow"), "ArrowException", ())):
            raise
        if isinstance(error, MemoryError):
            raise InputError(f"{file} is too large to read in the memory that is left: {error}.") from error
        if isinstance(error, NotImplementedError | TypeError):
            raise InputError(f"{file} holds a type that pyarrow cannot read ({error}). Convert it.") from error
        raise InputError(f"{file} is damaged, or is not {what}: {error}") from error


def _module(name: str, kind: str) -> Any:
    return require(f"pyarrow.{name}", "pyarrow", f"Reading {ARROW_FORMATS[kind]}")


def _parquet_table(parts: Sequence[_Part]) -> Table:
    """Make a table of which only the columns that are asked for are read. Each part keeps its own types."""
    arrow, height, filled = sys.modules["pyarrow"], 0, list[_Part]()
    first_with, declared = dict[str, str](), dict[int, Content]()  # the first part that has each column
    for part in parts:
        with naming_arrow_failures(part.file, "Parquet"):
            if rows := (file := part.open()).metadata.num_rows:
                height, declared = height + rows, declared if filled else _declared(file)
                first_with |= {
                    name: part.file for name in (*file.schema_arrow.names, *part.keys) if name not in first_with
                }
                filled.append(part)
    header = list(first_with)

    def batches(columns: Sequence[int], size: int) -> Iterator[list[Any]]:
        names = [header[at] for at in columns]
        for part in filled:
            with naming_arrow_failures(part.file, "Parquet"):
                present = {*(file := part.open()).schema_arrow.names}
                own = [name for name in names if name in present]
                for name in {*names} - {*own, *part.keys} if size != SAMPLE_ROWS else ():
                    cause = f"{part.file} has no column {name}, but {first_with[name]} has."
                    raise InputError(f"{cause} Write all the parts with it, or pass flags that leave it unused.")
                keys = {name: value for name, value in part.keys.items() if value != _HIVE_NULL}
                fixed = {name: arrow.scalar(keys.get(name), "string") for name in names}
                for batch in filter(len, file.iter_batches(size, columns=own)):
                    yield [
                        decoded(batch[name]) if name in own else arrow.repeat(fixed[name], len(batch)) for name in names
                    ]

    return Table(header, len(header), height, batches, declared)


def _declared(file: Any) -> dict[int, Content]:
    """Tell from a Parquet file's schema what its columns hold, but for those that may hold a few words."""
    group, found = file.metadata.row_group(0), {}
    most, chunks = _FEW_WORDS_BYTES * group.num_rows + 10_000, map(group.column, range(group.num_columns))
    large = {chunk.path_in_schema for chunk in chunks if chunk.total_uncompressed_size > most}
    for at, each in enumerate(file.schema_arrow):
        if each.type.num_fields or not re.search("string|uuid|null", kind := str(each.type)):
            is_number = str(each.type).startswith(("int", "uint", "half", "float", "double", "decimal"))
            found[at] = Content.WHOLE if is_number else Content.NOTHING
        elif each.name in large and kind != "null":
            found[at] = Content.TEXT
    return found


def json_lines(file: str, data: bytes) -> Table:
    """Parse JSON lines. An object's members are columns too, so {"start": {"id": 1}} has a column start.id."""
    module, arrow, data = _module("json", "jsonl"), sys.modules["pyarrow"], data.removeprefix(b"\xef\xbb\xbf")
    check_json_depth(file, data)

    def read(schema: Any = None) -> Any:
        options = module.ReadOptions(block_size=_BLOCK_BYTES), module.ParseOptions(explicit_schema=schema)
        return module.read_json(arrow.BufferReader(data), *options)

    def undated(kind: Any) -> Any:  # pyarrow would rewrite a name that looks like a date
        if arrow.types.is_struct(kind):
            return arrow.struct([each.with_type(undated(each.type)) for each in kind])
        return arrow.string() if arrow.types.is_timestamp(kind) else kind

    def typed(values: np.ndarray) -> Any:
        with suppress(arrow.ArrowException, OverflowError, UnicodeError):
            return arrow.array(values.tolist())
        return values

    # pyarrow is several times faster than json, but takes only short lines whose fields each keep to one type.
    if len({*re.findall(rb'([^"]{0,20})":', data[: 1 << 17])}) <= _MOST_FIELDS:
        with suppress(arrow.ArrowInvalid):
            as_text = undated(as_found := arrow.struct((table := read()).schema))
            return Table.of_frame((table if as_text == as_found else read(arrow.schema(as_text))).flatten())
    if len(data) > DOCUMENT * usable_memory():
        raise too_large(file, DOCUMENT)
    lines = enumerate(io.BytesIO(data), 1)
    return Table.of_records([_record(file, number, line) for number, line in lines if line.strip()], typed)


def _record(file: str, number: int, line: bytes) -> dict[str, Any]:
    try:
        record, flat = json.loads(line), dict[str, Any]()
    except ValueError as error:
        raise InputError(
            f"{file}, line {number} is damaged, or is not one whole JSON object: {getattr(error, 'msg', error)}."
        ) from error
    if not isinstance(record, dict):
        raise InputError(f'{file}, line {number} is no JSON object. Write each line like {{"source": 1, "target": 2}}.')
    for key, value in record.items():
        flat |= {f"{key}.{name}": own for name, own in value.items()} if isinstance(value, dict) else {key: value}
    return flat


def check_json_depth(file: str, data: bytes) -> None:
    """Raise if the brackets outside strings are nested too deeply. pyarrow would overflow its stack."""
    data = data.replace(b"\\\\", b"").replace(b'\\"', b"") if b"\\" in data else data
    depth, quoted = 0, False
    for start in range(0, len(data), _BLOCK_BYTES):
        marks = data[start : start + _BLOCK_BYTES].translate(bytes.maketrans(b"{}", b"[]"), _NOT_BRACKETS)
        codes = np.frombuffer(b'"' * quoted + marks.replace(b'""', b"") + b"[]", np.int8)
        inside = np.logical_xor.accumulate(codes == ord('"'))
        depths = np.cumsum(np.where(inside | (codes == ord('"')), 0, 92 - codes), dtype=np.int32)  # 91 is [ and 93 is ]
        if depth + depths[:-2].max(initial=0) > MAX_DEPTH:
            raise too_deep(file)
        depth, quoted = depth + int(depths[-1]), bool(inside[-1])


def load_numpy(file: str, stream: BinaryIO, suffix: str, only: tuple[str, ...] = ()) -> Any:
    """Load the array in a .npy file, or a dictionary of those in a .npz file. Nothing is unpickled."""
    try:
        if suffix == ".npy":
            return np.lib.format.read_array(stream)
        with np.lib.npyio.NpzFile(stream) as archive:
            members = zipfile.ZipFile(stream).infolist()
            sizes = {each.filename.removesuffix(".npy"): each.file_size for each in members}
            if sum(sizes.get(name, 0) for name in only or sizes) > ARRAYS * usable_memory():
                raise too_large(file, ARRAYS)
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

    whole, most = stream.with_seek(), min(_MOST_CELLS, int(usable_memory()) // _CELL_BYTES)

    def check_size(name: str, rows: int, columns: int) -> None:
        if rows * columns > most:
            cause = (
                f"{file}: sheet {name} reaches to row {rows:,} and column {columns:,}, and the limit on this machine"
            )
            raise InputError(f"{cause} is {most:,} cells. Clear any stray cells, or save the sheet as CSV.")

    try:
        archive = zipfile.ZipFile(whole) if stream.zipped_format else None
        extents = _extents(file, archive, check_size) if archive else {}
        whole.seek(0)
        names = (book := CalamineWorkbook.from_filelike(whole)).sheet_names
        if not (names := [name for name in names if asked in (None, name)]):
            known = f"It has {listed(book.sheet_names)}.{suggest(asked or '', book.sheet_names)}"
            raise OptionError(f"--sheet {asked} names no sheet of {file}. {known}")
        sheet = cache(partial(book.get_sheet_by_name, load_merged_cells=False))

        def filled(among: list[str]) -> list[str]:
            return [name for name in among if (name in extents and extents[name]()[0]) or sheet(name).start]

        name, *others = found = (
            filled([name for name in names if name.casefold() in usual]) or filled(names) or names[:1]
        )
        if others:
            cure = f"Name one, as in --sheet {name!r}" if "edges" in usual else f"Call the one to read {usual[0]!r}"
            raise InputError(f"{file} has several sheets: {listed(found)}. {cure}.")
        if name in extents:
            check_size(name, *extents[name]())
        text, (_, left) = io.StringIO(), sheet(name).start or (0, 0)
    except (CalamineError, ElementTree.ParseError, KeyError) as error:
        fault = "cannot be opened" if re.search("(?i)password|limit", str(error)) else "is damaged, or is no workbook"
        raise InputError(f"{file} {fault}: {error}. Save its sheet as CSV.") from error
    csv.writer(text).writerows(map(_cell, row[left:]) for row in sheet(name).to_python(skip_empty_area=False))
    return name, Text(file, io.BytesIO(text.getvalue().encode()), "utf-8", ",")


def _extents(
    file: str, archive: zipfile.ZipFile, check: Callable[[str, int, int], None]
) -> dict[str, Callable[[], Any]]:
    """Return, for each sheet of an Excel file, a function that finds its last filled row and column. The sheets of an
    OpenDocument file are loaded together, so `check` them all at once.
    """

    def text_of(member: str) -> bytes:
        if archive.getinfo(member).file_size > DOCUMENT * usable_memory():
            raise too_large(file, DOCUMENT)
        return archive.read(member)

    def extent(member: str) -> tuple[int, int]:
        rows, letters = 0, set[bytes]()
        for piece in re.finditer(rb"(?s).{1,1000000}[^<]*(?:<[^>]*>)?", text_of(member)):  # to bound the list below
            cells = re.findall(rb""" r=["']([A-Z]{1,3})(\d{1,10})["'][^>]*+(?<!/)>(?!</)""", piece[0])
            rows, letters = max([rows, *map(int, {row for _, row in cells})]), letters | {each for each, _ in cells}
        numbers = (sum((code - 64) * 26**at for at, code in enumerate(each[::-1])) for each in letters)
        return rows, max(numbers, default=0)

    for member in {"xl/sharedStrings.xml", "xl/styles.xml"} & {*archive.namelist()}:
        text_of(member)
    if "content.xml" in archive.namelist():
        for sheet in re.split(rb"<table:table\s", text_of("content.xml"))[1:]:
            row = column = rows = columns = 0
            for tag in re.finditer(rb"<table:(?:covered-)?table-(row|cell)[\s/>][^<]*", sheet):
                count = int(found[1]) if (found := re.search(rb'-repeated="(\d{1,18})"', tag[0])) else 1
                row, column = (row + count, 0) if tag[1] == b"row" else (row, column + count)
                rows, columns = (row, max(columns, column)) if b"value-type=" in tag[0] else (rows, columns)
            check(
                b"".join(re.findall(rb'table:name="(.*?)"', sheet[:1000])[:1]).decode(errors="replace"), rows, columns
            )
    if "xl/workbook.xml" not in archive.namelist():
        return {}
    book, links = (
        ElementTree.fromstring(text_of(f"xl/{name}")) for name in ("workbook.xml", "_rels/workbook.xml.rels")
    )
    members = {each.attrib["Id"]: "xl/" + re.sub("^/?xl/", "", each.attrib["Target"]) for each in links}
    sheets = ((each.attrib["name"], *item) for each in book.iterfind("*/{*}sheet") for item in each.items())
    return {name: cache(partial(extent, members[value])) for name, key, value in sheets if key.endswith("}id")}


def _cell(value: Any) -> Any:
    return int(value) if isinstance(value, float) and value.is_integer() else value  # a sheet has only floats
