"""Adding edges to a trained model. `infer` is `update` with the old nodes' vectors held still."""

import time
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from nbgraph.api.graphs import check_reading, read_for, refuse_reading, with_model_type_names
from nbgraph.errors import InputError, OptionError
from nbgraph.features import NEW, PLACED
from nbgraph.graph import Graph
from nbgraph.methods.family import Family, with_learned_relations
from nbgraph.methods.registry import family_of, infer_options
from nbgraph.model import Embedding, unreached_rows
from nbgraph.nodes import UNKNOWN
from nbgraph.options.declarations import checked, declared
from nbgraph.options.reading import ReadingOptions
from nbgraph.options.training import gpu_numbers
from nbgraph.store.graph import check_edges
from nbgraph.system.console import log
from nbgraph.system.machine import usable_cores
from nbgraph.updating.fold_in import touched_nodes
from nbgraph.updating.merge import Merged, NewNodes, extended, merge
from nbgraph.updating.placement import LARGE_SHARE, Placement, degrees_in

_SHOWN = 5  # nodes that a warning names
_CHANGES = "new_nodes", "new_edges", "inferred", "moved", "reweighted_edges"  # any of these outdates the index


def add_edges(model: Embedding, edges: Any, given: Mapping[str, Any], job: str) -> Embedding:
    """Return a model with more edges, and vectors for their new nodes. If `job` is "update", old nodes move too."""
    options = checked({**declared(ReadingOptions), **infer_options()}, {**given, "features": None})
    if given.get("features") is not None:  # not checked above, since it may be an array
        options["features"] = given["features"]
    reading = {name: options.pop(name) for name in declared(ReadingOptions) if name in options}
    family = family_of(model.options["method"])
    _check_options(model, family, options)
    check_reading(model.graph, reading)
    check_usable(model)
    start = time.perf_counter()
    if not (has_edges := edges is not None):
        if "features" not in options or not family.places_by_features:
            raise OptionError("Give some edges, or --features if the model places nodes by those alone.")
        refuse_reading(reading)
        edges = model.graph
    elif isinstance(edges, Graph):
        refuse_reading(reading)
        edges = with_model_type_names(model, edges)
    else:
        edges = read_for(model, edges, reading)
    check_edges(edges)
    read = time.perf_counter()
    with threadpool_limits(options["threads"]) if "threads" in options else nullcontext():
        if has_edges:
            merged = merge(model, edges, family.implied_nodes, reweigh=job == "update")
        else:
            merged = Merged(model.graph, np.arange(len(model.vectors), dtype=np.int32), 0, 0)
        if model.graph.features:
            merged = _with_features(model, family, merged, options, renew=job == "update")
        new_nodes = NewNodes.of(model, merged)
        if NEW in model.shared:
            new_nodes.shared[NEW] = np.append(model.shared[NEW], True)[merged.old_rows]
        has_work = len(new_nodes.new) or new_nodes.new_relations
        reached = _infer(family, new_nodes, options) if has_work else np.empty(0, bool)
        more = _move(family, new_nodes, merged, options) if job == "update" else {}
        if placement := Placement.of(model.shared):
            new_nodes.shared[PLACED] = placement.large_shares(merged.graph)
        new = extended(new_nodes, merged, reached)
        new = replace(new, shared={**new.shared, **family.reindex(new, options.get("threads") or usable_cores())})
    counts = new.report["infer"] | more | {"seconds": {"read": read - start, job: time.perf_counter() - read}}
    _note(model, edges, counts)
    index = None if any(map(counts.get, _CHANGES)) else model.search_index
    return replace(new, report={**new.report, job: counts}, search_index=index, lineage=model.lineage.child())


def _with_features(
    model: Embedding, family: Family[Any], merged: Merged, options: Mapping[str, Any], renew: bool
) -> Merged:
    """Give the merged graph the model's features and the given ones, and any nodes that come with those."""
    from nbgraph.io.nodes.feature_nodes import with_features  # these import numba
    from nbgraph.io.nodes.features import extended_features, read_features

    (graph, old_rows, *_), old, new = merged, model.graph.features, None
    source, id_column = options.get("features"), options.get("id_column")
    assert old
    if source is not None and family.places_by_features:
        graph, places = with_features(graph, source, False, id_column, model.graph, is_update=True)
        old_rows = np.full(graph.node_count, UNKNOWN, np.int32)
        old_rows[places] = merged.old_rows
        if (new := graph.features) and not renew:  # a vector that is held still takes no features that it ignores
            new = new._replace(given=new.given & np.isin(old_rows, [UNKNOWN, *unreached_rows(model)]))
    elif source is not None:
        encoding, held = graph.reading.get("encoding", "utf-8"), np.append(old.given, False)[old_rows]
        new = read_features(source, graph.nodes, encoding, False, held, id_column, like=old)
    elif UNKNOWN in old_rows and not family.places_by_features:
        log.warning("With no --features, the new nodes' vectors come from their neighbours' features.")
    graph = replace(graph, features=extended_features(old, old_rows, new, renew))
    return merged._replace(graph=graph, old_rows=old_rows)


