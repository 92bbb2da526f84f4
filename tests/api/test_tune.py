import json
import sqlite3
import tomllib
from functools import partial

import pytest

import nbgraph
from helpers.graphs import CLANS, communities, write_edges
from helpers.reading import edges, table
from nbgraph import NbgraphError
from nbgraph.api import tuning

QUICK = {"dim": 8, "negatives": 10, "epochs": 6, "threads": 1, "paths": False}


@pytest.fixture
def tried(monkeypatch):
    """The options of each trial."""
    seen, train_as = [], tuning.train_as
    monkeypatch.setattr(
        tuning,
        "train_as",
        lambda request, *given, **more: seen.append(request.training) or train_as(request, *given, **more),
    )
    return seen


def test_it_starts_from_the_defaults_and_returns_the_best(tried):
    train, valid, _ = nbgraph.split(CLANS)
    best = nbgraph.tune(train, valid=valid, trials=7, method=["transe", "complex"], **QUICK)
    for options in tried[:2]:
        usual = nbgraph.train(train, method=options["method"], **QUICK).options
        assert all(usual[name] == options[name] for name in options.keys() - {"seed", "valid", "paths"})
        assert not options["paths"]
    first, tuned = (
        nbgraph.train(train, **own | {"seed": 0, "threads": 1}).evaluate(valid)["mrr"] for own in (QUICK, best)
    )
    assert (len(tried), best["dim"], tuned >= first) == (7, 8, True)
    assert len({str(options) for options in tried}) > 4


def test_it_is_interrupted_and_goes_on(cli, tmp_path, monkeypatch, tried):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "e.tsv").write_text(table("", edges(CLANS), "\t"))
    (tmp_path / "n.csv").write_text(f"id,name\n{CLANS.names[0]},First\n")
    command = "tune e.tsv -o best.toml --nodes n.csv --relation-column 2 --dim 8 --epochs 2 --trials 4 --json"
    with monkeypatch.context() as patch:
        train_as = tuning.train_as
        patch.setattr(
            tuning, "train_as", lambda *given, **more: train_as(*given, **more) if len(tried) < 2 else exit(130)
        )
        cli(*command.split(), expect=130)
    assert tomllib.loads((tmp_path / "best.toml").read_text())["method"] == "complex"
    found = json.loads(cli(*command.split()).stdout)
    assert (found["trials"], len(tried), found["mrr"] >= found["first"]) == (4, 4, True)
    cli(
        *cli(*command.removesuffix("--json").split()).stdout.splitlines()[-1].split()[1:]
    )  # the command that it suggests
    assert found["options"].items() <= (model := nbgraph.load("model")).options.items()
    assert "First" in model.display_names
    assert "other edges or options" in cli(*command.split(), "--dim", 4, expect=2).stderr


LABELS = {node: node % 4 for node in range(200)}
tune_quickly = partial(nbgraph.tune, communities(), method="dot", dim=4, epochs=1, threads=1, trials=1)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_a_search_that_is_refused_or_fails_changes_no_file(tmp_path, monkeypatch):
    tune = partial(tune_quickly, output=tmp_path / "best.toml", labels=LABELS)
    tune()
    before = contents(tmp_path)
    for other in {"labels": {node: node % 3 for node in LABELS}}, {"labels": None}, {"partitions": 2}, {"seed": 1}:
        with pytest.raises(NbgraphError, match="other labels"):
            tune(trials=2, **other)
    with pytest.raises(NbgraphError, match="absent"):
        tune(labels="absent.tsv", force=True)
    with pytest.raises(NbgraphError, match="absent"):
        nbgraph.tune("absent.tsv", output=tmp_path / "best.toml", force=True)
    with monkeypatch.context() as patch:
        patch.setattr(tuning, "train_as", lambda *given, **more: tune())
        with pytest.raises(NbgraphError, match="Another run is writing"):
            tune(force=True)

    class OnFullDisk(sqlite3.Connection):
        def backup(self, target):
            target.execute("PRAGMA max_page_count = 1")
            super().backup(target)

    monkeypatch.setattr(sqlite3, "connect", partial(sqlite3.connect, factory=OnFullDisk))
    with pytest.raises(NbgraphError, match="disk is full"):
        tune(force=True)
    assert contents(tmp_path) == before


def test_an_edited_config_is_kept(tmp_path, monkeypatch, tried):
    path, train_as = tmp_path / "best.toml", tuning.train_as
    best = tune_quickly(output=path)
    path.write_text(edited := path.read_text() + "# mine\n")
    with pytest.raises(NbgraphError, match="has changed"):
        tune_quickly(output=path, trials=2)
    assert (path.read_text(), len(tried)) == (edited, 1)
    path.unlink()
    assert tune_quickly(output=path) == best == tomllib.loads(path.read_text())
    monkeypatch.setattr(tuning, "train_as", lambda *given, **more: path.write_text(edited) and train_as(*given, **more))
    with pytest.raises(NbgraphError, match="has changed"):
        tune_quickly(output=path, trials=3)
    assert (path.read_text(), len(tried)) == (edited, 2)


def test_the_trials_lie_beside_any_path(tmp_path, tried):
    (folder := tmp_path / "a?b%20c#d").mkdir()
    for _ in "first", "resumed":
        tune_quickly(output=folder / "e?%41.toml")
    assert {path.name for path in tmp_path.rglob("*")} == {folder.name, "e?%41.toml", "e?%41.trials.db"}
    assert len(tried) == 1


def test_it_prunes_and_keeps_to_its_minutes(caplog, tried):
    caplog.set_level("INFO", "nbgraph")
    nbgraph.tune(CLANS, trials=12, **QUICK)
    assert "stopped early" in caplog.text
    nbgraph.tune(CLANS, minutes=1e-6, **QUICK)
    assert len(tried) == 13


@pytest.mark.parametrize("method", ["node2vec", "lightgcn"])
def test_by_labels(method):
    fixed = {"walks": 1, "walk_length": 10} if method == "node2vec" else {"epochs": 1}
    best = nbgraph.tune(
        communities(), labels={node: node % 4 for node in range(200)}, method=method, trials=2, dim=8, **fixed
    )
    assert nbgraph.train(communities(), **best).options["method"] == method


def test_an_option_that_no_method_takes_is_refused():
    with pytest.raises(NbgraphError, match="--walks does not apply"):
        nbgraph.tune(CLANS, method="complex,rotate", walks=3)


@pytest.mark.parametrize(
    "options",
    [{"method": "node2vec", "q": 2, "walks": 1}, {"bipartite": True, "epochs": 1}, {"method": "dot", "epochs": 1}],
)
def test_a_stored_model_gives_a_config_that_repeats_it(cli, tmp_path, options):
    path = write_edges(tmp_path / "e.tsv", communities())
    model = nbgraph.train(path, output=tmp_path / "m", dim=8, threads=1, **options)
    cli("export", tmp_path / "m", tmp_path / "c.toml")
    assert nbgraph.train(path, config=tmp_path / "c.toml", threads=1).vectors == pytest.approx(model.vectors, abs=1e-4)
