"""New nodes and relations of an edge model: it trains on their edges, with all else held still."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from nbgraph.backends.cpu.memory import padded
from nbgraph.backends.cpu.optimizers import Rows
from nbgraph.errors import DivergedError
from nbgraph.graph import Graph, count_where, edges_where, type_sizes
from nbgraph.methods.edges.bags import bag_members
from nbgraph.methods.edges.initial_vectors import global_vectors, guess_vectors, typical_length
from nbgraph.methods.edges.options import SPARSE, EdgeOptions
from nbgraph.methods.edges.relations import RelationLayout
from nbgraph.model import Embedding
from nbgraph.options.config import applicable, with_defaults
from nbgraph.system.blocks import gather, paced
from nbgraph.system.budget import big_array, check_resident
from nbgraph.tables import RESIDENT
from nbgraph.training.devices import choose_devices
from nbgraph.training.loop import run_epochs
from nbgraph.training.objective import Method, Start
from nbgraph.training.plan import Plan
from nbgraph.training.state import RunState
from nbgraph.updating.merge import Arrivals
from nbgraph.updating.neighbor_means import Arcs, arcs_of, neighbor_means

_RATE, _RELATION_RATE = 0.7, 0.7  # as shares of a typical float
_EDGES, _FEWEST_EPOCHS, _MOST_EPOCHS = 60_000, 4, 50  # to train on in all, and within these
# A node with few edges must learn each of them well, since its old neighbours cannot come half the way.
_SPARSE_RATE, _SPARSE_EDGES, _SPARSE_DURA = 1.4, 600_000, 0.55  # the last as a share of the model's
_OTHERS = 0.4  # edges between known nodes that are drawn, for each edge of a new one
_FEWEST_RIVALS = 20_000  # known nodes that are drawn to serve as negatives
_FEWEST_OTHERS = 10_000
_FROZEN = 1e30  # Adagrad's sum for a row that is to take no step. `fixed_rows` would hold only the first type's
_SCORING = ("method", "dim", "operator", "comparator", "bias", "reciprocal", "relations", "entities")
_LOSS = ("loss", "margin", "n3", "negatives", "batch_negatives", "batch_size", "self_negative", "max_norm")


def infer_by_training(family: Method, arrivals: Arrivals, given: Mapping[str, Any]) -> np.ndarray:
    model, graph, _, new, _ = arrivals
    options = _options(model, given, bool(arrivals.new_relations))
    device = choose_devices(family, options)[0]
    bags, features = bag_members(graph, options)
    is_new = np.zeros(graph.node_count, bool)
    is_new[new] = True
    shifts = global_vectors(model)
    reached = _guess(arrivals, bags[is_new[bags]], features[is_new[bags]]) if len(new) else np.empty(0, bool)
    moves = np.zeros(graph.node_count, bool)
    moves[new[reached]] = True
    # A bag has no row of its own, so its edges teach only its new features.
    learns = moves.copy()
    learns[bags] = False
    learns[bags[moves[features]]] = True
    if learns.any() or arrivals.new_relations:
        small, rows = _to_train_on(arrivals, learns, is_new & ~moves, bags, features, options.seed)
        epochs = min(
            _MOST_EPOCHS,
            max(_FEWEST_EPOCHS, (_SPARSE_EDGES if _is_sparse(model) else _EDGES) // max(1, small.edge_count)),
        )
        options = replace(options, epochs=given.get("epochs", epochs), global_vector=bool(shifts.any()))
        _train(Plan.in_memory(family, small, options, device), arrivals, rows, moves[rows], shifts)
    _average_bags(arrivals, bags[moves[bags]], features[moves[bags]], shifts)
    return reached


def _options(model: Embedding, given: Mapping[str, Any], learns_relations: bool) -> EdgeOptions:
    """Return options with the model's own loss, so that new vectors score on the scale of the old."""
    trained = {**EdgeOptions.FORMERLY, **model.report.get("trained_with", {}), **model.options}
    kept = {name: trained[name] for name in (*_SCORING, *_LOSS, "dura", "relation_loss") if name in trained}
    if trained.get("global_vector") and not model.tables:
        kept.pop("max_norm", None)  # an imported model's vectors cannot be parted from their global vector
    if kept.get("negatives") == "all" and len(model.vectors) > _FEWEST_RIVALS:
        kept["negatives"] = 1000
    kept["dura"] *= _SPARSE_DURA if _is_sparse(model) else 1
    rate = (_SPARSE_RATE if _is_sparse(model) else _RATE) * typical_length(model) / model.vectors.shape[1] ** 0.5
    fixed = {"optimizer": "adagrad", "lr": rate, "relation_lr": learns_relations * _relation_rate(model), "seed": 0}
    return with_defaults(EdgeOptions, {**kept, **fixed, **given}, len(model.vectors), model.graph.edge_count or 1)


def _is_sparse(model: Embedding) -> bool:
    return 0 < model.graph.edge_count < SPARSE * len(model.vectors)


def _relation_rate(model: Embedding) -> float:
    """Return a rate on the scale of the old relations' floats."""
    parameters = model.shared["relations"]
    return _RELATION_RATE * float(np.sqrt(np.mean(np.square(parameters, dtype=float)))) if parameters.size else 0.0


