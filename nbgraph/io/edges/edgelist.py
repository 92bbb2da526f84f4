"""Text with an edge a line: CSV and its kin, and the files of SNAP, KONECT, Gephi and NetworkX."""

import re
from collections.abc import Iterator

import numpy as np

from nbgraph.cpu.tokenize import SPACE
from nbgraph.errors import InputError
from nbgraph.io.edges.batches import Batch, Directions
from nbgraph.io.edges.weights import AttributeWeights, WeightParser
from nbgraph.io.tabular.columns import Columns, Sample, choose_columns
from nbgraph.io.tabular.comments import CommentFilter
from nbgraph.io.tabular.layout import DELIMITERS, Layout, find_layout
from nbgraph.io.tabular.reading import NONE, Reading
from nbgraph.io.tabular.rows import Rows, Text

_KONECT = re.compile(rb"% *(sym|asym|bip)[ \t]+\w+[ \t]*\n")


def read_edgelist(reading: Reading, text: Text) -> Iterator[Batch]:
    konect = _KONECT.match(text.start)
    layout = find_layout(reading, text, " " if konect else None)
    delimiter = chr(layout.syntax.delimiter)
    if not layout.sample.rows and re.match(rb"[#%]\w", text.head):
        reading.remarks.append("lines that start with # or % are comments (--comment none would read them)")
    kind = "KONECT" if konect else "NetworkX" if layout.syntax.attributes else ""
    reading.how.append(f"{kind} {DELIMITERS.get(delimiter, repr(delimiter))}-separated".strip())
    if konect:
        reading.directed, reading.bipartite = konect[1] == b"asym", konect[1] == b"bip"
    elif reading.options.directed is None and re.search(r"\bdirected\b", " ".join(layout.comments), re.IGNORECASE):
        reading.remarks.append("a comment says directed (--directed would follow edges one way only)")

    attributes = AttributeWeights(reading) if layout.syntax.attributes else None
    settled = {"relation": None, "weight": 2 if layout.sample.width > 2 else None} if konect else None
    columns = Columns(0, 1) if attributes else choose_columns(reading, layout.sample, settled)
    comments, weights, directions = CommentFilter(reading, layout.sample.width), WeightParser(), Directions(reading)
    for chunk in text.rows(layout.syntax):
        rows = comments.skip(chunk.where(chunk.lines > layout.header_line))
        rows = _without_repeated_headers(rows, layout.sample)
        _check_widths(reading, rows, layout, columns)
        names = rows.names(columns.source, columns.target)
        comments.watch(names)
        batch = Batch(names, attributes.read(rows) if attributes else None)
        if columns.weight is not None:
            batch = batch._replace(weights=weights.parse(rows.column(columns.weight), rows.place))
        if columns.relation is not None:
            batch = batch._replace(relations=rows.names(columns.relation))
        if columns.direction is not None:
            directions.watch(rows.where(rows.widths > columns.direction).column(columns.direction), len(rows))
        yield batch
    if attributes:
        attributes.finish()
    comments.finish()
    weights.finish(semicolons=delimiter == ";")
    directions.finish()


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
    fewest = width if spaced and not ragged else max(columns.used()) + 1
    bad = rows.widths < fewest if ragged else (rows.widths < fewest) | (rows.widths > width)
    if not bad.any():
        return
    row = int(bad.argmax())
    count, shown = rows.widths[row], chr(layout.syntax.delimiter).join(rows.cells(row)[:20])[:80]
    if count > width:
        cure = "Quote a name that holds the delimiter, or name another with --delimiter."
    elif count == columns.weight:
        cure = "Give it a weight, or pass --weight-column none."
    else:
        cure = "Complete or remove the row, or name the right --delimiter."
    if spaced and count > 1:
        cure += " An adjacency list needs --input-format adjlist."
    raise InputError(f"{rows.place(row)}: {shown!r} has {count} field{'s' * int(count > 1)}, not {width}. {cure}")
