"""manifest.json, which names the files that make up a model. docs/format.md has the layout."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, NoReturn

from zlib_ng import zlib_ng

from nbgraph import __version__
from nbgraph.errors import InputError
from nbgraph.model import Lineage
from nbgraph.system.parallel import parallel_map

_BLOCK_BYTES, _STRETCH_BYTES = 1 << 18, 1 << 24  # read at once; and checksummed by one thread
MANIFEST = "manifest.json"
FORMAT = "nbgraph model"
VERSION = 2  # which is written. Version 1 is read as it is: it only lacks bfloat16 tables and a layout's `deal`


@dataclass(frozen=True)
class Entry:
    """A finished model or a checkpoint, as the manifest describes it."""

    options: dict[str, Any]
    report: dict[str, Any]
    progress: dict[str, Any]
    layout: dict[str, Any] | None  # of the tables, if there are any
    files: dict[str, str]  # by role: graph, shared, vectors, any index, and tables-N for each part
    checksums: dict[str, int]  # CRC-32, by file name
    lineage: list[str]  # the ids of the models that it was made from, oldest first, and then its own
    replaced: list[str]  # the ids of its ancestors that this folder has held


@dataclass(frozen=True)
class Manifest:
    """A folder's model and its checkpoint. It has both while a new run is on its way to replacing the model."""

    model: Entry | None = None
    checkpoint: Entry | None = None

    @property
    def current(self) -> Entry:
        """The entry that opening the folder gives: the model, or else the checkpoint."""
        if entry := self.model or self.checkpoint:
            return entry
        raise InputError(f"The model's {MANIFEST} is damaged: it names no files.")

    @property
    def entries(self) -> list[Entry]:
        return [entry for entry in (self.model, self.checkpoint) if entry]

    @property
    def checksums(self) -> dict[str, int]:
        return {name: crc for entry in self.entries for name, crc in entry.checksums.items()}

    def to_json(self) -> str:
        return json.dumps({"format": FORMAT, "version": VERSION, "written_by": __version__, **asdict(self)}, indent=1)


class _MissingKeyError(InputError, KeyError):
    pass


class _Stored(dict[str, Any]):
    """A JSON object of the manifest. A missing key raises an error that says that the manifest is damaged."""

    def __missing__(self, key: str) -> NoReturn:
        raise _MissingKeyError(f"The model's {MANIFEST} is damaged: it lacks {key!r}.")


def _entry(stored: _Stored) -> Entry:
    parts = {name: stored[name] for name in ("options", "report", "progress", "layout", "files", "checksums")}
    for name, value in parts.items():
        if not (isinstance(value, dict) or (name, value) == ("layout", None)):
            raise TypeError(f"its {name} are {value!r}")
    files = parts["files"]
    for role in "graph", "shared", *["vectors"] * bool(parts["report"].get("finished", True)):
        parts["checksums"][files[role]]  # raises if either key is missing
    lineage = stored.get("lineage") or Lineage.of_report(parts["report"]).ids
    return Entry(**parts, lineage=list(map(str, lineage)), replaced=list(map(str, stored.get("replaced", ()))))


def read_manifest(folder: Path) -> Manifest:
    """Read a model's manifest, or raise an InputError that says why the folder is not a usable model."""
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
    """Return a file's CRC-32, which is put together from those of its stretches."""

    def of_stretch(start: int) -> tuple[int, int]:
        crc, block = 0, memoryview(bytearray(_BLOCK_BYTES))
        with path.open("rb", 0) as file:
            file.seek(start)
            while size := file.readinto(block[: start + _STRETCH_BYTES - file.tell()]):
                crc = zlib_ng.crc32(block[:size], crc)
            return crc, file.tell() - start

    whole = 0
    for crc, size in parallel_map(of_stretch, range(0, path.stat().st_size, _STRETCH_BYTES)):
        whole = zlib_ng.crc32_combine(whole, crc, size)
    return whole
