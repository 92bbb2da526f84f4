"""The weights that a config gives relations."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from nbgraph.graph import Graph
from nbgraph.system.blocks import paced
from nbgraph.system.budget import big_array


def with_relation_weights(graph: Graph, relations: Mapping[str, Mapping[str, Any]]) -> Graph:
    """Multiply each edge's weight by its relation's."""
    factors = np.array([relations.get(name, {}).get("weight", 1) for name in graph.relation_names])
    if (factors == 1).all():
        return graph
    weights, limits = big_array((graph.edge_count,), np.float32), np.finfo(np.float32)
    for part in paced(weights):
        own = factors[np.asarray(graph.relations)[part]] * (1 if graph.weights is None else graph.weights[part])
        weights[part] = own.clip(limits.tiny, limits.max)
    return replace(graph, weights=weights)
