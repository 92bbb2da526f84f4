"""What the members of `Model` that answer questions call.

What `nbgraph predict` and `nbgraph score` call. They list edges, in batches of named columns.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from nbgraph.api.evaluation import scorer_with_advice
from nbgraph.api.graphs import check_reading, edges_for, read_for
from nbgraph.errors import InputError, OptionError
from nbgraph.graph import Graph, select_edges, with_only_relation, with_unused
from nbgraph.io.export.text import Columns
from nbgraph.methods.table import scorer_of
from nbgraph.metrics.ranking import edge_scores, is_seen, seen_part
from nbgraph.model import Embedding, learns_relations
from nbgraph.nodes import UNKNOWN
from nbgraph.search.candidates import ends, type_ids
from nbgraph.search.names import Key, edges_named, find_keys, in_rows_of, is_many, keys_in
from nbgraph.search.scorer import SIDES
from nbgraph.system.blocks import paced, runs
from nbgraph.system.console import log
from nbgraph.tasks.explain import Explanation, explanation_of
from nbgraph.tasks.index import build_index
from nbgraph.tasks.neighbors import nearest_of_many
from nbgraph.tasks.query import Question
from nbgraph.tasks.recommend import Answers, Predictor, top_edges
from nbgraph.tasks.routes import routes_for
from nbgraph.tasks.served import Served
from nbgraph.tasks.similar import K
from nbgraph.tasks.visitors import find_histories, lifted, reached_rows, visitor_vectors

VISITOR = "(visitor)"
_EDGES_AT_ONCE = 1 << 15


@dataclass(frozen=True, eq=False)
class Recommendations:
    """Arrays with a row for each query, best first. It unpacks as `names, scores`."""

    names: np.ndarray  # of str; empty where fewer than k are left
    scores: np.ndarray  # float32; minus infinity there
    rows: np.ndarray  # int32, into the model's names, types and vectors; -1 there
    display_names: np.ndarray | None = None  # if the model has any

    def __iter__(self) -> Iterator[np.ndarray]:
        return iter((self.names, self.scores))


def recommend(served: Served, sources: Any, histories: Any, question: Question) -> Recommendations:
    _check_one_of(sources, histories)
    nodes, predictor = served.model.nodes, Predictor(served, question)
    if histories is None:
        many, answers = is_many(nodes, sources), predictor.answer(predictor.find(keys_in(nodes, sources, "sources")))
    else:
        listed, many = _histories(served, histories)
        answers = predictor.answer_visitors(listed)
    if answers.nodes.shape[1] < question.k:
        answers, some = Answers.empty(len(answers.nodes), question.k), answers
        answers.put(slice(None), some)
    rows, scores = (each if many else each[0] for each in answers[:2])
    return Recommendations(served.names(rows), scores, rows, None if nodes.display_names is None else nodes.shown(rows))


def predict(served: Served, given: Any, question: Question) -> list[Any]:
    model, predictor = served.model, Predictor(served, question)
    answers = predictor.answer(predictor.find(keys_in(model.nodes, given, "nodes"), either_end=True))
    relations = (
        [np.array(model.graph.relation_names, object)[answers.relations]] if len(predictor.routes.relations) > 1 else []
    )
    lists = _lists(answers, served.names(answers.nodes), *relations)
    return lists if is_many(model.nodes, given) else lists[0]


def relations_between(served: Served, source: Any, target: Any, k: int) -> list[tuple[str, float]]:
    edges, scores = ranked_relations(served, source, target, k)
    return [
        (edges.relation_names[at], score)
        for at, score in zip(np.asarray(edges.relations), scores.tolist(), strict=True)
    ]


def ranked_relations(served: Served, source: Any, target: Any, k: int) -> tuple[Graph, np.ndarray]:
    """Return the likeliest edges from one node to another, and their scores."""
    model, count = served.model, len(served.model.graph.relation_names)
    if not learns_relations(model):
        raise OptionError("This model does not tell relations apart. Give either a source or a target, or use `score`.")
    pair = edges_named(model, source, target, None, any_relation=True)
    if pair.edge_count != 1:
        raise OptionError("Give one source and one target, to rank the relations between them.")
    edges = replace(select_edges(pair, np.zeros(count, int)), relations=np.arange(count, dtype=np.int32))
    order = np.argsort(-(scores := edge_scores(served.scorer(), edges)), kind="stable")[: K.check("k", k)]
    order = order[scores[order] > -np.inf]
    return select_edges(edges, order), scores[order]


def knowing(served: Served, sources: Any) -> Served:
    return Served(scorer_of(with_known_edges(served.model, sources)))


def with_known_edges(model: Embedding, sources: Any) -> Embedding:
    """Return a model to which these edges are known too, though it was not trained on them."""
    listed = sources if isinstance(sources, list | tuple) else [sources]
    more = [seen_part(model, in_rows_of(model, edges_for(model, each, {}))) for each in listed]
    if not any(each.edge_count for each in more):
        log.warning("No edge of --filter is among the model's nodes, whose names look like %r.", model.nodes.names[0])
    if model.graph.relations is not None and any(each.relations is None for each in more):
        more = [with_only_relation(each, model.graph.relation_names) for each in more]
    return replace(model, graph=with_unused(model.graph, *more))


def nearest_rows(
    served: Served, given: Any, k: int, type_name: str | None, unknown: str
) -> list[tuple[int, list[Any]]]:
    nodes = served.model.nodes
    keys, listed = keys_in(nodes, given, "nodes"), None if type_name is None else nodes.type_id(type_name)
    rows = np.full(len(keys), UNKNOWN) if listed is None else find_keys(nodes, keys, (listed,), required=False)
    absent, every_type = np.flatnonzero(rows == UNKNOWN), tuple(range(len(nodes.type_names)))
    rows[absent] = find_keys(nodes, [keys[at] for at in absent], every_type, required=unknown == "error")
    answers = nearest_of_many(served, rows, K.check("k", k), listed)
    return list(zip(rows.tolist(), _lists(answers, answers.nodes), strict=True))


def query_vectors(served: Served, sources: Any, histories: Any, relation: Any) -> np.ndarray:
    _check_one_of(sources, histories)
    nodes, routes, vectors = served.model.nodes, routes_for(served, "target", relation, None, True), None
    if histories is None:
        many, rows = is_many(nodes, sources), routes.anchors(keys_in(nodes, sources, "sources"), True, False)
    else:
        listed, many = _histories(served, histories)
        spans, sizes = find_histories(served.model, listed, routes.reached(routes.usual), required=True)
        if not sizes.all():
            raise OptionError("An empty history has no vector. Offer that visitor the popular nodes.")
        kind = routes.visitor_type(spans.nodes)
        rows, vectors = (
            np.full(len(sizes), nodes.type_ranges[kind].start),
            visitor_vectors(served, routes, kind, spans),
        )
    queries = lifted(served.scorer(paths=False), routes, rows, True, vectors)
    return queries if many else queries[0]


def every_vector(
    served: Served, as_queries: bool, relation: Any, type_name: str | None
) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows of all the sources or of all the targets, and their vectors as such."""
    scorer, routes = (
        served.scorer(paths=False),
        routes_for(served, "target", relation, None if as_queries else type_name, True),
    )
    types = routes.usual if as_queries else routes.reached(routes.usual)
    if as_queries and type_name is not None:
        types = (served.model.nodes.type_id(type_name),)
        if types[0] not in routes.by_anchor:
            raise OptionError(f"No source of {relation or 'an edge'} is of type {type_name}. Leave out --type.")
    return (rows := reached_rows(scorer, types)), lifted(scorer, routes, rows, as_queries)


