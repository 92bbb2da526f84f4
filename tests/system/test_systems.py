"""Pipes that close, few descriptors, file systems that lack things, and a system without POSIX's calls."""

import errno
import os
import signal
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import nbgraph
from helpers.environment import COMMAND
from helpers.graphs import CLANS, communities, write_edges
from helpers.runs import assert_tidy
from nbgraph import Graph
from nbgraph.store.folder import ModelFolder
from nbgraph.store.manifest import read_manifest

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's /dev/full, /proc or signals")


@pytest.fixture
def shell(tmp_path):
    """Run a line in which `nbgraph` is the command, beside a file edges.tsv."""
    write_edges(tmp_path / "edges.tsv", communities())

    def run(line):
        script = f'set -o pipefail; nbgraph() {{ "$0" -c "{COMMAND[2]}" "$@"; }}; {line}'
        return subprocess.run(["bash", "-c", script, sys.executable], cwd=tmp_path, capture_output=True, text=True)

    return run


@on_linux
@pytest.mark.parametrize("redirection", ["2>&1 | head -1", "2>/dev/full", "2>&-"])
def test_messages_that_cannot_be_written_stop_no_run(shell, tmp_path, redirection):
    assert shell(f"nbgraph train edges.tsv -o model --dim 8 --epochs 3 --device cpu {redirection}").returncode == 0
    assert nbgraph.load(tmp_path / "model").report["finished"]


@on_linux
@pytest.mark.parametrize(("redirection", "cause"), [(">&-", "it is closed"), (">/dev/full", "No space left on device")])
def test_results_that_cannot_be_written_are_an_error(shell, redirection, cause):
    done = shell(f"nbgraph info edges.tsv {redirection}")
    assert (done.returncode, done.stderr.splitlines()[-1]) == (2, f"Error: Cannot write to standard output: {cause}.")


def test_a_library_run_outlives_its_standard_error(monkeypatch, tmp_path):
    with (tmp_path / "log").open("w") as closed:
        monkeypatch.setattr(sys, "stderr", closed)
    monkeypatch.setattr(closed, "isatty", lambda: True)
    assert nbgraph.train(communities(), dim=8, verbose=True).report["finished"]


def test_the_library_prints_nothing():
    script = "import nbgraph; nbgraph.train(nbgraph.Graph.from_edges(range(9), range(1, 10), [1] * 8 + [1e9]), dim=4)"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert done.stdout + done.stderr == ""


@on_linux
@pytest.mark.parametrize("ignored", [False, True])
def test_a_hang_up_checkpoints_unless_it_is_ignored(tmp_path, ignored):
    edges, epochs = write_edges(tmp_path / "edges.tsv", communities()), 40 if ignored else 10_000
    command = [*COMMAND, "train", edges, "-o", tmp_path / "model", f"--epochs={epochs}", "--dim=16", "--device=cpu"]
    as_nohup = partial(signal.signal, signal.SIGHUP, signal.SIG_IGN if ignored else signal.SIG_DFL)
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, preexec_fn=as_nohup) as run:
        next(line for line in run.stderr if line.startswith("Epoch 2"))
        run.stderr.close()
        run.send_signal(signal.SIGHUP)
        run.send_signal(signal.SIGHUP)
    assert run.returncode == (0 if ignored else 128 + signal.SIGHUP)
    assert read_manifest(tmp_path / "model").current.report["finished"] == ignored


@on_linux
def test_open_files_do_not_grow_with_partitions(shell):
    train = "nbgraph train edges.tsv -o model --method dot --dim 8 --partitions 48 --average-parameters --device cpu"
    done = shell(
        f"ulimit -n 32; {train} --epochs 1 --sweeps 1 && {train} --epochs 2 --resume && nbgraph similar model 1"
    )
    assert done.returncode == 0, done.stderr


def failing(code):
    def call(*arguments):
        raise OSError(code, os.strerror(code))

    return call


