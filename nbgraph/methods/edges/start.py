"""Training on from an edge model."""

from collections.abc import Mapping

import numpy as np

from nbgraph.cpu.optimizers import Rows
from nbgraph.methods.edges.guessing import global_vectors, guess_vectors
from nbgraph.methods.edges.relations import RelationLayout
from nbgraph.model import Embedding, unreached_rows
from nbgraph.options.resolve import applicable
from nbgraph.system.blocks import gather
from nbgraph.tables import STATE
from nbgraph.training.plan import Plan
from nbgraph.updating.spreading import Arcs, Fetch
from nbgraph.updating.start import SUMS_KEPT, WarmStart


class EdgeStart(WarmStart):
    """Starts from the old vectors, which an inferred or an imported model has too, and the old relations."""

    def __init__(self, model: Embedding, plan: Plan) -> None:
        super().__init__(model, plan)
        graph, self._options = plan.graph, applicable(plan.options)
        self._relations = _by_name(model.graph.relation_names, graph.relation_names)
        self._types = _by_name(model.nodes.type_names, graph.nodes.type_names)
        if model.graph.relation_names or graph.relation_names:
            self.counts["new_relations"] = len(graph.relation_names) - len(self._relations)
            self.counts["dropped_relations"] = len(model.graph.relation_names) - len(self._relations)
        self._kernels = RelationLayout(self._options, graph)
        self._shifts = np.zeros((len(plan.layout.sizes), plan.options.dim), np.float32)
        if self._options["global_vector"]:
            self._shifts[list(self._types)] = global_vectors(model)[list(self._types.values())]

    def lacking_rows(self) -> np.ndarray:
        return unreached_rows(self.model)

    def known(self, name: str, nodes: np.ndarray) -> np.ndarray:
        return gather(self.model.vectors, self.old_rows[nodes])

    def guess(self, arcs: Arcs, known: Fetch, floats: int) -> tuple[np.ndarray, np.ndarray]:
        return guess_vectors(self.model, self.plan.graph.relation_names, arcs, known)

    def for_kernels(self, rows: np.ndarray, type_id: int) -> np.ndarray:
        return (rows - self._shifts[type_id])[:, np.argsort(self._kernels.columns)]

    def fill_shared(self, shared: Mapping[str, Rows]) -> None:
        model, sides = self.model, 1 + self._options["reciprocal"]
        relations = {new: model.shared["relations"][old] for new, old in self._relations.items()}
        self._kernels.fill_shared(shared, relations, self._shifts)
        for name, matches, rows_each in [("relation_rows", self._relations, sides), ("global_vectors", self._types, 1)]:
            sums, state = model.shared.get(name + STATE, ()), shared[name].state
            if len(sums) and len(state) and self._options["optimizer"] == model.options["optimizer"] == "adagrad":
                sums = np.reshape(
                    sums, (-1, rows_each)
                )  # a relation that `update` added has none, and takes the last's
                state.reshape(-1, rows_each)[list(matches)] = SUMS_KEPT * sums.take(
                    list(matches.values()), 0, mode="clip"
                )


def _by_name(old: tuple[str, ...], new: tuple[str, ...]) -> dict[int, int]:
    """Return the old number of each new name that has any. Where there are no names, there is one of the kind."""
    numbers = {name: number for number, name in enumerate(old or [None])}
    return {number: numbers[name] for number, name in enumerate(new or [None]) if name in numbers}
