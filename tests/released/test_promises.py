"""Programs written against a release keep working, and so do its pickles."""

import contextlib
import json
import pickle
import zipfile
from pathlib import Path

import pytest
import surface

import nbgraph

RELEASES = ["f6bef4a", "c5eb1e1"]


@pytest.fixture(params=RELEASES)
def archive(request):
    with zipfile.ZipFile(Path(__file__).with_name(f"{request.param}.zip")) as file:
        yield file


@pytest.fixture
def released(archive):
    return json.loads(archive.read("surface.json"))


def test_every_command_and_flag_is_still_there(released):
    now = surface.flags()
    for command, flags in released["flags"].items():
        assert not flags.items() - now[command].items(), command


@pytest.fixture(scope="module")
def json_keys(tmp_path_factory):
    with contextlib.chdir(tmp_path_factory.mktemp("commands")):
        return surface.json_keys()


def test_every_json_key_is_still_there(released, json_keys):
    for line, keys in released["json"].items():
        assert not set(keys) - set(json_keys[line]), line


def test_every_name_in_the_manual_is_still_there(released):
    graph = nbgraph.Graph.from_edges([0, 1, 2], [1, 2, 0])
    embedder = nbgraph.GraphEmbedder(graph, walks=1, **surface.SMALL).fit()
    owners = {"": nbgraph, "Graph": graph, "GraphEmbedder": embedder, "Model": embedder.model_}
    for name in released["names"]:
        owner, _, member = name.rpartition(".")
        assert hasattr(owners[owner], member), name


def test_every_call_can_still_be_made(released):
    for name, old in released["signatures"].items():
        old, new = map(as_callers_see, (old, surface.signature(name)))
        positional = [each for each in old if each[1] == "POSITIONAL_OR_KEYWORD"]
        assert new[: len(positional)] == positional, name
        assert all(each in new for each in old), name
        assert all("_empty" not in default for *_, default in (each for each in new if each not in old)), name


def as_callers_see(parameters):
    """To a caller, `*args` and `**kwargs` have no name and are optional."""
    return [["", each[1], ""] if each[1].startswith("VAR_") else each for each in parameters]


def test_pickles_answer_as_they_did_and_can_be_built_on(archive, released, tmp_path):
    objects = pickle.loads(archive.read("objects.pickle"))
    assert {name: surface.answers(thing) for name, thing in objects.items()} == released["answers"]
    assert len(nbgraph.train(objects["graph"], walks=1, **surface.SMALL)) == 24
    assert objects["embedder"].fit().transform(["3"]).shape == (1, 4)
    for name in [name for name, thing in objects.items() if isinstance(thing, nbgraph.Model)]:
        objects[name].save(tmp_path / name)
        assert surface.answers(nbgraph.load(tmp_path / name)) == released["answers"][name]
        assert nbgraph.train(objects[name].graph, init=objects[name], threads=1).report["init"]["new"] == 0
