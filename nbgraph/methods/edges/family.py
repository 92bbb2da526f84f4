"""The family of edge models."""

from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from nbgraph.evaluation.scoring import SIDES, Scorer
from nbgraph.graph import Graph
from nbgraph.methods.edges.bags import new_features, separators_of, with_feature_nodes
from nbgraph.methods.edges.finishing import finish
from nbgraph.methods.edges.options import EdgeOptions
from nbgraph.methods.family import Family, new_vectors
from nbgraph.model import Embedding, Trained
from nbgraph.nodes import Nodes
from nbgraph.options.operators import OPERATORS, operators_of
from nbgraph.system.blocks import groups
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

    def objective(self, graph: Graph, options: EdgeOptions) -> "Objective":
        from nbgraph.methods.edges.objective import EdgeObjective

        return EdgeObjective(graph, options)

    def finish(self, trained: Trained[EdgeOptions], memory: float, device: "Device | None") -> dict[str, np.ndarray]:
        return finish(trained, new_vectors(trained.graph.node_count, trained.options.dim, memory))

    def scorer(self, model: Embedding) -> Scorer:
        return EdgeScorer(model, model.options["comparator"], model.options.get("bias", False), ranks_self=True)

    def implied_nodes(self, model: Embedding, added: Nodes) -> list[Nodes]:
        return new_features(model, added)

    def infer(self, arrivals: Arrivals, given: Mapping[str, Any]) -> np.ndarray:
        from nbgraph.methods.edges.inference import infer_by_training

        return infer_by_training(self, arrivals, given)

    def start(self, model: Embedding, plan: "Plan") -> "WarmStart":
        from nbgraph.methods.edges.start import EdgeStart

        return EdgeStart(model, plan)

    def check_options(self, options: EdgeOptions) -> dict[str, Any]:
        kept = ("operator", "comparator", "bias", "loss", "reciprocal", "n3")
        return {name: getattr(options, name) for name in kept}


class EdgeScorer(Scorer):
    """An edge model's score: the relation's operator on one end, and then the comparator."""

    @cached_property
    def _operators(self) -> list[str]:
        """Each relation's operator, or nothing if none does anything."""
        operators = operators_of(self.model.options, self.model.graph.relation_names)
        return operators * (set(operators) != {"none"})

    @property
    def moves_candidates(self) -> bool:
        return bool(self._operators) and self.side == "target" and self.model.shared["relations"].shape[1] == 1

    @np.errstate(invalid="ignore")  # the caller reports what is not finite
    def apply_relations(self, vectors: np.ndarray, relations: np.ndarray) -> None:
        for chosen in groups(relations) if self._operators else ():
            relation = int(relations[chosen[0]])
            sides = self.model.shared["relations"][relation]
            parameters = sides[SIDES.index(self.side) % len(sides)].astype(float)
            vectors[chosen] = OPERATORS[self._operators[relation]].apply(parameters, vectors[chosen])
