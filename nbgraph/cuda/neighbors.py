"""Neighbour sampling on a GPU. The graph may be in pinned host memory, of which only the drawn arcs are read."""

from functools import partial
from typing import Any

import numpy as np

from nbgraph.cpu.adjacency import Adjacency
from nbgraph.cpu.neighbors import DISTINCT, Sample
from nbgraph.cuda.context import Context
from nbgraph.cuda.launch import Kernel
from nbgraph.cuda.scan import Scanner

_NONE = np.empty(0, np.int32)


class NeighborSampler:
    """In a recording, a sample's arrays have the largest size that they can have. Its offsets say how many draws there
    are, and its nodes end in ABSENT ones. As targets of the next sample, those have no draws.

    Scratch arrays are dropped while kernels still use them. That is safe only because the context's memory is reused
    in the order of its one stream.
    """

    def __init__(self, context: Context, incoming: Adjacency, aliases: Any) -> None:
        self._context, self._graph, self._aliases = context, incoming, aliases
        self._kernel, self._scanner = partial(Kernel, context, "neighbors"), Scanner(context)
        self._claims = context.zeros(len(incoming.offsets) - 1, dtype=np.int32)
        self._widest = int(np.diff(context.get(incoming.offsets)).max(initial=0))

    def sample(self, targets: Any, fanout: int, draws: int, key: Any) -> Sample:
        most = min(fanout, self._widest) if draws == DISTINCT else fanout
        offsets, arcs = self._counted(self._graph.offsets, targets, len(targets), most, draws != DISTINCT)
        self._kernel("choose").by_thread(len(targets), self._graph, self._aliases, targets, offsets, draws, key, arcs)
        return self._numbered(targets, offsets, arcs, self._graph.neighbors, _NONE)

    def resample(self, targets: Any, candidates: Sample, chances: Any, fanout: int, key: Any) -> Sample:
        offsets, arcs = self._counted(candidates.offsets, _NONE, len(targets), fanout, True)
        self._kernel("choose_by_chances").by_thread(len(targets), candidates.offsets, chances, offsets, key, arcs)
        return self._numbered(targets, offsets, arcs, candidates.neighbors, candidates.nodes)

    def _counted(self, starts: Any, targets: Any, count: int, fanout: int, replace: bool) -> tuple[Any, Any]:
        offsets = self._context.zeros(count + 1, dtype=np.int64)
        self._kernel("count_draws").by_thread(count, starts, targets, fanout, replace, offsets)
        return offsets, self._context.empty(self._scanner.total(offsets, count * fanout), dtype=np.int64)

    def _numbered(self, targets: Any, offsets: Any, arcs: Any, sources: Any, names: Any) -> Sample:
        context, claims, most_new = self._context, self._claims, min(len(arcs), len(self._claims))
        nodes, present = context.empty(len(targets) + most_new, dtype=np.int32), context.empty(1, dtype=np.int64)
        sample = Sample(nodes, offsets, context.empty(len(arcs), dtype=np.int32), arcs)
        ranks = context.zeros(len(arcs) + 1, dtype=np.int64)
        self._kernel("claim").by_thread(len(targets) + len(arcs), targets, sources, names, sample, claims, present)
        self._kernel("mark_firsts").by_thread(len(arcs), sample, claims, ranks)
        nodes = nodes[: len(targets) + self._scanner.total(ranks, most_new)]
        self._kernel("renumber").by_thread(len(arcs), sample, claims, ranks, present)
        self._kernel("release").by_thread(len(nodes), nodes, claims)
        return sample._replace(nodes=nodes)
