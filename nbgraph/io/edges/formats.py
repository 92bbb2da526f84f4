"""Picks the reader for a file, a frame or a folder, and reads a folder that holds the parts of one table."""

from collections.abc import Generator, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from nbgraph.errors import InputError
from nbgraph.io.edges.batches import Batch
from nbgraph.io.edges.edge_lists import read_adjlist, read_edgelist, read_sif, read_table
from nbgraph.io.edges.matrices import read_mtx, read_numpy
from nbgraph.io.edges.networks import RDF_FORMATS, read_network, read_rdf
from nbgraph.io.edges.ogb import is_ogb, read_ogb
from nbgraph.io.tabular.binary_files import (
    ARROW_FORMATS,
    arrow_table,
    naming_arrow_failures,
    parquet_folder,
    sheet_as_text,
)
from nbgraph.io.tabular.headers import first_cells, named_roles
from nbgraph.io.tabular.reading import NONE, TEXT_OPTIONS, Reading
from nbgraph.io.tabular.rows import Fields, Text
from nbgraph.io.tabular.streams import STANDARD_INPUT, Stream, format_of, keys_of, open_stream, parts_in
from nbgraph.io.tabular.table import Table

_TEXT_READERS = {"edgelist": read_edgelist, "adjlist": read_adjlist, "sif": read_sif, "mtx": read_mtx}


def read_batches(source: Any, reading: Reading) -> Generator[Batch, None, None]:
    """Yield the edges of a path or a frame, and record in `reading` how they were read."""
    kind = reading.options.input_format
    if not isinstance(source, str):
        yield from read_table(reading, Table.of_frame(source), "a frame")
    elif source == STANDARD_INPUT or not (kind == "ogb" or Path(source).is_dir()):
        with open_stream(source) as stream:
            reading.notice_results(first_cells(stream.peek()))
            yield from _read_file(reading.options.input_format or _format(reading, stream), reading, stream)
    elif kind == "ogb" or is_ogb(Path(source)):
        yield from read_ogb(reading, Path(source))
    else:
        yield from _read_parts(reading, Path(source))


def _format(reading: Reading, stream: Stream) -> str:
    kind = format_of(reading.file, stream, reading.options.encoding)
    as_table = {"source_column", "target_column", *TEXT_OPTIONS} & reading.given.keys()
    return "edgelist" if kind == "ntriples" and as_table else kind


def _read_file(kind: str, reading: Reading, stream: Stream) -> Iterator[Batch]:
    if kind == "workbook":
        reading.refuse_options("a workbook", "delimiter", "encoding")
        usual = "edges", "links", "edge list", "edgelist"
        name, text = sheet_as_text(reading.file, stream, reading.options.sheet, usual)
        reading.how.append(f"workbook, sheet {name}")
        return read_edgelist(reading, text)
    reading.refuse_options("no workbook", "sheet")
    if kind in _TEXT_READERS:
        return _TEXT_READERS[kind](reading, Text(reading.file, stream, reading.options.encoding))
    if kind in ARROW_FORMATS:
        with naming_arrow_failures(reading.file, ARROW_FORMATS[kind]):
            return read_table(reading, arrow_table(kind, stream), ARROW_FORMATS[kind])
    read = read_numpy if kind in ("npy", "npz") else read_rdf if kind in RDF_FORMATS else read_network
    return read(kind, reading, stream)


def _read_parts(reading: Reading, folder: Path) -> Iterator[Batch]:
    """Read a folder of parts. The first part that has edges decides how the others are read."""
    parts = parts_in(folder)
    reading.how.append(f"{len(parts):,} part{'s' * (len(parts) > 1)}")
    with open_stream(str(parts[0])) as stream:
        is_parquet = format_of(str(parts[0]), stream, reading.options.encoding) == "parquet"
    if is_parquet:
        yield from read_table(reading, parquet_folder(folder, parts), "Parquet")
        return
    given, key, found = dict(reading.given), _key_of_relations(reading, list(keys_of(folder, parts[0]))), None
    for part in parts:
        options = given | ({"relation_column": NONE} if key else {})
        own = replace(reading, file=str(part), given=options, how=[], remarks=[])
        for batch in read_batches(str(part), own):
            found = found or (own if len(batch.names) else None)
            if key:
                relations = Fields.repeated(keys_of(folder, part)[key], len(batch.names) // 2)
                batch = batch._replace(columns={**batch.columns, "relations": relations})
            yield batch
        if own is found and own.header is None:
            roles = {role: at for role, at in own.roles.items() if role not in ("extra", "time")}
            given |= {f"{role}_column": NONE if at is None else str(at + 1) for role, at in roles.items()}
            given |= {"header": False} if own.roles and "separated" in own.how[0] else {}
        elif found and own.roles and own.header and own.header != found.header:
            raise InputError(f"{own.file} and {found.file} have different headers, so they are no parts of one table.")
    if found:
        reading.how, reading.remarks = reading.how + found.how, reading.remarks + found.remarks
        findings = "header", "roles", "weighted", "lacks_weights", "directed", "states_types"
        for finding in *findings, "trained", "is_results", "is_text", "may_be_ours":
            setattr(reading, finding, getattr(found, finding))


def _key_of_relations(reading: Reading, keys: list[str]) -> str | None:
    """Return which of Hive's partition keys (as in `relation=likes/part-0`) holds the relations, if any."""
    roles = {role: keys[at - 2] for role, at in named_roles(["source", "target", *keys]).items() if at >= 2}
    key = reading.given.get("relation_column", roles.get("relation"))
    for other in keys:
        if "source" in named_roles([other, "target"]) or "target" in named_roles(["source", other]):
            raise InputError(f"{reading.file} has its column {other} in the names of folders. Write it as Parquet.")
        if other != key:
            reading.remarks.append(f"unused column in the names of folders: {other}")
    return key if key in keys else None
