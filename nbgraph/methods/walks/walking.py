"""Which walks an epoch has, for training and for `nbgraph walk` alike."""

from typing import Any

from nbgraph.cpu.adjacency import build_adjacency
from nbgraph.cpu.random import subkey
from nbgraph.cpu.walks import index_walks
from nbgraph.graph import Graph
from nbgraph.options.training import Options

_STREAM = 0  # of the seed; the objective uses others


def walk_shape(graph: Graph, options: Options) -> tuple[int, int]:
    """An epoch's number of walks, and their length. LINE's are single edges, as many as make the same steps."""
    length = 2 if options.method == "line" else options.walk_length
    return graph.node_count * options.walks * options.walk_length // length, length


class Walks:
    def __init__(self, graph: Graph, options: Options) -> None:
        self.count, self.length = walk_shape(graph, options)
        adjacency = build_adjacency(graph, graph.directed)
        self.index = index_walks(adjacency, graph.directed, options.p, options.q, by_weight=options.method == "line")
        self._seed = options.seed

    def make(self, walker: Any, epoch: int, first: int, room: Any) -> tuple[Any, int]:
        """The walks from number `first` on, as many as fit in `room`, and how many nodes they visit."""
        walks = room[: self.count - first]
        return walks, walker.fill(walks, first, subkey(self._seed, _STREAM, epoch))
