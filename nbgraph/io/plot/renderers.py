"""Renders a `Scene`: as a picture with matplotlib, or as an interactive map in one web page with plotly.js."""

import json
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from nbgraph.errors import ESCAPES
from nbgraph.system.console import log

COLOURS = (
    *("#2b6cb8", "#f08a1c", "#2f9e55", "#d83a3a", "#8d5fc7", "#1fb5c9"),
    *("#e874b8", "#8a5a3c", "#b5b820", "#1b2f66", "#8fd694", "#7a1240"),
)
OTHER, UNLABELLED = -1, -2  # the groups with no colour of their own
_GREYS = {OTHER: ("other", "#a6a6a6"), UNLABELLED: ("no label", "#dcdcdc")}

_MOST_NAMED = 50  # more names than this would cover each other
_LONGEST_TEXT = 32
_CROWDED = 0.015  # points within this share of the picture's width have their names stacked
_STYLE = {
    "text.parse_math": False,  # `$` in a name is a dollar
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlelocation": "left",
    "axes.edgecolor": "#888888",
    "legend.frameon": False,
    "figure.constrained_layout.w_pad": 0.12,
    "figure.constrained_layout.h_pad": 0.1,
}
_FOLDER = Path(__file__).parent


@dataclass(frozen=True, eq=False)
class Scene:
    """Everything that a plot shows. Its points fall into groups, each with one colour and one legend entry."""

    title: str
    points: np.ndarray  # an (x, y) row each
    groups: np.ndarray  # for each point, an index into COLOURS and `legend`, or OTHER or UNLABELLED
    legend: list[str]  # empty if all points are alike
    names: list[str]
    details: list[str]  # each point's type and labels
    loss: np.ndarray  # the training loss, at even steps through the run
    epochs: float | None

    @property
    def present(self) -> list[int]:
        """The groups that have points, in the legend's order."""
        return sorted(np.unique(self.groups).tolist(), key=lambda group: (group < 0, abs(group)))

    def entry(self, group: int) -> tuple[str, str]:
        """Return a group's name and colour."""
        return _GREYS[group] if group < 0 else (self.legend[group] if self.legend else "", COLOURS[group])


def draw(scene: Scene, path: Path, kind: str) -> None:
    """Save a picture in the format `kind`, such as "png". Matplotlib's global settings are left as they were."""
    from matplotlib import style
    from matplotlib.figure import Figure

    with style.context(["default", _STYLE]), warnings.catch_warnings(record=True) as caught:
        warnings.filterwarnings("always", "Glyph")
        figure = Figure(figsize=(11 if len(scene.loss) else 8, 6), layout="constrained")
        if len(scene.loss):
            panels = figure.subplot_mosaic("PK;PL", width_ratios=[2, 1], height_ratios=[6, 5])
            _draw_loss(panels["L"], scene)
        else:
            panels = figure.subplot_mosaic("PK", width_ratios=[3, 1] if scene.legend else [1, 0.001])
        _draw_points(panels["P"], scene)
        _draw_legend(panels["K"], scene)
        figure.savefig(path, format=kind, dpi=120)
    if any("Glyph" in str(warning.message) for warning in caught):
        log.info("Matplotlib's font lacks some characters of the names or labels; they are drawn as boxes.")


def _draw_points(axes: Any, scene: Scene) -> None:
    order = np.argsort(np.minimum(scene.groups, 0), kind="stable")  # greys first, so that colours cover them
    size = np.clip(25_000 / len(order), 4, 60)
    colours = [scene.entry(group)[1] for group in scene.groups[order].tolist()]
    axes.scatter(*scene.points[order].T, s=size, c=colours, linewidths=0, alpha=0.85)
    near = _CROWDED * np.ptp(scene.points, axis=0).max()
    names = scene.names if len(order) <= _MOST_NAMED else []
    for number, (name, point) in enumerate(zip(names, scene.points, strict=False)):
        stacked = np.sum(np.abs(scene.points[:number] - point).max(axis=1) <= near)
        axes.annotate(_printable(name), point, xytext=(5, 4 - 10 * stacked), textcoords="offset points", fontsize=8)
    axes.set_title(scene.title)
    axes.set_aspect("equal", adjustable="datalim")
    axes.set_axis_off()  # only nearness means anything


def _draw_legend(axes: Any, scene: Scene) -> None:
    from matplotlib.lines import Line2D

    axes.set_axis_off()
    if not scene.legend:
        return
    entries = list(map(scene.entry, scene.present))
    markers = [Line2D([], [], marker="o", linestyle="", color=colour) for _, colour in entries]
    legend = axes.legend(markers, ["-"] * len(entries), loc="upper left", labelspacing=0.3, borderaxespad=0)
    for text, (name, _) in zip(legend.get_texts(), entries, strict=True):
        # Set afterwards, as some versions of matplotlib drop an entry that starts with `_`.
        text.set_text(_printable(name))


def _draw_loss(axes: Any, scene: Scene) -> None:
    span = scene.epochs or 100
    ends = np.linspace(0, span, len(scene.loss) + 1)[1:]
    axes.plot(ends, scene.loss, color=COLOURS[0], marker="o" if len(ends) < 20 else "", markersize=4, clip_on=False)
    axes.set(title="Training loss", xlabel="epoch" if scene.epochs else "% of the run", xlim=(0, span))
    axes.grid(axis="y", color="#e8e8e8")


def _printable(text: str) -> str:
    """Shorten a text, and replace the control characters that XML cannot hold."""
    text = text if len(text) <= _LONGEST_TEXT else text[: _LONGEST_TEXT - 1] + "…"
    return "".join(each if each.isprintable() else " " if each.isspace() else "\ufffd" for each in text)


def write_page(scene: Scene, path: Path) -> None:
    """Write the map as one HTML file, which holds its data and all its scripts."""
    from plotly.offline import get_plotlyjs

    groups = []
    for group in scene.present:
        members, (name, colour) = np.flatnonzero(scene.groups == group), scene.entry(group)
        x, y = scene.points[members].T.astype(float).round(4).tolist()
        names, details = ([texts[at].translate(ESCAPES) for at in members] for texts in (scene.names, scene.details))
        legend = {"name": name.translate(ESCAPES), "colour": colour, "isGrey": group < 0}
        groups.append({**legend, "x": x, "y": y, "names": names, "details": details})
    # With no `<`, nothing in a name can end the script that holds it.
    data = json.dumps({"title": scene.title, "groups": groups}, separators=(",", ":")).replace("<", r"\u003c")
    page, script = ((_FOLDER / name).read_text("utf-8") for name in ("page.html", "page.js"))
    scripts = "".join(f"<script>{text}</script>\n" for text in (get_plotlyjs(), f"const scene = {data};", script))
    path.write_text(page.replace("</body>", f"{scripts}</body>"), "utf-8")
