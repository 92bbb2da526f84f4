"""Finding a model's rows from the names that a user or a file gives.

Where nodes have types, two of them may share a name, and the name's role in an edge says which is meant. Each type
may count from 1, so a number is never taken for a node whose type does not suit that role.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from typing import Any, cast

import numpy as np

from nbgraph.errors import InputError, UnknownNameError, suggest
from nbgraph.graph import Graph, edges_where, with_relations_after
from nbgraph.model import ANY_RELATION, Embedding, learns_relations
from nbgraph.nodes import UNKNOWN, Nodes, column, name_strings, spelt_as
from nbgraph.search.candidates import Types, ends, relation_types
from nbgraph.system.blocks import groups, row_blocks
from nbgraph.system.budget import big_array

_EDGES_AT_ONCE = 1 << 17
TypesOf = Callable[[int], Types]
Key = str | tuple[str, str]  # a name, or a type and a name


def relation_ids(model: Embedding, names: Sequence[str]) -> np.ndarray:
    known = {name: relation for relation, name in enumerate(model.graph.relation_names)}
    for name in dict.fromkeys(names):
        if name not in known:
            if (twin := spelt_as(model.graph.relation_names, [name])[0]) not in known:
                advice = suggest(name, known) if known else " The model has none, so leave it out."
                raise UnknownNameError(f"There is no relation named {name!r}.{advice}")
            known[name] = known[twin]
    return np.array([known[name] for name in names], np.int32)


def find_rows(nodes: Nodes, names: Sequence[str], types: Types, required: bool, by_either: bool = True) -> np.ndarray:
    """Find the rows of names among the nodes of some types. An absent name is an error if `required`, or else UNKNOWN.

    With `by_either`, display names match too. That suits what a person types, but not a file of edges, in which a new
    film with the id 300 must not be taken for the film titled 300.
    """
    allowed = [nodes.type_names[each] for each in types if nodes.type_names]
    if len(allowed) == len(nodes.type_names) > 1 and nodes.shared_name is None:
        allowed = []
    if len(allowed) <= 1:
        rows = (nodes.rows if required else nodes.find)(names, *allowed)
        return nodes.or_by_display_name(rows, names, *allowed) if by_either else rows
    found = np.array([nodes.find(names, type_name) for type_name in allowed])
    matches = (found != UNKNOWN).sum(axis=0)
    if (matches > 1).any():
        name = names[int(matches.argmax())]
        shared = [type_name for type_name in allowed if nodes.has((type_name, name))]
        raise UnknownNameError(
            f"{name!r} names a node of more than one type ({', '.join(shared)}). Give the relation, head a file's "
            f"columns by the types, or say which: --name-type {shared[0]}, or ({shared[0]!r}, {name!r}) in Python."
        )
    rows = nodes.or_by_display_name(found.max(axis=0), names, *allowed) if by_either else found.max(axis=0)
    if required and (rows == UNKNOWN).any():
        raise UnknownNameError(f"There is no {' or '.join(allowed)} named {names[int(rows.argmin())]!r}.")
    return rows


def in_rows_of(model: Embedding, graph: Graph) -> Graph:
    """Renumber a graph's edges by the model's nodes and relations.

    A node that the model lacks becomes UNKNOWN, and a relation that it lacks is numbered after its own.
    """
    graph = with_relations_after(model.graph.relation_names, graph)
    of_sources, of_targets = _types_to_search(model)
    sources, targets = (big_array((graph.edge_count,), np.int32) for _ in range(2))
    for part in row_blocks(sources, _EDGES_AT_ONCE):
        typing = np.full(len(sources[part]), ANY_RELATION)
        if (relations := graph.relations) is not None:
            typing = np.where(relations[part] < len(model.graph.relation_names), relations[part], ANY_RELATION)
        sources[part] = _matching_rows(model.nodes, graph.nodes, graph.sources[part], of_sources, typing)
        targets[part] = _matching_rows(model.nodes, graph.nodes, graph.targets[part], of_targets, typing)
        rows = sources[part], targets[part]
        for end, own, type_id in () if _has_our_types(model.nodes, graph.nodes) else _misfits(model, rows, typing):
            names = graph.nodes.names.some((graph.sources, graph.targets)[end][part][own])
            numbers = [at for at, name in enumerate(names) if name.isdecimal()]
            rows[end][own[numbers]] = model.nodes.find([names[at] for at in numbers], model.nodes.type_names[type_id])
    return Graph(model.nodes, sources, targets, None, graph.relations, graph.relation_names, model.graph.directed)


def is_seen(model: Embedding, graph: Graph, part: slice) -> np.ndarray:
    """Return a mask of the edges, as `in_rows_of` numbers them, whose nodes and relation the model all knows."""
    seen = (graph.sources[part] != UNKNOWN) & (graph.targets[part] != UNKNOWN)
    if learns_relations(model):
        seen &= np.asarray(graph.relations)[part] < len(model.graph.relation_names)
    return seen


def seen_part(model: Embedding, graph: Graph) -> Graph:
    """Return the edges for which `is_seen` holds."""
    if graph is model.graph or not graph.edge_count:
        return graph  # it may be too large to copy
    return edges_where(graph, lambda part: is_seen(model, graph, part))


def strangers_edges(as_read: Sequence[Graph], renumbered: Sequence[Graph]) -> dict[tuple[str, str], set[int]]:
    """Collect the edges between a name that the model lacks and a node that it has, given graphs before and after
    `in_rows_of`. Returns those nodes' rows, by their end ("target" or "source") and the name at the other end.
    """
    found = defaultdict(set)
    for read, graph in zip(as_read, renumbered, strict=False):
        for side in "target", "source":
            anchors, others = ends(graph, side)
            chosen = np.flatnonzero((anchors == UNKNOWN) & (others != UNKNOWN))
            names = read.nodes.names.some(ends(read, side)[0][chosen])
            for name, row in zip(names, others[chosen].tolist(), strict=True):
                for listed in [side] if graph.directed else ["target", "source"]:
                    found[listed, name].add(row)
    return found


def _types_to_search(model: Embedding, are_numbers: bool = False) -> tuple[TypesOf, TypesOf]:
    """Return two functions from a relation to the node types in which to look up its sources and its targets. If edges
    join several pairs of types and names are unique, both give all types, since an edge may be reversed or ill-typed.
    Edges whose names all `are_numbers` are taken to join users and items, if the graph has such.
    """
    kinds = relation_types(model)
    if are_numbers and kinds.only_sources:
        main = cache(lambda relation: kinds.main_pair(kinds.pairs(relation)))
        return lambda relation: main(relation)[:1], lambda relation: main(relation)[1:]
    if len(kinds.pairs(ANY_RELATION)) > 1 and model.nodes.shared_name is None:
        every = tuple(range(len(model.nodes.type_names)))
        return lambda _: every, lambda _: every
    return kinds.sources, kinds.targets


def _misfits(
    model: Embedding, rows: Sequence[np.ndarray], relations: np.ndarray
) -> Iterator[tuple[int, np.ndarray, int]]:
    """Find the edges whose relation never joins their ends' types. `rows` are the edges' sources and their targets.

    Yields an end (0 or 1), the edges at which that end is not of the relation's main type, and that type.
    """
    kinds, count = relation_types(model), len(model.nodes.type_names)
    for own in groups(relations) if len(kinds.pairs(ANY_RELATION)) > 1 else ():
        main = kinds.main_pair(pairs := kinds.pairs(int(relations[own[0]])))
        found = [end[own] for end in rows]
        types = [np.where(found[end] < 0, main[end], model.nodes.types_of(found[end].clip(0))) for end in (0, 1)]
        fit = np.isin(types[0] * count + types[1], [source * count + target for source, target in pairs])
        yield from ((end, own[~fit & (types[end] != main[end])], main[end]) for end in (0, 1))


def _has_our_types(ours: Nodes, theirs: Nodes) -> bool:
    return theirs.type_ids is not None and set(theirs.type_names) <= set(ours.type_names)


def _matching_rows(ours: Nodes, theirs: Nodes, rows: np.ndarray, types: TypesOf, ids: np.ndarray) -> np.ndarray:
    """Map `rows` from `theirs` to `ours` by name: in the node's own type, or else in `types(relation id)`."""
    if _has_our_types(ours, theirs):
        types, ids = lambda kind: (ours.type_id(theirs.type_names[kind]),), theirs.types_of(rows)
    found = np.empty(len(rows), np.int32)
    for chosen in groups(ids * (ours.type_ids is not None)):
        distinct, positions = np.unique(rows[chosen], return_inverse=True)
        names = theirs.names.take(distinct).tolist()
        found[chosen] = find_rows(ours, names, types(int(ids[chosen[0]])), required=False, by_either=False)[positions]
    return found


