"""Reads graphs that another library parses or holds: NetworkX's formats (GraphML, GEXF, GML, Pajek and node-link JSON),
NetworkX and SciPy objects, and RDF. An RDF node is named as N-Triples writes it, so an IRI keeps its angle brackets.
"""

import io
import json
import re
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from nbgraph.errors import InputError, NbgraphError, OptionError, require, suggest
from nbgraph.graph import Graph, with_direction
from nbgraph.io.edges.batches import BATCH_EDGES, Batch, graph_batch
from nbgraph.io.edges.edge_lists import read_table
from nbgraph.io.nodes.node_table import read_node_table, with_node_table
from nbgraph.io.tabular.headers import names_both_ends
from nbgraph.io.tabular.reading import COLUMN_OPTIONS, NONE, TEXT_OPTIONS, TYPE_OPTIONS, Reading
from nbgraph.io.tabular.rows import Fields
from nbgraph.io.tabular.streams import Stream
from nbgraph.io.tabular.table import Table
from nbgraph.nodes import Nodes
from nbgraph.system.console import log

RDF_FORMATS = {"ntriples": "N-Triples", "turtle": "Turtle"}
_NETWORK_FORMATS = {"graphml": "GraphML", "gexf": "GEXF", "gml": "GML", "pajek": "Pajek", "json": "node-link JSON"}
_MADE_UP = re.compile(r"_:[0-9a-f]{24,32}")  # the RDF parser's random name for a blank node
# The attributes that are looked for, in order of preference.
_TYPES = "node_type", "type", "ntype", "kind", "labels", "bipartite"
_RELATIONS = "relation", "relationship", "rel", "predicate", "edge_type", "etype", "type"
_DISPLAY_NAMES = "name", "label", "title"


def read_object(source: Any, given: Mapping[str, Any], like: Nodes | None) -> Graph:
    """Convert a NetworkX graph or a SciPy matrix, under the reading options that apply to one."""
    reading = Reading("the graph", given)
    reading.refuse_options("in memory", *TEXT_OPTIONS, "input_format", "sheet")
    if hasattr(source, "tocoo"):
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
    """Convert a NetworkX graph, with any weights, relations, types and display names that its attributes hold."""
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
    if used := ", ".join(f"{role} = {key}" for role, key in chosen.items() if key):
        reading.how.append(f"attributes {used}")
    if unused := ", ".join(sorted(map(str, set(present.values()) - {weight, relation, "id", "key"}))):
        reading.remarks.append(f"unused attributes: {unused} (--weight-column or --relation-column would use one)")
    graph = Graph.from_networkx(network, **chosen)
    return graph if reading.options.directed is None else with_direction(graph, reading.options.directed)


def _asked_attribute(reading: Reading, role: str, present: Mapping[str, Any]) -> Any:
    name = reading.given.get(f"{role}_column", NONE)
    if name != NONE and name.casefold() not in present:
        cause = f"--{role}-column {name} names no attribute of an edge in {reading.file}."
        raise OptionError(cause + suggest(name, present))
    return None if name == NONE else present[name.casefold()]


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
    what = _NETWORK_FORMATS[kind]
    try:
        content: Any = stream if kind in ("graphml", "gexf") else _text(reading, stream)
        if kind == "json" and not (isinstance(content := json.loads(content), dict) and "nodes" in content):
            return read_table(reading, _json_table(reading.file, content), "JSON")
        networkx = require("networkx", "networkx", f"Reading {what}")
        with warnings.catch_warnings(action="ignore"):  # of attributes that are not read here
            network = _PARSERS[kind](networkx, content)
    except (NbgraphError, OSError, EOFError, MemoryError):
        raise
    except Exception as error:  # NetworkX's parsers raise exceptions of many types
        raise InputError(f"{reading.file} is damaged, or is not {what}: {error!r}") from error
    reading.how.append(what)
    return iter([graph_batch(reading, _graph_of_network(reading, network))] if network.size() else [])


def _text(reading: Reading, stream: Stream) -> str:
    try:
        return io.StringIO(stream.read().decode(reading.options.encoding), newline=None).read().removeprefix("\ufeff")
    except (UnicodeError, LookupError) as error:
        raise InputError(f"{reading.file} is not {reading.options.encoding} text. Name its --encoding.") from error


