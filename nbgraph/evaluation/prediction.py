"""The likeliest edges that a model was not trained on."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from nbgraph.errors import OptionError
from nbgraph.evaluation.candidates import KnownEnds, KnownLoad, Queries, allowed_types, by_candidates, joined_types
from nbgraph.evaluation.naming import find_rows, relation_ids
from nbgraph.evaluation.scoring import NODE_BYTES, Extras, Scorer, each_with_each
from nbgraph.evaluation.similarity import K
from nbgraph.model import ANY_RELATION, Embedding, learns_relations, unreached_rows
from nbgraph.system.blocks import positions_in, runs
from nbgraph.system.budget import allowed, check_resident

_TILE = (256, 2048)
_KEPT_AT_ONCE = 1 << 22
_KEPT_BYTES = 80  # of a predicted edge while it is being sorted
_EDGE = np.dtype([("anchor", np.int32), ("relation", np.int32), ("candidate", np.int32), ("score", np.float32)])


class Predictor:
    """Offers nodes for the scorer's end of an edge: under one relation or, given None, under any that fits."""

    def __init__(self, scorer: Scorer, relation: Any, type_name: str | None, k: int) -> None:
        model, side = scorer.model, scorer.side
        self._model, self._scorer, self._k = model, scorer, K.check("k", k)
        check_resident({"lists of the nodes": NODE_BYTES * len(model.nodes)})
        if relation is not None:
            self._relations = relation_ids(model, [str(relation)])
        elif learns_relations(model):
            self._relations = np.arange(len(model.graph.relation_names))
        else:
            self._relations = np.array([ANY_RELATION])
        self._allowed = allowed_types(model, side)
        if type_name is not None:
            self._allowed = self._allowed & (np.arange(self._allowed.shape[2]) == model.nodes.type_id(type_name))
        as_given = joined_types(model) if side == "target" else joined_types(model).transpose(0, 2, 1)
        self._anchor_types = self._allowed[self._relations].any(axis=(0, 2))
        if not self._anchor_types.any():
            raise OptionError(f"No {side} of {relation or 'an edge'} is of type {type_name}. Leave out --type.")
        # An undirected edge may be asked for from either end, but a name is first taken to be on its usual one.
        usual = (self._allowed & as_given)[self._relations].any(axis=(0, 2))
        self._usual_types = usual if usual.any() else self._anchor_types

    @property
    def chooses_relations(self) -> bool:
        return len(self._relations) > 1

    def from_node(self, node: Any) -> np.ndarray:
        """Return the best edges of one node, best first, as records of anchor, relation, candidate and score."""
        return self._best_edges(np.array([self._row(node)]))

    def from_every_node(self) -> Iterator[np.ndarray]:
        """Yield the best edges of each node in turn, many nodes at a time."""
        model = self._model
        load = KnownLoad(model, [model.graph], self._scorer.side)
        types = model.nodes.type_ids
        rows = np.arange(len(model.nodes)) if types is None else np.flatnonzero(self._usual_types[types])
        rows = _reached(model, rows)
        for run in runs(len(rows), max(1, queries_at_once(self._scorer, self._k) // len(self._relations))):
            for part in load.parts(rows[run]):
                yield self._best_edges(rows[run][part])

    def _row(self, node: Any) -> int:
        nodes = self._model.nodes
        if nodes.type_ids is not None and not isinstance(node, tuple):
            is_usual = any(nodes.has((nodes.type_names[each], node)) for each in np.flatnonzero(self._usual_types))
            return int(find_rows(nodes, [str(node)], self._usual_types if is_usual else self._anchor_types, True)[0])
        row = nodes.row(node)
        if nodes.type_ids is not None and not self._anchor_types[nodes.type_ids[row]]:
            fitting = " or ".join(np.array(nodes.type_names)[self._anchor_types])
            raise OptionError(f"{node[1]!r} is of type {node[0]}, but such an edge needs a node of type {fitting}.")
        return row

    def _best_edges(self, anchors: np.ndarray) -> np.ndarray:
        queries = Queries(np.repeat(anchors, len(self._relations)), np.tile(self._relations, len(anchors)))
        known = KnownEnds(self._model, [self._model.graph], queries, self._scorer.side)
        return best_edges(self._scorer, queries, known, self._allowed, self._k)


def best_edges(
    scorer: Scorer, queries: Queries, known: KnownEnds, types: np.ndarray, k: int, by_relation: bool = False
) -> np.ndarray:
    """Return the `k` best new edges of each anchor or, `by_relation`, of each query. `types` are the allowed ones."""
    found, keeping = [np.empty(0, _EDGE)], _Keeping(k, by_relation * (len(types) + 1))
    for chosen, rows in by_candidates(scorer, queries, types):
        rows = _reached(scorer.model, rows)
        extras = scorer.extras(queries.anchors[chosen], rows)
        tiles = [_Leaders(scorer, queries.take(chosen[part]), keeping, extras) for part in runs(len(chosen), _TILE[0])]
        for columns in runs(len(rows), min(_TILE[1], scorer.rows_at_once)):
            candidates = scorer.candidates(rows[columns], int(queries.relations[chosen[0]]))
            for tile in tiles:
                tile.offer(rows[columns], candidates, known)
        found += [tile.edges for tile in tiles]
    return keeping.best(np.concatenate(found))


def queries_at_once(scorer: Scorer, k: int) -> int:
    return max(1, min(scorer.rows_at_once, int(min(_KEPT_AT_ONCE, allowed() / 4 / _KEPT_BYTES)) // k))


def _reached(model: Embedding, rows: np.ndarray) -> np.ndarray:
    """Leave out the unreached nodes, whose zeros say nothing, yet may outscore real vectors."""
    unreached = unreached_rows(model)
    return rows[~np.isin(rows, unreached)] if len(unreached) else rows


class _Keeping(NamedTuple):
    """Keeps `k` edges in each list."""

    k: int
    relations: int  # more than there are, if each has a list of its own; else 0

    def lists(self, anchors: np.ndarray, relations: np.ndarray) -> np.ndarray:
        return anchors.astype(np.int64) * self.relations + relations if self.relations else anchors

    def best(self, edges: np.ndarray) -> np.ndarray:
        lists = self.lists(edges["anchor"], edges["relation"])
        order = np.lexsort((edges["relation"], edges["candidate"], -edges["score"], lists))
        return edges[order[np.arange(len(edges)) - np.searchsorted(lists[order], lists[order]) < self.k]]


class _Leaders:
    """The best edges so far of some queries."""

    def __init__(self, scorer: Scorer, queries: Queries, keeping: _Keeping, extras: Extras | None) -> None:
        self._scorer, self._queries, self._keeping, self._extras = scorer, queries, keeping, extras
        self._anchors = scorer.anchors(*queries)
        self._floors = np.full(len(self._anchors), np.finfo(np.float32).min)
        self.edges = np.empty(0, _EDGE)

    def offer(self, rows: np.ndarray, candidates: np.ndarray, known: KnownEnds) -> None:
        exact, k = self._scorer.compare(self._anchors, candidates, each_with_each), self._keeping.k
        if self._extras:
            self._extras.add_to(exact, self._queries.anchors, rows)
        scores = exact.astype(np.float32)  # which makes equal vectors tie, so that the order of rows decides
        scores[known.among(self._queries, rows)] = -np.inf
        scores[positions_in(rows, self._queries.anchors)] = -np.inf
        if not len(self.edges) and len(rows) > k:
            self._floors = np.maximum(self._floors, np.partition(scores, -k)[:, -k])
        lines, columns = np.divmod(np.flatnonzero(scores >= self._floors[:, None]), len(rows))
        new = np.rec.fromarrays([*self._queries.take(lines), rows[columns], scores[lines, columns]], dtype=_EDGE)
        self.edges = self._keeping.best(np.concatenate([self.edges, new]))
        self._raise_floors()

    def _raise_floors(self) -> None:
        """Raise the floor of each full list, which has no use for an edge that scores under its last."""
        lists = self._keeping.lists(self.edges["anchor"], self.edges["relation"]), self._keeping.lists(*self._queries)
        starts, stops = (np.searchsorted(*lists, end) for end in ("left", "right"))
        full = stops - starts == self._keeping.k
        self._floors[full] = self.edges["score"][stops[full] - 1]
