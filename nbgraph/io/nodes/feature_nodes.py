"""Features for a method that places nodes by them: which node each row is, and adding those that are on no edge."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from nbgraph.errors import InputError
from nbgraph.features import Features, Matrix
from nbgraph.graph import Graph, each_changed, renumbered
from nbgraph.io.nodes.features import Piece, assembled, label_of, no_node_error, pieces_of, unnamed_rows
from nbgraph.io.tabular.headers import plain, thing_in
from nbgraph.nodes import UNKNOWN, Names, Nodes, joined_nodes
from nbgraph.system.budget import check_resident
from nbgraph.system.console import log
from nbgraph.updating.node_matching import matching_rows
from nbgraph.updating.placement import degrees_in

_NAME_BYTES, _COLUMN_BYTES = 200, 100  # while names are Python objects, and while columns are scaled and ranked
_SHARE = 1 / 32  # of the budget. Larger features wait in a file, since they are needed only after training
_CLEAR_LEAD = 3  # where types share ids, a file is of the type that has this many times as many of them as any other
_STATE_TYPES = "Head the column of ids by their type, or give (type, name) pairs, or `types` in a .npz file"


class Featured(NamedTuple):
    """A graph with features, to which the nodes that have only features were added."""

    graph: Graph
    places: np.ndarray  # the row in it of each node that it had before


def with_features(
    graph: Graph, source: Any, order_is_known: bool, id_column: str | None, like: Graph | None, is_update: bool = False
) -> Featured:
    """Read features as `read_features` does, but keep the rows that are no node of the graph, as new nodes.

    `like` is the graph of the model that they are for, if any. In an update, every row may be a new node.
    """
    nodes, label, old = graph.nodes, label_of(source), like.features if like else None
    keys, types, matrices = dict[tuple[str, str], None](), list[str](), list[Matrix]()
    for piece in pieces_of(source, nodes, graph.reading.get("encoding", "utf-8"), id_column, old):
        piece = _with_names(piece, nodes, label, order_is_known)
        for at, key in enumerate(zip(piece.types or [""] * piece.height, piece.names or (), strict=True)):
            if key in keys:
                raise piece.repeat_error(at, key[1])
            keys[key] = None
        types += piece.types or ()
        matrices.append(piece.matrix)
        check_resident({"the features' names": _NAME_BYTES * len(keys), "their columns": _COLUMN_BYTES * piece.width})
    names = [name for _, name in keys]
    if not (is_update or nodes.has_each(names).any()):
        raise no_node_error(label, names[0], nodes)
    theirs = Nodes(Names.from_strings(names))
    if nodes.type_names:
        theirs = theirs.of_types(types or _types_of(names, piece.id_heading, nodes, label, like))
        for name in theirs.type_names:
            nodes.type_id(name)  # raises for a type that the graph lacks
    featured, rows = _joined(graph, theirs, True)
    given = np.bincount(rows, minlength=featured.graph.node_count)
    if given.max() > 1:
        twice = featured.graph.nodes.names[int(given.argmax())]
        raise InputError(f"{label} has {twice!r} in two spellings. Give each node one row.")
    if added := featured.graph.node_count - graph.node_count:
        log.info(
            "%s of the nodes in %s are on no edge. They are kept, and placed by their features.", f"{added:,}", label
        )
    stops = np.cumsum([len(each) if isinstance(each, np.ndarray) else len(each.offsets) - 1 for each in matrices])
    matrix = assembled(list(zip(np.split(rows, stops[:-1]), matrices, strict=True)), given > 0, piece.width, _SHARE)
    features = Features(matrix, piece.width, given > 0, old.headings if old and old.headings else piece.headings)
    return featured._replace(graph=replace(featured.graph, features=features))


def with_features_of(graph: Graph, old: Graph | None, keeps_others: bool) -> Graph:
    """Give a graph that has no features any of a model's graph. `keeps_others` adds the nodes that have only those."""
    if graph.features or not (old and old.features) or bool(old.nodes.type_names) != bool(graph.nodes.type_names):
        return graph
    (graph, _), rows = _joined(graph, old.nodes, old.features.given & (degrees_in(old) == 0) & keeps_others)
    rows[~old.features.given] = UNKNOWN
    given = np.zeros(graph.node_count, bool)
    given[rows[rows != UNKNOWN]] = True
    if not given.any():
        return graph
    matrix = assembled([(rows, old.features.matrix)], given, old.features.width, _SHARE)
    return replace(graph, features=old.features._replace(matrix=matrix, given=given))


def _joined(graph: Graph, theirs: Nodes, wanted: np.ndarray | bool) -> tuple[Featured, np.ndarray]:
    """Add the `wanted` nodes that a graph lacks, after the others of their type. Also return the row of each node."""
    rows, count = matching_rows(graph.nodes, theirs), graph.node_count
    absent = np.flatnonzero((rows == UNKNOWN) & wanted)
    if not len(absent):
        return Featured(graph, np.arange(count)), rows
    rows[absent] = count + np.arange(len(absent))
    nodes = joined_nodes([graph.nodes, theirs.take(absent)])
    order = np.argsort(nodes.types_of(np.arange(len(nodes))), kind="stable")
    places = np.argsort(order).astype(np.int32)
    graph = replace(each_changed(graph, lambda edges: renumbered(edges, places)), nodes=nodes.take(order))
    return Featured(graph, places[:count]), np.where(rows == UNKNOWN, UNKNOWN, places[rows])


def _with_names(piece: Piece, nodes: Nodes, label: str, order_is_known: bool) -> Piece:
    """Name the rows of an array. One that goes by number and is no node is named by that number."""
    if piece.names is not None:
        return piece
    rows = unnamed_rows(piece.height, nodes, label, order_is_known)
    names = [str(at) if row == UNKNOWN else nodes.names[row] for at, row in enumerate(rows.tolist())]
    return piece._replace(names=names, types=nodes.take(rows).types())


def _types_of(names: list[str], heading: str, nodes: Nodes, label: str, like: Graph | None) -> list[str]:
    """Choose the type of each of a file's ids: by their heading, by the nodes that they name, or as in the model."""
    kinds = np.array(nodes.type_names, object)
    for kind in kinds:
        if plain(kind) == plain(heading) or thing_in(kind) == thing_in(heading) != "":
            return [kind] * len(names)
    found = np.array([nodes.find(names, kind) != UNKNOWN for kind in kinds])
    counts, known, usual = found.sum(axis=1), found.any(axis=0), []
    if like and like.features:
        usual = [kind for kind in like.nodes.type_names if like.features.given[like.nodes.rows_of_type(kind)].any()]
    if len(usual) == 1 and nodes.shared_name is not None:
        return usual * len(names)
    if (shared := found.sum(axis=0) > 1).any():  # each type counts from 1, so the file can be of only one
        if counts.max() < _CLEAR_LEAD * np.sort(counts)[-2]:
            types = ", ".join(kinds[found[:, shared.argmax()]])
            cause = f"{names[shared.argmax()]!r} in {label} names a node of more than one type ({types})."
            raise InputError(f"{cause} {_STATE_TYPES}.")
        return [kinds[counts.argmax()]] * len(names)
    others = kinds[counts > 0].tolist() or usual
    if len(others) != 1 and not known.all():
        cause = f"{names[known.argmin()]!r} in {label} is on no edge, and the other ids do not tell its type."
        raise InputError(f"{cause} {_STATE_TYPES}; or list it in --nodes.")
    return np.where(known, kinds[found.argmax(axis=0)], others[0]).tolist()
