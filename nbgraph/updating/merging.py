"""A model's graph with more edges, and with the nodes that those bring."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from nbgraph.errors import InputError, suggest
from nbgraph.evaluation.kinds import kinds_of
from nbgraph.graph import (
    Graph,
    edges_where,
    joined_column,
    pair_keys,
    seen_edges,
    split_by_type,
    with_direction,
    with_only_relation,
    with_unused,
)
from nbgraph.model import ANY_RELATION, Embedding, learns_relations
from nbgraph.nodes import MAX_NODES, UNKNOWN, Names, Nodes
from nbgraph.system.blocks import gather, paced
from nbgraph.system.budget import allowed, big_array
from nbgraph.system.console import log
from nbgraph.updating.matching import matching_rows

_BYTES_A_LOOKUP = 400  # of the budget, for each edge that is being looked up; it takes about a quarter of that


class Merged(NamedTuple):
    """A merged graph. Within each type, the model's nodes come first and keep their order."""

    graph: Graph
    old_rows: np.ndarray  # for each node, its row in the model, or UNKNOWN
    left_out: int  # edges
    held: int  # edges that the model already had


def merge(model: Embedding, edges: Graph, implied: Callable[[Embedding, Nodes], list[Nodes]], whole: bool) -> Merged:
    """Add edges to a model's graph, after its own. `implied` gives any further nodes that the new ones bring.

    Unless they are to go in `whole`, one of an unseen relation is left out, and so is one that the graph already holds,
    so that `edges` may be all the graph as it now is.
    """
    old, edges = model.graph, _with_unused_weighing_nothing(edges)
    given = edges.edge_count
    edges = _with_types(model, _with_relations(model, with_direction(edges, old.directed), whole))
    rows, left_out = matching_rows(old.nodes, edges.nodes), given - edges.edge_count
    arrivals = np.flatnonzero(rows == UNKNOWN)
    added = edges.nodes.take(arrivals)
    nodes = _joined([old.nodes, added, *implied(model, added)])
    rows[arrivals] = old.node_count + np.arange(len(arrivals))
    old_rows = np.arange(len(nodes), dtype=np.int32)
    moved = None
    if nodes.type_ids is not None:
        old_rows = np.argsort(nodes.type_ids, kind="stable").astype(np.int32)
        nodes, moved = nodes.take(old_rows), np.argsort(old_rows).astype(np.int32)
    edges, unused = _apart_from_unused(_renumbered(edges, rows))
    new = _without_held(old, edges)
    columns = {
        name: joined_column(name, [old, edges if whole else new])
        for name in ("sources", "targets", "weights", "relations")
    }
    files = tuple(dict.fromkeys(old.files + edges.files))
    graph = replace(old, nodes=nodes, relation_names=edges.relation_names, files=files, **columns)
    graph, *unused = seen_edges(with_unused(graph, *unused))
    if moved is not None:
        graph, *unused = (_renumbered(each, moved) for each in (graph, *unused))
    old_rows[old_rows >= old.node_count] = UNKNOWN
    return Merged(
        with_unused(replace(graph, unused=None), *unused), old_rows, left_out, edges.edge_count - new.edge_count
    )


def _with_unused_weighing_nothing(edges: Graph) -> Graph:
    """Put the edges under --min-weight among the others, to be renumbered along with them."""
    if edges.weights is None or edges.unused is None:
        return replace(edges, unused=None)
    columns = {name: joined_column(name, seen_edges(edges)) for name in ("sources", "targets", "weights", "relations")}
    columns["weights"][edges.edge_count :] = 0
    return replace(edges, **columns, unused=None)


def _apart_from_unused(edges: Graph) -> tuple[Graph, list[Graph]]:
    if (weights := edges.weights) is None or weights[-1] > 0:
        return edges, []
    return edges_where(edges, lambda part: weights[part] > 0), [edges_where(edges, lambda part: weights[part] == 0)]


def _with_relations(model: Embedding, edges: Graph, whole: bool) -> Graph:
    """Number the relations as the model does. Where an edge is left out, its nodes stay."""
    known = model.graph.relation_names
    if not known:
        if edges.relations is not None and model.options.get("operator", "none") != "none":
            cause = "These edges have relations, and the model was trained without."
            raise InputError(f"{cause} Pass --relation-column none.")
        return replace(edges, relations=None, relation_names=())
    if edges.relations is None:
        if len(known) > 1:
            raise InputError("The model's edges have relations, and these have none. Name a --relation-column.")
        return with_only_relation(edges, known)
    ids = {name: relation for relation, name in enumerate(dict.fromkeys(known + edges.relation_names))}
    numbers = np.array([ids[name] for name in edges.relation_names], np.int32)
    relations = _through(numbers, edges.relations)
    edges = replace(edges, relations=relations, relation_names=tuple(ids))
    if whole or len(ids) == len(known) or not (learns_relations(model) or model.options.get("relations")):
        return edges
    usable = edges_where(replace(edges, relation_names=known), lambda part: relations[part] < len(known))
    name = str(edges.relation_names[len(known)])
    advice = f"such as {name!r}.{suggest(name, map(str, known))} `nbgraph update` learns new relations."
    if not usable.edge_count:
        raise InputError(f"Every edge has a relation that the model has not seen, {advice}")
    log.warning("Left out %s edges of unseen relations, %s", f"{edges.edge_count - usable.edge_count:,}", advice)
    return usable


