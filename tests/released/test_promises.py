"""Programs written against a release keep working, and so do its pickles."""

import json
import pickle
import zipfile
from pathlib import Path

import pytest
import surface

import nbgraph

RELEASES = ["f6bef4a"]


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


def test_every_json_key_is_still_there(released, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    now = surface.json_keys()
    for line, keys in released["json"].items():
        assert not set(keys) - set(now[line]), line


def test_every_call_can_still_be_made(released):
    now = surface.signatures()
    for name, parameters in released["signatures"].items():
        assert (now[name] is None) == (parameters is None), name
        old, new = parameters or [], now[name] or []
        positional = [each for each in old if each[1] == "POSITIONAL_OR_KEYWORD"]
        assert new[: len(positional)] == positional, name
        assert all(each in new for each in old), name
        assert all("_empty" not in default for *_, default in (each for each in new if each not in old)), name


def test_pickles_answer_as_they_did_and_can_be_built_on(archive, released, tmp_path):
    objects = pickle.loads(archive.read("objects.pickle"))
    assert {name: surface.answers(thing) for name, thing in objects.items()} == released["answers"]
    assert len(nbgraph.train(objects["graph"], walks=1, **surface.SMALL)) == 24
    assert objects["embedder"].fit().transform(["3"]).shape == (1, 4)
    for name in ("walks", "edges", "sage"):
        objects[name].save(tmp_path / name)
        assert surface.answers(nbgraph.load(tmp_path / name)) == released["answers"][name]
        assert nbgraph.train(objects[name].graph, init=objects[name], threads=1).report["init"]["new"] == 0
