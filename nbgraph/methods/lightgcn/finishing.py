"""From trained rows to a model's arrays, and from a model to the first rows of another run."""

from collections.abc import Mapping

import numpy as np

from nbgraph.cpu.links import Choice
from nbgraph.cpu.memory import padded
from nbgraph.cpu.optimizers import Rows
from nbgraph.cpu.propagation import Propagator
from nbgraph.evaluation.links import links_of
from nbgraph.evaluation.scoring import SIDES
from nbgraph.methods.family import NODES
from nbgraph.methods.lightgcn.fitting import PRIOR
from nbgraph.methods.lightgcn.matrices import Chooser, host_zeros, sum_of_hops
from nbgraph.methods.lightgcn.objective import FITTED, fitted_rows
from nbgraph.methods.lightgcn.options import LightGcnOptions
from nbgraph.methods.lightgcn.scoring import FEATURES, index_arrays
from nbgraph.model import Trained
from nbgraph.system.blocks import paced
from nbgraph.system.parallel import Parallel
from nbgraph.updating.start import WarmStart


def finished(trained: Trained[LightGcnOptions], memory: float) -> dict[str, np.ndarray]:
    graph, options, tables, shared = trained
    links, shape = links_of(graph), (graph.node_count, padded(options.dim))
    rows, spare, sums = (host_zeros(3 * 4 * shape[0] * shape[1] <= memory / 2, *shape) for _ in range(3))
    tables.gather(NODES, rows[:, : options.dim])
    matrix = Chooser(links, Parallel(options.threads), normalized=True).choose(Choice())
    sum_of_hops(Propagator(options.threads), matrix, options.hops, rows, spare, sums)
    for part in paced(sums):
        sums[part] /= options.hops + 1
    if not options.paths:
        return {"vectors": sums[:, : options.dim]}
    weights, fitted = shared[FITTED][:, :FEATURES], shared[FITTED][:, FEATURES:]
    ranker = (weights / fitted if fitted.all() else np.broadcast_to(PRIOR, weights.shape)).astype(np.float32)
    index = index_arrays(links, graph.directed, options.threads)
    return {"vectors": sums[:, : options.dim], "ranker": ranker.reshape(len(SIDES), -1, FEATURES), **index}


class LightGcnStart(WarmStart):
    """Keeps the old ranker too. The old rows have seen the edges that would be hidden, and would mislead a new one."""

    def fill_shared(self, shared: Mapping[str, Rows]) -> None:
        if FITTED in shared:
            old, names = (graph.nodes.type_names or ("",) for graph in (self.model.graph, self.plan.graph))
            weights = np.tile(PRIOR, (len(SIDES), len(names), 1))
            for kind, name in enumerate(names):
                if name in old and "ranker" in self.model.shared:
                    weights[:, kind] = self.model.shared["ranker"][:, old.index(name)]
            shared[FITTED].values[:] = fitted_rows(weights)
