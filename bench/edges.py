"""Edges a second beside PyTorch-BigGraph, and as a share of the machine's sgemm rate: ComplEx with softmax."""

import argparse
import json
import sys
import tempfile
import timeit
from pathlib import Path
from statistics import median
from typing import NamedTuple

import numpy as np
from peers import last_json, run_nbgraph, run_peer
from threadpoolctl import threadpool_limits

import nbgraph
from nbgraph.system.machine import cpu_name

BATCH_NEGATIVES = 50
BATCH_SIZE = 1000


class Setting(NamedTuple):
    dim: int
    uniform_negatives: int
    edges: int  # at most, so that the peer takes seconds
    epochs: int  # ours, so that we do too

    @property
    def flops_an_edge(self) -> int:
        """Three matrix products on each of two sides, at two flops a term."""
        return 12 * self.dim * (BATCH_NEGATIVES + self.uniform_negatives)


SETTINGS = {"small": Setting(100, 50, 300_000, 5), "large": Setting(400, 1000, 50_000, 2)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("triples", nargs="?", help="source, relation and target (default: generated)")
    parser.add_argument("--settings", nargs="+", choices=SETTINGS, default=list(SETTINGS))
    parser.add_argument("--max-edges", type=int, help="default: 300,000 for small, 50,000 for large")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--repeats", type=int, default=1)
    parser.add_argument("--sgemm", action="store_true", help="only print the sgemm rate")
    given = parser.parse_args()
    if given.sgemm:
        print(json.dumps({"flops": sgemm_rate(given.threads)}))
        return
    print(f"{cpu_name()}, {given.threads} threads; medians of {given.repeats}, run in turn")
    triples = numbered_triples(given.triples)
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "triples.tsv")
        for setting in map(SETTINGS.__getitem__, given.settings):
            np.savetxt(path, triples[: given.max_edges or setting.edges], "%d", "\t")
            race(setting, path, given.threads, given.repeats)


def numbered_triples(source: str | None) -> np.ndarray:
    """Shuffled, so that the first of them are a sample. The generated ones have FB15k-237's size and some skew."""
    random = np.random.default_rng(0)
    if source is None:
        return (random.random((272_000, 3)) ** 2 * [14_500, 237, 14_500]).astype(int)
    graph = nbgraph.read_graph(source, method="complex")
    if graph.relations is None:
        sys.exit(f"{source} has no relations.")
    return random.permutation(np.column_stack([graph.sources, graph.relations, graph.targets]))


def sgemm_rate(threads: int, size: int = 2048) -> float:
    left, right, product = np.random.default_rng(0).random((3, size, size), np.float32)
    with threadpool_limits(threads):
        return 2 * size**3 / min(timeit.repeat(lambda: np.matmul(left, right, out=product), number=1, repeat=8))


def race(setting: Setting, triples: Path, threads: int, repeats: int) -> None:
    ours = ["train", triples, "-o", triples.with_name("model"), "--force", "--threads", threads, "--no-paths"]
    ours += [
        "--method",
        "complex",
        "--loss",
        "softmax",
        "--n3",
        0,
        "--lr",
        0.1,
        "--no-self-negative",
        "--dim",
        setting.dim,
    ]
    ours += ["--batch-size", BATCH_SIZE, "--batch-negatives", BATCH_NEGATIVES, "--negatives", setting.uniform_negatives]
    theirs = {"workers": threads, "dimension": setting.dim, "batch_size": BATCH_SIZE}
    theirs |= {"num_batch_negs": BATCH_NEGATIVES, "num_uniform_negs": setting.uniform_negatives}
    run_nbgraph(*ours, "--epochs", 1)  # compiles
    rounds = []
    for _ in range(repeats):
        mine = run_nbgraph(*ours, "--epochs", setting.epochs)
        # In a process of its own, which has the peers' environment and so BLAS's fastest kernels.
        sgemm = last_json([sys.executable, __file__, "--sgemm", "--threads", threads])["flops"]
        peer = run_peer("pbg", triples=str(triples), settings=theirs)
        rounds.append((mine["samples"] / mine["seconds"]["train"], peer["edges"] / peer["seconds"], sgemm))
    ratios = [rate / peer_rate for rate, peer_rate, _ in rounds]
    rate, peer_rate, sgemm = map(median, zip(*rounds, strict=True))
    print(
        f"dim {setting.dim}, {BATCH_NEGATIVES} + {setting.uniform_negatives} negatives, {peer['edges']:,} edges: "
        f"nbgraph {rate:,.0f} edges/s, PyTorch-BigGraph {peer_rate:,.0f}: "
        f"{median(ratios):.1f}x ({min(ratios):.1f} to {max(ratios):.1f}); "
        f"{rate * setting.flops_an_edge / sgemm:.0%} of sgemm's {sgemm / 1e9:.0f} GFLOP/s"
    )


if __name__ == "__main__":
    main()
