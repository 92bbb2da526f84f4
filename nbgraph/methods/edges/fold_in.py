"""Adds nodes and relations to a trained edge model, by training on their edges with all old parameters frozen."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from nbgraph.backends.cpu.memory import padded
from nbgraph.backends.cpu.optimizers import Rows
from nbgraph.errors import DivergedError
from nbgraph.graph import Graph, count_where, edges_where, renumbered, type_sizes
from nbgraph.methods.edges.bags import bags_of
from nbgraph.methods.edges.initial_vectors import global_vectors, guess_vectors, typical_length
from nbgraph.methods.edges.options import SPARSE, EdgeOptions
from nbgraph.methods.edges.relations import RelationLayout
from nbgraph.model import Embedding
from nbgraph.options.training import applicable, with_defaults
from nbgraph.system.blocks import gather, row_blocks
from nbgraph.system.budget import big_array, check_resident
from nbgraph.tables import RESIDENT
from nbgraph.training.checkpoints import RunState
from nbgraph.training.devices import choose_devices
from nbgraph.training.loop import run_epochs
from nbgraph.training.objective import Method, Start
from nbgraph.training.plan import Plan
from nbgraph.updating.merge import NewNodes
from nbgraph.updating.neighbor_means import Arcs, arcs_of, neighbor_means

_RATE, _RELATION_RATE = 0.7, 0.7  # learning rates, as shares of the size of a typical float in the model
_EDGES, _FEWEST_EPOCHS, _MOST_EPOCHS = 60_000, 4, 50  # edges to train on over all epochs, and limits on the epochs
# In a sparse graph a new node must fit each of its few edges closely, since its frozen neighbours cannot move to it.
_SPARSE_RATE, _SPARSE_EDGES, _SPARSE_DURA = 1.4, 600_000, 0.55  # the last is a share of the model's DURA weight
_OTHERS, _FEWEST_OTHERS = 0.4, 10_000  # old edges to sample: for each new edge, and at least
_FEWEST_NEGATIVES = 20_000  # old nodes to sample, which serve as negatives
_FROZEN = 1e30  # an Adagrad sum so large that its row never moves. `fixed_rows` could freeze only the first rows
_SCORING = ("method", "dim", "operator", "comparator", "bias", "reciprocal", "relations", "entities")
_LOSS = ("loss", "margin", "n3", "negatives", "batch_negatives", "batch_size", "self_negative", "max_norm")


def infer_by_training(family: Method, new_nodes: NewNodes, given: Mapping[str, Any]) -> np.ndarray:
    """Fill in the new nodes' vectors and any new relations. Returns whether each new node is connected to the old."""
    model, graph, _, new, _ = new_nodes
    options = _options(model, given, bool(new_nodes.new_relations))
    device = choose_devices(family, options)[0]
    offsets, features = bags_of(graph, options)
    bags = np.repeat(np.arange(len(offsets[1:])), np.diff(offsets))  # the bag that has each of `features`
    is_new = np.zeros(graph.node_count, bool)
    is_new[new] = True
    shifts = global_vectors(model)
    reached = _guess(new_nodes, bags[is_new[bags]], features[is_new[bags]]) if len(new) else np.empty(0, bool)
    moves = np.zeros(graph.node_count, bool)
    moves[new[reached]] = True
    # A bag has no row of its own, so its edges teach only its new features.
    learns = moves.copy()
    learns[bags] = False
    learns[bags[moves[features]]] = True
    if learns.any() or new_nodes.new_relations:
        small, rows = _subgraph(new_nodes, learns, is_new & ~moves, bags, features, options.seed)
        total = _SPARSE_EDGES if _is_sparse(model) else _EDGES
        epochs = min(_MOST_EPOCHS, max(_FEWEST_EPOCHS, total // max(1, small.edge_count)))
        options = replace(options, epochs=given.get("epochs", epochs), global_vector=bool(shifts.any()))
        _train(Plan.in_memory(family, small, options, device), new_nodes, rows, moves[rows], shifts)
    _average_bags(new_nodes, bags[moves[bags]], features[moves[bags]], shifts)
    return reached


def _options(model: Embedding, given: Mapping[str, Any], learns_relations: bool) -> EdgeOptions:
    """Return options with the model's own loss, so that new vectors score on the scale of the old."""
    trained = {**EdgeOptions.FORMERLY, **model.report.get("trained_with", {}), **model.options}
    kept = {name: trained[name] for name in (*_SCORING, *_LOSS, "dura", "relation_loss") if name in trained}
    if trained.get("global_vector") and not model.tables:
        kept.pop("max_norm", None)  # an imported model's vectors cannot be parted from their global vector
    if kept.get("negatives") == "all" and len(model.vectors) > _FEWEST_NEGATIVES:
        kept["negatives"] = 1000
    kept["dura"] *= _SPARSE_DURA if _is_sparse(model) else 1
    rate = (_SPARSE_RATE if _is_sparse(model) else _RATE) * typical_length(model) / model.vectors.shape[1] ** 0.5
    fixed = {"optimizer": "adagrad", "lr": rate, "relation_lr": 0.0, "seed": 0}
    if learns_relations and (relations := model.shared["relations"]).size:
        fixed["relation_lr"] = _RELATION_RATE * float(np.sqrt(np.mean(np.square(relations, dtype=float))))
    return with_defaults(EdgeOptions, {**kept, **fixed, **given}, len(model.vectors), model.graph.edge_count or 1)


def _is_sparse(model: Embedding) -> bool:
    return 0 < model.graph.edge_count < SPARSE * len(model.vectors)


def _guess(new_nodes: NewNodes, bags: np.ndarray, features: np.ndarray) -> np.ndarray:
    """Initialise new vectors from their neighbours (a bag neighbours its features). Return which were reached."""
    model, graph, vectors, new, _ = new_nodes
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
    for part in row_blocks(guesses):
        vectors[new[part]] = guesses[part]
    return reached


def _subgraph(
    new_nodes: NewNodes, learns: np.ndarray, unreached: np.ndarray, bags: np.ndarray, features: np.ndarray, seed: int
) -> tuple[Graph, np.ndarray]:
    """Return the subgraph to train on, and its nodes' rows in the whole graph. It has every edge of a node in the
    `learns` mask or of a new relation, and a sample of the other edges.

    Trained on its own edges alone, a new node would be the true answer far too often, and would learn to outrank the
    old nodes. So the sampled edges are upweighted, to give it as much weight as a negative as full training would.
    """
    graph, new_relations = new_nodes.graph, new_nodes.new_relations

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
    chosen = learns | ~unreached & (chance < _FEWEST_NEGATIVES / graph.node_count)
    for part in row_blocks(edges.sources):
        chosen[edges.sources[part]] = chosen[edges.targets[part]] = True
    chosen[features[chosen[bags]]] = True
    rows, weights = np.flatnonzero(chosen), big_array((edges.edge_count,), np.float32)
    boost = max(1, (graph.edge_count * len(rows) / graph.node_count - own) / max(1, edges.edge_count - own))
    for part in row_blocks(weights):
        given = 1 if edges.weights is None else edges.weights[part]
        weights[part] = np.where(touches(edges, part), 1, boost) * given
    places = np.zeros(graph.node_count, np.int32)
    places[rows] = np.arange(len(rows))
    return replace(renumbered(edges, places), nodes=graph.nodes.take(rows), weights=weights, features=None), rows


def _train(plan: Plan, new_nodes: NewNodes, rows: np.ndarray, moves: np.ndarray, shifts: np.ndarray) -> None:
    """Train on the plan's subgraph, whose node i is the full graph's `rows[i]`. Only nodes masked by `moves` change."""
    resident = {"the new nodes and their neighbours": 4 * len(rows) * padded(plan.options.dim)}
    needs = plan.objective.needs(1)
    resident["the threads' work"] = needs.thread_bytes * plan.options.threads * plan.device.on_host
    check_resident(resident | needs.resident, "Raise --memory, or add fewer nodes at once")
    relations, old = RelationLayout(applicable(plan.options), plan.graph), new_nodes.model.shared["relations"]
    vectors, kinds = new_nodes.vectors, np.repeat(np.arange(len(shifts)), type_sizes(plan.graph))

    class FromVectors(Start):
        def fill(self, tables: Mapping[str, Rows], part: int) -> None:
            table = tables["nodes"]
            for block in row_blocks(table.values):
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
    if new_nodes.new_relations:
        new_nodes.shared["relations"] = relations.for_model(trained.shared["relation_rows"])
    for block in row_blocks(learned := trained.tables.parts[RESIDENT]["nodes"]):
        moved = block.start + np.flatnonzero(moves[block])
        vectors[rows[moved]] = learned[moved][:, relations.columns] + shifts[kinds[moved]]


def _average_bags(new_nodes: NewNodes, bags: np.ndarray, features: np.ndarray, shifts: np.ndarray) -> None:
    """Set each of the bags to the mean of its features' rows, plus its type's global vector."""
    vectors, types = new_nodes.vectors, np.asarray(new_nodes.graph.nodes.type_ids)
    owners, places = np.unique(bags, return_inverse=True)
    arcs = Arcs(owners, places, features, np.ones(len(bags)), np.zeros(len(bags), np.int32))
    if len(bags):
        means = neighbor_means(arcs, lambda rows: gather(vectors, rows) - shifts[types[rows]], vectors.shape[1])
        vectors[owners] = means + shifts[types[owners]]
