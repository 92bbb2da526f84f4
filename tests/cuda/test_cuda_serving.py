"""A GPU recommends and predicts exactly what the CPU does."""

import json

import numpy as np
import pytest

import nbgraph
from helpers.graphs import CLANS, communities
from nbgraph import NbgraphError
from nbgraph.api.model import embedding_of

pytestmark = [pytest.mark.cuda, pytest.mark.usefixtures("cuda")]


def assert_same(model, *given, **more):
    on_cpu, on_gpu = (model.recommend(*given, **more, device=device) for device in ("cpu", "cuda"))
    assert on_gpu.names.tolist() == on_cpu.names.tolist()
    np.testing.assert_allclose(on_gpu.scores, on_cpu.scores, rtol=1e-5, atol=1e-6)


@pytest.fixture
def links():
    """A model keeps its GPU, and each test has a new one."""
    return nbgraph.train(communities(500, 4000), method="lightgcn", dim=16, epochs=1, seed=0, device="cpu")


@pytest.mark.parametrize(
    "question",
    [
        {},
        {"paths": False},
        {"k": 200},
        {"k": 600},
        {"among": list(map(str, range(0, 500, 60)))},
        {"exclude": ["4", "8"]},
    ],
    ids=str,
)
def test_recommendations(links, question):
    assert_same(links, links.names[::25], **question)


def test_visitors_and_single_sources(links):
    assert_same(links, histories=[["1", "5"], ["2"]])
    assert_same(links, "7")
    assert_same(links, ["7", "nobody"], unknown="popular")


@pytest.mark.parametrize("relation", [None, "next"])
@pytest.mark.parametrize(
    "options",
    [{}, {"method": "rotate"}, {"comparator": "cos", "bias": True}, {"reciprocal": False}, {"paths": True}],
    ids=str,
)
def test_facts(options, relation):
    model = nbgraph.train(CLANS, dim=8, epochs=1, seed=0, device="cpu", **{"paths": False} | options)
    assert_same(model, model.names[:30], relation=relation)
    on_cpu, on_gpu = (model.predict(target="5", relation=relation, device=device) for device in ("cpu", "cuda"))
    assert [answer[:-1] for answer in on_gpu] == [answer[:-1] for answer in on_cpu]


def test_more_ties_than_a_shortlist_holds():
    model = nbgraph.train(communities(500, 2000), method="dot", dim=8, epochs=1, seed=0, device="cpu")
    embedding_of(model).vectors[100:] = model.vectors[100]
    assert_same(model, model.names[::40])


def test_the_command_searches_on_the_gpu(emulator, cli, links, tmp_path):
    links.save(tmp_path / "model")
    on_cpu = cli("predict", tmp_path / "model", "--all", "--json").stdout
    assert not emulator.launched
    on_gpu = cli("predict", tmp_path / "model", "--all", "--json", "--device", "cuda").stdout
    assert emulator.launched["keep_best"]
    assert json.loads(on_gpu) == json.loads(on_cpu)


def test_a_gpu_with_little_room_takes_the_nodes_in_turn(emulator):
    emulator.reset(memory=60_000)
    fresh = nbgraph.train(communities(900, 4000), method="dot", dim=16, epochs=1, seed=0, device="cpu")
    assert_same(fresh, fresh.names[:40])
    assert emulator.launched["keep_best"] > 1


@pytest.mark.parametrize(
    ("question", "words"),
    [({"device": "cuda", "approximate": True}, "searched on the CPU"), ({"device": "cuda:0,1"}, "or one GPU")],
)
def test_what_a_gpu_cannot_search_is_refused(links, question, words):
    with pytest.raises(NbgraphError, match=words):
        links.recommend("1", **question)
