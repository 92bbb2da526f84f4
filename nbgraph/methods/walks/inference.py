"""New nodes of a walk model: the mean of their neighbours, put through a map that is fitted on the known nodes.

Refinement whitens after it averages, so a plain mean would lean toward the axes that all nodes share.
"""

from functools import partial

import numpy as np

from nbgraph.model import Embedding, inferred_rows
from nbgraph.system.blocks import gather, normalize, paced
from nbgraph.updating.arrivals import Arrivals
from nbgraph.updating.spreading import arcs_of, neighbor_means

_EXAMPLES_A_FLOAT = 16  # known nodes to fit on, for each float of a vector
_MOST_FLOATS = 1 << 22  # in all of them
_RIDGE = 0.01  # as a share of each column's variance. It pulls toward the plain mean, and harder if examples are few


def infer_from_neighbors(arrivals: Arrivals) -> np.ndarray:
    (model, _, vectors, new), (means, reached) = arrivals, arrivals.neighbor_means()
    matrix, offset, length = _fitted_map(model)
    for part in paced(means):
        normalize(means[part])
        rows = means[part] @ matrix + offset
        normalize(rows)
        rows *= 1 if model.options.get("normalize", True) else length
        vectors[new[part]] = np.where(reached[part, None], rows, 0)
    return reached


def _fitted_map(model: Embedding) -> tuple[np.ndarray, np.ndarray, float]:
    """Fit a map from the direction of a node's neighbours' mean to its own, and measure a typical vector's length."""
    count, dim = model.vectors.shape
    wanted = min(count, _EXAMPLES_A_FLOAT * dim, _MOST_FLOATS // dim)
    rows = np.sort(np.random.default_rng(0).choice(count, wanted, replace=False))
    rows = np.setdiff1d(rows, inferred_rows(model), assume_unique=True)
    means = neighbor_means(arcs_of(model.graph, rows), partial(gather, model.vectors), dim)
    usable = means.any(axis=1)
    if not usable.any():
        return np.eye(dim, dtype=np.float32), np.zeros(dim, np.float32), 1.0
    means, own = means[usable], gather(model.vectors, rows[usable])
    length = float(np.median(np.linalg.norm(own, axis=1)))
    normalize(means)
    normalize(own)
    centre, gaps = means.mean(axis=0), own - means
    means -= centre
    scatter = (means.T @ means).astype(np.float64)
    ridge = (_RIDGE + (dim / len(means)) ** 2) * scatter.diagonal() + 1e-6
    change = np.linalg.solve(scatter + np.diag(ridge), means.T @ gaps).astype(np.float32)
    return np.eye(dim, dtype=np.float32) + change, gaps.mean(axis=0) - centre @ change, length
