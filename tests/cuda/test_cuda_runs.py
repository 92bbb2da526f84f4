"""Whole runs on a GPU: emulated, or real with NBGRAPH_GPU=hardware."""

import json

import numpy as np
import pytest

import nbgraph
from helpers.graphs import CLANS, communities, numbered, purity, right_clan, write_edges
from helpers.runs import interrupted

pytestmark = [pytest.mark.cuda, pytest.mark.usefixtures("cuda")]

GRAPH = communities(120, 1200)
# A GPU takes a team's steps in turn, so its loss falls within each team; the higher the rate, the further.
WALKS = {"dim": 16, "walks": 8, "walk_length": 20, "lr": 0.03, "refine": 0, "seed": 0, "threads": 1}
EDGES = {"dim": 16, "epochs": 6, "negatives": 20, "seed": 0, "threads": 1, "paths": False}
SWAPPED = {"partitions": 5, "device_slots": 3, "sweeps": 2}
NESTED = {"partitions": 8, "slots": 6, "device_slots": 3, "sweeps": 1}


def both(graph, **options):
    return [nbgraph.train(graph, device=device, **options) for device in ("cpu", "cuda")]


@pytest.mark.parametrize(
    "options",
    [
        {"refine": 2},
        {"method": "node2vec", "p": 0.5, "q": 2, "context_weight": "distance"},
        {"method": "line", "walks": 16},
        {"optimizer": "adagrad", "lr": 0.1, "negative_source": "batch"},
        SWAPPED | {"sweeps": 4},
    ],
    ids=str,
)
def test_walk_models_learn_as_on_the_cpu(options):
    on_cpu, on_gpu = both(GRAPH, **WALKS | options)
    assert on_gpu.report["device"] == "cuda:0"
    assert purity(on_gpu.vectors) > 0.9
    assert on_gpu.report["samples"] == on_cpu.report["samples"]
    assert np.mean(on_gpu.report["loss"][-5:]) == pytest.approx(np.mean(on_cpu.report["loss"][-5:]), rel=0.03)


@pytest.mark.parametrize(
    "options",
    [
        {"holdout": 0.1, "average_parameters": True, "sweeps": 2},
        {"method": "rotate", "optimizer": "adam", "lr": 0.1, "max_norm": 3},
        {"method": "rescal", "reciprocal": False, "global_vector": True, "negatives": "all"},
        {"negatives": 0, "batch_negatives": 40, "batch_size": 80, "weight_decay": 1e-3, "weight_decay_interval": 5},
        SWAPPED,
        NESTED | {"epochs": 4},
    ],
    ids=str,
)
def test_edge_models_learn_as_on_the_cpu(options):
    on_cpu, on_gpu = both(CLANS, **EDGES | options)
    assert right_clan(on_gpu) > 0.9
    assert on_gpu.report["samples"] == on_cpu.report["samples"]
    assert on_gpu.report["loss"][-1] < 1.05 * on_cpu.report["loss"][-1]  # summing a row's pushes can do better
    assert (on_gpu.report["swaps"] > 0) == ("partitions" in options)


def with_hub(graph, spokes):
    """Node 0 gains so many edges."""
    ends = np.r_[graph.sources, np.arange(spokes) % graph.node_count], np.r_[graph.targets, np.zeros(spokes, int)]
    return numbered(graph.node_count, *ends)


def test_many_walks_at_a_hub_learn_as_on_the_cpu_and_only_if_damped(emulator, monkeypatch):
    emulator.reset(multiprocessors=132)
    monkeypatch.setattr("nbgraph.training.loop._FEWEST_RATES", 20)  # so that so short a run has large launches
    graph, options = with_hub(communities(2048, 16_000), 10_000), WALKS | {"walks": 6, "lr": 0.06}
    on_cpu, on_gpu = both(graph, **options)
    assert min(emulator.grids["train_walks"]) == 64
    assert purity(on_gpu.vectors) > purity(on_cpu.vectors) - 0.01 > 0.9
    assert np.all(np.array(on_gpu.report["loss"]) < 1.05 * np.array(on_cpu.report["loss"]))
    monkeypatch.setattr("nbgraph.methods.walks.cuda._WALKS_ON_A_HUB", 1000)
    with pytest.raises(nbgraph.NbgraphError, match="diverged"):
        nbgraph.train(graph, device="cuda", **options)


def test_launches_that_grow_to_fill_a_gpu_learn_as_on_the_cpu(emulator):
    emulator.reset(multiprocessors=132)
    graph = with_hub(communities(400, 4500), 500)
    on_cpu, on_gpu = both(graph, method="dot", batch_size=16, holdout=0.1, **EDGES | {"epochs": 8})
    assert np.median(emulator.grids["train_tiles"]) >= 8 * 2  # batches, each of two sides
    assert purity(on_gpu.vectors) > purity(on_cpu.vectors) - 0.01 > 0.9
    assert on_gpu.report["holdout"]["mrr"] > 0.95 * on_cpu.report["holdout"]["mrr"]


