"""The errors that a user can fix, and helpers for their messages. Each message names the cause and the cure."""

import difflib
import importlib
from collections.abc import Iterable
from types import ModuleType

# Characters that drive a terminal, break a line, or turn the text around.
_UNSAFE = *range(0x20), *range(0x7F, 0xA0), 0x61C, 0x200E, 0x200F, *range(0x2028, 0x202F), *range(0x2066, 0x206A)
ESCAPES = {code: repr(chr(code))[1:-1] for code in _UNSAFE}


def printable(message: str) -> str:
    """Escape control characters, which a node's name could bring into a message. Line breaks stay."""
    return "\n".join(line.translate(ESCAPES) for line in message.split("\n"))


class NbgraphError(Exception):
    """The base of every error that nbgraph raises on purpose. The command line prints it, and exits with 2.

    Each is also the built-in error that fits it, such as `ValueError`, `KeyError` or `OSError`.

    Example:
        >>> try:
        ...     nbgraph.train(graph, dims=16)
        ... except nbgraph.NbgraphError as error:
        ...     print(error)
        There is no option 'dims'. Did you mean 'dim'?
    """

    def __str__(self) -> str:
        return printable(" ".join(map(str, self.args)))


class InputError(NbgraphError, ValueError):
    """A file, an array or a stored model cannot be used."""


class OptionError(NbgraphError, ValueError):
    """An option is unknown, out of range, or does not apply."""


class OutputError(NbgraphError, OSError):
    """A result cannot be written where it was asked for."""


class DivergedError(NbgraphError, FloatingPointError):
    """Training produced numbers that are not finite."""


class MissingPackageError(NbgraphError, ImportError):
    """An optional dependency is not installed."""


class DeviceError(NbgraphError, RuntimeError):
    """A GPU or a cluster cannot be used."""


class ClusterError(DeviceError):
    """A cluster has failed. The driver's parameters are intact, and can be saved."""


class WorkersGoneError(ClusterError):
    """A cluster has no workers, for now."""


class UnknownNameError(NbgraphError, KeyError):
    """No node, type or relation has this name."""


def suggest(word: str, known: Iterable[str]) -> str:
    """Return a sentence offering the nearest known words, with a leading space; empty if none is near."""
    by_folded = {other.casefold(): other for other in known}
    near = difflib.get_close_matches(word.casefold(), by_folded, n=3)
    near = near or [other for other in by_folded if len(other) > 2 and word.casefold().startswith(other)][:3]
    return f" Did you mean {' or '.join(repr(by_folded[other]) for other in near)}?" if near else ""


def require(module: str, package: str, purpose: str) -> ModuleType:
    """Import an optional dependency, or raise an error that says which package to install.

    It names the package and not an extra, because `nbgraph` on PyPI is another project.
    """
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise MissingPackageError(f"{purpose} needs {package} ({error}). Run: pip install {package}") from error
