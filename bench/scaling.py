"""How `--preset fast` uses threads: the share of its processor time that is on the main thread, and its speed-up.

The share needs no large machine, and it bounds the speed-up on one: with a share s, no run is more than 1 / s times as
fast as on one core. Each run is a whole process, from the file to the stored model.
"""

import argparse
import sys
import tempfile
from pathlib import Path
from typing import Any

from peers import DATA, measured
from planted import Planted

from nbgraph.system.machine import cpu_name, usable_cores

# The command line, which then prints the processor time of its main thread and of all its threads.
TIMED = """
import atexit, json, time
from nbgraph.cli.main import run
atexit.register(lambda: print(json.dumps({"main": time.thread_time(), "all": time.process_time()})))
run()
"""
IMPORTS = "import json, time, numba, nbgraph.api.training; print(json.dumps({'main': time.thread_time()}))"


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        jobs: dict[str, list[Any]] = {
            "deepwalk": [Path(scratch, "edges.tsv")],
            "lightgcn": [DATA / "links" / "gowalla" / "train.tsv.gz", "--bipartite"],
            "complex": [DATA / "fb15k-237" / "train.tsv.gz"],
        }
        parser = argparse.ArgumentParser(description=__doc__)
        parser.add_argument("--methods", nargs="+", choices=jobs, default=list(jobs))
        parser.add_argument("--nodes", type=int, default=1_000_000, help="for deepwalk, with five times as many edges")
        parser.add_argument("--threads", type=int, default=16, help="under which the share is measured")
        given, cores = parser.parse_args(), usable_cores()
        Planted(given.nodes).write(jobs["deepwalk"][0], 5 * given.nodes)
        counts = sorted({cores, *(1 << power for power in range(cores.bit_length()))})
        importing = min(measured([sys.executable, "-c", IMPORTS])[0]["main"] for _ in range(3))
        print(f"{cpu_name()}, {cores} cores. Starting Python and importing take the main thread {importing:.2f} s.\n")
        print(f"| | main thread, of {given.threads} | one thread |", *(f"speed-up on {each} |" for each in counts[1:]))
        print("|---" * (2 + len(counts)) + "|")
        for method in given.methods:
            command = [sys.executable, "-c", TIMED, "train", *jobs[method], "--method", method, "--preset", "fast"]
            command += ["-o", Path(scratch, "model"), "--force", "--device", "cpu", "--threads"]
            measured([*command, cores])  # compiles
            used, seconds = measured([*command, given.threads])[0], [measured([*command, each])[1] for each in counts]
            share = f"{used['main'] / used['all']:.1%} ({used['main']:.2f} of {used['all']:.1f} s)"
            speedups = (f"{seconds[0] / each:.2f} |" for each in seconds[1:])
            print(f"| {method} | {share} | {seconds[0]:.1f} s |", *speedups, flush=True)


if __name__ == "__main__":
    main()