def edges_named(model: Embedding, sources: Any, targets: Any, relations: Any, any_relation: bool = False) -> Graph:
    """Make edges in the model's rows from arrays of names. In place of an array, one name serves for every edge."""
    by_relation = learns_relations(model) and not any_relation
    if relations is None and by_relation and len(model.graph.relation_names) > 1:
        example = model.graph.relation_names[0]
        raise InputError(f"This model scores an edge by its relation. Pass relations, such as {example!r}.")
    given = {"sources": _listed(model, sources, "sources"), "targets": _listed(model, targets, "targets")}
    ids = np.array([0 if by_relation else ANY_RELATION])
    if relations is not None:
        given["relations"] = column(relations if np.ndim(relations) else [relations], "relations")
        ids = relation_ids(model, name_strings(given["relations"], "relations"))
    counts = {len(values) for values in given.values()} - {1}
    if len(counts) > 1:
        lengths = ", ".join(f"{len(values):,} {label}" for label, values in given.items())
        raise InputError(f"The arrays must be equally long, or single names, but there are {lengths}.")
    ids = np.broadcast_to(ids, counts.pop() if counts else 1)
    labels = "sources", "targets"
    may_be_shared = len(model.nodes.type_names) > 2 and model.nodes.shared_name is not None
    are_numbers = may_be_shared and all(str(name).isdecimal() for label in labels for name in given[label])
    by_end = zip(labels, _types_to_search(model, are_numbers), strict=True)
    rows = [_named_rows(model.nodes, given[label], label, types, ids) for label, types in by_end]
    for end, own, type_id in _misfits(model, rows, ids):
        names = list(map(str, np.broadcast_to(given[labels[end]], len(ids))[own]))
        numbers = [at for at, name in enumerate(names) if name.isdecimal()]
        rows[end][own[numbers]] = find_rows(model.nodes, [names[at] for at in numbers], (type_id,), required=True)
    return Graph(model.nodes, rows[0], rows[1], None, ids, model.graph.relation_names)


