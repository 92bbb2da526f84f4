"""Exporting a model's vectors: the table of formats, and the writers of the binary ones."""

import dataclasses
import json
import os
import zipfile
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain
from pathlib import Path
from typing import IO, Any, NamedTuple

import h5py
import numpy as np

from nbgraph.errors import InputError, OptionError, require, suggest
from nbgraph.io.export import text
from nbgraph.io.export.rows import BLOCK_NUMBERS, FLOAT, Blocks, NameRules, Rows, Speller, node_rows, relation_rows
from nbgraph.io.export.text import write_names
from nbgraph.model import Embedding
from nbgraph.store.folder import check_not_input
from nbgraph.system.blocks import gather
from nbgraph.system.budget import check_resident
from nbgraph.system.console import log
from nbgraph.system.files import atomic_files
from nbgraph.system.machine import size_text

# An .npz pads its names to one length. A warning needs both this many bytes and this multiple of the unpadded size.
_NOTABLE_BYTES, _NOTABLE_PADDING = 10e6, 10
_MOST_PADDING_BYTES = 1 << 32  # beyond which very long names are refused
_PICKLED_NAME_BYTES = 150  # of memory for each name while torch pickles it


def write_npy(rows: Rows, vectors_path: Path, names_path: Path) -> None:
    with vectors_path.open("wb") as file:
        _write_npy(file, FLOAT, rows.shape, rows.vector_blocks())
    write_names(rows, names_path)


def write_npz(rows: Rows, path: Path) -> None:
    with zipfile.ZipFile(path, "w") as archive:
        for key, part, blocks in _text_columns(rows):
            dtype = _unicode_dtype(blocks, part.shape[0])
            with archive.open(f"{key}.npy", "w", force_zip64=True) as file:
                _write_npy(file, dtype, part.shape[:1], _padded(blocks, dtype))
        for key, part in _vector_tables(rows):
            with archive.open(f"{key}.npy", "w", force_zip64=True) as file:
                _write_npy(file, FLOAT, part.shape, part.vector_blocks())


def write_hdf5(rows: Rows, path: Path) -> None:
    # Through a Python file, so that a full disk is an ordinary OSError.
    with path.open("w+b") as raw, h5py.File(raw, "w") as file:
        for key, part, blocks in _text_columns(rows):
            fill_dataset(file.create_dataset(key, part.shape[:1], h5py.string_dtype()), blocks())
        for key, part in _vector_tables(rows):
            fill_dataset(file.create_dataset(key, part.shape, FLOAT), part.vector_blocks())


def fill_dataset(dataset: h5py.Dataset, blocks: Iterable[Any]) -> None:
    """Write consecutive blocks of rows into an HDF5 dataset."""
    start = 0
    for block in blocks:
        dataset[start : start + len(block)] = block
        start += len(block)


def write_safetensors(rows: Rows, path: Path) -> None:
    """Write safetensors. Names go in as bytes of JSON: the format has strings only in its header, of at most 100 MB."""
    tensors: list[tuple[str, str, tuple[int, ...], int]] = []  # each one's key, type, shape and bytes
    for key, part in _vector_tables(rows):
        tensors.append((key, "F32", part.shape, part.shape[0] * part.shape[1] * FLOAT.itemsize))
    for key, _, blocks in _text_columns(rows):
        size = sum(map(len, _json_list(blocks)))
        tensors.append((key, "U8", (size,), size))
    entries, offset = {}, 0
    for key, dtype, shape, size in tensors:
        entries[key] = {"dtype": dtype, "shape": shape, "data_offsets": [offset, offset + size]}
        offset += size
    header = json.dumps(entries).encode()
    header += b" " * (-len(header) % 8)  # so that the floats are aligned when the file is mapped
    with path.open("wb") as file:
        file.write(len(header).to_bytes(8, "little") + header)
        for _, part in _vector_tables(rows):
            file.writelines(vectors.tobytes() for vectors in part.vector_blocks())
        for _, _, blocks in _text_columns(rows):
            file.writelines(_json_list(blocks))


def write_torch(rows: Rows, path: Path) -> None:
    torch = require("torch", "torch", "Writing a .pt file")
    count, dim = rows.shape
    copied = 0 if rows.chosen is None else FLOAT.itemsize * count * dim
    names = _PICKLED_NAME_BYTES * count + 3 * len(rows.nodes.names.data)
    check_resident({"the names": names, "the vectors of the type": copied}, "Raise --memory, or export to .safetensors")
    content: dict[str, Any] = {key: list(chain.from_iterable(blocks())) for key, _, blocks in _text_columns(rows)}
    for key, part in _vector_tables(rows):
        table = part.table if part.chosen is None else gather(part.table, part.chosen)
        content[key] = torch.from_numpy(np.require(table, FLOAT, ["C", "W"]))  # a mapped table is not copied
    with path.open("wb") as file:
        try:
            torch.save(content, file)
        except RuntimeError as error:  # torch raises this while closing after a failed write
            raise error.__context__ or error from None


