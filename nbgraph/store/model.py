"""Opening and saving a whole model."""

import math
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from nbgraph.errors import InputError
from nbgraph.model import Embedding
from nbgraph.store.arrays import map_arrays
from nbgraph.store.folder import ModelFolder
from nbgraph.store.graph import open_graph
from nbgraph.store.manifest import MANIFEST, Entry, checksum, read_manifest
from nbgraph.tables import Layout, Tables

_QUICKLY_CHECKED = 16 << 20  # bytes; a larger file is not read through merely to be opened


def open_model(folder: Path) -> Embedding:
    """Open the finished model, or else the checkpoint, which may have no vectors yet."""
    manifest = read_manifest(folder)
    try:
        return open_entry(folder, manifest.current, _QUICKLY_CHECKED)
    except InputError:
        if read_manifest(folder) == manifest:
            raise
        return open_model(folder)  # a run committed meanwhile


def open_entry(folder: Path, entry: Entry, checked_bytes: float) -> Embedding:
    """Open an entry, checking its files' checksums, smallest first, until `checked_bytes` have been read."""
    try:
        arrays = {role: map_arrays(folder / name)[0] for role, name in entry.files.items() if role != "graph"}
        graph = open_graph(folder / entry.files["graph"])
        for size, name in sorted(((folder / name).stat().st_size, name) for name in entry.files.values()):
            checked_bytes -= size
            if checked_bytes >= 0 and checksum(folder / name) != entry.checksums[name]:
                raise InputError(f"{folder / name} is damaged: its bytes have changed since it was written.")
        tables = None
        if entry.layout:
            layout = Layout(**entry.layout)
            tables = Tables(layout, [arrays[f"tables-{part}"] for part in range(len(layout.part_rows))])
        finished = arrays.get("vectors", {"vectors": np.empty((0, 0), np.float32)})
        vectors = finished.pop("vectors")
        shared = arrays["shared"] | finished
        return Embedding(
            graph, vectors, entry.options, entry.report, tables, shared, entry.progress, arrays.get("index")
        )
    except (KeyError, TypeError, FileNotFoundError) as error:
        raise InputError(f"{folder} is damaged: {MANIFEST} does not match its files ({error}).") from error


def verify_model(folder: Path, tables: bool = True) -> None:
    """Hold the files to their checksums, before what they hold goes into another model under new ones."""
    if (folder / MANIFEST).exists():
        entry = read_manifest(folder).current
        if not tables:
            files = {role: name for role, name in entry.files.items() if not role.startswith(("tables-", "index"))}
            entry = replace(entry, files=files, layout=None)
        if sum((folder / name).stat().st_size for name in entry.checksums) > _QUICKLY_CHECKED:
            open_entry(folder, entry, math.inf)


def save_model(model: Embedding, path: Path, force: bool) -> None:
    with ModelFolder(path, force) as folder:
        write_model(model, folder, {})


def link_tables(source: Path, folder: ModelFolder) -> dict[str, str]:
    """Add a stored model's tables to a folder, unread. Returns their files by role."""
    if not (source / MANIFEST).exists():
        return {}
    entry = read_manifest(source).current
    tables = {role: name for role, name in entry.files.items() if role.startswith("tables-")}
    return {role: folder.link(role, source / name, entry.checksums[name]) for role, name in tables.items()}


def write_model(model: Embedding, folder: ModelFolder, added: Mapping[str, str]) -> None:
    """Write and commit a model. `added` are those of its files that the folder already has, by role."""
    parts = {f"tables-{number}": part for number, part in enumerate(model.tables.parts if model.tables else ())}
    contents = {"vectors": {"vectors": model.vectors}, "shared": model.shared, **parts}
    contents |= {"index": model.search_index} if model.search_index else {}
    files = {role: added.get(role) or folder.add(role, each) for role, each in contents.items()}
    files["graph"] = folder.add("graph", model.graph)
    folder.commit(files, model, finished=model.report.get("finished", True), alone=True)
