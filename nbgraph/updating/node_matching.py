"""Matches the nodes of new edges with a model's: gives them the model's types, and finds their rows."""

from dataclasses import replace

import numpy as np

from nbgraph.errors import InputError
from nbgraph.graph import Graph, each_changed, renumbered, split_by_type, with_relations_after
from nbgraph.model import ANY_RELATION, Embedding
from nbgraph.nodes import POINTED, UNKNOWN, Names, Nodes, spelt_as
from nbgraph.search.candidates import relation_types
from nbgraph.system.blocks import gather
from nbgraph.system.budget import check_resident

_FACTORS = np.random.default_rng(0).integers(2**64, size=256, dtype=np.uint64)  # by a byte's place in its name


def matching_rows(old: Nodes, new: Nodes) -> np.ndarray:
    """Return, for each new node, the row of the old one with its name and type, or UNKNOWN. Names are hashed as arrays,
    which is much faster for a whole graph than making a Python string of each.
    """
    check_resident({"the index of names": 24 * len(old) + 4 * len(new)})
    hashes = np.empty(len(old), np.uint64)
    for part in old.names.parts():
        hashes[part] = _hashes(old.names, part, _types(old, part))
    order = np.argsort(hashes).astype(np.int32)
    hashes = hashes[order]
    numbers = [old.type_names.index(name) if name in old.type_names else UNKNOWN for name in new.type_names] or [0]
    rows = np.full(len(new), UNKNOWN, np.int32)
    for part in new.names.parts():
        types = np.array(numbers)[_types(new, part)]
        wanted = _hashes(new.names, part, types)
        waiting = np.argsort(wanted)  # searching in order stays in the cache
        places = np.searchsorted(hashes, wanted[waiting])
        while len(waiting):  # more than once only where two names share a hash
            hit = (places < len(old)) & (hashes[places.clip(max=len(old) - 1)] == wanted[waiting])
            waiting, places = waiting[hit], places[hit]
            found = order[places]
            alike = _are_equal(old.names.take(found), new.names.take(part.start + waiting))
            alike &= types[waiting] == (0 if old.type_ids is None else gather(old.type_ids, found))
            rows[part][waiting[alike]] = found[alike]
            waiting, places = waiting[~alike], places[~alike] + 1
    return old.or_by_other_spelling(rows, new)


def with_model_spellings(old: Graph, graph: Graph) -> Graph:
    """Where a model has 7.0 and some files have 7, join the nodes, and the relations, that are one in the model."""
    if (names := spelt_as(old.relation_names, graph.relation_names)) != graph.relation_names:
        graph = each_changed(graph, lambda edges: with_relations_after((), replace(edges, relation_names=names)))
    if graph.features or not old.nodes.has_like(POINTED):
        return graph
    rows = matching_rows(old.nodes, graph.nodes)
    exact = np.flatnonzero((rows != UNKNOWN) & _are_equal(old.nodes.names.take(rows.clip(0)), graph.nodes.names))
    exact_rows = np.full(old.node_count + 1, UNKNOWN)  # UNKNOWN picks the spare last one
    exact_rows[rows[exact]] = exact
    meant = np.where(exact_rows[rows] == UNKNOWN, np.arange(len(rows)), exact_rows[rows])
    kept, places = np.unique(meant, return_inverse=True)
    if len(kept) == len(rows):
        return graph
    return replace(each_changed(graph, lambda edges: renumbered(edges, places)), nodes=graph.nodes.take(kept))


def _types(nodes: Nodes, part: slice) -> np.ndarray:
    return np.zeros(len(range(len(nodes))[part]), np.int32) if nodes.type_ids is None else nodes.type_ids[part]


def _hashes(names: Names, part: slice, types: np.ndarray) -> np.ndarray:
    offsets = names.offsets[part.start : part.stop + 1]
    places = np.arange(offsets[0], offsets[-1]) - np.repeat(offsets[:-1], np.diff(offsets))
    terms = _FACTORS[places & 255] * (names.data[offsets[0] : offsets[-1]] + np.uint64(1))
    terms *= (places >> 8 << 1 | 1).astype(np.uint64)
    return np.diff(np.cumsum(np.append(np.uint64(0), terms))[offsets - offsets[0]]) + types.astype(np.uint64)


