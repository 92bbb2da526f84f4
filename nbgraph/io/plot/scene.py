"""`nbgraph plot`: samples a model's nodes, lays them out in the plane, and draws them as a picture or as a web page.

The layout keeps near neighbours near. Its objective is that of LargeVis and UMAP: neighbours attract and random pairs
repel, under the kernel 1 / (1 + d²). It holds points as complex numbers, which halves the indexing.
"""

import json
import os
import re
import unicodedata
import warnings
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from nbgraph.errors import ESCAPES, InputError, OptionError, require
from nbgraph.io.nodes.labels import Labels, read_labels
from nbgraph.model import Embedding
from nbgraph.nodes import Nodes
from nbgraph.system.blocks import gather
from nbgraph.system.budget import check_resident
from nbgraph.system.console import log
from nbgraph.system.files import atomic_files

COLOURS = (
    *("#2b6cb8", "#f08a1c", "#2f9e55", "#d83a3a", "#8d5fc7", "#1fb5c9"),
    *("#e874b8", "#8a5a3c", "#b5b820", "#1b2f66", "#8fd694", "#7a1240"),
)
OTHER, UNLABELLED = -1, -2  # the groups with no colour of their own
_GREYS = {OTHER: ("other", "#a6a6a6"), UNLABELLED: ("no label", "#dcdcdc")}

_MOST_NAMED = 50  # more names than this would cover each other
_LONGEST_TEXT = 32  # grapheme clusters
_LINE, _GAP = 11, 6  # in points: the height of a name, and its distance from its node's centre
# What continues a grapheme cluster, besides marks: joiners, skin tones, a flag's tags, the later parts of a Hangul
# syllable, and a few Thai, Lao and Japanese signs.
_CONTINUES = re.compile(
    r"[\u200c\u200d\U0001f3fb-\U0001f3ff\U000e0020-\U000e007f\u1160-\u11ff\u0e33\u0eb3\uff9e\uff9f]"
)
_FLAG = re.compile(r"[\U0001f1e6-\U0001f1ff]{2}")
_VIRAMA = 9  # the combining class of the signs that join the consonants of Indic scripts
_UNDRAWN = {code: " " if chr(code).isspace() else "\ufffd" for code in (*ESCAPES, 0xFFFE, 0xFFFF)}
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

MOST_POINTS, MOST_POINTS_ON_A_MAP = 10_000, 100_000
_SUFFIXES = (".png", ".jpg", ".jpeg", ".svg", ".pdf", ".html")
_POINT_BYTES = 1500  # of memory for each point's neighbours, name and part of the page

_NEIGHBOURS = 30
_MOVES = 15_000_000  # points times steps of gradient descent, within these bounds on the steps:
_FEWEST_STEPS, _MOST_STEPS = 500, 1500
_NEGATIVES = 8
_BLOCK_ROWS, _GROUP = 128, 16  # rows searched at once, and candidates in a group; see `nearest_rows`
_PRODUCTS = 6e11  # multiplications for finding neighbours; above that, only the principal components are compared


@dataclass(frozen=True, eq=False)
class Scene:
    """Everything that a plot shows. Its points fall into groups, each with one colour and one legend entry."""

    title: str
    points: np.ndarray  # an (x, y) row each
    groups: np.ndarray  # for each point, an index into COLOURS and `legend`, or OTHER or UNLABELLED
    legend: list[str]  # empty if all points are alike
    nodes: Nodes  # one for each point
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
        if len(scene.points) <= _MOST_NAMED:
            _draw_names(panels["P"], scene)
        figure.savefig(path, format=kind, dpi=120)
    if any("Glyph" in str(warning.message) for warning in caught):
        log.info("Matplotlib's font lacks some characters of the names or labels; they are drawn as boxes.")


def _draw_points(axes: Any, scene: Scene) -> None:
    order = np.argsort(np.minimum(scene.groups, 0), kind="stable")  # greys first, so that colours cover them
    size = np.clip(25_000 / len(order), 4, 60)
    colours = [scene.entry(group)[1] for group in scene.groups[order].tolist()]
    axes.scatter(*scene.points[order].T, s=size, c=colours, linewidths=0, alpha=0.85)
    axes.set_title(scene.title)
    axes.set_aspect("equal", adjustable="datalim")
    axes.set_axis_off()  # only nearness means anything