def _guess(arrivals: Arrivals, bags: np.ndarray, features: np.ndarray) -> np.ndarray:
    """Start each new vector from its neighbours'. A new bag and its features count as neighbours too."""
    model, graph, vectors, new, _ = arrivals
    arcs = arcs_of(graph, new)
    names = graph.relation_names or ("",)
    if len(bags):
        owners, neighbors = np.append(bags, features), np.append(features, bags)
        kept = np.isin(owners, new)
        count = np.count_nonzero(kept)
        more = np.searchsorted(new, owners[kept]), neighbors[kept], np.ones(count), np.full(count, 2 * len(names))
        order = np.argsort(np.append(arcs.owners, more[0]), kind="stable")
        arcs = Arcs(new, *(np.append(*pair)[order] for pair in zip(arcs[1:], more, strict=True)))
    guesses, reached = guess_vectors(model, graph.relation_names, arcs, partial(gather, vectors))
    for part in paced(guesses):
        vectors[new[part]] = guesses[part]
    return reached


def _to_train_on(
    arrivals: Arrivals, learns: np.ndarray, unreached: np.ndarray, bags: np.ndarray, features: np.ndarray, seed: int
) -> tuple[Graph, np.ndarray]:
    """Return the edges of new nodes and relations, and a sample of the others, among their ends; and the ends' rows.

    On its own edges alone a new node would be the answer far too often, and would learn to outrank the old ones.
    So the sample is weighted to push on it, as a negative, as hard as all the edges would in training.
    """
    graph, new_relations = arrivals.graph, arrivals.new_relations

    def touches(edges: Graph, part: slice) -> np.ndarray:
        is_new = np.asarray(edges.relations)[part] >= new_relations.start if new_relations else False
        return learns[edges.sources[part]] | learns[edges.targets[part]] | is_new

    def is_chosen(part: slice) -> np.ndarray:
        chance = np.random.default_rng([seed, part.start]).random(len(graph.sources[part]), np.float32)
        return touches(graph, part) | (chance < share) & ~unreached[graph.sources[part]]

    own = count_where(graph, partial(touches, graph))
    share = max(_OTHERS * own, _FEWEST_OTHERS) / max(1, graph.edge_count - own)
    edges = edges_where(graph, is_chosen)
    chance = np.random.default_rng(seed).random(graph.node_count, np.float32)
    chosen = learns | ~unreached & (chance < _FEWEST_RIVALS / graph.node_count)
    for part in paced(edges.sources):
        chosen[edges.sources[part]] = chosen[edges.targets[part]] = True
    chosen[features[chosen[bags]]] = True
    rows, weights = np.flatnonzero(chosen), big_array((edges.edge_count,), np.float32)
    boost = max(1, (graph.edge_count * len(rows) / graph.node_count - own) / max(1, edges.edge_count - own))
    for part in paced(weights):
        given = 1 if edges.weights is None else edges.weights[part]
        weights[part] = np.where(touches(edges, part), 1, boost) * given
    return _among(replace(edges, weights=weights), rows), rows


def _among(graph: Graph, rows: np.ndarray) -> Graph:
    sources, targets = (big_array((graph.edge_count,), np.int32) for _ in range(2))
    places = np.zeros(graph.node_count, np.int32)
    places[rows] = np.arange(len(rows))
    for part in paced(sources):
        sources[part], targets[part] = places[graph.sources[part]], places[graph.targets[part]]
    return replace(graph, nodes=graph.nodes.take(rows), sources=sources, targets=targets)


def _train(plan: Plan, arrivals: Arrivals, rows: np.ndarray, moves: np.ndarray, shifts: np.ndarray) -> None:
    """Train the vectors that are to move. The plan's graph has only these `rows` of the arrivals'."""
    resident = {"the new nodes and their neighbours": 4 * len(rows) * padded(plan.options.dim)}
    needs = plan.objective.needs(1)
    resident["the threads' work"] = needs.thread_bytes * plan.options.threads * plan.device.on_host
    check_resident(resident | needs.resident, "Raise --memory, or add fewer nodes at once")
    relations, old = RelationLayout(applicable(plan.options), plan.graph), arrivals.model.shared["relations"]
    vectors, kinds = arrivals.vectors, np.repeat(np.arange(len(shifts)), type_sizes(plan.graph))

    class FromVectors(Start):
        def fill(self, tables: Mapping[str, Rows], part: int) -> None:
            table = tables["nodes"]
            for block in paced(table.values):
                table.values[block, relations.columns] = gather(vectors, rows[block]) - shifts[kinds[block]]
            table.state[~moves] = _FROZEN

        def fill_shared(self, shared: Mapping[str, Rows]) -> None:
            relations.fill_shared(shared, dict(enumerate(old)), shifts)
            shared["global_vectors"].state[:] = _FROZEN
            shared["relation_rows"].state[: len(old) * old.shape[1]] = _FROZEN

    try:
        trained = run_epochs(plan, RunState(), FromVectors())
    except DivergedError as error:
        message = "The new vectors are not finite, and were not saved. Rescale the edges' weights."
        raise DivergedError(message) from error
    if arrivals.new_relations:
        arrivals.shared["relations"] = relations.for_model(trained.shared["relation_rows"])
    for block in paced(learned := trained.tables.parts[RESIDENT]["nodes"]):
        moved = block.start + np.flatnonzero(moves[block])
        vectors[rows[moved]] = learned[moved][:, relations.columns] + shifts[kinds[moved]]


def _average_bags(arrivals: Arrivals, bags: np.ndarray, features: np.ndarray, shifts: np.ndarray) -> None:
    vectors, types = arrivals.vectors, np.asarray(arrivals.graph.nodes.type_ids)
    owners, places = np.unique(bags, return_inverse=True)
    arcs = Arcs(owners, places, features, np.ones(len(bags)), np.zeros(len(bags), np.int32))
    if len(bags):
        means = neighbor_means(arcs, lambda rows: gather(vectors, rows) - shifts[types[rows]], vectors.shape[1])
        vectors[owners] = means + shifts[types[owners]]
