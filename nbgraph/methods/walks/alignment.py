"""Turning finished vectors to lie as an earlier model's did. Each refinement ends on axes of its own."""

import numpy as np

from nbgraph.system.blocks import gather, normalize, paced
from nbgraph.tables import ANCHOR, Arrays

ROWS, VECTORS = ANCHOR + "rows", ANCHOR + "vectors"  # some nodes, and where they were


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
