"""Writing a model's folder. Renaming the manifest into place is the only commit point.

A file is named ROLE.TOKEN.h5, where the role says what it holds, such as `vectors`, and the token is random.
"""

import os
import re
import secrets
import shutil
from collections.abc import Iterable, Mapping
from contextlib import ExitStack, suppress
from dataclasses import asdict, replace
from pathlib import Path

from nbgraph.errors import InputError, OutputError
from nbgraph.graph import Graph
from nbgraph.model import Embedding, Lineage
from nbgraph.store.arrays import Offsets, find_offsets, map_arrays, overwrite_arrays, read_arrays, write_arrays
from nbgraph.store.graph import write_graph
from nbgraph.store.manifest import MANIFEST, Entry, Manifest, checksum, read_manifest
from nbgraph.system.files import (
    SOFT_LOCK,
    access_of,
    copy_access,
    create_like,
    least_open,
    locked,
    remove_unless_mapped,
    rename,
    reporting_write_errors,
    sync,
)
from nbgraph.system.machine import size_text
from nbgraph.tables import RESIDENT, Arrays

_LOCK = "nbgraph.lock"
_MOST_ANCESTORS = 100  # whose ids a manifest keeps, so that it does not grow with each update
_OUR_FILE = re.compile(r"(graph|vectors|index|shared|prepared|tables-\d+|manifest)\.[0-9a-f]{12}\.(h5|json)")