def _listed(model: Embedding, names: Any, label: str) -> np.ndarray:
    if model.nodes.type_ids is not None:
        pairs = [names] if _is_pair(names) and names[0] in model.nodes.type_names else names
        if isinstance(pairs, list) and pairs and all(map(_is_pair, pairs)):
            return np.fromiter(pairs, object)
    return column(names if isinstance(names, list) or np.ndim(names) else [names], label)


def _is_pair(value: Any) -> bool:
    return isinstance(value, tuple) and len(value) == 2


def _named_rows(nodes: Nodes, given: np.ndarray, label: str, types: TypesOf, relations: np.ndarray) -> np.ndarray:
    if nodes.type_ids is not None and len(given) and _is_pair(given[0]):
        return np.broadcast_to([nodes.row(pair) for pair in given], len(relations)).copy()
    names = np.broadcast_to(np.array(name_strings(given, label), object), len(relations))
    rows = np.empty(len(relations), np.int32)
    for chosen in groups(relations * (nodes.type_ids is not None)):
        rows[chosen] = find_rows(nodes, names[chosen].tolist(), types(int(relations[chosen[0]])), required=True)
    return rows


def is_many(nodes: Nodes, given: Any) -> bool:
    """Say whether an argument is a collection of nodes. A tuple may be one node: (type, name), or a NetworkX name."""
    if not isinstance(given, tuple):
        return isinstance(given, Iterable) and not isinstance(given, str | bytes) and getattr(given, "ndim", 1) > 0
    if nodes.type_ids is None or len(given) != 2:
        return not nodes.has(given)
    return _is_pair(given[0]) or (given[0] not in nodes.type_names and nodes.has(given[0]))


def keys_in(nodes: Nodes, given: Any, label: str) -> list[Key]:
    """Return the nodes that an argument names, one or many, as a list. `label` names the argument in errors."""
    is_typed = nodes.type_ids is not None
    if not is_many(nodes, given):
        return [(given[0], str(given[1])) if is_typed and _is_pair(given) else str(given)]
    values = given if hasattr(given, "dtype") else list(given)
    if isinstance(values, list) and any(isinstance(value, tuple) for value in values):
        return [key for value in values for key in keys_in(nodes, value, label)]
    return list(name_strings(column(values, label), label))


def numbers_as(type_name: str, keys: Sequence[Key]) -> list[Key]:
    """Give this type to each key that is only a number."""
    return [(type_name, key) if isinstance(key, str) and key.isdecimal() else key for key in keys]


def find_keys(nodes: Nodes, keys: Sequence[Key], types: Types, required: bool) -> np.ndarray:
    """Find the rows of names, as `find_rows` does. A (type, name) pair is looked up in its own type, not in `types`."""
    pairs = {at: key for at, key in enumerate(keys) if isinstance(key, tuple)}
    if not pairs:
        return find_rows(nodes, cast(Sequence[str], keys), types, required)
    rows = np.empty(len(keys), np.int32)
    by_type = np.array([nodes.type_id(key[0]) if isinstance(key, tuple) else -1 for key in keys])
    for chosen in groups(by_type):
        names, own = [pairs[at][1] if at in pairs else str(keys[at]) for at in chosen.tolist()], int(by_type[chosen[0]])
        rows[chosen] = find_rows(nodes, names, types if own < 0 else (own,), required)
    return rows