def target_vectors(served: Served, relation: Any, type_name: str | None) -> tuple[np.ndarray, np.ndarray]:
    rows, vectors = every_vector(served, False, relation, type_name)
    names, nodes = served.names(rows), served.model.nodes
    if len(nodes.type_names) > 1 and len(set(names)) < len(names):
        raise OptionError("The targets are of several types, which share some names. Give the relation, or the type.")
    return names, vectors


def explain(served: Served, source: Any, target: Any, relation: Any, k: int, paths: bool) -> Explanation:
    edge = edges_named(served.model, source, target, relation)
    if edge.edge_count != 1:
        raise OptionError("Give one source and one target to explain.")
    ends = int(edge.sources[0]), int(edge.targets[0]), int(np.asarray(edge.relations)[0])
    return explanation_of(served, *ends, K.check("k", k), paths)


def index(
    served: Served, relation: Any, recall: float, threads: int | None
) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
    """Return an index's arrays, and the report of it."""
    if not 0 < recall <= 1:
        raise OptionError(f"--recall must be above 0 and at most 1, not {recall!r}.")
    arrays, parts = build_index(
        served, relation, recall, served.cores if threads is None else K.check("threads", threads)
    )
    return arrays, {"parts": parts, "bytes": sum(array.nbytes for array in arrays.values())}


def _check_one_of(sources: Any, histories: Any) -> None:
    if (sources is None) == (histories is None):
        raise OptionError("Give either sources or histories, as in sources=['Ada'] or histories=[['tea', 'jam']].")


def _histories(served: Served, given: Any) -> tuple[Sequence[Any], bool]:
    """Return a list of histories, and whether that is what was given. A plain list of names is one history."""
    nodes = served.model.nodes
    listed = list(given) if is_many(nodes, given) else [given]
    are_lists = {is_many(nodes, each) for each in listed}
    if len(are_lists) > 1:
        raise OptionError("histories mixes names with lists of names. Give a list for each visitor.")
    return ([listed], False) if False in are_lists else (listed, True)


def _lists(answers: Answers, nodes: np.ndarray, *more: np.ndarray) -> list[list[Any]]:
    columns = (each.tolist() for each in (nodes, answers.scores, *more))
    sizes = np.count_nonzero(answers.nodes != UNKNOWN, axis=1).tolist()
    return [list(zip(*line, strict=True))[:size] for size, *line in zip(sizes, *columns, strict=True)]


