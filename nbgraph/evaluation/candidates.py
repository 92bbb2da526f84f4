"""Which nodes may end an edge: those of the right type, less those that are known to end it."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from nbgraph.evaluation.kinds import Types, kinds_of, type_ids
from nbgraph.evaluation.scoring import Scorer
from nbgraph.graph import Graph
from nbgraph.model import Embedding, learns_relations
from nbgraph.system.blocks import Spans, groups, paced, positions_in, spanned
from nbgraph.system.budget import affordable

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
