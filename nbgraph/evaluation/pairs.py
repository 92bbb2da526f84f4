"""How well scores tell true edges from false ones."""

import numpy as np


def pair_figures(scores: np.ndarray, truth: np.ndarray) -> dict[str, float]:
    """Return the area under the ROC curve, and the average precision. Equal scores share one threshold."""
    levels = np.unique(-scores, return_inverse=True)[1]
    true, false = np.bincount(levels, truth), np.bincount(levels, ~truth)
    found, alarms = np.cumsum(true), np.cumsum(false)
    auroc = false @ (found - true / 2) / (found[-1] * alarms[-1])
    return {"auroc": float(auroc), "average_precision": float(true @ (found / (found + alarms)) / found[-1])}