def _are_equal(these: Names, those: Names) -> np.ndarray:
    lengths, others = np.diff(these.offsets), np.diff(those.offsets)
    alike = lengths == others
    differ = these.data[np.repeat(alike, lengths)] != those.data[np.repeat(alike, others)]
    alike[np.repeat(np.flatnonzero(alike), lengths[alike])[differ]] = False
    return alike


def with_model_types(model: Embedding, edges: Graph) -> Graph:
    """Give the edges' nodes the model's types: those that the edges name, or else those that the sources and the
    targets of each relation had in training.
    """
    names, theirs = model.nodes.type_names, edges.nodes
    if not names:
        if theirs.type_ids is not None:
            raise InputError("These nodes have types, and the model's have none. Read them with --no-bipartite.")
        return edges
    if theirs.type_ids is not None and set(theirs.type_names) <= set(names):
        numbers = np.array([names.index(name) for name in theirs.type_names], np.int32)
        return replace(edges, nodes=replace(theirs, type_ids=numbers[theirs.type_ids], type_names=names))
    if set(theirs.type_names) & set(names):
        raise _type_error(model, f"these edges have {', '.join(theirs.type_names)}")
    if theirs.type_ids is not None:  # two of its types may be one of the model's
        firsts, rows = np.unique(np.array(theirs.names.tolist(), object), return_index=True, return_inverse=True)[1:]
        order = np.argsort(firsts)
        nodes = replace(theirs.take(firsts[order]), type_ids=None, type_names=())
        edges = renumbered(replace(edges, nodes=nodes), np.argsort(order).astype(np.int32)[rows])
    known = {name: relation for relation, name in enumerate(model.graph.relation_names)}
    relations = [known.get(name, ANY_RELATION) for name in edges.relation_names] or [ANY_RELATION]
    allowed = [relation_types(model).pairs(relation) for relation in relations]
    if all(len(pairs) == 1 for pairs in allowed):
        return split_by_type(edges, names, np.array([pairs[0] for pairs in allowed]))
    return split_by_type(replace(edges, unused=None), names, *_by_known_ends(model, edges, allowed))


def _by_known_ends(
    model: Embedding, edges: Graph, allowed: list[list[tuple[int, int]]]
) -> tuple[np.ndarray, np.ndarray]:
    """Infer each edge's pair of types from those of its ends that the model knows, where a relation allows several
    pairs. Return the `end_types` and `kinds` that `split_by_type` takes.
    """
    ours, types = model.nodes, np.full(edges.node_count, UNKNOWN)
    if ours.shared_name is None:  # or else a name would not tell its type
        rows = matching_rows(Nodes(ours.names), edges.nodes)
        types[rows != UNKNOWN] = np.asarray(ours.type_ids)[rows[rows != UNKNOWN]]
    relations = np.zeros(edges.edge_count, np.int32) if edges.relations is None else edges.relations
    cases = np.column_stack([relations, types[edges.sources], types[edges.targets]])
    cases, firsts, kinds = np.unique(cases, axis=0, return_index=True, return_inverse=True)
    chosen = []
    for (relation, source, target), edge in zip(cases.tolist(), firsts, strict=True):
        pairs = {*allowed[relation], *([] if model.graph.directed else (pair[::-1] for pair in allowed[relation]))}
        fitting = [(a, b) for a, b in pairs if source in (a, UNKNOWN) and target in (b, UNKNOWN)]
        if UNKNOWN in (source, target) and len(fitting) != 1 and len(allowed[relation]) != 1:
            ends = " to ".join(repr(edges.nodes.names[end[edge]]) for end in (edges.sources, edges.targets))
            raise _type_error(model, f"these edges do not tell which their nodes have, as in that from {ends}")
        if UNKNOWN not in (source, target):
            chosen.append((source, target))
        else:
            chosen.append(fitting[0] if len(fitting) == 1 else allowed[relation][0])
    return np.array(chosen), kinds.ravel()


def _type_error(model: Embedding, fault: str) -> InputError:
    cure = "Give them in the form of the training edges, or with --nodes."
    return InputError(f"The model's nodes have the types {', '.join(model.nodes.type_names)}, and {fault}. {cure}")
