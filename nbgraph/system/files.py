"""Writing files and folders atomically and durably, and locking them."""

import errno
import os
import secrets
import shutil
import stat
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO

from nbgraph.errors import NbgraphError, OutputError
from nbgraph.system.console import log
from nbgraph.system.machine import exiting_on_signals

SOFT_LOCK = ".held"  # ends the name of the file that stands in for a lock, where the file system has none
_ON_WINDOWS = os.name == "nt"
_UNSUPPORTED = {errno.EINVAL, errno.ENOSYS, errno.ENOTSUP, errno.EOPNOTSUPP, errno.ENOLCK}  # by a file system
_PAUSES = (0.01, 0.05, 0.2, 1.0)  # seconds between tries
_drafts: set[Path] = set()


def check_writable(path: Path, force: bool) -> None:
    """Refuse, before any work is done, a file that `atomic_files` could not or must not write."""
    if path.is_dir():
        raise OutputError(f"{path} is a folder. Name a file.")
    if path.exists() and not path.is_file():
        raise OutputError(f"{path} is a device or a pipe. Name a file.")
    if os.path.lexists(path) and not force:
        raise OutputError(f"{path} already exists. Pass --force to replace it.")
    _check_parent(path)


def _check_parent(path: Path) -> None:
    folder = followed(path).parent
    if not folder.is_dir():
        raise OutputError(f"Cannot write {path}: there is no folder {folder}.")
    if not os.access(folder, os.W_OK | os.X_OK):
        raise OutputError(f"Cannot write {path}: no permission to write in {folder}.")


def followed(path: Path) -> Path:
    """Return the target of a symbolic link, which need not exist. Any other path is returned as it is."""
    return Path(os.path.realpath(path)) if path.is_symlink() else path


@contextmanager
def atomic_files(*paths: Path, force: bool) -> Iterator[list[Path]]:
    """Yield a temporary path for each of `paths`; they take their places once the block has written them all.

    A file that is replaced keeps its permissions, and a symbolic link is written through.
    """
    for path in paths:
        check_writable(path, force)
    targets = list(map(followed, paths))
    drafts = [target.with_name(f".nbgraph-{secrets.token_hex(4)}.part") for target in targets]
    private = least_open(targets)  # a new file holds the same kind of data as the others that are written with it
    originals = [target if target.exists() else private for target in targets]
    with exiting_on_signals(), reporting_write_errors(paths[0]), ExitStack() as cleanup:
        for draft, original in zip(drafts, originals, strict=True):
            cleanup.enter_context(_removing(draft))
            create_like(draft, original)
        yield drafts
        for draft, original in zip(drafts, originals, strict=True):
            sync(draft)
            copy_access(original, draft)
        for draft, target in zip(drafts, targets, strict=True):
            rename(draft, target)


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
    with exiting_on_signals(), reporting_write_errors(path), _removing(draft):
        try:
            draft.mkdir(0o700 if target.exists() else 0o777)
            yield draft
            private = least_open(each for each in target.rglob("*") if each.is_file())
            for written in (*draft.rglob("*"), draft):
                sync(written)
                same = target / written.relative_to(draft)
                copy_access(same if same.exists() else target if written.is_dir() else private, written)
            if target.exists():
                target.rename(old)
            draft.rename(target)
        finally:
            if old.exists() and not target.exists():
                old.rename(target)
            _remove(old)


@contextmanager
def _removing(draft: Path) -> Iterator[None]:
    try:
        _drafts.add(draft)
        yield
    finally:
        _remove(draft)
        _drafts.discard(draft)


def remove_drafts() -> None:
    """Remove the files and folders that are being written, for a process that is about to exit without unwinding."""
    for draft in _drafts.copy():
        _remove(draft)


def _remove(path: Path) -> None:
    with suppress(OSError):
        shutil.rmtree(path, ignore_errors=True) if path.is_dir() else path.unlink()


def access_of(path: Path) -> tuple[int, int, int]:
    """Return a file's mode, owner and group."""
    status = path.stat()
    return stat.S_IMODE(status.st_mode), status.st_uid, status.st_gid


def least_open(paths: Iterable[Path]) -> Path | None:
    """Return the file that gives other users the fewest permissions, or None if none of these exists."""
    return min(filter(Path.exists, paths), key=lambda path: (path.stat().st_mode & 0o077).bit_count(), default=None)


def create_like(path: Path, original: Path | None) -> None:
    """If `original` exists, create an empty file with its permissions, except that the owner may always write."""
    if original and original.exists():
        path.touch(0o600)
        copy_access(original, path, add=0o600)


def copy_access(original: Path | None, path: Path, add: int = 0) -> None:
    """Give a file the owner, group, mode and ACL of any `original`, as far as is allowed, and the mode bits `add`."""
    if not (original and original.exists()):
        return
    mode, owner, group = access_of(original)
    for user in () if _ON_WINDOWS else (-1, owner):  # only root may give a file away
        with suppress(OSError):
            os.chown(path, user, group)
    with suppress(OSError):  # some file systems have no modes
        if path.stat().st_gid == group:
            shutil.copystat(original, path)  # for the ACL; it copies the times too
            os.utime(path)
        else:
            mode &= ~0o070 | mode << 3  # another group gets no more than everyone had
        path.chmod(mode | add)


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


@contextmanager
def locked(path: Path, output: Path, like: Path) -> Iterator[None]:
    """Hold the lock file `path` while `output` is written, or refuse. The file has the permissions of `like`.

    The system releases the lock when the process dies, however it dies.
    """
    refusal = f"Another run is writing {output}. Wait for it, or name another."
    with exiting_on_signals(), ExitStack() as cleanup:
        with reporting_write_errors(output):
            create_like(path, None if path.exists() else like)
            while not _try_lock(held := cleanup.enter_context(path.open("ab")), refusal, cleanup):
                held.close()  # its last holder removed it just as we opened it
        try:
            yield
        finally:
            if _ON_WINDOWS:  # which removes a file only while nobody has it open
                held.close()
            with suppress(OSError):
                path.unlink()


def _try_lock(file: IO[bytes], refusal: str, cleanup: ExitStack) -> bool:
    """Lock an open file, and say whether it still exists in its folder. `cleanup` releases any soft lock."""
    from filelock import SoftFileLock, Timeout, lock_descriptor  # slow to import, and only writers need it

    try:
        if not lock_descriptor(file.fileno(), blocking=False):
            raise OutputError(refusal)
        return os.fstat(file.fileno()).st_nlink > 0
    except OSError as error:
        if error.errno not in _UNSUPPORTED:
            raise
    marker = file.name + SOFT_LOCK
    try:
        cleanup.enter_context(SoftFileLock(marker, timeout=0.2))  # time to clear the file of a run that has died
    except Timeout:
        raise OutputError(f"{refusal} If that run was killed, remove {marker}.") from None
    log.info("The file system has no locks, so the file %s keeps other runs out.", marker)
    return True
