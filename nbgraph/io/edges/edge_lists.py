"""Reads edge lists: text with an edge a line (CSV, SNAP, KONECT, Gephi, NetworkX), tables with typed columns, and text
with a node and its neighbours on each line (adjacency lists and Cytoscape's SIF).
"""

import re
from collections.abc import Iterator

import numpy as np

from nbgraph.errors import InputError, OptionError
from nbgraph.io.edges.batches import BATCH_EDGES, Batch, end_types, weights_from
from nbgraph.io.tabular.binary_files import naming_arrow_failures
from nbgraph.io.tabular.columns import Columns, choose_columns
from nbgraph.io.tabular.headers import named_roles, plain
from nbgraph.io.tabular.kernels import SPACE
from nbgraph.io.tabular.layout import (
    DELIMITERS,
    CommentFilter,
    Layout,
    asked_delimiter,
    check_count_line,
    find_delimiter,
    find_layout,
    head_rows,
    syntax_for,
)
from nbgraph.io.tabular.reading import COLUMN_OPTIONS, NAME_OPTIONS, NONE, TEXT_OPTIONS, TYPE_OPTIONS, Reading
from nbgraph.io.tabular.rows import DecimalMarks, Fields, Rows, Text
from nbgraph.io.tabular.sample import Sample
from nbgraph.io.tabular.table import Table, numbers_in, texts_in

_KONECT = re.compile(rb"% *(sym|asym|bip)[ \t]+\w+[ \t]*\n")
_WEIGHT_CURE = "Give it a weight, or pass --weight-column none."


def read_edgelist(reading: Reading, text: Text) -> Iterator[Batch]:
    """Read delimited text with an edge a line. Its first rows decide the layout and the columns."""
    konect = _KONECT.match(text.start)
    layout = find_layout(reading, text, " " if konect else text.delimiter)
    delimiter, sample = layout.delimiter, layout.sample
    reading.is_text, reading.may_be_ours = True, reading.is_results or delimiter == "\t"  # as `split` writes
    if not sample.cells(0) and re.match(rb"[#%]\w", text.head):
        reading.remarks.append("lines that start with # or % are comments (--comment none would read them)")
    if not text.delimiter:
        kind = "KONECT " if konect else "NetworkX " if layout.syntax.attributes else ""
        reading.how.append(f"{kind}{DELIMITERS.get(delimiter, repr(delimiter))}-separated")
    if konect:
        reading.directed, reading.bipartite = konect[1] == b"asym", konect[1] == b"bip"
    elif reading.options.directed is None and re.search(r"\bdirected\b", " ".join(layout.comments), re.IGNORECASE):
        reading.remarks.append("a comment says directed (--directed would follow edges one way only)")

    attributes = AttributeWeights(reading) if layout.syntax.attributes else None
    fixed = {"relation": None, "weight": 2 if sample.width > 2 else None} if konect else None
    columns = Columns(0, None, 1) if attributes or not sample.cells(0) else choose_columns(reading, sample, fixed)
    comments, decimals, directions = CommentFilter(reading, sample.width), DecimalMarks(), Directions(reading)
    edges = node_rows = 0
    for chunk in text.rows(layout.syntax):
        filled = _without_repeated_headers(comments.skip(chunk.where(chunk.lines > layout.header_line)), sample)
        rows = _without_nodes(filled, sample, columns)
        edges, node_rows = edges + len(rows), node_rows + len(filled) - len(rows)
        _check_widths(reading, rows, layout, columns)
        comments.watch(names := rows.names(columns.source, columns.target))
        found = {"weights": attributes.read(rows) if attributes else None, "types": _types(reading, rows, columns)}
        if columns.weight is not None:
            found["weights"] = weights_from(rows.column(columns.weight), rows.place, decimals)
        if columns.relation is not None:
            found["relations"] = rows.names(columns.relation)
        if columns.extra is not None:
            found["extra"] = rows.column_or_empty(columns.extra)
        if columns.direction is not None:
            directions.watch(rows.column_or_empty(columns.direction))
        yield Batch(names, found)
    if attributes:
        attributes.finish()
    elif not (layout.header_line or konect) and reading.options.header is None:
        check_count_line(reading, sample, edges)
    if node_rows:
        reading.remarks.append(f"skipped {node_rows:,} rows whose ends are empty (--nodes would read them as nodes)")
    comments.finish()
    decimals.finish(semicolons=delimiter == ";")
    directions.finish()


