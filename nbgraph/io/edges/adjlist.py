"""Text in which a line holds a node and then its neighbours: adjacency lists, and Cytoscape's SIF."""

from collections.abc import Iterator

import numpy as np

from nbgraph.errors import InputError
from nbgraph.io.edges.batches import Batch
from nbgraph.io.edges.edgelist import read_edgelist
from nbgraph.io.tabular.comments import CommentFilter
from nbgraph.io.tabular.headers import named_roles
from nbgraph.io.tabular.layout import DELIMITERS, asked_delimiter, find_delimiter, head_rows, syntax_for
from nbgraph.io.tabular.reading import COLUMN_OPTIONS, NONE, Reading
from nbgraph.io.tabular.rows import Text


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
