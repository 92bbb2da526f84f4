"""Reads files of any format, numbers their names, and hands the edges to a sink a chunk at a time."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from contextvars import copy_context
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import numpy as np

from nbgraph.errors import InputError
from nbgraph.graph import Graph, split_by_type
from nbgraph.io.edges.batches import Batch
from nbgraph.io.edges.formats import read_batches
from nbgraph.io.edges.numbering import Numbering
from nbgraph.io.edges.sink import Chunk, Sink
from nbgraph.io.tabular.reading import Reading
from nbgraph.io.tabular.streams import shown_name
from nbgraph.methods.table import FOR_RELATIONS, options_of
from nbgraph.nodes import Nodes
from nbgraph.system.console import log

_LONGEST_SHOWN = 60


@dataclass
class _Tally:
    edges: int = 0
    first_edge: str = ""
    has_relations: bool = False


class Reader:
    """Several files make one graph: a name is the same node in all."""

    def __init__(self, sink: Sink) -> None:
        self.nodes, self.relations = Numbering(), Numbering()
        self._sink = sink
        self._first: tuple[Reading, dict[str, Any]] | None = None

    def read(self, path: str, reading: Reading) -> None:
        tally = _Tally()
        with closing(read_batches(path, reading)) as batches:
            _overlapped(batches, lambda batch: self._take(batch, tally))
        reading.directed = reading.given.get("directed", reading.directed)
        reading.bipartite = reading.given.get("bipartite", reading.bipartite)
        log.info("%s", _note(reading, tally))
        if tally.edges:
            self._check_alike(reading, tally)

    @property
    def findings(self) -> Reading | None:
        """Those of the first file with edges, which the others agree with."""
        return self._first[0] if self._first else None

    def _take(self, batch: Batch, tally: _Tally) -> None:
        ids = self.nodes.ids(batch.names)
        sources, targets = ids[batch.sources], ids[batch.targets]
        if not len(sources):
            return
        relations = None if batch.relations is None else self.relations.ids(batch.relations)
        self._sink.add(Chunk(sources, targets, batch.weights, relations))
        if not tally.edges:
            tally.first_edge, tally.has_relations = _first_edge(batch), relations is not None
        tally.edges += len(sources)

    def _check_alike(self, reading: Reading, tally: _Tally) -> None:
        traits = {
            "weights (--weight-column)": reading.weighted,
            "relations (--relation-column)": tally.has_relations,
            "directed edges (--directed or --no-directed)": bool(reading.directed),
            "two kinds of node (--bipartite)": reading.bipartite,
        }
        first, expected = self._first = self._first or (reading, traits)
        for trait, value in traits.items():
            if None not in (value, expected[trait]) and value != expected[trait]:
                having, lacking = (reading.file, first.file) if value else (first.file, reading.file)
                raise InputError(f"{having} has {trait}, but {lacking} has not. Read them alike, with that flag.")


def read_files(paths: Sequence[str], given: Mapping[str, Any], method: str | None) -> Graph:
    """Return the graph with every edge that was read, however light."""
    graph, found = _read_untyped(paths, given, method)  # which frees the name table
    if found.end_types:
        types = tuple(sorted({name for ends in found.end_types.values() for name in ends}))
        pairs = [[types.index(name) for name in found.end_types[relation]] for relation in graph.relation_names]
        graph = split_by_type(graph, types, np.array(pairs))
        return replace(graph, relations=None, relation_names=()) if given.get("relation_column") else graph
    return split_by_type(graph, found.end_names, np.array([[0, 1]])) if found.bipartite else graph


def _read_untyped(paths: Sequence[str], given: Mapping[str, Any], method: str | None) -> tuple[Graph, Reading]:
    with closing(Sink()) as sink:
        reader = Reader(sink)
        for path in paths:
            reader.read(path, Reading(shown_name(path), given, method))
        edges = sink.edges()
    if (found := reader.findings) is None:
        files = ", ".join(map(shown_name, paths))
        raise InputError(f"There are no edges in {files}, so there is nothing to learn from.")
    relation_names = tuple(reader.relations.names().tolist())
    nodes = Nodes(reader.nodes.names())
    return Graph(nodes, *edges, relation_names, bool(found.directed), dict(given), found.folded), found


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


def _note(reading: Reading, tally: _Tally) -> str:
    kind = ("directed" if reading.directed else "undirected") + ", bipartite" * reading.bipartite
    direction_unsaid = tally.has_relations and reading.directed is None
    if direction_unsaid and options_of(reading.method or FOR_RELATIONS).LEARNS_RELATIONS:
        kind = kind.removeprefix("un")  # as a model of relations takes them
    stated = " as the file says" if reading.directed and "directed" not in reading.given else ""
    edges = [f"{tally.edges:,} edge{'s' * (tally.edges > 1)}, {kind}{stated}", f"the first is {tally.first_edge}"]
    phrases = [*reading.how, *(edges if tally.edges else ["no edges"]), *reading.remarks]
    return f"Read {reading.file}: {'; '.join(phrases)}."