def _types(reading: Reading, rows: Rows, columns: Columns) -> Fields | None:
    """Return each row's source and target types. An empty type is an error only if a flag named its column."""
    found = []
    for at, option in zip((columns.source_type, columns.target_type), TYPE_OPTIONS, strict=True):
        found.append(types := None if at is None else rows.column_or_empty(at))
        if types is not None and option in reading.given and not (lengths := types.lengths()).all():
            place = rows.place(int(lengths.argmin()))
            raise InputError(f"{place}, column {(at or 0) + 1}: a type is empty. Fill it in.")
    return end_types(reading, *found)


def _without_nodes(rows: Rows, sample: Sample, columns: Columns) -> Rows:
    """Drop the rows that describe nodes (an id and no ends), which Neo4j's export mixes with those of edges."""
    if sample.header is None or plain(sample.header[0]) != "id" or min(columns.source, columns.target) < 2:
        return rows
    return rows.where(rows.widths > min(at for at in columns[:4] if at is not None))


def _without_repeated_headers(rows: Rows, sample: Sample) -> Rows:
    """Drop the repeated headers of concatenated files, each of which may have a byte-order mark."""
    if sample.header is None:
        return rows
    kept, firsts = np.ones(len(rows), bool), rows.column(0)
    for row in (*firsts.equal_to(sample.header[0]), *firsts.equal_to("\ufeff" + sample.header[0])):
        kept[row] = rows.cells(row)[1:] != sample.header[1:]
    return rows.where(kept)


def _check_widths(reading: Reading, rows: Rows, layout: Layout, columns: Columns) -> None:
    """Refuse a row with the wrong number of fields: a delimiter within a name may have shifted its columns."""
    width, spaced = layout.sample.width, layout.syntax.delimiter == SPACE
    ragged = reading.options.weight_column == NONE and layout.sample.header is None and not layout.syntax.attributes
    fewest = width if spaced and not ragged else max(filter(None, columns[:4])) + 1
    bad = rows.widths < fewest if ragged else (rows.widths < fewest) | (rows.widths > width)
    if not bad.any():
        return
    row = int(bad.argmax())
    count, shown = rows.widths[row], layout.delimiter.join(rows.cells(row)[:20])[:80]
    if count < width and rows.ends_in_empty_fields(row, layout.delimiter):
        empty = min(at for at in columns[:4] if at is not None and at >= count)
        cure = _WEIGHT_CURE if empty == columns.weight else "Fill it in or remove the row."
        raise InputError(f"{rows.place(row)}, column {empty + 1}: the field is empty. {cure}")
    if count > width:
        cure = "Quote a name that holds the delimiter, or name another with --delimiter."
    elif count == columns.weight:
        cure = _WEIGHT_CURE
    else:
        cure = "Complete or remove the row, or name the right --delimiter."
    if spaced and count > 1:
        cure += " An adjacency list needs --input-format adjlist."
    raise InputError(f"{rows.place(row)}: {shown!r} has {count} field{'s' * int(count > 1)}, not {width}. {cure}")


def read_adjlist(reading: Reading, text: Text) -> Iterator[Batch]:
    reading.refuse_options("an adjacency list", *COLUMN_OPTIONS, "header")
    return _read_neighbors(reading, text, asked_delimiter(reading) or find_delimiter(reading, text), is_sif=False)


def read_sif(reading: Reading, text: Text) -> Iterator[Batch]:
    """Read SIF, whose lines hold a source, a relation and targets; or the plain table that many .sif files are."""
    delimiter = asked_delimiter(reading) or ("\t" if b"\t" in text.head else " ")
    head = head_rows(reading, text, delimiter)
    head = head.where(~head.comments)
    asked = {name: reading.given[name] for name in COLUMN_OPTIONS if name in reading.given}
    has_header = reading.options.header or (len(head) and "source" in named_roles(head.cells(0)))
    if has_header or (head.widths <= 2).all() or asked not in ({}, {"relation_column": "2"}, {"relation_column": NONE}):
        return read_edgelist(reading, text)
    return _read_neighbors(reading, text, delimiter, is_sif=True)


def _read_neighbors(reading: Reading, text: Text, delimiter: str, is_sif: bool) -> Iterator[Batch]:
    kind = "SIF" if is_sif else "adjacency list"
    reading.how.append(f"{DELIMITERS.get(delimiter, repr(delimiter))}-separated {kind}")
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
        yield Batch(names, {"relations": relations}, numbers[head_of[targets]], numbers[targets])
    comments.finish()


