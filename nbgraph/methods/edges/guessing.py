"""From an edge model's finished vectors back to the rows that training moves, and first guesses at new ones."""

from collections.abc import Sequence

import numpy as np

from nbgraph.methods.edges.bags import features_in, separators_of
from nbgraph.methods.edges.relations import RelationLayout
from nbgraph.methods.edges.scoring import EdgeScorer
from nbgraph.model import Embedding
from nbgraph.nodes import feature_type
from nbgraph.system.blocks import gather
from nbgraph.tables import averaged
from nbgraph.updating.spreading import Arcs, Fetch, spread

_SAMPLED = 2000  # vectors, to tell how long a typical one is


def global_vectors(model: Embedding) -> np.ndarray:
    """Return what each type adds to its nodes' rows, or to a bag's mean, in the order of a finished vector."""
    nodes, dim = model.nodes, model.vectors.shape[1]
    shifts = np.zeros((len(nodes.type_names) or 1, dim), np.float32)
    if not (model.options.get("global_vector") and model.tables):
        return shifts
    layout = RelationLayout(model.options, model.graph)
    shifts[:] = averaged(model.tables, model.shared)[1]["global_vectors"][:, layout.columns]
    # The vectors may be an earlier epoch's than those, and a bag must come out as it is.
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
    """Do as `spread`, with each neighbour's vector taken through the relation, which is one of `names`. One that the
    model lacks does nothing, nor does the one after the last name.
    """
    known = {name: relation for relation, name in enumerate(model.graph.relation_names)}
    absent, scorer = max(1, len(known)), EdgeScorer.of(model)
    relations = np.array([*([known.get(name, absent) for name in names] or [0]), absent])

    @np.errstate(invalid="ignore")
    def carry(vectors: np.ndarray, kinds: np.ndarray) -> np.ndarray:
        vectors = scorer.carried(vectors, 2 * relations[kinds // 2] + kinds % 2)
        # Or a chain of new nodes would multiply its way to infinity.
        return vectors * np.minimum(1, longest / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-20))

    longest = 2 * typical_length(model)
    return spread(arcs, fetch, model.vectors.shape[1], carry)
