"""Gives each distinct name a number.

Reads files of any format, numbers their names, and hands the edges to a sink a chunk at a time.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from contextvars import copy_context
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np

from nbgraph.errors import InputError, OptionError
from nbgraph.graph import Graph, edges_where, is_symmetric
from nbgraph.io.edges.batches import Batch, Chunk, Sink
from nbgraph.io.edges.formats import read_batches
from nbgraph.io.edges.node_types import RowTypes, typed_graph
from nbgraph.io.tabular.kernels import BATCH, MAX_NAME_BYTES, PADDING, Table, intern
from nbgraph.io.tabular.reading import Extra, Reading
from nbgraph.io.tabular.rows import Fields
from nbgraph.io.tabular.streams import shown_name
from nbgraph.io.tabular.words import is_thing
from nbgraph.methods.table import FOR_RELATIONS, options_of
from nbgraph.nodes import MAX_NODES, Names, Nodes
from nbgraph.system.budget import check_resident
from nbgraph.system.console import log

_STEP = 1 << 16  # names to a call of the kernel, which keeps both the call and the spare space small
_FULLEST = 0.6
_SLOT_BYTES = 16
_SPARE_BYTES = 8 << 20  # a table this small may be all spare space, so it is never refused

_LONGEST_SHOWN = 60


class Numbering:
    """Numbers count from 0 in order of first appearance."""

    def __init__(self) -> None:
        self._count = 0
        slots, keys = np.zeros((0, 2), np.int64), np.empty((BATCH, 4), np.int64)
        self._table = Table(slots, np.zeros(0, np.uint8), np.zeros(1, np.int64), keys)

    def ids(self, names: Fields) -> np.ndarray:
        ids = np.empty(len(names), np.int32)
        for first in range(0, len(names), _STEP):
            part = Fields(names.text, names.spans[first : first + _STEP])
            self._reserve(part.lengths())
            self._count = intern(self._table, self._count, part.text, part.spans, ids[first:])
            if self._count > MAX_NODES:
                raise InputError(f"There are more than {MAX_NODES:,} distinct names, the most that a graph can hold.")
        return ids

    def names(self) -> Names:
        offsets = self._table.offsets[: self._count + 1]
        return Names(self._table.data[: offsets[-1]], offsets)

    def _reserve(self, lengths: np.ndarray) -> None:
        if lengths.max() > MAX_NAME_BYTES:
            raise InputError(f"A name is {lengths.max():,} bytes long, and the limit is {MAX_NAME_BYTES:,}.")
        most = self._count + len(lengths)
        names, slot_count = self.names(), len(self._table.slots)
        if most > _FULLEST * slot_count:
            slot_count = 1 << int(most / _FULLEST).bit_length()
        text_bytes = len(names.data) + int(lengths.sum()) + PADDING
        self._check_budget(slot_count, text_bytes, most)
        data = _grown(self._table.data, len(names.data), text_bytes)
        self._table = self._table._replace(data=data, offsets=_grown(self._table.offsets, len(names.offsets), most + 1))
        del names  # or the old arrays would stay while the slots fill
        if slot_count > len(self._table.slots):
            self._rehash(slot_count)

    def _check_budget(self, slot_count: int, text_bytes: int, count: int) -> None:
        """Check the budget. An array that must grow is held twice while it is copied."""
        size = _SLOT_BYTES * slot_count + text_bytes * (1 + (text_bytes > len(self._table.data)))
        size += 8 * count * (1 + (count >= len(self._table.offsets)))
        if size > _SPARE_BYTES:
            check_resident({f"the table of the first {self._count:,} names": size})

    def _rehash(self, slot_count: int) -> None:
        """Intern the names again in order: each gets the number it had, and is copied onto itself."""
        table = self._table = self._table._replace(slots=np.zeros((slot_count, 2), np.int64))
        offsets, ids = self.names().offsets, np.empty(_STEP, np.int32)
        for first in range(0, self._count, _STEP):
            names = Fields.from_offsets(table.data, offsets[first : first + _STEP + 1])
            intern(table, first, names.text, names.spans, ids)


def _grown(array: np.ndarray, used: int, needed: int) -> np.ndarray:
    if needed <= len(array):
        return array
    larger = np.empty(2 * needed, array.dtype)
    larger[:used] = array[:used]
    return larger


class Reader:
    """Several files make one graph: a name is the same node in all."""

    def __init__(self, sink: Sink) -> None:
        self.nodes, self.relations, self.types, self.extra = (Numbering() for _ in range(4))
        self.kinds: dict[tuple[int, ...], int] = {}  # numbers for the pairs of types
        self._sink = sink

    def read(self, source: Any, reading: Reading) -> None:
        with closing(read_batches(source, reading)) as batches:
            _overlapped(batches, lambda batch: self._take(batch, reading))
        reading.directed = reading.given.get("directed", reading.directed)
        reading.bipartite = reading.given.get("bipartite", reading.bipartite)

    def _take(self, batch: Batch, reading: Reading) -> None:
        ids = self.nodes.ids(batch.names)
        sources, targets = ids[batch.sources], ids[batch.targets]
        if not len(sources):
            return
        relations, kinds = None if batch.relations is None else self.relations.ids(batch.relations), None
        if batch.types is not None:
            pairs, positions = np.unique(self.types.ids(batch.types).view(np.int64), return_inverse=True)
            listed = map(tuple, pairs.view(np.int32).reshape(-1, 2).tolist())
            kinds = np.array([self.kinds.setdefault(pair, len(self.kinds)) for pair in listed], np.int32)[positions]
        extra = None if batch.extra is None else self.extra.ids(batch.extra)
        self._sink.add(Chunk(sources, targets, batch.weights, relations, kinds, extra))
        if not reading.edges:
            reading.first_edge = _first_edge(batch)
            reading.has_relations, reading.has_types = relations is not None, kinds is not None
        reading.edges += len(sources)


def read_files(
    sources: Sequence[Any], given: Mapping[str, Any], method: str | None, like: Nodes | None, extra: Extra
) -> Graph:
    """Return the graph of some paths or frames, with every edge that was read, however light. `like` are the nodes of
    any model that the edges are for.
    """
    files = [shown_name(each) if isinstance(each, str) else "the frame" for each in sources]
    readings = [Reading(file, given, method, len(files) > 1, extra) for file in files]
    graph, row_types = _read_untyped(sources, readings)  # which frees the name table
    graph = typed_graph(graph, [reading for reading in readings if reading.edges], row_types, like)
    for reading in readings:
        log.info("%s", _note(reading))
    return graph


def _read_untyped(sources: Sequence[Any], readings: list[Reading]) -> tuple[Graph, RowTypes]:
    with closing(Sink()) as sink:
        reader = Reader(sink)
        for source, reading in zip(sources, readings, strict=True):
            reader.read(source, reading)
            if reading.edges:
                _check_alike(next(each for each in readings if each.edges), reading)
        edges = sink.edges()
    if not (found := [reading for reading in readings if reading.edges]):
        files, remarks = ", ".join(each.file for each in readings), "".join(f"; {each}" for each in readings[0].remarks)
        raise InputError(f"There are no edges in {files}, so there is nothing to learn from{remarks}.")
    extra, is_whole = found[0].extra, edges.extra is not None and len(edges.extra) == len(edges.sources)
    extra.texts, extra.ids = (reader.extra.names(), edges.extra) if is_whole else (None, None)
    extra.has_header = any(not reading.roles or reading.header for reading in found)
    if all(reading.lacks_weights for reading in found):
        raise OptionError(f"--weight-column {found[0].options.weight_column} names no column of any of the files.")
    nodes, relation_names = Nodes(reader.nodes.names()), tuple(reader.relations.names().tolist())
    graph = Graph(nodes, *edges[:4], relation_names, bool(found[0].directed), found[0].recorded, found[0].folded)
    if all(each.may_be_symmetric for each in found) and is_symmetric(len(nodes), *edges[:3]):
        graph = _folded(graph, found)
    return graph, RowTypes(reader.types.names().tolist(), list(reader.kinds), edges.kinds)


def _folded(graph: Graph, readings: list[Reading]) -> Graph:
    for reading in readings:
        reading.directed = False
        reading.remarks.append("the matrix is symmetric, so one triangle is kept")
    half = edges_where(graph, lambda part: graph.sources[part] >= graph.targets[part])  # as a symmetric file has it
    return replace(half, directed=False, folded=True)


def _check_alike(first: Reading, other: Reading) -> None:
    """Files of different kinds of edge, such as ratings and genres, need not all have weights."""
    are_kinds = first.end_headings != other.end_headings and all(map(is_thing, first.end_headings + other.end_headings))
    may_differ = are_kinds or first.lacks_weights or other.lacks_weights
    traits: dict[str, Callable[[Reading], bool | None]] = {
        "weights (--weight-column)": lambda each: None if may_differ else each.weighted,
        "relations (--relation-column)": lambda each: each.has_relations,
        "directed edges (--directed or --no-directed)": lambda each: bool(each.directed),
        "two kinds of node (--bipartite)": lambda each: each.bipartite,
    }
    for trait, of in traits.items():
        if {of(first), of(other)} == {False, True}:
            having, lacking = (other.file, first.file) if of(other) else (first.file, other.file)
            raise InputError(f"{having} has {trait}, but {lacking} has not. Read them alike, with that flag.")


def _overlapped(batches: Iterator[Batch], take: Callable[[Batch], None]) -> None:
    """Take each batch on a second thread while this one, which Ctrl-C reaches, reads and splits the next."""
    for batch in islice(batches, 1):
        take(batch)  # here, because it may compile
    with ThreadPoolExecutor(1) as worker:
        previous = None
        for batch in batches:
            current = worker.submit(copy_context().run, take, batch)  # the context holds the budget
            if previous:
                previous.result()
            previous = current
        if previous:
            previous.result()


def _first_edge(batch: Batch) -> str:
    positions = np.arange(len(batch.names))
    source, target = (repr(batch.names[positions[end][0]][:_LONGEST_SHOWN]) for end in (batch.sources, batch.targets))
    relation = "" if batch.relations is None else f", relation {batch.relations[0][:_LONGEST_SHOWN]!r}"
    weight = "" if batch.weights is None else f", weight {batch.weights[0]:g}"
    return f"{source} to {target}{relation}{weight}"


def _note(reading: Reading) -> str:
    kind = ("directed" if reading.directed else "undirected") + ", bipartite" * reading.bipartite
    direction_unsaid = reading.has_relations and not reading.folded and "directed" not in reading.given
    if direction_unsaid and options_of(reading.method or FOR_RELATIONS).LEARNS_RELATIONS:
        kind = kind.removeprefix("un")  # as a model of relations takes them
    stated = " as the file says" if reading.directed and "directed" not in reading.given else ""
    edges = [f"{reading.edges:,} edge{'s' * (reading.edges > 1)}, {kind}{stated}", f"the first is {reading.first_edge}"]
    weigh = ["it has no such --weight-column, so its edges weigh 1"] * reading.lacks_weights
    phrases = [*reading.how, *(edges if reading.edges else ["no edges"]), *weigh, *reading.remarks]
    return f"Read {reading.file}: {'; '.join(phrases)}."
