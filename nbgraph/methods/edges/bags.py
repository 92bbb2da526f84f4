"""Applying a config's relations and entities to a graph: node types, and nodes that are bags of features."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from nbgraph.errors import InputError, OptionError, suggest
from nbgraph.graph import Graph, split_by_type
from nbgraph.nodes import Names, Nodes, feature_type
from nbgraph.options.training import EDGE_METHODS, Options
from nbgraph.system.console import log

_ENDS = ("source", "target")


def as_trained(graph: Graph, options: Options) -> Graph:
    """The graph as the model will hold it."""
    if graph.relations is not None and options.method in EDGE_METHODS:
        graph = replace(graph, directed=graph.reading.get("directed", True))  # a relation has a direction
    elif graph.relations is not None:
        log.info("%s treats all relations alike; --method complex learns them.", options.method)
    _check_names("relations", options.relations, graph.relation_names)
    if any(end in relation for relation in options.relations.values() for end in _ENDS):
        graph = _typed(graph, options.relations)
    _check_names("entities", options.entities, graph.nodes.type_names)
    for type_name, separator in separators_of(options.entities).items():
        graph = _with_features(graph, type_name, separator)
    return graph


def bags_of(graph: Graph, options: Options) -> tuple[np.ndarray, np.ndarray]:
    """Offsets by node into the rows of each bag's features. Both are empty if no node is a bag."""
    nodes, separators = graph.nodes, separators_of(options.entities)
    sizes = np.zeros(len(nodes) + 1 if separators else 0, np.int64)
    members = [np.empty(0, np.int32)]
    for type_name in filter(separators.__contains__, nodes.type_names):
        rows = nodes.rows_of_type(type_name)
        bags = [features_in(name, separators[type_name]) for name in nodes.names.take(rows).tolist()]
        sizes[rows + 1] = list(map(len, bags))
        members.append(nodes.rows([feature for bag in bags for feature in bag], feature_type(type_name)))
    return np.cumsum(sizes), np.concatenate(members)


def bag_members(graph: Graph, options: Options) -> tuple[np.ndarray, np.ndarray]:
    """The same as two columns: a bag, and one of its features."""
    offsets, members = bags_of(graph, options)
    return np.repeat(np.arange(len(offsets[1:])), np.diff(offsets)), members


def type_sizes(graph: Graph) -> list[int]:
    """How many nodes each type has. Untyped nodes are all of one type."""
    type_ids = graph.nodes.type_ids
    if type_ids is None:
        return [graph.node_count]
    if (type_ids[1:] < type_ids[:-1]).any():
        raise InputError("The graph is damaged: its nodes are not grouped by type.")
    return np.diff(np.searchsorted(type_ids, np.arange(len(graph.nodes.type_names) + 1, dtype=np.int32))).tolist()


def _check_names(table: str, entries: Mapping[str, Any], known: tuple[str, ...]) -> None:
    for name in entries:
        if name not in known:
            raise OptionError(
                f"The config has {table}.{name}, but the graph has none of that name.{suggest(name, known)}"
            )


def _typed(graph: Graph, relations: Mapping[str, Mapping[str, Any]]) -> Graph:
    for name in graph.relation_names:
        if not relations.get(name, {}).keys() >= set(_ENDS):
            raise OptionError(
                f"Where nodes have types, each relation needs them. Give relations.{name} a source and a target."
            )
    ends = [[relations[name][end] for end in _ENDS] for name in graph.relation_names]
    if graph.nodes.type_ids is not None:
        wanted = np.array([[graph.nodes.type_id(type_name) for type_name in pair] for pair in ends])[graph.relations]
        if not np.array_equal(wanted.T, graph.nodes.type_ids[[graph.sources, graph.targets]]):
            raise OptionError(
                "The graph's nodes already have types, and the config gives others. Use one or the other."
            )
        return graph
    type_names = tuple(dict.fromkeys(type_name for pair in ends for type_name in pair))
    typed = split_by_type(graph, type_names, np.array([list(map(type_names.index, pair)) for pair in ends]))
    on_edges = np.zeros(graph.node_count, bool)
    on_edges[graph.sources] = on_edges[graph.targets] = True
    if not on_edges.all():
        log.info("Left out %s nodes that are on no edge, and so have no type.", f"{np.count_nonzero(~on_edges):,}")
    return typed


def separators_of(entities: Mapping[str, Mapping[str, Any]]) -> dict[str, str]:
    for name, entity in entities.items():
        if "separator" in entity and not (entity["separator"] and entity.get("featurized")):
            raise OptionError(f"entities.{name}.separator needs featurized = true, and at least one character.")
    return {name: entity.get("separator", " ") for name, entity in entities.items() if entity.get("featurized")}


def features_in(name: str, separator: str) -> list[str]:
    return [feature for feature in name.split(separator) if feature] or [name]


def _with_features(graph: Graph, type_name: str, separator: str) -> Graph:
    """Features become nodes of a type of their own, on no edge, so that they have names and vectors like any other."""
    nodes = graph.nodes
    if feature_type(type_name) in nodes.type_names:
        features = nodes.rows_of_type(feature_type(type_name))
        if any(np.isin(ends, features).any() for ends in (graph.sources, graph.targets)):
            raise OptionError(
                f"The type {feature_type(type_name)} is needed for the features of {type_name}. Rename it."
            )
        return graph  # a model's own graph
    bags = nodes.names.take(nodes.rows_of_type(type_name)).tolist()
    added = Names.from_strings(dict.fromkeys(feature for name in bags for feature in features_in(name, separator)))
    offsets = np.concatenate([nodes.names.offsets, nodes.names.offsets[-1] + added.offsets[1:]])
    names = Names(np.concatenate([nodes.names.data, added.data]), offsets)
    type_ids = np.append(np.asarray(nodes.type_ids), np.full(len(added), len(nodes.type_names), np.int32))
    return replace(graph, nodes=Nodes(names, type_ids, (*nodes.type_names, feature_type(type_name))))
