import json
import os
import signal
import subprocess
import sys

import numpy as np
import pytest

import nbgraph
from helpers.environment import COMMAND
from helpers.graphs import CLANS, communities, write_edges
from helpers.runs import assert_tidy, fail_at, fill_the_disk, interrupted
from nbgraph import NbgraphError
from nbgraph.api.model import embedding_of
from nbgraph.graph import select_edges
from nbgraph.methods.registry import resolve
from nbgraph.store import folder
from nbgraph.system.budget import allowed
from nbgraph.tables import Layout, Tables, averaged
from nbgraph.training.parameters import Averager

GRAPH = communities()
WALKS = {"dim": 8, "walks": 2, "walk_length": 10, "epochs": 2, "seed": 0, "threads": 1}
EDGES = {
    "method": "complex",
    "dim": 8,
    "epochs": 3,
    "negatives": 5,
    "batch_size": 40,
    "seed": 0,
    "threads": 1,
    "paths": False,
}


@pytest.mark.parametrize(
    ("graph", "options"),
    [
        (GRAPH, WALKS),
        (GRAPH, WALKS | {"optimizer": "adam", "batch_size": 4, "average_parameters": True}),
        (GRAPH, WALKS | {"partitions": 4, "sweeps": 2, "optimizer": "adagrad", "batch_size": 4}),
        (CLANS, EDGES | {"global_vector": True, "weight_decay": 1e-3, "weight_decay_interval": 9}),
        (CLANS, EDGES | {"holdout": 0.1, "patience": 1, "epochs": 6, "lr": 2}),
        (CLANS, EDGES | {"partitions": 4, "sweeps": 2, "average_parameters": True, "average_kind": "exponential"}),
        (CLANS, EDGES | {"paths": True, "partitions": 2, "sweeps": 2}),
        (CLANS, EDGES | {"paths": True, "holdout": 0.1, "patience": 1, "epochs": 6, "lr": 2}),
    ],
)
def test_a_run_stopped_again_and_again_ends_on_the_same_bits(monkeypatch, tmp_path, graph, options):
    unbroken, stops = nbgraph.train(graph, **options), 0
    while not (model := interrupted(monkeypatch, graph, tmp_path, 37, resume=True, **options)):
        stops += 1
        checkpoint = nbgraph.load(tmp_path)
        assert not checkpoint.report["finished"]
        assert checkpoint.vectors.shape == unbroken.vectors.shape
        assert np.isfinite(checkpoint.vectors).all()
        assert_tidy(tmp_path)
    assert stops > 2
    assert model.vectors.tobytes() == unbroken.vectors.tobytes()
    for name in "relations", "network_hidden", "calibration", "rule_confidences":
        assert np.array_equal(embedding_of(model).shared.get(name, []), embedding_of(unbroken).shared.get(name, []))
    assert all(
        model.report[key] == unbroken.report[key] for key in ("samples", "loss", "by_epoch", "buckets_by_trainer")
    )


def test_a_resumed_run_says_that_it_keeps_the_part_of_an_epoch(monkeypatch, tmp_path, capfd):
    assert not interrupted(monkeypatch, CLANS, tmp_path, 5, **EDGES)
    nbgraph.train(CLANS, output=tmp_path, resume=True, verbose=True)
    assert "within epoch 1 of 3." in capfd.readouterr().err


def test_checkpoints_by_time_change_nothing(tmp_path, monkeypatch):
    commits, commit = [], folder.ModelFolder.commit
    monkeypatch.setattr(folder.ModelFolder, "commit", lambda *given, **more: commits.append(commit(*given, **more)))
    options = EDGES | {"epochs": 1, "batch_size": 160}
    often = nbgraph.train(CLANS, output=tmp_path, checkpoint_every=1e-9, **options)
    assert len(commits) > 10
    assert np.array_equal(often.vectors, nbgraph.train(CLANS, **options).vectors)


def test_resume_starts_a_run_leaves_a_finished_one_and_takes_more_epochs(tmp_path, capfd):
    options = EDGES | {"lr_floor": 1, "n3": 0.01}
    nbgraph.train(CLANS, **options).save(tmp_path)
    before = (tmp_path / "manifest.json").read_bytes()
    assert nbgraph.train(CLANS, output=tmp_path, resume=True, **options).report["finished"]
    assert (tmp_path / "manifest.json").read_bytes() == before
    longer = nbgraph.train(CLANS, output=tmp_path, resume=True, epochs=5, verbose=True)
    said = capfd.readouterr().err
    assert "after epoch 3 of 5." in said
    assert "the rate is what it would have been in a run of 5 epochs" in said
    assert np.array_equal(longer.vectors, nbgraph.train(CLANS, **options | {"epochs": 5}).vectors)


