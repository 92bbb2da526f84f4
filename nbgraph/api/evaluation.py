"""What `nbgraph eval` and `nbgraph predict` call."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from nbgraph.api.reading import PathLike, check_reading, read_for
from nbgraph.errors import InputError, OptionError
from nbgraph.evaluation.classification import f1_scores, working_bytes
from nbgraph.evaluation.naming import in_rows_of
from nbgraph.evaluation.prediction import Predictor
from nbgraph.evaluation.ranking import rank_edges
from nbgraph.evaluation.scoring import Scorer
from nbgraph.evaluation.top import TrueLists, count_trained_on
from nbgraph.io.nodes.labels import read_labels
from nbgraph.methods.table import FOR_LINKS, family_of, scorer_of
from nbgraph.model import Embedding, learns_relations
from nbgraph.options.resolve import gpu_numbers
from nbgraph.system.blocks import blocks, gather
from nbgraph.system.budget import check_resident
from nbgraph.system.console import log

_TOP = 20


def evaluate_labels(model: Embedding, path: Path, node_type: str | None, train_share: float) -> dict[str, Any]:
    labels = read_labels(path, model.nodes, node_type)
    working = working_bytes(labels.truth, model.vectors.shape[1])
    needs = {"the labelled nodes' vectors and the classifier": working, "the index of names": 8 * len(model.nodes)}
    check_resident(needs, "Raise --memory, or label fewer nodes")
    # In order of name, so that two models of one graph are scored on the same splits.
    order = np.argsort(model.nodes.names.take(labels.rows).tolist(), kind="stable")
    scores = f1_scores(gather(model.vectors, labels.rows[order]), labels.truth[order], train_share)
    return {**scores, "labelled": len(order), "labels": len(labels.label_names), "unknown": labels.unknown}


def evaluate_edges(
    model: Embedding,
    path: PathLike,
    filters: Sequence[PathLike] = (),
    *,
    raw: bool = False,
    per_relation: bool = False,
    sample: int | None = None,
    seed: int | None = None,
    device: str = "cpu",
    k: int | None = None,
    baselines: bool = False,
    paths: bool = True,
    **reading: Any,
) -> dict[str, Any]:
    """Rank a file's edges. Unless `raw`, its own edges, the training edges and those of `filters` are no rivals."""
    if raw and filters:
        raise OptionError("--raw leaves nothing out, so --filter does not apply. Give one or the other.")
    if seed is not None and sample is None:
        raise OptionError("--seed applies only with --sample. Leave it out.")
    if sample is not None and (k is not None or baselines):
        raise OptionError("-k and --baselines list the best of all nodes, so they do not go with --sample.")
    if baselines and not model.graph.edge_count:
        raise OptionError("--baselines counts the training edges, and this model holds none.")
    check_reading(model.graph, reading)
    screen = _screen_on(device)
    edges = in_rows_of(model, as_read := read_for(model, [os.fspath(path)], reading))
    others = [in_rows_of(model, read_for(model, [os.fspath(file)], reading)) for file in filters]
    if per_relation and edges.relations is None:
        raise OptionError(f"--per-relation needs relations, and none were read from {path}. Name a --relation-column.")
    if not raw and not model.graph.edge_count:
        log.info("The model holds no training edges. To leave them out of the rankings, pass them with --filter.")
    known, scorer = None if raw else [model.graph, *others], _scorer(model, paths)
    result = rank_edges(scorer, edges, known, per_relation=per_relation, sample=sample, seed=seed or 0, screen=screen)
    if not result["ranked"]:
        raise InputError(
            f"Every edge of {path} has a node or a relation that the model has not seen. Check how its columns "
            f"were read: the model's names look like {model.nodes.names[0]!r}."
        )
    if result["unseen"]:
        log.info("Edges with an unseen node or relation count as misses: %s.", f"{result['unseen']:,}")
    result["trained_on"] = count_trained_on(model, edges)
    if result["trained_on"]:
        counts = f"{result['trained_on']:,}", f"{edges.edge_count:,}"
        log.warning(
            "The model was trained on %s of these %s edges, so the figures do not show how it predicts.", *counts
        )
    if sample is None:
        lists, k = TrueLists(model, edges, as_read), k or _TOP
        result |= lists.figures(scorer, known or (), k)
        if baselines:
            from nbgraph.evaluation.baselines import rules_for  # imports numba

            rules = rules_for(model, k).items()
            result["baselines"] = {name: lists.figures(rule, known or (), k) for name, rule in rules}
    return result


def _scorer(model: Embedding, paths: bool) -> Scorer:
    if family_of(method := model.options["method"]).weak_at_links:
        log.info("--method %s is better at predicting links than %s is.", FOR_LINKS, method)
    return scorer_of(model, paths)


def _screen_on(device: str) -> Any:
    if device == "cpu":
        return None
    from nbgraph.devices.gpus import open_gpu

    if len(numbers := gpu_numbers(device)) != 1:
        raise OptionError(f"To rank, --device must be cpu, or one GPU such as cuda or cuda:1, not {device!r}.")
    return open_gpu(numbers[0]).screen()


def predicted_edges(
    model: Embedding, node: Any, side: str, relation: str | None, node_type: str | None, k: int, paths: bool = True
) -> Iterator[dict[str, Any]]:
    """Yield the best new edges of a node or, given None, of each node, by name."""
    predictor = Predictor(_scorer(model, paths).facing(side), relation, node_type, k)
    for edges in predictor.from_every_node() if node is None else [predictor.from_node(node)]:
        for part in blocks(edges, 1 << 14):
            yield from _named(model, edges[part], side, with_relation=relation is not None or learns_relations(model))


def _named(model: Embedding, edges: np.ndarray, side: str, with_relation: bool) -> Iterator[dict[str, Any]]:
    ends = ("anchor", "candidate") if side == "target" else ("candidate", "anchor")
    sources, targets = (model.nodes.take(edges[end]) for end in ends)
    columns: dict[str, Any] = {"source": sources.names.tolist(), "target": targets.names.tolist()}
    if with_relation:
        columns["relation"] = [model.graph.relation_names[each] for each in edges["relation"].tolist()]
    if model.nodes.type_ids is not None:
        columns |= {"source_type": sources.types(), "target_type": targets.types()}
    columns["score"] = edges["score"].tolist()
    return (dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True))