def _infer(family: Family[Any], new_nodes: NewNodes, options: Mapping[str, Any]) -> np.ndarray:
    """Compute the new nodes' vectors from their edges and any features. Return whether each got one."""
    reached = family.infer(new_nodes, options)
    if not (placement := Placement.of(new_nodes.model.shared)):
        return reached
    _, graph, vectors, new, shared = new_nodes
    degrees = degrees_in(graph)[new]
    shares = placement.shares(graph, new, degrees * reached)
    placement.blend(graph, vectors, new, shares, shared[NEW])
    placed = ~reached & (shares > 0)
    reached |= placed
    if degrees[placed].any() and not reached.all():  # others may be joined only to those that features have placed
        reached[~reached] = family.infer(with_learned_relations(new_nodes)._replace(new=new[~reached]), options)
    return reached


def _move(family: Family[Any], new_nodes: NewNodes, merged: Merged, options: Mapping[str, Any]) -> dict[str, int]:
    """Move the old nodes that have new edges or features, and return the counts that only an update reports."""
    model, graph = new_nodes.model, new_nodes.graph
    touched = changed = touched_nodes(new_nodes)
    if "features" in options and graph.features and model.graph.features:
        old = np.flatnonzero(merged.old_rows != UNKNOWN).astype(np.int32)
        renewed = old[graph.features.row_hashes()[old] != model.graph.features.row_hashes()]
        changed = np.union1d(touched, np.setdiff1d(renewed, new_nodes.new))
    again = changed[:0]
    if placement := Placement.of(model.shared):
        # A vector that owes much to features does not stand for its node's old edges alone, so it is computed anew.
        had = degrees_in(model.graph)[merged.old_rows[changed]]
        again = changed[placement.shares(graph, changed, had) > LARGE_SHARE]
        changed = np.setdiff1d(touched, again)
    if len(again):
        _infer(family, with_learned_relations(new_nodes)._replace(new=again), options)
    moved = family.move(new_nodes, changed, options) if len(changed) else changed
    new_relations = len(graph.relation_names) - len(model.graph.relation_names)
    known = {"repeated_edges": merged.held, "reweighted_edges": merged.reweighted}
    return {"moved": len(moved) + len(again), **known, "new_relations": new_relations}


def _note(model: Embedding, edges: Graph, counts: Mapping[str, Any]) -> None:
    if counts["new_nodes"] == edges.node_count and not counts["inferred"]:
        log.warning("None of these nodes is in the model, whose names look like %r.", model.nodes.names[0])
    if counts["unreached"]:
        shown = ", ".join([*map(repr, counts["unreached_nodes"][:_SHOWN]), *["..."] * (counts["unreached"] > _SHOWN)])
        log.warning("Nodes that reach no known node get a vector of zeros: %s (%s).", f"{counts['unreached']:,}", shown)
    if model.search_index is not None and any(map(counts.get, _CHANGES)):
        log.info("The old index does not fit the new model, which has none. `nbgraph index` makes one.")


def check_usable(model: Embedding) -> None:
    """Refuse a model whose training is unfinished, or whose edges are damaged."""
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
    if "features" in options and not model.graph.features:
        raise OptionError("The model was trained without --features. Train with them first; --init starts from it.")
    if "id_column" in options and "features" not in options:
        raise OptionError("--id-column applies only with --features. Leave it out.")
    if not family.infers_by_training:
        if "epochs" in options:
            raise OptionError(f"--epochs does not apply to {method}, which infers without training. Leave it out.")
        if "seed" in options:
            log.info("--seed has no effect on %s, which infers without chance.", method)
    if gpus and not family.infers_on_gpu:
        log.info("--device has no effect on %s, which infers on the CPU.", method)
