"""Writers of delimited text: a model's vectors, tables of results, and edge lists. All go through `write_lines`.

The binary word2vec format and a table of results in Parquet are here too, beside their text forms.
"""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, compress
from pathlib import Path
from typing import Any

import numpy as np

from nbgraph.errors import InputError, NbgraphError, OptionError, require
from nbgraph.graph import Graph, has_dates
from nbgraph.io.export.rows import Rows
from nbgraph.io.tabular.formulas import escape_formula
from nbgraph.options.declarations import flag
from nbgraph.system.blocks import row_blocks
from nbgraph.system.console import log
from nbgraph.system.files import atomic_files, check_writable
from nbgraph.times import time_writer

Columns = Mapping[str, np.ndarray]  # a batch of results by heading: equally long arrays, of numbers or of str objects
DELIMITERS = {".csv": ",", ".tsv": "\t"}

# What puts a field in quotes. A spreadsheet may split at another delimiter than ours, which must not expose a formula,
# and the reader strips spaces and a byte-order mark, and skips comments.
_NEEDS_QUOTES = {each: re.compile(rf'[{each}"\t\r\n]|[,;]\s*[=+\-@]|^[\s#%\ufeff]|\s$') for each in DELIMITERS.values()}
_EDGES_AT_ONCE = 1 << 16


def write_lines(path: Path, lines: Iterable[Iterable[str]], delimiter: str) -> int:
    """Write lines of fields, which the caller has quoted as needed, and return the number of lines."""
    count = 0
    with path.open("w", encoding="utf-8", newline="") as file:
        for fields in lines:
            file.write(delimiter.join(fields) + "\n")
            count += 1
    return count


def _quoted(text: str, needs_quotes: re.Pattern[str]) -> str:
    return '"' + text.replace('"', '""') + '"' if needs_quotes.search(text) else text


def write_table(rows: Rows, path: Path, *, delimiter: str) -> None:
    """Write vectors as CSV or TSV: a header, then a line for each node with its text columns and its numbers."""
    header = [*rows.columns(), *(f"d{i}" for i in range(rows.shape[1]))]
    fields = ([_quoted(text, _NEEDS_QUOTES[delimiter]) for text in texts] for texts in _text_fields(rows))
    lines = ([*texts, numbers] for texts, numbers in zip(fields, _vector_texts(rows, delimiter), strict=True))
    write_lines(path, chain([header], lines), delimiter)


def write_word2vec(rows: Rows, path: Path) -> None:
    lines = zip(chain.from_iterable(rows.name_blocks()), _vector_texts(rows, " "), strict=True)
    write_lines(path, chain([map(str, rows.shape)], lines), " ")


def write_word2vec_binary(rows: Rows, path: Path) -> None:
    with path.open("wb") as file:
        file.write(b"%d %d\n" % rows.shape)
        for names, vectors in zip(rows.name_blocks(), rows.vector_blocks(), strict=True):
            for name, vector in zip(names, vectors, strict=True):
                file.write(b"%b %b\n" % (name.encode(), vector.tobytes()))


def write_projector(rows: Rows, vectors_path: Path, metadata_path: Path) -> None:
    """Write the two files that TensorFlow's Embedding Projector loads."""
    if rows.shape[1] < 2:
        raise InputError("The Projector refuses vectors of one dimension. Choose another format.")
    write_lines(vectors_path, ([numbers] for numbers in _vector_texts(rows, "\t")), "\t")
    write_names(rows, metadata_path, with_header=True)


def write_names(rows: Rows, path: Path, with_header: bool = False) -> None:
    """Write a line for each node: its name, its type if there are several, and any display name."""
    kept = [heading != "type" or rows.mixes_types for heading in rows.columns()]
    header = [tuple(rows.columns())] if with_header and sum(kept) > 1 else []  # the Projector takes none for one column
    write_lines(path, (compress(texts, kept) for texts in chain(header, _text_fields(rows))), "\t")


def _text_fields(rows: Rows) -> Iterator[tuple[str, ...]]:
    return zip(*(chain.from_iterable(blocks()) for blocks in rows.columns().values()), strict=True)


