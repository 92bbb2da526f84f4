from dataclasses import replace

import numpy as np
import pytest

import nbgraph
from helpers.graphs import CLANS, communities
from nbgraph.methods.registry import all_options, family_of, resolve

GRAPH = communities()


@pytest.mark.parametrize("method", ["dot", "complex", "deepwalk", "lightgcn"])
def test_a_run_that_gains_nothing_says_so(method, caplog):
    nbgraph.train(GRAPH, method=method, dim=16, seed=0)
    assert "no better" not in caplog.text
    nbgraph.train(
        GRAPH, method=method, dim=16, seed=0, lr=1000, **{"optimizer": "adagrad"} if method == "deepwalk" else {}
    )
    assert "no better than it began" in caplog.text


@pytest.mark.parametrize(
    "options",
    [
        {"method": "deepwalk"},
        {"method": "line", "negatives": 3},
        {"method": "deepwalk", "partitions": 2, "negative_weight": 0.5},
        *({"method": "complex", "loss": loss, "negatives": 20} for loss in ("softmax", "logistic", "ranking")),
    ],
    ids=str,
)
def test_the_untrained_loss_is_that_of_a_run_that_does_not_move(options):
    options = options | {"lr": 1e-12, "epochs": 1, "seed": 0}
    options |= {"paths": False} if all_options()["paths"].applies_to(options["method"]) else {}
    objective = family_of(options["method"]).objective(CLANS, resolve(options, CLANS.node_count, CLANS.edge_count))
    assert nbgraph.train(CLANS, **options).report["loss"][-1] == pytest.approx(objective.untrained_loss, rel=0.05)


@pytest.mark.parametrize(
    ("method", "heaviest", "warns"), [("dot", 1e9, True), ("dot", 500, False), ("lightgcn", 1e9, False)]
)
def test_a_few_edges_with_nearly_all_the_weight_are_named(method, heaviest, warns, caplog):
    weights = np.ones(GRAPH.edge_count, np.float32)
    weights[7] = heaviest
    nbgraph.train(replace(GRAPH, weights=weights), method=method, dim=8, epochs=1)
    assert ("just 1 of the 1,600 edges holds 100% of the weight" in caplog.text) == warns
