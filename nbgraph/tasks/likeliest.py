"""The likeliest new edges of a whole graph, by their probabilities. ranker/probability.py defines *evidence*.

An edge's evidence is the mean of its two sides', so from one side it is at least that high. And from a side it is at
most what the anchor's number of known edges allows. The queries of both sides are therefore asked in the order of those
numbers, until none is left that could beat the edges found.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from nbgraph.graph import Graph
from nbgraph.model import learns_relations
from nbgraph.ranker.probability import SUMMED, Probabilities
from nbgraph.search.candidates import Queries, ends, rows_of
from nbgraph.search.cpu import Limits
from nbgraph.search.scorer import SIDES
from nbgraph.search.top_k import EVERY_NODE
from nbgraph.system.blocks import row_blocks, slices
from nbgraph.tasks.model_cache import Served
from nbgraph.tasks.query import Query
from nbgraph.tasks.query_types import Routes

_AT_ONCE = 256  # queries, and edges whose evidence is computed


class Likeliest:
    """Finds the `query.k` likeliest edges from the usual sources to the targets that `limits` allow."""

    def __init__(self, served: Served, probabilities: Probabilities, query: Query, limits: Limits) -> None:
        model, self._served, self._probabilities, self._query = served.model, served, probabilities, query
        self._routes, self._graph = Routes.of(served, query), model.graph
        self._is_source, self._is_target = np.zeros((2, len(model.nodes)), bool)
        rows = rows_of(model, self._routes.usual)
        self._is_source[rows] = ~served.are_untrained(rows)
        self._is_target[rows_of(model, self._routes.offered)] = True
        self._is_target[np.flatnonzero(limits.barred)] = False
        self._best, self._evidence = np.empty((3, 0), np.int32), np.empty(0)  # sources, targets and relations

    def edges(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the edges' sources, targets and relations as three rows, best first; and their probabilities."""
        sides = SIDES if self._graph.directed or (self._is_source != self._is_target).any() else SIDES[:1]
        counted = {side: self._known_counts(side) for side in sides}
        batches = [
            (counts[part][0], side, keys[part])
            for side, (keys, counts) in counted.items()
            for part in slices(len(keys), _AT_ONCE)
        ]
        for count, side, keys in sorted(batches, key=lambda batch: -batch[0]):
            if np.log(count + 0.5) >= self._floor:
                self._ask(side, keys)
        for side, keys in ((own, some) for own in sides for some in self._with_none_known(own, counted[own][0])):
            if np.log(0.5) < self._floor:
                break
            self._ask(side, keys)
        return self._best, self._probabilities.of_evidence(self._evidence).astype(np.float32)

    @property
    def _floor(self) -> float:
        return self._evidence[-1] if len(self._evidence) == self._query.k else float(np.finfo(np.float32).min)

    def _anchors(self, side: str) -> np.ndarray:
        return self._is_source if side == "target" else self._is_target

    def _known_counts(self, side: str) -> tuple[np.ndarray, np.ndarray]:
        """Return the keys of the queries that have known edges, and their numbers, highest first.

        A key is the position of its relation among those asked about, times the nodes, plus its anchor.
        """
        graph, places = self._graph, np.full(len(self._graph.relation_names) + 1, -1)
        places[self._routes.relations] = np.arange(len(self._routes.relations))
        found = [np.empty((2, 0), np.int64)]
        for anchors in ends(graph, side)[: 1 if graph.directed else 2]:
            for part in row_blocks(anchors):
                own = places[np.asarray(graph.relations)[part]] if learns_relations(self._served.model) else 0
                more = (own * np.int64(graph.node_count) + anchors[part])[
                    (own >= 0) & self._anchors(side)[anchors[part]]
                ]
                found.append(np.array(np.unique(more, return_counts=True)))
        every, counts = np.hstack(found)
        keys, positions = np.unique(every, return_inverse=True)
        counts = np.bincount(positions, counts, len(keys))
        order = np.argsort(-counts, kind="stable")
        return keys[order], counts[order]

    def _with_none_known(self, side: str, known_keys: np.ndarray) -> Iterator[np.ndarray]:
        anchors = np.flatnonzero(self._anchors(side))
        for place in range(len(self._routes.relations)):
            keys = np.setdiff1d(place * self._graph.node_count + anchors, known_keys, assume_unique=True)
            yield from (keys[part] for part in slices(len(keys), _AT_ONCE))

    def _ask(self, side: str, keys: np.ndarray) -> None:
        """Offer every edge of some queries whose evidence from this side reaches the floor."""
        places, anchors = np.divmod(keys, self._graph.node_count)
        queries, probabilities = Queries(anchors, np.array(self._routes.relations)[places]), self._probabilities
        asked, barred = (
            side if self._graph.directed else "target",
            ~self._anchors("source" if side == "target" else "target"),
        )
        nodes, scores, known = probabilities.best(asked, queries, SUMMED)
        shifts, done = probabilities.shifts(scores, known), 0
        while True:
            evidence = (probabilities.scale * scores + shifts[:, None])[:, done:]
            lines, places = np.nonzero((evidence >= self._floor) & ~barred[nodes[:, done:]])
            pair = (queries.anchors[lines], nodes[lines, done + places])[:: 1 if side == "target" else -1]
            self._offer(np.array([*pair, queries.relations[lines]], np.int32), evidence[lines, places])
            if not (has_more := evidence[:, -1] >= self._floor).any():
                return
            # Unlike the first search, the later ones skip barred nodes. So only they continue each other's lists.
            queries, shifts, done = queries.take(has_more), shifts[has_more], nodes.shape[1] * (nodes.shape[1] > SUMMED)
            nodes, scores, _ = probabilities.best(
                asked, queries, 4 * nodes.shape[1], EVERY_NODE._replace(barred=barred)
            )

    def _offer(self, edges: np.ndarray, one_sided: np.ndarray) -> None:
        order = np.flatnonzero(self._are_allowed(edges))
        order = order[np.argsort(-one_sided[order], kind="stable")]
        for part in slices(len(order), max(_AT_ONCE, self._query.k)):
            if not len(some := order[part][one_sided[order[part]] >= self._floor]):
                return
            graph = Graph(self._graph.nodes, edges[0, some], edges[1, some], directed=self._graph.directed)
            if learns_relations(self._served.model):
                graph = replace(graph, relations=edges[2, some], relation_names=self._graph.relation_names)
            best, evidence = (
                np.hstack([self._best, edges[:, some]]),
                np.append(self._evidence, self._probabilities.evidence(graph)),
            )
            ranked = np.lexsort((*best[::-1], -evidence))
            pairs = best[:2] if self._graph.directed else np.sort(best[:2], axis=0)
            identities = pairs if self._query.distinct else np.vstack([pairs, best[2]])
            ranked = ranked[np.sort(np.unique(identities[:, ranked], axis=1, return_index=True)[1])][: self._query.k]
            self._best, self._evidence = best[:, ranked], evidence[ranked]

    def _are_allowed(self, edges: np.ndarray) -> np.ndarray:
        """Say whether each edge joins types that the query asks about, and is not known by any graph or filter."""
        (sources, targets, relations), allowed = edges, np.zeros(edges.shape[1], bool)
        source_types, target_types = map(self._graph.nodes.types_of, (sources, targets))
        for type_id in self._routes.usual:
            for own, types in self._routes.by_anchor[type_id]:
                allowed |= (source_types == type_id) & np.isin(relations, own) & np.isin(target_types, types)
        for part, known in self._served.known_edges("target", self._query.distinct).indexed(sources):
            allowed[part] &= known.pairs.find(known.rows(Queries(sources[part], relations[part])), targets[part]) < 0
        return allowed
