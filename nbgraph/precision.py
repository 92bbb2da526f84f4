"""Tables in float32, or in bfloat16: a float32's upper half, which NumPy holds as uint16."""

from typing import Any

import numpy as np

DTYPES: dict[str, Any] = {"float32": np.float32, "bfloat16": np.uint16}
SCRAMBLER = 0x9E3779B1


def widened(rows: np.ndarray) -> np.ndarray:
    return converted(rows, np.float32) if rows.dtype == np.uint16 else rows


def converted(rows: np.ndarray, dtype: Any) -> np.ndarray:
    """Return rows in either precision.

    Rounding to bfloat16 is stochastic, or a step under 1/500 of a number would never move it. The chance comes from
    a hash of the number's own bits, so it needs no state, and a run repeats and resumes exactly.
    """
    if (rows.dtype == np.uint16) == (dtype == np.uint16):
        return rows
    if rows.dtype == np.uint16:
        return np.left_shift(rows, 16, dtype=np.uint32).view(np.float32)
    bits = np.asarray(rows, np.float32).view(np.uint32)
    return ((bits + (bits * np.uint32(SCRAMBLER) >> 16)) >> 16).astype(np.uint16)
