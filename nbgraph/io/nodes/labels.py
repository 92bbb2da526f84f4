"""Reads the nodes' labels from a table of (node, label) rows, or from a mapping."""

import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from nbgraph.errors import InputError
from nbgraph.io.nodes.tables import id_column, is_id_heading, opened_cells, share_of_nodes
from nbgraph.io.tabular.headers import plain, thing_in, words
from nbgraph.io.tabular.reading import NONE
from nbgraph.io.tabular.sample import Sample, listed
from nbgraph.io.tabular.table import is_frame
from nbgraph.nodes import UNKNOWN, Nodes
from nbgraph.system.budget import check_resident
from nbgraph.system.console import log

# In order of preference.
_HEADINGS = "label", "labels", "class", "category", "group", "community", "cluster", "topic", "genre", "target", "y"
_WHOLE = re.compile(r"([-+]?[0-9]{1,18})(\.0*)?")
_NUMBER, _MOST_NUMBERS = re.compile(r"[-+]?[0-9]*\.?[0-9]+([eE][-+]?[0-9]+)?"), 30  # more fractions are a measurement
_LIST, _LISTED = (
    re.compile(r"\[(['\"].*['\"]|[-0-9, ]*)\]"),
    re.compile(r"""(?<=['"])[^'",\s][^'"]*(?=['"])|-?[0-9]+"""),
)
_NONE = "NA", "N/A", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", "\\N", "?"
_MOST_CELLS = 2**32  # of `truth`
_LINE_BYTES = 350  # as Python objects, besides the text
_CURE = "Raise --memory, or label fewer nodes"


@dataclass(frozen=True, eq=False)
class Labels:
    """The labels of some nodes. A node may have several."""

    rows: np.ndarray  # of the labelled nodes, ascending
    truth: np.ndarray  # bool: a row for each of `rows`, a column for each of `label_names`
    label_names: list[str]  # sorted
    unknown: int = 0  # how many of the file's names are not nodes


def read_labels(
    source: Any,
    nodes: Nodes,
    type_name: str | None = None,
    id_column: str | None = None,
    label_column: str | None = None,
    encoding: str = "utf-8",
) -> Labels:
    """Read labels from a path or a frame. A node may have several rows. Unknown names are counted and left out."""
    asked = {plain(name) for name in (id_column, label_column) if name and not name.isdecimal()}

    def is_heading(cell: str) -> bool:
        return plain(cell) in asked if asked else is_id_heading(cell) or plain(cell) in _HEADINGS[:6]

    pairs, size = list[tuple[str, str]](), 0
    with opened_cells(source, nodes, encoding, is_heading) as (file, sample, parts):
        columns = _columns(file, sample, nodes, id_column, label_column) if sample.width else []
        heading = thing_in(sample.label(columns[0])) if columns else ""
        if not type_name:
            type_name = next((name for name in nodes.type_names if heading and thing_in(name) == heading), None)
        for (names, labels), _ in parts(columns) if columns else ():
            pairs += [pair for pair in zip(names, labels, strict=True) if all(pair)]
            size += _LINE_BYTES * len(names) + 2 * sum(map(len, names + labels))
            check_resident({f"the first {len(pairs):,} lines of {file}": size}, _CURE)
    if not pairs:
        raise InputError(f"{file} holds no labels. Give it one `node, label` pair a line.")
    return _labels(file, pairs, nodes, type_name)


def _columns(file: str, sample: Sample, nodes: Nodes, asked_ids: str | None, asked_labels: str | None) -> list[int]:
    ids = None if asked_ids is None else id_column(file, sample, nodes, asked_ids)
    header = [(at, words(name)) for at, name in enumerate(sample.header or ()) if at != ids]
    named = [
        at for word in _HEADINGS for at, own in header if own[-1:] == (word,) or own in ((word, "id"), (word, "name"))
    ]
    named.sort(key=lambda at: sample.distinct(at) == len(sample.cells(at)))  # Gephi's Label is a display name
    labels = next(iter(named), None)
    if asked_labels is not None:
        labels = sample.column_named("--label-column", asked_labels, file)
    ids = id_column(file, sample, nodes, None, () if labels is None else [labels]) if ids is None else ids
    if labels is not None:
        return [ids, labels]
    if len(others := [at for at in range(sample.width) if at != ids and not sample.is_index(at)]) != 1:
        columns = listed(list(map(sample.label, range(sample.width))))
        raise InputError(f"{file} has the columns {columns}. Name the one that holds the labels with --label-column.")
    if asked_ids is None and not is_id_heading(sample.label(ids)) and _is_reversed(sample, nodes, ids, others[0]):
        first, second = ids + 1, others[0] + 1
        raise InputError(
            f"{file}: column {second} looks more like the nodes than column {first} does. "
            f"Pass --id-column {second} if the label comes first, or --id-column {first} if the node does."
        )
    return [ids, *others]


def _is_reversed(sample: Sample, nodes: Nodes, ids: int, labels: int) -> bool:
    is_varied = sample.distinct(labels) > max(2 * sample.distinct(ids), len(sample.cells(labels)) / 2)
    lacks_nodes = not nodes.has_each(sample.values(ids), or_display_name=True).any()
    return share_of_nodes(sample, nodes, labels) > 0.9 and (is_varied or lacks_nodes)


def labels_from(given: Any, nodes: Nodes, type_name: str | None = None) -> Labels:
    """Take labels from a dict or a pandas Series, by name. A node may have a list of them, and None or NaN for none."""
    if not hasattr(given, "items"):
        expected = "a path, a frame, or a dict from names to labels"
        raise InputError(f"labels must be {expected}, not this {type(given).__name__}.")
    pairs = [(_key(name), str(label)) for name, label in _pairs_in(given)]
    if not pairs:
        raise InputError("labels holds no labels.")
    return _labels("labels", pairs, nodes, type_name)


