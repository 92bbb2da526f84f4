"""A picture of a model: chooses the nodes to draw, and their colours."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from nbgraph.errors import InputError, OptionError, require
from nbgraph.io.nodes.labels import Labels, read_labels
from nbgraph.io.plot.figure import COLOURS, OTHER, UNLABELLED, Scene, draw
from nbgraph.io.plot.layout import layout
from nbgraph.model import Embedding
from nbgraph.nodes import Nodes
from nbgraph.system.blocks import gather
from nbgraph.system.budget import check_resident
from nbgraph.system.files import whole_files

MOST_POINTS = 10_000
_MOST_NAMED = 50  # more names than this would cover each other
_SUFFIXES = (".png", ".jpg", ".jpeg", ".svg", ".pdf")


def plot(
    embedding: Embedding,
    path: str | os.PathLike[str],
    *,
    labels: str | os.PathLike[str] | None = None,
    type: str | None = None,
    force: bool = False,
    **columns: str | None,
) -> dict[str, Any]:
    """Draw the vectors, coloured by the file `labels` or else by type, beside the loss. `type` keeps one type.

    Returns the `file` written, how many `nodes` there are, and how many were `drawn`.
    """
    path = Path(path)
    if path.suffix.lower() not in _SUFFIXES:
        raise OptionError(f"Cannot tell a kind of picture from the name {path}. End it in {', '.join(_SUFFIXES)}.")
    require("matplotlib", "matplotlib", "Drawing a picture")
    with whole_files(path, force=force) as (draft,):
        nodes, dim = embedding.nodes, embedding.vectors.shape[1]
        drawn_bytes = 24 * (min(len(nodes), MOST_POINTS) + dim) * dim  # with their copies and principal axes
        check_resident({"the vectors to draw": drawn_bytes, "lists of the nodes": 32 * len(nodes)})
        candidates = np.arange(len(nodes)) if type is None else nodes.rows_of_type(type)
        if labels is None and any(columns.values()):
            raise OptionError("--id-column and --label-column apply only with --labels. Leave them out.")
        if labels is None:
            groups, legend = _groups_by_type(nodes)
        else:
            groups, legend = _groups_by_label(
                read_labels(labels, nodes, type, columns.get("id_column"), columns.get("label_column")), len(nodes)
            )
        scene = _scene(embedding, candidates, groups, legend)
        draw(scene, draft, path.suffix[1:].lower())
    return {"file": str(path), "nodes": len(candidates), "drawn": len(scene.points)}


def _scene(embedding: Embedding, candidates: np.ndarray, groups: np.ndarray, legend: list[str]) -> Scene:
    random = np.random.default_rng(0)
    rows = _sample(candidates, groups, random)
    vectors = gather(embedding.vectors, rows)
    if not len(rows) or not np.isfinite(vectors).all():
        raise InputError("There is nothing to draw: the vectors are missing or not finite. Train the model again.")
    count = f"{len(rows):,}" if len(rows) == len(candidates) else f"{len(rows):,} of {len(candidates):,}"
    return Scene(
        title=f"{count} nodes, from {vectors.shape[1]:,} dimensions",
        points=layout(vectors, random),
        groups=groups[rows],
        legend=legend,
        names=list(map(embedding.nodes.spelt, rows)) if len(rows) <= _MOST_NAMED else [],
        loss=np.array(embedding.report.get("loss") or [], float),
        epochs=embedding.options.get("epochs"),
    )


def _sample(candidates: np.ndarray, groups: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Choose at most MOST_POINTS rows, labelled ones first: in a big graph they may be few."""
    labelled = groups[candidates] != UNLABELLED
    rows = candidates[:0]
    for pool in (candidates[labelled], candidates[~labelled]):
        rows = np.append(rows, random.choice(pool, min(len(pool), MOST_POINTS - len(rows)), replace=False))
    return rows


def _groups_by_label(labels: Labels, node_count: int) -> tuple[np.ndarray, list[str]]:
    """Give each node its rarest label that has a colour, so that a broad label does not hide the rest."""
    sizes = labels.truth.sum(axis=0)
    commonest = np.argsort(-sizes, kind="stable")[: len(COLOURS)]
    shown = sorted(commonest.tolist(), key=lambda column: _numbers_in_order(labels.label_names[column]))
    groups = np.full(node_count, UNLABELLED, np.int8)
    groups[labels.rows] = OTHER
    for column in commonest.tolist():
        groups[labels.rows[labels.truth[:, column]]] = shown.index(column)
    return groups, [labels.label_names[column] for column in shown]


def _groups_by_type(nodes: Nodes) -> tuple[np.ndarray, list[str]]:
    if nodes.type_ids is None:
        return np.zeros(len(nodes), np.int8), []
    return np.where(nodes.type_ids < len(COLOURS), nodes.type_ids, OTHER), list(nodes.type_names[: len(COLOURS)])


def _numbers_in_order(label: str) -> tuple[float, str]:
    return len(label) if label.isdecimal() else np.inf, label
