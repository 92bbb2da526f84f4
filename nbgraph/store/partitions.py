"""Partitions as files in a model's folder: the store behind a buffer."""

from collections.abc import Iterable, Mapping

from nbgraph.store.arrays import map_arrays, overwrite_arrays, read_arrays
from nbgraph.store.folder import ModelFolder
from nbgraph.system.files import naming_failures
from nbgraph.tables import RESIDENT, Arrays


class PartitionFiles:
    """A sealed file is never written again: its partition's next write makes a new version."""

    def __init__(self, folder: ModelFolder, files: Mapping[str, str]) -> None:
        """Start from the `files` of an earlier commit, by role."""
        self._folder = folder
        roles = (role for role in files if role.startswith("tables-"))
        self._files = {part: files[role] for role in roles if (part := int(role.removeprefix("tables-"))) != RESIDENT}
        self._unsealed: set[int] = set()

    def read(self, part: int, into: Arrays) -> None:
        read_arrays(self._folder.path / self._files[part], into)

    def write(self, part: int, arrays: Arrays) -> None:
        if part in self._unsealed:
            with naming_failures(self._folder.path):
                overwrite_arrays(self._folder.path / self._files[part], arrays)
            return
        if part in self._files:
            self._folder.discard(self._files.pop(part))
        self._files[part] = self._folder.add(f"tables-{part}", arrays)
        self._unsealed.add(part)

    def names(self, parts: Iterable[int]) -> dict[int, str]:
        return {part: self._files[part] for part in parts}

    def adopt(self, part: int, name: str) -> None:
        """Take over a partition's next version, which another process has written."""
        self._folder.discard(self._files[part])
        self._files[part] = name

    def seal(self) -> dict[str, str]:
        """Seal and return the current files, by role."""
        self._unsealed.clear()
        return {f"tables-{part}": name for part, name in sorted(self._files.items())}

    def mapped(self, part: int) -> Arrays:
        """Map rows that stay as they are now, whatever is written later."""
        self._unsealed.discard(part)
        return map_arrays(self._folder.path / self._files[part])[0]
