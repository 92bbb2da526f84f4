"""Opens and decompresses a file or standard input, detects its format, and lists the parts in a table's folder."""

import bz2
import gzip
import io
import lzma
import re
import sys
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any, BinaryIO
from urllib.parse import unquote

from nbgraph.errors import InputError
from nbgraph.io.tabular.sample import listed
from nbgraph.system.machine import size_text, usable_memory

STANDARD_INPUT = "-"
MAX_DEPTH = 200  # of nesting in JSON and XML, which their parsers follow by recursion
# The share of the memory that a file may take: as text that becomes many small objects, as a decompressed copy, and as
# arrays that are used as they are.
DOCUMENT, COPY, ARRAYS = 1 / 8, 1 / 4, 1 / 2
_ZSTD = "compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd"
_DECOMPRESSORS: dict[bytes, Any] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh\d(1AY|\x17rE)": bz2.open,
    rb"\xfd7zXZ": lzma.open,
    rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18": lambda stream: import_module(_ZSTD).open(stream),
}
# Formats that are themselves zip archives, by a member that each has.
_ZIPPED = {r".*\.npy": "npz", r"xl/workbook\.(xml|bin)|content\.xml": "workbook", r".*/data\.pkl": "torch"}

_BLANKS = rb"(?:\s|#[^\n]*\n)*+"
_PROLOGUE = rb"(?s)\s*(?:(?:<[?!].*?|\]\s*)>\s*)*+"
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
_STREAM = "Save it as CSV, or as Parquet in a file of its own, which are read a part at a time."
# Some of these formats would parse as delimited text without an error, and give a meaningless graph.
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
    rb"PARE[\x00-\x08\x0e-\x1f]": "encrypted Parquet. Save it without encryption.",
    rb"Obj\x01": f"an Avro file. {_SAVE}",
    rb"ORC[\x00-\x08\x0a-\x1f]": f"an ORC file. {_SAVE}",
    rb"(RD[XA]\d\n)?X\n\0\0": f"an R data file. {_SAVE}",
    rb"\xe2\x9b\xbe gt": "a graph-tool file. Save it as GraphML.",
    rb"%PDF-\d|\x89PNG|\xff\xd8\xff": f"a PDF or a picture. {_SAVE}",
}
_UTF_16 = rb"\xff\xfe|\xfe\xff|[^\0]\0[^\0]\0|\0[^\0]\0[^\0]"
_CONTROL = bytes({*range(2, 9), *range(14, 26)})


class Stream(io.BufferedReader):
    """A second buffer around a stream, so that `peek` returns a full buffer where a pipe's might give one byte."""

    file_name = ""  # of what it holds: without a suffix such as .gz, or within a zip archive
    shown = ""  # the name for messages
    zipped_format: str | None = None

    def with_seek(self) -> BinaryIO:
        """Return this stream if it can seek cheaply, and else a copy of it in memory."""
        can_seek = isinstance(self.raw, io.BufferedReader | io.BytesIO) and self.seekable()
        return self if can_seek else io.BytesIO(self.whole(COPY))

    def whole(self, share: float = DOCUMENT) -> bytes:
        """Read all that is left, or raise as soon as that is more than a `share` of the memory."""
        copy, most = io.BytesIO(), share * usable_memory()
        while copy.write(self.read(1 << 20)):
            if copy.tell() > most:
                raise too_large(self.shown, share)
        return copy.getvalue()


def too_large(file: str, share: float) -> InputError:
    limit = f"{size_text(share * usable_memory())}, the limit on this machine (1/{1 / share:.0f} of its memory)"
    return InputError(f"{file} is loaded whole, and holds more than {limit}. {_STREAM}")


def too_deep(file: str, limit: int = MAX_DEPTH) -> InputError:
    return InputError(f"{file} is nested more than {limit:,} deep, which is the limit. Save it without that nesting.")


def shown_name(path: str) -> str:
    return "standard input" if path == STANDARD_INPUT else path


