"""Text with an edge a line: CSV and its kin, and the files of SNAP, KONECT, Gephi and NetworkX.

Text in which a line holds a node and then its neighbours: adjacency lists, and Cytoscape's SIF.

Edges from a table whose columns have types.
"""

import re
from collections.abc import Iterator

import numpy as np

from nbgraph.errors import InputError
from nbgraph.io.edges.batches import BATCH_EDGES, Batch, Directions, end_types
from nbgraph.io.edges.weights import AttributeWeights, WeightParser, checked
from nbgraph.io.tabular.ambiguity import check_count_line, check_decimal_points
from nbgraph.io.tabular.binary_files import naming_arrow_failures
from nbgraph.io.tabular.columns import Columns, choose_columns
from nbgraph.io.tabular.headers import named_roles
from nbgraph.io.tabular.kernels import SPACE
from nbgraph.io.tabular.layout import (
    DELIMITERS,
    CommentFilter,
    Layout,
    asked_delimiter,
    find_delimiter,
    find_layout,
    head_rows,
    syntax_for,
)
from nbgraph.io.tabular.reading import COLUMN_OPTIONS, NONE, TEXT_OPTIONS, TYPE_OPTIONS, Reading, row_place
from nbgraph.io.tabular.rows import Fields, Rows, Text
from nbgraph.io.tabular.sample import Sample
from nbgraph.io.tabular.table import Table, numbers_in, texts_in
from nbgraph.io.tabular.words import are_two_kinds, plain
from nbgraph.nodes import Names

_KONECT = re.compile(rb"% *(sym|asym|bip)[ \t]+\w+[ \t]*\n")


def read_edgelist(reading: Reading, text: Text) -> Iterator[Batch]:
    konect = _KONECT.match(text.start)
    layout = find_layout(reading, text, " " if konect else text.delimiter)
    delimiter, sample = layout.delimiter, layout.sample
    if not sample.cells(0) and re.match(rb"[#%]\w", text.head):
        reading.remarks.append("lines that start with # or % are comments (--comment none would read them)")
    kind = "KONECT" if konect else "NetworkX" if layout.syntax.attributes else ""
    reading.how += [] if text.delimiter else [f"{kind} {DELIMITERS.get(delimiter, repr(delimiter))}-separated".strip()]
    if konect:
        reading.directed, reading.bipartite = konect[1] == b"asym", konect[1] == b"bip"
    elif reading.options.directed is None and re.search(r"\bdirected\b", " ".join(layout.comments), re.IGNORECASE):
        reading.remarks.append("a comment says directed (--directed would follow edges one way only)")

    attributes = AttributeWeights(reading) if layout.syntax.attributes else None
    settled = {"relation": None, "weight": 2 if layout.sample.width > 2 else None} if konect else None
    columns = Columns(0, None, 1) if attributes or not sample.cells(0) else choose_columns(reading, sample, settled)
    if not reading.given.get("bipartite", reading.bipartite or are_two_kinds(*reading.end_headings)):
        check_decimal_points(reading, sample, columns.source, columns.target)
    comments, weights, directions = CommentFilter(reading, sample.width), WeightParser(), Directions(reading)
    edges = node_rows = 0
    for chunk in text.rows(layout.syntax):
        filled = _without_repeated_headers(comments.skip(chunk.where(chunk.lines > layout.header_line)), sample)
        rows = _without_nodes(filled, sample, columns)
        edges, node_rows = edges + len(rows), node_rows + len(filled) - len(rows)
        _check_widths(reading, rows, layout, columns)
        comments.watch(names := rows.names(columns.source, columns.target))
        batch = Batch(names, attributes.read(rows) if attributes else None, types=_types(reading, rows, columns))
        if columns.weight is not None:
            batch = batch._replace(weights=weights.parse(rows.column(columns.weight), rows.place))
        if columns.relation is not None:
            batch = batch._replace(relations=rows.names(columns.relation))
        if columns.extra is not None:
            batch = batch._replace(extra=rows.reaching(columns.extra))
        if columns.direction is not None:
            directions.watch(rows.reaching(columns.direction), len(rows))
        yield batch
    if attributes:
        attributes.finish()
    elif not (layout.header_line or konect) and reading.options.header is None:
        check_count_line(reading, sample, edges)
    if node_rows:
        reading.remarks.append(f"skipped {node_rows:,} rows whose ends are empty (--nodes would read them as nodes)")
    comments.finish()
    weights.finish(semicolons=delimiter == ";")
    directions.finish()


