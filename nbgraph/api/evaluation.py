"""Evaluating a model on held-out edges, labelled pairs or labelled nodes: `nbgraph eval` and `Model.evaluate`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NoReturn

import numpy as np

from nbgraph.api.graphs import PathTypes, any_labels, check_reading, edges_for, read_for, refuse_reading
from nbgraph.errors import InputError, OptionError
from nbgraph.graph import Graph, seen_edges, select_edges
from nbgraph.io.nodes.labels import Labels, labels_from, read_labels
from nbgraph.io.tabular.reading import ExtraColumn
from nbgraph.io.tabular.table import is_frame
from nbgraph.methods.registry import FOR_LINKS, family_of, scorer_of
from nbgraph.metrics.classification import f1_scores, pair_figures, working_bytes
from nbgraph.metrics.ranking import rank_edges
from nbgraph.metrics.top_k import TrueLists, are_trained_on
from nbgraph.model import ANY_RELATION, Embedding
from nbgraph.nodes import UNKNOWN
from nbgraph.options.declarations import Option, checked, declared, flag
from nbgraph.options.reading import ReadingOptions
from nbgraph.search.candidates import KnownEnds
from nbgraph.search.names import Key, in_rows_of, relation_ids, strangers_edges
from nbgraph.search.scorer import Scorer, screen_on
from nbgraph.system.blocks import gather
from nbgraph.system.budget import check_resident
from nbgraph.system.console import log
from nbgraph.tasks.model_cache import Served
from nbgraph.tasks.query import COUNT, Query

_TOP = 20
_TEXT, _SWITCH = Option(str, None, "", ""), Option(bool, None, "", "")
_READING = declared(ReadingOptions)
_OF_LABELS = dict.fromkeys(["type", "id_column", "label_column", "encoding"], _TEXT)
_OF_LABELS |= {"train_share": Option(float, None, "", "", at_least=0, at_most=1)}
_OF_EDGES = dict.fromkeys(["raw", "per_relation", "baselines", "paths", "repeats"], _SWITCH) | _READING
_OF_EDGES |= dict.fromkeys(["device", "filter", "relation"], _TEXT)
_OF_EDGES |= {"k": COUNT, "sample": COUNT, "seed": Option(int, None, "", "", at_least=0)}
_OF_PAIRS = {"label_column": _TEXT, "relation": _TEXT, "paths": _SWITCH, **_READING}


def evaluate(model: Embedding, edges: Any, labels: Any, pairs: Any, options: Mapping[str, Any]) -> dict[str, Any]:
    """Evaluate on whichever of `edges`, `labels` and `pairs` is given, and refuse options that do not apply to it."""
    kinds = {"--edges": (edges, _OF_EDGES), "--labels": (labels, _OF_LABELS), "--pairs": (pairs, _OF_PAIRS)}
    if len(chosen := [own for source, own in kinds.values() if source is not None]) != 1:
        raise OptionError("Give either --labels FILE, --edges FILE or --pairs FILE.")
    given, filters = checked(_OF_LABELS | _OF_EDGES, {**options, "filter": None}), options.get("filter")
    filters = [] if filters is None else filters if isinstance(filters, list | tuple) else [filters]
    for name in (name for name in [*given, *["filter"] * bool(filters)] if name not in chosen[0]):
        spelled = {"k": "-k", "paths": "--no-paths"}.get(name, flag(name))
        fitting = " or ".join(kind for kind, (_, own) in kinds.items() if name in own)
        raise OptionError(f"{spelled} applies only with {fitting}. Leave it out.")
    if labels is not None:
        return evaluate_labels(model, labels, given.pop("type", None), given.pop("train_share", 0.5), **given)
    return evaluate_pairs(model, pairs, **given) if edges is None else evaluate_edges(model, edges, filters, **given)


def evaluate_pairs(
    model: Embedding,
    source: Any,
    label_column: str | None = None,
    relation: str | None = None,
    paths: bool = True,
    **reading: Any,
) -> dict[str, Any]:
    """Return the AUROC and average precision on edges labelled true or false, skipping those with no score.

    They are ranked by their probabilities if the model has any.
    """
    check_reading(model.graph, reading)
    labels = ExtraColumn("--label-column", label_column, "label")
    edges = in_rows_of(model, read_for(model, source, {"weight_column": "none", **reading}, True, labels))
    if (truth := labels.truth()) is None:
        raise InputError(
            "--pairs needs a table of edges with a column of 1 and 0. Head it label, or name it with --label-column."
        )
    chosen = _of_relation(model, edges, relation)
    edges, truth = select_edges(edges, chosen), truth[chosen]
    served = Served(scorer_with_advice(model))
    scores = served.scores(edges, slice(None), "target", paths, probability=bool(served.probabilities(paths)))
    seen = ~np.isnan(scores)
    counts = {"positives": int(truth[seen].sum()), "negatives": int((~truth[seen]).sum()), "unseen": int((~seen).sum())}
    if not (counts["positives"] and counts["negatives"]):
        found = ", ".join(f"{count:,} {name}" for name, count in counts.items())
        raise InputError(f"--pairs needs both true and false edges among the model's nodes, and has {found}.")
    if counts["unseen"]:
        log.warning("Left out the edges with an unseen node or relation: %s.", f"{counts['unseen']:,}")
    counts["trained_on"] = _trained_on(model, select_edges(edges, truth))
    return pair_figures(scores[seen], truth[seen]) | counts


def _of_relation(model: Embedding, edges: Graph, relation: str | None) -> np.ndarray:
    if relation is None:
        return np.ones(edges.edge_count, bool)
    if not np.any(chosen := np.asarray(edges.relations) == relation_ids(model, [relation])[0]):
        raise InputError(f"None of the edges has the relation {relation!r}.")
    return chosen


def _trained_on(model: Embedding, edges: Graph) -> int:
    if count := int(are_trained_on(model, edges).sum()):
        note = "The model was trained on %s of these %s edges, so the figures do not show how it predicts."
        log.warning(note, f"{count:,}", f"{edges.edge_count:,}")
    return count


def labels_for(model: Embedding, source: Any, node_type: str | None, reading: Mapping[str, str]) -> Labels:
    """Return the labels of a model's nodes, from a path, a frame, a dict or a Series."""
    if isinstance(source, PathTypes) or is_frame(source):
        return read_labels(source, model.nodes, node_type, **reading)
    refuse_reading(reading)
    return labels_from(source, model.nodes, node_type)


