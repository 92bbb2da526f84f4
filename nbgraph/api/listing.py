"""What `nbgraph predict` and `nbgraph score` call. They list edges, in batches of named columns."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from nbgraph.api.evaluation import scorer_with_advice
from nbgraph.api.reading import check_reading, read_for
from nbgraph.api.serving import ranked_relations
from nbgraph.errors import InputError, OptionError
from nbgraph.evaluation.candidates import ends
from nbgraph.evaluation.edge_scores import edge_scores
from nbgraph.evaluation.kinds import type_ids
from nbgraph.evaluation.naming import Key, in_rows_of
from nbgraph.evaluation.ranking import is_seen
from nbgraph.evaluation.scoring import SIDES
from nbgraph.io.export.records import Columns
from nbgraph.model import Embedding, learns_relations
from nbgraph.nodes import UNKNOWN
from nbgraph.serving.answers import Answers
from nbgraph.serving.prediction import Predictor
from nbgraph.serving.question import Question
from nbgraph.serving.served import Served
from nbgraph.serving.top_edges import top_edges
from nbgraph.system.blocks import paced, runs
from nbgraph.system.console import log

VISITOR = "(visitor)"
_EDGES_AT_ONCE = 1 << 15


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


def relations_between(model: Embedding, source: Key, target: Key, k: int) -> Iterator[Columns]:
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
