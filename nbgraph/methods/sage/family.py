"""How training and updating use GraphSAGE. The modules with kernels are imported only when they are needed."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from nbgraph.errors import OptionError
from nbgraph.features import fit_scaling
from nbgraph.graph import Graph
from nbgraph.methods.family import Family
from nbgraph.methods.sage.architecture import OWN_AXES, OWN_DIRECTIONS, ROWS, scaled
from nbgraph.methods.sage.options import SageOptions
from nbgraph.model import Embedding, Trained
from nbgraph.search.scorer import Scorer
from nbgraph.system.blocks import gather, normalize
from nbgraph.system.parallel import one_blas_thread
from nbgraph.updating.merge import NewNodes

if TYPE_CHECKING:
    from nbgraph.backends.device import Device
    from nbgraph.training.objective import Objective
    from nbgraph.training.plan import Plan
    from nbgraph.updating.warm_start import WarmStart


class _NetworkScorer(Scorer):
    """Scores by the cosine of the network's part of two vectors. The nodes' own features would only blur it."""

    def _lifted(
        self, rows: np.ndarray, relations: np.ndarray, is_anchor: bool, own: np.ndarray | None = None
    ) -> np.ndarray:
        vectors = gather(self.model.vectors, rows) if own is None else own
        normalize(directions := np.array(self.model.shared[OWN_DIRECTIONS], np.float64))
        return super()._lifted(rows, relations, is_anchor, vectors - vectors @ directions.T @ directions)


class SageFamily(Family[SageOptions]):
    outputs = ("network", "feature_scaling", OWN_AXES, OWN_DIRECTIONS)
    uses_features = infers_on_gpu = True

    def prepare_graph(self, graph: Graph, options: SageOptions) -> Graph:
        if graph.features is None:
            raise OptionError("sage learns from the nodes' features. Give --features FILE, or use another --method.")
        return graph

    def objective(self, graph: Graph, options: SageOptions) -> "Objective":
        from nbgraph.methods.sage.objective import Sage

        return Sage(graph, options)

    def finish(self, trained: Trained[SageOptions], memory: float, device: "Device | None") -> dict[str, np.ndarray]:
        from nbgraph.methods.sage.own import add_own, fit_own
        from nbgraph.methods.sage.vectors import sage_vectors

        graph, options, _, shared = trained
        assert graph.features
        learned = {"network": np.array(shared[ROWS]), "feature_scaling": fit_scaling(graph.features)}
        vectors = sage_vectors(graph, options, learned, device=device)
        if device:
            inputs = scaled(graph.features, learned["feature_scaling"])
            with one_blas_thread():
                learned |= fit_own(graph, inputs, vectors, shared)
            add_own(vectors, inputs, None, learned)
        return {"vectors": vectors, **learned}

    def scorer(self, model: Embedding) -> Scorer:
        return _NetworkScorer(model) if OWN_DIRECTIONS in model.shared else Scorer(model)

    def infer(self, new_nodes: NewNodes, given: Mapping[str, Any]) -> np.ndarray:
        """Run the trained network on the new nodes' features and their neighbours'."""
        vectors, new = new_nodes.vectors, new_nodes.new
        vectors[new] = found = self._run_network(new_nodes, new, given)
        reached = np.asarray(found.any(axis=1))
        if len(far := new[~reached]):  # no features lie within the network's reach of these
            means, reached[~reached] = new_nodes._replace(new=far).neighbor_means()
            normalize(means)
            vectors[far] = means
        return reached

    def move(self, new_nodes: NewNodes, touched: np.ndarray, given: Mapping[str, Any]) -> np.ndarray:
        found = self._run_network(new_nodes, touched, given)
        reached = found.any(axis=1)
        new_nodes.vectors[touched[reached]] = found[reached]
        return touched[reached]

    def start(self, model: Embedding, plan: "Plan") -> "WarmStart":
        from nbgraph.methods.sage.objective import SageStart

        return SageStart(model, plan)

    def gpu_check_options(self, options: SageOptions) -> dict[str, Any]:
        return {"sampler": options.sampler, "fanouts": "2,2"}  # few draws, since rounding could change one of PASS's

    def _run_network(self, new_nodes: NewNodes, rows: np.ndarray, given: Mapping[str, Any]) -> np.ndarray:
        from nbgraph.methods.sage.vectors import sage_vectors
        from nbgraph.training.devices import choose_devices

        devices = {"device": given.get("device", "auto"), "trainers": 1, "device_memory": None}
        options = SageOptions(**{**new_nodes.model.options, **devices})
        return sage_vectors(new_nodes.graph, options, new_nodes.model.shared, rows, choose_devices(self, options)[0])
