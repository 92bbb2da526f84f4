"""Text with an edge a line: CSV and its kin, and the files of SNAP, KONECT, Gephi and NetworkX."""

import re
from collections.abc import Iterator

import numpy as np

from nbgraph.cpu.tokenize import SPACE
from nbgraph.errors import InputError
from nbgraph.io.edges.batches import Batch, Directions, end_types
from nbgraph.io.edges.weights import AttributeWeights, WeightParser
from nbgraph.io.tabular.columns import Columns, choose_columns
from nbgraph.io.tabular.comments import CommentFilter
from nbgraph.io.tabular.doubts import check_count_line, check_decimal_points
from nbgraph.io.tabular.fields import Fields
from nbgraph.io.tabular.layout import DELIMITERS, Layout, find_layout
from nbgraph.io.tabular.reading import NONE, TYPE_OPTIONS, Reading
from nbgraph.io.tabular.rows import Rows, Text
from nbgraph.io.tabular.sample import Sample
from nbgraph.io.tabular.words import are_two_kinds, plain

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
