"""`nbgraph.sample_neighbors`: neighbour sampling for users' own graph neural networks."""

import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from numbers import Integral
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from nbgraph.api.graphs import read_graph
from nbgraph.backends.cpu.adjacency import Adjacency, arc_aliases, incoming_adjacency
from nbgraph.backends.cpu.device import Cpu
from nbgraph.backends.cpu.neighbors import ALL, DISTINCT, INDEPENDENT, NeighborSampler
from nbgraph.backends.cpu.random import subkey
from nbgraph.backends.gpus import open_gpu
from nbgraph.errors import InputError, OptionError
from nbgraph.graph import Graph
from nbgraph.nodes import column, name_strings
from nbgraph.store.graph import check_edges
from nbgraph.system.machine import usable_memory

_MOST_DRAWS = 2**30  # per hop, since `Block.neighbors` is int32
_DRAW_BYTES = 40  # of memory for each draw


class Block(NamedTuple):
    """One hop's sample. Target `i` is `nodes[i]`, with the neighbours `nodes[neighbors[offsets[i]:offsets[i + 1]]]`."""

    nodes: np.ndarray  # int32 rows of the graph: the targets in the order given, then each new neighbour once
    offsets: np.ndarray  # int64, one more than there are targets
    neighbors: np.ndarray  # int32 indices into `nodes`
    weights: np.ndarray | None  # float32, of each drawn edge and its repeats; None if the graph has no weights


def sample_neighbors(
    graph: Any,
    nodes: Any,
    fanouts: Sequence[int] = (10, 10),
    *,
    by: str | None = None,
    weighted: bool = False,
    replace: bool = False,
    seed: int | np.random.Generator | None = None,
    device: str = "cpu",
) -> list[Block]:
    """Draw neighbours hop by hop, as a graph neural network needs them, and return a block of arrays for each hop.

    Each block's `nodes` are the next one's targets. Target `i` drew `nodes[neighbors[offsets[i]:offsets[i + 1]]]`, over
    edges with those `weights`. In a directed graph, a node's neighbours are the sources of its incoming edges.

    Args:
        graph: A `Graph`, which the first call indexes for the later ones. Anything else that `read_graph` takes is read
            anew at each call.
        nodes: The first hop's targets: names, (type, name) pairs, or rows.
        fanouts: How many neighbours to draw at each hop. -1 takes them all.
        by: "name" or "row", for whole numbers that could be either. They are rows unless some node is named by a number
            that is not its row.
        weighted: Draw by weight. Without replacement, each draw is by weight among those left.
        replace: Draw with replacement. Without it, a node with few neighbours gives them all, and a repeated edge is
            one neighbour.
        seed: An integer gives the same sample at every call. A NumPy Generator gives a reproducible series of samples.
        device: "cuda" or "cuda:1" makes the same draws on a GPU. The blocks still hold NumPy arrays.

    Example:
        >>> (block,) = nbgraph.sample_neighbors(graph, ["Ada"], fanouts=[-1])
        >>> [graph.names[row] for row in block.nodes]
        ['Ada', 'Bob', 'Cy']
    """
    graph = graph if isinstance(graph, Graph) else read_graph(graph)
    limits, key = _limits(fanouts, replace), _key(seed)
    index = _INDEXES.get(graph) or _INDEXES.setdefault(graph, _Index(graph))
    targets, kind = index.rows(nodes, by), (_device_name(device), bool(weighted))
    opened, sampler = lent = index.lend(*kind)
    blocks = []
    for hop, fanout in enumerate(limits):
        index.check_size(targets, fanout, replace)
        drawn = sampler.sample(opened.put(targets), fanout, INDEPENDENT if replace else DISTINCT, subkey(key, hop))
        targets, offsets, neighbors = map(opened.get, drawn[:3])
        weights = None if graph.weights is None else index.weights(targets, offsets, opened.get(drawn.arcs))
        blocks.append(Block(targets, offsets, neighbors, weights))
    index.idle[kind].append(lent)
    return blocks


