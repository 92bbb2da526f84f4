"""The scores of edges that someone gives."""

import numpy as np

from nbgraph.evaluation.candidates import ends
from nbgraph.evaluation.kinds import are_possible
from nbgraph.evaluation.ranking import is_seen
from nbgraph.evaluation.scoring import Scorer
from nbgraph.graph import Graph
from nbgraph.model import ANY_RELATION, learns_relations


def edge_scores(scorer: Scorer, edges: Graph, part: slice = slice(None)) -> np.ndarray:
    """Score edges in the model's rows: NaN where it lacks a node or the relation, and minus infinity where the relation
    never joins such types.
    """
    model = scorer.model
    seen = is_seen(model, edges, part)
    relations = (np.asarray(edges.relations)[part] if learns_relations(model) else np.full(len(seen), ANY_RELATION))[
        seen
    ]
    scores, (anchors, candidates) = np.full(len(seen), np.nan, np.float32), ends(edges, scorer.side)
    possible = are_possible(model, edges.sources[part][seen], edges.targets[part][seen], relations)
    scores[seen] = np.where(possible, scorer.score(anchors[part][seen], candidates[part][seen], relations), -np.inf)
    return scores
