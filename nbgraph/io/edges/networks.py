"""Reads graphs that another library parses or holds: NetworkX's formats (GraphML, GEXF, GML, Pajek and node-link JSON),
NetworkX and SciPy objects, and RDF. An RDF node is named as N-Triples writes it, so an IRI keeps its angle brackets.
"""

import io
import json
import re
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from numbers import Real
from pathlib import Path
from typing import Any
from xml.parsers import expat

import numpy as np

from nbgraph.errors import InputError, NbgraphError, OptionError, require, suggest
from nbgraph.graph import Graph, with_direction
from nbgraph.io.edges.batches import BATCH_EDGES, Batch, graph_batch
from nbgraph.io.edges.edge_lists import read_table
from nbgraph.io.nodes.node_table import read_node_table, with_node_table
from nbgraph.io.tabular.binary_files import check_json_depth, json_lines
from nbgraph.io.tabular.headers import names_a_time, names_both_ends
from nbgraph.io.tabular.reading import COLUMN_OPTIONS, NONE, TEXT_OPTIONS, TYPE_OPTIONS, Reading
from nbgraph.io.tabular.rows import MAX_LINE_BYTES, Fields
from nbgraph.io.tabular.streams import MAX_DEPTH, Stream, too_deep
from nbgraph.io.tabular.table import Table
from nbgraph.nodes import Nodes
from nbgraph.system.console import log
from nbgraph.system.machine import usable_memory
from nbgraph.times import times_of

RDF_FORMATS = {"ntriples": "N-Triples", "turtle": "Turtle"}
_NETWORK_FORMATS = {"graphml": "GraphML", "gexf": "GEXF", "gml": "GML", "pajek": "Pajek", "json": "node-link JSON"}
_MADE_UP = re.compile(r"_:[0-9a-f]{24,32}")  # the RDF parser's random name for a blank node
# The RDF parser needs a base for a relative prefix. This one is taken off again, and its folders count the "../".
_LEVELS = 16
_BASE, _BASED = f"x-nbgraph:{'/~' * _LEVELS}/", re.compile(r"<x-nbgraph:((?:/~)*)/")
_FIRST_OF_LIST = "<http://www.w3.org/1999/02/22-rdf-syntax-ns#first>"
_MOST_TERMS, _MOST_BRACKETS = 1000, 250_000  # that may be open at once in RDF
_VERTEX_BYTES = 2000  # about what NetworkX takes to read a vertex of Pajek
# The attributes that are looked for, in order of preference.
_TYPES = "node_type", "type", "ntype", "kind", "labels", "bipartite"
_RELATIONS = "relation", "relationship", "rel", "predicate", "edge_type", "etype", "type"
_DISPLAY_NAMES = "name", "label", "title"


def read_object(source: Any, given: Mapping[str, Any], like: Nodes | None) -> Graph:
    """Convert a NetworkX graph or a SciPy matrix, under the reading options that apply to one."""
    reading = Reading("the graph", given)
    reading.refuse_options("in memory", *TEXT_OPTIONS, "input_format", "sheet")
    if hasattr(source, "tocoo"):
        if reading.names_times:
            reading.refuse_options("a matrix", "time_column")
        reading.refuse_options("a matrix", *COLUMN_OPTIONS)
        is_bipartite = reading.options.bipartite or (like is not None and len(like.type_names) == 2)
        matrix = source != 0 if reading.options.weight_column == NONE else source
        types = ("row", "column") if is_bipartite else None
        graph = Graph.from_scipy(matrix, directed=reading.options.directed, types=types)
    else:
        graph = _graph_of_network(reading, source)
        phrases = [f"{graph.edge_count:,} edges", *reading.how, *reading.remarks]
        log.info("Read the NetworkX graph: %s.", "; ".join(phrases))
    if "nodes" in given:
        graph = with_node_table(graph, read_node_table(given["nodes"], graph.nodes, reading.options.encoding), like)
    return replace(graph, reading=reading.recorded)


