"""A NetworkX graph or a SciPy matrix, under the reading options that apply to one."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from nbgraph.graph import Graph
from nbgraph.io.edges.networks import graph_of_network
from nbgraph.io.nodes.node_table import read_node_table, with_node_table
from nbgraph.io.tabular.reading import COLUMN_OPTIONS, NONE, TEXT_OPTIONS, Reading
from nbgraph.nodes import Nodes
from nbgraph.system.console import log


def read_object(source: Any, given: Mapping[str, Any], like: Nodes | None) -> Graph:
    reading = Reading("the graph", given)
    reading.refuse_options("in memory", *TEXT_OPTIONS, "input_format", "sheet")
    if hasattr(source, "tocoo"):
        reading.refuse_options("a matrix", *COLUMN_OPTIONS)
        is_bipartite = reading.options.bipartite or (like is not None and len(like.type_names) == 2)
        matrix = source != 0 if reading.options.weight_column == NONE else source
        graph = Graph.from_scipy(
            matrix, directed=reading.options.directed, types=("row", "column") if is_bipartite else None
        )
    else:
        graph = graph_of_network(reading, source)
        log.info(
            "Read the NetworkX graph: %s.", "; ".join([f"{graph.edge_count:,} edges", *reading.how, *reading.remarks])
        )
    if "nodes" in given:
        graph = with_node_table(graph, read_node_table(given["nodes"], graph.nodes, reading.options.encoding), like)
    return replace(graph, reading=reading.recorded)
