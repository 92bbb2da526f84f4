"""The walks that training would use, for `nbgraph walk`."""

from collections.abc import Iterator
from typing import Any

from nbgraph.api.reading import graph_from
from nbgraph.errors import OptionError
from nbgraph.graph import Graph
from nbgraph.methods.asking import resolve, split
from nbgraph.methods.table import FOR_PLAIN_GRAPHS, all_options, family_of, with_implied_method


def first_epoch_walks(source: Any, **options: Any) -> tuple[Graph, Iterator[list[int]]]:
    """Return the graph, and each walk as a list of its rows."""
    reading, walking = split(options)
    resolved, walkers = (
        resolve({"method": FOR_PLAIN_GRAPHS, **with_implied_method(walking)}),
        all_options()["walks"].methods,
    )
    if resolved.method not in walkers:
        raise OptionError(f"{resolved.method} makes no walks. Use --method {' or '.join(walkers)}.")
    graph = graph_from(source, reading, resolved.method)
    return graph, family_of(resolved.method).walks(graph, resolved)
