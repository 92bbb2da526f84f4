"""Imports and trains a generated graph under a memory budget: time, peak memory and disk of each whole process, and
how well the model tells new edges from random pairs. Further options are passed on to `nbgraph train`.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import numpy as np
from peers import ENVIRONMENT, nbgraph_command
from planted import Planted

import nbgraph
from nbgraph.system.machine import cpu_name

USUAL = {
    "dot": ["--dim", 100, "--epochs", 1, "--batch-negatives", 50, "--negatives", 50, "--no-paths"],
    "lightgcn": ["--dim", 64, "--epochs", 1, "--preset", "fast"],
    "deepwalk": ["--preset", "fast"],
}
JUDGED = 20_000  # edges


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--nodes", type=int, default=2_000_000)
    parser.add_argument("--edges", type=int, default=100_000_000, help="a run needs about 60 bytes of disk for each")
    parser.add_argument("--memory", default="4G")
    parser.add_argument("--folder", help="on a real disk. It is kept, and the same command goes on with a stopped run")
    parser.add_argument("--method", default="dot", choices=USUAL)
    given, options = parser.parse_known_args()
    print(f"{cpu_name()}: {given.nodes:,} nodes, {given.edges:,} edges, --memory {given.memory}", flush=True)
    planted, budget = Planted(given.nodes, outside=0.2), ["--memory", given.memory]
    with nullcontext(given.folder) if given.folder else tempfile.TemporaryDirectory() as scratch:
        graph, model = Path(scratch, f"{given.nodes}-{given.edges}.h5"), Path(scratch, "model")
        Path(scratch).mkdir(parents=True, exist_ok=True)
        if not graph.exists():
            measure(scratch, "import", "-", "-o", graph, *budget, text=planted.texts(given.edges))
        options = ["--method", given.method, *USUAL[given.method], *options, "--resume"]
        report = measure(scratch, "train", graph, "-o", model, *options, *budget)
        seconds = report["seconds"]
        rate, waiting = report["samples"] / seconds["train"], seconds["wait"] / seconds["train"]
        print(
            f"  {report['partitions']} partitions, {report['swaps']} swaps, {report['bytes_moved'] / 1e9:.1f} GB moved"
        )
        print(f"  {rate:,.0f} samples/s, waiting for swaps {waiting:.1%} of the time")
        print("  seconds: " + ", ".join(f"{phase} {spent:.0f}" for phase, spent in seconds.items()))
        query = ["predict", model, "--source"] if given.method == "lightgcn" else ["similar", model]
        measure(scratch, *query, planted.names(np.zeros(1, int))[0])
        print(f"AUC by communities: {community_auc(nbgraph.load(model), planted):.3f}")


def community_auc(model: nbgraph.Model, planted: Planted) -> float:
    """The chance that a node scores a new neighbour in its community over the next node, which is as popular but of
    another. So degrees alone give a half.
    """
    sources, targets = planted._replace(outside=0).edges(0, JUDGED, seed=1).T
    inside, outside = (
        model.score(planted.names(sources), planted.names(each % planted.nodes)) for each in (targets, targets + 1)
    )
    return float(np.mean(1 + np.sign(inside - outside)) / 2)


def measure(scratch: str, *arguments: Any, text: Iterable[memoryview] = ()) -> dict[str, Any]:
    """Disk is the growth of the whole file system's use, which counts scratch files that have no name."""
    start, used, disk = time.perf_counter(), shutil.disk_usage(scratch).used, 0
    with tempfile.TemporaryFile() as output, ThreadPoolExecutor(1) as feeder:
        command = list(map(str, nbgraph_command(*arguments)))
        child = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=output, env=ENVIRONMENT)
        feeder.submit(feed, child.stdin, text)
        while not (ended := os.wait4(child.pid, os.WNOHANG))[0]:
            disk = max(disk, shutil.disk_usage(scratch).used - used)
            time.sleep(0.1)
        if ended[1]:
            sys.exit(f"nbgraph {arguments[0]} failed")
        seconds = time.perf_counter() - start
        peak = ended[2].ru_maxrss * (1 if sys.platform == "darwin" else 1024)
        print(
            f"{arguments[0]}: {seconds:.0f} s, {peak / 1e6:,.0f} MB of memory, {disk / 1e9:.1f} GB of disk", flush=True
        )
        output.seek(0)
        return json.load(output)


def feed(pipe: Any, text: Iterable[memoryview]) -> None:
    with pipe:
        pipe.writelines(text)


if __name__ == "__main__":
    main()
