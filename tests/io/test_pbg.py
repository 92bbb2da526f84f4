"""PyTorch-BigGraph's formats, on files written here. test_pbg_peer.py checks them against the real package."""

import json
import runpy
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np
import pytest

import nbgraph
from helpers.bigraph import TYPED, by_hand, write_bucket, write_config, write_featurized, write_names
from helpers.models import with_fields
from nbgraph import NbgraphError
from nbgraph.api.model import embedding_of
from nbgraph.graph import Graph
from nbgraph.io.pbg.options import read_job


def named_edges(graph):
    return [tuple(map(graph.nodes.key, ends)) for ends in zip(graph.sources, graph.targets, strict=True)]


@pytest.fixture
def project(tmp_path):
    """Four nodes in a ring, imported."""
    write_names(tmp_path, "all", "abcd")
    write_bucket(tmp_path / "data/train", lhs=[0, 1, 2, 3], rhs=[1, 2, 3, 0])
    return tmp_path


def test_their_defaults_are_spelled_out(project):
    graph, options = read_job(write_config(project), {})
    assert (graph.names, graph.nodes.type_names, graph.directed) == (list("abcd"), (), True)
    expected = {"operator": "none", "comparator": "cos", "loss": "ranking", "margin": 0.1, "reciprocal": False}
    expected |= {"self_negative": False}
    expected |= {"optimizer": "adagrad", "lr": 0.01, "relation_lr": 0.01, "lr_floor": 1, "epochs": 1, "n3": 0}
    expected |= {"batch_negatives": 50, "negatives": 50, "global_vector": True, "init_scale": 0.001, "holdout": 0.05}
    assert options.items() >= expected.items()


