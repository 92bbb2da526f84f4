"""Places vectors in the plane so that near neighbours stay near.

The objective is that of LargeVis and UMAP: neighbours attract and random pairs repel, under the kernel
1 / (1 + d²). Points are complex numbers here, which halves the indexing.
"""

import numpy as np

_NEIGHBOURS = 30
_STEPS = 1500
_NEGATIVES = 8
_BLOCK_ROWS = 512


def layout(vectors: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Return an (x, y) row for each vector. Finding the neighbours takes time quadratic in their number."""
    directions = _directions(vectors)
    points = _principal_plane(directions, random)
    neighbour_count = min(_NEIGHBOURS, len(points) // 5)  # more would reach across a small graph's clusters
    if neighbour_count > 2:
        _relax(points, _neighbours(directions, neighbour_count), random)
    return np.column_stack([points.real, points.imag])


def _directions(vectors: np.ndarray) -> np.ndarray:
    centred = vectors - vectors.mean(axis=0, dtype=np.float64)
    lengths = np.linalg.norm(centred, axis=1, keepdims=True)
    return (centred / np.where(lengths > 0, lengths, 1)).astype(np.float32)


def _principal_plane(directions: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Return a start that sets the broad arrangement, with a little noise to part equal vectors."""
    axes = np.linalg.eigh(directions.T @ directions).eigenvectors[:, ::-1][:, :2]
    points = (directions @ axes) @ np.array([1, 1j])[: axes.shape[1]]
    noise = random.normal(scale=0.01, size=(len(points), 2)) @ np.array([1, 1j])
    return (4 * points / (points.std() or 1) + noise).astype(np.complex64)


def _neighbours(directions: np.ndarray, count: int) -> np.ndarray:
    """Find the rows nearest to each row by cosine, nearest first."""
    blocks = []
    for start in range(0, len(directions), _BLOCK_ROWS):
        distances = -(directions[start : start + _BLOCK_ROWS] @ directions.T)
        np.fill_diagonal(distances[:, start:], np.inf)
        nearest = np.argpartition(distances, count, axis=1)[:, :count]
        blocks.append(np.take_along_axis(nearest, np.take_along_axis(distances, nearest, 1).argsort(axis=1), 1))
    return np.concatenate(blocks)


def _relax(points: np.ndarray, neighbours: np.ndarray, random: np.random.Generator) -> None:
    count, neighbour_count = neighbours.shape
    everyone = np.arange(count)
    for rate in np.linspace(1, 0, _STEPS, endpoint=False).tolist():
        ranks = (neighbour_count * random.random(count) ** 1.5).astype(int)  # nearer ones are drawn more often
        partners = neighbours[everyone, ranks]
        gaps = points[partners] - points
        pull = gaps * (rate / (1 + _squared(gaps)))
        gaps = points - points[random.integers(count, size=(_NEGATIVES, count))]
        squared = _squared(gaps)
        repulsion = 2 * min(1, 2 * (1 - rate)) ** 2  # weak at first, so that a cluster's parts can find each other
        push = (gaps * (repulsion * rate / ((0.05 + squared) * (1 + squared)))).sum(axis=0)
        points += pull / 2 + push
        np.subtract.at(points, partners, pull / 2)


def _squared(gaps: np.ndarray) -> np.ndarray:
    return gaps.real**2 + gaps.imag**2