class _Index:
    """A graph's adjacency and idle samplers, cached between calls.

    It must not refer to the graph, which is its key in a weak dictionary, or neither would ever be freed.
    """

    def __init__(self, graph: Graph) -> None:
        check_edges(graph)
        self._nodes, self._has_weights = graph.nodes, graph.weights is not None
        self._incoming = incoming_adjacency(graph)
        self._most_draws = min(_MOST_DRAWS, int(usable_memory()) // _DRAW_BYTES)
        self._on_devices: dict[str, tuple[Any, Adjacency]] = {}
        self.idle: dict[tuple[str, bool], list[tuple[Any, Any]]] = defaultdict(list)

    def lend(self, name: str, weighted: bool) -> tuple[Any, Any]:
        """Take a (device, sampler) pair from the pool `idle`, or make one. The caller's thread returns it after use."""
        with suppress(IndexError):
            return self.idle[name, weighted].pop()
        if weighted and not self._has_weights and not len(self._incoming.weights):
            raise OptionError("This graph has no weights to draw by. Give it some, or leave out `weighted`.")
        if name not in self._on_devices:
            opened: Any = Cpu() if name == "cpu" else open_gpu(int(name.removeprefix("cuda:")))
            self._on_devices[name] = opened, opened.put(self._incoming)
        device, incoming = self._on_devices[name]
        aliases = device.put(self._aliases) if weighted else np.empty((0, 2), np.uint32)
        return device, device.version_of(NeighborSampler)(incoming, aliases)

    def check_size(self, targets: np.ndarray, fanout: int, replace: bool) -> None:
        if len(targets) * fanout <= self._most_draws:
            return
        degrees = self._incoming.offsets[1:][targets] - self._incoming.offsets[targets]
        draws = int(np.count_nonzero(degrees)) * fanout if replace else int(degrees.clip(max=fanout).sum())
        if draws > self._most_draws:
            cause = f"One hop would draw {draws:,} edges, and the limit on this machine is {self._most_draws:,}."
            raise OptionError(f"{cause} Use fewer nodes or smaller fan-outs.")

    def weights(self, nodes: np.ndarray, offsets: np.ndarray, arcs: np.ndarray) -> np.ndarray:
        heaviest = self._incoming.heaviest[nodes[: len(offsets) - 1]].repeat(np.diff(offsets))
        shares = self._incoming.weights
        return (heaviest * shares[arcs] if len(shares) else heaviest).astype(np.float32)

    def rows(self, nodes: Any, by: str | None) -> np.ndarray:
        """Return the rows of the `nodes` that the user gave, as names, (type, name) pairs or rows."""
        if by not in (None, "name", "row"):
            raise OptionError(f"`by` must be 'name' or 'row', not {by!r}.")
        if isinstance(nodes, list) and nodes and all(isinstance(key, tuple) for key in nodes) and by != "row":
            return np.array([self._nodes.row(key) for key in nodes], np.int32)
        values = column(np.asarray(nodes) if hasattr(nodes, "__array__") and not np.ma.isMA(nodes) else nodes, "nodes")
        numbers = values.dtype.kind in "iu" or all(map(_is_whole, values))
        if numbers and by is None and len(values) and self._misleading_name is not None:
            raise InputError(
                f"These numbers could be names or rows: the node named {self._nodes.names[self._misleading_name]} is "
                f"in row {self._misleading_name}. Pass by='name', or by='row' for places in graph.names."
            )
        if by == "name" or (by is None and not numbers):
            return self._nodes.rows(name_strings(values, "nodes"))
        if not numbers:
            raise InputError("With by='row', nodes must be whole numbers.")
        if len(values) and not 0 <= values.min() <= values.max() < len(self._nodes):
            wrong = values.min() if values.min() < 0 else values.max()
            raise InputError(f"There is no row {wrong}: this graph's are 0 to {len(self._nodes) - 1:,}.")
        return values.astype(np.int32)

    @cached_property
    def _misleading_name(self) -> int | None:
        """The first row whose name is a whole number, but not the row's own."""
        names, is_number = self._nodes.names, re.compile(r"0|-?[1-9][0-9]*").fullmatch
        for part in names.parts():
            for row, name in enumerate(names.tolist(part.start, part.stop), part.start):
                if name != str(row) and is_number(name):
                    return row
        return None

    @cached_property
    def _aliases(self) -> np.ndarray:
        return arc_aliases(self._incoming)


_INDEXES: WeakKeyDictionary[Graph, _Index] = WeakKeyDictionary()


def _is_whole(value: Any) -> bool:
    return type(value) is int or (isinstance(value, Integral) and not isinstance(value, bool))


def _limits(fanouts: Any, replace: bool) -> list[int]:
    listed = list(fanouts) if np.iterable(fanouts) else []
    if not listed or not all(_is_whole(fanout) and (fanout > 0 or fanout == -1) for fanout in listed):
        raise OptionError(f"`fanouts` must list a whole number above 0, or -1, for each hop, not {fanouts!r}.")
    if replace and -1 in listed:
        raise OptionError("A fan-out of -1 takes each neighbour once, so `replace` does not apply.")
    return [ALL if fanout == -1 else min(int(fanout), ALL) for fanout in listed]


def _device_name(device: Any) -> str:
    if not (isinstance(device, str) and re.fullmatch(r"cpu|cuda(:[0-9]{1,4})?", device)):
        raise OptionError(f"`device` must be 'cpu', 'cuda' or one GPU such as 'cuda:1', not {device!r}.")
    return "cuda:0" if device == "cuda" else device


def _key(seed: Any) -> int:
    if not (seed is None or isinstance(seed, np.random.Generator) or (_is_whole(seed) and seed >= 0)):
        raise OptionError(f"`seed` must be a whole number from 0 or a numpy.random.Generator, not {seed!r}.")
    return int(np.random.default_rng(seed).integers(2**63))