@on_linux
@pytest.mark.parametrize("code", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def test_a_file_system_need_not_lock_reserve_or_sync_a_folder(monkeypatch, tmp_path, code):
    fsync = os.fsync
    monkeypatch.setattr(os, "fsync", lambda file: (failing(errno.EINVAL) if os.path.isdir(file) else fsync)(file))  # noqa: PTH112
    monkeypatch.setattr("fcntl.flock", failing(code))
    monkeypatch.setattr(os, "posix_fallocate", failing(code))
    nbgraph.train(communities(4000, 12_000), output=tmp_path, walks=1, memory="30M")
    assert_tidy(tmp_path)
    with ModelFolder(tmp_path / "new"), pytest.raises(nbgraph.NbgraphError, match="Another run is writing"):
        nbgraph.load(tmp_path).save(tmp_path / "new")


def test_a_sync_that_fails_is_still_an_error(monkeypatch, tmp_path):
    monkeypatch.setattr(os, "fsync", failing(errno.EIO))
    with pytest.raises(nbgraph.NbgraphError, match="Cannot write"):
        nbgraph.train(communities(), output=tmp_path, dim=8)


@on_linux
@pytest.mark.parametrize("options", [{"partitions": 4}, {"method": "dot", "partitions": 4, "average_parameters": True}])
def test_a_temporary_folder_is_not_removed_while_its_files_are_mapped(monkeypatch, tmp_path, options):
    cleanup, mapped = tempfile.TemporaryDirectory.cleanup, []
    monkeypatch.setattr(
        tempfile.TemporaryDirectory,
        "cleanup",
        lambda self: (mapped.append(self.name in Path("/proc/self/maps").read_text()), cleanup(self)),
    )
    model = nbgraph.train(communities(), dim=8, epochs=1, memory="30M", **options)
    assert mapped == [False]
    model.save(tmp_path)
    assert nbgraph.train(communities(), init=tmp_path).report["init"]["kept"] == 200


def test_a_file_that_cannot_be_removed_yet_is_removed_later(monkeypatch, tmp_path):
    with monkeypatch.context() as windows:
        unlink = Path.unlink
        windows.setattr(
            Path, "unlink", lambda path, **more: (failing(errno.EACCES) if path.suffix == ".h5" else unlink)(path)
        )
        nbgraph.train(CLANS, output=tmp_path, dim=8, epochs=2, partitions=4, paths=False)
    nbgraph.train(CLANS, output=tmp_path, resume=True)
    assert_tidy(tmp_path)


WITHOUT_POSIX = """
import mmap, os, signal, sys
import filelock, numba, psutil  # which chose their ways by the real system
sys.modules["resource"] = sys.modules["fcntl"] = None
gone = {os: ("sysconf", "sched_getaffinity", "posix_fallocate", "setpgrp")}
gone |= {signal: ("SIGHUP",), mmap: ("MAP_", "PROT_", "MADV_")}
for module, starts in gone.items():
    for name in [name for name in vars(module) if name.startswith(starts)]:
        delattr(module, name)
import nbgraph
for options in {"method": "lightgcn"}, {"partitions": 4}:
    model = nbgraph.train("edges.tsv", output="model", force=True, dim=8, memory="60M", device="cpu", **options)
    print(*nbgraph.load("model").update("edges.tsv").recommend("0", 5).names)
assert not nbgraph.store.model.open_model(nbgraph.store.model.Path("model")).vectors.flags.writeable
"""


def test_it_trains_stores_and_serves_without_the_calls_of_posix(tmp_path):
    write_edges(tmp_path / "edges.tsv", communities())
    done = subprocess.run([sys.executable, "-c", WITHOUT_POSIX], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert np.mean(np.array(done.stdout.split(), int) % 4 == 0) > 0.7


@pytest.mark.parametrize("method", ["deepwalk", "dot"])
def test_partitions_beyond_the_nodes_are_left_out(tmp_path, method):
    square, options = Graph.from_edges([0, 1, 2, 3], [1, 2, 3, 0]), {"method": method, "partitions": 256, "dim": 4}
    assert nbgraph.train(square, output=tmp_path, epochs=1, **options).report["partitions"] == 4
    assert len(nbgraph.train(square, output=tmp_path, resume=True, epochs=2, **options).report["by_epoch"]) == 2


@pytest.mark.parametrize("trainers", [1, 2])
@pytest.mark.parametrize("options", [{"method": "dot"}, {"walks": 1, "walk_length": 2}])
def test_empty_buckets_are_not_fetched(options, trainers):
    pairs = Graph.from_edges(range(0, 64, 2), range(1, 64, 2))
    report = nbgraph.train(pairs, dim=4, epochs=1, sweeps=1, partitions=64, trainers=trainers, **options).report
    assert report["swaps"] <= 2 * 32 + 4  # of 2,016 stages
    assert sum(report["buckets_by_trainer"]) == 64**2
    assert report["samples"] == (32 if "method" in options else 128)
