"""The CUDA path on machines that differ: in their GPUs, their memory, their compilers, and in what goes wrong."""

import gc
import threading

import numpy as np
import pytest

import nbgraph
from helpers.graphs import CLANS, communities, right_clan, write_edges
from helpers.runs import interrupted
from nbgraph import NbgraphError
from nbgraph.backends.cuda import source
from nbgraph.backends.gpus import open_gpu

pytestmark = pytest.mark.cuda

GRAPH = communities(40, 200)
WALKS = {"dim": 8, "walks": 1, "walk_length": 5}
EDGES = {"dim": 16, "epochs": 6, "negatives": 20, "seed": 0, "threads": 1, "paths": False}
T4, A10, H100 = (7, 5), (8, 6), (9, 0)


def test_another_gpu_s_user_opens_nothing_on_the_first(emulator):
    gc.collect()  # earlier tests' memory, on the first
    emulator.reset(devices=2)
    model = nbgraph.train(CLANS, device="cuda:1", **EDGES | {"epochs": 1, "partitions": 4, "device_slots": 3})
    asking = threading.Thread(target=model.predict, args=["3"], kwargs={"device": "cuda:1"})
    asking.start()
    asking.join()
    del model, asking
    gc.collect()
    assert emulator.launched["keep_best"]
    assert emulator.contexts == {1}


@pytest.mark.parametrize("capability", [T4, A10, H100])
@pytest.mark.parametrize("preset", ["default", "best"])
def test_the_window_stays_on_the_chip(emulator, monkeypatch, capability, preset):
    from nbgraph.backends.cuda.launch import Kernel

    emulator.reset(capability=capability)
    emulator.emptied.add("train_walks")
    launches, by_block = [], Kernel.by_block

    def noting(kernel, blocks, threads, shared_bytes, *arguments):
        if kernel.name == "train_walks":
            launches.append((blocks, kernel.resident_blocks(threads, shared_bytes), len(arguments[-1].windows)))
        by_block(kernel, blocks, threads, shared_bytes, *arguments)

    monkeypatch.setattr(Kernel, "by_block", noting)
    nbgraph.train(communities(4000, 20_000), device="cuda", preset=preset, walks=8, refine=0)
    blocks, resident, off_chip = map(max, zip(*launches, strict=True))
    assert not off_chip
    assert 1 <= resident <= 16
    assert blocks == resident * emulator.settings.multiprocessors


@pytest.mark.parametrize(("capability", "widest"), [(T4, 236), (A10, 256), (H100, 256)])
def test_the_widest_rows_that_the_fused_kernel_takes(emulator, capability, widest):
    for dim in widest, widest + 1:
        emulator.reset(capability=capability)
        nbgraph.train(GRAPH, method="dot", device="cuda", **EDGES | {"dim": dim, "epochs": 1})
        assert bool(emulator.launched["train_tiles"]) == (dim == widest)


def test_a_run_keeps_the_faster_of_its_two_ways_and_may_resume_with_the_other(emulator, monkeypatch, tmp_path):
    def train(slow, output, stop=0):
        emulator.reset()
        emulator.durations[slow] = 100
        model = interrupted(monkeypatch, CLANS, tmp_path / output, stop, resume=True, device="cuda", **options)
        assert emulator.launched[slow] == 3 < emulator.launched["enter" if slow == "train_tiles" else "train_tiles"]
        return model

    options = EDGES | {"epochs": 2}
    fused, by_products = train("enter", "fused"), train("train_tiles", "products")
    assert not train("enter", "both", stop=12)
    for model in by_products, train("train_tiles", "both"):
        assert model.report["samples"] == fused.report["samples"] == 2 * CLANS.edge_count
        assert np.linalg.norm(model.vectors - fused.vectors) < 0.02 * np.linalg.norm(fused.vectors)


@pytest.mark.parametrize(
    "options",
    [WALKS, WALKS | {"partitions": 4, "device_slots": 3}, {"method": "lightgcn"}, {"features": np.eye(40)}],
    ids=["walks", "partitions", "lightgcn", "sage"],
)
def test_a_run_gives_its_memory_back_without_the_collector(emulator, request, options):
    import cupy

    gc.disable()
    request.addfinalizer(gc.enable)
    model = nbgraph.train(GRAPH, device="cuda", **{"dim": 8, "epochs": 1} | options)
    assert model.report["device"] == "cuda:0"
    assert cupy.cuda.runtime.memGetInfo()[0] == emulator.settings.memory


@pytest.mark.parametrize("nvrtc", [(12, 0), (12, 1)])
def test_an_h100_trains_with_an_old_compiler(emulator, nvrtc):
    emulator.reset(capability=H100, nvrtc=nvrtc)
    assert nbgraph.train(GRAPH, device="cuda", refine=0, **WALKS).report["loss"][-1] > 0


