"""New nodes of a walk model: the mean of their neighbours, put through a map that is fitted on the known nodes.

Refinement whitens after it averages, so a plain mean would lean toward the axes that all nodes share.

Turning finished vectors to lie as an earlier model's did. Each refinement ends on axes of its own.
"""

from functools import partial

import numpy as np

from nbgraph.model import Embedding, inferred_rows
from nbgraph.system.blocks import gather, normalize, paced
from nbgraph.tables import ANCHOR, Arrays
from nbgraph.updating.fold_in import Map
from nbgraph.updating.merge import Arrivals
from nbgraph.updating.neighbor_means import arcs_of, neighbor_means

_EXAMPLES_A_FLOAT = 16  # known nodes to fit on, for each float of a vector
_MOST_FLOATS = 1 << 22  # in all of them

ROWS, VECTORS = ANCHOR + "rows", ANCHOR + "vectors"  # some nodes, and where they were


def infer_from_neighbors(arrivals: Arrivals) -> np.ndarray:
    (model, _, vectors, new, _), (means, reached) = arrivals, arrivals.neighbor_means()
    fitted, length = _fitted_map(model)
    for part in paced(means):
        rows = fitted.directions(means[part])
        rows *= 1 if model.options.get("normalize", True) else length
        vectors[new[part]] = np.where(reached[part, None], rows, 0)
    return reached


def _fitted_map(model: Embedding) -> tuple[Map, float]:
    """Fit one map for all types, and measure a typical vector's length."""
    count, dim = model.vectors.shape
    wanted = min(count, _EXAMPLES_A_FLOAT * dim, _MOST_FLOATS // dim)
    rows = np.sort(np.random.default_rng(0).choice(count, wanted, replace=False))
    rows = np.setdiff1d(rows, inferred_rows(model), assume_unique=True)
    means = neighbor_means(arcs_of(model.graph, rows), partial(gather, model.vectors), dim)
    usable = means.any(axis=1)
    own = gather(model.vectors, rows[usable])
    length = float(np.median(np.linalg.norm(own, axis=1))) if len(own) else 1.0
    return Map.fit(means[usable], own), length


def align(vectors: np.ndarray, shared: Arrays) -> None:
    """Turn in place, by the orthogonal map that brings the anchors nearest, which changes no length and no cosine."""
    if not len(shared.get(ROWS, ())):
        return
    now, before = gather(vectors, shared[ROWS]), np.array(shared[VECTORS])
    normalize(now)
    normalize(before)
    left, _, right = np.linalg.svd((now.T @ before).astype(np.float64))
    turn = (left @ right).astype(np.float32)
    for part in paced(vectors):
        vectors[part] = vectors[part] @ turn