class Listing:
    """Each member yields at least one batch, so that even a table with no rows has its header."""

    def __init__(self, model: Embedding, question: Question) -> None:
        self._model, self._question = model, question
        self._served = Served(scorer_with_advice(model, paths=True))
        self._predictor = Predictor(self._served, question)

    def of_nodes(self, keys: Sequence[Key] | None, either_end: bool = False) -> Iterator[Columns]:
        """Yield the best new edges of some nodes or, given None, of all that can have any."""
        predictor = self._predictor
        rows = predictor.every_anchor() if keys is None else predictor.find(keys, either_end)
        for part in runs(len(rows), predictor.anchors_at_once) or [slice(0)]:
            given = None if keys is None else [key if isinstance(key, str) else key[1] for key in keys[part]]
            yield from self._batches(rows[part], predictor.answer(rows[part]), given)

    def of_visitor(self, history: Sequence[Key]) -> Iterator[Columns]:
        return self._batches(np.array([UNKNOWN]), self._predictor.answer_visitors([history]), [VISITOR])

    def of_graph(self) -> Iterator[Columns]:
        """Yield the `k` best new edges of all, ranked together."""
        question, listed = self._question, 0
        for columns in self._batches(
            *top_edges(self._predictor, question.k, self._model.graph.directed, question.distinct)
        ):
            yield {**columns, "rank": listed + np.arange(1, len(columns["rank"]) + 1)}
            listed += len(columns["rank"])

    def _batches(self, anchors: np.ndarray, answers: Answers, given: Sequence[str] | None = None) -> Iterator[Columns]:
        model, question = self._model, self._question
        names = self._served.names(anchors)
        names = names if given is None else np.where(anchors == UNKNOWN, np.array(given, object), names)
        every = np.nonzero(answers.nodes != UNKNOWN)
        for part in runs(len(every[0]), _EDGES_AT_ONCE) or [slice(0)]:
            lines, places = every[0][part], every[1][part]
            turn = 1 if question.side == "target" else -1
            rows = (anchors[lines], answers.nodes[lines, places])[::turn]
            source, target = (names[lines], self._served.names(answers.nodes[lines, places]))[::turn]
            columns = {"source": source}
            if question.relation is not None or learns_relations(model):
                columns["relation"] = np.array(model.graph.relation_names, object)[answers.relations[lines, places]]
            columns["target"] = target
            columns |= _display_names(model, *rows)
            for end, own in zip(("source_type", "target_type"), rows, strict=True) if model.nodes.type_names else ():
                columns[end] = np.where(
                    own == UNKNOWN, "", np.array(model.nodes.type_names, object)[type_ids(model, own)]
                )
            yield {**columns, "score": answers.scores[lines, places], "rank": places + 1}


def listed_relations(model: Embedding, source: Key, target: Key, k: int) -> Iterator[Columns]:
    edges, scores = ranked_relations(Served(scorer_with_advice(model, paths=True)), source, target, k)
    sources, targets = (np.array(model.nodes.names.some(end), object) for end in ends(edges, "target"))
    columns = {
        "source": sources,
        "relation": np.array(edges.relation_names, object)[edges.relations],
        "target": targets,
    }
    yield {
        **columns,
        **_display_names(model, *ends(edges, "target")),
        "score": scores,
        "rank": np.arange(len(scores)) + 1,
    }


def scored_edges(
    model: Embedding, files: Sequence[str], side: str, paths: bool, reading: Mapping[str, Any]
) -> Iterator[Columns]:
    """Yield every edge of some files, in order. One with an unseen node or relation has a score of NaN."""
    if side not in SIDES:
        raise OptionError(f"--side must be target or source, not {side!r}.")
    check_reading(model.graph, reading)
    edges = in_rows_of(model, as_read := read_for(model, files, reading, every_row=True))
    unseen = sum(int(np.count_nonzero(~is_seen(model, edges, part))) for part in paced(edges.sources))
    if unseen == edges.edge_count:
        raise InputError(
            f"Every edge of {files[0]} has a node or a relation that the model has not seen. Check how its columns "
            f"were read: the model's names look like {model.nodes.names[0]!r}."
        )
    if unseen:
        log.warning("Edges with an unseen node or relation get no score: %s.", f"{unseen:,}")
    scorer = scorer_with_advice(model, paths).facing(side)
    for part in paced(edges.sources, _EDGES_AT_ONCE):
        scores = edge_scores(scorer, edges, part)
        source, target = (np.array(as_read.nodes.names.some(end[part]), object) for end in ends(as_read, "target"))
        columns = {"source": source}
        if as_read.relations is not None:
            columns["relation"] = np.array(as_read.relation_names, object)[as_read.relations[part]]
        yield {
            **columns,
            "target": target,
            **_display_names(model, edges.sources[part], edges.targets[part]),
            "score": scores,
        }


def _display_names(model: Embedding, sources: np.ndarray, targets: np.ndarray) -> Columns:
    if model.nodes.display_names is None:
        return {}
    return {"source_display_name": model.nodes.shown(sources), "target_display_name": model.nodes.shown(targets)}
