"""Defaults that depend on the method, the preset or the graph's size. docs/models.md says how they were chosen."""

import math
from collections.abc import Mapping
from typing import Any

from nbgraph.options.operators import WITH_MATRIX
from nbgraph.options.training import WALK_METHODS

PARTITIONS_A_TRAINER = 4  # two in use, one arriving and one leaving

_WALK_RATES = {"sgd": 0.015, "sgd-mean": 0.05, "adagrad": 0.1, "adam": 0.01}
_FAST_STEPS, _MOST_FAST_WALKS = 3e5, 10  # a small graph can afford more than one walk from each node

_EDGE_MODELS = {
    "dot": ("none", "dot"),
    "transe": ("translation", "l2"),
    "distmult": ("diagonal", "dot"),
    "complex": ("complex_diagonal", "dot"),
    "rotate": ("rotation", "l2"),
    "rescal": ("linear", "dot"),
}
_EDGE_RATES = {"sgd": 0.03, "sgd-mean": 0.03, "adam": 0.01}
# `edges` is how many to train on in all, within `epochs` at least and at most.
_EDGE_PRESETS: dict[str, dict[str, Any]] = {
    "fast": {"dim": 128, "negatives": 200, "edges": 1.5e6, "epochs": (1, 50)},
    "default": {"dim": 256, "negatives": 500, "edges": 4e6, "epochs": (3, 100)},
    "best": {"dim": 512, "negatives": 1000, "edges": 5e6, "epochs": (10, 100)},
}
_LARGEST_MARGIN = 4.0
_SMALL_GRAPH = 30_000  # edges; under it relations take few steps, and need longer ones

_SAGE_RATES = {"sgd": 0.01, "sgd-mean": 0.01, "adagrad": 0.003, "adam": 0.0005}
_SAGE_PRESETS = {"fast": (8, 1e5), "default": (16, 5e5), "best": (16, 5e6)}  # the most epochs, and the most pairs
_FEWEST_SAGE_STEPS = 48


def defaults_for(given: Mapping[str, Any], nodes: int, edges: int) -> dict[str, Any]:
    method, preset = given["method"], given.get("preset", "default")
    if method == "sage":
        return _sage_defaults(given, _SAGE_PRESETS[preset], nodes)
    if method in WALK_METHODS:
        lr, fast_walks = _WALK_RATES[given.get("optimizer", "sgd")], round(_FAST_STEPS / 80 / nodes)
        presets: dict[str, dict[str, Any]] = {
            "fast": {"walks": max(1, min(fast_walks, _MOST_FAST_WALKS)), "lr": round(lr * 5 / 3, 6), "refine": 16},
            "best": {
                "dim": 256,
                "walks": 40,
                "window": 20,
                "lr": round(lr / 3, 6),
                "refine": max(8, min(edges // nodes, 32)),
            },
        }
        return {
            "dim": 128,
            "epochs": 1,
            "optimizer": "sgd",
            "lr": lr,
            "lr_floor": 0.004,
            "negatives": 5,
            "batch_size": 640 if method == "line" else 16,
            **presets.get(preset, {}),
        }
    return _edge_defaults(given, _EDGE_PRESETS[preset], nodes, edges)


def _sage_defaults(given: Mapping[str, Any], preset: tuple[int, float], nodes: int) -> dict[str, Any]:
    """An epoch has a pair for each node. Longer runs learn a small graph's edges by heart."""
    (most_epochs, most_pairs), batch = preset, given.get("batch_size", 512)
    epochs = max(min(most_epochs, most_pairs / nodes), _FEWEST_SAGE_STEPS / math.ceil(nodes / batch))
    lr = _SAGE_RATES[given.get("optimizer", "adam")]
    fixed = {"dim": 128, "optimizer": "adam", "lr_floor": 0.0, "negatives": 0, "sync_every": 1}
    return {**fixed, "epochs": max(1, round(epochs)), "lr": lr, "batch_size": batch}


def _edge_defaults(given: Mapping[str, Any], preset: Mapping[str, Any], nodes: int, edges: int) -> dict[str, Any]:
    """They follow the operator and the comparator, however those were chosen."""
    operator, comparator = _EDGE_MODELS[given["method"]]
    operator, comparator = given.get("operator", operator), given.get("comparator", comparator)
    from_batch, loss = given.get("batch_negatives", 0), given.get("loss", "softmax")
    negatives = given.get(
        "negatives", "all" if nodes <= preset["negatives"] and not from_batch else preset["negatives"]
    )
    # With this margin, each drawn negative stands in the softmax for the nodes that were not drawn.
    undrawn = 1 if negatives == "all" else max(1, nodes / given.get("partitions", 1) / max(1, negatives + from_batch))
    margins = {"softmax": min(round(math.log(undrawn), 2), _LARGEST_MARGIN), "ranking": 0.1, "logistic": 0.0}
    has_matrix, small = operator in WITH_MATRIX, edges < _SMALL_GRAPH
    adagrad = 0.3 if has_matrix or operator == "none" else 0.8 if operator == "translation" else 0.45
    lr = given.get("lr", _EDGE_RATES.get(given.get("optimizer", ""), adagrad))
    fewest, most = preset["epochs"]
    epochs = given.get("epochs", min(most, max(fewest, round(preset["edges"] / edges))))
    dim = given.get("dim", min(preset["dim"], 128) if has_matrix or operator == "none" else preset["dim"])
    # N3 keeps a softmax over products from overfitting, which takes few edges a node, long vectors and many epochs.
    n3 = (0.3 if has_matrix else 0.17) * (loss == "softmax" and comparator == "dot")
    n3 *= min(1, nodes / edges) ** 0.5 * min(1, dim / 128) * min(1, epochs / 6)
    return {
        "operator": operator,
        "comparator": comparator,
        "dim": dim,
        "epochs": epochs,
        "optimizer": "adagrad",
        "lr": lr,
        "relation_lr": round(lr / (5 if has_matrix else 1) / (1 if small else 3), 12),
        "lr_floor": 0.0,
        "negatives": negatives,
        "batch_size": max(1000, from_batch) if from_batch else 640 if has_matrix and not small else 160,
        "margin": margins[loss],
        "self_negative": operator != "none",
        "n3": round(n3, 4),
        # Near zero, plain SGD barely moves; and a cosine's gradients are so large that Adagrad would never recover.
        "init_scale": 0.1 if comparator == "cos" or given.get("optimizer", "").startswith("sgd") else 0.001,
    }
