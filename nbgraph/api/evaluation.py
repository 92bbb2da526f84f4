"""What `nbgraph eval` and `Model.evaluate` call."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from nbgraph.api.reading import PathTypes, edges_for, refuse_reading
from nbgraph.errors import InputError, OptionError
from nbgraph.evaluation.classification import f1_scores, working_bytes
from nbgraph.evaluation.naming import in_rows_of
from nbgraph.evaluation.ranking import rank_edges
from nbgraph.evaluation.scoring import Scorer
from nbgraph.evaluation.similarity import K
from nbgraph.evaluation.top import TrueLists, count_trained_on
from nbgraph.graph import seen_edges
from nbgraph.io.nodes.labels import labels_from, read_labels
from nbgraph.io.tabular.table import is_frame
from nbgraph.methods.table import FOR_LINKS, family_of, scorer_of
from nbgraph.model import Embedding
from nbgraph.options.declare import Option, checked, declared, flag
from nbgraph.options.reading import ReadingOptions
from nbgraph.options.resolve import gpu_numbers
from nbgraph.system.blocks import gather
from nbgraph.system.budget import check_resident
from nbgraph.system.console import log

_TOP = 20
_TEXT, _SWITCH = Option(str, None, "", ""), Option(bool, None, "", "")
_OF_LABELS = {
    "type": _TEXT,
    "id_column": _TEXT,
    "label_column": _TEXT,
    "train_share": Option(float, None, "", "", at_least=0, at_most=1),
}
_OF_EDGES = dict.fromkeys(["raw", "per_relation", "baselines", "paths"], _SWITCH) | {"device": _TEXT, "filter": _TEXT}
_OF_EDGES |= {"k": K, "sample": K, "seed": Option(int, None, "", "", at_least=0)}


def evaluate(model: Embedding, edges: Any, labels: Any, options: Mapping[str, Any]) -> dict[str, Any]:
    """Check the options, which are the command's, and evaluate."""
    if (edges is None) == (labels is None):
        raise OptionError("Give either --labels FILE or --edges FILE.")
    given = checked({**_OF_LABELS, **_OF_EDGES, **declared(ReadingOptions)}, {**options, "filter": None})
    filters = options.get("filter") or []
    asked = [name for name in given if name != "encoding"] + ["filter"] * bool(filters)
    for name in (name for name in asked if (name in _OF_LABELS) == (labels is None)):
        spelled = {"k": "-k", "paths": "--no-paths"}.get(name, flag(name))
        raise OptionError(f"{spelled} applies only with {'--labels' if labels is None else '--edges'}. Leave it out.")
    if labels is not None:
        return evaluate_labels(model, labels, given.pop("type", None), given.pop("train_share", 0.5), **given)
    return evaluate_edges(model, edges, filters if isinstance(filters, list | tuple) else [filters], **given)


def evaluate_labels(
    model: Embedding, source: Any, node_type: str | None, train_share: float, **reading: str
) -> dict[str, Any]:
    if isinstance(source, PathTypes) or is_frame(source):
        labels = read_labels(source, model.nodes, node_type, **reading)
    else:
        refuse_reading(reading)
        labels = labels_from(source, model.nodes, node_type)
    working = working_bytes(labels.truth, model.vectors.shape[1])
    needs = {"the labelled nodes' vectors and the classifier": working, "the index of names": 8 * len(model.nodes)}
    check_resident(needs, "Raise --memory, or label fewer nodes")
    # In order of name, so that two models of one graph are scored on the same splits.
    order = np.argsort(model.nodes.names.take(labels.rows).tolist(), kind="stable")
    scores = f1_scores(gather(model.vectors, labels.rows[order]), labels.truth[order], train_share)
    return {**scores, "labelled": len(order), "labels": len(labels.label_names), "unknown": labels.unknown}


def evaluate_edges(
    model: Embedding,
    source: Any,
    filters: Sequence[Any] = (),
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
    """Rank a file's or a Graph's edges. Unless `raw`, they, the training edges and `filters` are no rivals."""
    if raw and filters:
        raise OptionError("--raw leaves nothing out, so --filter does not apply. Give one or the other.")
    if seed is not None and sample is None:
        raise OptionError("--seed applies only with --sample. Leave it out.")
    if sample is not None and (k is not None or baselines):
        raise OptionError("-k and --baselines list the best of all nodes, so they do not go with --sample.")
    if baselines and not model.graph.edge_count:
        raise OptionError("--baselines counts the training edges, and this model holds none.")
    screen, path = _screen_on(device), source if isinstance(source, PathTypes) else "the test edges"
    edges = in_rows_of(model, as_read := edges_for(model, source, reading))
    others = [in_rows_of(model, edges_for(model, each, reading)) for each in filters]
    if per_relation and edges.relations is None:
        raise OptionError(f"--per-relation needs relations, and none were read from {path}. Name a --relation-column.")
    if not raw and not model.graph.edge_count:
        log.info("The model holds no training edges. To leave them out of the rankings, pass them with --filter.")
    known, scorer = None if raw else [model.graph, *others], scorer_with_advice(model, paths)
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
        known = known and [*known, *seen_edges(model.graph)[1:]]  # as `predict` leaves out
        result |= lists.figures(scorer, known or (), k)
        if baselines:
            from nbgraph.evaluation.baselines import rules_for  # imports numba

            rules = rules_for(model, k).items()
            result["baselines"] = {name: lists.figures(rule, known or (), k) for name, rule in rules}
    return result


def scorer_with_advice(model: Embedding, paths: bool) -> Scorer:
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
