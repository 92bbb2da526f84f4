"""The nearest nodes of many at once, by cosine."""

import numpy as np

from nbgraph.nodes import UNKNOWN
from nbgraph.search.candidates import Queries, type_ids
from nbgraph.search.scorer import Scorer
from nbgraph.search.top_k import Wanted, queries_at_once
from nbgraph.system.blocks import Spans, groups, runs
from nbgraph.tasks.recommend import Answers
from nbgraph.tasks.served import Served


def nearest_of_many(served: Served, rows: np.ndarray, k: int, type_id: int | None) -> Answers:
    """List nodes of one type or, given None, of each row's own. A row may be UNKNOWN."""
    model = served.model
    search, wanted = served.search(served.once("cosine", lambda: Scorer(model))), Wanted(min(k, len(model.nodes)))
    answers, known = Answers.empty(len(rows), wanted.k), np.flatnonzero(rows != UNKNOWN)
    for chosen in groups(types := type_ids(model, rows[known])):
        listed = (int(types[chosen[0]]) if type_id is None else type_id,)
        for part in (known[chosen[run]] for run in runs(len(chosen), queries_at_once(search.scorer, wanted.k))):
            queries = Queries(rows[part], np.zeros(len(part), int))
            found = search.best(queries, listed, Spans.none(len(part)), wanted._replace(threads=served.cores))
            answers.nodes[part], answers.scores[part] = found[0], found[1].clip(max=1)
    return answers