@pytest.mark.parametrize(
    ("graph", "options", "score"),
    [
        (GRAPH, WALKS | SWAPPED | {"sweeps": 4}, lambda model: purity(model.vectors)),
        (CLANS, EDGES, right_clan),
        (CLANS, EDGES | NESTED | {"epochs": 4}, right_clan),
    ],
)
def test_a_run_goes_back_and_forth_between_the_devices(monkeypatch, tmp_path, graph, options, score):
    devices = ["cuda", "cpu"] * 99
    while not (model := interrupted(monkeypatch, graph, tmp_path, 29, resume=True, device=devices.pop(), **options)):
        pass
    assert len(devices) < 196
    assert model.report["samples"] == nbgraph.train(graph, device="cpu", **options).report["samples"]
    assert score(model) > 0.9


def test_a_gpu_ranks_as_the_cpu_does(cli, tmp_path):
    graph = communities(700, 3000)
    nbgraph.train(graph, output=tmp_path / "model", method="dot", dim=8, epochs=2, device="cpu")
    given = "eval", tmp_path / "model", "--edges", write_edges(tmp_path / "test.tsv", communities(700, 80)), "--json"
    found, expected = (json.loads(cli(*given, "--device", each).stdout) for each in ("cuda", "cpu"))
    for side, figures in found.pop("sides").items():
        assert figures == pytest.approx(expected["sides"][side], rel=1e-12)
    sources = found.pop("sources")
    assert sources == expected["sources"] | {"known": pytest.approx(expected["sources"]["known"], rel=1e-12)}
    assert found == pytest.approx({name: expected[name] for name in expected.keys() - {"sides", "sources"}}, rel=1e-12)


def test_auto_takes_the_gpu_and_says_so(cli, tmp_path, monkeypatch):
    monkeypatch.setattr("nbgraph.backends.gpus.has_driver", lambda: True)
    edges = write_edges(tmp_path / "edges.tsv", GRAPH)
    done = cli("train", edges, "-o", tmp_path / "model", "--walks", 1, "--walk-length", 5, "--dim", 8, "--json")
    assert json.loads(done.stdout)["device"] == "cuda:0"
    assert "Training deepwalk on cuda:0 (" in done.stderr
    assert "cuda:0" in json.loads(cli("info", "--json").stdout)["devices"]


def test_tables_too_large_for_the_gpu_are_swapped_within_its_budget(emulator):
    graph = communities(6000, 3000)
    model = nbgraph.train(graph, method="dot", dim=128, epochs=1, negatives=8, batch_size=20, device_memory="2M")
    assert model.options["slots"] == model.options["partitions"] > model.options["device_slots"] >= 4
    assert emulator.peak_bytes[0] <= 2e6
    swaps = [copy for copy in emulator.copies if copy.bytes > 1e5]
    assert all(copy.pinned for copy in swaps)
    streams = {way: {copy.stream for copy in swaps if copy.direction == way} for way in ("up", "down")}
    assert len(streams["up"] | streams["down"]) == 2
    assert streams["up"] != streams["down"]
    for way in ("up", "down"):
        assert np.mean([bool(copy.overlapped) for copy in swaps if copy.direction == way]) > 0.4


def test_a_graph_too_large_for_the_gpu_is_read_in_place(emulator):
    graph, options = communities(300, 200_000), WALKS | {"walks": 1, "refine": 1, "device": "cuda"}
    cramped = nbgraph.train(graph, device_memory="200k", **options)
    assert emulator.peak_bytes[0] <= 2e5
    np.testing.assert_allclose(cramped.report["loss"], nbgraph.train(graph, **options).report["loss"], rtol=0.02)


def test_averages_cost_the_gpu_no_memory_and_come_down_on_their_own_stream(emulator):
    options = EDGES | {"epochs": 1, "sweeps": 3, "device": "cuda"}
    nbgraph.train(CLANS, **options)
    plain = emulator.peak_bytes[0]
    emulator.reset()
    nbgraph.train(CLANS, average_parameters=True, **options)
    assert emulator.peak_bytes[0] == plain
    tables = [copy for copy in emulator.copies if (copy.direction, copy.bytes) == ("down", 120 * 16 * 4)]
    totals = [copy for copy in emulator.copies if (copy.direction, copy.bytes) == ("down", 3 * 8)]
    assert len(tables) >= 3
    assert {copy.stream for copy in tables}.isdisjoint(copy.stream for copy in totals)


@pytest.mark.parametrize("memory", [None, "small"])
def test_two_gpus_learn_as_well_as_one(emulator, monkeypatch, memory):
    if memory:  # each then has a buffer of its own on the host, over the files
        monkeypatch.setattr("nbgraph.training.plan._Sizes.fit_host", lambda _, p, s, pooled=False: not pooled)
    options = EDGES | {"epochs": 5, "negatives": 8, "partitions": 6, "sync_every": 1}
    # Timing decides the order in which two trainers take the buckets, and the order alone moves one epoch's loss by
    # several percent. So the losses are compared as a mean over epochs and seeds.
    ratios = []
    for seed in range(3):
        one, two = (nbgraph.train(CLANS, device=name, **options | {"seed": seed}) for name in ("cpu", "cuda:0,1"))
        assert two.report["device"] == "cuda:0,1"
        assert right_clan(two) > 0.9
        assert sum(two.report["buckets_by_trainer"]) == 5 * 36
        assert min(two.report["buckets_by_trainer"]) > 0
        ratios.append(sum(two.report["loss"][-2:]) / sum(one.report["loss"][-2:]))
    assert np.mean(ratios) < 1.05


def test_two_gpus_learn_a_walk_model(emulator):
    assert purity(nbgraph.train(GRAPH, device="cuda:0,1", sweeps=4, **WALKS).vectors) > 0.9
