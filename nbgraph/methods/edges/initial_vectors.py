"""Initial parameters for an edge model that continues from an old one: the old values, and estimates for new nodes."""

from collections.abc import Mapping, Sequence

import numpy as np

from nbgraph.backends.cpu.optimizers import Rows
from nbgraph.methods.edges.bags import features_in, separators_of
from nbgraph.methods.edges.relations import EdgeScorer, RelationLayout
from nbgraph.model import Embedding, unreached_rows
from nbgraph.nodes import feature_type
from nbgraph.options.training import applicable
from nbgraph.ranker.ranker import carried_over
from nbgraph.system.blocks import gather
from nbgraph.tables import STATE, averaged
from nbgraph.training.plan import Plan
from nbgraph.updating.neighbor_means import Arcs, Fetch, propagated_means
from nbgraph.updating.warm_start import SUMS_KEPT, WarmStart

_SAMPLED = 2000  # vectors whose median length is taken as typical


def global_vectors(model: Embedding) -> np.ndarray:
    """Return the vector that each type adds to its nodes' rows, with its floats in the order of a model's vectors."""
    nodes, dim = model.nodes, model.vectors.shape[1]
    shifts = np.zeros((len(nodes.type_names) or 1, dim), np.float32)
    if not (model.options.get("global_vector") and model.tables):
        return shifts
    layout = RelationLayout(model.options, model.graph)
    shifts[:] = averaged(model.tables, model.shared)[1]["global_vectors"][:, layout.columns]
    # After early stopping the vectors are older than the tables, so work out a bag type's from one of its bags.
    for type_name, separator in separators_of(model.options.get("entities", {})).items():
        bag, of_features = nodes.rows_of_type(type_name)[0], feature_type(type_name)
        features = model.vectors[nodes.rows(features_in(nodes.names[bag], separator), of_features)]
        mean = features.mean(axis=0) - shifts[nodes.type_id(of_features)]
        shifts[nodes.type_id(type_name)] = model.vectors[bag] - mean
    return shifts


def typical_length(model: Embedding) -> float:
    rows = np.arange(0, len(model.vectors), max(1, len(model.vectors) // _SAMPLED))
    lengths = np.linalg.norm(gather(model.vectors, rows), axis=1)
    return float(np.median(lengths[lengths > 0])) if lengths.any() else 1.0


def guess_vectors(model: Embedding, names: Sequence[str], arcs: Arcs, fetch: Fetch) -> tuple[np.ndarray, np.ndarray]:
    """Estimate new nodes' vectors as means of their neighbours', each mapped across its edge's relation, and say which
    nodes were reached. `names` names the arcs' relations. Relation len(names), or any the model lacks, is the identity.
    """
    known = {name: relation for relation, name in enumerate(model.graph.relation_names)}
    absent, scorer = max(1, len(known)), EdgeScorer.of(model)
    relations = np.array([*([known.get(name, absent) for name in names] or [0]), absent])
    longest = 2 * typical_length(model)

    @np.errstate(invalid="ignore")
    def carry(vectors: np.ndarray, kinds: np.ndarray) -> np.ndarray:
        vectors = scorer.across_relations(vectors, 2 * relations[kinds // 2] + kinds % 2)
        # Limit the length, or it could grow without bound along a chain of new nodes.
        return vectors * np.minimum(1, longest / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-20))

    return propagated_means(arcs, fetch, model.vectors.shape[1], carry)


class EdgeStart(WarmStart):
    """Starts from an old model's relations and vectors. It reads no table of rows, which an imported model lacks."""

    def __init__(self, model: Embedding, plan: Plan) -> None:
        super().__init__(model, plan)
        graph, self._options = plan.graph, applicable(plan.options)
        self._relations = _by_name(model.graph.relation_names, graph.relation_names)
        self._types = _by_name(model.nodes.type_names, graph.nodes.type_names)
        if model.graph.relation_names or graph.relation_names:
            self.counts["new_relations"] = len(graph.relation_names) - len(self._relations)
            self.counts["dropped_relations"] = len(model.graph.relation_names) - len(self._relations)
        self._relation_layout = RelationLayout(self._options, graph)
        self._shifts = np.zeros((len(plan.layout.sizes), plan.options.dim), np.float32)
        if self._options["global_vector"]:
            self._shifts[list(self._types)] = global_vectors(model)[list(self._types.values())]
        self.ranker = carried_over(model, graph, self._options.get("horizon"), by_relation=bool(graph.relation_names))

    def lacking_rows(self) -> np.ndarray:
        return unreached_rows(self.model)

    def known(self, name: str, nodes: np.ndarray) -> np.ndarray:
        return gather(self.model.vectors, self.old_rows[nodes])

    def guess(self, arcs: Arcs, known: Fetch, floats: int) -> tuple[np.ndarray, np.ndarray]:
        return guess_vectors(self.model, self.plan.graph.relation_names, arcs, known)

    def for_kernels(self, rows: np.ndarray, type_id: int) -> np.ndarray:
        return (rows - self._shifts[type_id])[:, np.argsort(self._relation_layout.columns)]

    def fill_shared(self, shared: Mapping[str, Rows]) -> None:
        model, sides = self.model, 1 + self._options["reciprocal"]
        relations = {new: model.shared["relations"][old] for new, old in self._relations.items()}
        self._relation_layout.fill_shared(shared, relations, self._shifts)
        for name, matches, rows_each in [("relation_rows", self._relations, sides), ("global_vectors", self._types, 1)]:
            sums, state = model.shared.get(name + STATE, ()), shared[name].state
            if len(sums) and len(state) and self._options["optimizer"] == model.options["optimizer"] == "adagrad":
                # A relation that `update` added has no sums of its own, and takes the last relation's.
                kept = np.reshape(sums, (-1, rows_each)).take(list(matches.values()), 0, mode="clip")
                state.reshape(-1, rows_each)[list(matches)] = SUMS_KEPT * kept


def _by_name(old: tuple[str, ...], new: tuple[str, ...]) -> dict[int, int]:
    """Map each index in `new` to the index of the same name in `old`, if any. An empty tuple is one unnamed item."""
    numbers = {name: number for number, name in enumerate(old or [None])}
    return {number: numbers[name] for number, name in enumerate(new or [None]) if name in numbers}
