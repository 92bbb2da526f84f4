"""Edges given as an array or a list: an `edge_index` as PyTorch Geometric has it, or pairs, or triples.

They are read as a frame with no header is, so the same options apply. Their nodes are then put in order by number.
"""

import os
from dataclasses import replace
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np

from nbgraph.errors import InputError
from nbgraph.graph import Graph, is_symmetric, renumbered, select_edges
from nbgraph.nodes import WHOLE, Names, Nodes, joined_nodes, name_strings

_SHAPES = "Give an integer edge_index of shape (2, edges), a pair or a triple for each edge, or a SciPy sparse matrix."


class EdgeArray(NamedTuple):
    """Columns of edges, with the attributes by which the reader knows an Arrow table."""

    columns: list[np.ndarray]
    shape: tuple[int, ...]
    is_index: bool
    column_names: None = None


def is_array(value: Any) -> bool:
    """Say whether a value is a NumPy array or a tensor. A frame is not."""
    return not hasattr(type(value), "columns") and (hasattr(value, "__array__") or hasattr(value, "numpy"))


def is_edge_list(value: Any) -> bool:
    """Say whether a value is a list of edges, and not a list of graphs or of their files."""
    first = value[0] if isinstance(value, list | tuple) and value else None
    if not isinstance(first, list | tuple):
        return getattr(first, "ndim", 0) == 1
    are_files = all(isinstance(each, str) and os.access(each, os.R_OK) for each in first)
    return all(map(np.isscalar, first[:1])) and not are_files


def is_edge_index(value: Any) -> bool:
    """Say whether a value is two rows of integers. Tuples are edges, as are the rows of a 2 by 2 but in a tensor."""
    if not (is_array(value) or (is_edge_list(value) and len(value) == 2 and not isinstance(value[0], tuple))):
        return False
    array = _as_array(value)
    if array.ndim != 2 or len(array) != 2 or (array.shape[1] == 2 and isinstance(value, np.ndarray | list | tuple)):
        return False
    return array.dtype.kind in "iu" or all(isinstance(each, Integral) for each in array.flat)


def edge_array(value: Any) -> EdgeArray:
    """Return the columns of an array or a list of edges, or raise if it has no such shape."""
    is_index, array = is_edge_index(value), _as_array(value)
    array = array.T if is_index else array
    if not array.size:
        raise InputError("The graph has no edges, so there is nothing to learn from.")
    if array.ndim == 1 and not is_array(value):
        raise InputError("These edges are not all equally long. Give only pairs, or only triples.")
    if array.ndim != 2 or array.shape[1] not in (2, 3):
        raise InputError(f"An array of {array.dtype} with shape {array.shape} is no list of edges. {_SHAPES}")
    if array.shape == (3, 3) and set(array.flat) <= {0, 1}:
        raise InputError(f"This looks like a dense adjacency matrix. {_SHAPES}")
    if is_index and array.min() < 0:
        raise InputError(f"An edge_index numbers its nodes from 0, but this has {array.min()}.")
    columns = list(array.T)
    if len(columns) == 3:  # the reader tells their roles by their types
        columns = [np.array(own.tolist()) if _holds_numbers(own) else own for own in columns]
    elif array.dtype.kind not in "iu":
        columns = [np.array(name_strings(*each), object) for each in zip(columns, ("sources", "targets"), strict=True)]
    return EdgeArray(columns, array.shape, is_index)


def _holds_numbers(values: np.ndarray) -> bool:
    return values.dtype == object and all(isinstance(each, Real) for each in values)


def _as_array(value: Any) -> np.ndarray:
    if np.ma.is_masked(value):
        raise InputError("The edges have masked values. Drop or fill them first.")
    try:
        if not is_array(value):  # as objects, since NumPy would turn the numbers beside text into text
            return np.array([_as_array(each) if is_array(each) else each for each in value], object)
        return np.asarray(value.numpy() if hasattr(value, "numpy") else value)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"This {type(value).__name__} cannot be read as an array of edges: {error}") from error


def as_edge_index(graph: Graph, like: Graph | None) -> Graph:
    """Keep each edge once if all are listed both ways, and add the nodes on no edge, so that node `i` is row `i`.

    `like` is the graph of the model that the edges are for. It gains such nodes only if its own are numbered so.
    """
    has_types = graph.nodes.type_names or (like and like.nodes.type_names)
    if not (graph.directed or has_types) and is_symmetric(graph.node_count, graph.sources, graph.targets, None):
        graph = replace(select_edges(graph, graph.sources <= graph.targets), folded=True)
    first = like.node_count if like else 0
    if like and (has_types or like.nodes.names[first - 1] != str(first - 1)):
        return by_number(graph)
    return by_number(graph, first)


def by_number(graph: Graph, first: int | None = None, count: int = 0) -> Graph:
    """Order each type's nodes by their names, if all are whole numbers.

    Given `first`, add the absent numbers from there up to the type's highest, or until there are `count`.
    """
    from nbgraph.io.edges.batches import numbered_nodes  # which imports numba

    if not all(map(WHOLE.match, graph.names)):
        return graph
    groups, numbers = [nodes := graph.nodes], list(map(int, graph.names))
    for at, rows in enumerate(nodes.type_ranges) if first is not None else ():
        own = numbers[rows.start : rows.stop]
        stop = max(count, max(own, default=-1) + 1)
        next(numbered_nodes("By its highest number, the edge_index", 0, stop), None)  # refuses too many
        absent = np.setdiff1d(np.arange(first or 0, stop), own).tolist()
        added = Nodes(Names.from_strings(map(str, absent)))
        groups.append(added.of_types([nodes.type_names[at]] * len(absent)) if nodes.type_names and absent else added)
        numbers += absent
    nodes = joined_nodes([each for each in groups if len(each)])
    order = np.array(sorted(range(len(nodes)), key=numbers.__getitem__))
    order = order[np.argsort(nodes.types_of(order), kind="stable")]
    return renumbered(replace(graph, nodes=nodes.take(order)), np.argsort(order).astype(np.int32))
