"""What to call before training: `split` holds edges out, and `report` describes a graph and advises a method."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from nbgraph.api.graphs import graph_from
from nbgraph.errors import InputError, OptionError
from nbgraph.graph import Graph, renumbered, select_edges, shown_time_range, summary
from nbgraph.methods.registry import FOR_LINKS, FOR_PLAIN_GRAPHS, FOR_RELATIONS, IMPLIED_BY, options_of
from nbgraph.methods.schema import as_trained
from nbgraph.metrics.graph_statistics import describe
from nbgraph.metrics.holdout import Facts, parts_by_source, parts_by_time, split_edges
from nbgraph.options.declarations import Option
from nbgraph.system.console import log
from nbgraph.times import times_of

_SHARE, _SEED = Option(float, None, "", "", at_least=0, at_most=1), Option(int, None, "", "", at_least=0)
_LAST = Option(int, None, "", "", at_least=1)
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
    at: Any = None,
    last: int | None = None,
    method: str | None = None,
    **reading: Any,
) -> Split:
    """Split a graph's edges into three graphs: train, valid and test.

    A graph with times is cut by them, so that test has the latest edges. Any other is split at random, as is one read
    with `time_column="none"`: an edge then stays with its repeats and its inverse, and every node and relation keeps an
    edge in train.

    Args:
        graph: A `Graph`, or whatever `read_graph` takes.
        valid: The share of the edges to validate on.
        test: The share of the edges to test on.
        seed: The seed of a random split.
        time_column: The column of times, if no heading names it; or "none", to split at random.
        at: Test on the edges from this date or time on, instead of a share.
        last: Test on each source's last edges, this many, and validate on as many before them unless `valid` is 0.
        method: The method that the graph is meant for, as in `read_graph`.
        reading: The options of `read_graph`.

    Example:
        >>> [part.edge_count for part in nbgraph.split(graph, valid=0.17, test=0.17)]
        [4, 1, 1]
    """
    valid, test, seed = _SHARE.check("valid", valid), _SHARE.check("test", test), _SEED.check("seed", seed)
    last = last if last is None else _LAST.check("last", last)
    given = ["--test"] * (test != 0.1) + ["--at"] * (at is not None) + ["--last"] * bool(last)
    if len(given) > 1:
        raise OptionError(f"{given[0]} and {given[1]} each say which edges to test on. Leave one out.")
    if not 0 < valid + test < 1:
        raise OptionError("--valid and --test must add up to more than 0 and less than 1.")
    at = at if at is None else float(times_of(np.array([at], object), "--at", reading.get("day_first"))[0])
    reading |= {} if time_column is None else {"time_column": time_column}
    graph = replace(graph_from(graph, reading, method), unused=None)
    if graph.times is not None:
        if last:
            parts = parts_by_source(graph.sources, graph.times, last, bool(valid))
        else:
            parts = parts_by_time(graph.times, valid, test, at)
        train, *later = (select_edges(graph, parts == part) for part in range(len(Split._fields)))
        for name, edges, share in zip(Split._fields, (train, *later), (1, valid, test), strict=True):
            if share and not edges.edge_count:
                raise InputError(_why_empty(graph, name, at, last))
        return Split(_without_later_nodes(train), *later)
    if at is not None or last:
        raise OptionError(f"{given[0]} needs times, and these edges have none. Name a --time-column.")
    facts = Facts.of(as_trained(graph, method), options_of(method or FOR_RELATIONS).LEARNS_RELATIONS)
    test_edges = valid_edges = select_edges(graph, np.empty(0, int))
    if test:
        graph, test_edges = split_edges(graph, test, seed, facts, "--test")
    if valid:
        graph, valid_edges = split_edges(graph, valid / (1 - test), seed, facts, "--valid")
    return Split(graph, valid_edges, test_edges)


def _why_empty(graph: Graph, part: str, at: float | None, last: int | None) -> str:
    if last:
        cure = "Lower it" + ", or pass --valid 0" * (part == "valid")
        return f"No source has enough edges for --last {last}, and {part} would get none. {cure}."
    first, latest = shown_time_range(graph)
    if at is not None:
        cure = "Name another time" + ", or pass --valid 0" * (part != "test")
        return f"With this --at, {part} would get no edges: their times run from {first} to {latest}. {cure}."
    cure = "Pass --valid 0, or --time-column none to split at random"
    return f"The edges have too few different times, from {first} to {latest}, and {part} would get none. {cure}."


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
    if facts["timed"]:
        yield "The edges have times, so a random split would show a model the future. `nbgraph split` cuts by time."
    elif facts["inverse_relations"] or facts["copied_relations"] or facts["repeats"]:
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
