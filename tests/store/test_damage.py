import json
import pickle

import h5py
import pytest

import nbgraph
from helpers.graphs import communities, write_edges
from nbgraph import NbgraphError
from nbgraph.store import model as stored_model
from nbgraph.store.graph import write_graph
from nbgraph.store.manifest import read_manifest


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """A model whose every file counts as too large to check when it is opened."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(stored_model, "_QUICKLY_CHECKED", 0)
    write_edges(tmp_path / "edges.tsv", communities())
    (tmp_path / "labels.tsv").write_text("".join(f"{node}\t{node % 4}\n" for node in range(200)))
    nbgraph.train("edges.tsv", output="model", method="distmult", dim=8, epochs=1, paths=False)
    return tmp_path / "model"


def flip(path, name):
    with h5py.File(path) as file:
        offset = file[name].id.get_offset() + 15
    with path.open("r+b") as file:
        file.seek(offset)
        byte = file.read(1)[0]
        file.seek(offset)
        file.write(bytes([byte ^ 0x10]))


def damage(folder, role, name):
    flip(folder / read_manifest(folder).current.files[role], name)


WHOLE = ["info model --verify", "train edges.tsv -o model --resume", "train edges.tsv --init model -o new"]
SERVING = [
    "export model out.npz",
    "similar model 1",
    "predict model --source 1",
    "score model edges.tsv",
    "index model",
]
SERVING += ["eval model --labels labels.tsv", "update model edges.tsv -o new", "plot model -o out.png"]


@pytest.mark.parametrize(
    ("role", "name", "commands"),
    [
        ("vectors", "vectors", WHOLE + SERVING),
        ("graph", "sources", [*WHOLE, *SERVING, "info model"]),
        ("graph", "name_offsets", WHOLE + SERVING),
        ("tables-0", "nodes", WHOLE),
    ],
)
def test_a_large_file_is_checked_by_whatever_reads_it(folder, cli, role, name, commands):
    assert json.loads(cli("info", "model", "--verify", "--json").stdout)["verified_files"] == 4
    damage(folder, role, name)
    for command in commands:
        assert f"{read_manifest(folder).current.files[role]} is damaged" in cli(*command.split(), expect=2).stderr
    assert sorted(path.name for path in folder.parent.iterdir()) == ["edges.tsv", "labels.tsv", "model"]


def test_damage_does_not_get_a_new_checksum_or_into_a_pickle(folder):
    damage(folder, "tables-0", "nodes")
    model = nbgraph.load(folder)
    assert len(model.recommend("1").names) == 10  # which needs no table
    for use in lambda: model.save("new"), lambda: model.infer("edges.tsv").save("new"), lambda: pickle.dumps(model):
        with pytest.raises(NbgraphError, match="is damaged"):
            use()


def test_a_model_is_checked_after_its_files_have_been_replaced(folder):
    damage(folder, "vectors", "vectors")
    model = nbgraph.load(folder)
    nbgraph.train("edges.tsv", output=folder, force=True, dim=4)
    for _ in range(2):
        with pytest.raises(NbgraphError, match="is damaged"):
            model.vectors  # noqa: B018


def test_a_damaged_index_can_be_made_again(folder, cli):
    cli("index", "model")
    damage(folder, "index", "stamp")
    assert "nbgraph index" in cli("predict", "model", "--source", 1, "--approximate", expect=2).stderr
    cli("index", "model")
    assert cli("predict", "model", "--source", 1, "--approximate").stdout.count("\n") == 10


@pytest.mark.parametrize("name", ["sources", "name_offsets", "name_bytes"])
def test_an_imported_graph_is_checked(folder, cli, name):
    cli("import", "edges.tsv", "-o", "graph.h5")
    write_graph(folder.parent / "released.h5", nbgraph.read_graph("edges.tsv"))
    for file in ["graph.h5", "released.h5"][: 2 - (name == "name_bytes")]:
        flip(folder.parent / file, name)
        assert "is damaged" in cli("train", file, "-o", "new", expect=2).stderr


def without_each_key(tree):
    for key, value in tree.items():
        yield key, {other: each for other, each in tree.items() if other != key}
        for inner, less in without_each_key(value) if isinstance(value, dict) else ():
            yield f"{key}.{inner}", tree | {key: less}


def test_a_manifest_that_lacks_a_key_is_refused_or_means_the_same(folder):
    whole, scores = json.loads((folder / "manifest.json").read_text()), nbgraph.load(folder).score("1", ["2", "3"])
    uses = [
        lambda: nbgraph.train("edges.tsv", output=folder, resume=True),
        lambda: nbgraph.load(folder).infer("edges.tsv"),
    ]
    for key, manifest in without_each_key(whole):
        (folder / "manifest.json").write_text(json.dumps(manifest))
        for use in (lambda: nbgraph.load(folder), *uses)[: 1 if key.startswith("model.files") else 3]:
            try:
                assert (use().score("1", ["2", "3"]) == scores).all(), key
            except NbgraphError:
                continue


@pytest.mark.parametrize(
    "command",
    [
        "export model model/manifest.json --format tsv",
        "export model edges.tsv",
        "export model link.tsv",
        "export model model/{vectors}",
        "predict model --all -o edges.tsv",
        "predict model --sources names.tsv -o names.tsv",
        "score model other.tsv -o other.tsv",
        "import edges.tsv -o model/{graph}",
    ],
)
def test_force_replaces_no_input_and_no_part_of_a_model(folder, cli, command):
    (folder.parent / "link.tsv").hardlink_to("edges.tsv")
    (folder.parent / "names.tsv").write_text("1\n")
    (folder.parent / "other.tsv").write_text("1\t2\n")
    before = {path: path.read_bytes() for path in folder.parent.rglob("*.*")}
    assert (
        "Name another"
        in cli(*command.format(**read_manifest(folder).current.files).split(), "--force", expect=2).stderr
    )
    assert before == {path: path.read_bytes() for path in folder.parent.rglob("*.*")}


def test_python_spares_the_training_files_too(folder):
    write_edges(folder.parent / "today.tsv", communities())
    for name in "edges.tsv", "today.tsv":
        with pytest.raises(NbgraphError, match="trained on"):
            nbgraph.load(folder).update("today.tsv").export(name, force=True)