@pytest.mark.parametrize(
    ("graph", "options", "words"),
    [
        (CLANS, {"dim": 16}, "began with --dim 8, and cannot resume with 16"),
        (CLANS, {"method": "transe"}, "--method complex"),
        (CLANS, {"partitions": 2}, "--partitions 1"),
        (CLANS, {"epochs": 2}, "fewer than the 3"),
        (CLANS, {"force": True}, "leave out --force"),
        (select_edges(CLANS, np.arange(2499)), {}, "not the edges"),
    ],
)
def test_resume_refuses_another_run(tmp_path, graph, options, words):
    nbgraph.train(CLANS, output=tmp_path, **EDGES)
    with pytest.raises(NbgraphError, match=words):
        nbgraph.train(graph, output=tmp_path, resume=True, **options)


def test_a_model_outlives_the_checkpoints_of_its_replacement(monkeypatch, tmp_path):
    old = nbgraph.train(GRAPH, output=tmp_path, **WALKS).vectors.copy()
    assert not interrupted(monkeypatch, GRAPH, tmp_path, 5, force=True, **WALKS | {"dim": 4})
    assert np.array_equal(nbgraph.load(tmp_path).vectors, old)
    with pytest.raises(NbgraphError, match=r"unfinished run\. Pass --resume"):
        nbgraph.train(GRAPH, output=tmp_path)
    assert nbgraph.train(GRAPH, output=tmp_path, resume=True).vectors.shape == (200, 4)
    assert_tidy(tmp_path)


def test_a_checkpoint_saved_over_a_model_replaces_it(monkeypatch, tmp_path):
    nbgraph.train(GRAPH, output=tmp_path / "old", **WALKS)
    assert not interrupted(monkeypatch, GRAPH, tmp_path / "new", 5, **WALKS | {"dim": 4})
    nbgraph.load(tmp_path / "new").save(tmp_path / "old", force=True)
    assert nbgraph.load(tmp_path / "old").vectors.shape == (200, 4)


def test_only_a_new_run_replaces_a_checkpoint(cli, monkeypatch, tmp_path):
    model = nbgraph.train(GRAPH, output=tmp_path, **WALKS)
    assert not interrupted(monkeypatch, GRAPH, tmp_path, 5, force=True, **WALKS | {"dim": 4})
    for job in "update", "infer":
        assert "train --resume" in cli(job, tmp_path, "unread.tsv", "-o", tmp_path, "--force", expect=2).stderr
    with pytest.raises(NbgraphError, match="checkpoint would be lost"):
        model.save(tmp_path, force=True)
    assert nbgraph.train(GRAPH, output=tmp_path, resume=True).vectors.shape == (200, 4)


def test_two_runs_cannot_write_one_model(tmp_path):
    with folder.ModelFolder(tmp_path), pytest.raises(NbgraphError, match="Another run is writing"):
        nbgraph.train(GRAPH, output=tmp_path, force=True)


def test_resume_checks_every_file(tmp_path, monkeypatch):
    monkeypatch.setattr("nbgraph.store.model._QUICKLY_CHECKED", 0)
    nbgraph.train(CLANS, output=tmp_path, partitions=3, **EDGES)
    (path,) = tmp_path.glob("tables-2.*")
    path.write_bytes(path.read_bytes()[:-8] + b"changed!")
    with pytest.raises(NbgraphError, match=f"{path.name} is damaged"):
        nbgraph.train(CLANS, output=tmp_path, resume=True, epochs=4)


def train_until_killed(monkeypatch, step, path, options):
    if not (child := os.fork()):
        try:
            fail_at(monkeypatch, step, lambda: os.kill(os.getpid(), signal.SIGKILL))
            nbgraph.train(CLANS, output=path, **options)
        finally:
            os._exit(1)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -signal.SIGKILL


def train_until_the_disk_is_full(monkeypatch, step, path, options):
    with monkeypatch.context() as patch:
        fail_at(patch, step, fill_the_disk)
        try:
            nbgraph.train(CLANS, output=path, **options)
        except NbgraphError as error:
            if "No space left" not in str(error):
                raise


