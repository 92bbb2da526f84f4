"""Imports and trains a generated graph under a memory budget: time, peak memory and disk of each whole process."""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

from nbgraph.system.machine import cpu_name

EDGES_AT_ONCE = 1_000_000
COMMUNITIES = 1000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="The defaults need about 15 GB of disk.")
    parser.add_argument("--nodes", type=int, default=10_000_000)
    parser.add_argument("--edges", type=int, default=100_000_000)
    parser.add_argument("--dim", type=int, default=100)
    parser.add_argument("--memory", default="2G")
    parser.add_argument("--folder", help="where to work: on a real disk, not in memory (default: the temporary one)")
    parser.add_argument("--method", default="dot", choices=["dot", "lightgcn"], help="for one epoch")
    given = parser.parse_args()
    print(f"{cpu_name()}: {given.nodes:,} nodes, {given.edges:,} edges, dim {given.dim}, --memory {given.memory}")
    with tempfile.TemporaryDirectory(dir=given.folder) as scratch:
        edges, graph, model = (Path(scratch, name) for name in ("edges.tsv", "graph.h5", "model"))
        write_edges(edges, given.nodes, given.edges)
        budget = ["--memory", given.memory]
        measure(scratch, "import", edges, "-o", graph, *budget)
        edges.unlink()
        options = ["--method", given.method, "--dim", given.dim, "--epochs", 1]
        options += ["--batch-negatives", 50, "--negatives", 50] if given.method == "dot" else ["--preset", "fast"]
        report = measure(scratch, "train", graph, "-o", model, *options, *budget)
        seconds = report["seconds"]
        rate, waiting = report["samples"] / seconds["train"], seconds["wait"] / seconds["train"]
        print(
            f"  {report['partitions']} partitions, {report['swaps']} swaps, {report['bytes_moved'] / 1e9:.1f} GB moved"
        )
        print(f"  {rate:,.0f} edges/s, waiting for swaps {waiting:.1%} of the time")
        print("  seconds: " + ", ".join(f"{phase} {spent:.0f}" for phase, spent in seconds.items()))
        query = ["similar", model] if given.method == "dot" else ["predict", model, "--source"]
        measure(scratch, *query, "0" * len(str(given.nodes)))


def write_edges(path: Path, nodes: int, edges: int) -> None:
    """Node i is in community i % 1000, and four edges in five stay within one. Names are zero-padded numbers."""
    random, powers = np.random.default_rng(0), 10 ** np.arange(len(str(nodes)), dtype=np.int32)[::-1]
    with path.open("wb") as file:
        for start in range(0, edges, EDGES_AT_ONCE):
            sources = np.arange(start, min(start + EDGES_AT_ONCE, edges)) % nodes
            targets = random.integers(nodes, size=len(sources))
            inside = random.random(len(sources)) < 0.8
            targets = (targets + inside * (sources - targets) % COMMUNITIES) % nodes
            text = np.empty((len(sources), 2, len(powers) + 1), np.uint8)
            text[:, :, :-1] = np.stack([sources, targets], axis=1).astype(np.int32)[..., None] // powers % 10 + ord("0")
            text[:, :, -1] = [ord("\t"), ord("\n")]
            file.write(text.data)


def measure(scratch: str, command: Any, *arguments: Any) -> dict[str, Any]:
    """Disk is the growth of the whole file system's use, which counts scratch files that have no name."""
    program = [Path(sys.executable).with_name("nbgraph"), command, *map(str, arguments), "--json"]
    start, used, disk = time.perf_counter(), shutil.disk_usage(scratch).used, 0
    with tempfile.TemporaryFile() as output:
        child = subprocess.Popen(program, stdout=output).pid
        while not (ended := os.wait4(child, os.WNOHANG))[0]:
            disk = max(disk, shutil.disk_usage(scratch).used - used)
            time.sleep(0.1)
        if ended[1]:
            sys.exit(f"nbgraph {command} failed")
        seconds = time.perf_counter() - start
        peak = ended[2].ru_maxrss * (1 if sys.platform == "darwin" else 1024)
        print(f"{command}: {seconds:.0f} s, {peak / 1e6:,.0f} MB of memory, {disk / 1e9:.1f} GB of disk")
        output.seek(0)
        return json.load(output)


if __name__ == "__main__":
    main()
