"""Edges and labelled nodes as the rows of a table, for the commands `predict`, `score` and `classify`."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from nbgraph.api.evaluation import labels_for, refuse_unseen, scorer_with_advice
from nbgraph.api.graphs import PathTypes, check_reading, edges_for, read_for
from nbgraph.errors import InputError
from nbgraph.io.export.text import Columns
from nbgraph.io.nodes.labels import as_classes
from nbgraph.model import Embedding, learns_relations
from nbgraph.nodes import UNKNOWN
from nbgraph.options.declarations import Option, checked
from nbgraph.search.candidates import ends
from nbgraph.search.names import Key, in_rows_of, is_seen, seen_part, strangers_edges
from nbgraph.system.blocks import row_blocks, slices
from nbgraph.system.console import log
from nbgraph.system.machine import usable_cores
from nbgraph.tasks.model_cache import Served
from nbgraph.tasks.query import COUNT, Query
from nbgraph.tasks.recommend import recommend_in_batches, relations_between

_VISITOR = "(visitor)"
_EDGES_AT_ONCE = 1 << 15
_FEW_LABELS = 8000  # on so few, BLAS's threads mostly wait for one another


def with_filter(served: Served, sources: Any) -> Served:
    """Return a model that also leaves out the edges of one or more graphs or files, as `--filter` asks."""
    model, listed = served.model, sources if isinstance(sources, list | tuple) else [sources]
    as_read = [edges_for(model, each, {}) for each in listed]
    graphs = [in_rows_of(model, each) for each in as_read]
    for graph in graphs:
        if graph.edge_count and max(graph.sources.max(), graph.targets.max()) == UNKNOWN:
            cause = "A --filter would leave nothing out, since the model knows none of its nodes."
            raise InputError(f"{cause} Check its columns: the model's names look like {model.nodes.names[0]!r}.")
    return served.knowing([seen_part(model, each) for each in graphs], strangers_edges(as_read, graphs))


def predicted_edges(model: Embedding, query: Query, filters: Sequence[str] | None) -> Iterator[Columns]:
    """Yield the answer to a query as rows of a table. There is at least one batch, so that the table has a header."""
    served, done = Served(scorer_with_advice(model)), 0
    for result in recommend_in_batches(with_filter(served, filters) if filters else served, query):
        names = served.names(result.anchors)
        for at in np.flatnonzero(result.anchors == UNKNOWN):
            key = _VISITOR if query.nodes is None else query.nodes[done + at]
            names[at] = key if isinstance(key, str) else key[1]
        listed, done = np.nonzero(result.rows != UNKNOWN), done + len(result.anchors)
        for part in slices(len(listed[0]), _EDGES_AT_ONCE) or [slice(0)]:
            owners, places = listed[0][part], listed[1][part]
            turn = 1 if query.side == "target" else -1
            rows = (result.anchors[owners], result.rows[owners, places])[::turn]
            has_relations = query.relation is not None or learns_relations(model)
            relations = _named(model.graph.relation_names, result.relations[owners, places]) if has_relations else None
            columns = _edge_columns(model, (names[owners], result.names[owners, places])[::turn], rows, relations)
            yield columns | {"score": result.scores[owners, places], "rank": (owners if query.overall else places) + 1}


def predicted_relations(model: Embedding, source: Key, target: Key, k: int) -> Iterator[Columns]:
    """Yield the likeliest relations between two nodes as rows of a table."""
    served = Served(scorer_with_advice(model))
    edges, scores = relations_between(served, source, target, k)
    rows, relations = ends(edges, "target"), _named(edges.relation_names, edges.relations)
    columns = _edge_columns(model, [served.names(end) for end in rows], rows, relations)
    yield columns | {"score": scores, "rank": np.arange(len(scores)) + 1}


def scored_edges(
    model: Embedding, files: Sequence[str], side: str, paths: bool, probability: bool, reading: Mapping[str, Any]
) -> Iterator[Columns]:
    """Yield every edge of some files with its score, in order. One with an unseen node or relation scores NaN."""
    scores = partial(Served(scorer_with_advice(model)).scores, side=side, paths=paths, probability=probability)
    scores(model.graph, slice(0))  # refuses bad options before a long read
    check_reading(model.graph, reading)
    edges = in_rows_of(model, as_read := read_for(model, files, reading, every_row=True))
    unseen = sum(int(np.count_nonzero(~is_seen(model, edges, part))) for part in row_blocks(edges.sources))
    if unseen == edges.edge_count:
        refuse_unseen(model, files[0])
    if unseen:
        log.warning("Edges with an unseen node or relation get no score: %s.", f"{unseen:,}")
    for part in row_blocks(edges.sources, _EDGES_AT_ONCE):
        names = [np.array(as_read.nodes.names.some(end[part]), object) for end in ends(as_read, "target")]
        relations = None if as_read.relations is None else _named(as_read.relation_names, as_read.relations[part])
        columns = _edge_columns(model, names, (edges.sources[part], edges.targets[part]), relations)
        yield columns | {"score": scores(edges, part)}


def labelled_nodes(
    model: Embedding, source: Any, node_type: str | None, threads: int | None, reading: Mapping[str, Any]
) -> tuple[dict[str, Any], Iterator[Columns]]:
    """Fit a classifier on some labels. Return its report, and batches of every node's labels, with the nodes' rows."""
    from nbgraph.tasks.classify import Classifier  # imports SciPy

    given = checked(
        dict.fromkeys(["id_column", "label_column", "encoding", "missing"], Option(str, None, "", "")), reading
    )
    missing = given.pop("missing", None if isinstance(source, PathTypes) else "none")  # Python has values for none
    threads, nodes = usable_cores() if threads is None else COUNT.check("threads", threads), model.nodes
    labels = as_classes(labels_for(model, source, node_type, given), missing)
    with threadpool_limits(threads if len(labels.rows) > _FEW_LABELS else 1):
        classifier = Classifier(model, labels.rows, labels.truth, threads)

    def batches() -> Iterator[Columns]:
        for rows, numbers, confidences in classifier.labelled():
            columns = {"node": np.array(nodes.names.some(rows), object), "label": _named(labels.label_names, numbers)}
            columns |= {"confidence": confidences, "row": rows}
            columns |= {} if nodes.display_names is None else {"display_name": nodes.shown(rows)}
            yield columns | ({"type": _named(nodes.type_names, nodes.types_of(rows))} if nodes.type_names else {})

    return classifier.report | {"unknown": labels.unknown}, batches()


def _edge_columns(
    model: Embedding, names: Sequence[np.ndarray], rows: Sequence[np.ndarray], relations: np.ndarray | None
) -> dict[str, np.ndarray]:
    """Return the columns that name some edges, given the names and the model's rows of their sources and targets."""
    columns = {"source": names[0], **({} if relations is None else {"relation": relations}), "target": names[1]}
    if model.nodes.display_names is not None:
        columns["source_display_name"], columns["target_display_name"] = map(model.nodes.shown, rows)
    for end, own in zip(("source_type", "target_type"), rows, strict=True) if model.nodes.type_names else ():
        columns[end] = np.where(own == UNKNOWN, "", _named(model.nodes.type_names, model.nodes.types_of(own)))
    return columns


def _named(names: Sequence[str], numbers: Any) -> np.ndarray:
    return np.array(names, object)[numbers]
