"""The base class of a family: a group of methods that share their options and their code.

Opening a model imports no numba, so a family imports the modules that hold kernels only in the members that use them.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Generic

import numpy as np

from nbgraph.backends.cpu.memory import zeros
from nbgraph.features import PLACED
from nbgraph.graph import Graph
from nbgraph.model import Embedding, Trained, has_ranker
from nbgraph.nodes import Nodes
from nbgraph.options.training import OwnOptions, applicable
from nbgraph.search.scorer import Scorer
from nbgraph.system.budget import allowed, big_array
from nbgraph.tables import Arrays
from nbgraph.updating.fold_in import move_touched
from nbgraph.updating.merge import NewNodes
from nbgraph.updating.placement import place

if TYPE_CHECKING:
    from nbgraph.backends.device import Device
    from nbgraph.training.objective import Objective
    from nbgraph.training.plan import Plan
    from nbgraph.updating.warm_start import WarmStart

NODES = "nodes"  # the table whose rows are the vectors, in a family that has only one


class Family(ABC, Generic[OwnOptions]):
    """The interface through which nbgraph trains, scores and updates a family's models. `objective` is required."""

    outputs: tuple[str, ...] = ()  # the arrays that `finish` may give besides the vectors
    uses_features = False
    places_by_features = False  # if so, `finish` gives a `Placement`, and a node may have features and no edge
    weak_at_links = False  # if so, `predict` and `eval` suggest a better method
    infers_by_training = False  # if so, `infer` and `update` take --epochs and --seed
    infers_on_gpu = False

    def prepare_graph(self, graph: Graph, options: OwnOptions) -> Graph:
        """Return the graph to train on and store in the model. `graph` already has the user's types and features."""
        return graph

    def graph_defaults(self, graph: Graph, options: OwnOptions, given: Mapping[str, Any]) -> OwnOptions:
        """Fill in the defaults that depend on more of the graph than its size. The `given` options are the user's."""
        return options

    @abstractmethod
    def objective(self, graph: Graph, options: OwnOptions) -> "Objective":
        """Return the training objective for this graph."""

    def finish(self, trained: Trained[OwnOptions], memory: float, device: "Device | None") -> dict[str, np.ndarray]:
        """Turn the trained tables into the model's `vectors` and `outputs`, using about `memory` bytes.

        If `device` is None, as for a checkpoint, skip optional post-processing such as refinement.
        """
        vectors = new_vectors(trained.graph.node_count, trained.options.dim, memory)
        trained.tables.gather(NODES, vectors)
        return {"vectors": vectors}

    def with_placement(self, trained: Trained[OwnOptions], arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """For `finish`: if the graph has features, place the nodes with few edges, and add the arrays that do so."""
        if not trained.graph.features:
            return arrays
        model = Embedding(trained.graph, arrays["vectors"], applicable(trained.options), {}, shared=arrays)
        return arrays | place(self.scorer(model).without_paths())

    def scorer(self, model: Embedding) -> Scorer:
        """Return the model's edge scorer, which `score`, `predict` and `eval` use."""
        return Scorer(model)

    def implied_nodes(self, model: Embedding, added: Nodes) -> list[Nodes]:
        """Return any other nodes that a model needs when the `added` ones join it, such as a new bag's features."""
        return []

    def infer(self, new_nodes: NewNodes, given: Mapping[str, Any]) -> np.ndarray:
        """Fill in the new nodes' vectors, and learn new relations. Return whether a path joins each to an old node."""
        new_nodes.vectors[new_nodes.new], reached = new_nodes.neighbor_means()
        return reached

    def move(self, new_nodes: NewNodes, touched: np.ndarray, given: Mapping[str, Any]) -> np.ndarray:
        """After `infer`, adjust the vectors of the old nodes that have gained edges. Return the nodes that moved."""
        move_touched(self.scorer(with_learned_relations(new_nodes).model).without_paths(), new_nodes, touched)
        return touched

    def reindex(self, model: Embedding, threads: int) -> Arrays:
        """Recompute the arrays that describe the graph, after edges have been added to it."""
        if not has_ranker(model):
            return {}
        from nbgraph.ranker.ranker import graph_arrays

        return graph_arrays(model, threads)

    def start(self, model: Embedding, plan: "Plan") -> "WarmStart":
        """Return the starting parameters of a run that has this model as its --init."""
        from nbgraph.updating.warm_start import WarmStart

        return WarmStart(model, plan)

    def walks(self, graph: Graph, options: OwnOptions) -> Iterator[list[int]]:
        """Yield the nodes of each walk of the first epoch. Only a family that takes --walks has any."""
        raise NotImplementedError

    def gpu_check_options(self, options: OwnOptions) -> dict[str, Any]:
        """Return the family's options for the tiny trial run that checks a GPU before a run with these `options`."""
        return {}

    def check_finishing(self, graph: Graph, device: "Device") -> Arrays:
        """Run the kernels that only `finish` uses, and return arrays that the GPU check compares across devices."""
        return {}


def with_learned_relations(new_nodes: NewNodes) -> NewNodes:
    """After `Family.infer`, count the new relations as the model's own, so that they are not learned again."""
    graph = replace(new_nodes.model.graph, relation_names=new_nodes.graph.relation_names)
    return new_nodes._replace(model=replace(new_nodes.model, graph=graph, shared=new_nodes.shared))


def with_ranker(by_vectors: Scorer) -> Scorer:
    """Return the model's ranker if it has one, and otherwise this scorer of its vectors."""
    if not has_ranker(by_vectors.model):
        return by_vectors
    from nbgraph.ranker.placed import PlacedRanker
    from nbgraph.ranker.ranker import Ranker

    shared = by_vectors.model.shared
    return (PlacedRanker if np.any(shared.get(PLACED, 0)) else Ranker).of(by_vectors, shared)


def new_vectors(count: int, floats: int, memory: float) -> np.ndarray:
    """Allocate rows of zeros, in a scratch file if they take more than `memory` bytes."""
    fits = 4 * count * floats <= min(memory, allowed())
    return zeros(count, floats) if fits else big_array((count, floats), np.float32, share=0)
