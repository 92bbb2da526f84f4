"""A model with more edges, and with the nodes that they bring."""

from functools import partial
from typing import NamedTuple

import numpy as np

from nbgraph.graph import Graph, summary
from nbgraph.model import INFERRED, UNREACHED, Embedding, inferred_rows, learns_relations, trained_on, unreached_rows
from nbgraph.nodes import UNKNOWN
from nbgraph.system.blocks import gather, paced
from nbgraph.system.budget import big_array
from nbgraph.updating.merging import Merged
from nbgraph.updating.spreading import arcs_of, spread

_MOST_NAMED = 1000  # unreached nodes, in the report
_OUTDATED = ("format", "checkpoint_version", "update")  # keys of the old report


class Arrivals(NamedTuple):
    model: Embedding
    graph: Graph  # the model's edges and the new ones
    vectors: np.ndarray  # for each of its nodes: the model's, or zeros
    new: np.ndarray  # the ascending rows that are to be filled in
    shared: dict[str, np.ndarray]  # the model's, to which any new relations are to be added

    @classmethod
    def of(cls, model: Embedding, merged: Merged) -> "Arrivals":
        graph, old_rows = merged.graph, merged.old_rows
        vectors = big_array((graph.node_count, model.vectors.shape[1]), np.float32, share=1 / 4)
        for part in paced(vectors):
            known = old_rows[part] != UNKNOWN
            vectors[part][known] = gather(model.vectors, old_rows[part][known])
        new = np.flatnonzero((old_rows == UNKNOWN) | np.isin(old_rows, unreached_rows(model))).astype(np.int32)
        return cls(model, graph, vectors, new, dict(model.shared))

    @property
    def new_relations(self) -> range:
        """The relations that are to be learned."""
        return range(
            len(self.model.graph.relation_names), len(self.graph.relation_names) * learns_relations(self.model)
        )

    def neighbor_means(self) -> tuple[np.ndarray, np.ndarray]:
        """Return a mean of its neighbours' vectors for each new node, and whether it was reached."""
        return spread(arcs_of(self.graph, self.new), partial(gather, self.vectors), self.vectors.shape[1])


def extended(arrivals: Arrivals, merged: Merged, reached: np.ndarray) -> Embedding:
    """Return the model of a merged graph, once the new vectors are filled in. Those not `reached` are zeros."""
    (model, graph, vectors, new, shared), (_, old_rows, left_out, _) = arrivals, merged
    arrived = old_rows == UNKNOWN
    untrained = np.flatnonzero(arrived | np.isin(old_rows, inferred_rows(model))).astype(np.int32)
    counts = {
        "known_nodes": len(model.vectors),
        "new_nodes": int(arrived.sum()),
        "inferred": int(reached.sum()),
        "unreached": int((~reached).sum()),
        "unreached_nodes": [graph.nodes.key(row) for row in new[~reached][:_MOST_NAMED].tolist()],
        "new_edges": graph.edge_count - model.graph.edge_count,
        "unseen_relation_edges": left_out,
        "trained_on": trained_on(model),
    }
    report = {name: value for name, value in model.report.items() if name not in _OUTDATED}
    report |= {**summary(graph), "infer": counts}
    shared = {**shared, INFERRED: untrained, UNREACHED: new[~reached]}
    return Embedding(graph, vectors, model.options, report, model.tables, shared, unchecked=model.unchecked)
