"""Applies a config's [relations] to a graph as node types, and makes it directed if its method learns relations."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from nbgraph.errors import OptionError, suggest
from nbgraph.graph import Graph, split_by_type, warn_of_shared_names
from nbgraph.methods.registry import FOR_RELATIONS, options_of
from nbgraph.options.training import Options
from nbgraph.system.console import log

_ENDS = ("source", "target")


def as_trained(graph: Graph, method: str | None) -> Graph:
    """Make the graph directed if the method learns relations, unless the user or the input made it undirected."""
    if graph.relations is None or not options_of(method or FOR_RELATIONS).LEARNS_RELATIONS:
        return graph
    return replace(graph, directed=graph.reading.get("directed", not graph.folded))


def states_types(relations: Mapping[str, Mapping[str, Any]]) -> bool:
    """Say whether a config gives any relation the type of its source or its target."""
    return any(end in relation for relation in relations.values() for end in _ENDS)


def with_schema(graph: Graph, options: Options) -> Graph:
    """Apply the method's direction and the config's node types. Refuse a relation or type that the graph lacks."""
    graph = as_trained(graph, options.method)
    if graph.relations is not None and not options.LEARNS_RELATIONS:
        log.info("%s treats all relations alike; --method %s learns them.", options.method, FOR_RELATIONS)
    _check_names("relations", options.relations, graph.relation_names)
    if states_types(options.relations):
        graph = _typed(graph, options.relations)
    _check_names("entities", options.entities, graph.nodes.type_names)
    return graph


def _check_names(table: str, entries: Mapping[str, Any], known: tuple[str, ...]) -> None:
    for name in entries:
        if name not in known:
            advice = suggest(name, known)
            raise OptionError(f"The config has {table}.{name}, but the graph has none of that name.{advice}")


def _typed(graph: Graph, relations: Mapping[str, Mapping[str, Any]]) -> Graph:
    if graph.nodes.type_ids is not None:
        for name, relation in relations.items():
            own = graph.relations == graph.relation_names.index(name)
            for end, rows in zip(_ENDS, (graph.sources, graph.targets), strict=True):
                if end in relation and (graph.nodes.type_ids[rows[own]] != graph.nodes.type_id(relation[end])).any():
                    cause = f"The graph's nodes already have types, and the config gives others for {name}."
                    raise OptionError(f"{cause} Use one or the other.")
        return graph
    for name in graph.relation_names:
        if not relations.get(name, {}).keys() >= set(_ENDS):
            cause = f"Where nodes have types, each relation needs them. Give relations.{name} a source and a target"
            raise OptionError(f"{cause}, or take the types from --nodes or --source-type-column.")
    ends = [[relations[name][end] for end in _ENDS] for name in graph.relation_names]
    type_names = tuple(dict.fromkeys(type_name for pair in ends for type_name in pair))
    typed = split_by_type(graph, type_names, np.array([list(map(type_names.index, pair)) for pair in ends]))
    on_edges = np.zeros(graph.node_count, bool)
    on_edges[graph.sources] = on_edges[graph.targets] = True
    if not on_edges.all():
        log.info("Left out %s nodes that are on no edge, and so have no type.", f"{np.count_nonzero(~on_edges):,}")
    return warn_of_shared_names(typed, "Correct the config's relations")
