"""Writes results as a table with a header: CSV, TSV or Parquet."""

from collections.abc import Iterable, Mapping
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from nbgraph.errors import OptionError, require
from nbgraph.io.export.names import guarded
from nbgraph.io.export.text import create, quoting
from nbgraph.system.console import log
from nbgraph.system.files import check_writable, whole_files

Columns = Mapping[str, np.ndarray]  # equally long, and of numbers or of str objects
_DELIMITERS = {".csv": ",", ".tsv": "\t"}


def check_table(path: Path, force: bool) -> None:
    """Refuse, before any work is done, a table that could not be written."""
    if path.suffix.lower() == ".parquet":
        require("pyarrow", "pyarrow", "Writing Parquet")
    elif path.suffix.lower() not in _DELIMITERS:
        raise OptionError(f"Cannot tell a format from the name {path}. End it in .csv, .tsv or .parquet.")
    check_writable(path, force)


def write_records(batches: Iterable[Columns], path: Path, force: bool, exact_names: bool) -> int:
    """Write one batch or more, and return their rows. Unless `exact_names`, no spreadsheet will run a name."""
    check_table(path, force)
    with whole_files(path, force=force) as (draft,):
        if path.suffix.lower() in _DELIMITERS:
            return _write_text(batches, draft, _DELIMITERS[path.suffix.lower()], exact_names)
        return _write_parquet(batches, draft)


def _write_text(batches: Iterable[Columns], path: Path, delimiter: str, exact_names: bool) -> int:
    field, count, altered = quoting(delimiter), 0, None
    with create(path) as file:
        for number, columns in enumerate(batches):
            cells = []
            for values in columns.values():
                if values.dtype == object:
                    spelt = {name: name if exact_names else guarded(name) for name in set(values)}
                    altered = altered or next((name for name, new in spelt.items() if new != name), None)
                    cells.append(list(map({name: field(new) for name, new in spelt.items()}.__getitem__, values)))
                else:
                    cells.append([f"{value:.9g}" if value == value else "" for value in values.tolist()])
            lines = chain([] if number else [tuple(columns)], zip(*cells, strict=True))
            file.writelines(delimiter.join(line) + "\n" for line in lines)
            count += len(cells[0])
    if altered:
        log.info(
            "An apostrophe keeps a spreadsheet from running a name such as %r; --exact-names leaves it out.", altered
        )
    return count


def _write_parquet(batches: Iterable[Columns], path: Path) -> int:
    arrow, parquet = (require(module, "pyarrow", "Writing Parquet") for module in ("pyarrow", "pyarrow.parquet"))

    def table(columns: Columns) -> Any:
        kinds = {name: arrow.string() if values.dtype == object else None for name, values in columns.items()}
        return arrow.table(
            {name: arrow.array(values, kinds[name], from_pandas=True) for name, values in columns.items()}
        )

    first, count = next(tables := map(table, batches)), 0
    with path.open("wb") as file, parquet.ParquetWriter(file, first.schema) as writer:
        for each in chain([first], tables):
            writer.write_table(each)
            count += len(each)
    return count