def _types(reading: Reading, rows: Rows, columns: Columns) -> Fields | None:
    """A column that a flag names must be filled in. One that was only guessed at need not be."""
    chosen = zip((columns.source_type, columns.target_type), TYPE_OPTIONS, strict=True)
    found = [(at, option, None if at is None else rows.reaching(at)) for at, option in chosen]
    for at, option, fields in found:
        if fields is not None and option in reading.given and not (lengths := fields.lengths()).all():
            raise InputError(
                f"{rows.place(int(lengths.argmin()))}, column {(at or 0) + 1}: a type is empty. Fill it in."
            )
    return end_types(reading, found[0][2], found[1][2])


def _without_nodes(rows: Rows, sample: Sample, columns: Columns) -> Rows:
    """Drop the rows with no ends from a table that has an id before them, as Neo4j's export of a whole graph does."""
    if sample.header is None or plain(sample.header[0]) != "id" or min(columns.source, columns.target) < 2:
        return rows
    return rows.where(rows.widths > min(at for at in columns[:4] if at is not None))


def _without_repeated_headers(rows: Rows, sample: Sample) -> Rows:
    """Drop the headers of files joined end to end, each of which may also have a byte-order mark."""
    if sample.header is None:
        return rows
    kept, firsts = np.ones(len(rows), bool), rows.column(0)
    for row in (*firsts.equal_to(sample.header[0]), *firsts.equal_to("\ufeff" + sample.header[0])):
        kept[row] = rows.cells(row)[1:] != sample.header[1:]
    return rows.where(kept)


def _check_widths(reading: Reading, rows: Rows, layout: Layout, columns: Columns) -> None:
    """Refuse a row of another width: it may have a delimiter within a name, which would shift its columns."""
    width, spaced = layout.sample.width, layout.syntax.delimiter == SPACE
    ragged = reading.options.weight_column == NONE and layout.sample.header is None and not layout.syntax.attributes
    fewest = width if spaced and not ragged else max(filter(None, columns[:4])) + 1
    bad = rows.widths < fewest if ragged else (rows.widths < fewest) | (rows.widths > width)
    if not bad.any():
        return
    row = int(bad.argmax())
    count, shown = rows.widths[row], layout.delimiter.join(rows.cells(row)[:20])[:80]
    if count < width and rows.ends_open(row, layout.delimiter):
        empty = min(at for at in columns[:4] if at is not None and at >= count)
        cure = (
            "Give it a weight, or pass --weight-column none."
            if empty == columns.weight
            else "Fill it in or remove the row."
        )
        raise InputError(f"{rows.place(row)}, column {empty + 1}: the field is empty. {cure}")
    if count > width:
        cure = "Quote a name that holds the delimiter, or name another with --delimiter."
    elif count == columns.weight:
        cure = "Give it a weight, or pass --weight-column none."
    else:
        cure = "Complete or remove the row, or name the right --delimiter."
    if spaced and count > 1:
        cure += " An adjacency list needs --input-format adjlist."
    raise InputError(f"{rows.place(row)}: {shown!r} has {count} field{'s' * int(count > 1)}, not {width}. {cure}")


def read_adjlist(reading: Reading, text: Text) -> Iterator[Batch]:
    reading.refuse_options("an adjacency list", *COLUMN_OPTIONS, "header")
    return _read(reading, text, asked_delimiter(reading) or find_delimiter(reading, text), is_sif=False)


