"""The candidates of a query: nodes of the types that its relation joins, except those that a known edge leads to.

Nodes with no types are all of type 0. search/scorer.py defines *anchor* and *side*.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property, partial
from itertools import product
from typing import NamedTuple, Self
from weakref import WeakKeyDictionary

import numpy as np

from nbgraph.graph import Graph, joined_types
from nbgraph.model import ANY_RELATION, Embedding, learns_relations
from nbgraph.nodes import feature_type
from nbgraph.system.blocks import Spans, count_values, groups, joined_ranges, positions_in, row_blocks
from nbgraph.system.budget import affordable

Types = tuple[int, ...]  # ascending

_BYTES_A_KNOWN_END = 24  # while they are being sorted
_KNOWN_SHARE = 1 / 8  # of the budget
_FEWEST_KNOWN = 1 << 20
_QUICKLY_SORTED = 1 << 22  # edge ends. With more, the index of all nodes is built only from the second query on


class RelationTypes:
    """The pairs of node types that each relation joins, according to the model's config or else to its edges.

    If neither says, a relation may join any two types, except those that hold the features of featurized nodes.
    """

    def __init__(self, model: Embedding) -> None:
        entities, self._directed = model.options.get("entities", {}), model.graph.directed
        features = {feature_type(name) for name, entity in entities.items() if entity.get("featurized")}
        self._ordinary = tuple(at for at, name in enumerate(model.nodes.type_names or [""]) if name not in features)
        self._pairs: dict[int, set[tuple[int, int]]] = defaultdict(set)
        for relation, source, target in _joined(model) if model.nodes.type_names else ():
            self._pairs[relation].add((source, target))
            self._pairs[ANY_RELATION].add((source, target))
        self._reaches: dict[tuple[int, str, bool], Mapping[int, Types]] = {}
        self._graph, pairs = model.graph, self.pairs(ANY_RELATION)
        self.only_sources = {source for source, _ in pairs} - {target for source, target in pairs if source != target}

    def reach(self, relation: int, side: str, as_given: bool = False) -> Mapping[int, Types]:
        """Map each type of anchor to its candidates' types. An undirected edge counts both ways unless `as_given`."""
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
        """Return the (source type, target type) pairs of a relation."""
        reach = self.reach(relation, "target", as_given=True)
        return [(source, target) for source, targets in reach.items() for target in targets]

    def main_pair(self, pairs: Sequence[tuple[int, int]]) -> tuple[int, int]:
        """Choose the users and items among some (source type, target type) pairs, which may also hold genres or tags.

        It is the pair with most edges, of those whose sources no other type leads to, if there are any such.
        """
        pairs = [pair for pair in pairs if pair[0] in self.only_sources] or pairs
        return pairs[0] if len(pairs) == 1 else max(pairs, key=self._edge_counts.__getitem__)

    @cached_property
    def _edge_counts(self) -> Counter[tuple[int, int]]:
        graph, counts, width = self._graph, Counter[tuple[int, int]](), len(self._graph.nodes.type_names)
        for part in row_blocks(graph.sources):
            sources, targets = (graph.nodes.types_of(end[part]) for end in ends(graph, "target"))
            keys, sizes = np.unique(sources.astype(np.int64) * width + targets, return_counts=True)
            counts.update({divmod(key, width): size for key, size in zip(keys.tolist(), sizes.tolist(), strict=True)})
        return counts

    def sources(self, relation: int) -> Types:
        return tuple(self.reach(relation, "target", as_given=True))

    def targets(self, relation: int) -> Types:
        return tuple(self.reach(relation, "source", as_given=True))


_found: WeakKeyDictionary[Embedding, RelationTypes] = WeakKeyDictionary()


def relation_types(model: Embedding) -> RelationTypes:
    """Return the types that a model's relations join. They are cached, since finding them reads all its edges."""
    return _found.get(model) or _found.setdefault(model, RelationTypes(model))


def are_possible(model: Embedding, sources: np.ndarray, targets: np.ndarray, relations: np.ndarray) -> np.ndarray:
    """Say whether each edge's relation ever joins the types of its ends. Only a model of relations rules any out."""
    count, possible = len(model.nodes.type_names), np.ones(len(sources), bool)
    for own in groups(relations) if count > 1 and learns_relations(model) else ():
        reach = relation_types(model).reach(int(relations[own[0]]), "target")
        joined = [source * count + target for source, others in reach.items() for target in others]
        possible[own] = np.isin(model.nodes.types_of(sources[own]) * count + model.nodes.types_of(targets[own]), joined)
    return possible


