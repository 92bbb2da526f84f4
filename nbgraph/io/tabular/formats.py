"""Tells a file's format: by how it starts, or else by its suffix."""

import re
from pathlib import Path

from nbgraph.errors import InputError
from nbgraph.io.tabular.streams import Stream

_BLANKS = rb"(?:\s|#[^\n]*\n)*+"
_PROLOGUE = rb"(?s)\s*(?:<[?!].*?>\s*)*+"
_TERM = rb"(<[^>\s]*>|_:\S+)\s+"
_SIGNATURES = {
    "mtx": rb"(?i)%+MatrixMarket",
    "parquet": rb"PAR1[\x00-\x08\x0e-\x1f]",  # PAR1 is also a gene
    "feather": rb"ARROW1\0|FEA1\0",
    "arrow": rb"\xff\xff\xff\xff",
    "npy": rb"\x93NUMPY",
    "workbook": rb"\xd0\xcf\x11\xe0",
    "graphml": _PROLOGUE + rb"<graphml\b",
    "gexf": _PROLOGUE + rb"<gexf\b",
    "gml": _BLANKS + rb"((Creator|Version) .*\n\s*)*graph\s*\[",
    "pajek": rb"(?i)(?:\s|%[^\n]*\n)*+\*(vertices|network)\s",
    "turtle": _BLANKS + rb"(?i:@?prefix\s+\S*:\s*<|@?base\s+<)",
    "ntriples": _BLANKS + _TERM * 2 + rb"[^\n]*\.[ \t]*(\r|\n|\Z)",
    "jsonl": rb'\s*\{\s*"[^\n]*\}[ \t\r]*\n\s*\{',
    "json": rb'\s*(\[\s*[\[{]|\{\s*"[^"\n]*"\s*:)',
}
_SUFFIXES = {".adj": "adjlist", ".ndjson": "jsonl", ".nt": "ntriples", ".nq": "ntriples", ".ttl": "turtle"}
_SUFFIXES |= {f".{kind}": kind for kind in ("adjlist", "mtx", "parquet", "sif", "jsonl")}
_SAVE = "Save its table as CSV or Parquet."
# Some of these would split into fields without a fault, and give a graph of nonsense.
_UNREADABLE = {
    rb"\s*<(\?xml|!DOCTYPE|html|rdf:)": f"XML or HTML, but neither GraphML nor GEXF. {_SAVE}",
    rb"\s*(strict )?(di)?graph\b[^\n{,\t]*\{\s": "a Graphviz file. Convert it to GML with gv2gml.",
    rb"(c( [^\n]*)?\r?\n)*p \w+ \d+ \d+\s": "in DIMACS format. Keep the edges alone: sed '/^[cp]/d; s/^[ae] //'",
    rb"(\d+ [^\d\n][^\n]*\n)+#\r?\n\d+ \d+": "in Trivial Graph Format. Save it as GraphML.",
    rb"version https://git-lfs": "a Git LFS pointer, not the data. Run: git lfs pull",
    rb"(?s).{257}ustar[ \0]": "a tar archive. Unpack it, and name the file to read.",
    rb"7z\xbc\xaf|Rar!\x1a|\x04\x22\x4d\x18|\xff\x06\0\0sNaPpY": "packed by 7-Zip, RAR, LZ4 or Snappy. Unpack it.",
    rb"\x89HDF": "an HDF5 file. An imported graph opens only by its path, and uncompressed.",
    rb"MATLAB \d\.\d MAT-file": "a MATLAB file. Load it with scipy.io.loadmat, and pass the matrix to nbgraph.train.",
    rb"\x80[\x02-\x05]": f"a Python pickle, which could run code if it were opened. {_SAVE}",
    rb"SQLite format 3\0": f"an SQLite database. {_SAVE}",
    rb"(?s).{8}DUCK[\x00-\x7f]\0": f"a DuckDB database. {_SAVE}",
    rb"Obj\x01": f"an Avro file. {_SAVE}",
    rb"ORC[\x00-\x08\x0a-\x1f]": f"an ORC file. {_SAVE}",
    rb"(RD[XA]\d\n)?X\n\0\0": f"an R data file. {_SAVE}",
    rb"\xe2\x9b\xbe gt": "a graph-tool file. Save it as GraphML.",
    rb"%PDF-\d|\x89PNG|\xff\xd8\xff": f"a PDF or a picture. {_SAVE}",
}
_UTF_16 = rb"\xff\xfe|\xfe\xff|[^\0]\0[^\0]\0|\0[^\0]\0[^\0]"
_CONTROL = bytes({*range(2, 9), *range(14, 26)})


def format_of(file: str, stream: Stream, encoding: str = "utf-8") -> str:
    start = stream.peek().removeprefix(b"\xef\xbb\xbf")
    if stream.zipped_format == "torch":
        raise InputError(f"{file} is a PyTorch file. Save its edge_index with numpy.savez.")
    by_content = next((kind for kind, signature in _SIGNATURES.items() if re.match(signature, start)), None)
    by_suffix = _SUFFIXES.get(Path(stream.file_name.lower()).suffix)
    if kind := stream.zipped_format or (by_suffix if by_content in ("json", "ntriples") else None) or by_content:
        return kind
    for signature, what in _UNREADABLE.items():
        if re.match(signature, start):
            raise InputError(f"{file} is {what}")
    has_control = len(start) - len(start.translate(None, _CONTROL)) > len(start) / 100
    is_binary = bytes(4) in start or (b"\0" in start and has_control and not re.match(_UTF_16, start))
    if is_binary and encoding == "utf-8":
        raise InputError(f"{file} is a binary file, in a format that nbgraph does not read. {_SAVE}")
    return by_suffix or "edgelist"
