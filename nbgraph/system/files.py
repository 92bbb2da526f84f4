"""Writing files and folders atomically and durably, and locking them."""

import errno
import os
import secrets
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from nbgraph.errors import NbgraphError, OutputError
from nbgraph.system.console import log

_ON_WINDOWS = os.name == "nt"
_UNSUPPORTED = {errno.EINVAL, errno.ENOSYS, errno.ENOTSUP, errno.EOPNOTSUPP, errno.ENOLCK}  # by a file system
_PAUSES = (0.01, 0.05, 0.2, 1.0)  # seconds between tries


def check_writable(path: Path, force: bool) -> None:
    """Refuse, before any work is done, a file that `atomic_files` could not or must not write."""
    if path.is_dir():
        raise OutputError(f"{path} is a folder. Name a file.")
    if os.path.lexists(path) and not force:
        raise OutputError(f"{path} already exists. Pass --force to replace it.")
    _check_parent(path)


def _check_parent(path: Path) -> None:
    if not path.parent.is_dir():
        raise OutputError(f"Cannot write {path}: there is no folder {path.parent}.")
    if not os.access(path.parent, os.W_OK | os.X_OK):
        raise OutputError(f"Cannot write {path}: no permission to write in {path.parent}.")


@contextmanager
def atomic_files(*paths: Path, force: bool) -> Iterator[list[Path]]:
    """Yield a temporary path for each of `paths`; they take their places once the block has written them all."""
    for path in paths:
        check_writable(path, force)
    drafts = [path.with_name(f".nbgraph-{secrets.token_hex(4)}.part") for path in paths]
    try:
        with reporting_write_errors(paths[0]):
            yield drafts
            for draft in drafts:
                sync(draft)
            for draft, path in zip(drafts, paths, strict=True):
                rename(draft, path)
    finally:
        for draft in drafts:
            draft.unlink(missing_ok=True)


@contextmanager
def atomic_folder(path: Path) -> Iterator[Path]:
    """Yield a temporary folder, which takes the place of `path` once the block ends. A folder there is deleted."""
    if os.path.lexists(path) and not path.is_dir():
        raise OutputError(f"{path} is a file. Name a folder.")
    _check_parent(path)
    target = path.resolve()
    if target == Path.cwd():
        raise OutputError(f"{path} is the current folder, and would be replaced. Name another.")
    draft, old = (target.with_name(f".nbgraph-{secrets.token_hex(4)}.{suffix}") for suffix in ("part", "old"))
    try:
        with reporting_write_errors(path):
            draft.mkdir()
            yield draft
            for written in (*draft.rglob("*"), draft):
                sync(written)
            if target.exists():
                target.rename(old)
            draft.rename(target)
    finally:
        if old.exists() and not target.exists():
            old.rename(target)
        for leftover in (draft, old):
            shutil.rmtree(leftover, ignore_errors=True)


@contextmanager
def reporting_write_errors(path: Path) -> Iterator[None]:
    """Turn an OSError, such as a full disk, into an OutputError about `path`, the name that the user gave."""
    try:
        yield
    except NbgraphError:
        raise
    except OSError as error:
        raise OutputError(f"Cannot write {path}: {os.strerror(error.errno) if error.errno else error}.") from error


def sync(path: Path) -> None:
    """Flush a file, or a folder's entries, to the disk, if the file system supports that."""
    try:
        descriptor = os.open(path, os.O_RDWR if _ON_WINDOWS else os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
    except OSError as error:
        if not (error.errno in _UNSUPPORTED or (path.is_dir() and error.errno in (errno.EACCES, errno.EBADF))):
            raise


def rename(draft: Path, path: Path) -> None:
    """Rename `draft` over `path`. On Windows that fails while a reader has the file open, so it is retried."""
    for pause in _PAUSES if _ON_WINDOWS else ():
        with suppress(PermissionError):
            draft.replace(path)
            return
        time.sleep(pause)
    draft.replace(path)


def remove_unless_mapped(path: Path) -> None:
    """Remove a file. Windows keeps one that any process has mapped, so it is left for a later try."""
    with suppress(PermissionError):
        path.unlink(missing_ok=True)


def reserve(file: IO[bytes], size: int) -> None:
    """Extend a new file with zeros, and allocate their disk space if the file system can."""
    file.truncate(size)
    try:
        if hasattr(os, "posix_fallocate"):
            os.posix_fallocate(file.fileno(), 0, size)
    except OSError as error:
        if error.errno not in _UNSUPPORTED:
            raise


def lock(path: Path, refusal: str) -> Callable[[], None]:
    """Lock a file, or raise an OutputError with the message `refusal`. Returns a function that unlocks and removes it.

    The system releases the lock when the process dies, however it dies.
    """
    while not _try_lock(held := path.open("ab"), refusal):
        held.close()  # its last holder removed it just as we opened it

    def unlock() -> None:
        if _ON_WINDOWS:  # which removes a file only while nobody has it open
            held.close()
        with suppress(OSError):
            path.unlink()
        held.close()

    return unlock


def _try_lock(file: IO[bytes], refusal: str) -> bool:
    """Lock an open file, and say whether it still exists in its folder."""
    from filelock import lock_descriptor  # slow to import, and only writers need it

    try:
        if not lock_descriptor(file.fileno(), blocking=False):
            raise OutputError(refusal)
    except OSError as error:
        if error.errno not in _UNSUPPORTED:
            file.close()
            raise
        note = "The file system of %s has no locks. Take care that no other run writes there meanwhile."
        log.warning(note, Path(file.name).parent)
    return os.fstat(file.fileno()).st_nlink > 0
