"""Reads a list of nodes: one name a line, or a Parquet file of one column."""

import csv
import io
import re
from pathlib import Path

from nbgraph.errors import InputError, require
from nbgraph.io.tabular.streams import open_stream, shown_name
from nbgraph.io.tabular.words import plain
from nbgraph.nodes import Nodes, name_strings
from nbgraph.system.console import log

_HEADING = re.compile(r"(node|source|target|user|customer|item|product|movie|sku)?(id|name)?s?")


def read_names(path: str, nodes: Nodes) -> list[str]:
    """Return the names in order. A line that is a node's name is taken as it is, and any other as a table's row."""
    if Path(path).suffix.lower() == ".parquet":
        return _from_parquet(path)
    names = _from_text(path, nodes)
    if names and not nodes.has(names[0]) and _is_heading(names, nodes):
        log.info("Took the first line of %s, %r, for a header.", shown_name(path), names.pop(0))
    return names


def _from_text(path: str, nodes: Nodes) -> list[str]:
    try:
        with open_stream(path) as stream:
            text = io.StringIO(stream.read().decode("utf-8-sig"), newline=None)
    except UnicodeDecodeError as error:
        raise InputError(f"{shown_name(path)} is not UTF-8 text. Save it as UTF-8.") from error
    lines = [line.removesuffix("\n") for line in text if line.strip()]
    known = zip(lines, nodes.have(lines, by_either=True), strict=True)
    return [
        line if is_known else _only_field(path, line, nodes) for line, is_known in known if is_known or line[0] != "#"
    ]


def _only_field(path: str, line: str, nodes: Nodes) -> str:
    delimiter = max("\t;,", key=line.count)
    fields = next(csv.reader([line[: csv.field_size_limit()]], delimiter=delimiter, skipinitialspace=True))
    if len(fields := [field.strip() for field in fields if field.strip()]) == 1:
        return fields[0]
    if nodes.have(fields, by_either=True).any():
        raise InputError(f"{shown_name(path)} has several columns, as in {line[:60]!r}. Give one name a line.")
    return line


def _from_parquet(path: str) -> list[str]:
    parquet = require("pyarrow.parquet", "pyarrow", "Reading Parquet")
    try:
        table = parquet.read_table(path)
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read {path} as Parquet: {error}") from error
    columns = [name for name in table.column_names if not name.startswith("__index_level_")]
    if len(columns) != 1:
        raise InputError(f"{path} has the columns {', '.join(columns)}. Give it one column of names.")
    return name_strings(table[columns[0]].to_numpy(), f"{path}: {columns[0]}")


def _is_heading(names: list[str], nodes: Nodes) -> bool:
    word = plain(names[0])
    over_numbers = len(names) > 1 and not names[0].isdecimal() and all(name.isdecimal() for name in names[1:])
    return over_numbers or bool(_HEADING.fullmatch(word)) or word in map(plain, nodes.type_names)