def write_parquet(rows: Rows, path: Path) -> None:
    arrow, parquet = (require(module, "pyarrow", "Writing Parquet") for module in ("pyarrow", "pyarrow.parquet"))
    columns, dim = rows.columns(), rows.shape[1]
    schema = arrow.schema({**dict.fromkeys(columns, arrow.string()), "vector": arrow.list_(arrow.float32(), dim)})
    with path.open("wb") as file, parquet.ParquetWriter(file, schema, use_dictionary=["type"]) as writer:
        for vectors, *texts in zip(rows.vector_blocks(), *(blocks() for blocks in columns.values()), strict=True):
            lists = arrow.FixedSizeListArray.from_arrays(vectors.ravel(), dim)
            writer.write_table(arrow.table([*texts, lists], schema=schema))


def _vector_tables(rows: Rows) -> list[tuple[str, Rows]]:
    """Return the tables of vectors to store, each with its key in the file."""
    return [("vectors", rows)] + ([] if rows.relations is None else [("relation_vectors", rows.relations)])


def _text_columns(rows: Rows) -> Iterator[tuple[str, Rows, Blocks]]:
    """Yield (key in the file, rows described, blocks of strings) for each text column to store."""
    for heading, blocks in rows.columns().items():
        yield f"{heading}s", rows, blocks
    if rows.relations is not None:
        yield "relation_names", rows.relations, rows.relations.name_blocks


def _write_npy(file: IO[bytes], dtype: np.dtype, shape: tuple[int, ...], blocks: Iterable[np.ndarray]) -> None:
    np.lib.format.write_array_header_1_0(file, {"descr": dtype.str, "fortran_order": False, "shape": shape})
    for block in blocks:
        file.write(block.tobytes())


def _unicode_dtype(blocks: Blocks, count: int) -> np.dtype:
    """Return the fixed-width type that holds the longest text. Warn, or refuse, if padding would waste much."""
    longest = max(chain.from_iterable(blocks()), key=len, default="")
    dtype = np.dtype(f"<U{len(longest) or 1}")
    size, needed = dtype.itemsize * count, 4 * sum(map(len, chain.from_iterable(blocks())))
    if size > max(_NOTABLE_BYTES, _NOTABLE_PADDING * needed):
        cause = f"An .npz pads every name to the longest, and {longest[:30]!r}... has {len(longest):,} characters"
        message = f"{cause}: the names take {size_text(size)}. Export to .h5 or .parquet instead."
        if len(longest) > 1000 and size > _MOST_PADDING_BYTES:
            raise InputError(message)
        log.warning("%s", message)
    return dtype


def _padded(blocks: Blocks, dtype: np.dtype) -> Iterator[np.ndarray]:
    step = max(1, 4 * BLOCK_NUMBERS // dtype.itemsize)
    return (np.array(texts[start : start + step], dtype) for texts in blocks() for start in range(0, len(texts), step))


def _json_list(blocks: Blocks) -> Iterator[bytes]:
    yield b"["
    for index, texts in enumerate(blocks()):
        yield (b", " if index else b"") + json.dumps(texts, ensure_ascii=False)[1:-1].encode()
    yield b"]"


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
    "npz": Format((".npz",), write_npz, _C_STRINGS, holds_relations=True),
    "npy": Format((".npy",), write_npy, _LINES, companions=(".names.txt",)),
    "tsv": Format((".tsv",), partial(text.write_table, delimiter="\t"), _CELLS),
    "csv": Format((".csv",), partial(text.write_table, delimiter=","), _CELLS),
    "word2vec": Format((".txt", ".vec", ".w2v"), text.write_word2vec, _WORDS),
    "word2vec-binary": Format((".bin",), text.write_word2vec_binary, _WORDS),
    "parquet": Format((".parquet",), write_parquet),
    "hdf5": Format((".h5", ".hdf5"), write_hdf5, _C_STRINGS, holds_relations=True),
    "safetensors": Format((".safetensors",), write_safetensors, holds_relations=True),
    "pt": Format((".pt", ".pth"), write_torch, holds_relations=True),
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
        check_not_input(each, embedding.graph.files)
    with atomic_files(*paths, force=force) as drafts:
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
