"""What `nbgraph infer` and `Model.infer` call."""

import time
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import Any

from threadpoolctl import threadpool_limits

from nbgraph.api.reading import check_reading, file_names, read_for, refuse_reading
from nbgraph.errors import InputError, OptionError
from nbgraph.graph import Graph
from nbgraph.methods.family import Family
from nbgraph.methods.table import family_of, infer_options
from nbgraph.model import Embedding
from nbgraph.options.declare import checked, declared
from nbgraph.options.reading import ReadingOptions
from nbgraph.options.resolve import gpu_numbers
from nbgraph.store.graph import check_edges
from nbgraph.system.console import log
from nbgraph.updating.arrivals import extended
from nbgraph.updating.merging import merge

_SHOWN = 5  # unreached nodes, in a note


def infer(model: Embedding, edges: Any, given: Mapping[str, Any]) -> Embedding:
    options = checked({**declared(ReadingOptions), **infer_options()}, {**given, "features": None})
    if given.get("features") is not None:  # which may be an array
        options["features"] = given["features"]
    reading = {name: options.pop(name) for name in declared(ReadingOptions) if name in options}
    family = family_of(model.options["method"])
    _check_options(model, family, options)
    check_reading(model.graph, reading)
    check_usable(model)
    start = time.perf_counter()
    if isinstance(edges, Graph):
        refuse_reading(reading)
    else:
        edges = read_for(model, file_names(edges), reading)
    check_edges(edges)
    read = time.perf_counter()
    with threadpool_limits(options["threads"]) if "threads" in options else nullcontext():
        merged = merge(model, edges, family.implied_nodes)
        if old := model.graph.features:
            from nbgraph.io.nodes.features import extended_features  # imports numba

            features = extended_features(old, merged.graph, merged.old_rows, options.get("features"))
            merged = merged._replace(graph=replace(merged.graph, features=features))
        new = extended(model, merged, partial(family.infer, given=options))
    counts = new.report["infer"] | {"seconds": {"read": read - start, "infer": time.perf_counter() - read}}
    if counts["new_nodes"] == edges.node_count and not counts["inferred"]:
        log.warning("None of these nodes is in the model, whose names look like %r.", model.nodes.names[0])
    if counts["unreached"]:
        shown = ", ".join([*map(repr, counts["unreached_nodes"][:_SHOWN]), *["..."] * (counts["unreached"] > _SHOWN)])
        log.warning("Nodes that reach no known node get a vector of zeros: %s (%s).", f"{counts['unreached']:,}", shown)
    return replace(new, report={**new.report, "infer": counts}, shared={**new.shared, **family.reindex(new)})


def check_usable(model: Embedding) -> None:
    if not model.report.get("finished", True):
        raise InputError("The model is a checkpoint of an unfinished run. Finish it with `nbgraph train --resume`.")
    if model.graph.edge_count:
        check_edges(model.graph)


def _check_options(model: Embedding, family: Family[Any], options: Mapping[str, Any]) -> None:
    method, gpus = model.options["method"], gpu_numbers(options.get("device", "cpu"))
    if len(gpus) > 1:
        raise OptionError("To infer, --device must be auto, cpu, or one GPU such as cuda or cuda:1.")
    if "features" in options and not family.uses_features:
        raise OptionError(f"--features does not apply to {method}. Leave it out.")
    if not family.infers_by_training:
        if "epochs" in options:
            raise OptionError(f"--epochs does not apply to {method}, which infers without training. Leave it out.")
        if "seed" in options:
            log.info("--seed has no effect on %s, which infers without chance.", method)
    if gpus and not family.infers_on_gpu:
        log.info("--device has no effect on %s, which infers on the CPU.", method)
