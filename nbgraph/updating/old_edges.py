"""Finds an older model's edges in a new graph, so that a run under --init neither validates on them nor loses them."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from nbgraph.errors import OptionError
from nbgraph.graph import Graph, count_where, edges_from, edges_where, mapped, seen_edges
from nbgraph.metrics.holdout import Facts
from nbgraph.model import Embedding, trained_on
from nbgraph.nodes import UNKNOWN
from nbgraph.options.training import Options
from nbgraph.system.blocks import row_blocks
from nbgraph.system.budget import allowed, big_array
from nbgraph.times import time_range
from nbgraph.updating.node_matching import matching_rows

_BYTES_A_LOOKUP = 400  # the budget for each edge that is being looked up, which uses about a quarter of it
_MOST_OF_NEW = 0.5  # the share of the new edges that may be held out. The run is there to learn the rest
_FEWEST_HELD = 20


def among(edges: Graph, others: Sequence[Graph], facts: Facts) -> np.ndarray:
    """Return a mask of the `edges` whose fact any of the `others` states. All number nodes and relations alike."""
    mask = big_array((edges.edge_count,), bool)
    for part in row_blocks(mask, int(min(edges.edge_count + 1, max(allowed() / _BYTES_A_LOOKUP, 1 << 16)))):
        keys, places = np.unique(_keys(edges, part, facts), return_inverse=True)
        found = np.zeros(len(keys), bool)
        for other in others:
            for block in row_blocks(other.sources):
                theirs = np.sort(_keys(other, block, facts))  # searching in order stays in the cache
                at = np.searchsorted(keys, theirs).clip(max=len(keys) - 1)
                found[at[keys[at] == theirs]] = True
        mask[part] = found[places]
    return mask


def _keys(graph: Graph, part: slice, facts: Facts) -> np.ndarray:
    pairs, classes = facts.keys(graph if facts.by_relation else replace(graph, relations=None), part)
    return pairs * len(facts.classes) + classes


def in_graph(graph: Graph, old: Graph, facts: Facts) -> Graph:
    """Renumber old edges as `graph` numbers its own. Those whose node or learned relation it lacks are left out."""
    rows, ids = matching_rows(graph.nodes, old.nodes), {name: at for at, name in enumerate(graph.relation_names)}
    columns = [mapped(rows, old.sources), mapped(rows, old.targets)]
    if facts.by_relation and old.relations is not None:
        columns.append(mapped(np.array([ids.get(name, UNKNOWN) for name in old.relation_names]), old.relations))
    relations = columns[2] if len(columns) > 2 else None
    edges = Graph(graph.nodes, columns[0], columns[1], None, relations, graph.relation_names, graph.directed)
    return edges_where(edges, lambda part: np.all([column[part] != UNKNOWN for column in columns], axis=0))


def were_in(old: Graph, edges: Graph, facts: Facts) -> np.ndarray:
    """Return a mask of the `edges` that an old graph has too, in either direction if it has no direction."""
    if old.relations is None:
        facts = facts._replace(classes=0 * facts.classes, by_relation=False)
    facts = facts._replace(either_way=facts.either_way | (not old.directed))
    return among(edges, [in_graph(edges, old, facts)], facts)


def unseen_holdout(old: Graph, graph: Graph, options: Options, facts: Facts) -> np.ndarray:
    """Return a mask of the edges to hold out, none of which a model of `old` has learned from: first those that it held
    out itself, and then new ones. Every node and relation keeps a fact to train on, as in `split_edges`.
    """
    seen, *unused = (were_in(each, graph, facts) for each in seen_edges(old))
    spare = unused[0] if unused else seen
    wanted, unseen = options.holdout * graph.edge_count, graph.edge_count - int(np.count_nonzero(seen))
    spares = sum(int(np.count_nonzero(spare[part] & ~seen[part])) for part in row_blocks(seen))
    rates = wanted / max(spares, 1), min(_MOST_OF_NEW, (wanted - spares) / max(unseen - spares, 1))
    factor = np.random.default_rng(options.seed).integers(2**64, dtype=np.uint64) | np.uint64(1)
    draws = big_array((graph.edge_count,), np.float32)  # one for each fact, from 0 to 1; or 2 if it was seen
    of_nodes, of_relations = np.zeros(graph.node_count, np.float32), np.zeros(len(facts.classes), np.float32)
    for part in row_blocks(draws):
        draws[part] = np.where(seen[part], 2, _keys(graph, part, facts).view(np.uint64) * factor / 2**64)
        for ends in graph.sources, graph.targets:
            np.maximum.at(of_nodes, ends[part], draws[part])
        if facts.by_relation:
            np.maximum.at(of_relations, np.asarray(graph.relations)[part], draws[part])
    held = big_array((graph.edge_count,), bool)
    for part in row_blocks(draws):  # the fact with a node's or a relation's highest draw stays
        limit = np.minimum(of_nodes[graph.sources[part]], of_nodes[graph.targets[part]])
        limit = np.minimum(limit, np.where(spare[part], *rates))
        held[part] = (draws[part] < limit) & ~np.isin(draws[part], of_relations)
    if not old.edge_count or np.count_nonzero(held) < min(_FEWEST_HELD, wanted / 2):
        cause = f"The --init model has learned from all but {unseen:,} of these edges, which leaves too few"
        cause = cause if old.edge_count else "The --init model lacks its training edges, so none is known to be fit"
        cure = "Pass --holdout 0, or --valid with edges that it has not seen."
        raise OptionError(f"{cause} to validate on under --holdout {options.holdout:g}. {cure}")
    return held


def check_nothing_lost(old: Embedding, graph: Graph) -> None:
    """Refuse to replace a model by one of a graph that lacks any of its nodes, or any edge added since its training."""
    cure = "Give all the edges, with those that `nbgraph update` added; or name another output; or train with --prune."
    if len(lost := np.flatnonzero(matching_rows(graph.nodes, old.nodes) == UNKNOWN)):
        cause = f"These edges lack {len(lost):,} of the {len(old.nodes):,} nodes of the model that they would replace"
        raise OptionError(f"{cause}, such as {old.nodes.key(int(lost[0]))!r}. {cure}")
    if "infer" not in old.report:
        return
    held_out = old.report.get("holdout", {}).get("edges", 0) if old.options.get("holdout") else 0
    added, facts = edges_from(old.graph, trained_on(old)[1] - held_out), Facts.of(graph, True, inverses=False)
    count = added.edge_count - int(np.count_nonzero(among(in_graph(graph, added, facts), seen_edges(graph), facts)))
    if not count and (times := added.times) is not None and graph.times is not None:  # later events of known pairs
        latest = max(time_range(each.times)[1] for each in seen_edges(graph) if each.times is not None)
        count = count_where(added, lambda part: times[part] > latest)
    if count:
        cause = f"These edges lack {count:,} that were added to the model that they would replace, since its training."
        raise OptionError(f"{cause} {cure}")