def _with_types(model: Embedding, edges: Graph) -> Graph:
    """Give the edges the model's types. Unless they name those, an end has the type that such ends had in training."""
    names, theirs = model.nodes.type_names, edges.nodes
    if not names:
        if theirs.type_ids is not None:
            raise InputError("These nodes have types, and the model's have none. Read them with --no-bipartite.")
        return edges
    if theirs.type_ids is not None and set(theirs.type_names) <= set(names):
        numbers = np.array([names.index(name) for name in theirs.type_names], np.int32)
        return replace(edges, nodes=Nodes(theirs.names, numbers[theirs.type_ids], names))
    kinds, known = kinds_of(model), len(model.graph.relation_names)
    relations = [each if each < known else ANY_RELATION for each in range(len(edges.relation_names))]
    pairs = [kinds.sources(relation) + kinds.targets(relation) for relation in relations or [ANY_RELATION]]
    if any(len(each) != 2 for each in pairs) or (theirs.type_ids is not None and set(theirs.type_names) & set(names)):
        raise InputError(
            f"The model's nodes have the types {', '.join(names)}, and these edges do not tell which their nodes have. "
            "Give them in the form of the training edges."
        )
    if theirs.type_ids is not None:  # two of its types may be one of the model's
        spelt = theirs.names.tolist()
        row_of = {name: row for row, name in enumerate(dict.fromkeys(spelt))}
        rows = np.array([row_of[name] for name in spelt], np.int32)
        edges = _renumbered(replace(edges, nodes=Nodes(Names.from_strings(row_of))), rows)
    return split_by_type(edges, names, np.array(pairs))


def _joined(groups: Sequence[Nodes]) -> Nodes:
    data = big_array((sum(len(each.names.data) for each in groups),), np.uint8)
    offsets, row = big_array((sum(map(len, groups)) + 1,), np.int64), 0
    for each in groups:
        np.add(each.names.offsets, int(offsets[row]), out=offsets[row : row + len(each) + 1])
        data[offsets[row] : offsets[row + len(each)]] = each.names.data
        row += len(each)
    type_ids = [each.type_ids for each in groups if each.type_ids is not None]
    return Nodes(Names(data, offsets), np.concatenate(type_ids) if type_ids else None, groups[0].type_names)


def _renumbered(edges: Graph, rows: np.ndarray) -> Graph:
    return replace(edges, sources=_through(rows, edges.sources), targets=_through(rows, edges.targets))


def _through(table: np.ndarray, ids: np.ndarray) -> np.ndarray:
    mapped = big_array(ids.shape, np.int32)
    for part in paced(ids):
        mapped[part] = gather(table, ids[part])
    return mapped


def _without_held(old: Graph, edges: Graph) -> Graph:
    """Drop the edges that the old graph holds. They are looked up in turns, each as many as the memory holds."""
    is_new = big_array((edges.edge_count,), bool)
    for part in paced(is_new, int(min(edges.edge_count, max(allowed() / _BYTES_A_LOOKUP, 1 << 16)))):
        is_new[part] = np.maximum(edges.sources[part], edges.targets[part]) >= old.node_count
        doubtful = np.flatnonzero(~is_new[part])
        if len(doubtful):
            is_new[part][doubtful] = ~_are_held(old, *(column[doubtful] for column in _identities(edges, part)))
    return edges_where(edges, is_new.__getitem__)


def _identities(graph: Graph, part: slice) -> tuple[np.ndarray, np.ndarray]:
    """Return each edge's two ends as one number, and its relation."""
    pairs = pair_keys(graph, part, MAX_NODES)
    return pairs, np.zeros(len(pairs), np.int32) if graph.relations is None else graph.relations[part]


def _are_held(old: Graph, pairs: np.ndarray, relations: np.ndarray) -> np.ndarray:
    pairs, ranks = np.unique(pairs, return_inverse=True)
    keys, positions = np.unique(ranks.astype(np.int64) << 32 | relations, return_inverse=True)
    held = np.zeros(len(keys), bool)
    for part in paced(old.sources):
        its_pairs, its_relations = _identities(old, part)
        order = np.argsort(its_pairs)  # searching in order stays in the cache
        ranks = np.searchsorted(pairs, its_pairs[order]).clip(max=len(pairs) - 1)
        its_keys = (ranks << 32 | its_relations[order])[pairs[ranks] == its_pairs[order]]
        places = np.searchsorted(keys, its_keys).clip(max=len(keys) - 1)
        held[places[keys[places] == its_keys]] = True
    return held[positions]
