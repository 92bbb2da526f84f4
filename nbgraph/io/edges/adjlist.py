"""Adjacency lists: a line holds a node and then its neighbours, if it has any."""

from collections.abc import Iterator

import numpy as np

from nbgraph.errors import InputError
from nbgraph.io.edges.batches import Batch
from nbgraph.io.tabular.comments import CommentFilter
from nbgraph.io.tabular.layout import DELIMITERS, asked_delimiter, find_delimiter, syntax_for
from nbgraph.io.tabular.reading import COLUMN_OPTIONS, Reading
from nbgraph.io.tabular.rows import Text


def read_adjlist(reading: Reading, text: Text) -> Iterator[Batch]:
    reading.refuse_options("an adjacency list", *COLUMN_OPTIONS, "header")
    delimiter = asked_delimiter(reading) or find_delimiter(reading, text)
    reading.how.append(f"{DELIMITERS.get(delimiter, repr(delimiter))}-separated adjacency list")
    comments = CommentFilter(reading, None)
    for chunk in text.rows(syntax_for(reading, delimiter)):
        rows = comments.skip(chunk)
        heads = np.cumsum(rows.widths) - rows.widths
        head_of = np.repeat(heads, rows.widths)
        places = np.arange(len(head_of)) - head_of
        names = rows.fields.take(np.repeat(rows.firsts, rows.widths) + places)
        if not (lengths := names.lengths()).all():
            row = int(np.searchsorted(heads, lengths.argmin(), "right")) - 1
            raise InputError(f"{rows.place(row)}: a name is empty. Remove the extra delimiter.")
        comments.watch(names)
        neighbours = np.flatnonzero(places)
        yield Batch(names, sources=head_of[neighbours], targets=neighbours)
    comments.finish()
