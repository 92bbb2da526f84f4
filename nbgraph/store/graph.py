"""The graph file: what `nbgraph import` writes, and how a model keeps its training edges."""

import json
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from nbgraph.errors import InputError
from nbgraph.features import Features
from nbgraph.graph import Graph, Unused, seen_edges
from nbgraph.model import fingerprint
from nbgraph.nodes import Names, Nodes
from nbgraph.store.arrays import map_arrays, write_arrays
from nbgraph.system.blocks import paced

FORMAT = "nbgraph graph"
VERSION = 1
_UNUSED = "unused_"


def write_graph(path: Path, graph: Graph, with_checksum: bool = False) -> None:
    """Write a graph file. One that stands alone needs its own checksum; a model's manifest has that of its graph."""
    nodes, features = graph.nodes, graph.features.arrays() if graph.features else {}
    arrays = {"name_bytes": nodes.names.data, "name_offsets": nodes.names.offsets, "type_ids": nodes.type_ids}
    if nodes.display_names is not None:
        arrays |= {"display_bytes": nodes.display_names.data, "display_offsets": nodes.display_names.offsets}
    arrays |= {name: getattr(graph, name) for name in ("sources", "targets", "weights", "relations")} | features
    arrays |= {_UNUSED + name: array for name, array in graph.unused._asdict().items()} if graph.unused else {}
    names = {"type_names": nodes.type_names, "relation_names": graph.relation_names}
    source = {"directed": graph.directed, "folded": graph.folded, "reading": dict(graph.reading)}
    about = {"format": FORMAT, "version": VERSION, **names, **source, "files": graph.files}
    present = {name: array for name, array in arrays.items() if array is not None}
    write_arrays(path, present, about | ({"checksum": _checksum(present, about)} if with_checksum else {}))


def _checksum(arrays: Mapping[str, np.ndarray], about: Mapping[str, Any]) -> int:
    parts = {name: (array.dtype.str, array.shape, fingerprint(array)) for name, array in arrays.items()}
    return zlib.crc32(json.dumps([about, parts], sort_keys=True).encode())


def check_graph_file(path: Path) -> None:
    """Read a graph file through, and refuse it if it is damaged. One with no checksum must at least make sense."""
    graph, (arrays, about) = open_graph(path), map_arrays(path)
    if "checksum" in about:
        if about.pop("checksum") != _checksum(arrays, about):
            raise InputError(f"{path} is damaged: its bytes have changed since it was written. Import it again.")
        return
    check_edges(graph)
    offsets = graph.nodes.names.offsets
    try:
        for part in graph.nodes.names.parts():
            bounds = offsets[part.start : part.stop + 1]
            if np.diff([0, *bounds, len(graph.nodes.names.data)]).min() < 0:
                raise ValueError("they overlap")
            graph.nodes.names.tolist(part.start, part.stop)
    except ValueError as error:
        raise InputError(f"{path} is damaged: its names cannot be read. Import it again.") from error


def open_graph(path: Path) -> Graph:
    """Map the edges without reading them; call `check_edges` before a kernel does."""
    arrays, about = map_arrays(path)
    if about.get("format") != FORMAT:
        raise InputError(f"{path} is not a graph that `nbgraph import` wrote.")
    try:
        if about["version"] > VERSION:
            raise InputError(f"{path} is in format {about['version']}, newer than this nbgraph reads. Upgrade nbgraph.")
        names = Names(arrays["name_bytes"], arrays["name_offsets"])
        shown = Names(arrays["display_bytes"], arrays["display_offsets"]) if "display_bytes" in arrays else None
        nodes = Nodes(names, arrays.get("type_ids"), tuple(about["type_names"]), shown)
        edges = arrays["sources"], arrays["targets"], arrays.get("weights"), arrays.get("relations")
        facts = tuple(about["relation_names"]), about["directed"], about["reading"], about["folded"]
        unused: list[Any] = [arrays.get(_UNUSED + name) for name in Unused._fields]
        features, files = Features.from_arrays(arrays), tuple(about.get("files", ()))
        return Graph(nodes, *edges, *facts, features, None if unused[0] is None else Unused(*unused), files)
    except KeyError as error:
        raise InputError(f"{path} is damaged: it lacks {error}.") from error


def check_edges(graph: Graph) -> None:
    """Refuse a graph that would send a kernel out of bounds: a damaged file's, or one changed in place."""
    limits = [
        ("sources", graph.sources, graph.edge_count, graph.node_count),
        ("targets", graph.targets, graph.edge_count, graph.node_count),
        ("relations", graph.relations, graph.edge_count, len(graph.relation_names)),
        ("types", graph.nodes.type_ids, graph.node_count, len(graph.nodes.type_names)),
    ]
    if graph.edge_count == 0:
        raise InputError("The graph has no edges, so there is nothing to learn from.")
    for label, ids, count, limit in limits:
        if ids is not None and (ids.shape != (count,) or ids.dtype != np.int32 or not _between(ids, -1, limit)):
            raise InputError(f"The graph is damaged: its {label} are out of range.")
    weights = graph.weights
    if weights is not None and not (len(weights) == graph.edge_count and _between(weights, 0, np.inf)):
        raise InputError("The graph is damaged: its weights are not all positive and finite.")
    if graph.features and not graph.features.fit(graph.node_count):
        raise InputError("The graph is damaged: its features do not fit its nodes.")
    for unused in seen_edges(graph)[1:]:
        check_edges(unused)


def _between(values: np.ndarray, low: float, high: float) -> bool:
    return all(low < values[part].min() <= values[part].max() < high for part in paced(values))
