"""The objective that learns each method. A run imports only its own."""

from nbgraph.graph import Graph
from nbgraph.objectives.base import Objective
from nbgraph.options.training import EDGE_METHODS, WALK_METHODS, Options


def new_objective(graph: Graph, options: Options) -> Objective:
    if options.method in WALK_METHODS:
        from nbgraph.objectives.skipgram import SkipGram

        return SkipGram(graph, options)
    if options.method in EDGE_METHODS:
        from nbgraph.objectives.edges import EdgeScoring

        return EdgeScoring(graph, options)
    from nbgraph.objectives.sage.objective import Sage

    return Sage(graph, options)
