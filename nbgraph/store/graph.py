"""The graph file: what `nbgraph import` writes, and how a model keeps its training edges."""

import json
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from nbgraph.errors import InputError
from nbgraph.features import Features
from nbgraph.graph import Graph, declared_columns, edge_columns, seen_edges
from nbgraph.model import fingerprint
from nbgraph.nodes import Names, Nodes
from nbgraph.store.arrays import map_arrays, write_arrays
from nbgraph.system.blocks import row_blocks

FORMAT = "nbgraph graph"
VERSION = 1
_UNUSED = "unused_"


def write_graph(path: Path, graph: Graph, with_checksum: bool = False) -> None:
    """Write a graph file. Pass `with_checksum` unless it is part of a model, whose manifest holds the checksum."""
    nodes, features = graph.nodes, graph.features.arrays() if graph.features else {}
    arrays = {"name_bytes": nodes.names.data, "name_offsets": nodes.names.offsets, "type_ids": nodes.type_ids}
    if nodes.display_names is not None:
        arrays |= {"display_bytes": nodes.display_names.data, "display_offsets": nodes.display_names.offsets}
    arrays |= edge_columns(graph) | features
    arrays |= {_UNUSED + name: array for name, array in (graph.unused or {}).items()}
    names = {"type_names": nodes.type_names, "relation_names": graph.relation_names}
    source = {"directed": graph.directed, "folded": graph.folded, "reading": dict(graph.reading)}
    about = {"format": FORMAT, "version": VERSION, **names, **source, "files": graph.files, "headers": graph.headers}
    if graph.features and graph.features.headings:
        about["feature_headings"] = graph.features.headings
    present = {name: array for name, array in arrays.items() if array is not None}
    write_arrays(path, present, about | ({"checksum": _checksum(present, about)} if with_checksum else {}))


def _checksum(arrays: Mapping[str, np.ndarray], about: Mapping[str, Any]) -> int:
    parts = {name: (array.dtype.str, array.shape, fingerprint(array)) for name, array in arrays.items()}
    return zlib.crc32(json.dumps([about, parts], sort_keys=True).encode())


def check_graph_file(path: Path) -> None:
    """Read a whole graph file, and raise InputError if it is damaged. Without a checksum, check its values."""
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
    """Memory-map a graph file without reading its edges. Call `check_edges` before passing them to a kernel."""
    arrays, about = map_arrays(path)
    if about.get("format") != FORMAT:
        raise InputError(f"{path} is not a graph that `nbgraph import` wrote.")
    try:
        if about["version"] > VERSION:
            raise InputError(f"{path} is in format {about['version']}, newer than this nbgraph reads. Upgrade nbgraph.")
        names = Names(arrays["name_bytes"], arrays["name_offsets"])
        shown = Names(arrays["display_bytes"], arrays["display_offsets"]) if "display_bytes" in arrays else None
        nodes = Nodes(names, arrays.get("type_ids"), tuple(about["type_names"]), shown)
        columns = declared_columns(Graph)
        parts = {name: about[name] for name in ("directed", "reading", "folded")}
        parts |= {"relation_names": tuple(about["relation_names"]), "files": tuple(about.get("files", ()))}
        parts |= {"headers": tuple(about.get("headers", ()))}
        parts |= {name: arrays[name] for name in columns if name in arrays or name in ("sources", "targets")}
        unused = {name: arrays[_UNUSED + name] for name in columns if _UNUSED + name in arrays}
        features = Features.from_arrays(arrays, about.get("feature_headings", ()))
        return Graph(nodes, **parts, features=features, unused=unused or None)
    except KeyError as error:
        raise InputError(f"{path} is damaged: it lacks {error}.") from error


def check_edges(graph: Graph) -> None:
    """Refuse a graph that would make a kernel read out of bounds: one from a damaged file, or changed in place."""
    if graph.edge_count == 0:
        raise InputError("The graph has no edges, so there is nothing to learn from.")
    for name, values in edge_columns(graph).items():
        column = declared_columns(graph)[name]
        if column.indexes:
            _check_indices(name, values, graph.edge_count, len(getattr(graph, column.indexes)))
        elif len(values) != graph.edge_count or not _between(values, 0 if column.positive else -np.inf, np.inf):
            rule = "positive and finite" if column.positive else "finite"
            raise InputError(f"The graph is damaged: its {name} are not all {rule}.")
    if graph.nodes.type_ids is not None:
        _check_indices("types", graph.nodes.type_ids, graph.node_count, len(graph.nodes.type_names))
    if graph.features and not graph.features.fits(graph.node_count):
        raise InputError("The graph is damaged: its features do not fit its nodes.")
    for unused in seen_edges(graph)[1:]:
        check_edges(unused)


def _check_indices(name: str, indices: np.ndarray, count: int, limit: int) -> None:
    if indices.shape != (count,) or indices.dtype != np.int32 or not _between(indices, -1, limit):
        raise InputError(f"The graph is damaged: its {name} are out of range.")


def _between(values: np.ndarray, low: float, high: float) -> bool:
    return all(low < values[part].min() <= values[part].max() < high for part in row_blocks(values))
