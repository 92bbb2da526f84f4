"""What the machine that runs the tests has."""

import os
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
ON_HARDWARE = os.environ.get("NBGRAPH_GPU") == "hardware"
EMULATOR = ROOT / "tests" / "emulator"
DATA = Path(os.environ.get("NBGRAPH_DATA", ROOT.parent / "shared" / "data")).resolve()


def need(present, what):
    """Skip without something optional, except in CI, where nothing may be skipped."""
    if not present:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")


COMMAND = [sys.executable, "-c", "from nbgraph.cli.main import run; run()"]
