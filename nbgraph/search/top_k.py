"""The exact top-k search: the best candidates of many queries, on all the threads or with a GPU's help."""

import math
import threading
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from nbgraph.backends.cpu.memory import zeros
from nbgraph.model import ANY_RELATION, Embedding, unreached_rows
from nbgraph.search.candidates import Queries, Types, Visitors
from nbgraph.search.cpu import (
    PANEL,
    TILE,
    Catalog,
    Form,
    Limits,
    QueryBatch,
    pack,
    rescore,
    screened_columns,
    search,
    unpack,
)
from nbgraph.search.scorer import Scorer, TermScorer, affordable_threads, as_float32
from nbgraph.system.blocks import Spans, slices
from nbgraph.system.budget import affordable, allowed, release_pages
from nbgraph.system.parallel import Parallel

_KEPT_SHARE = 1 / 4  # of the memory
_BYTES_A_FLOAT = 6  # of a catalog: a float32 and an int16
_COPIES, _FEWEST_BYTES = 2, 256e6  # cap the cache, since each relation may have its own copy of the vectors
_QUERIES_A_TASK = 24 * TILE  # few enough to stay in the CPU's cache while all the candidates are scanned
_QUERIES_A_LAUNCH = 4096
_KEPT_AT_ONCE = 1 << 22
_KEPT_BYTES = 80  # of a result, while it is sorted
_LISTED_SHARE = 1 / 64  # of the nodes, under which scoring each in full is quicker than screening all
NO_FLOOR = float(np.finfo(np.float32).min)
EVERY_NODE = Limits(np.empty(0, bool), np.empty(0, np.int32), 0)

_SPARE = 16  # in a shortlist, so that near ties seldom leave its last place in doubt
_LONGEST = 1024  # shortlist on a GPU, since each insertion scans the whole list


Allocate = Callable[[tuple[int, ...], type], np.ndarray]  # returns zeros of a shape and a dtype


def form_of(scorer: Scorer) -> Form:
    is_distance = scorer.comparator in ("l2", "squared_l2")
    return Form(is_distance * (scorer.model.vectors.shape[1] - scorer.bias), scorer.comparator == "l2")


