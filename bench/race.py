"""The whole race: each peer, in an environment of its own, and nbgraph go in turn from the same edge list to stored
vectors of 128 floats, or 256 under nbgraph's best preset. Writes race.md and race.png.

A graph is an edge list, taken as undirected and unweighted, or a folder with edges.tsv.gz and labels.tsv.gz.
With labels, quality is Micro-F1, with half of the nodes labelled and with 20 labels a class; without, it is the AUC by
cosine of edges that were held out. Given no graph, one is generated.
"""

import argparse
import json
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from label_shares import micro_f1s
from peers import HERE, measured, nbgraph_command, python_of, version_of
from planted import Planted
from race_report import Lap, write_report

import nbgraph
from nbgraph.api.examples import planted_edges
from nbgraph.io.nodes.labels import read_labels
from nbgraph.metrics.holdout import Facts, split_edges
from nbgraph.system.machine import cpu_name

PRESETS = ("fast", "default", "best")
# By name: the environment, and the settings at which the peer does best.
PEERS: dict[str, tuple[str, dict[str, Any]]] = {
    "Cleora": ("cleora", {}),
    "gensim": ("gensim", {"count": 10}),
    "PecanPy": ("pecanpy", {"count": 10, "mode": "FirstOrderUnweighted", "p": 1, "q": 1}),
    "GRAPE": ("grape", {"count": 10}),
    "PyTorch-BigGraph": ("pbg", {}),
}


@dataclass
class Course:
    name: str
    edges: Path  # numbered, so that every tool reads it alike
    nodes: int
    labels: tuple[np.ndarray, np.ndarray] | None  # rows, and their labels
    held: tuple[np.ndarray, np.ndarray] | None

    def judged(self, lap: Lap, vectors: np.ndarray) -> Lap:
        if self.labels:
            half, few = micro_f1s(vectors[self.labels[0]], self.labels[1])
            return lap._replace(quality=half, few_labels=few, metric="Micro-F1")
        assert self.held
        unit, (sources, targets) = vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-20), self.held
        others = np.random.default_rng(0).integers(self.nodes, size=len(sources))
        leads = np.einsum("ij,ij->i", unit[sources], unit[targets] - unit[others])
        return lap._replace(quality=float(np.mean(1 + np.sign(leads)) / 2), metric="AUC")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("graphs", nargs="*", type=Path)
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=list(PEERS))
    parser.add_argument("--presets", nargs="*", choices=PRESETS, default=PRESETS)
    parser.add_argument("--sizes", nargs="*", type=int, default=[10**5, 10**6, 10**7], help="nodes, for nbgraph alone")
    parser.add_argument("--relation-column", help="of graphs that have one; relations are then ignored")
    parser.add_argument("--device", default="cpu", help="nbgraph's")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--out", type=Path, default=HERE.parent / "docs", help="a folder")
    parser.add_argument("--laps", type=Path, help="a file that collects runs, so that a race can be run in parts")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        laps = given.laps or Path(scratch, "laps.jsonl")
        for lap in run_all(given, Path(scratch)):
            print(lap, file=sys.stderr, flush=True)
            with laps.open("a") as file:
                print(json.dumps(lap._asdict()), file=file)
        machine = f"{cpu_name()}, {given.threads} threads" + f", nbgraph on {given.device}" * (given.device != "cpu")
        print(write_report([Lap(**json.loads(line)) for line in laps.read_text().splitlines()], machine, given.out))


def run_all(given: argparse.Namespace, scratch: Path) -> Iterator[Lap]:
    ours = ["-o", scratch / "model", "--force", "--device", given.device, "--threads", given.threads]
    ours += ["--method", "deepwalk"]  # also where no target is a source, which would otherwise get a recommender
    Planted(1000).write(scratch / "edges.tsv", 5000)
    measured(nbgraph_command("train", scratch / "edges.tsv", *ours, "--preset", "fast"))  # compiles
    for source in given.graphs or [None] * bool(given.peers or given.presets):
        course = lay_out(source, scratch / "edges.tsv", given.relation_column)
        for _ in range(given.repeats):
            for preset in given.presets:
                lap = run_ours(course.name, course.edges, preset, ours)
                model = nbgraph.load(scratch / "model")
                vectors = np.zeros((course.nodes, model.vectors.shape[1]), np.float32)
                vectors[list(map(int, model.names))] = model.vectors
                yield course.judged(lap, vectors)
            for peer in given.peers:
                yield run_theirs(course, peer, given.threads, scratch / "vectors.npy")
    for nodes in given.sizes:
        Planted(nodes).write(scratch / "edges.tsv", 5 * nodes)
        yield run_ours(f"{nodes:,} nodes, {5 * nodes:,} edges", scratch / "edges.tsv", "fast", ours)


def lay_out(source: Path | None, edges: Path, relation_column: str | None) -> Course:
    labels = held = None
    if source is None:
        graph = nbgraph.Graph.from_edges(*planted_edges(10_000, 60_000, 20, outside=0.6, seed=0))
        labels = np.arange(10_000), np.arange(10_000)[:, None] % 20 == np.arange(20)
    else:
        graph = nbgraph.read_graph(
            source / "edges.tsv.gz" if source.is_dir() else source, relation_column=relation_column
        )
        if (source / "labels.tsv.gz").exists():
            read = read_labels(source / "labels.tsv.gz", graph.nodes, None)
            order = np.argsort(graph.nodes.names.take(read.rows).tolist(), kind="stable")  # as `nbgraph eval` does
            labels = read.rows[order], read.truth[order]
        else:
            graph, test = split_edges(graph, 0.05, 0, Facts.of(graph, by_relation=False))
            held = test.sources, test.targets
    np.savetxt(edges, np.column_stack([graph.sources, graph.targets]), "%d", "\t")
    return Course(source.name if source else "generated", edges, graph.node_count, labels, held)


def run_ours(graph: str, edges: Path, preset: str, options: list[Any]) -> Lap:
    report, seconds, peak = measured(nbgraph_command("train", edges, "--preset", preset, *options))
    rate = f"{report['samples'] / report['seconds']['train']} steps"
    return Lap(graph, f"nbgraph {preset}", nbgraph.__version__, seconds, rate, peak)


def run_theirs(course: Course, peer: str, threads: int, out: Path) -> Lap:
    environment, settings = PEERS[peer]
    job = {"edges": str(course.edges), "nodes": course.nodes, "threads": threads, "out": str(out), **settings}
    report, seconds, peak = measured([python_of(environment), HERE / f"run_{environment}.py", json.dumps(job)])
    unit = "steps" if "steps" in report else "edges"
    lap = Lap(course.name, peer, version_of(environment), seconds, f"{report[unit] / report['seconds']} {unit}", peak)
    return course.judged(lap, np.load(out))


if __name__ == "__main__":
    main()
