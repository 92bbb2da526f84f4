"""Reads edge lists: text with an edge a line (CSV, SNAP, KONECT, Gephi, NetworkX), tables with typed columns, and text
with a node and its neighbours on each line (adjacency lists and Cytoscape's SIF).
"""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from nbgraph.errors import InputError, OptionError
from nbgraph.io.edges.batches import BATCH_EDGES, Batch, end_types, weights_from
from nbgraph.io.edges.edge_times import times_from
from nbgraph.io.tabular.binary_files import naming_arrow_failures
from nbgraph.io.tabular.columns import Columns, choose_columns
from nbgraph.io.tabular.headers import named_roles
from nbgraph.io.tabular.kernels import SPACE
from nbgraph.io.tabular.layout import (
    DELIMITERS,
    CommentFilter,
    Layout,
    asked_delimiter,
    check_count_line,
    find_delimiter,
    find_layout,
    first_row_doubt,
    head_rows,
    syntax_for,
)
from nbgraph.io.tabular.reading import COLUMN_OPTIONS, NAME_OPTIONS, NONE, TEXT_OPTIONS, TYPE_OPTIONS, Place, Reading
from nbgraph.io.tabular.rows import MAX_LINE_BYTES, DecimalMarks, Fields, Rows, Text
from nbgraph.io.tabular.sample import Sample
from nbgraph.io.tabular.table import Table, is_missing, numbers_in, texts_in, times_in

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
        reading.states_types = True
    elif reading.options.directed is None and re.search(r"\bdirected\b", " ".join(layout.comments), re.IGNORECASE):
        reading.remarks.append("a comment says directed (--directed would follow edges one way only)")

    attributes = AttributeWeights(reading) if layout.syntax.attributes else None
    fixed = {"relation": None, "weight": 2 if sample.width > 2 else None} if konect else None
    fixed = fixed and fixed | ({"time": 3} if sample.width > 3 else {})
    columns = Columns(0, None, 1) if attributes or not sample.cells(0) else choose_columns(reading, sample, fixed)
    widths = max(filter(None, columns[:4])) + 1, sample.width
    starts_with_number = 0 in (columns.source, columns.target) and sample.without(reading.missing).content(0).is_number
    comments = CommentFilter(reading, widths, not starts_with_number)
    decimals, directions, lone_words = DecimalMarks(), Directions(reading), layout.lone_words
    edges = absent = repeats = 0
    for chunk in text.rows(layout.syntax):
        filled = _without_repeated_headers(comments.skip(chunk.where(chunk.lines > layout.header_line)), sample)
        rows, names = _with_both_ends(reading, filled, layout, columns)
        edges, absent = edges + len(rows), absent + len(filled) - len(rows)
        comments.watch(names)
        if repeats <= len(lone_words):
            repeats += sum(len(names.equal_to(word)) for word in lone_words)
        found = {"weights": attributes.read(rows) if attributes else None, "types": _types(reading, rows, columns)}
        if columns.weight is not None:
            found["weights"] = weights_from(rows.column(columns.weight), rows.place, decimals, reading.drops_negatives)
        if columns.relation is not None:
            found["relations"] = rows.names(columns.relation)
        if columns.time is not None:
            found["times"] = times_from(reading, rows.column_or_empty(columns.time), rows.place)
        if columns.extra is not None:
            found["extra"] = rows.column_or_empty(columns.extra)
        if columns.direction is not None:
            directions.watch(rows.column_or_empty(columns.direction))
        yield Batch(names, found)
    if attributes:
        attributes.finish()
    elif not (layout.header_line or konect or reading.is_resumed) and reading.options.header is None:
        check_count_line(reading, sample, edges)
    comments.finish()
    if lone_words and repeats <= len(lone_words):
        raise first_row_doubt(reading, sample, "the words of its first row never come again")
    _note_absent(reading, absent)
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


def _note_absent(reading: Reading, count: int) -> None:
    if count:
        which = f"empty or {reading.missing}" if reading.missing else "empty"
        reading.remarks.append(f"left out {count:,} row{'s' * (count > 1)} in which an end is {which}")


def _with_both_ends(reading: Reading, rows: Rows, layout: Layout, columns: Columns) -> tuple[Rows, Fields]:
    """Drop the rows that lack an end, and check the widths of the others. Return those, and the names of their ends."""
    ends = columns.source, columns.target
    rows = rows.where(~rows.cut | (rows.widths > max(ends)))
    if (rows.widths <= max(ends)).any():
        _check_widths(reading, rows.where(rows.widths <= max(ends)), layout, columns)
    names = rows.fields.take(np.column_stack([rows.firsts + end for end in ends]).ravel())
    is_named = names.lengths() > 0
    if reading.missing:
        is_named[names.equal_to(reading.missing)] = False
    if not is_named.all():
        is_kept = is_named[0::2] & is_named[1::2]
        rows, names = rows.where(is_kept), names.take(np.flatnonzero(is_kept.repeat(2)))
    _check_widths(reading, rows, layout, columns)
    return rows, names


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
    bad = rows.widths < (width if spaced and not (ragged or reading.names_ends) else max(filter(None, columns[:4])) + 1)
    if not ragged and (is_long := rows.widths > width).any():
        bad[is_long] = _may_be_shifted(reading, rows.where(is_long), layout, columns)
    if not bad.any():
        return
    row = int(bad.argmax())
    count, shown = rows.widths[row], layout.delimiter.join(rows.cells(row)[:20])[:80]
    if count < width and rows.cut[row]:
        empty = min(at for at in columns[:4] if at is not None and at >= count)
        cure = _WEIGHT_CURE if empty == columns.weight else "Fill it in or remove the row."
        raise InputError(f"{rows.place(row)}, column {empty + 1}: the field is empty. {cure}")
    if count > width:
        cure = "Quote a name that holds the delimiter, or name another with --delimiter."
        if not reading.names_ends and not layout.syntax.attributes and not _is_split(rows, layout, columns)[row]:
            flags = f"--source-column {columns.source + 1} --target-column {columns.target + 1}"
            cure += f" If the last fields are spare, pass {flags}."
    elif count == columns.weight:
        cure = _WEIGHT_CURE
    else:
        cure = "Complete or remove the row, or name the right --delimiter."
    if count > 1 and (spaced or (count > width and not layout.sample.header)):
        cure += " An adjacency list needs --input-format adjlist."
    raise InputError(f"{rows.place(row)}: {shown!r} has {count} field{'s' * int(count > 1)}, not {width}. {cure}")


