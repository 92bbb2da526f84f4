"""Reads files and frames into one graph: numbers the names in their batches, and collects the edges' columns."""

import shlex
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from contextvars import copy_context
from dataclasses import dataclass, field, replace
from itertools import accumulate, islice
from typing import IO, Any

import numpy as np

from nbgraph.errors import InputError, OptionError
from nbgraph.graph import Graph, declared_columns, edges_where, is_symmetric
from nbgraph.io.edges.batches import Batch
from nbgraph.io.edges.edge_times import settled_times
from nbgraph.io.edges.formats import read_batches
from nbgraph.io.edges.node_types import RowTypes, typed_graph
from nbgraph.io.edges.spellings import respelt
from nbgraph.io.tabular.formulas import escaped_among
from nbgraph.io.tabular.headers import is_thing
from nbgraph.io.tabular.kernels import BATCH, LOOK_UP, MAX_NAME_BYTES, PADDING, NameTable, intern
from nbgraph.io.tabular.reading import ExtraColumn, Header, Reading
from nbgraph.io.tabular.rows import Fields
from nbgraph.io.tabular.streams import shown_name
from nbgraph.methods.registry import FOR_RELATIONS, options_of
from nbgraph.nodes import MAX_NODES, Names, Nodes
from nbgraph.system.blocks import row_blocks
from nbgraph.system.budget import allowed, check_resident, map_file, scratch_failures, scratch_file
from nbgraph.system.console import log
from nbgraph.system.parallel import parallel_map, threads_in_use

_STEP = 1 << 16  # names or values to handle at once, which keeps the spare space small
_FULLEST = 0.6  # the hash table's highest load factor
_SLOT_BYTES = 16
_SPARE_BYTES = 8 << 20  # a hash table this small may be all spare space, so it is never refused
_SHARE = 1 / 16  # of the memory budget, beyond which the edges move to scratch files
_LONGEST_SHOWN = 60  # characters of a name in the note
_MISSING = "NA", "N/A", "n/a", "#N/A", "<NA>", "null", "NULL", "Null", "(null)", "None", "NaN", "nan", "\\N", "?"
_MANY_MISSING, _MISSING_SHARE = 8, 0.05  # of an end's rows. In fewer, such a word is likely a name, as NA is Namibia's


def read_files(
    sources: Sequence[Any],
    given: Mapping[str, Any],
    method: str | None,
    like: Graph | None,
    extra: ExtraColumn,
    inherited: Collection[str] = (),
    is_resumed: bool = False,
) -> Graph:
    """Read paths or frames into one graph, without dropping edges of low or zero weight. `like` is the graph of the
    model that the edges are for, if any, and `inherited` names those of the `given` options that came from it.
    `is_resumed` says that these are to be the very edges of `like`.
    """
    files = [shown_name(each) if isinstance(each, str) else "the frame" for each in sources]
    headers = _training_headers(like) if like else ()
    context = given, method, len(files) > 1, extra, inherited, headers, like, is_resumed
    readings = [Reading(file, *context) for file in files]
    graph, row_types = _read_untyped(sources, readings, like)  # which frees the name table
    graph = typed_graph(graph, [reading for reading in readings if reading.edges], row_types, like)
    for reading in readings:
        log.info("%s", _note(reading))
    found = [reading.as_read for reading in readings if reading.edges]
    return replace(graph, headers=tuple({repr(each): each for each in found}.values()))


def _training_headers(graph: Graph) -> Sequence[Header]:
    """Return how a model's files were read. Where that is not stored, two types may be named after their headings."""
    if graph.headers or len(graph.nodes.type_names) != 2 or not graph.edge_count:
        return graph.headers
    (source, last_source), (target, last_target) = (
        [graph.nodes.key(row)[0] for row in end[[0, -1]]] for end in (graph.sources, graph.targets)
    )
    is_one_way = source == last_source != target == last_target
    return [{"roles": {"source": source, "target": target}, "types": [source, target]}] if is_one_way else ()


