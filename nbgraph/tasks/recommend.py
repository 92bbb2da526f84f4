"""The likeliest edges that a model has not seen.

The likeliest new edges of the whole graph.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np

from nbgraph.errors import InputError, OptionError
from nbgraph.nodes import UNKNOWN
from nbgraph.search.candidates import KnownEnds, Queries, rows_of, type_ids
from nbgraph.search.names import Key, find_keys, keys_in
from nbgraph.search.popularity import Popularity
from nbgraph.search.scorer import NODE_BYTES, screen_on
from nbgraph.search.top_k import NO_FLOOR, Search, Visitors, Wanted, limits_of, queries_at_once
from nbgraph.system.blocks import Spans, groups, runs
from nbgraph.system.budget import check_resident
from nbgraph.system.console import log
from nbgraph.tasks.index import index_for
from nbgraph.tasks.query import Question
from nbgraph.tasks.routes import Route, routes_for
from nbgraph.tasks.served import Served
from nbgraph.tasks.similar import K
from nbgraph.tasks.visitors import find_histories, visitor_vectors

UNKNOWN_CHOICES = ("error", "empty", "popular")
Asked = Callable[[Queries, int], tuple[Spans, Visitors | None]]  # given so many queries an anchor: their known ends

_FIRST_ANCHORS = 16


class Answers(NamedTuple):
    """Best first; among equals, the lowest node and then the lowest relation."""

    nodes: np.ndarray  # int32; UNKNOWN past the last
    scores: np.ndarray  # float32; minus infinity there
    relations: np.ndarray

    @classmethod
    def empty(cls, lines: int, k: int) -> Self:
        nodes, relations = (np.full((lines, k), UNKNOWN, np.int32) for _ in range(2))
        return cls(nodes, np.full((lines, k), -np.inf, np.float32), relations)

    def put(self, lines: np.ndarray | slice, some: "Answers") -> None:
        for mine, theirs in zip(self, some, strict=True):
            mine[lines, : theirs.shape[1]] = theirs

    def in_order(self, *keys: np.ndarray) -> "Answers":
        """Sort each line, by the last key first."""
        order = np.lexsort(keys)
        return Answers(*(np.take_along_axis(each, order, axis=1) for each in self))


def merged(pieces: Sequence[Answers], k: int, distinct: bool) -> Answers:
    """Keep the best `k` of each line's pieces, which are in any order. If `distinct`, a node keeps only its best."""
    every = Answers(*map(np.hstack, zip(*pieces, strict=True)))
    if distinct:
        every = every.in_order(every.relations, -every.scores, every.nodes)
        again = np.diff(every.nodes, prepend=UNKNOWN) == 0
        every.nodes[again], every.scores[again] = UNKNOWN, -np.inf
    return Answers(*(each[:, :k] for each in every.in_order(every.relations, every.nodes, -every.scores)))


