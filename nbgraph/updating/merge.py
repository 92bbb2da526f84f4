"""Merges new edges and their nodes into a model's graph, and builds the model of the merged graph.

A new node is "unreached" if no path joins it to a node that has a vector. Its own vector is then zero.
"""

from collections.abc import Callable, Collection, Iterable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from nbgraph.errors import InputError, suggest
from nbgraph.graph import (
    Graph,
    count_where,
    declared_columns,
    each_changed,
    edge_columns,
    edges_where,
    joined_column,
    joined_edges,
    pair_keys,
    renumbered,
    seen_edges,
    summary,
    with_direction,
    with_only_relation,
    with_relations_after,
    with_unused,
    without_times,
)
from nbgraph.model import INFERRED, UNREACHED, Embedding, inferred_rows, learns_relations, trained_on, unreached_rows
from nbgraph.nodes import MAX_NODES, UNKNOWN, Names, Nodes, joined_nodes
from nbgraph.system.blocks import gather, row_blocks
from nbgraph.system.budget import allowed, big_array
from nbgraph.system.console import log
from nbgraph.times import check_comparable, time_range
from nbgraph.updating.neighbor_means import arcs_of, propagated_means
from nbgraph.updating.node_matching import matching_rows, with_model_types

_BYTES_A_LOOKUP = 400  # the budget for each edge that is being looked up, which uses about a quarter of it
_MOST_NAMED = 1000  # the most unreached nodes that the report lists
_OUTDATED = ("format", "checkpoint_version", "update")  # keys of the old model's report that no longer apply


class Merged(NamedTuple):
    """A merged graph. Within each type, the model's nodes come first and keep their order."""

    graph: Graph
    old_rows: np.ndarray  # for each node, its row in the model, or UNKNOWN
    held: int  # edges that the model already had
    reweighted: int  # edges of the model whose weight has changed


def merge(model: Embedding, edges: Graph, implied: Callable[[Embedding, Nodes], list[Nodes]], reweigh: bool) -> Merged:
    """Append to a model's graph the edges that it lacks. With `reweigh`, those that it has take their given weights.

    Repeats of a new edge all count, as they do in training. An unused edge was never learned from, so it is new.
    Events at different times are different edges. One with no time is new if its pair is, and counts as the latest.
    `implied` returns any further nodes that the method needs for the new ones.
    """
    old = model.graph
    edges = _with_unused_weighing_nothing(without_times(edges) if old.times is None else edges)
    if old.times is not None and edges.times is not None:
        check_comparable(old.times, edges.times, "the model and these edges")
    edges = with_model_types(model, _with_relations(model, with_direction(edges, old.directed)))
    rows = matching_rows(old.nodes, edges.nodes)
    unknown = np.flatnonzero(rows == UNKNOWN)
    added = edges.nodes.take(unknown)
    nodes = joined_nodes([with_display_names(old.nodes, edges.nodes, rows), added, *implied(model, added)])
    rows[unknown] = old.node_count + np.arange(len(unknown))
    edges, unused = _apart_from_unused(renumbered(edges, rows))
    places = _places_in(old, edges)
    new = edges_where(edges, lambda part: places[part] == UNKNOWN)
    graph, reweighted = _reweighted(old, edges, places) if reweigh else (old, 0)
    still_unused = [_without(each, replace(new, nodes=nodes)) for each in seen_edges(old)[1:]]
    unused = [_without(each, *seen_edges(old)) for each in unused]
    if old.times is not None and edges.times is None:
        latest = time_range(old.times)[1]
        new, *unused = (replace(each, times=np.broadcast_to(latest, each.edge_count)) for each in (new, *unused))
    graph = with_unused(replace(joined_edges(graph, new), unused=None), *still_unused, *unused)
    files = tuple(dict.fromkeys(old.files + edges.files))
    graph = replace(graph, nodes=nodes, relation_names=edges.relation_names, files=files)
    old_rows = np.arange(len(nodes), dtype=np.int32)
    if nodes.type_ids is not None:  # each type's new nodes must follow its old ones
        old_rows = np.argsort(nodes.type_ids, kind="stable").astype(np.int32)
        moved = np.argsort(old_rows).astype(np.int32)
        graph = replace(each_changed(graph, lambda each: renumbered(each, moved)), nodes=nodes.take(old_rows))
    old_rows[old_rows >= old.node_count] = UNKNOWN
    return Merged(graph, old_rows, edges.edge_count - new.edge_count, reweighted)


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
    weights = joined_column("weights", seen_edges(edges))
    weights[edges.edge_count :] = 0
    return replace(joined_edges(*seen_edges(edges)), weights=weights, unused=None)


def _apart_from_unused(edges: Graph) -> tuple[Graph, list[Graph]]:
    if (weights := edges.weights) is None or weights[-1] > 0:
        return edges, []
    return edges_where(edges, lambda part: weights[part] > 0), [edges_where(edges, lambda part: weights[part] == 0)]


