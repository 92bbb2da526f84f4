"""Which types of node each relation joins. Untyped nodes are all of type 0.

Which nodes may end an edge: those of the right type, less those that are known to end it.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from nbgraph.graph import Graph
from nbgraph.model import ANY_RELATION, Embedding, learns_relations
from nbgraph.nodes import feature_type
from nbgraph.search.scorer import Scorer
from nbgraph.system.blocks import Spans, gather, groups, paced, positions_in, spanned
from nbgraph.system.budget import affordable

Types = tuple[int, ...]  # ascending

_BYTES_A_KNOWN_END = 24  # while they are being sorted
_KNOWN_SHARE = 1 / 8  # of the budget
_FEWEST_KNOWN = 1 << 20


class Kinds:
    """The kinds of edge in a model. Where neither its config nor its edges tell, any two ordinary types will do."""

    def __init__(self, model: Embedding) -> None:
        entities, self._directed = model.options.get("entities", {}), model.graph.directed
        features = {feature_type(name) for name, entity in entities.items() if entity.get("featurized")}
        self._ordinary = tuple(at for at, name in enumerate(model.nodes.type_names or [""]) if name not in features)
        self._pairs: dict[int, set[tuple[int, int]]] = defaultdict(set)
        for relation, source, target in _joined(model) if model.nodes.type_names else ():
            self._pairs[relation].add((source, target))
            self._pairs[ANY_RELATION].add((source, target))
        self._reaches: dict[tuple[int, str, bool], Mapping[int, Types]] = {}

    def reach(self, relation: int, side: str, as_given: bool = False) -> Mapping[int, Types]:
        """Return the candidates' types by the anchor's. An undirected edge leads both ways, unless `as_given`."""
        key = relation if relation in self._pairs else ANY_RELATION - 1, side, as_given or self._directed
        if key not in self._reaches:
            reach = defaultdict(list)
            pairs = {pair if side == "target" else pair[::-1] for pair in self._pairs.get(relation, ())}
            for anchor, candidate in sorted(pairs if key[2] else pairs | {pair[::-1] for pair in pairs}):
                reach[anchor].append(candidate)
            found = {anchor: tuple(types) for anchor, types in reach.items()}
            self._reaches[key] = found or dict.fromkeys(self._ordinary, self._ordinary)
        return self._reaches[key]

    def pairs(self, relation: int) -> list[tuple[int, int]]:
        return [
            (source, target) for source, targets in self.reach(relation, "target", True).items() for target in targets
        ]

    def sources(self, relation: int) -> Types:
        return tuple(self.reach(relation, "target", as_given=True))

    def targets(self, relation: int) -> Types:
        return tuple(self.reach(relation, "source", as_given=True))


_found: WeakKeyDictionary[Embedding, Kinds] = WeakKeyDictionary()


def kinds_of(model: Embedding) -> Kinds:
    """Return a model's kinds, which are found once, since that goes through its edges."""
    return _found.get(model) or _found.setdefault(model, Kinds(model))


def type_ids(model: Embedding, rows: np.ndarray) -> np.ndarray:
    return np.zeros(len(rows), np.int32) if model.nodes.type_ids is None else gather(model.nodes.type_ids, rows)


def are_possible(model: Embedding, sources: np.ndarray, targets: np.ndarray, relations: np.ndarray) -> np.ndarray:
    """Say whether each edge's relation ever joins the types of its ends. Only a model of relations rules any out."""
    count, possible = len(model.nodes.type_names), np.ones(len(sources), bool)
    for own in groups(relations) if count > 1 and learns_relations(model) else ():
        reach = kinds_of(model).reach(int(relations[own[0]]), "target")
        joined = [source * count + target for source, others in reach.items() for target in others]
        possible[own] = np.isin(type_ids(model, sources[own]) * count + type_ids(model, targets[own]), joined)
    return possible


