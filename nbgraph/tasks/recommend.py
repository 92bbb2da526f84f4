"""Top-k link prediction: the likeliest new edges of given nodes, of visitors, or of the whole graph.

An *anchor* is the node that a query is about. A *visitor* is one that the model lacks, given by its *history* of edges.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any, NamedTuple, Self

import numpy as np

from nbgraph.errors import InputError, OptionError
from nbgraph.graph import Graph, seen_edges, select_edges
from nbgraph.model import learns_relations
from nbgraph.nodes import UNKNOWN
from nbgraph.search.candidates import KnownEnds, Queries, Visitors, rows_of
from nbgraph.search.index import lists_to_probe, open_index
from nbgraph.search.names import edges_named, keys_in
from nbgraph.search.scorer import NODE_BYTES, Popularity, edge_scores, screen_on
from nbgraph.search.top_k import NO_FLOOR, SearchSettings, limits_of, queries_at_once
from nbgraph.system.blocks import Spans, gather, groups, slices
from nbgraph.system.budget import check_resident
from nbgraph.system.console import log
from nbgraph.tasks.likeliest import Likeliest
from nbgraph.tasks.model_cache import Served, check_room
from nbgraph.tasks.query import COUNT, Query, Result
from nbgraph.tasks.query_types import Routes
from nbgraph.tasks.query_vectors import turned, visitor_vectors

_UNKNOWN_CHOICES = ("error", "empty", "popular")
_FIRST_ANCHORS = 16  # in the search for the best edges of the whole graph
_SORTED_BYTES = 128  # of each of those edges


def recommend(served: Served, query: Query, known: KnownEnds | None = None) -> Result:
    """Answer a query. `known`, if given, indexes the edges to exclude, in place of the model's known edges."""
    return next(_Recommender(served, query, known).results(in_batches=False))


def recommend_in_batches(served: Served, query: Query) -> Iterator[Result]:
    """Answer a query in bounded memory, some anchors at a time. There is at least one result, perhaps with no rows."""
    return _Recommender(served, query, None).results(in_batches=True)


def relations_between(served: Served, source: Any, target: Any, k: int) -> tuple[Graph, np.ndarray]:
    """Return the likeliest edges from one node to another, known or not, and their scores."""
    model, count = served.model, len(served.model.graph.relation_names)
    if not learns_relations(model):
        raise OptionError("This model does not tell relations apart. Give either a source or a target, or use `score`.")
    pair = edges_named(model, source, target, None, any_relation=True)
    if pair.edge_count != 1:
        raise OptionError("Give one source and one target, to rank the relations between them.")
    edges = replace(select_edges(pair, np.zeros(count, int)), relations=np.arange(count, dtype=np.int32))
    order = np.argsort(-(scores := edge_scores(served.scorer(), edges)), kind="stable")[: COUNT.check("k", k)]
    order = order[scores[order] > -np.inf]
    return select_edges(edges, order), scores[order]


class _Best(NamedTuple):
    """The best edges of each anchor, in a row. Ties go to the lowest node, and then to the lowest relation."""

    nodes: np.ndarray  # int32; UNKNOWN in spare places
    scores: np.ndarray  # float32; minus infinity there
    relations: np.ndarray

    @classmethod
    def empty(cls, anchors: int, k: int) -> Self:
        nodes, relations = (np.full((anchors, k), UNKNOWN, np.int32) for _ in range(2))
        return cls(nodes, np.full((anchors, k), -np.inf, np.float32), relations)

    @classmethod
    def merged(cls, pieces: Sequence["_Best"], k: int, distinct: bool) -> Self:
        """Keep each anchor's best `k` of several lists. If `distinct`, a node keeps only its best relation."""

        def in_order(best: Self, *keys: np.ndarray) -> Self:
            order = np.lexsort(keys)
            return cls(*(np.take_along_axis(each, order, axis=1) for each in best))

        every = cls(*map(np.hstack, zip(*pieces, strict=True)))
        if distinct:
            every = in_order(every, every.relations, -every.scores, every.nodes)
            again = np.diff(every.nodes, prepend=UNKNOWN) == 0
            every.nodes[again], every.scores[again] = UNKNOWN, -np.inf
        return cls(*(each[:, :k] for each in in_order(every, every.relations, every.nodes, -every.scores)))

    def put(self, anchors: np.ndarray | slice, some: "_Best") -> None:
        for mine, theirs in zip(self, some, strict=True):
            mine[anchors, : theirs.shape[1]] = theirs


