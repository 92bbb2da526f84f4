"""Batches a second of neighbour sampling beside DGL and pyg-lib, on a generated graph of Reddit's size.

Every sampler draws uniformly without replacement, and numbers the nodes afresh. DGL installs itself. pyg-lib is not
on PyPI: `micromamba create -p DIR -c conda-forge pyg-lib 'pytorch=*=cpu*' numpy`, then `--pyg DIR/bin/python`.
"""

import argparse
import json
import tempfile
import time
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
from peers import HERE, last_json, python_of

import nbgraph
from nbgraph.api.examples import planted_edges
from nbgraph.backends.cpu.adjacency import incoming_adjacency
from nbgraph.nodes import Names, Nodes
from nbgraph.system.machine import cpu_name


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=233_000)
    parser.add_argument("--edges", type=int, default=115_000_000, help="counting both directions, as for Reddit")
    parser.add_argument("--fanouts", type=int, nargs="+", default=[10, 10])
    parser.add_argument("--batch-size", type=int, default=512)
    parser.add_argument("--threads", type=int, default=2, help="for the peers; nbgraph samples a batch on one")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--pyg", help="a Python that has pyg-lib")
    given = parser.parse_args()
    graph = generated(given.nodes, given.edges // 2)
    order = np.random.default_rng(0).permutation(given.nodes)
    batches = order[: len(order) // given.batch_size * given.batch_size].reshape(-1, given.batch_size)
    pythons = {"dgl": python_of("dgl")} | ({"pyg": given.pyg} if given.pyg else {})
    runs: dict[str, list[dict[str, float]]] = {name: [] for name in ("nbgraph", *pythons)}
    with tempfile.TemporaryDirectory() as scratch:
        incoming, path = incoming_adjacency(graph), Path(scratch, "graph.npz")
        np.savez(path, offsets=incoming.offsets, neighbors=incoming.neighbors, batches=batches)
        print(f"{cpu_name()}; {given.nodes:,} nodes, {len(incoming.neighbors):,} distinct arcs, {len(batches)} batches")
        del incoming
        job = {"graph": str(path), "fanouts": given.fanouts, "threads": given.threads}
        for _ in range(given.repeats):
            runs["nbgraph"].append(ours(graph, batches, given.fanouts))
            for peer, python in pythons.items():
                runs[peer].append(last_json([python, HERE / "run_samplers.py", json.dumps(job | {"peer": peer})]))
    for name, each in runs.items():
        seconds, edges = (median(run[figure] for run in each) for figure in ("seconds", "edges"))
        ratios = [run["seconds"] / mine["seconds"] for run, mine in zip(each, runs["nbgraph"], strict=True)]
        lead = f"; nbgraph is {median(ratios):.1f}x ({min(ratios):.1f} to {max(ratios):.1f})" * (name != "nbgraph")
        print(f"{name}: {len(batches) / seconds:,.0f} batches/s, {edges / len(batches):,.0f} edges a batch{lead}")


def generated(nodes: int, edges: int) -> nbgraph.Graph:
    sources, targets = (end.astype(np.int32) for end in planted_edges(nodes, edges, 41, outside=0.25, seed=0))
    return nbgraph.Graph(Nodes(Names.from_strings(map(str, range(nodes)))), sources, targets)


def ours(graph: nbgraph.Graph, batches: np.ndarray, fanouts: list[int]) -> dict[str, Any]:
    nbgraph.sample_neighbors(graph, batches[0], fanouts)  # indexes and compiles
    start = time.perf_counter()
    edges = sum(len(block.neighbors) for batch in batches for block in nbgraph.sample_neighbors(graph, batch, fanouts))
    return {"seconds": time.perf_counter() - start, "edges": edges}


if __name__ == "__main__":
    main()
