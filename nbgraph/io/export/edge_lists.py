"""Writes graphs as lists of edges, which nbgraph reads back as they are."""

import re
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from nbgraph.errors import InputError
from nbgraph.graph import Graph
from nbgraph.io.export.text import create
from nbgraph.system.blocks import paced
from nbgraph.system.files import whole_files

_NEEDS_QUOTES = re.compile(r'["\t]|^[\s#%]|\s$')
_EDGES_AT_ONCE = 1 << 16


def write_edge_lists(graphs: Mapping[Path, Graph], wants_header: bool, force: bool) -> list[str]:
    """Write tab-separated files, all or none, and return the flags that read them."""
    first = next(iter(graphs.values()))
    types = first.nodes.type_names
    is_bipartite = len(types) == 2 and all(_leads_from_first_type(graph) for graph in graphs.values())
    has_types, has_relations = bool(types) and not is_bipartite, first.relations is not None
    header = ["source", *["relation"] * has_relations, "target", *["weight"] * (first.weights is not None)]
    header += ["source_type", "target_type"] * has_types
    flags = ["--source-type-column source_type", "--target-type-column target_type"] * has_types
    if is_bipartite:
        header[0], header[1 + has_relations] = map(_field, types)
        flags += ["--bipartite", *["--header"] * (wants_header and types != ("source", "target"))]
    has_header = wants_header or has_types or len(header) > 3
    with whole_files(*graphs, force=force) as drafts:
        for draft, graph in zip(drafts, graphs.values(), strict=True):
            with create(draft) as file:
                file.write(("\t".join(header) + "\n") * has_header)
                for part in paced(graph.sources, _EDGES_AT_ONCE):
                    file.writelines(
                        "\t".join(row) + "\n" for row in zip(*_columns(graph, part, has_types), strict=True)
                    )
    return flags + ["--relation-column 2"] * (has_relations and not has_header) + ["--directed"] * first.directed


def _leads_from_first_type(graph: Graph) -> bool:
    boundary = graph.nodes.type_ranges[0].stop
    return bool(graph.sources.max(initial=-1) < boundary <= graph.targets.min(initial=boundary))


def _columns(graph: Graph, part: slice, has_types: bool) -> list[list[str]]:
    ends = graph.sources[part], graph.targets[part]
    columns = [graph.nodes.names.some(rows) for rows in ends]
    if graph.relations is not None:
        columns.insert(1, [graph.relation_names[each] for each in graph.relations[part].tolist()])
    if graph.weights is not None:
        columns.append(graph.weights[part].astype(str).tolist())
    for rows in ends if has_types else ():
        columns.append([graph.nodes.type_names[each] for each in np.asarray(graph.nodes.type_ids)[rows].tolist()])
    return [list(map(_field, column)) for column in columns]


def _field(name: str) -> str:
    if "\n" in name or "\r" in name:
        raise InputError(f"The name {name!r} has a line break, which a tab-separated file cannot hold. Rename it.")
    return '"' + name.replace('"', '""') + '"' if _NEEDS_QUOTES.search(name) else name
