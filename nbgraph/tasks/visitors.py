"""Nodes that a model has never seen, answered from their histories.

Vectors for another tool to search: a query's inner product with a target ranks as the model's score does.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from nbgraph.errors import OptionError
from nbgraph.model import Embedding, unreached_rows
from nbgraph.nodes import UNKNOWN
from nbgraph.search.candidates import Types, rows_of, type_ids
from nbgraph.search.names import find_keys, keys_in
from nbgraph.search.scorer import Scorer
from nbgraph.system.blocks import Spans, gather, runs
from nbgraph.system.budget import big_array, hand_back
from nbgraph.system.console import log
from nbgraph.tasks.routes import Routes
from nbgraph.tasks.served import Served
from nbgraph.updating.fold_in import descend, fit_placers, mean_directions
from nbgraph.updating.neighbor_means import Arcs


def find_histories(
    model: Embedding, histories: Sequence[Any], types: Types, required: bool
) -> tuple[Spans, np.ndarray]:
    """Return each history's distinct known nodes, ascending, and how many names it had. If `required`, a history that
    has names must have a known one.
    """
    listed = [keys_in(model.nodes, history, "history") for history in histories]
    keys, sizes = [key for own in listed for key in own], np.array(list(map(len, listed)), int)
    rows, lines = find_keys(model.nodes, keys, types, required=False), np.arange(len(listed)).repeat(sizes)
    lines, nodes = np.divmod(np.unique((lines * len(model.nodes) + rows)[rows != UNKNOWN]), len(model.nodes))
    offsets = np.searchsorted(lines, np.arange(len(listed) + 1))
    if len(absent := np.flatnonzero(rows == UNKNOWN)):
        for line in np.flatnonzero((sizes > 0) & (np.diff(offsets) == 0)) if required else ():
            find_keys(model.nodes, listed[line], types, required=True)  # which raises
        log.warning(
            "Left out of the histories %s names that the model lacks, such as %r.", f"{len(absent):,}", keys[absent[0]]
        )
    return Spans.between(offsets, nodes.astype(np.int32)), sizes


def visitor_vectors(served: Served, routes: Routes, type_id: int, histories: Spans) -> np.ndarray:
    """Place visitors of one type. Their edges are taken to be of the commonest relation that was asked about."""
    model, scorer = served.model, served.scorer(paths=False)
    placer = served.once(("placer", type_id), lambda: fit_placers(scorer, [type_id])[type_id])
    asked = [2 * max(relation, 0) + 1 for own, _ in routes.by_anchor[type_id] for relation in own.tolist()]
    kind = next((each for each in placer.kinds.tolist() if each in asked), asked[0])
    lines, nodes = histories.flat()
    arcs = Arcs(np.arange(len(histories.bounds)), lines, nodes, np.ones(len(nodes)), np.full(len(nodes), kind))
    means = mean_directions(scorer, arcs, partial(gather, model.vectors))
    vectors = placer.vectors(means, np.diff(histories.bounds)[:, 0])
    descend(scorer, vectors, means, arcs, type_ids(model, nodes))
    return vectors


def reached_rows(scorer: Scorer, types: Types) -> np.ndarray:
    return np.setdiff1d(rows_of(scorer.model, types), unreached_rows(scorer.model), assume_unique=True)


def lifted(
    scorer: Scorer, routes: Routes, rows: np.ndarray, as_queries: bool, vectors: np.ndarray | None = None
) -> np.ndarray:
    """Return some nodes as queries or as targets, in float32. With `vectors`, the rows stand for visitors."""
    if scorer.comparator == "l2" and scorer.bias:
        cause = "No inner product ranks as a distance plus a bias does."
        raise OptionError(f"{cause} Train with --comparator squared_l2, or without --bias; or use `nbgraph index`.")
    if len(routes.relations) > 1 and as_queries != scorer.moves_candidates and not scorer.is_inner_product:
        example = scorer.model.graph.relation_names[0]
        raise OptionError(f"These vectors depend on the relation. Give one, such as {example!r}.")

    def block(part: slice) -> np.ndarray:
        relations = np.full(len(rows[part]), routes.relations[0])
        if as_queries:
            return scorer.anchors(rows[part], relations, None if vectors is None else vectors[part])
        return scorer.candidates(rows[part], relations)

    out = big_array((len(rows), block(slice(0)).shape[1]), np.float32, share=1 / 4)
    for part in runs(len(rows), scorer.rows_at_once):
        out[part] = block(part)
        hand_back()
    return out
