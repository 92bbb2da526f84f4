"""The ranker's features of time: a source's recent history, what follows what, its own repeats, and trends."""

from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from nbgraph.ranker.events import (
    EVENT_FEATURES,
    HALF_LIVES,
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
from nbgraph.ranker.features import FeatureGroup, Shortlist, ShortlistQueries, logs_and_shares
from nbgraph.search.candidates import Types, rows_of
from nbgraph.system.blocks import Spans, gather
from nbgraph.system.parallel import Pool

_TRENDING, _NEIGHBORS, _OWN = 40, 48, 48  # in a shortlist; the last only where repeats are offered
_KEPT_TRENDING = 256  # from which those that a source lacks are taken


@dataclass(frozen=True, eq=False)
class TimeFeatures(FeatureGroup):
    """Features of the order and the ages of the events. They ignore relations and weights."""

    events: Events

    def shortlist(self, asked: ShortlistQueries, earlier: np.ndarray) -> Shortlist:
        count, visitors, directed = len(earlier), asked.visitors, self.model.graph.directed
        sources = (visitors.rows if visitors else asked.queries.anchors).astype(np.int32)
        sessions, until_last = (
            visitors.sessions if visitors else Spans.none(count),
            self.model.options.get("horizon") == "next",
        )
        timelines = Timelines(1 + directed, int(directed and self.side == "source"), sources, sessions, until_last)
        histories = Histories(
            np.full((count, RECENT), -1, np.int32),
            np.zeros((count, RECENT, WEIGHINGS), np.float32),
            np.zeros((count, 2), np.float32),
        )
        read_histories(self.events, timelines, histories)
        listed = np.hstack([earlier, self._trending(asked, earlier)])
        heaps = np.empty(_NEIGHBORS, np.int64), np.empty(_OWN * asked.repeats, np.int64)
        more = Proposals(listed.shape[1], *heaps, asked.barred, (asked.rows.start, asked.rows.stop))

        def described(lists: np.ndarray, out: np.ndarray) -> np.ndarray:
            with self._scratches.one() as scratch:
                describe(self.events, timelines, histories, scratch, more, lists, out)
            return out

        def features(lists: np.ndarray) -> np.ndarray:
            counts = logs_and_shares(described(lists, np.zeros((*lists.shape, EVENT_FEATURES), np.float32)))
            facts = np.broadcast_to(np.log(histories.facts + 1e-3)[:, None], (*lists.shape, 2))
            return np.dstack([counts, facts, self._cosines(histories, lists)])

        listed = np.hstack([listed, np.empty((count, sum(map(len, heaps))), np.int32)])
        described(listed, np.empty((0, 0, 0), np.float32))
        return Shortlist(listed[:, earlier.shape[1] :], features)

    def _cosines(self, histories: Histories, lists: np.ndarray) -> np.ndarray:
        """Return each candidate's cosine with the history's mean direction, under each weighing."""

        def directions(rows: np.ndarray) -> np.ndarray:
            return rows / (np.sqrt(np.einsum("ijk,ijk->ij", rows, rows))[:, :, None] + 1e-9)

        past, listed = (
            gather(self.model.vectors, each.clip(0).ravel()).reshape(*each.shape, -1)
            for each in (histories.nodes, lists)
        )
        means = directions(histories.weights.transpose(0, 2, 1) @ directions(past))
        return directions(listed) @ means.transpose(0, 2, 1)

    def _trending(self, asked: ShortlistQueries, earlier: np.ndarray) -> np.ndarray:
        """Return for each query the candidates with most recent events that are neither barred nor listed."""
        if asked.types not in self._trends:
            self._trends[asked.types] = self._most_recent(asked.types)
        nodes, (lines, barred) = self._trends[asked.types], asked.barred.flat()
        lines, barred = np.append(lines, np.arange(len(earlier)).repeat(earlier.shape[1])), np.append(barred, earlier)
        by_node = np.argsort(nodes)
        places = by_node[np.searchsorted(nodes[by_node], barred).clip(max=len(nodes) - 1)]
        is_taken = np.zeros((len(earlier), len(nodes)), bool)
        is_found = nodes[places] == barred
        is_taken[lines[is_found], places[is_found]] = True
        chosen = np.argsort(is_taken, axis=1, kind="stable")[:, :_TRENDING]
        return np.where(np.take_along_axis(is_taken, chosen, axis=1), -1, nodes[chosen])

    def _most_recent(self, types: Types) -> np.ndarray:
        rows, directed = rows_of(self.model, types), self.model.graph.directed
        lines = (1 + directed) * rows + (directed and self.side == "target")
        count_recent(self.events, lines, 2 * HALF_LIVES[1], counts := np.empty(len(rows), np.int64))
        best = rows[np.argsort(-counts, kind="stable")[:_KEPT_TRENDING]].astype(np.int32)
        return np.pad(best, (0, max(0, _TRENDING - len(best))), constant_values=-1)

    @cached_property
    def _trends(self) -> dict[Types, np.ndarray]:
        return {}

    @cached_property
    def _scratches(self) -> Pool[Scratch]:
        return Pool(partial(new_scratch, len(self.model.nodes)))