def _read_untyped(sources: Sequence[Any], readings: list[Reading], like: Graph | None) -> tuple[Graph, RowTypes]:
    with closing(Sink()) as sink:
        reader = Reader(sink)
        for source, reading in zip(sources, readings, strict=True):
            reader.read(source, reading)
            if reading.edges:
                _check_alike(next(each for each in readings if each.edges), reading)
        edges = sink.columns()
    if not (found := [reading for reading in readings if reading.edges]):
        files, remarks = ", ".join(each.file for each in readings), "".join(f"; {each}" for each in readings[0].remarks)
        raise InputError(f"There are no edges in {files}, so there is nothing to learn from{remarks}.")
    names = {name: reader.numberings[name].names() for name in ("nodes", "relations", "types", "extra")}
    type_pairs = list(reader.type_pairs)
    del reader  # and its hash tables, since respelling makes others
    known = like.nodes if like else None
    names["nodes"] = respelt(names["nodes"], [edges["sources"], edges["targets"]], found, known, _numbered)
    if "relations" in edges:
        known = Nodes(Names.from_strings(like.relation_names if like else ()))
        names["relations"] = respelt(names["relations"], [edges["relations"]], found, known, _numbered)
    types = Fields.from_names(names["types"])
    if any(reading.has_types and reading.is_text for reading in found):
        known = Nodes(Names.from_strings(like.nodes.type_names if like else ()))
        types.spans[escaped_among(types, known, any(reading.may_be_ours for reading in found)), 0] += 1
    extra, extra_ids, pair_ids = found[0].extra, edges.pop("extra", ()), edges.pop("types", None)
    extra.texts, extra.ids = (names["extra"], extra_ids) if len(extra_ids) == len(edges["sources"]) else (None, None)
    edges["times"] = settled_times(edges.get("times"), found)
    if all(reading.lacks_weights for reading in found):
        raise OptionError(f"--weight-column {found[0].options.weight_column} names no column of any of the files.")
    graph = Graph(Nodes(names["nodes"]), **edges, relation_names=tuple(names["relations"].tolist()))
    graph = replace(graph, directed=bool(found[0].directed), reading=found[0].recorded, folded=found[0].folded)
    for reading, start in zip(found, accumulate((each.edges for each in found), initial=0), strict=False):
        reading.first_edge = _first_edge(graph, start, reading.weighted is not False)
        _check_missing(reading, graph, start)
    is_square = all(each.may_be_symmetric for each in found)
    if is_square and is_symmetric(graph.node_count, graph.sources, graph.targets, graph.weights):
        graph = _folded(graph, found)
    return graph, RowTypes(types.tolist(), type_pairs, pair_ids)


def _check_missing(reading: Reading, graph: Graph, start: int) -> None:
    """Raise if a word such as NA fills much of an end of a table, whose edges are the graph's from `start` on."""
    if not (reading.roles or reading.is_text):
        if reading.missing and "missing" not in reading.inherited:
            reading.refuse_options("no table of edges", "missing")
    elif not ("missing" in reading.given or reading.is_results or reading.is_resumed):
        for word, end, count in missing_words(graph, slice(start, start + reading.edges)):
            if not (reading.like and reading.like.nodes.has_each([word])[0]):
                raise InputError(
                    f"{reading.file} can be read in more than one way: {word} is the {end} in {count:,} of "
                    f"{reading.edges:,} rows.\nPass the flags of the reading that you mean:\n  --missing "
                    f"{shlex.quote(word)}    (those rows are no edges)\n  --missing none    ({word} is a node)"
                )


def missing_words(graph: Graph, edges: slice = slice(None)) -> Iterator[tuple[str, str, int]]:
    """Yield each word for an absent value that is the source or the target of many edges, with that end and count."""
    names, initials = graph.nodes.names, [ord(word[0]) for word in _MISSING]
    for part in names.parts():  # a search, since an index of the names would take longer than reading them
        own = Fields.from_offsets(names.data, names.offsets[part.start : part.stop + 1])
        own = own.take(rows := np.flatnonzero(np.isin(names.data.take(own.spans[:, 0], mode="clip"), initials)))
        found = [(word, part.start + rows[at]) for word in _MISSING if len(own) for at in own.equal_to(word)]
        for word, row in found:
            for end, ends in ("source", graph.sources[edges]), ("target", graph.targets[edges]):
                count = sum(int(np.count_nonzero(ends[block] == row)) for block in row_blocks(ends))
                if count >= max(_MANY_MISSING, _MISSING_SHARE * len(ends)):
                    yield word, end, count


