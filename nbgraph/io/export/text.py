"""The formats that have a line for each node.

Writes results as a table with a header: CSV, TSV or Parquet.

Writes graphs as lists of edges, which nbgraph reads back as they are.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import chain, compress
from pathlib import Path
from typing import Any, TextIO

import numpy as np

from nbgraph.errors import InputError, OptionError, require
from nbgraph.graph import Graph
from nbgraph.io.export.rows import Rows, guarded
from nbgraph.system.blocks import paced
from nbgraph.system.console import log
from nbgraph.system.files import check_writable, whole_files

Columns = Mapping[str, np.ndarray]  # equally long, and of numbers or of str objects
_DELIMITERS = {".csv": ",", ".tsv": "\t"}

_NEEDS_QUOTES = re.compile(r'["\t]|^[\s#%]|\s$')
_EDGES_AT_ONCE = 1 << 16


def quoting(delimiter: str) -> Callable[[str], str]:
    """Return what makes a field of some text."""
    # A spreadsheet may split at another delimiter than ours, which must not set a formula free.
    needs_quotes = re.compile(rf'[{delimiter}"\t\r\n]|[,;]\s*[=+\-@]')
    return lambda text: '"' + text.replace('"', '""') + '"' if needs_quotes.search(text) else text


def write_table(rows: Rows, path: Path, *, delimiter: str) -> None:
    field = quoting(delimiter)
    with create(path) as file:
        file.write(delimiter.join([*rows.columns(), *(f"d{i}" for i in range(rows.shape[1]))]) + "\n")
        for texts, numbers in zip(_texts(rows), _numbers(rows, delimiter), strict=True):
            file.write(delimiter.join([*map(field, texts), numbers]) + "\n")


def write_word2vec(rows: Rows, path: Path) -> None:
    with create(path) as file:
        file.write("{} {}\n".format(*rows.shape))
        for name, numbers in zip(chain.from_iterable(rows.name_blocks()), _numbers(rows, " "), strict=True):
            file.write(f"{name} {numbers}\n")


def write_word2vec_binary(rows: Rows, path: Path) -> None:
    with path.open("wb") as file:
        file.write(b"%d %d\n" % rows.shape)
        for names, vectors in zip(rows.name_blocks(), rows.vector_blocks(), strict=True):
            for name, vector in zip(names, vectors, strict=True):
                file.write(b"%b %b\n" % (name.encode(), vector.tobytes()))


def write_projector(rows: Rows, vectors_path: Path, metadata_path: Path) -> None:
    if rows.shape[1] < 2:
        raise InputError("The Projector refuses vectors of one dimension. Choose another format.")
    with create(vectors_path) as file:
        file.writelines(numbers + "\n" for numbers in _numbers(rows, "\t"))
    write_names(rows, metadata_path, headed=True)


def write_names(rows: Rows, path: Path, headed: bool = False) -> None:
    """Write a name a line, then its type if types are mixed, and any display name. The Projector can tell a header
    only if there are several columns.
    """
    kept = [heading != "type" or rows.mixes_types for heading in rows.columns()]
    with create(path) as file:
        lines = chain([tuple(rows.columns())] * (headed and sum(kept) > 1), _texts(rows))
        file.writelines("\t".join(compress(texts, kept)) + "\n" for texts in lines)


def create(path: Path) -> TextIO:
    return path.open("w", encoding="utf-8", newline="")


def _texts(rows: Rows) -> Iterator[tuple[str, ...]]:
    return zip(*(chain.from_iterable(blocks()) for blocks in rows.columns().values()), strict=True)


def _numbers(rows: Rows, delimiter: str) -> Iterator[str]:
    template = delimiter.join(["%.9g"] * rows.shape[1])  # nine digits give back every float32
    return (template % tuple(vector.tolist()) for vectors in rows.vector_blocks() for vector in vectors)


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


def write_edge_lists(graphs: Mapping[Path, Graph], wants_header: bool, force: bool) -> list[str]:
    """Write tab-separated files, all or none, and return the flags that read them."""
    first = next(iter(graphs.values()))
    types = first.nodes.type_names
    is_bipartite = len(types) == 2 and all(_leads_from_first_type(graph) for graph in graphs.values())
    has_types, has_relations = bool(types) and not is_bipartite, first.relations is not None
    header = ["source", *["relation"] * has_relations, "target", *["weight"] * (first.weights is not None)]
    header += ["source_type", "target_type"] * has_types
    flags = ["--source-type-column source_type", "--target-type-column target_type"] * has_types
    if is_bipartite:
        header[0], header[1 + has_relations] = map(_field, types)
        flags += ["--bipartite", *["--header"] * (wants_header and types != ("source", "target"))]
    has_header = wants_header or has_types or len(header) > 3
    with whole_files(*graphs, force=force) as drafts:
        for draft, graph in zip(drafts, graphs.values(), strict=True):
            with create(draft) as file:
                file.write(("\t".join(header) + "\n") * has_header)
                for part in paced(graph.sources, _EDGES_AT_ONCE):
                    file.writelines(
                        "\t".join(row) + "\n" for row in zip(*_columns(graph, part, has_types), strict=True)
                    )
    return flags + ["--relation-column 2"] * (has_relations and not has_header) + ["--directed"] * first.directed


def _leads_from_first_type(graph: Graph) -> bool:
    boundary = graph.nodes.type_ranges[0].stop
    return bool(graph.sources.max(initial=-1) < boundary <= graph.targets.min(initial=boundary))


def _columns(graph: Graph, part: slice, has_types: bool) -> list[list[str]]:
    ends = graph.sources[part], graph.targets[part]
    columns = [graph.nodes.names.some(rows) for rows in ends]
    if graph.relations is not None:
        columns.insert(1, [graph.relation_names[each] for each in graph.relations[part].tolist()])
    if graph.weights is not None:
        columns.append(graph.weights[part].astype(str).tolist())
    for rows in ends if has_types else ():
        columns.append([graph.nodes.type_names[each] for each in np.asarray(graph.nodes.type_ids)[rows].tolist()])
    return [list(map(_field, column)) for column in columns]


def _field(name: str) -> str:
    if "\n" in name or "\r" in name:
        raise InputError(f"The name {name!r} has a line break, which a tab-separated file cannot hold. Rename it.")
    return '"' + name.replace('"', '""') + '"' if _NEEDS_QUOTES.search(name) else name
