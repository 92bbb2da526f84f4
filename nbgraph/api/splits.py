"""What to call before training: `split` holds edges out, and `report` describes a graph and advises a method."""

import warnings
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from nbgraph.api.graphs import graph_from, read_with, without_light_edges
from nbgraph.errors import InputError, OptionError
from nbgraph.graph import Graph, renumbered, select_edges, summary
from nbgraph.io.tabular.reading import ExtraColumn
from nbgraph.methods.registry import FOR_LINKS, FOR_PLAIN_GRAPHS, FOR_RELATIONS, IMPLIED_BY, options_of
from nbgraph.methods.schema import as_trained
from nbgraph.metrics.graph_statistics import describe
from nbgraph.metrics.holdout import Facts, split_by_time, split_edges
from nbgraph.options.declarations import Option
from nbgraph.system.console import log

_SHARE, _SEED = Option(float, None, "", "", at_least=0, at_most=1), Option(int, None, "", "", at_least=0)
_FEW_EDGES, _LOW_MEDIAN_DEGREE = 30_000, 4  # below which `report` adds a caution


class Split(NamedTuple):
    """The three parts of a graph's edges."""

    train: Graph
    valid: Graph
    test: Graph


def split(
    graph: Any,
    valid: float = 0.1,
    test: float = 0.1,
    seed: int = 0,
    *,
    time_column: str | int | None = None,
    method: str | None = None,
    **reading: Any,
) -> Split:
    """Split a graph's edges into three graphs: train, valid and test.

    An edge stays together with its repeats and its inverse. In a random split, every node and relation keeps an edge in
    train.

    Args:
        graph: A `Graph`, or whatever `read_graph` takes.
        valid: The share of the edges to validate on.
        test: The share of the edges to test on.
        seed: The seed of a random split.
        time_column: A column of a file or a frame to split by, so that test has the latest edges.
        method: The method that the graph is meant for, as in `read_graph`.
        reading: The options of `read_graph`.

    Example:
        >>> [part.edge_count for part in nbgraph.split(graph, valid=0.17, test=0.17)]
        [4, 1, 1]
    """
    name = None if time_column is None else str(time_column)
    return split_with(graph, valid, test, seed, method, reading, ExtraColumn("--time-column", name))


def split_with(
    source: Any, valid: float, test: float, seed: int, method: str | None, reading: dict[str, Any], times: ExtraColumn
) -> Split:
    """Implement `split`. The reader fills `times` with the time column, and with whether the file had a header."""
    valid, test, seed = _SHARE.check("valid", valid), _SHARE.check("test", test), _SEED.check("seed", seed)
    if not 0 < valid + test < 1:
        raise OptionError("--valid and --test must add up to more than 0 and less than 1.")
    if isinstance(source, Graph):
        graph = graph_from(source, reading, None)
    else:
        graph = read_with(source, method, reading, True, extra=times)
    if times.name is not None and times.ids is None:
        raise OptionError("--time-column needs a file or a frame that has columns.")
    ranks = _time_ranks(times) if times.name is not None else None
    if graph.weights is not None and not isinstance(source, Graph):
        least = np.float32(reading.get("min_weight") or 0)
        ranks = None if ranks is None else ranks[(graph.weights > 0) & (graph.weights >= least)]
        graph = without_light_edges(graph, float(least), "the edges")
    graph = replace(graph, unused=None)
    facts = Facts.of(as_trained(graph, method), options_of(method or FOR_RELATIONS).LEARNS_RELATIONS)
    if ranks is not None:
        parts = split_by_time(graph, ranks, [valid, test], facts)
        for name, part, share in zip(Split._fields, parts, (1, valid, test), strict=True):
            if share and not part.edge_count:
                cause = f"The edges have too few different times, and {name} would get none."
                raise InputError(f"{cause} Change the shares.")
        return Split(_without_later_nodes(parts[0]), *parts[1:])
    test_edges = valid_edges = select_edges(graph, np.empty(0, int))
    if test:
        graph, test_edges = split_edges(graph, test, seed, facts, "--test")
    if valid:
        graph, valid_edges = split_edges(graph, valid / (1 - test), seed, facts, "--valid")
    return Split(graph, valid_edges, test_edges)


