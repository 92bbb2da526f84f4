"""The two shares of labels at which the benchmarks classify nodes. Half of the nodes hides what few labels show."""

import numpy as np

from nbgraph.metrics.classification import f1_scores

LABELS_A_CLASS = 20


def few_share(truth: np.ndarray) -> float:
    """The share of the nodes that, drawn at random, has 20 labels a class on average."""
    return min(0.5, float(LABELS_A_CLASS * truth.shape[1] / truth.sum()))


def micro_f1s(vectors: np.ndarray, truth: np.ndarray) -> list[float]:
    """With half of the nodes labelled, and with few."""
    return [f1_scores(vectors, truth, share)["micro_f1"] for share in (0.5, few_share(truth))]
