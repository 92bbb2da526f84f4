"""Opening and saving a whole model. Small files are checksummed when it is opened, and large ones on first use."""

import math
import threading
from collections.abc import Callable, Mapping
from mmap import mmap
from pathlib import Path

import numpy as np
from zlib_ng import zlib_ng

from nbgraph.errors import InputError
from nbgraph.graph import Graph
from nbgraph.model import Embedding, Lineage, check_files
from nbgraph.store.arrays import map_arrays
from nbgraph.store.folder import ModelFolder
from nbgraph.store.graph import open_graph
from nbgraph.store.manifest import MANIFEST, Entry, checksum, read_manifest
from nbgraph.system.budget import drop, map_bytes
from nbgraph.tables import Layout, Tables

_QUICKLY_CHECKED = 16 << 20  # bytes; a larger file is not read through merely to be opened
_BLOCK_BYTES = 8 << 20


def open_model(folder: Path, just_written: bool = False) -> Embedding:
    """Open the finished model, or else the checkpoint, which may have no vectors yet."""
    manifest = read_manifest(folder)
    try:
        return open_entry(folder, manifest.current, None if just_written else _QUICKLY_CHECKED)
    except InputError:
        if read_manifest(folder) == manifest:
            raise
        return open_model(folder)  # a run committed meanwhile


def open_entry(folder: Path, entry: Entry, checked_bytes: float | None) -> Embedding:
    """Open a model or a checkpoint. Up to `checked_bytes` are verified now and the rest on use; None verifies none."""
    try:
        unchecked = None if checked_bytes is None else PendingChecksums(folder, entry, checked_bytes)
        arrays = {role: map_arrays(folder / name)[0] for role, name in entry.files.items() if role != "graph"}
        graph = open_graph(folder / entry.files["graph"])
        tables = None
        if entry.layout:
            layout = Layout(**entry.layout)
            tables = Tables(layout, [arrays[f"tables-{part}"] for part in range(len(layout.part_rows))])
        finished = arrays.get("vectors", {"vectors": np.empty((0, 0), np.float32)})
        vectors = finished.pop("vectors")
        shared = arrays["shared"] | finished
        index, lineage = arrays.get("index"), Lineage(tuple(entry.lineage), str(folder.absolute()))
        return Embedding(
            graph, vectors, entry.options, entry.report, tables, shared, entry.progress, index, unchecked, lineage
        )
    except FileNotFoundError as error:
        raise InputError(f"{error.filename} is missing or damaged.") from error
    except (KeyError, TypeError, ValueError) as error:
        if isinstance(error, InputError):
            raise
        raise InputError(f"{folder} is damaged: {MANIFEST} does not match its files ({error}).") from error


def verify_model(folder: Path) -> list[str]:
    """Verify the checksums of all the files, a checkpoint's too, and return the files' names."""
    manifest = read_manifest(folder)
    for entry in manifest.entries:
        check_files(open_entry(folder, entry, math.inf))
    return list(manifest.checksums)


def save_model(
    model: Embedding, path: Path, force: bool, check_kept: Callable[[Embedding, Graph], None] | None = None
) -> None:
    """Store a model. If it replaces an unpruned ancestor, `check_kept` first gets that, and the new graph."""
    with ModelFolder(path, force, needs_finished=True) as folder:
        folder.check_not_stale(model.lineage)
        stored = folder.manifest.model
        if check_kept and stored and stored.lineage[-1] in model.lineage.unpruned:
            check_kept(open_entry(path, stored, 0), model.graph)
        is_same = stored and stored.lineage[-1] == model.lineage.ids[-1]
        index = stored.files.get("index") if stored and is_same and not model.search_index else None
        write_model(model, folder, {"index": index} if index else {})  # which was built after the model was loaded


def link_tables(source: Path, folder: ModelFolder) -> dict[str, str]:
    """Add a stored model's tables to a folder, unread. Returns their files by role."""
    if not (source / MANIFEST).exists():
        return {}
    entry = read_manifest(source).current
    tables = {role: name for role, name in entry.files.items() if role.startswith("tables-")}
    return {role: folder.link(role, source / name, entry.checksums[name]) for role, name in tables.items()}


def write_model(model: Embedding, folder: ModelFolder, added: Mapping[str, str]) -> None:
    """Write and commit a model. `added` names, by role, any of its files that are already in the folder."""
    parts = {f"tables-{number}": part for number, part in enumerate(model.tables.parts if model.tables else ())}
    contents = {"vectors": {"vectors": model.vectors}, "shared": model.shared, **parts}
    contents |= {"index": model.search_index} if model.search_index else {}
    check_files(model, "graph", *(contents.keys() - added.keys()))  # before they get new checksums
    files = {**added, **{role: folder.add(role, each) for role, each in contents.items() if role not in added}}
    files["graph"] = folder.add("graph", model.graph)
    folder.commit(files, model, finished=model.report.get("finished", True), alone=True)


class PendingChecksums:
    """The files of an open model whose checksums are not yet verified.

    They are mapped at once, since a later run may delete them.
    """

    def __init__(self, folder: Path, entry: Entry, checked_bytes: float) -> None:
        """Verify files, smallest first, up to `checked_bytes` in all.

        The search index is always deferred: it can be rebuilt, so damage to it must not keep the model from opening.
        """
        self._waiting, self._lock = dict[str, tuple[Path, int, mmap]](), threading.Lock()
        by_size = sorted(((folder / name).stat().st_size, role, name) for role, name in entry.files.items())
        for size, role, name in by_size:
            checked_bytes -= size
            if checked_bytes < 0 or role == "index":
                with (folder / name).open("rb") as file:
                    self._waiting[role] = folder / name, entry.checksums[name], map_bytes(file, size, 0, shared=False)
            elif checksum(folder / name) != entry.checksums[name]:
                raise _damaged(folder / name)

    def __call__(self, *roles: str) -> None:
        """Verify the waiting files whose roles start with any of these words, or all if none is given."""
        if not self._waiting:
            return
        with self._lock:
            for role in [role for role in self._waiting if role.startswith(roles or "")]:
                path, expected, pages = self._waiting[role]
                crc = 0
                for start in range(0, len(pages), _BLOCK_BYTES):
                    crc = zlib_ng.crc32(memoryview(pages)[start : start + _BLOCK_BYTES], crc)
                    drop(pages)
                if crc != expected:
                    raise _damaged(path)
                del self._waiting[role]

    def forget(self, role: str) -> None:
        with self._lock:
            self._waiting.pop(role, None)


def _damaged(path: Path) -> InputError:
    cure = "Make it again with `nbgraph index`." if path.name.startswith("index.") else "Restore it from a copy."
    return InputError(f"{path} is damaged: its bytes have changed since it was written. {cure}")