class ModelFolder:
    """A model's folder, open for writing, as a context manager.

    Entering locks the folder, and refuses one that cannot or must not be written. Files that no commit names are
    removed on entering, at each commit and on leaving. A new file is no more open to other users than any of the old.
    With `needs_finished`, a folder that holds a checkpoint is refused even under `force`.
    """

    def __init__(self, path: Path, force: bool = False, resume: bool = False, needs_finished: bool = False) -> None:
        self.path, self._force, self._resume, self._needs_finished = path, force, resume, needs_finished
        self.manifest = Manifest()
        self._linked: dict[str, int] = {}  # the checksums of files linked from another model, by name
        self.spared: set[str] = set()  # files that the run still needs, though no commit names them

    def __enter__(self) -> "ModelFolder":
        with reporting_write_errors(self.path), ExitStack() as cleanup:
            for path in self.path, *self.path.parents:
                if os.path.lexists(path) and not path.is_dir():
                    raise OutputError(f"{path} is a file, and a model is a folder. Name another with -o.")
            cleanup.callback(_remove_empty, [path for path in (self.path, *self.path.parents) if not path.exists()])
            self.path.mkdir(parents=True, exist_ok=True)
            cleanup.enter_context(locked(self.path / _LOCK, self.path, like=self.path / MANIFEST))
            self._check_replaceable()
            self._remove_uncommitted()
            # The committed file whose permissions new files get.
            self._like = least_open(self.path / name for name in (MANIFEST, *self.manifest.checksums))
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *error: object) -> None:
        with self._cleanup, suppress(OSError, InputError):
            # An interrupt may have come in mid-commit, so only the disk knows which files are committed.
            self.manifest = read_manifest(self.path) if (self.path / MANIFEST).exists() else Manifest()
            self._remove_uncommitted()

    def check_not_stale(self, lineage: Lineage) -> None:
        """Refuse a model that comes from an earlier version of this folder's, since it lacks what changed since."""
        stored = self.manifest.model
        if stored is None or stored.lineage[-1] in lineage.ids:
            return
        is_stale = not set(stored.replaced).isdisjoint(lineage.ids)
        with suppress(OSError, InputError):  # the folder that it was loaded from may be gone
            if lineage.folder and self.path.samefile(lineage.folder):
                is_stale = True
            elif lineage.folder and lineage.ids[-1] in stored.replaced:  # a backup may be restored as it is
                is_stale = read_manifest(Path(lineage.folder)).current.lineage[-1] != lineage.ids[-1]
        if is_stale:
            raise OutputError(
                f"{self.path} holds a newer model than the one that this comes from, and its changes would be lost. "
                f"Start again from {self.path} as it is now, or name another folder."
            )

    def check_space(self, size: int) -> None:
        free = shutil.disk_usage(self.path).free
        if size > free:
            raise OutputError(f"The run needs {size_text(size)} of disk, but {self.path} has {size_text(free)} free.")

    def add(self, role: str, contents: Arrays | Graph) -> str:
        """Write a new file, which is no part of the model until a commit names it."""
        return add_file(self.path, role, contents, self._like)

    def link(self, role: str, source: Path, crc: int) -> str:
        """Add another model's committed file, by a hard link if possible: neither model will write to it."""
        path = _new_path(self.path, role, "h5")
        with reporting_write_errors(self.path):
            with suppress(OSError):
                if not self._like or access_of(self._like) == access_of(source):  # which a link shares
                    os.link(source, path)
            if not path.exists():
                create_like(path, self._like or source)
                shutil.copyfile(source, path)
                copy_access(self._like, path)
        self._linked[path.name] = crc
        return path.name

    def discard(self, name: str) -> None:
        """Remove a file, unless a commit names it."""
        if name not in self.manifest.checksums:
            remove_unless_mapped(self.path / name)

    def commit(self, files: Mapping[str, str], state: Embedding, finished: bool, alone: bool = False) -> None:
        """Commit these files, by role, as the model if `finished` and else as the checkpoint.

        `state` gives the options and the report. A checkpoint keeps the folder's earlier model, unless `alone` is set.
        """
        layout = {name: own for name, own in asdict(state.tables.layout).items() if own} if state.tables else None
        checksums = self._sync_and_checksum(files)
        held = {each for entry in self.manifest.entries for each in (*entry.replaced, entry.lineage[-1])}
        lineage = list(state.lineage.ids[-_MOST_ANCESTORS:])
        replaced = [each for each in state.lineage.ids[:-1] if each in held][-_MOST_ANCESTORS:]
        description = dict(state.options), dict(state.report), dict(state.progress)
        entry = Entry(*description, layout, dict(files), checksums, lineage, replaced)
        self._replace(Manifest(entry) if finished else Manifest(None if alone else self.manifest.model, entry))

    def attach(self, role: str, contents: Arrays) -> None:
        """Commit one more file of the finished model, in place of any that had the role."""
        files = self.manifest.current.files | {role: self.add(role, contents)}
        entry = replace(self.manifest.current, files=files, checksums=self._sync_and_checksum(files))
        self._replace(replace(self.manifest, model=entry))

    def _sync_and_checksum(self, files: Mapping[str, str]) -> dict[str, int]:
        """Flush to disk those files that are not yet committed, and return all their checksums by name."""
        known = self.manifest.checksums
        with reporting_write_errors(self.path):
            for name in set(files.values()) - known.keys():
                sync(self.path / name)
                known[name] = self._linked.get(name) or checksum(self.path / name)
                if name not in self._linked:
                    copy_access(self._like, self.path / name)
        return {name: known[name] for name in files.values()}

    def _replace(self, manifest: Manifest) -> None:
        with reporting_write_errors(self.path):
            draft = _new_path(self.path, "manifest", "json")
            create_like(draft, self._like)
            draft.write_text(manifest.to_json() + "\n", "utf-8")
            sync(draft)
            copy_access(self._like, draft)
            sync(self.path)
            rename(draft, self.path / MANIFEST)
            sync(self.path)
            self.manifest, self._like = manifest, self._like and self.path / MANIFEST
            self._remove_uncommitted()

    def _remove_uncommitted(self) -> None:
        committed = self.manifest.checksums.keys() | self.spared
        for path in self.path.iterdir():
            if _OUR_FILE.fullmatch(path.name) and path.name not in committed:
                remove_unless_mapped(path)

    def _check_replaceable(self) -> None:
        if not (self.path / MANIFEST).exists():
            locks = _LOCK, _LOCK + SOFT_LOCK
            if not all(_OUR_FILE.fullmatch(path.name) or path.name in locks for path in self.path.iterdir()):
                raise OutputError(f"{self.path} is not empty and is not a model, so it is left alone. Name another.")
            return
        try:
            self.manifest = read_manifest(self.path)
        except InputError as error:
            raise OutputError(f"{error} The folder is left alone: remove it, or name another.") from error
        if self.manifest.checkpoint and self._needs_finished:
            raise OutputError(
                f"{self.path} holds an unfinished run, whose checkpoint would be lost. Finish it with "
                "`nbgraph train --resume`, start it again with `nbgraph train --force`, or name another folder."
            )
        if self._force or self._resume:
            return
        if self.manifest.checkpoint:
            cause = f"{self.path} holds an unfinished run."
            raise OutputError(f"{cause} Pass --resume to go on, or --force to start again.")
        raise OutputError(f"{self.path} already holds a model. Pass --force to replace it, or name another.")


