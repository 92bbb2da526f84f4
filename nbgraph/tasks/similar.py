"""The nodes that are nearest to others by cosine."""

from typing import Any

import numpy as np

from nbgraph.errors import InputError, OptionError
from nbgraph.model import Embedding
from nbgraph.nodes import UNKNOWN, Nodes
from nbgraph.search.candidates import Queries
from nbgraph.search.names import find_keys, is_many, keys_in, numbers_as
from nbgraph.search.scorer import row_by_row
from nbgraph.system.blocks import Spans, gather, groups, row_blocks, slices
from nbgraph.system.budget import check_resident
from nbgraph.system.console import log
from nbgraph.tasks.model_cache import Served, check_room
from nbgraph.tasks.query import COUNT, Query, Result


def similar(served: Served, query: Query) -> Result:
    """List the nearest other nodes of `query.type`, or else of each node's own type. Known edges are not left out.

    `served` must score by cosine. A vector of zeros has none, so its node is not listed and gets no list.
    """
    if query.unknown not in ("error", "empty"):
        raise OptionError(f"unknown must be error or empty, not {query.unknown!r}.")
    model, nodes = served.model, served.model.nodes
    keys, listed = keys_in(nodes, query.nodes, "nodes"), None if query.type is None else nodes.type_id(query.type)
    anchors = np.full(len(keys), UNKNOWN) if listed is None else find_keys(nodes, keys, (listed,), required=False)
    absent, every_type = np.flatnonzero(anchors == UNKNOWN), tuple(range(len(nodes.type_names)))
    others = [keys[at] for at in absent]
    others = others if query.type is None else numbers_as(query.type, others)
    anchors[absent] = find_keys(nodes, others, every_type, required=query.unknown == "error")
    shape, known = (len(keys), min(COUNT.check("k", query.k), len(nodes))), np.flatnonzero(anchors != UNKNOWN)
    if (are_zeros := ~gather(model.vectors, anchors[known]).any(axis=1)).any():
        note = "Nothing was learned of %s of these nodes, such as %r, so nothing is similar to them."
        log.warning(note, f"{np.count_nonzero(are_zeros):,}", nodes.key(anchors[known[are_zeros][0]]))
        known = known[~are_zeros]
    check_room(shape[0] * shape[1])
    rows, cosines = np.full(shape, UNKNOWN, np.int32), np.full(shape, -np.inf, np.float32)
    for chosen in groups(types := model.nodes.types_of(anchors[known])):
        own, type_id = known[chosen], int(types[chosen[0]]) if listed is None else listed
        among = None if query.among is None else _among(nodes, query.among, type_id)
        if is_many(nodes, query.nodes) or among is not None:
            _search(served, anchors, own, type_id, among, rows, cosines)
        else:
            best, values = _scan(model, anchors[0], nodes.type_ranges[type_id], shape[1])
            rows[0, : len(best)], cosines[0, : len(best)] = best, values
    cosines[rows != UNKNOWN] = cosines[rows != UNKNOWN].clip(-1, 1)  # which rounding may exceed
    return served.result(anchors, rows, cosines, np.full(shape, UNKNOWN))


def _among(nodes: Nodes, given: Any, type_id: int) -> np.ndarray:
    """Find the rows of the names to choose among that are of this type."""
    keys = keys_in(nodes, given, "among")
    rows = find_keys(nodes, keys, (type_id,), required=False)
    if len(keys) and (rows == UNKNOWN).all():
        like = nodes.names[nodes.type_ranges[type_id].start]
        raise InputError(f"None of the names to choose among can be offered: they look like {keys[0]!r}, not {like!r}.")
    return rows[rows != UNKNOWN]


def _search(
    served: Served,
    anchors: np.ndarray,
    chosen: np.ndarray,
    type_id: int,
    among: np.ndarray | None,
    rows: np.ndarray,
    cosines: np.ndarray,
) -> None:
    """Fill in the nearest rows and cosines of the chosen anchors, by the top-k search."""
    from nbgraph.search.top_k import SearchSettings, limits_of, queries_at_once  # imports numba

    search = served.search(served.scorer())
    zeros = served.once("zeros", lambda: _zero_rows(served.model.vectors))
    limits = limits_of(served.model, among, zeros if len(zeros) else None)
    wanted = SearchSettings(rows.shape[1], limits, served.threads(None))
    for part in (chosen[run] for run in slices(len(chosen), queries_at_once(search.scorer, wanted.k))):
        queries = Queries(anchors[part], np.zeros(len(part), int))
        rows[part], cosines[part] = search.best(queries, (type_id,), Spans.none(len(part)), wanted)


def _zero_rows(vectors: np.ndarray) -> np.ndarray:
    return np.concatenate([part.start + np.flatnonzero(~vectors[part].any(axis=1)) for part in row_blocks(vectors)])


def _scan(model: Embedding, anchor: int, among: range, k: int) -> tuple[np.ndarray, np.ndarray]:
    """Return one anchor's nearest rows and cosines. One pass in NumPy ends before the top-k search could be loaded."""
    per_node = 20 if model.nodes.type_ids is None else 32
    check_resident({"the index of names and a cosine for each node": per_node * len(model.vectors)})
    unit = model.vectors[anchor] / (np.linalg.norm(model.vectors[anchor]) or 1)
    vectors, cosines = model.vectors[among.start : among.stop], np.empty(len(among), np.float32)
    for part in row_blocks(vectors):
        lengths = np.sqrt(row_by_row(vectors[part], vectors[part]))
        cosines[part] = np.where(lengths > 0, vectors[part] @ unit / np.where(lengths > 0, lengths, 1), -np.inf)
    if anchor in among:
        cosines[anchor - among.start] = -np.inf
    lowest = np.partition(cosines, -k)[-k] if k < len(cosines) else -np.inf
    best = np.flatnonzero((cosines >= lowest) & (cosines > -np.inf))
    best = best[np.argsort(-cosines[best], kind="stable")[:k]]
    return among.start + best, cosines[best]
