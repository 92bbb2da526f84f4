"""Merges new edges and their nodes into a model's graph, and builds the model of the merged graph.

A new node is "unreached" if no path joins it to a node that has a vector. Its own vector is then zero.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from nbgraph.errors import InputError, suggest
from nbgraph.graph import (
    Graph,
    edges_where,
    joined_edges,
    mapped,
    pair_keys,
    renumbered,
    seen_edges,
    summary,
    with_direction,
    with_only_relation,
    with_unused,
)
from nbgraph.model import INFERRED, UNREACHED, Embedding, inferred_rows, learns_relations, trained_on, unreached_rows
from nbgraph.nodes import MAX_NODES, UNKNOWN, Names, Nodes, joined_nodes
from nbgraph.system.blocks import gather, row_blocks
from nbgraph.system.budget import allowed, big_array
from nbgraph.system.console import log
from nbgraph.updating.neighbor_means import arcs_of, propagated_means
from nbgraph.updating.node_matching import matching_rows, with_model_types

_BYTES_A_LOOKUP = 400  # the budget for each edge that is being looked up, which uses about a quarter of it
_MOST_NAMED = 1000  # the most unreached nodes that the report lists
_OUTDATED = ("format", "checkpoint_version", "update")  # keys of the old model's report that no longer apply


class Merged(NamedTuple):
    """A merged graph. Within each type, the model's nodes come first and keep their order."""

    graph: Graph
    old_rows: np.ndarray  # for each node, its row in the model, or UNKNOWN
    left_out: int  # edges that were dropped because the model lacks their relation
    held: int  # edges that the model already had


def merge(model: Embedding, edges: Graph, implied: Callable[[Embedding, Nodes], list[Nodes]], whole: bool) -> Merged:
    """Append edges to a model's graph. `implied` returns any further nodes that the method needs for the new ones.

    With `whole`, every edge is added. Otherwise those of unseen relations are left out, and so are those that the graph
    already has, so that `edges` may be the complete, current graph.
    """
    old, edges = model.graph, _with_unused_weighing_nothing(edges)
    given = edges.edge_count
    edges = with_model_types(model, _with_relations(model, with_direction(edges, old.directed), whole))
    rows, left_out = matching_rows(old.nodes, edges.nodes), given - edges.edge_count
    unknown = np.flatnonzero(rows == UNKNOWN)
    added = edges.nodes.take(unknown)
    nodes = joined_nodes([with_display_names(old.nodes, edges.nodes, rows), added, *implied(model, added)])
    rows[unknown] = old.node_count + np.arange(len(unknown))
    edges, unused = _apart_from_unused(renumbered(edges, rows))
    new = _without_held(old, edges)
    graph = with_unused(joined_edges(old, edges if whole else new), *unused)
    files = tuple(dict.fromkeys(old.files + edges.files))
    graph = replace(graph, nodes=nodes, relation_names=edges.relation_names, files=files)
    old_rows = np.arange(len(nodes), dtype=np.int32)
    if nodes.type_ids is not None:  # each type's new nodes must follow its old ones
        old_rows = np.argsort(nodes.type_ids, kind="stable").astype(np.int32)
        moved = np.argsort(old_rows).astype(np.int32)
        graph, *unused = (renumbered(each, moved) for each in seen_edges(graph))
        graph = with_unused(replace(graph, nodes=nodes.take(old_rows), unused=None), *unused)
    old_rows[old_rows >= old.node_count] = UNKNOWN
    return Merged(graph, old_rows, left_out, held=edges.edge_count - new.edge_count)


def with_display_names(old: Nodes, given: Nodes, rows: np.ndarray) -> Nodes:
    """Copy any display names from `given` to `old`. `rows` has each given node's row in `old`, or UNKNOWN."""
    if given.display_names is None:
        return old
    named, picks = np.flatnonzero((rows != UNKNOWN) & (np.diff(given.display_names.offsets) > 0)), np.arange(len(old))
    picks[rows[named]] = len(old) + named
    both = Names.joined([old.display_names or Names.blank(len(old)), given.display_names])
    return replace(old, display_names=both.take(picks))


def _with_unused_weighing_nothing(edges: Graph) -> Graph:
    """Append `edges.unused` to the edges with weight zero, so that they are renumbered along with the rest."""
    if edges.weights is None or edges.unused is None:
        return replace(edges, unused=None)
    joined = replace(joined_edges(*seen_edges(edges)), unused=None)
    np.asarray(joined.weights)[edges.edge_count :] = 0
    return joined