def _numbered(names: Fields) -> tuple[np.ndarray, Names]:
    numbering = Numbering()
    return numbering.ids(names), numbering.names()


def _folded(graph: Graph, readings: list[Reading]) -> Graph:
    for reading in readings:
        reading.directed = False
        reading.remarks.append("the matrix is symmetric, so one triangle is kept")
    half = edges_where(graph, lambda part: graph.sources[part] >= graph.targets[part])  # as a symmetric file has it
    return replace(half, directed=False, folded=True)


def _check_alike(first: Reading, other: Reading) -> None:
    """Raise if two files differ in having weights, relations, directed edges or two node types. One may lack weights if
    they join different types, as files of ratings and of genres do.
    """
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


def _note(reading: Reading) -> str:
    kind = ("directed" if reading.directed else "undirected") + ", bipartite" * reading.bipartite
    direction_unsaid = reading.has_relations and not reading.folded and "directed" not in reading.given
    if direction_unsaid and options_of(reading.method or FOR_RELATIONS).LEARNS_RELATIONS:
        kind = kind.removeprefix("un")  # a model that learns relations treats the edges as directed
    stated = " as the file says" if reading.directed and "directed" not in reading.given else ""
    edges = [f"{reading.edges:,} edge{'s' * (reading.edges > 1)}, {kind}{stated}", f"the first is {reading.first_edge}"]
    weigh = ["it has no such --weight-column, so its edges weigh 1"] * reading.lacks_weights
    phrases = [*reading.how, *(edges if reading.edges else ["no edges"]), *weigh, *reading.remarks]
    return f"Read {reading.file}: {'; '.join(phrases)}."


class Numbering:
    """A growing hash table that numbers names from 0, in order of first appearance."""

    def __init__(self) -> None:
        self._count = 0
        slots, keys = np.zeros((1, 2), np.int64), np.empty((BATCH, 4), np.int64)
        self._table = NameTable(slots, np.zeros(0, np.uint8), np.zeros(1, np.int64), keys)

    def ids_of_each(self, lists: Sequence[Fields]) -> list[np.ndarray]:
        """Return the `ids` of several lists. Threads look the names up, and then the new ones are added in order."""
        if len(lists) == 1:
            return [self.ids(lists[0])]

        def look_up(names: Fields) -> tuple[np.ndarray, np.ndarray, Fields]:
            table, ids = self._table._replace(keys=np.empty_like(self._table.keys)), np.empty(len(names), np.int32)
            intern(table, LOOK_UP, names.text, names.spans, ids)
            return ids, (places := np.flatnonzero(ids == LOOK_UP)), names.take(places)

        found = list(parallel_map(look_up, lists))
        for ids, places, new in found:
            ids[places] = self.ids(new)
        return [ids for ids, _, _ in found]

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
        """Raise if the grown table would exceed the memory budget. A growing array exists twice during the copy."""
        size = _SLOT_BYTES * slot_count + text_bytes * (1 + (text_bytes > len(self._table.data)))
        size += 8 * count * (1 + (count >= len(self._table.offsets)))
        if size > _SPARE_BYTES:
            check_resident({f"the table of the first {self._count:,} names": size})

    def _rehash(self, slot_count: int) -> None:
        """Insert all names into a larger array of slots. They go in order, so each keeps its number and its bytes."""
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


class Sink:
    """Collects edge columns in memory or, once they are too large for the budget, in scratch files. Close it after."""

    def __init__(self) -> None:
        self._columns: dict[str, _GrowingArray] = {}
        self._edges = 0

    def add(self, columns: Mapping[str, np.ndarray]) -> None:
        for name, values in columns.items():
            self._columns.setdefault(name, _GrowingArray(values.dtype))
            self._fill_absent(name)
            self._append(name, values)
        self._edges += len(columns["sources"])

    def columns(self) -> dict[str, Any]:
        for name in self._columns:
            self._fill_absent(name)
        return {name: column.array() for name, column in self._columns.items()}

    def close(self) -> None:
        for column in self._columns.values():
            if column.file:
                with suppress(OSError):  # a full disk, which has been reported
                    column.file.close()

    def _fill_absent(self, name: str) -> None:
        """Pad a column with its `EdgeColumn.absent` value, if it has one, for the edges that came without it."""
        if (declared := declared_columns(Graph).get(name)) and declared.absent is not None:
            while missing := self._edges - self._columns[name].count:
                self._append(name, np.full(min(missing, _STEP), declared.absent, declared.dtype))

    def _append(self, name: str, values: np.ndarray) -> None:
        self._columns[name].count += len(values)
        self._columns[name].pending += values.tobytes()
        if sum(each.count * each.dtype.itemsize for each in self._columns.values()) > _SHARE * allowed():
            for each in self._columns.values():
                each.spill()


