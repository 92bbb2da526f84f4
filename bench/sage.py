"""Micro-F1 of sage beside untrained baselines, with and without as many random edges as real ones.

Each cell has the figure with half of the nodes labelled, and then that with 20 labels a class.
DATA holds cora/{edges,features,labels}.tsv.gz. The other graphs are generated: 12 communities, half of the edges
between them, and features that each tell little.
"""

import argparse
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse
from label_shares import micro_f1s

import nbgraph
from nbgraph.api.examples import planted_edges
from nbgraph.io.nodes.features import read_features
from nbgraph.io.nodes.labels import read_labels

DIM, NODES, COMMUNITIES = 128, 6000, 12


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, metavar="DATA")
    parser.add_argument("--graphs", nargs="+", default=["cora", "12 numbers", "2000 words"])
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--threads", type=int, default=1)
    given = parser.parse_args()
    print("| graph | random projection | SVD | untrained | uniform | pass |\n|---|---|---|---|---|---|")
    for name, clean, features, truth in graphs(given.data):
        for label, graph in [(name, clean), (f"{name}, noisy", with_noise(clean))] * (name in given.graphs):
            cells = [cell(graph, [vectors], truth) for vectors in baselines(graph, features)]
            for options in ({"epochs": 1, "lr": 1e-30}, {}, {"sampler": "pass"}):
                models = [
                    nbgraph.train(graph, features=(graph.names, features), seed=seed, threads=given.threads, **options)
                    for seed in range(given.seeds)
                ]
                scores = cell(graph, [model.vectors for model in models], truth)
                seconds = min(model.report["seconds"]["train"] for model in models)
                cells.append(scores + f" ({seconds:.1f} s)" * ("lr" not in options))
            print(f"| {label} | {' | '.join(cells)} |", flush=True)


def cell(graph: nbgraph.Graph, runs: list[np.ndarray], truth: np.ndarray) -> str:
    order = np.argsort(graph.names)  # the splits of `nbgraph eval`
    half, few = np.mean([micro_f1s(vectors[order], truth[order]) for vectors in runs], axis=0)
    return f"{half:.3f}, {few:.3f}"


def graphs(data: Path) -> Iterator[tuple[str, nbgraph.Graph, Any, np.ndarray]]:
    cora = nbgraph.read_graph(data / "cora" / "edges.tsv.gz")
    words = read_features(data / "cora" / "features.tsv.gz", cora.nodes).matrix
    yield (
        "cora",
        cora,
        scipy.sparse.csr_array(words[::-1]),
        read_labels(data / "cora" / "labels.tsv.gz", cora.nodes).truth,
    )
    random, homes = np.random.default_rng(0), np.arange(NODES) % COMMUNITIES
    graph = nbgraph.Graph.from_edges(*planted_edges(NODES, 4 * NODES, COMMUNITIES, outside=0.5, seed=0))
    truth = np.eye(COMMUNITIES, dtype=bool)[homes]
    yield (
        "12 numbers",
        graph,
        0.6 * random.normal(size=(COMMUNITIES, 12))[homes] + random.normal(size=(NODES, 12)),
        truth,
    )
    topics = 0.2 * random.dirichlet(np.full(2000, 0.1), COMMUNITIES) + 0.8 * random.dirichlet(np.full(2000, 0.5))
    yield "2000 words", graph, scipy.sparse.csr_array(random.multinomial(25, topics[homes])), truth


def with_noise(graph: nbgraph.Graph) -> nbgraph.Graph:
    sources, targets = np.random.default_rng(0).integers(graph.node_count, size=(2, graph.edge_count), dtype=np.int32)
    return replace(graph, sources=np.r_[graph.sources, sources], targets=np.r_[graph.targets, targets])


def baselines(graph: nbgraph.Graph, features: Any) -> Iterator[np.ndarray]:
    """The features averaged over two hops, and then cut to DIM at random or by their SVD."""
    shape = (graph.node_count,) * 2
    edges = scipy.sparse.coo_array((np.ones(graph.edge_count), (graph.sources, graph.targets)), shape)
    near = (edges + edges.T + scipy.sparse.eye_array(*shape)).sign()
    mean = scipy.sparse.diags_array(1 / near.sum(axis=1)) @ near
    mixed = mean @ (mean @ (features.toarray() if scipy.sparse.issparse(features) else features))
    mixed -= mixed.mean(axis=0)
    for axes in (
        np.random.default_rng(0).normal(size=(mixed.shape[1], DIM)),
        np.linalg.eigh(mixed.T @ mixed)[1][:, -DIM:],
    ):
        vectors = mixed @ axes
        yield vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


if __name__ == "__main__":
    main()
