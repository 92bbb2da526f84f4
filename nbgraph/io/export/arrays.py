"""Writers of vectors in binary array formats: NumPy, HDF5, safetensors, PyTorch and Parquet."""

import json
import zipfile
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import IO, Any

import h5py
import numpy as np

from nbgraph.errors import InputError, require
from nbgraph.io.export.rows import BLOCK_NUMBERS, FLOAT, Blocks, Rows
from nbgraph.io.export.text import write_names
from nbgraph.system.blocks import gather
from nbgraph.system.budget import check_resident
from nbgraph.system.console import log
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
    """Yield the columns of text to store: the key in the file, the rows that it describes, and its blocks."""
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
