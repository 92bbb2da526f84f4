"""What the CUDA path asks of a GPU stays within its budgets, as bench/gpu_counts.py counts it."""

import importlib

import pytest
from emulator import real_cupy

from helpers.environment import need

pytestmark = pytest.mark.cuda

BUDGETS = {
    "memory": {"bytes_kept": 0},
    "sage": {"sage_launches": 20, "sage_waits": 1, "sage_allocations": 0},
    "edges": {"edge_bytes": 30_000},
    "pairs": {"pair_bus_bytes": 0},
    "swaps": {"swap_calls_queued": 64},
    "lightgcn": {"lightgcn_launches": 36, "lightgcn_waits": 1, "lightgcn_allocations": 0, "lightgcn_bus_bytes": 2},
    "serving": {
        "recommend_launches": 6,
        "recommend_waits": 1,
        "recommend_allocations": 0,
        "recommend_bus_bytes": 1000,
        "ranking_waits": 4,
        "ranking_bus_copies": 4,
    },
}


@pytest.fixture
def counts(emulator):
    return importlib.import_module("gpu_counts")


@pytest.mark.parametrize("name", BUDGETS)
def test_counts_are_within_their_budgets(counts, name):
    found = getattr(counts, name)()
    assert found.keys() == BUDGETS[name].keys()
    assert {key: count for key, count in found.items() if not 0 <= count <= BUDGETS[name][key]} == {}


def test_launches_fill_an_h100(counts):
    assert counts.edge_launches()["edge_blocks"] >= 264
    assert counts.walk_launches()["walk_warps"] >= 2000


def test_the_counts_see_the_slower_ways(counts, monkeypatch):
    need(real_cupy.has("cupy") and real_cupy.nvdisasm(), "CuPy, NVRTC and nvdisasm")
    text_of = counts.text_of
    monkeypatch.setattr(counts, "MODULES", ["sage"])  # test_cuda_compile.py disassembles them all
    monkeypatch.setattr(counts, "text_of", lambda module: text_of(module).replace("__builtin_assume", "void"))
    assert counts.atomics()["waiting_atomics"] > 0
    monkeypatch.setattr("nbgraph.backends.cuda.context._OUTBOX_BYTES", 0)
    assert counts.lightgcn()["lightgcn_waits"] > 1
    monkeypatch.setattr("nbgraph.methods.walks.cuda.pair_pool_on", lambda *_: None)
    assert counts.pairs()["pair_bus_bytes"] > 30
    monkeypatch.setattr("nbgraph.backends.cuda.device.Gpu.repeated", lambda _, step, count: step)
    assert counts.sage()["sage_launches"] > 30
    monkeypatch.setattr("nbgraph.methods.edges.cuda.fits_tiles", lambda *_: False)
    assert counts.edges()["edge_bytes"] > 80_000