def _apart_from_unused(edges: Graph) -> tuple[Graph, list[Graph]]:
    if (weights := edges.weights) is None or weights[-1] > 0:
        return edges, []
    return edges_where(edges, lambda part: weights[part] > 0), [edges_where(edges, lambda part: weights[part] == 0)]


def _with_relations(model: Embedding, edges: Graph, whole: bool) -> Graph:
    """Renumber the relations to match the model's. Unless `whole`, drop edges it cannot use, but keep their nodes."""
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
    relations = mapped(numbers, edges.relations)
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


def _without_held(old: Graph, edges: Graph) -> Graph:
    """Drop the edges that the old graph already has. They are looked up in blocks that fit the memory budget."""
    is_new = big_array((edges.edge_count,), bool)
    for part in row_blocks(is_new, int(min(edges.edge_count, max(allowed() / _BYTES_A_LOOKUP, 1 << 16)))):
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
    """Return a mask of the edges, given by their `_identities`, that the old graph has."""
    pairs, ranks = np.unique(pairs, return_inverse=True)
    keys, positions = np.unique(ranks.astype(np.int64) << 32 | relations, return_inverse=True)
    held = np.zeros(len(keys), bool)
    for part in row_blocks(old.sources):
        its_pairs, its_relations = _identities(old, part)
        order = np.argsort(its_pairs)  # searching in order stays in the cache
        ranks = np.searchsorted(pairs, its_pairs[order]).clip(max=len(pairs) - 1)
        its_keys = (ranks << 32 | its_relations[order])[pairs[ranks] == its_pairs[order]]
        places = np.searchsorted(keys, its_keys).clip(max=len(keys) - 1)
        held[places[keys[places] == its_keys]] = True
    return held[positions]


class NewNodes(NamedTuple):
    """A merged graph, and the matrix in which the vectors of its new nodes are to be computed."""

    model: Embedding
    graph: Graph  # the model's edges and the new ones
    vectors: np.ndarray  # for each of its nodes: the model's, or zeros
    new: np.ndarray  # the rows to compute, ascending: new nodes, and those that were unreached before
    shared: dict[str, np.ndarray]  # the model's shared parameters, to which those of new relations are to be added

    @classmethod
    def of(cls, model: Embedding, merged: Merged) -> "NewNodes":
        graph, old_rows = merged.graph, merged.old_rows
        vectors = big_array((graph.node_count, model.vectors.shape[1]), np.float32, share=1 / 4)
        for part in row_blocks(vectors):
            known = old_rows[part] != UNKNOWN
            vectors[part][known] = gather(model.vectors, old_rows[part][known])
        new = np.flatnonzero((old_rows == UNKNOWN) | np.isin(old_rows, unreached_rows(model))).astype(np.int32)
        return cls(model, graph, vectors, new, dict(model.shared))

    @property
    def new_relations(self) -> range:
        """The ids of the relations that the model has yet to learn; none if it does not learn relations."""
        stop = len(self.graph.relation_names) if learns_relations(self.model) else 0
        return range(len(self.model.graph.relation_names), stop)

    def neighbor_means(self) -> tuple[np.ndarray, np.ndarray]:
        """Return a mean of its neighbours' vectors for each new node, and whether it was reached."""
        return propagated_means(arcs_of(self.graph, self.new), partial(gather, self.vectors), self.vectors.shape[1])


def extended(new_nodes: NewNodes, merged: Merged, reached: np.ndarray) -> Embedding:
    """Build the merged graph's model once its new vectors are computed. `reached` is a mask over `new_nodes.new`."""
    (model, graph, vectors, new, shared), (_, old_rows, left_out, _) = new_nodes, merged
    is_new = old_rows == UNKNOWN
    untrained = np.flatnonzero(is_new | np.isin(old_rows, inferred_rows(model))).astype(np.int32)
    counts = {
        "known_nodes": len(model.vectors),
        "new_nodes": int(is_new.sum()),
        "inferred": int(reached.sum()),
        "unreached": int((~reached).sum()),
        "unreached_nodes": [graph.nodes.key(row) for row in new[~reached][:_MOST_NAMED].tolist()],
        "new_edges": graph.edge_count - model.graph.edge_count,
        "unseen_relation_edges": left_out,
        "trained_on": trained_on(model),
    }
    report = {name: value for name, value in model.report.items() if name not in _OUTDATED}
    report |= {**summary(graph), "infer": counts}
    shared = {**shared, INFERRED: untrained, UNREACHED: new[~reached]}
    return Embedding(graph, vectors, model.options, report, model.tables, shared, unchecked=model.unchecked)
