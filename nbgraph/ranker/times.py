"""The ranker's features of time: a source's recent history, what follows what, its own repeats, and trends."""

from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from nbgraph.options.training import NEXT
from nbgraph.ranker.events import (
    EVENT_FEATURES,
    RECENT,
    WEIGHINGS,
    Events,
    Histories,
    Proposals,
    Scratch,
    Timelines,
    count_recent,
    describe,
    new_scratch,
    read_histories,
)
from nbgraph.ranker.features import FeatureGroup, Shortlist, ShortlistQueries, logs_and_shares, vectors_of
from nbgraph.search.candidates import Types, rows_of
from nbgraph.system.blocks import Spans
from nbgraph.system.parallel import Pool

_TRENDING, _NEIGHBORS, _OWN = 40, 48, 48  # in a shortlist; the last only where repeats are offered
_KEPT_TRENDING, _TRENDING_SPAN = 256, 1 / 25  # from which those that a source lacks are taken


@dataclass(frozen=True, eq=False)
class TimeFeatures(FeatureGroup):
    """Features of the events' order and ages, which ignore relations and weights. It must be the last group."""

    events: Events

    def shortlist(self, asked: ShortlistQueries, earlier: np.ndarray) -> Shortlist:
        count, visitors, directed = len(earlier), asked.visitors, self.model.graph.directed
        sources = (visitors.rows if visitors else asked.queries.anchors).astype(np.int32)
        sessions, way = visitors.sessions if visitors else Spans.none(count), int(directed and self.side == "source")
        timelines = Timelines(1 + directed, way, sources, sessions, self.model.options.get("horizon") == NEXT)
        nodes, weights = np.full((count, RECENT), -1, np.int32), np.zeros((count, RECENT, WEIGHINGS), np.float32)
        read_histories(self.events, timelines, histories := Histories(nodes, weights, np.zeros((count, 2), "f")))
        if asked.types not in self._trends:
            self._trends[asked.types] = self._most_recent(asked.types)
        heaps = np.empty(_NEIGHBORS, np.int64), np.empty(_OWN * asked.repeats, np.int64)
        rows = asked.rows.start, asked.rows.stop
        more = Proposals(self._trends[asked.types], _TRENDING, *heaps, asked.barred, rows)
        lists = np.hstack([earlier, np.full((count, _TRENDING + sum(map(len, heaps))), -1, np.int32)])
        counts = np.zeros((*lists.shape, EVENT_FEATURES), np.float32)
        with self._scratches.one() as scratch:
            describe(self.events, timelines, histories, scratch, more, lists, counts)
        facts = np.log(histories.facts + 1e-3)[:, None].repeat(lists.shape[1], axis=1)
        features = np.concatenate([logs_and_shares(counts), facts, self._cosines(histories, lists)], axis=2)
        return Shortlist(lists[:, earlier.shape[1] :], lambda _: features)

    def _cosines(self, histories: Histories, lists: np.ndarray) -> np.ndarray:
        """Return each candidate's cosine with the history's mean direction, under each weighing."""
        rows, lengths = vectors_of(self.model, np.hstack([histories.nodes, lists]))
        means = (histories.weights / lengths[:, :RECENT, None]).transpose(0, 2, 1) @ rows[:, :RECENT]
        means /= np.sqrt(np.vecdot(means, means))[:, :, None] + 1e-9
        return rows[:, RECENT:] @ means.transpose(0, 2, 1) / lengths[:, RECENT:, None]

    def _most_recent(self, types: Types) -> np.ndarray:
        rows, directed = rows_of(self.model, types), self.model.graph.directed
        lines = (1 + directed) * rows + (directed and self.side == "target")
        count_recent(self.events, lines, _TRENDING_SPAN, counts := np.empty(len(rows), np.int64))
        return rows[np.argsort(-counts, kind="stable")[:_KEPT_TRENDING]].astype(np.int32)

    @cached_property
    def _trends(self) -> dict[Types, np.ndarray]:
        return {}

    @cached_property
    def _scratches(self) -> Pool[Scratch]:
        return Pool(partial(new_scratch, len(self.model.nodes)))
