"""bench/gpu.py and its notebook at a tiny size, so that their first run on hardware is not spent on a typo."""

import importlib.util
import json
import os
import shutil
import subprocess
import sys

import pytest

from helpers.environment import EMULATOR, ROOT, need

pytestmark = pytest.mark.cuda


@pytest.fixture
def bench(emulator, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(EMULATOR))
    return importlib.import_module("gpu")


def program(folder, monkeypatch, name, script):
    (folder / name).write_text(f"#!/bin/sh\n{script}\n")
    (folder / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{folder}:{os.environ['PATH']}")


@pytest.mark.parametrize(
    ("step", "job", "words"),
    [
        ("agreement", "metapath2vec", "as the CPU's"),
        ("quality", "sage", "micro-F1"),
        ("quality", "lightgcn", "MRR"),
        ("speed", "deepwalk", "PyG's Node2Vec, "),
        ("speed", "complex", "plain PyTorch, "),
        ("kernels", "complex, by products", "of the bandwidth"),
        ("kernels", "sage", "of the bandwidth"),
        ("serving", None, "sources a second"),
    ],
)
def test_each_kind_of_step_gives_its_rows(bench, step, job, words):
    need(step != "speed" or importlib.util.find_spec("torch_geometric"), "torch and torch_geometric")
    steps = importlib.import_module("gpu_steps")
    rows = getattr(steps, step)(steps.Scale(**bench.TINY, peer_device="cpu"), *[job] * bool(job))
    assert words in " ".join(cell for row in rows for cell in row)


def test_it_goes_on_past_a_failure(bench, tmp_path, monkeypatch):
    program(tmp_path, monkeypatch, "compute-sanitizer", 'echo "$2 found an error" >&2\ntest "$2" != memcheck')
    command = [sys.executable, ROOT / "bench" / "gpu.py", "--tiny", "--thorough", "--only", "sanitizer", "NumPy"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 1
    assert "- compute-sanitizer: memcheck: failed: memcheck found an error" in done.stdout
    assert done.stdout.count(": passed") == 3


def test_a_step_that_hangs_is_stopped_and_keeps_its_rows(bench):
    assert bench.run(["sh", "-c", "echo '[\"a\"]'; exec sleep 60"], 0.5) == ("stopped after 0 s", [["a"]])
    assert bench.run(["sh"], 0) == ("not run: no time was left", [])


def test_the_notebook_installs_and_runs_the_benchmark(bench, tmp_path, monkeypatch):
    program(tmp_path, monkeypatch, "nvidia-smi", "echo 'Driver Version: 550.54    CUDA Version: 12.4'")
    shutil.copytree(ROOT / "bench", tmp_path / "bench", ignore=shutil.ignore_patterns(".*"))
    shutil.make_archive(tmp_path / "nbgraph", "zip", tmp_path, "bench")
    monkeypatch.chdir(tmp_path)
    run, installs = subprocess.run, []
    monkeypatch.setattr(
        subprocess,
        "run",
        lambda command, **more: installs.append(command) if "pip" in command else run(command, **more),
    )
    cells = json.loads((ROOT / "bench" / "gpu.ipynb").read_text())["cells"]
    settings, *rest = ("".join(cell["source"]) for cell in cells if cell["cell_type"] == "code")
    exec("\n".join([settings, "ARGUMENTS = ['--tiny', '--only', 'agreement: sage']", *rest]), {})
    assert "./nbgraph-source[cuda12,eval]" in installs[-1]
    assert "| sage: an epoch's changes | as the CPU's |" in (tmp_path / "gpu.md").read_text()
