"""What each version of the stored format wrote must go on opening. `python test_stored.py` archives the current one."""

import json
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pytest

import nbgraph
from helpers.graphs import communities
from helpers.runs import interrupted
from nbgraph.store.graph import write_graph
from nbgraph.store.manifest import VERSION

ARCHIVES = Path(__file__).parent
SMALL = {"dim": 4, "seed": 0, "threads": 1}
NEWEST = {"precision": "bfloat16"}
MODELS = {
    "walks": {"walks": 2, "walk_length": 10},
    "edges": {"method": "complex", "epochs": 2, "partitions": 2, "global_vector": True, "average_parameters": True},
    "sage": {"features": np.random.default_rng(0).random((24, 3), np.float32), "fanouts": "2,2", "epochs": 1},
}


def write_archive(folder):
    graph, facts = communities(24, 100), {}
    write_graph(folder / "graph.h5", graph)
    for name, options in MODELS.items():
        facts[name] = facts_of(nbgraph.train(graph, output=folder / name, **SMALL, **NEWEST, **options))
    interrupted(pytest.MonkeyPatch(), graph, folder / "checkpoint", 3, **SMALL, **NEWEST, **MODELS["walks"])
    (folder / "facts.json").write_text(json.dumps(facts))
    shutil.make_archive(ARCHIVES / f"format-{VERSION}", "zip", folder)


def facts_of(model):
    scores = model.score(model.names, model.names[::-1]).tolist()
    return {"names": model.names, "vectors": model.vectors.tolist(), "scores": scores, "edges": model.graph.edge_count}


@pytest.fixture(params=range(1, VERSION + 1))
def stored(request, tmp_path):
    shutil.unpack_archive(ARCHIVES / f"format-{request.param}.zip", tmp_path)
    return tmp_path


@pytest.mark.parametrize("name", MODELS)
def test_a_stored_model_opens_whole_and_can_be_built_on(stored, name):
    model, expected = nbgraph.load(stored / name), json.loads((stored / "facts.json").read_text())[name]
    assert facts_of(model) == expected | {"scores": pytest.approx(expected["scores"], abs=1e-6)}
    assert model.infer(nbgraph.Graph.from_edges(["new"], ["0"]))["new"].any()
    assert nbgraph.train(model.graph, init=model, threads=1).report["init"]["kept"] == len(model)


def test_a_stored_run_resumes_from_its_stored_graph(stored):
    assert not nbgraph.load(stored / "checkpoint").report["finished"]
    model = nbgraph.train(stored / "graph.h5", output=stored / "checkpoint", resume=True)
    assert model.report["finished"]
    assert model.report["samples"] == nbgraph.load(stored / "walks").report["samples"]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        write_archive(Path(scratch))
