"""A model is not replaced by one that comes from an older version of it."""

import json
import pickle
import shutil

import pytest

import nbgraph
from helpers.graphs import communities
from nbgraph import Graph, NbgraphError

GRAPH, QUICK = communities(), {"dim": 8, "walks": 1, "threads": 1}


def edge(name):
    return Graph.from_edges([name], ["1"])


@pytest.fixture
def path(tmp_path):
    nbgraph.train(GRAPH, output=tmp_path / "m", **QUICK)
    return tmp_path / "m"


def assert_refused(model, path):
    before = (path / "manifest.json").read_bytes()
    with pytest.raises(NbgraphError, match="newer model"):
        model.save(path, force=True)
    assert (path / "manifest.json").read_bytes() == before


@pytest.mark.parametrize("has_lineage", [True, False])
def test_nothing_from_an_older_model_replaces_a_newer(path, has_lineage):
    if not has_lineage:
        manifest = json.loads((path / "manifest.json").read_text())
        del manifest["model"]["lineage"], manifest["model"]["replaced"]
        (path / "manifest.json").write_text(json.dumps(manifest))
    old = nbgraph.load(path)
    nbgraph.load(path).update(edge("theirs")).save(path, force=True)
    child = old.update(edge("mine"))
    for model in old, child, child.update(edge("more")), old.infer(edge("mine")), nbgraph.train(GRAPH, init=old):
        assert_refused(model, path)
        assert_refused(pickle.loads(pickle.dumps(model)), path)
    with pytest.raises(NbgraphError, match="newer model"):
        nbgraph.train("unread.tsv", init=old, output=path, force=True)
    assert "theirs" in nbgraph.load(path)


def test_a_pickle_with_no_lineage_is_still_known_for_the_stored_model(path):
    manifest = json.loads((path / "manifest.json").read_text())
    del manifest["model"]["lineage"], manifest["model"]["replaced"]
    (path / "manifest.json").write_text(json.dumps(manifest))
    state, old = nbgraph.load(path).__getstate__(), object.__new__(nbgraph.Model)
    del state["lineage"]
    old.__setstate__(state)
    nbgraph.load(path).update(edge("theirs")).save(path, force=True)
    assert_refused(old.update(edge("mine")), path)


def test_a_model_that_was_saved_or_trained_anew_is_protected_too(path):
    loaded, saved = nbgraph.load(path), nbgraph.train(GRAPH, **QUICK)
    saved.save(path, force=True)
    assert_refused(loaded.update(edge("mine")), path)
    nbgraph.train(GRAPH, init=path, output=path, force=True)
    assert_refused(saved.update(edge("mine")), path)


def test_a_model_and_its_descendants_are_saved_again_and_again(path, monkeypatch):
    monkeypatch.setattr("nbgraph.store.folder._MOST_ANCESTORS", 2)
    first = nbgraph.load(path)
    second = first.update(edge("a"))
    last = second.update(edge("b")).infer(edge("c")).update(edge("d"))
    for model in first, first, second, second, pickle.loads(pickle.dumps(last)), last.update(edge("e")):
        model.save(path, force=True)
        assert nbgraph.load(path).names == model.names


def test_another_folder_takes_any_version_and_a_backup_is_restored(cli, path, tmp_path):
    backup = shutil.copytree(path, tmp_path / "backup")
    for name in "ab":
        (tmp_path / "new.tsv").write_text(f"{name}\t1\n")
        for output in tmp_path / "out", path:
            cli("update", path if output == path else backup, tmp_path / "new.tsv", "-o", output, "--force")
    assert "newer model" in cli("update", backup, "unread.tsv", "-o", path, "--force", expect=2).stderr
    assert_refused(nbgraph.load(tmp_path / "out"), path)
    nbgraph.load(backup).save(path, force=True)
    assert len(nbgraph.load(path)) == 200


def test_an_index_makes_no_newer_model_and_is_kept(cli, path):
    pytest.importorskip("faiss")
    old = nbgraph.load(path)
    cli("index", path)
    old.save(path, force=True)
    assert len(nbgraph.load(path).recommend("1", 3, approximate=True).names) == 3
    old.update(edge("mine")).save(path, force=True)
    old.index()
    assert_refused(old, path)
