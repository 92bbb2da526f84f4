"""Recall@k and NDCG@k: how many of a source's true targets are among the `k` that would be predicted for it."""

from collections.abc import Callable, Sequence

import numpy as np

from nbgraph.graph import Graph
from nbgraph.model import ANY_RELATION, Embedding, learns_relations
from nbgraph.nodes import UNKNOWN
from nbgraph.search.candidates import KnownEdges, KnownEnds, PairIndex, Queries
from nbgraph.search.names import is_seen, seen_part
from nbgraph.system.blocks import groups, slices
from nbgraph.system.budget import allowed

_LISTED_AT_ONCE = 1 << 20

# Given the rows of some sources, a relation and their known ends, it returns the rows of each one's best targets.
Predict = Callable[[np.ndarray, int, KnownEnds], np.ndarray]


class TrueLists:
    """The ground truth for top-k metrics: the distinct test targets of each source (and relation, if learned).

    An undirected edge within one type counts for both its ends. `edges` use the model's node numbers. `as_read` are the
    same edges with the file's own numbers, which tell apart the nodes that the model lacks. Those count as misses.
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
        self._truths = PairIndex.of(lists[distinct] * len(model.nodes) + targets[distinct], len(model.nodes))
        self._lists = np.unique(lists[distinct])  # those that can have a hit
        self._queries = Queries(anchors[firsts], relations[firsts]).take(self._lists)

    def figures(self, predict: Predict, known: Sequence[Graph], k: int) -> dict[str, float]:
        """Return the mean Recall@k and NDCG@k of the function `predict`, with the `known` edges excluded."""
        model, queries = self._model, self._queries
        hits, gains = np.zeros((2, len(self._sizes)))
        discounts = 1 / np.log2(np.arange(min(k, max(len(model.nodes), self._sizes.max()))) + 2)
        at_once = max(1, int(min(_LISTED_AT_ONCE, allowed() / 512)) // k)
        for part, ends in KnownEdges(model, [seen_part(model, graph) for graph in known], "target").indexed(
            queries.anchors
        ):
            for own in (part[chosen] for chosen in groups(queries.relations[part])):
                for some in (own[run] for run in slices(len(own), at_once)):
                    nodes, lists = (
                        predict(queries.anchors[some], int(queries.relations[some[0]]), ends),
                        self._lists[some],
                    )
                    is_hit = (nodes != UNKNOWN) & (self._truths.find(lists[:, None], nodes) >= 0)
                    hits[lists], gains[lists] = is_hit.sum(axis=1), is_hit @ discounts[: nodes.shape[1]]
        ideal = np.cumsum(discounts)[np.minimum(self._sizes, k) - 1]
        return {f"recall_at_{k}": float(np.mean(hits / self._sizes)), f"ndcg_at_{k}": float(np.mean(gains / ideal))}


def count_trained_on(model: Embedding, edges: Graph) -> int:
    """Count the `edges`, numbered by the model's nodes, that are also among its training edges."""
    edges, count = seen_part(model, edges), 0
    relations = np.full(edges.edge_count, ANY_RELATION) if edges.relations is None else edges.relations
    for part, ends in KnownEdges(model, [model.graph], "target").indexed(edges.sources):
        rows = ends.rows(Queries(edges.sources, relations).take(part))
        count += int(np.count_nonzero(ends.pairs.find(rows, edges.targets[part]) >= 0))
    return count


def _within_a_type(model: Embedding, edges: Graph, as_read: Graph) -> np.ndarray:
    if (types := as_read.nodes.type_ids) is not None:
        return types[as_read.sources] == types[as_read.targets]
    seen = (edges.sources != UNKNOWN) & (edges.targets != UNKNOWN)
    alike = model.nodes.types_of(edges.sources * seen) == model.nodes.types_of(edges.targets * seen)
    return alike & (seen | (model.nodes.type_ids is None))