def _joined(model: Embedding) -> Iterator[tuple[int, int, int]]:
    """Yield (relation, source type, target type): from the config where it states them, or else from the edges."""
    graph, table, stated = model.graph, model.options.get("relations", {}), set()
    for relation, name in enumerate(graph.relation_names):
        if table.get(name, {}).keys() >= {"source", "target"}:
            stated.add(relation)
            yield relation, model.nodes.type_id(table[name]["source"]), model.nodes.type_id(table[name]["target"])
    if not stated or len(stated) < len(graph.relation_names):
        yield from (triple for triple in joined_types(graph) if triple[0] not in stated)


class Queries(NamedTuple):
    """Edges with one end unknown: the row of each known end, which is the anchor, and the relation."""

    anchors: np.ndarray
    relations: np.ndarray

    def take(self, chosen: np.ndarray | slice) -> "Queries":
        return Queries(self.anchors[chosen], self.relations[chosen])


class Visitors(NamedTuple):
    """Query nodes that come with edges that the model lacks. `Queries.anchors` then give only a type."""

    vectors: np.ndarray
    histories: Spans  # all the nodes that each has an edge to, ascending
    sessions: Spans  # those that came with the query, oldest first and with any repeats
    rows: np.ndarray  # of those that the model has; UNKNOWN for the others

    def take(self, lines: np.ndarray | slice) -> "Visitors":
        return Visitors(self.vectors[lines], self.histories.take(lines), self.sessions.take(lines), self.rows[lines])


def ends(graph: Graph, side: str) -> tuple[np.ndarray, np.ndarray]:
    """Return the edges' ends as (anchors, candidates), where the candidates are the ends that `side` names."""
    return (graph.sources, graph.targets) if side == "target" else (graph.targets, graph.sources)


def rows_of(model: Embedding, types: Types) -> np.ndarray:
    """Return the rows of all nodes of these types."""
    spans = [model.nodes.type_ranges[each] for each in types]
    return np.concatenate([np.empty(0, int), *(np.arange(span.start, span.stop) for span in spans)])