def _draw_names(axes: Any, scene: Scene) -> None:
    """Write each name in the nearest free place to the right or left of its node, with a line to it if that is far."""
    from matplotlib.transforms import Bbox

    axes.figure.draw_without_rendering()  # which settles where the nodes are
    axes.figure.set_layout_engine("none")
    to_points = 72 / axes.figure.dpi
    frame, centres = Bbox(axes.bbox.get_points() * to_points), axes.transData.transform(scene.points) * to_points
    taken = [Bbox([centre - _GAP / 2, centre + _GAP / 2]) for centre in centres]
    rises = [_LINE * row for row in sorted(range(-_MOST_NAMED, _MOST_NAMED), key=abs)]
    for row, (point, (x, y)) in enumerate(zip(scene.points, centres, strict=True)):
        name = _printable(scene.nodes.spelt(row))
        text = axes.annotate(name, point, (0, 0), textcoords="offset points", fontsize=8, va="center")
        width = text.get_window_extent().width * to_points
        for rise, shift in product(rises, (_GAP, -_GAP - width)):
            box = Bbox.from_bounds(x + shift, y + rise - _LINE / 2, width, _LINE)
            if frame.contains(*box.min) and frame.contains(*box.max) and not box.count_overlaps(taken):
                break
        else:
            text.remove()
            continue
        text.xyann = shift, rise
        taken.append(box)
        if rise:
            line = {"arrowstyle": "-", "color": "#aaaaaa", "linewidth": 0.5, "shrinkA": 0}
            axes.annotate("", point, (np.sign(shift) * _GAP, rise), textcoords="offset points", arrowprops=line)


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
    clusters = _graphemes(text.translate(_UNDRAWN))
    return "".join(clusters if len(clusters) <= _LONGEST_TEXT else [*clusters[: _LONGEST_TEXT - 1], "…"])


def _graphemes(text: str) -> list[str]:
    """Cut a text into what a reader sees as characters, such as a letter with its accents, or an emoji of many parts.

    These are the main rules of Unicode's grapheme clusters, which the standard library lacks.
    """
    clusters = list(text[:1])
    for each in text[1:]:
        last = clusters[-1]
        is_awaited = last[-1] == "\u200d" or unicodedata.combining(last[-1]) == _VIRAMA or _FLAG.fullmatch(last + each)
        if is_awaited or unicodedata.category(each).startswith("M") or _CONTINUES.match(each):
            clusters[-1] += each
        else:
            clusters.append(each)
    return clusters


def write_page(scene: Scene, path: Path) -> None:
    """Write the map as one HTML file, which holds its data and all its scripts."""
    from plotly.offline import get_plotlyjs

    groups = []
    for group in scene.present:
        members, (name, colour) = np.flatnonzero(scene.groups == group), scene.entry(group)
        x, y = scene.points[members].T.astype(float).round(4).tolist()
        texts = {"ids": scene.nodes.names.some(members), "displayNames": scene.nodes.shown(members).tolist()}
        texts["details"] = [scene.details[at] for at in members]
        texts = {key: [text.translate(ESCAPES) for text in own] for key, own in texts.items()}
        legend = {"name": name.translate(ESCAPES), "colour": colour, "isGrey": group < 0}
        groups.append({**legend, "x": x, "y": y, **texts})
    # With no `<`, nothing in a name can end the script that holds it.
    data = json.dumps({"title": scene.title, "groups": groups}, separators=(",", ":")).replace("<", r"\u003c")
    page, script = ((_FOLDER / name).read_text("utf-8") for name in ("page.html", "page.js"))
    scripts = "".join(f"<script>{text}</script>\n" for text in (get_plotlyjs(), f"const scene = {data};", script))
    path.write_text(page.replace("</body>", f"{scripts}</body>"), "utf-8")


