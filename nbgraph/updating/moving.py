"""Vectors for new nodes, and new vectors for old nodes that have gained edges, from their neighbours' alone."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from nbgraph.evaluation.scoring import Scorer
from nbgraph.graph import Graph
from nbgraph.system.blocks import gather, paced
from nbgraph.system.budget import big_array
from nbgraph.updating.arrivals import Arrivals
from nbgraph.updating.placing import by_type, damped, descend, mean_directions, units
from nbgraph.updating.spreading import arcs_of, spread

_POWER = 0.75  # on the ratio of new edges to old. Under 1, since a few new edges say more than their share


def place_new(scorer: Scorer, arrivals: Arrivals) -> np.ndarray:
    """Fill in the new nodes' vectors, and return whether each was reached."""
    _, graph, vectors, new, _ = arrivals
    arcs = arcs_of(graph, new)
    means, reached = spread(damped(arcs), lambda rows: units(gather(vectors, rows)), vectors.shape[1])
    degrees, placed = np.bincount(arcs.owners, minlength=len(new)), big_array(means.shape, np.float32)
    for placer, some in by_type(scorer, _types(graph, new)):
        placed[some] = placer.vectors(means[some], degrees[some]) * reached[some, None]
    descend(scorer, placed, means, arcs, _types(graph, arcs.neighbors))
    for part in paced(placed):
        vectors[new[part]] = placed[part]
    return reached


def touched_nodes(arrivals: Arrivals) -> np.ndarray:
    """Return the old nodes that have gained an edge to another node."""
    edges, touched = (
        _added_edges(arrivals.graph, arrivals.model.graph.edge_count),
        np.zeros(len(arrivals.vectors), bool),
    )
    for part in paced(edges.sources):
        ends = np.stack([edges.sources[part], edges.targets[part]])
        touched[ends[:, ends[0] != ends[1]]] = True
    touched[arrivals.new] = False
    return np.flatnonzero(touched).astype(np.int32)


def move_touched(scorer: Scorer, arrivals: Arrivals, touched: np.ndarray) -> None:
    """Turn each of these old nodes toward where its new edges alone would put it, by their share of its edges."""
    model, graph, vectors, *_ = arrivals
    old = model.graph.edge_count
    arcs = arcs_of(_added_edges(graph, old), touched)
    means = mean_directions(scorer, arcs, partial(gather, vectors))
    gained, had = np.bincount(arcs.owners, minlength=len(touched)), _degrees(graph, old)[touched]
    for placer, some in by_type(scorer, _types(graph, touched)):
        own, more, before = gather(vectors, touched[some]), gained[some, None], had[some, None].clip(1)
        sure = np.linalg.norm(means[some], axis=1, keepdims=True)
        pull = (more / before) ** _POWER * (sure > 0)
        turned = units(units(own) + pull * placer.map.directions(means[some]))
        vectors[touched[some]] = (
            turned * np.linalg.norm(own, axis=1, keepdims=True) * (1 + more / before) ** placer.growth
        )


def _added_edges(graph: Graph, old: int) -> Graph:
    """Return the edges after the first `old`."""
    columns: dict[str, Any] = {name: getattr(graph, name) for name in ("sources", "targets", "weights", "relations")}
    columns = {name: each if each is None else each[old:] for name, each in columns.items()}
    return replace(graph, **columns)


def _degrees(graph: Graph, edges: int) -> np.ndarray:
    degrees = np.zeros(graph.node_count, np.int64)
    for column in graph.sources[:edges], graph.targets[:edges]:
        for part in paced(column):
            np.add.at(degrees, column[part], 1)
    return degrees


def _types(graph: Graph, rows: np.ndarray) -> np.ndarray:
    return np.zeros(len(rows), int) if graph.nodes.type_ids is None else graph.nodes.type_ids[rows]
