"""Serving: `recommend` beside implicit's on gowalla, at 128 floats and k = 20, and the index beside the exact search.

The tools take turns. One user's time is the median of many; nbgraph's includes finding the name and naming the answers.
"""

import argparse
import statistics
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
from peers import DATA, run_peer, version_of

import nbgraph
from nbgraph.system.machine import cpu_name

K, ONE_AT_A_TIME, MOST_AT_ONCE = 20, 500, 30_000


def timed(model: nbgraph.Model, users: list[str], **options: Any) -> tuple[dict[str, float], np.ndarray]:
    """Return the seconds for one user and for all, and the latter's answers."""
    laps = []
    for asked in (*users[:ONE_AT_A_TIME], users):
        start = time.perf_counter()
        rows = model.recommend(asked, K, **options).rows
        laps.append(time.perf_counter() - start)
    return {"one": statistics.median(laps[:-1]), "all": laps[-1]}, rows


def cells(laps: list[dict[str, float]], peer: list[dict[str, float]]) -> str:
    found = []
    for name, scale, unit in ("one", 1000, "ms"), ("all", 1, "s"):
        ratios = [theirs[name] / own[name] for own, theirs in zip(laps, peer, strict=True)]
        found.append(f"{scale * statistics.median(lap[name] for lap in laps):.2f} {unit}")
        found.append(f"{statistics.median(ratios):.1f}× ({min(ratios):.1f} to {max(ratios):.1f})" * (laps is not peer))
    return " | ".join(found)


def users_of(model: nbgraph.Model) -> list[str]:
    return [name for kind, name in model if kind == model.types[0]][:MOST_AT_ONCE]


def beside_implicit(model: nbgraph.Model, edges: Path, scratch: Path, given: argparse.Namespace) -> None:
    job = {"edges": str(edges), "model": str(scratch / "als.npz"), "threads": given.threads, "seed": 0}
    run_peer("implicit", **job)
    peer, vectors, paths = [], [], []
    for _ in range(given.runs):
        peer.append(run_peer("implicit", **job, users=ONE_AT_A_TIME))
        vectors.append(timed(model, users_of(model), paths=False, threads=given.threads)[0])
        paths.append(timed(model, users_of(model), threads=given.threads)[0])
    print("\n| | one user | lead | all users | lead |\n|---|---|---|---|---|")
    for name, laps in (f"implicit {version_of('implicit')}", peer), ("vectors alone", vectors), ("with paths", paths):
        print(f"| {name} | {cells(laps, peer)} |", flush=True)


def beside_exact(name: str, model: nbgraph.Model, given: argparse.Namespace) -> None:
    start, options = time.perf_counter(), {"paths": False, "threads": given.threads}
    model.index(threads=given.threads)
    seconds, users, exact, approximate = time.perf_counter() - start, users_of(model), [], []
    for _ in range(given.runs):
        (slow, best), (quick, found) = (timed(model, users, approximate=each, **options) for each in (False, True))
        exact.append(slow)
        approximate.append(quick)
    share = (best[:, :, None] == found[:, None]).any(axis=2).mean()
    print(f"| {name} | {seconds:.0f} s | {cells(approximate, exact)} | {share:.1%} |", flush=True)


def shop(items: int, threads: int) -> nbgraph.Model:
    """Train on a generated shop: items lie along a ring of tastes, and a user buys mostly near two places on it."""
    random, users = np.random.default_rng(0), items // 10
    buyers = random.integers(users, size=8 * items)
    places = random.integers(items, size=(users, 2))[buyers, random.integers(2, size=len(buyers))]
    bought = (places + 100 * random.standard_cauchy(len(buyers)).clip(-items, items)).astype(int) % items
    graph = nbgraph.Graph.from_edges(buyers, bought, bipartite=True)
    return nbgraph.train(graph, preset="fast", dim=128, paths=False, seed=0, threads=threads, device="cpu")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", type=Path, help="one that was trained on gowalla, to save training it")
    parser.add_argument("--items", type=int, default=1_000_000, help="in the generated shop; 0 leaves it out")
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--threads", type=int, default=2)
    given, edges = parser.parse_args(), DATA / "links" / "gowalla" / "train.tsv.gz"
    print(f"{cpu_name()}, {given.threads} threads; medians of {given.runs} runs, and their range")
    options = {"bipartite": True, "seed": 0, "threads": given.threads, "device": "cpu"}
    model = nbgraph.load(given.model) if given.model else nbgraph.train(edges, **options)
    with tempfile.TemporaryDirectory() as scratch:
        beside_implicit(model, edges, Path(scratch), given)
    print("\n| | to make | one user | lead | all users | lead | found |\n|---|---|---|---|---|---|---|")
    beside_exact("gowalla", model, given)
    if given.items:
        beside_exact(f"{given.items:,} items", shop(given.items, given.threads), given)


if __name__ == "__main__":
    main()