def plot(
    embedding: Embedding,
    path: str | os.PathLike[str],
    *,
    labels: str | os.PathLike[str] | None = None,
    type: str | None = None,
    force: bool = False,
    **columns: str | None,
) -> dict[str, Any]:
    """Draw the vectors, or those of one `type`, coloured by the file `labels` or else by type.

    A picture also shows the training loss. A path that ends in `.html` gives an interactive map.
    Returns the `file` written, how many `nodes` there are, and how many were `drawn`.
    """
    path = Path(path)
    if path.suffix.lower() not in _SUFFIXES:
        raise OptionError(f"Cannot tell a kind of picture from the name {path}. End it in {', '.join(_SUFFIXES)}.")
    is_map = path.suffix.lower() == ".html"
    library, most = ("plotly", MOST_POINTS_ON_A_MAP) if is_map else ("matplotlib", MOST_POINTS)
    require(library, library, "Drawing a map" if is_map else "Drawing a picture")
    if labels is None and any(columns.values()):
        raise OptionError("--id-column and --label-column apply only with --labels. Leave them out.")
    with atomic_files(path, force=force) as (draft,):
        nodes, dim = embedding.graph.nodes, embedding.vectors.shape[1]
        count = min(len(nodes), most)
        drawn_bytes = 24 * (count + dim) * dim + _POINT_BYTES * count  # with their copies and principal axes
        check_resident({"the vectors to draw": drawn_bytes, "lists of the nodes": 32 * len(nodes)})
        candidates = np.arange(len(nodes)) if type is None else nodes.rows_of_type(type)
        known = None
        if labels is not None:
            known = read_labels(labels, nodes, type, columns.get("id_column"), columns.get("label_column"))
        scene = _scene(embedding, candidates, known, most)
        if is_map:
            write_page(scene, draft)
        else:
            draw(scene, draft, path.suffix[1:].lower())
    return {"file": str(path), "nodes": len(candidates), "drawn": len(scene.points)}


def _scene(embedding: Embedding, candidates: np.ndarray, labels: Labels | None, most: int) -> Scene:
    nodes, random = embedding.graph.nodes, np.random.default_rng(0)
    groups, legend = _groups_by_type(nodes) if labels is None else _groups_by_label(labels, len(nodes))
    rows = _sample(candidates, groups, most, random)
    vectors = gather(embedding.vectors, rows)
    if not len(rows) or not np.isfinite(vectors).all():
        raise InputError("There is nothing to draw: the vectors are missing or not finite. Train the model again.")
    count = f"{len(rows):,}" if len(rows) == len(candidates) else f"{len(rows):,} of {len(candidates):,}"
    return Scene(
        title=f"{count} nodes, from {vectors.shape[1]:,} dimensions",
        points=layout(vectors, random),
        groups=groups[rows],
        legend=legend,
        nodes=nodes.take(rows),
        details=_details(nodes, rows, labels),
        loss=np.array(embedding.report.get("loss") or [], float),
        epochs=len(embedding.report.get("by_epoch", ())) or embedding.options.get("epochs"),  # it may stop early
    )


def _sample(candidates: np.ndarray, groups: np.ndarray, most: int, random: np.random.Generator) -> np.ndarray:
    """Choose up to `most` of the candidate rows, labelled ones first: in a big graph they may be few."""
    labelled = groups[candidates] != UNLABELLED
    rows = candidates[:0]
    for pool in (candidates[labelled], candidates[~labelled]):
        rows = np.append(rows, random.choice(pool, min(len(pool), most - len(rows)), replace=False))
    return rows


def _details(nodes: Nodes, rows: np.ndarray, labels: Labels | None) -> list[str]:
    """Return each row's type and labels, as one text."""
    words = {row: [] if nodes.type_ids is None else [nodes.type_names[nodes.type_ids[row]]] for row in rows.tolist()}
    if labels is not None:
        drawn = np.isin(labels.rows, rows)
        for row, truth in zip(labels.rows[drawn].tolist(), labels.truth[drawn], strict=True):
            words[row] += [labels.label_names[column] for column in np.flatnonzero(truth)]
    return list(map(", ".join, words.values()))


def _groups_by_label(labels: Labels, node_count: int) -> tuple[np.ndarray, list[str]]:
    """Return each node's colour group, and the legend. The commonest labels get colours; a node takes its rarest."""
    sizes = labels.truth.sum(axis=0)
    commonest = np.argsort(-sizes, kind="stable")[: len(COLOURS)]
    shown = sorted(commonest.tolist(), key=lambda column: _numeric_order(labels.label_names[column]))
    groups = np.full(node_count, UNLABELLED, np.int8)
    groups[labels.rows] = OTHER
    for column in commonest.tolist():
        groups[labels.rows[labels.truth[:, column]]] = shown.index(column)
    return groups, [labels.label_names[column] for column in shown]


