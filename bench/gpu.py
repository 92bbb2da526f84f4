"""For whoever has a GPU: runs the CUDA tests on it, then compute-sanitizer, then times nbgraph beside PyG's Node2Vec
and a plain PyTorch ComplEx, and prints the table for docs/benchmarks.md. It needs no data, and this environment:

    pip install -e '.[dev,cuda13]' torch torch_geometric
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from peers import HERE, last_json

import nbgraph
from nbgraph.api.demo import planted_edges
from nbgraph.devices.gpus import list_gpus
from nbgraph.evaluation.classification import f1_scores

CHECKS = ["tests/cuda/test_cuda_faults.py", "-k", "each_check_passes"]  # these launch every kernel
COMMUNITIES = 50


class Scale(NamedTuple):
    nodes: int
    degree: int
    quality_nodes: int
    walks: dict[str, int]
    edges: dict[str, int]
    peer_seconds: float
    suite: list[str]
    sanitized: list[str]


FULL = Scale(1_000_000, 20, 50_000, {"dim": 128}, {"dim": 256, "negatives": 500}, 10, [], CHECKS)
ONE_TEST = ["tests/cpu/test_kernel_optimizers.py", "-k", "rows_are_set"]
TINY = Scale(200, 5, 200, {"dim": 8, "walks": 1, "walk_length": 8}, {"dim": 8, "negatives": 4}, 0, ONE_TEST, ONE_TEST)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--tiny", action="store_true", help="only show that every step runs")
    parser.add_argument("--peer-device", default="cuda", help="PyTorch's device")
    given = parser.parse_args()
    scale = TINY if given.tiny else FULL
    try:
        gpu = list_gpus()["cuda:0"]
    except nbgraph.NbgraphError as error:
        sys.exit(str(error))
    checks = dict(run_checks(scale))
    rows = [*walk_speed(scale, given.peer_device), *edge_speed(scale, given.peer_device), *quality(scale)]
    rows += link_speed(scale)
    print(f"\n{gpu}; nbgraph {nbgraph.__version__}; {scale.nodes:,} nodes, {scale.nodes * scale.degree:,} edges\n")
    print(*(f"- {name}: {outcome}" for name, outcome in checks.items()), sep="\n")
    print(
        "\n| | nbgraph on the GPU | beside | |\n|---|---|---|---|",
        *(f"| {' | '.join(row)} |" for row in rows),
        sep="\n",
    )
    sys.exit("failed" in checks.values())


def run_checks(scale: Scale) -> Iterator[tuple[str, str]]:
    def outcome(prefix: list[str], selection: list[str]) -> str:
        command = [*prefix, sys.executable, "-m", "pytest", "-q", "-m", "cuda", *selection]
        done = subprocess.run(command, cwd=HERE.parent, env=os.environ | {"NBGRAPH_GPU": "hardware"}, stdout=sys.stderr)
        return "failed" if done.returncode else "passed"

    yield "the CUDA tests", outcome([], scale.suite)
    sanitizer = shutil.which("compute-sanitizer")
    for tool in ("memcheck", "racecheck", "synccheck"):
        prefix = [str(sanitizer), "--tool", tool, "--error-exitcode", "1"]
        yield f"compute-sanitizer's {tool}", outcome(prefix, scale.sanitized) if sanitizer else "not run: not on PATH"


def walk_speed(scale: Scale, peer_device: str) -> Iterator[list[str]]:
    graph = nbgraph.Graph.from_edges(*planted_edges(scale.nodes, scale.nodes * scale.degree, COMMUNITIES, 0.3, 0))
    model = timed(graph, **scale.walks)
    length, distances = model.options["walk_length"], np.arange(1, 6)
    pairs_a_step = 2 * np.sum((1 - (distances - 1) / 5) * (1 - distances / length))  # a step draws its reach
    job = {"kind": "node2vec", "dim": scale.walks["dim"], "length": length}
    yield beside(
        "skip-gram pairs a second", rate(model) * pairs_a_step, "PyG's Node2Vec", peer(scale, peer_device, job)
    )


def edge_speed(scale: Scale, peer_device: str) -> Iterator[list[str]]:
    graph = clans(scale.nodes, scale.nodes * scale.degree)
    resident = rate(timed(graph, epochs=2, **scale.edges))
    job = {"kind": "complex", **scale.edges}
    yield beside("ComplEx edges a second", resident, "plain PyTorch", peer(scale, peer_device, job))
    swapping = rate(timed(graph, epochs=2, partitions=8, device_slots=4, **scale.edges))
    yield beside("the same, swapping 8 partitions through 4 slots", swapping, "resident", resident)


def link_speed(scale: Scale) -> Iterator[list[str]]:
    graph = nbgraph.Graph.from_edges(*planted_edges(scale.nodes, scale.nodes * scale.degree, COMMUNITIES, 0.3, 0))
    options = {"method": "lightgcn", "dim": scale.walks["dim"], "epochs": 1, "paths": False, "edge_dropout": 0}
    on_cpu = rate(nbgraph.train(graph, device="cpu", seed=0, **options))
    yield beside("lightgcn edges a second", rate(timed(graph, **options)), "the CPU", on_cpu)


def quality(scale: Scale) -> Iterator[list[str]]:
    nodes = scale.quality_nodes
    graph = nbgraph.Graph.from_edges(*planted_edges(nodes, 6 * nodes, COMMUNITIES, 0.6, 0))
    truth = np.arange(nodes)[:, None] % COMMUNITIES == np.arange(COMMUNITIES)
    models = (nbgraph.train(graph, device=device, seed=0, **scale.walks) for device in ("cuda", "cpu"))
    f1 = [f1_scores(model.vectors[:10_000], truth[:10_000])["micro_f1"] for model in models]
    options: dict[str, Any] = {**scale.edges, "dim": scale.walks["dim"], "epochs": 3, "holdout": 0.01, "seed": 0}
    mrr = [
        nbgraph.train(clans(nodes, 20 * nodes), device=device, **options).report["holdout"]["mrr"]
        for device in ("cuda", "cpu")
    ]
    for name, (on_gpu, on_cpu) in {"Micro-F1": f1, "MRR": mrr}.items():
        yield [f"{name}, {nodes:,} nodes", f"{on_gpu:.3f}", f"the CPU, {on_cpu:.3f}", f"{on_gpu - on_cpu:+.3f}"]


def clans(nodes: int, edges: int) -> nbgraph.Graph:
    """Twenty nodes make a clan, and each of ten relations leads from a clan to another."""
    random, count = np.random.default_rng(0), nodes // 20
    sources, relations = np.arange(edges) % nodes, random.integers(10, size=edges)
    targets = random.integers(20, size=edges) * count + (sources % count ^ relations) % count
    return nbgraph.Graph.from_edges(sources, targets, relations=relations)


def timed(graph: nbgraph.Graph, **options: Any) -> nbgraph.Model:
    return nbgraph.train(graph, device="cuda", seed=0, verbose=True, **options)


def rate(model: nbgraph.Model) -> float:
    """Compiling is timed apart from training."""
    return model.report["samples"] / model.report["seconds"]["train"]


def peer(scale: Scale, device: str, job: dict[str, Any]) -> float | None:
    job |= {"nodes": scale.nodes, "degree": scale.degree, "device": device, "seconds": scale.peer_seconds}
    try:
        return last_json([sys.executable, Path(HERE, "run_torch.py"), json.dumps(job)])["rate"]
    except SystemExit as error:  # the other figures are still worth having
        print(error, file=sys.stderr)
        return None


def beside(title: str, ours: float, name: str, theirs: float | None) -> list[str]:
    if theirs is None:
        return [title, f"{ours:,.0f}", f"{name} did not run", ""]
    return [title, f"{ours:,.0f}", f"{name}, {theirs:,.0f}", f"{ours / theirs:.2f}×"]


if __name__ == "__main__":
    main()
