"""An epoch's random walks, for training and for `nbgraph walk`, and the index that walks along metapaths need."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from nbgraph.backends.cpu.adjacency import STORED_SHARE, adjacency_within_budget, arc_aliases
from nbgraph.backends.cpu.device import Cpu
from nbgraph.backends.cpu.random import subkey
from nbgraph.backends.device import Array, Device
from nbgraph.errors import OptionError, suggest
from nbgraph.graph import Graph, edges_where, joined_column
from nbgraph.methods.walks.cpu.walks import FIRST_LIST, MOST_BIAS, STOPPED, StoredWalker, Walker, WalkIndex, index_walks
from nbgraph.methods.walks.options import BY_TYPES, WalkOptions
from nbgraph.nodes import MAX_NODES, Names, Nodes
from nbgraph.system.blocks import row_blocks
from nbgraph.system.budget import allowed, in_memory
from nbgraph.system.console import log

_STREAM = 0  # the walks' random stream of the seed; the objective uses others
_STEPS_AT_ONCE = 1 << 16


def walk_shape(graph: Graph, options: WalkOptions) -> tuple[int, int]:
    """Return the number of walks in an epoch, and their length. LINE cuts the same total length into two-node walks."""
    length = 2 if options.method == "line" else options.walk_length
    starts = graph.node_count
    if options.method == BY_TYPES:
        starts = sum(len(graph.nodes.type_ranges[path[0]]) for path in metapaths_of(graph, options))
    return starts * options.walks * options.walk_length // length, length


class _FromHost(NamedTuple):
    """A GPU's walker for an adjacency in a file: it makes the walks on the host, and copies them."""

    walker: StoredWalker
    device: Device

    def fill(self, walks: Array, first: int, key: int) -> int:
        visited = self.walker.fill(made := np.empty(walks.shape, np.int32), first, key)
        self.device.copy(walks, made)
        return visited


