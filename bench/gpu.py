"""For whoever has a GPU. In ten minutes it checks every family of methods against the CPU, times it, gives each
kernel's share of the bandwidth, and prints a table. It goes on past a failure. It needs no data, and this environment:

    pip install -e '.[cuda13,eval]' pytest pytest-timeout pytest-xdist hypothesis scipy torch torch_geometric
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from typing import Any

from gpu_jobs import JOBS
from peers import ENVIRONMENT, HERE

import nbgraph
from nbgraph.backends.gpus import list_gpus

METHODS = (
    ["deepwalk", "node2vec", "line", "metapath2vec"],
    ["complex", "transe", "rotate", "rescal"],
    ["lightgcn"],
    ["sage"],
)
EVERY_KERNEL = ["tests/cuda/test_cuda_faults.py", "-k", "each_check_passes"]
ONE_KERNEL = ["tests/cpu/test_kernel_optimizers.py", "-k", "rows_are_set"]
FULL = {"nodes": 1_000_000, "few_nodes": 20_000, "counted_nodes": 20_000, "seconds": 2, "changes": {}}
TINY = {"nodes": 200, "few_nodes": 200, "counted_nodes": 200, "seconds": 0, "changes": {"dim": 8, "negatives": 4}}
_LONGEST_SHARE = 1 / 3  # of the time, for one step, so that one that hangs leaves some to the rest

Step = tuple[str, list[Any]]  # a name and a command


def steps(given: argparse.Namespace) -> Iterator[Step]:
    """What matters most comes first."""
    scale = (TINY if given.tiny else FULL) | {"peer_device": given.peer_device}
    pytest = [sys.executable, "-m", "pytest", "-q", "-m", "cuda"]
    checks = ONE_KERNEL if given.tiny else EVERY_KERNEL

    def own(step: str, *arguments: str) -> Step:
        name = f"{step}: {', '.join(arguments)}" if arguments else step
        return name, [sys.executable, HERE / "gpu_steps.py", json.dumps([step, scale, *arguments])]

    yield from (own("agreement", *family) for family in METHODS)
    yield from (own(step, job) for step in ("quality", "speed", "kernels") for job in JOBS)
    yield own("serving")
    yield "tests: each kernel against NumPy", pytest + checks
    if given.thorough:
        yield "tests: all for CUDA", pytest + ONE_KERNEL * given.tiny
        for tool in "memcheck", "racecheck", "synccheck":
            yield (
                f"compute-sanitizer: {tool}",
                ["compute-sanitizer", "--tool", tool, "--error-exitcode", "1", *pytest, *checks],
            )


def run(command: list[Any], seconds: float) -> tuple[str, list[list[str]]]:
    """Return how a step ended, and the rows that it had printed by then."""
    if seconds <= 0 or not shutil.which(command[0]):
        return "not run: no time was left" if seconds <= 0 else f"not run: {command[0]} is not on PATH", []
    environment = ENVIRONMENT | {"NBGRAPH_GPU": "hardware", "PYTHONUNBUFFERED": "1"}
    try:
        done = subprocess.run(command, cwd=HERE.parent, env=environment, capture_output=True, timeout=seconds)
        out, errors = done.stdout.decode(), done.stderr.decode()
        outcome = (
            "failed: " + (errors.strip() or out.strip() or "no message").splitlines()[-1]
            if done.returncode
            else "passed"
        )
    except subprocess.TimeoutExpired as error:
        out, errors, outcome = (error.stdout or b"").decode(), "", f"stopped after {seconds:.0f} s"
    print(errors if outcome == "passed" else out + errors, end="", file=sys.stderr)
    return outcome, [json.loads(line) for line in out.splitlines() if line.startswith('["')]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--minutes", type=float, help="start no step after so many; 10, or 60 with --thorough")
    parser.add_argument("--only", nargs="+", metavar="TEXT", default=[""], help="run the steps whose names hold one")
    parser.add_argument("--thorough", action="store_true", help="also run every CUDA test, and compute-sanitizer")
    parser.add_argument("--tiny", action="store_true", help="only show that every step runs")
    parser.add_argument("--peer-device", default="cuda", help="PyTorch's device")
    given = parser.parse_args()
    try:
        gpu = list_gpus()["cuda:0"]
    except nbgraph.NbgraphError as error:
        sys.exit(str(error))
    allowed, start, rows, outcomes = 60 * (given.minutes or 10 + 50 * given.thorough), time.monotonic(), [], {}
    for name, command in steps(given):
        if any(text in name for text in given.only):
            left = start + allowed - time.monotonic()
            outcomes[name], found = run(command, min(left, _LONGEST_SHARE * allowed))
            rows += found
            print(f"{time.monotonic() - start:4.0f} s  {name}: {outcomes[name]}", file=sys.stderr, flush=True)
    print(f"\n{gpu}; {os.cpu_count()} CPUs; nbgraph {nbgraph.__version__}\n")
    print(*(f"- {name}: {outcome}" for name, outcome in outcomes.items()), sep="\n")
    print("\n| | on the GPU | beside | |\n|---|---|---|---|", *(f"| {' | '.join(row)} |" for row in rows), sep="\n")
    sys.exit(any(outcome.startswith("failed") for outcome in outcomes.values()))


if __name__ == "__main__":
    main()
