"""What `nbgraph infer` and `Model.infer` call."""

import time
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

from threadpoolctl import threadpool_limits

from nbgraph.api.evaluation import check_reading, read_for
from nbgraph.api.opening import opened
from nbgraph.api.reading import file_names
from nbgraph.errors import InputError, OptionError
from nbgraph.graph import Graph, summary
from nbgraph.model import Embedding
from nbgraph.options.declare import checked, declared, flag
from nbgraph.options.reading import ReadingOptions
from nbgraph.options.resolve import gpu_numbers
from nbgraph.options.training import EDGE_METHODS, INFERRING, WALK_METHODS
from nbgraph.store.folder import ModelFolder
from nbgraph.store.graph import check_edges
from nbgraph.store.manifest import MANIFEST, read_manifest
from nbgraph.store.model import link_tables, verify_model, write_model
from nbgraph.system.console import log
from nbgraph.updating.inference import extended

_SHOWN = 5  # unreached nodes, in a note


def infer(model: Embedding, edges: Any, given: Mapping[str, Any]) -> Embedding:
    options = checked({**declared(ReadingOptions), **INFERRING}, {**given, "features": None})
    if given.get("features") is not None:  # which may be an array
        options["features"] = given["features"]
    reading = {name: options.pop(name) for name in declared(ReadingOptions) if name in options}
    _check_options(model, options)
    check_reading(model.graph, reading)
    check_usable(model)
    start = time.perf_counter()
    if isinstance(edges, Graph):
        for name in reading:
            raise OptionError(f"{flag(name)} applies to reading a file, and this graph is already in memory.")
    else:
        edges = read_for(model, file_names(edges), reading)
    check_edges(edges)
    read = time.perf_counter()
    with threadpool_limits(options["threads"]) if "threads" in options else nullcontext():
        new = extended(model, edges, options)
    counts = new.report["infer"] | {"seconds": {"read": read - start, "infer": time.perf_counter() - read}}
    if counts["new_nodes"] == edges.node_count and not counts["inferred"]:
        log.warning("None of these nodes is in the model, whose names look like %r.", model.nodes.names[0])
    if counts["unreached"]:
        log.warning(
            "Nodes that reach no known node get a vector of zeros: %s (%s).",
            f"{counts['unreached']:,}",
            ", ".join([*map(repr, counts["unreached_nodes"][:_SHOWN]), *["..."] * (counts["unreached"] > _SHOWN)]),
        )
    return replace(new, report={**new.report, "infer": counts})


def check_usable(model: Embedding) -> None:
    if not model.report.get("finished", True):
        raise InputError("The model is a checkpoint of an unfinished run. Finish it with `nbgraph train --resume`.")
    if model.graph.edge_count:
        check_edges(model.graph)


def _check_options(model: Embedding, options: Mapping[str, Any]) -> None:
    method, gpus = model.options["method"], gpu_numbers(options.get("device", "cpu"))
    if len(gpus) > 1:
        raise OptionError("To infer, --device must be auto, cpu, or one GPU such as cuda or cuda:1.")
    if "features" in options and method != "sage":
        raise OptionError(f"--features does not apply to {method}. Leave it out.")
    if method not in EDGE_METHODS:
        if "epochs" in options:
            raise OptionError(f"--epochs does not apply to {method}, which infers without training. Leave it out.")
        if "seed" in options:
            log.info("--seed has no effect on %s, which infers without chance.", method)
    if method in WALK_METHODS and gpus:
        log.info("--device has no effect on %s, which infers on the CPU.", method)


def infer_into(path: Path, edges: Any, output: Path, force: bool, memory: str | None, **given: Any) -> dict[str, Any]:
    """Returns the report. The output is locked first, so that no other run changes a model that is to be replaced."""
    with ModelFolder(output, force) as folder, opened(path, memory, output / MANIFEST) as model:
        verify_model(path, tables=False)  # they keep their checksums
        tables = link_tables(path, folder)
        if tables and read_manifest(path).current.report != model.report:
            raise InputError(f"Another run replaced {path} just as it was opened. Try again.")
        new = infer(model, edges, given)
        start = time.perf_counter()
        write_model(new, folder, tables)
    counts = new.report["infer"]
    return {**summary(new.graph), **counts, "seconds": counts["seconds"] | {"save": time.perf_counter() - start}}
