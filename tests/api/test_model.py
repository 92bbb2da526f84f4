import gc
import json
import pickle
import subprocess
import sys

import numpy as np
import pytest

import nbgraph
from helpers.graphs import communities
from nbgraph import Graph, NbgraphError
from nbgraph.api.model import embedding_of
from nbgraph.store import folder as store


@pytest.fixture(scope="module")
def model():
    sources, targets = ["Ada", "Ada", "Köln", "NA", "007"], ["Köln", "NA", "NA", "007", "7"]
    return nbgraph.train(Graph.from_edges(sources, targets, weights=[1, 2, 3, 4, 5]), dim=5, optimizer="adagrad")


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_nodes_are_found_by_name(model):
    assert np.array_equal(model["NA"], model.vectors[model.names.index("NA")])
    assert np.array_equal(model[["7", "Ada"]], [model[7], model["Ada"]])
    assert ("Ada" in model, "Bob" in model, list(model), model.types) == (True, False, model.names, None)
    with pytest.raises(KeyError, match=r"no node named 'koln'\. Did you mean 'Köln'"):
        model["koln"]
    with pytest.raises(KeyError, match="'Bob'"):
        model[["Ada", "Bob"]]


def test_similar_ranks_the_others_by_cosine():
    model = nbgraph.train(communities(), dim=8, normalize=False, walks=2)
    unit = model.vectors / np.linalg.norm(model.vectors, axis=1, keepdims=True)
    order = np.argsort(-unit @ unit[5])[1:8]
    names, cosines = zip(*model.similar("5", k=7), strict=True)
    assert list(names) == [str(row) for row in order]
    np.testing.assert_allclose(cosines, unit[order] @ unit[5], atol=1e-6)
    assert len(model.similar("5", k=1000)) == 199
    with pytest.raises(NbgraphError, match="at least 1"):
        model.similar("5", k=0)


def test_typed_nodes_are_a_type_and_a_name():
    model = nbgraph.train(Graph.from_edges(["1", "1", "u"], ["1", "2", "3"], bipartite=True), dim=4)
    assert model.types == ["source"] * 2 + ["target"] * 3
    assert np.array_equal(model["target", "1"], model.vectors[2])
    assert [name for name, _ in model.similar("u")] == ["1"]
    assert {name for name, _ in model.similar("1", type="target")} == {"2", "3"}
    assert {name for name, _ in model.similar(("source", "1"), type="target")} == {"1", "2", "3"}
    with pytest.raises(KeyError, match="more than one type"):
        model["1"]
    with pytest.raises(KeyError, match="The types are source, target"):
        model["item", "1"]


def test_a_saved_model_opens_whole(model, tmp_path):
    model.save(tmp_path / "a")
    nbgraph.load(tmp_path / "a").save(tmp_path / "a", force=True)
    for again in (nbgraph.load(tmp_path / "a"), pickle.loads(pickle.dumps(model))):
        assert (again.names, again.options, again.report) == (model.names, model.options, model.report)
        assert again.vectors.tobytes() == model.vectors.tobytes()
        assert again.graph.weights.tolist() == [1, 2, 3, 4, 5]
        assert set(embedding_of(again).tables.parts[0]) == {"vertex", "context", "vertex_state", "context_state"}
        assert all(
            np.array_equal(embedding_of(again).tables.parts[0][name], rows)
            for name, rows in embedding_of(model).tables.parts[0].items()
        )
    if sys.platform == "win32":  # which keeps a mapped file, until the next writer removes it
        gc.collect()
        model.save(tmp_path / "a", force=True)
    assert len(contents(tmp_path / "a")) == 5


def test_changing_loaded_vectors_leaves_the_files(model, tmp_path):
    model.save(tmp_path)
    embedding_of(nbgraph.load(tmp_path)).vectors[:] = 0
    assert np.array_equal(nbgraph.load(tmp_path).vectors, model.vectors)


def test_opening_needs_no_numba(model, tmp_path):
    model.save(tmp_path)
    script = "import sys, nbgraph; nbgraph.load(sys.argv[1]).similar('Ada'); sys.exit('numba' in sys.modules)"
    subprocess.run([sys.executable, "-c", script, tmp_path], check=True)


def test_only_force_replaces_a_model_and_it_spares_other_files(model, tmp_path):
    model.save(tmp_path)
    (tmp_path / "notes.txt").write_text("mine")
    before = contents(tmp_path)
    with pytest.raises(NbgraphError, match="--force"):
        model.save(tmp_path)
    assert contents(tmp_path) == before
    model.save(tmp_path, force=True)
    assert contents(tmp_path).keys() & before.keys() == {"manifest.json", "notes.txt"}


@pytest.mark.parametrize("name", ["thesis.tex", "manifest.json"])
def test_a_folder_that_is_no_model_is_left_alone(model, tmp_path, name):
    (tmp_path / name).write_text("{}")
    with pytest.raises(NbgraphError, match="not a model"):
        model.save(tmp_path, force=True)
    for inside in (tmp_path / name, tmp_path / name / "model"):
        with pytest.raises(NbgraphError, match="is a file"):
            model.save(inside, force=True)
    assert contents(tmp_path) == {name: b"{}"}


@pytest.mark.parametrize("failing", range(6))
@pytest.mark.parametrize("error", [OSError(28, "full"), KeyboardInterrupt()])
def test_a_failed_replacement_leaves_the_old_model(model, tmp_path, monkeypatch, failing, error):
    model.save(tmp_path)
    before, calls = contents(tmp_path), iter(range(100))

    def sync(path):
        if next(calls) == failing:
            raise error

    monkeypatch.setattr(store, "sync", sync)
    with pytest.raises(type(error)):
        model.save(tmp_path, force=True)
    assert contents(tmp_path) == before


@pytest.mark.parametrize("part", ["graph", "vectors", "tables", "shared", "manifest"])
def test_a_truncated_file_is_reported(model, tmp_path, part):
    model.save(tmp_path)
    (path,) = tmp_path.glob(f"{part}*")
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(NbgraphError, match=f"{path.name} is .*damaged"):
        nbgraph.load(tmp_path)


def test_a_newer_format_is_reported(model, tmp_path):
    model.save(tmp_path)
    manifest = tmp_path / "manifest.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"version": 99}))
    with pytest.raises(NbgraphError, match="format 99, newer"):
        nbgraph.load(tmp_path)


@pytest.mark.parametrize("part", ["graph", "vectors", "tables"])
def test_a_changed_byte_is_reported(model, tmp_path, part):
    model.save(tmp_path)
    (path,) = tmp_path.glob(f"{part}*")
    data = bytearray(path.read_bytes())
    data[-3] ^= 1
    path.write_bytes(data)
    with pytest.raises(NbgraphError, match=f"{path.name} is .*damaged"):
        nbgraph.load(tmp_path)
