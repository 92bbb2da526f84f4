"""Reads the nodes' labels: one `node, label` pair a line."""

import csv
import io
import os
from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from nbgraph.errors import InputError
from nbgraph.io.tabular.streams import open_stream
from nbgraph.nodes import UNKNOWN, Nodes
from nbgraph.system.budget import check_resident
from nbgraph.system.console import log

_DELIMITERS = "\t,; "
_COMMENT_MARKS = ("#", "%")
_SAMPLE_LINES = 1000
_LABEL_HEADINGS = {"label", "labels", "class", "category", "group", "community"}
_MOST_CELLS = 2**32  # of `truth`
_LINE_BYTES = 350  # as Python objects, besides the text
_TEXT_AT_ONCE = 1 << 18
_CURE = "Raise --memory, or label fewer nodes"

_Find = Callable[[list[str]], np.ndarray]


@dataclass(frozen=True, eq=False)
class Labels:
    rows: np.ndarray  # of the labelled nodes, ascending
    truth: np.ndarray  # bool: a row for each of `rows`, a column for each of `label_names`
    label_names: list[str]  # sorted
    unknown: int = 0  # how many of the file's names are not nodes


def read_labels(path: str | os.PathLike[str], nodes: Nodes, type_name: str | None = None) -> Labels:
    """Read the labels. A node may be on several lines. Names that are not among `nodes` are counted and left out."""
    path = Path(path)

    def find(names: list[str]) -> np.ndarray:
        rows = nodes.find(names, type_name)
        absent = np.flatnonzero(rows == UNKNOWN)  # edge lists drop the spaces around a name that is not in quotes
        rows[absent] = nodes.find([names[at].strip(" \t") for at in absent], type_name)
        return rows

    pairs = _pairs(path, _lines(path), find)
    if not pairs:
        raise InputError(f"{path} holds no labels. Give it one `node, label` pair a line.")
    rows = find([name for name, _ in pairs])
    if _starts_with_header(pairs, rows):
        pairs, rows = pairs[1:], rows[1:]
    return _labels(str(path), pairs, rows, nodes, type_name)


def labels_from(given: Any, nodes: Nodes, type_name: str | None = None) -> Labels:
    """Take labels from a dict or a pandas Series, by name. A node may have a list of them, and None or NaN for none."""
    if not hasattr(given, "items"):
        raise InputError(f"labels must be a path, or a dict from names to labels, not this {type(given).__name__}.")
    listed = ((name, own if isinstance(own, list | tuple | set | np.ndarray) else [own]) for name, own in given.items())
    pairs = [(str(name), str(label)) for name, own in listed for label in own if _is_given(label)]
    if not pairs:
        raise InputError("labels holds no labels.")
    return _labels("labels", pairs, nodes.find([name for name, _ in pairs], type_name), nodes, type_name)


def _is_given(label: Any) -> bool:
    return isinstance(label, str) or str(label) not in ("None", "nan", "<NA>")


def _labels(path: str, pairs: list[tuple[str, str]], rows: np.ndarray, nodes: Nodes, type_name: str | None) -> Labels:
    known = rows != UNKNOWN
    unknown = list(dict.fromkeys(pairs[line][0] for line in np.flatnonzero(~known)))
    if not known.any():
        raise InputError(
            f"No name in {path} is a {type_name or 'node'} of the model: it has {unknown[0]!r}, and the model has "
            f"names like {nodes.names[0]!r}. Put the node first on each line, then its label."
        )
    if unknown:
        log.info(f"{path}: left out {len(unknown):,} of its names that the model lacks, such as {unknown[0]!r}.")
    labels = [pairs[line][1] for line in np.flatnonzero(known)]
    return Labels(*_tabulate(path, rows[known], labels), unknown=len(unknown))


def _lines(path: Path) -> list[str]:
    try:
        with open_stream(str(path)) as stream:
            file, lines, characters = io.TextIOWrapper(stream, "utf-8-sig", newline=""), [], 0
            while more := file.readlines(_TEXT_AT_ONCE):
                lines += more
                characters += sum(map(len, more))
                size = _LINE_BYTES * len(lines) + 2 * characters
                check_resident({f"the first {len(lines):,} lines of {path}": size}, _CURE)
            return lines
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error


def _pairs(path: Path, lines: list[str], find: _Find) -> list[tuple[str, str]]:
    sample = list(islice(filter(str.strip, lines), _SAMPLE_LINES))
    delimiter = max(_DELIMITERS, key=lambda delimiter: _fit(sample, delimiter, find))

    def is_comment(line: str) -> bool:  # `#python` may be a node
        return line.startswith(_COMMENT_MARKS) and not _fit([line], delimiter, find)[0]

    reader = _reader(("" if is_comment(line) else line for line in lines), delimiter, strict=True)
    pairs = []
    try:
        for row in reader:
            fields = _trimmed(row)
            if len(fields) == 2:
                pairs.append((fields[0], fields[1].strip()))
            elif len(fields) > 2 or (fields and len(row) == 1):  # `name,` is a node with no label
                raise csv.Error(f"expected 2 fields, found {len(fields)}")
    except csv.Error as error:
        raise InputError(
            f"{path}, line {reader.line_num}: {error}. Give one `node, label` pair a line, "
            "with double quotes around a field that holds the delimiter."
        ) from error
    return pairs


def _reader(lines: Any, delimiter: str, strict: bool = False) -> Any:
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=delimiter != "\t", strict=strict)


def _trimmed(row: list[str]) -> list[str]:
    """Drop the empty fields that a spreadsheet leaves at the end."""
    end = len(row)
    while end and not row[end - 1].strip():
        end -= 1
    return row[:end]


def _fit(lines: list[str], delimiter: str, find: _Find) -> tuple[int, int]:
    """Count the lines that this delimiter splits after a known name, and those that it splits at all."""
    limit = csv.field_size_limit()
    rows = [_trimmed(next(_reader([line[:limit]], delimiter))) for line in lines]
    names = [row[0] for row in rows if len(row) > 1]
    return int((find(names) != UNKNOWN).sum()), len(names)


def _starts_with_header(pairs: list[tuple[str, str]], rows: np.ndarray) -> bool:
    heading = pairs[0][1]
    if len(pairs) == 1 or any(label == heading for _, label in pairs[1:]):
        return False
    return bool(rows[0] == UNKNOWN) or heading.casefold() in _LABEL_HEADINGS


def _tabulate(path: str, rows: np.ndarray, labels: list[str]) -> tuple[np.ndarray, np.ndarray, list[str]]:
    label_names = sorted(set(labels))
    labelled, places = np.unique(rows, return_inverse=True)
    if len(labelled) * len(label_names) > _MOST_CELLS:
        cause = f"{path} has {len(label_names):,} different labels for {len(labelled):,} nodes, which is too many."
        raise InputError(f"{cause} Check that its second column holds classes, and keep the commonest.")
    check_resident({"the table of nodes by label": len(labelled) * len(label_names)}, _CURE)
    column_of = {label: column for column, label in enumerate(label_names)}
    truth = np.zeros((len(labelled), len(label_names)), bool)
    truth[places, [column_of[label] for label in labels]] = True
    return labelled, truth, label_names
