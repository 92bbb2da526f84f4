"""Nearest nodes by cosine."""

import numpy as np

from nbgraph.options.declarations import Option
from nbgraph.system.blocks import paced
from nbgraph.system.budget import check_resident

K = Option(int, None, "", "", at_least=1)


def best(scores: np.ndarray, k: int) -> np.ndarray:
    """Find the `k` highest scores' positions, best first and earliest first among equals. -inf is never chosen."""
    k = min(K.check("k", k), len(scores))
    chosen = np.flatnonzero((scores >= np.partition(scores, -k)[-k]) & (scores > -np.inf))
    return chosen[np.argsort(-scores[chosen], kind="stable")[:k]]


def nearest(vectors: np.ndarray, row: int, k: int, among: np.ndarray | None = None) -> list[tuple[int, float]]:
    """Return the rows closest to one, itself left out, with their cosines."""
    check_resident({"the index of names and a cosine for each node": (20 if among is None else 32) * len(vectors)})
    query = vectors[row] / (np.linalg.norm(vectors[row]) or 1)
    cosines = np.empty(len(vectors), np.float32)
    for part in paced(vectors):
        lengths = np.sqrt(np.einsum("ij,ij->i", vectors[part], vectors[part]))
        cosines[part] = vectors[part] @ query / np.where(lengths > 0, lengths, 1)
    cosines[row] = -np.inf
    rows = best(cosines, k) if among is None else among[best(cosines[among], k)]
    return list(zip(rows.tolist(), cosines[rows].clip(-1, 1).tolist(), strict=True))
