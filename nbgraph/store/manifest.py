"""manifest.json, which names the files that make up a model. docs/format.md has the layout."""

import json
import zlib
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any, NoReturn

from nbgraph import __version__
from nbgraph.errors import InputError

MANIFEST = "manifest.json"
FORMAT = "nbgraph model"
VERSION = 2


@dataclass(frozen=True)
class Entry:
    """One whole state of a run."""

    options: dict[str, Any]
    report: dict[str, Any]
    progress: dict[str, Any]
    layout: dict[str, Any] | None  # of the tables, if there are any
    files: dict[str, str]  # by role: graph, shared, vectors, and tables-N for each part
    checksums: dict[str, int]  # CRC-32, by file name

    @property
    def version(self) -> int:
        """The oldest format that can hold it, so that older releases open what they can read."""
        is_plain = self.options.get("precision", "float32") == "float32" and "deal" not in (self.layout or ())
        return 1 if is_plain else 2


@dataclass(frozen=True)
class Manifest:
    """A finished model stays beside the checkpoint of the run that is to replace it."""

    model: Entry | None = None
    checkpoint: Entry | None = None

    @property
    def current(self) -> Entry:
        """What opening the folder gives."""
        if entry := self.model or self.checkpoint:
            return entry
        raise InputError(f"The model's {MANIFEST} is damaged: it names no files.")

    @property
    def checksums(self) -> dict[str, int]:
        return {name: crc for entry in (self.model, self.checkpoint) if entry for name, crc in entry.checksums.items()}

    def to_json(self) -> str:
        version = max((entry.version for entry in (self.model, self.checkpoint) if entry), default=1)
        return json.dumps({"format": FORMAT, "version": version, "written_by": __version__, **asdict(self)}, indent=1)


class _MissingKeyError(InputError, KeyError):
    pass


class _Stored(dict[str, Any]):
    """A part of a manifest, which names any key that it turns out to lack."""

    def __missing__(self, key: str) -> NoReturn:
        raise _MissingKeyError(f"The model's {MANIFEST} is damaged: it lacks {key!r}.")


def _entry(stored: _Stored) -> Entry:
    entry = Entry(*(stored[each.name] for each in fields(Entry)))
    for name, value in vars(entry).items():
        if not (isinstance(value, dict) or (name, value) == ("layout", None)):
            raise TypeError(f"its {name} are {value!r}")
    for role in "graph", "shared", *["vectors"] * bool(entry.report.get("finished", True)):
        entry.checksums[entry.files[role]]
    return entry


def read_manifest(folder: Path) -> Manifest:
    try:
        stored = json.loads((folder / MANIFEST).read_text("utf-8"), object_hook=_Stored)
        if not isinstance(stored, dict) or stored.get("format") != FORMAT:
            raise InputError(f"{folder} is not a model: its {MANIFEST} is another program's.")
        if (version := stored["version"]) > VERSION:
            raise InputError(f"{folder} is in format {version}, newer than this nbgraph reads. Upgrade nbgraph.")
        return Manifest(*(stored[key] and _entry(stored[key]) for key in ("model", "checkpoint")))
    except InputError:
        raise
    except (FileNotFoundError, NotADirectoryError) as error:
        cause = f"it has no {MANIFEST}" if folder.exists() else "there is no such folder"
        raise InputError(f"{folder} is not a model: {cause}. `nbgraph train` makes one.") from error
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"{folder / MANIFEST} is damaged or unreadable: {error}") from error


def checksum(path: Path) -> int:
    crc = 0
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            crc = zlib.crc32(block, crc)
    return crc
