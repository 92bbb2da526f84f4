"""Turning finished vectors to lie as an earlier model's did. Each refinement ends on axes of its own."""

import numpy as np

from nbgraph.system.blocks import gather, normalize, paced
from nbgraph.tables import Arrays

_ROWS, _VECTORS = "anchor_rows", "anchor_vectors"


def anchors(rows: np.ndarray, vectors: np.ndarray) -> Arrays:
    """Where some nodes were. They are kept among the shared arrays, so a resumed run needs no other model."""
    return {_ROWS: rows, _VECTORS: vectors}


def anchors_in(shared: Arrays) -> Arrays:
    return {name: shared[name] for name in (_ROWS, _VECTORS) if name in shared}


def align(vectors: np.ndarray, shared: Arrays) -> None:
    """In place, by the orthogonal map that brings the anchors nearest, which changes no length and no cosine."""
    if not len(shared.get(_ROWS, ())):
        return
    now, before = gather(vectors, shared[_ROWS]), np.array(shared[_VECTORS])
    normalize(now)
    normalize(before)
    left, _, right = np.linalg.svd((now.T @ before).astype(np.float64))
    turn = (left @ right).astype(np.float32)
    for part in paced(vectors):
        vectors[part] = vectors[part] @ turn