class Predictor:
    """Puts one question to any anchors."""

    def __init__(self, served: Served, question: Question) -> None:
        model, self._served, self._question = served.model, served, question
        if question.unknown not in UNKNOWN_CHOICES:
            raise OptionError(f"unknown must be one of {', '.join(UNKNOWN_CHOICES)}, not {question.unknown!r}.")
        check_resident({"lists of the nodes": NODE_BYTES * len(model.nodes)})
        self.routes = routes_for(served, question.side, question.relation, question.type, question.one_way)
        self.k = min(K.check("k", question.k), len(model.nodes) * len(self.routes.relations))
        self._search = served.search(served.scorer(question.side, question.paths))
        limits = limits_of(model, self._rows("among", question.among), self._rows("exclude", question.exclude))
        threads = served.cores if question.threads is None else K.check("threads", question.threads)
        if question.approximate and question.device != "cpu":
            raise OptionError("The index is searched on the CPU. Leave out --approximate or --device.")
        screen = served.once(("screen", question.device), partial(screen_on, question.device))
        self._wanted = Wanted(min(self.k, len(model.nodes)), limits, threads, screen=screen)
        if question.approximate:
            self._wanted = self._wanted._replace(lists=index_for(served, self._search.scorer, self._wanted))

    @property
    def anchors_at_once(self) -> int:
        return max(1, queries_at_once(self._search.scorer, self._wanted.k) // len(self.routes.relations))

    def find(self, keys: Sequence[Key], either_end: bool = False) -> np.ndarray:
        rows = self.routes.anchors(keys, self._question.unknown == "error", either_end)
        if self._question.unknown != "error" and len(absent := np.flatnonzero(rows == UNKNOWN)):
            log.info("Names that the model lacks: %s, such as %r.", f"{len(absent):,}", keys[absent[0]])
        return rows

    def every_anchor(self) -> np.ndarray:
        return rows_of(self._served.model, self.routes.usual)

    def answer(self, anchors: np.ndarray, floor: float | None = None) -> Answers:
        """Return the best edges of each anchor, which may be UNKNOWN. Given a `floor`, only scores from there up."""
        blank, absent = self._served.are_blank(anchors), anchors == UNKNOWN
        wanted = self._wanted if floor is None else self._wanted._replace(floor=floor)
        if not (blank | absent).any():
            return self._for_nodes(self._search, anchors, wanted)
        answers, blank = Answers.empty(len(anchors), self.k), blank & ~absent
        answers.put(~blank & ~absent, self._for_nodes(self._search, anchors[~blank & ~absent], wanted))
        if floor is None and blank.any():
            example = self._served.model.nodes.key(anchors[blank][0])
            note = "Nothing was learned of %s of these nodes, such as %r. They get the popular ones, by edges."
            log.warning(note, f"{np.count_nonzero(blank):,}", example)
            answers.put(blank, self._for_nodes(*self._popular(anchors[blank])))
        if self._question.unknown == "popular" and absent.any():
            answers.put(absent, self._for_visitors(Spans.none(int(absent.sum())), popular=True))
        return answers

    def answer_visitors(self, histories: Sequence[Any]) -> Answers:
        """Return the best edges of nodes that the model lacks, each of which has edges to those that it lists."""
        served, unknown = self._served, self._question.unknown
        spans, given = find_histories(
            served.model, histories, self.routes.reached(self.routes.usual), unknown == "error"
        )
        if (placed := spans.bounds[:, 1] > spans.bounds[:, 0]).all():
            return self._for_visitors(spans)
        answers, popular = Answers.empty(len(placed), self.k), ~placed & ((given == 0) | (unknown == "popular"))
        answers.put(placed, self._for_visitors(spans.take(placed)))
        if popular.any():
            log.info("Visitors with no known history get the popular nodes: %s.", f"{np.count_nonzero(popular):,}")
            answers.put(popular, self._for_visitors(spans.take(popular), popular=True))
        return answers

    def _rows(self, label: str, given: Any) -> np.ndarray | None:
        if given is None:
            return None
        nodes, types = self._served.model.nodes, self.routes.reached(self.routes.usual)
        rows = find_keys(nodes, keys := keys_in(nodes, given, label), types, required=False)
        if len(absent := np.flatnonzero(rows == UNKNOWN)):
            if label == "among" and len(absent) == len(rows):
                like = nodes.names[nodes.type_ranges[types[0]].start]
                raise InputError(
                    f"None of the names to choose among can be offered: they look like {keys[0]!r}, not {like!r}."
                )
            log.info(
                "Names to %s that cannot be offered anyway: %s, such as %r.",
                label.replace("among", "choose among"),
                f"{len(absent):,}",
                keys[absent[0]],
            )
        return rows[rows != UNKNOWN]

    def _popular(self, anchors: np.ndarray) -> tuple[Search, np.ndarray, Wanted]:
        served, side = self._served, self._question.side
        scorer = served.once(("popularity", side), lambda: Popularity(served.model, side=side))
        return served.search(scorer), anchors, self._wanted._replace(floor=1, lists=None, screen=None)

    def _for_nodes(self, search: Search, anchors: np.ndarray, wanted: Wanted) -> Answers:
        if len(anchors) == 1:
            return self._of_one_type(search, anchors, wanted)
        answers = Answers.empty(len(anchors), self.k)
        for chosen in groups(type_ids(self._served.model, anchors)):
            for part in (chosen[run] for run in runs(len(chosen), self.anchors_at_once)):
                answers.put(part, self._of_one_type(search, anchors[part], wanted))
        return answers

    def _of_one_type(self, search: Search, anchors: np.ndarray, wanted: Wanted) -> Answers:
        served, question = self._served, self._question
        routes = self.routes.by_anchor[int(type_ids(served.model, anchors[:1])[0])]

        def every_query(some: np.ndarray) -> Queries:
            return _queries(some, np.concatenate([relations for relations, _ in routes]))

        answers = None
        for part, known in served.known(anchors, every_query, question.side, question.distinct):
            found = self._merged(search, routes, anchors[part], partial(_of_nodes, known), wanted)
            if isinstance(part, slice):
                return found
            (answers := answers or Answers.empty(len(anchors), self.k)).put(part, found)
        assert answers
        return answers

    def _for_visitors(self, histories: Spans, popular: bool = False) -> Answers:
        served, answers = self._served, Answers.empty(len(histories.bounds), self.k)
        for part in runs(len(histories.bounds), self.anchors_at_once):
            own = histories.take(part)
            kind = self.routes.visitor_type(histories.flat()[1])
            anchors = np.full(len(own.bounds), served.model.nodes.type_ranges[kind].start)
            search, anchors, wanted = self._popular(anchors) if popular else (self._search, anchors, self._wanted)
            vectors = np.empty((len(anchors), 0)) if popular else visitor_vectors(served, self.routes, kind, own)
            asked = partial(_of_visitors, Visitors(vectors, own))
            answers.put(part, self._merged(search, self.routes.by_anchor[kind], anchors, asked, wanted))
        return answers

    def _merged(
        self, search: Search, routes: list[Route], anchors: np.ndarray, asked: Asked, wanted: Wanted
    ) -> Answers:
        pieces = []
        for relations, types in _apart(routes) if search.scorer.moves_candidates else routes:
            queries = _queries(anchors, relations)
            known, visitors = asked(queries, len(relations))
            nodes, scores = search.best(queries, types, known, wanted, visitors)
            arrays = nodes, scores, queries.relations.repeat(wanted.k)
            pieces.append(Answers(*(each.reshape(len(anchors), -1) for each in arrays)))
        return pieces[0] if len(self.routes.relations) == 1 else merged(pieces, self.k, self._question.distinct)


def _queries(anchors: np.ndarray, relations: np.ndarray) -> Queries:
    return Queries(anchors.repeat(len(relations)), relations[None].repeat(len(anchors), axis=0).ravel())


def _of_nodes(known: KnownEnds, queries: Queries, each: int) -> tuple[Spans, None]:
    return known.spans(queries), None


def _of_visitors(visitors: Visitors, queries: Queries, each: int) -> tuple[Spans, Visitors]:
    repeated = visitors.take(np.arange(len(queries.anchors)) // each)
    return repeated.histories, repeated


def _apart(routes: list[Route]) -> Iterator[Route]:
    return ((relation, types) for relations, types in routes for relation in relations[:, None])


def top_edges(predictor: Predictor, count: int, directed: bool, distinct: bool) -> tuple[np.ndarray, Answers]:
    """Return the anchors of the best `count` edges, and for each a line of one. An undirected edge comes once,
    from the end that scores it higher. The predictor's `k` must be `count` too.
    """
    rows, start, floor, size = predictor.every_anchor(), 0, NO_FLOOR, _FIRST_ANCHORS
    anchors, best = np.empty(0, int), Answers(*(each.ravel() for each in Answers.empty(0, 1)))
    while start < len(rows):  # the batches grow, since each raises the floor that spares the next its work
        some = rows[start : start + min(size, predictor.anchors_at_once)]
        start, size, answers = start + len(some), 4 * size, predictor.answer(some, floor)
        lines, places = np.nonzero(answers.nodes != UNKNOWN)
        anchors = np.append(anchors, some[lines])
        best = Answers(*(np.append(old, new[lines, places]) for old, new in zip(best, answers, strict=True)))
        order = np.lexsort((best.relations, best.nodes, anchors, -best.scores))
        if not directed:
            edges = np.minimum(anchors, best.nodes), np.maximum(anchors, best.nodes), best.relations * (not distinct)
            order = order[np.sort(np.unique(np.array(edges)[:, order], axis=1, return_index=True)[1])]
        anchors, best = anchors[order[:count]], Answers(*(each[order[:count]] for each in best))
        floor = float(best.scores[-1]) if len(anchors) == count else floor
    return anchors, Answers(*(each[:, None] for each in best))
