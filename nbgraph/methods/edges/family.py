"""The family of edge models."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from nbgraph.evaluation.scoring import Scorer
from nbgraph.graph import Graph
from nbgraph.methods.edges.bags import new_features, separators_of, with_feature_nodes
from nbgraph.methods.edges.finishing import finish
from nbgraph.methods.edges.options import EdgeOptions
from nbgraph.methods.edges.scoring import EdgeScorer
from nbgraph.methods.family import Family, new_vectors
from nbgraph.model import Embedding, Trained
from nbgraph.nodes import Nodes
from nbgraph.updating.arrivals import Arrivals

if TYPE_CHECKING:
    from nbgraph.devices.protocol import Device
    from nbgraph.training.objective import Objective
    from nbgraph.training.plan import Plan
    from nbgraph.updating.start import WarmStart


class EdgeFamily(Family[EdgeOptions]):
    outputs = ("relations",)
    infers_by_training = infers_on_gpu = True

    def prepare_graph(self, graph: Graph, options: EdgeOptions) -> Graph:
        for type_name, separator in separators_of(options.entities).items():
            graph = with_feature_nodes(graph, type_name, separator)
        return graph

    def settle(self, graph: Graph, options: EdgeOptions, given: Mapping[str, Any]) -> EdgeOptions:
        from nbgraph.methods.edges.settling import with_relation_loss, with_tried_epochs

        return with_tried_epochs(self, graph, with_relation_loss(graph, options, given), given)

    def objective(self, graph: Graph, options: EdgeOptions) -> "Objective":
        from nbgraph.methods.edges.objective import EdgeObjective

        return EdgeObjective(graph, options)

    def finish(self, trained: Trained[EdgeOptions], memory: float, device: "Device | None") -> dict[str, np.ndarray]:
        return finish(trained, new_vectors(trained.graph.node_count, trained.options.dim, memory))

    def scorer(self, model: Embedding) -> Scorer:
        return EdgeScorer.of(model)

    def implied_nodes(self, model: Embedding, added: Nodes) -> list[Nodes]:
        return new_features(model, added)

    def infer(self, arrivals: Arrivals, given: Mapping[str, Any]) -> np.ndarray:
        from nbgraph.methods.edges.inference import infer_by_training

        return infer_by_training(self, arrivals, given)

    def move(self, arrivals: Arrivals, touched: np.ndarray, given: Mapping[str, Any]) -> np.ndarray:
        """A bag is the mean of its features, and so stays."""
        nodes = arrivals.graph.nodes
        for type_name in separators_of(arrivals.model.options.get("entities", {})):
            touched = touched[np.asarray(nodes.type_ids)[touched] != nodes.type_id(type_name)]
        return super().move(arrivals, touched, given)

    def start(self, model: Embedding, plan: "Plan") -> "WarmStart":
        from nbgraph.methods.edges.start import EdgeStart

        return EdgeStart(model, plan)

    def check_options(self, options: EdgeOptions) -> dict[str, Any]:
        kept = ("operator", "comparator", "bias", "loss", "reciprocal", "n3", "dura", "relation_loss")
        # Whether rows fit the chip, and whether a global vector is added, choose the kernels too.
        return {name: getattr(options, name) for name in (*kept, "global_vector")} | {"dim": min(options.dim, 272)}
