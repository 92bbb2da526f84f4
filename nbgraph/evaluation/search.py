"""The best candidates of many queries."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from nbgraph.cpu.leaders import unpack
from nbgraph.cpu.search import TILE, Catalog, Limits, Questions, search
from nbgraph.evaluation.candidates import Queries
from nbgraph.evaluation.catalogs import Catalogs
from nbgraph.evaluation.kinds import Types
from nbgraph.evaluation.scoring import Scorer
from nbgraph.evaluation.shortlists import search_on
from nbgraph.model import Embedding, unreached_rows
from nbgraph.system.blocks import Spans, runs
from nbgraph.system.budget import allowed
from nbgraph.system.parallel import Parallel

_QUERIES_A_TASK = 24 * TILE  # which stay in the cache while all the candidates go by
_QUERIES_A_LAUNCH = 4096
_KEPT_AT_ONCE = 1 << 22
_KEPT_BYTES = 80  # of an answer, while it is sorted
_LISTED_SHARE = 1 / 64  # of the nodes, under which scoring each in full is quicker than screening all
NO_FLOOR = float(np.finfo(np.float32).min)
EVERY_NODE = Limits(np.empty(0, bool), np.empty(0, np.int32), 0)


class Visitors(NamedTuple):
    """Anchors that the model does not know. Each query's own anchor then only says of what type its visitor is."""

    vectors: np.ndarray
    histories: Spans  # ascending

    def take(self, lines: np.ndarray | slice) -> "Visitors":
        return Visitors(self.vectors[lines], self.histories.take(lines))


class Wanted(NamedTuple):
    k: int
    limits: Limits = EVERY_NODE
    threads: int = 1
    floor: float = NO_FLOOR  # the lowest score that is of any use
    lists: Callable[[tuple[int, int]], tuple[Catalog, int] | None] | None = None  # of an index, and the probes
    screen: Any = None  # a GPU's


def limits_of(model: Embedding, among: np.ndarray | None = None, excluded: np.ndarray | None = None) -> Limits:
    """Keep to some rows, and bar others. Unreached nodes are always barred: their zeros may outscore real vectors."""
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
    """Any number of threads may use it at once."""

    def __init__(self, scorer: Scorer) -> None:
        self.scorer, self.catalogs = scorer, Catalogs(scorer)

    def best(
        self, queries: Queries, types: Types, known: Spans, wanted: Wanted, visitors: Visitors | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return each query's best nodes of these types that are not `known`, and their scores. Past the last are -1
        and minus infinity. The anchors are of one type, and so are the relations if they move the candidates.
        """
        count, scorer = len(queries.anchors), self.scorer
        threads = min(wanted.threads, scorer.most_threads) if count > TILE else 1
        most, offer = (
            (_QUERIES_A_LAUNCH, partial(search_on, wanted.screen)) if wanted.screen else (_QUERIES_A_TASK, search)
        )
        size = TILE * math.ceil(count / TILE / threads / math.ceil(count / threads / most))
        parallel, parts, heaps = Parallel(threads), runs(count, size), np.empty((count, wanted.k), np.int64)
        floor: float | None = wanted.floor

        def ask(rows: range, part: slice) -> Questions:
            (anchors, relations), own = queries.take(part), visitors and visitors.take(part)
            lifted = _narrow(scorer.anchors(anchors, relations, own and own.vectors))
            terms = scorer.terms(anchors, rows, own and own.histories) or Spans.none(len(anchors))
            selves = np.full(len(anchors), -1, np.int32) if own else anchors.astype(np.int32)
            return Questions(lifted, selves, known.take(part), terms, heaps[part])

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
            nodes[short], scores[short] = self.best(
                queries.take(short),
                types,
                known.take(short),
                wanted._replace(lists=None),
                visitors and visitors.take(short),
            )
        return nodes, scores

    def _catalogs(self, type_id: int, relation: int, wanted: Wanted) -> Iterator[tuple[Catalog, Limits]]:
        if wanted.lists and (found := wanted.lists(self.catalogs.key(type_id, relation))):
            yield found[0], Limits(*wanted.limits[:2], found[1])
        else:
            yield from ((catalog, wanted.limits) for catalog in self.catalogs.of(type_id, relation))


@np.errstate(over="ignore")
def _narrow(lifted: np.ndarray) -> np.ndarray:
    return lifted.astype(np.float32)