def evaluate_labels(
    model: Embedding, source: Any, node_type: str | None, train_share: float, **reading: str
) -> dict[str, Any]:
    labels = labels_for(model, source, node_type, reading)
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
    repeats: bool = False,
    relation: str | None = None,
    **reading: Any,
) -> dict[str, Any]:
    """Return ranking metrics on test edges. Unless `raw`, other test and `filters` edges are filtered out, and unless
    `repeats`, so are the training edges.
    """
    if raw and filters:
        raise OptionError("--raw leaves nothing out, so --filter does not apply. Give one or the other.")
    if seed is not None and sample is None:
        raise OptionError("--seed applies only with --sample. Leave it out.")
    if sample is not None and (k is not None or baselines):
        raise OptionError("-k and --baselines list the best of all nodes, so they do not go with --sample.")
    if baselines and not model.graph.edge_count:
        raise OptionError("--baselines counts the training edges, and this model holds none.")
    screen, path = screen_on(device), source if isinstance(source, PathTypes) else "the test edges"
    labels = any_labels()
    edges = in_rows_of(model, as_read := edges_for(model, source, reading, labels))
    if (truth := labels.truth()) is not None and not truth.all():
        raise InputError(f"Some edges of {path} are labelled 0, and --edges takes all for true. Pass it as --pairs.")
    filters = [edges_for(model, each, reading) for each in filters]
    others = [in_rows_of(model, each) for each in filters]
    if relation is not None:
        chosen = _of_relation(model, edges, relation)
        others, edges, as_read = [*others, edges], select_edges(edges, chosen), select_edges(as_read, chosen)
    if per_relation and edges.relations is None:
        raise OptionError(f"--per-relation needs relations, and none were read from {path}. Name a --relation-column.")
    if not raw and not model.graph.edge_count:
        log.info("The model holds no training edges. To leave them out of the rankings, pass them with --filter.")
    # In a log of events a pair may well come again. That is no leak, but it is another question.
    repeated = are_trained_on(model, edges) & (repeats or model.graph.times is not None)
    if repeated.any() and not repeats:
        if repeated.all():
            raise InputError(f"Every edge of {path} repeats a pair that the model was trained on. Pass --repeats.")
        log.info("Left out %s edges that repeat a training pair. --repeats would count them.", f"{repeated.sum():,}")
        edges, as_read = select_edges(edges, ~repeated), select_edges(as_read, ~repeated)
    trained, *unused = seen_edges(model.graph)
    known, scorer = None if raw else [trained] * (not repeats) + others, scorer_with_advice(model, paths)
    scorer = scorer.with_repeats() if repeats else scorer
    result = rank_edges(
        scorer, edges, known, per_relation=per_relation, sample=sample, seed=seed or 0, by_side=True, screen=screen
    )
    has_strangers = sample is None and ((edges.sources == UNKNOWN) & (edges.targets != UNKNOWN)).any()
    if not result["ranked"] and not has_strangers:
        refuse_unseen(model, path)
    if result["unseen"]:
        note = "For the MRR and the hits, edges with an unseen node or relation count as misses: %s."
        log.info(note, f"{result['unseen']:,}")
    is_log = repeats and not repeated.all()  # a file with nothing new in it is likelier to be the training file
    result |= {"filtered": not raw, "trained_on": 0 if is_log else _trained_on(model, edges)}
    result |= {"repeats": int(repeated.sum())} if repeats or model.graph.times is not None else {}
    if sample is not None:
        return result
    lists, k, scorers = TrueLists(model, edges, as_read), k or _TOP, {"": scorer}
    known = [] if raw or repeats else [trained, *unused, *others[: len(filters)]]  # as `predict` leaves out
    strangers = {} if repeats else strangers_edges(filters, others)
    for who, count in lists.source_counts().items():
        result["sources"][who] = {"count": count, **result["sources"].get(who, {})}
    if baselines:
        from nbgraph.metrics.baselines import baselines_for  # imports numba

        scorers |= baselines_for(model, k, repeats)
    for name, own in scorers.items():
        query = Query(k=k, unknown="popular", device="cpu" if name else device)
        figures = lists.figures(partial(_predict, Served(own).knowing((), strangers), query), known, k)
        for who, place in {"all": result, **result["sources"]}.items():
            (place.setdefault("baselines", {}).setdefault(name, {}) if name else place).update(figures[who])
    return result


def _predict(
    served: Served, query: Query, sources: np.ndarray, relation: int, known: KnownEnds, keys: list[Key] | None
) -> np.ndarray:
    """Return the targets that `predict` would list for some sources."""
    from nbgraph.tasks.recommend import recommend  # imports numba

    name = None if relation == ANY_RELATION else served.model.graph.relation_names[relation]
    return recommend(served, replace(query, rows=sources, nodes=keys, relation=name), known).rows


def refuse_unseen(model: Embedding, path: Any) -> NoReturn:
    raise InputError(
        f"Every edge of {path} has a node or a relation that the model has not seen. Check how its columns "
        f"were read: the model's names look like {model.nodes.names[0]!r}."
    )


def scorer_with_advice(model: Embedding, paths: bool = True) -> Scorer:
    """Return the model's scorer, and log a hint if the model's method is weak at link prediction."""
    if family_of(method := model.options["method"]).weak_at_links:
        log.info("--method %s is better at predicting links than %s is.", FOR_LINKS, method)
    return scorer_of(model, paths)