def _vector_texts(rows: Rows, delimiter: str) -> Iterator[str]:
    template = delimiter.join(["%.9g"] * rows.shape[1])  # nine digits restore any float32 exactly
    return (template % tuple(vector.tolist()) for vectors in rows.vector_blocks() for vector in vectors)


def check_table(path: Path, force: bool) -> None:
    """Raise now if `write_records` could not write to this path, so that no results are computed in vain."""
    if path.suffix.lower() == ".parquet":
        require("pyarrow", "pyarrow", "Writing Parquet")
    elif path.suffix.lower() not in DELIMITERS:
        raise OptionError(f"Cannot tell a format from the name {path}. End it in .csv, .tsv or .parquet.")
    check_writable(path, force)


def write_records(batches: Iterable[Columns], path: Path, force: bool, exact_names: bool) -> int:
    """Write one or more batches of results as a CSV, TSV or Parquet table, and return the number of its rows."""
    check_table(path, force)
    with atomic_files(path, force=force) as (draft,):
        if delimiter := DELIMITERS.get(path.suffix.lower()):
            return write_lines(draft, _record_lines(batches, delimiter, exact_names), delimiter) - 1
        return _write_parquet_records(batches, draft)


def _record_lines(batches: Iterable[Columns], delimiter: str, exact_names: bool) -> Iterator[Iterable[str]]:
    """Yield the header, then each row's fields. Unless `exact_names`, names that look like formulas are escaped."""
    altered = None
    for number, columns in enumerate(batches):
        if number == 0:
            yield tuple(columns)
        cells = []
        for values in columns.values():
            if values.dtype == object:
                escaped = {name: name if exact_names else escape_formula(name) for name in set(values)}
                altered = altered or next((name for name, new in escaped.items() if new != name), None)
                fields = {name: _quoted(new, _NEEDS_QUOTES[delimiter]) for name, new in escaped.items()}
                cells.append(list(map(fields.__getitem__, values)))
            else:
                cells.append([f"{value:.9g}" if value == value else "" for value in values.tolist()])  # NaN is empty
        yield from zip(*cells, strict=True)
    if altered:
        note = "An apostrophe keeps a spreadsheet from running a name such as %r; --exact-names leaves it out."
        log.info(note, altered)


def _write_parquet_records(batches: Iterable[Columns], path: Path) -> int:
    import pyarrow.parquet  # `check_table` has found it

    def column(values: np.ndarray) -> Any:
        return pyarrow.array(values, pyarrow.string() if values.dtype == object else None, from_pandas=True)

    tables = (pyarrow.table({name: column(values) for name, values in columns.items()}) for columns in batches)
    first, count = next(tables), 0
    with path.open("wb") as file, pyarrow.parquet.ParquetWriter(file, first.schema) as writer:
        for table in chain([first], tables):
            writer.write_table(table)
            count += len(table)
    return count


def write_edge_lists(graphs: Mapping[Path, Graph], wants_header: bool, force: bool) -> list[str]:
    """Write each graph as a tab-separated file, all or none. Return the flags with which nbgraph reads them back.

    They take the plainest form that does read back, since a name may pass for a header or for another format's mark.
    """
    with atomic_files(*graphs, force=force) as drafts:
        for header, options in _forms(list(graphs.values()), wants_header):
            for draft, graph in zip(drafts, graphs.values(), strict=True):
                lines = _edge_lines(graph, has_types="source_type_column" in options)
                write_lines(draft, chain([map(_edge_list_field, header)] if header else [], lines), "\t")
                if graph.edge_count and not _reads_back(draft, graph, header, options):
                    break
            else:
                flags = [flag(name) + ("" if value is True else f" {value}") for name, value in options.items()]
                return flags + _flags_for_names(next(iter(graphs.values())))
        raise InputError("Some name is empty or has a zero byte, which a tab-separated file cannot hold. Rename it.")