def _graph_of_network(reading: Reading, network: Any) -> Graph:
    """Convert a NetworkX graph, with any weights, relations, times, types and display names in its attributes."""
    unsuited = "source_column", "target_column", *TYPE_OPTIONS, "header", "delimiter", "comment"
    reading.refuse_options("a graph and no table", *unsuited)
    nodes, edges = [data for _, data in network.nodes(data=True)], [data for *_, data in network.edges(data=True)]
    present = {str(key).casefold(): key for key in set().union(*edges)}
    weight, relation = (_asked_attribute(reading, role, present) for role in ("weight", "relation"))
    if "weight_column" not in reading.given:
        weight = present.get("weight")
    if "relation_column" not in reading.given:
        relation = _common_attribute(edges, _RELATIONS)
        has_keys = network.is_multigraph() and all(isinstance(key, str) for *_, key in network.edges(keys=True))
        if relation is None and has_keys and 2 * len({key for *_, key in network.edges}) <= len(edges):
            relation = "key"
    node_type = None if reading.given.get("bipartite") is False else _common_attribute(nodes, _TYPES)
    if reading.options.bipartite and node_type is None and not network.is_directed():
        raise OptionError(f"{reading.file} does not say which side each node is on. Give each a `type`.")
    items = network.nodes(data=True)
    shown = (name for name in _DISPLAY_NAMES if any(str(data.get(name, node)) != str(node) for node, data in items))
    chosen = {"weight": weight, "relation": relation, "node_type": node_type, "display_name": next(shown, None)}
    chosen["time"] = _time_attribute(reading, edges, present)
    if used := ", ".join(f"{role} = {key}" for role, key in chosen.items() if key):
        reading.how.append(f"attributes {used}")
    if unused := ", ".join(sorted(map(str, set(present.values()) - {weight, relation, chosen["time"], "id", "key"}))):
        reading.remarks.append(f"unused attributes: {unused} (--weight-column or --relation-column would use one)")
    if weight is not None and reading.drops_negatives:
        for *_, data in (network := network.copy()).edges(data=True):
            if isinstance(data.get(weight), Real) and -np.inf < data[weight] < 0:
                data[weight] = 0
    graph = Graph.from_networkx(network, **chosen)
    return graph if reading.options.directed is None else with_direction(graph, reading.options.directed)


def _asked_attribute(reading: Reading, role: str, present: Mapping[str, Any]) -> Any:
    name = reading.given.get(f"{role}_column", NONE)
    if name != NONE and name.casefold() not in present:
        cause = f"--{role}-column {name} names no attribute of an edge in {reading.file}."
        raise OptionError(cause + suggest(name, present))
    return None if name == NONE else present[name.casefold()]


def _time_attribute(reading: Reading, edges: list[dict[Any, Any]], present: Mapping[str, Any]) -> Any:
    """Return the attribute that --time-column names, or else one with the name of a time that every edge has."""
    if not reading.uses_times or reading.given.get("time_column") == NONE:
        return None
    named = (own for own in sorted(present.values(), key=str) if names_a_time(str(own)))
    if (key := _asked_attribute(reading, "time", present) if reading.names_times else next(named, None)) is None:
        return None
    values = np.array([data.get(key) for data in edges], object)
    try:
        times_of(values, f"{reading.file}: {key}")
    except InputError:
        if reading.needs_times:
            raise
        return None
    reading.roles["time"], reading.times.are_dates = 0, not isinstance(values[0], Real) or None
    return key


def _common_attribute(attributes: list[dict[Any, Any]], names: Iterable[str]) -> Any:
    """Return the first of `names` that every node or edge has, but not Gephi's Type, which holds a direction."""
    keys = {str(key).casefold(): key for key in attributes[0]} if attributes else {}
    for key in (keys[name] for name in names if name in keys):
        values = {str(data.get(key)).casefold() for data in attributes}
        if "none" not in values and not values <= {"directed", "undirected", "mutual"}:
            return key
    return None


