"""The statistics of a graph that `nbgraph info --report` prints: components, degrees and relations."""

from typing import Any

import numpy as np

from nbgraph.graph import Graph, count_where, joined_types
from nbgraph.metrics.holdout import NEARLY_ALL, Facts, overlaps
from nbgraph.system.blocks import count_values, row_blocks


def describe(graph: Graph) -> dict[str, Any]:
    """Return the statistics. Degrees and components ignore direction, and a repeated edge counts each time."""
    degrees = count_values(graph.node_count, graph.sources, graph.targets)
    least, median, p99, most = np.percentile(degrees, [0, 50, 99, 100], method="lower").tolist()
    spread = {"min": least, "median": median, "p99": p99, "max": most}
    sizes = np.bincount(_components(graph))
    names = graph.relation_names
    mutual = [each for each in overlaps(graph) if min(each.shares) >= NEARLY_ALL and names]
    return {
        "components": int(np.count_nonzero(sizes)),
        "largest_component": int(sizes.max()),
        "self_loops": count_where(graph, lambda part: graph.sources[part] == graph.targets[part]),
        "repeats": graph.edge_count - 1 - int(Facts.of(graph, True, inverses=False).numbered(graph).max()),
        "degrees": spread | {"mean": float(degrees.mean()), "isolated": int(np.count_nonzero(degrees == 0))},
        "by_relation": _by_relation(graph),
        "inverse_relations": [[names[a], names[b]] for a, b, is_inverse, _ in mutual if is_inverse and a != b],
        "copied_relations": [[names[a], names[b]] for a, b, is_inverse, _ in mutual if not is_inverse],
        "symmetric_relations": [names[a] for a, b, *_ in mutual if a == b],
    }


def _components(graph: Graph) -> np.ndarray:
    """Return the lowest node of each node's component: hook trees onto lower roots, flatten them, and repeat."""
    roots = np.arange(graph.node_count, dtype=np.int32)
    while True:
        hooked = roots.copy()
        for part in row_blocks(graph.sources):
            ends = roots[graph.sources[part]], roots[graph.targets[part]]
            np.minimum.at(hooked, np.maximum(*ends), np.minimum(*ends))
        if np.array_equal(hooked, roots):
            return roots
        while not np.array_equal(roots := hooked[hooked], hooked):
            hooked = roots


def _by_relation(graph: Graph) -> dict[str, dict[str, Any]]:
    """Return each relation's number of edges and the pairs of types that it joins, the commonest relation first."""
    if graph.relations is None:
        return {}
    counts, types = count_values(len(graph.relation_names), graph.relations), graph.nodes.type_names
    found: list[dict[str, Any]] = [{"edges": count, "types": []} for count in counts.tolist()]
    for relation, source, target in joined_types(graph):
        found[relation]["types"].append([types[source], types[target]])
    return {graph.relation_names[at]: found[at] for at in np.argsort(-counts, kind="stable")}
