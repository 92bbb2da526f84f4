"""Predicting links: each preset of lightgcn beside implicit's ALS, from an edge list to a stored model, and then the
default on other graphs. Seconds are those of a whole process, with kernels already compiled.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter
from peers import DATA, HERE, last_json, measured, nbgraph_command, python_of, run_nbgraph, run_peer, version_of

from nbgraph.system.machine import cpu_name

BIPARTITE, PLAIN = ("gowalla", "artists"), ("cora", "ppi", "polblogs", "yeast", "astro-ph")
PRESETS, ALS = ("fast", "default", "best"), "implicit's ALS"
Figures = dict[str, float]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--race", default="gowalla", choices=[*BIPARTITE, "none"], help="the graph to time on")
    parser.add_argument("--graphs", nargs="*", default=[*BIPARTITE, *PLAIN], help="those to judge the default on")
    parser.add_argument("--runs", type=int, default=3, help="of the race, each with another seed")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--chart", type=Path, default=HERE.parent / "docs" / "links.png")
    given = parser.parse_args()
    print(f"{cpu_name()}, {given.threads} threads; Recall@20 / NDCG@20")
    with tempfile.TemporaryDirectory() as scratch:
        train("artists", Path(scratch), 0, given.threads, "--epochs", 1)  # compiles the kernels
        if given.race != "none":
            race(given.race, Path(scratch), given.runs, given.threads, given.chart)
        print("\n| | popularity | counting paths | `--no-paths` | lightgcn | seconds |\n|---|---|---|---|---|---|")
        for graph in given.graphs:
            seconds, model = train(graph, Path(scratch), 0, given.threads), Path(scratch, "model")
            rules = run_nbgraph("eval", model, "--edges", edges(graph, "test"), "--no-paths", "--baselines")
            found = [*rules["baselines"].values(), rules, judged(graph, listed(model))]
            print(f"| {graph} | {' | '.join(map(text, found))} | {seconds:.1f} |", flush=True)


def race(graph: str, scratch: Path, runs: int, threads: int, chart: Path) -> None:
    laps: dict[str, list[Figures]] = defaultdict(list)
    for seed in range(runs):
        job = {"edges": str(edges(graph, "train")), "model": str(scratch / "als.npz"), "threads": threads, "seed": seed}
        seconds = measured([python_of("implicit"), HERE / "run_implicit.py", json.dumps(job)])[1]
        run_peer("implicit", **job, listed=str(scratch / "listed.tsv"))
        laps[ALS].append({"seconds": seconds, **judged(graph, scratch / "listed.tsv")})
        for preset in PRESETS:
            seconds = train(graph, scratch, seed, threads, "--preset", preset)
            laps[f"nbgraph {preset}"].append({"seconds": seconds, **judged(graph, listed(scratch / "model"))})
    middle = {
        tool: {name: statistics.median(lap[name] for lap in own) for name in own[0]} for tool, own in laps.items()
    }
    print(f"\n{graph}; implicit {version_of('implicit')}; medians of {runs} runs, and their range\n")
    print("| | seconds | over ALS's | Recall@20 | NDCG@20 |\n|---|---|---|---|---|")
    for tool, own in laps.items():
        cells = [spread([lap[name] for lap in own], digits) for name, digits in zip(own[0], (1, 4, 4), strict=True)]
        cells.insert(1, f"{middle[tool]['seconds'] / middle[ALS]['seconds']:.2f}")
        print(f"| {tool} | {' | '.join(cells)} |", flush=True)
    draw(middle, graph, threads, chart)


def edges(graph: str, part: str) -> Path:
    return DATA / "links" / graph / f"{part}.tsv.gz"


def train(graph: str, scratch: Path, seed: int, threads: int, *options: Any) -> float:
    kind = ["--bipartite"] if graph in BIPARTITE else ["--method", "lightgcn"]
    run = ["-o", scratch / "model", "--force", "--seed", seed, "--threads", threads, "--device", "cpu"]
    return measured(nbgraph_command("train", edges(graph, "train"), *kind, *run, *options))[1]


def listed(model: Path) -> Path:
    with (path := model.with_name("listed.tsv")).open("w") as file:
        subprocess.run(nbgraph_command("predict", model, "--all", "-k", "20")[:-1], stdout=file, check=True)
    return path


def judged(graph: str, predictions: Path) -> Figures:
    files = edges(graph, "train"), edges(graph, "test"), predictions
    return last_json(
        [sys.executable, DATA.parent / "tools" / "judge_top.py", *files, *["--both-ways"] * (graph in PLAIN)]
    )


def text(figures: Figures) -> str:
    return " / ".join(f"{figures[name]:.3f}".lstrip("0") for name in ("recall_at_20", "ndcg_at_20"))


def spread(values: list[float], digits: int) -> str:
    middle, low, high = (f"{pick(values):.{digits}f}".lstrip("0") for pick in (statistics.median, min, max))
    return f"{middle} ({low} to {high})" if len(values) > 1 else middle


def draw(points: dict[str, Figures], graph: str, threads: int, path: Path) -> None:
    axes = (figure := Figure((7.5, 3.6), layout="constrained")).subplots()
    for tool, point in points.items():
        place, colour = (point["seconds"], point["recall_at_20"]), "#666666" if tool == ALS else "#0b62a4"
        axes.plot(*place, "o", color=colour)
        axes.annotate(tool, place, (7, 0), textcoords="offset points", color=colour, va="center", size=9)
    axes.set(
        xscale="log", xlabel=f"seconds from edge list to model, on {threads} threads", ylabel=f"Recall@20 on {graph}"
    )
    axes.xaxis.set(major_locator=LogLocator(subs=(1, 2, 5)), major_formatter="{x:g}", minor_formatter=NullFormatter())
    axes.margins(x=0.22, y=0.15)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=110)


if __name__ == "__main__":
    main()
