"""A model with more nodes, whose old vectors stay as they are."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from nbgraph.graph import Graph, summary
from nbgraph.methods.walks.inference import infer_from_neighbors
from nbgraph.model import INFERRED, UNREACHED, Embedding, inferred_rows, trained_on, unreached_rows
from nbgraph.nodes import UNKNOWN
from nbgraph.options.training import WALK_METHODS
from nbgraph.system.blocks import gather, paced
from nbgraph.system.budget import big_array
from nbgraph.updating.merging import merge

_MOST_NAMED = 1000  # unreached nodes, in the report


def extended(model: Embedding, edges: Graph, options: Mapping[str, Any]) -> Embedding:
    graph, old_rows, left_out = merge(model, edges)
    if model.options["method"] == "sage":
        from nbgraph.methods.sage.inference import infer_by_network, with_features  # imports numba

        graph = with_features(model, graph, old_rows, options.get("features"))
    vectors = big_array((graph.node_count, model.vectors.shape[1]), np.float32, share=1 / 4)
    for part in paced(vectors):
        known = old_rows[part] != UNKNOWN
        vectors[part][known] = gather(model.vectors, old_rows[part][known])
    arrived = old_rows == UNKNOWN
    new = np.flatnonzero(arrived | np.isin(old_rows, unreached_rows(model))).astype(np.int32)
    if not len(new):
        reached = np.empty(0, bool)
    elif model.options["method"] in WALK_METHODS:
        reached = infer_from_neighbors(model, graph, vectors, new)
    elif model.options["method"] == "sage":
        reached = infer_by_network(model, graph, vectors, new, options)
    else:
        from nbgraph.methods.edges.inference import infer_by_training  # imports numba

        reached = infer_by_training(model, graph, vectors, new, options)
    untrained = np.flatnonzero(arrived | np.isin(old_rows, inferred_rows(model))).astype(np.int32)
    counts = {
        "known_nodes": len(model.vectors),
        "new_nodes": int(arrived.sum()),
        "inferred": int(reached.sum()),
        "unreached": int((~reached).sum()),
        "unreached_nodes": [graph.nodes.key(row) for row in new[~reached][:_MOST_NAMED].tolist()],
        "new_edges": graph.edge_count - model.graph.edge_count,
        "unseen_relation_edges": left_out,
        "trained_on": trained_on(model),
    }
    report = {name: value for name, value in model.report.items() if name not in ("format", "checkpoint_version")}
    report |= {**summary(graph), "infer": counts}
    shared = {**model.shared, INFERRED: untrained, UNREACHED: new[~reached]}
    return Embedding(graph, vectors, model.options, report, model.tables, shared)
