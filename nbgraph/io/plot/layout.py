"""Places vectors in the plane so that near neighbours stay near.

The objective is that of LargeVis and UMAP: neighbours attract and random pairs repel, under the kernel
1 / (1 + d²). Points are complex numbers here, which halves the indexing.
"""

import numpy as np

_NEIGHBOURS = 30
_MOST_STEPS, _FEWEST_STEPS, _MOVES = 1500, 500, 15_000_000  # the last counts those of all points together
_NEGATIVES = 8
_BLOCK_ROWS, _GROUP = 128, 16
_PRODUCTS = 6e11  # for finding neighbours; where all axes would take more, the principal ones stand for them


def layout(vectors: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Return an (x, y) row for each vector. Finding the neighbours takes time quadratic in their number."""
    directions = _directions(vectors)
    axes = np.linalg.eigh(directions.T @ directions).eigenvectors[:, ::-1]
    points = _spread(directions @ axes[:, :2], random)
    if (kept := int(_PRODUCTS / len(points) ** 2)) < len(axes):
        directions = _directions(directions @ axes[:, :kept])
    neighbour_count = min(_NEIGHBOURS, len(points) // 5)  # more would reach across a small graph's clusters
    if neighbour_count > 2:
        _relax(points, nearest_rows(directions, neighbour_count), random)
    return np.column_stack([points.real, points.imag])


def _directions(vectors: np.ndarray) -> np.ndarray:
    centred = vectors - vectors.mean(axis=0, dtype=np.float64)
    lengths = np.linalg.norm(centred, axis=1, keepdims=True)
    return (centred / np.where(lengths > 0, lengths, 1)).astype(np.float32)


def _spread(plane: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Return a start that sets the broad arrangement, with a little noise to part equal vectors."""
    points = plane @ np.array([1, 1j])[: plane.shape[1]]
    noise = random.normal(scale=0.01, size=(len(points), 2)) @ np.array([1, 1j])
    return (4 * points / (points.std() or 1) + noise).astype(np.complex64)


def nearest_rows(directions: np.ndarray, count: int) -> np.ndarray:
    """Find the other rows nearest to each row by cosine, nearest first.

    Selecting is slower than multiplying, so it is done on each group's maximum first: the best `count` rows lie in the
    best `count` groups.
    """
    size, groups = len(directions), max(count + 1, -(-len(directions) // _GROUP))
    cosines, found = np.full((_BLOCK_ROWS, _GROUP * groups), -np.inf, np.float32), []
    for start in range(0, size, _BLOCK_ROWS):
        block = cosines[: size - start]
        np.matmul(directions[start : start + _BLOCK_ROWS], directions.T, out=block[:, :size])
        np.fill_diagonal(block[:, start:], -np.inf)
        best = np.argpartition(block.reshape(-1, _GROUP, groups).max(axis=1), -count, axis=1)[:, -count:]
        members = (best[:, :, None] + groups * np.arange(_GROUP)).reshape(len(block), -1)
        order = np.argsort(-np.take_along_axis(block, members, 1), axis=1)[:, :count]
        found.append(np.take_along_axis(members, order, 1))
    return np.concatenate(found)


def _relax(points: np.ndarray, neighbours: np.ndarray, random: np.random.Generator) -> None:
    count, neighbour_count = neighbours.shape
    everyone, steps = np.arange(count), np.clip(_MOVES // count, _FEWEST_STEPS, _MOST_STEPS)
    for rate in np.linspace(1, 0, steps, endpoint=False).tolist():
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
