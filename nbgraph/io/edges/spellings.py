"""Restores the names that a file spells otherwise: `'=x`, escaped for spreadsheets, and `17851.0`, as pandas writes the
whole numbers of a column with gaps.

One name does not show which is meant, so this comes after reading, and goes by all the names of a file or a column.
"""

import re
from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise

import numpy as np

from nbgraph.io.tabular.formulas import escaped_among, may_be_escaped
from nbgraph.io.tabular.reading import Reading
from nbgraph.io.tabular.rows import Fields
from nbgraph.nodes import DOTTED, POINTED, WHOLE, Names, Nodes
from nbgraph.system.blocks import row_blocks

_PADDED = re.compile(r"0[0-9]+\Z")
_LONGEST_VERSION = len("99.0")


def respelt(
    names: Names,
    columns: Sequence[np.ndarray],
    readings: Sequence[Reading],
    known: Nodes | None,
    number: Callable[[Fields], tuple[np.ndarray, Names]],
) -> Names:
    """Return the names as they are meant, and renumber `columns` in place. Those index `names`, and hold the edges of
    `readings` in turn. `known` are the names of a model. `number` returns an id for each field, and the distinct names.
    """
    starts, stops = names.offsets[:-1], names.offsets[1:]
    if not any(_may_differ(names.data, starts[part], stops[part]) for part in names.parts()):
        return names
    spans = pairwise(accumulate((reading.edges for reading in readings), initial=0))
    files = [[column[start:stop] for column in columns] for start, stop in spans]
    masks = [[_used(column, len(names)) for column in own] for own in files]
    fields = Fields.from_names(names)
    floats = _floats(names, [mask for own in masks for mask in own], known)
    fields.spans[floats, 1] -= len(".0")
    # Each name has two forms, whole and without its first byte, since one file may escape it and another not.
    forms = Fields(fields.text, np.hstack([fields.spans, fields.spans + np.array([1, 0])]).reshape(-1, 2))
    used, escaped = [np.any(own, axis=0) for own in masks], np.zeros((len(files), len(names)), bool)
    needed = np.column_stack([~np.any(used, axis=0), np.zeros(len(names), bool)])
    for reading, mask, own in zip(readings, used, escaped, strict=True):
        if reading.is_text:
            rows = np.flatnonzero(mask)
            own[rows[escaped_among(fields.take(rows), known, reading.may_be_ours)]] = True
        needed |= np.column_stack([mask & ~own, own])
    ids = np.zeros(len(forms), np.int32)
    ids[needed.ravel()], meant = number(forms.take(np.flatnonzero(needed)))
    for own, file in zip(escaped, files, strict=True):
        new_ids = np.where(own, ids[1::2], ids[0::2])
        for column in file:
            for part in row_blocks(column):
                column[part] = new_ids[column[part]]
    return meant


def _may_differ(data: np.ndarray, starts: np.ndarray, stops: np.ndarray) -> bool:
    is_pointed = (data[stops - 1] == ord("0")) & (data.take(stops - 2, mode="clip") == ord("."))
    return bool(is_pointed.any() or may_be_escaped(data, starts).any())


def _used(column: np.ndarray, count: int) -> np.ndarray:
    mask = np.zeros(count, bool)
    for part in row_blocks(column):
        mask[column[part]] = True
    return mask


def _floats(names: Names, columns: list[np.ndarray], known: Nodes | None) -> np.ndarray:
    """Return the rows of the names such as 7.0 that stand for whole numbers. `columns` masks the names of each column.

    They do in a column of whole numbers alone, and beside words if 7 is in another column. They do not beside 7.5 or
    007, which pandas would not have written so, nor if the model has them as they are.
    """
    kinds = np.zeros((4, len(names)), bool)
    for part in names.parts():
        texts = names.tolist(part.start, part.stop)
        kinds[:, part] = [list(map(bool, map(kind.match, texts))) for kind in (POINTED, WHOLE, DOTTED, _PADDED)]
    pointed, whole, dotted, padded = kinds
    if dotted.any() and np.diff(names.offsets)[pointed].max(initial=0) <= _LONGEST_VERSION:
        return np.empty(0, int)
    beside_words, literal = np.zeros(len(names), bool), ~np.any(columns, axis=0)
    for column in columns:
        if (column & ~pointed & ~whole).any():
            beside_words |= column
            literal |= column & (column & (whole | dotted | padded)).any()
    rows = np.flatnonzero(pointed & ~literal)
    is_float, texts = ~beside_words[rows], names.some(rows)
    is_float &= not (known and known.has_like(POINTED))
    is_float[names.matches([text.removesuffix(".0") for text in texts])[0]] = True
    if known:
        is_float[known.names.matches(texts)[0]] = False
    return rows[is_float]