def _with_relations(model: Embedding, edges: Graph) -> Graph:
    """Renumber the relations to match the model's. New ones come after those."""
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
    edges = with_relations_after(known, edges)
    if new := edges.relation_names[len(known) :]:
        log.info("New relations: %d, such as %r.%s", len(new), str(new[0]), suggest(new[0], map(str, known)))
    return edges


def _reweighted(old: Graph, edges: Graph, places: np.ndarray) -> tuple[Graph, int]:
    """Give each of the old graph's edges the last weight that `edges` has for it, and count those that change.

    A repeated edge has several weights, so it stays as it is if any of them is the given one.
    """
    had, given = old.weights, edges.weights
    if had is None or given is None or places.max(initial=UNKNOWN) == UNKNOWN:
        return old, 0
    weights, alike = joined_column("weights", [old]), _places_in(old, edges, also={"weights"})
    for part in row_blocks(places):
        held = part.start + np.flatnonzero(places[part] != UNKNOWN)
        weights[places[held]] = np.where(alike[held] == UNKNOWN, given[held], gather(had, places[held]))
    return replace(old, weights=weights), count_where(old, lambda part: weights[part] != had[part])


def _without(edges: Graph, *others: Graph) -> Graph:
    found = [_places_in(other, edges) for other in others]
    return edges_where(edges, lambda part: np.all([places[part] == UNKNOWN for places in found], axis=0))


def _places_in(old: Graph, edges: Graph, also: Collection[str] = ()) -> np.ndarray:
    """Return each edge's last position in the old graph, or UNKNOWN. They are looked up in blocks that fit the budget.

    Edges are equal if they agree in each column that both graphs have, and that identifies an edge or is in `also`.
    """
    table, shared = declared_columns(old), edge_columns(old).keys() & edge_columns(edges).keys()
    names = [name for name in shared - {"sources", "targets"} if table[name].identifies or name in also]

    def identities(graph: Graph, part: slice) -> list[np.ndarray]:
        return [pair_keys(graph, part, MAX_NODES), *(getattr(graph, name)[part] for name in names)]

    places = big_array((edges.edge_count,), np.int64)
    for part in row_blocks(places, int(min(edges.edge_count, max(allowed() / _BYTES_A_LOOKUP, 1 << 16)))):
        places[part] = UNKNOWN
        doubtful = np.flatnonzero(np.maximum(edges.sources[part], edges.targets[part]) < old.node_count)
        if len(doubtful):
            wanted = [column[doubtful] for column in identities(edges, part)]
            blocks = ((own.start, identities(old, own)) for own in row_blocks(old.sources))
            places[part][doubtful] = _last_places(wanted, blocks)
    return places


def _last_places(wanted: list[np.ndarray], blocks: Iterable[tuple[int, list[np.ndarray]]]) -> np.ndarray:
    """Return the last position of each wanted row in a table, or UNKNOWN. Both are lists of columns, and the table
    comes in blocks, each with the position of its first row.
    """
    ranks, levels = np.zeros(len(wanted[0]), np.int64), []
    for column in wanted:  # rank the rows by one more column at a time, so that any number of them fit in one key
        values, codes = np.unique(column, return_inverse=True)
        keys, ranks = np.unique(ranks * len(values) + codes, return_inverse=True)
        levels.append((values, keys))
    last = np.full(len(keys), UNKNOWN)
    for start, columns in blocks:
        rows = np.argsort(columns[0])  # searching in order stays in the cache
        own = np.zeros(len(rows), np.int64)
        for column, (values, keys) in zip(columns, levels, strict=True):
            codes = np.searchsorted(values, column[rows]).clip(max=len(values) - 1)
            found = values[codes] == column[rows]
            rows, sought = rows[found], own[found] * len(values) + codes[found]
            own = np.searchsorted(keys, sought).clip(max=len(keys) - 1)
            rows, own = rows[keys[own] == sought], own[keys[own] == sought]
        np.maximum.at(last, own, start + rows)
    return last[ranks]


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
    (model, graph, vectors, new, shared), old_rows = new_nodes, merged.old_rows
    is_new = old_rows == UNKNOWN
    untrained = np.flatnonzero(is_new | np.isin(old_rows, inferred_rows(model))).astype(np.int32)
    counts = {
        "known_nodes": len(model.vectors),
        "new_nodes": int(is_new.sum()),
        "inferred": int(reached.sum()),
        "unreached": int((~reached).sum()),
        "unreached_nodes": [graph.nodes.key(row) for row in new[~reached][:_MOST_NAMED].tolist()],
        "new_edges": graph.edge_count - model.graph.edge_count,
        "unseen_relation_edges": 0,  # none is left out, but programs may read the key
        "trained_on": trained_on(model),
    }
    report = {name: value for name, value in model.report.items() if name not in _OUTDATED}
    report |= {**summary(graph), "infer": counts}
    shared = {**shared, INFERRED: untrained, UNREACHED: new[~reached]}
    return Embedding(graph, vectors, model.options, report, model.tables, shared, unchecked=model.unchecked)