def read_sif(reading: Reading, text: Text) -> Iterator[Batch]:
    """The second field is the relation. Many files of this name are plain tables, and are read as such."""
    delimiter = asked_delimiter(reading) or ("\t" if b"\t" in text.head else " ")
    head = head_rows(reading, text, delimiter)
    head, asked = (
        head.where(~head.comments),
        {name: reading.given[name] for name in COLUMN_OPTIONS if name in reading.given},
    )
    has_header = reading.options.header or (len(head) and "source" in named_roles(head.cells(0)))
    if has_header or (head.widths <= 2).all() or asked not in ({}, {"relation_column": "2"}, {"relation_column": NONE}):
        return read_edgelist(reading, text)
    return _read(reading, text, delimiter, is_sif=True)


def _read(reading: Reading, text: Text, delimiter: str, is_sif: bool) -> Iterator[Batch]:
    reading.how.append(
        f"{DELIMITERS.get(delimiter, repr(delimiter))}-separated {'SIF' if is_sif else 'adjacency list'}"
    )
    comments = CommentFilter(reading, None)
    for chunk in text.rows(syntax_for(reading, delimiter)):
        rows = comments.skip(chunk)
        if is_sif and (short := rows.widths == 2).any():
            raise InputError(f"{rows.place(int(short.argmax()))}: a relation must be followed by a target.")
        heads = np.cumsum(rows.widths) - rows.widths
        head_of = np.repeat(heads, rows.widths)
        places = np.arange(len(head_of)) - head_of
        fields = rows.fields.take(np.repeat(rows.firsts, rows.widths) + places)
        if not (lengths := fields.lengths()).all():
            row = int(np.searchsorted(heads, lengths.argmin(), "right")) - 1
            raise InputError(f"{rows.place(row)}: a name is empty. Remove the extra delimiter.")
        is_node, targets = (places != 1) | (not is_sif), np.flatnonzero(places > is_sif)
        comments.watch(names := fields.take(np.flatnonzero(is_node)))
        numbers, has_relations = np.cumsum(is_node) - 1, is_sif and reading.options.relation_column != NONE
        relations = fields.take(head_of[targets] + 1) if has_relations else None
        yield Batch(names, None, relations, numbers[head_of[targets]], numbers[targets])
    comments.finish()


def read_table(reading: Reading, table: Table, what: str) -> Iterator[Batch]:
    reading.refuse_options(what, *TEXT_OPTIONS)
    reading.how.append(what.removeprefix("a ").removeprefix("an "))
    with naming_arrow_failures(reading.file, what):
        if table.height:
            yield from _batches(reading, table)


def _batches(reading: Reading, table: Table) -> Iterator[Batch]:
    sample = table.sample()
    used = {role: at for role, at in choose_columns(reading, sample)._asdict().items() if at is not None}
    start, parser, directions = 0, WeightParser(), Directions(reading)
    for columns in table.parts(list(used.values()), BATCH_EDGES):
        part, place = dict(zip(used, columns, strict=True)), row_place(reading.file, start)
        fields = {
            role: table.names_in(values, sample.label(used[role]), place)
            if role in ("source", "relation", "target") or f"{role}_column" in reading.given
            else Fields.from_names(Names.from_strings(texts_in(values)))
            for role, values in part.items()
            if role != "weight"
        }
        batch = Batch(
            fields["source"].interleave(fields["target"]), relations=fields.get("relation"), extra=fields.get("extra")
        )
        if "weight" in part:
            numbers = numbers_in(part["weight"])
            batch = batch._replace(
                weights=parser.parse(numbers, place) if isinstance(numbers, Fields) else checked(numbers, place)
            )
        if "direction" in part:
            directions.watch(fields["direction"], len(columns[0]))
        yield batch._replace(types=end_types(reading, fields.get("source_type"), fields.get("target_type")))
        start += len(columns[0])
    parser.finish(semicolons=False)
    directions.finish()