def _remove_empty(folders: Iterable[Path]) -> None:
    with suppress(OSError):
        for folder in folders:
            folder.rmdir()


def check_not_input(output: Path, inputs: Iterable[str | os.PathLike[str] | None]) -> None:
    """Refuse to write a file, even with --force, over a part of any model, or over one of the `inputs`."""
    for path in {output, Path(os.path.realpath(output))}:
        name, folder = path.name.lower(), path.parent
        is_ours = name in (MANIFEST, _LOCK) or _OUR_FILE.fullmatch(name)
        if is_ours and (folder / MANIFEST).exists() and any(_OUR_FILE.fullmatch(f.name) for f in folder.iterdir()):
            raise OutputError(f"{output} is a part of the model in {folder}. Name another file.")
    for each in filter(None, inputs):
        if output.exists() and os.path.exists(each) and output.samefile(each):  # noqa: PTH110 (which takes any name)
            raise OutputError(f"{output} is one of the files to read, or that the model was trained on. Name another.")


def add_file(folder: Path, role: str, contents: Arrays | Graph, like: Path | None = None) -> str:
    """Write a file under a new name, and return the name. It needs no lock, since no one else knows that name.

    It has the permissions of `like`, or else of any manifest.
    """
    path = _new_path(folder, role, "h5")
    with reporting_write_errors(folder):
        create_like(path, like or folder / MANIFEST)
        write_graph(path, contents) if isinstance(contents, Graph) else write_arrays(path, contents)
    return path.name


def _new_path(folder: Path, role: str, suffix: str) -> Path:
    return folder / f"{role}.{secrets.token_hex(6)}.{suffix}"


class PartitionFiles:
    """The files of a run's partitions: the store behind the host's buffer.

    A file is overwritten in place until it is sealed, by a commit or by being mapped. The next write then makes a new
    file.
    """

    def __init__(self, folder: ModelFolder, files: Mapping[str, str]) -> None:
        """Start from the `files` of an earlier commit, by role."""
        self._folder = folder
        roles = (role for role in files if role.startswith("tables-"))
        self._files = {part: files[role] for role in roles if (part := int(role.removeprefix("tables-"))) != RESIDENT}
        self._overwritable: set[int] = set()
        self._offsets: dict[int, tuple[Path, Offsets]] = {}  # cached, since HDF5 is slow to open a file

    def read(self, part: int, into: Arrays) -> None:
        path, offsets = self._locate(part, into)
        read_arrays(path, into, offsets)

    def write(self, part: int, arrays: Arrays) -> None:
        if part in self._overwritable:
            path, offsets = self._locate(part, arrays)
            with reporting_write_errors(self._folder.path):
                overwrite_arrays(path, arrays, offsets)
            return
        if part in self._files:
            self._folder.discard(self._files.pop(part))
        self._files[part] = self._folder.add(f"tables-{part}", arrays)
        self._overwritable.add(part)

    def names(self, parts: Iterable[int]) -> dict[int, str]:
        return {part: self._files[part] for part in parts}

    def adopt(self, part: int, name: str) -> None:
        """Use a file that another process has written as a partition's new version."""
        self._folder.discard(self._files[part])
        self._files[part] = name

    def seal(self) -> dict[str, str]:
        """Seal and return the current files, by role."""
        self._overwritable.clear()
        return {f"tables-{part}": name for part, name in sorted(self._files.items())}

    def mapped(self, part: int) -> Arrays:
        """Map a partition's file, and seal it so that later writes do not change the arrays."""
        self._overwritable.discard(part)
        return map_arrays(self._folder.path / self._files[part])[0]

    def _locate(self, part: int, arrays: Arrays) -> tuple[Path, Offsets]:
        path = self._folder.path / self._files[part]
        if part not in self._offsets or self._offsets[part][0] != path:
            self._offsets[part] = path, find_offsets(path, arrays)
        return self._offsets[part]
