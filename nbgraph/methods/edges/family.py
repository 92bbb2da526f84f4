"""The family of edge models, and the step that turns trained rows into a model's vectors and relations."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import numpy as np

from nbgraph.errors import OptionError
from nbgraph.features import NEW, PLACED
from nbgraph.graph import Graph
from nbgraph.methods.edges.bags import average_bags, new_features, separators_of, with_feature_nodes
from nbgraph.methods.edges.options import EdgeOptions
from nbgraph.methods.edges.relations import EdgeScorer, RelationLayout
from nbgraph.methods.family import Family, with_ranker
from nbgraph.model import Embedding, Trained
from nbgraph.nodes import Nodes
from nbgraph.search.scorer import Scorer
from nbgraph.system.blocks import row_blocks
from nbgraph.tables import Layout
from nbgraph.updating.merge import NewNodes
from nbgraph.updating.placement import PLACEMENT

if TYPE_CHECKING:
    from nbgraph.backends.device import Device
    from nbgraph.training.objective import Objective
    from nbgraph.training.plan import Plan
    from nbgraph.updating.warm_start import WarmStart

_FEWEST_TO_CENTER = 1000  # nodes of a type in a partition; the mean of fewer is too noisy


class EdgeFamily(Family[EdgeOptions]):
    outputs = ("relations", *PLACEMENT, PLACED, NEW)
    uses_features = places_by_features = infers_by_training = infers_on_gpu = True

    def prepare_graph(self, graph: Graph, options: EdgeOptions) -> Graph:
        for type_name, separator in separators_of(options.entities).items():
            if graph.features:
                raise OptionError(f"--features does not go with entities.{type_name}.featurized. Leave one out.")
            graph = with_feature_nodes(graph, type_name, separator)
        return graph

    def graph_defaults(self, graph: Graph, options: EdgeOptions, given: Mapping[str, Any]) -> EdgeOptions:
        from nbgraph.methods.edges.graph_defaults import with_relation_loss, with_tried_epochs

        return with_tried_epochs(self, graph, with_relation_loss(graph, options, given), given)

    def objective(self, graph: Graph, options: EdgeOptions) -> "Objective":
        from nbgraph.methods.edges.objective import EdgeObjective

        return EdgeObjective(graph, options)

    def finish(self, trained: Trained[EdgeOptions], memory: float, device: "Device | None") -> dict[str, np.ndarray]:
        """Make the vectors: average the bags, add the global vectors, and put real parts before imaginary ones."""
        graph, options, tables, shared = trained
        vectors = super().finish(trained, memory, device)["vectors"]
        _center_partitions(tables.layout, vectors)
        average_bags(graph, options, vectors)
        relations = RelationLayout(asdict(options), graph)
        for kind, rows in enumerate(np.split(vectors, tables.layout.first_nodes[1:-1])):
            shift = shared["global_vectors"][kind] if options.global_vector else np.float32(0)
            for block in row_blocks(rows):
                rows[block] = (rows[block] + shift).take(relations.columns, axis=1)
        return self.with_placement(
            trained, {"vectors": vectors, "relations": relations.for_model(shared["relation_rows"])}
        )

    def scorer(self, model: Embedding) -> Scorer:
        return with_ranker(EdgeScorer.of(model))

    def implied_nodes(self, model: Embedding, added: Nodes) -> list[Nodes]:
        return new_features(model, added)

    def infer(self, new_nodes: NewNodes, given: Mapping[str, Any]) -> np.ndarray:
        from nbgraph.methods.edges.fold_in import infer_by_training

        return infer_by_training(self, new_nodes, given)

    def move(self, new_nodes: NewNodes, touched: np.ndarray, given: Mapping[str, Any]) -> np.ndarray:
        """Adjust the old nodes that gained edges, except for bags, which must remain the means of their features."""
        nodes = new_nodes.graph.nodes
        for type_name in separators_of(new_nodes.model.options.get("entities", {})):
            touched = touched[np.asarray(nodes.type_ids)[touched] != nodes.type_id(type_name)]
        return super().move(new_nodes, touched, given)

    def start(self, model: Embedding, plan: "Plan") -> "WarmStart":
        from nbgraph.methods.edges.initial_vectors import EdgeStart

        return EdgeStart(model, plan)

    def gpu_check_options(self, options: EdgeOptions) -> dict[str, Any]:
        kept = ("operator", "comparator", "bias", "loss", "reciprocal", "n3", "dura", "relation_loss")
        # The choice of GPU kernels also depends on a global vector and on the rows' width, of which all over 256 floats
        # are alike. If there are two ways, they take batches in turn, so the check needs several.
        sizes = {"dim": min(options.dim, 272), "batch_size": 60}
        return {name: getattr(options, name) for name in (*kept, "global_vector")} | sizes


def _center_partitions(layout: Layout, vectors: np.ndarray) -> None:
    """Give a type's nodes the same mean in every partition. They were assigned at random, but the means drift apart,
    since a node's negatives come only from its own partition.
    """
    for kind, rows in enumerate(np.split(vectors, layout.first_nodes[1:-1])):
        counts = layout.counts[1:, kind, None]
        if layout.resident[kind] or counts.min() < _FEWEST_TO_CENTER:
            continue

        def parts_of(block: slice, first: int = layout.first_nodes[kind], size: int = len(rows)) -> np.ndarray:
            return layout.locate(first + np.arange(*block.indices(size)))[1] - 1

        sums = np.zeros((layout.partitions, rows.shape[1]))
        for block in row_blocks(rows):
            sums += (parts_of(block) == np.arange(layout.partitions)[:, None]).astype(np.float32) @ rows[block]
        shifts = (sums.sum(axis=0) / len(rows) - sums / counts).astype(np.float32)
        for block in row_blocks(rows):
            rows[block] += shifts[parts_of(block)]
