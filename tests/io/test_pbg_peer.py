"""Against the real PyTorch-BigGraph, through its commands' entry functions."""

import importlib
import importlib.util
import json
import logging
import shutil
import sys
from contextlib import nullcontext
from multiprocessing.pool import ThreadPool
from pathlib import Path

import numpy as np
import pytest

import nbgraph
from helpers.bigraph import TYPED, by_hand, write_config, write_featurized
from helpers.environment import need
from nbgraph.io.pbg.options import read_job

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning")

OPERATORS = ["none", "translation", "diagonal", "complex_diagonal", "linear", "affine"]
BRISK = {"dimension": 6, "lr": 0.3, "init_scale": 0.5, "workers": 1, "eval_fraction": 0, "hogwild_delay": 0}


@pytest.fixture
def pbg(monkeypatch, tmp_path):
    """Run one of its commands. A thread stands in for its worker processes, each of which would import torch."""
    need(importlib.util.find_spec("torchbiggraph"), "torchbiggraph")
    for name in ("train", "eval"):
        monkeypatch.setattr(f"torchbiggraph.{name}.create_pool", lambda *_, **__: ThreadPool(1))
    monkeypatch.setattr("torchbiggraph.graph_storages.BufferedDataset.BUFFER_SIZE", 64)  # or 150 MB a bucket
    monkeypatch.setattr(logging.root, "handlers", [])
    monkeypatch.chdir(tmp_path)

    def run(module, *arguments):
        monkeypatch.setattr(sys, "argv", [module, *map(str, arguments)])
        importlib.import_module(f"torchbiggraph.{module}").main()

    return run


def their_config(path, *overrides):
    from torchbiggraph.config import ConfigFileLoader

    return ConfigFileLoader().load_config(str(path), list(overrides))


def their_scores(config):
    """Each training edge by name, with its scores when the source and when the target is ranked."""
    import torch
    from torchbiggraph.eval import RankingEvaluator, do_eval_and_report_stats

    batches, found = [], []

    class Recorder(RankingEvaluator):
        def eval(self, scores, edges):
            batches.append((edges, scores))
            return super().eval(scores, edges)

    def names(file):
        return json.loads(Path(config.entity_path, file).read_text())

    def name(type_name, part, ends, at):
        entity = config.entities[type_name]
        known = names(f"entity_names_{type_name}_{part % entity.num_partitions}.json")
        if entity.featurized:
            return " ".join(known[feature] for feature in ends.tensor_list[at])
        return known[ends.tensor[at]]

    for _, bucket, _ in do_eval_and_report_stats(config, evaluator=Recorder()):
        for edges, scores in batches:
            for at, index in enumerate(torch.broadcast_to(edges.rel, [len(edges)]).tolist()):
                relation = config.relations[0 if config.dynamic_relations else index]
                label = names("dynamic_rel_names.json")[index] if config.dynamic_relations else relation.name
                ends = name(relation.lhs, bucket.lhs, edges.lhs, at), name(relation.rhs, bucket.rhs, edges.rhs, at)
                found.append((*ends, label, float(scores.lhs_pos[at]), float(scores.rhs_pos[at])))
        batches.clear()
    return found


def assert_scores_agree(model, config):
    sources, targets, relations, *theirs = map(list, zip(*their_scores(config), strict=True))
    graph = model.graph
    ours = zip(graph.sources, graph.targets, graph.relations, strict=True)
    assert sorted(zip(sources, targets, relations, strict=True)) == sorted(
        (model.names[source], model.names[target], graph.relation_names[index]) for source, target, index in ours
    )
    for side, expected in zip(("source", "target"), theirs, strict=True):
        np.testing.assert_allclose(model.score(sources, targets, relations, side=side), expected, atol=2e-4)


def import_and_train(pbg, **settings):
    random = np.random.default_rng(0)
    with Path("edges.tsv").open("w") as file:
        for index in range(240):
            print(f"n{random.integers(12)}\t{OPERATORS[index % 6]}\tn{random.integers(12)}", file=file)
    config = write_config(Path(), **BRISK, **settings)
    pbg("converters.import_from_tsv", "--lhs-col=0", "--rel-col=1", "--rhs-col=2", config, "edges.tsv")
    pbg("train", config)
    return config


