"""A stored model under --memory, for the commands that use one."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from nbgraph.api.model import Model, load
from nbgraph.store.manifest import MANIFEST, read_manifest
from nbgraph.system.budget import limited

_MAPPED_SHARE = 1 / 2  # where nobody set a limit, pages are worth keeping


@contextmanager
def opened(path: Path, memory: str | None, output: Path | None = None) -> Iterator[Model]:
    """The model, within `memory` or else the budget it was trained under. Scratch files go beside any `output`."""
    if memory is None and (path / MANIFEST).exists():
        memory = read_manifest(path).current.options.get("memory")
    folder = path if output is None else output.parent
    with limited(memory, folder if os.access(folder, os.W_OK) else None, 0 if memory else _MAPPED_SHARE):
        yield load(path)  # in here, so that the budget knows of its mappings