@contextmanager
def open_stream(path: str) -> Iterator[Stream]:
    """Open a path, or "-", and decompress it. A read error within the block becomes an InputError that names it."""
    try:
        with ExitStack() as stack:
            raw = sys.stdin.buffer if path == STANDARD_INPUT else stack.enter_context(open(path, "rb"))  # noqa: PTH123
            stream = _buffered(raw, path, shown_name(path), stack)
            if stream.peek().startswith(b"PK\x03\x04"):
                stream = _unzipped(stream, stack)
            for signature, decompress in _DECOMPRESSORS.items():
                if re.match(signature, stream.peek()):
                    stream = _buffered(stack.enter_context(decompress(stream)), stream.file_name, stream.shown, stack)
            yield _unzipped(stream, stack) if stream.peek().startswith(b"PK\x03\x04") else stream
    except FileNotFoundError as error:
        raise InputError(f"There is no file {path}.") from error
    except MemoryError as error:
        raise InputError(f"{shown_name(path)} is too large to read in the memory that is left. {_STREAM}") from error
    except Exception as error:
        if isinstance(error, OSError) and error.strerror:
            raise InputError(f"Cannot read {shown_name(path)}: {error.strerror}.") from error
        damage = OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile
        if isinstance(error, (*damage, getattr(sys.modules.get(_ZSTD), "ZstdError", EOFError))):
            cause = f"{shown_name(path)} is truncated or damaged ({error})."
            raise InputError(f"{cause} Fetch or copy it again.") from error
        raise


def _unzipped(stream: Stream, stack: ExitStack) -> Stream:
    """Open a zip archive's only file, unless the archive is itself a format such as .npz or .xlsx."""
    if stream.zipped_format:
        return stream
    archive, file = zipfile.ZipFile(whole := stream.with_seek()), stream.shown
    names = [name for name in archive.namelist() if not re.search(r"/$|^__MACOSX/|(^|/)\.", name)]
    for pattern, kind in _ZIPPED.items():
        if (all if kind == "npz" else any)(re.fullmatch(pattern, name) for name in names):
            whole.seek(0)
            stream = stream if whole is stream else _buffered(whole, stream.file_name, file, stack)
            stream.zipped_format = kind
            return stream
    if len(names) > 1:
        cause = f"{file} is a zip archive of several files: {listed(names)}."
        raise InputError(f"{cause} Unpack it, and name those to read.")
    try:
        return _buffered(stack.enter_context(archive.open(names[0])), names[0], file, stack)
    except RuntimeError as error:  # it needs a password, or a method that Python lacks
        raise InputError(f"{file} is a zip archive that cannot be opened: {error}. Unpack it.") from error


def _buffered(raw: Any, name: str, shown: str, stack: ExitStack) -> Stream:
    stream = Stream(raw)
    stream.file_name, stream.shown = re.sub(r"(?i)\.(gz|bz2|xz|zstd?)$", "", name), shown
    stack.callback(stream.detach)  # standard input stays open
    return stream


def format_of(file: str, stream: Stream, encoding: str = "utf-8") -> str:
    """Detect a file's format by its first bytes, or else by its suffix. Raise if it is one that cannot be read."""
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


def parts_in(folder: Path) -> list[Path]:
    """List the numbered parts of a table that Spark, Hive or Dask wrote, in order. Any other folder is refused, since
    its files may be train and test edges.
    """
    for marker, what in {"_delta_log": "a Delta table", ".hoodie": "a Hudi table"}.items():
        if (folder / marker).exists():
            raise InputError(f"{folder} is {what}, whose files hold deleted rows too. Export it as Parquet.")
    if (folder / "_temporary").exists():
        raise InputError(f"{folder} has a folder _temporary, so the job that writes it has not finished.")
    files = [path for path in folder.rglob("*") if path.is_file()]
    parts = [path for path in files if not any(name[0] in "._" for name in path.relative_to(folder).parts)]
    forms = {re.sub(r"[0-9a-f-]{8,}|\d+", "#", path.name) for path in parts}
    are_keyed = all("=" in name for path in parts for name in path.relative_to(folder).parts[:-1])
    if len(forms) != 1 or "#" not in forms.pop() or not are_keyed:
        cause = f"{folder} is a folder, but not an OGB data set, nor the numbered parts of one table."
        raise InputError(f"{cause} Name the files to read.")
    return sorted(parts, key=lambda path: re.sub(r"\d+", lambda number: number[0].zfill(20), str(path)))


def keys_of(folder: Path, part: Path) -> dict[str, str]:
    """Return Hive's partition keys and their values from a part's path, such as `relation=likes/part-0`."""
    pairs = (name.partition("=") for name in part.relative_to(folder).parts[:-1])
    return {unquote(key): unquote(value) for key, _, value in pairs}
