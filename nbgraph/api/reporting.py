"""`nbgraph.report`."""

from collections.abc import Iterator, Mapping
from typing import Any

from nbgraph.api.reading import graph_from
from nbgraph.evaluation.describing import describe
from nbgraph.graph import summary
from nbgraph.methods.schema import as_trained
from nbgraph.methods.table import FOR_LINKS, FOR_PLAIN_GRAPHS, FOR_RELATIONS, IMPLIED_BY

_SMALL, _SPARSE = 30_000, 4  # edges in all, and the median degree


def report(graph: Any, *, method: str | None = None, **reading: Any) -> dict[str, Any]:
    """Describe a graph, as `nbgraph info --report --json` does: its shape, and under "advice" what to train.

    Args:
        graph: A `Graph`, or whatever `read_graph` takes.
        method: As for `read_graph`.
        reading: The options of `read_graph`.

    Example:
        >>> nbgraph.report(graph)["components"]
        1
    """
    graph = as_trained(graph_from(graph, reading, method), method)
    facts = summary(graph) | describe(graph)
    return facts | {"advice": [*_cautions(facts), *_methods(facts)]}


def _cautions(facts: Mapping[str, Any]) -> Iterator[str]:
    if facts["inverse_relations"] or facts["copied_relations"] or facts["repeats"]:
        cause = "Repeats, inverses or copies give edges away, so a plain random split would flatter a model."
        yield f"{cause} `nbgraph split` and --holdout keep them together."
    if facts["largest_component"] < 0.9 * facts["nodes"]:
        outside = facts["nodes"] - facts["largest_component"]
        yield f"{outside:,} nodes lie outside the largest component, and vectors do not compare across components."
    if facts["degrees"]["median"] < _SPARSE:
        yield f"Half the nodes have at most {facts['degrees']['median']} edges, so their vectors will rest on little."
    if facts["edges"] < _SMALL:
        yield "So small a graph can be learned by heart. Train with --valid or --holdout, or run `nbgraph tune`."


def _methods(facts: Mapping[str, Any]) -> Iterator[str]:
    by_types = f"--method {IMPLIED_BY['metapath']}" if facts["types"] else f"--method {FOR_PLAIN_GRAPHS}"
    if facts["relations"] > 1:
        symmetric = ", symmetric ones too" * bool(facts["symmetric_relations"])
        why = f"it learns each of the {facts['relations']:,} relations and its direction{symmetric}"
        yield f"To predict facts, train --method {FOR_RELATIONS}: {why}. To classify or cluster nodes, use {by_types}."
    else:
        why = "there are no relations to tell apart, and it weighs paths against vectors by itself"
        yield f"To predict links, train --method {FOR_LINKS}: {why}. To classify or cluster nodes, use {by_types}."
