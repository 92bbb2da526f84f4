"""LightGCN's implementation of `Family`, the interface through which a method is trained, scored and updated."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from nbgraph.features import NEW, PLACED
from nbgraph.graph import Graph
from nbgraph.methods.family import Family, with_ranker
from nbgraph.methods.lightgcn.options import DROPOUT_WITHIN_A_TYPE, LightGcnOptions
from nbgraph.model import Embedding, Trained
from nbgraph.search.scorer import Scorer, SoftmaxScorer
from nbgraph.system.blocks import gather, row_blocks
from nbgraph.updating.fold_in import fold_in_by_type
from nbgraph.updating.merge import NewNodes
from nbgraph.updating.placement import PLACEMENT

if TYPE_CHECKING:
    from nbgraph.backends.device import Device
    from nbgraph.training.objective import Objective
    from nbgraph.training.plan import Plan
    from nbgraph.updating.warm_start import WarmStart

_LINKS = "link_offsets", "link_neighbors", "link_weights", "link_flags", "link_degrees"
_EASE = "ease_users", "ease_items", "ease_others", "ease_values", "ease_ranker"


class LightGcnFamily(Family[LightGcnOptions]):
    outputs = ("ranker", "calibration", *_LINKS, *_EASE, *PLACEMENT, PLACED, NEW)
    uses_features = places_by_features = True

    def graph_defaults(self, graph: Graph, options: LightGcnOptions, given: Mapping[str, Any]) -> LightGcnOptions:
        """Turn on edge dropout by default if most edges join two nodes of the same type. In such a graph, an edge that
        takes part in propagation is too easy to predict.
        """
        if options.edge_dropout is not None:
            return options
        types, within = graph.nodes.type_ids, np.intp(0)
        if types is None:
            return replace(options, edge_dropout=DROPOUT_WITHIN_A_TYPE)
        for part in row_blocks(graph.sources):
            within += np.count_nonzero(gather(types, graph.sources[part]) == gather(types, graph.targets[part]))
        return replace(options, edge_dropout=DROPOUT_WITHIN_A_TYPE * bool(within > graph.edge_count / 2))

    def objective(self, graph: Graph, options: LightGcnOptions) -> "Objective":
        from nbgraph.methods.lightgcn.objective import LightGcn

        return LightGcn(graph, self.graph_defaults(graph, options, {}))

    def finish(
        self, trained: Trained[LightGcnOptions], memory: float, device: "Device | None"
    ) -> dict[str, np.ndarray]:
        from nbgraph.methods.lightgcn.objective import final_arrays

        return self.with_placement(trained, final_arrays(trained, memory))

    def scorer(self, model: Embedding) -> Scorer:
        return with_ranker(SoftmaxScorer(model))

    def infer(self, new_nodes: NewNodes, given: Mapping[str, Any]) -> np.ndarray:
        return fold_in_by_type(SoftmaxScorer(new_nodes.model), new_nodes)

    def start(self, model: Embedding, plan: "Plan") -> "WarmStart":
        from nbgraph.methods.lightgcn.objective import LightGcnStart

        return LightGcnStart(model, plan)

    def gpu_check_options(self, options: LightGcnOptions) -> dict[str, Any]:
        return {"hops": options.hops, "edge_dropout": options.edge_dropout, "paths": False}  # the host fits the ranker
