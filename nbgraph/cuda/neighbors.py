"""Neighbour sampling on a GPU. The graph may be in pinned host memory, of which only the drawn arcs are read."""

from functools import partial
from typing import Any

import numpy as np

from nbgraph.cpu.adjacency import Adjacency
from nbgraph.cpu.neighbors import DISTINCT, Sample
from nbgraph.cuda.context import Context
from nbgraph.cuda.launch import Kernel
from nbgraph.cuda.scan import add_up

_NONE = np.empty(0, np.int32)


class NeighborSampler:
    """Scratch arrays are dropped while kernels still use them. That is safe only because they come from
    `Context.zeros`, whose memory is reused in the order of the one stream.
    """

    def __init__(self, context: Context, incoming: Adjacency, aliases: Any) -> None:
        self._context, self._graph, self._aliases = context, incoming, aliases
        self._kernel = partial(Kernel, context, "neighbors")
        self._claims = context.zeros(len(incoming.offsets) - 1, dtype=np.int32)

    def sample(self, targets: Any, fanout: int, draws: int, key: int) -> Sample:
        offsets, arcs = self._counted(self._graph.offsets, targets, len(targets), fanout, draws != DISTINCT)
        self._kernel("choose").by_thread(len(targets), self._graph, self._aliases, targets, offsets, draws, key, arcs)
        return self._numbered(targets, offsets, arcs, self._graph.neighbors, _NONE)

    def resample(self, candidates: Sample, chances: Any, fanout: int, key: int) -> Sample:
        count = len(candidates.offsets) - 1
        offsets, arcs = self._counted(candidates.offsets, _NONE, count, fanout, True)
        self._kernel("choose_by_chances").by_thread(count, candidates.offsets, chances, offsets, key, arcs)
        return self._numbered(candidates.nodes[:count], offsets, arcs, candidates.neighbors, candidates.nodes)

    def _counted(self, starts: Any, targets: Any, count: int, fanout: int, replace: bool) -> tuple[Any, Any]:
        offsets = self._context.zeros(count + 1, dtype=np.int64)
        self._kernel("count_draws").by_thread(count, starts, targets, fanout, replace, offsets)
        return offsets, self._context.zeros(add_up(self._context, offsets), dtype=np.int64)

    def _numbered(self, targets: Any, offsets: Any, arcs: Any, sources: Any, names: Any) -> Sample:
        zeros, claims = self._context.zeros, self._claims
        nodes = zeros(len(targets) + min(len(arcs), len(claims)), dtype=np.int32)
        sample = Sample(nodes, offsets, zeros(len(arcs), dtype=np.int32), arcs)
        ranks = zeros(len(arcs) + 1, dtype=np.int64)
        self._kernel("claim").by_thread(len(targets) + len(arcs), targets, sources, names, sample, claims)
        self._kernel("mark_firsts").by_thread(len(arcs), sample, claims, ranks)
        nodes = nodes[: len(targets) + add_up(self._context, ranks)]
        self._kernel("renumber").by_thread(len(arcs), sample, claims, ranks)
        self._kernel("release").by_thread(len(nodes), nodes, claims)
        return sample._replace(nodes=nodes)