def _time_ranks(times: ExtraColumn) -> np.ndarray:
    """Return the rank of each edge's time among all times. A date must have the year first, which is unambiguous."""
    assert times.texts is not None
    texts = np.array(times.texts.tolist())
    for kind in float, "datetime64[us]":
        try:
            with warnings.catch_warnings(action="ignore"):  # NumPy warns when it converts a time zone to UTC
                values = texts.astype(kind)
        except ValueError as error:
            cause = str(error)
            continue
        if np.isnan(values).any():
            raise InputError(f"--time-column {times.name} is empty in some rows. Fill it in, or remove them.")
        return np.unique(values, return_inverse=True)[1][times.ids]
    raise InputError(f"--time-column {times.name} must hold numbers, or dates such as 2024-03-31: {cause}.")


def _without_later_nodes(graph: Graph) -> Graph:
    """Drop the nodes and relations that have no edge in this graph, as writing it to a file would."""
    rows = np.union1d(graph.sources, graph.targets)
    if len(rows) < graph.node_count:
        log.info("%s nodes first appear after the training edges.", f"{graph.node_count - len(rows):,}")
    places = np.zeros(graph.node_count, np.int32)
    places[rows] = np.arange(len(rows))
    graph = renumbered(replace(graph, nodes=graph.nodes.take(rows)), places)
    if graph.relations is None:
        return graph
    used, relations = np.unique(graph.relations, return_inverse=True)
    names = tuple(graph.relation_names[each] for each in used)
    return replace(graph, relations=relations.astype(np.int32), relation_names=names)


def report(graph: Any, *, method: str | None = None, **reading: Any) -> dict[str, Any]:
    """Describe a graph, as `nbgraph info --report --json` does: its shape, and under "advice" what to train.

    Args:
        graph: A `Graph`, or whatever `read_graph` takes.
        method: The method that the graph is meant for, as in `read_graph`.
        reading: The options of `read_graph`.

    Example:
        >>> nbgraph.report(graph)["components"]
        1
    """
    graph = as_trained(graph_from(graph, reading, method), method)
    facts = summary(graph) | describe(graph)
    return facts | {"advice": [*_cautions(facts), *_advised_methods(facts)]}


def _cautions(facts: Mapping[str, Any]) -> Iterator[str]:
    if facts["inverse_relations"] or facts["copied_relations"] or facts["repeats"]:
        cause = "Repeats, inverses or copies give edges away, so a plain random split would flatter a model."
        yield f"{cause} `nbgraph split` and --holdout keep them together."
    if facts["largest_component"] < 0.9 * facts["nodes"]:
        outside = facts["nodes"] - facts["largest_component"]
        yield f"{outside:,} nodes lie outside the largest component, and vectors do not compare across components."
    if facts["degrees"]["median"] < _LOW_MEDIAN_DEGREE:
        yield f"Half the nodes have at most {facts['degrees']['median']} edges, so their vectors will rest on little."
    if facts["edges"] < _FEW_EDGES:
        yield "So small a graph can be learned by heart. Train with --valid or --holdout, or run `nbgraph tune`."


def _advised_methods(facts: Mapping[str, Any]) -> Iterator[str]:
    by_types = f"--method {IMPLIED_BY['metapath']}" if facts["types"] else f"--method {FOR_PLAIN_GRAPHS}"
    if facts["relations"] > 1:
        symmetric = ", symmetric ones too" * bool(facts["symmetric_relations"])
        why = f"it learns each of the {facts['relations']:,} relations and its direction{symmetric}"
        yield f"To predict facts, train --method {FOR_RELATIONS}: {why}. To classify or cluster nodes, use {by_types}."
    else:
        why = "there are no relations to tell apart, and it weighs paths against vectors by itself"
        yield f"To predict links, train --method {FOR_LINKS}: {why}. To classify or cluster nodes, use {by_types}."