def _key(name: Any) -> Any:
    return (str(name[0]), str(name[1])) if isinstance(name, tuple) and len(name) == 2 else str(name)


def as_classes(labels: Labels, missing: str | None) -> Labels:
    """Split the cells that list several labels, drop the word for none, and refuse measurements."""
    names = labels.label_names
    if missing is None and (word := next((name for name in names if name in _NONE), None)):
        cause = f"Some labels are {word!r}, which may stand for none."
        raise InputError(f"{cause} Pass --missing {shlex.quote(word)} if it does, or --missing none if it is a class.")
    if len(names) > _MOST_NUMBERS and all(map(_NUMBER.fullmatch, names)) and not all(map(_WHOLE.fullmatch, names)):
        cause = f"The labels are {len(names):,} different numbers, such as {names[1]}, and not classes."
        raise InputError(f"{cause} Group them into ranges, or name another --label-column.")
    parts = [_LISTED.findall(name) if _LIST.fullmatch(name) else [name] for name in names]
    for separator in "|;,":  # it lists several only if one of the parts is also a label alone
        cut = [[each.strip() for each in name.split(separator) if each.strip()] for name in names]
        if not set(names).isdisjoint(each for own in cut if len(own) > 1 for each in own):
            log.info("Cells such as %r list several labels.", names[int(np.argmax(list(map(len, cut))))])
            parts = cut
            break
    dropped = {missing} - {NONE}
    column_of = {name: at for at, name in enumerate(sorted({each for own in parts for each in own} - dropped))}
    if list(column_of) == names:
        return labels
    truth = np.zeros((len(labels.rows), len(column_of)), bool)
    for had, own in zip(labels.truth.T, parts, strict=True):
        truth[:, [column_of[each] for each in own if each in column_of]] |= had[:, None]
    return Labels(labels.rows[kept := truth.any(axis=1)], truth[kept], list(column_of), labels.unknown)


def as_given(texts: np.ndarray, given: Any) -> np.ndarray:
    """Turn labels back into the numbers or other values that they were in a dict or a Series. A table's stay text."""
    if not hasattr(given, "items") or is_frame(given):
        return texts
    values = {str(label): label for _, label in _pairs_in(given)}
    are_numbers = all(isinstance(each, Real | np.bool_) for each in values.values())
    return np.array([values.get(text, text) for text in texts], None if are_numbers else object)


def _pairs_in(given: Any) -> Iterator[tuple[Any, Any]]:
    listed = ((name, own if isinstance(own, list | tuple | set | np.ndarray) else [own]) for name, own in given.items())
    return ((name, label) for name, own in listed for label in own if _is_given(label))


def _is_given(label: Any) -> bool:
    return bool(label) if isinstance(label, str) else str(label) not in ("None", "nan", "<NA>")


def _without_unlabelled(pairs: list[tuple[str, str]]) -> list[tuple[str, str]]:
    """Drop the label -1, which to scikit-learn is none. It is a class beside only 1, or beside lower numbers."""
    labels = {label for _, label in pairs}
    numbers = {label: int(whole[1]) for label in labels if (whole := _WHOLE.fullmatch(label))}
    if min(numbers.values(), default=0) != -1 or {numbers.get(label) for label in labels} == {-1, 1}:
        return pairs
    kept = [pair for pair in pairs if numbers.get(pair[1]) != -1]
    if not kept:
        raise InputError("Every label is -1, which stands for none.")
    log.info(f"Left out {len(pairs) - len(kept):,} labels of -1, which stands for none. If it is a class, rename it.")
    return kept


def _labels(path: str, pairs: list[tuple[Any, str]], nodes: Nodes, type_name: str | None) -> Labels:
    pairs = _without_unlabelled(pairs)
    names = [name for name, _ in pairs]
    if any(isinstance(name, tuple) for name in names):
        rows = np.array([nodes.row(name) if nodes.has(name) else UNKNOWN for name in names])
    else:
        rows = nodes.find(names, type_name)
        rows = nodes.or_by_display_name(rows, names, type_name) if (rows == UNKNOWN).mean() > 0.5 else rows
    known = rows != UNKNOWN
    unknown = list(dict.fromkeys(pairs[line][0] for line in np.flatnonzero(~known)))
    if not known.any():
        raise InputError(
            f"No name in {path} is a {type_name or 'node'} of the model: it has {unknown[0]!r}, and the model has "
            f"names like {nodes.names[0]!r}. Name their column with --id-column."
        )
    if unknown:
        log.info(f"{path}: left out {len(unknown):,} of its names that the model lacks, such as {unknown[0]!r}.")
    labels = [pairs[line][1] for line in np.flatnonzero(known)]

    label_names = sorted(set(labels))
    labelled, places = np.unique(rows[known], return_inverse=True)
    if len(labelled) * len(label_names) > _MOST_CELLS:
        cause = f"{path} has {len(label_names):,} different labels for {len(labelled):,} nodes, which is too many."
        raise InputError(f"{cause} Check that its --label-column holds classes, and keep the commonest.")
    check_resident({"the table of nodes by label": len(labelled) * len(label_names)}, _CURE)
    column_of = {label: column for column, label in enumerate(label_names)}
    truth = np.zeros((len(labelled), len(label_names)), bool)
    truth[places, [column_of[label] for label in labels]] = True
    return Labels(labelled, truth, label_names, unknown=len(unknown))
