"""Tables in bfloat16."""

import json

import numba
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import nbgraph
from helpers.graphs import communities, purity
from helpers.runs import interrupted
from nbgraph.api.model import embedding_of
from nbgraph.backends.cpu import vector_math as narrow
from nbgraph.backends.cpu.optimizers import OPTIMIZERS, new_rows
from nbgraph.tables import converted, widened

HALF = {"precision": "bfloat16", "dim": 16, "seed": 0, "threads": 1}
WALKS = {"walks": 20, "walk_length": 30, "lr": 0.03, "refine": 0}
EDGES = {"method": "dot", "epochs": 8, "negatives": 20, "paths": False}


@numba.njit
def round_trip(rows, source, out):
    narrow.add_to_row(rows, np.int64(rows.ctypes.data), np.int64(source.ctypes.data), 1.0, source.nbytes)
    narrow.copy_row(rows, np.int64(out.ctypes.data), np.int64(rows.ctypes.data), 1.0, source.nbytes)


@given(arrays(np.float32, 32, elements=st.floats(-(2.0**100), 2.0**100, width=32)))
def test_the_kernels_round_as_their_twin_does(values):
    rows, out = np.zeros(32, np.uint16), np.empty(32, np.float32)
    round_trip(rows, values, out)
    assert np.array_equal(out, widened(converted(values, np.uint16)))
    np.testing.assert_allclose(out, values, rtol=2**-7, atol=1e-40)
    assert np.array_equal(converted(out, np.uint16), rows)


@pytest.mark.parametrize("size", [1e-2, 1e-3, 1e-4, -1e-4])
def test_steps_far_under_the_last_bit_add_up(size):
    random = np.random.default_rng(0)
    start = rows = converted(random.uniform(1, 2, 5000), np.uint16)
    for _ in range(200):
        rows = converted(widened(rows) + size * random.uniform(0.5, 1.5, len(rows)), np.uint16)
    assert np.mean(widened(rows) - widened(start)) == pytest.approx(200 * size, rel=0.04)


@pytest.mark.parametrize("optimizer", ["sgd", "adagrad", "adam"])
def test_a_step_is_that_of_float32_but_for_its_rounding(device, optimizer):
    first, steps, ends = converted(np.random.default_rng(0).normal(size=(9, 32)), np.uint16), device.Steps(), []
    for dtype in np.float32, np.uint16:
        rows = new_rows(9, 32, OPTIMIZERS[optimizer], device.zeros, dtype)
        steps.set_rows(rows.values, np.arange(9), converted(first, dtype))
        ends.append((steps.decay(rows, 0.5, 0.3), widened(device.get(rows.values))))
    assert ends[1][0] == pytest.approx(ends[0][0], rel=1e-5)
    np.testing.assert_allclose(ends[1][1], ends[0][1], rtol=2**-7)


@pytest.mark.parametrize(
    "options",
    [
        WALKS,
        WALKS | {"partitions": 3},
        EDGES | {"max_norm": 2.0},
        EDGES | {"partitions": 3, "average_parameters": True},
    ],
    ids=str,
)
def test_it_learns_as_float32_does(device, options):
    options = HALF | options | {"device": device.name}
    half, full = (nbgraph.train(communities(), **options | {"precision": each}) for each in ("bfloat16", "float32"))
    assert half.report["loss"][-1] == pytest.approx(full.report["loss"][-1], rel=0.02)
    assert purity(half.vectors) > 0.9
    assert half.vectors.dtype == np.float32
    for own, other in zip(embedding_of(half).tables.parts, embedding_of(full).tables.parts, strict=True):
        assert all(2 * own[name].nbytes == other[name].nbytes for name in own if not name.endswith("_state"))
    assert 2 * half.report["bytes_moved"] == pytest.approx(full.report["bytes_moved"], rel=0.1)


@pytest.mark.parametrize("options", [WALKS, EDGES | {"partitions": 3}], ids=str)
def test_a_run_resumes_exactly_and_can_be_built_on(options, tmp_path, monkeypatch):
    graph, folder = communities(), tmp_path / "model"
    whole = nbgraph.train(graph, **HALF | options)
    interrupted(monkeypatch, graph, folder, 40, **HALF | options)
    assert np.isfinite(nbgraph.load(folder).vectors).all()
    assert np.array_equal(nbgraph.train(graph, output=folder, resume=True).vectors, whole.vectors)
    assert json.loads((folder / "manifest.json").read_text())["version"] == 2
    for precision in "bfloat16", "float32":
        again = nbgraph.train(graph, init=folder, precision=precision, lr=1e-7, epochs=1, threads=1)
        np.testing.assert_allclose(again.vectors, whole.vectors, atol=0.03)


def test_every_model_is_stored_in_the_current_format(tmp_path):
    nbgraph.train(communities(), output=tmp_path / "model", dim=4, walks=1)
    assert json.loads((tmp_path / "model" / "manifest.json").read_text())["version"] == 2


def test_divergence_is_seen():
    with pytest.raises(nbgraph.NbgraphError, match="diverged"):
        nbgraph.train(communities(), **HALF | EDGES | {"optimizer": "sgd", "lr": 1e6})