def read_network(kind: str, reading: Reading, stream: Stream) -> Iterator[Batch]:
    """Read a format that NetworkX parses, or JSON that is a plain table of edges."""
    what, file, data = _NETWORK_FORMATS[kind], reading.file, stream.whole()
    try:
        listed = _count_xml_edges(file, data) if kind in ("graphml", "gexf") else 0
        content: Any = data if kind in ("graphml", "gexf") else _text(reading, data)
        if kind == "json":
            check_json_depth(file, data if reading.options.encoding == "utf-8" else content.encode())
            if not (isinstance(content := json.loads(content), dict) and "nodes" in content):
                return read_table(reading, _json_table(file, content), "JSON")
        networkx = require("networkx", "networkx", f"Reading {what}")
        with warnings.catch_warnings(action="ignore"):  # of attributes that are not read here
            network = _PARSERS[kind](networkx, content)
        if network.size() < listed:
            raise ValueError(f"it finds {network.size():,} of the {listed:,} edges, as in several or nested graphs")
    except (NbgraphError, MemoryError):
        raise
    except RecursionError as error:
        raise too_deep(file) from error
    except (json.JSONDecodeError, expat.ExpatError) as error:
        if str(error).startswith("Extra data"):  # a first line too long for the format to be told from it
            return read_table(reading, json_lines(file, content.encode()), "JSON lines")
        fault = "has entities that expand too far" if "amplification" in str(error) else f"is damaged, or is not {what}"
        raise InputError(f"{file} {fault}: {error}.") from error
    except Exception as error:  # of many types, and raised at valid forms as well as at faults
        reason = f"{error!r}" if isinstance(error, LookupError) else str(error)[:300].rstrip(".")
        raise InputError(f"NetworkX cannot read {file} as {what}: {reason}. Save its edges as CSV.") from error
    reading.how.append(what)
    return iter([graph_batch(reading, _graph_of_network(reading, network))] if network.size() else [])


def _text(reading: Reading, data: bytes) -> str:
    try:
        return io.TextIOWrapper(io.BytesIO(data), reading.options.encoding).read().removeprefix("\ufeff")
    except (UnicodeError, LookupError) as error:
        raise InputError(f"{reading.file} is not {reading.options.encoding} text. Name its --encoding.") from error


def _count_xml_edges(file: str, data: bytes) -> int:
    """Count the <edge> elements, and raise if the XML is past a limit, before a tree is built of it."""
    parser, edges, opened = expat.ParserCreate(), 0, list[str]()

    def start(tag: str, _: Any) -> None:
        nonlocal edges
        edges += tag == "edge" and opened[-1] in ("graph", "edges")
        opened.append(tag)
        if len(opened) > MAX_DEPTH:
            raise too_deep(file)

    parser.StartElementHandler, parser.EndElementHandler = start, lambda _: opened.pop()
    for at in range(0, len(data), step := 1 << 20):
        parser.Parse(data[at : at + step], at + step >= len(data))
        if at - parser.CurrentByteIndex > MAX_LINE_BYTES:  # expat would scan it again for every further piece
            raise InputError(f"{file} has a tag that is longer than the limit of {MAX_LINE_BYTES >> 20} MiB.")
    return edges


def _graphml(networkx: Any, data: bytes) -> Any:
    reader = networkx.GraphMLReader()
    data = data.replace(b"<graphml>", f'<graphml xmlns="{reader.NS_GRAPHML}">'.encode(), 1)
    if (network := next(reader(string=re.sub(rb"<default[^>]*(/>|>\s*</default>)", b"", data)), None)) is None:
        raise ValueError("it has no <graph> in the namespace of GraphML")
    keys, defaults = reader.find_graphml_keys(reader.xml)
    for kind in "node", "edge":  # NetworkX forgets a default that is for both
        own = (key for key in defaults if keys[key]["for"] in (kind, "all", None))
        network.graph[f"{kind}_default"] = {keys[key]["name"]: defaults[key] for key in own}
    return _with_defaults(network)


def _with_defaults(network: Any) -> Any:
    """Give the nodes and edges the defaults of their attributes, which NetworkX only keeps beside the graph."""
    for kind, items in ("node", network.nodes(data=True)), ("edge", network.edges(data=True)):
        defaults = network.graph.get(f"{kind}_default", {})
        for *_, data in items:
            if data.get("label", "") is None:  # as NetworkX has it where GEXF gives none
                del data["label"]
            data |= defaults | data
    return network


