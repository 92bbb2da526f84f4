"""What the reader of each format yields.

Where edges go once their names are numbers.
"""

from collections.abc import Iterator
from contextlib import suppress
from typing import IO, Any, NamedTuple

import numpy as np

from nbgraph.errors import InputError
from nbgraph.graph import Graph
from nbgraph.io.tabular.reading import NONE, TYPE_OPTIONS, Reading
from nbgraph.io.tabular.rows import Fields
from nbgraph.nodes import MAX_NODES, Names
from nbgraph.system.budget import allowed, map_file, scratch_failures, scratch_file
from nbgraph.system.machine import usable_memory

BATCH_EDGES = 1 << 16
_NODE_BYTES = 64  # about what a name takes while it is being numbered

_SHARE = 1 / 16  # of the budget, beyond which the edges move to files
_ONES_AT_ONCE = 1 << 16


class Batch(NamedTuple):
    """Edges by name. `sources` and `targets` index `names`; a name that neither picks is still a node."""

    names: Fields
    weights: np.ndarray | None = None  # float32; None stands for ones
    relations: Fields | None = None
    sources: slice | np.ndarray = np.s_[0::2]
    targets: slice | np.ndarray = np.s_[1::2]
    types: Fields | None = None  # of each edge's source and then of its target
    extra: Fields | None = None


def end_types(reading: Reading, sources: Fields | None, targets: Fields | None) -> Fields | None:
    """Return a batch's types from their columns. An end that has no such column is of the type that heads it."""
    if (given := targets if sources is None else sources) is None:
        return None
    reading.states_types = any(reading.given.get(option, NONE) != NONE for option in TYPE_OPTIONS)
    source, target = (
        Fields.repeated(heading or name, len(given)) if own is None else own
        for own, heading, name in zip((sources, targets), reading.end_headings, reading.end_names, strict=True)
    )
    return source.interleave(target)


def graph_batches(reading: Reading, graph: Graph) -> Iterator[Batch]:
    """Yield a graph that a library has read."""
    reading.weighted, reading.directed, reading.folded = graph.weights is not None, graph.directed, graph.folded
    reading.nodes = graph.nodes if graph.nodes.type_names or graph.nodes.display_names else None
    relations = None
    if graph.relations is not None:
        relations = Fields.from_names(Names.from_strings(graph.relation_names)).take(graph.relations)
    yield Batch(Fields.from_names(graph.nodes.names), graph.weights, relations, graph.sources, graph.targets)


def numbered_edges(sources: np.ndarray, targets: np.ndarray, weights: np.ndarray | None) -> Batch:
    return Batch(Fields.from_integers(np.column_stack([sources, targets]).ravel()), weights)


def numbered_nodes(file: str, first: int, count: int) -> Iterator[Batch]:
    """Yield nodes named by consecutive numbers, for formats that list them whether or not they have edges."""
    if count > (limit := min(MAX_NODES, int(usable_memory()) // _NODE_BYTES)):
        raise InputError(f"{file} declares {count:,} nodes, and the limit on this machine is {limit:,}.")
    for start in range(first, first + count, BATCH_EDGES):
        numbers = np.arange(start, min(start + BATCH_EDGES, first + count))
        yield Batch(Fields.from_integers(numbers), sources=np.s_[:0], targets=np.s_[:0])


class Directions:
    """A reader of Gephi's Type column. A graph is directed or not as a whole, so only if every edge is."""

    def __init__(self, reading: Reading) -> None:
        self._reading = reading
        self._edges = self._directed = 0

    def watch(self, types: Fields, edges: int) -> None:
        self._directed += sum(len(types.equal_to(word)) for word in ("Directed", "directed", "DIRECTED"))
        self._edges += edges

    def finish(self) -> None:
        if self._directed and self._directed == self._edges:
            self._reading.directed = True
        elif self._directed and self._reading.options.directed is None:
            self._reading.remarks.append("only some edges have the Type Directed (--directed would make all so)")


class Chunk(NamedTuple):
    sources: np.ndarray  # int32
    targets: np.ndarray
    weights: np.ndarray | None  # float32, zeros included; None stands for ones
    relations: np.ndarray | None  # int32
    kinds: np.ndarray | None = None  # int32: which pair of types each edge joins, for only the files that say
    extra: np.ndarray | None = None  # int32: the values of a further column, numbered


class Sink:
    """Collects edges in memory or, once they are too many for the budget, in scratch files. Close it after use."""

    def __init__(self) -> None:
        self._columns = [_Column() for _ in Chunk._fields]
        self._sources, self._weights = self._columns[0], self._columns[2]

    def add(self, chunk: Chunk) -> None:
        if chunk.weights is not None:
            self._fill_weights()
        for column, values in zip(self._columns, chunk, strict=True):
            if values is not None:
                self._append(column, values)

    def edges(self) -> Chunk:
        if self._weights.count:
            self._fill_weights()
        arrays = (own.array(np.float32 if own is self._weights else np.int32) for own in self._columns)
        sources, targets, *others = arrays
        return Chunk(sources, targets, *(each if len(each) else None for each in others))

    def close(self) -> None:
        for column in self._columns:
            if column.file:
                with suppress(OSError):  # a full disk, which has been reported
                    column.file.close()

    def _fill_weights(self) -> None:
        while missing := self._sources.count - self._weights.count:
            self._append(self._weights, np.ones(min(missing, _ONES_AT_ONCE), np.float32))

    def _append(self, column: "_Column", values: np.ndarray) -> None:
        column.count += len(values)
        column.pending += values.tobytes()
        if 4 * sum(each.count for each in self._columns) > _SHARE * allowed():
            for each in self._columns:
                each.spill()


class _Column:
    """A bytearray grows in place, where joining chunks at the end would hold every edge twice."""

    def __init__(self) -> None:
        self.count = 0
        self.pending = bytearray()
        self.file: IO[bytes] | None = None

    def spill(self) -> None:
        if self.pending:
            with scratch_failures():
                self.file = self.file or scratch_file()
                self.file.write(self.pending)
                self.file.flush()
            self.pending = bytearray()

    def array(self, dtype: Any) -> np.ndarray:
        if self.file is None:
            return np.frombuffer(self.pending, dtype)
        return map_file(self.file, dtype, (self.count,), shared=True)