def _gml(networkx: Any, text: str) -> Any:
    """Parse GML, keeping repeated edges. Nodes are named by their labels if those are distinct, and else by id."""
    network = networkx.parse_gml(re.sub(r"(?m)^\s*graph\s*\[", r"\g<0> multigraph 1 ", text, count=1), label=None)
    labels = dict(network.nodes(data="label"))
    are_distinct = len({*map(str, labels.values())} - {"None"}) == len(labels)
    return networkx.relabel_nodes(network, labels) if are_distinct else network


def _pajek(networkx: Any, text: str) -> Any:
    text = re.sub(r"(?m)^\s*(%.*)?\n", "", text + "\n")
    text = re.sub(r"(?im)^\*(arcs|edges)\w*[ \t]*\n(?=\*|\Z)", "", text)  # an empty section says nothing of direction
    sections = re.findall(r"(?im)^\*((?:arcs|edges|matrix)\w*)", text)
    if len(sections) > 1 or "list" in "".join(sections).lower():
        raise ValueError(f"only one section of *Arcs, *Edges or *Matrix can be read, and it has {', '.join(sections)}")
    count, listing = re.search(r"(?im)^\*vertices\s+(\d+).*\n((?:[^*].*\n)*)", text).group(1, 2)  # type: ignore[union-attr]
    numbers = "" if listing else "".join(f"{number} {number}\n" for number in range(1, int(count) + 1))
    network = networkx.parse_pajek(re.sub(r"(?im)^(\*vertices\s+\d+).*\n", rf"\1\n{numbers}", text))
    if len(network) != int(count):
        raise ValueError(f"it declares {count} vertices, but they and its edges have {len(network)} different labels")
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
        header = list({key: None for row in data for key in row})
        return Table.of_columns(header, [np.fromiter((row.get(key) for row in data), object) for key in header])
    if isinstance(data, list) and all(isinstance(row, list) and len(row) == len(data[0]) for row in data):
        return Table.of_columns(None, [np.fromiter(column, object) for column in zip(*data, strict=True)])
    raise InputError(f"{file} is JSON, but neither a list of edges nor `nodes` and `links`. Save it as one of those.")


_PARSERS: dict[str, Callable[[Any, Any], Any]] = {
    "graphml": lambda networkx, stream: networkx.read_graphml(stream),
    "gexf": lambda networkx, stream: networkx.read_gexf(stream),
    "gml": _gml,
    "pajek": _pajek,
    "json": _node_link,
}


def read_rdf(kind: str, reading: Reading, stream: Stream) -> Iterator[Batch]:
    what = RDF_FORMATS[kind]
    reading.refuse_options(what, "weight_column", *TYPE_OPTIONS)
    reading.how.append(what)
    rdf = require("pyoxigraph", "pyoxigraph", f"Reading {what} other than as an --input-format edgelist")
    stream.read(3 * stream.peek().startswith(b"\xef\xbb\xbf"))
    triples = rdf.parse(stream, rdf.RdfFormat.TRIG if kind == "turtle" else rdf.RdfFormat.N_QUADS, lenient=True)
    literals, unnamed, has_relations = 0, dict[str, str](), reading.options.relation_column != NONE

    def named(term: str) -> str:
        """Replace the random name of a blank node by a number, so that every reading gives the same names."""
        is_unnamed = kind == "turtle" and _MADE_UP.fullmatch(term)
        return unnamed.setdefault(term, f"_:{Path(stream.file_name).stem}-{len(unnamed) + 1}") if is_unnamed else term

    try:
        while part := list(islice(triples, BATCH_EDGES)):
            links = [each for each in part if not isinstance(each.object, rdf.Literal)]
            literals += len(part) - len(links)
            ends = Fields.from_strings(named(str(end)) for each in links for end in (each.subject, each.object))
            relations = Fields.from_strings(str(each.predicate) for each in links) if has_relations else None
            yield Batch(ends, {"relations": relations})
    except SyntaxError as error:
        raise InputError(f"{reading.file} is damaged, or is not {what}: {error.msg}.") from error
    if literals:
        reading.remarks.append(f"left out {literals:,} triple{'s' * (literals > 1)} that end in a literal, not a node")
