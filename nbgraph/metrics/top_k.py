"""Recall@k and NDCG@k: how many of a source's true targets are among the `k` that would be predicted for it."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from nbgraph.graph import Graph
from nbgraph.metrics.ranking import is_seen, seen_part
from nbgraph.model import ANY_RELATION, Embedding, learns_relations
from nbgraph.nodes import UNKNOWN
from nbgraph.search.candidates import KnownEnds, KnownLoad, Queries, alike, type_ids
from nbgraph.search.scorer import Scorer
from nbgraph.system.blocks import runs
from nbgraph.system.machine import usable_cores


class TrueLists:
    """The distinct targets of each source of a test file, and of each relation if the model tells them apart.

    An undirected edge within one type counts for both its ends. `edges` are those `as_read`, in the model's rows: only
    the former tell apart the nodes that the model lacks, which count as misses.
    """

    def __init__(self, model: Embedding, edges: Graph, as_read: Graph) -> None:
        seen, self._model = is_seen(model, edges, slice(None)), model
        relations = np.asarray(edges.relations) if learns_relations(model) else np.full(len(seen), ANY_RELATION)
        columns = np.array([as_read.sources, as_read.targets, edges.sources, edges.targets, relations, seen], np.int32)
        if not model.graph.directed:
            both = _within_a_type(model, edges, as_read) & (as_read.sources != as_read.targets)
            columns = np.hstack([columns, columns[[1, 0, 3, 2, 4, 5]][:, both]])
        names, their_names, anchors, targets, relations, seen = columns
        asked = names.astype(np.int64) * (len(edges.relation_names) + 1) + relations
        _, firsts, lists = np.unique(asked, return_index=True, return_inverse=True)
        distinct = np.unique(lists * as_read.node_count + their_names, return_index=True)[1]
        self._sizes = np.bincount(lists[distinct])
        distinct = distinct[seen[distinct] > 0]
        self._truths = lists[distinct] * len(model.nodes) + targets[distinct]
        self._lists = np.unique(lists[distinct])  # those that can have a hit
        self._queries = Queries(anchors[firsts], relations[firsts]).take(self._lists)

    def figures(self, scorer: Scorer, known: Sequence[Graph], k: int, screen: Any = None) -> dict[str, float]:
        """Return the means over the lists. The edges of `known` are not predicted."""
        from nbgraph.search.top_k import Search, Wanted, limits_of, queries_at_once  # imports numba

        model, search = self._model, Search(scorer)
        known = [seen_part(model, graph) for graph in known]
        wanted = Wanted(min(k, len(model.nodes)), limits_of(model), usable_cores(), screen=screen)
        hits, gains = np.zeros((2, len(self._sizes)))
        discounts, truths = 1 / np.log2(np.arange(min(k, max(wanted.k, self._sizes.max()))) + 2), np.sort(self._truths)
        for part in KnownLoad(model, known, "target").parts(self._queries.anchors):
            ends = KnownEnds(model, known, self._queries.take(part), "target")
            for chosen, types in alike(scorer, self._queries.take(part)):
                for some in (part[chosen[run]] for run in runs(len(chosen), queries_at_once(scorer, wanted.k))):
                    queries, lists = self._queries.take(some), self._lists[some]
                    nodes = search.best(queries, types, ends.spans(queries), wanted)[0]
                    offered = lists[:, None] * len(model.nodes) + nodes
                    is_hit = (nodes >= 0) & (truths[np.searchsorted(truths[:-1], offered)] == offered)
                    hits[lists], gains[lists] = is_hit.sum(axis=1), is_hit @ discounts[: wanted.k]
        ideal = np.cumsum(discounts)[np.minimum(self._sizes, k) - 1]
        return {f"recall_at_{k}": float(np.mean(hits / self._sizes)), f"ndcg_at_{k}": float(np.mean(gains / ideal))}


def count_trained_on(model: Embedding, edges: Graph) -> int:
    """Count the edges, in the model's rows, that are also among its own."""
    edges, count = seen_part(model, edges), 0
    relations = np.full(edges.edge_count, ANY_RELATION) if edges.relations is None else edges.relations
    for part in KnownLoad(model, [model.graph], "target").parts(edges.sources):
        queries = Queries(edges.sources, relations).take(part)
        count += int(KnownEnds(model, [model.graph], queries, "target").has(queries, edges.targets[part]).sum())
    return count


def _within_a_type(model: Embedding, edges: Graph, as_read: Graph) -> np.ndarray:
    if (types := as_read.nodes.type_ids) is not None:
        return types[as_read.sources] == types[as_read.targets]
    seen = (edges.sources != UNKNOWN) & (edges.targets != UNKNOWN)
    alike = type_ids(model, edges.sources * seen) == type_ids(model, edges.targets * seen)
    return alike & (seen | (model.nodes.type_ids is None))
