"""Files and folders that appear whole or not at all, and locks on them."""

import fcntl
import os
import secrets
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from nbgraph.errors import NbgraphError, OutputError


def check_writable(path: Path, force: bool) -> None:
    """Refuse, before any work is done, a file that `whole_files` could not or must not write."""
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
def whole_files(*paths: Path, force: bool) -> Iterator[list[Path]]:
    """Yield a temporary path for each of `paths`; they take their places once the block has written them all."""
    for path in paths:
        check_writable(path, force)
    drafts = [path.with_name(f".nbgraph-{secrets.token_hex(4)}.part") for path in paths]
    try:
        with naming_failures(paths[0]):
            yield drafts
            for draft in drafts:
                sync(draft)
            for draft, path in zip(drafts, paths, strict=True):
                draft.replace(path)
    finally:
        for draft in drafts:
            draft.unlink(missing_ok=True)


@contextmanager
def whole_folder(path: Path) -> Iterator[Path]:
    """Yield a temporary folder, which takes the place of `path` once the block ends. A folder there is deleted."""
    if os.path.lexists(path) and not path.is_dir():
        raise OutputError(f"{path} is a file. Name a folder.")
    _check_parent(path)
    target = path.resolve()
    if target == Path.cwd():
        raise OutputError(f"{path} is the current folder, and would be replaced. Name another.")
    draft, old = (target.with_name(f".nbgraph-{secrets.token_hex(4)}.{suffix}") for suffix in ("part", "old"))
    try:
        with naming_failures(path):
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
def naming_failures(path: Path) -> Iterator[None]:
    """Report a full disk and the like under the name that the user gave."""
    try:
        yield
    except NbgraphError:
        raise
    except OSError as error:
        raise OutputError(f"Cannot write {path}: {os.strerror(error.errno) if error.errno else error}.") from error


def sync(path: Path) -> None:
    """Wait until a file, or a folder's list of names, is on the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def lock(path: Path, refusal: str) -> Callable[[], None]:
    """Lock a file, or raise the `refusal` if another holds it. Returns the function that unlocks and removes it.
    The system releases the lock when its process dies, however it dies.
    """
    while True:
        held = path.open("ab")
        try:
            fcntl.flock(held, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            held.close()
            raise OutputError(refusal) from None
        if os.fstat(held.fileno()).st_nlink:
            break
        held.close()  # its last holder removed it just as we opened it

    def unlock() -> None:
        with suppress(OSError):
            path.unlink()
        held.close()

    return unlock
