"""Vectors for another tool to search: a query's inner product with a target ranks as the model's score does."""

import numpy as np

from nbgraph.errors import OptionError
from nbgraph.evaluation.candidates import rows_of
from nbgraph.evaluation.kinds import Types
from nbgraph.evaluation.scoring import Scorer
from nbgraph.model import unreached_rows
from nbgraph.serving.routes import Routes
from nbgraph.system.blocks import runs
from nbgraph.system.budget import big_array, hand_back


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
