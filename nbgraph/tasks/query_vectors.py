"""Query and target vectors for a vector database, and vectors for visitors (sources that the model lacks).

A query vector's inner products with the target vectors rank the targets as the model's vectors do.
"""

from typing import Any

import numpy as np

from nbgraph.errors import OptionError
from nbgraph.model import unreached_rows
from nbgraph.search.candidates import rows_of
from nbgraph.search.names import keys_in
from nbgraph.system.blocks import Spans, groups, slices
from nbgraph.system.budget import big_array, release_pages
from nbgraph.tasks.model_cache import Served
from nbgraph.tasks.query import Query
from nbgraph.tasks.query_types import Routes
from nbgraph.updating.fold_in import fit_fold_ins, fold_in_visitors, units


def visitor_vectors(served: Served, routes: Routes, type_id: int, sessions: Spans) -> np.ndarray:
    """Compute visitors' vectors from their edges, assuming those are of the commonest of the queried relations."""
    scorer, histories = served.scorer(paths=False), Spans.of_pairs(len(sessions.bounds), sessions.flat())
    fold_in = served.once(("fold-in", type_id), lambda: fit_fold_ins(scorer, [type_id])[type_id])
    relations = [relation for own, _ in routes.by_anchor[type_id] for relation in own.tolist()]
    return fold_in_visitors(scorer, fold_in, histories, relations)


def turned(vectors: np.ndarray, toward: np.ndarray, ratios: np.ndarray) -> np.ndarray:
    """Turn known nodes' vectors toward those of their sessions, by the ratio of those edges to their old ones."""
    return units(units(vectors) + ratios * units(toward)) * np.linalg.norm(vectors, axis=1, keepdims=True)


def query_vectors(served: Served, query: Query) -> np.ndarray:
    """Return a query vector for each of the query's nodes or visitors."""
    routes = Routes.of(served, query)
    if query.histories is None:
        rows = routes.anchors(keys_in(served.model.nodes, query.nodes, "sources"), required=True)
        return _lifted(served, routes, rows, as_queries=True)
    if query.nodes is not None:
        raise OptionError("A query vector is of a source or of a history. Give one or the other.")
    histories, sizes = routes.histories(query.histories, required=True)
    if not sizes.all():
        raise OptionError("An empty history has no vector. Offer that visitor the popular nodes.")
    rows, vectors = np.empty(len(sizes), int), np.empty((len(sizes), served.model.vectors.shape[1]))
    for own in groups(types := routes.visitor_types(histories)):
        rows[own] = served.model.nodes.type_ranges[type_id := int(types[own[0]])].start
        vectors[own] = visitor_vectors(served, routes, type_id, histories.take(own))
    return _lifted(served, routes, rows, True, vectors)


def every_vector(
    served: Served, as_queries: bool, relation: Any, type_name: str | None
) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows and query vectors of all sources if `as_queries`, or else the rows and vectors of all targets."""
    routes = Routes.of(served, Query(relation=relation, type=None if as_queries else type_name))
    types = routes.usual if as_queries else routes.offered
    if as_queries and type_name is not None:
        types = (served.model.nodes.type_id(type_name),)
        if types[0] not in routes.by_anchor:
            raise OptionError(f"No source of {relation or 'an edge'} is of type {type_name}. Leave out --type.")
    rows = np.setdiff1d(rows_of(served.model, types), unreached_rows(served.model), assume_unique=True)
    return rows, _lifted(served, routes, rows, as_queries)


def _lifted(
    served: Served, routes: Routes, rows: np.ndarray, as_queries: bool, vectors: np.ndarray | None = None
) -> np.ndarray:
    """Return the float32 query or target vectors of `rows`. Visitors' `vectors`, if given, replace the stored ones."""
    scorer = served.scorer(paths=False)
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
    for part in slices(len(rows), scorer.rows_at_once):
        out[part] = block(part)
        release_pages()
    return out
