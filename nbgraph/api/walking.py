"""The walks that training would use, for `nbgraph walk`."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from nbgraph.api.training import graph_from
from nbgraph.cpu.walks import STOPPED, Walker
from nbgraph.errors import OptionError
from nbgraph.graph import Graph
from nbgraph.methods.walks.walking import Walks
from nbgraph.options.resolve import resolve, split
from nbgraph.options.training import WALK_METHODS

_STEPS_AT_ONCE = 1 << 16


def first_epoch_walks(source: Any, **options: Any) -> tuple[Graph, Iterator[list[int]]]:
    """The graph, and each walk as a list of its rows."""
    reading, walking = split(options)
    resolved = resolve({"method": "deepwalk", **walking})
    if resolved.method not in WALK_METHODS:
        raise OptionError(f"{resolved.method} makes no walks. Use --method {' or '.join(WALK_METHODS)}.")
    graph = graph_from(source, reading, resolved.method)
    return graph, _each(Walks(graph, resolved))


def _each(walks: Walks) -> Iterator[list[int]]:
    room = np.empty((max(1, _STEPS_AT_ONCE // walks.length), walks.length), np.int32)
    for first in range(0, walks.count, len(room)):
        for walk in walks.make(Walker(walks.index), 0, first, room)[0].tolist():
            yield walk[: walk.index(STOPPED)] if walk[-1] == STOPPED else walk
