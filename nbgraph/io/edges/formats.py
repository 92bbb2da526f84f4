"""Picks the reader for a file: by --input-format, else by how the file starts, else by its suffix."""

import io
import re
from collections.abc import Generator
from pathlib import Path

from nbgraph.errors import InputError
from nbgraph.io.edges.adjlist import read_adjlist
from nbgraph.io.edges.batches import Batch
from nbgraph.io.edges.edgelist import read_edgelist
from nbgraph.io.edges.matrices import read_mtx, read_npz
from nbgraph.io.edges.numpy_files import read_npy
from nbgraph.io.edges.ogb import read_ogb
from nbgraph.io.edges.parquet import read_parquet
from nbgraph.io.tabular.reading import Reading
from nbgraph.io.tabular.rows import Text
from nbgraph.io.tabular.streams import STANDARD_INPUT, open_stream

_TEXT_READERS = {"edgelist": read_edgelist, "adjlist": read_adjlist, "mtx": read_mtx}
_BINARY_READERS = {"parquet": read_parquet, "npy": read_npy, "npz": read_npz}
_SIGNATURES = {
    "mtx": rb"(?i)(\xef\xbb\xbf)?%+MatrixMarket",
    "parquet": rb"PAR1[\x00-\x08\x0e-\x1f]",  # PAR1 is also a gene
    "npy": rb"\x93NUMPY",
    "npz": rb"PK\x03\x04",
}
# Much of this would split into fields without a fault, and give a graph of nonsense.
_SAVE_AS_CSV = "Save its edges as CSV, or load it with NetworkX and use Graph.from_networkx."
_UNREADABLE = {
    rb"\s*<(\?xml|graphml|gexf|!DOCTYPE|html)": f"XML or HTML. {_SAVE_AS_CSV}",
    rb'\s*(\[\s*[\[{]|\{\s*"[^"\n]*"\s*:)': f"JSON. {_SAVE_AS_CSV}",
    rb"(Creator .*\n)?\s*graph\s*\[": f"GML. {_SAVE_AS_CSV}",
    rb"\s*(strict )?(di)?graph\b[^\n{,\t]*\{\s": f"a Graphviz file. {_SAVE_AS_CSV}",
    rb"(?i)\s*\*(vertices|network) ": f"a Pajek file. {_SAVE_AS_CSV}",
    rb"version https://git-lfs": "a Git LFS pointer, not the data. Run: git lfs pull",
    rb"(?s).{257}ustar[ \0]": "a tar archive. Unpack it, and name the file of edges.",
    rb"\x28\xb5\x2f\xfd": "compressed with Zstandard. Pipe it in: zstdcat FILE | nbgraph ... -",
    rb"\x89HDF": "an HDF5 file. An imported graph opens only by its path, and uncompressed.",
}


def read_batches(path: str, reading: Reading) -> Generator[Batch, None, None]:
    kind = reading.options.input_format
    if kind == "ogb" or (path != STANDARD_INPUT and kind is None and Path(path).is_dir()):
        yield from read_ogb(reading, Path(path))
        return
    with open_stream(path) as stream:
        kind = kind or format_of(reading.file, stream.peek())
        if kind in _TEXT_READERS:
            yield from _TEXT_READERS[kind](reading, Text(reading.file, stream, reading.options.encoding))
        else:
            on_disk = isinstance(stream.raw, io.BufferedReader) and stream.seekable()
            yield from _BINARY_READERS[kind](reading, stream if on_disk else io.BytesIO(stream.read()))


def format_of(file: str, start: bytes) -> str:
    for kind, signature in _SIGNATURES.items():
        if re.match(signature, start):
            return kind
    for signature, what in _UNREADABLE.items():
        if re.match(signature, start):
            raise InputError(f"{file} is {what}")
    suffix = Path(re.sub(r"\.(gz|bz2|xz)$", "", file.lower())).suffix
    return {".adjlist": "adjlist", ".adj": "adjlist", ".mtx": "mtx", ".parquet": "parquet"}.get(suffix, "edgelist")
