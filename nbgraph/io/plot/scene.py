"""Builds the scene that `nbgraph plot` draws: samples the nodes, colours them, and lays them out in the plane.

The layout keeps near neighbours near. Its objective is that of LargeVis and UMAP: neighbours attract and random pairs
repel, under the kernel 1 / (1 + d²). It holds points as complex numbers, which halves the indexing.
"""

import os
from pathlib import Path
from typing import Any

import numpy as np

from nbgraph.errors import InputError, OptionError, require
from nbgraph.io.nodes.labels import Labels, read_labels
from nbgraph.io.plot.renderers import COLOURS, OTHER, UNLABELLED, Scene, draw, write_page
from nbgraph.model import Embedding
from nbgraph.nodes import Nodes
from nbgraph.system.blocks import gather
from nbgraph.system.budget import check_resident
from nbgraph.system.files import whole_files

MOST_POINTS, MOST_POINTS_ON_A_MAP = 10_000, 100_000
_SUFFIXES = (".png", ".jpg", ".jpeg", ".svg", ".pdf", ".html")
_POINT_BYTES = 1500  # of memory for each point's neighbours, name and part of the page

_NEIGHBOURS = 30
_MOVES = 15_000_000  # points times steps of gradient descent, within these bounds on the steps:
_FEWEST_STEPS, _MOST_STEPS = 500, 1500
_NEGATIVES = 8
_BLOCK_ROWS, _GROUP = 128, 16  # rows searched at once, and candidates in a group; see `nearest_rows`
_PRODUCTS = 6e11  # multiplications for finding neighbours; above that, only the principal components are compared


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
    with whole_files(path, force=force) as (draft,):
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
        names=list(map(nodes.spelt, rows)),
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
    """Return each node's group, and the legend. The commonest labels get colours, and a node takes its rarest one."""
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