@np.errstate(over="ignore")
def lift(scorer: Scorer, rows: range | np.ndarray, relation: int, width: int, allocate: Allocate) -> np.ndarray:
    """Return the float32 candidate vectors of some nodes, as `Scorer.candidates` computes them."""
    lifted = allocate((len(rows), width), np.float32)
    for part in slices(len(rows), max(1, scorer.rows_at_once // 8)):
        lifted[part] = scorer.candidates(np.asarray(rows[part]), relation)
        release_pages()
    return lifted


def packed(first: int, lifted: np.ndarray, nodes: np.ndarray, form: Form, allocate: Allocate) -> Catalog:
    """Quantise these nodes' vectors into a `Catalog` for the search kernel, in this order, padded to whole panels."""
    nodes = np.append(nodes, np.full(-len(nodes) % PANEL, -1)).astype(np.int32)
    shape = len(nodes) // PANEL, (screened_columns(lifted.shape[1], form) + 1) // 2, PANEL, 2
    return pack(first, lifted, nodes, form, allocate(shape, np.int16), allocate(nodes.shape, np.float32))


class Catalogs:
    """A thread-safe cache of a scorer's catalogs, by type and relation, within a share of the memory."""

    def __init__(self, scorer: Scorer) -> None:
        self._scorer, self.form, self._lock = scorer, form_of(scorer), threading.Lock()
        self.width = scorer.anchors(np.empty(0, np.int32), np.empty(0, np.int32)).shape[1]
        self._kept: dict[tuple[int, int], Catalog] = {}
        self._most = min(
            _KEPT_SHARE * affordable(), _FEWEST_BYTES + _COPIES * _BYTES_A_FLOAT * scorer.model.vectors.size
        )

    def key(self, type_id: int, relation: int) -> tuple[int, int]:
        return type_id, relation if self._scorer.moves_candidates else ANY_RELATION

    def of(self, type_id: int, relation: int) -> Iterator[Catalog]:
        """Yield the catalog of a type's nodes; or if it is too large to keep, a new one for each block of them."""
        rows, key = self._scorer.model.nodes.type_ranges[type_id], self.key(type_id, relation)
        if key not in self._kept and rows:
            with self._lock:
                held = len(rows) + sum(len(each.lifted) for each in self._kept.values())
                if key not in self._kept and held * self.width * _BYTES_A_FLOAT <= self._most:
                    self._kept[key] = self._make(rows, relation)
        if key in self._kept:
            yield self._kept[key]
        else:
            yield from (self._make(rows[part], relation) for part in slices(len(rows), self._scorer.rows_at_once))

    def _make(self, rows: range, relation: int) -> Catalog:
        lifted = lift(self._scorer, rows, relation, self.width, _aligned)
        return packed(rows.start, lifted, np.arange(rows.start, rows.stop), self.form, _aligned)


def _aligned(shape: tuple[int, ...], dtype: type) -> np.ndarray:
    return zeros(*shape, dtype=dtype)


class SearchSettings(NamedTuple):
    """How many results a search returns, which candidates it considers, and where it runs."""

    k: int
    limits: Limits = EVERY_NODE
    threads: int = 1
    floor: float = NO_FLOOR  # the lowest score that is of any use
    lists: Callable[[tuple[int, int]], tuple[Catalog, int] | None] | None = None  # an index's lists, and probes
    screen: Any = None  # a GPU's first pass


def limits_of(model: Embedding, among: np.ndarray | None = None, excluded: np.ndarray | None = None) -> Limits:
    """Limit a search to the rows `among`, less those `excluded`.

    Nodes that inference could not reach are always left out, since their vectors of zeros may outscore real ones.
    """
    unreached = unreached_rows(model)
    if among is None and excluded is None and not len(unreached):
        return EVERY_NODE
    barred = np.full(len(model.nodes), among is not None)
    for rows, is_barred in (among, False), (excluded, True), (unreached, True):
        if rows is not None:
            barred[rows] = is_barred
    are_few = among is not None and len(among) < _LISTED_SHARE * len(barred)
    return Limits(barred, np.flatnonzero(~barred).astype(np.int32) if are_few else EVERY_NODE.listed, 0)


def queries_at_once(scorer: Scorer, k: int) -> int:
    return max(1, min(scorer.rows_at_once, int(min(_KEPT_AT_ONCE, allowed() / 4 / _KEPT_BYTES)) // k))


class Search:
    """A thread-safe top-k search under one scorer."""

    def __init__(self, scorer: Scorer) -> None:
        self.scorer, self.catalogs = scorer, Catalogs(scorer)

    def best(
        self, queries: Queries, types: Types, known: Spans, wanted: SearchSettings, visitors: Visitors | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return each query's best nodes of these types that are not `known`, and their scores.

        Spare places hold -1 and minus infinity. The anchors must be of one type. If relations are applied to the
        candidates, the queries must also have one relation.
        """
        count, scorer = len(queries.anchors), self.scorer
        threads = affordable_threads(scorer, wanted.threads) if count > TILE else 1
        most = _QUERIES_A_LAUNCH if wanted.screen else _QUERIES_A_TASK
        offer = partial(_search_on, wanted.screen) if wanted.screen else search
        size = TILE * math.ceil(count / TILE / threads / math.ceil(count / threads / most))
        parallel, parts, heaps = Parallel(threads), slices(count, size), np.empty((count, wanted.k), np.int64)
        floor: float | None = wanted.floor

        def ask(rows: range, part: slice) -> QueryBatch:
            (anchors, relations), own = queries.take(part), visitors and visitors.take(part)
            lifted = as_float32(scorer.anchors(anchors, relations, own and own.vectors))
            if isinstance(scorer, TermScorer):
                terms = scorer.terms(queries.take(part), rows, own)
            else:
                terms = Spans.none(len(anchors))
            selves = (own.rows if own else anchors).astype(np.int32)
            return QueryBatch(lifted, selves, known.take(part), terms, heaps[part])

        for type_id in types:
            questions = parallel.map(partial(ask, scorer.model.nodes.type_ranges[type_id]), parts)
            for catalog, limits in self._catalogs(type_id, int(queries.relations[0]), wanted):
                parallel.map(partial(offer, catalog, self.catalogs.form, limits, floor), questions)
                floor = None
        nodes, scores = np.empty(heaps.shape, np.int32), np.empty(heaps.shape, np.float32)
        if floor is None:
            parallel.map(lambda part: unpack(heaps[part], nodes[part], scores[part]), parts)
        else:
            nodes[:], scores[:] = -1, -np.inf
        # The lists that an index looked in may have held too few.
        if wanted.lists and wanted.floor == NO_FLOOR and len(short := np.flatnonzero(nodes[:, -1] < 0)):
            exact, own = wanted._replace(lists=None), visitors and visitors.take(short)
            nodes[short], scores[short] = self.best(queries.take(short), types, known.take(short), exact, own)
        return nodes, scores

    def _catalogs(self, type_id: int, relation: int, wanted: SearchSettings) -> Iterator[tuple[Catalog, Limits]]:
        if wanted.lists and (found := wanted.lists(self.catalogs.key(type_id, relation))):
            yield found[0], Limits(*wanted.limits[:2], found[1])
        else:
            yield from ((catalog, wanted.limits) for catalog in self.catalogs.of(type_id, relation))


def _search_on(
    screen: Any, catalog: Catalog, form: Form, limits: Limits, floor: float | None, asked: QueryBatch
) -> None:
    """Search a catalog with a GPU, which shortlists candidates. Exact rescoring makes the result equal the CPU's."""
    length, rows = asked.best.shape[1] + _SPARE, slice(catalog.first, catalog.first + len(catalog.lifted))
    if len(limits.listed) or length > _LONGEST:
        return search(catalog, form, limits, floor, asked)
    queries, before = asked.lifted[:, : screened_columns(asked.lifted.shape[1], form)], asked.best.copy()
    found = screen.shortlists(queries, catalog.lifted, limits.barred[rows], _skipped(asked, rows), length)
    if len(doubtful := rescore(catalog, form, limits, floor, asked, *found)):
        again = asked._replace(best=before).take(doubtful)
        search(catalog, form, limits, floor, again)
        asked.best[doubtful] = again.best


def _skipped(asked: QueryBatch, rows: slice) -> np.ndarray:
    """Return the flat (query, node) positions for the GPU to skip: excluded nodes, and those with terms to add."""
    own = np.arange(len(asked.anchors)), asked.anchors
    lines, nodes = map(np.concatenate, zip(own, asked.known.flat(), asked.terms.flat(), strict=True))
    inside = (nodes >= rows.start) & (nodes < rows.stop)
    return np.unique(lines[inside].astype(np.int64) * (rows.stop - rows.start) + (nodes[inside] - rows.start))