def _groups_by_type(nodes: Nodes) -> tuple[np.ndarray, list[str]]:
    if nodes.type_ids is None:
        return np.zeros(len(nodes), np.int8), []
    return np.where(nodes.type_ids < len(COLOURS), nodes.type_ids, OTHER), list(nodes.type_names[: len(COLOURS)])


def _numeric_order(label: str) -> tuple[float, str]:
    return len(label) if label.isdecimal() else np.inf, label


def layout(vectors: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Return an (x, y) row for each vector. Finding the neighbours takes time quadratic in their number."""
    directions = _directions(vectors)
    axes = np.linalg.eigh(directions.T @ directions).eigenvectors[:, ::-1]
    points = _initial_points(directions @ axes[:, :2], random)
    if (kept := int(_PRODUCTS / len(points) ** 2)) < len(axes):
        directions = _directions(directions @ axes[:, :kept])
    neighbour_count = min(_NEIGHBOURS, len(points) // 5)  # more would reach across a small graph's clusters
    if neighbour_count > 2:
        _descend(points, nearest_rows(directions, neighbour_count), random)
    return np.column_stack([points.real, points.imag])


def _directions(vectors: np.ndarray) -> np.ndarray:
    centred = vectors - vectors.mean(axis=0, dtype=np.float64)
    lengths = np.linalg.norm(centred, axis=1, keepdims=True)
    return (centred / np.where(lengths > 0, lengths, 1)).astype(np.float32)


def _initial_points(plane: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Scale the first two principal components, and add a little noise to separate equal vectors."""
    points = plane @ np.array([1, 1j])[: plane.shape[1]]
    noise = random.normal(scale=0.01, size=(len(points), 2)) @ np.array([1, 1j])
    return (4 * points / (points.std() or 1) + noise).astype(np.complex64)


def nearest_rows(directions: np.ndarray, count: int) -> np.ndarray:
    """Return, for each unit vector, the indices of the `count` others nearest to it by cosine, nearest first.

    Selecting is slower than multiplying, so the candidates are cut into groups, and the groups are selected first, by
    their maxima: the best `count` candidates lie in the best `count` groups.
    """
    size, groups = len(directions), max(count + 1, -(-len(directions) // _GROUP))
    cosines, found = np.full((_BLOCK_ROWS, _GROUP * groups), -np.inf, np.float32), []
    for start in range(0, size, _BLOCK_ROWS):
        block = cosines[: size - start]
        np.matmul(directions[start : start + _BLOCK_ROWS], directions.T, out=block[:, :size])
        np.fill_diagonal(block[:, start:], -np.inf)
        best = np.argpartition(block.reshape(-1, _GROUP, groups).max(axis=1), -count, axis=1)[:, -count:]
        members = (best[:, :, None] + groups * np.arange(_GROUP)).reshape(len(block), -1)
        order = np.argsort(-np.take_along_axis(block, members, 1), axis=1)[:, :count]
        found.append(np.take_along_axis(members, order, 1))
    return np.concatenate(found)


def _descend(points: np.ndarray, neighbours: np.ndarray, random: np.random.Generator) -> None:
    """Move the points in place by SGD. In a step, one neighbour attracts each point and random others repel it."""
    count, neighbour_count = neighbours.shape
    everyone, steps = np.arange(count), np.clip(_MOVES // count, _FEWEST_STEPS, _MOST_STEPS)
    for rate in np.linspace(1, 0, steps, endpoint=False).tolist():
        ranks = (neighbour_count * random.random(count) ** 1.5).astype(int)  # nearer ones are drawn more often
        partners = neighbours[everyone, ranks]
        gaps = points[partners] - points
        pull = gaps * (rate / (1 + _squared_lengths(gaps)))
        gaps = points - points[random.integers(count, size=(_NEGATIVES, count))]
        squared = _squared_lengths(gaps)
        repulsion = 2 * min(1, 2 * (1 - rate)) ** 2  # weak at first, so that a cluster's parts can find each other
        push = (gaps * (repulsion * rate / ((0.05 + squared) * (1 + squared)))).sum(axis=0)
        points += pull / 2 + push
        np.subtract.at(points, partners, pull / 2)


def _squared_lengths(gaps: np.ndarray) -> np.ndarray:
    return gaps.real**2 + gaps.imag**2