def _may_be_shifted(reading: Reading, rows: Rows, layout: Layout, columns: Columns) -> np.ndarray:
    """Tell the overlong rows whose last fields may not be spare: those of an adjacency list, of a weight that only some
    edges have, or of a name that holds the delimiter.
    """
    sample, ends = layout.sample, (columns.source, columns.target)
    doubted, are_numbers = _is_split(rows, layout, columns), all(sample.content(at).is_number for at in ends)
    if reading.names_ends:
        return doubted
    if not sample.header and (are_numbers or sample.width == 2):
        doubted |= ~np.isnan(rows.column(sample.width).numbers()[0])
    if not are_numbers:
        names = {name for at in ends for name in sample.values(at)}
        doubted |= (layout.delimiter == " ") | np.array([text in names for text in rows.texts(max(ends) + 1)])
    return doubted


def _is_split(rows: Rows, layout: Layout, columns: Columns) -> np.ndarray:
    """Tell the overlong rows in which a comma seems to lie within a field that is used: `Smith, J`, or a weight 1,5."""
    found, last = np.zeros(len(rows), bool), max(filter(None, columns[:4]))
    for at in range(1, last + 2) if layout.delimiter == "," else ():
        found |= rows.fields.text[rows.column_or_empty(at).spans[:, 0] - 1] == SPACE
    if layout.delimiter == "," and columns.weight == last == layout.sample.width - 1:
        found |= rows.column_or_empty(last + 1).numbers()[0] % 1 == 0
    return found


def read_adjlist(reading: Reading, text: Text) -> Iterator[Batch]:
    reading.refuse_options("an adjacency list", *COLUMN_OPTIONS, "header")
    reading.is_adjacency_list = True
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
    comments = CommentFilter(reading, (1, MAX_LINE_BYTES))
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
        absent, signed = 0, reading.drops_negatives
        for columns, place in table.located_parts(reading.file, list(used.values()), BATCH_EDGES):
            part, texts = dict(zip(used, columns, strict=True)), {}
            lacks_end = _is_absent(part["source"], reading.missing) | _is_absent(part["target"], reading.missing)
            absent += int(lacks_end.sum())
            if lacks_end.all():
                continue
            if lacks_end.any():
                part, place = _only_rows(part, place, np.flatnonzero(~lacks_end))
            weights, times = part.pop("weight", None), part.pop("time", None)
            for role, values in part.items():
                if role in ("source", "relation", "target") or f"{role}_column" in reading.given:
                    texts[role] = table.names_in(values, sample.label(used[role]), place)
                else:
                    texts[role] = Fields.from_strings(texts_in(values))
            if "direction" in texts:
                directions.watch(texts["direction"])
            weights = None if weights is None else weights_from(numbers_in(weights), place, decimals, signed)
            found = {"weights": weights, "relations": texts.get("relation"), "extra": texts.get("extra")}
            found["times"] = None if times is None else times_from(reading, times_in(times), place)
            found["types"] = end_types(reading, texts.get("source_type"), texts.get("target_type"))
            yield Batch(texts["source"].interleave(texts["target"]), found)
    _note_absent(reading, absent)
    decimals.finish()
    directions.finish()


def _is_absent(values: Any, missing: str) -> np.ndarray:
    """Tell the values of a NumPy or an Arrow array that are null, empty, or the text `missing`."""
    absent = is_missing(values).copy()
    if isinstance(values, np.ndarray):
        if values.dtype.kind in "SUTO":
            absent[~absent] = values[~absent] == (b"" if values.dtype.kind == "S" else "")
    elif str(values.type) in ("string", "large_string"):
        from pyarrow import compute

        absent |= compute.equal(values, "").fill_null(True).to_numpy(zero_copy_only=False)
    return absent | (np.array(texts_in(values), object) == missing) if missing else absent


def _only_rows(part: dict[str, Any], place: Place, rows: np.ndarray) -> tuple[dict[str, Any], Place]:
    return {role: values.take(rows) for role, values in part.items()}, lambda at: place(int(rows[at]))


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
        found, signed = _numbers_at(text, values), self._reading.drops_negatives
        weights[owners] = weights_from(found, lambda value: rows.place(owners[value]), None, signed)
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