class PairIndex(NamedTuple):
    """A sorted set of (row, node) pairs, perhaps with a value for each: a sparse matrix with a column for each node."""

    keys: np.ndarray  # ascending: the row times `width`, plus the node. A last key, above all others, ends each search
    width: int
    values: np.ndarray

    @classmethod
    def of(cls, keys: np.ndarray, width: int, values: np.ndarray | None = None) -> Self:
        """Index keys that are in any order. With values they must be distinct."""
        keys = np.append(keys, np.iinfo(np.int64).max)
        if values is None:
            return cls(_distinct(keys), width, np.empty(0, np.float32))
        order = np.argsort(keys, kind="stable")
        return cls(keys[order], width, np.append(values, np.zeros(1, values.dtype))[order])

    def find(self, rows: np.ndarray, nodes: np.ndarray) -> np.ndarray:
        """Return the position of each pair among the keys, or -1 if it is absent."""
        keys = rows.astype(np.int64) * self.width + nodes
        places = np.searchsorted(self.keys, keys)
        return np.where(self.keys[places] == keys, places, -1)

    def values_at(self, rows: np.ndarray, nodes: np.ndarray) -> np.ndarray:
        """Return the value of each pair, or 0 if it is absent."""
        return self.values[self.find(rows, nodes)]

    def within(self, rows: np.ndarray, nodes: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Find the pairs in the submatrix of some rows by some ascending nodes. Returns each pair's row and column in
        that submatrix, and its position among the keys.
        """
        bases = rows.astype(np.int64) * self.width
        owners, places = joined_ranges(
            *(np.searchsorted(self.keys, bases + node) for node in (nodes[0], nodes[-1] + 1))
        )
        present, columns = positions_in(nodes, self.keys[places] - bases[owners])
        return owners[present], columns, places[present]


class KnownEnds:
    """An index of the nodes that known edges join to each query's anchor, for the anchors in the mask `asked`.

    In a model that learns relations, an edge is known under its own relation only, unless `any_relation`.
    """

    def __init__(
        self, model: Embedding, graphs: Sequence[Graph], asked: np.ndarray, side: str, any_relation: bool
    ) -> None:
        self._relation_count = len(model.graph.relation_names) * (learns_relations(model) and not any_relation)

        def edges() -> Iterator[tuple[Queries, np.ndarray]]:
            for graph, each in product(graphs, [side] if model.graph.directed else ["target", "source"]):
                anchors, others = ends(graph, each)
                for part in row_blocks(anchors):
                    own = part.start + np.flatnonzero(asked[anchors[part]])
                    yield (
                        Queries(anchors[own], own * 0 if graph.relations is None else graph.relations[own]),
                        others[own],
                    )

        none = np.empty(0, np.int64)
        if self._relation_count:  # number the queries first, since (anchor, relation, node) may not fit 64 bits
            keys = (np.unique(self._key(queries)) for queries, _ in edges())
            self._queries = PairIndex.of(np.concatenate([none, *keys]), self._relation_count)
        keys = (self.rows(queries) * len(asked) + others for queries, others in edges())
        self.pairs = PairIndex.of(np.concatenate([none, *keys]), len(asked))

    def rows(self, queries: Queries) -> np.ndarray:
        """Return each query's row in `pairs`. One that has no known end may get -1, which is an empty row."""
        return self._queries.find(*queries) if self._relation_count else queries.anchors.astype(np.int64)

    def spans(self, queries: Queries) -> Spans:
        """Return each query's known ends, ascending."""
        firsts = (self.rows(queries)[:, None] + (0, 1)) * self.pairs.width
        return Spans(self.pairs.keys.searchsorted(firsts), self._nodes)

    @cached_property
    def _nodes(self) -> np.ndarray:
        keys = self.pairs.keys
        return np.remainder(keys, self.pairs.width, out=np.empty(len(keys), np.int32), casting="unsafe")

    def _key(self, queries: Queries) -> np.ndarray:
        return queries.anchors.astype(np.int64) * self._relation_count + queries.relations


class KnownEdges:
    """The edges to filter out of rankings, numbered by the model's nodes. They are indexed within the memory budget."""

    def __init__(self, model: Embedding, graphs: Sequence[Graph], side: str, any_relation: bool = False) -> None:
        self._index = partial(KnownEnds, model, graphs, side=side, any_relation=any_relation)
        self._node_count, self._was_asked = len(model.nodes), False
        self._most = max(_FEWEST_KNOWN, _KNOWN_SHARE * affordable() / _BYTES_A_KNOWN_END)
        columns = [column for graph in graphs for column in ends(graph, side)[: 1 if model.graph.directed else 2]]
        self._ends = sum(map(len, columns))
        self._degrees = count_values(len(model.nodes), *columns) if self._ends > self._most else None

    def indexed(self, anchors: np.ndarray) -> Iterator[tuple[np.ndarray, KnownEnds]]:
        """Yield (positions in `anchors`, their `KnownEnds` index), in batches that fit the memory budget.

        Each index costs a pass over the graphs, so an index of all the nodes is built and cached if it fits.
        """
        was_asked, self._was_asked = self._was_asked, True
        if self._degrees is None and (was_asked or self._ends <= _QUICKLY_SORTED):
            yield np.arange(len(anchors)), self._whole
            return
        for part in self.parts(anchors):
            asked = np.zeros(self._node_count, bool)
            asked[anchors[part]] = True
            yield part, self._index(asked)

    def parts(self, anchors: np.ndarray) -> list[np.ndarray]:
        """Split the positions among the anchors into parts whose known ends fit the budget, lowest anchors first."""
        if self._degrees is None:
            return [np.arange(len(anchors))]
        distinct, places = np.unique(anchors, return_inverse=True)
        return list(groups((np.cumsum(self._degrees[distinct]) // self._most)[places]))

    @cached_property
    def _whole(self) -> KnownEnds:
        return self._index(np.ones(self._node_count, bool))


def _distinct(values: np.ndarray) -> np.ndarray:
    """Return the distinct values, sorting in place: np.unique takes several times the memory."""
    values.sort()
    return values[np.append(True, values[1:] != values[:-1])[: len(values)]]
