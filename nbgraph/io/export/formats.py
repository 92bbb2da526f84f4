"""The table of export formats, and `export`, which writes a model's vectors in one of them."""

import dataclasses
import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from nbgraph.errors import OptionError, suggest
from nbgraph.io.export import arrays, text
from nbgraph.io.export.rows import NameRules, Rows, Speller, node_rows, relation_rows
from nbgraph.model import Embedding
from nbgraph.store.folder import check_spared
from nbgraph.system.console import log
from nbgraph.system.files import whole_files


class Format(NamedTuple):
    """How one format is recognised and written."""

    suffixes: tuple[str, ...]
    write: Callable[..., None]  # takes the rows, then a path for each file
    names: NameRules = NameRules()
    holds_relations: bool = False  # in the same file as the nodes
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
PBG = "pbg"  # PyTorch-BigGraph's folder holds the whole model, so io/pbg writes it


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
    make_rows: Callable[[], Rows] | None = None,
) -> dict[str, Any]:
    """Write the vectors to `path`, in the format that its suffix or `format` names.

    `type` keeps the nodes of one type; `relations` writes the relations instead of the nodes. A name that the
    format cannot hold is refused, unless `replace` gives a character to stand in. In CSV and TSV a name that a
    spreadsheet would run gains an apostrophe, unless `exact_names`. `make_rows` computes rows to write in place of the
    model's own, and is called only once the path has been checked.

    Returns the `files` written, the `format`, `rows`, `dim`, and how many names were `renamed`.
    """
    path = Path(path)
    format_name = _format_name(path, format)
    chosen = FORMATS[format_name]
    if relations and type is not None:
        raise OptionError("--type chooses among nodes, so it does not go with --relations. Leave one out.")
    escapes_formulas = chosen.names.opens_in_spreadsheets and not exact_names
    speller = Speller(format_name, chosen.names, replace, escapes_formulas)
    paths = [path, *(path.parent / (path.stem + suffix) for suffix in chosen.companions)]
    for each in paths:
        check_spared(each, embedding.graph.files)
    with whole_files(*paths, force=force) as drafts:
        rows = make_rows() if make_rows else relation_rows(embedding) if relations else node_rows(embedding, type)
        rows = speller.applied_to(rows)
        if chosen.holds_relations and not (relations or make_rows) and embedding.relation_vectors is not None:
            rows = dataclasses.replace(rows, relations=speller.applied_to(relation_rows(embedding)))
        chosen.write(rows, *drafts)
    if altered := speller.altered:
        why = " An apostrophe keeps a spreadsheet from running a name; --exact-names leaves it out."
        log.info(f"Altered {altered:,} of the names, such as {speller.example}.{why if escapes_formulas else ''}")
    count, dim = rows.shape
    return {"files": list(map(str, paths)), "format": format_name, "rows": count, "dim": dim, "renamed": altered}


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
