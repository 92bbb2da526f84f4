"""Skips comment lines, without losing the edges of a node named #python unnoticed."""

import numpy as np

from nbgraph.cpu.tokenize import SPACE
from nbgraph.errors import InputError
from nbgraph.io.tabular.fields import Fields
from nbgraph.io.tabular.reading import Reading
from nbgraph.io.tabular.rows import Rows


class CommentFilter:
    """A comment is in doubt if a word is joined to its mark and it has `width` fields, or any number for None."""

    def __init__(self, reading: Reading, width: int | None) -> None:
        self._reading = reading
        self._width = width
        self._doubts: dict[int, str] = {}  # by mark, where the first is
        self._doubt_count = 0
        self._name_starts = np.zeros(256, bool)

    def skip(self, rows: Rows) -> Rows:
        if rows.comments.any() and "comment" not in self._reading.given:
            self._note_doubts(rows.where(rows.comments))
        return rows.where(~rows.comments)

    def watch(self, names: Fields) -> None:
        self._name_starts[names.text.take(names.spans[:, 0])] = True

    def finish(self) -> None:
        for mark, place in self._doubts.items():
            if self._name_starts[mark]:
                raise InputError(
                    f"{place} could be a comment or an edge, since some names start with {chr(mark)}. Pass --comment "
                    f"none if no line is a comment, or name the mark that starts one, as in --comment '#'."
                )
        if self._doubts:
            remark = f"comments shaped like edges: {self._doubt_count:,} skipped (--comment none would read them)"
            self._reading.remarks.append(remark)

    def _note_doubts(self, comments: Rows) -> None:
        firsts = comments.column(0)
        marks, seconds = firsts.text[firsts.spans[:, 0]], firsts.text[firsts.spans[:, 0] + 1]
        joined = (firsts.lengths() > 1) & (seconds != SPACE) & (seconds != marks)
        doubts = comments.where(joined if self._width is None else joined & (comments.widths == self._width))
        self._doubt_count += len(doubts)
        marks = doubts.fields.text[doubts.column(0).spans[:, 0]]
        for mark, row in zip(*np.unique(marks, return_index=True), strict=True):
            self._doubts.setdefault(int(mark), doubts.place(row))
        self.watch(doubts.where(doubts.widths > 1).column(1))
