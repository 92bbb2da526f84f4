"""The table and the chart of bench/race.py."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from operator import attrgetter
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

OURS, THEIRS = "#2b6cb8", "#777777"


class Lap(NamedTuple):
    graph: str
    tool: str
    version: str
    seconds: float  # of the whole process
    rate: str  # of the training alone: a number, and what it counts
    peak_bytes: int
    quality: float | None = None
    metric: str = ""
    few_labels: float | None = None  # Micro-F1 with 20 labels a class; `quality` has half of the nodes labelled


def write_report(laps: Sequence[Lap], machine: str, folder: Path) -> str:
    by_graph: dict[str, dict[str, list[Lap]]] = defaultdict(lambda: defaultdict(list))
    for lap in laps:
        by_graph[lap.graph][lap.tool].append(lap)
    raced = {graph: tools for graph, tools in by_graph.items() if next(iter(tools.values()))[0].metric}
    versions = ", ".join(dict.fromkeys(f"{lap.tool.split()[0]} {lap.version}" for lap in laps))
    lines = [
        "# The race",
        "",
        f"Written by `bench/race.py` on {machine}. Versions: {versions}.",
        "Each figure is the median of the runs, with their range. [Benchmarks](benchmarks.md#the-race) has the method.",
    ]
    if raced:
        _draw(raced, folder / "race.png")
        lines += ["", "![Quality against the seconds of the whole process](race.png)"]
    for graph, tools in raced.items():
        figures = {next(iter(tools.values()))[0].metric: "quality"}
        if all(lap.few_labels is not None for runs in tools.values() for lap in runs):
            figures = {"Micro-F1, half labelled": "quality", "20 labels a class": "few_labels"}
        heading = f"| | seconds | trained a second | peak MB | runs | {' | '.join(figures)} |"
        lines += ["", f"## {graph}", "", heading, "|---" * (5 + len(figures)) + "|"]
        for tool, runs in tools.items():
            cells = (f" {_spread(runs, attrgetter(field), '.3f')} |" for field in figures.values())
            lines.append(_row(tool, runs) + "".join(cells))
    if sized := [
        (f"{graph}: {tool}", runs) for graph in by_graph if graph not in raced for tool, runs in by_graph[graph].items()
    ]:
        lines += ["", "## By size", "", "| | seconds | trained a second | peak MB | runs |", "|---" * 5 + "|"]
        lines += [_row(*each) for each in sized]
    (folder / "race.md").write_text("\n".join(lines) + "\n", "utf-8")
    return "\n".join(lines)


def _row(title: str, runs: list[Lap]) -> str:
    rate = f"{_spread(runs, lambda lap: float(lap.rate.split()[0]) / 1e6, '.2f')} M {runs[0].rate.split()[1]}"
    peak = median(lap.peak_bytes for lap in runs) / 1e6
    seconds = _spread(runs, lambda lap: lap.seconds, ".2f" if runs[0].seconds < 10 else ".1f")
    return f"| {title} | {seconds} | {rate} | {peak:,.0f} | {len(runs)} |"


def _spread(runs: list[Lap], figure: Callable[[Lap], Any], form: str) -> str:
    values = list(map(figure, runs))
    middle, low, high = (format(pick(values), form) for pick in (median, min, max))
    return middle if low == high else f"{middle} ({low} to {high})"


def _draw(raced: dict[str, dict[str, list[Lap]]], path: Path) -> None:
    """Of the graph on which most tools ran."""
    graph, tools = max(raced.items(), key=lambda each: len(each[1]))
    axes = (figure := Figure((7.5, 4), layout="constrained")).subplots()
    places = [(median(lap.seconds for lap in runs), median(lap.quality for lap in runs)) for runs in tools.values()]
    height = max(y for _, y in places) - min(y for _, y in places)
    for (tool, runs), (x, y) in zip(tools.items(), places, strict=True):
        seconds, qualities = [lap.seconds for lap in runs], [lap.quality for lap in runs]
        colour = OURS if tool.startswith("nbgraph") else THEIRS
        spreads = [[x - min(seconds)], [max(seconds) - x]], [[y - min(qualities)], [max(qualities) - y]]
        axes.errorbar(x, y, xerr=spreads[0], yerr=spreads[1], fmt="o", color=colour)
        crowded = any(1.2 * x < other_x < 2 * x and abs(other_y - y) < height / 20 for other_x, other_y in places)
        end, gap, side = (min(seconds), -6, "right") if crowded else (max(seconds), 6, "left")
        axes.annotate(tool, (end, y), (gap, 0), textcoords="offset points", color=colour, ha=side, va="center", size=9)
    axes.set(xscale="log", xlabel="seconds from edge list to vectors", ylabel=f"{runs[0].metric} on {graph}")
    axes.xaxis.set(major_locator=LogLocator(subs=(1, 3)), major_formatter="{x:g}", minor_formatter=NullFormatter())
    axes.margins(x=0.22, y=0.12)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=110)
