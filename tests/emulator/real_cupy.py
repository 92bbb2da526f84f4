"""Runs a function beside the installed CuPy, in a process where the stand-in does not shadow it; and nvdisasm."""

import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from functools import cache
from pathlib import Path

_HERE = Path(__file__).resolve().parent
_ADDED_BY_CUPY = ("-ftz=true", "--device-as-default-execution-space")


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


def compiled(jobs, options):
    """Compile each (text, architecture) as CuPy would, and return each one's cubin and the compiler's log."""
    options = [*options, *_ADDED_BY_CUPY, "--ptxas-options=-v"]
    answers = ask("compile.py", [(text, [*options, f"-arch={architecture}"]) for text, architecture in jobs])
    return [(bytes.fromhex(cubin), log) for cubin, log in answers]


def nvdisasm():
    """The program from NVIDIA's wheel or toolkit, or None."""
    return next(Path(sysconfig.get_path("platlib")).glob("nvidia/*/bin/nvdisasm"), None) or shutil.which("nvdisasm")


def waiting_atomics(cubin):
    """Count the additions of floats, outside shared memory, that wait for a result: ATOM or ATOMG, and not RED."""
    with tempfile.NamedTemporaryFile() as file:
        file.write(cubin)
        file.flush()
        listing = subprocess.check_output([nvdisasm(), "--print-code", file.name], text=True)
    return len(re.findall(r"\bATOMG?\.[\w.]*\bF(?:32|64)", listing))