@dataclass
class _GrowingArray:
    """An array that is built in a bytearray or a file. Concatenating its parts at the end would hold it twice."""

    dtype: np.dtype
    count: int = 0
    pending: bytearray = field(default_factory=bytearray)
    file: IO[bytes] | None = None

    def spill(self) -> None:
        if self.pending:
            with scratch_failures():
                self.file = self.file or scratch_file()
                self.file.write(self.pending)
                self.file.flush()
            self.pending = bytearray()

    def array(self) -> np.ndarray:
        if self.file is None:
            return np.frombuffer(self.pending, self.dtype)
        return map_file(self.file, self.dtype, (self.count,), shared=True)


class Reader:
    """Maps names in batches to integer ids, shared by all files, and passes the edges to a `Sink`."""

    def __init__(self, sink: Sink) -> None:
        self.numberings: dict[str, Numbering] = defaultdict(Numbering)  # for "nodes", and for each column of text
        self.type_pairs: dict[tuple[int, ...], int] = {}  # a number for each (source type, target type)
        self._sink = sink

    def read(self, source: Any, reading: Reading) -> None:
        with closing(read_batches(source, reading)) as batches:
            _overlapped(batches, lambda some: self._take_all(some, reading))
        reading.directed = reading.given.get("directed", reading.directed)
        reading.bipartite = reading.given.get("bipartite", reading.bipartite)

    def _take_all(self, batches: list[Batch], reading: Reading) -> None:
        found = self.numberings["nodes"].ids_of_each([batch.names for batch in batches])
        for batch, ids in zip(batches, found, strict=True):
            self._take(batch, ids, reading)

    def _take(self, batch: Batch, ids: np.ndarray, reading: Reading) -> None:
        columns = {"sources": ids[batch.sources], "targets": ids[batch.targets]}
        if not len(columns["sources"]):
            return
        for name, values in batch.columns.items():
            if values is not None:
                columns[name] = self.numberings[name].ids(values) if isinstance(values, Fields) else values
        if "types" in columns:  # replace each edge's two type ids by one id for the pair
            pairs, positions = np.unique(columns["types"].view(np.int64), return_inverse=True)
            listed = map(tuple, pairs.view(np.int32).reshape(-1, 2).tolist())
            numbers = [self.type_pairs.setdefault(pair, len(self.type_pairs)) for pair in listed]
            columns["types"] = np.array(numbers, np.int32)[positions]
        self._sink.add(columns)
        if not reading.edges:
            reading.has_relations, reading.has_types = "relations" in columns, "types" in columns
        reading.edges += len(columns["sources"])


def _overlapped(batches: Iterator[Batch], take: Callable[[list[Batch]], None]) -> None:
    """Call `take` on a few batches at a time in a second thread, while this one parses on and can receive Ctrl-C."""
    for batch in islice(batches, 1):
        take([batch])  # in this thread, because it may compile kernels
    with ThreadPoolExecutor(1) as worker:
        previous = None
        while some := list(islice(batches, max(1, threads_in_use() // 2))):  # the other threads are parsing
            current = worker.submit(copy_context().run, take, some)  # the context holds the budget
            if previous:
                previous.result()
            previous = current
        if previous:
            previous.result()


def _first_edge(graph: Graph, edge: int, is_weighted: bool) -> str:
    source, target = (repr(graph.nodes.names[end[edge]][:_LONGEST_SHOWN]) for end in (graph.sources, graph.targets))
    relations, weights = graph.relations, graph.weights if is_weighted else None
    relation = "" if relations is None else f", relation {graph.relation_names[relations[edge]][:_LONGEST_SHOWN]!r}"
    weight = "" if weights is None else f", weight {weights[edge]:g}"
    return f"{source} to {target}{relation}{weight}"
