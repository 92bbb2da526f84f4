"""Which walks an epoch has, for training and for `nbgraph walk` alike."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from nbgraph.cpu.device import Cpu
from nbgraph.cpu.random import subkey
from nbgraph.cpu.stored_adjacency import STORED_SHARE, adjacency_within_budget
from nbgraph.cpu.stored_walks import MOST_BIAS, StoredWalker
from nbgraph.cpu.walks import STOPPED, index_walks
from nbgraph.devices.protocol import Array, Device, Walker
from nbgraph.errors import OptionError
from nbgraph.graph import Graph
from nbgraph.methods.walks.metapaths import count_starts, index_metapaths
from nbgraph.methods.walks.options import BY_TYPES, WalkOptions
from nbgraph.system.budget import allowed, in_memory
from nbgraph.system.console import log

_STREAM = 0  # of the seed; the objective uses others
_STEPS_AT_ONCE = 1 << 16


def walk_shape(graph: Graph, options: WalkOptions) -> tuple[int, int]:
    """Return an epoch's count of walks and their length. LINE's are single edges, as many as make the same steps."""
    length = 2 if options.method == "line" else options.walk_length
    starts = count_starts(graph, options) if options.method == BY_TYPES else graph.node_count
    return starts * options.walks * options.walk_length // length, length


class _FromHost(NamedTuple):
    walker: Walker
    device: Device

    def fill(self, walks: Array, first: int, key: int) -> int:
        visited = self.walker.fill(made := np.empty(walks.shape, np.int32), first, key)
        self.device.copy(walks, made)
        return visited


class Walks:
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

    def walker(self, device: Device) -> Walker:
        if not self._stored:
            return device.Walker(device.put(self.index))
        return self._stored if device.on_host else _FromHost(self._stored, device)

    def make(self, walker: Walker, epoch: int, first: int, out: Array) -> tuple[Array, int]:
        """Return the walks from number `first` on, as many as fit in `out`, and how many nodes they visit."""
        walks = out[: self.count - first]
        return walks, walker.fill(walks, first, subkey(self._seed, _STREAM, epoch))

    def first_epoch(self) -> Iterator[list[int]]:
        out = np.empty((max(1, _STEPS_AT_ONCE // self.length), self.length), np.int32)
        for first in range(0, self.count, len(out)):
            for walk in self.make(self.walker(Cpu()), 0, first, out)[0].tolist():
                yield walk[: walk.index(STOPPED)] if walk[-1] == STOPPED else walk
