"""Recall@k and NDCG@k: how many of a source's true targets are among the `k` that would be predicted for it."""

from collections.abc import Callable, Sequence

import numpy as np

from nbgraph.graph import Graph
from nbgraph.model import ANY_RELATION, Embedding, learns_relations
from nbgraph.nodes import UNKNOWN
from nbgraph.search.candidates import KnownEdges, KnownEnds, PairIndex, Queries
from nbgraph.search.names import Key, is_seen, seen_part
from nbgraph.system.blocks import groups, slices
from nbgraph.system.budget import allowed

_LISTED_AT_ONCE = 1 << 20

# Given the rows of some sources, a relation and their known ends, it returns the rows of each one's best targets. If
# the model lacks the sources, their rows are UNKNOWN, and the last argument names them.
Predict = Callable[[np.ndarray, int, KnownEnds, list[Key] | None], np.ndarray]


class TrueLists:
    """The ground truth for top-k metrics: the distinct test targets of each source (and relation, if learned).

    An undirected edge within one type counts for both its ends. `edges` use the model's node numbers. `as_read` are the
    same edges with the file's own numbers, which tell apart the nodes that the model lacks. Such a target is a miss.
    """

    def __init__(self, model: Embedding, edges: Graph, as_read: Graph) -> None:
        self._model, self._read_nodes = model, as_read.nodes
        relations = np.asarray(edges.relations) if learns_relations(model) else np.full(edges.edge_count, ANY_RELATION)
        columns = np.array([as_read.sources, as_read.targets, edges.sources, edges.targets, relations], np.int32)
        if not model.graph.directed:
            both = _within_a_type(model, edges, as_read) & (as_read.sources != as_read.targets)
            columns = np.hstack([columns, columns[[1, 0, 3, 2, 4]][:, both]])
        names, their_names, anchors, targets, relations = columns
        asked = names.astype(np.int64) * (len(edges.relation_names) + 1) + relations
        _, firsts, lists = np.unique(asked, return_index=True, return_inverse=True)
        distinct = np.unique(lists * as_read.node_count + their_names, return_index=True)[1]
        self._sizes = np.bincount(lists[distinct])
        self._names, self._is_known = names[firsts], anchors[firsts] != UNKNOWN
        distinct = distinct[((targets != UNKNOWN) & (relations < len(model.graph.relation_names)))[distinct]]
        self._truths = PairIndex.of(lists[distinct] * len(model.nodes) + targets[distinct], len(model.nodes))
        self._lists = np.flatnonzero(relations[firsts] < len(model.graph.relation_names))  # those that can be answered
        self._queries = Queries(anchors[firsts], relations[firsts]).take(self._lists)

    def source_counts(self) -> dict[str, int]:
        """Count the sources that the model has, and those that it lacks."""
        return {
            "known": len(np.unique(self._names[self._is_known])),
            "unknown": len(np.unique(self._names[~self._is_known])),
        }

    def figures(self, predict: Predict, known: Sequence[Graph], k: int) -> dict[str, dict[str, float | None]]:
        """Return the mean Recall@k and NDCG@k of the function `predict`, with the `known` edges excluded: over "all"
        the sources, the "known" ones and the "unknown" ones. A mean over none is None. "all" also has the coverage.
        """
        model, queries = self._model, self._queries
        (hits, gains), is_offered = np.zeros((2, len(self._sizes))), np.zeros(len(model.nodes), bool)
        discounts = 1 / np.log2(np.arange(min(k, max(len(model.nodes), int(self._sizes.max())))) + 2)
        at_once = max(1, int(min(_LISTED_AT_ONCE, allowed() / 512)) // len(discounts))
        kinds = 2 * queries.relations + self._is_known[self._lists]
        for part, ends in KnownEdges(model, [seen_part(model, graph) for graph in known], "target").indexed(
            queries.anchors
        ):
            for own in (part[chosen] for chosen in groups(kinds[part])):
                for some in (own[run] for run in slices(len(own), at_once)):
                    lists = self._lists[some]
                    keys = None if self._is_known[lists[0]] else list(map(self._read_nodes.key, self._names[lists]))
                    nodes = predict(queries.anchors[some], int(queries.relations[some[0]]), ends, keys)
                    is_hit = (nodes != UNKNOWN) & (self._truths.find(lists[:, None], nodes) >= 0)
                    is_offered[nodes[nodes != UNKNOWN]] = True
                    hits[lists], gains[lists] = is_hit.sum(axis=1), is_hit @ discounts[: nodes.shape[1]]
        ideal = np.cumsum(discounts)[np.minimum(self._sizes, len(discounts)) - 1]
        by_list = {f"recall_at_{k}": hits / self._sizes, f"ndcg_at_{k}": gains / ideal}
        chosen = {"all": np.ones_like(self._is_known), "known": self._is_known, "unknown": ~self._is_known}
        figures = {
            who: {name: float(values[own].mean()) if own.any() else None for name, values in by_list.items()}
            for who, own in chosen.items()
        }
        catalogue = sum(len(rows) for rows in model.nodes.type_ranges if is_offered[rows.start : rows.stop].any())
        figures["all"][f"coverage_at_{k}"] = float(is_offered.sum() / max(1, catalogue))
        return figures


def are_trained_on(model: Embedding, edges: Graph) -> np.ndarray:
    """Return a mask of the `edges`, numbered by the model's nodes, that are also among its training edges."""
    seen, edges = (mask := is_seen(model, edges, slice(None))).nonzero()[0], seen_part(model, edges)
    relations = np.full(edges.edge_count, ANY_RELATION) if edges.relations is None else edges.relations
    for part, ends in KnownEdges(model, [model.graph], "target").indexed(edges.sources):
        rows = ends.rows(Queries(edges.sources, relations).take(part))
        mask[seen[part]] = ends.pairs.find(rows, edges.targets[part]) >= 0
    return mask


def _within_a_type(model: Embedding, edges: Graph, as_read: Graph) -> np.ndarray:
    if (types := as_read.nodes.type_ids) is not None:
        return types[as_read.sources] == types[as_read.targets]
    seen = (edges.sources != UNKNOWN) & (edges.targets != UNKNOWN)
    alike = model.nodes.types_of(edges.sources * seen) == model.nodes.types_of(edges.targets * seen)
    return alike & (seen | (model.nodes.type_ids is None))
