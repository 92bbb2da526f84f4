"""Two one-thread workers beside one, in a process and on a local Dask cluster: the time of the training phase."""

import argparse
import tempfile
from pathlib import Path
from statistics import median

import numpy as np
from peers import run_nbgraph

from nbgraph.api.examples import planted_edges
from nbgraph.system.machine import cpu_name

PLACES = {"in a process": [], "on Dask": ["--cluster", "local"]}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, epilog="Other options go to `nbgraph train`.", allow_abbrev=False
    )
    parser.add_argument("--edges", help="an edge list (default: 200,000 nodes and 2 million edges, with relations)")
    parser.add_argument("--repeats", type=int, default=3)
    given, options = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as scratch:
        edges = given.edges or Path(scratch, "edges.tsv")
        if not given.edges:
            sources, targets = planted_edges(200_000, 2_000_000, 100, outside=0.3, seed=0)
            np.savetxt(edges, np.column_stack([sources, (sources + targets) % 20, targets]), "%d\tr%d\t%d")
        train = ["train", edges, "-o", Path(scratch, "model"), "--force", "--device", "cpu", "--threads", 1]
        if not given.edges:  # its first sources count up, as a row number would
            train += ["--source-column", 1, "--relation-column", 2, "--target-column", 3]
        train += [
            "--partitions",
            8,
            *(options or ["--method", "complex", "--preset", "fast", "--epochs", 1, "--no-paths"]),
        ]
        print(f"{cpu_name()}; medians of {given.repeats}, run in turn")
        for place, flags in PLACES.items():
            pairs = [
                [run_nbgraph(*train, *flags, "--trainers", count) for count in (1, 2)] for _ in range(given.repeats)
            ]
            seconds = [[report["seconds"]["train"] for report in pair] for pair in pairs]
            ratios, (one, two) = [one / two for one, two in seconds], np.median(seconds, axis=0)
            report = pairs[-1][1]
            print(
                f"{place}: one {one:.1f} s, two {two:.1f} s: {median(ratios):.2f}x "
                f"({min(ratios):.2f} to {max(ratios):.2f}); "
                f"{report['swaps']} swaps, {report['bytes_moved'] / 1e6:,.0f} MB moved",
                flush=True,
            )


if __name__ == "__main__":
    main()
