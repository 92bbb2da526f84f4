"""Whether a sparse matrix is symmetric, however it was stored."""

import numpy as np

from nbgraph.system.blocks import paced
from nbgraph.system.budget import check_resident

_ROUNDING = 2e-5  # more than printing six digits leaves


def is_symmetric(size: int, rows: np.ndarray, columns: np.ndarray, values: np.ndarray | None) -> bool:
    """Compare the products of the matrix and of its transpose with a random vector. That needs no sorting, and is not
    misled by stored zeros, repeated entries or rounding.
    """
    check_resident({"the test of symmetry": 24 * size})
    random = np.random.default_rng(0)
    probe, gaps, squares = random.uniform(1, 2, size) * random.choice([-1, 1], size), np.zeros(size), np.zeros(size)
    for part in paced(rows):
        own = np.ones(len(rows[part])) if values is None else np.real(values[part]).astype(float)
        own[rows[part] == columns[part]] = 0
        np.add.at(gaps, rows[part], own * probe[columns[part]])
        np.add.at(gaps, columns[part], -own * probe[rows[part]])
        np.add.at(squares, rows[part], own * own)
    return bool((np.abs(gaps) <= 5 * _ROUNDING * np.sqrt(squares)).all())