def _flags_for_names(graph: Graph) -> list[str]:
    """Return the flags without which the reader would find two types among a graph's names, or ask about one."""
    from nbgraph.io.edges.node_types import has_separate_ends  # these import numba
    from nbgraph.io.edges.reader import missing_words

    is_split = not graph.nodes.type_names and has_separate_ends(graph)
    return ["--no-bipartite"] * is_split + ["--missing none"] * any(missing_words(graph))


def _forms(graphs: Sequence[Graph], wants_header: bool) -> Iterator[tuple[list[str], dict[str, Any]]]:
    """Yield the headers that edge lists may have, the plainest first, each with the options for reading it."""
    first, types = graphs[0], graphs[0].nodes.type_names
    is_bipartite = len(types) == 2 and all(map(_joins_first_type_to_second, graphs))
    relation, weight = ["relation"] * (first.relations is not None), ["weight"] * (first.weights is not None)
    time = ["time"] * (first.times is not None)
    directed: dict[str, Any] = {"directed": True} if first.directed else {}
    sides = {"bipartite": True} if is_bipartite else {}
    if not (wants_header or time or (relation and weight)) and (is_bipartite or not types):
        yield [], sides | ({"relation_column": "2"} if relation else {}) | directed
    if is_bipartite:
        stated = {} if types == ("source", "target") else {"header": True}
        yield [types[0], *relation, types[1], *weight, *time], sides | stated | directed
    columns = {f"{end}_type_column": f"{end}_type" for end in ("source", "target") if types}
    for source, target in ("source", "target"), ("from", "to"):  # a row that repeats the header is skipped
        yield [source, *relation, target, *weight, *time, *columns.values()], columns | directed


def _reads_back(path: Path, graph: Graph, header: list[str], options: Mapping[str, Any]) -> bool:
    """Say whether the reader finds this header in a file, a graph's count of edges, and each column in its place."""
    from nbgraph.io.edges.formats import read_batches  # these import numba
    from nbgraph.io.tabular.reading import Reading

    reading = Reading(str(path), options)
    try:
        edges = sum(len(batch.names) // 2 for batch in read_batches(str(path), reading))
    except NbgraphError:
        return False
    has = {"source": True, "relation": graph.relations is not None, "target": True, "weight": graph.weights is not None}
    has["time"] = graph.times is not None
    roles = {role: at for role, at in reading.roles.items() if role in has and at is not None}
    in_place = roles == {role: at for at, role in enumerate(filter(has.get, has))}
    return in_place and reading.may_be_ours and (edges, len(reading.header or ())) == (graph.edge_count, len(header))


def _joins_first_type_to_second(graph: Graph) -> bool:
    boundary = graph.nodes.type_ranges[0].stop
    return bool(graph.sources.max(initial=-1) < boundary <= graph.targets.min(initial=boundary))


def _edge_lines(graph: Graph, has_types: bool) -> Iterator[Sequence[str]]:
    written = None if graph.times is None else time_writer(graph.times, has_dates(graph))
    for part in row_blocks(graph.sources, _EDGES_AT_ONCE):
        ends = graph.sources[part], graph.targets[part]
        columns = [graph.nodes.names.some(rows) for rows in ends]
        if graph.relations is not None:
            columns.insert(1, [graph.relation_names[each] for each in graph.relations[part].tolist()])
        if graph.weights is not None:
            columns.append(graph.weights[part].astype(str).tolist())
        fields = [map(_edge_list_field, column) for column in columns]
        if written:
            fields.append(map(str, written(np.asarray(graph.times)[part])))
        for rows in ends if has_types else ():
            types = [graph.nodes.type_names[each] for each in np.asarray(graph.nodes.type_ids)[rows].tolist()]
            fields.append(map(_edge_list_field, types))
        yield from zip(*fields, strict=True)


def _edge_list_field(name: str) -> str:
    if "\n" in name or "\r" in name:
        raise InputError(f"The name {name!r} has a line break, which a tab-separated file cannot hold. Rename it.")
    return _quoted(escape_formula(name), _NEEDS_QUOTES["\t"])
