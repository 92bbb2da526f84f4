"""bench/gpu.py at a tiny size, so that its first run on hardware is not spent on a typo."""

import importlib.util
import os
import subprocess
import sys

import pytest

from helpers.environment import EMULATOR, ROOT, need

pytestmark = pytest.mark.cuda


def test_every_step_of_the_gpu_benchmark_runs(emulator, tmp_path):
    need(importlib.util.find_spec("torch_geometric"), "torch and torch_geometric")
    sanitizer = tmp_path / "compute-sanitizer"  # notes its options, and runs the rest
    sanitizer.write_text(f'#!/bin/sh\necho "$1 $2 $3 $4" >> {tmp_path}/calls\nshift 4\nexec "$@"\n')
    sanitizer.chmod(0o755)
    environment = os.environ | {"PYTHONPATH": str(EMULATOR), "PATH": f"{tmp_path}:{os.environ['PATH']}"}
    command = [sys.executable, ROOT / "bench" / "gpu.py", "--tiny", "--peer-device", "cpu"]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    assert done.stdout.count(": passed") == 4
    assert done.stdout.count("×") == 4, done.stderr[-3000:]
    assert done.stdout.count("the CPU, ") == 3
    assert "--tool racecheck --error-exitcode 1" in (tmp_path / "calls").read_text()
