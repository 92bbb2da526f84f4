"""Opens a file or standard input, decompressing it as it is read."""

import bz2
import gzip
import io
import lzma
import re
import sys
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from nbgraph.errors import InputError

STANDARD_INPUT = "-"
_DECOMPRESSORS: dict[bytes, Any] = {rb"\x1f\x8b": gzip.open, rb"BZh\d(1AY|\x17rE)": bz2.open, rb"\xfd7zXZ": lzma.open}


def shown_name(path: str) -> str:
    return "standard input" if path == STANDARD_INPUT else path


@contextmanager
def open_stream(path: str) -> Iterator[io.BufferedReader]:
    """Yield the bytes, to be peeked at and read once. A failure to read them within the block is reported by name."""
    try:
        with ExitStack() as stack:
            stream = sys.stdin.buffer if path == STANDARD_INPUT else stack.enter_context(open(path, "rb"))  # noqa: PTH123
            stream = _peekable(stream, stack)
            for signature, decompress in _DECOMPRESSORS.items():
                if re.match(signature, stream.peek()):
                    stream = _peekable(stack.enter_context(decompress(stream)), stack)
            yield stream
    except FileNotFoundError as error:
        raise InputError(f"There is no file {path}.") from error
    except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
        if isinstance(error, OSError) and error.strerror:
            raise InputError(f"Cannot read {shown_name(path)}: {error.strerror}.") from error
        raise InputError(f"{shown_name(path)} is truncated or damaged ({error}). Fetch or copy it again.") from error


def _peekable(stream: Any, stack: ExitStack) -> io.BufferedReader:
    """Buffer a stream again, so that `peek` waits for a full buffer. A pipe's own may give a single byte."""
    buffered = io.BufferedReader(stream)
    stack.callback(buffered.detach)  # standard input stays open
    return buffered
