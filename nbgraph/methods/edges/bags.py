"""Nodes that are bags of features: a bag's name lists its features, and its vector is the mean of theirs."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from nbgraph.errors import OptionError
from nbgraph.graph import Graph
from nbgraph.methods.edges.options import EdgeOptions
from nbgraph.model import Embedding
from nbgraph.nodes import UNKNOWN, Names, Nodes, feature_type, joined_nodes
from nbgraph.system.blocks import row_blocks


def bags_of(graph: Graph, options: EdgeOptions) -> tuple[np.ndarray, np.ndarray]:
    """Return every node's features as CSR arrays (offsets, feature node ids). Both are empty if there are no bags."""
    nodes, separators = graph.nodes, separators_of(options.entities)
    sizes = np.zeros(len(nodes) + 1 if separators else 0, np.int64)
    members = [np.empty(0, np.int32)]
    for type_name in filter(separators.__contains__, nodes.type_names):
        rows = nodes.rows_of_type(type_name)
        bags = [features_in(name, separators[type_name]) for name in nodes.names.take(rows).tolist()]
        sizes[rows + 1] = list(map(len, bags))
        members.append(nodes.rows([feature for bag in bags for feature in bag], feature_type(type_name)))
    return np.cumsum(sizes), np.concatenate(members)


def average_bags(graph: Graph, options: EdgeOptions, vectors: np.ndarray) -> None:
    """Set each bag's vector to the mean of its features' vectors."""
    offsets, members = bags_of(graph, options)
    bags = np.flatnonzero(np.diff(offsets))
    for block in row_blocks(bags, 1024):
        starts, stop = offsets[bags[block]], offsets[bags[block][-1] + 1]
        sums = np.add.reduceat(vectors[members[starts[0] : stop]], starts - starts[0])
        vectors[bags[block]] = sums / np.diff(starts, append=stop)[:, None]


def separators_of(entities: Mapping[str, Mapping[str, Any]]) -> dict[str, str]:
    """Return the featurized types, each with the text that separates the features in its nodes' names."""
    for name, entity in entities.items():
        if "separator" in entity and not (entity["separator"] and entity.get("featurized")):
            raise OptionError(f"entities.{name}.separator needs featurized = true, and at least one character.")
    return {name: entity.get("separator", " ") for name, entity in entities.items() if entity.get("featurized")}


def features_in(name: str, separator: str) -> list[str]:
    return [feature for feature in name.split(separator) if feature] or [name]


def _distinct_features(nodes: Nodes, type_name: str, separator: str) -> list[str]:
    bags = nodes.names.take(nodes.rows_of_type(type_name)).tolist()
    return list(dict.fromkeys(feature for bag in bags for feature in features_in(bag, separator)))


def with_feature_nodes(graph: Graph, type_name: str, separator: str) -> Graph:
    """Add a bag type's features to the graph as isolated nodes of a new type, so that they get names and vectors."""
    nodes, of_features = graph.nodes, feature_type(type_name)
    if of_features in nodes.type_names:
        features = nodes.rows_of_type(of_features)
        if any(np.isin(ends, features).any() for ends in (graph.sources, graph.targets)):
            raise OptionError(f"The type {of_features} is needed for the features of {type_name}. Rename it.")
        return graph  # a model's graph has the features already
    added = Names.from_strings(_distinct_features(nodes, type_name, separator))
    return replace(graph, nodes=joined_nodes([nodes, Nodes(added, np.zeros(len(added), np.int32), (of_features,))]))


def new_features(model: Embedding, added: Nodes) -> list[Nodes]:
    """Return the features of the added bags that the model lacks."""
    found = []
    for type_name, separator in separators_of(model.options.get("entities", {})).items():
        features, of_features = _distinct_features(added, type_name, separator), feature_type(type_name)
        absent = (model.nodes.find(features, of_features) == UNKNOWN) & (added.find(features, of_features) == UNKNOWN)
        names = Names.from_strings(features).take(np.flatnonzero(absent))
        found.append(Nodes(names, np.full(len(names), added.type_id(of_features), np.int32), added.type_names))
    return found
