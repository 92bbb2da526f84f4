"""Which nodes may end an edge: those of the right type, less those that are known to end it."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from nbgraph.evaluation.scoring import Scorer
from nbgraph.graph import Graph
from nbgraph.model import ANY_RELATION, Embedding, learns_relations
from nbgraph.nodes import feature_type
from nbgraph.system.blocks import gather, groups, paced, positions_in, spanned
from nbgraph.system.budget import allowed as allowed_bytes

_BYTES_A_KNOWN_END = 24  # while they are being sorted
_KNOWN_SHARE = 1 / 8  # of the budget
_FEWEST_KNOWN = 1 << 20


class Queries(NamedTuple):
    """Edges with one end left open."""

    anchors: np.ndarray
    relations: np.ndarray

    def take(self, chosen: np.ndarray | slice) -> "Queries":
        return Queries(self.anchors[chosen], self.relations[chosen])


def ends(graph: Graph, side: str) -> tuple[np.ndarray, np.ndarray]:
    """Return each edge's anchor and candidate."""
    return (graph.sources, graph.targets) if side == "target" else (graph.targets, graph.sources)


def type_ids(model: Embedding, rows: np.ndarray) -> np.ndarray:
    return np.zeros(len(rows), np.int32) if model.nodes.type_ids is None else gather(model.nodes.type_ids, rows)


def joined_types(model: Embedding) -> np.ndarray:
    """Say whether [relation, source type, target type] is a kind of edge. The last entry is for ANY_RELATION."""
    graph, type_names = model.graph, model.nodes.type_names
    joined = np.full((len(graph.relation_names) + 1, *[len(type_names) or 1] * 2), not type_names)
    if not type_names:
        return joined
    table = model.options.get("relations", {})
    stated = [table.get(name, {}).keys() >= {"source", "target"} for name in graph.relation_names]
    for part in () if stated and all(stated) else paced(graph.sources):
        relations = ANY_RELATION if graph.relations is None else graph.relations[part]
        joined[relations, type_ids(model, graph.sources[part]), type_ids(model, graph.targets[part])] = True
    for relation in np.flatnonzero(stated):
        relation_table = table[graph.relation_names[relation]]
        source, target = (model.nodes.type_id(relation_table[end]) for end in ("source", "target"))
        joined[relation] = False
        joined[relation, source, target] = True
    joined[ANY_RELATION] = joined.any(axis=0)
    entities = model.options.get("entities", {})
    features = [feature_type(name) for name, entity in entities.items() if entity.get("featurized")]
    ordinary = ~np.isin(type_names, features)
    joined[~joined.any(axis=(1, 2))] = np.outer(ordinary, ordinary)  # where nothing tells, any type may do
    return joined


def allowed_types(model: Embedding, side: str) -> np.ndarray:
    """Say whether [relation, anchor's type, candidate's type] is a kind of edge."""
    joined = joined_types(model)
    turned = joined.transpose(0, 2, 1)
    return (joined if side == "target" else turned) if model.graph.directed else joined | turned


def by_candidates(scorer: Scorer, queries: Queries, allowed: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield the positions of queries that can share a matrix product, and the ascending rows of their candidates."""
    model = scorer.model
    type_sets, set_ids = np.unique(allowed.reshape(-1, allowed.shape[2]), axis=0, return_inverse=True)
    set_ids = set_ids.reshape(allowed.shape[:2])[queries.relations, type_ids(model, queries.anchors)]
    for of_set in groups(set_ids):
        types = model.nodes.type_ids
        wanted = type_sets[set_ids[of_set[0]]]
        rows = np.arange(len(model.nodes) * wanted[0]) if types is None else np.flatnonzero(wanted[types])
        for chosen in groups(queries.relations[of_set] * scorer.moves_candidates):
            yield of_set[chosen], rows


class KnownEnds:
    """The nodes that some graphs, in the model's rows, join to each of some queries."""

    def __init__(self, model: Embedding, graphs: Sequence[Graph], queries: Queries, side: str) -> None:
        self._node_count = len(model.nodes)
        self._relation_count = len(model.graph.relation_names) * learns_relations(model)
        self._keys = np.unique(self._key(queries.anchors, queries.relations))
        self._asked = np.zeros(self._node_count, bool)
        self._asked[queries.anchors] = True
        sides = [side] if model.graph.directed else ["target", "source"]
        found = (pairs for graph in graphs for each in sides for pairs in self._pairs_in(graph, each))
        self._pairs = _distinct(np.concatenate([np.empty(0, np.int64), *found]))

    def among(self, queries: Queries, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return where the known edges lie, once each, in the matrix of these queries by these ascending rows."""
        bases = np.searchsorted(self._keys, self._key(*queries)) * self._node_count
        starts, stops = (np.searchsorted(self._pairs, bases + row) for row in (rows[0], rows[-1] + 1))
        lines, places = spanned(starts, stops)
        present, columns = positions_in(rows, self._pairs[places] - bases[lines])
        return lines[present], columns

    def has(self, queries: Queries, candidates: np.ndarray) -> np.ndarray:
        """Say whether each query's own candidate is known."""
        return np.isin(np.searchsorted(self._keys, self._key(*queries)) * self._node_count + candidates, self._pairs)

    def _key(self, anchors: np.ndarray, relations: np.ndarray) -> np.ndarray:
        wide = anchors.astype(np.int64)
        return wide * self._relation_count + relations if self._relation_count else wide

    def _pairs_in(self, graph: Graph, side: str) -> Iterator[np.ndarray]:
        anchors, others = ends(graph, side)
        for part in paced(anchors):
            edges = part.start + np.flatnonzero(self._asked[anchors[part]])
            keys = self._key(anchors[edges], edges * 0 if graph.relations is None else graph.relations[edges])
            present, slots = positions_in(self._keys, keys)
            yield slots * self._node_count + others[edges[present]]


class KnownLoad:
    """Parts queries so that the KnownEnds of each part fit the budget. Each part costs a pass over the graphs."""

    def __init__(self, model: Embedding, graphs: Sequence[Graph], side: str) -> None:
        self._most = max(_FEWEST_KNOWN, _KNOWN_SHARE * allowed_bytes() / _BYTES_A_KNOWN_END)
        columns = [column for graph in graphs for column in ends(graph, side)[: 1 if model.graph.directed else 2]]
        self._degrees = None
        if sum(map(len, columns)) > self._most:
            self._degrees = np.zeros(len(model.nodes), np.int64)
            for column in columns:
                for part in paced(column):
                    np.add.at(self._degrees, column[part], 1)

    def parts(self, anchors: np.ndarray) -> list[np.ndarray]:
        """Split the positions among the anchors into parts. The lowest anchors are in the first part."""
        if self._degrees is None:
            return [np.arange(len(anchors))]
        distinct, places = np.unique(anchors, return_inverse=True)
        return list(groups((np.cumsum(self._degrees[distinct]) // self._most)[places]))


def _distinct(values: np.ndarray) -> np.ndarray:
    """Return the distinct values, sorting in place: np.unique takes several times the memory."""
    values.sort()
    return values[np.append(True, values[1:] != values[:-1])[: len(values)]]
