"""A generated graph with a heavy tail, by default of a million nodes: `--preset fast` from file to vectors in both
precisions and beside Cleora and FastRP, and DeepWalk in one partition and in eight.
"""

import argparse
import json
import shutil
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from peers import HERE, measured, nbgraph_command, python_of
from planted import Planted

import nbgraph
from nbgraph.metrics.classification import f1_scores
from nbgraph.system.machine import cpu_name

PARTS = "precision", "cleora", "fastrp", "partitions"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=1_000_000, help="with five times as many edges")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    given = parser.parse_args()
    planted = Planted(given.nodes)
    nodes, truth = planted.labelled(6000)
    print(f"{cpu_name()}, {given.threads} threads")
    with tempfile.TemporaryDirectory() as scratch:
        edges, few, model, theirs = (Path(scratch, name) for name in ("edges.tsv", "few.tsv", "model", "vectors.npy"))
        planted.write(edges, 5 * given.nodes)
        Planted(1000).write(few, 5000)

        def show(title: str, seconds: float, peak: int, vectors: np.ndarray) -> None:
            f1 = f1_scores(vectors, truth)["micro_f1"]
            print(f"{title}: {seconds:.1f} s, {peak / 1e6:,.0f} MB, Micro-F1 {f1:.3f}", flush=True)

        def ours(*options: Any) -> tuple[float, float]:
            for source in few, edges:  # the first compiles
                shutil.rmtree(model, ignore_errors=True)
                command = nbgraph_command(
                    "train", source, "-o", model, "--threads", given.threads, "--seed", 0, *options
                )
                report, seconds, peak = measured(command)
            show(" ".join(map(str, options)), seconds, peak, nbgraph.load(model)[planted.names(nodes)])
            return seconds, report["samples"] / report["seconds"]["train"]

        if {"precision", "cleora", "fastrp"} & set(given.parts):
            fast, _ = ours("--preset", "fast")
        if "precision" in given.parts:
            ours("--preset", "fast", "--precision", "bfloat16")
        for peer in (each for each in ("fastrp", "cleora") if each in given.parts):
            job = {"edges": str(edges), "nodes": given.nodes, "threads": given.threads, "out": str(theirs)}
            _, seconds, peak = measured([python_of(peer), HERE / f"run_{peer}.py", json.dumps(job)])
            show(f"{peer}, {seconds / fast:.2f} times as long", seconds, peak, np.load(theirs, mmap_mode="r")[nodes])
        if "partitions" in given.parts:
            whole, parted = (ours("--walks", 1, "--partitions", count)[1] for count in (1, 8))
            print(f"Steps a second: {whole:,.0f} and {parted:,.0f}, or {parted / whole:.0%}")


if __name__ == "__main__":
    main()
