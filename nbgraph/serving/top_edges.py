"""The likeliest new edges of the whole graph."""

import numpy as np

from nbgraph.evaluation.search import NO_FLOOR
from nbgraph.nodes import UNKNOWN
from nbgraph.serving.answers import Answers
from nbgraph.serving.prediction import Predictor

_FIRST_ANCHORS = 16


def top_edges(predictor: Predictor, count: int, directed: bool, distinct: bool) -> tuple[np.ndarray, Answers]:
    """Return the anchors of the best `count` edges, and for each a line of one. An undirected edge comes once,
    from the end that scores it higher. The predictor's `k` must be `count` too.
    """
    rows, start, floor, size = predictor.every_anchor(), 0, NO_FLOOR, _FIRST_ANCHORS
    anchors, best = np.empty(0, int), Answers(*(each.ravel() for each in Answers.empty(0, 1)))
    while start < len(rows):  # the batches grow, since each raises the floor that spares the next its work
        some = rows[start : start + min(size, predictor.anchors_at_once)]
        start, size, answers = start + len(some), 4 * size, predictor.answer(some, floor)
        lines, places = np.nonzero(answers.nodes != UNKNOWN)
        anchors = np.append(anchors, some[lines])
        best = Answers(*(np.append(old, new[lines, places]) for old, new in zip(best, answers, strict=True)))
        order = np.lexsort((best.relations, best.nodes, anchors, -best.scores))
        if not directed:
            edges = np.minimum(anchors, best.nodes), np.maximum(anchors, best.nodes), best.relations * (not distinct)
            order = order[np.sort(np.unique(np.array(edges)[:, order], axis=1, return_index=True)[1])]
        anchors, best = anchors[order[:count]], Answers(*(each[order[:count]] for each in best))
        floor = float(best.scores[-1]) if len(anchors) == count else floor
    return anchors, Answers(*(each[:, None] for each in best))
