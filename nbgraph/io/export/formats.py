"""Writes a model's vectors in the formats that other tools open."""

import dataclasses
import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from nbgraph.errors import OptionError, suggest
from nbgraph.io.export import arrays, text
from nbgraph.io.export.rows import Changes, NameRules, Rows, fit_names, node_rows, relation_rows
from nbgraph.model import Embedding
from nbgraph.store.folder import check_spared
from nbgraph.system.console import log
from nbgraph.system.files import whole_files


class Format(NamedTuple):
    suffixes: tuple[str, ...]
    write: Callable[..., None]  # takes the rows, then a path for each file
    names: NameRules = NameRules()
    holds_relations: bool = False  # beside the nodes
    companions: tuple[str, ...] = ()  # the suffixes of its other files


_C_STRINGS = NameRules(r"\0")
_CELLS = NameRules(r"\0", opens_in_spreadsheets=True)
_WORDS = NameRules(r"[ \t\n\v\f\r\0]|\A\Z", holds_types=False)
_LINES = NameRules(r"[\t\n\v\f\r\0\x1c-\x1e\x85\u2028\u2029]|\A[\s\ufeff]*\Z")  # readers skip a blank line

FORMATS = {
    "npz": Format((".npz",), arrays.write_npz, _C_STRINGS, holds_relations=True),
    "npy": Format((".npy",), arrays.write_npy, _LINES, companions=(".names.txt",)),
    "tsv": Format((".tsv",), partial(text.write_table, delimiter="\t"), _CELLS),
    "csv": Format((".csv",), partial(text.write_table, delimiter=","), _CELLS),
    "word2vec": Format((".txt", ".vec", ".w2v"), text.write_word2vec, _WORDS),
    "word2vec-binary": Format((".bin",), text.write_word2vec_binary, _WORDS),
    "parquet": Format((".parquet",), arrays.write_parquet),
    "hdf5": Format((".h5", ".hdf5"), arrays.write_hdf5, _C_STRINGS, holds_relations=True),
    "safetensors": Format((".safetensors",), arrays.write_safetensors, holds_relations=True),
    "pt": Format((".pt", ".pth"), arrays.write_torch, holds_relations=True),
    "projector": Format((), text.write_projector, _LINES, companions=(".metadata.tsv",)),
}
PBG = "pbg"  # a folder with the whole model, where the others are files of rows


def export(
    embedding: Embedding,
    path: str | os.PathLike[str],
    *,
    format: str | None = None,
    type: str | None = None,
    relations: bool = False,
    replace: str | None = None,
    exact_names: bool = False,
    force: bool = False,
    instead: Callable[[], Rows] | None = None,
) -> dict[str, Any]:
    """Write the vectors to `path`, in the format that its suffix or `format` names.

    `type` keeps the nodes of one type; `relations` writes the relations instead of the nodes. A name that the
    format cannot hold is refused, unless `replace` gives a character to stand in. In CSV and TSV a name that a
    spreadsheet would run gains an apostrophe, unless `exact_names`. `instead` gives other rows to write.

    Returns the `files` written, the `format`, `rows`, `dim`, and how many names were `renamed`.
    """
    path = Path(path)
    format_name = _format_name(path, format)
    chosen = FORMATS[format_name]
    if relations and type is not None:
        raise OptionError("--type chooses among nodes, so it does not go with --relations. Leave one out.")
    fit = partial(fit_names, rules=chosen.names, format_name=format_name, replacement=replace, exact=exact_names)
    paths = [path, *(path.parent / (path.stem + suffix) for suffix in chosen.companions)]
    for each in paths:
        check_spared(each, embedding.graph.files)
    with whole_files(*paths, force=force) as drafts:
        rows, changes = fit(
            instead() if instead else relation_rows(embedding) if relations else node_rows(embedding, type)
        )
        if chosen.holds_relations and not (relations or instead) and embedding.relation_vectors is not None:
            beside, more = fit(relation_rows(embedding))
            rows = dataclasses.replace(rows, relations=beside)
            changes = Changes(changes.count + more.count, changes.example or more.example)
        chosen.write(rows, *drafts)
    _note(changes, guarded=chosen.names.opens_in_spreadsheets and not exact_names)
    count, dim = rows.shape
    return {"files": list(map(str, paths)), "format": format_name, "rows": count, "dim": dim, "renamed": changes.count}


def _format_name(path: Path, given: str | None) -> str:
    if given is not None:
        if given not in FORMATS:
            names = [*FORMATS, PBG]
            raise OptionError(f"There is no format {given!r}.{suggest(given, names)} Formats: {', '.join(names)}.")
        return given
    for name, known in FORMATS.items():
        if path.suffix.lower() in known.suffixes:
            return name
    suffixes = ", ".join(known.suffixes[0] for known in FORMATS.values() if known.suffixes)
    raise OptionError(f"Cannot tell a format from the name {path}. End it in one of {suffixes}, or pass --format.")


def _note(changes: Changes, guarded: bool) -> None:
    if changes.count:
        why = " An apostrophe keeps a spreadsheet from running a name; --exact-names leaves it out." if guarded else ""
        log.info(f"Altered {changes.count:,} of the names, such as {changes.example}.{why}")
