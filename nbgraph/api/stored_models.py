"""Opening a stored model within a memory budget, and changing it under its lock, for the commands."""

import os
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from nbgraph.api.model import Model, embedding_of, load
from nbgraph.api.updates import add_edges, check_usable
from nbgraph.errors import InputError
from nbgraph.graph import summary
from nbgraph.store.folder import ModelFolder, check_not_input
from nbgraph.store.manifest import MANIFEST, read_manifest
from nbgraph.store.model import link_tables, write_model
from nbgraph.system.budget import memory_budget

_MAPPED_SHARE = 1 / 2  # where nobody set a limit, pages are worth keeping


@contextmanager
def opened(path: Path, memory: str | None, output: Path | None = None, inputs: Iterable[Any] = ()) -> Iterator[Model]:
    """Open a model within `memory`, or else the budget it was trained under. Scratch files go beside any `output`,
    which must not be one of the command's `inputs`.
    """
    memory = stored_memory(path) if memory is None else memory
    folder = path if output is None else output.parent
    with memory_budget(memory, folder if os.access(folder, os.W_OK) else None, 0 if memory else _MAPPED_SHARE):
        model = load(path)  # in here, so that the budget knows of its mappings
        if output is not None:
            check_not_input(output, [*model.graph.files, *inputs])
        yield model


def stored_memory(path: Path) -> str | None:
    """Return the budget that a stored model was trained under."""
    return read_manifest(path).current.options.get("memory") if (path / MANIFEST).exists() else None


def index_in(path: Path, memory: str | None, **options: Any) -> dict[str, Any]:
    """Build a stored model's approximate search index, save it in the model's folder, and return the report."""
    read_manifest(path)  # which says so if there is no model, before a folder is made
    with ModelFolder(path, force=True) as folder, opened(path, memory) as model:
        check_usable(embedding_of(model))
        report = model.index(**options)
        folder.attach("index", embedding_of(model).search_index or {})
    return report


def infer_into(
    path: Path, edges: Any, output: Path, force: bool, memory: str | None, job: str, /, **given: Any
) -> dict[str, Any]:
    """Run `job` ("infer" or "update") on the model at `path`, save the result to `output`, and return the report.
    `output` is locked first, so that no other run can change a model that is being replaced.
    """
    with ModelFolder(output, force, needs_finished=True) as folder, opened(path, memory, output / "scratch") as model:
        folder.check_not_stale(embedding_of(model).lineage.child())
        tables = link_tables(path, folder)
        if tables and read_manifest(path).current.report != model.report:
            raise InputError(f"Another run replaced {path} just as it was opened. Try again.")
        new = add_edges(embedding_of(model), edges, given, job)
        start = time.perf_counter()
        write_model(new, folder, tables)
    counts = new.report[job]
    return {**summary(new.graph), **counts, "seconds": counts["seconds"] | {"save": time.perf_counter() - start}}
