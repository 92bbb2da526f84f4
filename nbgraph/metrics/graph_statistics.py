"""The statistics of a graph that `nbgraph info --report` prints: components, degrees and relations."""

from typing import Any

import numpy as np

from nbgraph.graph import Graph, count_where
from nbgraph.metrics.holdout import NEARLY_ALL, Facts, overlaps
from nbgraph.system.blocks import row_blocks


def describe(graph: Graph) -> dict[str, Any]:
    """Return the statistics. Degrees and components ignore direction, and a repeated edge counts each time."""
    degrees = np.zeros(graph.node_count, np.int64)
    for part in row_blocks(graph.sources):
        for ends in graph.sources, graph.targets:
            np.add.at(degrees, ends[part], 1)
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
    counts, types, joined = np.zeros(len(graph.relation_names), int), graph.nodes.type_names, set[int]()
    shape = len(counts), len(types), len(types)
    for part in row_blocks(graph.sources):
        np.add.at(counts, graph.relations[part], 1)
        if (ids := graph.nodes.type_ids) is not None:
            kinds = graph.relations[part], ids[graph.sources[part]], ids[graph.targets[part]]
            joined.update(np.unique(np.ravel_multi_index(kinds, shape)).tolist())
    found: list[dict[str, Any]] = [{"edges": count, "types": []} for count in counts.tolist()]
    for relation, source, target in (np.unravel_index(key, shape) for key in sorted(joined)):
        found[relation]["types"].append([types[source], types[target]])
    return {graph.relation_names[at]: found[at] for at in np.argsort(-counts, kind="stable")}
