"""The formats that have a line for each node."""

import re
from collections.abc import Callable, Iterator
from itertools import chain, compress
from pathlib import Path
from typing import TextIO

from nbgraph.errors import InputError
from nbgraph.io.export.rows import Rows


def quoting(delimiter: str) -> Callable[[str], str]:
    """Return what makes a field of some text."""
    # A spreadsheet may split at another delimiter than ours, which must not set a formula free.
    needs_quotes = re.compile(rf'[{delimiter}"\t\r\n]|[,;]\s*[=+\-@]')
    return lambda text: '"' + text.replace('"', '""') + '"' if needs_quotes.search(text) else text


def write_table(rows: Rows, path: Path, *, delimiter: str) -> None:
    field = quoting(delimiter)
    with create(path) as file:
        file.write(delimiter.join([*rows.columns(), *(f"d{i}" for i in range(rows.shape[1]))]) + "\n")
        for texts, numbers in zip(_texts(rows), _numbers(rows, delimiter), strict=True):
            file.write(delimiter.join([*map(field, texts), numbers]) + "\n")


def write_word2vec(rows: Rows, path: Path) -> None:
    with create(path) as file:
        file.write("{} {}\n".format(*rows.shape))
        for name, numbers in zip(chain.from_iterable(rows.name_blocks()), _numbers(rows, " "), strict=True):
            file.write(f"{name} {numbers}\n")


def write_word2vec_binary(rows: Rows, path: Path) -> None:
    with path.open("wb") as file:
        file.write(b"%d %d\n" % rows.shape)
        for names, vectors in zip(rows.name_blocks(), rows.vector_blocks(), strict=True):
            for name, vector in zip(names, vectors, strict=True):
                file.write(b"%b %b\n" % (name.encode(), vector.tobytes()))


def write_projector(rows: Rows, vectors_path: Path, metadata_path: Path) -> None:
    if rows.shape[1] < 2:
        raise InputError("The Projector refuses vectors of one dimension. Choose another format.")
    with create(vectors_path) as file:
        file.writelines(numbers + "\n" for numbers in _numbers(rows, "\t"))
    write_names(rows, metadata_path, headed=True)


def write_names(rows: Rows, path: Path, headed: bool = False) -> None:
    """Write a name a line, then its type if types are mixed, and any display name. The Projector can tell a header
    only if there are several columns.
    """
    kept = [heading != "type" or rows.mixes_types for heading in rows.columns()]
    with create(path) as file:
        lines = chain([tuple(rows.columns())] * (headed and sum(kept) > 1), _texts(rows))
        file.writelines("\t".join(compress(texts, kept)) + "\n" for texts in lines)


def create(path: Path) -> TextIO:
    return path.open("w", encoding="utf-8", newline="")


def _texts(rows: Rows) -> Iterator[tuple[str, ...]]:
    return zip(*(chain.from_iterable(blocks()) for blocks in rows.columns().values()), strict=True)


def _numbers(rows: Rows, delimiter: str) -> Iterator[str]:
    template = delimiter.join(["%.9g"] * rows.shape[1])  # nine digits give back every float32
    return (template % tuple(vector.tolist()) for vectors in rows.vector_blocks() for vector in vectors)
