"""Holding a model's files to their checksums: small ones when it is opened, and large ones when they are first used."""

import threading
import zlib
from mmap import mmap
from pathlib import Path

from nbgraph.errors import InputError
from nbgraph.store.manifest import Entry, checksum
from nbgraph.system.pages import drop, map_bytes

_BLOCK_BYTES = 8 << 20


class Unchecked:
    """The files that are yet to be checked. They are mapped, since a later run may remove their names."""

    def __init__(self, folder: Path, entry: Entry, checked_bytes: float) -> None:
        """Check the files, smallest first, until `checked_bytes` have been read. An index can be made again, and so
        does not keep its model from opening.
        """
        self._waiting, self._lock = dict[str, tuple[Path, int, mmap]](), threading.Lock()
        for size, role, name in sorted(
            ((folder / name).stat().st_size, role, name) for role, name in entry.files.items()
        ):
            checked_bytes -= size
            if checked_bytes < 0 or role == "index":
                with (folder / name).open("rb") as file:
                    self._waiting[role] = folder / name, entry.checksums[name], map_bytes(file, size, 0, shared=False)
            elif checksum(folder / name) != entry.checksums[name]:
                raise damaged(folder / name)

    def __call__(self, *roles: str) -> None:
        if not self._waiting:
            return
        with self._lock:
            for role in [role for role in self._waiting if role.startswith(roles or "")]:
                path, expected, pages = self._waiting[role]
                crc = 0
                for start in range(0, len(pages), _BLOCK_BYTES):
                    crc = zlib.crc32(memoryview(pages)[start : start + _BLOCK_BYTES], crc)
                    drop(pages)
                if crc != expected:
                    raise damaged(path)
                del self._waiting[role]

    def forget(self, role: str) -> None:
        with self._lock:
            self._waiting.pop(role, None)


def damaged(path: Path) -> InputError:
    cure = "Make it again with `nbgraph index`." if path.name.startswith("index.") else "Restore it from a copy."
    return InputError(f"{path} is damaged: its bytes have changed since it was written. {cure}")