@pytest.mark.parametrize(
    ("settings", "flags", "expected"),
    [
        ({"lossFn": "softmax", "global_emb": "no"}, {}, {"loss": "softmax", "margin": 0, "global_vector": False}),
        ({"regularization_coef": 0.5, "wd": 0.25}, {}, {"n3": 0.25, "weight_decay": 0.25}),
        ({}, {"loss": "logistic", "lr": 0.5}, {"margin": 0, "lr": 0.5, "relation_lr": 0.5}),
        ({"num_epochs": 0}, {"epochs": 3, "negatives": "all"}, {"epochs": 3, "batch_negatives": 0}),
        (
            {"relations": [{"name": "r", "lhs": "all", "rhs": "all", "all_negs": True, "weight": 2}]},
            {},
            {"negatives": "all", "batch_negatives": 0, "relations": {"r": {"weight": 2}}},
        ),
    ],
)
def test_settings_and_flags_become_options(project, settings, flags, expected):
    assert read_job(write_config(project, **settings), flags)[1].items() >= expected.items()


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"disable_lhs_negs": True}, "disable_lhs_negs"),
        ({"init_path": "elsewhere"}, "init_path"),
        ({"comparator": "mine"}, "comparator='mine'"),
        ({"loss_fn": "mine"}, "loss_fn='mine'"),
        ({"regularizer": "L1", "regularization_coef": 1}, "regularizer='L1'"),
        ({"eval_fraction": 0.9}, "eval_fraction=0.9"),
        ({"num_epoch": 2}, "num_epoch, .* 'num_epochs'"),
        ({"dimension": "wide"}, "dimension must be"),
        ({"entities": {"all": {"num_partitions": 1}, "b": {"num_partitions": 1, "dimension": 4}}}, "dimension for"),
        ({"entities": {"all": {}}}, "entities.all.num_partitions is missing"),
        ({"relations": [{"name": "r", "lhs": "all", "rhs": "none"}]}, "the type 'none'"),
        ({"relations": [{"name": "r", "lhs": "all", "rhs": "all", "operator": "mine"}]}, "operator='mine'"),
        ({"relations": [{"name": "r", "lhs": "all", "rhs": "all", "all_negs": on} for on in (0, 1)]}, "all_negs"),
        ({"entity_path": "nowhere"}, "entity_path nowhere"),
        ({"edge_paths": ["nowhere"]}, "nowhere holds no imported edges"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(project, settings, named):
    with pytest.raises(NbgraphError, match=named):
        read_job(write_config(project, **settings), {})


@pytest.mark.parametrize(("text", "cause"), [("1 +", "SyntaxError"), ("x = 1", "must define"), ("exit(3)", "failed")])
def test_a_broken_config_is_the_users_mistake(cli, tmp_path, text, cause):
    (tmp_path / "config.py").write_text(text)
    assert cause in cli("train", "--pbg-config", tmp_path / "config.py", expect=2).stderr


def test_partitions_paths_and_weights_join_into_one_graph(tmp_path):
    write_names(tmp_path, "user", "ab", "cd")
    write_names(tmp_path, "item", "ax")
    write_bucket(tmp_path / "data/one", "1_0", lhs=[1, 0], rhs=[1, 0], rel=[0, 1], weight=[0.5, 0])
    write_bucket(tmp_path / "data/two", "0_1", lhs=[0, 1], rhs=[0, 0], rel=[0, 1])
    entities = {"user": {"num_partitions": 2}, "item": {"num_partitions": 1}}
    relations = [{"name": "r", "lhs": "user", "rhs": rhs} for rhs in ("item", "user")]
    config = write_config(tmp_path, entities=entities, relations=relations, edge_paths=["data/one", "data/two"])
    with pytest.raises(NbgraphError, match=r"lacks 3 of its 4 buckets, such as edges_0_0\.h5"):
        read_job(config, {})
    for folder, empty in ("one", "0_0 0_1 1_1"), ("two", "0_0 1_0 1_1"):
        for parts in empty.split():
            write_bucket(tmp_path / "data" / folder, parts, **dict.fromkeys(("lhs", "rhs", "rel"), np.empty(0, int)))
    graph, options = read_job(config, {})
    assert named_edges(graph) == [
        (("user", "d"), ("item", "x")),
        (("user", "a"), ("item", "a")),
        (("user", "b"), ("user", "c")),
    ]
    assert graph.weights.tolist() == [0.5, 1, 1]
    assert named_edges(read_job(config, {}, [str(tmp_path / "data/two")])[0]) == named_edges(graph)[1:]
    assert options["relations"]["r#0"] == {"source": "user", "target": "item"}
    write_bucket(tmp_path / "data/two", "2_0", lhs=[0], rhs=[0])
    with pytest.raises(NbgraphError, match="beyond the config's num_partitions"):
        read_job(config, {})


def test_a_bucket_that_no_relation_reaches_need_not_exist(tmp_path):
    write_names(tmp_path, "user", "a", "b")
    write_names(tmp_path, "item", "x")
    for parts, relation in ("0_0", 0), ("1_0", 0), ("0_1", 1):
        write_bucket(tmp_path / "data/train", parts, lhs=[0], rhs=[0], rel=[relation])
    entities = {"user": {"num_partitions": 2}, "item": {"num_partitions": 1}}
    relations = [{"name": "buys", "lhs": "user", "rhs": "item"}, {"name": "suits", "lhs": "item", "rhs": "user"}]
    assert read_job(write_config(tmp_path, entities=entities, relations=relations), {})[0].edge_count == 3


@pytest.mark.parametrize(
    "columns", [{"lhs": [4]}, {"rhs": [-1]}, {"rel": [1]}, {"rhs": [0, 1]}, {"lhs": [0.5]}, {"weight": [np.nan]}]
)
def test_a_bucket_that_does_not_fit_is_refused(project, columns):
    write_bucket(project / "data/train", **{"lhs": [0], "rhs": [1], **columns})
    with pytest.raises(NbgraphError, match=r"edges_0_0\.h5"):
        read_job(write_config(project), {})


def test_numbers_stand_for_missing_names_with_a_warning(project, caplog):
    (project / "data/entity_names_all_0.json").unlink()
    assert read_job(write_config(project), {})[0].names == list("0123")
    assert "entity_names_all_0.json" in caplog.text


def test_training_from_a_config(cli, tmp_path):
    config = write_featurized(tmp_path, eval_fraction=0, num_epochs=2, num_gpus=2, bucket_order="random")
    run = cli("train", "--pbg-config", config, "-o", tmp_path / "out", "--dim", 4, "--json")
    assert json.loads(run.stdout)["samples"] == 8
    assert "checkpoint_path, num_gpus, bucket_order" in run.stderr
    model = nbgraph.load(tmp_path / "out")
    assert model.names == ["red fox", "green", "green fox", *"xyz", "red", "green", "fox", "unused"]
    assert model.vectors.shape[1] == 4
    assert "holds no imported edges" in cli("train", "edges.tsv", "--pbg-config", config, expect=2).stderr


@pytest.mark.parametrize("options", [{"operator": "affine"}, {"reciprocal": False, "relations": TYPED}])
def test_an_export_opens_again(tmp_path, options):
    model = by_hand(**options)
    model.export(tmp_path / "out", format="pbg")
    again = nbgraph.load((tmp_path / "out").rename(tmp_path / "moved"))
    assert (named_edges(again.graph), again.relation_names) == (named_edges(model.graph), model.relation_names)
    np.testing.assert_array_equal(again.vectors, model.vectors)
    np.testing.assert_array_equal(embedding_of(again).shared["relations"], embedding_of(model).shared["relations"])


def test_the_exported_config_keeps_names_as_text_and_follows_its_folder(tmp_path, monkeypatch):
    by_hand(reciprocal=False).export(tmp_path / "it's {here}", format="pbg")
    monkeypatch.chdir((tmp_path / "it's {here}").rename(tmp_path / "moved"))
    config = runpy.run_path("config.py")["get_torchbiggraph_config"]()
    assert [relation["name"] for relation in config["relations"]] == list(TYPED)
    assert config["edge_paths"] == [str(Path.cwd() / "train")]


def test_a_checkpoint_opens_without_its_edges_but_not_without_its_names(cli, tmp_path):
    folder = tmp_path / "out"
    by_hand().export(folder, format="pbg")
    (folder / "train/edges_0_0.h5").write_text("cut short")
    assert "damaged" in cli("info", folder, expect=2).stderr
    shutil.rmtree(folder / "train")
    run = cli("info", folder)
    assert "PyTorch-BigGraph checkpoint" in run.stdout
    assert "no training edges" in run.stderr
    (folder / "entity_count_all_0.txt").write_text("29")
    assert "does not list the 29 names" in cli("info", folder, expect=2).stderr
    (folder / "entity_count_all_0.txt").unlink()
    assert "which holds the names" in cli("info", folder, expect=2).stderr


@pytest.mark.parametrize("file", ["checkpoint_version.txt", "config.json", "model.v1.h5", "embeddings_all_0.v1.h5"])
def test_a_damaged_checkpoint_names_the_file(tmp_path, file):
    by_hand().export(tmp_path / "out", format="pbg")
    (tmp_path / "out" / file).write_text("?")
    with pytest.raises(NbgraphError, match=f"{file} is damaged"):
        nbgraph.load(tmp_path / "out")


def test_a_model_that_the_format_cannot_hold_is_refused(tmp_path):
    with pytest.raises(NbgraphError, match="--no-reciprocal"):
        by_hand(relations=TYPED).export(tmp_path / "out", format="pbg")
    model = by_hand("deepwalk", relations=TYPED)
    graph = replace(model.graph, nodes=replace(model.graph.nodes, type_names=("../user", "item")))
    with pytest.raises(NbgraphError, match="a dot or a slash"):
        with_fields(model, graph=graph).export(tmp_path / "out", format="pbg")
    with pytest.raises(NbgraphError, match="--type does not apply"):
        model.export(tmp_path / "out", format="pbg", type="item")
    assert not list(tmp_path.iterdir())


def test_only_an_earlier_export_is_replaced_and_only_by_a_whole_one(cli, tmp_path):
    out, unknown = tmp_path / "out", tmp_path / "unknown.tsv"
    unknown.write_text("who\tlikes\twhom\n")
    by_hand().save(tmp_path / "model")
    by_hand(operator="affine").export(out, format="pbg")
    export = ["export", tmp_path / "model", "--format", "pbg"]
    assert "--force" in cli(*export, out, expect=2).stderr
    assert "left alone" in cli(*export, tmp_path / "model", "--force", expect=2).stderr
    cli(*export, out, "--force", "--edges", unknown, expect=2)
    (out / "notes.txt").touch()
    assert "notes.txt" in cli(*export, out, "--force", expect=2).stderr
    (out / "notes.txt").unlink()
    assert nbgraph.load(out).options["operator"] == "affine"
    cli(*export, out, "--force")
    assert nbgraph.load(out).options["operator"] == "diagonal"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["model", "out", "unknown.tsv"]


def test_neither_torch_nor_their_package_is_imported(project):
    by_hand().export(project / "out", format="pbg")
    write_config(project)
    script = "import sys, pathlib, nbgraph; from nbgraph.io.pbg.options import read_job; nbgraph.load('out'); "
    script += "read_job(pathlib.Path('config.py'), {}); print({'torch', 'torchbiggraph'} & set(sys.modules))"
    run = subprocess.run([sys.executable, "-c", script], cwd=project, capture_output=True, text=True, check=True)
    assert run.stdout == "set()\n"


def test_a_model_exports_test_edges_from_a_file_or_a_graph_within_a_budget(tmp_path, cli):
    by_hand().save(tmp_path / "model")
    model, (relation, *_) = nbgraph.load(tmp_path / "model"), TYPED
    (tmp_path / "test.tsv").write_text(f"7\t{relation}\t3\n")
    cli("export", tmp_path / "model", tmp_path / "command", "--format", "pbg", "--edges", tmp_path / "test.tsv")
    model.export(tmp_path / "file", format="pbg", edges=tmp_path / "test.tsv", memory="50M")
    model.export(tmp_path / "graph", format="pbg", edges=Graph.from_edges([7], [3], relations=[relation]))
    found = []
    for name in ("command", "file", "graph"):
        (path,) = (tmp_path / name).rglob("*test*/edges_0_0.h5")
        with h5py.File(path) as file:
            found.append([model.names[file[end][0]] for end in ("lhs", "rhs")])
    assert found == [["7", "3"]] * 3
    with pytest.raises(NbgraphError, match="--memory must be a size"):
        model.export(tmp_path / "v.npz", memory="lots")