def _joined(model: Embedding) -> Iterator[tuple[int, int, int]]:
    """Yield relations with the types of a source and a target: as the config states them, or else as edges have."""
    graph, table, stated = model.graph, model.options.get("relations", {}), set()
    for relation, name in enumerate(graph.relation_names):
        if table.get(name, {}).keys() >= {"source", "target"}:
            stated.add(relation)
            yield relation, model.nodes.type_id(table[name]["source"]), model.nodes.type_id(table[name]["target"])
    count = len(model.nodes.type_names)
    for part in () if stated and len(stated) == len(graph.relation_names) else paced(graph.sources):
        keys = type_ids(model, graph.sources[part]).astype(np.int64) * count + type_ids(model, graph.targets[part])
        keys += count**2 * (ANY_RELATION if graph.relations is None else graph.relations[part].astype(np.int64))
        for key in np.unique(keys[np.append(True, keys[1:] != keys[:-1])]).tolist():
            if (relation := key // count**2) not in stated:
                yield relation, *divmod(key % count**2, count)


class Queries(NamedTuple):
    """Edges with one end left open."""

    anchors: np.ndarray
    relations: np.ndarray

    def take(self, chosen: np.ndarray | slice) -> "Queries":
        return Queries(self.anchors[chosen], self.relations[chosen])


def ends(graph: Graph, side: str) -> tuple[np.ndarray, np.ndarray]:
    """Return each edge's anchor and candidate."""
    return (graph.sources, graph.targets) if side == "target" else (graph.targets, graph.sources)


def alike(scorer: Scorer, queries: Queries) -> Iterator[tuple[np.ndarray, Types]]:
    """Yield the positions of queries that can share a matrix product, and their candidates' types."""
    kinds, count = kinds_of(scorer.model), len(scorer.model.nodes.type_names) or 1
    keys = queries.relations.astype(np.int64) * count + type_ids(scorer.model, queries.anchors)
    keys, places = np.unique(keys, return_inverse=True)
    shared = [(kinds.reach(key // count, scorer.side).get(key % count, ()), key % count) for key in keys.tolist()]
    numbers = {each: number for number, each in enumerate(dict.fromkeys(shared))}
    for own in groups(np.array([numbers[each] for each in shared], int)[places]):
        for chosen in groups(queries.relations[own] * scorer.moves_candidates):
            yield own[chosen], shared[places[own[0]]][0]


def rows_of(model: Embedding, types: Types) -> np.ndarray:
    spans = [model.nodes.type_ranges[each] for each in types]
    return np.concatenate([np.empty(0, int), *(np.arange(span.start, span.stop) for span in spans)])


class KnownEnds:
    """The nodes that some graphs, in the model's rows, join to each of some queries; or given None, to any query.

    A model that learns relations knows an edge under its own relation only, unless under `any_relation`.
    """

    def __init__(
        self, model: Embedding, graphs: Sequence[Graph], queries: Queries | None, side: str, any_relation: bool = False
    ) -> None:
        self._node_count = len(model.nodes)
        self._relation_count = len(model.graph.relation_names) * (learns_relations(model) and not any_relation)
        sides = [side] if model.graph.directed else ["target", "source"]
        self._asked = np.full(self._node_count, queries is None)
        if queries is not None:
            self._keys = np.unique(self._key(*queries))
            self._asked[queries.anchors] = True
        elif self._relation_count:
            keys = (keys for graph in graphs for each in sides for keys, _ in self._edges_in(graph, each))
            self._keys = _distinct(np.concatenate([np.zeros(1, np.int64), *keys]))
        else:
            self._keys = np.arange(self._node_count)
        found = (pairs for graph in graphs for each in sides for pairs in self._pairs_in(graph, each))
        self._pairs = _distinct(np.concatenate([np.empty(0, np.int64), *found]))

    def spans(self, queries: Queries) -> Spans:
        """Return each query's known ends, ascending."""
        slots = self._keys[:-1].searchsorted(keys := self._key(*queries))
        return Spans(self._by_key.bounds[slots] * (self._keys[slots] == keys)[:, None], self._by_key.nodes)

    @cached_property
    def _by_key(self) -> Spans:
        offsets = np.searchsorted(self._pairs, np.arange(len(self._keys) + 1) * self._node_count)
        others = np.remainder(self._pairs, self._node_count, out=np.empty(len(self._pairs), np.int32), casting="unsafe")
        return Spans.between(offsets, others)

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

    def _edges_in(self, graph: Graph, side: str) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield the keys and the other ends of the edges of the anchors that are asked about."""
        anchors, others = ends(graph, side)
        for part in paced(anchors):
            edges = part.start + np.flatnonzero(self._asked[anchors[part]])
            keys = self._key(anchors[edges], edges * 0 if graph.relations is None else graph.relations[edges])
            yield keys, others[edges]

    def _pairs_in(self, graph: Graph, side: str) -> Iterator[np.ndarray]:
        for keys, others in self._edges_in(graph, side):
            present, slots = positions_in(self._keys, keys)
            yield slots * self._node_count + others[present]


class KnownLoad:
    """Parts queries so that the KnownEnds of each part fit the budget. Each part costs a pass over the graphs."""

    def __init__(self, model: Embedding, graphs: Sequence[Graph], side: str) -> None:
        self._most = max(_FEWEST_KNOWN, _KNOWN_SHARE * affordable() / _BYTES_A_KNOWN_END)
        columns = [column for graph in graphs for column in ends(graph, side)[: 1 if model.graph.directed else 2]]
        self._degrees = None
        self.ends = sum(map(len, columns))
        if self.ends > self._most:
            self._degrees = np.zeros(len(model.nodes), np.int64)
            for column in columns:
                for part in paced(column):
                    np.add.at(self._degrees, column[part], 1)

    @property
    def all_fit(self) -> bool:
        return self._degrees is None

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
