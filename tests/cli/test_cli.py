import json
import os
import pty
import signal
import subprocess
import sys
from contextlib import suppress

import numpy as np
import pytest

import nbgraph
from helpers.environment import COMMAND
from helpers.graphs import communities, write_edges


@pytest.fixture(autouse=True)
def edges(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return write_edges(tmp_path / "friends.tsv", communities())


def test_from_edges_to_answers(cli, tmp_path):
    done = cli("train", "friends.tsv", "--dim", 16, "--walks", 2, "--seed", 0, "--threads", 1, "--json")
    report = json.loads(done.stdout)
    read = {"nodes": 200, "edges": 1600, "relations": 0, "weighted": False}
    ran = {"device": "cpu", "samples": 200 * 2 * 80, "partitions": 1, "swaps": 0, "buckets_by_trainer": [1]}
    assert report.items() >= (read | ran).items()
    assert min(report["seconds"].values()) >= 0 < report["seconds"]["train"]
    assert "steps/s" in done.stderr
    assert json.loads(cli("import", "friends.tsv", "-o", "graph.h5", "--json").stdout).items() >= read.items()
    for subject in ("friends.tsv", "graph.h5", "friends"):
        assert json.loads(cli("info", subject, "--json").stdout).items() >= read.items()
    assert "deepwalk" in cli("info", "friends").stdout

    lines = [line.split("\t") for line in cli("similar", "friends", 5, "-k", 4).stdout.splitlines()]
    assert [int(name) % 4 for name, _ in lines] == [1] * 4
    (tmp_path / "labels.tsv").write_text("".join(f"{node}\t{node % 4}\n" for node in range(200)))
    assert json.loads(cli("eval", "friends", "--labels", "labels.tsv", "--json").stdout)["macro_f1"] > 0.95
    cli("export", "friends", "out.npz")
    assert np.array_equal(np.load("out.npz")["vectors"], nbgraph.load("friends").vectors)


def test_the_demo_finds_its_communities_and_can_be_run_again(cli):
    assert json.loads(cli("train", "--demo", "--json").stdout)["recovered"] > 0.98
    advice = [line.split() for line in cli("train", "--demo").stdout.splitlines() if line.startswith("  nbgraph")]
    assert all("demo-2" in words for words in advice[:2])
    for words in advice[:2]:
        cli(*words[1:])


def test_walks_are_printed_by_name(cli, tmp_path):
    (tmp_path / "chain.txt").write_text("a b\nb c\n")
    walks = cli("walk", "chain.txt", "--directed", "--walks", 2).stdout
    assert sorted(walks.splitlines()) == sorted(["a\tb\tc", "b\tc", "c"] * 2)
    arguments = "walk", "friends.tsv", "--method", "node2vec", "--q", 2, "--walk-length", 7, "--seed", 1
    walks = cli(*arguments).stdout
    assert [line.count("\t") for line in walks.splitlines()] == [6] * 2000
    assert cli(*arguments).stdout == walks


def test_info_describes_the_machine(cli):
    facts = json.loads(cli("info", "--json").stdout)
    assert facts["cores"] >= 1
    assert "cpu" in facts["devices"]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("train", "edge lists or --demo"),
        ("train missing.tsv", "missing.tsv"),
        ("train friends.tsv --dim 0", "--dim"),
        ("train friends.tsv --dim many", "--dim"),
        ("train friends.tsv --q 2", "--method node2vec"),
        ("train friends.tsv --device tpu", "--device"),
        ("train friends.tsv -o friends.tsv --force", "is a file"),
        ("train friends.tsv -o . --force", "not a model"),
        ("train friends.tsv -o /proc/model", "Cannot write /proc/model"),
        ("similar nowhere a", "no such folder"),
        ("info --directed", "--directed"),
    ],
)
def test_a_mistake_exits_2_and_leaves_nothing(cli, tmp_path, arguments, words):
    done = cli(*arguments.split(), expect=2)
    assert words in done.stderr
    assert not done.stdout
    assert [path.name for path in tmp_path.iterdir()] == ["friends.tsv"]


def test_help_imports_nothing_heavy():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", *COMMAND[1:], "train", "--help"], capture_output=True, text=True
    )
    assert "--walk-length" in done.stdout
    assert not {"numpy", "numba", "h5py"} & {line.split("|")[-1].strip() for line in done.stderr.splitlines()}


def test_ctrl_c_leaves_the_old_model(cli):
    cli("train", "friends.tsv", "--walks", 1)
    before = nbgraph.load("friends").vectors.copy()
    arguments = [*COMMAND, "train", "friends.tsv", "--force", "--walks", "1000000"]
    with subprocess.Popen(arguments, stderr=subprocess.PIPE, text=True) as process:
        next(line for line in process.stderr if "steps/s" in line)
        process.send_signal(signal.SIGINT)
        rest = process.stderr.read()
    assert process.returncode == 130
    assert "Interrupted" in rest
    assert "Traceback" not in rest
    assert np.array_equal(nbgraph.load("friends").vectors, before)


def test_a_closed_pipe_is_no_error():
    arguments = [*COMMAND, "walk", "friends.tsv", "--walks", "1000"]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.readline()
        process.stdout.close()
        assert b"Error" not in process.stderr.read()


def test_a_terminal_gets_a_bar():
    screen, terminal = pty.openpty()
    with subprocess.Popen([*COMMAND, "train", "friends.tsv"], stderr=terminal, env=os.environ | {"TERM": "xterm"}):
        os.close(terminal)
        shown = b""
        with suppress(OSError):  # how Linux says that the other end has closed
            while more := os.read(screen, 4096):
                shown += more
    os.close(screen)
    assert all(words in shown.decode() for words in ("━", "100%", "steps/s", "loss", "left"))