@pytest.mark.parametrize(
    ("kernel", "options", "cause"),
    [("train_tiles", {"relation_loss": 0}, "ILLEGAL_ADDRESS"), ("gemm", {"bias": True}, "EXECUTION_FAILED")],
)
def test_a_gpu_that_fails_in_mid_run_is_named_and_its_checkpoint_kept(emulator, tmp_path, kernel, options, cause):
    options = EDGES | options
    nbgraph.train(CLANS, device="cuda", **options)
    launches = emulator.launched[kernel]
    emulator.reset()
    emulator.failing[kernel] = launches // 2
    with pytest.raises(NbgraphError, match=f"GPU 0 failed .*{cause}.*--resume"):
        nbgraph.train(CLANS, output=tmp_path, device="cuda", checkpoint_every=1e-6, **options)
    emulator.reset()
    before = nbgraph.load(tmp_path).report["samples"]
    model = nbgraph.train(CLANS, output=tmp_path, device="cpu", resume=True, **options)
    assert 0 < before < model.report["samples"] == 6 * CLANS.edge_count
    assert right_clan(model) > 0.9


def test_a_failed_gpu_is_no_traceback_at_the_command_line(emulator, cli, tmp_path):
    emulator.failing["train_walks"] = 2
    done = cli("train", write_edges(tmp_path / "edges", GRAPH), "-o", tmp_path / "model", "--device", "cuda", expect=2)
    assert "GPU 0 failed" in done.stderr
    assert "Traceback" not in done.stderr
    emulator.reset()


def test_a_tight_budget_neither_collects_garbage_nor_pins_for_each_stage(emulator, monkeypatch):
    from nbgraph.backends.cuda.context import Context

    events, host_zeros = [], Context.host_zeros
    monkeypatch.setattr("nbgraph.backends.cuda.context.gc.collect", lambda: events.append("collect"))
    monkeypatch.setattr(
        Context, "host_zeros", lambda *given, **more: events.append("pin") or host_zeros(*given, **more)
    )

    def count(epochs):
        events.clear()
        options = {"method": "dot", "dim": 128, "negatives": 8, "batch_size": 20, "device_memory": "2M", "paths": False}
        assert nbgraph.train(communities(6000, 3000), device="cuda", epochs=epochs, **options).report["swaps"]
        return events.count("collect"), events.count("pin")

    assert count(1) == count(3)


def test_data_that_leaves_room_for_work_goes_to_the_gpu(emulator):
    gpu = open_gpu(0, "1M")
    assert not isinstance(kept := gpu.put(np.zeros(700_000, np.uint8)), np.ndarray)
    assert isinstance(gpu.put(np.zeros(100_000, np.uint8)), np.ndarray)
    assert gpu.free_bytes == 1e6 - kept.nbytes


def test_the_host_s_threads_take_none_of_a_gpu_s_memory(emulator):
    from nbgraph.methods.registry import family_of, resolve
    from nbgraph.training.plan import place

    def placed(threads):
        options = resolve({"method": "complex", "dim": 64, "trainers": 2, "threads": threads, "partitions": 4})
        objective = family_of("complex").objective(graph, options)
        return place(objective, options, 1.5e6, resumed=False)[1]

    types = np.full(4000, "user"), np.full(4000, "tag")  # so few tags that every trainer holds them all
    graph = nbgraph.Graph.from_edges(np.arange(4000), np.arange(4000) % 240, types=types)
    assert placed(64) == placed(1)


@pytest.mark.parametrize(
    ("optimizer", "sound", "broken"),
    [
        ("adam", "BETA_1 = 0.9f", "BETA_1 = 0.5f"),
        ("adagrad", "*state = more += *state", "*state = more"),
        ("adagrad", "sums.direct ? quads(sums.pushes, row)", "sums.direct ? quads(sums.pushes, 0)"),
    ],
)
def test_auto_checks_the_optimiser_that_it_is_about_to_use(emulator, monkeypatch, caplog, optimizer, sound, broken):
    import cupy

    def compiled(module):
        return cupy.RawModule(code=source.text_of(module).replace(sound, broken), options=source.OPTIONS)

    assert sound in source.text_of("optimizers")
    monkeypatch.setattr("nbgraph.backends.gpus.has_driver", lambda: True)
    monkeypatch.setattr("nbgraph.backends.cuda.launch._compiled", compiled)
    assert nbgraph.train(GRAPH, optimizer="sgd", **WALKS).report["device"] == "cuda:0"
    assert nbgraph.train(GRAPH, optimizer=optimizer, **WALKS).report["device"] == "cpu"
    assert "failed a check" in caplog.text