@pytest.mark.parametrize("train_and_fail", [train_until_killed, train_until_the_disk_is_full])
def test_a_kill_or_a_full_disk_at_any_step_leaves_the_last_checkpoint_whole(tmp_path, monkeypatch, train_and_fail):
    options = EDGES | {"partitions": 3, "slots": 2, "sweeps": 1, "epochs": 2, "batch_size": 160}
    with monkeypatch.context() as patch:
        steps = fail_at(patch, -1, None)
        unbroken = nbgraph.train(CLANS, output=tmp_path / "unbroken", **options)
    epochs_kept = []
    for step in range(next(steps)):
        path = tmp_path / str(step)
        train_and_fail(monkeypatch, step, path, options)
        committed = (path / "manifest.json").exists()
        epochs_kept.append(len(nbgraph.load(path).report["loss"]) if committed else 0)
        assert np.array_equal(nbgraph.train(CLANS, output=path, resume=True, **options).vectors, unbroken.vectors)
        assert_tidy(path)
    assert epochs_kept == sorted(epochs_kept)
    assert set(epochs_kept) == {0, 1, 2}


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_leaves_a_checkpoint(cli, tmp_path, number):
    edges = write_edges(tmp_path / "edges.tsv", GRAPH)
    arguments = [*COMMAND, "train", edges, "-o", tmp_path / "model", "--dim", "8", "--epochs", "100000", "--resume"]
    with subprocess.Popen(arguments, stderr=subprocess.PIPE, text=True) as process:
        next(line for line in process.stderr if line.startswith("Epoch 2"))
        process.send_signal(number)
        assert "--resume" in process.stderr.read()
    assert process.returncode == 128 + number
    epochs = json.loads(cli("info", tmp_path / "model", "--json").stdout)["by_epoch"]
    done = cli("train", edges, "-o", tmp_path / "model", "--epochs", len(epochs) + 1, "--resume", "--json")
    assert json.loads(done.stdout)["samples"] == (len(epochs) + 1) * 200 * 10 * 80


def test_a_second_ctrl_c_leaves_at_once(tmp_path):
    script = (
        "import sys, time; from nbgraph.store import folder; from nbgraph.cli.main import run\n"
        "folder.sync = lambda path: (print('stuck', file=sys.stderr, flush=True), time.sleep(600))\n"
        "run()"
    )
    arguments = [sys.executable, "-c", script, "train", "--demo", "-o", tmp_path, "--epochs", "100000"]
    with subprocess.Popen(arguments, stderr=subprocess.PIPE, text=True) as process:
        for awaited in ("Epoch 1", "stuck"):
            next(line for line in process.stderr if line.startswith(awaited))
            process.send_signal(signal.SIGINT)
    assert process.returncode == 130


@pytest.mark.parametrize("kind", ["window", "exponential"])
def test_averages_match_their_twin(kind):
    given = {"method": "dot", "average_parameters": True, "average_kind": kind, "average_span": 1.5, "sweeps": 2}
    averager, layout = Averager(resolve(given)), Layout(2, [1, 2], [True, False])
    samples = np.random.default_rng(0).normal(size=(11, 4, 1, 5)).astype(np.float32)
    live = np.empty((2, 1, 5), np.float32)
    for count, (resident, first, second, shared) in enumerate(samples, 1):
        live[:] = resident, shared
        tables = Tables(layout, [{"nodes": rows, "nodes_state": rows} for rows in (live[0], first, second)])
        averager.add(tables, {"relation_rows": live[1]}, count - 1)
        live[:] = np.nan  # training goes on at once
        means, shared_means = averaged(tables, {"relation_rows": live[1], **averager.arrays()})
        ages = np.arange(count)[::-1]
        weights = (2 / 3) ** ages if kind == "exponential" else ages < 3 + count % 3
        found = [*(part["nodes"] for part in means.parts), shared_means["relation_rows"]]
        np.testing.assert_allclose(found, np.average(samples[:count], axis=0, weights=weights), atol=1e-6)


@pytest.mark.parametrize("count", [1, 3])
def test_averages_are_validated_and_stored_and_training_keeps_its_own_values(count):
    options = EDGES | {"partitions": count, "holdout": 0.1, "lr_floor": 1}
    smooth = nbgraph.train(CLANS, average_parameters=True, **options)
    plain = nbgraph.train(CLANS, sweeps=smooth.options["sweeps"], **options)
    for mine, theirs in zip(embedding_of(plain).tables.parts, embedding_of(smooth).tables.parts, strict=True):
        assert np.array_equal(mine["nodes"], theirs["nodes"])
    assert plain.report["holdout"]["mrr"] != smooth.report["holdout"]["mrr"]
    assert 0 < np.abs(plain.vectors - smooth.vectors).mean() < np.abs(plain.vectors).mean()
    assert not np.array_equal(plain.relation_vectors, smooth.relation_vectors)


def test_averages_are_added_within_the_budget(monkeypatch):
    budgets, add = [], Averager._add
    monkeypatch.setattr(Averager, "_add", lambda *given: (budgets.append(allowed()), add(*given)))
    nbgraph.train(CLANS, average_parameters=True, memory="77M", **EDGES)
    assert set(budgets) == {77e6}
