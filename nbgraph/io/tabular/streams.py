"""Opens a file or standard input, decompressing it as it is read."""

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
from typing import Any, BinaryIO

from nbgraph.errors import InputError
from nbgraph.io.tabular.sample import listed

STANDARD_INPUT = "-"
_ZSTD = "compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd"
_DECOMPRESSORS: dict[bytes, Any] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh\d(1AY|\x17rE)": bz2.open,
    rb"\xfd7zXZ": lzma.open,
    rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18": lambda stream: import_module(_ZSTD).open(stream),
}
# Formats that are themselves zip archives, by a member that each has.
_ZIPPED = {r".*\.npy": "npz", r"xl/workbook\.(xml|bin)|content\.xml": "workbook", r".*/data\.pkl": "torch"}


class Stream(io.BufferedReader):
    """Bytes that are buffered again, so that `peek` waits for a full buffer. A pipe's own may give a single byte."""

    file_name = ""  # of what it holds: without a suffix such as .gz, or within a zip archive
    zipped_format: str | None = None

    def with_seek(self) -> BinaryIO:
        return (
            self
            if isinstance(self.raw, io.BufferedReader | io.BytesIO) and self.seekable()
            else io.BytesIO(self.read())
        )


def shown_name(path: str) -> str:
    return "standard input" if path == STANDARD_INPUT else path


@contextmanager
def open_stream(path: str) -> Iterator[Stream]:
    """Yield the bytes, to be peeked at and read once. A failure to read them within the block is reported by name."""
    try:
        with ExitStack() as stack:
            raw = sys.stdin.buffer if path == STANDARD_INPUT else stack.enter_context(open(path, "rb"))  # noqa: PTH123
            stream = _buffered(raw, path, stack)
            if stream.peek().startswith(b"PK\x03\x04"):
                stream = _unzipped(stream, stack)
            for signature, decompress in _DECOMPRESSORS.items():
                if re.match(signature, stream.peek()):
                    stream = _buffered(stack.enter_context(decompress(stream)), stream.file_name, stack)
            yield _unzipped(stream, stack) if stream.peek().startswith(b"PK\x03\x04") else stream
    except FileNotFoundError as error:
        raise InputError(f"There is no file {path}.") from error
    except Exception as error:
        if isinstance(error, OSError) and error.strerror:
            raise InputError(f"Cannot read {shown_name(path)}: {error.strerror}.") from error
        damage = OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile
        if isinstance(error, (*damage, getattr(sys.modules.get(_ZSTD), "ZstdError", EOFError))):
            raise InputError(
                f"{shown_name(path)} is truncated or damaged ({error}). Fetch or copy it again."
            ) from error
        raise


def _unzipped(stream: Stream, stack: ExitStack) -> Stream:
    """Open an archive's only file, unless the archive is itself of some format."""
    if stream.zipped_format:
        return stream
    archive, file = zipfile.ZipFile(whole := stream.with_seek()), shown_name(stream.file_name)
    names = [name for name in archive.namelist() if not re.search(r"/$|^__MACOSX/|(^|/)\.", name)]
    for pattern, kind in _ZIPPED.items():
        if (all if kind == "npz" else any)(re.fullmatch(pattern, name) for name in names):
            whole.seek(0)
            stream = stream if whole is stream else _buffered(whole, stream.file_name, stack)
            stream.zipped_format = kind
            return stream
    if len(names) > 1:
        raise InputError(
            f"{file} is a zip archive of several files: {listed(names)}. Unpack it, and name those to read."
        )
    try:
        return _buffered(stack.enter_context(archive.open(names[0])), names[0], stack)
    except RuntimeError as error:  # it needs a password, or a method that Python lacks
        raise InputError(f"{file} is a zip archive that cannot be opened: {error}. Unpack it.") from error


def _buffered(raw: Any, name: str, stack: ExitStack) -> Stream:
    stream = Stream(raw)
    stream.file_name = re.sub(r"(?i)\.(gz|bz2|xz|zstd?)$", "", name)
    stack.callback(stream.detach)  # standard input stays open
    return stream
