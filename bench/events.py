"""Predicting what comes next, on logs of events. Further options are passed on to `nbgraph train`.

A log's folder holds train.tsv.gz and test.tsv.gz, each with a header and a source, a target and a time a line. With no
folder it generates a log, and reports the time and the peak memory of training on it. --sasrec races RecTools' SASRec
on the same events, where the times must be numbers.
"""

import argparse
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from peers import last_json, measured, nbgraph_command, run_nbgraph, run_peer

import nbgraph
from nbgraph.system.machine import usable_cores

USERS = 200  # that are asked about one at a time


def milliseconds(folder: Path) -> float:
    """Return the median time of one recommendation."""
    model, times = nbgraph.load(folder), []
    for source in model.graph.sources[:: model.graph.edge_count // USERS].tolist():
        key, start = model.graph.nodes.key(source), time.perf_counter()
        model.recommend(key)
        times.append(time.perf_counter() - start)
    return 1000 * float(np.median(times))


def judge(folder: Path, scratch: Path, options: list[str], horizon: list[str]) -> None:
    for name, more in ("no times", ["--time-column", "none"]), ("times", horizon):
        train = "train", folder / "train.tsv.gz", "-o", scratch, "--force", "--method", "lightgcn", *options, *more
        _, seconds, _ = measured(nbgraph_command(*train))
        print(f"{folder.name}, {name}: train {seconds:.1f} s, one recommendation {milliseconds(scratch):.2f} ms")
    for repeats in [], ["--repeats"]:
        found = run_nbgraph("eval", scratch, "--edges", folder / "test.tsv.gz", "-k", 10, "--baselines", *repeats)
        rules = ", ".join(f"{name} {own['ndcg_at_10']:.4f}" for name, own in found["baselines"].items())
        print(f"  NDCG@10 {' '.join(repeats)} {found['ndcg_at_10']:.4f}; {rules}", flush=True)


def race(folder: Path, scratch: Path, minutes: float) -> None:
    job = {"events": str(folder / "train.tsv.gz"), "listed": str(scratch / "listed.tsv"), "threads": usable_cores()}
    report = run_peer("sasrec", minutes=minutes, **job)
    found = last_json([sys.executable, folder.parents[2] / "tools" / "judge_events.py", folder, job["listed"]])
    print(f"SASRec: {report['epochs']} epochs in {report['seconds']:.0f} s; NDCG@10 {found['ndcg_at_10']:.4f}")


def generated(events: int, scratch: Path, options: list[str]) -> None:
    """Each user takes items from a stretch of the catalogue that drifts with time."""
    random, items = np.random.default_rng(0), events // 200
    users, times = random.integers(events // 50, size=events), np.arange(events)
    chosen = (users * 7919 + 20 * times // events + random.geometric(0.1, events)) % items
    np.savez(scratch / "log.npz", user=users, item=chosen, time=times)
    train = "train", scratch / "log.npz", "--bipartite", "-o", scratch / "model", *options
    report, seconds, peak = measured(nbgraph_command(*train))
    print(f"{events:,} events: {seconds:.0f} s, the ranker {report['seconds']['ranker']:.0f} s; {peak / 1e6:,.0f} MB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("folder", nargs="?", type=Path)
    parser.add_argument("--horizon")
    parser.add_argument("--events", type=int, default=10_000_000, help="to generate")
    parser.add_argument("--sasrec", type=float, metavar="MINUTES", help="to train the peer for, in place of nbgraph")
    given, options = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as scratch:
        if given.sasrec:
            race(given.folder, Path(scratch), given.sasrec)
        elif given.folder:
            judge(given.folder, Path(scratch), options, ["--horizon", given.horizon] if given.horizon else [])
        else:
            generated(given.events, Path(scratch), options)


if __name__ == "__main__":
    main()