def read_table(reading: Reading, table: Table, what: str) -> Iterator[Batch]:
    """Read a table with typed columns and an edge a row. `what` names its format in messages."""
    reading.notice_results(table.header or ())
    reading.refuse_options(what, *TEXT_OPTIONS)
    reading.how.append(what.removeprefix("a ").removeprefix("an "))
    if not table.height:
        return
    with naming_arrow_failures(reading.file, what):
        sample, decimals, directions = table.sample(), DecimalMarks(), Directions(reading)
        used = {role: at for role, at in choose_columns(reading, sample)._asdict().items() if at is not None}
        for columns, place in table.located_parts(reading.file, list(used.values()), BATCH_EDGES):
            part, texts = dict(zip(used, columns, strict=True)), {}
            weights = part.pop("weight", None)
            for role, values in part.items():
                if role in ("source", "relation", "target") or f"{role}_column" in reading.given:
                    texts[role] = table.names_in(values, sample.label(used[role]), place)
                else:
                    texts[role] = Fields.from_strings(texts_in(values))
            if "direction" in texts:
                directions.watch(texts["direction"])
            weights = None if weights is None else weights_from(numbers_in(weights), place, decimals)
            found = {"weights": weights, "relations": texts.get("relation"), "extra": texts.get("extra")}
            found["types"] = end_types(reading, texts.get("source_type"), texts.get("target_type"))
            yield Batch(texts["source"].interleave(texts["target"]), found)
    decimals.finish()
    directions.finish()


class Directions:
    """Counts the directed edges in Gephi's Type column. The graph is directed only if all its edges are."""

    def __init__(self, reading: Reading) -> None:
        self._reading = reading
        self._edges = self._directed = 0

    def watch(self, types: Fields) -> None:
        self._directed += sum(len(types.equal_to(word)) for word in ("Directed", "directed", "DIRECTED"))
        self._edges += len(types)

    def finish(self) -> None:
        if self._directed and self._directed == self._edges:
            self._reading.directed = True
        elif self._directed and self._reading.options.directed is None:
            self._reading.remarks.append("only some edges have the Type Directed (--directed would make all so)")


class AttributeWeights:
    """Reads weights from the dictionary that ends each line of a NetworkX edge list, such as {'weight': 2.5}.
    `--weight-column` names the key. As in NetworkX, an edge without it weighs 1.
    """

    def __init__(self, reading: Reading) -> None:
        reading.refuse_options("a NetworkX edge list", *NAME_OPTIONS)
        self._reading = reading
        self._key = reading.given.get("weight_column", "weight")
        self._found = self._key == NONE
        self._other_attributes = False
        reading.weighted = None

    def read(self, rows: Rows) -> np.ndarray | None:
        text, (starts, ends) = rows.fields.text, rows.column(2).spans.T
        whole = (text[starts] == ord("{")) & (text[ends - 1] == ord("}"))
        if not whole.all():
            raise InputError(f"{rows.place(int(whole.argmin()))}: the line does not end in {{...}} as the first does.")
        if self._key == NONE or not len(rows):
            return None
        self._other_attributes |= bool((ends - starts > 2).any())
        values = _after(text, f"'{self._key}': ".encode())
        owners = np.searchsorted(starts, values) - 1
        inside = (owners >= 0) & (values < ends[owners])
        values, owners = values[inside], owners[inside]
        if not len(values):
            return None
        self._found = True
        weights = np.ones(len(rows), np.float32)
        weights[owners] = weights_from(_numbers_at(text, values), lambda value: rows.place(owners[value]))
        return weights

    def finish(self) -> None:
        if self._found:
            self._reading.how += [] if self._key == NONE else [f"weight = {self._key}"]
        elif "weight_column" in self._reading.given:
            raise OptionError(f"--weight-column {self._key} names no attribute of an edge in {self._reading.file}.")
        elif self._other_attributes:
            self._reading.remarks.append("unused attributes (--weight-column would use one)")


def _after(text: np.ndarray, word: bytes) -> np.ndarray:
    """Find where each occurrence of `word` ends."""
    places = np.flatnonzero(text == word[0]) + 1
    for byte in word[1:]:
        places = places[text[places] == byte] + 1
    return places


def _numbers_at(text: np.ndarray, starts: np.ndarray) -> Fields:
    """Return the values that begin at `starts`, unwrapped where NumPy wrote np.float64(2.5)."""
    stops = np.flatnonzero(np.isin(text, list(b",}()")))
    following = np.searchsorted(stops, starts)
    wrapped = (text[stops[following]] == ord("(")) & (text[starts] == ord("n"))
    starts = np.where(wrapped, stops[following] + 1, starts)
    return Fields(text, np.column_stack([starts, stops[following + wrapped]]))
