"""Runs a function beside the installed CuPy, in a process where the stand-in does not shadow it."""

import json
import os
import subprocess
import sys
from functools import cache
from pathlib import Path

_HERE = Path(__file__).resolve().parent


def _python(*arguments, stdin=None):
    paths = [path for path in os.environ.get("PYTHONPATH", "").split(os.pathsep) if path]
    kept = os.pathsep.join(path for path in paths if Path(path).resolve() != _HERE)
    # -P, or the script's own folder would come first on the path.
    command = [sys.executable, "-P", *arguments]
    return subprocess.run(command, input=stdin, env={**os.environ, "PYTHONPATH": kept}, capture_output=True, text=True)


@cache
def has(*packages):
    probe = "import importlib.util, sys; sys.exit(not all(map(importlib.util.find_spec, sys.argv[1:])))"
    return _python("-c", probe, *packages).returncode == 0


def ask(script, question):
    """Give JSON to one of the scripts in probes/, and read its answer."""
    result = _python(_HERE / "probes" / script, stdin=json.dumps(question))
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)
