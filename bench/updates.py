"""Visitors and updates beside training on everything: Recall@20 as a share of the whole model's, and time.

An older model lacks a twentieth of the sources, the newcomers, and half the edges of another twentieth, the regulars.
The newcomers are answered from their histories; then `update` takes in all that was withheld.
"""

import argparse
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from peers import DATA

import nbgraph

BIPARTITE, PLAIN = ("gowalla", "artists"), ("astro-ph", "ppi")
K, SHARE = 20, 0.05


class Split(NamedTuple):
    old: nbgraph.Graph
    today: nbgraph.Graph
    whole: nbgraph.Graph
    newcomers: list[str]
    regulars: list[str]
    histories: list[list[str]]
    truths: dict[str, set[str]]


def split(name: str, held_out: bool, seed: int) -> Split:
    random, is_plain = np.random.default_rng(seed), name not in BIPARTITE
    train, test = (
        pd.read_csv(DATA / "links" / name / f"{part}.tsv.gz", sep="\t", header=None, dtype=str)
        for part in ("train", "test")
    )
    if held_out:
        is_test = random.random(len(train)) < 0.15
        train, test = train[~is_test], train[is_test]

    def by_source(edges: pd.DataFrame) -> dict[str, set[str]]:
        edges = pd.concat([edges, edges.rename(columns={0: 1, 1: 0})]) if is_plain else edges
        return edges.groupby(0)[1].agg(set).to_dict()

    def touching(names: list[str]) -> np.ndarray:
        return (train[0].isin(names) | train[1].isin(names) & is_plain).to_numpy()

    def graph(edges: pd.DataFrame) -> nbgraph.Graph:
        return nbgraph.Graph.from_edges(edges[0], edges[1], bipartite=not is_plain)

    known, truths = by_source(train), by_source(test)
    chosen = random.permutation(sorted(known))[: 2 * int(SHARE * len(known))]
    newcomers, regulars = (each.tolist() for each in np.split(chosen, 2))
    is_new = touching(newcomers) | touching(regulars) & (random.random(len(train)) < 0.5)
    newcomers, regulars = ([each for each in some if each in truths] for some in (newcomers, regulars))
    graphs = graph(train[~is_new]), graph(train[is_new]), graph(train)
    return Split(*graphs, newcomers, regulars, [sorted(known[each]) for each in newcomers], truths)


def recall(edges: Split, sources: list[str], names: np.ndarray) -> float:
    truths = [edges.truths[source] for source in sources]
    return float(np.mean([len(own & set(row)) / len(own) for own, row in zip(truths, names, strict=True)]))


def timed(work: Callable[[], Any]) -> tuple[Any, float]:
    start = time.perf_counter()
    return work(), time.perf_counter() - start


def shares(edges: Split, whole: nbgraph.Model, old: nbgraph.Model, updated: nbgraph.Model, paths: bool) -> list[float]:
    """Return the whole model's recall for newcomers; then as shares, the histories' and the update's."""

    def of(model: nbgraph.Model, sources: list[str]) -> float:
        return recall(edges, sources, model.recommend(sources, K, paths=paths).names)

    best = of(whole, edges.newcomers)
    visitors = old.recommend(histories=edges.histories, k=K, paths=paths, unknown="empty")
    newcomers = recall(edges, edges.newcomers, visitors.names) / best, of(updated, edges.newcomers) / best
    return [best, *newcomers, of(updated, edges.regulars) / of(whole, edges.regulars)]


def compare(name: str, method: str, given: argparse.Namespace) -> None:
    figures: dict[bool, list[list[float]]] = {paths: [] for paths in (True, False)[: 1 + (method == "lightgcn")]}
    for seed in range(given.runs):
        edges = split(name, given.held_out, seed)
        options = {"method": method, "seed": seed, "threads": given.threads, "device": "cpu"}
        old = nbgraph.train(edges.old, **options)
        whole, training = timed(lambda: nbgraph.train(edges.whole, **options))  # noqa: B023
        updated, updating = timed(lambda: old.update(edges.today, threads=given.threads))  # noqa: B023
        for paths, own in figures.items():
            own.append([*shares(edges, whole, old, updated, paths), updating / training])
    for paths, own in figures.items():
        best, *rest = np.mean(own, axis=0)
        cells = [name, f"`{method if paths else '--no-paths'}`", f"{best:.3f}"[1:], *(f"{each:.0%}" for each in rest)]
        print(f"| {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--graphs", nargs="+", default=[*BIPARTITE, *PLAIN])
    parser.add_argument("--methods", nargs="+", default=["lightgcn"])
    parser.add_argument("--held-out", action="store_true", help="judge on a part of the training file")
    parser.add_argument("--runs", type=int, default=3, help="each with other sources withheld; the means are shown")
    parser.add_argument("--threads", type=int, default=2)
    given = parser.parse_args()
    print("| | | trained | histories | update: newcomers | regulars | time |\n|---|---|---|---|---|---|---|")
    for name in given.graphs:
        for method in given.methods:
            compare(name, method, given)


if __name__ == "__main__":
    main()
