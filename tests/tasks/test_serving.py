"""What a server meets: forks, absurd requests, and callers who change what they are given."""

import copy
import json
import os
import pickle
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from helpers.link_twins import make_model, random_triples, shop, with_vectors
from helpers.models import with_fields
from nbgraph import Graph, NbgraphError
from nbgraph.cli.output import to_json
from nbgraph.system.budget import memory_budget

GRAPH = random_triples(60, seed=0)
FORKS = """
import os, signal, sys, threading, time
import nbgraph

model, done = nbgraph.load(sys.argv[1]), threading.Event()
def ask():
    while not done.is_set():
        model.recommend(model.names * 20, threads=2)
(thread := threading.Thread(target=ask)).start()
while "numba" not in sys.modules:
    time.sleep(0.001)
for _ in range(5):
    if not (child := os.fork()):
        signal.alarm(60)
        os._exit(model.recommend(model.names * 20, threads=2).names[0].tolist() != model.recommend("n0").names.tolist())
    if status := os.waitpid(child, 0)[1]:
        break
done.set()
thread.join()
sys.exit(bool(status))
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_child_answers_though_forked_during_the_first_question(tmp_path):
    make_model(GRAPH, method="deepwalk").save(tmp_path / "model")
    subprocess.run([sys.executable, "-c", FORKS, tmp_path / "model"], check=True, timeout=300)


def test_lists_and_edges_cannot_be_changed_and_are_not_copied():
    graph = shop().graph
    model = with_fields(shop(), graph=replace(graph, nodes=replace(graph.nodes, display_names=graph.nodes.names)))
    for name in "names", "types", "display_names":
        own = getattr(model, name)
        assert own is getattr(model, name)
        for change in own.sort, own.pop, own.clear, lambda own=own: own.__setitem__(0, "x"):
            with pytest.raises(TypeError, match="read-only"):
                change()
        assert {type(each) for each in (own[:], copy.copy(own), pickle.loads(pickle.dumps(own)))} == {list}
    with pytest.raises(ValueError, match="read-only"):
        model.graph.targets[0] = 0
    model = make_model(GRAPH)
    assert pd.DataFrame({"name": model.names}, index=model.names).loc[model.names]["name"].tolist() == model.names


def test_changing_an_answer_changes_no_later_one():
    model = make_model(GRAPH, method="deepwalk")

    def answers():
        found = [each for each in vars(model.recommend(model.names)).values() if each is not None]
        return [*found, model.query_vectors(model.names), *model.target_vectors(), model.score("n1", model.names)]

    expected = [each.tolist() for each in answers()]
    for each in answers():
        each[...] = 0
    assert [each.tolist() for each in answers()] == expected


@pytest.mark.parametrize("k", [10**9, 10**30])
def test_a_huge_k_lists_all(cli, tmp_path, k):
    (model := make_model(GRAPH)).save(tmp_path / "model")
    assert model.recommend("n1", k).names.tolist() == model.recommend("n1", 14).names.tolist()
    assert model.recommend(histories=[["n1"], []], k=k).names.shape == (2, 14)
    assert model.predict("n1", k=k) == model.predict("n1", k=100)
    assert model.similar(["n1"], k) == model.similar(["n1"], 100)
    assert model.explain("n1", "n2", "r0", k) == model.explain("n1", "n2", "r0", 1000)
    found, usual = (model.evaluate(random_triples(9, seed=1), k=each, baselines=True) for each in (k, 14))
    assert found["baselines"]["paths"][f"ndcg_at_{k}"] == usual["baselines"]["paths"]["ndcg_at_14"]
    assert len({cli("predict", tmp_path / "model", "--top", top).stdout for top in (k, 1000)}) == 1


def test_an_answer_that_cannot_fit_is_refused():
    model = make_model(Graph.from_edges(range(2000), range(1, 2001)), method="deepwalk")
    for ask in model.recommend, model.predict, model.similar:
        with memory_budget("50M"), pytest.raises(NbgraphError, match="Lower -k"):
            ask(model.names, k=10**9)


def test_a_vector_of_zeros_is_similar_to_nothing():
    model = make_model(Graph.from_edges([*"abc"], [*"bcd"]), method="deepwalk")
    model = with_vectors(model, [[0.1, 0.7, 0.3], [0, 0, 0], [-0.3, -2.1, -0.9], [0.3, 2.1, 0.9]])
    for found in model.similar("a"), model.similar(["a"])[0]:
        assert found == [("d", pytest.approx(1)), ("c", pytest.approx(-1))]
        assert all(abs(cosine) <= 1 for _, cosine in found)
    assert [model.similar("b")] == model.similar(["b"]) == [[]]


def test_json_is_valid_whatever_the_scores():
    text = to_json({'NaN "Infinity\\': [np.inf, -np.inf, np.nan]})
    assert json.loads(text, parse_constant=pytest.fail) == {'NaN "Infinity\\': [np.inf, -np.inf, None]}
