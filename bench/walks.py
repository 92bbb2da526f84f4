"""Steps a second beside gensim (DeepWalk) and PecanPy (node2vec): dim 128, walks of 80, window 5, 5 negatives.
Further options are passed on to `nbgraph train`.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
from peers import run_nbgraph, run_peer

import nbgraph
from nbgraph.api.examples import planted_edges
from nbgraph.system.machine import cpu_name

BIAS = {"p": 0.25, "q": 4}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("edges", nargs="?", help="an edge list, taken as unweighted (default: a generated graph)")
    parser.add_argument("--walks", type=int, default=10)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--peers", nargs="+", choices=["gensim", "pecanpy"], default=["gensim", "pecanpy"])
    parser.add_argument("--pecanpy-mode", choices=["SparseOTF", "DenseOTF", "PreComp"], default="SparseOTF")
    given, options = parser.parse_known_args()
    print(f"{cpu_name()}, {given.threads} threads; medians of {given.repeats}, run in turn")
    with tempfile.TemporaryDirectory() as scratch:
        edges, walks = Path(scratch, "edges.tsv"), Path(scratch, "walks.txt")
        write_numbered(given.edges, edges)
        train = [
            "train",
            edges,
            "-o",
            Path(scratch, "model"),
            "--force",
            "--threads",
            given.threads,
            *options,
            "--walks",
        ]
        if "gensim" in given.peers:
            with walks.open("w") as file:
                command = [Path(sys.executable).with_name("nbgraph"), "walk", edges, "--walks", str(given.walks)]
                subprocess.run(command, stdout=file, stderr=subprocess.DEVNULL, check=True)
            job = {"walks": str(walks), "threads": given.threads}
            race("DeepWalk", [*train, given.walks], "gensim", job, given.repeats)
        if "pecanpy" in given.peers:
            job = {"edges": str(edges), "count": given.walks, "threads": given.threads, "mode": given.pecanpy_mode}
            ours = [*train, given.walks, "--method", "node2vec", "--p", BIAS["p"], "--q", BIAS["q"]]
            race("node2vec", ours, "pecanpy", job | BIAS, given.repeats)


def write_numbered(source: str | None, path: Path) -> None:
    """One plain file that every tool reads alike."""
    graph = nbgraph.read_graph(source) if source else None
    ends = (graph.sources, graph.targets) if graph else planted_edges(10_000, 200_000, 20, outside=0.3, seed=0)
    np.savetxt(path, np.column_stack(ends), "%d", "\t")


def race(title: str, ours: list[Any], peer: str, job: dict[str, Any], repeats: int) -> None:
    run_nbgraph(*ours)  # compiles
    rates = []
    for _ in range(repeats):
        mine, theirs = run_nbgraph(*ours), run_peer(peer, **job)
        rates.append((mine["samples"] / mine["seconds"]["train"], theirs["steps"] / theirs["seconds"]))
    ratios = [mine / theirs for mine, theirs in rates]
    mine, theirs = (median(column) / 1e6 for column in zip(*rates, strict=True))
    print(
        f"{title}: nbgraph {mine:.2f}M steps/s, {peer} {theirs:.3f}M: "
        f"{median(ratios):.1f}x ({min(ratios):.1f} to {max(ratios):.1f})"
    )


if __name__ == "__main__":
    main()