def test_a_static_checkpoint_scores_as_it_does_there(pbg):
    entities = {"user": {"num_partitions": 2}, "tag": {"num_partitions": 1}}
    ends = [("user", "user"), ("user", "tag"), ("tag", "user")] * 2
    relations = [
        {"name": operator, "lhs": lhs, "rhs": rhs, "operator": operator}
        for operator, (lhs, rhs) in zip(OPERATORS, ends, strict=True)
    ]
    config = import_and_train(pbg, entities=entities, relations=relations, max_norm=1, bias=True)
    model = nbgraph.load("model")
    assert_scores_agree(model, their_config(config))
    graph, _ = read_job(config, {})
    assert (graph.names, graph.sources.tolist()) == (model.names, model.graph.sources.tolist())


@pytest.mark.parametrize(
    ("operator", "comparator"),
    [("complex_diagonal", "dot"), ("affine", "l2"), ("diagonal", "squared_l2"), ("none", "cos")],
)
def test_a_dynamic_checkpoint_scores_as_it_does_there(pbg, operator, comparator):
    relations = [{"name": "any", "lhs": "all", "rhs": "all", "operator": operator}]
    settings = {"dynamic_relations": True, "global_emb": False, "comparator": comparator}
    config = import_and_train(pbg, relations=relations, **settings)
    assert_scores_agree(nbgraph.load("model"), their_config(config))


def test_a_featurized_checkpoint_scores_as_it_does_there(pbg):
    config = write_featurized(Path(), **BRISK)
    pbg("train", config)
    assert_scores_agree(nbgraph.load("model"), their_config(config))


def test_a_snapshot_opens_after_the_project_has_moved(pbg, tmp_path, monkeypatch):
    Path("old").mkdir()
    monkeypatch.chdir("old")
    relations = [{"name": name, "lhs": "all", "rhs": "all"} for name in OPERATORS]
    import_and_train(pbg, relations=relations, checkpoint_preservation_interval=1)
    before = nbgraph.load("model")
    monkeypatch.chdir(tmp_path)
    shutil.copytree("old", "new")
    shutil.rmtree("old")
    for folder in ("new/model", "new/model/epoch_1"):
        after = nbgraph.load(folder)
        assert (after.names, after.graph.edge_count) == (before.names, 240)
        np.testing.assert_array_equal(after.vectors, before.vectors)


@pytest.mark.parametrize(
    "model",
    [
        {"operator": "complex_diagonal"},
        {"operator": "rotation", "comparator": "l2"},
        {"operator": "affine", "comparator": "cos", "bias": True},
        {"operator": "translation", "comparator": "squared_l2", "reciprocal": False},
        {"operator": "linear", "reciprocal": False, "relations": TYPED},
        {"method": "deepwalk"},
    ],
    ids=lambda options: "-".join(value for value in options.values() if isinstance(value, str)),
)
def test_its_tools_agree_with_ours_on_an_export(pbg, cli, model):
    from torchbiggraph.eval import do_eval_and_report_stats

    model = by_hand(**model)
    model.save("ours")
    graph, names = model.graph, np.array(model.names)
    columns = [names[graph.sources], np.array(graph.relation_names)[graph.relations], names[graph.targets]]
    lines = ["source\trelation\ttarget", *map("\t".join, list(zip(*columns, strict=True))[::2])]
    Path("test.tsv").write_text("\n".join(lines) + "\n", "utf-8")
    notes = cli("export", "ours", "out", "--format", "pbg", "--edges", "test.tsv").stderr

    # It fails on matrices, its own too, after writing the entities.
    with pytest.raises(ValueError, match="only one element") if "matrices" in notes else nullcontext():
        pbg("converters.export_to_tsv", "out/config.py", "--entities-output=e.tsv", "--relation-types-output=r.tsv")
    rows = [line.split("\t") for line in Path("e.tsv").read_text().splitlines()]
    assert [row[0] for row in rows] == model.names
    np.testing.assert_allclose(np.array([row[1:] for row in rows], float), model.vectors, atol=1e-8)

    ours = json.loads(cli("eval", "ours", "--edges", "test.tsv", "--raw", "--json").stdout)
    *_, (_, _, theirs) = do_eval_and_report_stats(their_config("out/config.py", "edge_paths=out/test"))
    assert theirs.count == ours["ranked"] == len(lines) - 1
    assert [theirs.metrics[name] for name in ("mrr", "r1", "r10")] == pytest.approx(
        [ours[name] for name in ("mrr", "hits_at_1", "hits_at_10")], abs=1e-6
    )
