"""New nodes of a walk model: the mean of their neighbours, put through a map that is fitted on the known nodes.

Refinement whitens after it averages, so a plain mean would lean toward the axes that all nodes share.
"""

from functools import partial

import numpy as np

from nbgraph.model import Embedding, inferred_rows
from nbgraph.system.blocks import gather, paced
from nbgraph.updating.arrivals import Arrivals
from nbgraph.updating.placing import Map
from nbgraph.updating.spreading import arcs_of, neighbor_means

_EXAMPLES_A_FLOAT = 16  # known nodes to fit on, for each float of a vector
_MOST_FLOATS = 1 << 22  # in all of them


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