class _Recommender:
    """Checks a query's options, and then finds the best edges of any batch of anchors under them."""

    def __init__(self, served: Served, query: Query, known: KnownEnds | None) -> None:
        model, self._served, self._query, self._known = served.model, served, query, known
        if query.unknown not in _UNKNOWN_CHOICES:
            raise OptionError(f"unknown must be one of {', '.join(_UNKNOWN_CHOICES)}, not {query.unknown!r}.")
        check_resident({"lists of the nodes": NODE_BYTES * len(model.nodes)})
        self._routes = Routes.of(served, query)
        self._k = min(COUNT.check("k", query.k), len(model.nodes) * (query.distinct or len(self._routes.relations)))
        self._keys = [] if query.nodes is None else keys_in(model.nodes, query.nodes, "sources")
        if query.histories is None or query.nodes is not None:
            self._anchors = self._anchor_rows()
            self._types = self._routes.anchor_types(self._anchors, self._keys)
        if query.histories is not None:
            self._sessions, self._sizes = self._routes.histories(query.histories)
            if query.nodes is None:
                self._anchors = np.full(len(self._sizes), UNKNOWN)
                self._types = self._routes.visitor_types(self._sessions)
            elif len(self._sizes) != len(self._keys):
                raise OptionError(f"Give one history for each source, not {len(self._sizes)} for {len(self._keys)}.")
        if query.repeats and query.overall:
            raise OptionError("--top lists new edges, so --repeats does not apply. Leave it out.")
        self._barring = slice(len(seen_edges(model.graph)) if query.repeats else None, None)  # of the known graphs
        self._search = served.search(scorer := served.scorer(query.side, query.paths, query.repeats))
        limits = limits_of(model, self._rows("among", query.among), self._rows("exclude", query.exclude))
        if query.approximate and query.device != "cpu":
            raise OptionError("The index is searched on the CPU. Leave out --approximate or --device.")
        screen = served.once(("screen", query.device), partial(screen_on, query.device))
        self._wanted = SearchSettings(
            min(self._k, len(model.nodes)), limits, served.threads(query.threads), screen=screen
        )
        if query.approximate and scorer is served.scorer(query.side, query.paths):  # no index has the repeats' own
            index = served.once(("index", scorer), partial(open_index, scorer))
            self._wanted = self._wanted._replace(lists=partial(lists_to_probe, index, self._wanted))

    def results(self, in_batches: bool) -> Iterator[Result]:
        served, query, count = self._served, self._query, len(self._types)
        if query.overall:
            check_room(min(query.k, count * self._k), _SORTED_BYTES)
            if probabilities := served.probabilities(query.paths, query.threads):
                edges, chances = Likeliest(served, probabilities, query, self._wanted.limits).edges()
                yield served.result(edges[0], edges[1, :, None], chances[:, None], edges[2, :, None])
            else:
                anchors, best = self._overall(self._anchors)
                yield served.result(anchors, *best)
            return
        if not in_batches:
            check_room(count * self._k)
        if query.histories is not None:
            yield served.result(self._anchors, *self._of_histories())
            return
        for part in slices(count, self._anchors_at_once) if in_batches and count else [slice(0, count)]:
            yield served.result(self._anchors[part], *self._of_anchors(part))

    def _anchor_rows(self) -> np.ndarray:
        query = self._query
        if query.rows is not None:
            return query.rows
        if query.nodes is None:
            return rows_of(self._served.model, self._routes.usual)
        return self._routes.anchors(self._keys, required=query.unknown == "error")

    @property
    def _anchors_at_once(self) -> int:
        return max(1, queries_at_once(self._search.scorer, self._wanted.k) // len(self._routes.relations))

    def _rows(self, label: str, given: Any) -> np.ndarray | None:
        """Find the rows of the names of `among` or `exclude`. Those that cannot be offered are left out."""
        if given is None:
            return None
        nodes, routes = self._served.model.nodes, self._routes
        keys, types = keys_in(nodes, given, label), np.unique(self._types).tolist() or routes.usual
        rows = np.array([routes.candidates(keys, each) for each in types])
        if len(absent := np.flatnonzero(rows.max(axis=0) == UNKNOWN)):
            if label == "among" and len(absent) == len(keys):
                like = nodes.names[nodes.type_ranges[routes.main_pair(types)[1]].start]
                cause = "None of the names to choose among can be offered"
                raise InputError(f"{cause}: they look like {keys[0]!r}, not {like!r}.")
            note = "Names to %s that cannot be offered anyway: %s, such as %r."
            log.info(note, label.replace("among", "choose among"), f"{len(absent):,}", keys[absent[0]])
        return rows[rows != UNKNOWN]

    def _overall(self, rows: np.ndarray) -> tuple[np.ndarray, _Best]:
        """Return the top `k` edges by score of all these anchors: their anchors, and a `_Best` with one edge per row.

        An undirected edge comes once, from the end that scores it higher.
        """
        query, start, floor, size = self._query, 0, NO_FLOOR, _FIRST_ANCHORS
        anchors, best = np.empty(0, int), _Best(*(each.ravel() for each in _Best.empty(0, 1)))
        while start < len(rows):  # the batches grow, since each raises the floor that spares the next its work
            part = slice(start, start + min(size, self._anchors_at_once))
            some, found = rows[part], self._of_anchors(part, floor)
            owners, places = np.nonzero(found.nodes != UNKNOWN)
            anchors = np.append(anchors, some[owners])
            best = _Best(*(np.append(old, new[owners, places]) for old, new in zip(best, found, strict=True)))
            order = np.lexsort((best.relations, best.nodes, anchors, -best.scores))
            if not self._served.model.graph.directed:
                relations = np.zeros_like(best.relations) if query.distinct else best.relations
                edges = np.array([np.minimum(anchors, best.nodes), np.maximum(anchors, best.nodes), relations])
                order = order[np.sort(np.unique(edges[:, order], axis=1, return_index=True)[1])]
            anchors, best = anchors[order[: query.k]], _Best(*(each[order[: query.k]] for each in best))
            floor = float(best.scores[-1]) if len(anchors) == query.k else floor
            start, size = start + len(some), 4 * size
        return anchors, _Best(*(each[:, None] for each in best))

    def _of_anchors(self, part: slice | np.ndarray, floor: float | None = None) -> _Best:
        """Return some anchors' best edges, with scores of at least `floor` if given. Anchors may be UNKNOWN."""
        anchors, types = self._anchors[part], self._types[part]
        absent = anchors == UNKNOWN
        usual = ~(absent | self._served.are_untrained(anchors))
        wanted = self._wanted if floor is None else self._wanted._replace(floor=floor)
        if usual.all():
            return self._of_nodes(anchors, types, wanted)
        best, untrained = _Best.empty(len(anchors), self._k), ~(usual | absent)
        best.put(usual, self._of_nodes(anchors[usual], types[usual], wanted))
        if floor is None and untrained.any():
            note = "Nothing was learned of %s of these nodes, such as %r. They get the popular ones, by edges."
            log.warning(note, f"{np.count_nonzero(untrained):,}", self._served.model.nodes.key(anchors[untrained][0]))
            best.put(untrained, self._of_nodes(anchors[untrained], types[untrained], None))
        if self._query.unknown == "popular" and absent.any():
            best.put(absent, self._of_visitors(np.arange(len(self._anchors))[part][absent], None))
        return best

    def _of_histories(self) -> _Best:
        lines, is_known = np.arange(len(self._types)), self._anchors != UNKNOWN
        best, has_session = _Best.empty(len(lines), self._k), self._sessions.sizes > 0
        best.put(has_session, self._of_visitors(lines[has_session], self._wanted))
        if (usual := is_known & ~has_session).any():
            best.put(usual, self._of_anchors(lines[usual]))
        if (popular := ~(is_known | has_session) & ((self._sizes == 0) | (self._query.unknown != "empty"))).any():
            log.info("Visitors with no known history get the popular nodes: %s.", f"{np.count_nonzero(popular):,}")
            best.put(popular, self._of_visitors(lines[popular], None))
        return best

    def _of_nodes(self, anchors: np.ndarray, types: np.ndarray, wanted: SearchSettings | None) -> _Best:
        served, query, best = self._served, self._query, _Best.empty(len(anchors), self._k)
        given = [(np.arange(len(anchors)), self._known)] if self._known else None
        for part, ends in given or served.known_edges(query.side, query.distinct, self._barring).indexed(anchors):
            for own in [part] if len(part) == 1 else (part[chosen] for chosen in groups(types[part])):
                for some in (own[run] for run in slices(len(own), self._anchors_at_once)):
                    if (type_id := int(types[some[0]])) in self._routes.by_anchor:
                        best.put(some, self._search_routes(anchors[some], type_id, ends, wanted))
        return best

    def _of_visitors(self, lines: np.ndarray, wanted: SearchSettings | None) -> _Best:
        """Answer for the anchors at these positions, which have a session; or with `wanted` None, are strangers."""
        served, best = self._served, _Best.empty(len(lines), self._k)
        for chosen in groups(self._types[lines]):
            for some in (chosen[run] for run in slices(len(chosen), self._anchors_at_once)):
                own, type_id = lines[some], int(self._types[lines[some[0]]])
                visitors, barred = self._visitors(own, type_id) if wanted else None, [self._filtered(own)]
                barred += [self._ends(own, self._barring)] + (
                    [] if self._query.repeats or not visitors else [visitors.sessions.flat()]
                )
                anchors = np.full(len(own), served.model.nodes.type_ranges[type_id].start)
                best.put(
                    some, self._search_routes(anchors, type_id, Spans.of_pairs(len(own), *barred), wanted, visitors)
                )
        return best

    def _visitors(self, lines: np.ndarray, type_id: int) -> Visitors:
        """Give a visitor the vector of its session, and a known anchor its own, turned toward that."""
        sessions, rows, (owners, had) = self._sessions.take(lines), self._anchors[lines], self._ends(lines, slice(1))
        vectors = visitor_vectors(self._served, self._routes, type_id, sessions)
        if len(known := np.flatnonzero(rows != UNKNOWN)):
            ratios = sessions.sizes / np.bincount(owners, minlength=len(lines)).clip(1)
            vectors[known] = turned(
                gather(self._served.model.vectors, rows[known]), vectors[known], ratios[known, None]
            )
        return Visitors(vectors, Spans.of_pairs(len(lines), (owners, had), sessions.flat()), sessions, rows)

    def _ends(self, lines: np.ndarray, which: slice) -> tuple[np.ndarray, np.ndarray]:
        """Return the nodes that some known graphs join to the anchors at these positions, as `Spans.flat` does."""
        known, found = np.flatnonzero(self._anchors[lines] != UNKNOWN), [np.empty((2, 0), int)]
        rows, relations = self._anchors[lines][known], self._routes.relations
        edges = self._served.known_edges(self._query.side, self._query.distinct or len(relations) > 1, which)
        for part, ends in edges.indexed(rows) if len(rows) else ():
            owners, nodes = ends.spans(Queries(rows[part], np.full(len(part), relations[0]))).flat()
            found.append(np.array([known[part][owners], nodes]))
        owners, nodes = np.hstack(found)
        return owners, nodes

    def _filtered(self, lines: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the nodes that `filter` joins to those of some anchors that the model lacks, as `Spans.flat` does."""
        names = (
            key if isinstance(key, str) else key[1] for key in (self._keys[at] for at in lines.tolist() if self._keys)
        )
        lists = [self._served.strangers_edges.get((self._query.side, name), ()) for name in names]
        return np.repeat(np.arange(len(lists)), np.array(list(map(len, lists)), int)), np.fromiter(
            chain(*lists), np.int32
        )

    def _search_routes(
        self,
        anchors: np.ndarray,
        type_id: int,
        barred: KnownEnds | Spans,
        wanted: SearchSettings | None,
        visitors: Visitors | None = None,
    ) -> _Best:
        """Search each relation for anchors of one type, and merge. `barred` has the nodes not to list for each.

        With `wanted` None, it lists the popular nodes: of the main type, unless `among` says which may be listed.
        """
        routes, search, pieces = self._routes.by_anchor[type_id], self._search, []
        if wanted is None:
            served, side, main = self._served, self._query.side, self._routes.main_pair([type_id])[1]
            make = partial(Popularity, served.model, side=side, anchor_type=type_id, recent=True)
            search = served.search(served.once(("popularity", side, type_id), make))
            wanted = self._wanted._replace(floor=1, lists=None, screen=None)
            if self._query.among is None:
                routes = [(relations, (main,)) for relations, types in routes if main in types]
        if search.scorer.moves_candidates:  # each relation then has candidates of its own
            routes = [(relation, types) for relations, types in routes for relation in relations[:, None]]
        for relations, types in routes:
            owners = np.arange(len(anchors)).repeat(len(relations))
            queries = Queries(anchors[owners], relations[None].repeat(len(anchors), axis=0).ravel())
            known = barred.take(owners) if isinstance(barred, Spans) else barred.spans(queries)
            found = search.best(queries, types, known, wanted, visitors and visitors.take(owners))
            pieces.append(
                _Best(*(each.reshape(len(anchors), -1) for each in (*found, queries.relations.repeat(wanted.k))))
            )
        return pieces[0] if len(self._routes.relations) == 1 else _Best.merged(pieces, self._k, self._query.distinct)
