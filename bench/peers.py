"""Running a peer in an environment of its own."""

import json
import os
import re
import subprocess
import sys
import venv
from pathlib import Path
from typing import Any

HERE = Path(__file__).parent
DATA = Path(os.environ.get("NBGRAPH_DATA", HERE.parent.parent / "shared" / "data"))
# The peer itself comes first.
REQUIREMENTS = {
    "cleora": ["pycleora>=3.2", "numpy", "scipy"],
    "dgl": ["dgl==2.1.0", "torch==2.13.0", "numpy<2", "setuptools<80", "packaging", "pandas", "pyyaml", "pydantic"],
    "fastrp": ["fastrp", "pandas", "scipy"],
    "gensim": ["gensim>=4.4"],
    "grape": ["ensmallen"],
    "implicit": ["implicit>=0.7", "pandas"],
    "pbg": ["torchbiggraph==1.0.0", "torch==2.13.0", "setuptools<80"],
    "pykeen": ["pykeen>=1.11", "torch==2.13.0"],
    "sasrec": ["rectools[torch]>=0.17", "torch==2.13.0"],
    "pecanpy": ["pecanpy", "numpy<2", "setuptools<80"],
}
# These pin OpenBLAS to slow kernels, which would handicap a peer. avx2.py holds every tool to those kernels alike.
_UNSET = {"OPENBLAS_L2_SIZE"} if "HELD_TO_AVX2" in os.environ else {"OPENBLAS_L2_SIZE", "OPENBLAS_CORETYPE"}
ENVIRONMENT = {name: value for name, value in os.environ.items() if name not in _UNSET}


def python_of(peer: str) -> Path:
    """Installs the peer under bench/.peers on first use."""
    folder = HERE / ".peers" / peer
    python, installed = folder / "bin" / "python", folder / "installed"
    if not installed.exists():
        print(f"Installing {peer} in {folder}", file=sys.stderr)
        venv.create(folder, clear=True, with_pip=True)
        subprocess.run([python, "-m", "pip", "install", "-q", *REQUIREMENTS[peer]], check=True)
        installed.touch()
    return python


def run_peer(peer: str, **job: Any) -> dict[str, Any]:
    """Runs bench/run_PEER.py on a job, and returns what it reports."""
    return last_json([python_of(peer), HERE / f"run_{peer}.py", json.dumps(job)])


def version_of(peer: str) -> str:
    script = "import importlib.metadata as installed, json, sys; print(json.dumps({0: installed.version(sys.argv[1])}))"
    return last_json([python_of(peer), "-c", script, re.split("[<=>]", REQUIREMENTS[peer][0])[0]])["0"]


def nbgraph_command(*arguments: Any) -> list[Any]:
    return [Path(sys.executable).with_name("nbgraph"), *arguments, "--json"]


def run_nbgraph(*arguments: Any) -> dict[str, Any]:
    return last_json(nbgraph_command(*arguments))


def measured(command: list[Any]) -> tuple[dict[str, Any], float, int]:
    """What a command reports, its seconds, and the peak memory of its largest process."""
    found = last_json([sys.executable, "-S", HERE / "stopwatch.py", *command])
    return found["report"], found["seconds"], found["peak"]


def last_json(command: list[Any]) -> dict[str, Any]:
    done = subprocess.run(list(map(str, command)), env=ENVIRONMENT, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{command[0]} failed:\n{done.stderr}")
    return json.loads(done.stdout.splitlines()[-1])
