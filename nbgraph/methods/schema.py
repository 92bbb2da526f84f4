"""Applying the tables of a config to a graph: the types of its nodes, and the direction of its relations."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from nbgraph.errors import OptionError, suggest
from nbgraph.graph import Graph, split_by_type
from nbgraph.methods.table import FOR_RELATIONS
from nbgraph.options.training import Options
from nbgraph.system.console import log

_ENDS = ("source", "target")


def with_schema(graph: Graph, options: Options) -> Graph:
    if graph.relations is not None and options.LEARNS_RELATIONS:
        graph = replace(graph, directed=graph.reading.get("directed", True))  # a relation has a direction
    elif graph.relations is not None:
        log.info("%s treats all relations alike; --method %s learns them.", options.method, FOR_RELATIONS)
    _check_names("relations", options.relations, graph.relation_names)
    if any(end in relation for relation in options.relations.values() for end in _ENDS):
        graph = _typed(graph, options.relations)
    _check_names("entities", options.entities, graph.nodes.type_names)
    return graph


def _check_names(table: str, entries: Mapping[str, Any], known: tuple[str, ...]) -> None:
    for name in entries:
        if name not in known:
            advice = suggest(name, known)
            raise OptionError(f"The config has {table}.{name}, but the graph has none of that name.{advice}")


def _typed(graph: Graph, relations: Mapping[str, Mapping[str, Any]]) -> Graph:
    for name in graph.relation_names:
        if not relations.get(name, {}).keys() >= set(_ENDS):
            cause = "Where nodes have types, each relation needs them."
            raise OptionError(f"{cause} Give relations.{name} a source and a target.")
    ends = [[relations[name][end] for end in _ENDS] for name in graph.relation_names]
    if graph.nodes.type_ids is not None:
        wanted = np.array([[graph.nodes.type_id(type_name) for type_name in pair] for pair in ends])[graph.relations]
        if not np.array_equal(wanted.T, graph.nodes.type_ids[[graph.sources, graph.targets]]):
            cause = "The graph's nodes already have types, and the config gives others."
            raise OptionError(f"{cause} Use one or the other.")
        return graph
    type_names = tuple(dict.fromkeys(type_name for pair in ends for type_name in pair))
    typed = split_by_type(graph, type_names, np.array([list(map(type_names.index, pair)) for pair in ends]))
    on_edges = np.zeros(graph.node_count, bool)
    on_edges[graph.sources] = on_edges[graph.targets] = True
    if not on_edges.all():
        log.info("Left out %s nodes that are on no edge, and so have no type.", f"{np.count_nonzero(~on_edges):,}")
    return typed
