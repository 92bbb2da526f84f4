"""What a family of methods offers. Only `objective` has no default.

Opening a model imports no numba, so a family imports the modules that hold kernels only in the members that use them.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Generic

import numpy as np

from nbgraph.graph import Graph
from nbgraph.model import Embedding, Trained
from nbgraph.nodes import Nodes
from nbgraph.options.training import OwnOptions
from nbgraph.search.scorer import Scorer
from nbgraph.system.budget import big_array
from nbgraph.tables import Arrays
from nbgraph.updating.fold_in import move_touched
from nbgraph.updating.merge import Arrivals

if TYPE_CHECKING:
    from nbgraph.backends.device import Device
    from nbgraph.training.objective import Objective
    from nbgraph.training.plan import Plan
    from nbgraph.updating.warm_start import WarmStart

NODES = "nodes"  # the table whose rows are the vectors, in a family that has only one


class Family(ABC, Generic[OwnOptions]):
    outputs: tuple[str, ...] = ()  # the arrays that `finish` may give besides the vectors
    uses_features = False
    weak_at_links = False  # so that `predict` and `eval` name a better method
    infers_by_training = False  # so --epochs and --seed apply
    infers_on_gpu = False

    def prepare_graph(self, graph: Graph, options: OwnOptions) -> Graph:
        """Return the graph as the model will hold it. It already has the types and features that were given."""
        return graph

    def settle(self, graph: Graph, options: OwnOptions, given: Mapping[str, Any]) -> OwnOptions:
        """Fill in any defaults that depend on more of the graph than its size, around the options that were given."""
        return options

    @abstractmethod
    def objective(self, graph: Graph, options: OwnOptions) -> "Objective": ...

    def finish(self, trained: Trained[OwnOptions], memory: float, device: "Device | None") -> dict[str, np.ndarray]:
        """Make the `vectors` and the outputs in about so many bytes. With no device, skip what only improves them."""
        vectors = new_vectors(trained.graph.node_count, trained.options.dim, memory)
        trained.tables.gather(NODES, vectors)
        return {"vectors": vectors}

    def scorer(self, model: Embedding) -> Scorer:
        """Return what scores the model's edges, for `score`, `predict` and `eval`."""
        return Scorer(model)

    def implied_nodes(self, model: Embedding, added: Nodes) -> list[Nodes]:
        """Return any further nodes that must join a model along with the `added` ones."""
        return []

    def infer(self, arrivals: Arrivals, given: Mapping[str, Any]) -> np.ndarray:
        """Fill in the new nodes' vectors and learn any new relations. Returns whether each node was reached."""
        arrivals.vectors[arrivals.new], reached = arrivals.neighbor_means()
        return reached

    def move(self, arrivals: Arrivals, touched: np.ndarray, given: Mapping[str, Any]) -> np.ndarray:
        """Change the vectors of old nodes that have gained edges, after `infer`. Returns those that it has moved."""
        graph = replace(arrivals.model.graph, relation_names=arrivals.graph.relation_names)
        move_touched(self.scorer(replace(arrivals.model, graph=graph, shared=arrivals.shared)), arrivals, touched)
        return touched

    def reindex(self, model: Embedding) -> Arrays:
        """Make again any outputs that describe the graph, which `infer` has just extended."""
        return {}

    def start(self, model: Embedding, plan: "Plan") -> "WarmStart":
        """Return the first parameters of a run that goes on from a model."""
        from nbgraph.updating.warm_start import WarmStart

        return WarmStart(model, plan)

    def walks(self, graph: Graph, options: OwnOptions) -> Iterator[list[int]]:
        """Yield the rows of each walk of the first epoch, in a family that takes --walks."""
        raise NotImplementedError

    def check_options(self, options: OwnOptions) -> dict[str, Any]:
        """Return its own options for the tiny run that checks a GPU before it trains with these."""
        return {}

    def check_finishing(self, graph: Graph, device: "Device") -> Arrays:
        """Run any kernels that only `finish` uses, and return results that all devices should agree on."""
        return {}


def new_vectors(count: int, floats: int, memory: float) -> np.ndarray:
    """Allocate rows of zeros, in a scratch file if they take more than so many bytes."""
    return big_array((count, floats), np.float32, share=1 if 4 * count * floats <= memory else 0)
