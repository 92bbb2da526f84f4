"""Walks that follow a cycle of node types (Dong et al. 2017)."""

from dataclasses import replace
from itertools import pairwise

import numpy as np

from nbgraph.cpu.adjacency import arc_aliases
from nbgraph.cpu.stored_adjacency import adjacency_within_budget
from nbgraph.cpu.walks import FIRST_LIST, WalkIndex
from nbgraph.errors import OptionError, suggest
from nbgraph.graph import Graph, edges_where, joined_column
from nbgraph.methods.walks.options import WalkOptions
from nbgraph.nodes import MAX_NODES, Names, Nodes
from nbgraph.system.blocks import paced


def metapaths_of(graph: Graph, options: WalkOptions) -> list[list[int]]:
    """Return each metapath's types. One that does not end where it began goes back the way that it came."""
    names, found = graph.nodes.type_names, []
    if not names:
        raise OptionError("metapath2vec needs nodes that have types. Give them with --nodes or --bipartite.")
    if options.metapath is None:
        raise OptionError(f"metapath2vec needs a --metapath: some of the types {', '.join(names)}, joined by commas.")
    for path in ([name.strip() for name in own.split(",")] for own in options.metapath.split(";")):
        for name in (name for name in path if name not in names):
            raise OptionError(
                f"--metapath names no type {name!r}. The types are {', '.join(names)}.{suggest(name, names)}"
            )
        if len(path) < 2:
            raise OptionError(f"--metapath {path[0]} has no step. Join two types or more by commas.")
        found.append(list(map(names.index, path if path[0] == path[-1] else path + path[-2::-1])))
    return found


def count_starts(graph: Graph, options: WalkOptions) -> int:
    return sum(len(graph.nodes.type_ranges[path[0]]) for path in metapaths_of(graph, options))


def index_metapaths(graph: Graph, options: WalkOptions) -> WalkIndex:
    """Give each node a list of neighbours for each type that may follow its own, so that a step is one draw."""
    paths, names = metapaths_of(graph, options), graph.nodes.type_names
    list_of = np.full((len(names), len(names)), -1)
    for here, there in sorted({step for path in paths for step in pairwise(path)}):
        list_of[here, there] = list_of[here].max() + 1
    lists = int(list_of.max()) + 1
    if graph.node_count * lists > MAX_NODES:
        raise OptionError(f"These metapaths leave a type in {lists} ways, which is too many for so many nodes.")
    ways = [_arcs(graph, list_of, lists, turned) for turned in (False, True)[: 2 - graph.directed]]
    arcs = Graph(
        Nodes(Names.blank(graph.node_count * lists)),
        *(joined_column(name, ways) for name in ("sources", "targets", "weights")),
    )
    is_filled = np.zeros((graph.node_count, lists), bool)
    for part in paced(arcs.sources):
        is_filled.flat[arcs.sources[part]] = True
    table = np.zeros((len(paths), FIRST_LIST + max(map(len, paths))), np.int64)
    for row, path in zip(table, paths, strict=True):
        starts = graph.nodes.type_ranges[path[0]]
        row[: FIRST_LIST + len(path) - 1] = starts.start, len(starts), len(path) - 1, *list_of[path[:-1], path[1:]]
        for here, there in pairwise(path):
            rows = graph.nodes.type_ranges[here]
            if not is_filled[rows.start : rows.stop, list_of[here, there]].any():
                cure = " The graph is directed; --no-directed would follow edges both ways." * graph.directed
                raise OptionError(f"No edge leads from {names[here]} to {names[there]}, as --metapath would go.{cure}")
    adjacency = adjacency_within_budget(arcs, directed=True)
    return WalkIndex(adjacency, arc_aliases(adjacency), np.empty((0, 2), np.uint32), None, table, lists)


def _arcs(graph: Graph, list_of: np.ndarray, lists: int, turned: bool) -> Graph:
    """Return the edges that are steps in one direction, each from its list in place of its node."""
    edges = (
        Graph(graph.nodes, graph.targets, graph.sources, graph.weights) if turned else replace(graph, relations=None)
    )
    types = np.asarray(graph.nodes.type_ids)

    def lists_in(own: Graph, part: slice) -> np.ndarray:
        return list_of[types[own.sources[part]], types[own.targets[part]]]

    arcs = edges_where(
        edges, lambda part: (lists_in(edges, part) >= 0) & ((edges.sources[part] != edges.targets[part]) | (not turned))
    )
    for part in paced(arcs.sources):
        arcs.sources[part] = arcs.sources[part] * lists + lists_in(arcs, part)
    return arcs
