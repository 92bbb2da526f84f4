"""Nodes that a model has never seen, answered from their histories."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from nbgraph.evaluation.kinds import Types, type_ids
from nbgraph.evaluation.naming import find_keys, keys_in
from nbgraph.model import Embedding
from nbgraph.nodes import UNKNOWN
from nbgraph.serving.routes import Routes
from nbgraph.serving.served import Served
from nbgraph.system.blocks import Spans, gather
from nbgraph.system.console import log
from nbgraph.updating.placing import descend, fit_placers, mean_directions
from nbgraph.updating.spreading import Arcs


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
