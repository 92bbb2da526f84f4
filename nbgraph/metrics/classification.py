"""Measures of classification: F1 for nodes' labels, and AUROC and average precision for true and false edges."""

import numpy as np
from threadpoolctl import threadpool_limits

from nbgraph.errors import InputError, require

_SPLITS = 5
_LENGTH = 3  # the vectors' root mean square length, so that the classifier's fixed penalty favours no method


def working_bytes(truth: np.ndarray, dim: int) -> int:
    """Estimate the memory of `f1_scores`: the vectors, their copies in float64, the Hessians, and the scores."""
    return 28 * len(truth) * dim + 32 * dim * dim + 32 * truth.size


def f1_scores(vectors: np.ndarray, truth: np.ndarray, train_share: float = 0.5) -> dict[str, float]:
    """Return Micro-F1 and Macro-F1 by the protocol of Perozzi et al. (KDD 2014), averaged over random splits.

    `truth` is a boolean matrix of nodes by labels. One-vs-rest logistic regression is fitted on `train_share` of them.
    """
    linear = require("sklearn.linear_model", "scikit-learn", "Scoring labels")
    known = round(len(truth) * train_share)
    if not 1 < known < len(truth) or truth.all():
        nodes, labels = truth.shape
        raise InputError(f"{nodes} labelled nodes with {labels} labels are too few to train and test a classifier on.")
    features = vectors - vectors.mean(axis=0, dtype=np.float64)
    features *= _LENGTH / (np.linalg.norm(features) / len(features) ** 0.5 or 1)
    results = []
    with threadpool_limits(1):  # on matrices this small, BLAS's threads mostly wait for one another
        for split in range(_SPLITS):
            train, test = np.split(np.random.default_rng(split).permutation(len(truth)), [known])
            seen, unseen, scores = features[train], features[test], np.empty(truth[test].shape)
            for label, members in enumerate(truth[train].T):
                if members.any() and not members.all():
                    classifier = linear.LogisticRegression(solver="newton-cholesky").fit(seen, members)
                    scores[:, label] = classifier.decision_function(unseen)
                else:
                    scores[:, label] = np.inf if members.all() else -np.inf
            results.append(_f1(scores, truth[test]))
    micro, macro = np.mean(results, axis=0).tolist()
    return {"micro_f1": micro, "macro_f1": macro}


def _f1(scores: np.ndarray, truth: np.ndarray) -> tuple[float, float]:
    """Return Micro-F1 and Macro-F1 when each node is given its top-scoring labels, as many as it truly has."""
    guessed = np.zeros_like(truth)
    wanted = np.arange(truth.shape[1]) < truth.sum(axis=1)[:, None]
    np.put_along_axis(guessed, np.argsort(-scores, axis=1), wanted, axis=1)
    right, claimed = 2 * (guessed & truth).sum(axis=0), guessed.sum(axis=0) + truth.sum(axis=0)
    return right.sum() / claimed.sum(), np.mean(right / np.maximum(claimed, 1))


def pair_figures(scores: np.ndarray, truth: np.ndarray) -> dict[str, float]:
    """Return the area under the ROC curve, and the average precision. Equal scores share one threshold."""
    levels = np.unique(-scores, return_inverse=True)[1]
    true, false = np.bincount(levels, truth), np.bincount(levels, ~truth)
    found, alarms = np.cumsum(true), np.cumsum(false)
    auroc = false @ (found - true / 2) / (found[-1] * alarms[-1])
    return {"auroc": float(auroc), "average_precision": float(true @ (found / (found + alarms)) / found[-1])}