class Walks:
    """The walks of a run. Each depends only on the seed, its epoch and its number."""

    def __init__(self, graph: Graph, options: WalkOptions) -> None:
        self.count, self.length = walk_shape(graph, options)
        if options.method == BY_TYPES:
            self.index = index_metapaths(graph, options)
        else:
            adjacency = adjacency_within_budget(graph, graph.directed)
            self.index = index_walks(adjacency, graph.directed, options.p, options.q, options.method == "line")
        self._seed, self._stored = options.seed, None
        if not in_memory(self.index.graph.neighbors):
            if not 1 / MOST_BIAS <= options.q <= MOST_BIAS:
                cause = f"The adjacency does not fit in memory, and then --q must be from 1/{MOST_BIAS} to {MOST_BIAS}."
                raise OptionError(f"{cause} Change it, or raise --memory.")
            log.info("The adjacency does not fit in memory, so walks read it from the disk.")
            self._stored = StoredWalker(self.index, self.count, self.length, STORED_SHARE * allowed())

    def walker(self, device: Device) -> Any:
        """Return the walker that `make` needs to make walks on this device."""
        if not self._stored:
            return device.version_of(Walker)(device.put(self.index))
        return self._stored if device.on_host else _FromHost(self._stored, device)

    def make(self, walker: Any, epoch: int, first: int, out: Array) -> tuple[Array, int]:
        """Return the walks from number `first` on, as many as fit in `out`, and how many nodes they visit."""
        walks = out[: self.count - first]
        return walks, walker.fill(walks, first, subkey(self._seed, _STREAM, epoch))

    def first_epoch(self) -> Iterator[list[int]]:
        out = np.empty((max(1, _STEPS_AT_ONCE // self.length), self.length), np.int32)
        for first in range(0, self.count, len(out)):
            for walk in self.make(self.walker(Cpu()), 0, first, out)[0].tolist():
                yield walk[: walk.index(STOPPED)] if walk[-1] == STOPPED else walk


def metapaths_of(graph: Graph, options: WalkOptions) -> list[list[int]]:
    """Return each metapath's type ids. One that does not end where it began is mirrored: a,b,c becomes a,b,c,b,a."""
    names, found = graph.nodes.type_names, []
    if not names:
        raise OptionError("metapath2vec needs nodes that have types. Give them with --nodes or --bipartite.")
    if options.metapath is None:
        raise OptionError(f"metapath2vec needs a --metapath: some of the types {', '.join(names)}, joined by commas.")
    for path in ([name.strip() for name in own.split(",")] for own in options.metapath.split(";")):
        for name in (name for name in path if name not in names):
            advice = f"The types are {', '.join(names)}.{suggest(name, names)}"
            raise OptionError(f"--metapath names no type {name!r}. {advice}")
        if len(path) < 2:
            raise OptionError(f"--metapath {path[0]} has no step. Join two types or more by commas.")
        found.append(list(map(names.index, path if path[0] == path[-1] else path + path[-2::-1])))
    return found


def index_metapaths(graph: Graph, options: WalkOptions) -> WalkIndex:
    """Give each node a list of neighbours for each type that may follow its own, so that a step is one draw."""
    paths, names = metapaths_of(graph, options), graph.nodes.type_names
    list_of = np.full((len(names), len(names)), -1)
    for here, there in sorted({step for path in paths for step in pairwise(path)}):
        list_of[here, there] = list_of[here].max() + 1
    lists = int(list_of.max()) + 1
    if graph.node_count * lists > MAX_NODES:
        raise OptionError(f"These metapaths leave a type in {lists} ways, which is too many for so many nodes.")
    ways = [_arcs(graph, list_of, lists, backward) for backward in (False, True)[: 2 - graph.directed]]
    columns = (joined_column(name, ways) for name in ("sources", "targets", "weights"))
    arcs = Graph(Nodes(Names.blank(graph.node_count * lists)), *columns)
    is_filled = np.zeros((graph.node_count, lists), bool)
    for part in row_blocks(arcs.sources):
        is_filled.flat[arcs.sources[part]] = True
    table = np.zeros((len(paths), FIRST_LIST + max(map(len, paths))), np.int64)
    for row, path in zip(table, paths, strict=True):
        starts = graph.nodes.type_ranges[path[0]]
        row[: FIRST_LIST + len(path) - 1] = starts.start, len(starts), len(path) - 1, *list_of[path[:-1], path[1:]]
        for here, there in pairwise(path):
            rows = graph.nodes.type_ranges[here]
            if not is_filled[rows.start : rows.stop, list_of[here, there]].any():
                cure = " The graph is directed; --no-directed would follow edges both ways." * graph.directed
                raise OptionError(f"No edge leads from {names[here]} to {names[there]}, as --metapath would go.{cure}")
    adjacency = adjacency_within_budget(arcs, directed=True)
    return WalkIndex(adjacency, arc_aliases(adjacency), np.empty((0, 2), np.uint32), None, table, lists)


def _arcs(graph: Graph, list_of: np.ndarray, lists: int, backward: bool) -> Graph:
    """Return the edges that a metapath can follow in one direction, with each source as node * `lists` + list index."""
    sources, targets = (graph.targets, graph.sources) if backward else (graph.sources, graph.targets)
    edges = Graph(graph.nodes, sources, targets, graph.weights)
    types = np.asarray(graph.nodes.type_ids)

    def lists_in(own: Graph, part: slice) -> np.ndarray:
        return list_of[types[own.sources[part]], types[own.targets[part]]]

    def is_step(part: slice) -> np.ndarray:  # a loop counts only forward
        return (lists_in(edges, part) >= 0) & ((sources[part] != targets[part]) | (not backward))

    arcs = edges_where(edges, is_step)
    for part in row_blocks(arcs.sources):
        arcs.sources[part] = arcs.sources[part] * lists + lists_in(arcs, part)
    return arcs