def _gml(networkx: Any, text: str) -> Any:
    """Parse GML, keeping repeated edges. Nodes are named by their labels if those are distinct, and else by id."""
    # NetworkX takes 1e-05 for the number 1 and a key e, unless there is a decimal point.
    text = re.sub(r'"[^"]*"|#.*|(?<![\w.])(\d++)(?=[eE][-+]?\d)', lambda each: each[0] + "." * bool(each[1]), text)
    network = networkx.parse_gml(re.sub(r"(?m)^\s*graph\s*\[", r"\g<0> multigraph 1 ", text, count=1), label=None)
    labels = dict(network.nodes(data="label"))
    are_distinct = len({*map(str, labels.values())} - {"None"}) == len(labels)
    return networkx.relabel_nodes(network, labels) if are_distinct else network


def _pajek(networkx: Any, text: str) -> Any:
    text = re.sub(r"(?m)^\s*(%.*)?\n", "", text + "\n")
    text = re.sub(r"(?im)^\*(arcs|edges)\w*[ \t]*\n(?=\*|\Z)", "", text)  # an empty section says nothing of direction
    sections = re.findall(r"(?im)^\*(?!network)(\w+)(.*)\n((?:[^*].*\n)*+)", text)
    if not re.fullmatch(r"(?i)\*vertices(, \*(arcs|edges|matrix))?", names := ", ".join(f"*{s[0]}" for s in sections)):
        known = "*vertices and one section of *arcs, *edges or *matrix, and no *arcslist or *edgeslist"
        raise ValueError(f"it reads {known}, but the file has {names}")
    (_, counts, listing), (name, _, body), *_ = *sections, ("edges", "", "")
    count, rows = map(int, re.match(r"\s*(\d+)\s*(\d*)", f"{counts} 0").groups())  # type: ignore[union-attr]
    if count > (limit := int(usable_memory()) // _VERTEX_BYTES):
        raise ValueError(f"it declares {count:,} vertices, and the limit on this machine is {limit:,}")
    if len(listed := {*re.findall(r"(?m)^\s*(\S+)", listing)}) < count:  # a vertex with no line is named by its number
        listing += "".join(f"{number} {number}\n" for number in range(1, count + 1) if str(number) not in listed)
    if name.lower() == "matrix":  # NetworkX takes every matrix for a square one of whole numbers
        matrix = np.array(body.split(), float).reshape((rows, count - rows) if rows else (count, count))
        entries = (f"{row + 1} {rows + at + 1} {matrix[row, at]}\n" for row, at in np.argwhere(matrix).tolist())
        name, body = "edges" if rows else "arcs", "".join(entries)
    network = networkx.parse_pajek(f"*vertices {count}\n{listing}*{name}\n{body}")
    if len(network) != count:
        raise ValueError(f"it declares {count} vertices, but they and its edges have {len(network)} different labels")
    for _, data in network.nodes(data=True) if 0 < rows < count else ():  # a two-mode network
        data["type"] = "mode1" if int(data["id"]) <= rows else "mode2"
    return network


def _node_link(networkx: Any, data: dict[str, Any]) -> Any:
    links = "links" if "links" in data else "edges"
    ends = {"source": "from", "target": "to"} if data[links] and "from" in data[links][0] else {}  # as vis.js has them
    network = networkx.node_link_graph({**data, "multigraph": True}, edges=links, **ends)
    if (count := len(data["nodes"])) and count != len(network):
        raise ValueError(f"it lists {count} nodes, but they and its {links} have {len(network)} different ids")
    return network


def _json_table(file: str, data: Any) -> Table:
    """Make a table of a list of records or of rows, or of what pandas writes: a list or a mapping for each column."""
    data = next((data[key] for key in ("edges", "links") if key in data), data) if isinstance(data, dict) else data
    if isinstance(data, dict) and names_both_ends(list(data)):
        columns = [list(own.values()) if isinstance(own, dict) else own for own in data.values()]
        listed = [own if isinstance(own, list) else [own] for own in columns]
        data = [dict(zip(data, row, strict=True)) for row in zip(*listed, strict=True)]
    if isinstance(data, list) and all(isinstance(row, dict) for row in data):
        return Table.of_records(data)
    if isinstance(data, list) and all(isinstance(row, list) and len(row) == len(data[0]) for row in data):
        return Table.of_columns(None, [np.fromiter(column, object) for column in zip(*data, strict=True)])
    raise InputError(f"{file} is JSON, but neither a list of edges nor `nodes` and `links`. Save it as one of those.")


_PARSERS: dict[str, Callable[[Any, Any], Any]] = {
    "graphml": _graphml,
    "gexf": lambda networkx, data: _with_defaults(networkx.read_gexf(io.BytesIO(data))),
    "gml": _gml,
    "pajek": _pajek,
    "json": _node_link,
}


class _WatchedRdf:
    """A stream that refuses RDF past the limits before its parser sees it, which would abort or overflow its stack.
    The parser yields no triple while it goes deeper, so what was opened since the last triple bounds the depth.
    """

    def __init__(self, stream: Stream) -> None:
        self._stream, self._last, self._ahead = stream, b"", b""
        self._bytes = self._terms = self._brackets = 0
        self.has_triple = False  # since the last read

    def read(self, size: int) -> bytes:
        if self.has_triple:
            self._bytes, self._terms, self._brackets, self.has_triple = 0, 0, 0, False
        ahead = self._ahead or self._stream.read(1 << 17)
        size = min(size, 4096) if b"<<(" in ahead else size  # too little to hold _MOST_TERMS side by side
        data, self._ahead = ahead[:size], ahead[size:]
        self._bytes, self._terms = self._bytes + len(data), self._terms + (self._last[-2:] + data).count(b"<<(")
        self._last, self._brackets = data, self._brackets + sum(map(data.count, (b"[", b"(", b"<<")))
        if self._terms > _MOST_TERMS or self._brackets > _MOST_BRACKETS:
            raise too_deep(self._stream.shown, _MOST_TERMS if self._terms > _MOST_TERMS else _MOST_BRACKETS)
        if self._bytes > MAX_LINE_BYTES - (1 << 18):  # just before the parser's own buffer is full
            raise InputError(f"{self._stream.shown} has no triple in {MAX_LINE_BYTES >> 20} MiB, which is the limit.")
        return data


def read_rdf(kind: str, reading: Reading, stream: Stream) -> Iterator[Batch]:
    what = RDF_FORMATS[kind]
    reading.refuse_options(what, "weight_column", *TYPE_OPTIONS)
    reading.how.append(what)
    rdf = require("pyoxigraph", "pyoxigraph", f"Reading {what} other than as an --input-format edgelist")
    stream.read(3 * stream.peek().startswith(b"\xef\xbb\xbf"))
    syntax, base = (rdf.RdfFormat.TRIG, _BASE) if kind == "turtle" else (rdf.RdfFormat.N_QUADS, None)
    watched, literals, unnamed = _WatchedRdf(stream), 0, dict[str, str]()

    def named(term: str) -> str:
        """Take off the base, and number a blank node in place of its random name, so that every reading is alike."""
        if term[0] == "_" and _MADE_UP.fullmatch(term):
            return unnamed.setdefault(term, f"_:{Path(stream.file_name).stem}-{len(unnamed) + 1}")
        return _BASED.sub(_relative, term) if "<x-nbgraph:" in term else term

    def batch(links: list[Any]) -> Batch:
        names = (str(end) for each in links for end in (each.subject, each.object))
        ends, relations = (map(named, own) if base else own for own in (names, (str(each.predicate) for each in links)))
        has_relations = reading.options.relation_column != NONE
        return Batch(
            Fields.from_strings(ends), {"relations": Fields.from_strings(relations) if has_relations else None}
        )

    links: list[Any] = []
    try:
        for triple in rdf.parse(watched, syntax, base_iri=base, lenient=True):
            # A list within a list does yield a triple on the way down.
            watched.has_triple = watched.has_triple or str(triple.predicate) != _FIRST_OF_LIST
            if isinstance(triple.object, rdf.Literal):
                literals += 1
            else:
                links.append(triple)
            if len(links) == BATCH_EDGES:
                yield batch(links)
                links = []
    except SyntaxError as error:
        raise InputError(f"{reading.file} is damaged, or is not {what}: {error.msg}.") from error
    yield batch(links)
    if literals:
        reading.remarks.append(f"left out {literals:,} triple{'s' * (literals > 1)} that end in a literal, not a node")


def _relative(based: re.Match[str]) -> str:
    return "<" + ("../" * (_LEVELS - len(based[1]) // 2) if based[1] else "/")
